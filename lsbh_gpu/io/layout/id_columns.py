"""Detection of the columns that identify the rows of a table."""

import re

import numpy as np
from numpy.typing import NDArray

from lsbh_gpu.io.layout.numeric_ids import format_ambiguous_id_error, has_id_blocks, is_date
from lsbh_gpu.io.layout.roles_by_content import is_record_number, is_serial
from lsbh_gpu.io.layout.roles_by_name import SUBJECT_ID_COLUMN_PATTERN
from lsbh_gpu.io.names import (
    FEATURE_COLUMN_PATTERN,
    SAMPLE_COLUMN_PATTERN,
    find_name,
    find_names,
    is_id_column_name,
    normalize_name,
)
from lsbh_gpu.io.parsing.table import ParsedTable
from lsbh_gpu.io.read_options import ReadOptions

# A judgment: a measurement varies by more than this fraction of its minimum, and a run of long ids by less.
MAX_ID_RELATIVE_RANGE = 0.1
_MEASUREMENT_NAME_PATTERN = re.compile(
    r".*([ _.(\[]([mµunpk]?g|[mµud]l|[mµunc]m|ms|kcal|iu)[)\]]?|/[mµud]?l[)\]]?"
    "|weight|counts?|area|intensity)",
    re.IGNORECASE,
)


def is_integer_valued(values: NDArray[np.float64]) -> bool:
    """Return whether all `values` other than NaN are integers."""
    return bool(np.all(np.isnan(values) | (values == np.round(values))))


def is_counter(values: NDArray[np.float64]) -> bool:
    """Return whether `values` are row numbers, counted from 0 or 1."""
    values = values[~np.isnan(values)]
    return len(values) > 2 and values[0] in (0, 1) and bool(np.all(np.diff(values) == 1))


def find_id_columns(table: ParsedTable, is_text: NDArray[np.bool_], options: ReadOptions) -> list[int]:
    """Return the indices of the columns that identify rows, with the best source of ids first."""
    is_protected = options.find_protected(table.header)
    requested_indices = find_names(options.requested_columns, table.header)
    first_index = next(
        (index for index, name in enumerate(table.header) if name or any(table.get_column(index))), 0
    )
    ranks = {}
    for index, name in enumerate(table.header):
        has_id_name = is_id_column_name(name) or (index <= first_index + 1 and is_subject_column_name(name))
        if (
            is_protected[index]
            or not (has_id_name or index <= first_index + 1)
            or _is_declared_non_id(table, index, options)
        ):
            continue
        cells = [cell for cell in table.get_column(index)[table.annotation_row_count :] if cell]
        distinct_fraction = len(set(cells)) / max(1, len(table.line_numbers) - table.annotation_row_count)
        is_unique = len(set(cells)) == len(cells) and distinct_fraction >= 0.5
        # Gene names repeat, and so may sample ids by mistake; but a column of classes repeats far more.
        has_feature_ids = bool(FEATURE_COLUMN_PATTERN.fullmatch(normalize_name(name))) and bool(
            is_text[index]
        )
        may_repeat = (is_text[index] or index == first_index) and distinct_fraction >= (
            0.5 if has_id_name else 0.8
        )
        is_id = is_text[index] or _has_numeric_ids(table, index, cells, options)
        if is_id and (is_unique or has_feature_ids or (may_repeat and (has_id_name or index == first_index))):
            has_sample_ids = bool(SAMPLE_COLUMN_PATTERN.fullmatch(normalize_name(name))) and is_unique
            has_row_numbers = is_counter(table.numbers[:, index]) and not any(map(_is_zero_padded, cells[:2]))
            ranks[index] = (
                index in requested_indices,
                not has_sample_ids,
                has_row_numbers,
                not (is_unique or has_feature_ids),
                not has_id_name,
            )
    return sorted(ranks, key=ranks.__getitem__)


def is_subject_column_name(name: str) -> bool:
    """Return whether `name` is a conventional name of subject ids, such as PTID or MRN."""
    return bool(SUBJECT_ID_COLUMN_PATTERN.fullmatch(normalize_name(name)))


def has_id_values(table: ParsedTable, column: int) -> bool:
    """Return whether a column holds serial numbers, or is the first and holds record numbers."""
    numbers = table.numbers[table.annotation_row_count :]
    if numbers.shape[1] < 2 or not len(numbers):
        return False
    if is_serial(numbers[:, column]):
        return True
    values = numbers[:, column]
    if column != 0 or not is_record_number(values) or _MEASUREMENT_NAME_PATTERN.fullmatch(table.header[0]):
        return False
    # Unsorted numbers of the same magnitude as most other columns, such as peak areas, are a feature too.
    maxima = np.fmax.reduce(numbers[:, 1:], axis=0)
    is_comparable = 2 * np.sum(maxima >= values.min()) > np.sum(~np.isnan(maxima))
    return bool(np.all(np.diff(values) > 0) or not is_comparable or has_id_blocks(values))


def reject_ambiguous_ids(table: ParsedTable, column: int, options: ReadOptions) -> None:
    """Raise ValueError if only its order suggests that a column holds ids: the table may be sorted by it."""
    values, name = table.numbers[table.annotation_row_count :, column], table.header[column]
    if (
        np.all(np.diff(values) > 0)
        and np.ptp(values) > MAX_ID_RELATIVE_RANGE * values.min()
        and not (is_serial(values) or has_id_blocks(values) or is_date(values))
        and not _is_labeled_as_id(table, column, table.get_column(column), options)
        and column not in find_names(options.requested_columns, table.header)
    ):
        raise ValueError(format_ambiguous_id_error(table.name, name, "ascending integers"))


def _is_zero_padded(cell: str) -> bool:
    """Return whether `cell` is an integer with a leading zero."""
    return cell[:1] == "0" and cell[1:].isdigit()


def _has_numeric_ids(table: ParsedTable, column: int, cells: list[str], options: ReadOptions) -> bool:
    """Return whether the name or the values of a numeric column show that it holds ids."""
    is_id = _is_labeled_as_id(table, column, cells, options) or has_id_values(table, column)
    return is_id and is_integer_valued(table.numbers[:, column])


def _is_labeled_as_id(table: ParsedTable, column: int, cells: list[str], options: ReadOptions) -> bool:
    """Return whether a numeric column has the name of an id column, row numbers or leading zeros."""
    name, values = table.header[column], table.numbers[:, column]
    is_in_metadata = (
        options.metadata is not None and find_name(name, list(options.metadata.raw_columns)) is not None
    )
    # R names its row numbers X when it reads them back, and a subset of rows leaves gaps in them.
    is_r_index = name == "X" and bool(np.all(np.diff(values) > 0))
    is_coded = (
        is_id_column_name(name)
        or is_in_metadata
        or is_r_index
        or is_counter(values)
        or any(map(_is_zero_padded, cells))
    )
    return is_coded or is_subject_column_name(name)


def _is_declared_non_id(table: ParsedTable, column: int, options: ReadOptions) -> bool:
    """Return whether the user declared a column as labels, a covariate or a shared id such as a subject's."""
    if options.label_column is not None and find_name(options.label_column, table.header) == column:
        return True
    if column in find_names(options.covariate_columns, table.header):
        return True
    is_annotation = any(find_name(name, table.header) == column for name in options.annotation_columns)
    return is_annotation and len(set(table.get_column(column))) < len(table.line_numbers)


def get_row_ids(table: ParsedTable, id_indices: list[int]) -> list[str]:
    """Return the cells of the best id column, or row numbers from 1 if `id_indices` is empty."""
    return (
        table.get_column(id_indices[0])
        if id_indices
        else [str(row + 1) for row in range(len(table.line_numbers))]
    )
