"""Run time of sparse PCA on wide and tall matrices, compared with scikit-learn and R's elasticnet.

R uses the same penalty as lsbh_gpu. scikit-learn minimizes a different objective, so its penalty is tuned to
match the number of nonzero loadings. Quality is the adjusted variance and the cosine with the true loadings.
Run as ``python -m bench.sparse_pca_speed``. R is timed only if Rscript is on PATH.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import decomposition

from bench.rscript import has_rscript, time_r_expression
from bench.timing import measure_best_time, print_table
from lsbh_gpu import SparsePCA

# Each scenario is (n_samples, n_features, ridge).
SCENARIOS = (
    (22, 1_500, np.inf),
    (200, 5_000, np.inf),
    (1_000, 50, np.inf),
    (10_000, 200, np.inf),
    (1_000, 50, 1e-6),
)
# Distinct values, so that the true components are identifiable.
FACTOR_STDS = np.array([3.0, 2.3, 1.7])
N_COMPONENTS = len(FACTOR_STDS)

TimedFit = tuple[float, np.ndarray]
"""The time in seconds, and loadings of shape (N_COMPONENTS, n_features)."""


class FitQuality(NamedTuple):
    """The quality of fitted loadings."""

    adjusted_variance: float
    mean_cosine: float
    n_nonzero: int


def make_planted_components(n_samples: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return centered unit noise plus uncorrelated factors on disjoint features, and the true loadings."""
    rng, support_size = np.random.default_rng(n_samples), min(50, n_features // 5)
    support = np.zeros((N_COMPONENTS, n_features))
    support[:, : N_COMPONENTS * support_size] = np.repeat(np.eye(N_COMPONENTS), support_size, axis=1)
    basis = np.linalg.qr(np.c_[np.ones(n_samples), rng.normal(size=(n_samples, N_COMPONENTS))])[0]
    factors = basis[:, 1:] * np.sqrt(n_samples) * FACTOR_STDS
    X = rng.normal(size=(n_samples, n_features)) + factors @ support
    return X - X.mean(axis=0), support / np.sqrt(support_size)


def _measure_quality(X: np.ndarray, true_loadings: np.ndarray, loadings: np.ndarray) -> FitQuality:
    """Compare `loadings` with the data and with the true loadings."""
    loadings = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-300)
    adjusted_variance = (np.linalg.qr(X @ loadings.T, mode="r").diagonal() ** 2).sum() / (X**2).sum()
    mean_cosine = np.abs(true_loadings @ loadings.T).max(axis=1).mean()
    return FitQuality(adjusted_variance, mean_cosine, np.count_nonzero(loadings))


def _time_estimator(model: SparsePCA | decomposition.SparsePCA, X: np.ndarray) -> TimedFit:
    """Time `model.fit` after a warm-up."""
    model.fit(X)
    return measure_best_time(partial(model.fit, X)), model.components_


def _time_scikit_learn(X: np.ndarray, n_nonzero: int) -> TimedFit:
    """Bisect scikit-learn's penalty toward `n_nonzero` loadings, then time its fit."""
    create_model = partial(decomposition.SparsePCA, N_COMPONENTS, method="cd", random_state=0)
    lower, upper, count_errors = 0.0, np.linalg.norm(X, axis=0).max(), {}
    for _ in range(8):
        alpha = (lower + upper) / 2
        count_error = np.count_nonzero(create_model(alpha=alpha, max_iter=30).fit(X).components_) - n_nonzero
        lower, upper = (alpha, upper) if count_error >= 0 else (lower, alpha)
        count_errors[alpha] = abs(count_error)
    return _time_estimator(create_model(alpha=min(sorted(count_errors), key=count_errors.get)), X)


def _time_r_elasticnet(X: np.ndarray, expression: str) -> TimedFit:
    """Time an `expression` that calls R's elasticnet package."""
    seconds, loadings = time_r_expression(
        "suppressMessages(library(elasticnet))", f"{expression}$loadings", X
    )
    return seconds, loadings.reshape(N_COMPONENTS, -1)


def _build_peer_timers(
    X: np.ndarray, penalties: np.ndarray, ridge: float, n_nonzero: int
) -> dict[str, Callable[[], TimedFit]]:
    """Map the name of each available implementation that supports `ridge` to its timing function."""
    timers = {"scikit-learn": partial(_time_scikit_learn, X, n_nonzero)} if ridge == np.inf else {}
    r_penalties = f"c({', '.join(map(str, penalties))})"
    if has_rscript() and ridge == np.inf:
        # The parameter of arrayspc is the soft threshold, which is half the penalty.
        timers["R arrayspc"] = partial(
            _time_r_elasticnet, X, f"arrayspc(x, {N_COMPONENTS}, {r_penalties} / 2)"
        )
    elif has_rscript():
        expression = f"spca(x, {N_COMPONENTS}, {r_penalties}, lambda = {ridge})"
        timers["R spca"] = partial(_time_r_elasticnet, X, expression)
    return timers


def _compare_with_peers(n_samples: int, n_features: int, ridge: float) -> Iterator[dict[str, object]]:
    """Yield one result row per peer for one scenario."""
    X, true_loadings = make_planted_components(n_samples, n_features)
    # Each threshold is a fraction of the product Ga at a feature of the true component.
    penalties = 2 * (0.4 if ridge == np.inf else 0.002) * n_samples * FACTOR_STDS**2 / true_loadings.max()
    seconds, loadings = _time_estimator(SparsePCA(N_COMPONENTS, l1_penalty=penalties, ridge=ridge), X)
    quality = _measure_quality(X, true_loadings, loadings)
    for peer, time_peer in _build_peer_timers(X, penalties, ridge, quality.n_nonzero).items():
        with warnings.catch_warnings(action="ignore"):
            peer_seconds, peer_loadings = time_peer()
        peer_quality = _measure_quality(X, true_loadings, peer_loadings)
        yield {
            "job": f"sparse PCA, {n_samples:,} × {n_features:,}, {N_COMPONENTS} components, ridge {ridge:g}",
            "ours": seconds,
            "peer": peer,
            "peer_time": peer_seconds,
            "ratio": peer_seconds / seconds,
            "target": 5,
            "quality": f"variance {quality.adjusted_variance:.4f} "
            f"(peer {peer_quality.adjusted_variance:.4f}), "
            f"cosine with the truth {quality.mean_cosine:.4f} ({peer_quality.mean_cosine:.4f}), "
            f"loadings {quality.n_nonzero} ({peer_quality.n_nonzero})",
        }


def build_timing_table() -> pd.DataFrame:
    """Run the benchmark, and return one row per scenario and peer, with times in seconds."""
    return pd.DataFrame([row for scenario in SCENARIOS for row in _compare_with_peers(*scenario)])


if __name__ == "__main__":
    print_table("Sparse PCA, in seconds", build_timing_table())
