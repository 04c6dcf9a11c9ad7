"""The columns that name features: ids and gene symbols."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.estimators.validation.identifiers import count_common_genes, match_names
from lsbh_gpu.estimators.validation.text_values import is_missing
from lsbh_gpu.io.dataset import Dataset
from lsbh_gpu.io.names import deduplicate_names, find_duplicates, find_name, normalize_name
from lsbh_gpu.io.read_options import ReadOptions

# In order of preference, since a platform table's `Gene Name` beside `Gene Symbol` is a long title.
_SYMBOL_COLUMN_PATTERNS = (
    re.compile("(gene|hgnc|hugo|mgi|official|officialgene|approved|feature)?symbols?"),
    re.compile("(external|ucscref)?gene(short)?names?|featurenames?|ilmngene|genes?"),
    re.compile("description|identifier|names?"),
)
# Affymetrix writes this for a probe set without a gene.
_ABSENT_SYMBOL = "---"


def find_symbol_column(
    names: Sequence[str], get_column: Callable[[int], list[str]], requested_name: str | None
) -> int | None:
    """Return the index in `names` of `requested_name` or, without one, of a conventional symbol column."""
    if requested_name is not None:
        return find_name(requested_name, names)
    for pattern in _SYMBOL_COLUMN_PATTERNS:
        for index, name in enumerate(names):
            if pattern.fullmatch(normalize_name(name)) and _has_symbols(get_column(index), pattern):
                return index
    return None


def _has_symbols(cells: list[str], pattern: re.Pattern[str]) -> bool:
    """Return whether `cells`, of a column whose name matches `pattern`, are symbols and not free text."""
    if pattern is _SYMBOL_COLUMN_PATTERNS[0] or count_common_genes(cells):
        return True
    words = {cell for cell in cells if cell and " " not in cell}
    return 2 * len(words) > len(cells)


def apply_feature_columns(
    data: Dataset,
    names: Sequence[str],
    get_column: Callable[[int], list[str]],
    options: ReadOptions,
    notes: list[str],
) -> Dataset:
    """Take the feature ids that `options` requests, and the symbols, from the columns that describe features.

    Parameters
    ----------
    data : Dataset
    names : sequence of str
        The names of those columns.
    get_column : callable
        Maps an index in `names` to one cell for each feature. Only candidate columns are read.
    options : ReadOptions
    notes : list of str

    Returns
    -------
    Dataset
    """
    data = replace(data, feature_details=tuple(names))
    if options.id_column is not None and (index := find_name(options.id_column, names)) is not None:
        data = replace(data, feature_names=get_column(index))
    if (index := find_symbol_column(names, get_column, options.symbol_column)) is None:
        return data
    symbols = ["" if is_missing(cell) or cell == _ABSENT_SYMBOL else cell for cell in get_column(index)]
    if options.symbol_column is None and (symbols == data.feature_names or not any(symbols)):
        return data
    notes.append(f"Read the symbols of the features from {names[index]!r}.")
    return replace(data, symbols=symbols)


def assign_feature_names(data: Dataset, model_names: Sequence[str] | None, notes: list[str]) -> Dataset:
    """Make the feature names unique, and replace those that match `model_names` by the model's spelling."""
    if model_names is not None and data.symbols is not None:
        name_count, symbol_count = (
            len(set(model_names) & set(keys)) for keys in (data.feature_names, data.symbols)
        )
        if symbol_count > name_count and symbol_count > len(match_names(data.feature_names, model_names)):
            notes.append("Matched the model's features by symbol, since it does not have this file's ids.")
            pairs = zip(data.symbols, data.feature_names, strict=True)
            data = replace(data, feature_names=[symbol or name for symbol, name in pairs], symbols=None)
    names = [name or "unnamed" for name in data.feature_names]
    if unnamed_count := data.feature_names.count(""):
        notes.append(f"Gave the name 'unnamed' to {format_count(unnamed_count, 'feature')} without one.")
    if duplicates := find_duplicates(names):
        notes.append(
            "Kept every feature with a repeated name, and added .1, .2, ... to "
            f"{format_name_list(duplicates)}."
        )
        names = deduplicate_names(names)
    if model_names is not None:
        matches = match_names(names, model_names)
        if renamed := [
            names[index] for index, model_index in matches.items() if names[index] != model_names[model_index]
        ]:
            notes.append(f"Matched features that the model spells differently: {format_name_list(renamed)}.")
        names = [
            model_names[matches[index]] if index in matches else name for index, name in enumerate(names)
        ]
    return replace(data, feature_names=names)
