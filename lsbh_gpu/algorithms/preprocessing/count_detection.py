"""Detection of raw counts and unlogged intensities, from a dense subsample of a matrix."""

import numpy as np
from scipy import stats

from lsbh_gpu.algorithms.disclosure import MIN_GROUP_SIZE
from lsbh_gpu.algorithms.preprocessing.subsample import Subsample
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.transform import Transform

_TINY = np.finfo(float).tiny

# With fewer features, a relation between their means and standard deviations is common in mixed units.
MIN_FEATURES_FOR_MEAN_VARIANCE_TREND = 50
# With fewer features, a factor that all of them share is too often the signal itself.
# The smallest targeted gene panels have about this many.
MIN_FEATURES_FOR_SIZE_FACTORS = 6
# The features with the largest means show the depth; more of them would add noise and time.
MAX_DEPTH_TEST_FEATURES = 100
# The one-sided normal quantile for about 0.001, so that sampling error rarely decides.
MIN_Z_SCORE = 3.0
# The one-sided normal quantile for 0.05. Three quarters of the features must reach it together.
MIN_FEATURE_Z_SCORE = 1.64
# Counts have equal slopes on depth, and at least Poisson dispersion. Half allows for sampling error.
MIN_RELATIVE_SLOPE = MIN_DISPERSION = 0.5
# The variance of counts grows with at least the first power of the mean, and that of additive noise with
# the power 0. This is the midpoint.
MIN_VARIANCE_EXPONENT = 0.5
# A table of scores may have a few other columns, such as an age. In counts, more exceed the median maximum.
MAX_UNBOUNDED_FRACTION = 0.1


def find_count_unit(subsample: Subsample) -> float | None:
    """Return the value of one count, or None if the values are not counts."""
    if not subsample.positive_count or subsample.negative_count:
        return None
    xp, positive = subsample.backend.xp, subsample.positive_values
    multiples = positive / positive[0]
    unit, row_count, is_multiple, integer_fraction = copy_to_host(
        positive[0],
        (subsample.values == positive[0]).any(axis=1).sum(),
        (abs(multiples - xp.rint(multiples)) < 5e-7).all(),
        (positive == xp.rint(positive)).mean(),
    )
    # The model file stores the unit, so it must not be the value of a few samples.
    if row_count >= MIN_GROUP_SIZE and is_multiple:
        return float(unit)
    # Estimated counts are fractional only where reads map to several features.
    return 1.0 if integer_fraction > 0.5 else None


def is_bounded_scale(subsample: Subsample) -> bool:
    """Test whether most columns are censored at one maximum, as scores and pixels are."""
    maxima = subsample.maxima
    bound = np.median(maxima)
    unbounded_fraction = np.mean(maxima > bound)
    # Most columns of very sparse counts have the maximum 1, so a binary table may have no other column.
    is_bound = unbounded_fraction <= (MAX_UNBOUNDED_FRACTION if bound > 1 else 0)
    return bool(is_bound and np.mean(maxima == bound) > 0.5)


def has_wide_range(subsample: Subsample, count_unit: float | None) -> bool:
    """Test whether the values are mostly positive and span about an order of magnitude or more."""
    if subsample.positive_count <= 2 * subsample.negative_count:
        return False
    minimum, median, upper_quantile, maximum = subsample.compute_positive_quantiles(0, 0.5, 0.999, 1)
    return maximum >= 10 * minimum if count_unit == minimum else upper_quantile >= 8 * median


def has_mean_variance_trend(subsample: Subsample) -> bool:
    """Test whether the columns, none of them constant, are right-skewed and vary with their mean."""
    xp, values = subsample.backend.xp, subsample.values
    (moments,) = FeatureMatrix(subsample.backend, values).compute_moments().split_groups()
    stds = xp.sqrt(xp.maximum(moments.variances, _TINY))
    z_scores = (values - moments.means) / stds
    skews = xp.nansum(z_scores * z_scores * z_scores, axis=0) / moments.counts
    means, stds, skews = copy_to_host(moments.means, stds, skews)
    return bool(np.median(skews) > 0.2 and np.corrcoef(stats.rankdata([means, stds], axis=1))[0, 1] > 0.5)


def _has_common_factor(backend: Backend, values: Array, means: HostArray, weights: HostArray) -> bool:
    """Test whether at least three quarters of the columns of `values` (n, p) rise with the row totals."""
    xp, column_means, column_weights = backend.xp, backend.to_device(means), backend.to_device(weights)
    is_present = ~xp.isnan(values)
    contributions = xp.where(is_present, values, 0.0) * column_weights
    references = is_present * column_means * column_weights
    # Each column is compared with the size factor of the other columns, which is independent of its noise.
    other_totals, other_references = (x.sum(axis=1, keepdims=True) - x for x in (contributions, references))
    is_defined = other_references > 0
    size_factors = xp.where(is_defined, other_totals / xp.where(is_defined, other_references, 1.0), 1.0)
    products = xp.where(is_present, (values / column_means - 1) * (size_factors - 1), 0.0)
    sums, square_sums, counts, *half_totals = copy_to_host(
        products.sum(axis=0),
        (products * products).sum(axis=0),
        is_present.sum(axis=0),
        *(contributions[:, start::2].sum(axis=1) for start in (0, 1)),
    )
    lower_slope, median_slope = np.quantile(sums / counts, [0.25, 0.5])
    if lower_slope <= 0:
        return False
    # Markers of a real subgroup have larger slopes, so unequal slopes pass if each is significant by itself.
    if np.quantile(sums / np.maximum(np.sqrt(square_sums), _TINY), 0.25) >= MIN_FEATURE_Z_SCORE:
        return True
    return bool(
        lower_slope >= MIN_RELATIVE_SLOPE * median_slope
        and np.ptp(half_totals, axis=1).all()
        and np.corrcoef(half_totals)[0, 1] * np.sqrt(len(values)) >= MIN_Z_SCORE
    )


def _has_count_noise(
    backend: Backend, values: Array, means: HostArray, weights: HostArray, count_unit: float | None
) -> bool:
    """Test whether the variance of `values` (n, p) about size factor times mean grows as that of counts."""
    xp = backend.xp
    size_factors = FeatureMatrix(backend, values).compute_size_factors(Transform(None, means, weights))
    is_used = ~xp.isnan(values) & (values > 0).any(axis=1, keepdims=True)
    expected = size_factors[:, None] * backend.to_device(means)
    pearson = xp.where(is_used, (values - expected) ** 2 / expected, 0.0)
    dispersions = pearson.sum(axis=0) / is_used.sum(axis=0)
    row_sums = (pearson / xp.maximum(dispersions, _TINY)).sum(axis=1)
    dispersions, row_sums, row_counts, size_factors = copy_to_host(
        dispersions, row_sums, is_used.sum(axis=1), size_factors
    )
    if count_unit is not None and np.quantile(dispersions, 0.25) < MIN_DISPERSION * count_unit:
        return False
    # Across all values: this rejects features of different means that have one noise level.
    used_count = int(row_counts.sum())
    order = xp.argsort(xp.where(is_used, expected, np.inf).ravel(), kind="stable")[:used_count]
    scaled = (pearson * expected ** (1 - MIN_VARIANCE_EXPONENT)).ravel()[order]
    if scaled[(used_count + 1) // 2 :].mean() <= scaled[: (used_count + 1) // 2].mean():
        return False
    # Within each feature: this rejects mixed units with additive noise. The slope is the exponent minus 1.
    rows = row_counts > 0
    fit = stats.linregress(np.log(size_factors[rows]), row_sums[rows] / row_counts[rows])
    return bool(fit.slope >= min(MIN_VARIANCE_EXPONENT - 1, -MIN_Z_SCORE * fit.stderr))


def has_depth_factor(
    subsample: Subsample, means: HostArray, weights: HostArray, count_unit: float | None
) -> bool:
    """Test whether one factor per row multiplies all columns, with noise that grows as that of counts does.

    Parameters
    ----------
    subsample : Subsample
        Without constant columns.
    means : ndarray of shape (n_features,)
        The mean of each column, with negative values as 0.
    weights : ndarray of shape (n_features,)
        The weight of each feature in a size factor.
    count_unit : float or None
        If set, the residual variance must also be about that of Poisson counts or more.

    Returns
    -------
    bool
    """
    backend = subsample.backend
    columns = np.argsort(-means * (weights > 0), kind="stable")[:MAX_DEPTH_TEST_FEATURES]
    columns = columns[means[columns] * weights[columns] > 0]
    if len(columns) < 2:
        return False
    values = FeatureMatrix(backend, subsample.values).clip_negative_values().gather_block(columns=columns)
    arguments = backend, values, means[columns], weights[columns]
    return _has_common_factor(*arguments) and _has_count_noise(*arguments, count_unit)
