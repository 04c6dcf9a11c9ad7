"""Lists of features to exclude from the search."""

import math
import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.estimators.validation.text_values import format_cell
from lsbh_gpu.io.dataset import Dataset
from lsbh_gpu.io.names import is_id_column_name
from lsbh_gpu.io.rows.dispatch import open_row_reader
from lsbh_gpu.io.rows.encoding import iterate_text_lines
from lsbh_gpu.io.rows.workbook import WORKBOOK_SUFFIXES

_ACCESSION_VERSION_PATTERN = re.compile(r"^(ens[a-z]*\d+|[nx][mrp]_\d+)\.\d+(_par_y)?$")
# PLINK's codes for the human chromosomes end at 26.
_CHROMOSOME_COUNT = 26
_SYMBOL_SEPARATOR_PATTERN = re.compile(r"\s*(?:///|[;,|])\s*")


def _normalize_feature(name: str) -> str:
    """Remove letter case and an accession's version, and equate the punctuation that R rewrites."""
    return re.sub(r"[-. _]", ".", _ACCESSION_VERSION_PATTERN.sub(r"\1", name.casefold()))


def _iterate_rows(path: Path) -> Iterator[list[str]]:
    """Yield the cells of each row of a list, without comments."""
    if path.suffix.lower() in (*WORKBOOK_SUFFIXES, ".xls", ".parquet", ".pq"):
        yield from ([format_cell(cell) for cell in cells] for _, cells in open_row_reader(path).rows)
        return
    for line in iterate_text_lines(path):
        text = re.sub(r"(^|\s)#.*", "", line)
        # A quoted name can contain a delimiter.
        yield [
            format_cell(quoted or bare.strip(" '[]"))
            for quoted, bare in re.findall(r'"([^"]*)"|([^\t,;"]+)', text)
        ]


def read_feature_list(path: str | PathLike[str]) -> list[list[str]]:
    """Read a list of feature ids or symbols.

    Parameters
    ----------
    path : str or path-like
        A text file, gzipped or not, or a workbook. It may have a header, comments and several columns, or
        several names on a line.

    Returns
    -------
    list of list of str
        The nonempty cells of each nonempty row.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"--exclude-features must name a file; there is no file {path}.")
    rows = [cells for row in _iterate_rows(path) if (cells := list(filter(None, row)))]
    if not rows:
        raise ValueError(f"--exclude-features: {path.name} lists no features.")
    return rows


def _index_features(data: Dataset) -> dict[str, list[int]]:
    """Map each normalized id and symbol to its features. A probe can have several symbols."""
    indices: dict[str, list[int]] = {}
    names = set(data.feature_names)
    for index, name in enumerate(data.feature_names):
        keys = {name, *name.split("|")}
        # A repeated name was made unique as NAME.1, NAME.2, ...
        stem, _, suffix = name.rpartition(".")
        if suffix.isdecimal() and stem in names:
            keys.add(stem)
        if data.symbols is not None:
            keys |= {data.symbols[index], *_SYMBOL_SEPARATOR_PATTERN.split(data.symbols[index])}
        for key in filter(None, keys):
            indices.setdefault(_normalize_feature(key), []).append(index)
    return indices


def _select_name_cells(rows: list[list[str]], known_names: dict[str, list[int]]) -> list[str]:
    """Return the cells that name features: all those of a list, or the matching columns of a table."""
    widths = {len(row) for row in rows[1:]}
    if len(rows) > 2 and len(widths) == 1 and min(widths) > 1:
        columns = [list(column) for column in zip(*rows[1:], strict=True)]
        # R writes a header that is one cell short, so the cells are aligned at the right.
        for column, cell in zip(reversed(columns), reversed(rows[0]), strict=False):
            column.insert(0, cell)
        matching_columns = [
            column for column in columns if any(_normalize_feature(cell) in known_names for cell in column)
        ]
        text_columns = [column for column in matching_columns if not _has_integers(column, math.inf)]
        # Row numbers, chromosomes and coordinates can equal Entrez ids, so a column of text has priority.
        id_columns = [
            column
            for column in matching_columns
            if not _has_integers(column, max(len(column), _CHROMOSOME_COUNT))
        ]
        return [cell for column in text_columns or id_columns for cell in column]
    return [cell for row in rows for cell in row]


def _has_integers(column: list[str], maximum: float) -> bool:
    """Return whether at least half of the cells of `column` are integers up to `maximum`."""
    return 2 * sum(cell.isdecimal() and int(cell) <= maximum for cell in column) >= len(column)


def match_feature_list(rows: list[list[str]], data: Dataset, file_name: str) -> tuple[NDArray[np.bool_], str]:
    """Find the features of `data` that a list names by id or by symbol, in any letter case.

    Parameters
    ----------
    rows : list of list of str
        A result of `read_feature_list`.
    data : Dataset
    file_name : str
        The name of the list, for messages.

    Returns
    -------
    is_listed : ndarray of bool of shape (n_features,)
    note : str
        The numbers of names that matched and that did not.

    Raises
    ------
    ValueError
        If the list matches no feature, or all of them.
    """
    indices = _index_features(data)
    entries: list[str] = []
    for cell in _select_name_cells(rows, indices):
        words = [word.strip("'") for word in cell.split()]
        is_word_list = _normalize_feature(cell) not in indices and any(
            _normalize_feature(word) in indices for word in words
        )
        entries += words if is_word_list else [cell]
    is_listed, matched, unmatched = np.zeros(len(data.feature_names), bool), [], []
    for entry in dict.fromkeys(filter(None, entries)):
        if (feature_indices := indices.get(_normalize_feature(entry))) is not None:
            is_listed[feature_indices] = True
            matched.append(entry)
        elif not (entry in rows[0] and (entry == "x" or is_id_column_name(entry))):
            unmatched.append(entry)
    if not matched:
        hint = (
            " Name a column of symbols with --symbol-column."
            if data.symbols is None and data.feature_details
            else ""
        )
        raise ValueError(
            f"--exclude-features: no name in {file_name} matches a feature. It has "
            f"{format_name_list(unmatched or rows[-1], limit=3)}, and the features are "
            f"{format_name_list(data.feature_names, limit=3)}.{hint}"
        )
    if is_listed.all():
        raise ValueError(f"--exclude-features: {file_name} lists all {len(is_listed):,} features.")
    note = (
        f"Excluded {format_count(is_listed.sum(), 'feature')} from the search: {len(matched):,} of "
        f"{format_count(len(matched) + len(unmatched), 'name')} in {file_name} matched."
    )
    return is_listed, f"{note} Not found: {format_name_list(unmatched)}." if unmatched else note
