"""Validate and encode the `covariates` argument."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms.disclosure import round_geometric, round_to_resolution
from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.design import Design
from lsbh_gpu.estimators.validation.alignment import align_rows
from lsbh_gpu.estimators.validation.arrays import convert_array
from lsbh_gpu.model.adjustment import Covariate

# Integers under such a name are codes, whatever their values.
_CATEGORICAL_NAME = re.compile(
    r"batch|(?<![a-z])(plate|site|cent(er|re)|run|lane|chip|slide|study|cohort|donor|patient|subject|lab|id)(?![a-z])",
    re.IGNORECASE,
)
# A judgment: integers with at most this many values, which recur, are codes or else lose little as levels.
_MAX_INTEGER_LEVELS, _MIN_MEAN_LEVEL_SIZE = 20, 3
# Judgments: ages repeat too, but start below this value and have no gaps. Other measurements that repeat
# have tails, in which more than this fraction of the distinct values occur once.
_MIN_CODE_VALUE, _MAX_SINGLETON_FRACTION = 100, 0.05
# A column with less than this fraction of its variance left by other terms is a combination of them. The
# ridge of the regression leaves about 1e-18, and float32 rounding 1e-14.
_MIN_RESIDUAL_VARIANCE_RATIO = 1e-10
# The number of random contrasts by which a categorical covariate is checked: any one detects nesting.
_N_CONTRASTS = 2


def align_covariates(covariates: Any, X: Any, samples: pd.Index) -> pd.DataFrame:
    """Return `covariates` as a data frame with a row for each of `samples`, and without missing values.

    Parameters
    ----------
    covariates : Series, DataFrame, dict or array-like
        Pandas objects are aligned by their index, to `samples` or else to the index of a data frame `X`.
    X : array-like
    samples : pandas.Index of shape (n_samples,)

    Returns
    -------
    pandas.DataFrame
        Columns without a name are called "covariate 1", "covariate 2" and so on.
    """
    if isinstance(covariates, str | bytes):
        raise ValueError(f"covariates must hold the values, not the name of a column; got {covariates!r}.")
    parts = covariates.items() if isinstance(covariates, Mapping) else [(None, covariates)]
    columns: list[pd.Series] = []
    for key, part in parts:
        frame = _convert_to_frame(part, X, samples)
        for name, column in frame.items():
            own_name = name if isinstance(name, str) else f"covariate {len(columns) + 1}"
            columns.append(column.rename(str(key) if key is not None and frame.shape[1] == 1 else own_name))
    if not columns:
        raise ValueError("covariates must have at least one column, or be None; got none.")
    frame = pd.concat(columns, axis=1)
    if not frame.columns.is_unique:
        raise ValueError(f"covariates must have distinct names; got {frame.columns.tolist()}.")
    return frame.set_axis(samples)


def _convert_to_frame(part: Any, X: Any, samples: pd.Index) -> pd.DataFrame:
    """Convert one or several columns to a data frame in the order of `samples`, with a default index."""
    if isinstance(part, pd.Series | pd.DataFrame):
        has_frame_ids = isinstance(X, pd.DataFrame) and (
            part.index.equals(X.index)
            or (X.index.isin(part.index).all() and not samples.isin(part.index).any())
        )
        part = align_rows("covariates", part, X.index if has_frame_ids else samples)
    elif not isinstance(part, list | tuple | pd.Index | pd.api.extensions.ExtensionArray):
        part = convert_array(part, "covariates")
    shape = np.shape(np.asarray(part, object) if isinstance(part, list | tuple) else part)
    if len(shape) not in (1, 2) or shape[0] != len(samples):
        raise ValueError(
            f"covariates must have one row for each of the {len(samples)} samples, the rows of X; got the "
            f"shape {shape}."
        )
    frame = pd.DataFrame(list(part) if isinstance(part, tuple) else part).reset_index(drop=True)
    # A sample sheet may have been joined on its column of ids.
    is_id = [column.dtype.kind == "O" and pd.Index(column).equals(samples) for _, column in frame.items()]
    return frame if all(is_id) else frame.loc[:, np.logical_not(is_id)]


def _parse_numbers(column: pd.Series) -> HostArray | None:
    """Return the values of `column` as floats, or None if any is not a number."""
    if column.dtype.kind in "bmM" or pd.api.types.infer_dtype(column) == "boolean":
        return None
    try:
        return np.asarray(column.to_numpy(object if column.dtype.kind == "O" else None), np.float64)
    except (TypeError, ValueError):
        return None


def _validate_complete(column: pd.Series, is_invalid: HostArray, expected: str) -> None:
    """Raise a ValueError if any value of `column` `is_invalid`."""
    if is_invalid.any():
        raise ValueError(
            f"The covariate {column.name!r} must have {expected} for every sample, but is missing or invalid "
            f"for {is_invalid.sum():,}, such as {column.index[is_invalid][:5].tolist()}. Their effects would "
            "remain and could form false subgroups. Fill in the values, or drop these samples."
        )


def format_levels(column: pd.Series) -> tuple[HostArray, HostArray]:
    """Return the sorted levels of `column` as text, where 1, 1.0 and "1" are equal, and its codes."""
    codes, values = pd.factorize(column)
    texts = [
        str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value).strip()
        for value in values
    ]
    _validate_complete(column, np.r_[np.array(texts, str) == "", True][codes], "a value")
    levels, level_codes = np.unique(np.array(texts, str), return_inverse=True)
    return levels, level_codes[codes]


def parse_continuous_values(column: pd.Series) -> HostArray:
    """Return the finite floats of a continuous covariate."""
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    _validate_complete(column, ~np.isfinite(values), "a finite number")
    return np.asarray(values)


def _is_continuous(column: pd.Series) -> bool:
    """Decide whether `column` holds measurements, as opposed to labels or integer codes."""
    if isinstance(column.dtype, pd.CategoricalDtype) or (values := _parse_numbers(column.dropna())) is None:
        return False
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2 or (distinct != np.round(distinct)).any():
        return len(distinct) > 2
    is_numbered = distinct[0] in (0, 1) and distinct[-1] <= len(distinct) <= len(values) / 2
    has_code_values = distinct[0] >= _MIN_CODE_VALUE or np.median(np.diff(distinct)) > 1
    if len(distinct) <= _MAX_INTEGER_LEVELS:
        is_repeated = counts.mean() >= (2 if has_code_values else _MIN_MEAN_LEVEL_SIZE) or counts.min() > 1
    else:
        is_repeated = has_code_values and np.mean(counts == 1) <= _MAX_SINGLETON_FRACTION
    return not (is_numbered or is_repeated or _CATEGORICAL_NAME.search(str(column.name)))


def _encode_column(column: pd.Series, observation_ids: HostArray) -> tuple[Covariate, HostArray]:
    """Return the encoding of a training covariate, and its level codes or standardized values."""
    name = str(column.name)
    if _is_continuous(column):
        values = parse_continuous_values(column)
        # The model stores both numbers, so they are rounded.
        scale = float(round_geometric(values.std(), 1))
        center = float(round_to_resolution(values.mean(), np.array(scale / 4)))
        return Covariate(name, None, center, scale), (values - center) / scale
    levels, codes = format_levels(column)
    if len(levels) == 1:
        raise ValueError(
            f"The covariate {name!r} is constant, and so collinear with the mean; got only "
            f"{str(levels[0])!r}. Remove it from covariates."
        )
    observation_counts = pd.Series(observation_ids).groupby(codes).nunique().to_numpy()
    if np.mean(observation_counts[codes] == 1) > 0.5:
        raise ValueError(
            f"The covariate {name!r} has {len(levels):,} levels, and most samples or subjects are alone in "
            "theirs, so its effects cannot be told from subgroups. Remove it from covariates, merge its "
            "levels, or pass measurements as numbers."
        )
    return Covariate(name, tuple(levels.tolist())), codes


def _build_design(terms: Sequence[HostArray], row_count: int) -> Design:
    """Build the design with these `terms`, each integer codes or standardized values."""
    design = Design.create_empty(row_count)
    for term in terms:
        design = design.append_term(term)
    return design


def _is_explained(values: HostArray, terms: Sequence[HostArray]) -> HostArray:
    """Find the columns of `values` (n, m) that are combinations of a constant and the `terms`."""
    design = _build_design([np.zeros(len(values), int), *terms], len(values))
    residuals = values - design.compute_fit(values)
    return np.asarray(residuals.var(axis=0) < _MIN_RESIDUAL_VARIANCE_RATIO * values.var(axis=0))


def _validate_not_collinear(names: Sequence[str], terms: Sequence[HostArray]) -> None:
    """Raise a ValueError if a covariate is a combination of the others."""
    for index, term in enumerate(terms if len(terms) > 1 else ()):
        values = term[:, None]
        if term.dtype.kind in "iu":
            values = np.random.default_rng(0).normal(size=(term.max() + 1, _N_CONTRASTS))[term]
        if _is_explained(values, [*terms[:index], *terms[index + 1 :]]).all():
            raise ValueError(
                f"The covariates are collinear: {names[index]!r} is determined by "
                f"{[*names[:index], *names[index + 1 :]]}, so adjusting for those also adjusts for it. "
                f"Remove {names[index]!r} from covariates."
            )


def encode_covariates(
    frame: pd.DataFrame, observation_ids: HostArray, class_codes: HostArray | None, classes: Sequence[Any]
) -> tuple[tuple[Covariate, ...], Design]:
    """Encode the training covariates, and check that their effects can be estimated.

    Parameters
    ----------
    frame : pandas.DataFrame
        The result of `align_covariates`.
    observation_ids : ndarray of shape (n_samples,)
    class_codes : ndarray of shape (n_samples,) or None
        Indices into `classes`.
    classes : sequence

    Returns
    -------
    covariates : tuple of Covariate
    design : Design
    """
    covariates, terms = zip(*(_encode_column(frame[name], observation_ids) for name in frame), strict=True)
    names, design = frame.columns.tolist(), _build_design(terms, len(frame))
    parameter_count = len(design.ridges) - sum(design.is_categorical) + 1
    if parameter_count >= (observation_count := observation_ids.max() + 1):
        raise ValueError(
            f"covariates must have fewer effects than the {observation_count} independent samples; got "
            f"{parameter_count}. Remove some of {names[:5]}."
        )
    _validate_not_collinear(names, terms)
    if class_codes is not None and len(classes) > 1:
        indicators = (class_codes[:, None] == np.arange(len(classes))).astype(float)
        if explained := [classes[int(index)] for index in np.flatnonzero(_is_explained(indicators, terms))]:
            raise ValueError(
                f"The covariates {names} explain the classes {explained[:5]} entirely, so the two are "
                "confounded, and adjusting would remove the class differences. Remove the covariate that "
                "determines the class, or fit each class separately."
            )
    return covariates, design
