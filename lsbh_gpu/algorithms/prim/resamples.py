"""The data and its bootstrap resamples, stored in rank order on every axis.

The data is sorted once. Each resample is then ordered by a counting sort on the multiplicity of each row.
A point is one draw of a row, and a position is a point's rank on one axis, so a row that is drawn twice
occupies two adjacent positions on each axis.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from lsbh_gpu.algorithms.prim.bitsets import get_bit_mask, get_word_index
from lsbh_gpu.backends import WARP_SIZE, Array, Backend, Scratch, kernel, to_host
from lsbh_gpu.backends.random_numbers import draw_index
from lsbh_gpu.backends.thread_groups import (
    add_atomic,
    get_group_size,
    get_thread_rank,
    reduce_sum,
    scan_exclusive_sum,
    sync_group,
)

# An upper bound for one point on one axis: 32 bytes and a bit in `SortedResample`, and a 4-byte row index.
_BYTES_PER_SCORE = 37
# A multiple of 64, so that each word of a bitset belongs to one task. It amortizes the overhead of a task,
# and 100,000 points still give a GPU hundreds of tasks for each axis.
_POSITIONS_PER_TASK = 256

N_DATA_ARRAYS = 4
"""The number of leading fields of `PresortedData` that are arrays."""


class PresortedData(NamedTuple):
    """The data, with its sort order on every axis.

    Attributes
    ----------
    sorted_scores : array of shape (n_axes, n_points)
        The scores, in ascending order on each axis.
    tie_ranges : array of shape (n_axes, n_points, 2)
        The start and stop of the run of equal scores that includes each of them.
    sort_order : array of shape (n_axes, n_points)
        The row indices by ascending score on each axis.
    quantized_response : array of shape (n_points,)
        The response as non-negative integers. Their sums are exact in any order, so equal means tie on
        every backend.
    response_offset, response_step : float
        ``response = response_offset + response_step * quantized_response``.
    is_binary : bool
        Whether every quantized response is 0 or 1.
    """

    sorted_scores: Array
    tie_ranges: Array
    sort_order: Array
    quantized_response: Array
    response_offset: float
    response_step: float
    is_binary: bool


class SortedResample(NamedTuple):
    """One resample in rank order. Outside kernels, each array has a leading axis of resamples.

    Attributes
    ----------
    sorted_scores : array of shape (n_axes, n_points)
        The score at each position.
    tie_ranges : array of shape (n_axes, n_points, 2)
        The start and stop of the run of equal scores that includes each position.
    point_indices : array of shape (n_axes, n_points)
        The point at each position.
    positions : array of shape (n_points, n_axes)
        The position of each point on each axis.
    positive_bitset : array of shape (n_axes, n_words)
        The positions whose quantized response is not 0.
    quantized_response : array of shape (n_axes, n_points)
        The quantized response at each position. Its shape is (n_axes, 0) for a binary response, which
        `positive_bitset` determines.
    response_sum : array of shape (1,)
        The sum of the quantized response.
    """

    sorted_scores: Array
    tie_ranges: Array
    point_indices: Array
    positions: Array
    positive_bitset: Array
    quantized_response: Array
    response_sum: Array


def _get_position_range(task_index: int, n_axes: int, n_points: int) -> tuple[int, int, int]:
    """Return the axis of a task, and the start and stop of its positions."""
    start = task_index // n_axes * _POSITIONS_PER_TASK
    return task_index % n_axes, start, min(start + _POSITIONS_PER_TASK, n_points)


def _count_position_tasks(n_axes: int, n_points: int) -> int:
    """Count the tasks of a kernel that calls `_get_position_range`."""
    return n_axes * -(-n_points // _POSITIONS_PER_TASK)


def _find_last_tie(scores: Array, sort_order: Array, position: int, direction: int) -> int:
    """Find the last position in `direction` (1 or -1) that is tied with `position`, by galloping search."""
    score, stride, is_galloping = scores[uint64(sort_order[uint64(position)])], 1, True
    while stride:
        probe = position + direction * stride
        if 0 <= probe < scores.size and scores[uint64(sort_order[uint64(probe)])] == score:
            position = probe
        else:
            is_galloping = False
        stride = stride << 1 if is_galloping else stride >> 1
    return position


@kernel(threads_per_task=WARP_SIZE)
def _gather_sorted_scores(
    task_index: int,
    worker_index: int,
    scores_by_axis: Array,
    sort_order: Array,
    sorted_scores: Array,
    tie_ranges: Array,
) -> None:
    """Fill a range of positions of the fields `sorted_scores` and `tie_ranges` of `PresortedData`."""
    axis, start, stop = _get_position_range(task_index, *scores_by_axis.shape)
    scores, order = scores_by_axis[axis], sort_order[axis]
    for position in range(start + get_thread_rank(), stop, get_group_size()):
        sorted_scores[axis, uint64(position)] = scores[uint64(order[uint64(position)])]
    tie_start = tie_stop = 0
    for position in range(start + get_thread_rank(), stop, get_group_size()):
        if position >= tie_stop:
            tie_start = _find_last_tie(scores, order, position, -1)
            tie_stop = _find_last_tie(scores, order, position, 1) + 1
        tie_ranges[axis, uint64(position), 0], tie_ranges[axis, uint64(position), 1] = tie_start, tie_stop


def _quantize_response(backend: Backend, response: Array) -> tuple[Array, float, float, bool]:
    """Return the last four fields of `PresortedData`. A boolean response needs no synchronization."""
    if response.dtype == bool:
        return backend.to_device(response).astype(np.int64), 0.0, 1.0, True
    xp, response = backend.xp, backend.to_device(response, np.float64)
    minimum, maximum = response.min(), response.max()
    is_binary = ((response == minimum) | (response == maximum)).all()
    minimum, maximum, is_binary = to_host(xp.stack([minimum, maximum, is_binary])).tolist()
    if is_binary:
        step = maximum - minimum or 1.0
    else:
        # A power of two keeps integers exact, and this exponent keeps every sum below 2⁵³.
        exponent = math.frexp(maximum - minimum)[1] + len(response).bit_length() - 53
        step = max(math.ldexp(1.0, exponent), math.ulp(0.0))
    return xp.rint((response - minimum) / step).astype(np.int64), minimum, step, bool(is_binary)


def presort_data(backend: Backend, scores: Array, response: Array) -> PresortedData:
    """Sort the scores on every axis, and quantize the response.

    Parameters
    ----------
    backend : Backend
        The backend that stores the result.
    scores : array of shape (n_points, n_axes)
        Finite values, on the host or the device.
    response : array of shape (n_points,)
        Finite values, on the host or the device.

    Returns
    -------
    PresortedData
        Arrays on the device.
    """
    xp, response_fields = backend.xp, _quantize_response(backend, response)
    scores_by_axis = backend.to_device(scores.T, np.float64)
    sort_order = backend.to_device(xp.argsort(scores_by_axis, axis=1))
    sorted_scores, tie_ranges = xp.empty_like(scores_by_axis), xp.empty((*sort_order.shape, 2), np.int32)
    n_tasks = _count_position_tasks(*sort_order.shape)
    backend.launch(_gather_sorted_scores, n_tasks, scores_by_axis, sort_order, sorted_scores, tie_ranges)
    return PresortedData(sorted_scores, tie_ranges, sort_order, *response_fields)


@kernel(threads_per_task=WARP_SIZE)
def _draw_row_indices(
    task_index: int, worker_index: int, seed: int, first_resample: int, n_inner: int, row_indices: Array
) -> None:
    """Fill one row of `row_indices` (n_resamples, n_points) with a bootstrap resample."""
    n_points = row_indices.shape[1]
    outer_index = first_resample + task_index // max(n_inner, 1)
    for point in range(get_thread_rank(), n_points, get_group_size()):
        counter = point
        if n_inner:
            # Counters below n_points belong to the outer resample, from which the inner resample draws.
            counter = draw_index(seed, outer_index, (1 + task_index % n_inner) * n_points + point, n_points)
        row_indices[task_index, point] = draw_index(seed, outer_index, counter, n_points)


def draw_bootstrap_rows(
    backend: Backend, n_points: int, resample_indices: range, *, seed: int, n_inner: int = 0
) -> Array:
    """Draw the row indices of bootstrap resamples, or of resamples nested in them.

    Parameters
    ----------
    backend : Backend
        The backend that runs the kernel.
    n_points : int
        The number of rows in the data, and in each resample.
    resample_indices : range
        The resamples to draw. A resample depends only on its index and on `seed`.
    seed : int
        The seed of the random stream.
    n_inner : int, default 0
        If positive, each resample is replaced by this many resamples of itself.

    Returns
    -------
    array of int32, shape (len(resample_indices) * max(n_inner, 1), n_points)
        The row indices, on the device.
    """
    row_indices = backend.xp.empty((len(resample_indices) * max(n_inner, 1), n_points), np.int32)
    backend.launch(_draw_row_indices, len(row_indices), seed, resample_indices.start, n_inner, row_indices)
    return row_indices


def get_resample(arrays: tuple[Array, ...], index: int) -> SortedResample:
    """Return resample `index` of a batch, inside a kernel. `arrays` are the fields of the batch."""
    sorted_scores, tie_ranges, point_indices, positions, positive_bitset, quantized_response, sums = arrays
    return SortedResample(
        sorted_scores[index],
        tie_ranges[index],
        point_indices[index],
        positions[index],
        positive_bitset[index],
        quantized_response[index],
        sums[index],
    )


def _store_point(resample: SortedResample, axis: int, position: int, point: int, response: int) -> None:
    """Record that `point`, whose quantized response is `response`, is at `position` of `axis`."""
    resample.point_indices[uint64(axis), uint64(position)] = point
    resample.positions[uint64(point), uint64(axis)] = position
    if resample.quantized_response.size:
        resample.quantized_response[uint64(axis), uint64(position)] = response


def _set_positive_bits(bitset: Array, first_position: int, response: int) -> None:
    """Set bit ``first_position + get_thread_rank()`` if `response` is not 0, collectively in a warp."""
    bits = reduce_sum(int64(response != 0) << get_thread_rank())
    if get_thread_rank() == 0:
        bitset[get_word_index(first_position)] |= uint64(bits) * get_bit_mask(first_position)


@kernel(threads_per_task=WARP_SIZE)
def _index_rows(
    task_index: int, worker_index: int, sort_order: Array, row_responses: Array, *resample_arrays: Array
) -> None:
    """Fill a range of positions of the one resample whose points are the rows of the data."""
    resample = get_resample(resample_arrays, 0)
    axis, start, stop = _get_position_range(task_index, *sort_order.shape)
    for first_position in range(start, stop, get_group_size()):
        position, response = first_position + get_thread_rank(), 0
        if position < stop:
            row = sort_order[axis, uint64(position)]
            response = row_responses[uint64(row)]
            _store_point(resample, axis, position, row, response)
        _set_positive_bits(resample.positive_bitset[axis], first_position, response)


def _compute_rank_starts(sort_order: Array, row_counts: Array, starts: Array, start_counts: Array) -> None:
    """Compute the first position of each rank of the data in a resample that has `row_counts` of each row.

    `starts` (n_points + 1,) receives the exclusive prefix sums of ``row_counts[sort_order]``, and
    `start_counts` (n_points + 1,) their histogram.
    """
    sync_group()
    for position in range(get_thread_rank(), start_counts.size, get_group_size()):
        start_counts[uint64(position)] = 0
    total = 0
    for first_rank in range(0, starts.size, get_group_size()):
        rank = first_rank + get_thread_rank()
        count = int64(row_counts[uint64(sort_order[uint64(rank)])]) if rank < sort_order.size else 0
        start = total + scan_exclusive_sum(count)
        total += reduce_sum(count)
        if rank < starts.size:
            starts[uint64(rank)] = start
            add_atomic(start_counts, uint64(start), 1)
    sync_group()


@kernel(threads_per_task=WARP_SIZE)
def _sort_resamples(
    task_index: int,
    worker_index: int,
    sorted_scores: Array,
    tie_ranges: Array,
    sort_order: Array,
    row_responses: Array,
    row_indices: Array,
    scratch: Array,
    *resample_arrays: Array,
) -> None:
    """Sort the resample ``row_indices[task_index]`` on every axis. A point's index is its position on axis 0.

    The arguments are the arrays of `PresortedData`, the row indices, scratch of shape (n_workers, 4,
    n_points + 1), and the fields of the batch of `SortedResample` that receives the result.
    """
    resample = get_resample(resample_arrays, task_index)
    n_axes, n_points = sorted_scores.shape
    row_counts, first_points = scratch[worker_index, 0], scratch[worker_index, 1]
    starts, start_counts = scratch[worker_index, 2], scratch[worker_index, 3]
    for row in range(get_thread_rank(), n_points, get_group_size()):
        row_counts[row] = 0
    sync_group()
    response_sum = 0
    for point in range(get_thread_rank(), n_points, get_group_size()):
        add_atomic(row_counts, row_indices[task_index, point], 1)
        response_sum += row_responses[row_indices[task_index, point]]
    response_sum = reduce_sum(response_sum)
    if get_thread_rank() == 0:
        resample.response_sum[0] = response_sum
    for axis in range(n_axes):
        _compute_rank_starts(sort_order[axis], row_counts, starts, start_counts)
        if axis == 0:
            for rank in range(get_thread_rank(), n_points, get_group_size()):
                first_points[uint64(sort_order[0, uint64(rank)])] = starts[uint64(rank)]
        # The rank at a position is the last that starts at or before it. A loop over the draws of each rank
        # instead would mispredict branches on the CPU, and diverge on a GPU.
        last_rank = -1
        for first_position in range(0, n_points, get_group_size()):
            position, response = first_position + get_thread_rank(), 0
            n_starts = int64(start_counts[uint64(position)]) if position < n_points else 0
            rank_index = uint64(last_rank + scan_exclusive_sum(n_starts) + n_starts)
            last_rank += reduce_sum(n_starts)
            if position < n_points:
                row_index = uint64(sort_order[axis, rank_index])
                response = row_responses[row_index]
                resample.sorted_scores[axis, uint64(position)] = sorted_scores[axis, rank_index]
                for side in range(2):
                    tie_rank = uint64(tie_ranges[axis, rank_index, side])
                    resample.tie_ranges[axis, uint64(position), side] = starts[tie_rank]
                point = first_points[row_index] + position - starts[rank_index]
                _store_point(resample, axis, position, point, response)
            _set_positive_bits(resample.positive_bitset[axis], first_position, response)


def estimate_resample_bytes(data: PresortedData) -> int:
    """Estimate the memory that `draw_bootstrap_rows` and `build_sorted_resamples` use for one resample.

    Parameters
    ----------
    data : PresortedData
        The data to resample.

    Returns
    -------
    int
        The size in bytes.
    """
    return _BYTES_PER_SCORE * data.sorted_scores.size


def build_sorted_resamples(
    backend: Backend, data: PresortedData, row_indices: Array = None
) -> SortedResample:
    """Sort a batch of resamples on every axis.

    Parameters
    ----------
    backend : Backend
        The backend that runs the kernel.
    data : PresortedData
        The data to resample.
    row_indices : array of shape (n_resamples, n_points), optional
        The rows of each resample. By default the batch has one resample, which is the data itself.

    Returns
    -------
    SortedResample
        Arrays on the device, each with a leading axis of resamples.
    """
    xp = backend.xp
    n_axes, n_points = data.sorted_scores.shape
    if row_indices is None:
        n_resamples = 1
        sorted_scores, tie_ranges = data.sorted_scores[None], data.tie_ranges[None]
        response_sum = data.quantized_response.sum().reshape(1, 1)
    else:
        n_resamples = len(row_indices)
        sorted_scores = xp.empty((n_resamples, n_axes, n_points), np.float64)
        tie_ranges = xp.empty((n_resamples, n_axes, n_points, 2), np.int32)
        response_sum = xp.empty((n_resamples, 1), np.int64)
    resamples = SortedResample(
        sorted_scores,
        tie_ranges,
        point_indices=xp.empty((n_resamples, n_axes, n_points), np.int32),
        positions=xp.empty((n_resamples, n_points, n_axes), np.int32),
        positive_bitset=xp.zeros((n_resamples, n_axes, -(-n_points // 64)), np.uint64),
        quantized_response=xp.empty((n_resamples, n_axes, 0 if data.is_binary else n_points), np.int64),
        response_sum=response_sum,
    )
    if row_indices is None:
        n_tasks = _count_position_tasks(n_axes, n_points)
        backend.launch(_index_rows, n_tasks, data.sort_order, data.quantized_response, *resamples)
    else:
        scratch = Scratch((4, n_points + 1), np.int32)
        backend.launch(_sort_resamples, n_resamples, *data[:N_DATA_ARRAYS], row_indices, scratch, *resamples)
    return resamples
