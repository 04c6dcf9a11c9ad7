"""Column moments of many row groups in one pass.

Each group is cut into segments of rows. One kernel accumulates each segment, and another merges a group's
segments. Both add in an order that does not depend on the backend, so the backends agree to the last bit.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from lsbh_gpu.backends import BLOCK_SIZE, WARP_SIZE, Array, kernel
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, sync_group
from lsbh_gpu.data.offsets import compute_offset, subtract_offsets
from lsbh_gpu.data.row_access import get_row_transform, locate_row, read_stored_values
from lsbh_gpu.data.storage import RowBlock

N_ACCUMULATORS = 5
ORIGIN, MISSING_COUNT, NONZERO_COUNT, SUM, SQUARE_SUM = range(N_ACCUMULATORS)
# A segment's centered sum of squares below this fraction of the uncentered one is cancellation error: float64
# has 16 digits, and a sum of thousands of terms loses up to 4.
_MIN_RELATIVE_VARIANCE = 1e-12


class ColumnMoments(NamedTuple):
    """Moments of the values present in each row group and column, as float64 arrays on the device.

    Attributes
    ----------
    counts : array of shape (n_groups, n_features)
        The number of values that are not missing.
    nonzero_counts : array of shape (n_groups, n_features)
        The number of those that are not zero, before any adjustment.
    means : array of shape (n_groups, n_features)
        NaN where the count is zero.
    variances : array of shape (n_groups, n_features)
        With the count as divisor. Exactly zero where the values are all equal, or all missing.
    """

    counts: Array
    nonzero_counts: Array
    means: Array
    variances: Array

    def split_groups(self) -> "list[ColumnMoments]":
        """Return the moments of each group, with arrays of shape (n_features,)."""
        return [ColumnMoments(*(field[group] for field in self)) for group in range(len(self.counts))]


@kernel(threads_per_task=WARP_SIZE)
def accumulate_dense_segments(
    task_index: int,
    worker_index: int,
    values: Array,
    indices: Array,
    indptr: Array,
    row_stride: int,
    column_stride: int,
    first_row: int,
    n_rows: int,
    n_columns: int,
    row_parameters: Array,
    lower_limit: float,
    rows: Array,
    segment_bounds: Array,
    offset_indices: Array,
    offset_weights: Array,
    effects: Array,
    buffers: Array,
    accumulators: Array,
) -> None:
    """Add one segment of `rows`, in one tile of columns, to `accumulators` (N_ACCUMULATORS, segments, p).

    A tile is as wide as a row of `buffers`. Sums are taken from each column's first value, its origin, so
    that a large mean does not cancel a small variance. Origins start as NaN.
    """
    block = RowBlock(values, indices, indptr, row_stride, column_stride, first_row, n_rows, n_columns)
    buffer = buffers[worker_index]
    n_tiles = (n_columns + buffer.size - 1) // buffer.size
    segment, first = task_index // n_tiles, task_index % n_tiles * buffer.size
    width = min(buffer.size, n_columns - first)
    origins, sums = accumulators[ORIGIN, segment, first:], accumulators[SUM, segment, first:]
    missing_counts = accumulators[MISSING_COUNT, segment, first:]
    nonzero_counts = accumulators[NONZERO_COUNT, segment, first:]
    square_sums = accumulators[SQUARE_SUM, segment, first:]
    for position in range(segment_bounds[segment], segment_bounds[segment + 1]):
        row = rows[position]
        if not first_row <= row < first_row + n_rows:
            continue
        transform = get_row_transform(row_parameters, lower_limit, row)
        start = (row - first_row) * row_stride + first * column_stride
        read_stored_values(block, start, width, transform, buffer)
        # Two loops over few arrays vectorize, where one over all of them does not.
        for column in range(get_thread_rank(), width, get_group_size()):
            index = uint64(column)
            value = buffer[index]
            missing_counts[index] += 0.0 if value == value else 1.0
            nonzero_counts[index] += 1.0 if abs(value) > 0.0 else 0.0
        subtract_offsets(offset_indices, offset_weights, effects, row, first, width, buffer)
        for column in range(get_thread_rank(), width, get_group_size()):
            index = uint64(column)
            value, origin = buffer[index], origins[index]
            origin = origin if origin == origin else value
            offset = value - origin if value == value else 0.0
            origins[index] = origin
            sums[index] += offset
            square_sums[index] += offset * offset


@kernel(threads_per_task=BLOCK_SIZE)
def accumulate_csr_segments(
    task_index: int,
    worker_index: int,
    values: Array,
    indices: Array,
    indptr: Array,
    row_stride: int,
    column_stride: int,
    first_row: int,
    n_rows: int,
    n_columns: int,
    row_parameters: Array,
    lower_limit: float,
    rows: Array,
    segment_bounds: Array,
    offset_indices: Array,
    offset_weights: Array,
    effects: Array,
    buffers: Array,
    accumulators: Array,
) -> None:
    """Add one segment of `rows` to `accumulators` (N_ACCUMULATORS, segments, p), whose origins are zero.

    With offsets, the sums omit what the offsets alone would add if no value were stored.
    """
    block = RowBlock(values, indices, indptr, row_stride, column_stride, first_row, n_rows, n_columns)
    buffer = buffers[worker_index]
    for position in range(segment_bounds[task_index], segment_bounds[task_index + 1]):
        row = rows[position]
        if not first_row <= row < first_row + n_rows:
            continue
        transform = get_row_transform(row_parameters, lower_limit, row)
        start, count = locate_row(block, row - first_row)
        read_stored_values(block, start, count, transform, buffer)
        # The columns of one row are distinct, so threads collide only across rows.
        sync_group()
        for index in range(get_thread_rank(), count, get_group_size()):
            value, column = buffer[uint64(index)], uint64(indices[uint64(start + index)])
            if value != value:
                accumulators[MISSING_COUNT, task_index, column] += 1.0
            elif value != 0.0:
                accumulators[NONZERO_COUNT, task_index, column] += 1.0
                accumulators[SUM, task_index, column] += value
                accumulators[SQUARE_SUM, task_index, column] += value * value
        if not offset_indices.size:
            continue
        for index in range(get_thread_rank(), count, get_group_size()):
            value, column = buffer[uint64(index)], uint64(indices[uint64(start + index)])
            offset = compute_offset(offset_indices, offset_weights, effects, row, column)
            if value != value:
                accumulators[SUM, task_index, column] += offset
                accumulators[SQUARE_SUM, task_index, column] -= offset * offset
            else:
                accumulators[SQUARE_SUM, task_index, column] -= 2.0 * value * offset


@kernel(threads_per_task=WARP_SIZE)
def merge_segments(
    task_index: int,
    worker_index: int,
    accumulators: Array,
    segment_bounds: Array,
    group_bounds: Array,
    tile_width: int,
    moments: Array,
) -> None:
    """Write the fields of `ColumnMoments` for one group and tile of columns to `moments` (4, groups, p).

    Group g has the segments ``group_bounds[g]`` to ``group_bounds[g + 1]``. The update is that of Chan, Golub
    and LeVeque (1979).
    """
    n_columns = moments.shape[2]
    n_tiles = (n_columns + tile_width - 1) // tile_width
    group, first = task_index // n_tiles, task_index % n_tiles * tile_width
    for column in range(first + get_thread_rank(), min(first + tile_width, n_columns), get_group_size()):
        count = nonzero_count = mean = square_sum = within_error = 0.0
        for segment in range(group_bounds[group], group_bounds[group + 1]):
            size = segment_bounds[segment + 1] - segment_bounds[segment]
            added = size - accumulators[MISSING_COUNT, segment, column]
            if added == 0.0:
                continue
            total, squares = accumulators[SUM, segment, column], accumulators[SQUARE_SUM, segment, column]
            difference = accumulators[ORIGIN, segment, column] + total / added - mean
            fraction = added / (count + added)
            square_sum += squares - total * total / added + difference * difference * count * fraction
            within_error += _MIN_RELATIVE_VARIANCE * squares
            mean += difference * fraction
            count += added
            nonzero_count += accumulators[NONZERO_COUNT, segment, column]
        moments[0, group, column], moments[1, group, column] = count, nonzero_count
        moments[2, group, column] = mean if count else math.nan
        moments[3, group, column] = square_sum / count if square_sum > within_error else 0.0


def combine_adjusted_sums(xp: Any, totals: Array, sizes: Array, sums: Array, square_sums: Array) -> Array:
    """Return the fields of `ColumnMoments` (4, n_groups, p) of a CSR matrix with offsets.

    `totals` (N_ACCUMULATORS, n_groups, p) are the accumulators of groups with these `sizes` (n_groups,).
    `sums` and `square_sums` (n_groups, p) are those of their offsets.
    """
    counts = sizes[:, None] - totals[MISSING_COUNT]
    divisors = xp.maximum(counts, 1.0)
    means = (totals[SUM] - sums) / divisors
    variances = (totals[SQUARE_SUM] + square_sums) / divisors - means**2
    errors = _MIN_RELATIVE_VARIANCE * (abs(totals[SQUARE_SUM]) + square_sums) / divisors
    variances = xp.where((variances > errors) & (counts > 1), variances, 0.0)
    return xp.stack([counts, totals[NONZERO_COUNT], xp.where(counts > 0, means, np.nan), variances])
