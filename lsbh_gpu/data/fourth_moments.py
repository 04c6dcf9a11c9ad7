"""The kernels of `FeatureMatrix.compute_kurtoses`."""

from numpy import uint64

from lsbh_gpu.backends import BLOCK_SIZE, WARP_SIZE, Array, kernel
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, sync_group
from lsbh_gpu.data.row_access import get_row_transform, locate_row, read_stored_values
from lsbh_gpu.data.storage import RowBlock


def _accumulate_fourth_powers(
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
    segment_rows: int,
    means: Array,
    inverse_stds: Array,
    buffers: Array,
    sums: Array,
) -> None:
    """Add the fourth powers of the z-scores in one segment of `rows` and one tile to `sums` (segments, p).

    Zeros and missing values are skipped. A tile is as wide as a row of `buffers`; a CSR block has one tile.
    """
    block = RowBlock(values, indices, indptr, row_stride, column_stride, first_row, n_rows, n_columns)
    buffer = buffers[worker_index]
    n_tiles = (n_columns + buffer.size - 1) // buffer.size
    segment, first = task_index // n_tiles, task_index % n_tiles * buffer.size
    segment_sums = sums[segment]
    for position in range(segment * segment_rows, min((segment + 1) * segment_rows, rows.size)):
        row = rows[position]
        if not first_row <= row < first_row + n_rows:
            continue
        transform = get_row_transform(row_parameters, lower_limit, row)
        start, count = locate_row(block, row - first_row)
        start, count = start + first * column_stride, min(buffer.size, count - first)
        read_stored_values(block, start, count, transform, buffer)
        # In a CSR block, a column belongs to different threads in different rows.
        sync_group()
        for index in range(get_thread_rank(), count, get_group_size()):
            column = uint64(indices[uint64(start + index)]) if indptr.size else uint64(first + index)
            value = buffer[uint64(index)]
            z_score = (value - means[column]) * inverse_stds[column] if abs(value) > 0.0 else 0.0
            segment_sums[column] += (z_score * z_score) * (z_score * z_score)


DENSE_KERNEL = kernel(threads_per_task=WARP_SIZE)(_accumulate_fourth_powers)
CSR_KERNEL = kernel(threads_per_task=BLOCK_SIZE)(_accumulate_fourth_powers)
