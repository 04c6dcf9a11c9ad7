"""Validate the feature matrix `X`, with errors that name the offending sample or feature."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from lsbh_gpu.backends import Backend, HostArray, is_device_array, select_backend, to_host
from lsbh_gpu.backends.costs import JobCost, estimate_pass_cost
from lsbh_gpu.backends.selection import get_cuda_error
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.storage import count_stored_bytes, is_csr
from lsbh_gpu.estimators.validation.alignment import align_rows
from lsbh_gpu.estimators.validation.arrays import (
    check_memory,
    convert_array,
    convert_column_names_to_str,
    convert_frame_columns,
    create_row_numbers,
    is_sparse_frame,
)
from lsbh_gpu.estimators.validation.identifiers import is_transposed
from lsbh_gpu.estimators.validation.sample_arguments import get_sample_index

# A judgment: well above the largest single-cell cohorts, so that a larger shape indicates a wrong input.
MAX_SAMPLES = 20_000_000
# A judgment: about five times the probes of a methylation array, the widest input in common use.
MAX_FEATURES = 5_000_000
# Stays within single precision, whose maximum is 3e38, with room for sums over samples.
MAX_ABSOLUTE_VALUE = 1e30
# Half of float32 input, which bounds the extra memory of a fit to large data.
_WORKING_BYTES_PER_VALUE = 2
_DTYPES = np.float64, np.float32

CostEstimator = Callable[[int, int, int], JobCost]
"""A function of the numbers of samples, features and stored values."""


def get_feature_names(estimator: BaseEstimator) -> tuple[str, ...]:
    """Return the feature names that `estimator` was fitted to; x0, x1, ... if there were none."""
    if hasattr(estimator, "feature_names_in_"):
        return tuple(estimator.feature_names_in_)
    return _number_features(estimator.n_features_in_)


@lru_cache(maxsize=1)
def _number_features(feature_count: int) -> tuple[str, ...]:
    """Return the names x0, x1, ..., which take a tenth of a second to format for a methylation array."""
    return tuple([f"x{column}" for column in range(feature_count)])


def check_size(shape: tuple[int, ...], byte_count: int) -> None:
    """Raise an error if `shape` exceeds the limits, or `byte_count` more bytes do not fit in memory."""
    for size, max_size, axis_name in zip(
        shape, (MAX_SAMPLES, MAX_FEATURES), ("samples", "features"), strict=False
    ):
        if size > max_size:
            raise ValueError(f"X has {size:,} {axis_name}, and the limit is {max_size:,}. Use a subset.")
    check_memory(byte_count)


def _list_names(axis: pd.Index) -> list[str]:
    """List the names in the first level of `axis`; none if they are not strings."""
    level = axis.get_level_values(0)
    if level.inferred_type not in ("string", "mixed", "mixed-integer", "categorical"):
        return []
    return list(map(str, level.tolist()))


def check_orientation(index: pd.Index, columns: pd.Index) -> None:
    """Raise `ValueError` if the names show that the features are in `index` and the samples in `columns`."""
    if len(columns) > 1 and is_transposed(_list_names(index), _list_names(columns)):
        raise ValueError(
            f"X must have samples in rows, but its rows {index[:3].tolist()} and columns "
            f"{columns[:3].tolist()} look like features and samples. Transpose it with X.T. If the rows are "
            "the items to analyze, pass X.to_numpy()."
        )


def _check_column_order(estimator: BaseEstimator, X: pd.DataFrame) -> None:
    """Raise `ValueError` if numbered columns are permuted. scikit-learn compares only names on both sides."""
    fitted_names = getattr(estimator, "feature_names_in_", None)
    if (fitted_names is not None) == (X.columns.inferred_type == "string"):
        return
    names = list(X.columns if fitted_names is None else fitted_names)
    for prefix in "", "x":
        numbered = [f"{prefix}{column}" for column in range(len(names))]
        if names != numbered and set(names) == set(numbered):
            raise ValueError(
                f"X must have its columns in the same order as in fit; got {X.columns[:5].tolist()} for "
                f"{(numbered if fitted_names is None else names)[:5]}. Reorder the columns."
            )


def prepare_input(estimator: BaseEstimator, X: Any, *, reset: bool, check_axes: bool = True) -> Any:
    """Convert `X` of any array type to one that scikit-learn's `validate_data` reads correctly.

    With `reset` and `check_axes`, reject a data frame that has features in rows. Without `reset`, reject one
    whose numbered columns are in another order than `estimator` was fitted to.
    """
    X = convert_column_names_to_str(X)
    if isinstance(X, pd.DataFrame):
        if not reset:
            _check_column_order(estimator, X)
        elif check_axes:
            check_orientation(X.index, X.columns)
        return convert_frame_columns(X)
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        raise ValueError(f"X must hold real numbers; got dtype {X.dtype}. Code the values as numbers.")
    if isinstance(X, np.ndarray) and X.dtype == object:
        return np.where(pd.isna(X), np.nan, X)
    return X


def _convert_host_matrix(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """Convert `X` to a float32 or float64 array or canonical CSR matrix, copying only if it is neither."""
    if isinstance(X, np.ndarray | pd.DataFrame) or sparse.issparse(X):
        density = X.sparse.density if isinstance(X, pd.DataFrame) and is_sparse_frame(X) else 1
        is_usable_as_is = getattr(X, "format", "csr") == "csr" and _has_float_dtype(X)
        value_count = int(density * (X.nnz if sparse.issparse(X) else X.size))
        check_size(X.shape, value_count * (_WORKING_BYTES_PER_VALUE + (0 if is_usable_as_is else 8)))
    matrix = validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=list(_DTYPES), ensure_all_finite=False
    )
    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix, copy=not matrix.has_canonical_format)
        matrix.sum_duplicates()
    return matrix


def _has_float_dtype(X: Any) -> bool:
    """Return whether all values of an array, sparse matrix or data frame have one of `_DTYPES`."""
    dtypes = set(X.dtypes) if isinstance(X, pd.DataFrame) else {X.dtype}
    return len(dtypes) == 1 and dtypes.pop() in _DTYPES


def _convert_device_matrix(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """Convert a CuPy array or sparse matrix as `_convert_host_matrix` does, on the device."""
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        raise ValueError(
            "X must be a 2D array of real numbers with at least 1 sample and 1 feature; got "
            f"shape {X.shape} and dtype {X.dtype}."
        )
    check_size(X.shape, 0)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    matrix = X.tocsr() if hasattr(X, "tocsr") else X
    if not _has_float_dtype(matrix):
        matrix = matrix.astype(np.float64)
    if is_csr(matrix) and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def find_first_value(
    estimator: BaseEstimator,
    X: Any,
    matrix: FeatureMatrix,
    row: int,
    predicate: Callable[[HostArray], HostArray],
) -> tuple[str, float]:
    """Return the feature and sample, as text, and the value of the first match of `predicate` in `row`."""
    values = to_host(matrix.gather_block(np.array([row])))[0]
    column, samples = int(predicate(values).argmax()), get_sample_index(X, matrix.shape[0])
    return f"Feature {get_feature_names(estimator)[column]!r} of sample {samples[row]}", values[column]


def _check_magnitudes(estimator: BaseEstimator, X: Any, matrix: FeatureMatrix) -> None:
    """Raise `ValueError` for the first value of `matrix`, which wraps `X`, beyond `MAX_ABSOLUTE_VALUE`."""
    is_beyond_limit = matrix.summarize_rows().max_magnitudes > MAX_ABSOLUTE_VALUE
    if not is_beyond_limit.any():
        return
    location, value = find_first_value(
        estimator, X, matrix, int(is_beyond_limit.argmax()), lambda values: abs(values) > MAX_ABSOLUTE_VALUE
    )
    explanation = (
        "an infinite value; the usual cause is the logarithm of zero, so use log(x + 1) or NaN"
        if np.isinf(value)
        else f"beyond the limit of {MAX_ABSOLUTE_VALUE:g}; rescale the feature, or use NaN for missing values"
    )
    raise ValueError(f"{location} is {value:g}, {explanation}.")


def _record_feature_names(estimator: BaseEstimator, names: Sequence[str] | None) -> None:
    """Set `feature_names_in_` to `names`, unless that is None."""
    if names is None:
        return
    if not len(names) == len(set(names)) == estimator.n_features_in_:
        raise ValueError(
            f"feature_names must be {estimator.n_features_in_} different names, one for each column; got "
            f"{len(names)} names, {len(set(names))} of them distinct."
        )
    estimator.feature_names_in_ = np.array([str(name) for name in names], dtype=object)


def get_requested_backend(estimator: BaseEstimator, *, is_prediction: bool) -> str | Backend:
    """Return the `backend` parameter. A model that was fitted with "cuda" also predicts without a GPU."""
    requested = getattr(estimator, "backend", "auto")
    return "numpy" if is_prediction and requested == "cuda" and get_cuda_error() else requested


def create_feature_matrix(
    estimator: BaseEstimator, values: Any, *, is_prediction: bool, cost: JobCost, working_bytes: int
) -> FeatureMatrix:
    """Put validated `values` on the backend that `select_backend` chooses for a job of `estimator`."""
    backend, max_block_bytes = select_backend(
        get_requested_backend(estimator, is_prediction=is_prediction),
        None if is_prediction else getattr(estimator, "executor", None),
        cost=cost,
        input_bytes=count_stored_bytes(values),
        working_bytes=working_bytes,
        is_on_device=is_device_array(values),
    )
    values = to_host(values) if backend.name == "numpy" else values
    return FeatureMatrix(backend, values, max_block_bytes=max_block_bytes)


def validate_feature_matrix(
    estimator: BaseEstimator,
    X: Any,
    *,
    reset: bool,
    names: Sequence[str] | None = None,
    estimate_cost: CostEstimator | None = None,
) -> FeatureMatrix:
    """Validate a feature matrix, and put it on the backend that suits the job. NaN is allowed.

    Parameters
    ----------
    estimator : BaseEstimator
        Its parameters `backend` and `executor`, if it has them, select the backend.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        A `FeatureMatrix` has been validated, and keeps its backend.
    reset : bool
        Whether to record the features on `estimator`, instead of comparing them with those of its fit.
    names : sequence of str of length n_features, default=None
        The column names, for an `X` that has none.
    estimate_cost : callable, default=None
        Maps the numbers of samples, features and stored values to a `JobCost`. By default, one pass over `X`.

    Returns
    -------
    FeatureMatrix of shape (n_samples, n_features)
    """
    if isinstance(X, FeatureMatrix):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        _record_feature_names(estimator, names)
        return X
    X = prepare_input(estimator, X, reset=reset, check_axes=names is None)
    values = (_convert_device_matrix if is_device_array(X) else _convert_host_matrix)(estimator, X, reset)
    _record_feature_names(estimator, names)
    value_count = int(values.nnz if is_csr(values) else values.size)
    matrix = create_feature_matrix(
        estimator,
        values,
        is_prediction=not reset and estimate_cost is None,
        cost=estimate_cost(values.shape[0], values.shape[1], value_count)
        if estimate_cost
        else estimate_pass_cost(value_count),
        working_bytes=_WORKING_BYTES_PER_VALUE * value_count,
    )
    _check_magnitudes(estimator, X, matrix)
    return matrix


def validate_feature_mask(feature_mask: Any, estimator: BaseEstimator, X: Any) -> HostArray | None:
    """Return `feature_mask` as booleans (n_features,), or None. A series is aligned to the columns of `X`.

    `estimator` must have recorded the features of `X`.
    """
    if feature_mask is None:
        return None
    feature_count = estimator.n_features_in_
    columns = X.columns if isinstance(X, pd.DataFrame) else create_row_numbers(feature_count)
    columns = pd.Index(getattr(estimator, "feature_names_in_", columns))
    feature_mask = convert_array(feature_mask, "feature_mask")
    try:
        feature_mask = align_rows("feature_mask", feature_mask, columns)
    except ValueError as error:
        raise ValueError(
            f"feature_mask must have each of X's columns, such as {columns[:3].tolist()}, once in its index; "
            "got missing or repeated names. Use the same names, or pass an array in the order of the columns."
        ) from error
    mask = np.array(feature_mask)
    if mask.dtype != bool or mask.shape != (feature_count,) or not mask.any():
        raise ValueError(
            f"feature_mask must be {feature_count} booleans, at least one of them True; got dtype "
            f"{mask.dtype}, shape {mask.shape} and {np.count_nonzero(mask)} nonzero values."
        )
    return mask
