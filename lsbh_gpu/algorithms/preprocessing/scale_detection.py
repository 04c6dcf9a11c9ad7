"""Detection of normalized or logged counts, and of log-normal panels, from a dense subsample of a matrix."""

import math

import numpy as np

from lsbh_gpu.algorithms.preprocessing.subsample import Subsample, select_evenly
from lsbh_gpu.backends import copy_to_host
from lsbh_gpu.data.transform import MAX_EXPONENT, Transform

# None stands for unlogged values.
_LOG_BASES = (None, 2.0, math.e, 10.0)
# Each row is tested separately, so a few rows suffice. The limit bounds the cost of the exponentials.
_MAX_TESTED_ROWS = 64
# Counts from 2 to this are tested. Logarithms written with two decimals blur larger ones.
_MAX_TESTED_COUNT = 8
# A fifth of continuous values lie this close to an integer.
_INTEGER_TOLERANCE = 0.1
# Three times the fraction expected by chance. It allows for deep rows whose least positive value is 2 counts.
_MIN_INTEGER_FRACTION = 0.6
# With this many tested values, continuous ones reach that fraction with a probability below 1e-5.
_MIN_TESTED_VALUES = 30
# Raw counts have one unit in all rows, except for rounding error.
_UNIT_TOLERANCE = 1e-4

# With fewer features, skewness is too often the result of a small, distant group.
MIN_LOG_NORMAL_FEATURES = 4
# The log-likelihood per value by which the log-normal must exceed the normal. A log-normal feature with a
# coefficient of variation of 0.4 reaches it; less skewed features do not need the logarithm.
_MIN_LOG_NORMAL_GAIN = 0.1
# A judgment: the other features may be ordinary ones, such as an age.
_MIN_LOG_NORMAL_FRACTION = 2 / 3
# Features with more zeros are sparse counts or indicators, whose positive values say little about the scale.
_MIN_POSITIVE_FRACTION = 0.5


def detect_processed_counts(subsample: Subsample, count_unit: float | None) -> Transform | None:
    """Detect counts that were scaled by one factor per row, logged as ``log(1 + x)``, or both.

    On the linear scale, the values of such a row are integer multiples of its least positive value.

    Parameters
    ----------
    subsample : Subsample
    count_unit : float or None
        From `find_count_unit`. It is also 1 for base-2 logarithms of sparse counts, most of which are 1.

    Returns
    -------
    Transform or None
        It has no offset, and describes the input. None if the values are not such counts.
    """
    if not subsample.positive_count or subsample.negative_count:
        return None
    backend, xp = subsample.backend, subsample.backend.xp
    values = subsample.values[backend.to_device(select_evenly(len(subsample.values), _MAX_TESTED_ROWS))]
    values, summaries = xp.where(values > 0, values, 0.0), []
    for base in _LOG_BASES:
        linear = values if base is None else xp.expm1(xp.minimum(values * math.log(base), MAX_EXPONENT))
        units = xp.where(linear > 0, linear, np.inf).min(axis=1, keepdims=True)
        counts = xp.minimum(linear, units * (_MAX_TESTED_COUNT + 1)) / units
        is_tested = (counts > 1.5) & (counts < _MAX_TESTED_COUNT + 0.5)
        errors = xp.where(is_tested, abs(counts - xp.rint(counts)), 0.0)
        totals = is_tested.sum(), (errors > _INTEGER_TOLERANCE).sum(), errors.sum()
        unit_range = units.min(), xp.where(units < np.inf, units, 0.0).max()
        summaries.append(xp.stack([total.astype(np.float64) for total in (*totals, *unit_range)]))
    tested_counts, noninteger_counts, error_sums, min_units, max_units = np.transpose(
        copy_to_host(*summaries)
    )
    is_match = (tested_counts >= _MIN_TESTED_VALUES) & (
        noninteger_counts <= (1 - _MIN_INTEGER_FRACTION) * tested_counts
    )
    if not is_match.any():
        return None
    # The logarithm of small values is nearly linear, so several bases can match.
    best = int(np.where(is_match, error_sums / np.maximum(tested_counts, 1), np.inf).argmin())
    base = _LOG_BASES[best]
    if max_units[best] > (1 + _UNIT_TOLERANCE) * min_units[best]:
        return Transform(is_normalized=True, input_log_base=base) if count_unit is None else None
    # Any integers match base 2, since their powers are integers. Logged counts would start from one count.
    if base is None or (count_unit is not None and (is_match[0] or min_units[best] > 1 + _UNIT_TOLERANCE)):
        return None
    return Transform(count_unit=float(f"{min_units[best]:.2g}"), input_log_base=base)


def find_log_normal_offset(subsample: Subsample) -> float | None:
    """Test whether most columns, none of them constant, are nearer to log-normal than to normal.

    Parameters
    ----------
    subsample : Subsample

    Returns
    -------
    float or None
        An offset that lies below the bulk of every such column, whatever its unit. None if the test fails.
    """
    xp, values = subsample.backend.xp, subsample.values
    if subsample.negative_count or values.shape[1] < MIN_LOG_NORMAL_FEATURES:
        return None
    is_positive = values > 0
    counts, moments = is_positive.sum(axis=0), []
    for scaled in xp.where(is_positive, values, 0.0), xp.log(xp.where(is_positive, values, 1.0)):
        means = scaled.sum(axis=0) / xp.maximum(counts, 1)
        deviations = xp.where(is_positive, scaled - means, 0.0)
        moments += [means, (deviations * deviations).sum(axis=0) / xp.maximum(counts, 1)]
    counts, present_counts, variances, log_means, log_variances = copy_to_host(
        counts, (values >= 0).sum(axis=0), *moments[1:]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        gains = np.log(variances / log_variances) / 2 - log_means
    is_log_normal = (gains > _MIN_LOG_NORMAL_GAIN) & (counts > _MIN_POSITIVE_FRACTION * present_counts)
    if is_log_normal.mean() < _MIN_LOG_NORMAL_FRACTION:
        return None
    return float(np.exp(log_means - 3 * np.sqrt(log_variances))[is_log_normal].min())
