"""Worksheet selection and row iteration for Excel workbooks."""

import re
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.text_values import format_cell, is_missing, parse_number
from lsbh_gpu.io.names import find_name, normalize_name

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
# Enough rows to pass a title and a legend above the header.
MAX_WORKSHEET_PREVIEW_ROWS = 40
_DOCUMENTATION_TITLE_PATTERN = re.compile(
    "readme|notes?|about|info|index|legend|key|(tableof)?contents|descriptions?|(data)?dictionary|codebook"
)


def select_worksheet(
    path: Path,
    requested: str | None,
    notes: list[str],
    *,
    sample_sheet_columns: Collection[str] | None = None,
    excluded: str | None = None,
) -> str | None:
    """Return the title of the worksheet to read, or None if `path` is not a workbook.

    Parameters
    ----------
    path : Path
        Any input file.
    requested : str or None
        The user's choice. None selects the only visible worksheet that qualifies.
    notes : list of str
        Receives the titles of the worksheets that are not read.
    sample_sheet_columns : collection of str, optional
        Select a sample sheet, preferably with these columns, instead of a table of numbers.
    excluded : str, optional
        A worksheet that is already in use.

    Returns
    -------
    str or None

    Raises
    ------
    ValueError
        If `requested` does not exist, or several worksheets qualify.
    """
    option = "--worksheet" if sample_sheet_columns is None else "--labels-worksheet"
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        if requested is not None:
            raise ValueError(f"{option} requires an xlsx file; got {path.name}.")
        return None
    with closing(_open_workbook(path)) as workbook:
        titles: list[str] = [worksheet.title for worksheet in workbook.worksheets]
        if requested is not None:
            if (index := find_name(requested, titles)) is None:
                raise ValueError(
                    f"{option} must be one of {format_name_list(titles, limit=30)}; got {requested!r}."
                )
            return titles[index]
        if len(titles) == 1:
            return titles[0]
        ranks = {
            worksheet.title: (worksheet.title != excluded, *_rank_worksheet(worksheet, sample_sheet_columns))
            for worksheet in workbook.worksheets
        }
    best_rank = max(ranks.values())
    candidates = [title for title in titles if ranks[title] == best_rank]
    if len(candidates) > 1:
        raise ValueError(
            f"{path.name} has several worksheets that may hold the table: "
            f"{format_name_list(candidates, limit=30)}. Select one with {option} NAME."
        )
    other_titles = [title for title in titles if title != candidates[0]]
    notes.append(
        f"Read worksheet {candidates[0]!r} of {path.name}, and not {format_name_list(other_titles)}."
    )
    return candidates[0]


def iterate_worksheet_rows(path: Path, title: str | None) -> Iterator[tuple[int, list[Any]]]:
    """Yield the line number and cells of each nonblank row. `title` None is the first worksheet."""
    with closing(_open_workbook(path)) as workbook:
        yield from _iterate_rows(workbook.worksheets[0] if title is None else workbook[title])


def _open_workbook(path: Path) -> Any:
    """Open a workbook for streaming."""
    import openpyxl

    try:
        return openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (BadZipFile, KeyError) as error:
        raise ValueError(f"{path.name} is truncated or is not an Excel workbook. Save it again.") from error


def _iterate_rows(worksheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """Yield the nonblank rows. Floats stay floats, since no decimal mark applies to them."""
    # Some programs write a wrong size, at which openpyxl would stop reading.
    worksheet.reset_dimensions()
    for line_number, row in enumerate(worksheet.iter_rows(values_only=True), start=1):
        cells = [cell if isinstance(cell, float) else format_cell(cell) for cell in row]
        if any(cell != "" for cell in cells):
            yield line_number, cells


def _rank_worksheet(worksheet: Any, sample_sheet_columns: Collection[str] | None) -> tuple[bool, ...]:
    """Return a sort key that is greatest for the worksheet most likely to hold the table."""
    rows = [
        list(map(format_cell, cells))
        for _, cells in islice(_iterate_rows(worksheet), MAX_WORKSHEET_PREVIEW_ROWS)
    ]
    table_rows = [cells for cells in rows if sum(map(bool, cells)) > 1]
    is_visible, is_table = worksheet.sheet_state == "visible", len(table_rows) > 2
    is_documentation = bool(_DOCUMENTATION_TITLE_PATTERN.fullmatch(normalize_name(worksheet.title)))
    if sample_sheet_columns is not None:
        has_columns = set(map(normalize_name, sample_sheet_columns)) <= {
            normalize_name(cell) for row in rows for cell in row
        }
        return is_visible, is_table, has_columns, not is_documentation, bool(rows)
    body = [cell for cells in (table_rows or rows)[1:] for cell in cells if not is_missing(cell)]
    number_count = sum(parse_number(cell.replace(",", "")) is not None for cell in body)
    is_numeric = 2 * number_count > len(body)
    return is_visible, number_count > 0, not is_documentation, is_table, is_numeric, bool(rows)
