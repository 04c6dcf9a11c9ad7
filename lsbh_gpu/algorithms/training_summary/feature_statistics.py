"""Statistics for detecting samples, features or a cohort on another scale than the training data.

A cohort may hold the subgroups in any proportions, so a value is measured by how far it lies outside the
range of the training subgroups' means.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lsbh_gpu.algorithms.disclosure import (
    MIN_GROUP_SIZE,
    count_contributions,
    find_supported_features,
    round_geometric,
    round_to_resolution,
)
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host, to_host
from lsbh_gpu.backends.indexing import upload_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix, as_feature_matrix
from lsbh_gpu.data.moments import ColumnMoments

MEAN_RESOLUTION = 0.25
"""Rounding step of a mean, in standard deviations. The exact mean, which omits outliers, would disclose an
outlier when subtracted from a table's mean. This step blurs a sum of 5 values by about 1 SD."""

STD_STEPS_PER_OCTAVE = 16
"""Standard deviations are rounded by at most 2.2%, which keeps the weights of missing features accurate."""

LIMIT_STEPS_PER_OCTAVE = 4
"""The limit follows from the most distant samples, and as twice their distance needs only steps of 19%."""

# Keeps the centroids of 1,000 features to about 0.5 MB of JSON.
_MAX_CENTROIDS = 64
# Leaves 20 rows above the 0.99 quantile that sets the limit.
_MAX_SUBSAMPLE_ROWS = 2000
# One wild value makes an outlier, which is not a sample on another scale.
_MAX_DEVIATION = 20.0
# A judgment: new samples lie farther from the means than those that set them.
_LIMIT_FACTOR = 2.0
# A judgment: one standard deviation per feature is ordinary noise.
_MIN_LIMIT = 1.0


@dataclass(frozen=True, eq=False)
class FeatureStatistics:
    """Rounded statistics of the transformed training values, for m non-constant features.

    Attributes
    ----------
    features : ndarray of int of shape (m,)
    min_group_mean, max_group_mean : ndarray of shape (m,)
        Among the subgroups of at least `MIN_GROUP_SIZE` independent samples.
    within_group_std, feature_std : ndarray of shape (m,)
        The standard deviation within subgroups, and overall.
    max_distance : float
        The value of `compute_distances` above which a sample is out of distribution.
    mean : ndarray of shape (m,) or None, default=None
        The overall mean. None for a model from format version 1.
    centroids : ndarray of shape (n_centroids, m) or None, default=None
        The means of the largest subgroups, NaN where too few values are present. None like `mean`.
    small_group_margin : float, default=0.0
        How far, in units of `within_group_std`, a typical feature of a subgroup too small for a centroid lies
        outside the range of the centroids. The range of the means and `feature_std` include it.
    is_reference : boolean ndarray of shape (m,) or None, default=None
        The features that `compute_distances` uses, so that it is the same for every cut. None for all.
    subgroup_regions : tuple of int, default=()
        The region of each subgroup that was summarized, which are those of the significant splits.
    """

    features: HostArray
    min_group_mean: HostArray
    max_group_mean: HostArray
    within_group_std: HostArray
    feature_std: HostArray
    max_distance: float
    mean: HostArray | None = None
    centroids: HostArray | None = None
    small_group_margin: float = 0.0
    is_reference: HostArray | None = None
    subgroup_regions: tuple[int, ...] = ()

    def select_features(self, mask: HostArray) -> "FeatureStatistics":
        """Return the statistics of the features in `mask` (m,)."""
        arrays: dict[str, Any] = {
            name: array[..., mask] for name, array in vars(self).items() if isinstance(array, np.ndarray)
        }
        return replace(self, **arrays)

    def compute_deviations(self, values: HostArray) -> HostArray:
        """Compute how far `values` (..., m) lie outside the range of the means, in within-group SDs."""
        return np.asarray(
            _compute_deviations(values, self.min_group_mean, self.max_group_mean, self.within_group_std)
        )

    def compute_distances(self, values: Any) -> HostArray:
        """Compute each row's mean deviation over the reference features that are present.

        Parameters
        ----------
        values : FeatureMatrix or ndarray of shape (n_samples, m)
            The transformed columns `features`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        if 0 in values.shape:
            return np.zeros(values.shape[0])
        X = as_feature_matrix(values)
        if self.is_reference is not None and not self.is_reference.all():
            reference_values = X.select_columns(np.flatnonzero(self.is_reference))
            return self.select_features(self.is_reference).compute_distances(reference_values)
        xp, distances = X.backend.xp, X.backend.xp.empty(X.shape[0])
        ranges = X.backend.to_device(
            np.stack([self.min_group_mean, self.max_group_mean, self.within_group_std])
        )
        for rows, block in X.iterate_blocks():
            deviations = xp.minimum(_compute_deviations(block, *ranges), _MAX_DEVIATION)
            distances[rows] = xp.nansum(deviations, axis=1) / xp.maximum(
                (~xp.isnan(deviations)).sum(axis=1), 1
            )
        return np.asarray(to_host(distances))


def _compute_deviations(values: Array, lower: Array, upper: Array, stds: Array) -> Array:
    """Compute the distance of `values` (..., m) from the range `lower` to `upper` (m,), in `stds` (m,)."""
    return abs(values - values.clip(lower, upper)) / stds


def _list_group_rows(backend: Backend, groups: Array) -> list[Array]:
    """List the ascending rows, on the device, of each id from 0 to the maximum of `groups` (n,)."""
    bounds = to_host(backend.xp.bincount(groups)).cumsum().tolist()
    # NumPy uses radix sort for integers of at most 16 bits.
    order = backend.xp.argsort(groups.astype(np.min_scalar_type(len(bounds))), kind="stable")
    return [order[start:stop] for start, stop in pairwise([0, *bounds])]


def _pool_moments(xp: Any, groups: list[ColumnMoments]) -> ColumnMoments:
    """Compute the moments (m,) of the union of disjoint `groups` of rows."""
    counts, nonzero_counts, means, variances = map(xp.stack, zip(*groups, strict=True))
    fractions = counts / xp.maximum(counts.sum(axis=0), 1)
    mean = xp.nansum(fractions * means, axis=0)
    variance = xp.nansum(fractions * (variances + (means - mean) ** 2), axis=0)
    return ColumnMoments(counts.sum(axis=0), nonzero_counts.sum(axis=0), mean, variance)


def _compute_baselines(X: FeatureMatrix, rows: Array, columns: HostArray) -> Array:
    """Compute the value that replaces the mean of each unsupported column; NaN if too few are present."""
    xp, block = X.backend.xp, X.gather_block(rows[:_MAX_SUBSAMPLE_ROWS], columns)
    is_measured = (~xp.isnan(block)).sum(axis=0) >= MIN_GROUP_SIZE
    return xp.where(is_measured, count_contributions(xp, block)[1], np.nan)


def _find_safe_means(
    observations: FeatureMatrix, row_groups: list[Array], moments: list[ColumnMoments], means: HostArray
) -> tuple[HostArray, HostArray]:
    """Replace the `means` (n_groups, m) that too few `observations` determine by their baselines.

    Returns
    -------
    safe_means : ndarray of shape (n_groups, m)
    is_supported : boolean ndarray of shape (m,)
        The features with enough contributions in the union of `row_groups`, whose `moments` are given.
    """
    xp = observations.backend.xp
    masks = find_supported_features(
        [observations] * (len(moments) + 1),
        [*row_groups, xp.concatenate(row_groups)],
        [*moments, _pool_moments(xp, moments)],
    )
    is_supported, safe_means = to_host(xp.stack(masks)), means.copy()
    baselines = [
        _compute_baselines(observations, rows, np.flatnonzero(~mask))
        for rows, mask in zip(row_groups, is_supported[:-1], strict=True)
        if not mask.all()
    ]
    if baselines:
        safe_means[~is_supported[:-1]] = to_host(xp.concatenate(baselines))
    return safe_means, is_supported[-1]


def _round_statistics(
    features: HostArray,
    sizes: HostArray,
    means: HostArray,
    variances: HostArray,
    safe_means: HostArray,
    is_supported: HostArray,
) -> FeatureStatistics:
    """Round the statistics, without a limit, of groups with these `sizes` and overall `variances` (m,).

    The other arguments are the input and the results of `_find_safe_means`.
    """
    fractions = sizes[:, None] * ~np.isnan(means)
    fractions = fractions / np.maximum(fractions.sum(axis=0), 1)
    overall_mean = np.nansum(fractions * means, axis=0)
    between_group_variances = np.nansum(fractions * (means - overall_mean) ** 2, axis=0)
    within_group_std = np.sqrt(np.maximum(variances - between_group_variances, 0.01 * variances))

    is_stored = (variances > 0) & ~np.isnan(safe_means).all(axis=0) & is_supported
    within_group_std, feature_std = (
        round_geometric(std[is_stored], STD_STEPS_PER_OCTAVE)
        for std in (within_group_std, np.sqrt(variances))
    )
    centroids = round_to_resolution(safe_means[:, is_stored], MEAN_RESOLUTION * within_group_std)
    min_group_mean, max_group_mean = np.fmin.reduce(centroids), np.fmax.reduce(centroids)
    mean = round_to_resolution(overall_mean[is_stored], MEAN_RESOLUTION * within_group_std)
    largest_groups = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_CENTROIDS])
    return FeatureStatistics(
        features[is_stored],
        min_group_mean,
        max_group_mean,
        within_group_std,
        feature_std,
        np.inf,
        mean,
        centroids[largest_groups],
    )


def _widen_for_small_groups(
    statistics: FeatureStatistics, means: HostArray, sizes: list[int]
) -> FeatureStatistics:
    """Widen all ranges for small groups with these `means` (n_groups, m) and `sizes`.

    Every range grows by the same number of standard deviations, which hides where the groups differ.
    """
    margin = 0.0
    for shifts, size in zip(statistics.compute_deviations(means), sizes, strict=True):
        if not np.isnan(shifts).all():
            # The mean of k samples strays by about 1 / sqrt(k) without any true difference.
            margin = max(margin, float(np.nanmedian(shifts)) - 1 / np.sqrt(size))
    margin = float(round_geometric(min(margin, _MAX_DEVIATION), LIMIT_STEPS_PER_OCTAVE))
    widths = margin * statistics.within_group_std
    return replace(
        statistics,
        min_group_mean=statistics.min_group_mean - widths,
        max_group_mean=statistics.max_group_mean + widths,
        feature_std=np.maximum(statistics.feature_std, widths),
        small_group_margin=margin,
    )


def _set_max_distance(
    statistics: FeatureStatistics, X: FeatureMatrix, small_groups: list[Array]
) -> FeatureStatistics:
    """Set the limit from a subsample of `X` (n, m) and from the rows of each of the `small_groups`."""
    row_count = X.shape[0]
    subsample = (
        np.arange(row_count)
        if row_count <= _MAX_SUBSAMPLE_ROWS
        else np.random.default_rng(0).choice(row_count, _MAX_SUBSAMPLE_ROWS)
    )
    row_groups = [upload_indices(X.backend, subsample), *small_groups]
    distances = statistics.compute_distances(X.select_rows(X.backend.xp.concatenate(row_groups)))
    subsample_distances, *group_distances = np.split(distances, np.cumsum(list(map(len, row_groups)))[:-1])
    distance = max([np.quantile(subsample_distances, 0.99), *map(np.median, group_distances)])
    max_distance = round_geometric(max(_LIMIT_FACTOR * float(distance), _MIN_LIMIT), LIMIT_STEPS_PER_OCTAVE)
    return replace(statistics, max_distance=float(max_distance))


def compute_feature_statistics(
    values: Any,
    features: HostArray,
    subgroups: Array,
    observation_ids: HostArray,
    reference_features: HostArray | None = None,
) -> FeatureStatistics:
    """Summarize the training data without any statistic of fewer than `MIN_GROUP_SIZE` samples.

    Smaller subgroups are pooled. If they are still too few, they only widen the ranges and the limit.

    Parameters
    ----------
    values : FeatureMatrix, ndarray or CSR matrix of shape (n_samples, m)
        The transformed columns `features`.
    features : ndarray of shape (m,)
        Ascending.
    subgroups : host or device array of shape (n_samples,)
    observation_ids : ndarray of shape (n_samples,)
        Non-negative integers that are equal among replicates.
    reference_features : ndarray or None, default=None
        Those of `features` that determine the distances and the margin. None for all.

    Returns
    -------
    FeatureStatistics
    """
    X = observations = as_feature_matrix(values)
    backend, xp, subgroups = X.backend, X.backend.xp, X.backend.to_device(subgroups)
    if np.bincount(observation_ids).max() > 1:
        # A replicate that the rules assign to another subgroup counts with the first row of its subject.
        _, first_rows, observation_ids = np.unique(observation_ids, return_index=True, return_inverse=True)
        observations, subgroups = (
            X.average_rows(observation_ids),
            subgroups[upload_indices(backend, first_rows)],
        )
        observation_rows, sample_rows = (
            _list_group_rows(backend, subgroups),
            _list_group_rows(backend, subgroups[upload_indices(backend, observation_ids)]),
        )
    else:
        observation_rows = sample_rows = _list_group_rows(backend, subgroups)
    small_ids = [index for index, rows in enumerate(observation_rows) if 0 < len(rows) < MIN_GROUP_SIZE]
    pools = [small_ids, *([index] for index in range(len(observation_rows)) if index not in small_ids)]
    pools = [pool for pool in pools if sum(len(observation_rows[index]) for index in pool) >= MIN_GROUP_SIZE]
    if not pools:
        return FeatureStatistics(features[:0], np.empty(0), np.empty(0), np.empty(0), np.empty(0), _MIN_LIMIT)
    sample_groups, observation_groups = (
        [xp.concatenate([rows[index] for index in pool]) for pool in pools]
        for rows in (sample_rows, observation_rows)
    )
    small_groups = [sample_rows[index] for index in small_ids]

    all_moments = X.compute_moments([*sample_groups, *small_groups])
    moments = all_moments.split_groups()[: len(pools)]
    all_means, variances = copy_to_host(all_moments.means, _pool_moments(xp, moments).variances)
    means, small_means = np.split(all_means, [len(pools)])
    if observations is not X:
        moments = observations.compute_moments(observation_groups).split_groups()
    safe_means, is_supported = _find_safe_means(observations, observation_groups, moments, means)
    sizes = np.array(list(map(len, sample_groups)))
    statistics = _round_statistics(features, sizes, means, variances, safe_means, is_supported)

    columns = np.searchsorted(features, statistics.features)
    small_means = small_means[:, columns]
    if reference_features is not None:
        is_reference = np.isin(statistics.features, reference_features)
        statistics = replace(statistics, is_reference=is_reference)
        small_means = np.where(is_reference, small_means, np.nan)
    statistics = _widen_for_small_groups(statistics, small_means, list(map(len, small_groups)))
    return _set_max_distance(statistics, X.select_columns(columns), small_groups)
