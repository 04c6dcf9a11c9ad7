"""Kernels that rank the candidate features, partition a node's rows, and find its children's best splits.

The criteria use sums of integers, so a gain does not depend on the order of summation or on the backend, and
splits that separate the same rows tie exactly. Row indices are unsigned, which removes numba's test for a
negative index from the inner loops.
"""

import math
from typing import NamedTuple

from numpy import uint64

from lsbh_gpu.algorithms.cart.layout import (
    CONSTANT_FEATURE,
    FEATURE,
    FINISHED,
    HELD_OUT_START,
    LEFT_CHILD,
    MISSING_LEFT,
    MISSING_RANK,
    NO_VALID_SPLIT,
    PARENT,
    ROOT_STEP,
    SPLIT_GAIN,
    SPLIT_MISSING_LEFT,
    SPLIT_THRESHOLD,
    TERMINAL_NODE,
    THRESHOLD,
    TRAIN_START,
    int64,
)
from lsbh_gpu.backends import BLOCK_SIZE, Array, kernel
from lsbh_gpu.backends.thread_groups import (
    get_group_size,
    get_thread_rank,
    reduce_max,
    reduce_min,
    reduce_sum,
    scan_exclusive_sum,
    sync_group,
)

# The rows of `Criterion.sums`: the node's totals, those of its missing values, and then one for each thread.
_NODE_SUMS, _MISSING_SUMS, _FIRST_THREAD_SUMS = range(3)
N_SUM_ROWS = _FIRST_THREAD_SUMS + BLOCK_SIZE


class Criterion(NamedTuple):
    """The impurity criterion of one tree; see `search_splits` for the fields."""

    labels: Array
    targets: Array
    is_entropy: bool
    entropy_table: Array
    sums: Array


def _get_thread_range(size: int) -> tuple[int, int]:
    """Return the bounds of this thread's contiguous part of ``range(size)``."""
    length = (size + get_group_size() - 1) // get_group_size()
    start = min(get_thread_rank() * length, size)
    return start, min(start + length, size)


def _count_smaller_values(values: Array, sorted_rows: Array, value: float, is_inclusive: bool) -> int:
    """Count the `values` that are below `value`, or at most `value` if `is_inclusive`, by bisection."""
    low, high = 0, sorted_rows.size
    while low < high:
        middle = (low + high) >> 1
        other = values[sorted_rows[middle]]
        if other < value or (is_inclusive and other == value):
            low = middle + 1
        else:
            high = middle
    return low


@kernel(threads_per_task=BLOCK_SIZE)
def rank_columns(task_index: int, worker_index: int, values: Array, sorted_rows: Array, ranks: Array) -> None:
    """Write twice the average ranks of one row of `values` (m, n), where infinity is missing, to `ranks`."""
    column, rows = values[task_index], sorted_rows[task_index]
    start, stop = _get_thread_range(rows.size)
    run_start = run_stop = 0
    for position in range(start, stop):
        value = column[rows[position]]
        if position >= run_stop:
            run_start, run_stop = position, position + 1
            if position == start:
                run_start = _count_smaller_values(column, rows, value, False)
            if run_stop < rows.size and column[rows[run_stop]] == value:
                run_stop = _count_smaller_values(column, rows, value, True)
        ranks[task_index, rows[position]] = run_start + run_stop + 1 if value < math.inf else MISSING_RANK


def _is_sent_left(rank: int, threshold: int, missing_left: int) -> int:
    """Return 1 if a split sends `rank` to its left child, and 0 otherwise."""
    return missing_left if rank == MISSING_RANK else int(2 * rank <= threshold)


def _partition_rows(rows: Array, ranks: Array, threshold: int, missing_left: int, buffer: Array) -> int:
    """Move the `rows` that go left to the front, preserving the order on each side; return their number."""
    start, stop = _get_thread_range(rows.size)
    count = int64(0)
    for position in range(start, stop):
        count += _is_sent_left(ranks[rows[uint64(position)]], threshold, missing_left)
    left_position, n_left = scan_exclusive_sum(count), reduce_sum(count)
    for position in range(start, stop):
        row = rows[uint64(position)]
        is_left = _is_sent_left(ranks[row], threshold, missing_left)
        buffer[uint64(left_position if is_left else n_left + position - left_position)] = row
        left_position += is_left
    sync_group()
    for position in range(get_thread_rank(), rows.size, get_group_size()):
        rows[uint64(position)] = buffer[uint64(position)]
    sync_group()
    return n_left


def _add_targets(criterion: Criterion, row: int, sums: Array) -> None:
    """Add the targets of `row` to `sums` (n_outputs,)."""
    label = criterion.labels[row]
    for output in range(sums.size):
        sums[uint64(output)] += criterion.targets[label, uint64(output)]


def _initialize_sums(criterion: Criterion, rows: Array, n_present: int) -> None:
    """Sum the targets of all `rows`, of those after `n_present`, and of those before each thread's part."""
    start, stop = _get_thread_range(rows.size)
    thread_sums = criterion.sums[_FIRST_THREAD_SUMS + get_thread_rank()]
    for output in range(thread_sums.size):
        thread_sums[output] = 0
    for position in range(max(start, n_present), stop):
        _add_targets(criterion, rows[uint64(position)], thread_sums)
    for output in range(thread_sums.size):
        missing_total = reduce_sum(thread_sums[output]) if n_present < rows.size else 0
        if get_thread_rank() == 0:
            criterion.sums[_MISSING_SUMS, output] = missing_total
    for position in range(start, min(stop, n_present)):
        _add_targets(criterion, rows[uint64(position)], thread_sums)
    for output in range(thread_sums.size):
        thread_total = thread_sums[output]
        thread_sums[output] = scan_exclusive_sum(thread_total)
        if get_thread_rank() == get_group_size() - 1:
            criterion.sums[_NODE_SUMS, output] = thread_sums[output] + thread_total
    sync_group()


def _get_child_sums(sums: Array, sum_row: int, missing_left: int, output: int) -> tuple[int, int]:
    """Return one output's sum in the left and in the right child; see `_score_split`."""
    left = sums[uint64(sum_row), uint64(output)]
    if missing_left:
        left += sums[_MISSING_SUMS, uint64(output)]
    return left, sums[_NODE_SUMS, uint64(output)] - left


def _score_split(criterion: Criterion, sum_row: int, missing_left: int, n_left: int, n_right: int) -> float:
    """Compute a constant minus the children's total impurity.

    The left child has the sums in the row `sum_row`, plus those of the missing values if `missing_left` is 1.
    """
    sums, table = criterion.sums, criterion.entropy_table
    if criterion.is_entropy:
        score = -table[uint64(n_left)] - table[uint64(n_right)]
        for output in range(sums.shape[1]):
            left, right = _get_child_sums(sums, sum_row, missing_left, output)
            score += table[uint64(left)] + table[uint64(right)]
        return float(score)
    left_norm = right_norm = 0.0
    for output in range(sums.shape[1]):
        left, right = _get_child_sums(sums, sum_row, missing_left, output)
        left_norm += float(left) * float(left)
        right_norm += float(right) * float(right)
    return left_norm / n_left + right_norm / max(n_right, 1)


def _search_node(
    criterion: Criterion, rows: Array, ranks: Array, min_leaf_size: int
) -> tuple[float, int, int]:
    """Return the gain, threshold and side of missing values of the best split of `rows`, sorted by `ranks`.

    Of equal splits, those that send missing values right are preferred, and then the lowest threshold.
    """
    size, labels = rows.size, criterion.labels
    start, stop = _get_thread_range(size)
    n_present = n_other_labels = int64(0)
    for position in range(start, stop):
        n_present += ranks[rows[uint64(position)]] != MISSING_RANK
        n_other_labels += labels[rows[uint64(position)]] != labels[rows[0]]
    n_present, n_other_labels = reduce_sum(n_present), reduce_sum(n_other_labels)
    if n_other_labels == 0 or size < 2 * min_leaf_size:
        return TERMINAL_NODE, 0, 0
    if ranks[rows[0]] == ranks[rows[size - 1]]:
        return CONSTANT_FEATURE, 0, 0

    _initialize_sums(criterion, rows, n_present)
    sum_row, best_score, best_index = _FIRST_THREAD_SUMS + get_thread_rank(), -math.inf, int64(0)
    for position in range(start, min(stop, n_present, size - 1)):
        row = rows[uint64(position)]
        _add_targets(criterion, row, criterion.sums[sum_row])
        if ranks[row] == ranks[rows[uint64(position + 1)]]:
            continue
        for missing_left in range(2 if position + 1 < n_present < size else 1):
            n_left, index = position + 1 + missing_left * (size - n_present), missing_left * size + position
            if min(n_left, size - n_left) >= min_leaf_size:
                score = _score_split(criterion, sum_row, missing_left, n_left, size - n_left)
                if score > best_score or (score == best_score and index < best_index):
                    best_score, best_index = score, index
    max_score = reduce_max(best_score)
    if max_score == -math.inf:
        return NO_VALID_SPLIT, 0, 0
    best_index = reduce_min(best_index if best_score == max_score else 2 * size)
    position = best_index % size
    # Without a missing value in training, later ones follow the majority of the rows.
    is_missing_left = best_index >= size if n_present < size else 2 * (position + 1) > size
    gain = max(max_score - _score_split(criterion, int64(_NODE_SUMS), int64(0), size, int64(0)), 0.0)
    return gain, ranks[rows[position]] + ranks[rows[position + 1]], int(is_missing_left)


@kernel(threads_per_task=BLOCK_SIZE)
def search_splits(
    task_index: int,
    worker_index: int,
    ranks: Array,
    columns: Array,
    labels: Array,
    targets: Array,
    is_entropy: Array,
    entropy_table: Array,
    min_leaf_size: int,
    states: Array,
    nodes: Array,
    sorted_rows: Array,
    row_buffers: Array,
    sum_buffers: Array,
    splits: Array,
) -> None:
    """Partition the rows of one tree's `PARENT` node, and search its children on one candidate feature.

    Parameters
    ----------
    ranks : int32 array of shape (n_columns + n_trees, n_rows)
        The result of `rank_columns`, followed by each tree's indicator of its held-out rows.
    columns : int64 array of shape (n_trees, n_candidates + 1)
        The index in `ranks` of each candidate feature, and lastly of the indicator.
    labels : uint32 array of shape (n_rows,)
        The index of each row's response among the distinct responses.
    targets : int64 array of shape (n_trees, n_labels, n_outputs)
        The class indicators, or the regression targets in fixed point.
    is_entropy : bool array of shape (n_trees,)
        Whether the criterion is the entropy. Otherwise it is the squared error.
    entropy_table : int64 array of shape (n_rows + 1,)
        ``k * log(k)`` in fixed point.
    sorted_rows : uint32 array of shape (n_trees, n_candidates + 1, n_rows)
        Each node's training rows, sorted by each candidate feature. The last array tracks the held-out rows.
    """
    n_candidates = columns.shape[1] - 1
    tree, feature = task_index // columns.shape[1], task_index % columns.shape[1]
    parent, rows = states[tree, PARENT], sorted_rows[tree, feature]
    if parent == FINISHED:
        return
    field = TRAIN_START if feature < n_candidates else HELD_OUT_START
    # The root is the left child of a split of all rows on the indicator.
    start, stop, left_child = int64(0), rows.size, int64(0)
    split_feature, threshold, missing_left = n_candidates, int64(0), int64(0)
    if parent != ROOT_STEP:
        record = nodes[tree, parent]
        start, stop, left_child = record[field], record[field + 1], record[LEFT_CHILD]
        split_feature, threshold, missing_left = record[FEATURE], record[THRESHOLD], record[MISSING_LEFT]
    split_ranks, buffer = ranks[columns[tree, split_feature]], row_buffers[worker_index]
    middle = start + _partition_rows(rows[start:stop], split_ranks, threshold, missing_left, buffer)
    if get_thread_rank() == 0 and parent != ROOT_STEP and (feature == 0 or feature == n_candidates):
        nodes[tree, left_child, field], nodes[tree, left_child, field + 1] = start, middle
        nodes[tree, left_child + 1, field], nodes[tree, left_child + 1, field + 1] = middle, stop
    if feature == n_candidates:
        return
    criterion = Criterion(labels, targets[tree], is_entropy[tree], entropy_table, sum_buffers[worker_index])
    for side in range(1 if parent == ROOT_STEP else 2):
        child_rows = rows[(middle if side else start) : (stop if side else middle)]
        gain, threshold, missing_left = _search_node(
            criterion, child_rows, ranks[columns[tree, feature]], min_leaf_size
        )
        if get_thread_rank() == 0:
            splits[tree, side, feature, SPLIT_GAIN] = gain
            splits[tree, side, feature, SPLIT_THRESHOLD] = threshold
            splits[tree, side, feature, SPLIT_MISSING_LEFT] = missing_left
