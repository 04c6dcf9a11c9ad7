"""Screening accuracy: clustering error against IF-PCA, recall of planted features, and false selections.

Run as ``python -m bench.screening DATA_DIRECTORY``. The directory holds ``NAME.csv.gz``, with samples in rows
and the columns `sample` and `label`.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import stats
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans

from bench.timing import print_table
from lsbh_gpu import HigherCriticism, ScreenedKMeans, modality_test
from lsbh_gpu.algorithms.screening import STATISTICS

DATA_SETS = ("golub", "lymphoma", "srbct", "brain", "colon", "prostate")

Sampler = Callable[[Generator, tuple[int, ...]], np.ndarray]


def draw_gaussian_mixture(
    rng: Generator, size: tuple[int, ...], distance: float, fraction: float = 0.5
) -> np.ndarray:
    """Draw from two unit Gaussians `distance` apart, with weight `fraction` on the upper one."""
    return rng.normal(size=size) + distance * (rng.random(size) < fraction)


UNIMODAL_SAMPLERS: dict[str, Sampler] = {
    "Gaussian": lambda rng, size: rng.normal(size=size),
    "t5": lambda rng, size: rng.standard_t(5, size),
    "log-normal": lambda rng, size: rng.lognormal(size=size),
    "exponential": lambda rng, size: rng.exponential(size=size),
    "uniform": lambda rng, size: rng.random(size),
    "Poisson, mean 3": lambda rng, size: rng.poisson(3, size).astype(float),
    "20% left-censored": lambda rng, size: np.maximum(rng.normal(size=size), -0.84),
}
BIMODAL_SAMPLERS: dict[str, Sampler] = {
    **{
        f"equal groups, {distance} SD separation": partial(draw_gaussian_mixture, distance=distance)
        for distance in (3, 4, 6)
    },
    "20% group, 5 SD separation": partial(draw_gaussian_mixture, distance=5, fraction=0.2),
}


def compute_clustering_error(truth: np.ndarray, clusters: np.ndarray) -> float:
    """Compute the misclassified fraction under the best one-to-one matching of clusters to classes."""
    counts = pd.crosstab(truth, clusters).to_numpy()
    return 1 - counts[linear_sum_assignment(-counts)].sum() / len(truth)


def _compute_standardized_ks_scores(X: np.ndarray) -> np.ndarray:
    """Compute each column's Kolmogorov-Smirnov distance from the normal, as a z-score."""
    cdf = stats.norm.cdf(np.sort(stats.zscore(X, ddof=1), axis=0))
    return stats.zscore(np.abs(cdf - (np.arange(len(X))[:, None] + 0.5) / len(X)).max(axis=0))


@cache
def _simulate_null_ks_scores(n: int) -> np.ndarray:
    """Simulate the sorted scores of 100,000 normal features of `n` samples."""
    return np.sort(_compute_standardized_ks_scores(np.random.default_rng(n).normal(size=(n, 100_000))))


def fit_if_pca(X: np.ndarray, n_clusters: int, seed: int) -> np.ndarray:
    """Cluster by the IF-PCA of Jin and Wang (2016), with no code from the package."""
    n, p = X.shape
    scores, null = _compute_standardized_ks_scores(X), _simulate_null_ks_scores(n)
    order = np.argsort(-scores)[: p // 2]
    p_values, fraction = (
        1 - np.searchsorted(null, scores[order]) / len(null),
        np.arange(1, len(order) + 1) / p,
    )
    higher_criticism = (fraction - p_values) / np.sqrt(
        fraction + np.maximum(np.sqrt(n) * (fraction - p_values), 0)
    )
    selected = order[: np.where(p_values > np.log(p) / p, higher_criticism, -np.inf).argmax() + 1]
    vectors = np.linalg.svd(stats.zscore(X[:, selected]), full_matrices=False)[0][:, : n_clusters - 1]
    return KMeans(n_clusters, n_init=30, random_state=seed).fit_predict(vectors)


def _fit_screened_kmeans(X: np.ndarray, n_clusters: int, seed: int, **options: object) -> np.ndarray:
    """Cluster by `ScreenedKMeans`."""
    return ScreenedKMeans(n_clusters, random_state=seed, **options).fit_predict(X)


def build_clustering_table(data_directory: Path, *, fraction: float = 1.0, n_seeds: int = 10) -> pd.DataFrame:
    """Tabulate the mean error at the true class count. Each seed draws `fraction` of the samples."""
    methods = {
        **{statistic: partial(_fit_screened_kmeans, statistic=statistic) for statistic in STATISTICS},
        "IF-PCA": fit_if_pca,
        "k-means on all features": lambda X, k, seed: KMeans(k, n_init=30, random_state=seed).fit_predict(X),
    }
    records = []
    for name in DATA_SETS:
        full_data = pd.read_csv(data_directory / f"{name}.csv.gz", index_col="sample")
        for seed in range(n_seeds):
            data = full_data.sample(frac=fraction, random_state=seed)
            X, truth = data.select_dtypes("number").to_numpy(float), data["label"].to_numpy()
            for method, cluster in methods.items():
                records.append(
                    (method, name, compute_clustering_error(truth, cluster(X, len(set(truth)), seed)))
                )
    errors = pd.DataFrame(records, columns=["method", "data", "error"])
    errors = errors.pivot_table("error", "method", "data", sort=False)
    return errors.assign(mean=errors.mean(axis=1)).round(3).reset_index()


def build_recall_table(rng: Generator, n_runs: int = 20) -> pd.DataFrame:
    """Tabulate the selection of 50 bimodal features among 5,000, all with log-normal scales."""
    rows = []
    for n, distance, fraction in (60, 6, 0.5), (100, 4, 0.5), (100, 6, 0.2), (200, 4, 0.5):
        for noise in "Gaussian", "t5", "log-normal":
            selected = []
            for _ in range(n_runs):
                X = UNIMODAL_SAMPLERS[noise](rng, (n, 5000))
                X[:, :50] = rng.normal(size=(n, 50)) + distance * (rng.random((n, 1)) < fraction)
                selector = HigherCriticism("critical_bandwidth", random_state=rng)
                support = selector.fit(X * rng.lognormal(size=5000)).get_support()
                selected.append((support[:50].mean(), support[50:].sum()))
            rows.append(
                (n, f"{fraction:.0%} group, {distance} SD separation", noise, *np.mean(selected, axis=0))
            )
    return pd.DataFrame(rows, columns=["n", "planted", "noise", "recall", "false selections"])


def _tabulate_scenarios(
    compute_rate: Callable[..., float], scenarios: dict[str, Sampler], columns: dict[str, object]
) -> pd.DataFrame:
    """Evaluate `compute_rate` for each scenario and each value of `columns`."""
    rows = [
        [name, *(compute_rate(sampler, value) for value in columns.values())]
        for name, sampler in scenarios.items()
    ]
    return pd.DataFrame(rows, columns=["scenario", *columns])


def build_false_selection_table(rng: Generator, n_runs: int = 100) -> pd.DataFrame:
    """Tabulate the fraction of 60 × 1,000 i.i.d. matrices in which any feature is selected."""

    def compute_rate(sampler: Sampler, statistic: str) -> float:
        """Compute one cell of the table."""
        selector = HigherCriticism(statistic, random_state=rng)
        return np.mean([selector.fit(sampler(rng, (60, 1000))).support_.any() for _ in range(n_runs)])

    return _tabulate_scenarios(
        compute_rate, UNIMODAL_SAMPLERS, {statistic: statistic for statistic in STATISTICS}
    )


def build_modality_table(rng: Generator, n_features: int = 1000) -> pd.DataFrame:
    """Tabulate the fraction of features that `modality_test` rejects at the 5% level."""

    def compute_rate(sampler: Sampler, n: int) -> float:
        """Compute one cell of the table."""
        return np.mean(modality_test(sampler(rng, (n, n_features)), rng=rng, n_resamples=199).pvalue <= 0.05)

    return _tabulate_scenarios(
        compute_rate, UNIMODAL_SAMPLERS | BIMODAL_SAMPLERS, {f"n = {n:,}": n for n in (30, 100, 1000)}
    )


def _draw_factor_data(rng: Generator, size: tuple[int, ...], factor: Sampler, k: int = 3) -> np.ndarray:
    """Draw standard normal noise, and add each of `k` factors to 50 separate features."""
    X = rng.normal(size=size)
    X[:, : 50 * k] += np.repeat(factor(rng, (size[0], k)), 50, axis=1)
    return X


def build_cluster_count_table(rng: Generator, n_runs: int = 100) -> pd.DataFrame:
    """Tabulate the fraction of 60 × 1,000 matrices that are split. Only the last scenario has groups."""
    scenarios: dict[str, Sampler] = {
        **{f"{name} noise": UNIMODAL_SAMPLERS[name] for name in ("Gaussian", "t5")},
        **{
            f"three {name} factors": partial(_draw_factor_data, factor=UNIMODAL_SAMPLERS[name])
            for name in ("Gaussian", "t5", "log-normal")
        },
        "one uniform factor": partial(
            _draw_factor_data, factor=lambda rng, size: rng.uniform(-3, 3, size), k=1
        ),
        "equal groups, shift 2 in 50 features": partial(
            _draw_factor_data, factor=lambda rng, size: 2.0 * (rng.random(size) < 0.5), k=1
        ),
    }

    def compute_rate(sampler: Sampler, statistic: str) -> float:
        """Compute one cell of the table."""
        model = ScreenedKMeans(statistic=statistic)
        return np.mean([model.fit(sampler(rng, (60, 1000))).n_clusters_ > 1 for _ in range(n_runs)])

    return _tabulate_scenarios(compute_rate, scenarios, {statistic: statistic for statistic in STATISTICS})


def main() -> None:
    """Print all tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, nargs="?", help="the directory of real data sets; without it, simulations only"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.data:
        print_table("Clustering error", build_clustering_table(args.data))
        print_table(
            "Clustering error on 85% of the samples", build_clustering_table(args.data, fraction=0.85)
        )
    for title, table in (
        ("Planted features", build_recall_table),
        ("Noise matrices with any feature selected", build_false_selection_table),
        ("Features rejected by modality_test", build_modality_table),
        ("Matrices with more than one cluster", build_cluster_count_table),
    ):
        print_table(title, table(np.random.default_rng(args.seed)))


if __name__ == "__main__":
    main()
