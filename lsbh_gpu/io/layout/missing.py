"""Replacement of missing-value codes and non-detects."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainc

from lsbh_gpu.estimators.validation.text_values import parse_number

# The conventions of L1000 (-666), SPSS and Stata users, and instrument software.
MISSING_CODES = (-99, -666, -888, -999, -999.9, -9999, -99999, -999999, 999, 999.9, 9999, 99999, 999999)
# Survey codes for "refused" or "not applicable", and PLINK's -9. They are also plausible measurements, so
# they need stronger evidence than `MISSING_CODES`.
SECONDARY_CODES = (
    *(-9, -77, -88, -777, -997, -998, -7777, -8888, -9998),
    *(777, 888, 997, 998, 7777, 8888, 9997, 9998, 77777, 88888, 99997, 99998),
)
# Secondary codes that are too common as counts or class names to apply to an assay or an annotation.
TWO_DIGIT_CODES = (77, 88, 97, 98, 99)
# A judgment: ties at this multiple of every other value's magnitude are not the tail of a measurement.
MIN_SECONDARY_CODE_RATIO = 2
NON_DETECT_METHODS = ("missing", "limit", "half-limit")
# From this many features a table is taken to come from one assay, so that its features share a scale.
MIN_ASSAY_FEATURES = 100
# A single cell counts as a code at this multiple of the feature's magnitude or range. A judgment: a
# real outlier that large also has to equal the code exactly.
MIN_CODE_RATIO = 3
# The range of fewer values underestimates a feature's dispersion too often.
MIN_RANGE_SIZE = 10
# The probability below which the count of a code exceeds what the neighboring integers explain.
MAX_CODE_P_VALUE = 1e-3
# Bounds the temporary masks when a whole table is scanned.
MAX_CHUNK_CELLS = 1_000_000


def mask_missing_codes(values: NDArray[Any]) -> Counter[float]:
    """Set to NaN, in place, the missing-value codes in `values` that lie apart from their feature's values.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_features)
        The measurements.

    Returns
    -------
    Counter
        The number of cells replaced, by code.
    """
    # An isolated code is an extreme of its feature, so two reductions find every candidate.
    extremes = np.stack([np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)])
    is_assay = values.shape[1] >= MIN_ASSAY_FEATURES
    codes = np.array(MISSING_CODES + SECONDARY_CODES + (() if is_assay else TWO_DIGIT_CODES), values.dtype)
    columns = np.flatnonzero(np.isin(extremes, codes).any(axis=0))
    if is_assay:
        isolated = {code for column in columns for code in _find_isolated_codes(values[:, column], codes)}
        codes = np.array([code for code in sorted(isolated) if _is_overrepresented(values, code)])
    counts: Counter[float] = Counter()
    for column in columns.tolist() if len(codes) else ():
        feature = values[:, column]
        for code in _find_isolated_codes(feature, codes):
            counts[code] += int(np.sum(feature == code))
            feature[feature == code] = np.nan
    # An assay uses one code throughout. A positive code can also be a real count in another feature.
    for code in [code for code in counts if is_assay and code < 0 and code not in SECONDARY_CODES]:
        is_code = values == code
        counts[code] += int(is_code.sum())
        values[is_code] = np.nan
    return counts


def _is_overrepresented(values: NDArray[Any], code: float) -> bool:
    """Return whether `code` is more frequent than the integers within 10% of it, by a Poisson test."""
    radius, code_count, neighbor_count = round(abs(code) / 10), 0, 0
    for chunk in np.array_split(values, 1 + values.size // MAX_CHUNK_CELLS):
        neighbors = chunk[np.abs(chunk - code) <= radius]
        code_count += int(np.sum(neighbors == code))
        neighbor_count += int(np.sum((neighbors != code) & (neighbors == np.round(neighbors))))
    return bool(gammainc(code_count, neighbor_count / (2 * radius)) < MAX_CODE_P_VALUE)


def _find_isolated_codes(feature: NDArray[Any], codes: NDArray[Any]) -> list[float]:
    """Return the `codes` in `feature`, of shape (n_samples,), that lie apart from its other values."""
    is_code = np.isin(feature, codes)
    present_codes, counts = np.unique(feature[is_code], return_counts=True)
    other_values = feature[~is_code & ~np.isnan(feature)]
    is_primary = ~np.isin(present_codes, SECONDARY_CODES + TWO_DIGIT_CODES)
    if not len(other_values):
        return list(present_codes[is_primary].tolist())
    minimum, maximum = other_values.min(), other_values.max()
    is_distant = np.abs(present_codes) >= MIN_CODE_RATIO * max(-minimum, maximum)
    has_opposite_sign = (present_codes < 0) & (minimum >= 0)
    # Ties at a code are weaker evidence where they adjoin the other values, as at an instrument's ceiling.
    distances = np.maximum(minimum - present_codes, present_codes - maximum)
    is_point_mass = (counts > 1) & (distances > (maximum - minimum) / 2) & (len(other_values) > counts)
    is_distant |= (distances > MIN_CODE_RATIO * (maximum - minimum)) & (len(other_values) >= MIN_RANGE_SIZE)
    is_isolated = is_primary & (is_distant | has_opposite_sign | is_point_mass)
    # A single secondary code counts only beside a primary one. A log scale can have its floor at -9.
    has_ties = (counts > 1) | is_isolated.any()
    is_large = (np.abs(present_codes) >= MIN_SECONDARY_CODE_RATIO * max(-minimum, maximum)) & (
        present_codes != -9
    )
    is_negative_code = has_opposite_sign & (has_ties | (distances > maximum - minimum))
    has_reference = len(other_values) >= MIN_RANGE_SIZE or is_isolated.any()
    is_isolated |= ~is_primary & has_reference & ((has_ties & is_large) | is_negative_code)
    return list(present_codes[is_isolated].tolist())


def find_missing_texts(cells: Sequence[Any], missing_values: Collection[str], *, infer: bool) -> set[str]:
    """Return the cells of an annotation that are in `missing_values` or, if `infer`, are isolated codes."""
    counts = Counter(cell for cell in cells if cell is not None)
    numbers = {text: parse_number(text.replace(",", ".")) for text in counts}
    declared_texts = {text.casefold() for text in missing_values}
    codes = parse_numeric_codes(missing_values)
    if infer:
        levels = {text.casefold() for text in counts}
        # `--` is a class beside `+-` and `++`. Beside one other class, `unknown` is the contrast of interest.
        has_signs = any("+" in level and not level.strip("+-") for level in levels)
        declared_texts |= set() if has_signs else {"--", "---"}
        declared_texts |= {"unknown"} if len(levels - declared_texts - {"unknown"}) > 1 else set()
    if infer and not set(MISSING_CODES + SECONDARY_CODES).isdisjoint(numbers.values()):
        # Class names count as zeros, from which every code lies apart.
        column = np.repeat([number or 0.0 for number in numbers.values()], list(counts.values()))
        codes += _find_isolated_codes(column, np.array(MISSING_CODES + SECONDARY_CODES))
    return {text for text in counts if text.casefold() in declared_texts or numbers[text] in codes}


def parse_numeric_codes(missing_values: Collection[str]) -> list[float]:
    """Return the numbers among the user's `missing_values`."""
    numbers = [parse_number(text.replace(",", ".")) for text in missing_values]
    return [number for number in numbers if number is not None and not math.isnan(number)]


def impute_non_detects(
    feature: NDArray[Any], is_above: NDArray[np.bool_], limits: NDArray[Any], method: str | float
) -> NDArray[Any]:
    """Return the replacements for the non-detects of one feature.

    Parameters
    ----------
    feature : ndarray of shape (n_samples,)
        The detected values, and NaN elsewhere.
    is_above : ndarray of bool of shape (n_non_detects,)
        Whether each lies above the measurable range instead of below it.
    limits : ndarray of shape (n_non_detects,)
        The limit that the cell states, or NaN, for which the feature's extreme value is used.
    method : {"missing", "limit", "half-limit"} or float
        A number replaces every non-detect except those above a stated limit.

    Returns
    -------
    ndarray of shape (n_non_detects,)
    """
    if not isinstance(method, str):
        return np.where(is_above & ~np.isnan(limits), limits, method)
    if method == "missing":
        return np.full(len(limits), np.nan)
    extremes = np.where(is_above, np.fmax.reduce(feature), np.fmin.reduce(feature))
    limits = np.where(np.isnan(limits), extremes, limits)
    if method == "limit":
        return limits
    if np.any(limits[~is_above] < 0):
        raise ValueError(
            f"--non-detects half-limit requires nonnegative limits; got {np.nanmin(limits):g}. "
            "Use --non-detects limit for log-scale values."
        )
    return np.where(is_above, limits, limits / 2)
