"""The marginal distributions of features with ties, as maps from latent normal values."""

import math
from dataclasses import dataclass

import numpy as np

from lsbh_gpu.algorithms.density.censoring import EndMasses, classify_end_masses
from lsbh_gpu.algorithms.density.normal import MAX_NORMAL_SCORE, compute_normal_cdf, compute_normal_quantile
from lsbh_gpu.algorithms.density.ties import spread_sorted_ties
from lsbh_gpu.backends import Array, Backend, kernel

# With this much of the sample censored at one end, too little remains to extrapolate its shape.
_MAX_CENSORED_FRACTION = 1 / 3
# A gap that this many features share is a property of the assay, such as a fill value or a single read.
_MIN_SHARED_GAP_FEATURES = 5
# The gap of an off state is at least this many times the shared one. At 2, zero-filled intensities whose
# levels differ between features still had false off states.
_MIN_OFF_GAP_RATIO = 3.0
# Twice the transformed value of one count in the shallowest samples. A smaller gap is Poisson noise.
_MIN_COUNT_GAP = 1.7


@dataclass(frozen=True, eq=False)
class Margins:
    """The Gaussian copula margins of m features, on the device.

    Attributes
    ----------
    bounds : array of shape (2, m, n)
        The range of each sample's latent normal value. It is one point for a value without ties.
    quantiles : array of shape (m, n)
        The values in ascending order with their ties spread, and NaN last.
    observed_counts : int64 array of shape (m,)
        The number of `quantiles` that are not NaN.
    censored_counts : int64 array of shape (m, 2)
        The number of values that are censored at the minimum and at the maximum.
    """

    bounds: Array
    quantiles: Array
    observed_counts: Array
    censored_counts: Array


@kernel(threads_per_task=1)
def _compute_bounds_kernel(
    task_index: int,
    worker_index: int,
    sorted_block: Array,
    spread_block: Array,
    order: Array,
    observed_counts: Array,
    bounds: Array,
) -> None:
    """Write the latent range of each sample with an observed value of one feature to `bounds` (2, m, n)."""
    values, size = sorted_block[task_index], observed_counts[task_index]
    start, rank = 0, 0
    while rank < size:
        stop, count = start, 0
        while stop < values.size and values[stop] == values[start]:
            count += int(spread_block[task_index, stop] == spread_block[task_index, stop])
            stop += 1
        if count == 1:
            lower = upper = compute_normal_quantile((rank + 0.5) / size)
        else:
            lower = max(compute_normal_quantile(rank / size), -MAX_NORMAL_SCORE)
            upper = min(compute_normal_quantile((rank + count) / size), MAX_NORMAL_SCORE)
        # The rest of a fill value's run stays missing. The stride avoids selecting one block of sorted rows.
        for index in range(count):
            sample = order[task_index, start + index * (stop - start) // count]
            bounds[0, task_index, sample], bounds[1, task_index, sample] = lower, upper
        start, rank = stop, rank + count


def _interpolate_quantile(quantiles: Array, size: int, latent: float) -> float:
    """Interpolate the first `size` of `quantiles` at the rank of a `latent` value."""
    position = compute_normal_cdf(latent) * size - 0.5
    index = max(min(int(position), size - 2), 0)
    return float(
        quantiles[index] + (position - index) * (quantiles[min(index + 1, size - 1)] - quantiles[index])
    )


@kernel(threads_per_task=1)
def _map_latent_values_kernel(
    task_index: int,
    worker_index: int,
    latent: Array,
    quantiles: Array,
    observed_counts: Array,
    tails: Array,
    values: Array,
) -> None:
    """Map one element of `latent` (m, n). `tails` (3, m, 2) has each tail's start, value there and slope."""
    feature, sample = task_index // latent.shape[1], task_index % latent.shape[1]
    score = latent[feature, sample]
    if tails[0, feature, 0] < score < tails[0, feature, 1]:
        values[feature, sample] = _interpolate_quantile(quantiles[feature], observed_counts[feature], score)
    else:
        end = 0 if score <= tails[0, feature, 0] else 1
        values[feature, sample] = tails[1, feature, end] + tails[2, feature, end] * (
            score - tails[0, feature, end]
        )


@kernel(threads_per_task=1)
def _fit_tails_kernel(
    task_index: int,
    worker_index: int,
    quantiles: Array,
    observed_counts: Array,
    censored_counts: Array,
    tails: Array,
) -> None:
    """Fit the normal tails that replace one feature's censored values and as many adjacent values again."""
    size = observed_counts[task_index]
    is_normal = (
        max(censored_counts[task_index, 0], censored_counts[task_index, 1]) >= _MAX_CENSORED_FRACTION * size
    )
    for end in range(2):
        count, sign = censored_counts[task_index, end], 1.0 - 2.0 * end
        start, value, slope = -sign * math.inf, 0.0, 1.0
        if is_normal:
            start = 0.0
        elif count:
            edge = sign * compute_normal_quantile((count + 0.5) / size)
            start = sign * compute_normal_quantile((count + 0.5 + min(count, (size - count) / 3)) / size)
            value = _interpolate_quantile(quantiles[task_index], size, start)
            slope = (value - quantiles[task_index, size - 1 - count if end else count]) / (start - edge)
        tails[0, task_index, end], tails[1, task_index, end], tails[2, task_index, end] = start, value, slope


def _select_off_states(backend: Backend, ends: EndMasses, has_count_noise: bool) -> Array:
    """Return ``ends.off_radii`` (m, 2), with 0 where the gap is one that the assay gives many features."""
    xp, has_mass = backend.xp, ends.counts > 1
    mass_counts = has_mass.sum(axis=0, keepdims=True)
    sorted_gaps = xp.sort(xp.where(has_mass, ends.gaps, np.inf), axis=0)
    # Size factors blur the edge of censored values, and their gaps grow with the feature's level. The largest
    # shared gap is therefore the reference, or the median if few features have a point mass.
    ranks = xp.maximum(mass_counts - _MIN_SHARED_GAP_FEATURES, mass_counts // 2)
    reference_gaps = xp.take_along_axis(sorted_gaps, ranks, axis=0)
    shared_gaps = xp.where(mass_counts >= _MIN_SHARED_GAP_FEATURES, reference_gaps, 0.0)
    min_gaps = xp.maximum(_MIN_OFF_GAP_RATIO * shared_gaps, _MIN_COUNT_GAP * has_count_noise)
    return xp.where(ends.gaps > min_gaps, ends.off_radii, 0.0)


def fit_margins(backend: Backend, block: Array, has_count_noise: bool, seed: int) -> Margins:
    """Fit the margin of every feature, without synchronizing.

    Parameters
    ----------
    backend : Backend
    block : device array of shape (m, n)
        One feature in each row, with NaN where missing.
    has_count_noise : bool
        Whether the values are transformed counts.
    seed : int

    Returns
    -------
    Margins
    """
    xp = backend.xp
    order = backend.to_device(xp.argsort(block, axis=1, kind="stable"))
    sorted_block = backend.to_device(xp.take_along_axis(block, order, axis=1))
    ends = classify_end_masses(backend, sorted_block)
    off_radii = _select_off_states(backend, ends, has_count_noise)
    spread_block = spread_sorted_ties(backend, sorted_block, off_radii, seed, drop_censored=False)
    observed_counts = (~xp.isnan(spread_block)).sum(axis=1)
    bounds = xp.full((2, *block.shape), MAX_NORMAL_SCORE)
    bounds[0] = -MAX_NORMAL_SCORE
    backend.launch(
        _compute_bounds_kernel, len(block), sorted_block, spread_block, order, observed_counts, bounds
    )
    censored_counts = xp.where((ends.counts > 1) & (off_radii == 0), ends.counts, 0.0).astype(np.int64)
    return Margins(bounds, backend.to_device(xp.sort(spread_block, axis=1)), observed_counts, censored_counts)


def map_latent_values(backend: Backend, margins: Margins, latent: Array, means: Array, stds: Array) -> Array:
    """Map `latent` (m, n) to values with the given `means` (m,) and `stds` (m,) in each censored feature.

    A fill value inflates the variance of its feature, and the loadings were fitted to that variance.
    """
    xp, counts = backend.xp, margins.observed_counts
    tails, values = xp.empty((3, len(latent), 2)), xp.empty(latent.shape)
    backend.launch(_fit_tails_kernel, len(latent), margins.quantiles, counts, margins.censored_counts, tails)
    backend.launch(_map_latent_values_kernel, latent.size, latent, margins.quantiles, counts, tails, values)
    centered = values - values.mean(axis=1, keepdims=True)
    factors = stds / xp.maximum(centered.std(axis=1), np.finfo(float).tiny ** 0.5)
    return xp.where(
        margins.censored_counts.any(axis=1)[:, None], means[:, None] + factors[:, None] * centered, values
    )
