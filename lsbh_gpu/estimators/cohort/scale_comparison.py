"""Compare the values of a cohort with the training subgroups nearest to its samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.backends import HostArray

# A feature's shift in standard deviations. No subset of over 1/16 of a population has a mean this far out.
MAX_FEATURE_SHIFT = 4.0
# A ratio of deviations or magnitudes beyond this indicates other units. log2 over log10 is 3.3.
MAX_STD_RATIO = 2.5
# The larger ratio that indicates this for a single feature, which can vary in one subgroup only.
MAX_FEATURE_RATIO = 8.0
# Fewer samples give no usable standard deviation, and may be outliers.
MIN_SAMPLE_COUNT = 6
# With fewer features, one biological difference can move the median feature.
MIN_FEATURE_COUNT = 20
# By Cantelli's inequality, at most a fifth of a subgroup's values lie this many standard deviations out.
MIN_FILL_DEVIATION = 2.0
# Bounds the probability that a feature is constant by chance, so that 1,000 features give 0.1% false alarms.
MAX_FILL_P_VALUE = 1e-6


@dataclass(frozen=True, eq=False)
class ScaleComparison:
    """Transformed `values` (n, m) of a cohort, in the columns `statistics.features`, none of them all NaN."""

    values: HostArray
    statistics: FeatureStatistics

    @property
    def is_wide(self) -> bool:
        """Whether there are enough features for statistics across features."""
        return self.values.shape[1] >= MIN_FEATURE_COUNT

    @cached_property
    def expected(self) -> HostArray:
        """Each sample's nearest training centroid (n, m), or its nearest point in their range."""
        values, statistics = self.values, self.statistics
        if statistics.centroids is None:
            return np.clip(values, statistics.min_group_mean, statistics.max_group_mean)
        origin = (statistics.min_group_mean + statistics.max_group_mean) / 2
        centroids = np.nan_to_num((statistics.centroids - origin) / statistics.within_group_std)
        offsets = np.nan_to_num((values - origin) / statistics.within_group_std)
        distances = ~np.isnan(values) @ (centroids**2).T - 2 * offsets @ centroids.T
        return origin + statistics.within_group_std * centroids[distances.argmin(axis=1)]

    @cached_property
    def shifts(self) -> HostArray:
        """Each feature's signed shift (m,) from `expected`.

        It is the smaller of the mean and the median: outliers move the first, and skewness the second.
        """
        residuals = self.values - self.expected
        mean, median = (
            np.nanmean(residuals, axis=0),
            np.ma.median(np.ma.masked_invalid(residuals), axis=0).data,
        )
        return np.where(np.abs(mean) < np.abs(median), mean, median)

    @property
    def stds(self) -> HostArray:
        """The unit (m,) of a shift. With few features, subgroups differ too much in their variance."""
        return self.statistics.within_group_std if self.is_wide else self.statistics.feature_std

    @cached_property
    def is_conclusive(self) -> bool:
        """Whether the samples are numerous enough, or far enough out, to be evidence."""
        values, statistics = self.values, self.statistics
        return len(values) >= MIN_SAMPLE_COUNT or bool(
            np.mean(statistics.compute_distances(values) > statistics.max_distance) > 0.5
        )

    def compute_distance(self) -> float:
        """Compute the median sample's RMS distance from `expected`, which is about 1 in the training data."""
        squares = ((self.values - self.expected) / self.statistics.within_group_std) ** 2
        counts = np.maximum(np.count_nonzero(~np.isnan(squares), axis=1), 1)
        return float(np.sqrt(np.median(np.nansum(squares, axis=1) / counts)))

    def find_shifted_features(self) -> HostArray:
        """Find the features (m,) whose level or standard deviation is far from that in training."""
        values, statistics = self.values, self.statistics
        shifts = np.abs(self.shifts) / statistics.feature_std
        # Single values of a skewed feature can lie tens of standard deviations out.
        is_shifted = shifts > MAX_FEATURE_SHIFT * (1 + MIN_SAMPLE_COUNT / len(values))
        if len(values) >= MIN_SAMPLE_COUNT:
            lower, upper = np.quantile(
                np.where(np.isnan(values), self.expected, values), [0.25, 0.75], axis=0
            )
            is_shifted |= upper - lower > MAX_FEATURE_RATIO * statistics.feature_std
            # A smaller unit leaves nonzero values that are tiny beside every subgroup's mean.
            magnitudes, min_level = (
                np.abs(values),
                np.abs(np.clip(0, statistics.min_group_mean, statistics.max_group_mean)),
            )
            is_tiny = MAX_STD_RATIO * np.nanmax(magnitudes, axis=0) < min_level
            is_shifted |= (
                is_tiny & (np.nanmin(magnitudes, axis=0) > 0) & (min_level > 2 * statistics.within_group_std)
            )
        return is_shifted

    def find_filled_features(self) -> HostArray:
        """Find the features (m,) that are constant at a value that no training subgroup could have."""
        minimum, counts = np.nanmin(self.values, axis=0), np.count_nonzero(~np.isnan(self.values), axis=0)
        is_constant = (minimum == np.nanmax(self.values, axis=0)) & (counts > 1)
        deviations = self.statistics.compute_deviations(minimum)
        # Cantelli's inequality bounds the probability of each value by 1 / (1 + deviation**2).
        is_improbable = counts * np.log1p(deviations**2) > -np.log(MAX_FILL_P_VALUE)
        return is_constant & (deviations > MIN_FILL_DEVIATION) & is_improbable


def compare_scale(values: HostArray, statistics: FeatureStatistics) -> ScaleComparison:
    """Pair the transformed `values` (n, m) with their training `statistics`, without the all-NaN columns."""
    is_present = np.asarray(~np.isnan(values).all(axis=0))
    return ScaleComparison(values[:, is_present], statistics.select_features(is_present))
