"""False discovery rate, power and real-data accuracy of the default method and its peers.

python -m bench.accuracy [DATA_DIRECTORY] [--runs 200] [--seed 1] [--only PATTERN ...]
"""

import argparse
import zlib
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from bench import continua, scenarios, tie_scenarios
from bench.peers import PEERS, Matrix, fit_gaussian_mixture
from bench.scenarios import Case, Scenario
from bench.timing import print_table
from lsbh_gpu import LSBH, validate_clusters
from lsbh_gpu.algorithms.search.unsupervised import search

MIN_RECOVERY_ARI = 0.6
"""The adjusted Rand index above which groups count as recovered. It is the definition in the docs."""

TABLES = {
    "null": scenarios.NULL_SCENARIOS | scenarios.EXTRA_NULL_SCENARIOS,
    "null-ties": tie_scenarios.NULL_SCENARIOS,
    "null-continua": continua.NULL_SCENARIOS,
    "power": scenarios.ALTERNATIVE_SCENARIOS,
    "power-further": scenarios.EXTRA_ALTERNATIVE_SCENARIOS
    | tie_scenarios.ALTERNATIVE_SCENARIOS
    | continua.ALTERNATIVE_SCENARIOS,
}

# Each task is a data set and the coarse class to search, or None for all samples.
REAL_TASKS = [
    ("golub", "ALL"),
    ("golub", None),
    ("srbct", "sarcoma"),
    ("srbct", "non-sarcoma"),
    ("srbct", None),
    ("lymphoma", "indolent"),
    ("lymphoma", None),
    ("brain", None),
    ("lung_bhattacharjee200", "tumor"),
    ("breast_sorlie", None),
    ("flowcap_dlbcl", None),
    ("hipc_tcell", "CD8"),
]


def generate_cases(name: str, scenario: Scenario, n_runs: int, seed: int) -> Iterator[Case]:
    """Generate `n_runs` data sets, seeded by `seed`, the scenario's `name` and the run index."""
    return (
        scenario(np.random.default_rng([seed, zlib.crc32(name.encode()), run_index]))
        for run_index in range(n_runs)
    )


def fit_lsbh(case: Case, options: Mapping[str, Any]) -> LSBH:
    """Fit `LSBH` with `options`."""
    return LSBH(**options).fit(case.X, case.y, subjects=case.subjects)


def merge_kmeans_clusters(case: Case) -> Matrix:
    """Split the data into too many k-means clusters, and return the groups of `validate_clusters`."""
    count = 4 if case.truth is None else 2 * len(np.unique(case.truth)) + 2
    clusters = KMeans(count, random_state=0).fit_predict(np.nan_to_num(case.X))
    return validate_clusters(case.X, clusters, subjects=case.subjects).labels


def fit_mixture_per_class(case: Case) -> Matrix:
    """Fit a Gaussian mixture in each class, with up to two components more than the true count."""
    max_clusters = 3 if case.truth is None else len(np.unique(case.truth)) + 2
    classes = np.zeros(len(case.X), int) if case.y is None else case.y
    labels = np.empty(len(classes), int)
    for label in np.unique(classes):
        labels[classes == label] = max_clusters * label + fit_gaussian_mixture(
            case.X[classes == label], max_clusters
        )
    return labels


def has_false_split(case: Case, labels: Matrix) -> bool:
    """Return whether `labels` has more groups than the truth, or than the classes without a truth."""
    known_labels = case.y if case.truth is None else case.truth
    return len(np.unique(labels)) > (1 if known_labels is None else len(np.unique(known_labels)))


def is_recovered(case: Case, labels: Matrix) -> bool:
    """Return whether the adjusted Rand index of `labels` exceeds `MIN_RECOVERY_ARI`."""
    return bool(adjusted_rand_score(case.truth, labels) > MIN_RECOVERY_ARI)


def score_scenario(name: str, scenario: Scenario, args: argparse.Namespace) -> dict[str, Any]:
    """Compute the recovery and false split rates of one scenario."""
    # The leaves beyond significance take half of a small fit's time, and do not affect these rates.
    search._MIN_LEAF_COUNT = 0
    records = []
    for run_index, case in enumerate(generate_cases(name, scenario, args.runs, args.seed)):
        record: dict[str, float] = {}
        if args.clusters:
            labelings = {} if case.y is not None else {"merged clusters": merge_kmeans_clusters(case)}
        else:
            model = fit_lsbh(case, {"screening": args.screening, "random_state": run_index})
            labelings = {"LSBH": model.labels_}
        if run_index < args.peer_runs:
            labelings["mixture"] = fit_mixture_per_class(case)
        for method, labels in labelings.items():
            if case.truth is not None:
                record[f"recovered, {method}"] = is_recovered(case, labels)
                record[f"true count, {method}"] = len(np.unique(labels)) == len(np.unique(case.truth))
            record[f"false split, {method}"] = has_false_split(case, labels)
        if case.truth is None and not args.clusters:
            record["at level 0.01, LSBH"] = model.hierarchy_["adjusted_p_value"].min() <= 0.01
        records.append(record)
    return {"scenario": name, **pd.DataFrame(records, dtype=float).mean().map("{:.1%}".format)}


def build_simulation_table(named_scenarios: Mapping[str, Scenario], args: argparse.Namespace) -> pd.DataFrame:
    """Tabulate the scenarios that `args.only` selects, one process for each core."""
    names = [name for name in named_scenarios if any(fnmatch(name, pattern) for pattern in args.only)]
    tasks = (delayed(score_scenario)(name, named_scenarios[name], args) for name in names)
    return pd.DataFrame(Parallel(n_jobs=-1, batch_size=1)(tasks))


def load_real_tasks(data_directory: Path) -> Iterator[tuple[str, Matrix, Matrix]]:
    """Yield the name, feature matrix and fine labels of each of `REAL_TASKS`."""
    for name, coarse_class in REAL_TASKS:
        table = pd.read_csv(data_directory / f"{name}.csv.gz", index_col=0)
        table = table if coarse_class is None else table[table["label_coarse"] == coarse_class]
        yield (
            f"{name}, {coarse_class}" if coarse_class else name,
            table.select_dtypes("number").to_numpy(),
            table["label"],
        )


def build_real_data_table(
    tasks: Iterator[tuple[str, Matrix, Matrix]], screening: str | None = None
) -> pd.DataFrame:
    """Tabulate the adjusted Rand index of `LSBH` and each peer on each task."""
    methods = {"LSBH": LSBH(screening=screening).fit_predict, **PEERS}
    table = pd.DataFrame(
        {
            name: {method: adjusted_rand_score(y, fit(X)) for method, fit in methods.items()}
            for name, X, y in tasks
        }
    ).T
    table.loc["mean"] = table.mean()
    return table.map("{:.2f}".format).reset_index(names="task")


def main() -> None:
    """Print the tables selected by the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="the directory of real data sets")
    parser.add_argument("--runs", type=int, default=200, help="data sets for each scenario")
    parser.add_argument("--peer-runs", type=int, default=0, help="data sets for the Gaussian mixture")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--screening", help="the screening statistic (default: no screening)")
    parser.add_argument("--only", nargs="+", default=["*"], help="shell patterns of scenario names")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--clusters", action="store_true", help="score validate_clusters on k-means clusters")
    args = parser.parse_args()
    for title in args.tables if args.runs else ():
        if len(table := build_simulation_table(TABLES[title], args)):
            print_table(title, table)
    if args.data:
        print_table("Real data", build_real_data_table(load_real_tasks(args.data), args.screening))


if __name__ == "__main__":
    main()
