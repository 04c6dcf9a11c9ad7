"""Reduction of a header of several rows to one name for each column."""

import re
from dataclasses import replace
from itertools import chain, islice

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.text_values import is_number_like, parse_number
from lsbh_gpu.io.names import FEATURE_COLUMN_PATTERN, SAMPLE_COLUMN_PATTERN, is_id_column_name, normalize_name
from lsbh_gpu.io.rows.reader import RowReader

# More levels than this are rare, and the first rows must leave data to compare with.
MAX_HEADER_LEVELS = 5
_UNITS_COLUMN_PATTERN = re.compile("units?|uom")


def merge_header_rows(
    header: list[str], reader: RowReader, notes: list[str]
) -> tuple[list[str], RowReader, int]:
    """Choose or build unique column names from `header` and the header rows under it.

    Returns
    -------
    header : list of str
        The first level with distinct names, or else all levels joined by underscores.
    reader : RowReader
        The other levels, followed by the data rows.
    level_count : int
        The number of those other levels. They are annotations, not measurements.
    """
    preview, reader = reader.peek_rows()
    width = len(header)
    rows = [(cells + [""] * width)[:width] for _, cells in preview]
    body = rows[min(MAX_HEADER_LEVELS, len(rows) // 2) :][:20]
    columns = [index for index in range(1, width) if any(_is_number(cells[index]) for cells in body)]
    if not columns:
        return header, reader, 0
    is_grouped = 4 * len({header[index] for index in columns} - {""}) <= 3 * len(columns)
    candidates = rows[: min(MAX_HEADER_LEVELS, len(rows) - 1)]
    # pandas writes the name of the index on a row of its own, under the levels of a MultiIndex.
    is_name_row = [not any(cells[1:]) for cells in candidates]
    index_name = None
    if True in is_name_row and _is_multi_index(header, rows[: is_name_row.index(True) + 1], is_grouped):
        level_count = is_name_row.index(True)
        index_name = rows[level_count][0]
    else:
        has_row_names = all(cells[0] for cells in body)
        is_level = [
            _is_level(cells, columns, is_grouped=is_grouped)
            or (has_row_names and _is_numeric_level(cells, columns))
            for cells in candidates
        ]
        level_count = [*is_level, False].index(False)
    if not level_count:
        return header, reader, 0
    levels = [header, *rows[:level_count]]
    unique_levels = [
        cells for cells in levels if len({cells[index] for index in columns} - {""}) == len(columns)
    ]
    if not is_grouped:
        # The level that names the id column is the lowest, under column numbers or display names.
        named_levels = [cells for cells in unique_levels if _is_axis_column_name(cells[0]) and not header[0]]
        names = [*named_levels, header][0]
    elif unique_levels:
        names = unique_levels[0]
    else:
        levels = [_fill_merged_cells(cells, columns[0]) for cells in levels]
        names = ["_".join(filter(None, cells)) for cells in zip(*levels, strict=True)]
    other_levels = [
        _fill_merged_cells(cells, columns[0]) if is_grouped else cells
        for cells in levels
        if cells is not names
    ]
    if names is not header:
        names = [name or top_name for name, top_name in zip(names, header, strict=True)]
        notes.append(
            f"{reader.name} has {len(levels)} header rows. Named its columns {format_name_list(names[1:])}."
        )
    if index_name is not None:
        names = [index_name, *names[1:]]
    records = islice(reader.records, level_count + (index_name is not None), None)
    level_records = [(preview[0][0], cells) for cells in other_levels]
    return names, replace(reader, records=chain(level_records, records)), len(other_levels)


def _is_number(cell: str) -> bool:
    """Return whether a nonempty cell is a number under either decimal mark."""
    return any(char.isdigit() for char in cell) and parse_number(re.sub("[.,]", "", cell)) is not None


def _is_level(cells: list[str], columns: list[int], *, is_grouped: bool) -> bool:
    """Return whether a row holds names or units in the numeric `columns`."""
    if _UNITS_COLUMN_PATTERN.fullmatch(normalize_name(cells[0])):
        return not all(_is_number(cells[index]) for index in columns)
    if is_grouped and is_id_column_name(cells[0]):
        # Replicate numbers or numeric ids, under the names of their groups.
        return all(cells[index] for index in columns)
    texts = [cells[index] for index in columns if parse_number(cells[index]) is None]
    is_text = not any(_is_number(cells[index]) or is_number_like(cells[index]) for index in columns)
    return is_text and len(texts) > bool(cells[0])


def _is_multi_index(header: list[str], rows: list[list[str]], is_grouped: bool) -> bool:
    """Return whether `rows` are header levels and an index name, instead of data that end in an empty row."""
    *levels, (index_name, *_) = rows
    if _is_axis_column_name(index_name) or normalize_name(index_name) == "id":
        return bool(levels)
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cells in levels for cell in cells)
    return bool(levels) and is_grouped and not has_fractions and not _is_axis_column_name(header[0])


def _is_axis_column_name(name: str) -> bool:
    """Return whether `name` is a column name such as `gene` or `sample_id`."""
    return any(
        pattern.fullmatch(normalize_name(name)) for pattern in (FEATURE_COLUMN_PATTERN, SAMPLE_COLUMN_PATTERN)
    )


def _is_numeric_level(cells: list[str], columns: list[int]) -> bool:
    """Return whether a row holds class codes without a row name, or numeric ids beside an axis name."""
    if len(columns) < 3 or not all(cells[index].isdigit() for index in columns):
        return False
    distinct_count = len({cells[index] for index in columns})
    if cells[0]:
        return distinct_count == len(columns) and _is_axis_column_name(cells[0])
    return 1 < distinct_count <= len(columns) / 2


def _fill_merged_cells(cells: list[str], start: int) -> list[str]:
    """Repeat each name over the empty cells to its right, from the column `start`."""
    filled = list(cells)
    for index in range(start + 1, len(cells)):
        filled[index] = cells[index] or filled[index - 1]
    return filled
