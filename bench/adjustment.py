"""False splits and accuracy after adjusting for covariates, and false replications after harmonizing.

python -m bench.adjustment [CORPUS_DIRECTORY] [--repeats N] [--seed S] [--only TEXT ...]

With a directory, as for `bench.corpus`, the real data sets of its kinds batch and pair are scored too.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from bench.timing import print_table
from lsbh_gpu import LSBH, validate_clusters

# The matrix, the covariates and the true subgroups.
Case = tuple[Any, Any, np.ndarray]
N_MARKERS = 20


def make_batches(
    rng: Generator,
    sizes: tuple[int, ...] = (50, 50, 50),
    p: int = 200,
    *,
    noise_scales: tuple[float, ...] = (1.0,),
    proportions: tuple[tuple[float, ...], ...] = ((1.0,),),
    separation: float = 8.0,
    factor: str = "normal",
) -> Case:
    """Generate batches with shifts of 1 SD, one latent factor, and subgroups in these `proportions`.

    The `noise_scales` and `proportions` are repeated over the batches.
    """
    batches = np.repeat(np.arange(len(sizes)), sizes)
    group_count, marker_count = len(proportions[0]), min(N_MARKERS, p // len(proportions[0]))
    labels = np.concatenate(
        [rng.choice(group_count, size, p=proportions[i % len(proportions)]) for i, size in enumerate(sizes)]
    )
    latent = getattr(rng, factor)(size=(len(batches), 1))
    loadings = rng.normal(0, 1.0 if group_count == 1 else 0.3, p)
    X = (latent - latent.mean()) / latent.std() * loadings + rng.normal(size=(len(batches), p))
    X *= np.resize(noise_scales, len(sizes))[batches, None]
    X += (np.arange(p) // marker_count == labels[:, None]) * separation / np.sqrt(2 * marker_count)
    return X + rng.normal(size=(len(sizes), p))[batches], {"batch": batches}, labels


def make_continuous_effects(rng: Generator) -> Case:
    """Generate batches with effects of sex, of a bimodal age and of a skewed dose."""
    X, covariates, labels = make_batches(rng)
    sex, age = rng.random(len(X)) < 0.5, rng.choice([30, 70], len(X)) + rng.normal(0, 5, len(X))
    dose = rng.lognormal(size=len(X))
    X += np.c_[sex, age / 20, dose] @ rng.normal(size=(3, X.shape[1]))
    return X, {**covariates, "sex": sex, "age": age, "dose": dose}, labels


def make_counts(rng: Generator, sizes: tuple[int, ...] = (100, 100, 100), p: int = 400) -> Case:
    """Generate sparse counts whose batches differ in their profiles and in depth."""
    batches = np.repeat(np.arange(len(sizes)), sizes)
    profiles = np.exp(rng.normal(-1, 1.3, p) + rng.normal(0, 0.7, (len(sizes), p)))
    depths = rng.lognormal(rng.normal(0, 0.4, len(sizes))[batches], 0.3)
    means = depths[:, None] * profiles[batches] * rng.gamma(5, 0.2, (len(batches), p))
    return sparse.csr_array(rng.poisson(means).astype(np.float32)), {"batch": batches}, 0 * batches


def make_subgroup_counts(
    rng: Generator, log_mean: float = 5.0, noise: float = 0.0, depth_std: float = 0.0
) -> Case:
    """Generate counts of 3 subgroups in 3 batches, whose effects are multiplicative."""
    labels, batches = rng.integers(3, size=200), rng.integers(3, size=200)
    logs = rng.normal(log_mean, 1.2, 500) + rng.normal(0, 0.6, (3, 500))[batches]
    logs += 2 * (np.arange(500) // 50 == labels[:, None])
    logs = logs + rng.normal(0, noise, logs.shape) + rng.normal(0, depth_std, (200, 1))
    return rng.poisson(np.exp(logs)), {"batch": batches}, labels


def make_interactions(rng: Generator, sizes: tuple[int, ...] = (80, 80, 80)) -> Case:
    """Generate 3 subgroups, each of which has batch effects of its own, of 0.5 SD, beside the shared ones."""
    X, covariates, labels = make_batches(rng, sizes, proportions=((1 / 3,) * 3,), separation=14.0)
    X += rng.normal(0, 0.5, (3, len(sizes), X.shape[1]))[labels, covariates["batch"]]
    return X, covariates, labels


def make_tied_values(rng: Generator, kind: str) -> Case:
    """Generate batches of rounded, binary, zero-filled or incomplete values."""
    X, covariates, labels = make_batches(rng, (80, 80, 80), 4 if kind in ("rounded", "binary") else 60)
    variants = {
        "rounded": np.round(X / 1.5),
        "binary": (np.median(X, axis=0) < X).astype(float),
        "zero-filled": np.where(np.quantile(X, 0.3, axis=0) > X, 0.0, X + 15),
        "incomplete": np.where(rng.random(X.shape) < 0.2, np.nan, X),
    }
    return variants[kind], covariates, labels


NULLS: dict[str, Callable[[Generator], Case]] = {
    "3 batches": make_batches,
    "25 batches of 5": partial(make_batches, sizes=(5,) * 25),
    "40 batches of 3": partial(make_batches, sizes=(3,) * 40),
    "60 batches of 2": partial(make_batches, sizes=(2,) * 60),
    "20 batches of 6, uniform factor": partial(make_batches, sizes=(6,) * 20, factor="uniform"),
    "20 batches of 8, skewed factor": partial(make_batches, sizes=(8,) * 20, p=10, factor="lognormal"),
    "unequal variances": partial(make_batches, noise_scales=(1.0, 3.0, 0.3)),
    "unequal variances, 2 batches": partial(make_batches, sizes=(100, 40), noise_scales=(1.0, 3.0)),
    "continuous covariates": make_continuous_effects,
    "sparse counts": make_counts,
    "sparse counts, 20 batches of 10": partial(make_counts, sizes=(10,) * 20),
    **{
        kind: partial(make_tied_values, kind=kind)
        for kind in ("rounded", "binary", "zero-filled", "incomplete")
    },
}
ALTERNATIVES: dict[str, Callable[[Generator], Case]] = {
    "2 subgroups, each absent from a batch": partial(make_batches, proportions=((0.5, 0.5), (1, 0), (0, 1))),
    "3 subgroups, 2 in each batch": partial(
        make_batches, proportions=((0.5, 0.5, 0), (0, 0.5, 0.5), (0.5, 0, 0.5))
    ),
    "a subgroup in 1 batch of 3": partial(make_batches, proportions=((0.5, 0.5), (1, 0), (1, 0))),
    "2 subgroups in 20 batches of 8": partial(
        make_batches, sizes=(8,) * 20, proportions=((0.5, 0.5), (0.9, 0.1), (0.1, 0.9))
    ),
    "2 subgroups 5 SD apart, 20 features": partial(
        make_batches, p=20, proportions=((0.5, 0.5), (0.9, 0.1), (0.1, 0.9)), separation=5.0
    ),
    "2 subgroups, unequal variances": partial(
        make_batches, proportions=((0.5, 0.5),), noise_scales=(1.0, 2.0, 0.5), separation=12.0
    ),
    "3 subgroups, high counts": make_subgroup_counts,
    "3 subgroups, low counts": partial(make_subgroup_counts, log_mean=0.0, depth_std=0.4),
    "3 subgroups, own batch effects": make_interactions,
    "3 subgroups, own effects of unequal batches": partial(make_interactions, sizes=(170, 45, 25)),
}


def make_cohorts(rng: Generator, proportions: tuple[float, ...], factor: str = "normal") -> tuple[Any, ...]:
    """Generate training data, and 100 samples with these `proportions` on another scale, with labels."""
    balanced = (1 / len(proportions),) * len(proportions)
    labels = np.r_[rng.choice(len(balanced), 150, p=balanced), rng.choice(len(balanced), 100, p=proportions)]
    is_marker = np.arange(100) // N_MARKERS == labels[:, None]
    # The markers also vary together within a subgroup, which standardizing mistakes for the subgroups.
    latent = getattr(rng, factor)(size=(len(labels), 1))
    X = rng.normal(size=is_marker.shape) + 2.5 * is_marker
    X[:, :N_MARKERS] += 0.4 * (latent - latent.mean()) / latent.std()
    return X[:150], X[150:] * rng.lognormal(-1, 0.4, 100) + rng.normal(0, 3, 100), labels[150:]


def score_fit(make_case: Callable[[Generator], Case], rng: Generator) -> dict[str, float]:
    """Fit one adjusted data set, and count whether it gives more subgroups than it has."""
    X, covariates, labels = make_case(rng)
    actual = LSBH().fit_predict(X, covariates=covariates)
    return {"false splits": actual.max() > labels.max(), "index": adjusted_rand_score(labels, actual)}


def score_validation(make_case: Callable[[Generator], Case], rng: Generator) -> dict[str, float]:
    """Validate k-means clusters of one population, found after centering its batches."""
    X, covariates, _ = make_case(rng)
    frame = pd.DataFrame(np.log1p(X.toarray()) if sparse.issparse(X) else X)
    centered = frame - frame.groupby(covariates["batch"]).transform("mean")
    clusters = KMeans(4, n_init=1, random_state=0).fit_predict(centered)
    return {"false splits": validate_clusters(X, clusters, covariates=covariates).labels.max() > 0}


def score_harmonization(proportions: tuple[float, ...], factor: str, rng: Generator) -> dict[str, float]:
    """Harmonize one cohort."""
    training, cohort, labels = make_cohorts(rng, proportions, factor)
    model = LSBH().fit(training)
    try:
        result = model.apply(cohort, harmonize=True)
    except ValueError:
        return {"raised": 1.0, "replicated": 0.0}
    index = adjusted_rand_score(labels, result.assignments["subgroup"])
    return {"raised": 0.0, "replicated": (result.tests["verdict"] == "replicated").any(), "index": index}


SCORERS: dict[str, Callable[[Generator], dict[str, float]]] = {
    **{f"null: {name}": partial(score_fit, make_case) for name, make_case in NULLS.items()},
    **{
        f"clusters: {name}": partial(score_validation, NULLS[name])
        for name in ("25 batches of 5", "unequal variances", "sparse counts")
    },
    **{f"subgroups: {name}": partial(score_fit, make_case) for name, make_case in ALTERNATIVES.items()},
    "harmonized: one subgroup": partial(score_harmonization, (1.0, 0.0), "normal"),
    "harmonized: one subgroup, uniform factor": partial(score_harmonization, (1.0, 0.0), "uniform"),
    "harmonized: 85% and 15%": partial(score_harmonization, (0.85, 0.15), "normal"),
    "harmonized: 2 subgroups of 4": partial(score_harmonization, (0.7, 0.0, 0.3, 0.0), "normal"),
}


def read_data_set(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read the features and the whole table, with shuffled rows."""
    table = pd.read_csv(path, index_col="sample").sample(frac=1, random_state=0)
    return table[[name for name in table if name != "label" and not name.startswith("meta_")]], table


def score_corpus(directory: Path) -> list[dict[str, Any]]:
    """Compute the adjusted Rand index on each real data set, and that of standardizing by hand."""
    rows = []
    for path in sorted(directory.glob("batch/*.csv.gz")):
        X, table = read_data_set(path)
        index = adjusted_rand_score(table["label"], LSBH().fit_predict(X, covariates=table["meta_batch"]))
        rows.append({"data set": path.name, "index": index})
    for path in sorted(directory.glob("pair/*_b.csv.gz")):
        training, (X, table) = (
            read_data_set(Path(str(path).replace("_b.csv", "_a.csv")))[0],
            read_data_set(path),
        )
        model, standardized = (
            LSBH().fit(training),
            (X - X.mean()) / X.std() * training.std() + training.mean(),
        )
        labels = model.predict(X, harmonize=True), model.rules_.predict(standardized.to_numpy())
        index, reference = (adjusted_rand_score(table["label"], actual) for actual in labels)
        rows.append({"data set": path.name, "index": index, "standardized by hand": reference})
    return rows


def main() -> None:
    """Print the mean scores of each scenario."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", nargs="?", type=Path)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of scenarios")
    arguments, rows = parser.parse_args(), []
    for index, (name, score) in enumerate(SCORERS.items()):
        if any(text in name for text in arguments.only):
            seeds = ([arguments.seed, index, repeat] for repeat in range(arguments.repeats))
            scores = pd.DataFrame([score(np.random.default_rng(seed)) for seed in seeds], dtype=float)
            rows.append({"scenario": name, **scores.mean()})
    print_table("Simulated data", pd.DataFrame(rows))
    if arguments.corpus:
        print_table("Real data", pd.DataFrame(score_corpus(arguments.corpus)))


if __name__ == "__main__":
    main()
