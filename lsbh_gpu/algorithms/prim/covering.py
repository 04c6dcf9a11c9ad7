"""The kernel that covers one resample with boxes, at one peel fraction and every minimum support.

The minimum support only terminates a trajectory, so one trajectory serves many supports. In descending order
the supports form groups, each a run of supports whose boxes so far are identical. One trajectory gives a
group its next boxes, and splits the group where its supports stop at different steps. A group is stored at
the index of its first support.
"""

import math
from typing import Any, NamedTuple

from numpy import uint64

from lsbh_gpu.algorithms.prim.bitsets import get_bit_mask
from lsbh_gpu.algorithms.prim.pasting import paste_box
from lsbh_gpu.algorithms.prim.peeling import PeelCandidates, apply_peel, is_majority_tie_peel, select_peel
from lsbh_gpu.algorithms.prim.resamples import SortedResample, get_resample
from lsbh_gpu.algorithms.prim.state import WorkingBox, copy_bitset, copy_box, initialize_box
from lsbh_gpu.backends import Array
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, sync_group


class CoveringOptions(NamedTuple):
    """The options of a covering.

    Attributes
    ----------
    paste : bool
        Whether each box is pasted.
    stop_at_best : bool
        Select the step of each trajectory with the highest mean instead of its last step, and stop at the
        first box whose mean does not exceed the resample's. This requires a single minimum support.
    max_boxes : int
        Stop after this many boxes.
    max_count : int
        If positive, compute only the number of boxes, and stop once it is final or has reached this value.
    """

    paste: bool
    stop_at_best: bool
    max_boxes: int
    max_count: int


class TaskSchedule(NamedTuple):
    """The division of a launch into tasks, and their order. No output depends on it.

    Attributes
    ----------
    n_support_chunks : int
        The number of tasks for each resample and peel fraction, each with a run of the supports.
    n_interleaved : int
        The number of resamples whose tasks are interleaved: consecutive tasks cycle through these resamples
        at one peel fraction and one chunk of supports.
    """

    n_support_chunks: int
    n_interleaved: int


class _SupportGroup(NamedTuple):
    """Supports [start, stop) after `n_boxes` boxes, with the size and response sum of the uncovered set."""

    start: int
    stop: int
    n_boxes: int
    size: int
    response_sum: int


N_GROUP_FIELDS = len(_SupportGroup._fields)


class _Task(NamedTuple):
    """One task's slices of the arguments of `cover_resamples`."""

    peel_fraction: float
    min_sizes: Array
    output_columns: Array
    groups: Array
    uncovered_bitsets: Array
    bounds: Array
    box_statistics: Array
    box_counts: Array


def _store_group(task: _Task, group: _SupportGroup) -> None:
    """Queue a group. A group whose `stop` equals its `start` is finished."""
    sync_group()
    if get_thread_rank() == 0:
        row = task.groups[group.start]
        row[0], row[1], row[2], row[3], row[4] = group
    sync_group()


def _load_group(task: _Task, start: int) -> _SupportGroup:
    """Return the group that is stored at support index `start`."""
    row = task.groups[start]
    return _SupportGroup(row[0], row[1], row[2], row[3], row[4])


def _write_box(
    task: _Task, group: _SupportGroup, box: WorkingBox, n_points: int, size: int, response_sum: int
) -> None:
    """Write a box to the outputs of each support in `group`."""
    box_index = uint64(group.n_boxes)
    for support_index in range(group.start + get_thread_rank(), group.stop, get_group_size()):
        column = uint64(task.output_columns[support_index])
        task.box_statistics[column, box_index, 0], task.box_statistics[column, box_index, 1] = (
            size,
            response_sum,
        )
        for axis in range(box.bitset.shape[0]):
            lower, upper = uint64(2 * axis), uint64(2 * axis + 1)
            task.bounds[column, box_index, axis, 0] = (
                box.bound_values[lower] if box.bound_positions[lower] > 0 else -math.inf
            )
            task.bounds[column, box_index, axis, 1] = (
                box.bound_values[upper] if box.bound_positions[upper] < n_points else math.inf
            )


def _update_count(
    task: _Task, group: _SupportGroup, max_count: int, overall_mean: float, size: int, response_sum: int
) -> Any:
    """Count the next box of `group`, and return whether later boxes can change the count."""
    if response_sum / size >= overall_mean:
        count = min(group.n_boxes + (1 if size == group.size else 2), max_count)
        for support_index in range(group.start + get_thread_rank(), group.stop, get_group_size()):
            task.box_counts[task.output_columns[support_index]] = count
        if count == max_count:
            return False
    # Once every uncovered point has the minimum response, no later box can reach the overall mean.
    return response_sum < group.response_sum or overall_mean == 0.0


def _subtract_bitsets(source: Array, removed: Array, target: Array) -> None:
    """Write the points of `source` (n_axes, n_words) that are not in `removed` to `target`."""
    for axis in range(source.shape[0]):
        for index in range(get_thread_rank(), source.shape[1], get_group_size()):
            target[axis, uint64(index)] = source[axis, uint64(index)] & ~removed[axis, uint64(index)]


def _finalize_box(
    resample: SortedResample,
    options: CoveringOptions,
    task: _Task,
    group: _SupportGroup,
    uncovered_bitset: Array,
    box: WorkingBox,
    size: int,
    response_sum: int,
) -> None:
    """Paste and output a peeled box, and queue `group` with the points that remain uncovered."""
    if options.paste:
        size, response_sum = paste_box(
            resample, uncovered_bitset, box, task.peel_fraction, size, response_sum
        )
    n_points = resample.sorted_scores.shape[1]
    overall_mean = resample.response_sum[0] / n_points
    has_next_box = size < group.size and group.n_boxes + 1 < options.max_boxes
    if options.max_count > 0:
        has_next_box &= _update_count(task, group, options.max_count, overall_mean, size, response_sum)
    elif options.stop_at_best and response_sum / size <= overall_mean:
        has_next_box = False
    else:
        _write_box(task, group, box, n_points, size, response_sum)
    stop = group.stop if has_next_box else group.start
    if has_next_box:
        _subtract_bitsets(uncovered_bitset, box.bitset, task.uncovered_bitsets[group.start])
    _store_group(
        task,
        _SupportGroup(
            group.start, stop, group.n_boxes + 1, group.size - size, group.response_sum - response_sum
        ),
    )


def _run_trajectory(
    resample: SortedResample,
    options: CoveringOptions,
    task: _Task,
    group: _SupportGroup,
    workspace: tuple[Array, WorkingBox, WorkingBox, PeelCandidates],
) -> None:
    """Peel one trajectory, and finalize the box of each support in `group` at the step where it stops."""
    uncovered_bitset, box, snapshot, candidates = workspace
    copy_bitset(task.uncovered_bitsets[group.start], uncovered_bitset)
    initialize_box(resample, uncovered_bitset, box)
    # Pasting, and returning to the best step, need a copy that further peeling does not modify.
    selected_box = snapshot if options.paste or options.stop_at_best else box
    size, response_sum, selected_size, selected_sum = group.size, group.response_sum, 1, -1
    start = group.start
    while start < group.stop:
        bound_index = select_peel(
            resample, box, candidates, task.peel_fraction, size, response_sum, task.min_sizes[group.stop - 1]
        )
        remaining_size = candidates.sizes[bound_index] if bound_index >= 0 else 0
        stop = start
        while stop < group.stop and remaining_size < task.min_sizes[uint64(stop)]:
            stop += 1
        if response_sum / size > selected_sum / selected_size if options.stop_at_best else stop > start:
            selected_size, selected_sum = size, response_sum
            if options.paste or options.stop_at_best:
                copy_box(box, selected_box)
        if stop > start:
            stopped_group = _SupportGroup(start, stop, group.n_boxes, group.size, group.response_sum)
            if bound_index >= 0 and is_majority_tie_peel(size, remaining_size, task.peel_fraction):
                # This peel is not eligible at these supports, so they need a separate trajectory.
                copy_bitset(uncovered_bitset, task.uncovered_bitsets[start])
                _store_group(task, stopped_group)
            else:
                _finalize_box(
                    resample,
                    options,
                    task,
                    stopped_group,
                    uncovered_bitset,
                    selected_box,
                    selected_size,
                    selected_sum,
                )
            start = stop
        if start < group.stop:
            size, response_sum = remaining_size, candidates.response_sums[bound_index]
            apply_peel(resample, box, candidates, bound_index)


def _initialize_queue(resample: SortedResample, task: _Task, start: int, stop: int) -> None:
    """Queue one group of the supports [start, stop), with every point uncovered."""
    n_axes, n_points = resample.sorted_scores.shape
    sync_group()
    for support_index in range(start + get_thread_rank(), stop, get_group_size()):
        task.groups[support_index, 1] = support_index
    for word_index in range(get_thread_rank(), task.uncovered_bitsets.shape[2], get_group_size()):
        for axis in range(n_axes):
            task.uncovered_bitsets[start, axis, word_index] = (
                ~uint64(0) if 64 * word_index + 64 <= n_points else get_bit_mask(n_points) - uint64(1)
            )
    _store_group(task, _SupportGroup(start, stop, 0, n_points, resample.response_sum[0]))


def _decode_task_index(
    task_index: int, n_resamples: int, n_fractions: int, schedule: TaskSchedule
) -> tuple[int, int, int]:
    """Return the resample index, fraction index and support chunk index of a task; see `TaskSchedule`."""
    tasks_per_resample = n_fractions * schedule.n_support_chunks
    first_resample = task_index // (tasks_per_resample * schedule.n_interleaved) * schedule.n_interleaved
    n_interleaved = min(schedule.n_interleaved, n_resamples - first_resample)
    offset = task_index - first_resample * tasks_per_resample
    grid_index = offset // n_interleaved
    return (
        first_resample + offset % n_interleaved,
        grid_index // schedule.n_support_chunks,
        grid_index % schedule.n_support_chunks,
    )


def _get_chunk_stop(chunk_index: int, n_chunks: int, n_supports: int) -> int:
    """Return the support index after a chunk. Chunk 0 is the shortest, and has the smallest supports.

    A small support needs more boxes and more steps for each, so the lengths of the chunks increase linearly.
    """
    return n_supports * (n_chunks**2 - chunk_index**2) // n_chunks**2


def cover_resamples(
    task_index: int,
    worker_index: int,
    sorted_scores: Array,
    tie_ranges: Array,
    point_indices: Array,
    positions: Array,
    positive_bitset: Array,
    quantized_response: Array,
    sums: Array,
    peel_fractions: Array,
    min_sizes: Array,
    output_columns: Array,
    paste: bool,
    stop_at_best: bool,
    max_boxes: int,
    max_count: int,
    n_support_chunks: int,
    n_interleaved: int,
    groups: Array,
    uncovered_bitsets: Array,
    bitset_scratch: Array,
    box_bitsets: Array,
    int_scratch: Array,
    float_scratch: Array,
    bounds: Array,
    box_statistics: Array,
    box_counts: Array,
) -> None:
    """Cover one resample at one peel fraction and one chunk of the supports. This is a kernel body.

    Parameters
    ----------
    task_index, worker_index : int
        The index of the task in the order of `TaskSchedule`, and the index into the scratch arrays.
    sorted_scores, tie_ranges, point_indices, positions, positive_bitset, quantized_response, sums : array
        The fields of a batch of `SortedResample`.
    peel_fractions, min_sizes, output_columns : array
        The fields of `HyperparameterGrid`.
    paste, stop_at_best, max_boxes, max_count : bool or int
        The fields of `CoveringOptions`.
    n_support_chunks, n_interleaved : int
        The fields of `TaskSchedule`.
    groups : array of shape (n_workers, n_supports, N_GROUP_FIELDS)
        Scratch for the queued groups.
    uncovered_bitsets : array of shape (n_workers, n_supports, n_axes, n_words)
        Scratch for their uncovered points.
    bitset_scratch : array of shape (n_workers, 2, n_axes, n_words)
        Scratch for the uncovered points of one trajectory, and a snapshot of its box.
    box_bitsets : array of shape (n_workers, n_axes, n_words)
        Scratch for the points in the box that is being peeled.
    int_scratch, float_scratch : arrays of shapes (n_workers, 5, 2 * n_axes) and (n_workers, 4, 2 * n_axes)
        Scratch for one trajectory.
    bounds : array of shape (n_resamples, n_fractions, n_supports, max_boxes, n_axes, 2)
        Output: the lower and upper bounds of each box.
    box_statistics : array of shape (n_resamples, n_fractions, n_supports, max_boxes, 2)
        Output: the size and quantized response sum of each box.
    box_counts : array of shape (n_resamples, n_fractions, n_supports)
        The only output if `max_count` is positive: the number of boxes.
    """
    resample_index, fraction_index, chunk_index = _decode_task_index(
        task_index, len(sums), peel_fractions.size, TaskSchedule(n_support_chunks, n_interleaved)
    )
    chunk_start = _get_chunk_stop(chunk_index + 1, n_support_chunks, min_sizes.shape[1])
    chunk_stop = _get_chunk_stop(chunk_index, n_support_chunks, min_sizes.shape[1])
    if chunk_start == chunk_stop:
        return
    resample = get_resample(
        (sorted_scores, tie_ranges, point_indices, positions, positive_bitset, quantized_response, sums),
        resample_index,
    )
    options = CoveringOptions(paste, stop_at_best, max_boxes, max_count)
    task = _Task(
        peel_fractions[fraction_index],
        min_sizes[fraction_index],
        output_columns[fraction_index],
        groups[worker_index],
        uncovered_bitsets[worker_index],
        bounds[resample_index, fraction_index],
        box_statistics[resample_index, fraction_index],
        box_counts[resample_index, fraction_index],
    )
    workspace = (
        bitset_scratch[worker_index, 0],
        WorkingBox(box_bitsets[worker_index], int_scratch[worker_index, 0], float_scratch[worker_index, 0]),
        WorkingBox(
            bitset_scratch[worker_index, 1], int_scratch[worker_index, 1], float_scratch[worker_index, 1]
        ),
        PeelCandidates(
            int_scratch[worker_index, 2],
            int_scratch[worker_index, 3],
            int_scratch[worker_index, 4],
            float_scratch[worker_index, 2],
            float_scratch[worker_index, 3],
        ),
    )
    _initialize_queue(resample, task, chunk_start, chunk_stop)
    for start in range(chunk_start, chunk_stop):
        while task.groups[start, 1] > start:
            _run_trajectory(resample, options, task, _load_group(task, start), workspace)
