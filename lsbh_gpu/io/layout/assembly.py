"""Division of a parsed table into ids, measurements and annotations."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.text_values import parse_number
from lsbh_gpu.io.dataset import Dataset, build_text_frame
from lsbh_gpu.io.feature_names import apply_feature_columns
from lsbh_gpu.io.layout.exclusion import exclude_non_features, exclude_non_samples, mask_missing_values
from lsbh_gpu.io.layout.id_columns import (
    find_id_columns,
    get_row_ids,
    is_counter,
    is_integer_valued,
    reject_ambiguous_ids,
)
from lsbh_gpu.io.layout.long_format import reject_long_format
from lsbh_gpu.io.layout.measurements import extract_measurements
from lsbh_gpu.io.layout.missing import MIN_ASSAY_FEATURES
from lsbh_gpu.io.layout.numeric_ids import format_ambiguous_id_error, has_id_blocks, is_date
from lsbh_gpu.io.layout.orientation import infer_orientation
from lsbh_gpu.io.layout.roles_by_content import is_typical_sample
from lsbh_gpu.io.layout.roles_by_name import (
    BEAD_ARRAY_SUFFIX_PATTERN,
    EVENT_COLUMN_PATTERN,
    OUTCOME_COLUMN_PATTERN,
    SAMPLE_METRIC_COLUMN_PATTERN,
    SAMPLE_SUMMARY_COLUMN_PATTERN,
    SUBJECT_ID_COLUMN_PATTERN,
    find_non_sample_column_names,
    is_quality_column_name,
    reject_mixed_quantities,
)
from lsbh_gpu.io.names import (
    BATCH_COLUMN_PATTERN,
    CLINICAL_COLUMN_PATTERN,
    DESIGN_COLUMN_PATTERN,
    FEATURE_COLUMN_PATTERN,
    find_name,
    find_names,
    is_id_column_name,
    normalize_name,
)
from lsbh_gpu.io.parsing.table import ParsedTable, is_measurement
from lsbh_gpu.io.read_options import ReadOptions

# Sums under or beside a table, and the tallies that HTSeq and STAR put among their genes.
_SUMMARY_ROW_PATTERN = re.compile(
    r"((grand )?totals?|sum|mean|average):?|__[a-z_]+|N_(unmapped|multimapping|noFeature|ambiguous)",
    re.IGNORECASE,
)
# Such a prefix does not decide alone, since meta-tyrosine is a metabolite.
_METADATA_PREFIX_PATTERN = re.compile(r"^(meta(data)?|obs|qc|pheno|clinical)[_.:]", re.IGNORECASE)
# Annotations and summaries lie this near an end of a table. Further in, MAX or CHIP is a gene.
MAX_MARGIN_WIDTH = 20
# An outcome with more levels than this is a measurement.
MAX_OUTCOME_LEVELS = 5


def build_dataset(
    table: ParsedTable, options: ReadOptions, notes: list[str], *, id_column_count: int = 0
) -> Dataset:
    """Convert a parsed table to a dataset with samples in rows.

    Parameters
    ----------
    table : ParsedTable
        The cells, in either orientation.
    options : ReadOptions
        The user's options.
    notes : list of str
        Receives the assumptions made and the rows and columns excluded.
    id_column_count : int, default=0
        For a format with a fixed layout, the number of leading columns that identify or describe features.
        The first holds the ids, and every later column is a sample. With 0, the layout is inferred.

    Returns
    -------
    Dataset
    """
    is_protected = options.find_protected(table.header)
    is_text = table.find_text_columns() & ~is_protected
    if not id_column_count:
        reject_long_format(table, is_text, options)
    id_indices = list(range(id_column_count)) or find_id_columns(table, is_text, options)
    declared_index = None if options.id_column is None else find_name(options.id_column, table.header)
    if declared_index is None:
        _require_header(table, is_text, id_indices)
    else:
        id_indices = list(dict.fromkeys([declared_index, *id_indices]))
    samples_in = options.samples_in or infer_orientation(table, is_text, id_indices, options, notes)
    if samples_in == "columns" and not id_indices and is_text.any():
        id_indices = [int(is_text.argmax())]
    row_names = get_row_ids(table, id_indices)
    if not id_indices:
        notes.append(f"{table.name} has no column of ids, so its rows are numbered from 1.")
    elif not id_column_count and declared_index is None and not is_text[id_indices[0]]:
        if samples_in == "rows":
            reject_ambiguous_ids(table, id_indices[0], options)
        notes.append(
            f"Read the numbers in column {table.header[id_indices[0]] or id_indices[0] + 1!r} as ids, not "
            "values. --keep-column keeps them as values."
        )

    is_nonempty = np.array(
        [bool(name) or any(table.get_column(index)) for index, name in enumerate(table.header)]
    )
    is_measured = is_nonempty & ~is_text
    is_measured[id_indices] = False
    if not id_column_count:
        is_measured &= is_protected | ~_find_named_columns(table, is_measured, samples_in, options)
    is_measured[find_names(options.requested_columns, table.header)] = False
    if not is_measured.any():
        raise ValueError(
            f"{table.name} has no column of numbers among {format_name_list(table.header)}. Check that its "
            "cells are separated by commas, semicolons or tabs, and hold numbers without units."
        )
    is_text_row = _find_text_rows(table, is_measured, row_names, options, samples_in)
    is_text_row[: table.annotation_row_count] = True
    is_skipped = _find_summary_rows(row_names if id_indices else table.get_column(0), samples_in, options)
    is_skipped |= is_text_row & (samples_in == "rows")
    is_skipped[: table.annotation_row_count] = False
    if table.annotation_row_count and samples_in == "rows":
        notes.append(f"Read {table.annotation_row_count + 1} rows of {table.name} as its header.")
    if is_skipped.any():
        locations = format_name_list(
            f"line {table.line_numbers[row]}: {row_names[row]}" for row in np.flatnonzero(is_skipped)
        )
        notes.append(f"Skipped rows of {table.name} that hold totals or only text: {locations}.")
    rows, columns = np.flatnonzero(~is_text_row & ~is_skipped), np.flatnonzero(is_measured)
    if not len(rows):
        raise ValueError(f"{table.name} has no row of numbers.")
    if samples_in == "columns":
        reject_mixed_quantities(_select_cells(table.header, columns[~is_protected[columns]]), table.name)
    values = extract_measurements(table, rows, columns, row_names, samples_in, options.non_detects, notes)

    annotation_indices = [
        index
        for index in np.flatnonzero(is_nonempty & ~is_measured).tolist()
        if index not in id_indices[:1]
        or find_name(table.header[index], options.requested_columns) is not None
    ]
    text_rows = np.flatnonzero(is_text_row)
    if samples_in == "rows":
        data = _build_from_rows(table, values, rows, columns, row_names, annotation_indices)
        data = apply_feature_columns(
            replace(data, has_sample_ids=bool(id_indices)),
            _select_cells(row_names, text_rows),
            lambda index: _select_cells(table.get_row(text_rows[index]), columns),
            options,
            notes,
        )
    else:
        data = _build_from_columns(table, values, rows, columns, row_names, text_rows.tolist())
        data = apply_feature_columns(
            data,
            [table.header[index] for index in annotation_indices],
            lambda index: _select_cells(table.get_column(annotation_indices[index]), rows),
            options,
            notes,
        )
    if not id_column_count:
        data = exclude_non_samples(data, options, samples_in, notes)
    mask_missing_values(data.values, options, notes)
    if not id_column_count:
        data = exclude_non_features(data, options)
        _reject_id_blocks(data, options, table.name)
    if data.feature_details and samples_in == "columns":
        notes.append(
            f"Excluded columns that describe the features: {format_name_list(data.feature_details)}."
        )
    if annotation_names := [
        name for name in data.annotations if find_name(name, options.requested_columns) is None
    ]:
        notes.append(
            f"Read as annotations, not features: {format_name_list(annotation_names)}. --keep-column keeps "
            "one."
        )
    return data


def _reject_id_blocks(data: Dataset, options: ReadOptions, file_name: str) -> None:
    """Raise ValueError if a feature looks like ids that were issued in blocks, such as one for each site."""
    names = data.feature_names
    for index, name in enumerate(names):
        is_candidate = _is_in_margin(index, len(names)) and has_id_blocks(data.values[:, index])
        if is_candidate and not options.find_protected(names)[index]:
            raise ValueError(
                format_ambiguous_id_error(file_name, name, "distinct integers in distant blocks")
            )


def _build_from_rows(
    table: ParsedTable,
    values: NDArray[Any],
    rows: NDArray[Any],
    columns: NDArray[Any],
    row_names: list[str],
    annotation_indices: list[int],
) -> Dataset:
    """Build the dataset of a table with samples in rows. `annotation_indices` are column indices."""
    sample_ids = _select_cells(row_names, rows)
    if "" in sample_ids:
        raise ValueError(
            f"{table.name}, line {table.line_numbers[rows[sample_ids.index('')]]}: the sample has no id."
        )
    annotations = build_text_frame(
        [(table.header[index], _select_cells(table.get_column(index), rows)) for index in annotation_indices],
        sample_ids,
    )
    return Dataset(values, sample_ids, _select_cells(table.header, columns), None, annotations)


def _build_from_columns(
    table: ParsedTable,
    values: NDArray[Any],
    rows: NDArray[Any],
    columns: NDArray[Any],
    row_names: list[str],
    annotation_indices: list[int],
) -> Dataset:
    """Build the dataset of a table with samples in columns. `annotation_indices` are row indices."""
    sample_ids = _select_cells(table.header, columns)
    if any(map(BEAD_ARRAY_SUFFIX_PATTERN.search, sample_ids)) and any(
        map(is_quality_column_name, table.header)
    ):
        sample_ids = [BEAD_ARRAY_SUFFIX_PATTERN.sub("", name) for name in sample_ids]
    if "" in sample_ids:
        raise ValueError(f"{table.name}, column {columns[sample_ids.index('')] + 1}: the sample has no id.")
    annotations = build_text_frame(
        [(row_names[index], _select_cells(table.get_row(index), columns)) for index in annotation_indices],
        sample_ids,
    )
    return Dataset(values, sample_ids, _select_cells(row_names, rows), None, annotations)


def _select_cells(cells: list[str], indices: NDArray[Any]) -> list[str]:
    """Return the `cells` at `indices`."""
    return [cells[index] for index in indices.tolist()]


def _require_header(table: ParsedTable, is_text: NDArray[np.bool_], id_indices: list[int]) -> None:
    """Raise ValueError if the first row is data. Ids, wavelengths or 0, 1, 2 are valid numeric names."""
    if id_indices and is_id_column_name(table.header[id_indices[0]]):
        return
    names = [name for index, name in enumerate(table.header) if name and not is_text[index]]
    parsed = [parse_number(name.replace(",", ".")) for name in names]
    if not names or None in parsed:
        return
    numbers = np.array(parsed)
    is_sequence = np.array_equal(numbers, np.arange(len(numbers))) or is_counter(numbers)
    if not is_sequence and not (len(numbers) >= 10 and np.all(np.diff(numbers) > 0)):
        raise ValueError(
            f"{table.name} seems to have no header: its first row is "
            f"{format_name_list(table.header, limit=4)}. Add a row of column names or, if these are the "
            "names, name the id column 'sample' or 'gene'."
        )


def _find_named_columns(
    table: ParsedTable, is_numeric: NDArray[np.bool_], samples_in: str, options: ReadOptions
) -> NDArray[np.bool_]:
    """Flag the numeric columns whose name shows that they are not measurements. Shape: (n_columns,)."""
    flags = np.zeros(len(table.header), dtype=bool)
    columns = np.flatnonzero(is_numeric)
    names = _select_cells(table.header, columns)
    if samples_in == "columns":
        flags[columns] = find_non_sample_column_names(names)
        flags[columns] |= np.array([bool(name) and is_id_column_name(name) for name in names], dtype=bool)
        if flags.any():
            flags[columns[options.find_listed_samples(names)]] = False
        sample_columns = columns[~flags[columns]]
        for column in np.flatnonzero(flags).tolist():
            # SD, CV and Max are also initials and first names.
            key = normalize_name(table.header[column])
            if len(key) <= 3 and SAMPLE_SUMMARY_COLUMN_PATTERN.fullmatch(key):
                flags[column] = not is_typical_sample(table.numbers, column, sample_columns)
        return flags
    for column, name in zip(columns.tolist(), names, strict=True):
        if name and _is_code_column_name(name):
            flags[column] = is_integer_valued(table.numbers[:, column])
        else:
            flags[column] = _is_annotation(name, table.numbers[:, column], column, len(table.header))
    return flags


def _is_annotation(name: str, values: NDArray[np.float64], index: int, feature_count: int) -> bool:
    """Return whether the candidate feature at `index` is a date, clinical variable, code or summary."""
    name = _METADATA_PREFIX_PATTERN.sub("", name)
    key, is_assay = normalize_name(name), feature_count >= MIN_ASSAY_FEATURES
    if is_assay and CLINICAL_COLUMN_PATTERN.fullmatch(key):
        return True
    if not _is_in_margin(index, feature_count):
        return False
    if is_date(values):
        return True
    if BATCH_COLUMN_PATTERN.fullmatch(key) or SUBJECT_ID_COLUMN_PATTERN.fullmatch(key):
        return is_integer_valued(values)
    if EVENT_COLUMN_PATTERN.fullmatch(key):
        return set(values[~np.isnan(values)]) <= {0, 1, 2}
    if OUTCOME_COLUMN_PATTERN.fullmatch(key):
        return is_assay or (is_integer_valued(values) and len(np.unique(values)) <= MAX_OUTCOME_LEVELS)
    # MAX, Max and sd are gene symbols in human, mouse and fly.
    is_summary = SAMPLE_SUMMARY_COLUMN_PATTERN.fullmatch(key) and name not in ("MAX", "Max", "sd")
    return is_assay and bool(is_summary or SAMPLE_METRIC_COLUMN_PATTERN.fullmatch(key))


def _is_in_margin(index: int, count: int) -> bool:
    """Return whether `index` is within `MAX_MARGIN_WIDTH` of an end, or the table is small."""
    return count < MIN_ASSAY_FEATURES or not MAX_MARGIN_WIDTH <= index < count - MAX_MARGIN_WIDTH


def _find_summary_rows(names: list[str], samples_in: str, options: ReadOptions) -> NDArray[np.bool_]:
    """Flag the rows named as totals, as assay limits or, after the last sample, as statistics."""
    flags = np.array([bool(_SUMMARY_ROW_PATTERN.fullmatch(name)) for name in names], dtype=bool)
    if samples_in == "rows":
        flags |= np.isin(np.array(names, dtype=object), ["LOD", "LOQ", "LLOQ", "ULOQ"])
        for row in reversed(range(len(names))):
            is_statistic = SAMPLE_SUMMARY_COLUMN_PATTERN.fullmatch(normalize_name(names[row])) or names[
                row
            ] in ("n", "N")
            if not (is_statistic or flags[row] or re.fullmatch(r"\d\d%", names[row])):
                # One short name, such as SD or N, may be a sample's.
                is_block = len(names) - row > 2 or len(names[-1]) > 2 or names[-1] == "SD"
                flags[row + 1 :] |= is_block
                break
    return flags & ~options.find_protected(names) if flags.any() else flags


def _is_code_column_name(name: str) -> bool:
    """Return whether integers under `name` are codes. Those under `cells` or `protein` are amounts."""
    key = normalize_name(name)
    is_amount = key.endswith("s") or (FEATURE_COLUMN_PATTERN.fullmatch(key) and not key.endswith("id"))
    return bool(DESIGN_COLUMN_PATTERN.fullmatch(key)) or (is_id_column_name(name) and not is_amount)


def _find_text_rows(
    table: ParsedTable,
    is_measured: NDArray[np.bool_],
    row_names: list[str],
    options: ReadOptions,
    samples_in: str,
) -> NDArray[np.bool_]:
    """Flag the rows that annotate samples in columns, give units or repeat the header. Shape: (n_rows,)."""
    non_numeric_counts = (table.is_non_numeric & is_measured).sum(axis=1)
    numeric_counts = (~np.isnan(table.numbers) & is_measured).sum(axis=1)
    is_text = (non_numeric_counts > 1) & (
        non_numeric_counts > numeric_counts if samples_in == "columns" else numeric_counts == 0
    )
    for row in np.flatnonzero(is_text).tolist():
        cells = _select_cells(table.get_row(row), np.flatnonzero(table.is_non_numeric[row] & is_measured))
        is_text[row] = not is_measurement(cells, table.numbers[row, is_measured])
    if samples_in == "rows":
        is_text |= (numeric_counts == 0) & (np.array(row_names, dtype=object) == "")
    else:
        for row, name in enumerate(row_names):
            if DESIGN_COLUMN_PATTERN.fullmatch(normalize_name(name)):
                is_text[row] |= is_integer_valued(table.numbers[row])
            else:
                is_text[row] |= _is_annotation(name, table.numbers[row], row, len(row_names))
        is_text &= ~options.find_protected(row_names)
        is_text[find_names(options.requested_columns, row_names)] = True
    return is_text
