"""Validate and encode the values of `y`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.validation.sample_arguments import align_to_samples

# Each class is searched separately, and more labels than this are almost certainly ids or measurements.
MAX_CLASSES = 1000


def _reject_missing_values(name: str, is_missing: HostArray, samples: pd.Index) -> None:
    """Raise a ValueError that names the `samples` whose value of the parameter `name` `is_missing`."""
    if is_missing.any():
        raise ValueError(
            f"{name} is missing (NaN) or infinite for the samples {samples[is_missing][:5].tolist()}. "
            "Drop them."
        )


def encode_classes(y: Any, samples: pd.Index) -> tuple[HostArray, tuple[Any, ...]]:
    """Return each sample's index (n_samples,) in the sorted labels, and those labels as Python values."""
    codes, labels = pd.factorize(align_to_samples("y", y, samples, keep_numeric=True), sort=True)
    _reject_missing_values("y", codes < 0, samples)
    if len(labels) > MAX_CLASSES or len(labels) > max(5, len(samples) / 2):
        raise ValueError(
            f"The {len(samples)} samples have {len(labels)} different labels, too many for classes (at most "
            f'{MAX_CLASSES}, and half the samples). For measurements, set response="continuous" '
            "(--response continuous)."
        )
    if len({str(label) for label in labels}) < len(labels):
        raise ValueError(
            f"y has equal labels of different types: {list(labels)[:10]}. Convert y to one type."
        )
    return codes, tuple(label.item() if isinstance(label, np.generic) else label for label in labels)


def validate_continuous_response(y: Any, samples: pd.Index) -> HostArray:
    """Return `y` as one finite float for each of `samples`."""
    if y is None:
        raise ValueError('response="continuous" needs y, one number for each sample.')
    values = align_to_samples("y", y, samples, keep_numeric=True)
    numbers = np.asarray(pd.to_numeric(values, errors="coerce"), np.float64)
    if (is_non_numeric := np.isnan(numbers) & ~pd.isna(values)).any():
        raise ValueError(
            f"A continuous response must be numbers, but sample {samples[is_non_numeric][0]} has "
            f"{values[is_non_numeric][0]!r}."
        )
    _reject_missing_values("y", ~np.isfinite(numbers), samples)
    return numbers


def _normalize_label(label: Any) -> str | float:
    """Return a key that is equal for 1, 1.0 and "1", and for True and "TRUE"."""
    try:
        return float(str(label))
    except ValueError:
        return str(label).casefold()


def match_labels(labels: HostArray, classes: Sequence[Any]) -> HostArray:
    """Convert `labels` (n,) to the types and forms of `classes`: a file has text where Python had numbers."""
    keys = [_normalize_label(label) for label in classes]
    by_key = {key: label for key, label in zip(keys, classes, strict=True) if keys.count(key) == 1}
    by_text = {str(label): label for label in classes}
    codes, distinct = pd.factorize(labels)
    matched = [by_text.get(str(label), by_key.get(_normalize_label(label), label)) for label in distinct]
    return np.array([*matched, None], dtype=object)[codes]
