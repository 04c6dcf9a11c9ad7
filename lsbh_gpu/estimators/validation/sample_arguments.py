"""Validate the arguments that have one value per sample, such as `y` and `subjects`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.validation.alignment import align_rows, locate_ids
from lsbh_gpu.estimators.validation.arrays import (
    convert_array,
    create_row_numbers,
)


def get_sample_index(X: Any, row_count: int, ids: Any = None) -> pd.Index:
    """Return the sample ids of a feature matrix.

    Parameters
    ----------
    X : array-like of shape (row_count, n_features)
    row_count : int
    ids : sequence of length row_count, default=None
        Explicit ids. By default, the index of a data frame `X`, or else row numbers.

    Returns
    -------
    pandas.Index of shape (row_count,)
    """
    # Lazy arrays have neither attribute, so they are not loaded a second time.
    if hasattr(type(X), "columns") or hasattr(type(X), "to_pandas") or isinstance(X, Sequence):
        X = convert_array(X)
    index = X.index if isinstance(X, pd.DataFrame) else create_row_numbers(row_count)
    if ids is None:
        return index
    return pd.Index(align_to_samples("sample_ids", ids if isinstance(ids, pd.Series) else list(ids), index))


def align_to_frame(X: Any, sample_ids: Any, **arguments: Any) -> tuple[Any, ...]:
    """Align `arguments` to the index of a data frame `X`, which `sample_ids` are about to replace.

    An argument that is indexed by `sample_ids` is returned as it is, for `align_to_samples` to align.
    """
    if sample_ids is None or not isinstance(X, pd.DataFrame):
        return tuple(arguments.values())
    samples, aligned = get_sample_index(X, len(X), sample_ids), []
    for name, argument in arguments.items():
        is_indexed = isinstance(argument, pd.Series | pd.DataFrame)
        if is_indexed and (
            argument.index.equals(X.index) or (locate_ids(argument.index, samples)[0] < 0).all()
        ):
            argument = align_to_samples(name, argument, X.index)
        aligned.append(argument)
    return tuple(aligned)


def align_to_samples(name: str, column: Any, samples: pd.Index, *, keep_numeric: bool = False) -> HostArray:
    """Return `column` as one object for each of `samples`, aligned by `align_rows`.

    With `keep_numeric`, a column with a numeric NumPy dtype keeps it, which is faster.
    """
    aligned = align_rows(name, convert_array(column, name), samples)
    dtype = getattr(aligned, "dtype", None)
    is_kept = keep_numeric and isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    values = np.asarray(aligned, dtype=dtype if is_kept else object)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.shape != (len(samples),):
        raise ValueError(
            f"{name} must have one entry for each of the {len(samples)} samples, the rows of X, but its "
            f"shape is {values.shape}. If the samples are X's columns, transpose X."
        )
    return values


def encode_subjects(subjects: Any, samples: pd.Index) -> HostArray:
    """Encode subject ids as integers. Each sample without an id is a separate subject.

    Parameters
    ----------
    subjects : array-like of shape (n_samples,)
    samples : pandas.Index of shape (n_samples,)
        The index of `X`, to which a series is aligned.

    Returns
    -------
    ndarray of int of shape (n_samples,)
    """
    codes = pd.factorize(align_to_samples("subjects", subjects, samples, keep_numeric=True))[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
