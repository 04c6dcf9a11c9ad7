"""Binned kernel density estimation."""

import math

from lsbh_gpu.algorithms.density.moments import compute_moments
from lsbh_gpu.algorithms.density.smoothing_kernels import evaluate_kernel, get_smoothing_kernel
from lsbh_gpu.backends import Array, Backend, Scratch, kernel

# How far the grid extends beyond the data, in standard deviations of the kernel. This covers the support of
# the biweight, and all but 0.02% of a Gaussian's mass on each side.
_GRID_MARGIN_IN_STDS = 3.5


def bin_values_linearly(
    values: Array, size: int, origin: float, spacing: float, grid_offset: float, bins: Array
) -> float:
    """Distribute each of ``values[:size]`` over its two adjacent grid points.

    ``bins[0]`` is the grid point ``origin + grid_offset * spacing``. Return the position, in cells from
    `origin`, of the smallest value above the last bin.
    """
    for cell_index in range(bins.size):
        bins[cell_index] = 0.0
    next_position, inverse_spacing = math.inf, 1.0 / spacing
    for i in range(size):
        position = (values[i] - origin) * inverse_spacing - grid_offset
        if position >= bins.size - 1:
            next_position = min(next_position, position)
        elif position >= 0.0:
            cell_index = int(position)
            bins[cell_index] += 1.0 - (position - cell_index)
            bins[cell_index + 1] += position - cell_index
    return next_position + grid_offset


@kernel(threads_per_task=1, reorder_sums=True)
def _estimate_density_kernel(
    task_index: int,
    worker_index: int,
    samples: Array,
    grid: Array,
    bandwidths: Array,
    is_gaussian: bool,
    density: Array,
    workspace: Array,
) -> None:
    """Bin one row of `samples` on its `grid`, and convolve the bins with the smoothing kernel."""
    bins, taps, n_points = workspace[worker_index, 0], workspace[worker_index, 1], grid.shape[1]
    spacing = (grid[task_index, n_points - 1] - grid[task_index, 0]) / (n_points - 1)
    bin_values_linearly(samples[task_index], samples.shape[1], grid[task_index, 0], spacing, 0.0, bins)
    bin_sum, tap_sum = 0.0, -1.0
    for cell_index in range(n_points):
        taps[cell_index] = evaluate_kernel(is_gaussian, cell_index * spacing / bandwidths[task_index])
        tap_sum += 2.0 * taps[cell_index]
        bin_sum += bins[cell_index]
    for point_index in range(n_points):
        total = 0.0
        for cell_index in range(n_points):
            total += bins[cell_index] * taps[abs(point_index - cell_index)]
        density[task_index, point_index] = total / (bin_sum * tap_sum * spacing)


def compute_reference_bandwidths(backend: Backend, samples: Array, *, kernel: str = "gaussian") -> Array:
    """Compute the normal reference (rule-of-thumb) bandwidth of each row.

    All rows use the same n, so that missing values do not increase a row's bandwidth.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    samples : array of shape (m, n)
        One variable per row; NaN is excluded.
    kernel : {"gaussian", "biweight"}, default="gaussian"
        Smoothing kernel.

    Returns
    -------
    array of shape (m,)
        The asymptotically optimal bandwidths for normal data.
    """
    unit_bandwidth = get_smoothing_kernel(kernel).compute_reference_bandwidth(samples.shape[1])
    return unit_bandwidth * compute_moments(backend, samples).standard_deviations


def estimate_density(
    backend: Backend,
    samples: Array,
    bandwidths: Array | None = None,
    *,
    kernel: str = "gaussian",
    n_points: int = 256,
) -> tuple[Array, Array]:
    """Compute the kernel density estimate of each row.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    samples : array of shape (m, n)
        One variable per row, each with at least one value that is not NaN.
    bandwidths : float or array of shape (m,), default=None
        None selects the normal reference bandwidths. Zero, as for a constant row, is replaced by one.
    kernel : {"gaussian", "biweight"}, default="gaussian"
        Smoothing kernel.
    n_points : int, default=256
        Number of grid points.

    Returns
    -------
    grid : array of shape (m, n_points)
        For each row, equally spaced points that extend beyond its minimum and maximum.
    density : array of shape (m, n_points)
        Density at those points.
    """
    xp, smoothing_kernel = backend.xp, get_smoothing_kernel(kernel)
    samples = backend.to_device(samples, float)
    if bandwidths is None:
        bandwidths = compute_reference_bandwidths(backend, samples, kernel=kernel)
    bandwidths = xp.ones(len(samples)) * bandwidths
    bandwidths = xp.where(bandwidths > 0, bandwidths, 1.0)
    moments = compute_moments(backend, samples)
    margins = _GRID_MARGIN_IN_STDS * math.sqrt(smoothing_kernel.variance) * bandwidths
    grid_widths = moments.maxima - moments.minima + 2 * margins
    grid = (moments.minima - margins)[:, None] + grid_widths[:, None] * xp.linspace(0, 1, n_points)
    density = xp.empty_like(grid)
    arguments = samples, grid, bandwidths, smoothing_kernel.is_gaussian, density
    backend.launch(_estimate_density_kernel, len(samples), *arguments, Scratch((2, n_points), float))
    return grid, density
