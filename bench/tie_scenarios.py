"""Simulated data sets with point masses or differences in depth, in the format of `bench.scenarios`."""

from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from bench.scenarios import Case, Scenario, make_correlated_matrix


def make_censored_data(
    rng: Generator,
    n: int = 200,
    p: int = 300,
    fraction: float = 0.3,
    fill_ratio: float = 0.0,
    mean_loading: float = 0.0,
) -> Case:
    """Generate one Gaussian factor, with the lowest `fraction` set to `fill_ratio` times the limit."""
    loadings = rng.normal(mean_loading, 0.3 if mean_loading else 1.5, p)
    X = 20 + rng.standard_normal((n, 1)) * loadings + rng.standard_normal((n, p))
    limits = np.quantile(X, fraction, axis=0)
    return Case(np.where(limits > X, fill_ratio * limits, X))


def make_censored_intensities(rng: Generator, n: int = 200, p: int = 100) -> Case:
    """Generate correlated log-normal intensities, with the lowest 30% of each feature set to 0."""
    X = np.exp(make_correlated_matrix(rng, n, p) + rng.normal(3, 1, p))
    return Case(np.where(np.quantile(X, 0.3, axis=0) > X, 0, X))


def make_heaped_data(
    rng: Generator, n: int = 500, p: int = 1, fractions: tuple[float, float] = (0.5, 0.0)
) -> Case:
    """Generate integers, of which these `fractions` are rounded to multiples of 5 and of 10."""
    steps = rng.choice([5, 10, 1], (n, p), p=[*fractions, 1 - sum(fractions)])
    return Case(steps * np.round((50 + 12 * make_correlated_matrix(rng, n, p)) / steps))


def make_thresholded_items(
    rng: Generator, n: int = 300, p: int = 8, loading: float = 0.9, spread: float = 0.0
) -> Case:
    """Generate binary items of one Gaussian trait, whose frequencies lie within `spread` of one half."""
    latent = loading * rng.standard_normal((n, 1)) + np.sqrt(1 - loading**2) * rng.standard_normal((n, p))
    return Case(1.0 * (latent > ndtri(rng.uniform(0.5 - spread, 0.5 + spread, p))))


def make_two_depth_counts(
    rng: Generator,
    n: int = 300,
    p: int = 1000,
    log_mean: float = -1.0,
    ratio: float = 4.0,
    scale: str = "counts",
) -> Case:
    """Generate Poisson counts of one population whose second half is `ratio` times as deep."""
    depths = np.where(np.arange(n) < n // 2, 1, ratio) * rng.lognormal(0, 0.2, n)
    X = rng.poisson(depths[:, None] * rng.lognormal(log_mean, 1.5, p)).astype(float)
    fractions = X / X.sum(axis=1, keepdims=True)
    scales = {
        "counts": X,
        "log counts": np.log2(1 + X),
        "CPM": 1e6 * fractions,
        "log CPM": np.log2(1 + 1e6 * fractions),
        "log CP10K": np.log1p(1e4 * fractions),
    }
    return Case(scales[scale])


def make_duplicates_with_subjects(rng: Generator) -> Case:
    """Generate 30 samples of noise, each entered twice under distinct subject ids."""
    return Case(np.tile(rng.standard_normal((30, 200)), (2, 1)), subjects=np.arange(60))


def make_latent_classes(
    rng: Generator,
    n: int = 300,
    p: int = 8,
    error_rate: float = 0.05,
    k: int = 2,
    first_fraction: float = 0.5,
) -> Case:
    """Generate binary items that each indicate one of `k` classes, the first of `first_fraction`."""
    truth = np.where(rng.random(n) < first_fraction, 0, rng.integers(1, k, n))
    return Case(1.0 * ((truth[:, None] == np.arange(p) % k) ^ (rng.random((n, p)) < error_rate)), truth)


def make_on_off_gene(rng: Generator, n: int = 200, p: int = 6, off_fraction: float = 0.5) -> Case:
    """Generate log expression values, with the first gene exactly 0 in `off_fraction` of the samples."""
    X, truth = rng.normal(10, 1, (n, p)), rng.random(n) < off_fraction
    X[truth, 0] = 0
    return Case(X, truth)


def make_censored_groups(rng: Generator, n: int = 120, p: int = 300) -> Case:
    """Generate two groups that differ by 2 SD in a fifth of the features, with the lowest 30% set to 0."""
    truth = rng.random(n) < 0.4
    X = rng.normal(20, 1, (n, p)) + 2.0 * truth[:, None] * rng.choice([-1, 0, 1], p, p=[0.1, 0.8, 0.1])
    return Case(np.where(np.quantile(X, 0.3, axis=0) > X, 0, X), truth)


def make_log_normal_panel(rng: Generator, n: int = 300, p: int = 30) -> Case:
    """Generate log-normal analytes in mixed units, of which five are raised 50-fold in half the samples."""
    truth = rng.random(n) < 0.5
    return Case(
        rng.lognormal(rng.normal(0, 3, p), 1, (n, p)) * np.where(truth[:, None] & (np.arange(p) < 5), 50, 1),
        truth,
    )


def make_mixed_ties(rng: Generator, n: int = 300) -> Case:
    """Generate binary items of two classes, and a zero-filled, a heaped and an on/off feature with NaNs."""
    items, truth, *_ = make_latent_classes(rng, n)
    others = np.c_[
        make_censored_data(rng, n, 1).X / 20,
        make_heaped_data(rng, n).X / 30,
        make_on_off_gene(rng, n, 1).X / 10,
    ]
    return Case(np.c_[items, np.where(rng.random(others.shape) < 0.05, np.nan, others)], truth)


NULL_SCENARIOS: dict[str, Scenario] = {
    "30% non-detects as 0, p=300": make_censored_data,
    "60% non-detects as 0, p=300": partial(make_censored_data, fraction=0.6),
    "30% non-detects as 0, p=300, positive loadings": partial(make_censored_data, mean_loading=2.0),
    "30% at the limit, p=100, positive loadings": partial(
        make_censored_data, p=100, fill_ratio=1.0, mean_loading=2.0
    ),
    "10% non-detects as half the limit, p=30": partial(
        make_censored_data, p=30, fraction=0.1, fill_ratio=0.5
    ),
    "30% non-detects as 0, p=3": partial(make_censored_data, p=3),
    "50% non-detects as half the limit, p=1": partial(make_censored_data, p=1, fraction=0.5, fill_ratio=0.5),
    "unlogged intensities, 30% non-detects as 0": make_censored_intensities,
    "heaped at 5, p=1": make_heaped_data,
    "heaped at 5 and 10, n=2000, p=2": partial(make_heaped_data, n=2000, p=2, fractions=(0.3, 0.4)),
    "heaped at 10, n=150, p=3": partial(make_heaped_data, n=150, p=3, fractions=(0.0, 0.7)),
    "8 independent binary items": partial(make_thresholded_items, loading=0.0, spread=0.3),
    "8 binary items of one trait": make_thresholded_items,
    "5 binary items of one trait, n=2000": partial(
        make_thresholded_items, n=2000, p=5, loading=0.95, spread=0.2
    ),
    "100 binary items of one trait": partial(make_thresholded_items, p=100, spread=0.2),
    "low counts at depths 1 and 4": make_two_depth_counts,
    "low counts at depths 1 and 10": partial(make_two_depth_counts, ratio=10.0),
    **{
        f"{scale} at depths 1 and 3": partial(
            make_two_depth_counts, n=60, log_mean=1.0, ratio=3.0, scale=scale
        )
        for scale in ("log counts", "CPM", "log CPM")
    },
    "log CP10K at depths 1 and 4": partial(make_two_depth_counts, scale="log CP10K"),
    "rows entered twice under distinct subjects": make_duplicates_with_subjects,
}
ALTERNATIVE_SCENARIOS: dict[str, Scenario] = {
    "two classes in 8 binary items": make_latent_classes,
    "a class of 20% in 12 binary items": partial(
        make_latent_classes, p=12, error_rate=0.1, first_fraction=0.2
    ),
    "two classes in 60 noisy binary items": partial(make_latent_classes, p=60, error_rate=0.25),
    "three classes in 15 binary items": partial(make_latent_classes, p=15, k=3, first_fraction=1 / 3),
    "a gene that is off in half, p=6": make_on_off_gene,
    "a gene that is off in a fifth, p=200": partial(make_on_off_gene, p=200, off_fraction=0.2),
    "two groups with 30% non-detects as 0": make_censored_groups,
    "a log-normal panel in mixed units": make_log_normal_panel,
}
