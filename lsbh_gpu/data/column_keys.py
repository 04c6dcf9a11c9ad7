"""The values of each column in ascending order, each with the group of its row.

A value and its group share one int64 sort key, so that a plain sort serves in place of an argsort, which is
several times slower. The group replaces the lowest `group_bits` of the 52 mantissa bits: float32 values stay
distinct, and float64 values tie if they agree to about 14 digits for 30 groups, or 12 for 1,000.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy import float64, int64

from lsbh_gpu.backends import WARP_SIZE, Array, HostArray, kernel, to_host
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, sync_group
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.row_access import find_stored_index, get_row_transform, locate_row, transform_value
from lsbh_gpu.data.storage import RowBlock
from lsbh_gpu.data.stored_matrix import MAX_CHUNK_ELEMENTS, iterate_chunks

# The bits of a quiet NaN, which exceed those of every number.
NAN_KEY = 0x7FF8000000000000
_PADDING_KEY = np.iinfo(np.int64).max
# A segment of rows is one task, with a cursor for each column. These limits keep the cursors small beside X.
_MIN_SEGMENT_ROWS, _MAX_SEGMENTS = 512, 256


class ColumnKeys(NamedTuple):
    """The sorted keys of some columns, as int64 arrays on the device. Implicit zeros have no key.

    Attributes
    ----------
    columns : array of shape (m,)
        Indices of the columns in the matrix.
    keys : array of shape (n_keys,)
        ``key >> group_bits`` has the order and the sign of the value, and the other bits hold the group.
    starts, counts : arrays of shape (m,)
        The range of `keys` that belongs to each column.
    """

    columns: Array
    keys: Array
    starts: Array
    counts: Array


def _encode_key(value: Any, group: Any, group_bits: int) -> Any:
    """Return the sort key of a float64 `value` in a row of `group`."""
    magnitude = (int64(NAN_KEY) if math.isnan(value) else float64(abs(value)).view(int64)) >> group_bits
    return ((-magnitude if value < 0.0 else magnitude) << group_bits) | group


@kernel(threads_per_task=WARP_SIZE)
def encode_dense_keys(
    task_index: int, worker_index: int, block: Array, groups: Array, group_bits: int, keys: Array
) -> None:
    """Write the keys of one column of `block` (n, m) to a row of `keys` (m, n)."""
    for row in range(get_thread_rank(), block.shape[0], get_group_size()):
        keys[task_index, row] = _encode_key(block[row, task_index], groups[row], group_bits)


@kernel(threads_per_task=WARP_SIZE)
def scatter_csr_keys(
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
    groups: Array,
    group_bits: int,
    first_column: int,
    cursors: Array,
    keys: Array,
) -> None:
    """Write the keys of one segment of `rows` (n,), in the stored columns from `first_column`, to `keys`.

    `cursors` (n_segments, m) holds the next index in `keys` of each column, or -1 to skip it. If `keys` is
    empty, the cursors only advance, which counts the stored values.
    """
    block = RowBlock(values, indices, indptr, row_stride, column_stride, first_row, n_rows, n_columns)
    segment_cursors = cursors[task_index]
    for position in range(task_index * segment_rows, min((task_index + 1) * segment_rows, rows.size)):
        row = rows[position] - first_row
        if not 0 <= row < n_rows:
            continue
        start, count = locate_row(block, row)
        transform = get_row_transform(row_parameters, lower_limit, row + first_row)
        first = find_stored_index(indices, start, count, first_column)
        for index in range(first + get_thread_rank(), start + count, get_group_size()):
            column = indices[index] - first_column
            if column >= segment_cursors.size:
                break
            if column >= 0 and segment_cursors[column] >= 0:
                if keys.size:
                    value = transform_value(values[index], transform)
                    keys[segment_cursors[column]] = _encode_key(value, groups[position], group_bits)
                segment_cursors[column] += 1
        sync_group()


def _iterate_dense_keys(X: FeatureMatrix, groups: Array, group_bits: int) -> Iterator[ColumnKeys]:
    """Yield the keys of all values of `X`, from gathered blocks."""
    xp, (n_rows, n_columns) = X.backend.xp, X.shape
    for chunk in iterate_chunks(n_columns, n_rows):
        columns = xp.arange(chunk.start, chunk.stop)
        block, keys = X.gather_block(None, columns), xp.empty((len(columns), n_rows), np.int64)
        X.backend.launch(encode_dense_keys, len(columns), block, groups, group_bits, keys)
        keys.sort(axis=1)
        starts, counts = xp.arange(len(columns)) * n_rows, xp.full(len(columns), n_rows, np.int64)
        yield ColumnKeys(columns, keys.reshape(-1), starts, counts)


def _round_up_widths(counts: HostArray) -> HostArray:
    """Round `counts` (m,) up to two significant bits, so that few sorts serve all columns."""
    steps = 2 ** np.maximum(np.frexp(counts)[1].astype(np.int64) - 2, 0)
    return np.maximum(-(-counts // steps) * steps, 1)


def _iterate_csr_keys(X: FeatureMatrix, groups: Array, group_bits: int) -> Iterator[ColumnKeys]:
    """Yield the keys of the stored values of `X`. Columns of similar length are padded and sorted at once."""
    backend, xp, rows = X.backend, X.backend.xp, X._map_rows(None)
    segment_rows = max(_MIN_SEGMENT_ROWS, -(-len(rows) // _MAX_SEGMENTS))
    n_segments, arguments = -(-len(rows) // segment_rows), (rows, segment_rows, groups, group_bits)
    segment_counts = xp.zeros((n_segments, X._stored_shape[1]), np.int64)
    X._launch_on_blocks(scatter_csr_keys, n_segments, *arguments, 0, segment_counts, xp.empty(0, np.int64))
    stored_counts, stored_columns = to_host(segment_counts.sum(axis=0)), to_host(X._map_columns(None))
    all_columns = np.argsort(stored_columns)
    chunk_ids = stored_counts[stored_columns[all_columns]].cumsum() // MAX_CHUNK_ELEMENTS
    for columns in np.split(all_columns, np.flatnonzero(np.diff(chunk_ids)) + 1):
        columns = columns[np.argsort(stored_counts[stored_columns[columns]])]
        stored = stored_columns[columns]
        widths, first_column = _round_up_widths(stored_counts[stored]), int(stored.min())
        starts = widths.cumsum() - widths
        layout = backend.to_device(np.array([columns, stored, starts, stored_counts[stored]]), np.int64)
        counts = segment_counts[:, layout[1]]
        cursors = xp.full((n_segments, int(stored.max()) + 1 - first_column), -1, np.int64)
        cursors[:, layout[1] - first_column] = layout[2] + counts.cumsum(axis=0) - counts
        keys = xp.full(int(widths.sum()), _PADDING_KEY, np.int64)
        X._launch_on_blocks(scatter_csr_keys, n_segments, *arguments, first_column, cursors, keys)
        for width, first, count in np.transpose(np.unique(widths, True, return_counts=True)).tolist():
            keys[int(starts[first]) : int(starts[first]) + count * width].reshape(count, width).sort(axis=1)
        yield ColumnKeys(layout[0], keys, layout[2], layout[3])


def iterate_column_keys(X: FeatureMatrix, groups: HostArray, group_bits: int) -> Iterator[ColumnKeys]:
    """Yield the sorted keys of all columns of `X`, in chunks of bounded size.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        Without absent columns.
    groups : ndarray of shape (n_samples,)
        Integers from 0, below ``2 ** group_bits``.
    group_bits : int

    Yields
    ------
    ColumnKeys
    """
    iterate_keys = _iterate_csr_keys if X.is_sparse and not X.is_adjusted else _iterate_dense_keys
    return iterate_keys(X, X.backend.to_device(groups, np.int64), group_bits)
