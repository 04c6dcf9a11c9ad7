"""The GEO series matrix and DataSet (GDS) SOFT formats."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.text_values import format_cell
from lsbh_gpu.io.dataset import Dataset, build_text_frame
from lsbh_gpu.io.layout.assembly import build_dataset
from lsbh_gpu.io.names import find_names
from lsbh_gpu.io.parsing.parser import parse_table
from lsbh_gpu.io.read_options import ReadOptions
from lsbh_gpu.io.rows.reader import Record, RowReader

_SAMPLE_ACCESSION_PATTERN = re.compile(r"GSM\d+")
_SERIES_END_MARKERS = ("!series_matrix_table_end", '"!series_matrix_table_end')


def read_series_matrix(reader: RowReader, options: ReadOptions, notes: list[str]) -> Dataset:
    """Read a GEO series matrix file. The sample characteristics become annotations."""
    fields = []
    for _, cells in reader.rows:
        if cells[0].startswith("!series_matrix_table_begin"):
            break
        fields.append([format_cell(cell) for cell in cells])
    preview, table_reader = replace(reader, records=_iterate_series_table(reader)).peek_rows()
    if len(preview) < 2:
        files = [cells[1] for cells in fields if cells[0] == "!Series_supplementary_file" and cells[1:]]
        file_list = f" ({format_name_list(file.rpartition('/')[2] for file in files)})" if files else ""
        raise ValueError(
            f"The table in {reader.name} is empty, as is usual for sequencing studies. Get the counts from "
            f"the supplementary files of the series at GEO{file_list}, and analyze those."
        )
    data = _read_geo_table(table_reader, options, notes)
    accessions = next(
        (cells[1:] for cells in fields if cells[0] == "!Sample_geo_accession"), preview[0][1][1:]
    )
    return _add_annotations(data, _parse_sample_fields(fields, accessions))


def _read_geo_table(
    table_reader: RowReader, options: ReadOptions, notes: list[str], id_column_count: int = 1
) -> Dataset:
    """Read a table of probe ids and samples. GEO's decimal mark is the point."""
    cell_options = replace(options.cell_options, decimal=options.cell_options.decimal or ".")
    return build_dataset(
        parse_table(table_reader, options.requested_columns, cell_options, notes, annotation_row_count=0),
        options,
        notes,
        id_column_count=id_column_count,
    )


def _add_annotations(data: Dataset, annotations: dict[str, dict[str, str]]) -> Dataset:
    """Append `annotations`, of the form {column name: {sample id: value}}."""
    columns = [
        (name, [values.get(sample, "") for sample in data.sample_ids]) for name, values in annotations.items()
    ]
    return replace(
        data, annotations=pd.concat([data.annotations, build_text_frame(columns, data.sample_ids)], axis=1)
    )


def read_soft(reader: RowReader, options: ReadOptions, notes: list[str]) -> Dataset:
    """Read a GEO DataSet (GDS) in SOFT format. Its subsets become annotations."""
    subsets: list[dict[str, str]] = []
    for _, cells in reader.rows:
        key, _, value = (text.strip() for text in cells[0].partition("="))
        if key == "!dataset_table_begin":
            break
        if key in ("^SERIES", "^PLATFORM", "^SAMPLE"):
            raise ValueError(
                f"{reader.name} is a GEO SOFT file of {key[1:].lower()} {value}, and only DataSet (GDS) SOFT "
                "files hold a matrix. Download the series matrix file (GSE..._series_matrix.txt.gz) instead."
            )
        if key == "^SUBSET":
            subsets.append({})
        elif subsets and key.startswith("!subset_"):
            subsets[-1][key.removeprefix("!subset_")] = value
    annotations: dict[str, dict[str, str]] = defaultdict(dict)
    for subset in subsets:
        for sample in subset.get("sample_id", "").split(","):
            annotations[subset.get("type", "subset")][sample.strip()] = subset.get("description", "")
    preview, table_reader = replace(reader, records=_iterate_soft_table(reader, options)).peek_rows()
    id_column_count = sum(
        not _SAMPLE_ACCESSION_PATTERN.fullmatch(name) for _, header in preview[:1] for name in header
    )
    return _add_annotations(_read_geo_table(table_reader, options, notes, id_column_count), annotations)


def _iterate_soft_table(reader: RowReader, options: ReadOptions) -> Iterator[Record]:
    """Yield the id, symbol and sample columns of a GDS table, without its other gene annotations."""
    columns: list[int] = []
    id_names = list(filter(None, [options.id_column, options.symbol_column or "IDENTIFIER"]))
    for line_number, cells in reader.rows:
        if cells[0].startswith("!dataset_table_end"):
            return
        columns = columns or [
            *dict.fromkeys([0, *find_names(id_names, cells)]),
            *(index for index, name in enumerate(cells) if _SAMPLE_ACCESSION_PATTERN.fullmatch(name)),
        ]
        if any(cells):
            yield line_number, [cells[index] for index in columns if index < len(cells)]
    raise ValueError(f"{reader.name} is truncated: it ends before !dataset_table_end. Download it again.")


def _iterate_series_table(reader: RowReader) -> Iterator[Record]:
    """Yield the records of a series matrix up to its end marker."""
    for line_number, content in reader.records:
        if (content if isinstance(content, str) else content[0]).startswith(_SERIES_END_MARKERS):
            return
        yield line_number, content
    raise ValueError(
        f"{reader.name} is truncated: it ends before !series_matrix_table_end. Download it again."
    )


def _parse_sample_fields(fields: list[list[str]], accessions: list[str]) -> dict[str, dict[str, str]]:
    """Return {column name: {sample id: value}} for the characteristics and the fields that vary."""
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for field, *cells in fields:
        name = field.removeprefix("!Sample_").removesuffix("_ch1")
        if name == field or re.match("geo_accession|supplementary_file|relation", name):
            continue
        is_characteristic = name.startswith("characteristics")
        if not is_characteristic and len(set(filter(None, cells))) < 2:
            continue
        for sample, cell in zip(accessions, cells, strict=False):
            # One line can hold different characteristics for different samples, so each cell names its own.
            key, colon, value = cell.partition(":")
            if is_characteristic and colon:
                key, value = key.strip() + name.removeprefix("characteristics"), value.strip()
            else:
                key, value = name, cell
            if value:
                columns[key][sample] = "; ".join(filter(None, [columns[key].get(sample), value]))
    return columns
