"""One peeling step, inside a kernel. Each tile evaluates a bound, and then the group removes the points."""

import math
from typing import Any, NamedTuple

from numpy import int64, uint64

from lsbh_gpu.algorithms.prim.bitsets import (
    clear_lowest_bit,
    get_masked_word,
    select_set_bit,
)
from lsbh_gpu.algorithms.prim.resamples import SortedResample
from lsbh_gpu.algorithms.prim.state import WorkingBox, flip_other_axes, set_bound
from lsbh_gpu.backends import Array
from lsbh_gpu.backends.thread_groups import (
    count_set_bits,
    count_trailing_zeros,
    get_group_size,
    get_thread_rank,
    get_tile_rank,
    get_tile_size,
    reduce_max,
    reduce_min,
    reduce_tile_sum,
    sync_group,
)

# A rank or count this close to an integer is that integer. It absorbs the rounding error of a decimal peel
# fraction times a box size, and is far below one point.
RANK_TOLERANCE = 1e-9
# Volumes are compared to 12 digits, so that rounding, which differs between backends, cannot break a tie.
_VOLUME_RESOLUTION = 2.0**40
# A candidate's sort key packs its removed volume above its bound index. This width fills the 62 bits below
# `_MAX_SORT_KEY`, since the volume needs 41.
_BOUND_INDEX_BITS = 21
# The initial value of the minimum: above the key of every candidate, and within int64.
_MAX_SORT_KEY = 2**62
# A peel of a tied block is treated separately when it removes more than this fraction: a majority.
_MAJORITY_FRACTION = 0.5
# A peel often spans only a word or two, so up to this many threads divide the bits of each word. With more,
# most of them would have no set bit once the box is small.
_MAX_THREADS_PER_WORD = 8


class PeelCandidates(NamedTuple):
    """The candidate peel of each bound.

    Attributes
    ----------
    pivots : array of shape (2 * n_axes,)
        The position of the outermost remaining point.
    sizes, response_sums : array of shape (2 * n_axes,)
        The number of remaining points, and the sum of their quantized responses.
    means : array of shape (2 * n_axes,)
        Their mean quantized response, or -1 where the bound cannot be peeled.
    bound_values : array of shape (2 * n_axes,)
        The new value of the bound. It is computed only for the candidates with the highest mean.
    """

    pivots: Array
    sizes: Array
    response_sums: Array
    means: Array
    bound_values: Array


def _sum_range(
    bitset: Array, positive_bitset: Array, quantized_response: Array, start: int, stop: int
) -> tuple[int, int]:
    """Return the count and response sum of the points of `bitset` at positions [start, stop) of one axis."""
    count = response_sum = 0
    word_index = (start >> 6) + get_tile_rank()
    while max(start, 64 * word_index) < stop:
        word = get_masked_word(bitset, word_index, start, stop)
        count += count_set_bits(word)
        if quantized_response.size == 0:
            response_sum += count_set_bits(word & positive_bitset[uint64(word_index)])
        else:
            while word:
                response_sum += quantized_response[uint64(64 * word_index + count_trailing_zeros(word))]
                word = clear_lowest_bit(word)
        word_index += get_tile_size()
    return reduce_tile_sum(count), reduce_tile_sum(response_sum)


def _evaluate_peel(
    bitset: Array,
    positive_bitset: Array,
    responses: Array,
    tie_ranges: Array,
    bound_position: int,
    side: int,
    rank: Any,
    size: int,
) -> tuple[int, int, int]:
    """Return the pivot of one bound's peel, and the count and response sum of the points that it removes.

    The arguments are the arrays of one axis and not a whole `SortedResample`, because the call overhead is
    much of the cost of a peel.
    """
    pivot = select_set_bit(bitset, bound_position, side, rank)
    new_position = tie_ranges[uint64(pivot), uint64(side)]
    count, response_sum = _sum_range(
        bitset,
        positive_bitset,
        responses,
        min(bound_position, new_position),
        max(bound_position, new_position),
    )
    if count == 0:
        # The quantile lies in a tied block at the bound itself, so the whole block is removed.
        count, response_sum = _sum_range(
            bitset, positive_bitset, responses, tie_ranges[pivot, 0], tie_ranges[pivot, 1]
        )
        if count < size:
            pivot = select_set_bit(bitset, bound_position, side, count)
    return pivot, count, response_sum


def _compute_bound_value(
    resample: SortedResample, box: WorkingBox, bound_index: int, pivot: int, count: int, quantile_rank: float
) -> Any:
    """Return the bound after removing `count` points: the quantile, or the pivot's score if ties moved it."""
    axis = uint64(bound_index >> 1)
    inner_score = resample.sorted_scores[axis, uint64(pivot)]
    outer_weight = count - quantile_rank
    if not 0.0 < outer_weight < 1.0:
        return inner_score
    outer_score = resample.sorted_scores[
        axis,
        uint64(
            select_set_bit(box.bitset[axis], box.bound_positions[bound_index], bound_index & 1, count - 1)
        ),
    ]
    value = inner_score + outer_weight * (outer_score - inner_score)
    return value if abs(value - inner_score) < abs(outer_score - inner_score) else inner_score


def _compute_quantile_rank(size: int, peel_fraction: float) -> float:
    """Return the zero-based fractional rank of the type 8 quantile among `size` sorted values."""
    rank = min((size + 1 / 3) * peel_fraction - 2 / 3, size - 1.0)
    rounded_rank = float(math.floor(rank + 0.5))
    return rounded_rank if abs(rank - rounded_rank) < RANK_TOLERANCE else rank


def is_majority_tie_peel(size: int, remaining_size: int, peel_fraction: float) -> bool:
    """Test whether a peel removes a tied block that is most of the box, such as a rare indicator's zeros."""
    return size - remaining_size > max(_MAJORITY_FRACTION * size, peel_fraction * size + 1.0)


def select_peel(
    resample: SortedResample,
    box: WorkingBox,
    candidates: PeelCandidates,
    peel_fraction: float,
    size: int,
    response_sum: int,
    min_size: int,
) -> Any:
    """Select the bound whose peel leaves the highest mean, then the largest volume.

    Parameters
    ----------
    resample : SortedResample
        The points.
    box : WorkingBox
        The box to peel.
    candidates : PeelCandidates
        Scratch arrays. On return, every entry of the selected bound is valid.
    peel_fraction : float
        The fraction of the points in the box that a peel removes.
    size, response_sum : int
        The number of points in the box, and the sum of their quantized responses.
    min_size : int
        A majority tie peel that leaves fewer points is not eligible. Sampling noise would often give its
        few points the highest mean, and end the trajectory far too early.

    Returns
    -------
    int
        The bound index, or -1 if no bound can be peeled.
    """
    quantile_rank = _compute_quantile_rank(size, peel_fraction)
    if quantile_rank <= 0.0:
        return -1
    rank, n_bounds = int64(math.ceil(quantile_rank)), box.bound_positions.size
    tile_index, n_tiles = get_thread_rank() // get_tile_size(), get_group_size() // get_tile_size()
    max_mean = -1.0
    sync_group()
    for bound_index in range(tile_index, n_bounds, n_tiles):
        index, axis = uint64(bound_index), uint64(bound_index >> 1)
        bitset, positive_bitset, responses, tie_ranges = (
            box.bitset[axis],
            resample.positive_bitset[axis],
            resample.quantized_response[axis],
            resample.tie_ranges[axis],
        )
        pivot, removed_count, removed_sum = _evaluate_peel(
            bitset,
            positive_bitset,
            responses,
            tie_ranges,
            box.bound_positions[index],
            bound_index & 1,
            rank,
            size,
        )
        remaining_size = size - removed_count
        is_eligible = remaining_size >= min_size or (
            remaining_size > 0 and not is_majority_tie_peel(size, remaining_size, peel_fraction)
        )
        mean = (response_sum - removed_sum) / remaining_size if is_eligible else -1.0
        candidates.pivots[index], candidates.sizes[index], candidates.response_sums[index] = (
            pivot,
            remaining_size,
            response_sum - removed_sum,
        )
        candidates.means[index] = mean
        max_mean = max(max_mean, mean)
    max_mean = reduce_max(max_mean)
    if max_mean < 0.0:
        return -1
    min_key = _MAX_SORT_KEY
    for bound_index in range(tile_index, n_bounds, n_tiles):
        index = uint64(bound_index)
        if candidates.means[index] == max_mean:
            value = _compute_bound_value(
                resample,
                box,
                bound_index,
                candidates.pivots[index],
                size - candidates.sizes[index],
                quantile_rank,
            )
            candidates.bound_values[index] = value
            removed_volume = (value - box.bound_values[index]) / (
                box.bound_values[index ^ uint64(1)] - box.bound_values[index]
            )
            quantized_volume: Any = int64(
                (removed_volume if removed_volume < 1.0 else 1.0) * _VOLUME_RESOLUTION + 0.5
            )
            min_key = min(min_key, quantized_volume << _BOUND_INDEX_BITS | bound_index)
    return reduce_min(min_key) & ((1 << _BOUND_INDEX_BITS) - 1)


def apply_peel(
    resample: SortedResample, box: WorkingBox, candidates: PeelCandidates, bound_index: int
) -> None:
    """Update `box` in place with the peel of `bound_index`, which `select_peel` returned."""
    axis = bound_index >> 1
    new_position = resample.tie_ranges[axis, candidates.pivots[bound_index], bound_index & 1]
    start, stop = (
        min(new_position, box.bound_positions[bound_index]),
        max(new_position, box.bound_positions[bound_index]),
    )
    bitset, first_word, stop_word = box.bitset[uint64(axis)], start >> 6, (stop + 63) >> 6
    threads_per_word = min(get_group_size(), _MAX_THREADS_PER_WORD)
    # The quotient has a set bit at every multiple of `threads_per_word`.
    thread_mask = ~uint64(0) // uint64((1 << threads_per_word) - 1) << uint64(
        get_thread_rank() % threads_per_word
    )
    word_index = first_word + get_thread_rank() // threads_per_word
    while word_index < stop_word:
        word = get_masked_word(bitset, word_index, start, stop) & thread_mask
        if get_group_size() == 1:
            bitset[uint64(word_index)] ^= word
        while word:
            position = 64 * word_index + count_trailing_zeros(word)
            flip_other_axes(resample.point_indices, resample.positions, box.bitset, axis, position)
            word = clear_lowest_bit(word)
        word_index += get_group_size() // threads_per_word
    if get_group_size() > 1:
        # Several threads read each word of the peeled axis, so it is cleared only after a barrier.
        sync_group()
        for word_index in range(first_word + get_thread_rank(), stop_word, get_group_size()):
            bitset[uint64(word_index)] ^= get_masked_word(bitset, word_index, start, stop)
    set_bound(box, bound_index, new_position, candidates.bound_values[bound_index])
