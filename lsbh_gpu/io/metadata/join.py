"""The join of sample metadata to a dataset, by id or by row order."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.estimators.validation.identifiers import IdMatcher, IdMatches
from lsbh_gpu.estimators.validation.text_values import parse_number
from lsbh_gpu.io.dataset import Dataset, drop_samples
from lsbh_gpu.io.metadata.sample_metadata import SampleMetadata, build_metadata, count_matches, rank_id_column
from lsbh_gpu.io.names import LABEL_COLUMN_PATTERN, find_duplicates, is_id_column_name, normalize_name

_ROW_NUMBER_COLUMN_PATTERN = re.compile(r"|x|index|no|nr|obs|row|rownames?|rowid|unnamed\d*")
# A judgment: one or two unmatched ids on each side are ordinary dropouts, which a note reports.
MIN_MISMATCH_COUNT = 3


def _is_row_counter(cells: Sequence[str], starts: Sequence[int] = (0, 1)) -> bool:
    """Return whether `cells` are consecutive integers from one of `starts`."""
    return any(all(cell == str(row) for row, cell in enumerate(cells, start)) for start in starts)


def _list_id_columns(metadata: SampleMetadata) -> list[str]:
    """List the columns that name the samples: mostly distinct values that are not mere row numbers."""
    columns = []
    for index, (name, cells) in enumerate(metadata.raw_columns.items()):
        if 2 * len(set(cells)) <= len(cells) or _has_row_numbers(metadata, name):
            continue
        is_code = index == 0 and all(map(str.isdigit, cells))
        is_unique_key = not find_duplicates(cells) and (
            is_code or any(parse_number(cell) is None for cell in cells)
        )
        may_be_labels = len(metadata.raw_columns) == 1 or LABEL_COLUMN_PATTERN.fullmatch(normalize_name(name))
        if is_id_column_name(name) or (is_unique_key and not may_be_labels):
            columns.append(name)
    return columns


def _has_row_numbers(metadata: SampleMetadata, column: str) -> bool:
    """Return whether `column` only counts the rows of the sheet, as R and pandas write them."""
    return bool(_ROW_NUMBER_COLUMN_PATTERN.fullmatch(normalize_name(column))) and _is_row_counter(
        metadata.raw_columns[column]
    )


def _is_joined_by_position(
    data: Dataset, metadata: SampleMetadata, id_column: str, matches: IdMatches
) -> bool:
    """Return whether the data or the sheet has no ids, so that only the order of the rows can join them."""
    if metadata.by_position:
        return True
    if not _is_row_counter(data.sample_ids, [1]) or (data.has_sample_ids and metadata.id_column):
        return False
    metadata_ids = metadata.raw_columns[id_column]
    is_complete = len(matches.indices) == min(len(data.sample_ids), len(metadata_ids))
    if data.has_sample_ids:
        has_id_column = is_complete and (is_id_column_name(id_column) or len(metadata.raw_columns) > 1)
        return not (has_id_column or _list_id_columns(metadata))
    # Generated ids match any column of small numbers in part, and a rank or run order in full.
    is_permuted_from_zero = _is_off_by_one(data.sample_ids, metadata_ids) and not _is_row_counter(
        metadata_ids
    )
    return not (is_id_column_name(id_column) and (is_complete or is_permuted_from_zero))


def _is_off_by_one(ids: Sequence[str], metadata_ids: Sequence[str]) -> bool:
    """Return whether one list has the integers from 0 and the other as many integers from 1."""
    if len(ids) != len(metadata_ids) or ("0" in ids) == ("0" in metadata_ids):
        return False
    expected = {frozenset(map(str, range(start, start + len(ids)))) for start in (0, 1)}
    return {frozenset(ids), frozenset(metadata_ids)} == expected


def join_metadata(
    data: Dataset, metadata: SampleMetadata, notes: list[str], *, keep_all: bool
) -> tuple[Dataset, list[str]]:
    """Add the columns of `metadata` to the annotations.

    Parameters
    ----------
    data : Dataset
        The samples.
    metadata : SampleMetadata
        Joined by id, or by row order if either file has no ids.
    notes : list of str
        Receives the assumptions made and the samples dropped.
    keep_all : bool
        Whether to retain the samples that `metadata` does not list.

    Returns
    -------
    data : Dataset
        The joined dataset.
    columns : list of str
        The names of the columns added.
    """
    ids = data.sample_ids
    id_column, matches = metadata.find_id_column(ids)
    if _is_joined_by_position(data, metadata, id_column, matches):
        if len(metadata.frame) != len(ids):
            raise ValueError(
                f"{metadata.name} has {format_count(len(metadata.frame), 'label')} for "
                f"{format_count(len(ids), 'sample')}, and there are no ids to join them by. Check --labels "
                "and --samples-in."
            )
        notes.append(f"Assumed that {metadata.name} lists the samples in the order of the data.")
        frame = metadata.frame
    else:
        if _is_header_a_sample(metadata, id_column, matches, ids):
            notes.append(f"{metadata.name} has no header, so its columns are called column1, column2, ...")
            rows = [list(metadata.raw_columns), *map(list, zip(*metadata.raw_columns.values(), strict=True))]
            metadata = build_metadata(
                metadata.name, [f"column{index + 1}" for index in range(len(rows[0]))], rows
            )
            id_column, matches = metadata.find_id_column(ids)
        _validate_id_column(metadata, id_column, matches, data)
        metadata_rows = matches.indices
        _validate_matches(metadata, id_column, metadata_rows, ids, notes)
        is_unlisted = np.array([index not in metadata_rows for index in range(len(ids))])
        if keep_all and is_unlisted.any():
            notes.append(
                f"Kept samples not found in {metadata.name}: {format_name_list(compress(ids, is_unlisted))}."
            )
        else:
            data = drop_samples(data, is_unlisted, f"not found in {metadata.name}", notes)
        frame = metadata.frame.reindex(
            [metadata_rows.get(index, -1) for index in range(len(ids)) if keep_all or index in metadata_rows]
        )
        frame = frame.where(frame.notna(), None).drop(columns=id_column)
    frame = frame.set_axis(data.annotations.index)
    common_columns = [name for name in frame.columns if name in data.annotations]
    data_annotations = data.annotations.drop(columns=common_columns)
    for name in common_columns:
        if not data.annotations[name].equals(frame[name]):
            data_annotations[f"{name} (data file)"] = data.annotations[name]
            notes.append(
                f"Read {name!r} from {metadata.name}; the data differ, and give '{name} (data file)'."
            )
    return replace(data, annotations=pd.concat([data_annotations, frame], axis=1)), list(frame.columns)


def _is_header_a_sample(metadata: SampleMetadata, id_column: str, matches: IdMatches, ids: list[str]) -> bool:
    """Return whether the name of `id_column` is the id of a sample that no row matches."""
    matcher = IdMatcher([name for index, name in enumerate(ids) if index not in matches.indices])
    return id_column in ids or (
        not is_id_column_name(id_column) and bool(matcher.match_prefixes([id_column]).indices)
    )


def _validate_id_column(metadata: SampleMetadata, id_column: str, matches: IdMatches, data: Dataset) -> None:
    """Raise `ValueError` if the matches of `id_column` are ambiguous, absent or plausibly due to chance."""
    ids, metadata_ids = data.sample_ids, metadata.raw_columns[id_column]
    if matches.ambiguous:
        pairs = [f"{ids[index]} = {metadata_ids[row]}" for index, row in matches.ambiguous]
        raise ValueError(
            f"The ids in column {id_column!r} of {metadata.name} match the samples in more than one way: "
            f"{format_name_list(pairs, limit=4)}. Use one row for each sample, with its id as in the "
            "data."
        )
    if _is_off_by_one(ids, metadata_ids):
        raise ValueError(
            f"The samples and column {id_column!r} of {metadata.name} are numbered from 0 in one file and "
            "from 1 in the other. Use the same ids in both."
        )
    if not matches.indices:
        raise ValueError(
            f"No id in {metadata.name} matches a sample: its column {id_column!r} has "
            f"{format_name_list(metadata_ids, limit=3)}, and the samples are "
            f"{format_name_list(ids, limit=3)}. Check --labels and --samples-in."
        )
    if (
        data.has_sample_ids
        and not metadata.id_column
        and _is_spurious_match(metadata, id_column, matches.indices, ids)
    ):
        others = [name for name in _list_id_columns(metadata) if name != id_column]
        column = max(others or [id_column], key=rank_id_column)
        raise ValueError(
            f"The ids in {metadata.name} do not match the samples: its column {column!r} has "
            f"{format_name_list(metadata.raw_columns[column], limit=3)}, and the samples are "
            f"{format_name_list(ids, limit=3)}. Use the same ids in both files. If column {id_column!r} "
            "holds them, name it with --id-column."
        )


def _is_spurious_match(
    metadata: SampleMetadata, id_column: str, matches: dict[int, int], ids: list[str]
) -> bool:
    """Return whether `id_column` plausibly holds row numbers, ages or batches that equal numeric ids."""
    metadata_ids = metadata.raw_columns[id_column]
    is_counter = _has_row_numbers(metadata, id_column)
    if (is_id_column_name(id_column) and not is_counter) or any(
        parse_number(metadata_ids[row]) is None for row in matches.values()
    ):
        return False
    matcher, possible_count = IdMatcher(ids), min(len(ids), len(metadata_ids))
    unmatched = [
        name
        for name in _list_id_columns(metadata)
        if 2 * count_matches(matcher.match_stems(metadata.raw_columns[name])) < len(matches)
    ]
    if is_counter:
        return bool(unmatched)
    has_id_column = any(map(is_id_column_name, unmatched))
    is_specific = len(matches) == possible_count and not _is_row_counter(ids)
    return 2 * len(matches) < possible_count or (has_id_column and not is_specific)


def _validate_matches(
    metadata: SampleMetadata, id_column: str, matches: dict[int, int], ids: list[str], notes: list[str]
) -> None:
    """Raise `ValueError` for conflicting columns or rows, and note rewritten ids and unused rows."""
    metadata_ids = metadata.raw_columns[id_column]
    if metadata.id_column is None:
        _reject_conflicting_id_columns(metadata, id_column, matches, ids)
    matched_ids = {metadata_ids[row] for row in matches.values()}
    distinct_rows = dict.fromkeys(zip(metadata_ids, *metadata.raw_columns.values(), strict=True))
    if conflicts := find_duplicates(row[0] for row in distinct_rows if row[0] in matched_ids):
        raise ValueError(
            f"{metadata.name} has rows that disagree for {format_name_list(conflicts)} in column "
            f"{id_column!r}. Keep one row for each sample."
        )
    _reject_partial_match(metadata, id_column, matches, ids)
    if rewritten_pairs := [
        f"{ids[index]} = {metadata_ids[row]}"
        for index, row in matches.items()
        if ids[index] != metadata_ids[row]
    ]:
        notes.append(
            f"Matched ids that {metadata.name} spells differently: "
            f"{format_name_list(rewritten_pairs, limit=3)}."
        )
    if unmatched_ids := [name for name in metadata_ids if name not in matched_ids]:
        notes.append(
            f"Ignored {format_count(len(unmatched_ids), 'row')} of {metadata.name} with no sample: "
            f"{format_name_list(unmatched_ids)}."
        )


def _reject_conflicting_id_columns(
    metadata: SampleMetadata, id_column: str, matches: dict[int, int], ids: list[str]
) -> None:
    """Raise ValueError if another id column matches as many samples, but in different rows."""
    metadata_ids = metadata.raw_columns[id_column]
    # Row numbers can match more numeric ids than the true column does, if that lacks a sample.
    is_counter, matcher = _is_row_counter(metadata_ids), IdMatcher(ids)
    uses_prefixes = matcher.match_stems(metadata_ids).indices != matches
    for name, cells in metadata.raw_columns.items():
        if rank_id_column(name) < rank_id_column(id_column) or find_duplicates(cells):
            continue
        alternative_matches = (matcher.match_prefixes if uses_prefixes else matcher.match_stems)(
            cells
        ).indices
        has_equal_coverage = len(alternative_matches) == len(matches) or (
            is_counter and 2 * len(alternative_matches) > len(matches)
        )
        if has_equal_coverage and not alternative_matches.items() <= matches.items():
            raise ValueError(
                f"The columns {id_column!r} and {name!r} of {metadata.name} both match the samples' ids, but "
                "in different rows. Name the one that holds the ids with --id-column."
            )


def _reject_partial_match(
    metadata: SampleMetadata, id_column: str, matches: dict[int, int], ids: list[str]
) -> None:
    """Raise ValueError if so many ids are unmatched in both files that their spelling probably differs."""
    metadata_ids = metadata.raw_columns[id_column]
    matched_ids = {metadata_ids[row] for row in matches.values()}
    unmatched_rows = [name for name in dict.fromkeys(metadata_ids) if name and name not in matched_ids]
    unmatched_samples = [name for index, name in enumerate(ids) if index not in matches]
    count = min(len(unmatched_rows), len(unmatched_samples))
    # Equally many on both sides suggest the same samples, so a smaller fraction suffices.
    is_symmetric = len(unmatched_rows) == len(unmatched_samples) and 4 * count >= len(ids)
    if count >= MIN_MISMATCH_COUNT and (count > len(matches) or is_symmetric):
        raise ValueError(
            f"Only {len(matches):,} of {format_count(len(ids), 'sample')} match {metadata.name}. The data "
            f"have {format_name_list(unmatched_samples, limit=3)}, and column {id_column!r} has "
            f"{format_name_list(unmatched_rows, limit=3)}. Use the same ids in both files or, if these are "
            f"different samples, remove their rows from {metadata.name}."
        )
