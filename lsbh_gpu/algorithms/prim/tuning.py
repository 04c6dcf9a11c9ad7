"""Tuning of PRIM's hyperparameters by nested bootstrap (Dazard and Rao 2010, section 3.4, eq. 9-12)."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lsbh_gpu.algorithms.prim.grid import HyperparameterGrid, build_hyperparameter_grid
from lsbh_gpu.algorithms.prim.launch import (
    build_first_box_options,
    compute_coverings,
    estimate_first_box_bytes,
    map_resample_batches,
)
from lsbh_gpu.algorithms.prim.resamples import (
    PresortedData,
    build_sorted_resamples,
    draw_bootstrap_rows,
    presort_data,
)
from lsbh_gpu.backends import Array, Backend, HostArray, kernel, to_host
from lsbh_gpu.model.tuning import TuningResult

# The probability in each tail of the 90% percentile intervals that `TuningResult` reports.
_INTERVAL_TAIL_PROBABILITY = 0.05


def _compute_box_variation(xp: Any, means: Array, standard_deviations: Array, signed: bool) -> Array:
    """Compute eq. 9 from each bound's mean and standard deviation (..., n_axes, 2) over the inner resamples.

    Both are in standardized scores. The divisor is the absolute mean, but at least 1: otherwise the
    coefficient would diverge for a bound near the mean of its axis, however stable that bound is. With
    `signed`, the divisor is the mean itself.
    """
    divisors = xp.where(means == 0, 1.0, means) if signed else xp.maximum(xp.abs(means), 1.0)
    return (standard_deviations / divisors).sum(axis=(-2, -1))


@kernel(threads_per_task=1)
def _sum_bound_offsets(
    task_index: int, worker_index: int, bounds: Array, extremes: Array, sums: Array, square_sums: Array
) -> None:
    """Sum the offsets of the bounds from the data's `extremes`, and their squares, over the inner resamples.

    `bounds` is (n_outer, n_inner, n_grid_points, n_bounds), `extremes` is (n_bounds,), and the outputs are
    (n_outer, n_grid_points, n_bounds). An infinite bound has offset 0, so a bound that is never peeled has
    no variance.
    """
    outer_index, grid_index = task_index // bounds.shape[2], task_index % bounds.shape[2]
    for bound_index in range(extremes.size):
        offset_sum = square_sum = 0.0
        for inner_index in range(bounds.shape[1]):
            value = bounds[outer_index, inner_index, grid_index, bound_index]
            offset = value - extremes[bound_index] if math.isfinite(value) else 0.0
            offset_sum += offset
            square_sum += offset * offset
        sums[outer_index, grid_index, bound_index], square_sums[outer_index, grid_index, bound_index] = (
            offset_sum,
            square_sum,
        )


def _compute_batch_variations(
    backend: Backend,
    outer_indices: range,
    data: PresortedData,
    grid: HyperparameterGrid,
    *,
    n_inner: int,
    seed: int,
    paste: bool,
    signed: bool,
) -> tuple[Array]:
    """Compute the box coefficient of variation, of shape (len(outer_indices), n_fractions, n_supports)."""
    xp = backend.xp
    n_axes, n_points = data.sorted_scores.shape
    n_outer, n_grid_points = len(outer_indices), grid.min_sizes.size
    row_indices = draw_bootstrap_rows(backend, n_points, outer_indices, seed=seed, n_inner=n_inner)
    bounds = compute_coverings(
        backend, build_sorted_resamples(backend, data, row_indices), grid, build_first_box_options(paste)
    )[0]

    extremes = xp.stack([data.sorted_scores[:, 0], data.sorted_scores[:, -1]], axis=1)
    sums, square_sums = xp.empty((2, n_outer, n_grid_points, 2 * n_axes))
    bounds = bounds.reshape(n_outer, n_inner, -1, 2 * n_axes)
    backend.launch(_sum_bound_offsets, n_outer * n_grid_points, bounds, extremes.ravel(), sums, square_sums)
    shape = (n_outer, *grid.min_sizes.shape, n_axes, 2)
    standard_deviations = xp.sqrt(xp.maximum(square_sums - sums * sums / n_inner, 0.0) / (n_inner - 1))
    means = extremes + sums.reshape(shape) / n_inner
    return (_compute_box_variation(xp, means, standard_deviations.reshape(shape), signed),)


def _standardize_scores(backend: Backend, scores: Array) -> Array:
    """Standardize each axis, as `_compute_box_variation` requires. Peeling is invariant to this."""
    xp, scores_by_axis = backend.xp, backend.to_device(scores.T, np.float64)
    deviations = scores_by_axis - scores_by_axis.mean(axis=1, keepdims=True)
    axis_std = xp.sqrt((deviations * deviations).mean(axis=1, keepdims=True))
    return (deviations / xp.where(axis_std > 0, axis_std, 1.0)).T


def _compute_percentile_interval(selections: HostArray) -> tuple[float, float]:
    """Return the 90% percentile interval of `selections` (n_outer,)."""
    probabilities = [_INTERVAL_TAIL_PROBABILITY, 1 - _INTERVAL_TAIL_PROBABILITY]
    lower, upper = np.quantile(selections, probabilities, method="inverted_cdf")
    return float(lower), float(upper)


def find_nearest_to_median(grid_points: HostArray, selections: HostArray) -> tuple[float, float]:
    """Find the grid point that is nearest to the coordinate-wise median of `selections`.

    Parameters
    ----------
    grid_points : ndarray of shape (n_grid_points, 2)
        The candidates, each a peel fraction and a minimum support.
    selections : ndarray of shape (n_selections, 2)
        The points whose median is the target.

    Returns
    -------
    peel_fraction, min_support : float
        The first row of `grid_points` at the minimum Euclidean distance.
    """
    distances = np.linalg.norm(grid_points - np.median(selections, axis=0), axis=1)
    peel_fraction, min_support = grid_points[distances.argmin()]
    return float(peel_fraction), float(min_support)


def tune_prim_hyperparameters(
    backend: Backend,
    scores: Array,
    response: Array,
    peel_fractions: ArrayLike,
    min_supports: ArrayLike,
    eligible: ArrayLike,
    *,
    n_outer: int,
    n_inner: int,
    seed: int,
    paste: bool = False,
    signed: bool = False,
) -> TuningResult:
    """Find the eligible grid point with the minimum box coefficient of variation.

    Each outer resample selects a grid point, from the first boxes of `n_inner` resamples of itself. Ties go
    to the first point in the grid.

    Parameters
    ----------
    backend : Backend
        The backend that runs the kernels.
    scores : array of shape (n_points, n_axes)
        Finite values, on the host or the device.
    response : array of shape (n_points,)
        Finite values, on the host or the device.
    peel_fractions : array-like of shape (n_fractions,)
        Values in (0, 1).
    min_supports : array-like of shape (n_supports,)
        Values in (0, 1].
    eligible : array-like of bool, shape (n_fractions, n_supports)
        The grid points to select from: the paper's Ω₀.
    n_outer, n_inner : int
        The number of outer resamples, at least 1, and of inner resamples of each, at least 2.
    seed : int
        The seed of the resamples.
    paste : bool, default False
        Whether each box is pasted.
    signed : bool, default False
        Compute each coefficient as published, as a standard deviation over a mean of either sign. The
        minimum sum then belongs to a box with a bound just below the mean of its axis.

    Returns
    -------
    TuningResult
        The selected hyperparameters, their intervals and the variation over the grid.
    """
    fractions, supports = np.asarray(peel_fractions, np.float64), np.asarray(min_supports, np.float64)
    is_eligible = np.asarray(to_host(eligible), bool)
    grid_shape = (fractions.size, supports.size)
    if is_eligible.shape != grid_shape:
        raise ValueError(f"eligible must have the shape of the grid, {grid_shape}; got {is_eligible.shape}.")
    if not is_eligible.any():
        raise ValueError("eligible must be True for at least one grid point; got all False.")
    if n_outer < 1 or n_inner < 2:
        raise ValueError(
            f"n_outer must be at least 1 and n_inner at least 2; got n_outer={n_outer}, n_inner={n_inner}."
        )

    fraction_mask, support_mask = is_eligible.any(axis=1), is_eligible.any(axis=0)
    subgrid_mask = is_eligible[np.ix_(fraction_mask, support_mask)]
    data = presort_data(backend, _standardize_scores(backend, scores), response)
    # A support of 1 stops before the first peel, so no trajectory runs beyond its eligible grid points.
    grid = build_hyperparameter_grid(
        backend, len(scores), fractions[fraction_mask], np.where(subgrid_mask, supports[support_mask], 1.0)
    )
    (subgrid_variations,) = map_resample_batches(
        backend,
        partial(_compute_batch_variations, n_inner=n_inner, seed=seed, paste=paste, signed=signed),
        n_outer,
        data,
        grid,
        item_bytes=n_inner * estimate_first_box_bytes(data, grid),
        label="Tuning boxes",
    )
    variations = subgrid_variations[:, subgrid_mask]

    fraction_indices, support_indices = np.nonzero(is_eligible)
    grid_points = np.column_stack([fractions[fraction_indices], supports[support_indices]])
    selections = grid_points[variations.argmin(axis=1)]
    median_variation = np.full(grid_shape, np.nan)
    median_variation[is_eligible] = np.median(variations, axis=0)
    return TuningResult(
        *find_nearest_to_median(grid_points, selections),
        _compute_percentile_interval(selections[:, 0]),
        _compute_percentile_interval(selections[:, 1]),
        median_variation,
    )
