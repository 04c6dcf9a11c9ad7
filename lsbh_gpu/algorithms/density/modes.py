"""Mode counts of kernel density estimates, and the search for the critical bandwidth.

The grid has a fixed number of cells per bandwidth, so the accuracy does not depend on the range of the data.
It is processed in tiles, and empty intervals are skipped, so the cost does not depend on the range either.
"""

import math

import numpy as np

from lsbh_gpu.algorithms.density.estimation import bin_values_linearly
from lsbh_gpu.algorithms.density.moments import compute_moments, count_valid_values
from lsbh_gpu.algorithms.density.smoothing_kernels import (
    SmoothingKernel,
    evaluate_kernel,
    get_smoothing_kernel,
)
from lsbh_gpu.backends import Array, Backend, Scratch, kernel

# The fraction of each tail in which modes are ignored. A heavy tail has spurious modes at every sample size;
# a larger fraction would hide small groups.
DEFAULT_TRIM = 0.05

# Grid cells per tile. Each tile needs a pass over the values, and a larger tile needs more scratch memory.
_TILE_SIZE = 256
# Length of the derivative filter. It covers the biweight's support of 48 cells in each direction, and six
# standard deviations of the Gaussian.
_N_TAPS = 98
# A smaller slope is rounding error. The steepest slope from a single sample is about 0.05.
_MIN_SLOPE = 1e-10
# Relative width of the final bisection interval, whose midpoint is then accurate to 0.1%.
_BISECTION_TOLERANCE = 2e-3
# A bandwidth below this fraction of the initial one is reported as zero. Smaller values would approach the
# float64 resolution of the grid positions.
_MIN_RELATIVE_BANDWIDTH = 1e-12
# Without trimming, the Gaussian's mode count is monotone in the bandwidth, and is one at every bandwidth
# above half the range. The search starts just above that bound, in units of the range.
_MONOTONE_INITIAL_BANDWIDTH = 0.6
# With a monotone mode count, a long step cannot skip a mode, and needs fewer evaluations.
_MONOTONE_BANDWIDTH_RATIO = 0.35

BINS_SCRATCH = Scratch((_TILE_SIZE + _N_TAPS + 1,), float)


def compute_derivative_taps(backend: Backend, smoothing_kernel: SmoothingKernel) -> Array:
    """Compute the filter that maps `_N_TAPS` bins to the density's increment between the middle two."""
    # Binning, differencing and the grid resolution add a variance of about a third of a squared cell.
    bandwidth = math.sqrt(smoothing_kernel.cells_per_bandwidth**2 - 1 / (3 * smoothing_kernel.variance))
    kernel_values = [
        evaluate_kernel(smoothing_kernel.is_gaussian, (cell_index - _N_TAPS // 2) / bandwidth)
        for cell_index in range(_N_TAPS + 1)
    ]
    return backend.to_device(-np.diff(kernel_values))


def _is_all_zero(bins: Array) -> bool:
    """Return whether the non-negative `bins` are all zero."""
    total = 0.0
    for cell_index in range(bins.size):
        total += bins[cell_index]
    return total == 0.0


def _count_row_modes(
    values: Array, size: int, window: Array, spacing: float, taps: Array, bins: Array, max_count: int
) -> int:
    """Count the antimodes inside `window`, plus one. Counting may stop once it exceeds `max_count`."""
    n_cells = (window[1] - window[0]) / spacing
    mode_count, is_decreasing, tile_start = 1, False, 0.0
    while tile_start < n_cells and mode_count <= max_count:
        tile_size = int(min(n_cells - tile_start + 0.5, _TILE_SIZE))
        tile_bins = bins[: tile_size + _N_TAPS + 1]
        next_position = bin_values_linearly(
            values, size, window[0], spacing, tile_start - (_N_TAPS // 2 - 1), tile_bins
        )
        for cell_index in range(tile_size):
            slope, filter_input = 0.0, tile_bins[cell_index:]
            for tap_index in range(taps.size):
                slope += taps[tap_index] * filter_input[tap_index]
            if abs(slope) > _MIN_SLOPE:
                mode_count += is_decreasing and slope > 0.0
                is_decreasing = slope < 0.0
        tile_start += _TILE_SIZE
        if tile_start < n_cells and _is_all_zero(tile_bins[_TILE_SIZE:]):
            tile_start = max(tile_start, float(int(min(next_position, n_cells + _N_TAPS))) - _N_TAPS // 2)
    return mode_count


def find_critical_spacing(
    values: Array,
    size: int,
    window: Array,
    n_modes: int,
    max_spacing: float,
    min_spacing: float,
    spacing_ratio: float,
    tolerance: float,
    taps: Array,
    bins: Array,
) -> float:
    """Find the largest grid spacing at which the density of ``values[:size]`` has more than `n_modes` modes.

    The search descends geometrically from `max_spacing` by `spacing_ratio`, then bisects to the relative
    `tolerance`. Return infinity if the count exceeds `n_modes` at `max_spacing`, and zero if it does not
    exceed it down to `min_spacing`.
    """
    lower, upper = max_spacing, math.inf
    while _count_row_modes(values, size, window, lower, taps, bins, n_modes) <= n_modes:
        if lower <= min_spacing:
            return 0.0
        lower, upper = max(lower * spacing_ratio, min_spacing), lower
    while lower * (1.0 + tolerance) < upper < math.inf:
        midpoint = 0.5 * (lower + upper)
        if _count_row_modes(values, size, window, midpoint, taps, bins, n_modes) > n_modes:
            lower = midpoint
        else:
            upper = midpoint
    return 0.5 * (lower + upper)


@kernel(threads_per_task=1, reorder_sums=True)
def _count_modes_kernel(
    task_index: int,
    worker_index: int,
    samples: Array,
    windows: Array,
    spacings: Array,
    taps: Array,
    mode_counts: Array,
    bins: Array,
) -> None:
    """Count the modes of one row of `samples` at its grid spacing."""
    n = samples.shape[1]
    mode_counts[task_index] = _count_row_modes(
        samples[task_index], n, windows[task_index], spacings[task_index], taps, bins[worker_index], 2 * n
    )


@kernel(threads_per_task=1, reorder_sums=True)
def _find_critical_spacing_kernel(
    task_index: int,
    worker_index: int,
    samples: Array,
    windows: Array,
    n_modes: int,
    relative_max_spacing: float,
    spacing_ratio: float,
    taps: Array,
    spacings: Array,
    bins: Array,
) -> None:
    """Find the critical grid spacing of one row of `samples`, unless its window has zero width."""
    values, window = samples[task_index], windows[task_index]
    max_spacing = relative_max_spacing * (window[1] - window[0])
    if max_spacing > 0.0:
        spacings[task_index] = find_critical_spacing(
            values,
            values.size,
            window,
            n_modes,
            max_spacing,
            max_spacing * _MIN_RELATIVE_BANDWIDTH,
            spacing_ratio,
            _BISECTION_TOLERANCE,
            taps,
            bins[worker_index],
        )


def compute_trimmed_ranges(backend: Backend, samples: Array, trim: float) -> Array:
    """Compute each row's minimum and maximum, (m, 2), after removing the fraction `trim` from each tail."""
    xp = backend.xp
    if not trim:
        moments = compute_moments(backend, samples)
        return xp.stack([moments.minima, moments.maxima], axis=1)
    sample_sizes = count_valid_values(backend, samples)
    # At least two values are trimmed, so that a pair of outliers is not a mode even in a small sample.
    trim_counts = xp.maximum((trim * sample_sizes + 1e-9).astype(np.int64), xp.minimum(2, sample_sizes // 5))
    ranks = xp.stack([trim_counts, xp.maximum(sample_sizes - 1 - trim_counts, 0)], axis=1)
    return backend.to_device(xp.take_along_axis(xp.sort(samples, axis=1), ranks, axis=1))


def count_modes(
    backend: Backend, samples: Array, bandwidths: Array, *, kernel: str = "gaussian", trim: float = 0.0
) -> Array:
    """Count the modes of each row's kernel density estimate.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    samples : array of shape (m, n)
        One variable per row; NaN is excluded.
    bandwidths : float or array of shape (m,)
        Positive bandwidths.
    kernel : {"gaussian", "biweight"}, default="gaussian"
        Smoothing kernel.
    trim : float, default=0.0
        If positive, a mode in a tail counts only if more than this fraction of the values, and more than
        two values, lie beyond its antimode.

    Returns
    -------
    int64 array of shape (m,)
        Mode counts.
    """
    xp, smoothing_kernel = backend.xp, get_smoothing_kernel(kernel)
    samples = backend.to_device(samples, float)
    windows = compute_trimmed_ranges(backend, samples, trim)
    spacings = xp.ones(len(samples)) * bandwidths / smoothing_kernel.cells_per_bandwidth
    taps = compute_derivative_taps(backend, smoothing_kernel)
    counts = xp.empty(len(samples), np.int64)
    backend.launch(_count_modes_kernel, len(samples), samples, windows, spacings, taps, counts, BINS_SCRATCH)
    return counts


def compute_critical_bandwidths(
    backend: Backend, samples: Array, n_modes: int = 1, *, kernel: str = "gaussian", trim: float = 0.0
) -> Array:
    """Compute the largest bandwidth at which each row's density estimate has more than `n_modes` modes.

    The search descends from a bandwidth with one mode, so the result is well defined even where the mode
    count is not monotone in the bandwidth.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    samples : array of shape (m, n)
        One variable per row; NaN is excluded.
    n_modes : int, default=1
        Number of modes above the critical bandwidth.
    kernel : {"gaussian", "biweight"}, default="gaussian"
        Smoothing kernel.
    trim : float, default=0.0
        As in `count_modes`; at most 0.2.

    Returns
    -------
    array of shape (m,)
        Critical bandwidths; zero for a row with too few distinct values to have more than `n_modes` modes.
    """
    smoothing_kernel = get_smoothing_kernel(kernel)
    samples = backend.to_device(samples, float)
    windows, spacings = compute_trimmed_ranges(backend, samples, trim), backend.xp.zeros(len(samples))
    # At this multiple of the window width, the kernel of each value in the window is concave throughout it.
    initial_bandwidth = 1.0 if smoothing_kernel.is_gaussian else math.sqrt(3)
    bandwidth_ratio = smoothing_kernel.bandwidth_ratio
    if smoothing_kernel.is_gaussian and not trim:
        initial_bandwidth, bandwidth_ratio = _MONOTONE_INITIAL_BANDWIDTH, _MONOTONE_BANDWIDTH_RATIO
    backend.launch(
        _find_critical_spacing_kernel,
        len(samples),
        samples,
        windows,
        int(n_modes),
        initial_bandwidth / smoothing_kernel.cells_per_bandwidth,
        bandwidth_ratio,
        compute_derivative_taps(backend, smoothing_kernel),
        spacings,
        BINS_SCRATCH,
    )
    return spacings * smoothing_kernel.cells_per_bandwidth
