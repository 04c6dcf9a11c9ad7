"""Sample annotations: their alignment to the samples, and their distribution in each subgroup."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray
from lsbh_gpu.describe.association import Covariate, adjust_p_values, compute_association, encode_covariate
from lsbh_gpu.describe.labels import encode_labels
from lsbh_gpu.estimators.validation.alignment import align_rows
from lsbh_gpu.estimators.validation.arrays import convert_array, create_row_numbers

# Integers with more values than this, such as ages, are summarized by quartiles, and not counted by value.
_MAX_COUNTED_INTEGERS = 12
_QUARTILES = {"median": 0.5, "lower_quartile": 0.25, "upper_quartile": 0.75}
_COLUMNS = ["column", "kind", "level", "subgroup", "count", "fraction", *_QUARTILES, "effect", "p_value"]


def _convert_annotations(annotations: Any) -> pd.DataFrame:
    """Convert `annotations` to a data frame, which has an index to join on only if they had one."""
    if not isinstance(annotations, Mapping):
        annotations = convert_array(annotations, "annotations")
    frame = pd.DataFrame(annotations)
    has_index = isinstance(annotations, pd.Series | pd.DataFrame) or not isinstance(
        frame.index, pd.RangeIndex
    )
    return frame if has_index else frame.set_axis(create_row_numbers(len(frame)))


def encode_annotations(
    annotations: Any, samples: pd.Index, rows: HostArray | None = None
) -> list[tuple[str, Covariate]]:
    """Return the name and values of each column of `annotations`, aligned to `samples` and then at `rows`."""
    if isinstance(annotations, Mapping) and any(
        isinstance(value, pd.Series) for value in annotations.values()
    ):
        # Each series is aligned by its index, and any other value by position.
        return [
            column
            for name, value in annotations.items()
            for column in encode_annotations(
                _convert_annotations(value).set_axis([name], axis=1), samples, rows
            )
        ]
    if annotations is None or (frame := _convert_annotations(annotations)).columns.empty:
        return []
    frame = align_rows("annotations", frame, samples)
    if len(frame) != len(samples):
        raise ValueError(f"annotations has {len(frame)} rows, but must have {len(samples)}, one per sample.")
    frame = frame if rows is None else frame.iloc[rows]
    return [(str(name), encode_covariate(column)) for name, column in frame.items()]


def _summarize_covariate(
    covariate: Covariate, rows: HostArray, groups: HostArray, names: list[Any]
) -> Iterator[dict[str, Any]]:
    """Yield the table rows of one annotation, where `groups` (n,) index the `names` of `rows` (n,)."""
    levels = covariate.levels
    if covariate.codes is None or (covariate.numbers is not None and len(levels) > _MAX_COUNTED_INTEGERS):
        assert covariate.numbers is not None
        numbers = pd.Series(covariate.numbers[rows])
        for group, name in enumerate(names):
            values = numbers[groups == group].dropna()
            quartiles = {key: values.quantile(level) for key, level in _QUARTILES.items()}
            yield {"kind": "numbers", "level": None, "subgroup": name, "count": len(values), **quartiles}
        return
    # Missing values go to the extra last row.
    counts = np.zeros((len(levels) + 1, len(names)), int)
    np.add.at(counts, (covariate.codes[rows], groups), 1)
    totals = counts[:-1].sum(axis=0)
    # Zero-padding the numbers puts "batch 2" before "batch 10".
    for code in sorted(
        range(len(levels)), key=lambda code: re.sub(r"\d+", lambda match: match[0].zfill(20), levels[code])
    ):
        for name, count, total in zip(names, counts[code], totals, strict=True):
            summary = {"subgroup": name, "count": count, "fraction": count / total if total else np.nan}
            yield {"kind": "categories", "level": levels[code], **summary}


def tabulate_annotations(labels: Any, annotations: Any, *, subjects: Any = None) -> pd.DataFrame:
    """Tabulate the subgroups against each annotation.

    A subject counts once. Constant columns, and those that identify samples, are left out.

    Parameters
    ----------
    labels : array-like of shape (n_samples,), or LSBH
        As in `compare_survival`.
    annotations : DataFrame of shape (n_samples, n_columns)
        As in `confounders`. They are aligned to the index of `labels`, or to the sample ids of the model.
    subjects : array-like of shape (n_samples,), default=None
        Ids that are equal among replicates.

    Returns
    -------
    DataFrame
        One row for each ``column``, ``level`` and ``subgroup``. If ``kind`` is "categories", it has the
        ``count``, and its ``fraction`` of the subgroup's samples that have a value. If it is "numbers", it
        has no level, and the ``count``, ``median``, ``lower_quartile`` and ``upper_quartile``. The
        ``effect``, ``p_value`` and ``adjusted_p_value`` are those of the column against all subgroups, as in
        `confounders`. They are NaN for a single subgroup.
    """
    encoded = encode_labels(labels, subjects)
    rows, names = encoded.select_independent_rows(), encoded.names
    groups, records, p_values, row_counts = encoded.codes[rows], [], [], []
    for name, covariate in encode_annotations(annotations, encoded.samples):
        if covariate.numbers is not None:
            is_informative = pd.Series(covariate.numbers[rows]).nunique() > 1
        else:
            assert covariate.codes is not None
            codes = covariate.codes[rows][covariate.codes[rows] >= 0]
            is_informative = 1 < len(np.unique(codes)) <= len(codes) / 2
        if is_informative:
            result = compute_association(covariate, rows, groups, list(map(str, names)))
            summaries = list(_summarize_covariate(covariate, rows, groups, names))
            records += [
                {"column": name, **row, "effect": result.effect, "p_value": result.p_value}
                for row in summaries
            ]
            p_values.append(result.p_value)
            row_counts.append(len(summaries))
    table = pd.DataFrame(records, columns=_COLUMNS)
    return table.assign(adjusted_p_value=adjust_p_values(p_values).repeat(row_counts or 0))
