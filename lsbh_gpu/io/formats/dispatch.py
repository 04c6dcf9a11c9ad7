"""Selection of the reader for a tabular file, by its first cell."""

from dataclasses import replace
from itertools import chain

from lsbh_gpu.estimators.validation.text_values import format_cell
from lsbh_gpu.io.dataset import Dataset
from lsbh_gpu.io.formats.gct import read_gct
from lsbh_gpu.io.formats.geo import read_series_matrix, read_soft
from lsbh_gpu.io.layout.assembly import build_dataset
from lsbh_gpu.io.parsing.parser import parse_table
from lsbh_gpu.io.read_options import ReadOptions, fix_orientation
from lsbh_gpu.io.rows.dispatch import SOFT_START_PATTERN
from lsbh_gpu.io.rows.reader import RowReader


def read_table(reader: RowReader, options: ReadOptions, notes: list[str]) -> Dataset:
    """Read the rows of a GCT file, a GEO file or a generic table. The first cell identifies the format."""
    first_row = next(reader.rows, None)
    if first_row is None:
        raise ValueError(f"{reader.name} is empty.")
    reader = replace(reader, records=chain([first_row], reader.records))
    signature = format_cell(first_row[1][0])
    if signature in ("#1.2", "#1.3"):
        return read_gct(reader, fix_orientation(options, "columns", reader.name), notes)
    if signature.startswith(("!Series_", "!Sample_")):
        return read_series_matrix(reader, fix_orientation(options, "columns", reader.name), notes)
    if SOFT_START_PATTERN.match(signature):
        return read_soft(reader, fix_orientation(options, "columns", reader.name), notes)
    return build_dataset(
        parse_table(reader, options.requested_columns, options.cell_options, notes), options, notes
    )
