"""Silverman's (1981) smoothed bootstrap test of the number of modes, with Hall and York's calibration."""

import math
from typing import Any

import numpy as np
from numpy import int64, uint64

from lsbh_gpu.algorithms.density.modes import (
    BINS_SCRATCH,
    compute_critical_bandwidths,
    compute_derivative_taps,
    compute_trimmed_ranges,
    find_critical_spacing,
)
from lsbh_gpu.algorithms.density.moments import compute_moments, count_valid_values
from lsbh_gpu.algorithms.density.smoothing_kernels import get_smoothing_kernel, sample_kernel
from lsbh_gpu.algorithms.density.ties import jitter_ties
from lsbh_gpu.backends import Array, Backend, HostArray, Scratch, kernel
from lsbh_gpu.backends.random_numbers import draw_bits, draw_index

# The smallest sample in which trimming removes two values from each tail. Smaller samples are not tested.
MIN_SAMPLE_SIZE = 10
# The first stage of the bootstrap resolves p-values to 0.01, which suffices to identify the large ones.
_N_PILOT_RESAMPLES = 99
# A larger pilot p-value is far from the usual significance levels, so the bootstrap stops for that row.
_MAX_PILOT_P_VALUE = 0.2
# Relative tolerance of a resample's critical bandwidth. It is only compared with a threshold, so it can be
# coarser than that of the observed bandwidth, which saves bisection steps.
_BISECTION_TOLERANCE = 5e-3
# The fraction of each tail that the uniformity test excludes, so that a flat density with smooth edges
# also satisfies its null hypothesis. A larger fraction would leave fewer values and less power.
_UNIFORMITY_TRIM = 0.1
# Hall and York's rational approximation is intended for small levels, and has a pole just above one.
_MAX_CALIBRATED_ALPHA = 0.9


def compute_hall_york_factor(alpha: HostArray) -> HostArray:
    """Compute λ such that unimodality is rejected when P*(h* ≤ λh) ≥ 1 − `alpha` (Hall and York 2001)."""
    numerator = np.polyval([0.94029, -1.59914, 0.17695, 0.48971], alpha)
    return numerator / np.polyval([1.0, -1.77793, 0.36162, 0.42423], alpha)


@kernel(threads_per_task=1, reorder_sums=True)
def _run_bootstrap_kernel(
    task_index: int,
    worker_index: int,
    samples: Array,
    sample_sizes: Array,
    windows: Array,
    bandwidths: Array,
    reference_spacings: Array,
    streams: Array,
    seed: int,
    is_gaussian: bool,
    n_modes: int,
    max_ratio: float,
    min_ratio: float,
    spacing_ratio: float,
    taps: Array,
    ratios: Array,
    resamples: Array,
    bins: Array,
) -> None:
    """Compute the ratio of one smoothed resample's critical grid spacing to its row's reference spacing.

    `ratios` has shape (m, n_resamples). The search descends from `max_ratio` to `min_ratio`.
    """
    row_index, resample_index = task_index // ratios.shape[1], task_index % ratios.shape[1]
    size, bandwidth, values = sample_sizes[row_index], bandwidths[row_index], resamples[worker_index]
    resample_seed: Any = int64(draw_bits(seed, streams[row_index], resample_index) >> uint64(2))
    for i in range(size):
        noise = sample_kernel(is_gaussian, resample_seed, 1, i)
        values[i] = samples[row_index, draw_index(resample_seed, 0, i, size)] + bandwidth * noise
    spacing = find_critical_spacing(
        values,
        size,
        windows[row_index],
        n_modes,
        max_ratio * reference_spacings[row_index],
        min_ratio * reference_spacings[row_index],
        spacing_ratio,
        _BISECTION_TOLERANCE,
        taps,
        bins[worker_index],
    )
    ratios[row_index, resample_index] = spacing / reference_spacings[row_index]


def _compute_bootstrap_p_values(
    backend: Backend,
    samples: Array,
    bandwidths: Array,
    streams: Array,
    n_resamples: int,
    n_modes: int,
    kernel: str,
    trim: float,
    seed: int,
) -> Array:
    """Compute p-values for rows whose NaNs come last and whose critical `bandwidths` are positive."""
    xp, smoothing_kernel = backend.xp, get_smoothing_kernel(kernel)
    alphas = np.arange(1, n_resamples + 1) / (n_resamples + 1)
    if n_modes == 1:
        critical_ratios = compute_hall_york_factor(np.minimum(alphas, _MAX_CALIBRATED_ALPHA))
        std_inflation = xp.ones(len(samples))
    else:
        # Silverman shrinks the resamples to the variance of the data. Inflating the reference is equivalent.
        standard_deviations = compute_moments(backend, samples).standard_deviations
        added_variance = smoothing_kernel.variance * (bandwidths / standard_deviations) ** 2
        critical_ratios, std_inflation = np.ones(n_resamples), xp.sqrt(1 + added_variance)
    # Smoothing moves values outward. The margins let a resample's tail modes count as those of the data do.
    margins = 2 * math.sqrt(smoothing_kernel.variance) * bandwidths[:, None] * backend.to_device([-1.0, 1.0])
    ratios = xp.empty((len(samples), n_resamples))
    backend.launch(
        _run_bootstrap_kernel,
        ratios.size,
        samples,
        count_valid_values(backend, samples),
        compute_trimmed_ranges(backend, samples, trim) + margins,
        bandwidths,
        bandwidths * std_inflation / smoothing_kernel.cells_per_bandwidth,
        streams,
        seed,
        smoothing_kernel.is_gaussian,
        n_modes,
        float(critical_ratios.max()),
        float(critical_ratios.min()),
        smoothing_kernel.bandwidth_ratio,
        compute_derivative_taps(backend, smoothing_kernel),
        ratios,
        Scratch(samples.shape[1:], float),
        BINS_SCRATCH,
    )
    # The test rejects at alphas[j] if the j-th largest ratio is at most critical_ratios[j].
    is_rejected = xp.sort(ratios, axis=1)[:, ::-1] <= backend.to_device(critical_ratios)
    return xp.where(is_rejected.any(axis=1), backend.to_device(alphas)[is_rejected.argmax(axis=1)], 1.0)


def _compute_uniformity_p_values(backend: Backend, samples: Array) -> Array:
    """Run Neyman's smooth test, of order four, of the null hypothesis that a row's center is uniform.

    Hall and York's calibration assumes nonzero curvature at the mode. Without this test it rejects a third
    of large samples from densities that are flat at the mode.
    """
    xp, windows = backend.xp, compute_trimmed_ranges(backend, samples, _UNIFORMITY_TRIM)
    lower, upper = windows[:, :1], windows[:, 1:]
    is_inside = (lower < samples) & (samples < upper)
    scaled = xp.where(is_inside, 2 * samples - lower - upper, math.nan) / (upper - lower)
    sample_sizes = is_inside.sum(axis=1)
    half_chi_square = xp.zeros(len(samples))
    previous_legendre, legendre = 1.0, scaled
    for order in range(1, 5):
        half_chi_square += (order + 0.5) * xp.nansum(legendre, axis=1) ** 2 / sample_sizes
        next_legendre = ((2 * order + 1) * scaled * legendre - order * previous_legendre) / (order + 1)
        previous_legendre, legendre = legendre, next_legendre
    return xp.exp(-half_chi_square) * (1 + half_chi_square)


def run_silverman_test(
    backend: Backend,
    samples: Array,
    first_stream: int = 0,
    *,
    n_modes: int,
    kernel: str,
    trim: float,
    n_resamples: int,
    seed: int,
) -> tuple[Array, Array]:
    """Test, for each row, the null hypothesis that its density has at most `n_modes` modes.

    Parameters
    ----------
    backend : Backend
        Backend that holds the data.
    samples : array of shape (m, n)
        One variable per row; NaN is excluded.
    first_stream : int, default=0
        Row i uses the random stream ``first_stream + i``, so results do not depend on batching.
    n_modes : int
        Maximum number of modes under the null hypothesis.
    kernel : {"gaussian", "biweight"}
        Smoothing kernel.
    trim : float
        Fraction of each tail in which modes are ignored; at most 0.2.
    n_resamples : int
        Maximum number of bootstrap resamples per row.
    seed : int
        Seed of the jitter and the resamples.

    Returns
    -------
    bandwidths : array of shape (m,)
        Critical bandwidths, after ties are jittered.
    p_values : array of shape (m,)
        NaN for a row with fewer than `MIN_SAMPLE_SIZE` values.
    """
    xp = backend.xp
    p_values = xp.where(count_valid_values(backend, samples) >= MIN_SAMPLE_SIZE, 1.0, math.nan)
    samples = jitter_ties(backend, samples, seed + 1, first_stream)
    bandwidths = compute_critical_bandwidths(backend, samples, n_modes, kernel=kernel, trim=trim)
    row_indices = xp.flatnonzero((bandwidths > 0) & (count_valid_values(backend, samples) >= MIN_SAMPLE_SIZE))
    for resample_count in sorted({min(_N_PILOT_RESAMPLES, n_resamples), n_resamples}):
        if len(row_indices):
            stage_samples, streams = samples[row_indices], row_indices + first_stream
            stage_p_values = _compute_bootstrap_p_values(
                backend,
                stage_samples,
                bandwidths[row_indices],
                streams,
                resample_count,
                n_modes,
                kernel,
                trim,
                seed,
            )
            if n_modes == 1:
                uniformity_p_values = _compute_uniformity_p_values(backend, stage_samples)
                stage_p_values = xp.maximum(stage_p_values, uniformity_p_values)
            p_values[row_indices] = stage_p_values
            row_indices = row_indices[p_values[row_indices] <= _MAX_PILOT_P_VALUE]
    return bandwidths, p_values
