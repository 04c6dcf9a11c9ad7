"""Scale-invariant screening statistics of a feature's distribution, and their p-values."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri
from scipy.stats import median_abs_deviation

from lsbh_gpu.algorithms.density import (
    DEFAULT_TRIM,
    MIN_SAMPLE_SIZE,
    compute_critical_bandwidths,
    map_features,
)
from lsbh_gpu.algorithms.density.moments import compute_moments, count_valid_values
from lsbh_gpu.algorithms.density.ties import jitter_ties
from lsbh_gpu.backends import WARP_SIZE, Array, Backend, HostArray, kernel, to_host
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, reduce_max
from lsbh_gpu.data.feature_matrix import FeatureMatrix

ScoreFunction = Callable[[Backend, Array], Array]
"""A function from samples (m, n) to scores (m, n_scores). A row's most significant score is used."""

# The first trim fraction detects small groups. The second ignores gaps in the tails of skewed features.
_TRIM_FRACTIONS = (DEFAULT_TRIM, 0.15)
# Leaves 200 replicates above `_TAIL_QUANTILE` to fit the tail. The cost is that of as many extra features.
N_NULL_REPLICATES = 4000
# Above this quantile the null distribution is extrapolated, because the smallest of thousands of p-values
# is below the Monte Carlo resolution.
_TAIL_QUANTILE = 0.95
# Bounds the cost of the simulation. Null scores decrease or level off as n grows, so a smaller null sample
# size is conservative.
_MAX_NULL_SAMPLE_SIZE = 1024
# Sample sizes are rounded down by at most 16%, which costs a little power and saves simulations.
_NULL_SIZES_PER_DOUBLING = 4
# With fewer features, the median and MAD of their scores are too noisy to estimate an empirical null.
_MIN_EMPIRICAL_NULL_FEATURES = 100


def compute_relative_bandwidths(backend: Backend, samples: Array) -> Array:
    """Compute each row's critical bandwidth for one mode, in standard deviations, at each trim fraction."""
    xp, stds = backend.xp, compute_moments(backend, samples).standard_deviations
    bandwidths = [compute_critical_bandwidths(backend, samples, trim=trim) for trim in _TRIM_FRACTIONS]
    return xp.stack(bandwidths, axis=1) / xp.where(stds > 0, stds, 1.0)[:, None]


@kernel(threads_per_task=WARP_SIZE)
def _compute_ks_statistic_kernel(
    task_index: int,
    worker_index: int,
    sorted_samples: Array,
    sample_sizes: Array,
    means: Array,
    stds: Array,
    statistics: Array,
) -> None:
    """Compute the Kolmogorov-Smirnov statistic of one row of `sorted_samples`; zero for a constant row."""
    size, max_distance = sample_sizes[task_index], 0.0
    for i in range(get_thread_rank(), int(size) if stds[task_index] > 0.0 else 0, get_group_size()):
        normal_cdf = 0.5 * math.erfc(
            (means[task_index] - sorted_samples[task_index, i]) / (stds[task_index] * math.sqrt(2.0))
        )
        max_distance = max(max_distance, abs(normal_cdf * size - i - 0.5) + 0.5)
    max_distance = reduce_max(max_distance)
    if get_thread_rank() == 0:
        statistics[task_index] = max_distance / math.sqrt(max(size, 1.0))


def compute_ks_statistics(backend: Backend, samples: Array) -> Array:
    """Compute √n times each standardized row's Kolmogorov-Smirnov distance from the standard normal."""
    sorted_samples = backend.to_device(backend.xp.sort(samples, axis=1))
    statistics = backend.xp.empty(len(samples))
    moments = compute_moments(backend, samples)
    arguments = sorted_samples, moments.sample_sizes, moments.means, moments.standard_deviations, statistics
    backend.launch(_compute_ks_statistic_kernel, len(samples), *arguments)
    return statistics[:, None]


class DistributionStatistic(NamedTuple):
    """A score function and the options of its null distribution.

    Attributes
    ----------
    compute_scores : ScoreFunction
        The score function.
    tail_slope_factor : float
        Factor on the slope of the linear extrapolation of the null's normal Q-Q plot. That plot is concave
        in the tail for a bounded score, and otherwise convex, which needs a factor above one.
    estimate_null_scale : bool
        Whether the empirical null also estimates a scale. Gaps in a long tail overdisperse the critical
        bandwidths of unimodal features, whereas overdispersed distances from the normal are true signal.
    """

    compute_scores: ScoreFunction
    tail_slope_factor: float
    estimate_null_scale: bool


DISTRIBUTION_STATISTICS = {
    "critical_bandwidth": DistributionStatistic(
        compute_relative_bandwidths, tail_slope_factor=1.0, estimate_null_scale=True
    ),
    "ks": DistributionStatistic(compute_ks_statistics, tail_slope_factor=1.25, estimate_null_scale=False),
}


def _score_batch(
    backend: Backend, samples: Array, first_stream: int, *, compute_scores: ScoreFunction, seed: int
) -> tuple[Array, Array]:
    """Jitter the ties of each row, and return its scores and its remaining sample size."""
    samples = jitter_ties(backend, samples, seed, first_stream)
    return compute_scores(backend, samples), count_valid_values(backend, samples)


def _simulate_null_scores(
    backend: Backend, compute_scores: ScoreFunction, sample_size: int, seed: int
) -> HostArray:
    """Simulate the scores of normal samples, of shape (n_scores, n_replicates)."""
    samples = np.random.default_rng([seed, sample_size]).standard_normal((N_NULL_REPLICATES, sample_size))
    return to_host(compute_scores(backend, backend.to_device(samples))).T


def _convert_to_z_scores(scores: HostArray, null_scores: HostArray, tail_slope_factor: float) -> HostArray:
    """Convert `scores` to z-scores by their rank in `null_scores`, extrapolating the upper tail linearly."""
    sorted_null = np.sort(null_scores)
    null_z = ndtri((np.arange(len(sorted_null)) + 0.5) / len(sorted_null))
    tail_index = int(_TAIL_QUANTILE * len(sorted_null))
    tail_scores, tail_z = sorted_null[tail_index:], null_z[tail_index:]
    slope = tail_slope_factor * (tail_scores - tail_scores[0]).sum() / (tail_z - tail_z[0]).sum()
    interpolated_z = np.interp(scores, sorted_null[: tail_index + 1], null_z[: tail_index + 1])
    return interpolated_z + np.maximum(scores - tail_scores[0], 0.0) / slope


def _estimate_effective_test_counts(null_scores: HostArray) -> HostArray:
    """Estimate the effective number of independent tests in `null_scores`, (..., n_scores, n_replicates)."""
    is_in_tail = null_scores > np.quantile(null_scores, _TAIL_QUANTILE, axis=-1, keepdims=True)
    return is_in_tail.any(axis=-2).mean(axis=-1) / is_in_tail.mean(axis=(-2, -1))


def _apply_empirical_null(
    scores: HostArray, null_scores: HostArray, null_indices: HostArray, *, estimate_scale: bool
) -> HostArray:
    """Align the median of `scores`, (m, n_scores), with ``null_scores[null_indices]`` (Efron's method).

    The correction never increases a score.
    """
    log_null_scores = np.log(null_scores)
    means, stds = log_null_scores.mean(axis=-1)[null_indices], log_null_scores.std(axis=-1)[null_indices]
    z_scores = (np.log(scores) - means) / stds
    scale = np.maximum(median_abs_deviation(z_scores, scale="normal"), 1.0) if estimate_scale else 1.0
    return np.minimum(scores, np.exp(means + stds * (z_scores - np.median(z_scores, axis=0)) / scale))


def _round_sample_sizes(sample_sizes: HostArray) -> HostArray:
    """Round `sample_sizes` down to a geometric grid from their maximum, so features reuse simulations."""
    sample_sizes = np.minimum(sample_sizes, _MAX_NULL_SAMPLE_SIZE)
    grid_steps = np.ceil(_NULL_SIZES_PER_DOUBLING * np.log2(sample_sizes.max() / sample_sizes))
    rounded_sizes = sample_sizes.max() * 2 ** (-grid_steps / _NULL_SIZES_PER_DOUBLING)
    return np.maximum(rounded_sizes, MIN_SAMPLE_SIZE).astype(int)


def compute_distribution_scores(
    backend: Backend, X: FeatureMatrix, statistic: DistributionStatistic, *, seed: int
) -> tuple[HostArray, HostArray]:
    """Compute a distribution statistic and its p-value for every feature.

    The null hypothesis is that a feature is normal, or departs from normality no more than the median
    feature does.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    X : FeatureMatrix of shape (n, p)
        On `backend`. NaN is a missing value.
    statistic : DistributionStatistic
        A value of `DISTRIBUTION_STATISTICS`.
    seed : int
        Seed of the jitter and the null simulation.

    Returns
    -------
    scores : ndarray of shape (p,)
        The most significant score of each feature.
    p_values : ndarray of shape (p,)
        NaN for a feature that has too few values after its point masses are subsampled.
    """
    score_batch = partial(_score_batch, compute_scores=statistic.compute_scores, seed=seed)
    scores, sample_sizes = map_features(backend, score_batch, X, label="Scoring feature distributions")
    is_testable = (sample_sizes >= MIN_SAMPLE_SIZE) & (scores > 0).all(axis=1)
    p_values, best_indices = np.full(len(scores), np.nan), np.zeros(len(scores), int)
    if is_testable.any():
        rounded_sizes = _round_sample_sizes(sample_sizes[is_testable])
        null_sizes, null_indices = np.unique(rounded_sizes, return_inverse=True)
        null_scores = np.array(
            [_simulate_null_scores(backend, statistic.compute_scores, size, seed) for size in null_sizes]
        )
        tested_scores = scores[is_testable]
        if len(tested_scores) >= _MIN_EMPIRICAL_NULL_FEATURES:
            tested_scores = _apply_empirical_null(
                tested_scores, null_scores, null_indices, estimate_scale=statistic.estimate_null_scale
            )
        z_scores = np.empty_like(tested_scores)
        for null_index, score_index in np.ndindex(null_scores.shape[:2]):
            mask = null_indices == null_index
            z_scores[mask, score_index] = _convert_to_z_scores(
                tested_scores[mask, score_index],
                null_scores[null_index, score_index],
                statistic.tail_slope_factor,
            )
        best_indices[is_testable] = z_scores.argmax(axis=1)
        # Šidák's correction for selecting the most significant score.
        test_counts = _estimate_effective_test_counts(null_scores)[null_indices]
        p_values[is_testable] = -np.expm1(test_counts * log_ndtr(z_scores.max(axis=1)))
    return scores[np.arange(len(scores)), best_indices], p_values
