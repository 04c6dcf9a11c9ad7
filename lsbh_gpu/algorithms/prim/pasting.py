"""Pasting, inside a kernel: extending the bounds of a box for as long as that raises its mean."""

from typing import Any

from numpy import int64, uint64

from lsbh_gpu.algorithms.prim.bitsets import get_bit_mask, get_word_index
from lsbh_gpu.algorithms.prim.peeling import RANK_TOLERANCE
from lsbh_gpu.algorithms.prim.resamples import SortedResample
from lsbh_gpu.algorithms.prim.state import WorkingBox, flip_other_axes, get_next_axis, set_bound
from lsbh_gpu.backends import Array
from lsbh_gpu.backends.thread_groups import (
    flip_bit_atomic,
    get_group_size,
    get_thread_rank,
    get_tile_rank,
    get_tile_size,
    reduce_max,
    reduce_min,
    reduce_sum,
    reduce_tile_sum,
    scan_tile_exclusive_sum,
    sync_group,
)


def _is_pasteable(
    resample: SortedResample, uncovered_bitset: Array, box: WorkingBox, axis: int, position: int
) -> Any:
    """Test whether the point at `position` is uncovered, and within the box on every other axis."""
    point = uint64(resample.point_indices[uint64(axis), uint64(position)])
    is_pasteable = (
        uncovered_bitset[uint64(axis), get_word_index(position)] & get_bit_mask(position)
    ) != uint64(0)
    other_axis = get_next_axis(axis, uncovered_bitset.shape[0])
    while other_axis != axis:
        other_position = resample.positions[point, uint64(other_axis)]
        is_pasteable &= (box.bound_positions[uint64(2 * other_axis)] <= other_position) & (
            other_position < box.bound_positions[uint64(2 * other_axis + 1)]
        )
        other_axis = get_next_axis(other_axis, uncovered_bitset.shape[0])
    return is_pasteable


def _get_response(resample: SortedResample, axis: int, position: int) -> Any:
    """Return the quantized response of the point at `position`."""
    if resample.quantized_response.shape[1]:
        return resample.quantized_response[uint64(axis), uint64(position)]
    return int64(
        (resample.positive_bitset[uint64(axis), get_word_index(position)] & get_bit_mask(position))
        != uint64(0)
    )


def _evaluate_paste(
    resample: SortedResample, uncovered_bitset: Array, box: WorkingBox, bound_index: int, target_count: Any
) -> tuple[int, int, int]:
    """Evaluate adding the `target_count` nearest points beyond a bound, and any tied with the last.

    Return the position of the outermost point, the number of points and the sum of their responses. This is
    a collective operation of a tile, whose threads test consecutive positions.
    """
    axis, side = bound_index >> 1, bound_index & 1
    step, bound_position = 2 * side - 1, box.bound_positions[bound_index]
    # A distance counts positions outward from the bound, and is 0 for the nearest.
    nearest_position, distance = bound_position + side - 1, get_tile_rank()
    stop_distance = resample.sorted_scores.shape[1] - bound_position if side else bound_position
    last_position = count = response_sum = 0
    while distance - get_tile_rank() < stop_distance:
        position = nearest_position + step * distance
        is_added = distance < stop_distance and _is_pasteable(resample, uncovered_bitset, box, axis, position)
        n_added = reduce_tile_sum(int64(is_added))
        if n_added:
            ordinal = count + scan_tile_exclusive_sum(int64(is_added)) + 1
            if count < target_count <= count + n_added:
                target_position = reduce_tile_sum(position if is_added and ordinal == target_count else 0)
                stop_distance = abs(resample.tie_ranges[axis, target_position, side] - bound_position)
                is_added = is_added and (get_tile_size() == 1 or distance < stop_distance)
                n_added = reduce_tile_sum(int64(is_added))
            count += n_added
            last_position = reduce_tile_sum(position if is_added and ordinal == count else 0)
            if is_added:
                response_sum += _get_response(resample, axis, position)
        distance += get_tile_size()
    return last_position, count, reduce_tile_sum(response_sum)


def _extend_bound(
    resample: SortedResample, uncovered_bitset: Array, box: WorkingBox, bound_index: int, last_position: int
) -> None:
    """Extend a bound to the point at `last_position`."""
    axis, old_position = bound_index >> 1, box.bound_positions[bound_index]
    new_position = resample.tie_ranges[axis, last_position, bound_index & 1]
    sync_group()
    for position in range(
        min(old_position, new_position) + get_thread_rank(), max(old_position, new_position), get_group_size()
    ):
        if _is_pasteable(resample, uncovered_bitset, box, axis, position):
            flip_bit_atomic(box.bitset[axis], position)
            flip_other_axes(resample.point_indices, resample.positions, box.bitset, axis, position)
    sync_group()
    set_bound(box, bound_index, new_position, resample.sorted_scores[axis, last_position])


def _align_bound_positions(resample: SortedResample, box: WorkingBox) -> None:
    """Extend each bound's position to its value, past any points that only other bounds exclude."""
    sync_group()
    for axis in range(get_thread_rank(), box.bitset.shape[0], get_group_size()):
        scores, lower, upper = resample.sorted_scores[axis], 2 * axis, 2 * axis + 1
        while (
            box.bound_positions[lower] > 0
            and scores[box.bound_positions[lower] - 1] >= box.bound_values[lower]
        ):
            box.bound_positions[lower] -= 1
        while (
            box.bound_positions[upper] < scores.size
            and scores[box.bound_positions[upper]] <= box.bound_values[upper]
        ):
            box.bound_positions[upper] += 1
    sync_group()


def paste_box(
    resample: SortedResample,
    uncovered_bitset: Array,
    box: WorkingBox,
    peel_fraction: float,
    size: int,
    response_sum: int,
) -> tuple[int, int]:
    """Extend a box one bound at a time, until no extension raises its mean.

    Each step selects the extension with the highest mean, then the lowest bound index.

    Parameters
    ----------
    resample : SortedResample
        The points.
    uncovered_bitset : array of shape (n_axes, n_words)
        The points that no earlier box contains.
    box : WorkingBox
        The box, which is updated in place.
    peel_fraction : float
        The number of points that one step adds, as a fraction of the size of the box.
    size, response_sum : int
        The number of points in the box, and the sum of their quantized responses.

    Returns
    -------
    size, response_sum : int
        The same statistics after pasting.
    """
    _align_bound_positions(resample, box)
    n_bounds = box.bound_positions.size
    tile_index, n_tiles = get_thread_rank() // get_tile_size(), get_group_size() // get_tile_size()
    while True:
        target_count = max(1, int64(peel_fraction * size + RANK_TOLERANCE))
        max_mean, best_bound, best_position, best_count, best_sum = response_sum / size, n_bounds, 0, 0, 0
        for bound_index in range(tile_index, n_bounds, n_tiles):
            position, count, added_sum = _evaluate_paste(
                resample, uncovered_bitset, box, bound_index, target_count
            )
            mean = (response_sum + added_sum) / (size + count)
            if mean > max_mean:
                max_mean, best_bound, best_position, best_count, best_sum = (
                    mean,
                    bound_index,
                    position,
                    count,
                    added_sum,
                )
        has_max_mean = max_mean == reduce_max(max_mean)
        selected_bound = reduce_min(best_bound if has_max_mean else n_bounds)
        if selected_bound == n_bounds:
            return size, response_sum
        # Exactly one tile evaluated the selected bound, so each sum broadcasts its first thread's value.
        is_selected = int64(best_bound == selected_bound and get_tile_rank() == 0)
        size += reduce_sum(is_selected * best_count)
        response_sum += reduce_sum(is_selected * best_sum)
        _extend_bound(
            resample, uncovered_bitset, box, selected_bound, reduce_sum(is_selected * best_position)
        )
