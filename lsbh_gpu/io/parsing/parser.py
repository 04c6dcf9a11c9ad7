"""Parsing of a stream of rows into a `ParsedTable`."""

import math
import re
import sys
from array import array
from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

import numpy as np

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.text_values import (
    DECIMAL_SWAP_TABLE,
    format_cell,
    is_missing,
    parse_number,
)
from lsbh_gpu.io.names import DESIGN_COLUMN_PATTERN, is_id_column_name, normalize_name
from lsbh_gpu.io.parsing.decimals import DecimalDetector
from lsbh_gpu.io.parsing.table import ParsedTable
from lsbh_gpu.io.rows.header import split_header
from lsbh_gpu.io.rows.header_levels import merge_header_rows
from lsbh_gpu.io.rows.reader import Record, RowReader, fit_row, is_comment_row

_COMMON_MISSING_TEXTS = {"", "NA", "null"}
_NON_NUMERIC_PATTERN = re.compile(r"^(?!(?i:na|nan|n/a|null)$).*([^-+−\d.,eE\s]|\d-\d)")
# Amortizes each call of NumPy's parser, and bounds what is parsed again cell by cell if that call fails.
MAX_BLOCK_CELLS = 50_000
# The columns of each row that are evidence on the decimal mark; bounds the cost for very wide tables.
MAX_EVIDENCE_COLUMNS = 2000
# While the mark stays provisional, as in `%.3f` output, one row in this many is inspected, to save time.
EVIDENCE_ROW_STEP = 20


@dataclass(frozen=True)
class CellOptions:
    """The user's decimal mark, or None to infer it, and additional missing-value codes."""

    decimal: str | None = None
    missing_values: Collection[str] = ()


class _TableBuilder:
    """An accumulator that parses rows into the flat arrays of a `ParsedTable`."""

    def __init__(
        self,
        reader: RowReader,
        header: list[str],
        preview_rows: list[list[str]],
        requested_names: set[str],
        cell_options: CellOptions,
    ) -> None:
        """Prepare for rows under `header`. Cells under the normalized `requested_names` stay verbatim."""
        self.reader = reader
        self.header = header
        self.requested_names = requested_names
        self.verbatim_columns = _find_verbatim_columns(header, preview_rows, requested_names)
        self.detector = DecimalDetector(cell_options.decimal, separator=reader.separator)
        self.missing_values = {text.casefold() for text in cell_options.missing_values}
        self.line_numbers = array("q")
        self.numbers = array("d")
        self.non_numeric_indices = array("q")
        self.text_indices = array("q")
        self.texts: list[str] = []
        self.comments: list[str] = []

    def update_decimal(self, records: list[Record]) -> None:
        """Pass the measurement cells of `records` to the detector, unless the decimal mark is determined."""
        if self.detector.is_determined:
            return
        excluded = {
            index
            for index in self.verbatim_columns
            if _is_key_column_name(self.header[index], self.requested_names)
        }
        step = 1 if self.detector.ambiguous_cell is None else EVIDENCE_ROW_STEP
        rows = [self.reader.split_record(record)[1][:MAX_EVIDENCE_COLUMNS] for record in records[::step]]
        self.detector.add_cells(
            (column, cell)
            for cells in rows
            if cells and not self._is_requested(format_cell(cells[0]))
            for column, cell in enumerate(cells)
            if isinstance(cell, str) and column not in excluded
        )

    def try_add_block(self, block: list[Record]) -> bool:
        """Parse `block` with `numpy.loadtxt`. Return False, adding nothing, if it needs `add_row` instead."""
        lines = [content for _, content in block if isinstance(content, str)]
        if len(lines) < len(block) or self.detector.decimal == ",":
            return False
        texts: list[str] = []

        def store_text(cell: str) -> float:
            """Append a verbatim cell to `texts`, and return NaN as its placeholder."""
            texts.append(sys.intern(format_cell(cell)))
            return math.nan

        converters: Any = dict.fromkeys(self.verbatim_columns, store_text)
        separator = self.reader.separator
        try:
            numbers = np.loadtxt(
                lines, delimiter=separator, quotechar='"', comments=None, converters=converters, ndmin=2
            )
        except ValueError:
            return False
        if numbers.shape != (len(lines), len(self.header)):
            return False
        if self.verbatim_columns[:1] == [0] and any(
            map(self._is_requested, texts[:: len(self.verbatim_columns)])
        ):
            return False
        if not self.detector.is_determined and np.any(numbers > np.floor(numbers)):
            self.update_decimal(block)
            if self.detector.decimal == ",":
                return False
        parsed = {text: self._parse_cell(text) for text in set(texts)}
        values = [parsed[text] for text in texts]
        flat_indices = (
            np.arange(len(lines))[:, None] * len(self.header) + np.array(self.verbatim_columns, int)
        ).ravel()
        numbers.flat[flat_indices] = [math.nan if value is None else value for value in values]
        flat_indices += len(self.numbers)
        self.non_numeric_indices.extend(compress(flat_indices.tolist(), (value is None for value in values)))
        self.text_indices.extend(flat_indices.tolist())
        self.texts += texts
        self.numbers.frombytes(numbers.tobytes())
        self.line_numbers.extend(line_number for line_number, _ in block)
        return True

    def add_row(self, record: Record, *, is_verbatim_row: bool) -> None:
        """Parse one row cell by cell. If `is_verbatim_row`, store the text of every cell."""
        line_number, cells = self.reader.split_record(record)
        width, start = len(self.header), len(self.numbers)
        if is_comment_row(cells, width):
            self.comments.append(cells[0])
            return
        if len(cells) != width:
            # A spreadsheet does not store the empty cells at the end of a row.
            cells = fit_row(self.reader, (line_number, cells), width, pad=self.reader.separator is None)
        self.line_numbers.append(line_number)
        verbatim_columns = set(
            range(width)
            if is_verbatim_row or self._is_requested(format_cell(cells[0]))
            else self.verbatim_columns
        )
        parsable_cells = _swap_marks(cells) if self.detector.decimal == "," else cells[:]
        for column in verbatim_columns:
            parsable_cells[column] = ""
        values = map(float, parsable_cells)
        while len(self.numbers) < start + width:
            try:
                self.numbers.extend(values)
            except ValueError:
                # The numbers before the invalid cell are stored, and `values` resumes after it.
                column = len(self.numbers) - start
                if cells[column] in _COMMON_MISSING_TEXTS and column not in verbatim_columns:
                    self.numbers.append(math.nan)
                else:
                    self._add_text(cells[column], is_verbatim=column in verbatim_columns)

    def _is_requested(self, text: str) -> bool:
        """Return whether `text` is one of the label or annotation names that the user requested."""
        return bool(self.requested_names) and normalize_name(text) in self.requested_names

    def _parse_cell(self, text: str) -> float | None:
        """Return the value of a cell: NaN if it is missing, and None if it is text."""
        return (
            math.nan if text.casefold() in self.missing_values else parse_number(text, self.detector.decimal)
        )

    def _add_text(self, cell: str | float, *, is_verbatim: bool) -> None:
        """Append a cell that `float` rejects, or whose spelling must be kept."""
        text = format_cell(cell)
        number = self._parse_cell(text) if isinstance(cell, str) else cell
        if number is None:
            self.non_numeric_indices.append(len(self.numbers))
        if is_verbatim or not is_missing(text):
            self.text_indices.append(len(self.numbers))
            self.texts.append(sys.intern(text))
        self.numbers.append(math.nan if number is None else number)

    def build_table(self, annotation_row_count: int) -> ParsedTable:
        """Return the parsed rows, of which the first `annotation_row_count` annotate the columns."""
        numbers = np.frombuffer(self.numbers).reshape(len(self.line_numbers), len(self.header))
        is_non_numeric = np.zeros(numbers.shape, dtype=bool)
        is_non_numeric.flat[np.asarray(self.non_numeric_indices)] = True
        texts = np.asarray(self.text_indices), np.array(self.texts, dtype=object)
        return ParsedTable(
            self.reader.name,
            self.header,
            np.asarray(self.line_numbers),
            numbers,
            is_non_numeric,
            *texts,
            self.detector.decimal,
            annotation_row_count,
        )


def parse_table(
    reader: RowReader,
    requested_columns: Collection[str],
    cell_options: CellOptions,
    notes: list[str],
    *,
    annotation_row_count: int | None = None,
) -> ParsedTable:
    """Parse the header and the remaining rows of `reader`.

    Parameters
    ----------
    reader : RowReader
        Positioned at or above the header.
    requested_columns : collection of str
        The names of the rows and columns whose cells stay verbatim.
    cell_options : CellOptions
        The decimal mark and the missing-value codes.
    notes : list of str
        Receives the assumptions made.
    annotation_row_count : int, optional
        The number of annotation rows under the header, if the format declares it. By default it is inferred.

    Returns
    -------
    ParsedTable
    """
    header, reader = split_header(reader, requested_columns, notes)
    if annotation_row_count is None:
        header, reader, annotation_row_count = merge_header_rows(header, reader, notes)
    preview, reader = reader.peek_rows()
    builder = _TableBuilder(
        reader,
        header,
        [cells for _, cells in preview],
        set(map(normalize_name, requested_columns)),
        cell_options,
    )
    first_block = list(islice(reader.records, len(preview) + annotation_row_count))
    builder.update_decimal(first_block[annotation_row_count:])
    for record in first_block:
        builder.add_row(record, is_verbatim_row=len(builder.line_numbers) < annotation_row_count)
    while block := list(islice(reader.records, 1 + MAX_BLOCK_CELLS // len(header))):
        if not builder.try_add_block(block):
            builder.update_decimal(block)
            for record in block:
                builder.add_row(record, is_verbatim_row=False)
    builder.detector.reject_ambiguity(reader.name)
    if not builder.line_numbers:
        raise ValueError(f"{reader.name} has no data under its header {format_name_list(header)}.")
    if builder.detector.decimal == ",":
        notes.append(f"Read the commas in the numbers of {reader.name} as decimal marks.")
    if builder.comments:
        notes.append(
            f"Skipped lines of {reader.name} that hold no data: {format_name_list(builder.comments)}."
        )
    return builder.build_table(annotation_row_count)


def _swap_marks(cells: list[Any]) -> list[Any]:
    """Exchange commas and points in the text cells of a row."""
    return [cell.translate(DECIMAL_SWAP_TABLE) if isinstance(cell, str) else cell for cell in cells]


def _is_key_column_name(name: str, requested_names: set[str]) -> bool:
    """Return whether the column `name` holds ids or design codes, or is in `requested_names`."""
    return (
        normalize_name(name) in requested_names
        or is_id_column_name(name)
        or bool(DESIGN_COLUMN_PATTERN.fullmatch(normalize_name(name)))
    )


def _find_verbatim_columns(
    header: list[str], preview_rows: list[list[str]], requested_names: set[str]
) -> list[int]:
    """Return the indices of the text columns and of possible ids or labels, in which `01` is not `1`."""
    last_rows = [cells for cells in preview_rows if len(cells) >= len(header)][-3:]
    columns = []
    for index, name in enumerate(header):
        is_key = _is_key_column_name(name, requested_names)
        if is_key or (last_rows and all(_NON_NUMERIC_PATTERN.search(cells[index]) for cells in last_rows)):
            columns.append(index)
    is_coded = any(
        _NON_NUMERIC_PATTERN.search(cells[0]) or re.fullmatch(r"0\d+", cells[0]) for cells in preview_rows
    )
    return sorted({0, *columns}) if is_coded else columns
