"""Detect a cohort whose values are on another scale than the training data's.

A legitimate cohort can hold any subset of the training population, down to one sample of a rare class. So
each sample is compared with the training subgroup nearest to it, and margins grow as the sample count falls.
A gross difference is an error. A moderate one is an error only if undoing it changes assignments.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.backends import HostArray, copy_to_host, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix, as_feature_matrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.estimators.cohort.scale_comparison import (
    MAX_FEATURE_RATIO,
    MAX_STD_RATIO,
    MIN_SAMPLE_COUNT,
    ScaleComparison,
    compare_scale,
)
from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.model.rule_set import RuleSet

SCALE_REMEDY = (
    "Prepare the data as the training data were (the same units, logarithm and normalization), or fit the "
    "model again on cohorts that were prepared alike. For a cohort from another platform, pass "
    "harmonize=True (--harmonize)."
)

# The thresholds are judgments, checked on halves, classes and single samples of real data sets.
# No count is this large, so a logged value that stands for more is not a logarithm.
MAX_COUNT = 1e12
# The shift of the median feature, in standard deviations, that is an error whatever its effect.
MAX_MEDIAN_SHIFT = 1.4
# The same for a shift that is an error only if it changes assignments.
MAX_BATCH_SHIFT = 0.5
# A mixture of subgroups that varies less than this fraction of one subgroup indicates other units.
MIN_STD_RATIO = 1 / 3
# A property is common to the features if this fraction of them has it.
MIN_FEATURE_AGREEMENT = 0.85
# The fraction of assignments that a correction may change: samples near a threshold change under any.
MAX_CHANGED_FRACTION = 0.1
# A logarithm about halves `_compute_concentration`, and shallow sequencing raises it.
MIN_CONCENTRATION_RATIO = 0.6
# A reference profile that is flatter than this looks the same after a logarithm.
MIN_REFERENCE_CONCENTRATION = 0.5
# The negative total over the positive total is 1 in centered data, and near 0 after background subtraction.
MAX_NEGATIVE_RATIO = 0.5
# The ratios between logarithms to the bases 2, e and 10, and between decimal units.
CONVERSION_FACTORS = (1 / np.log(2), np.log(10), np.log2(10), 10.0, 100.0, 1000.0)
# A conversion explains a cohort if it leaves this fraction of its distance from the training subgroups.
MAX_CONVERTED_DISTANCE_RATIO = 0.7
# A mean below this many standard errors occurs by chance in 8% of features, and after centering in all.
MAX_CENTERED_T_STATISTIC = 0.1
# The median absolute deviation of a standard normal variable.
NORMAL_MEDIAN_DEVIATION = 0.6745


def _compute_concentration(profile: HostArray) -> float:
    """Compute the log ratio of the mean of the largest 2% of `profile` (p,) to that of its largest 30%."""
    descending = np.sort(profile)[::-1]
    top, bulk = (descending[: 1 + int(fraction * len(profile))].mean() for fraction in (0.02, 0.3))
    return float(np.log(top / bulk)) if bulk > 0 else np.inf


def _summarize_raw_values(X: FeatureMatrix) -> tuple[HostArray, ...]:
    """Return the column sums (p,) of the positive values of `X` (n, p), and three scalars.

    They are the sum of the negative values, their count, and the count of values that are not integers.
    """
    xp = X.backend.xp
    positive_sums, totals = xp.zeros(X.shape[1]), xp.zeros(3)
    for _, values in X.iterate_blocks():
        positive_sums += xp.fmax(values, 0.0).sum(axis=0)
        totals[0] += xp.fmin(values, 0.0).sum()
        totals[1] += xp.count_nonzero(values < 0)
        totals[2] += xp.count_nonzero(values > xp.floor(values))
    return copy_to_host(positive_sums, *totals)


def _detect_processed_values(
    X: FeatureMatrix, transform: Transform, is_absent: HostArray, comparison: ScaleComparison
) -> Iterator[str]:
    """Yield evidence that `X` (n, p) is centered or logged, which the model's transform would conceal."""
    if transform.offset is None or not comparison.is_wide:
        return
    present_values = X.select_columns(np.flatnonzero(~is_absent))
    positive_sums, negative_sum, negative_count, noninteger_count = _summarize_raw_values(present_values)
    is_logged = transform.input_log_base is not None
    expectation = f"the model expects {'logged counts' if is_logged else 'counts or unlogged intensities'}"
    expectation += ", but the values"
    # A model can be forced to take logarithms of centered training data, which then show no shift.
    is_shifted = np.mean(np.abs(comparison.shifts) / comparison.stds) > MAX_BATCH_SHIFT / 2
    if (is_shifted or is_logged) and -negative_sum > MAX_NEGATIVE_RATIO * positive_sums.sum():
        fraction = negative_count / np.prod(present_values.shape)
        yield f"{expectation} are {fraction:.0%} negative, as log ratios and z-scores are"
    if is_logged:
        positive_sums = _summarize_raw_values(present_values.restore_linear_scale(transform))[0]
        if positive_sums.any() and (not noninteger_count or positive_sums.max() > MAX_COUNT * X.shape[0]):
            yield f"{expectation} are {'too large' if noninteger_count else 'integers'}, as unlogged ones are"
    if transform.reference_profile is not None:
        expected = _compute_concentration(transform.reference_profile[~is_absent])
        actual = _compute_concentration(positive_sums)
        is_flat = expected > MIN_REFERENCE_CONCENTRATION and actual < MIN_CONCENTRATION_RATIO * expected
        if is_flat and noninteger_count:
            yield f"{expectation} span a much narrower range, as logarithms do"


def _compute_margin(comparison: ScaleComparison) -> float:
    """Compute the shift, in standard deviations, that sampling error and rare classes can explain."""
    # The features of a sample can be perfectly correlated, so only more samples narrow the margin.
    margin = 1 / np.sqrt(len(comparison.values))
    return float(
        comparison.statistics.small_group_margin + (margin if comparison.is_wide else 0.5 + 2 * margin)
    )


def _detect_gross_shift(comparison: ScaleComparison) -> Iterator[str]:
    """Yield evidence that most features have another level."""
    shift = np.median(np.abs(comparison.shifts) / comparison.stds)
    if shift > MAX_MEDIAN_SHIFT + _compute_margin(comparison) and comparison.is_conclusive:
        yield f"the median feature is {shift:.3g} standard deviations from the nearest training subgroup"


def _detect_gross_variance_change(comparison: ScaleComparison) -> Iterator[str]:
    """Yield evidence that most features vary much more or much less than in training."""
    values, statistics = comparison.values, comparison.statistics
    deviations = np.abs(values - comparison.expected) / NORMAL_MEDIAN_DEVIATION
    ratio = np.nanmedian(deviations / statistics.feature_std)
    if ratio > MAX_STD_RATIO + 2 * _compute_margin(comparison) and comparison.is_conclusive:
        yield f"the values vary about {ratio:.3g} times as much as in training"
    if len(values) < 2 * MIN_SAMPLE_COUNT or not comparison.is_wide or statistics.centroids is None:
        return
    # One subgroup can be far more homogeneous than the others, and rare counts are constant by chance.
    is_mixture = np.unique(comparison.expected, axis=0, return_counts=True)[1].max() < 0.8 * len(values)
    ratio = np.median(np.nanstd(values, axis=0) / statistics.within_group_std)
    if is_mixture and ratio < MIN_STD_RATIO and np.mean(values == 0) < 0.25:
        yield f"the values vary only {ratio:.2g} times as much as within a training subgroup"


Correction = tuple[str, HostArray]
"""A description of a difference from the training data, and the values (n, m) with it undone."""


def _standardize_to_training(comparison: ScaleComparison) -> HostArray:
    """Give each feature its training mean and standard deviation, which undoes any linear change."""
    values, statistics = comparison.values, comparison.statistics
    stds = np.nanstd(values, axis=0)
    mean = (
        (statistics.min_group_mean + statistics.max_group_mean) / 2
        if statistics.mean is None
        else statistics.mean
    )
    return mean + (values - np.nanmean(values, axis=0)) / np.where(stds > 0, stds, 1) * statistics.feature_std


def _correct_centering(comparison: ScaleComparison) -> Iterator[Correction]:
    """Yield a correction if the features have mean zero, and those of the training data did not."""
    values, statistics = comparison.values, comparison.statistics
    if len(values) < MIN_SAMPLE_COUNT:
        return
    means, stds = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    standard_errors, has_negatives = stds / np.sqrt(len(values)), np.nanmin(values, axis=0) < 0
    is_exact = (np.abs(means) < MAX_CENTERED_T_STATISTIC * standard_errors)[stds > 0]
    is_centered = len(is_exact) > 2 and is_exact.mean() >= MIN_FEATURE_AGREEMENT
    # A subsample of centered data has means of zero within sampling error, far from the training subgroups.
    is_far = np.nanmean(np.abs(comparison.expected), axis=0) > MAX_BATCH_SHIFT * statistics.within_group_std
    is_far &= (statistics.min_group_mean >= 0) | (statistics.max_group_mean <= 0)
    if is_far.mean() > 0.5:
        is_near_zero = (np.abs(means) <= 2.5 * standard_errors) & has_negatives
        is_centered |= is_near_zero[is_far].mean() >= MIN_FEATURE_AGREEMENT
    if is_centered:
        yield "the features are centered or z-scored", _standardize_to_training(comparison)


def _correct_common_shift(comparison: ScaleComparison) -> Iterator[Correction]:
    """Yield a correction for a shift that is linear in the training level, as one of logarithm base is."""
    values, stds = comparison.values, comparison.stds
    if not comparison.is_wide or not comparison.is_conclusive:
        return
    design = np.c_[np.ones(len(stds)), np.nanmean(comparison.expected, axis=0)]
    intercept, slope = np.linalg.lstsq(design / stds[:, None], comparison.shifts / stds)[0]
    fitted = design @ [intercept, slope]
    size = np.median(np.abs(fitted) / stds)
    is_common = np.mean(comparison.shifts * fitted > 0) >= MIN_FEATURE_AGREEMENT
    if is_common and size > MAX_BATCH_SHIFT + _compute_margin(comparison) and slope > -1:
        description = f"nearly all features are shifted alike, by about {size:.2g} standard deviations"
        yield description, (values - intercept) / (1 + slope)


def _correct_magnitude(comparison: ScaleComparison) -> Iterator[Correction]:
    """Yield a correction for a smaller unit, which shifts features with means near zero very little."""
    values, statistics = comparison.values, comparison.statistics
    if not comparison.is_wide:
        return
    expected = np.nanmean((comparison.expected / statistics.within_group_std) ** 2) + 1
    ratio = np.sqrt(np.nanmean((values / statistics.within_group_std) ** 2) / expected)
    # A subgroup whose values are mostly zero also has a small magnitude.
    if np.mean(values == 0) < 0.5 and 0 < ratio < 1 / (MAX_STD_RATIO + 1 / len(values)):
        description = f"the values are about {ratio:.2g} times as large"
        yield description, values / ratio
        if len(values) >= MIN_SAMPLE_COUNT and ratio < 1 / MAX_FEATURE_RATIO:
            yield description, _standardize_to_training(comparison)


def _correct_conversion(comparison: ScaleComparison) -> Iterator[Correction]:
    """Yield a correction if a standard conversion brings the cohort much nearer to the training subgroups.

    Only conversions that enlarge values are tried: shrinking noise brings any cohort nearer to a centroid.
    """
    values, statistics = comparison.values, comparison.statistics
    if statistics.centroids is None or (len(values) < MIN_SAMPLE_COUNT and not comparison.is_wide):
        return
    distance = comparison.compute_distance()
    if distance < 1 + 1 / np.sqrt(len(values)) + statistics.small_group_margin:
        return
    conversions = {f"multiplied by {factor:.4g}": values * factor for factor in CONVERSION_FACTORS}
    unlogged = np.exp2(np.minimum(values, np.finfo(np.float32).maxexp)) - 1
    # Unlogging shrinks every value below 1.
    if np.nansum(np.abs(unlogged)) > np.nansum(np.abs(values)):
        conversions["unlogged"] = unlogged
    distances = {
        name: ScaleComparison(converted, statistics).compute_distance()
        for name, converted in conversions.items()
    }
    best = min(distances, key=distances.__getitem__)
    if distances[best] < MAX_CONVERTED_DISTANCE_RATIO * distance:
        yield f"the values match the training subgroups much better when {best}", conversions[best]


def _exclude_rare_class_markers(
    is_selected: HostArray, statistics: FeatureStatistics, rules: RuleSet
) -> HostArray:
    """Deselect the tree's features if a class may lack a centroid: its markers lie outside every range."""
    if statistics.centroids is not None and len(statistics.centroids) < len(statistics.subgroup_regions):
        return is_selected & ~np.isin(statistics.features, rules.tree.features)
    return is_selected


def _correct_features(comparison: ScaleComparison, rules: RuleSet) -> Iterator[Correction]:
    """Yield a correction for single features in other units."""
    statistics = comparison.statistics
    is_shifted = _exclude_rare_class_markers(comparison.find_shifted_features(), statistics, rules)
    if is_shifted.any():
        names = format_name_list(rules.feature_names[feature] for feature in statistics.features[is_shifted])
        corrected = np.where(is_shifted, _standardize_to_training(comparison), comparison.values)
        yield f"the values of {names} are far from their training range", corrected


def _correct_filled_features(comparison: ScaleComparison, rules: RuleSet) -> Iterator[Correction]:
    """Yield one correction per centroid for features that hold a fill value, whose true values are lost."""
    statistics = comparison.statistics
    is_filled = _exclude_rare_class_markers(comparison.find_filled_features(), statistics, rules)
    if not is_filled.any():
        return
    names = format_name_list(rules.feature_names[feature] for feature in statistics.features[is_filled])
    description = (
        f"the values of {names} are constant and far from their training range (set unmeasured features to "
        "NaN, not to a fill value such as 0)"
    )
    extremes = [statistics.min_group_mean, statistics.max_group_mean]
    for centroid in extremes if statistics.centroids is None else statistics.centroids:
        yield description, np.where(is_filled, centroid, comparison.values)


def _detect_harmful_change(
    comparison: ScaleComparison, rules: RuleSet, labels: HostArray | None
) -> Iterator[str]:
    """Yield evidence of each moderate difference that changes too many assignments."""

    def assign_subgroups(values: HostArray) -> HostArray:
        """Apply the rules to transformed `values` (n, m)."""
        columns = np.full(len(rules.feature_names), -1)
        columns[comparison.statistics.features] = np.arange(values.shape[1])
        return replace(rules, transform=Transform()).predict(
            as_feature_matrix(values).select_columns(columns), labels
        )

    corrections = [_correct_filled_features(comparison, rules)]
    # Size factors remove a common shift or factor, so what remains of one is an effect of low counts.
    if rules.transform.reference_profile is None:
        corrections += [_correct_centering(comparison), _correct_common_shift(comparison)]
        if rules.transform.offset is None:
            corrections += [_correct_magnitude(comparison), _correct_conversion(comparison)]
        corrections.append(_correct_features(comparison, rules))
    for description, corrected in chain(*corrections):
        fraction = np.mean(assign_subgroups(comparison.values) != assign_subgroups(corrected))
        if fraction > MAX_CHANGED_FRACTION:
            yield f"{description}, which changes the subgroup of {fraction:.0%} of the samples"


def validate_scale(
    X: FeatureMatrix,
    labels: HostArray | None,
    rules: RuleSet,
    statistics: FeatureStatistics,
    is_absent: HostArray,
) -> None:
    """Raise a ValueError if the cohort is clearly on another scale than the training data.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        Untransformed, with the model's columns. Pass a subsample: its columns
        ``statistics.features`` are copied to the host.
    labels : ndarray of shape (n_samples,) or None
    rules : RuleSet
    statistics : FeatureStatistics
    is_absent : boolean ndarray of shape (n_features,)
    """
    values = X.apply_transform(rules.transform).gather_block(columns=statistics.features)
    comparison = compare_scale(to_host(values), statistics)
    if not comparison.values.size:
        return
    evidence_items = chain(
        _detect_processed_values(X, rules.transform, is_absent, comparison),
        _detect_gross_shift(comparison),
        # Shallow sequencing changes the variance of counts.
        _detect_gross_variance_change(comparison) if rules.transform.reference_profile is None else (),
        _detect_harmful_change(comparison, rules, labels),
    )
    if evidence := next(evidence_items, None):
        raise ValueError(f"The data are on another scale than the training data: {evidence}. {SCALE_REMEDY}")
