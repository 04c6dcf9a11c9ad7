"""Reading of a sample sheet or CLS file, and detection of its id column."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.identifiers import IdMatcher, IdMatches
from lsbh_gpu.estimators.validation.text_values import format_cell
from lsbh_gpu.io.dataset import build_text_frame
from lsbh_gpu.io.metadata.cls_file import read_cls
from lsbh_gpu.io.names import is_id_column_name, normalize_name
from lsbh_gpu.io.rows.dispatch import open_row_reader
from lsbh_gpu.io.rows.header import split_header
from lsbh_gpu.io.rows.reader import fit_row, is_comment_row


@dataclass(frozen=True)
class SampleMetadata:
    """The contents of a sample sheet or a CLS file.

    Attributes
    ----------
    name : str
        The file name, for messages.
    frame : DataFrame
        The cells as strings, with None where missing.
    raw_columns : dict of str to list of str
        The same columns verbatim, since `NA` can be a sample id.
    by_position : bool, default=False
        True for a CLS file, which has no ids and is joined by row order.
    id_column : str, optional
        The join key that the user declared.
    """

    name: str
    frame: pd.DataFrame
    raw_columns: dict[str, list[str]]
    by_position: bool = False
    id_column: str | None = None

    def match_ids(self, ids: Sequence[str]) -> tuple[str, dict[int, int]]:
        """Return the column that matches most of `ids`, and the row for each id that has one match."""
        id_column, matches = self.find_id_column(ids)
        return id_column, matches.indices

    def find_id_column(self, ids: Sequence[str]) -> tuple[str, IdMatches]:
        """Return the column that matches most of `ids`, and its matches.

        Prefixes are used only if they match most samples and whole ids do not: among whole ids, `S1_blank`
        is a sample that the sheet does not list, and not `S1`.
        """
        matcher, candidates = IdMatcher(ids), []
        prefix_columns = [name for name in self.raw_columns if not self._is_sample_id_prefix(name)]
        for match_function, columns in (
            (matcher.match_stems, list(self.raw_columns)),
            (matcher.match_prefixes, prefix_columns),
        ):
            columns = columns if self.id_column is None else [self.id_column]
            results = [(name, match_function(self.raw_columns[name])) for name in columns]
            name, matches = max(results, key=lambda pair: (count_matches(pair[1]), rank_id_column(pair[0])))
            if 2 * count_matches(matches) >= min(len(ids), len(self.frame)):
                return name, matches
            candidates.append((name, matches))
        return candidates[0]

    def _is_sample_id_prefix(self, column: str) -> bool:
        """Return whether the sheet's sample ids extend the values of `column`, as they do patient ids.

        Joined on that column, a patient's normal sample would get the row of the tumor sample.
        """
        prefixes = self.raw_columns[column]
        return not all(rank_id_column(column)) and any(
            2 * sum(map(str.startswith, cells, prefixes)) > len(cells)
            for name, cells in self.raw_columns.items()
            if all(rank_id_column(name))
        )


def count_matches(matches: IdMatches) -> int:
    """Count the ids that can be matched one to one, if each ambiguity is resolved."""
    return len(matches.indices) + min(len({pair[side] for pair in matches.ambiguous}) for side in (0, 1))


def rank_id_column(column_name: str) -> tuple[bool, bool]:
    """Return a sort key that is greatest for the column name most likely to denote sample ids."""
    return is_id_column_name(column_name), normalize_name(column_name).startswith("sample")


def build_metadata(
    name: str, header: list[str], rows: list[list[str]], *, by_position: bool = False
) -> SampleMetadata:
    """Build the metadata from text rows, without the columns that are unnamed and empty."""
    columns = [(column_name, [row[index] for row in rows]) for index, column_name in enumerate(header)]
    columns = [(column_name, cells) for column_name, cells in columns if column_name or any(cells)]
    frame = build_text_frame(columns, range(len(rows)))
    return SampleMetadata(
        name, frame, dict(zip(frame.columns, (cells for _, cells in columns), strict=True)), by_position
    )


def read_metadata(
    path: Path, requested_columns: Collection[str], notes: list[str], *, worksheet: str | None = None
) -> SampleMetadata:
    """Read a sample sheet or a CLS file. `requested_columns` help to locate the header."""
    if path.name.lower().removesuffix(".gz").endswith(".cls"):
        return build_metadata(path.name, ["class"], [[label] for label in read_cls(path)], by_position=True)
    header, reader = split_header(open_row_reader(path, worksheet=worksheet), requested_columns, notes)
    rows, comments = [], []
    for line_number, cells in reader.rows:
        if is_comment_row(cells, len(header)):
            comments.append(format_cell(cells[0]))
        else:
            rows.append(
                [format_cell(cell) for cell in fit_row(reader, (line_number, cells), len(header), pad=True)]
            )
    if comments:
        notes.append(f"Skipped lines of {path.name} that hold no data: {format_name_list(comments)}.")
    return build_metadata(path.name, header, rows)
