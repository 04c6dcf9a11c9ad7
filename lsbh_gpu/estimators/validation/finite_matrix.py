"""Validate the dense, finite input of `PRIM` and `SparsePCA`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from lsbh_gpu.backends import costs, is_device_array
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.validation.arrays import check_memory, is_sparse_frame
from lsbh_gpu.estimators.validation.feature_matrix import (
    create_feature_matrix,
    find_first_value,
    prepare_input,
)
from lsbh_gpu.estimators.validation.sample_arguments import get_sample_index


def _validate_dense_array(estimator: Any, X: Any, *, reset: bool, min_samples: int) -> Any:
    """Return `X` as a float32 or float64 array in the memory that holds it, and check its features."""
    if isinstance(X, pd.DataFrame) and is_sparse_frame(X):
        check_memory(2 * 8 * X.size)
        X = X.sparse.to_dense()
    dtypes = [np.float64, np.float32]
    options = {"dtype": dtypes, "ensure_all_finite": False, "ensure_min_samples": min_samples}
    if not is_device_array(X):
        return validate_data(estimator, X, reset=reset, **options)
    if hasattr(X, "tocsr"):
        raise TypeError(f"X must be dense; got {type(X).__name__}. Convert it with X.toarray().")
    # scikit-learn checks the shape and dtype on a host array that takes no memory.
    dtype = X.dtype if X.dtype.kind == "c" else np.float64
    validate_data(estimator, np.broadcast_to(np.zeros((), dtype), X.shape), reset=reset, **options)
    return X if X.dtype in dtypes else X.astype(np.float64)


def validate_finite_matrix(
    estimator: Any,
    X: Any,
    *,
    reset: bool,
    check_axes: bool = True,
    min_samples: int = 1,
    estimate_cost: Callable[[int], costs.JobCost] = costs.estimate_pass_cost,
    working_bytes_per_value: int = 0,
) -> tuple[FeatureMatrix, pd.Index]:
    """Validate a dense matrix of finite values, and select the backend of its job.

    Parameters
    ----------
    estimator : BaseEstimator
        With a `backend` parameter.
    X : array-like of shape (n_samples, n_features)
        On the host or the device.
    reset, check_axes : bool
        As in `prepare_input`.
    min_samples : int, default=1
    estimate_cost : callable, default=one pass
        The job's cost, as a function of the number of values in `X`.
    working_bytes_per_value : int, default=0
        The device memory that the job needs beside `X`, for each value.

    Returns
    -------
    matrix : FeatureMatrix of shape (n_samples, n_features)
    samples : pandas.Index of shape (n_samples,)
    """
    X = prepare_input(estimator, X, reset=reset, check_axes=check_axes)
    values = _validate_dense_array(estimator, X, reset=reset, min_samples=min_samples)
    matrix = create_feature_matrix(
        estimator,
        values,
        is_prediction=not reset,
        cost=estimate_cost(values.size),
        working_bytes=working_bytes_per_value * values.size,
    )
    summary = matrix.summarize_rows()
    is_invalid = (summary.missing_counts > 0) | matrix.backend.xp.isinf(summary.max_magnitudes)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        location, value = find_first_value(estimator, X, matrix, row, lambda values: ~np.isfinite(values))
        raise ValueError(
            f"{location} is {'NaN' if np.isnan(value) else value} (row {row} of X). Impute it, or drop the "
            "sample or the feature."
        )
    return matrix, get_sample_index(X, len(values))
