"""Selection of the row iterator for a file, by its suffix."""

import re
from itertools import chain
from pathlib import Path

from lsbh_gpu.io.rows.delimited import infer_separator, iterate_text_records
from lsbh_gpu.io.rows.encoding import iterate_text_lines
from lsbh_gpu.io.rows.parquet import iterate_parquet_rows
from lsbh_gpu.io.rows.reader import MAX_PREVIEW_CELLS, MAX_PREVIEW_ROWS, RowReader
from lsbh_gpu.io.rows.workbook import WORKBOOK_SUFFIXES, iterate_worksheet_rows

SOFT_START_PATTERN = re.compile(r"\^(DATABASE|DATASET|SERIES|PLATFORM|SAMPLE) ?=")
# Allows 40 characters for each preview cell, which is more than a full-precision number takes.
MAX_PREVIEW_CHARACTERS = 40 * MAX_PREVIEW_CELLS


def open_row_reader(path: Path, *, worksheet: str | None = None) -> RowReader:
    """Open a file as a stream of rows. `worksheet` is the title that `select_worksheet` returned."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".zip", ".rds", ".rdata", ".h5", ".loom", ".mtx"):
        raise ValueError(f"{path.name}: {suffix} files cannot be read. Save the table as CSV, xlsx or h5ad.")
    if suffix in WORKBOOK_SUFFIXES:
        return RowReader(path.name, iterate_worksheet_rows(path, worksheet))
    if suffix in (".parquet", ".pq"):
        return RowReader(path.name, iterate_parquet_rows(path))
    lines = iterate_text_lines(path)
    preview: list[str] = []
    size = 0
    while size < MAX_PREVIEW_CHARACTERS and len(preview) < MAX_PREVIEW_ROWS and (line := next(lines, "")):
        preview.append(line)
        size += len(line)
    if preview and SOFT_START_PATTERN.match(preview[0]):
        # SOFT does not quote cells, and its descriptions contain unbalanced quotation marks.
        rows = (line.removesuffix("\n").split("\t") for line in chain(preview, lines))
        return RowReader(path.name, enumerate(rows, start=1), "\t")
    separator = infer_separator(preview)
    return RowReader(path.name, iterate_text_records(path, chain(preview, lines), separator), separator)
