"""Accuracy of the default method on a corpus of labeled data sets, beside the peers' recorded scores.

python -m bench.corpus CORPUS_DIRECTORY [--studies development|held-out|all] [--only NAME ...] [--invariance]

The directory has index.csv, baseline.csv and KIND/NAME.csv.gz, with the columns sample, label, meta_* and the
features. A third of the studies, chosen by a checksum of their names, are held out from design decisions.
"""

import argparse
import tempfile
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed
from sklearn.metrics import adjusted_rand_score

from bench.timing import print_table
from lsbh_gpu import LSBH

KINDS = ("bulk", "single_cell", "table", "shape")
# Two partitions differ if their adjusted Rand index is below this.
MIN_AGREEMENT = 0.9
MEMORY = Memory(Path(tempfile.gettempdir(), "lsbh-corpus"), verbose=0)


def read_data_set(path: Path, modification_time: float) -> tuple[np.ndarray, np.ndarray]:
    """Read the features and labels in the peers' shuffled order. `modification_time` keys the cache."""
    table = pd.read_csv(path).sample(frac=1, random_state=0)
    features = [name for name in table if name not in ("sample", "label") and not name.startswith("meta_")]
    return np.ascontiguousarray(table[features], float), pd.factorize(table["label"])[0]


def read_index(directory: Path) -> pd.DataFrame:
    """Read the kind, name and study of each data set, and mark those that are held out."""
    index = pd.read_csv(directory / "index.csv", keep_default_na=False)[["kind", "name", "study"]]
    return index.assign(is_held_out=index["study"].map(lambda study: zlib.crc32(study.encode()) % 3 == 0))


def score_data_set(path: Path, check_invariance: bool) -> dict[str, float]:
    """Score the default cut, the cut "best" and the cut at the true count on one data set."""
    X, labels = MEMORY.cache(read_data_set)(path, path.stat().st_mtime)
    start_time = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model = LSBH(n_subgroups=int(labels.max()) + 1).fit(X)
    default = model.get_labels(None)
    row = {
        "seconds": time.perf_counter() - start_time,
        "subgroups": len(set(default)),
        "default": adjusted_rand_score(labels, default),
        "best": adjusted_rand_score(labels, model.get_labels("best")),
        "true k": adjusted_rand_score(labels, model.labels_),
    }
    if check_invariance:
        order = np.random.default_rng(1).permutation(len(X))
        row["other order"] = adjusted_rand_score(default[order], LSBH().fit_predict(X[order]))
        row["other seed"] = adjusted_rand_score(default, LSBH(random_state=1).fit_predict(X))
    return row


def summarize_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Average each method's adjusted Rand index within each kind, and then over the kinds."""
    excluded = ["seconds", "subgroups", "n_classes", "n_released", "other order", "other seed", "is_held_out"]
    scores = scores[scores["kind"].isin(KINDS)].drop(columns=excluded, errors="ignore")
    means = scores.groupby("kind", sort=False).mean(numeric_only=True).T
    return means.assign(mean=means.mean(axis=1)).map("{:.3f}".format).reset_index(names="method")


def main() -> None:
    """Print the score of each data set, and the means."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--studies", choices=["development", "held-out", "all"], default="development")
    parser.add_argument("--only", nargs="+", help="names or kinds of data sets")
    parser.add_argument("--invariance", action="store_true", help="refit with another row order and seed")
    args = parser.parse_args()
    index = read_index(args.corpus)
    is_selected = (index["is_held_out"] == (args.studies == "held-out")) | (args.studies == "all")
    index = index[(is_selected & index["kind"].isin(KINDS)) | (index["kind"] == "null")]
    if args.only:
        index = index[index["name"].isin(args.only) | index["kind"].isin(args.only)]
    rows = Parallel(n_jobs=-1)(
        delayed(score_data_set)(args.corpus / kind / f"{name}.csv.gz", args.invariance)
        for kind, name in zip(index["kind"], index["name"], strict=True)
    )
    scores = index.join(pd.DataFrame(rows, index.index))
    baseline = pd.read_csv(args.corpus / "baseline.csv").drop(columns="kind")
    scores = scores.merge(baseline, on="name")
    print_table("Each data set", scores[["kind", "name", "n_classes", "released", *rows[0]]].round(2))
    for is_held_out, group in scores[scores["kind"] != "null"].groupby("is_held_out"):
        print_table("Held-out studies" if is_held_out else "Development studies", summarize_scores(group))
    if args.studies == "all":
        print_table("All studies", summarize_scores(scores))
    if args.invariance:
        changes = (scores[["other order", "other seed"]] < MIN_AGREEMENT).sum()
        print_table(f"Partitions that change, of {len(scores)}", changes.reset_index(name="count"))


if __name__ == "__main__":
    main()
