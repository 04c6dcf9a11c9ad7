"""The result type of the readers, and the validation that is common to all formats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.estimators.validation.text_values import is_missing, parse_number
from lsbh_gpu.io.names import (
    BATCH_COLUMN_PATTERN,
    deduplicate_names,
    find_duplicates,
    find_name,
    normalize_name,
)
from lsbh_gpu.io.parsing.decimals import DecimalDetector

# A judgment: a column with this many distinct numbers is a measurement, in which text such as `>89` is an
# error. With fewer, as in stages 1, 2 and 3a, its values are categories.
MIN_MEASUREMENT_LEVELS = 10


@dataclass(frozen=True, eq=False)
class Dataset:
    """A feature matrix with its sample ids, feature names and sample metadata.

    Attributes
    ----------
    values : ndarray or scipy.sparse.csr_array of shape (n_samples, n_features)
        NaN where missing, never infinite. Sparse for a 10x file or a sparse h5ad file.
    sample_ids, feature_names : list of str
        Unique.
    labels : ndarray of str objects of shape (n_samples,), or None
        As written. None is missing, unless the data were read for a saved model or with `keep_unlabeled`.
    annotations : DataFrame
        The other per-sample columns as text, None where missing, indexed by `sample_ids`.
    notes : tuple of str
        One sentence for each item that was dropped, excluded, renamed or assumed.
    feature_details : tuple of str
        The names of the excluded columns that describe features, such as `Chr` or `Length`.
    decimal : {".", ","} or None
        The decimal mark that the user specified. It applies to labels that do not determine their own.
    has_sample_ids : bool
        False if the file names no samples, so that `sample_ids` are generated row numbers.
    symbols : list of str, or None
        The gene symbol of each feature, empty where it has none. None if the file has no symbols.
    label_column : str or None
        The name of the column that `labels` came from.
    variables : Dataset or None
        With `use_rep`, the `values`, `feature_names` and `symbols` of the genes, for the same samples.
    """

    values: Any
    sample_ids: list[str]
    feature_names: list[str]
    labels: NDArray[np.object_] | None
    annotations: pd.DataFrame
    notes: tuple[str, ...] = ()
    feature_details: tuple[str, ...] = ()
    decimal: str | None = None
    has_sample_ids: bool = True
    symbols: list[str] | None = None
    label_column: str | None = None
    variables: "Dataset | None" = None

    def parse_response(self) -> NDArray[np.float64] | None:
        """Parse the labels as a continuous response.

        Returns
        -------
        ndarray of shape (n_samples,), or None
            NaN where a label is missing. None if there are no labels.

        Raises
        ------
        ValueError
            If a label is not numeric, or the decimal mark is ambiguous.
        """
        if self.labels is None:
            return None
        return self.parse_numbers(self.labels, "A continuous response")

    def parse_numbers(self, cells: Iterable[str | None], description: str) -> NDArray[np.float64]:
        """Parse a column of text, with the decimal mark that it or the user determines.

        Parameters
        ----------
        cells : iterable of str or None
            One cell for each sample.
        description : str
            The subject of an error message.

        Returns
        -------
        ndarray of shape (n_samples,)
            NaN where a cell is missing.
        """
        texts = [cell or "" for cell in cells]
        detector = DecimalDetector()
        detector.add_cells((0, text) for text in texts)
        if self.decimal is not None and not detector.is_determined:
            detector = DecimalDetector(self.decimal)
        detector.reject_ambiguity(description)
        numbers = [parse_number(text, detector.decimal) for text in texts]
        if None in numbers:
            index = numbers.index(None)
            raise ValueError(
                f"{description} must be numeric, but {self.sample_ids[index]!r} has {texts[index]!r}."
            )
        return np.array(numbers)

    def get_annotation(self, name: str, option: str) -> pd.Series:
        """Return one column of `annotations`.

        Parameters
        ----------
        name : str
            Its name. Letter case and punctuation may differ.
        option : str
            The subject of the error message if there is no such column.

        Returns
        -------
        Series of str or None
            Under the name that the file has.
        """
        columns = list(self.annotations)
        if (index := find_name(name, columns)) is None:
            remedy = (
                f"Choose among {format_name_list(columns, limit=30)}"
                if columns
                else "Specify a sample sheet with --labels"
            )
            exception = "" if self.labels is None else ", other than the labels"
            raise ValueError(f"{option}: the samples have no column {name!r}{exception}. {remedy}.")
        return self.annotations.iloc[:, index]

    def parse_covariates(self, names: Sequence[str], option: str = "covariates") -> pd.DataFrame:
        """Convert annotations to covariates for `LSBH.fit`: numbers if all cells are, or else categories.

        Parameters
        ----------
        names : sequence of str
            Columns of `annotations`. The result has exactly these names.
        option : str, default="covariates"
            The subject of error messages.

        Returns
        -------
        DataFrame of shape (n_samples, n_names)

        Raises
        ------
        ValueError
            If a column is absent or has a missing value, or a measurement has a cell that is not a number.
        """
        covariates = {}
        for name in names:
            column = self.get_annotation(name, option)
            if (is_absent := column.isna()).any():
                raise ValueError(
                    f"{option}: {name!r} is missing for {format_count(is_absent.sum(), 'sample')}: "
                    f"{format_name_list(column.index[is_absent])}. Fill in the values, or remove the samples."
                )
            levels = set(column)
            number_count = sum(parse_number(level.replace(",", ".")) is not None for level in levels)
            is_batch = bool(BATCH_COLUMN_PATTERN.fullmatch(normalize_name(name)))
            is_numeric = number_count == len(levels) or (
                not is_batch and number_count >= MIN_MEASUREMENT_LEVELS and 2 * number_count > len(levels)
            )
            numbers = self.parse_numbers(column, f"{option}: {name!r}") if is_numeric else None
            # Batches named 1.1, 1.2 and 1.10 are not measurements.
            is_categorical = numbers is None or (is_batch and np.any(numbers % 1))
            covariates[name] = column.astype("category") if is_categorical else numbers
        return pd.DataFrame(covariates, index=self.annotations.index)

    def get_subjects(self, column: str | None) -> NDArray[np.object_] | None:
        """Return the subject id of each sample.

        Parameters
        ----------
        column : str or None
            One of the `annotation_columns` passed to `read_dataset`.

        Returns
        -------
        ndarray of str objects of shape (n_samples,), or None
            None if `column` is None.
        """
        if column is not None and column not in self.annotations:
            raise ValueError(
                f"--subject-column must name a sample annotation; got {column!r}, which describes features."
            )
        return None if column is None else self.annotations[column].to_numpy()


def build_text_frame(columns: Sequence[tuple[str, Sequence[str]]], index: Sequence[Any]) -> pd.DataFrame:
    """Build a data frame of strings, with None for missing values, from (column name, cells) pairs."""
    names = deduplicate_names([name or "unnamed" for name, _ in columns])
    cells = [_mask_missing_cells(column) for _, column in columns]
    return pd.DataFrame(
        dict(zip(names, cells, strict=True)), index=pd.Index(index, dtype=object), dtype=object
    )


def _mask_missing_cells(cells: Sequence[str]) -> list[str | None]:
    """Replace missing values by None. Beside the symbol of another electrolyte, `Na` is sodium."""
    has_electrolytes = not {"K", "Cl", "Ca", "Mg", "Li"}.isdisjoint(cells)
    return [None if is_missing(cell) and not (has_electrolytes and cell == "Na") else cell for cell in cells]


def drop_samples(data: Dataset, drop_mask: NDArray[np.bool_], reason: str, notes: list[str]) -> Dataset:
    """Drop the samples in `drop_mask` and append a note. `reason` completes "Dropped 3 samples ..."."""
    if not drop_mask.any():
        return data
    if drop_mask.all():
        raise ValueError(f"No sample is left after dropping those {reason}.")
    ids = np.array(data.sample_ids, dtype=object)
    notes.append(
        f"Dropped {format_count(drop_mask.sum(), 'sample')} {reason}: {format_name_list(ids[drop_mask])}."
    )
    retained_indices = np.flatnonzero(~drop_mask)
    return replace(
        data,
        values=data.values[retained_indices],
        sample_ids=ids[retained_indices].tolist(),
        labels=None if data.labels is None else data.labels[retained_indices],
        annotations=data.annotations.iloc[retained_indices],
        variables=data.variables and drop_samples(data.variables, drop_mask, reason, []),
    )


def validate_sample_ids(data: Dataset, file_name: str) -> None:
    """Raise ValueError if the sample ids of `data` are not unique."""
    if duplicates := find_duplicates(data.sample_ids):
        raise ValueError(
            f"{file_name} has sample ids that occur more than once: {format_name_list(duplicates)}. Remove "
            "the copies, or give each replicate a distinct id and put the shared id in another column."
        )


def select_features(data: Dataset, mask: NDArray[np.bool_]) -> Dataset:
    """Retain the features in `mask`."""
    return replace(
        data,
        values=data.values[:, mask] if sparse.issparse(data.values) else data.values.compress(mask, axis=1),
        feature_names=list(compress(data.feature_names, mask)),
        symbols=None if data.symbols is None else list(compress(data.symbols, mask)),
    )


def validate_values(data: Dataset, file_name: str, notes: list[str], *, keep_zeros: bool) -> Dataset:
    """Reject infinite values, and drop all-missing samples and all-missing features.

    All-zero features are dropped too, unless `keep_zeros`.
    """
    is_infinite = _apply_predicate(data.values, np.isinf)
    if count := int(is_infinite.sum()):
        sample, feature = (int(indices[0]) for indices in is_infinite.nonzero())
        raise ValueError(
            f"{file_name} has {format_count(count, 'infinite value')}, the first for sample "
            f"{data.sample_ids[sample]!r} and feature {data.feature_names[feature]!r}. The usual cause is "
            "the logarithm of zero: use log(x + 1), or leave such cells empty."
        )
    is_empty = _apply_predicate(data.values, np.isnan).sum(axis=1) == len(data.feature_names)
    data = drop_samples(data, is_empty, "without any value", notes)
    missing_counts = _apply_predicate(data.values, np.isnan).sum(axis=0)
    is_empty = missing_counts == len(data.sample_ids)
    is_zero = (
        _apply_predicate(data.values, lambda values: values != 0).sum(axis=0) == missing_counts
    ) & ~is_empty
    drop_mask = is_empty if keep_zeros else is_empty | is_zero
    if drop_mask.all():
        raise ValueError(f"Every value in {file_name} is zero or missing.")
    if count := int(missing_counts[~drop_mask].sum()):
        notes.append(f"Found {format_count(count, 'missing value')}.")
    names = np.array(data.feature_names, dtype=object)
    for mask, reason in ((is_empty, "without any value"), (drop_mask & is_zero, "with only zeros")):
        if mask.any():
            notes.append(
                f"Dropped {format_count(mask.sum(), 'feature')} {reason}: {format_name_list(names[mask])}."
            )
    return select_features(data, ~drop_mask) if drop_mask.any() else data


def _apply_predicate(values: Any, predicate: Any) -> Any:
    """Apply an elementwise `predicate`, which must be False at zero, to a dense or CSR matrix."""
    if sparse.issparse(values):
        return sparse.csr_array((predicate(values.data), values.indices, values.indptr), shape=values.shape)
    return predicate(values)
