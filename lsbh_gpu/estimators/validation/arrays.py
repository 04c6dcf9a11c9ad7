"""Convert the arrays and data frames of other libraries to NumPy, SciPy and pandas."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import psutil
from scipy import sparse

from lsbh_gpu.backends import HostArray, is_device_array, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix

_ROW_NUMBER_NAME = "row number (no index)"


def create_row_numbers(row_count: int) -> pd.Index:
    """Create the index of an input that has none. Unlike a default pandas index, it is never joined on."""
    return pd.RangeIndex(row_count, name=_ROW_NUMBER_NAME)


def is_generated_index(index: pd.Index) -> bool:
    """Return whether `index` came from `create_row_numbers`."""
    return bool(index.name == _ROW_NUMBER_NAME)


def check_memory(byte_count: int) -> None:
    """Raise `MemoryError` if `byte_count` more bytes do not fit in the available memory."""
    if byte_count > (available := psutil.virtual_memory().available):
        raise MemoryError(
            f"The analysis needs about {byte_count / 1e9:.1f} GB in addition to X, and {available / 1e9:.1f} "
            "GB are free. Use fewer features, a sparse matrix or a larger machine."
        )


def _has_method(value: Any, name: str) -> bool:
    """Return whether the type of `value` defines `name`. A data frame's columns do not count."""
    return hasattr(type(value), name)


def _check_loadable(array: Any) -> None:
    """Raise `MemoryError` if a lazy dense `array` and its two working copies do not fit in memory."""
    # A Dask array describes its blocks in `_meta`. The length of a Dask frame or series is itself lazy.
    shape, block = getattr(array, "shape", None), getattr(array, "_meta", None)
    if shape and not (sparse.issparse(block) or isinstance(block, pd.DataFrame | pd.Series)):
        element_count = math.prod(shape)
        check_memory(0 if math.isnan(element_count) else 3 * 8 * element_count)


def _reject_container(value: Any, name: str) -> None:
    """Raise `TypeError` for a path, or for a container of arrays that NumPy would index without end."""
    if isinstance(value, str | bytes | PathLike):
        remedy = "To read a file, use lsbh_gpu.io.read_dataset or pandas."
    elif _has_method(value, "var_names"):
        remedy = "Use lsbh_gpu.find_subgroups(adata), or pass adata.to_df() or adata.X."
    elif isinstance(value, Mapping):
        remedy = "Pass one of its arrays, or convert it to a pandas DataFrame or Series."
    else:
        return
    raise TypeError(f"{name} must be an array or a data frame; got {type(value).__name__}. {remedy}")


def _convert_numpy_array(array: HostArray) -> Any:
    """Convert a structured array to a data frame, masked elements to NaN, and a subclass to `ndarray`."""
    if array.dtype.names is not None:
        columns = {field: _convert_numpy_array(array[field]) for field in array.dtype.names}
        return pd.DataFrame(columns, index=create_row_numbers(len(array)))
    if np.ma.is_masked(array):
        dtype = np.result_type(array.dtype, np.float32) if array.dtype.kind in "biuf" else object
        return np.asarray(np.ma.filled(array.astype(dtype), np.nan))
    return np.asarray(array)


def _convert_polars(value: Any) -> Any:
    """Convert a polars frame or series. Its `to_pandas` would need pyarrow."""
    if _has_method(value, "collect"):
        value = value.collect()
    if not _has_method(value, "get_columns"):
        return value.to_numpy()
    columns = {column.name: column.to_numpy() for column in value.get_columns()}
    return pd.DataFrame(columns, index=create_row_numbers(len(value)))


def _convert_with_to_pandas(value: Any) -> Any:
    """Convert an xarray, Arrow or cuDF object, and mark its index as generated if it had none."""
    if _has_method(value, "dims") and _has_method(value, "dtype"):
        _check_loadable(value)
        value = value.compute()
    converted = value.to_pandas()
    has_index = _has_method(value, "index") and not callable(value.index)
    has_index |= bool(getattr(value, "indexes", None)) and next(iter(value.dims)) in value.indexes
    has_index |= bool(getattr(getattr(value, "schema", None), "pandas_metadata", None))
    return converted if has_index else converted.set_axis(create_row_numbers(len(converted)))


def _convert_sequence(rows: Sequence[Any], name: str) -> Any:
    """Convert a list of series to a data frame, aligned by name. Return any other list as it is."""
    if len(rows) and isinstance(rows[0], pd.Series):
        return pd.DataFrame(list(rows))
    if len(rows) and isinstance(rows[0], np.ma.MaskedArray):
        return _convert_numpy_array(np.ma.stack(rows))
    if len(rows) and (_has_method(rows[0], "var_names") or sparse.issparse(rows[0])):
        raise TypeError(f"{name} must be one matrix; got a list of {type(rows[0]).__name__}. Concatenate it.")
    return rows


def convert_array(value: Any, name: str = "X") -> Any:
    """Load an array or data frame of any library into host memory.

    Parameters
    ----------
    value : array-like
        In memory, on a GPU, lazy (Dask, polars) or on disk (h5py, Zarr, a backed AnnData's matrix).
    name : str, default="X"
        The parameter's name, for error messages.

    Returns
    -------
    ndarray, SciPy sparse matrix, DataFrame, Series or sequence
        Masked elements are NaN. Row and column names are kept.

    Raises
    ------
    TypeError
        If `value` is not an array.
    MemoryError
        If a lazy dense array is too large to load.
    """
    if isinstance(value, pd.DataFrame | pd.Series) or sparse.issparse(value):
        return value
    if isinstance(value, np.ndarray):
        return _convert_numpy_array(value)
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(pd.Index(value).to_flat_index(), create_row_numbers(len(value)))
    _reject_container(value, name)
    if isinstance(value, Sequence):
        return _convert_sequence(value, name)
    library = type(value).__module__.partition(".")[0]
    if library == "polars":
        return _convert_polars(value)
    if library == "cupyx":
        return value.get()
    if _has_method(value, "to_pandas"):
        return _convert_with_to_pandas(value)
    if _has_method(value, "detach"):  # PyTorch
        return value.detach().cpu().numpy()
    if _has_method(value, "to_memory"):  # the sparse matrix of a backed AnnData
        return value.to_memory()
    if _has_method(value, "tocsr"):  # PyData Sparse
        return value.tocsr()
    if _has_method(value, "compute"):  # Dask
        _check_loadable(value)
        return convert_array(value.compute(), name)
    value = to_host(value)
    if not _has_method(value, "__array__"):
        raise TypeError(
            f"{name} must be an array or a data frame; got {type(value).__name__}. Convert it to a list, a "
            "NumPy array or a pandas object."
        )
    _check_loadable(value)
    return _convert_numpy_array(np.asarray(value))


def is_sparse_frame(X: pd.DataFrame) -> bool:
    """Return whether all columns of `X` are sparse and numeric, with zero as their fill value."""
    return X.shape[1] > 0 and all(
        isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf" and dtype.fill_value == 0
        for dtype in X.dtypes
    )


def _convert_column(column: pd.Series) -> HostArray:
    """Convert a nullable, sparse, categorical or object column to float64, with NaN where missing."""
    if column.dtype.kind in "biuf":
        return column.astype(np.float64).to_numpy(np.float64, na_value=np.nan)
    values = column.to_numpy(object, na_value=np.nan)
    if any(isinstance(value, str | bytes) for value in values):
        raise ValueError(f"Feature {column.name!r} holds text. Drop it or code it as numbers.")
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Feature {column.name!r} must hold real numbers; got {type(column.dropna().iloc[0]).__name__} "
            "values. Drop it or code it as numbers."
        ) from error


def convert_frame_columns(X: pd.DataFrame) -> pd.DataFrame:
    """Return `X` with NumPy numbers in every column, or raise `ValueError` for one that is not numeric."""
    is_numeric = np.array([isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes], bool)
    if is_numeric.all() or is_sparse_frame(X):
        return X
    check_memory(3 * 8 * X.size)
    values = np.empty(X.shape, order="F")
    values[:, is_numeric] = X.iloc[:, is_numeric].to_numpy(np.float64)
    for index in np.flatnonzero(~is_numeric):
        values[:, index] = _convert_column(X.iloc[:, index])
    return pd.DataFrame(values, X.index, X.columns, copy=False)


def convert_column_names_to_str(X: Any) -> Any:
    """Apply `convert_array`, and convert column names such as Entrez ids to strings for scikit-learn.

    A CuPy array or sparse matrix stays on the device, and a `FeatureMatrix` is returned as it is.
    """
    if isinstance(X, FeatureMatrix):
        return X
    if _has_method(X, "get") and is_device_array(X) and not _has_method(X, "to_pandas"):
        return X
    X = convert_array(X)
    if isinstance(X, pd.DataFrame) and not X.columns.equals(pd.RangeIndex(X.shape[1])):
        return X if X.columns.inferred_type == "string" else X.set_axis(list(map(str, X.columns)), axis=1)
    return X
