"""First boxes, coverings and box counts, for a grid of hyperparameters and a batch of resamples."""

from dataclasses import dataclass
from functools import partial

from numpy.typing import ArrayLike

from lsbh_gpu.algorithms.prim.covering import CoveringOptions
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
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host
from lsbh_gpu.model.box import FittedBox


@dataclass(frozen=True, eq=False)
class FirstBoxes:
    """The first box at every combination of a peel fraction and a minimum support.

    With resamples, each array has an additional leading axis of length `n_resamples`.

    Attributes
    ----------
    lower, upper : ndarray of shape (n_fractions, n_supports, n_axes)
        The inclusive bounds. A bound that is not peeled is infinite.
    support : ndarray of shape (n_fractions, n_supports)
        The fraction of the points that lie in the box.
    mean : ndarray of shape (n_fractions, n_supports)
        The mean response in the box.
    """

    lower: HostArray
    upper: HostArray
    support: HostArray
    mean: HostArray


def _cover_batch(
    backend: Backend,
    resample_indices: range,
    data: PresortedData,
    grid: HyperparameterGrid,
    *,
    options: CoveringOptions,
    seed: int,
) -> tuple[Array, ...]:
    """Draw a batch of bootstrap resamples, and return the outputs of `compute_coverings` for them."""
    row_indices = draw_bootstrap_rows(backend, len(data.quantized_response), resample_indices, seed=seed)
    return compute_coverings(backend, build_sorted_resamples(backend, data, row_indices), grid, options)


def _cover_data(
    backend: Backend,
    data: PresortedData,
    grid: HyperparameterGrid,
    options: CoveringOptions,
    n_resamples: int = 0,
    seed: int = 0,
) -> list[HostArray]:
    """Return the outputs of `compute_coverings` on the host, with no leading axis if `n_resamples` is 0."""
    if n_resamples == 0:
        outputs = compute_coverings(backend, build_sorted_resamples(backend, data), grid, options)
        return [output[0] for output in copy_to_host(*outputs)]
    return map_resample_batches(
        backend,
        partial(_cover_batch, options=options, seed=seed),
        n_resamples,
        data,
        grid,
        item_bytes=estimate_first_box_bytes(data, grid),
        label="Counting boxes" if options.max_count else "Peeling resamples",
    )


def fit_first_boxes(
    backend: Backend,
    scores: Array,
    response: Array,
    peel_fractions: ArrayLike,
    min_supports: ArrayLike,
    *,
    paste: bool = False,
    n_resamples: int = 0,
    seed: int = 0,
) -> FirstBoxes:
    """Fit the first box, peeled to the minimum support, at every grid point.

    Parameters
    ----------
    backend : Backend
        The backend that runs the kernels.
    scores : array of shape (n_points, n_axes)
        Finite values, on the host or the device.
    response : array of shape (n_points,)
        Finite values, on the host or the device.
    peel_fractions : array-like of shape (n_fractions,)
        Values in (0, 1), in any order.
    min_supports : array-like of shape (n_supports,)
        Values in (0, 1], in any order.
    paste : bool, default False
        Whether each box is pasted.
    n_resamples : int, default 0
        The number of bootstrap resamples. 0 uses the data itself.
    seed : int, default 0
        The seed of the resamples.

    Returns
    -------
    FirstBoxes
        The bounds, support and mean of each box.
    """
    data, n_points = presort_data(backend, scores, response), len(scores)
    grid = build_hyperparameter_grid(backend, n_points, peel_fractions, min_supports)
    options = build_first_box_options(paste)
    bounds, box_statistics, _ = _cover_data(backend, data, grid, options, n_resamples, seed)
    sizes, response_sums = box_statistics[..., 0, 0], box_statistics[..., 0, 1]
    means = data.response_offset + data.response_step * (response_sums / sizes)
    return FirstBoxes(bounds[..., 0, :, 0], bounds[..., 0, :, 1], sizes / n_points, means)


def count_boxes(
    backend: Backend,
    scores: Array,
    response: Array,
    peel_fractions: ArrayLike,
    min_supports: ArrayLike,
    *,
    paste: bool = False,
    n_resamples: int = 0,
    seed: int = 0,
    max_count: int | None = None,
) -> HostArray:
    """Count the boxes of the complete covering at every grid point, as R's prim package reports them.

    The count includes the boxes up to the last whose mean is at least the overall mean, and one more if any
    points remain.

    Parameters
    ----------
    backend, scores, response, peel_fractions, min_supports, paste, n_resamples, seed
        As in `fit_first_boxes`.
    max_count : int, optional
        Larger counts are clipped to this value, which saves most of the work at small supports.

    Returns
    -------
    ndarray of int, shape (n_fractions, n_supports) or (n_resamples, n_fractions, n_supports)
        The number of boxes.
    """
    data, n_points = presort_data(backend, scores, response), len(scores)
    grid = build_hyperparameter_grid(backend, n_points, peel_fractions, min_supports)
    options = CoveringOptions(
        bool(paste), stop_at_best=False, max_boxes=n_points + 1, max_count=int(max_count or n_points + 1)
    )
    return _cover_data(backend, data, grid, options, n_resamples, seed)[2]


def fit_covering(
    backend: Backend,
    scores: Array,
    response: Array,
    peel_fraction: float,
    min_support: float,
    *,
    paste: bool = False,
    stop_at_best: bool = False,
    max_boxes: int | None = None,
) -> list[FittedBox]:
    """Fit one covering.

    Parameters
    ----------
    backend : Backend
        The backend that runs the kernels.
    scores : array of shape (n_points, n_axes)
        Finite values, on the host or the device.
    response : array of shape (n_points,)
        Finite values, on the host or the device.
    peel_fraction : float
        The fraction of the points in a box that one step removes or pastes, in (0, 1).
    min_support : float
        The minimum fraction of all points in a box, in (0, 1].
    paste : bool, default False
        Whether each box is pasted.
    stop_at_best : bool, default False
        Select the step of each trajectory with the highest mean, and stop at the first box whose mean does
        not exceed the overall mean. Otherwise peel to `min_support`, until no first peel is possible.
    max_boxes : int, optional
        The maximum number of boxes. By default there is no limit.

    Returns
    -------
    list of FittedBox
        The boxes in order, without the remainder.
    """
    data, n_points = presort_data(backend, scores, response), len(scores)
    grid = build_hyperparameter_grid(backend, n_points, peel_fraction, min_support)
    box_capacity = int(min(n_points, 1 / min_support + 1, max_boxes or n_points))
    options = CoveringOptions(bool(paste), bool(stop_at_best), box_capacity, max_count=0)
    bounds, box_statistics, _ = _cover_data(backend, data, grid, options)
    sizes = box_statistics[0, 0, :, 0]
    is_box = (sizes > 0) & (sizes.cumsum() < n_points)
    box_bounds = bounds[0, 0, is_box].transpose(0, 2, 1).copy()
    offset, step = data.response_offset, data.response_step
    return [
        FittedBox(lower, upper, size, size / n_points, offset + step * (response_sum / size))
        for (lower, upper), (size, response_sum) in zip(
            box_bounds, box_statistics[0, 0, is_box].tolist(), strict=True
        )
    ]
