"""Align pandas arguments to the rows of `X` by their index."""

from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.validation.arrays import is_generated_index


def _is_default_index(index: pd.Index) -> bool:
    """Return whether `index` is 0, 1, 2, ..., or several such ranges as `pandas.concat` leaves them."""
    if index.inferred_type != "integer" or index.empty or index.hasnans:
        return False
    values = index.to_numpy(np.int64)
    return bool(values[0] == 0 and np.all((np.diff(values) == 1) | (values[1:] == 0)))


def _convert_to_strings(index: pd.Index) -> pd.Index:
    """Convert ids to strings, so that 14, 14.0 and "14" are equal."""
    return pd.Index(
        [str(value).removesuffix(".0") if isinstance(value, float) else str(value) for value in index],
        dtype=object,
    )


def locate_ids(index: pd.Index, samples: pd.Index) -> tuple[HostArray, HostArray]:
    """Find each of `samples` in `index`.

    Returns
    -------
    rows : ndarray of shape (n_samples,)
        The first row of `index` with the sample's id, or -1.
    is_repeated : ndarray of bool of shape (n_samples,)
        Whether `index` has that id more than once.
    """
    if index.inferred_type != samples.inferred_type or index.inferred_type not in ("integer", "string"):
        index, samples = _convert_to_strings(index), _convert_to_strings(samples)
    first_rows = np.flatnonzero(~index.duplicated())
    rows = np.r_[first_rows, -1][index[first_rows].get_indexer(samples)]
    return rows, np.r_[index.duplicated(keep=False), False][rows]


def _find_id_column(name: str, frame: pd.DataFrame, samples: pd.Index) -> pd.Index | None:
    """Return the column of `frame` that holds most of the ids in `samples`, if one holds over half."""
    columns = [pd.Index(column) for _, column in frame.items() if 2 * column.nunique() > len(samples)]
    rows = [locate_ids(column, samples)[0] for column in columns]
    counts = [np.count_nonzero(column_rows >= 0) for column_rows in rows]
    if 2 * max(counts, default=0) <= len(samples):
        return None
    best = int(np.argmax(counts))
    for column, column_rows, count in zip(columns, rows, counts, strict=True):
        if count == counts[best] and not np.array_equal(column_rows, rows[best]):
            raise ValueError(
                f"The columns {columns[best].name!r} and {column.name!r} of {name} both hold the ids of X's "
                f"index, in different rows. Choose one with {name}.set_index."
            )
    return columns[best]


def _find_rows(name: str, index: pd.Index, samples: pd.Index) -> HostArray | None:
    """Return the row of `index` for each of `samples`, or None where position is the only reading."""
    is_default, samples_are_default = _is_default_index(index), _is_default_index(samples)
    is_same_length = len(index) == len(samples)
    # A default index may have been reset after rows were dropped, so it identifies only a permutation.
    if samples_are_default and (is_default or not is_same_length):
        return None
    rows, is_repeated = locate_ids(index, samples)
    if (rows < 0).any():
        if samples_are_default or (is_default and is_same_length):
            return None
        raise ValueError(
            f"{name} has no entry for the samples {samples[rows < 0][:5].tolist()} of X's index; its own "
            f"index starts with {index[:3].tolist()}. Use the same ids in both, or reset the index of {name} "
            "if it has X's rows in X's order."
        )
    has_repeated_numbers = (is_default or samples_are_default) and is_same_length and not samples.is_unique
    if is_repeated.any() or has_repeated_numbers:
        repeated = samples[is_repeated if is_repeated.any() else samples.duplicated()].unique()[:5].tolist()
        raise ValueError(
            f"The indexes of X and {name} differ and repeat the ids {repeated}, so their rows cannot be "
            f"matched. Give {name} X's rows in X's order, and the same index."
        )
    return rows


def align_rows(name: str, argument: Any, samples: pd.Index) -> Any:
    """Select the row of a pandas `argument` for each sample, by its index.

    Position is used only where one side has no ids: it is not a pandas object, or it has a default index
    that is not a permutation of the other's. A data frame with a default index is joined on the column that
    holds the ids, if it has one.

    Parameters
    ----------
    name : str
        The parameter's name, for error messages.
    argument : object
        Anything but a series or a data frame is returned as it is.
    samples : pandas.Index of shape (n_samples,)
        The index of `X`.

    Returns
    -------
    object
        `argument` in the order of `samples`. The caller checks its length.

    Raises
    ------
    ValueError
        If both sides have ids, and a sample has no row or several.
    """
    if not isinstance(argument, pd.Series | pd.DataFrame) or is_generated_index(samples):
        return argument
    index = argument.index
    if index.equals(samples):
        return argument
    # A sample sheet that was read without `index_col` has integers as its index, even after sorting.
    if isinstance(argument, pd.DataFrame) and index.inferred_type == "integer":
        has_ids = samples.inferred_type != "integer" or (
            not _is_default_index(samples) and (locate_ids(index, samples)[0] < 0).any()
        )
        if has_ids and (id_column := _find_id_column(name, argument, samples)) is not None:
            index = id_column
    if is_generated_index(index):
        return argument
    rows = _find_rows(name, index, samples)
    return argument if rows is None else argument.iloc[rows]
