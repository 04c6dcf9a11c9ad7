"""Inference of whether the rows of a table are samples or features.

Analyzing genes as samples would yield significant subgroups, so the shape alone never decides.
"""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.identifiers import (
    SAMPLE_ACCESSION,
    SAMPLE_NAME,
    has_majority_match,
    is_feature_list,
    match_names,
    resembles_feature_list,
)
from lsbh_gpu.io.layout.id_columns import (
    get_row_ids,
    has_id_values,
    is_counter,
    is_integer_valued,
    is_subject_column_name,
)
from lsbh_gpu.io.layout.missing import MIN_ASSAY_FEATURES
from lsbh_gpu.io.layout.roles_by_name import is_feature_detail_column_name, is_quality_column_name
from lsbh_gpu.io.names import (
    DESIGN_COLUMN_PATTERN,
    FEATURE_COLUMN_PATTERN,
    FEATURE_DETAIL_COLUMN_PATTERN,
    SAMPLE_COLUMN_PATTERN,
    find_name,
    is_id_column_name,
    normalize_name,
)
from lsbh_gpu.io.parsing.table import ParsedTable
from lsbh_gpu.io.read_options import ReadOptions


def infer_orientation(
    table: ParsedTable,
    is_text: NDArray[np.bool_],
    id_indices: list[int],
    options: ReadOptions,
    notes: list[str],
) -> str:
    """Return "rows" or "columns", according to the strongest criterion that favors one of them."""
    row_names = get_row_ids(table, id_indices)
    for row_score, column_score, reason in _iterate_orientation_scores(
        table, is_text, id_indices, row_names, options
    ):
        if row_score != column_score:
            samples_in = "rows" if row_score > column_score else "columns"
            notes.append(f"Read the {samples_in} of {table.name} as samples, based on {reason}.")
            return samples_in
    column_names = [name for index, name in enumerate(table.header) if index not in id_indices]
    raise ValueError(
        f"Cannot determine whether the samples of {table.name} are its rows "
        f"({format_name_list(row_names, limit=3)}) or its columns "
        f"({format_name_list(column_names, limit=3)}). Add --samples-in rows or --samples-in columns."
    )


def _iterate_orientation_scores(
    table: ParsedTable,
    is_text: NDArray[np.bool_],
    id_indices: list[int],
    row_names: list[str],
    options: ReadOptions,
) -> Iterator[tuple[int, int, str]]:
    """Yield (score for samples in rows, score for samples in columns, reason), strongest criterion first."""
    other_indices = [index for index in range(len(table.header)) if index not in id_indices]
    names = [table.header[index] for index in other_indices]
    corner_name = table.header[id_indices[0]] if id_indices else ""
    has_numbered_rows = not id_indices or is_counter(table.numbers[:, id_indices[0]])
    has_numbered_rows = has_numbered_rows or (
        not is_id_column_name(corner_name) and has_id_values(table, id_indices[0])
    )
    if (model_names := options.feature_names) is not None:
        model_name_set, reason = set(model_names), "the model's feature names"
        yield len(model_name_set.intersection(names)), len(model_name_set.intersection(row_names)), reason
        yield len(match_names(names, model_names)), len(match_names(row_names, model_names)), reason
    metadata = options.metadata
    if metadata is not None and not metadata.by_position:
        # Numbers in a sheet, such as ages, match row numbers by chance, so compare fractions.
        match_fractions = [
            len(metadata.match_ids(axis_names)[1]) / max(1, len(axis_names))
            for axis_names in (row_names, names)
        ]
        yield (
            match_fractions[0] > match_fractions[1],
            match_fractions[1] > match_fractions[0],
            "the ids in the sample sheet",
        )
    if (label := options.label_column) is not None:
        yield (
            find_name(label, names) is not None,
            find_name(label, row_names) is not None,
            f"the position of {label!r}",
        )
    # A gene can have the name of a covariate in the sheet.
    sheet_columns = [] if metadata is None else list(metadata.raw_columns)
    for name in options.covariate_columns:
        if find_name(name, sheet_columns) is None:
            yield name in names, name in row_names, f"the position of {name!r}"
    if (symbol_column := options.symbol_column) is not None:
        yield False, find_name(symbol_column, table.header) is not None, f"the position of {symbol_column!r}"
    if metadata is not None and metadata.by_position:
        n_labels = len(metadata.frame)
        yield (
            len(row_names) == n_labels,
            int((~is_text[other_indices]).sum()) == n_labels,
            "the number of labels",
        )
    # The corner cell can name either axis: UCSC Xena names its gene column `sample`.
    yield is_feature_list(names), is_feature_list(row_names), "names that are those of genes or features"
    if not has_numbered_rows:
        yield (
            has_majority_match(SAMPLE_ACCESSION, row_names),
            has_majority_match(SAMPLE_ACCESSION, names),
            "their accessions",
        )
    corner_matches = [
        bool(pattern.fullmatch(normalize_name(corner_name)))
        for pattern in (SAMPLE_COLUMN_PATTERN, FEATURE_COLUMN_PATTERN)
    ]
    yield (
        corner_matches[0] or is_subject_column_name(corner_name),
        corner_matches[1],
        f"the column name {corner_name!r}",
    )
    yield (
        resembles_feature_list(names),
        resembles_feature_list(row_names),
        "names that look like those of genes or features",
    )
    yield (
        _has_matching_name(DESIGN_COLUMN_PATTERN, names),
        _has_matching_name(DESIGN_COLUMN_PATTERN, row_names[:20]),
        "the position of the annotations",
    )
    if has_numbered_rows and has_majority_match(SAMPLE_NAME, names):
        # Features without names are as unlikely as features called s1, s2, ...
        return
    yield (
        has_majority_match(SAMPLE_NAME, row_names),
        has_majority_match(SAMPLE_NAME, names),
        "names that look like sample ids",
    )
    text_names = [table.header[index] for index in np.flatnonzero(is_text)]
    has_feature_details = _has_matching_name(FEATURE_DETAIL_COLUMN_PATTERN, text_names) or _has_matching_name(
        FEATURE_COLUMN_PATTERN, text_names
    )
    has_feature_details = has_feature_details or sum(map(is_quality_column_name, names[:100])) > 2
    yield False, has_feature_details and not has_numbered_rows, "the columns that describe features"
    yield has_numbered_rows, False, "the absence of row names"
    has_group_column = any(
        2 * len(set(table.get_column(index))) <= len(row_names) for index in other_indices if is_text[index]
    )
    yield has_group_column, False, "a text column that puts the rows in groups"
    numeric_indices = [
        index
        for index in other_indices
        if not is_text[index] and not is_feature_detail_column_name(table.header[index])
    ]
    integer_flags = {
        is_integer_valued(table.numbers[:, index])
        for index in numeric_indices
        if np.any(table.numbers[:, index] > 0)
    }
    is_mixed = (
        len(integer_flags) == 2
        and len(row_names) >= 20
        and not _has_replicate_columns(table, numeric_indices)
    )
    yield is_mixed, False, "a mix of integer and decimal columns"


def _has_replicate_columns(table: ParsedTable, columns: list[int]) -> bool:
    """Return whether a tall table's `columns` mostly share one scale, as samples beside a coordinate do."""
    if len(columns) < 4 or len(table.line_numbers) < max(MIN_ASSAY_FEATURES, len(columns)):
        return False
    magnitudes = np.nan_to_num(np.abs(table.numbers[:MIN_ASSAY_FEATURES, columns])).mean(axis=0)
    return bool(np.mean(np.abs(magnitudes - np.median(magnitudes)) < np.median(magnitudes) / 4) >= 0.75)


def _has_matching_name(pattern: re.Pattern[str], names: list[str]) -> bool:
    """Return whether `pattern` matches any of `names` in normalized form."""
    return any(pattern.fullmatch(normalize_name(name)) for name in names)
