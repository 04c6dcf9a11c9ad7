"""Extraction of the feature matrix from a parsed table, and the handling of its non-numeric cells."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.estimators.validation.text_values import parse_non_detect
from lsbh_gpu.io.layout.missing import impute_non_detects
from lsbh_gpu.io.parsing.table import ParsedTable

# `1,034` is not an integer in a feature whose other values are fractional and all below this, a tenth of it.
MAX_UNGROUPED_VALUE = 100


def extract_measurements(
    table: ParsedTable,
    rows: NDArray[Any],
    columns: NDArray[Any],
    row_names: list[str],
    samples_in: str,
    non_detects: str | float | None,
    notes: list[str],
) -> NDArray[np.float64]:
    """Return the cells of `table` at the sorted `rows` and `columns`, with shape (n_samples, n_features).

    Raises
    ------
    ValueError
        If a cell is text, is a non-detect while `non_detects` is None, or has a number format that
        contradicts the rest of its feature.
    """
    if samples_in == "rows":
        values = table.numbers[np.ix_(rows, columns)]
    else:
        values = np.ascontiguousarray(table.numbers.T[np.ix_(columns, rows)])
    text_rows, text_columns = np.divmod(table.text_indices, len(table.header))
    is_selected = np.isin(text_columns, columns) & np.isin(text_rows, rows)
    if not is_selected.any():
        return values
    indices = (
        np.searchsorted(rows, text_rows[is_selected]),
        np.searchsorted(columns, text_columns[is_selected]),
    )
    samples, features = indices if samples_in == "rows" else indices[::-1]
    flat_indices = table.text_indices[is_selected]
    codes, texts = pd.factorize(table.texts[is_selected])

    def format_location(index: int) -> str:
        """Format the line, column and content of a selected text cell."""
        row, column = divmod(int(flat_indices[index]), len(table.header))
        return (
            f"{table.name}, line {table.line_numbers[row]} ({row_names[row]!r}), column "
            f"{table.header[column]!r}: {texts[codes[index]]!r}"
        )

    if (
        conflict := _find_format_conflict(values, samples, features, codes, texts, table.decimal)
    ) is not None:
        raise ValueError(
            f"{format_location(conflict)} has another number format than the rest of its feature. Use one "
            "decimal mark throughout, and a percent sign in all of a feature's cells or in none."
        )
    non_numeric_indices = np.flatnonzero(table.is_non_numeric.flat[flat_indices])
    if not len(non_numeric_indices):
        return values
    parsed = [parse_non_detect(text, table.decimal) for text in texts]
    is_non_detect = np.array([item is not None for item in parsed])[codes[non_numeric_indices]]
    invalid = non_numeric_indices if non_detects is None else non_numeric_indices[~is_non_detect]
    if len(invalid):
        count_suffix = f" ({len(invalid) - 1:,} more cells are like it)" if len(invalid) > 1 else ""
        remedy = _format_remedy(texts[codes[invalid[0]]], table.decimal)
        raise ValueError(f"{format_location(invalid[0])} is not a number{count_suffix}. {remedy}")
    assert non_detects is not None
    is_above, limits = np.array([item or (False, np.nan) for item in parsed]).T
    for feature, group in pd.Series(non_numeric_indices).groupby(features[non_numeric_indices]):
        cells = group.to_numpy()
        values[samples[cells], feature] = impute_non_detects(
            values[:, feature], is_above[codes[cells]] > 0, limits[codes[cells]], non_detects
        )
    notes.append(
        f"Replaced {format_count(len(non_numeric_indices), 'non-detect')} according to --non-detects "
        f"{non_detects}."
    )
    return values


def _find_format_conflict(
    values: NDArray[np.float64],
    samples: NDArray[Any],
    features: NDArray[Any],
    codes: NDArray[Any],
    texts: NDArray[Any],
    decimal: str,
) -> int | None:
    """Return the index of a percentage among plain numbers, or of a `1,034` among small fractions.

    Text cell `i` is `texts[codes[i]]`, and its value is `values[samples[i], features[i]]`.
    """
    grouped_pattern = re.compile(r"[-+−]?[1-9]\d{0,2}" + (r",\d{3}" if decimal == "." else r"\.\d{3}"))
    is_percentage = np.array([text.endswith("%") for text in texts])
    is_grouped = np.array([bool(grouped_pattern.fullmatch(text)) for text in texts])
    for has_format in (is_percentage, is_grouped):
        cells = np.flatnonzero(has_format[codes] & ~np.isnan(values[samples, features]))
        for feature, group in pd.Series(cells).groupby(features[cells]):
            other_values = np.abs(np.delete(values[:, feature], samples[group.to_numpy()]))
            other_values = other_values[other_values > 0]
            is_small = (
                np.any(other_values % 1)
                and other_values.max() < MAX_UNGROUPED_VALUE
                and len(other_values) > len(group)
            )
            if len(other_values) and (has_format is is_percentage or is_small):
                return int(group.iloc[0])
    return None


def _format_remedy(text: str, decimal: str) -> str:
    """Format the advice for a cell that is not a number."""
    if parse_non_detect(text, decimal) is not None:
        return (
            "It is a non-detect: choose its replacement with --non-detects limit, half-limit, missing or a "
            "number (in Python, non_detects=), or exclude the feature with --annotation-column."
        )
    if re.fullmatch(r"[-+<>]?[\d.,]*\d[.,]\d+", text):
        return (
            f"The decimal mark in use is {decimal!r}. Use one mark throughout, or specify it with --decimal."
        )
    return (
        "Correct it, or declare it with --missing-value; if this is not a feature, name it with "
        "--annotation-column."
    )
