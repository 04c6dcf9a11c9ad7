"""Detection of tables with one row for each pair of a sample and a feature."""

import re
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lsbh_gpu.estimators.validation.identifiers import resembles_feature_list
from lsbh_gpu.io.layout.id_columns import is_integer_valued
from lsbh_gpu.io.names import (
    DESIGN_COLUMN_PATTERN,
    FEATURE_COLUMN_PATTERN,
    SAMPLE_COLUMN_PATTERN,
    find_names,
    is_id_column_name,
    normalize_name,
)
from lsbh_gpu.io.parsing.table import ParsedTable
from lsbh_gpu.io.read_options import ReadOptions

# Long exports carry a few numbers beside the value (a limit, an SD, an age), and a few dozen columns at most.
MAX_LONG_NUMERIC_COLUMNS = 10
MAX_LONG_COLUMNS = 50
# Technical replicates repeat a pair of keys, commonly in duplicate to quadruplicate.
MAX_REPLICATE_COUNT = 4
# A value may come with its error and a transformed copy; more numbers in a row are features.
MAX_VALUE_COLUMNS = 3
_VARIABLE_COLUMN_PATTERN = re.compile(
    "(variable|analyte|assay|target|detector|biomarker|cytokine|compound|parameter|param|measure|test|key"
    "|taxon|channel)(name|id|cd)?|name"
)
_VALUE_COLUMN_PATTERN = re.compile(
    "values?|(raw|read|norm)?counts?|expr(ession)?|abundance|intensity|conc(entration)?|npx|c[tq]|tpm|fpkm|aval"
)
_OCCASION_COLUMN_PATTERN = re.compile(
    r"(visit|time(point)?|day|week|month|year|session|rep|dose|period)(id|no)?"
)


class _KeyColumn(NamedTuple):
    """A column of repeated values, in which row `i` holds `levels[codes[i]]`."""

    name: str
    codes: NDArray[np.intp]
    levels: list[Any]
    is_text: bool


def reject_long_format(table: ParsedTable, is_text: NDArray[np.bool_], options: ReadOptions) -> None:
    """Raise ValueError if two columns of `table` are crossed keys, and its numbers stack several features."""
    requested_indices = find_names(options.requested_columns, table.header)
    numeric_indices = [
        index
        for index, name in enumerate(table.header[:MAX_LONG_COLUMNS])
        if not (is_text[index] or is_id_column_name(name) or index in requested_indices)
    ]
    if len(table.header) > MAX_LONG_COLUMNS or not 0 < len(numeric_indices) <= MAX_LONG_NUMERIC_COLUMNS:
        return
    if options.find_protected(table.header)[numeric_indices].any():
        return
    keys = {}
    for index, name in enumerate(table.header):
        if is_text[index] or is_integer_valued(table.numbers[:, index]):
            cells = (
                np.array(table.get_column(index), dtype=object) if is_text[index] else table.numbers[:, index]
            )
            codes, levels = pd.factorize(cells, use_na_sentinel=False)
            if (
                is_text[index]
                and len(levels) == len(codes)
                and SAMPLE_COLUMN_PATTERN.fullmatch(normalize_name(name))
            ):
                return
            if 1 < len(levels) < len(codes):
                keys[index] = _KeyColumn(name, codes, list(levels), bool(is_text[index]))
    for sample, feature in permutations(keys, 2):
        columns = [index for index in numeric_indices if index not in (sample, feature)]
        if (
            columns
            and feature not in requested_indices
            and _is_long_format(table, keys[sample], keys[feature], columns)
        ):
            value = max(
                columns,
                key=lambda index: (
                    _is_value_column_name(table.header[index]),
                    not _is_constant_within(table.numbers[:, index], keys[sample].codes),
                ),
            )
            raise ValueError(
                f"{table.name} is in long format: it has a row for each pair of {table.header[sample]!r} and "
                f"{table.header[feature]!r}. Pivot it to a matrix of samples and features (pivot in pandas, "
                f"pivot_wider in R). If each row is one sample, add --keep-column {table.header[value]!r}."
            )


def _is_long_format(
    table: ParsedTable, sample: _KeyColumn, feature: _KeyColumn, value_columns: list[int]
) -> bool:
    """Return whether the rows of `table` are pairs of `sample` and `feature`."""
    column_name = normalize_name(feature.name)
    is_named = bool(
        FEATURE_COLUMN_PATTERN.fullmatch(column_name) or _VARIABLE_COLUMN_PATTERN.fullmatch(column_name)
    )
    is_named &= feature.is_text or column_name.endswith("id")
    is_design = DESIGN_COLUMN_PATTERN.fullmatch(column_name) or _OCCASION_COLUMN_PATTERN.fullmatch(
        column_name
    )
    if not is_named and (is_design or is_id_column_name(feature.name)):
        return False
    has_sample_column_name = bool(SAMPLE_COLUMN_PATTERN.fullmatch(normalize_name(sample.name)))
    if not (feature.is_text or is_named or has_sample_column_name):
        return False
    sample_count, feature_count = len(sample.levels), len(feature.levels)
    pair_count = len(pd.unique(sample.codes * feature_count + feature.codes))
    # Nested keys, such as transcripts and their genes, form no more pairs than the finer key has values.
    if pair_count < 1.5 * max(sample_count, feature_count):
        return False
    has_value_column_name = any(_is_value_column_name(table.header[index]) for index in value_columns)
    if is_named and (has_sample_column_name or (has_value_column_name and sample.is_text)):
        return len(table.line_numbers) <= MAX_REPLICATE_COUNT * pair_count
    if pair_count < len(table.line_numbers) or 2 * pair_count <= sample_count * feature_count:
        return False
    varying_count = sum(
        not _is_constant_within(table.numbers[:, index], sample.codes) for index in value_columns
    )
    has_features = is_named or (feature.is_text and resembles_feature_list(feature.levels))
    return 0 < varying_count <= (MAX_VALUE_COLUMNS if has_features or has_value_column_name else 1)


def _is_value_column_name(name: str) -> bool:
    """Return whether `name` is a generic name for measurements, such as `value`."""
    return bool(_VALUE_COLUMN_PATTERN.fullmatch(normalize_name(name)))


def _is_constant_within(values: NDArray[np.float64], group_codes: NDArray[np.intp]) -> bool:
    """Return whether `values` has one value in each group, as an age has for each sample."""
    return bool(pd.Series(values).groupby(group_codes).nunique().max() <= 1)
