"""Random continua and random mixtures, whose size, noise and dimension vary from one data set to the next."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from bench import scenarios
from bench.scenarios import Case, Matrix, Scenario


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def embed_points(rng: Generator, points: Matrix, min_noise: float, max_noise: float) -> Matrix:
    """Rotate `points` into a random number of features, and add noise of a random standard deviation."""
    dimension, noise = points.shape[1], draw_log_uniform(rng, min_noise, max_noise)
    if (feature_count := int(rng.choice([0, 0, 8, 30, 120]))) > dimension:
        points = points @ np.linalg.qr(rng.standard_normal((feature_count, dimension)))[0].T
        noise *= (8 / feature_count) ** 0.25
    return points + noise * rng.standard_normal(points.shape)


def make_arc(rng: Generator, n: int) -> Matrix:
    """Generate an arc or a cycle, with a uniform or a Gaussian angle."""
    span = 2 * np.pi * min(1, rng.uniform(0.4, 1.2))
    angle = rng.uniform(0, span, n) if rng.random() < 0.75 else rng.normal(0, span / 4.5, n)
    return embed_points(rng, np.c_[np.cos(angle), np.sin(angle)], 0.03, 0.35)


def make_hidden_arc(rng: Generator, n: int) -> Matrix:
    """Generate a thick arc beside noise features, which standardization scales up to match."""
    turns, noise, feature_count = rng.uniform(0.5, 0.8), rng.uniform(0.12, 0.3), int(rng.integers(3, 8))
    return scenarios.make_arc_with_noise_features(rng, turns, noise, n, feature_count).X


def make_helix(rng: Generator, n: int) -> Matrix:
    """Generate one to three turns of a helix."""
    angle = rng.uniform(0, 2 * np.pi * rng.uniform(1, 3), n)
    return embed_points(rng, np.c_[np.cos(angle), np.sin(angle), angle * rng.uniform(0.1, 0.4)], 0.03, 0.15)


def make_roll(rng: Generator, n: int, is_surface: bool) -> Matrix:
    """Generate a uniformly populated spiral, or the Swiss roll that has it as its cross-section."""
    angle = np.sqrt(rng.uniform(4**2, rng.uniform(10, 16) ** 2, n))
    points = np.c_[angle * np.cos(angle), angle * np.sin(angle), rng.uniform(8, 25) * rng.random(n)]
    return embed_points(rng, points[:, : 2 + is_surface], 0.1, 0.8)


def make_sheet(rng: Generator, n: int) -> Matrix:
    """Generate a surface that is folded into an S."""
    angle, width = 3 * np.pi * (rng.random(n) - 0.5), rng.uniform(1, 3) * rng.random(n)
    return embed_points(rng, np.c_[np.sin(angle), width, np.sign(angle) * (np.cos(angle) - 1)], 0.02, 0.25)


def make_closed_surface(rng: Generator, n: int) -> Matrix:
    """Generate a sphere in three or four dimensions, or a flat torus."""
    points = rng.standard_normal((n, *[(1, 3), (1, 4), (2, 2)][rng.integers(3)]))
    return embed_points(
        rng, (points / np.linalg.norm(points, axis=2, keepdims=True)).reshape(n, -1), 0.02, 0.15
    )


def make_powers(rng: Generator, n: int) -> Matrix:
    """Generate the first two or three powers of a Gaussian."""
    return embed_points(rng, rng.standard_normal((n, 1)) ** np.arange(1, rng.integers(3, 5)), 0.02, 0.5)


def make_fork(rng: Generator, n: int) -> Matrix:
    """Generate three to five branches from one point."""
    branch_count = rng.integers(3, 6)
    return embed_points(
        rng, rng.random((n, 1)) * np.eye(branch_count)[np.arange(n) % branch_count], 0.02, 0.12
    )


def make_bow_tie(rng: Generator, n: int) -> Matrix:
    """Generate a Gaussian feature and others whose spread is proportional to it."""
    position, spread = rng.standard_normal((n, 1)), rng.standard_normal((n, rng.integers(1, 6)))
    return embed_points(rng, np.c_[position, position * spread * rng.uniform(0.3, 1)], 0.01, 0.1)


def make_mixture(rng: Generator, n: int) -> Case:
    """Generate two to seven skewed groups of unequal sizes and covariances, 3.5 to 11 apart."""
    group_count, feature_count = (
        int(rng.integers(2, min(8, n // 12 + 1))),
        int(rng.choice([2, 3, 5, 10, 30, 300])),
    )
    dimension, distance = min(feature_count, int(rng.integers(2, 10))), rng.uniform(3.5, 7) + (n < 100)
    centers = np.zeros((1, dimension))
    while len(centers) < group_count:
        step = rng.standard_normal(dimension)
        center = rng.choice(centers) + rng.uniform(1, 1.4) * distance * step / np.linalg.norm(step)
        if np.linalg.norm(centers - center, axis=1).min() >= distance:
            centers = np.vstack([centers, center])
    truth = rng.choice(group_count, n, p=rng.dirichlet(np.full(group_count, 4.0)))
    noise = rng.standard_normal((n, dimension))
    noise += rng.uniform(0, 0.25) * (noise**2 - 1)
    if rng.random() < 0.3:
        noise /= np.sqrt(rng.chisquare(6, (n, 1)) / 5)
    shears = (
        rng.uniform(0, 0.5) * rng.standard_normal((group_count, dimension, dimension)) / np.sqrt(dimension)
    )
    factors = rng.uniform(0.6, 1.3, (group_count, 1, 1)) * (np.eye(dimension) + shears)
    X = centers[truth] + np.einsum("ni,nij->nj", noise, factors[truth])
    if feature_count > dimension:
        X = X @ np.linalg.qr(rng.standard_normal((feature_count, dimension)))[0].T
        X += 0.7 * min(1, 10 / feature_count) ** 0.25 * rng.standard_normal(X.shape)
    return Case(X, truth)


def draw_continuum(
    rng: Generator, make_points: Callable[[Generator, int], Matrix], sizes: tuple[int, int]
) -> Case:
    """Generate a continuum whose size is log-uniform between the two `sizes`."""
    return Case(make_points(rng, int(draw_log_uniform(rng, *sizes))))


# Each shape with the smallest size at which it is recognizable. The small sizes reach three times that.
_SHAPES: dict[str, tuple[Callable[[Generator, int], Matrix], int]] = {
    "arcs": (make_arc, 40),
    "arcs among noise features": (make_hidden_arc, 100),
    "helices": (make_helix, 100),
    "spirals": (partial(make_roll, is_surface=False), 100),
    "Swiss rolls": (partial(make_roll, is_surface=True), 200),
    "folded sheets": (make_sheet, 100),
    "closed surfaces": (make_closed_surface, 50),
    "powers": (make_powers, 60),
    "forks": (make_fork, 60),
    "bow ties": (make_bow_tie, 50),
    "horseshoes": (lambda rng, n: scenarios.make_horseshoe(rng, n).X, 40),
    "sigmoid switches": (lambda rng, n: scenarios.make_sigmoid_trajectory(rng, n).X, 40),
}
NULL_SCENARIOS: dict[str, Scenario] = {
    f"{label} {name}": partial(draw_continuum, make_points=make_points, sizes=sizes)
    for name, (make_points, size) in _SHAPES.items()
    for label, sizes in (("small", (size, 3 * size)), ("large", (3 * size, 2000)))
}
ALTERNATIVE_SCENARIOS: dict[str, Scenario] = {
    "small mixtures": lambda rng: make_mixture(rng, int(draw_log_uniform(rng, 36, 160))),
    "large mixtures": lambda rng: make_mixture(rng, int(draw_log_uniform(rng, 160, 2000))),
}
