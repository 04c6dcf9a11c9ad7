"""The decision whether binary items reflect latent classes, or thresholds on one normal trait.

Both make the items' weighted sum U-shaped. A trait leaves a predictable number of samples in the middle of
the U, so the gap is real only if significantly fewer lie there.
"""

import numpy as np
from scipy.special import bdtr, ndtr, ndtri

from lsbh_gpu.backends import HostArray

# With fewer items, a trait and two classes fit the same response patterns.
MIN_ITEM_COUNT = 4
# Power iterations for the first principal axis. Any axis near it serves as well.
_N_POWER_ITERATIONS = 20
# The trait model is fitted by this many fixed-point iterations, on an even grid of this many trait values.
_N_FIT_ITERATIONS, _N_TRAIT_VALUES = 30, 121
# Steeper items are step functions at the resolution of that grid.
_MAX_LOADING = 0.997
# The null distribution has this many simulated samples for each observed one.
_SIMULATION_RATIO = 10
# The intervals that are tested have their ends among this many points between the means of the two sides.
_N_INTERVAL_ENDS = 13
# The level of each interval's binomial test. The intervals overlap, and all together rejected in at most
# 2% of simulated one-trait tables.
_MAX_P_VALUE = 1e-3
# A uniform trait has 0.72 times the central density of a normal one, so a gap must be deeper than that.
_MAX_COUNT_RATIO = 2 / 3


def _compute_principal_axis(centered: HostArray) -> HostArray:
    """Compute the first principal axis (m,) of `centered` (m, n), with unit norm."""
    axis = centered @ centered[centered.var(axis=1).argmax()]
    for _ in range(_N_POWER_ITERATIONS):
        axis = centered @ (axis / np.linalg.norm(axis) @ centered)
    return np.asarray(axis / np.linalg.norm(axis))


def _fit_trait_loadings(centered: HostArray, thresholds: HostArray, weights: HostArray) -> HostArray:
    """Fit probit loadings (m,) that reproduce each item's covariance with the weighted sum of the others."""
    traits = np.linspace(-4, 4, _N_TRAIT_VALUES)
    masses = np.exp(-(traits**2) / 2) / np.exp(-(traits**2) / 2).sum()
    observed = np.sign(weights) * (
        centered @ (weights @ centered) / centered.shape[1] - weights * centered.var(axis=1)
    )
    loadings = 0.5 * np.sign(weights)
    for _ in range(_N_FIT_ITERATIONS):
        curves = ndtr(
            (loadings[:, None] * traits - thresholds[:, None]) / np.sqrt(1 - loadings[:, None] ** 2)
        )
        curves -= (curves @ masses)[:, None]
        expected = np.sign(weights) * ((curves * (weights @ curves - weights[:, None] * curves)) @ masses)
        ratios = np.maximum(observed, 0) / np.maximum(expected, np.finfo(float).eps)
        # The covariances grow faster than linearly with the loadings, so the step is damped.
        loadings = np.clip(loadings * ratios**0.25, -_MAX_LOADING, _MAX_LOADING)
    return np.asarray(loadings)


def _simulate_trait_scores(
    is_present: HostArray,
    frequencies: HostArray,
    loadings: HostArray,
    weights: HostArray,
    rng: np.random.Generator,
) -> HostArray:
    """Simulate centered, weighted sums from the trait model, with the missingness of `is_present` (m, n)."""
    size = _SIMULATION_RATIO * is_present.shape[1]
    traits, scores = ndtri((rng.permutation(size) + 0.5) / size), np.zeros(size)
    for mask, frequency, loading, weight in zip(is_present, frequencies, loadings, weights, strict=True):
        latent = loading * traits + np.sqrt(1 - loading**2) * rng.standard_normal(size)
        scores += weight * np.tile(mask, _SIMULATION_RATIO) * ((latent > -ndtri(frequency)) - frequency)
    return scores


def _find_side_means(sorted_scores: HostArray) -> tuple[float, float]:
    """Return the means of the two groups into which k-means divides centered, `sorted_scores` (n,)."""
    sums, sizes = sorted_scores.cumsum()[:-1], np.arange(1, len(sorted_scores))
    best = (sums**2 / (sizes * sizes[::-1])).argmax()
    return sums[best] / sizes[best], -sums[best] / sizes[::-1][best]


def find_class_axis(items: HostArray, rng: np.random.Generator) -> HostArray | None:
    """Find an axis along which binary items have a gap that a normal trait does not explain.

    Parameters
    ----------
    items : ndarray of shape (m, n)
        0, 1 or NaN.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of shape (m,) or None
        The unit-norm weights of the items; None if a trait explains them.
    """
    is_present = ~np.isnan(items)
    frequencies = np.nansum(items, axis=1) / np.maximum(is_present.sum(axis=1), 1)
    centered, sample_count = np.where(is_present, items - frequencies[:, None], 0.0), items.shape[1]
    if not centered.any():
        return None
    weights = _compute_principal_axis(centered)
    scores, loadings = (
        np.sort(weights @ centered),
        _fit_trait_loadings(centered, -ndtri(frequencies), weights),
    )
    null_scores = np.sort(_simulate_trait_scores(is_present, frequencies, loadings, weights, rng))
    ends, (first, last) = (
        np.linspace(*_find_side_means(scores), _N_INTERVAL_ENDS),
        np.triu_indices(_N_INTERVAL_ENDS, 1),
    )
    ranks, null_cdf = np.searchsorted(scores, ends), np.searchsorted(null_scores, ends) / len(null_scores)
    counts, probabilities = ranks[last] - ranks[first], null_cdf[last] - null_cdf[first]
    is_gap = (counts < _MAX_COUNT_RATIO * sample_count * probabilities) & (
        bdtr(counts, sample_count, probabilities) < _MAX_P_VALUE
    )
    return weights if is_gap.any() else None
