"""The stream of numbered rows that every tabular file type is converted to."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from lsbh_gpu.estimators.validation.text_values import format_cell, parse_number

Row = tuple[int, list[Any]]  # The line number and the cells.
Record = tuple[int, str | list[Any]]  # A row, or a line that is not yet split into cells.

# Bounds the cost of inferring the header and the delimiter of a very wide table.
MAX_PREVIEW_CELLS = 50_000
# Enough for the data rows to outnumber any title or comment lines above the header.
MAX_PREVIEW_ROWS = 400
# However wide the table, the preview needs a header and a few rows to compare it with.
MIN_PREVIEW_ROWS = 6


@dataclass(frozen=True)
class RowReader:
    """A single-pass stream of the nonblank rows of a file.

    Attributes
    ----------
    name : str
        The file name, for messages.
    records : iterator of Record
        The remaining rows. Cells are strings, or numbers from xlsx or Parquet.
    separator : str or None, default=None
        The delimiter of a text file.
    """

    name: str
    records: Iterator[Record]
    separator: str | None = None

    @property
    def rows(self) -> Iterator[Row]:
        """The remaining records, split into cells."""
        return map(self.split_record, self.records)

    def split_record(self, record: Record) -> Row:
        """Split a record into cells, if it is still a line of text."""
        line_number, content = record
        if not isinstance(content, str):
            return line_number, content
        if '"' in content:
            return line_number, next(csv.reader([content], delimiter=self.separator or ","))
        return line_number, content.removesuffix("\n").split(self.separator)

    def peek_rows(self) -> tuple[list[tuple[int, list[str]]], "RowReader"]:
        """Return the first rows as text, and a reader that still starts with them."""
        preview: list[Row] = []
        for row in self.rows:
            preview.append(row)
            if len(preview) >= max(MIN_PREVIEW_ROWS, min(MAX_PREVIEW_ROWS, MAX_PREVIEW_CELLS // len(row[1]))):
                break
        text = [(line_number, [format_cell(cell) for cell in cells]) for line_number, cells in preview]
        return text, replace(self, records=chain(preview, self.records))


def require_package(module: str, path: Path) -> None:
    """Raise ValueError if the optional package `module`, which reading `path` requires, is not installed."""
    if find_spec(module) is None:
        raise ValueError(f"Reading {path.name} needs {module}. Run: pip install {module}")


def fit_row(reader: RowReader, row: Row, width: int, *, pad: bool) -> list[Any]:
    """Trim `row` to `width` cells or, if `pad`, extend it. Raise ValueError if data would be lost."""
    line_number, cells = row
    if any(map(format_cell, cells[width:])):
        cause = "Is a column name missing, or does a cell contain the separator?"
    elif len(cells) < width and not pad:
        cause = "The file is truncated, or the line lacks cells or has an open quotation mark."
    else:
        return cells[:width] + [""] * (width - len(cells))
    raise ValueError(
        f"{reader.name}, line {line_number}: {len(cells)} cells where the header has {width}. {cause}"
    )


def is_comment_row(cells: list[Any], width: int) -> bool:
    """Return whether a row is a comment or a footnote: it starts with `# `, or is a single phrase."""
    first = cells[0]
    if not isinstance(first, str) or not (" " in first.strip() or first.startswith("#")):
        return False
    if first.startswith("# ") and len(cells) != width:
        return True
    return width > 1 and not any(map(format_cell, cells[1:])) and parse_number(first.strip()) is None
