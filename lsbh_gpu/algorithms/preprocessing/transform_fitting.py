"""Choosing and fitting the transform of counts and unlogged intensities."""

from dataclasses import replace

import numpy as np

from lsbh_gpu.algorithms import disclosure
from lsbh_gpu.algorithms.preprocessing import count_detection, scale_detection
from lsbh_gpu.algorithms.preprocessing.subsample import Subsample, select_rows_by_hash
from lsbh_gpu.algorithms.unimodality import MIN_SUBGROUP_SIZE
from lsbh_gpu.backends import HostArray, copy_to_host, to_host
from lsbh_gpu.backends.indexing import compute_sorted_quantile
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.model.notices import Notice, NoticeKind

PREPROCESS_CHOICES = ("auto", "none", "log", "counts")

# A feature dominates if it has more than 1 / 20 of the total. The 20 largest then contribute equally.
MIN_EFFECTIVE_FEATURES = 20
# The bias correction of `Transform` is accurate from this pseudocount upward.
MIN_PSEUDOCOUNT = 1.0
# Rows below this fraction of the mean depth are nearly empty. An offset that suited them would make
# the transform linear for all other rows.
MIN_RELATIVE_DEPTH = 0.05


def _compute_size_factor_weights(profile: HostArray) -> HostArray | None:
    """Compute weights (p,) that cap the contribution of dominant features; None if no feature dominates."""
    if profile.max() * MIN_EFFECTIVE_FEATURES <= profile.sum():
        return None
    descending = np.sort(profile[profile > 0])[::-1]
    # In a small panel the cap is the median, so that the noise of the lowest counts is not amplified.
    cap = descending[min(MIN_EFFECTIVE_FEATURES - 1, len(descending) // 2)]
    return (profile > 0) * (cap / np.maximum(profile, cap))


def _detect_choice(subsample: Subsample, count_unit: float | None) -> str:
    """Return "counts", "log" or "none"."""
    varying_count = np.count_nonzero(subsample.maxima > subsample.minima)
    if varying_count < count_detection.MIN_FEATURES_FOR_SIZE_FACTORS:
        return "none"
    is_wide = varying_count >= count_detection.MIN_FEATURES_FOR_MEAN_VARIANCE_TREND
    may_be_unlogged = is_wide and count_detection.has_wide_range(subsample, count_unit)
    if count_unit is None and not may_be_unlogged:
        return "none"
    varying = subsample.select_varying_columns()
    if not (may_be_unlogged or not (varying.values % 1 > 0).any()) or count_detection.is_bounded_scale(
        varying
    ):
        return "none"
    positive_part = FeatureMatrix(varying.backend, varying.values).clip_negative_values()
    profile = to_host(positive_part.compute_moments().means[0])
    weights = _compute_size_factor_weights(profile)
    weights = np.ones(len(profile)) if weights is None else weights
    if count_detection.has_depth_factor(varying, profile, weights, count_unit):
        return "counts"
    if not may_be_unlogged or not count_detection.has_mean_variance_trend(varying):
        return "none"
    # Without counts or a common factor, a total that a few columns dominate indicates mixed units.
    is_dominated = profile.sum() ** 2 < MIN_EFFECTIVE_FEATURES * (profile**2).sum()
    return "log" if is_dominated and count_unit is None else "counts"


def _estimate_offset(subsample: Subsample) -> float:
    """Estimate the level below which the logarithm should be nearly linear."""
    (offset,) = subsample.compute_positive_quantiles(0.25)
    # Where a background was subtracted, the negative values show how far the noise about zero extends.
    if subsample.negative_count > 0.01 * subsample.values.size:
        negative_values = subsample.sorted_values[: subsample.negative_count]
        offset = max(offset, -2 * float(compute_sorted_quantile(negative_values, 0.5)))
    return offset


def _fit_size_factors(X: FeatureMatrix, transform: Transform) -> Transform:
    """Add the reference profile and the weights of the size factors to `transform`."""
    values = X.restore_linear_scale(transform).clip_negative_values()
    ((moments, is_supported),) = disclosure.summarize_row_groups(values)
    means, is_supported = copy_to_host(moments.means, is_supported)
    profile = disclosure.coarsen_profile(np.nan_to_num(means), is_supported)
    return replace(transform, reference_profile=profile, weights=_compute_size_factor_weights(profile))


def _compute_min_offset(X: FeatureMatrix, transform: Transform) -> float:
    """Compute the offset at which the bias correction is accurate for all but the shallowest samples."""
    rows = select_rows_by_hash(X)
    size_factors, units = copy_to_host(
        rows.compute_size_factors(transform), rows.compute_count_units(transform)
    )
    depths = np.sort(size_factors[units > 0] / units[units > 0])
    # Fewer samples than this cannot form a subgroup, whatever their bias.
    return float(MIN_PSEUDOCOUNT / max(depths[:MIN_SUBGROUP_SIZE][-1], MIN_RELATIVE_DEPTH * depths.mean()))


def _fit_count_transform(X: FeatureMatrix, subsample: Subsample, transform: Transform) -> Transform:
    """Add size factors and an offset to `transform`. `subsample` is on the linear scale."""
    transform, offset = _fit_size_factors(X, transform), _estimate_offset(subsample)
    if transform.has_count_noise:
        offset = max(offset, _compute_min_offset(X, transform))
    return replace(transform, offset=offset)


def _select_transform(X: FeatureMatrix, choice: str) -> Transform:
    """Fit the transform for a `choice` other than "none". The offset is not yet coarsened."""
    subsample = Subsample.draw_from(X)
    if not subsample.positive_count and choice != "auto":
        raise ValueError(f"preprocess={choice!r} takes logarithms, but X has no positive values.")
    if choice == "log":
        return Transform(_estimate_offset(subsample))
    transform = Transform(count_unit=count_detection.find_count_unit(subsample))
    varying_count = np.count_nonzero(subsample.maxima > subsample.minima)
    allows_size_factors = choice == "counts" or varying_count >= count_detection.MIN_FEATURES_FOR_SIZE_FACTORS
    if allows_size_factors:
        transform = scale_detection.detect_processed_counts(subsample, transform.count_unit) or transform
    if transform.input_log_base is not None:
        subsample = Subsample.draw_from(X.restore_linear_scale(transform))
        if (unit := transform.count_unit) is not None:
            subsample = Subsample(X.backend, unit * X.backend.xp.rint(subsample.values / unit))
    if choice == "auto":
        choice = "counts" if transform.is_normalized else _detect_choice(subsample, transform.count_unit)
    if choice == "counts":
        return _fit_count_transform(X, subsample, transform)
    if transform.input_log_base is not None or not varying_count:
        return Transform()
    if choice == "log":
        return Transform(_estimate_offset(subsample))
    if not allows_size_factors and transform.count_unit is not None:
        return Transform()
    varying = subsample.select_varying_columns()
    if count_detection.is_bounded_scale(varying):
        return Transform()
    return Transform(scale_detection.find_log_normal_offset(varying))


def fit_transform(X: FeatureMatrix, choice: str = "auto") -> tuple[Transform, list[Notice]]:
    """Choose and fit the transform of a matrix.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
    choice : {"auto", "none", "log", "counts"}, default="auto"
        "counts" divides each sample by its size factor and takes logarithms; "log" only takes logarithms;
        "none" does neither; "auto" chooses among them.

    Returns
    -------
    transform : Transform
    notices : list of Notice
        Empty if the transform is the identity.
    """
    if choice not in PREPROCESS_CHOICES:
        raise ValueError(f"preprocess must be one of {PREPROCESS_CHOICES}; got {choice!r}.")
    transform = Transform() if choice == "none" else _select_transform(X, choice)
    if transform.offset is None:
        return transform, []
    if transform.is_normalized or transform.input_log_base is not None:
        notice = Notice(NoticeKind.COUNTS_RESTORED, {"is_logged": transform.input_log_base is not None})
    else:
        kind = NoticeKind.TRANSFORM_DETECTED if choice == "auto" else NoticeKind.TRANSFORM_REQUESTED
        notice = Notice(kind, {"has_size_factors": transform.reference_profile is not None})
    return replace(transform, offset=disclosure.coarsen_offset(transform.offset)), [notice]
