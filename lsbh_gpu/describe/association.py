"""Tests of association between one covariate and the branches of one split."""

from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.validation.text_values import format_cell, is_missing, parse_number

# Monte Carlo sample sizes, tried in turn, so that only small p-values pay for a fine resolution.
_REPLICATE_COUNTS = (200, 2000, 20_000)
# The sequential stopping rule: ten exceedances give a p-value a relative standard error of about 30%.
_MIN_EXCEEDANCE_COUNT = 10
# The cost of simulation grows with the cells of the contingency table. Larger ones use the asymptotic test.
_MAX_SIMULATED_CELLS = 200
# The textbook condition for the chi-square approximation.
_MIN_EXPECTED_COUNT = 5
# Batches and plates are rarely more numerous. An integer column with more values is treated as a quantity.
_MAX_INTEGER_LEVELS = 100
# A p-value that underflows is reported as this, never as zero.
_MIN_P_VALUE = float(np.finfo(float).tiny)

_MISSING_DETAIL = "missing on at least one side"
_CONSTANT_DETAIL = "does not vary here"


class Association(NamedTuple):
    """The result of one test.

    Attributes
    ----------
    kind : {"categories", "numbers"}
        How the covariate was interpreted.
    detail : str
        A summary of each branch, or the reason that no test was run.
    effect : float
        From 0 to 1, where the covariate separates the branches exactly. NaN if no test was run.
    p_value : float
        Under the null hypothesis of independence. NaN if no test was run.
    """

    kind: str
    detail: str
    effect: float = float("nan")
    p_value: float = float("nan")


class Covariate(NamedTuple):
    """A column with a numeric encoding, a categorical encoding, or both.

    Attributes
    ----------
    numbers : ndarray of shape (n,) or None
        NaN is a missing value.
    codes : ndarray of shape (n,) or None
        Indices into `levels`. -1 is a missing value.
    levels : tuple of str
    """

    numbers: HostArray | None
    codes: HostArray | None = None
    levels: tuple[str, ...] = ()


def _merge_levels(codes: HostArray, levels: list[str | None]) -> tuple[HostArray, tuple[str, ...]]:
    """Recode `codes` (n,) so that equal `levels` share a code, and a level of None is missing."""
    merged_codes, merged_levels = pd.factorize(np.array(levels, object))
    return np.r_[merged_codes, -1][codes], tuple(merged_levels)


def encode_covariate(column: pd.Series) -> Covariate:
    """Encode `column` (n,). Strings may hold numbers, and integers such as batch 1 to 6 may be categories."""
    numbers = column
    if column.dtype.kind not in "iuf":
        codes, unique_values = pd.factorize(column)
        levels = [format_cell(value) for value in unique_values]
        level_numbers = list(takewhile(lambda number: number is not None, map(parse_number, levels)))
        if len(level_numbers) < len(levels):
            return Covariate(
                None, *_merge_levels(codes, [None if is_missing(level) else level for level in levels])
            )
        numbers = pd.Series([*level_numbers, np.nan]).iloc[codes]
    numbers = numbers.astype(float).replace([np.inf, -np.inf], np.nan)
    codes, unique_numbers = pd.factorize(numbers)
    level_count = len(unique_numbers)
    is_integer = level_count > 0 and (unique_numbers % 1 == 0).all()
    is_serial_number = (
        is_integer
        and level_count == len(column)
        and unique_numbers.max() - unique_numbers.min() < 2 * level_count
    )
    if not is_serial_number and not (is_integer and level_count <= _MAX_INTEGER_LEVELS):
        return Covariate(numbers.to_numpy())
    return Covariate(
        None if is_serial_number or level_count <= 2 else numbers.to_numpy(),
        codes,
        tuple(map(format_cell, unique_numbers)),
    )


def _compute_chi_square(observed: HostArray, expected: HostArray) -> HostArray:
    """Compute Pearson's statistic of each contingency table in `observed` (..., r, c)."""
    return ((observed - expected) ** 2 / expected).sum(axis=(-2, -1))


def _compute_contingency_p_value(observed: HostArray, expected: HostArray) -> float:
    """Run Pearson's test on `observed` (r, c), or for small counts Fisher's test or a Monte Carlo test."""
    statistic = _compute_chi_square(observed, expected)
    if expected.min() >= _MIN_EXPECTED_COUNT or observed.size > _MAX_SIMULATED_CELLS:
        return float(stats.chi2.sf(statistic, (len(observed) - 1) * (observed.shape[1] - 1)))
    if observed.size == 4:
        return float(stats.fisher_exact(observed).pvalue)
    for n_replicates in _REPLICATE_COUNTS:
        replicates = stats.random_table.rvs(
            observed.sum(axis=1), observed.sum(axis=0), size=n_replicates, random_state=0
        )
        exceedance_count = np.sum(_compute_chi_square(replicates, expected) >= statistic * (1 - 1e-9))
        if exceedance_count >= _MIN_EXCEEDANCE_COUNT:
            break
    return float((exceedance_count + 1) / (n_replicates + 1))


def _compute_categorical_association(
    codes: HostArray, levels: tuple[str, ...], branches: HostArray, branch_names: list[str]
) -> Association:
    """Compute Cramér's V with the bias correction of Bergsma (2013), and test independence."""
    if not (codes >= 0).any():
        return Association("categories", _MISSING_DETAIL)
    (row_branches, column_codes), observed = stats.contingency.crosstab(
        branches[codes >= 0], codes[codes >= 0]
    )
    n, (row_count, column_count) = observed.sum(), observed.shape
    if row_count < 2 or column_count < 2:
        return Association("categories", _CONSTANT_DETAIL if column_count == 1 else _MISSING_DETAIL)
    if column_count > n / 2:
        return Association("categories", "nearly all different, like ids")
    expected = stats.contingency.expected_freq(observed)
    bias = (row_count - 1) * (column_count - 1) / (n - 1)
    phi_squared = max(0.0, _compute_chi_square(observed, expected) / n - bias)
    effect = np.sqrt(phi_squared / min(size - 1 - (size - 1) ** 2 / (n - 1) for size in observed.shape))
    enriched_columns = (observed - expected).argmax(axis=1)
    detail = "; ".join(
        f"{branch_names[branch]}: {counts[column]:,} of {counts.sum():,} are {levels[column_codes[column]]}"
        for branch, counts, column in zip(row_branches, observed, enriched_columns, strict=True)
    )
    p_value = max(_MIN_P_VALUE, _compute_contingency_p_value(observed, expected))
    return Association("categories", detail, min(1.0, effect), p_value)


def _compute_numeric_association(
    numbers: HostArray, branches: HostArray, branch_names: list[str]
) -> Association:
    """Compute the rank-biserial correlation, 2·AUC − 1, of the branch with the smallest rank-sum p-value."""
    numbers, branches = numbers[~np.isnan(numbers)], branches[~np.isnan(numbers)]
    if len(unique_branches := np.unique(branches)) < 2:
        return Association("numbers", _MISSING_DETAIL)
    if np.ptp(numbers) == 0:
        return Association("numbers", _CONSTANT_DETAIL)
    results = []
    for branch in unique_branches[: 1 if len(unique_branches) == 2 else None]:
        inside, outside = numbers[branches == branch], numbers[branches != branch]
        test = stats.mannwhitneyu(inside, outside)
        results.append((test.pvalue, abs(2 * test.statistic / (len(inside) * len(outside)) - 1)))
    p_value, effect = min(results)
    detail = "; ".join(
        f"{branch_names[branch]}: median {np.median(numbers[branches == branch]):.4g}"
        for branch in unique_branches
    )
    return Association("numbers", detail, effect, float(np.clip(len(results) * p_value, _MIN_P_VALUE, 1.0)))


def compute_association(
    covariate: Covariate, rows: HostArray, branches: HostArray, branch_names: list[str]
) -> Association:
    """Test whether a covariate is independent of the branches of a split.

    Parameters
    ----------
    covariate : Covariate
        The values of all training samples.
    rows : ndarray of shape (n,)
        The samples to test.
    branches : ndarray of shape (n,)
        Their indices into `branch_names`.
    branch_names : list of str
        Display names for the `detail` of the result.

    Returns
    -------
    Association
        For a covariate with two encodings, the larger effect, with a Bonferroni-adjusted p-value.
    """
    results = []
    if covariate.numbers is not None:
        results.append(_compute_numeric_association(covariate.numbers[rows], branches, branch_names))
    if covariate.codes is not None:
        results.append(
            _compute_categorical_association(covariate.codes[rows], covariate.levels, branches, branch_names)
        )
    if not (tested_results := [result for result in results if not np.isnan(result.p_value)]):
        return results[0]
    strongest = max(tested_results, key=lambda result: result.effect)
    return strongest._replace(p_value=min(1.0, len(tested_results) * strongest.p_value))


def adjust_p_values(p_values: ArrayLike) -> HostArray:
    """Adjust `p_values` (n,) by the Benjamini-Hochberg procedure. NaN stands for no test, and stays NaN."""
    adjusted = np.array(p_values, float)
    is_tested = ~np.isnan(adjusted)
    adjusted[is_tested] = stats.false_discovery_control(adjusted[is_tested])
    return adjusted
