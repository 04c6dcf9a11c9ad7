"""Detection of the header among the first rows of a table."""

from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from statistics import median_high

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.text_values import parse_number
from lsbh_gpu.io.names import SAMPLE_COLUMN_PATTERN, find_duplicates, is_id_column_name, normalize_name
from lsbh_gpu.io.rows.reader import RowReader


def split_header(
    reader: RowReader, requested_columns: Collection[str], notes: list[str]
) -> tuple[list[str], RowReader]:
    """Return the column names and a reader of the rows under them.

    A row that contains one of `requested_columns` is preferred as the header.
    """
    preview, reader = reader.peek_rows()
    rows = [cells for _, cells in preview]
    if len(rows) < 2:
        raise ValueError(f"{reader.name} has no data: it needs a header and rows under it.")
    width = median_high(_get_row_width(cells) for cells in rows[len(rows) // 2 :])
    expected_names = {normalize_name(name) for name in requested_columns}
    header_index = next(
        (index for index in range(len(rows) - 1) if not _is_title(rows[index:], width, expected_names)), 0
    )
    if header_index:
        titles = format_name_list(" ".join(filter(None, cells)) for cells in rows[:header_index])
        notes.append(
            f"Skipped the text above the header on line {preview[header_index][0]} of {reader.name}: "
            f"{titles}."
        )
    header, body = rows[header_index][: _get_row_width(rows[header_index])], rows[header_index + 1 :]
    if (
        "" in header[1:]
        and _get_row_width(body[0]) == width > len(header)
        and _is_text_row(body[0][len(header) :])
    ):
        # The last merged cell of an upper header row extends over the remaining columns.
        header += [""] * (width - len(header))
    elif _is_one_short(header, body):
        header = ["", *header]
        notes.append(f"The header of {reader.name} is one cell short, as R writes it: the rows have names.")
    return header, replace(reader, records=islice(reader.records, header_index + 1, None))


def _is_text_row(cells: list[str]) -> bool:
    """Return whether no cell is a number."""
    return all(parse_number(cell) is None for cell in cells if cell)


def _get_row_width(cells: list[str]) -> int:
    """Return the length of a row without its trailing empty cells."""
    return next((length for length in range(len(cells), 0, -1) if cells[length - 1]), 0)


def _is_title(rows: list[list[str]], width: int, expected_names: set[str]) -> bool:
    """Return whether the first of `rows` is a title or comment above the header."""
    cells = rows[0]
    filled = [cell for cell in cells if cell]
    if filled[0].startswith("#") and filled[0] != "#":
        # cBioPortal puts an uncommented header under its comments, and QIIME a row of types under its header.
        next_cell = rows[1][0]
        is_comment = next_cell.startswith("#") and not next_cell.startswith("#q2:")
        is_header = bool(SAMPLE_COLUMN_PATTERN.fullmatch(normalize_name(next_cell))) and normalize_name(
            next_cell
        ).endswith("id")
        return _get_row_width(cells) != width or is_comment or is_header
    if len(filled) > max(2, width // 2) or expected_names.intersection(map(normalize_name, filled)):
        return False
    names_below = [name for name in rows[1] if name]
    if 1 < len(filled) < _get_row_width(cells) and find_duplicates(names_below) and _is_text_row(names_below):
        # Merged cells that tell equal column names apart are a level of the header.
        return False
    if (
        len(filled) < _get_row_width(cells)
        and expected_names.intersection(map(normalize_name, rows[1]))
        and all(rows[1])
    ):
        # Merged cells that group the column names.
        return True
    # A short row is the header of a narrow table, unless a longer row of text follows it.
    for later_row in rows[1:]:
        n_filled = sum(map(bool, later_row))
        is_longer = n_filled > len(filled) and (
            _get_row_width(later_row) > _get_row_width(cells) or width > 2 * len(filled)
        )
        if is_longer and (n_filled > 2 * len(filled) or _is_text_row(later_row)):
            return True
        if n_filled > max(len(filled), width // 2) and _get_row_width(later_row) >= width:
            break
    return False


def _is_one_short(header: list[str], body: list[list[str]]) -> bool:
    """Return whether `header` lacks a name for the row names, as R's `write.table` writes it."""
    longer_row_count = sum(_get_row_width(cells) == len(header) + 1 for cells in body)
    has_extra_cell = longer_row_count > 0 and 2 * sum(len(cells) > len(header) for cells in body) > len(body)
    names = {cells[0] for cells in body}
    return has_extra_cell and 2 * len(names) > len(body) and not is_id_column_name(header[0])
