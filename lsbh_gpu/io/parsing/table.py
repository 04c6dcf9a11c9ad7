"""The parsed cells of a table, before its orientation and the roles of its columns are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsbh_gpu.estimators.validation.text_values import format_cell, is_number_like

# A feature has few distinct placeholders for numbers (`low`, `failed`); free text has many.
MAX_PLACEHOLDER_COUNT = 3
# Coded annotations, such as stages 1 to 4 beside `3a`, have fewer distinct integers than this.
MIN_DISTINCT_MEASUREMENTS = 5


@dataclass(frozen=True)
class ParsedTable:
    """The cells of a table of unknown orientation, as a numeric matrix with sparse text.

    Attributes
    ----------
    name : str
        The file name, for messages.
    header : list of str
        The n_columns column names.
    line_numbers : ndarray of int of shape (n_rows,)
        The line of each row in the file.
    numbers : ndarray of shape (n_rows, n_columns)
        NaN where a cell is missing or non-numeric.
    is_non_numeric : ndarray of bool of shape (n_rows, n_columns)
        Whether a cell is neither a number nor missing.
    text_indices, texts : ndarray of shape (n_texts,)
        The ascending flat indices and the text of the cells that `numbers` cannot reproduce.
    decimal : {".", ","}, default="."
        The decimal mark.
    annotation_row_count : int, default=0
        The number of leading rows that annotate the columns.
    """

    name: str
    header: list[str]
    line_numbers: NDArray[np.int64]
    numbers: NDArray[np.float64]
    is_non_numeric: NDArray[np.bool_]
    text_indices: NDArray[np.int64]
    texts: NDArray[np.object_]
    decimal: str = "."
    annotation_row_count: int = 0

    def get_column(self, column: int) -> list[str]:
        """Return the cells of the column at index `column` as text."""
        return self.get_texts(np.arange(len(self.line_numbers)) * len(self.header) + column)

    def get_row(self, row: int) -> list[str]:
        """Return the cells of the row at index `row` as text."""
        return self.get_texts(row * len(self.header) + np.arange(len(self.header)))

    def get_texts(self, flat_indices: NDArray[Any]) -> list[str]:
        """Return the cells at `flat_indices` as text."""
        cells = np.empty(len(flat_indices), dtype=object)
        offsets = np.searchsorted(self.text_indices, flat_indices)
        has_text = np.append(self.text_indices, -1)[offsets] == flat_indices
        cells[has_text] = self.texts[offsets[has_text]]
        cells[~has_text] = [
            format_cell(number) for number in self.numbers.flat[flat_indices[~has_text]].tolist()
        ]
        return cells.tolist()

    def find_text_columns(self) -> NDArray[np.bool_]:
        """Flag the non-numeric columns, as opposed to measurements with placeholders. Shape: (n_columns,)."""
        is_non_numeric, numbers = (
            self.is_non_numeric[self.annotation_row_count :],
            self.numbers[self.annotation_row_count :],
        )
        non_numeric_counts = is_non_numeric.sum(axis=0)
        is_text = (non_numeric_counts > 0) & (non_numeric_counts >= (~np.isnan(numbers)).sum(axis=0))
        for column in np.flatnonzero(is_text).tolist():
            rows = self.annotation_row_count + np.flatnonzero(is_non_numeric[:, column])[:100]
            texts = self.get_texts(rows * len(self.header) + column)
            is_text[column] = not is_measurement(texts, numbers[:, column])
        return is_text


def is_measurement(texts: list[str], numbers: NDArray[np.float64]) -> bool:
    """Return whether a row or column is a feature although most of its cells are non-numeric `texts`."""
    distinct_numbers = np.unique(numbers[~np.isnan(numbers)])
    other_texts = [text for text in texts if not is_number_like(text)]
    if not len(distinct_numbers):
        # `<50` beside `>=50`, or `ND` beside `T2D`, are categories.
        return not other_texts and not any(text[0] in ">≥" for text in texts)
    is_continuous = bool(np.any(distinct_numbers % 1)) and len(distinct_numbers) > 1
    is_varied = is_continuous or len(distinct_numbers) >= MIN_DISTINCT_MEASUREMENTS
    return 2 * len(other_texts) <= len(texts) or (
        is_varied and len(set(other_texts)) <= MAX_PLACEHOLDER_COUNT
    )
