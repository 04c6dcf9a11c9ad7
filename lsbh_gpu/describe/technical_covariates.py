"""The two covariates that are computed from X: each sample's overall level and depth."""

from typing import Any

import numpy as np

from lsbh_gpu.backends import Array, HostArray, copy_to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.describe.sampling import subsample_indices, subsample_stratified

OVERALL_LEVEL = "overall level"
DEPTH = "depth"

# Estimates a feature's mean to a twentieth of its standard deviation, without a pass over a large X.
_MOMENT_SAMPLE_SIZE = 400
# An equal shift in a fraction f of the features has a common fraction of f. Below this it is read as a
# signature of those features; a value of 1 would miss depth effects, which vary between features.
_MIN_COMMON_SHIFT_FRACTION = 0.4
# Fewer features than this can all shift in the same direction for any reason.
_MIN_GLOBAL_SHIFT_FEATURES = 10
# log(1 + x) without size factors, which would remove a difference in depth.
_LOG_TRANSFORM = Transform(1.0)


def compute_levels_and_depths(transform: Transform, X: FeatureMatrix) -> tuple[HostArray, HostArray]:
    """Compute the technical covariates of each sample.

    Parameters
    ----------
    transform : Transform
        The model's transform.
    X : FeatureMatrix of shape (n, p)
        Untransformed values.

    Returns
    -------
    levels : ndarray of shape (n,)
        The mean of the standardized, transformed features.
    depths : ndarray of shape (n,)
        The total count if `transform` normalizes counts, and otherwise the number of detected features.
    """
    xp, values = X.backend.xp, X.apply_transform(transform)
    (moments,) = values.compute_moments([subsample_indices(X.shape[0], _MOMENT_SAMPLE_SIZE)]).split_groups()
    weights = compute_inverse_std(xp, moments.variances) / xp.maximum((moments.variances > 0).sum(), 1)
    weighted_center = xp.nan_to_num(moments.means) * weights
    totals, missing_totals = values.compute_row_totals(weights, weighted_center)
    if transform.reference_profile is None:
        depths = X.summarize_rows().nonzero_counts.astype(np.float64)
    else:
        depths = X.compute_size_factors(transform) * float(transform.reference_profile.sum())
        if transform.is_normalized:
            # Normalization makes the totals equal, and leaves the depth in the value of one count.
            count_units = X.compute_count_units(transform)
            depths = depths / xp.where(count_units > 0, count_units, np.inf)
    levels, depths = copy_to_host(totals + missing_totals - weighted_center.sum(), depths)
    return levels, depths


def compute_inverse_std(xp: Any, variances: Array) -> Array:
    """Compute the reciprocals of the standard deviations; 0 where `variances` is 0."""
    return 1 / xp.sqrt(xp.where(variances > 0, variances, np.inf))


def _has_common_shift(xp: Any, means: Array, variances: Array, sizes: HostArray) -> bool:
    """Check whether one shift of all features explains much of the difference between the extreme branches.

    `means` (k, p) and `sizes` (k,) describe the branches, and `variances` (p,) all their samples.
    """
    means = xp.nan_to_num(means) * compute_inverse_std(xp, variances)
    order = means.sum(axis=1).argsort()
    sorted_means = means[order]
    shifts = sorted_means[-1] - sorted_means[0]
    order, feature_count, shift_sum, square_sum = copy_to_host(
        order, (variances > 0).sum(), shifts.sum(), (shifts**2).sum()
    )
    if feature_count < _MIN_GLOBAL_SHIFT_FEATURES:
        return False
    common_square = (shift_sum / feature_count) ** 2
    total_square = square_sum / feature_count - (1 / sizes[order[[0, -1]]]).sum()
    # Independent shifts of p features have an expected common fraction of 1 / p.
    min_fraction = _MIN_COMMON_SHIFT_FRACTION + 1 / feature_count
    return bool(common_square >= min_fraction * max(common_square, total_square))


def is_global_shift(
    covariate_name: str, transform: Transform, X: FeatureMatrix, rows: HostArray, branches: HostArray
) -> bool:
    """Check whether the branches' difference in a technical covariate extends across the features.

    A shift in a few features also changes the overall level, but is not an artifact of it.

    Parameters
    ----------
    covariate_name : {"overall level", "depth"}
        The covariate that differs.
    transform : Transform
        The model's transform.
    X : FeatureMatrix of shape (n_samples, p)
        Untransformed values.
    rows, branches : ndarray of shape (n,)
        The samples of the split node, and the branch index of each.

    Returns
    -------
    bool
    """
    indices = subsample_stratified(branches, _MOMENT_SAMPLE_SIZE, _MOMENT_SAMPLE_SIZE // 4)
    rows, branches = rows[indices], branches[indices]
    # The last group holds the rows of all branches.
    row_groups = [*(rows[branches == branch] for branch in np.unique(branches)), rows]
    sizes = np.array([len(group) for group in row_groups])
    if covariate_name == DEPTH and transform.reference_profile is None:
        means = X.compute_moments(row_groups).nonzero_counts / X.backend.to_device(sizes)[:, None]
        variances = means * (1 - means)
    else:
        values = X.apply_transform(transform if covariate_name == OVERALL_LEVEL else _LOG_TRANSFORM)
        _, _, means, variances = values.compute_moments(row_groups)
    return _has_common_shift(X.backend.xp, means[:-1], variances[-1], sizes[:-1])
