"""Power and false discovery rate of the search for bumps in a continuous response.

Run as ``python -m bench.continuous``.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.metrics import adjusted_rand_score

from bench.timing import print_table
from lsbh_gpu import LSBH

N_ALTERNATIVE_RUNS, N_NULL_RUNS, FIRST_SEED = 20, 200, 1000

BumpLabeler = Callable[[np.ndarray, np.ndarray], np.ndarray]


def label_rectangles(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Label two rectangles of 13% of the samples each, on opposite sides of the origin."""
    return ((abs(u - 1) < 0.4) & (abs(v - 0.3) < 1)) + 2 * ((abs(u + 1) < 0.4) & (abs(v + 0.3) < 1))


def label_corners(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Label two regions of 7% of the samples each, in opposite corners."""
    return ((u > 0.8) & (v > 0.4)) + 2 * ((u < -0.8) & (v < -0.4))


def make_planted_bumps(
    rng: Generator,
    label_bumps: BumpLabeler,
    n: int,
    height: float = 3.0,
    width: int = 1,
    has_factors: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Generate 100 features, a response with unit noise, and the true bump labels.

    The bumps lie at 45° to two blocks of `width` features.
    """
    X = rng.standard_normal((n, 100))
    if has_factors:
        X[:, : 2 * width] += np.repeat(rng.standard_normal((n, 2)), width, axis=1)
    a, b = (block.sum(axis=1) / block.sum(axis=1).std() for block in np.hsplit(X[:, : 2 * width], 2))
    truth = label_bumps((a + b) / np.sqrt(2), (a - b) / np.sqrt(2))
    return X, height * (truth > 0) + rng.standard_normal(n), truth


ALTERNATIVE_SCENARIOS = {
    "corners, n = 2,000": partial(make_planted_bumps, label_bumps=label_corners, n=2000),
    "corners, n = 600": partial(make_planted_bumps, label_bumps=label_corners, n=600),
    "corners, n = 2,000, height 1.5": partial(
        make_planted_bumps, label_bumps=label_corners, n=2000, height=1.5
    ),
    "corners, n = 2,000, on 6 features": partial(
        make_planted_bumps, label_bumps=label_corners, n=2000, width=3
    ),
    "corners, n = 2,000, on two factors of 10 features": partial(
        make_planted_bumps, label_bumps=label_corners, n=2000, width=10, has_factors=True
    ),
    "rectangles, n = 2,000": partial(make_planted_bumps, label_bumps=label_rectangles, n=2000),
    "rectangles, n = 600": partial(make_planted_bumps, label_bumps=label_rectangles, n=600),
}
NULL_SCENARIOS: dict[str, Callable[[Generator, np.ndarray], np.ndarray]] = {
    "Gaussian": lambda rng, X: rng.standard_normal(len(X)),
    "log-normal": lambda rng, X: rng.lognormal(sigma=1.5, size=len(X)),
    "Cauchy": lambda rng, X: rng.standard_cauchy(len(X)),
    "95% zeros": lambda rng, X: rng.exponential(size=len(X)) * (rng.random(len(X)) < 0.05),
    "Gaussian, heteroscedastic in one feature": lambda rng, X: rng.normal(scale=np.exp(X[:, 0])),
}


def build_power_table() -> pd.DataFrame:
    """Tabulate the recovery of the planted bumps in each alternative scenario."""
    rows = []
    for name, scenario in ALTERNATIVE_SCENARIOS.items():
        bump_counts, rand_indices = [], []
        for seed in range(FIRST_SEED, FIRST_SEED + N_ALTERNATIVE_RUNS):
            X, y, truth = scenario(np.random.default_rng(seed))
            model = LSBH(response="continuous").fit(X, y)
            bump_counts.append(model.rules_.n_subgroups - 1)
            rand_indices.append(adjusted_rand_score(truth, model.labels_))
        rows.append(
            [name, bump_counts.count(2), np.sum(np.array(rand_indices) > 0.6), np.median(rand_indices)]
        )
    return pd.DataFrame(rows, columns=["two bumps", "exactly two", "ARI above 0.6", "median ARI"])


def build_null_table() -> pd.DataFrame:
    """Tabulate the fraction of data sets with a false bump in each null scenario."""
    rows = []
    for name, draw_response in NULL_SCENARIOS.items():
        false_positive_count = 0
        for seed in range(FIRST_SEED, FIRST_SEED + N_NULL_RUNS):
            rng = np.random.default_rng(seed)
            X = rng.standard_normal((300, 100))
            false_positive_count += (
                LSBH(response="continuous").fit(X, draw_response(rng, X)).rules_.n_subgroups > 1
            )
        rows.append([name, f"{false_positive_count / N_NULL_RUNS:.1%}"])
    return pd.DataFrame(rows, columns=["noise, 300 × 100", "any bump"])


if __name__ == "__main__":
    print_table(
        f"Planted bumps, of {N_ALTERNATIVE_RUNS} data sets, by the adjusted Rand index", build_power_table()
    )
    print_table(f"False bumps, in {N_NULL_RUNS} data sets", build_null_table())
