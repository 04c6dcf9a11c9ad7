"""Row blocks of a dense or CSR matrix, in the flat layout that the kernels read."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lsbh_gpu.backends import Array, Backend


class RowBlock(NamedTuple):
    """Consecutive rows of a matrix on the backend's device.

    Attributes
    ----------
    values : array of shape (n_values,)
        The stored values, float32 or float64.
    indices, indptr : arrays of shape (n_values,) and (n_rows + 1,)
        The CSR structure. Both are empty for a dense block.
    row_stride, column_stride : int
        The distance in `values` between neighboring elements of a dense block.
    first_row, n_rows, n_columns : int
        The index of the block's first row in the whole matrix, and the block's shape.
    """

    values: Array
    indices: Array
    indptr: Array
    row_stride: int
    column_stride: int
    first_row: int
    n_rows: int
    n_columns: int


BlockLoader = Callable[[], RowBlock]
"""A function that returns a resident block, or transfers one to the device."""


def is_csr(X: Any) -> bool:
    """Return whether `X` is a SciPy or CuPy CSR matrix, as opposed to a dense array."""
    return getattr(X, "format", None) == "csr"


def count_stored_bytes(X: Any) -> int:
    """Return the memory of a dense array or of a CSR matrix's three arrays."""
    return int(X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if is_csr(X) else X.nbytes)


def _make_read_only(array: Array) -> Array:
    """Return a read-only view of a host array, so that one compiled signature serves all input."""
    if isinstance(array, np.ndarray):
        array = array.view(np.ndarray)
        array.flags.writeable = False
    return array


def _flatten_dense(backend: Backend, X: Array) -> tuple[Array, int, int]:
    """Return the values of `X` as one axis, with the row and column strides. Neither layout is copied."""
    n_rows, n_columns = X.shape
    if X.flags.f_contiguous and not X.flags.c_contiguous:
        return backend.to_device(X.T).reshape(-1), 1, n_rows
    if backend.xp is np and isinstance(X, np.ndarray) and X.flags.aligned and not X.flags.c_contiguous:
        row_stride, column_stride = (stride // X.itemsize for stride in X.strides)
        if min(row_stride, column_stride) >= 0:
            span = (n_rows - 1) * row_stride + (n_columns - 1) * column_stride + 1
            return as_strided(X, (span,), (X.itemsize,)), row_stride, column_stride
    return backend.to_device(X).reshape(-1), n_columns, 1


def create_csr_block(
    backend: Backend, values: Array, indices: Array, indptr: Array, first_row: int, n_columns: int
) -> RowBlock:
    """Create the block with these CSR arrays, which may be on the host or the device."""
    arrays = [_make_read_only(backend.to_device(array)) for array in (values, indices, indptr)]
    return RowBlock(arrays[0], arrays[1], arrays[2], 0, 1, first_row, len(indptr) - 1, n_columns)


def create_block(backend: Backend, X: Any, first_row: int = 0) -> RowBlock:
    """Create the block that holds all of `X`, transferring `X` only if it is on another device."""
    if is_csr(X):
        return create_csr_block(backend, X.data, X.indices, X.indptr, first_row, int(X.shape[1]))
    values, row_stride, column_stride = _flatten_dense(backend, X)
    empty = _make_read_only(backend.xp.empty(0, np.int32))
    return RowBlock(_make_read_only(values), empty, empty, row_stride, column_stride, first_row, *X.shape)


def _load_rows(backend: Backend, X: Any, start: int, stop: int) -> RowBlock:
    """Create the block of rows `start` to `stop` of `X`."""
    return create_block(backend, X[start:stop], start)


def create_block_loaders(backend: Backend, X: Any, max_block_bytes: int | None) -> tuple[BlockLoader, ...]:
    """Divide `X` into row blocks.

    Parameters
    ----------
    backend : Backend
    X : array or CSR matrix of shape (n_samples, n_features)
    max_block_bytes : int or None
        The approximate size of a block. A larger `X` stays where it is, and each pass transfers one block
        at a time. None makes one resident block.

    Returns
    -------
    tuple of BlockLoader
    """
    n_rows, n_bytes = int(X.shape[0]), count_stored_bytes(X)
    if max_block_bytes is None or n_bytes <= max_block_bytes:
        block = create_block(backend, X)
        return (lambda: block,)
    step = max(1, n_rows * max_block_bytes // n_bytes)
    return tuple(partial(_load_rows, backend, X, start, start + step) for start in range(0, n_rows, step))
