"""Kernels with one task for each row: gathering, projecting, weighted totals and summaries.

After the two indices, every kernel takes the fields of a `RowBlock`, then the `row_parameters` and
`lower_limit` of the transform, then the `rows` (n,) of the whole matrix to read. It skips the rows that
lie in another block. Kernels that read whole rows take them in tiles of `tile_width` stored values, with
consecutive tasks on consecutive rows, so that column-major input is read from the cache.
"""

import math

from numpy import float64, int64, uint64

from lsbh_gpu.backends import WARP_SIZE, Array, kernel
from lsbh_gpu.backends.random_numbers import mix_bits
from lsbh_gpu.backends.thread_groups import (
    get_group_size,
    get_thread_rank,
    reduce_max,
    reduce_min,
    reduce_sum,
)
from lsbh_gpu.data.offsets import subtract_offsets
from lsbh_gpu.data.row_access import get_row_transform, locate_row, read_columns, read_stored_values
from lsbh_gpu.data.storage import RowBlock

# Any odd constant with mixed bits separates the columns in the hash; this is 2**64 over the golden ratio.
_COLUMN_HASH_STEP = 0x9E3779B97F4A7C15
_NAN_BITS = 0x7FF8000000000000


@kernel(threads_per_task=WARP_SIZE)
def gather_rows(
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
    columns: Array,
    positions: Array,
    offset_indices: Array,
    offset_weights: Array,
    effects: Array,
    output: Array,
) -> None:
    """Write the transformed `columns` (m,) of one row to `output` (n, m)."""
    block = RowBlock(values, indices, indptr, row_stride, column_stride, first_row, n_rows, n_columns)
    row = rows[task_index]
    if first_row <= row < first_row + n_rows:
        transform = get_row_transform(row_parameters, lower_limit, row)
        read_columns(block, row - first_row, columns, positions, transform, output[task_index])
        subtract_offsets(offset_indices, offset_weights, effects, row, 0, columns.size, output[task_index])


@kernel(threads_per_task=WARP_SIZE, reorder_sums=True)
def project_rows(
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
    columns: Array,
    positions: Array,
    offset_indices: Array,
    offset_weights: Array,
    effects: Array,
    center: Array,
    loadings: Array,
    buffers: Array,
    scores: Array,
) -> None:
    """Write ``loadings @ (row[columns] - center)`` to `scores` (n, q). A missing value adds nothing."""
    block = RowBlock(values, indices, indptr, row_stride, column_stride, first_row, n_rows, n_columns)
    row, buffer = rows[task_index], buffers[worker_index]
    if not first_row <= row < first_row + n_rows:
        return
    transform = get_row_transform(row_parameters, lower_limit, row)
    read_columns(block, row - first_row, columns, positions, transform, buffer)
    subtract_offsets(offset_indices, offset_weights, effects, row, 0, columns.size, buffer)
    for index in range(get_thread_rank(), columns.size, get_group_size()):
        offset = buffer[uint64(index)] - center[uint64(index)]
        buffer[uint64(index)] = offset if offset == offset else 0.0
    for component in range(loadings.shape[0]):
        total, weights = 0.0, loadings[component]
        for index in range(get_thread_rank(), columns.size, get_group_size()):
            total += weights[uint64(index)] * buffer[uint64(index)]
        total = reduce_sum(total)
        if get_thread_rank() == 0:
            scores[task_index, component] = total


def _weigh_value(
    buffer: Array, index: int, present_weights: Array, missing_weights: Array, column: int
) -> tuple[float, float]:
    """Return what ``buffer[index]``, a value in `column`, adds to the two sums of `sum_weighted_rows`."""
    value = buffer[uint64(index)]
    weight, missing_weight = present_weights[uint64(column)], missing_weights[uint64(column)]
    return (value * weight if value == value else 0.0), (0.0 if value == value else missing_weight)


@kernel(threads_per_task=WARP_SIZE, reorder_sums=True)
def sum_weighted_rows(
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
    tile_width: int,
    weights: Array,
    buffers: Array,
    totals: Array,
) -> None:
    """Write two sums of one tile of one row to `totals` (2, n_tiles, n).

    The first is that of the values present times ``weights[0]``, and the second that of ``weights[1]`` over
    the missing values. `weights` has shape (2, n_columns).
    """
    block = RowBlock(values, indices, indptr, row_stride, column_stride, first_row, n_rows, n_columns)
    tile, position = task_index // rows.size, task_index % rows.size
    row, buffer = rows[position], buffers[worker_index]
    if not first_row <= row < first_row + n_rows:
        return
    transform = get_row_transform(row_parameters, lower_limit, row)
    start, count = locate_row(block, row - first_row)
    stop = min(count, (tile + 1) * tile_width)
    present_weights, missing_weights = weights[0], weights[1]
    total = missing_total = 0.0
    for first in range(tile * tile_width, stop, buffer.size):
        width = min(buffer.size, stop - first)
        read_stored_values(block, start + first * column_stride, width, transform, buffer)
        if indptr.size:
            for index in range(get_thread_rank(), width, get_group_size()):
                terms = _weigh_value(
                    buffer, index, present_weights, missing_weights, indices[start + first + index]
                )
                total, missing_total = total + terms[0], missing_total + terms[1]
        else:
            for index in range(get_thread_rank(), width, get_group_size()):
                terms = _weigh_value(buffer, index, present_weights, missing_weights, first + index)
                total, missing_total = total + terms[0], missing_total + terms[1]
    total, missing_total = reduce_sum(total), reduce_sum(missing_total)
    if get_thread_rank() == 0:
        totals[0, tile, position], totals[1, tile, position] = total, missing_total


@kernel(threads_per_task=WARP_SIZE)
def find_min_positive_values(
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
    tile_width: int,
    column_mask: Array,
    minima: Array,
) -> None:
    """Write the least positive value of one tile of one untransformed row to `minima` (n_tiles, n).

    Only the columns in `column_mask` (n_columns,) are read. The result is infinite if none is positive.
    """
    block = RowBlock(values, indices, indptr, row_stride, column_stride, first_row, n_rows, n_columns)
    tile, position = task_index // rows.size, task_index % rows.size
    row = rows[position]
    if not first_row <= row < first_row + n_rows:
        return
    start, count = locate_row(block, row - first_row)
    first, stop, minimum = tile * tile_width, min(count, (tile + 1) * tile_width), math.inf
    for index in range(first + get_thread_rank(), stop, get_group_size()):
        value = float(values[uint64(start + index * column_stride)])
        column = uint64(indices[uint64(start + index)] if indptr.size else index)
        if 0.0 < value < minimum and column_mask[column]:
            minimum = value
    minimum = reduce_min(minimum)
    if get_thread_rank() == 0:
        minima[tile, position] = minimum


@kernel(threads_per_task=WARP_SIZE)
def summarize_stored_rows(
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
    tile_width: int,
    summaries: Array,
) -> None:
    """Write the fields of `RowSummary` for one tile of one untransformed row to `summaries` (4, n_tiles, n).

    The hash is a sum over the nonzero values, so it does not depend on the storage format. The greatest
    magnitude is written as the bits of a float64, which order as the magnitudes do.
    """
    block = RowBlock(values, indices, indptr, row_stride, column_stride, first_row, n_rows, n_columns)
    tile, position = task_index // rows.size, task_index % rows.size
    row = rows[position]
    if not first_row <= row < first_row + n_rows:
        return
    start, count = locate_row(block, row - first_row)
    first, stop = tile * tile_width, min(count, (tile + 1) * tile_width)
    digest = uint64(0)
    magnitude_bits = missing_count = nonzero_count = int64(0)
    for index in range(first + get_thread_rank(), stop, get_group_size()):
        value = float64(values[uint64(start + index * column_stride)])
        column = uint64(indices[uint64(start + index)] if indptr.size else index)
        is_missing = math.isnan(value)
        bits = uint64(_NAN_BITS) if is_missing else value.view(uint64)
        digest += mix_bits(bits + column * uint64(_COLUMN_HASH_STEP)) if value != 0.0 else uint64(0)
        magnitude_bits = max(magnitude_bits, int64(0) if is_missing else float64(abs(value)).view(int64))
        missing_count += int64(is_missing)
        nonzero_count += int64(abs(value) > 0.0)
    row_hash, magnitude_bits = reduce_sum(int64(digest)), reduce_max(magnitude_bits)
    missing_count, nonzero_count = reduce_sum(missing_count), reduce_sum(nonzero_count)
    if get_thread_rank() == 0:
        summaries[0, tile, position], summaries[1, tile, position] = row_hash, magnitude_bits
        summaries[2, tile, position], summaries[3, tile, position] = missing_count, nonzero_count
