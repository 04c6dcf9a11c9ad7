"""Simulated data sets, with and without subgroups. Each scenario is a function of a random generator.

`bench.accuracy` seeds a scenario with a checksum of its name, so rewording a name changes its data sets.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.stats import ortho_group

from lsbh_gpu.data.simulation import simulate

Matrix = NDArray[Any]


class Case(NamedTuple):
    """A feature matrix, its true groups if any, and the class labels and subject ids passed to `fit`."""

    X: Matrix
    truth: Matrix | None = None
    y: Matrix | None = None
    subjects: Matrix | None = None


Scenario = Callable[[Generator], Case]


def draw_unimodal(distribution: str, size: int | tuple[int, ...], rng: Generator) -> Matrix:
    """Draw independent values from the named unimodal distribution."""
    samplers: dict[str, Callable[[], Matrix]] = {
        "Gaussian": lambda: rng.standard_normal(size),
        "t3": lambda: rng.standard_t(3, size),
        "log-normal": lambda: rng.lognormal(size=size),
        "uniform": lambda: rng.uniform(-np.sqrt(3), np.sqrt(3), size),
        "exponential": lambda: rng.exponential(size=size),
    }
    return samplers[distribution]()


def embed_factors(factors: Matrix, rng: Generator, n_features: int = 1000) -> Matrix:
    """Generate standard normal noise, and add each column of `factors` to 50 separate features."""
    X = rng.standard_normal((len(factors), n_features))
    X[:, : 50 * factors.shape[1]] += np.repeat(factors, 50, axis=1)
    return X


def make_factor_data(rng: Generator, distribution: str = "Gaussian", k: int = 3, n: int = 60) -> Case:
    """Generate `n` samples of 1,000 features with `k` unimodal factors."""
    return Case(embed_factors(draw_unimodal(distribution, (n, k), rng), rng))


def make_independent_data(rng: Generator, distribution: str = "Gaussian", n: int = 1600, p: int = 3) -> Case:
    """Generate `n` samples of `p` independent unimodal features."""
    return Case(draw_unimodal(distribution, (n, p), rng))


def make_correlated_matrix(rng: Generator, n: int, p: int) -> Matrix:
    """Generate an (n, p) Gaussian matrix with pairwise correlation 0.4."""
    return np.sqrt(0.6) * rng.standard_normal((n, p)) + np.sqrt(0.4) * rng.standard_normal((n, 1))


def make_paper_class(rng: Generator, n: int = 1600) -> Case:
    """Generate class G2 of the paper's simulation, which has two subgroups."""
    X, y, groups = simulate(n * 3 // 2, rng=rng)
    return Case(X[y == "G2"], groups[y == "G2"])


def make_gaussian_paper_class(rng: Generator) -> Case:
    """Generate one Gaussian with the mean and covariance of class G2."""
    X = make_paper_class(rng).X
    return Case(rng.multivariate_normal(X.mean(axis=0), np.cov(X.T), len(X), method="cholesky"))


def make_data_with_outliers(rng: Generator, scenario: Scenario = make_factor_data) -> Case:
    """Generate `scenario` and make its first two samples gross outliers."""
    case = scenario(rng)
    case.X[:2] += 6 * rng.standard_normal((2, case.X.shape[1]))
    return case


def make_banana(rng: Generator) -> Case:
    """Generate a Gaussian whose second feature is quadratic in the first."""
    X = rng.standard_normal((1600, 3))
    X[:, 1] = 0.5 * X[:, 1] + 0.5 * X[:, 0] ** 2
    return Case(X)


def make_transformed_data(
    rng: Generator, transform: Callable[[Matrix, Generator], Matrix], n: int = 1000, p: int = 4
) -> Case:
    """Generate a correlated Gaussian matrix and apply `transform` to it."""
    return Case(transform(make_correlated_matrix(rng, n, p), rng))


def insert_nans(X: Matrix, rng: Generator) -> Matrix:
    """Replace a random 20% of the values with NaN."""
    return np.where(rng.random(X.shape) < 0.2, np.nan, X)


def make_data_with_nans(rng: Generator, scenario: Scenario) -> Case:
    """Generate `scenario` with 20% missing values."""
    case = scenario(rng)
    return case._replace(X=insert_nans(case.X, rng))


def make_triplicates(rng: Generator) -> Case:
    """Generate three technical replicates of each of 30 subjects."""
    subjects = np.repeat(np.arange(30), 3)
    return Case(
        make_factor_data(rng, n=30).X[subjects] + 0.3 * rng.standard_normal((90, 1000)), subjects=subjects
    )


def make_counts(
    rng: Generator, log_mean: float, n: int = 200, fold: float = 1.0, logged: bool = True
) -> Case:
    """Generate negative binomial counts with varying depth.

    In a third of the samples, the means of 100 genes are multiplied by `fold`.
    """
    truth = np.arange(n) % 3 == 0
    means = rng.lognormal(0, 0.5, (n, 1)) * rng.lognormal(log_mean, 1.2, 1000)
    means[truth, :100] *= fold
    X = rng.negative_binomial(2, 2 / (2 + means)).astype(float)
    return Case(np.log1p(X) if logged else X, truth if fold != 1 else None)


def make_depth_normalized_counts(rng: Generator) -> Case:
    """Generate sparse counts, normalized to a total of 10,000 and log-transformed."""
    X = make_counts(rng, -2.8, logged=False).X
    return Case(np.log1p(1e4 * X / X.sum(axis=1, keepdims=True)))


def make_arc(rng: Generator, turns: float, n: int = 300, p: int = 20) -> Case:
    """Generate a noisy circular arc in a random plane."""
    angle = rng.uniform(0, 2 * np.pi * turns, n)
    plane = ortho_group.rvs(p, random_state=rng)[:2]
    return Case(np.c_[np.cos(angle), np.sin(angle)] @ plane + 0.1 * rng.standard_normal((n, p)))


def make_arc_with_noise_features(
    rng: Generator, turns: float = 0.6, noise: float = 0.2, n: int = 800, p: int = 5
) -> Case:
    """Generate an arc in two features, plus noise features that standardization scales up to match."""
    angle = rng.uniform(0, 2 * np.pi * turns, n)
    return Case(
        np.c_[np.cos(angle), np.sin(angle), np.zeros((n, p - 2))] + noise * rng.standard_normal((n, p))
    )


def make_s_curve(rng: Generator, n: int = 600) -> Case:
    """Generate a two-dimensional surface folded into an S."""
    position = 3 * np.pi * (rng.random(n) - 0.5)
    X = np.c_[np.sin(position), 2 * rng.random(n), np.sign(position) * (np.cos(position) - 1)]
    return Case(X + 0.1 * rng.standard_normal((n, 3)))


def make_swiss_roll(rng: Generator, n: int = 1500) -> Case:
    """Generate a uniformly populated surface that is rolled up one and a half times."""
    angle = np.sqrt(rng.uniform(4.7**2, 14.0**2, n))
    X = np.c_[angle * np.cos(angle), 21 * rng.random(n), angle * np.sin(angle)]
    return Case(X + 0.3 * rng.standard_normal((n, 3)))


def make_sphere(rng: Generator, n: int = 800) -> Case:
    """Generate the surface of a sphere in three dimensions."""
    X = rng.standard_normal((n, 3))
    return Case(X / np.linalg.norm(X, axis=1, keepdims=True) + 0.03 * rng.standard_normal((n, 3)))


def make_helix(rng: Generator, n: int = 500) -> Case:
    """Generate two turns of a thin helix."""
    angle = rng.uniform(0, 4 * np.pi, n)
    return Case(np.c_[np.cos(angle), np.sin(angle), angle / 5] + 0.05 * rng.standard_normal((n, 3)))


def make_cubic_curve(rng: Generator, n: int = 300) -> Case:
    """Generate the first three powers of a Gaussian, a thin curve with sparse ends."""
    return Case(rng.standard_normal((n, 1)) ** [1, 2, 3] + 0.02 * rng.standard_normal((n, 3)))


def make_incomplete_groups(rng: Generator, n: int = 80, p: int = 12, is_mean_imputed: bool = False) -> Case:
    """Generate two groups that differ by 10 in a third of the features, with 25% of the values missing."""
    truth, X = np.arange(n) % 2, rng.standard_normal((n, p))
    X[:, : p // 3] += 10 * truth[:, None]
    X[rng.random(X.shape) < 0.25] = np.nan
    return Case(np.where(np.isnan(X), np.nanmean(X, axis=0), X) if is_mean_imputed else X, truth)


def make_branches(rng: Generator, n: int = 600, p: int = 20) -> Case:
    """Generate three uniformly populated branches from one point."""
    branches = ortho_group.rvs(p, random_state=rng)[np.arange(n) % 3]
    return Case(rng.uniform(size=(n, 1)) * branches + 0.05 * rng.standard_normal((n, p)))


def make_sigmoid_trajectory(rng: Generator, n: int = 200) -> Case:
    """Generate 200 features that are sigmoid functions of one latent position."""
    position = rng.uniform(size=(n, 1)) - rng.uniform(size=200)
    return Case(
        2 * rng.choice([-1, 1], 200) / (1 + np.exp(-15 * position)) + 0.5 * rng.standard_normal((n, 200))
    )


def make_horseshoe(rng: Generator, n: int = 200) -> Case:
    """Generate 200 features that are Gaussian-shaped functions of one latent position."""
    position = rng.uniform(size=(n, 1)) - rng.uniform(size=200)
    return Case(3 * np.exp(-0.5 * (position / 0.15) ** 2) + 0.5 * rng.standard_normal((n, 200)))


def make_gaussian_uniform_mixture(rng: Generator, n: int = 130, p: int = 2) -> Case:
    """Generate a barely unimodal mixture, with a quarter of the samples uniform along one tail."""
    X = rng.standard_normal((n, p))
    X[:, 0] = np.where(rng.random(n) < 0.25, rng.uniform(0, 7, n), X[:, 0])
    return Case(X)


def make_five_classes(rng: Generator) -> Case:
    """Generate five labeled classes without subgroups."""
    y = np.arange(200) % 5
    return Case(embed_factors(np.c_[2 * np.eye(5)[y], rng.standard_normal((200, 2))], rng), y=y)


def make_planted_groups(
    rng: Generator, n: int, fraction: float, shift: float, n_nuisance_factors: int = 2
) -> Case:
    """Generate two groups that differ by `shift` in 50 of 1,000 features."""
    truth = rng.permutation(n) < fraction * n
    return Case(embed_factors(np.c_[shift * truth, rng.standard_normal((n, n_nuisance_factors))], rng), truth)


def make_oblique_groups(rng: Generator, fraction: float, distance: float, n: int = 1600) -> Case:
    """Generate two Gaussians `distance` apart along a random direction in five dimensions."""
    truth = rng.permutation(n) < fraction * n
    X = rng.standard_normal((n, 5))
    X[:, 0] += distance * truth
    return Case(X @ ortho_group.rvs(5, random_state=rng), truth)


def make_many_groups(rng: Generator, k: int, size: int, shift: float) -> Case:
    """Generate `k` groups, each shifted in 50 separate features."""
    truth = np.arange(k * size) % k
    return Case(embed_factors(shift * np.eye(k)[truth], rng), truth)


def make_grid_groups(rng: Generator) -> Case:
    """Generate nine Gaussians on a 3 × 3 grid."""
    truth = np.arange(900) % 9
    return Case(6 * np.c_[truth // 3, truth % 3] + rng.standard_normal((900, 2)), truth)


def make_lattice_groups(rng: Generator, columns: int, rows: int = 1, size: int = 30, p: int = 2) -> Case:
    """Generate unit Gaussians 10 apart, in a row or a grid in the first two of `p` features."""
    truth, X = (
        np.arange(columns * rows * size) % (columns * rows),
        rng.normal(size=(columns * rows * size, p)),
    )
    X[:, :2] += 10 * np.c_[truth % columns, truth // columns]
    return Case(X, truth)


def make_rings(rng: Generator, n: int = 600) -> Case:
    """Generate two concentric rings."""
    truth, angle = np.arange(n) % 2, rng.uniform(0, 2 * np.pi, n)
    X = np.c_[np.cos(angle), np.sin(angle)] * (1 - truth / 2)[:, None]
    return Case(X + 0.05 * rng.standard_normal((n, 2)), truth)


def make_moons(rng: Generator, n: int = 400) -> Case:
    """Generate two interleaved half circles."""
    truth, angle = np.arange(n) % 2, rng.uniform(0, np.pi, n)
    X = (1 - 2 * truth[:, None]) * np.c_[np.cos(angle), np.sin(angle)] + np.outer(truth, [1, 0.5])
    return Case(X + 0.07 * rng.standard_normal((n, 2)), truth)


def make_rare_group(rng: Generator, n: int = 7020, size: int = 20, p: int = 20) -> Case:
    """Generate `size` samples that lie 10 from the others, along the diagonal of `p` features."""
    truth = np.arange(n) < size
    return Case(rng.standard_normal((n, p)) + 10 / np.sqrt(p) * truth[:, None], truth)


def make_scattered_groups(rng: Generator, k: int, p: int, size: int = 100) -> Case:
    """Generate unit Gaussians at random centers, each 6 to 8 from its nearest neighbor."""
    centers = np.zeros((1, p))
    while len(centers) < k:
        step = rng.standard_normal(p)
        center = rng.choice(centers) + rng.uniform(6, 8) * step / np.linalg.norm(step)
        if np.linalg.norm(centers - center, axis=1).min() >= 6:
            centers = np.vstack([centers, center])
    truth = np.arange(k * size) % k
    return Case(centers[truth] + rng.standard_normal((k * size, p)), truth)


def make_marker_groups(rng: Generator, n: int = 40) -> Case:
    """Generate two groups that differ in 10 marker features, among larger nuisance factors."""
    truth = np.arange(n) % 3 == 0
    X = make_factor_data(rng, n=n).X
    X[truth, -10:] += 3.5
    return Case(X, truth)


def make_mixed_unit_groups(rng: Generator) -> Case:
    """Generate two groups whose feature scales span five orders of magnitude."""
    X, truth, *_ = make_oblique_groups(rng, 0.4, 6, n=300)
    return Case((X + 10) * [1000, 1, 0.01, 30, 1], truth)


NULL_SCENARIOS: dict[str, Scenario] = {
    "the paper's G2 as one Gaussian": make_gaussian_paper_class,
    **{
        f"n=60, three {s} factors": partial(make_factor_data, distribution=s)
        for s in ("Gaussian", "t3", "log-normal")
    },
    "n=60, one uniform factor": partial(make_factor_data, distribution="uniform", k=1),
    "n=60, two gross outliers": make_data_with_outliers,
    **{
        f"n=1600, p=3, {s}": partial(make_independent_data, distribution=s)
        for s in ("uniform", "log-normal", "t3")
    },
    "n=1600, p=3, banana": make_banana,
    "integers": partial(make_transformed_data, transform=lambda X, _: np.round(1.5 * X), p=3),
    "a 5-point scale": partial(
        make_transformed_data, transform=lambda X, _: np.clip(np.round(3 + 1.1 * X), 1, 5), p=5
    ),
    "a 10% ceiling": partial(make_transformed_data, transform=lambda X, _: np.minimum(X, 1.28)),
    "20% at a floor": partial(make_transformed_data, transform=lambda X, _: np.maximum(X, -0.84)),
    "20% missing": partial(make_transformed_data, transform=insert_nans),
    "a constant column": partial(
        make_transformed_data, transform=lambda X, _: np.c_[X, np.full(len(X), 0.1)]
    ),
    "a sum column": partial(make_transformed_data, transform=lambda X, _: np.c_[X, X.sum(axis=1)]),
    "rows entered twice": lambda rng: Case(np.tile(make_factor_data(rng, n=40).X, (2, 1))),
    "triplicates, with their id": make_triplicates,
    "log1p counts, 40% zeros": partial(make_counts, log_mean=0.3),
    "log1p counts, 90% zeros": partial(make_counts, log_mean=-2.8),
    "the same, depth-normalised": make_depth_normalized_counts,
    "a noisy arc": partial(make_arc, turns=0.5),
    "a cycle": partial(make_arc, turns=1.0),
    "sigmoid switches": make_sigmoid_trajectory,
    "a horseshoe": make_horseshoe,
    "five classes": make_five_classes,
}
EXTRA_NULL_SCENARIOS: dict[str, Scenario] = {
    "n=60, three uniform factors": partial(make_factor_data, distribution="uniform"),
    "n=20, three Gaussian factors": partial(make_factor_data, n=20),
    "n=300, six t3 factors": partial(make_factor_data, distribution="t3", k=6, n=300),
    "n=40, p=2, uniform": partial(make_independent_data, distribution="uniform", n=40, p=2),
    "n=200, p=1, uniform": partial(make_independent_data, distribution="uniform", n=200, p=1),
    "n=200, p=8, uniform": partial(make_independent_data, distribution="uniform", n=200, p=8),
    "n=300, p=5, exponential": partial(make_independent_data, distribution="exponential", n=300, p=5),
    "n=60, factors, 20% missing": partial(make_data_with_nans, scenario=make_factor_data),
    "raw counts, deep": partial(make_counts, log_mean=4, n=60, logged=False),
    "raw counts, 90% zeros": partial(make_counts, log_mean=-2.8, logged=False),
    "unlogged intensities": lambda rng: Case(np.exp(make_factor_data(rng).X + rng.normal(6, 1.5, 1000))),
    "n=20000, p=3, t3": partial(make_independent_data, distribution="t3", n=20000),
    "a long arc, n=1500": partial(make_arc, turns=0.75, n=1500, p=3),
    "a cycle, n=80": partial(make_arc, turns=1.0, n=80),
    "a thick arc among noise features": make_arc_with_noise_features,
    "sigmoid switches, n=800": partial(make_sigmoid_trajectory, n=800),
    "a fork of three branches": make_branches,
    "a thick ring": partial(make_arc_with_noise_features, turns=1.0, noise=0.3, n=1600, p=3),
    "n=130, p=2, a flat shelf": make_gaussian_uniform_mixture,
    "a very thick arc": partial(make_arc_with_noise_features, turns=0.72, noise=0.3, n=1600, p=3),
    "a sheet folded into an S": make_s_curve,
    "n=130, p=1, a flat shelf": partial(make_gaussian_uniform_mixture, p=1),
    "n=400, p=20, uniform": partial(make_independent_data, distribution="uniform", n=400, p=20),
    "a Swiss roll": make_swiss_roll,
    "a sphere": make_sphere,
    "a helix": make_helix,
    "a cubic curve": make_cubic_curve,
    "a thin cycle in mixed units": lambda rng: Case(
        make_arc_with_noise_features(rng, 1.0, 0.03, 500, 2).X * [20, 1]
    ),
}

# Each scenario with the fraction of data sets in which its groups must be recovered.
_SCENARIOS_WITH_TARGET_POWER: dict[str, tuple[Scenario, float]] = {
    "the paper's G2": (make_paper_class, 0.99),
    "the same with 60 samples": (partial(make_paper_class, n=60), 0.60),
    "n=60, halves, shift 1.5": (partial(make_planted_groups, n=60, fraction=0.5, shift=1.5), 0.95),
    "n=60, a fifth, shift 1.5": (partial(make_planted_groups, n=60, fraction=0.2, shift=1.5), 0.90),
    "n=24, halves, shift 2": (partial(make_planted_groups, n=24, fraction=0.5, shift=2), 0.95),
    "n=1600, halves 3 apart": (partial(make_oblique_groups, fraction=0.5, distance=3), 0.85),
    "n=1600, 3% lying 6 apart": (partial(make_oblique_groups, fraction=0.03, distance=6), 0.95),
    "n=1600, 1% lying 20 apart": (partial(make_oblique_groups, fraction=0.01, distance=20), 0.95),
    "a split and two outliers": (
        partial(make_data_with_outliers, scenario=partial(make_planted_groups, n=60, fraction=0.5, shift=2)),
        0.95,
    ),
}
ALTERNATIVE_SCENARIOS = {name: scenario for name, (scenario, _) in _SCENARIOS_WITH_TARGET_POWER.items()}
TARGET_POWER = {name: target for name, (_, target) in _SCENARIOS_WITH_TARGET_POWER.items()}
EXTRA_ALTERNATIVE_SCENARIOS: dict[str, Scenario] = {
    "five groups of 9, shift 1.5": partial(make_many_groups, k=5, size=9, shift=1.5),
    "eight groups of 20, shift 1.2": partial(make_many_groups, k=8, size=20, shift=1.2),
    "nine groups on a grid": make_grid_groups,
    "8 groups in a row": partial(make_lattice_groups, columns=8),
    "30 groups in a row": partial(make_lattice_groups, columns=30),
    "16 groups in a row, p=20": partial(make_lattice_groups, columns=16, p=20),
    "30 groups on a grid": partial(make_lattice_groups, columns=6, rows=5),
    "n=80, p=12, 25% missing": make_incomplete_groups,
    "n=300, p=6, 25% missing": partial(make_incomplete_groups, n=300, p=6),
    "n=300, p=6, 25% mean-imputed": partial(make_incomplete_groups, n=300, p=6, is_mean_imputed=True),
    "two rings": make_rings,
    "two moons": make_moons,
    "20 of 7,020 lying 10 apart": make_rare_group,
    "eight scattered groups, p=2": partial(make_scattered_groups, k=8, p=2),
    "eight scattered groups, p=5": partial(make_scattered_groups, k=8, p=5),
    "twelve scattered groups of 30, p=20": partial(make_scattered_groups, k=12, p=20, size=30),
    "n=40, 10 markers, shift 3.5": make_marker_groups,
    "mixed units": make_mixed_unit_groups,
    "a split, 20% missing": partial(
        make_data_with_nans, scenario=partial(make_planted_groups, n=60, fraction=0.5, shift=2)
    ),
    "raw counts, 4-fold in 100 genes": partial(make_counts, log_mean=4, n=60, fold=4, logged=False),
    "sparse counts, 5-fold in 100 genes": partial(make_counts, log_mean=-1.5, fold=5, logged=False),
}
