"""Detection, by content, of the columns that are neither samples nor features.

The thresholds are judgments. Each favors retaining a column, and `keep_columns` overrides all of them.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lsbh_gpu.io.layout.missing import MIN_ASSAY_FEATURES

# Fewer values are sorted, distinct or all integers by chance too often among thousands of features.
MIN_PATTERN_LENGTH = 12
# Fewer integers form a run in shuffled order by chance, and fewer features give unstable correlations.
MIN_SHUFFLED_LENGTH = 30
# Registry and record numbers have at least this many digits, all equally many.
MIN_ID_DIGITS = 6
# Logarithms of measured quantities stay below this; larger values need a common ceiling to count as bounded.
MAX_LOG_VALUE = 25
# The upper bound of percentages, such as methylation levels.
MAX_PERCENTAGE = 100
# An annotation's upper quartile exceeds the range of the other features by this factor.
MIN_RANGE_RATIO = 2.5
# A column is unrelated to the samples below this rank correlation with their median profile.
MAX_UNRELATED_CORRELATION = 0.3
# Samples of one assay have a common profile above this median rank correlation.
MIN_COMMON_CORRELATION = 0.7
# Summaries are appended at either end of a table, a few at a time.
MAX_SUMMARY_COLUMNS = 6
# Rows or columns sampled for a check; enough for quartiles and correlations, at a cost independent of size.
MAX_SUBSAMPLE_SIZE = 200
# Bounds each temporary array of a check to about 80 MB.
MAX_SUBSAMPLE_CELLS = 10_000_000
# A summary deviates from its recomputed value by rounding only: this fraction of a real column's deviation.
MAX_SUMMARY_ERROR = 0.02
# A judgment: the approximate probability that a sample equals a statistic in every feature by chance.
MAX_FOOTER_PROBABILITY = 1e-4
# Covers a whole transcriptome. Among more columns, one summary is too slight to justify the search.
MAX_SUMMARIZED_COLUMNS = 100_000


def is_serial(values: NDArray[Any]) -> bool:
    """Return whether `values`, of shape (n_rows,), are serial numbers, possibly with gaps or repeats."""
    if len(values) < MIN_PATTERN_LENGTH or np.any(values != np.round(values)) or values.min() < 0:
        return False
    unique, counts = np.unique(values, return_counts=True)
    if len(unique) < MIN_PATTERN_LENGTH:
        return False
    steps, is_sorted = np.diff(unique), bool(np.all(np.diff(values) >= 0) or np.all(np.diff(values) <= 0))
    is_consecutive = bool(np.mean(steps == 1) >= 0.7)
    if len(unique) < len(values):
        # Subject ids repeat equally often, unlike the values of an integer measurement.
        return is_sorted and is_consecutive and bool(np.mean(counts == counts.max()) >= 0.8)
    if is_sorted:
        return bool(np.median(steps) <= 2 or np.mean(steps == np.median(steps)) >= 0.8)
    return is_consecutive and len(values) >= MIN_SHUFFLED_LENGTH


def is_record_number(values: NDArray[Any]) -> bool:
    """Return whether `values`, of shape (n_rows,), are distinct integers, ascending or of one long format."""
    if len(values) < MIN_PATTERN_LENGTH or np.any(values != np.round(values)):
        return False
    if len(values) >= MIN_SHUFFLED_LENGTH and np.all(np.diff(values) > 0):
        return bool(values[0] >= 0)
    minimum, maximum = values.min(), values.max()
    # Unlike a measurement, such as a platelet count, random ids fill the range of their digit count.
    is_long = (
        minimum >= 10 ** (MIN_ID_DIGITS - 1)
        and len(f"{minimum:.0f}") == len(f"{maximum:.0f}")
        and maximum > 5 * minimum
    )
    return bool(is_long) and len(np.unique(values)) == len(values)


def find_non_features(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Flag serial numbers and, among the features of one assay, annotations and row summaries.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_features)
        The candidate measurements.

    Returns
    -------
    ndarray of bool of shape (n_features,)
    """
    subsample = _subsample_rows(values)
    is_integer_cell = subsample == np.round(subsample)
    is_integer = np.all(is_integer_cell | np.isnan(subsample), axis=0) & is_integer_cell.any(axis=0)
    flags = np.zeros(values.shape[1], dtype=bool)
    if len(values) >= MIN_PATTERN_LENGTH and values.shape[1] > 1:
        # Serial numbers are sorted or distinct, which discards nearly all counts before the exact check.
        steps = np.diff(subsample[:MIN_SHUFFLED_LENGTH], axis=0)
        is_sorted = (np.all(steps >= 0, axis=0) | np.all(steps <= 0, axis=0)) & steps.any(axis=0)
        is_distinct = np.all(np.diff(np.sort(subsample[:MIN_SHUFFLED_LENGTH], axis=0), axis=0) > 0, axis=0)
        for column in np.flatnonzero(is_integer & (is_sorted | is_distinct)).tolist():
            flags[column] = is_serial(values[:, column])
    if values.shape[1] >= MIN_ASSAY_FEATURES and len(values) > 2:
        flags |= _find_out_of_range_columns(subsample, is_integer)
        flags |= _find_integer_codes(subsample, is_integer_cell, is_integer)
        is_signed = np.fmin.reduce(subsample, axis=0) < 0
        if np.mean(is_integer & ~is_signed) >= 0.9:
            # Counts, even estimated ones, are never negative.
            flags |= is_signed & ~is_integer
        flags[~flags] = _find_summaries(subsample[:MIN_SHUFFLED_LENGTH, ~flags])
    return flags


def _find_out_of_range_columns(subsample: NDArray[Any], is_integer: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Flag the columns that lie far outside the range of log-scale or bounded features."""
    magnitudes = np.fmax.reduce(np.abs(subsample), axis=0)
    flags = np.zeros(len(magnitudes), dtype=bool)
    if not np.any(magnitudes > 0):
        return flags
    median, upper, bound = np.quantile(magnitudes[magnitudes > 0], [0.5, 0.8, 0.92], method="lower")
    is_inside = magnitudes <= MIN_RANGE_RATIO * bound
    if not np.any(magnitudes > MIN_RANGE_RATIO * bound):
        return flags
    if np.mean(is_integer[is_inside]) > 0.5:
        # Genotypes and scores share a hard ceiling. Counts have a tail, in which a gene may dominate.
        is_bounded = bound == median == magnitudes[is_inside].max()
    elif np.mean(np.fmin.reduce(subsample, axis=0) < 0) > 0.1:
        is_bounded = bound <= MAX_LOG_VALUE
    else:
        has_ceiling = bound <= min(1.25 * upper, MAX_PERCENTAGE)
        is_bounded = has_ceiling or (bound <= MAX_LOG_VALUE and not _is_linear_scale(subsample[:, is_inside]))
    if not is_bounded:
        return flags
    is_fraction = 0.5 < bound <= 1 and np.fmin.reduce(subsample[:, is_inside], axis=None) >= 0
    threshold = MIN_RANGE_RATIO * bound if is_fraction else max(MIN_RANGE_RATIO * bound, MAX_LOG_VALUE)
    # A marker gene is far out in one subgroup only, so the median has to be out of range too.
    quantiles = np.nanquantile(np.abs(subsample[:, ~is_inside & (magnitudes > 0)]), [0.4, 0.75], axis=0)
    flags[~is_inside & (magnitudes > 0)] = (quantiles[0] > bound) & (quantiles[1] > threshold)
    # Normalized counts and relative abundances sum to a constant with their dominant feature included.
    totals = np.nansum(subsample, axis=1)
    return flags & (np.ptp(totals) > 0.01 * np.abs(totals).max())


def _is_linear_scale(subsample: NDArray[Any]) -> bool:
    """Return whether the standard deviation keeps rising among the features with the highest means."""
    order = np.argsort(np.nanmean(subsample, axis=0))
    middle, _, top = np.array_split(np.nanstd(subsample, axis=0)[order[len(order) // 2 :]], 3)
    return bool(np.median(top) > 1.5 * np.median(middle))


def _find_integer_codes(
    subsample: NDArray[Any], is_integer_cell: NDArray[np.bool_], is_integer: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Flag the few integer columns, such as batches and outcomes, among continuous features."""
    flags = is_integer & (np.fmax.reduce(subsample, axis=0) > np.fmin.reduce(subsample, axis=0))
    flags &= is_integer_cell.sum(axis=0) >= MIN_PATTERN_LENGTH
    # In log counts, estimated counts and floored data, features range from continuous to all integers.
    is_intermediate = ~is_integer & (is_integer_cell.mean(axis=0) > 0.5)
    # Where other features have a floor at zero, 0 and 1 are log2(count + 1) of a rarely detected feature.
    if np.any(~is_integer & (np.mean(subsample == 0, axis=0) >= 0.25)) and not np.any(subsample < 0):
        flags &= np.fmax.reduce(subsample, axis=0) > 1
    return flags & (is_integer.mean() <= 0.1 and not is_intermediate.any())


def find_non_samples(values: NDArray[Any], *, check_scale: bool) -> NDArray[np.bool_]:
    """Flag the rows of `values` that summarize the others or, if `check_scale`, describe the features.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_features)
        The candidate measurements.
    check_scale : bool
        Whether the samples were columns, beside which coordinates, ids and p-values are stored.

    Returns
    -------
    ndarray of bool of shape (n_samples,)
    """
    flags = np.zeros(len(values), dtype=bool)
    if len(values) < 4:
        return flags
    if values.shape[1] < MIN_PATTERN_LENGTH:
        return _find_footer_rows(values)
    if check_scale:
        for row in range(min(MAX_SUMMARY_COLUMNS, len(values))):
            flags[row], flags[-1 - row] = is_serial(values[row]), is_serial(values[-1 - row])
    matrix = _subsample_rows(values.T)
    if check_scale and len(matrix) >= MIN_SHUFFLED_LENGTH:
        flags |= _find_other_scale(matrix)
        flags[~flags] = _find_linear_combinations(matrix[:, ~flags])
    flags[~flags] = _find_summaries(matrix[:: 1 + len(matrix) // (2 * MIN_SHUFFLED_LENGTH), ~flags])
    return flags


def is_typical_sample(matrix: NDArray[Any], column: int, sample_columns: NDArray[Any]) -> bool:
    """Return whether a column deviates from the samples' median profile as the samples themselves do.

    Parameters
    ----------
    matrix : ndarray of shape (n_features, n_columns)
        A table with samples in columns.
    column : int
        The index of the candidate.
    sample_columns : ndarray of int of shape (n_samples,)
        The indices of the known samples.

    Returns
    -------
    bool
    """
    if len(sample_columns) < 4 or len(matrix) < MIN_SHUFFLED_LENGTH:
        return False
    # The inverse hyperbolic sine is logarithmic for counts, and is defined for zeros and negative values.
    frame = pd.DataFrame(np.arcsinh(_subsample_rows(matrix)[:, [column, *sample_columns]]))
    residuals = frame.sub(frame.iloc[:, 1:].median(axis=1), axis=0)
    offsets = residuals.median()
    dispersions = (residuals - offsets).abs().mean()
    typical_dispersion = dispersions.iloc[1:].median()
    has_typical_offset = abs(offsets[0]) <= offsets.iloc[1:].abs().max() + typical_dispersion / 2
    return bool(has_typical_offset and 0.7 * typical_dispersion < dispersions[0] < 2 * typical_dispersion)


def _find_footer_rows(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Flag the last rows of a table of few features that equal, up to rounding, a statistic of the others."""
    flags = np.zeros(len(values), dtype=bool)
    is_complete = np.isfinite(values[-MAX_SUMMARY_COLUMNS:]).all(axis=0) & ~np.isinf(values).any(axis=0)
    values = values[:, is_complete]
    if values.shape[1] < 2:
        return flags
    for count in range(1, min(MAX_SUMMARY_COLUMNS - 1, len(values) - 3) + 1):
        core = pd.DataFrame(values[:-count])
        # Sorting for the median of a long table is too slow to repeat for each `count`.
        names = ["sum", "mean", "std", "count", "min", "max"] + ["median"] * (len(core) <= MAX_SUBSAMPLE_SIZE)
        statistics = core.agg(names)
        if all(_matches_statistic(row, statistics) for row in values[-count:]):
            flags[-count:] = True
    return flags


def _matches_statistic(row: NDArray[Any], statistics: pd.DataFrame) -> bool:
    """Return whether `row` equals a row of `statistics` more closely than a sample would by chance."""
    decimals = next((digits for digits in range(9) if np.all(np.round(row, digits) == row)), 9)
    tolerance = 0.501 * 10.0**-decimals
    matches = (statistics - row).abs().le(tolerance).all(axis=1)
    probability = np.prod(tolerance / np.fmax(statistics.loc["std"].to_numpy(), tolerance))
    is_out_of_range = np.all(row > 2 * statistics.loc["max"].abs().to_numpy())
    is_count = matches["count"] and row.min() >= MIN_PATTERN_LENGTH
    return bool(is_count or (matches.any() and (probability < MAX_FOOTER_PROBABILITY or is_out_of_range)))


def _find_other_scale(matrix: NDArray[Any]) -> NDArray[np.bool_]:
    """Flag the columns of `matrix`, of shape (n_features, n_samples), on another scale than the samples."""
    minimum, maximum = np.fmin.reduce(matrix, axis=0), np.fmax.reduce(matrix, axis=0)
    is_probability = (minimum >= 0) & (maximum <= 1) & np.any((matrix > 0) & (matrix < 1), axis=0)
    # Detection p-values can be half of the columns, so they are not part of the reference.
    is_reference = ~is_probability if is_probability.mean() <= 0.6 else np.ones(len(minimum), dtype=bool)
    reference = _subsample_rows(matrix.T[is_reference]).T
    profile = pd.DataFrame(reference).median(axis=1)
    typical_maximum = pd.Series(np.fmax(maximum, -minimum)[is_reference]).median()
    typical_median = profile.median()
    quartile_rows = np.sum(~np.isnan(matrix), axis=0) // 4
    lower_quartile = np.sort(matrix, axis=0)[quartile_rows, np.arange(len(minimum))]
    is_large = (minimum > 0) & (lower_quartile > MIN_RANGE_RATIO * typical_maximum)
    is_signed = (lower_quartile < 0) & (np.mean(minimum < 0) < 0.25)
    is_integer = np.all(~(matrix % 1 > 0), axis=0)
    is_code = is_integer & (maximum > minimum) & (is_integer.mean() < 0.25)
    flags = is_large | ((is_probability | is_signed | is_code) & (typical_median > 2))
    # Lengths and gene ids overlap the range of counts, but unlike a sample they ignore the genes' levels.
    is_raised = (minimum > 0) & (lower_quartile > MIN_RANGE_RATIO * max(typical_median, 1))
    if not np.any(flags | is_raised):
        return flags
    correlations = _correlate_ranks(matrix[:, flags | is_raised], profile)
    has_common_profile = np.median(_correlate_ranks(reference, profile)) > MIN_COMMON_CORRELATION
    is_unrelated = np.zeros(len(flags), dtype=bool)
    is_unrelated[flags | is_raised] = correlations < MAX_UNRELATED_CORRELATION
    return is_unrelated & (flags | has_common_profile)


def _correlate_ranks(matrix: NDArray[Any], profile: "pd.Series[float]") -> NDArray[np.float64]:
    """Return the Spearman correlation of each column with `profile`, or 0 where it is undefined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return pd.DataFrame(matrix).rank().corrwith(profile.rank()).fillna(0).to_numpy()


def _find_linear_combinations(matrix: NDArray[Any]) -> NDArray[np.bool_]:
    """Flag the last columns of `matrix` that combine earlier ones, as group means and differences do."""
    flags = np.zeros(matrix.shape[1], dtype=bool)
    complete = matrix[np.isfinite(matrix).all(axis=1) & matrix.any(axis=1)]
    # Scaling a row preserves the combinations, and stops a dominant gene from making all columns collinear.
    complete = complete / np.linalg.norm(complete, axis=1, keepdims=True)
    if len(complete) < 2 * matrix.shape[1] or matrix.shape[1] < 4 or not complete.any(axis=0).all():
        return flags
    # The diagonal of R is each column's residual after a regression on the columns before it.
    residuals = np.abs(np.diag(np.linalg.qr(complete / np.linalg.norm(complete, axis=0), "r")))
    flags[-MAX_SUMMARY_COLUMNS:] = residuals[-MAX_SUMMARY_COLUMNS:] < MAX_SUMMARY_ERROR * np.median(residuals)
    # Columns with few distinct values, such as calls or genotypes, coincide by chance.
    for column in np.flatnonzero(flags).tolist():
        flags[column] = 4 * len(np.unique(matrix[:, column])) > len(matrix)
    return flags


def _find_summaries(matrix: NDArray[Any]) -> NDArray[np.bool_]:
    """Flag the columns at either end of `matrix` that equal a statistic of each row's other columns."""
    flags = np.zeros(matrix.shape[1], dtype=bool)
    if matrix.shape[1] > MAX_SUMMARIZED_COLUMNS:
        return flags
    for oriented_matrix, oriented_flags in ((matrix, flags), (matrix[:, ::-1], flags[::-1])):
        for count in range(1, min(MAX_SUMMARY_COLUMNS, matrix.shape[1] - 3) + 1):
            core, candidates = oriented_matrix[:, :-count], oriented_matrix[:, -count:]
            is_informative = np.fmax.reduce(core, axis=1) > np.fmin.reduce(core, axis=1)
            if is_informative.sum() < MIN_PATTERN_LENGTH:
                break
            core, candidates = core[is_informative], candidates[is_informative]
            mean, std = np.nanmean(core, axis=1), np.nanstd(core, axis=1)
            size = np.sum(~np.isnan(core), axis=1)
            sample_std = std * np.sqrt(size / (size - 1))
            statistics = np.stack(
                [mean, mean * size, std, sample_std, sample_std**2, sample_std / np.sqrt(size)]
            )
            # In discrete data a real column often equals the median.
            if core.shape[1] <= MAX_SUBSAMPLE_SIZE and len(np.unique(core)) > core.size / 4:
                statistics = np.vstack([statistics, np.nanmedian(core, axis=1)])
            tolerance = MAX_SUMMARY_ERROR * np.minimum(std, np.abs(statistics) + std / np.sqrt(size))
            errors = np.abs(candidates.T[:, None] - statistics)
            matches = np.any(np.mean(errors <= tolerance, axis=2) >= 0.9, axis=1)
            # An extreme is an exact copy. A real column often equals one that is a common floor or ceiling.
            for extremes in np.nanmin(core, axis=1), np.nanmax(core, axis=1):
                if 2 * len(np.unique(extremes)) > len(extremes):
                    matches |= np.mean(extremes == candidates.T, axis=1) >= 0.9
            oriented_flags[-count:] |= matches & (np.ptp(candidates, axis=0) > 0)
    return flags


def _subsample_rows(values: NDArray[Any]) -> NDArray[Any]:
    """Return a view of at most `MAX_SUBSAMPLE_SIZE` evenly spaced rows."""
    size = np.clip(MAX_SUBSAMPLE_CELLS // values.shape[1], 2 * MIN_PATTERN_LENGTH, MAX_SUBSAMPLE_SIZE)
    return values[:: 1 + (len(values) - 1) // int(size)]
