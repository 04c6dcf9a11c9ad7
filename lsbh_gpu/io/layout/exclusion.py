"""Application of `roles_by_content` and `missing` to a dataset."""

import re
from collections import Counter
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.estimators.validation.text_values import format_cell
from lsbh_gpu.io.dataset import Dataset, build_text_frame, drop_samples, select_features
from lsbh_gpu.io.layout.missing import find_missing_texts, mask_missing_codes, parse_numeric_codes
from lsbh_gpu.io.layout.roles_by_content import find_non_features, find_non_samples
from lsbh_gpu.io.read_options import ReadOptions


def exclude_non_samples(data: Dataset, options: ReadOptions, samples_in: str, notes: list[str]) -> Dataset:
    """Drop the candidate samples whose values are summaries, coordinates or p-values."""
    flags = find_non_samples(data.values, check_scale=samples_in == "columns")
    if not flags.any():
        return data
    flags &= ~options.find_protected(data.sample_ids)
    # A name in a numbered series, such as S13, is a sample's, unless the whole series holds p-values.
    series = [re.sub(r"\d+", "0", name) for name in data.sample_ids]
    sizes, flagged_sizes = Counter(series), Counter(compress(series, flags))
    for row in np.flatnonzero(flags).tolist():
        is_probability = not np.any((data.values[row] < 0) | (data.values[row] > 1))
        flags[row] = sizes[series[row]] == (flagged_sizes[series[row]] if is_probability else 1)
    flags[options.find_listed_samples(data.sample_ids)] = False
    reason = "whose values are summaries, coordinates or p-values (--keep-column keeps one)"
    return drop_samples(data, flags, reason, notes)


def exclude_non_features(data: Dataset, options: ReadOptions) -> Dataset:
    """Move to the annotations the candidate features whose values are ids, codes or on another scale."""
    flags = find_non_features(data.values)
    if flags.any():
        flags &= ~options.find_protected(data.feature_names)
    if not flags.any() or flags.all():
        return data
    columns = [
        (data.feature_names[index], [format_cell(value) for value in data.values[:, index].tolist()])
        for index in np.flatnonzero(flags).tolist()
    ]
    return replace(
        select_features(data, ~flags),
        annotations=pd.concat([data.annotations, build_text_frame(columns, data.sample_ids)], axis=1),
    )


def mask_missing_values(values: Any, options: ReadOptions, notes: list[str]) -> None:
    """Set the declared and inferred missing-value codes of a dense or CSR matrix to NaN, in place."""
    stored_values = values.data if sparse.issparse(values) else values
    for code in parse_numeric_codes(options.cell_options.missing_values):
        if code == 0 and sparse.issparse(values):
            raise ValueError("--missing-value must be nonzero for a sparse matrix; got 0.")
        stored_values[stored_values == code] = np.nan
    if options.infer_missing_codes and not sparse.issparse(values):
        for code, count in mask_missing_codes(values).items():
            notes.append(
                f"Read {code:g} as missing in {format_count(count, 'cell')}; --no-missing-codes keeps it."
            )


def mask_missing_annotations(data: Dataset, options: ReadOptions, notes: list[str]) -> Dataset:
    """Set the declared and inferred missing-value codes of the annotations, labels included, to None."""
    annotations = data.annotations.copy()
    for index, (name, column) in enumerate(data.annotations.items()):
        cells = column.dropna().tolist()
        codes = find_missing_texts(
            cells, options.cell_options.missing_values, infer=options.infer_missing_codes
        )
        if codes:
            annotations.iloc[column.isin(codes).to_numpy(), index] = None
            notes.append(f"Read {format_name_list(sorted(codes))} as missing in {name!r}.")
    return replace(data, annotations=annotations)
