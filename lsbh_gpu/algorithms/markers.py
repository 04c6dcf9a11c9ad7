"""Effect sizes of every feature for groups of samples against their reference groups."""

from typing import Any, NamedTuple

import numpy as np

from lsbh_gpu.algorithms.preprocessing.observations import find_first_rows
from lsbh_gpu.algorithms.preprocessing.preparation import merge_observations
from lsbh_gpu.algorithms.rank_sums import count_concordant_pairs
from lsbh_gpu.backends import Array, HostArray, copy_to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix

# Breaking the ties among a fraction f of zeros moves an AUROC by up to f² / 2, which is 0.02 here.
_MIN_INFLATED_ZERO_FRACTION = 0.2
# Five strata remove about 90% of the bias from a continuous covariate (Cochran, 1968).
_MAX_COVARIATE_BINS = 5
# Continuous covariates get fewer bins if there would be more strata. Each costs a launch for all features.
_MAX_STRATA = 100
# scanpy's, which keeps the fold change finite if a feature is never detected on one side.
_FOLD_CHANGE_EPSILON = 1e-9
# No measurement has a larger logarithm: the log2 intensities of mass spectrometry end at about 40.
_MAX_LOGARITHM = 50.0


class MarkerStatistics(NamedTuple):
    """Host arrays of shape (n_comparisons, n_groups, n_features), NaN where a side has no values."""

    log_fold_change: HostArray
    auroc: HostArray
    fraction_detected: HostArray
    fraction_detected_reference: HostArray
    mean: HostArray
    mean_reference: HostArray


def _divide(xp: Any, numerators: Array, denominators: Array) -> Array:
    """Divide elementwise, with NaN for a denominator of zero."""
    return numerators / xp.where(denominators > 0, denominators, np.nan)


def _assign_strata(indices: HostArray, weights: HostArray) -> HostArray:
    """Assign each row its combination (n,) of levels and quantile bins, from a design as in `Offsets`."""
    is_continuous = np.array([len(np.unique(column)) > _MAX_COVARIATE_BINS for column in weights.T])
    keys = np.c_[indices, weights[:, ~is_continuous]]
    if is_continuous.any():
        max_bins = (_MAX_STRATA / len(np.unique(keys, axis=0))) ** (1 / is_continuous.sum())
        levels = np.linspace(0, 1, int(np.clip(max_bins, 2, _MAX_COVARIATE_BINS)) + 1)[1:-1]
        bins = [np.searchsorted(np.quantile(column, levels), column) for column in weights.T[is_continuous]]
        keys = np.column_stack([keys, *bins])
    return np.unique(keys, axis=0, return_inverse=True)[1].reshape(-1)


def _count_stratified_pairs(
    X: FeatureMatrix, groups: HostArray, references: HostArray, strata: HostArray
) -> Array:
    """Sum `count_concordant_pairs` over the `strata` (n,), so that no pair spans two."""
    totals = X.backend.xp.zeros((2, *references.shape[:2], X.shape[1]))
    for rows in np.split(np.argsort(strata, kind="stable"), np.bincount(strata).cumsum()[:-1]):
        present, codes = np.unique(groups[rows], return_inverse=True)
        if len(present) > 1:
            counts = count_concordant_pairs(X.select_rows(rows), codes, references[:, present][:, :, present])
            totals[:, :, X.backend.to_device(present)] += counts
    return totals


def _compute_log2(means: HostArray) -> HostArray:
    """Compute ``log2(means + epsilon)``; NaN for a negative mean."""
    return np.log2(np.where(means < 0, np.nan, means) + _FOLD_CHANGE_EPSILON)


def _compute_log2_expm1(means: HostArray) -> HostArray:
    """Compute ``log2(exp(max(means, 0)) - 1 + epsilon)`` without overflow."""
    means = np.maximum(means, 0.0)
    return (means + np.log(_FOLD_CHANGE_EPSILON * np.exp(-means) - np.expm1(-means))) / np.log(2)


def compute_marker_statistics(
    X: FeatureMatrix, groups: HostArray, references: HostArray, observation_ids: HostArray, *, is_logged: bool
) -> MarkerStatistics:
    """Compare each group with its references.

    Subtracting covariate effects from the zeros of a rarely detected feature would rank its samples by their
    covariates alone. So the AUROC of such a feature compares unadjusted values, within strata of covariates.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        Transformed, and possibly adjusted.
    groups : ndarray of shape (n_samples,)
        Integers from 0, below n_groups.
    references : boolean ndarray of shape (n_comparisons, n_groups, n_groups)
        As in `count_concordant_pairs`.
    observation_ids : ndarray of shape (n_samples,)
        Numbered in order of first appearance. Rows with the same id have one group, and are averaged.
    is_logged : bool
        Whether the transform takes ``log(1 + x)``. Other values are taken as linear if they are large, as
        ``log(1 + x)`` if they have many zeros and no negative mean, and otherwise as logarithms to base 2.

    Returns
    -------
    MarkerStatistics
    """
    backend, xp, first_rows = X.backend, X.backend.xp, find_first_rows(observation_ids)
    values, groups = merge_observations(X, observation_ids), groups[first_rows]
    moments = values.compute_moments(
        [np.flatnonzero(groups == group) for group in range(references.shape[1])]
    )
    counts, nonzero_counts = copy_to_host(moments.counts.sum(axis=0), moments.nonzero_counts.sum(axis=0))
    is_inflated = counts - nonzero_counts > _MIN_INFLATED_ZERO_FRACTION * counts
    if not X.is_adjusted or not is_inflated.any():
        pair_counts = count_concordant_pairs(values, groups, references)
    else:
        pair_counts = xp.empty((2, *references.shape[:2], X.shape[1]))
        unadjusted, columns = (
            merge_observations(X.remove_adjustment(), observation_ids),
            np.flatnonzero(is_inflated),
        )
        strata = _assign_strata(*copy_to_host(*X.get_offsets(first_rows)[:2]))
        pair_counts[..., backend.to_device(columns)] = _count_stratified_pairs(
            unadjusted.select_columns(columns), groups, references, strata
        )
        if (columns := np.flatnonzero(~is_inflated)).size:
            pair_counts[..., backend.to_device(columns)] = count_concordant_pairs(
                values.select_columns(columns), groups, references
            )

    weights, sums = backend.to_device(references, np.float64), xp.nan_to_num(moments.means) * moments.counts
    reference_counts = weights @ moments.counts
    auroc, fractions, reference_fractions, means, reference_means = copy_to_host(
        _divide(xp, pair_counts[0], pair_counts[1]),
        _divide(xp, moments.nonzero_counts, moments.counts),
        _divide(xp, weights @ moments.nonzero_counts, reference_counts),
        moments.means,
        _divide(xp, weights @ sums, reference_counts),
    )
    if not is_logged and (abs(means) > _MAX_LOGARITHM).any():
        fold_changes = _compute_log2(means) - _compute_log2(reference_means)
    elif is_logged or (
        counts.sum() - nonzero_counts.sum() > _MIN_INFLATED_ZERO_FRACTION * counts.sum()
        and not ((X.remove_adjustment().compute_moments() if X.is_adjusted else moments).means < 0).any()
    ):
        fold_changes = _compute_log2_expm1(means) - _compute_log2_expm1(reference_means)
    else:
        fold_changes = means - reference_means
    return MarkerStatistics(
        *np.broadcast_arrays(fold_changes, auroc, fractions, reference_fractions, means, reference_means)
    )
