"""One box around one bump: peeled by PRIM, then with each bound optimized or dropped."""

import numpy as np

from lsbh_gpu.algorithms.prim import fit_first_boxes
from lsbh_gpu.algorithms.prim.tuning import tune_prim_hyperparameters
from lsbh_gpu.algorithms.search.config import SupervisedConfig
from lsbh_gpu.backends import Backend, HostArray
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.results import PrimHyperparameters

MIN_BOX_SIZE = 8
"""The minimum number of search samples in a box, so that about as many held-out ones can test it."""

# Patient peeling, up to a quarter of the box at each step.
_PEEL_FRACTIONS = np.arange(1, 11) / 40
# Geometrically spaced minimum supports, from a box of 10 in 5,000 samples to a majority of them.
_N_SUPPORTS, _MIN_SUPPORT, _MAX_SUPPORT = 30, 0.002, 0.6
# Tuning chooses among boxes that explain this fraction of what the best one does.
_MIN_RELATIVE_GAIN = 0.9
# The sum of squares, in noise variances, that a bound must add: above the 5% chi-squared quantile of 3.8,
# since its position is optimized.
_BOUND_PENALTY = 5.0
# Coordinate descent over the bounds rarely changes them after this many sweeps.
_N_SWEEPS = 3


def compute_gain(total: HostArray, size: HostArray, n: int) -> HostArray:
    """Compute the sum of squares explained by `size` of `n` centered values with a positive sum `total`."""
    return np.maximum(total, 0.0) ** 2 / np.maximum(size * (1 - size / n), 0.5)


def select_hyperparameters(
    backend: Backend, scores: HostArray, target: HostArray, config: SupervisedConfig, *, seed: int | None
) -> PrimHyperparameters:
    """Select the most stable hyperparameters whose box is nearly the best; without a `seed`, the best."""
    n = len(scores)
    peel_fractions = _PEEL_FRACTIONS if config.peel_fractions is None else config.peel_fractions
    min_supports = config.min_supports
    if min_supports is None:
        smallest_support = max(MIN_BOX_SIZE / n, _MIN_SUPPORT)
        min_supports = np.unique(np.geomspace(smallest_support, _MAX_SUPPORT, _N_SUPPORTS).round(4))
    grid = peel_fractions, min_supports
    if config.peel_fraction is not None and config.min_support is not None:
        return PrimHyperparameters(config.peel_fraction, config.min_support, *grid, None)
    boxes = fit_first_boxes(backend, scores, target, *grid, paste=config.paste)
    gains = compute_gain(n * boxes.support * (boxes.mean - target.mean()), n * boxes.support, n)
    if seed is None or config.n_outer_resamples == 0:
        row, column = np.unravel_index(gains.argmax(), gains.shape)
        return PrimHyperparameters(float(peel_fractions[row]), float(min_supports[column]), *grid, None)
    tuning = tune_prim_hyperparameters(
        backend,
        scores,
        target,
        *grid,
        gains >= _MIN_RELATIVE_GAIN * gains.max(),
        n_outer=config.n_outer_resamples,
        n_inner=config.n_inner_resamples,
        seed=seed,
        paste=config.paste,
    )
    return PrimHyperparameters(tuning.peel_fraction, tuning.min_support, *grid, tuning)


def _optimize_bound(values: HostArray, centered: HostArray, n: int, min_size: int) -> float:
    """Find the upper bound on `values` (m,) that best explains `centered` (m,); inf for a small gain."""
    order = np.argsort(values)
    ascending, sizes = values[order], np.arange(1, len(order) + 1)
    gains = compute_gain(centered[order].cumsum(), sizes, n)
    positions = np.flatnonzero((ascending[:-1] < ascending[1:]) & (sizes[:-1] >= min_size))
    if (
        not positions.size
        or gains[best := positions[gains[positions].argmax()]] <= gains[-1] + _BOUND_PENALTY
    ):
        return np.inf
    return ascending[best] / 2 + ascending[best + 1] / 2


def fit_box(
    backend: Backend,
    scores: HostArray,
    target: HostArray,
    hyperparameters: PrimHyperparameters,
    config: SupervisedConfig,
) -> Box:
    """Fit a box to `scores` (n, q), keeping the bounds that explain `target` (n,), of variance about 1."""
    n, q = scores.shape
    peeled = fit_first_boxes(
        backend,
        scores,
        target,
        hyperparameters.peel_fraction,
        hyperparameters.min_support,
        paste=config.paste,
    )
    # A minimum support from the user also limits the optimized bounds. A tuned one does not.
    user_supports = config.min_supports if config.min_support is None else [config.min_support]
    min_size = MIN_BOX_SIZE if user_supports is None else int(np.ceil(n * min(user_supports) * (1 - 1e-12)))
    # Negating the scores makes the lower bounds upper bounds.
    signed_scores, bounds = np.hstack([-scores, scores]), np.r_[-peeled.lower[0, 0], peeled.upper[0, 0]]
    centered, violation_counts = target - target.mean(), (signed_scores > bounds).sum(axis=1)
    for index in np.tile(np.arange(2 * q), _N_SWEEPS):
        violation_counts -= signed_scores[:, index] > bounds[index]
        is_inside = violation_counts == 0
        bounds[index] = _optimize_bound(signed_scores[is_inside, index], centered[is_inside], n, min_size)
        violation_counts += signed_scores[:, index] > bounds[index]
    return Box(-bounds[:q], bounds[q:])
