"""Kernel functions that read one row of a `RowBlock` and transform its values.

Indices are cast to uint64 in inner loops, which removes numba's test for a negative index and lets the
loops vectorize.
"""

import math
from typing import Any, NamedTuple

from numpy import float64, int64, uint64

from lsbh_gpu.backends import Array
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, sync_group
from lsbh_gpu.data.storage import RowBlock
from lsbh_gpu.data.transform import CORRECTION_SHIFT, MAX_EXPONENT, MIN_CORRECTION_PSEUDOCOUNT

N_ROW_PARAMETERS = 3
PSEUDOCOUNT, COUNT_UNIT, EXPONENT_SCALE = range(N_ROW_PARAMETERS)

_LOG_TWO = math.log(2.0)
# The bits of sqrt(1/2). Subtracting them before taking the exponent gives a mantissa in
# [sqrt(1/2), sqrt(2)).
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MANTISSA_BITS = 52
# A binary search for one column of a CSR row costs about as much as scanning this many stored values.
_BINARY_SEARCH_COST = 64
# On a CPU, a vectorized loop transforms this many values in the time that a scalar loop with a mispredicted
# branch takes for one stored value.
_VECTORIZATION_GAIN = 3


class RowTransform(NamedTuple):
    """The transform of one row.

    Attributes
    ----------
    lower_limit : float
        Smaller values are raised to it; minus infinity for no limit.
    pseudocount : float
        The offset times the row's size factor; 0 for no logarithm.
    count_unit : float
        The value of one count; 0 for no bias correction.
    exponent_scale : float
        The natural logarithm of the base of logged input, which is unlogged first; 0 for unlogged input.
    """

    lower_limit: float
    pseudocount: float
    count_unit: float
    exponent_scale: float


def get_row_transform(row_parameters: Array, lower_limit: float, row: int) -> RowTransform:
    """Return the transform of a row. Empty `row_parameters` (n_rows, N_ROW_PARAMETERS) stand for zeros."""
    if not row_parameters.size:
        return RowTransform(lower_limit, 0.0, 0.0, 0.0)
    return RowTransform(lower_limit, row_parameters[row, 0], row_parameters[row, 1], row_parameters[row, 2])


def compute_log1p(x: Any) -> Any:
    """Compute ``log(1 + x)`` for finite ``x >= 0`` or NaN, to within two units in the last place.

    Every pass over a matrix takes this logarithm of each value. Unlike a call to the math library, plain
    arithmetic vectorizes, and rounds identically on the CPU and on CUDA.
    """
    argument = float64(1.0 + x)
    bits = argument.view(int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = int64(bits - (exponent << _MANTISSA_BITS)).view(float64)
    # log(m) = 2 atanh(r), and r * r < 0.03, so the series reaches float64 precision at the tenth term.
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    z = ratio * ratio
    z2 = z * z
    high = (1 / 11 + z * (1 / 13)) + z2 * ((1 / 15 + z * (1 / 17)) + z2 * (1 / 19))
    series = z * ((1 / 3 + z * (1 / 5)) + z2 * ((1 / 7 + z * (1 / 9)) + z2 * high))
    rounding_error = (x - (argument - 1.0)) / argument
    return exponent * _LOG_TWO + (2.0 * ratio + (2.0 * ratio * series + rounding_error))


def _apply_lower_limit(value: Any, transform: RowTransform) -> Any:
    """Return a stored value as float64, raised to the lower limit. NaN stays NaN."""
    return transform.lower_limit if value < transform.lower_limit else float64(value)


def _invert_input_logarithm(value: Any, transform: RowTransform) -> Any:
    """Return ``base ** value - 1`` for a non-negative value. NaN stays NaN."""
    exponent = value * transform.exponent_scale
    return math.expm1(MAX_EXPONENT if exponent > MAX_EXPONENT else exponent)


def _apply_logarithm(value: Any, transform: RowTransform) -> Any:
    """Return the logarithm that `Transform` defines, of a non-negative value."""
    pseudocount, unit = transform.pseudocount, transform.count_unit
    logarithm = compute_log1p(value / pseudocount)
    if unit == 0.0:
        return logarithm
    # Delta method: E log(a + x) = log(a + mean) - mean / (2 (a + mean)^2) for a Poisson count x.
    shift = max(pseudocount, MIN_CORRECTION_PSEUDOCOUNT * unit) - CORRECTION_SHIFT * unit
    denominator = (value if value > unit else unit) + shift
    return logarithm + value / (denominator * denominator) * (unit / 2)


def transform_value(value: Any, transform: RowTransform) -> Any:
    """Return one stored value, transformed."""
    limited = _apply_lower_limit(value, transform)
    if transform.exponent_scale > 0.0:
        limited = _invert_input_logarithm(limited, transform)
    return _apply_logarithm(limited, transform) if transform.pseudocount > 0.0 else limited


def _apply_logarithms(buffer: Array, count: int, transform: RowTransform) -> None:
    """Replace this thread's share of the first `count` values by their logarithms, if the row has any."""
    if transform.exponent_scale > 0.0:
        for index in range(get_thread_rank(), count, get_group_size()):
            buffer[uint64(index)] = _invert_input_logarithm(buffer[uint64(index)], transform)
    if transform.pseudocount > 0.0:
        for index in range(get_thread_rank(), count, get_group_size()):
            buffer[uint64(index)] = _apply_logarithm(buffer[uint64(index)], transform)


def locate_row(block: RowBlock, row: int) -> tuple[int, int]:
    """Return the index in ``block.values`` of a local row's first stored value, and their number."""
    if block.indptr.size:
        return int64(block.indptr[row]), int64(block.indptr[row + 1] - block.indptr[row])  # type: ignore[return-value]
    return row * block.row_stride, block.n_columns


def read_stored_values(
    block: RowBlock, start: int, count: int, transform: RowTransform, buffer: Array
) -> None:
    """Write `count` transformed stored values of one row to `buffer`, from index `start` of the block's.

    Each thread writes the elements ``range(get_thread_rank(), count, get_group_size())``.
    """
    values, stride = block.values, block.column_stride
    if stride == 1:
        for index in range(get_thread_rank(), count, get_group_size()):
            buffer[uint64(index)] = _apply_lower_limit(values[uint64(start + index)], transform)
    else:
        for index in range(get_thread_rank(), count, get_group_size()):
            buffer[uint64(index)] = _apply_lower_limit(values[uint64(start + index * stride)], transform)
    _apply_logarithms(buffer, count, transform)


def find_stored_index(indices: Array, start: int, count: int, column: int) -> int:
    """Return the index of a CSR row's last stored value at or before `column`, or of its first."""
    while count > 1:
        half = count // 2
        start += half if indices[uint64(start + half)] <= column else 0
        count -= half
    return start


def _scatter_stored_values(
    block: RowBlock,
    start: int,
    count: int,
    columns: Array,
    positions: Array,
    transform: RowTransform,
    buffer: Array,
) -> None:
    """Write the transformed `columns` of a CSR row to the initialized `buffer`, without a branch per value.

    Values of other columns overwrite ``buffer[0]``, which is then restored. That requires a single thread.
    """
    first_value = buffer[0]
    for index in range(start, start + count):
        position = max(positions[uint64(block.indices[uint64(index)])], 0)
        buffer[uint64(position)] = _apply_lower_limit(block.values[uint64(index)], transform)
    index = find_stored_index(block.indices, start, count, columns[0])
    is_stored = block.indices[index] == columns[0]
    buffer[0] = _apply_lower_limit(block.values[index], transform) if is_stored else first_value
    _apply_logarithms(buffer, columns.size, transform)


def read_columns(
    block: RowBlock, row: int, columns: Array, positions: Array, transform: RowTransform, buffer: Array
) -> None:
    """Write the transformed values of a local row in `columns` (m,) to `buffer` (m,).

    A column of -1 is absent, and reads as NaN. For a CSR block, `positions` (n_columns,) holds each column's
    index in `columns`, or -1.
    """
    start, count = locate_row(block, row)
    sync_group()
    if block.indptr.size:
        for index in range(get_thread_rank(), columns.size, get_group_size()):
            buffer[uint64(index)] = 0.0 if columns[uint64(index)] >= 0 else math.nan
        sync_group()
        if _BINARY_SEARCH_COST * columns.size < count:
            for position in range(get_thread_rank(), columns.size, get_group_size()):
                index = find_stored_index(block.indices, start, count, columns[position])
                if block.indices[index] == columns[position]:
                    buffer[position] = transform_value(block.values[index], transform)
        elif get_group_size() == 1 and columns.size < _VECTORIZATION_GAIN * count:
            _scatter_stored_values(block, start, count, columns, positions, transform, buffer)
        else:
            for index in range(start + get_thread_rank(), start + count, get_group_size()):
                position = positions[uint64(block.indices[uint64(index)])]
                if position >= 0:
                    buffer[uint64(position)] = transform_value(block.values[uint64(index)], transform)
    else:
        for index in range(get_thread_rank(), columns.size, get_group_size()):
            column = columns[uint64(index)]
            value = block.values[uint64(start + max(column, 0) * block.column_stride)]
            buffer[uint64(index)] = _apply_lower_limit(value, transform) if column >= 0 else math.nan
        _apply_logarithms(buffer, columns.size, transform)
    sync_group()
