"""Reject a cohort whose absent features would bias its size factors or its scores."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.algorithms.training_summary.summary import list_probe_features, list_rule_features
from lsbh_gpu.backends import Array, HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.estimators.cohort.missing_values import MAX_MISSING_FRACTION, compute_feature_weights
from lsbh_gpu.estimators.cohort.scale_change import MAX_CHANGED_FRACTION
from lsbh_gpu.model.hierarchy import prune_to_significant
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import LinearProjection, SplitRule

ABSENT_FEATURE_REMEDY = "Give all the features, or fit the model again on those that both cohorts have."

# A judgment: a cohort that has a rule's features, but less than this fraction of the size factor total, is a
# targeted panel. It is rejected unless the model has statistics on enough of the panel's other features.
MIN_REFERENCE_FRACTION = 0.3
# With fewer, the stored features say too little about a panel's other features.
MIN_PROBE_COUNT = 10
# Samples scatter around their centroid, so they cross a threshold well before the centroid does.
BIAS_SAFETY_FACTOR = 3.0
# Scattered missing values rarely fill a column of this many rows, so only absent features need a full pass.
_PROBE_ROW_COUNT = 32


def find_absent_columns(X: FeatureMatrix) -> HostArray:
    """Return a mask (p,) of the columns of `X` (n, p) that are all NaN."""
    is_absent = to_host(X.compute_moments([np.arange(min(X.shape[0], _PROBE_ROW_COUNT))]).counts[0] == 0)
    return to_host(X.compute_moments().counts[0] == 0) if is_absent.any() else is_absent


def _estimate_relative_totals(
    ratios: HostArray, masses: HostArray, is_probe: HostArray, total: float
) -> HostArray:
    """Estimate each subgroup's total (k,) over a set of features, relative to that of the mean sample.

    The stored features of the set have `ratios` (k, m) to the mean sample, and `masses` (m,) out of `total`.
    Those that are `is_probe` (m,) were chosen evenly, so they stand for the features that are not stored.
    """
    if probe_mass := masses[is_probe].sum():
        masses = np.where(is_probe, masses * (total - masses[~is_probe].sum()) / probe_mass, masses)
    return (ratios @ masses + total - masses.sum()) / total


def _is_size_factor_biased(
    rules: RuleSet,
    statistics: FeatureStatistics,
    reference: HostArray,
    is_absent: HostArray,
    *,
    has_labels: bool,
) -> bool:
    """Return whether size factors from the present features would move a centroid toward another subgroup.

    `reference` (p,) is each feature's fraction of the training size factor total.
    """
    present_fraction, is_present = reference[~is_absent].sum(), ~is_absent[statistics.features]
    is_probe = np.isin(
        statistics.features, np.setdiff1d(list_probe_features(rules), list_rule_features(rules))
    )
    masses = reference[statistics.features]
    if statistics.centroids is None or statistics.mean is None or not present_fraction:
        return bool(present_fraction < MIN_REFERENCE_FRACTION)
    unstored_fraction = present_fraction - masses[is_present].sum()
    is_panel = present_fraction < MIN_REFERENCE_FRACTION and unstored_fraction > present_fraction / 2
    if is_panel and np.count_nonzero(is_probe & is_present) < MIN_PROBE_COUNT:
        return True
    centroids = np.where(np.isnan(statistics.centroids), statistics.mean, statistics.centroids)
    ratios = np.exp(centroids - statistics.mean)
    biases = _estimate_relative_totals(ratios, masses * is_present, is_probe, present_fraction)
    biases /= _estimate_relative_totals(ratios, masses, is_probe, 1.0)
    biased = np.log1p(np.expm1(np.maximum(centroids, 0)) / biases[:, None] ** BIAS_SAFETY_FACTOR)
    # A split that is not significant passes through its node's centroid, which any bias would move across it.
    rules = replace(prune_to_significant(rules).rules, transform=Transform())
    X = np.full((len(centroids), len(is_absent)), np.nan)
    X[:, statistics.features] = centroids
    labels = (
        np.array(rules.classes, object)[rules.assign_regions(X)] if has_labels and rules.classes else None
    )
    X[:, is_absent] = np.nan
    expected = rules.predict(X, labels)
    X[:, statistics.features[is_present]] = biased[:, is_present]
    return bool((rules.predict(X, labels) != expected).any())


def validate_size_factors(
    rules: RuleSet, statistics: FeatureStatistics, is_absent: HostArray, *, has_labels: bool
) -> None:
    """Raise a ValueError if the present features cannot give size factors like those of training.

    Parameters
    ----------
    rules : RuleSet
    statistics : FeatureStatistics
    is_absent : boolean ndarray of shape (n_features,)
    has_labels : bool
        Whether every sample's class is given, so that the tree is not needed.
    """
    if (profile := rules.transform.weighted_profile) is None or (has_labels and not rules.nodes):
        return
    reference = profile / profile.sum()
    if _is_size_factor_biased(rules, statistics, reference, is_absent, has_labels=has_labels):
        raise ValueError(
            f"The model takes each sample's size factor from {len(is_absent):,} features. The data have "
            f"{np.count_nonzero(~is_absent):,} of them, with {reference[~is_absent].sum():.0%} of the total. "
            "Differences between subgroups would bias size factors from these features alone. "
            f"{ABSENT_FEATURE_REMEDY}"
        )


def _list_missing_weights(
    node: SplitRule, statistics: FeatureStatistics, is_absent: HostArray
) -> Iterator[float]:
    """Yield the fraction of the weight of each of the node's axes that is absent."""
    projection = node.projection
    for loadings in projection.loadings:
        component = LinearProjection(projection.features, projection.center, loadings[None])
        yield float(compute_feature_weights(component, statistics) @ is_absent[projection.features])


def validate_box_scores(
    node: SplitRule, scores: Array, statistics: FeatureStatistics, is_absent: HostArray
) -> None:
    """Raise a ValueError if absent features move samples across the bounds of the node's boxes.

    An absent feature shrinks the `scores` (n, q) toward zero. That is harmless where zero is the threshold,
    as in a half space, and a bias where a box has other bounds.
    """
    missing_weights = np.array(list(_list_missing_weights(node, statistics, is_absent)))
    if not missing_weights.any() or (len(node.boxes) == 1 and node.boxes[0].lower[0] == 0):
        return
    scores = to_host(scores)
    rescaled = scores / (1 - np.minimum(missing_weights, MAX_MISSING_FRACTION))
    fraction = np.mean(node.assign_branches(scores) != node.assign_branches(rescaled))
    max_weight = missing_weights[node.list_bounded_axes()].max(initial=0)
    if max_weight > MAX_MISSING_FRACTION or fraction > MAX_CHANGED_FRACTION:
        raise ValueError(
            f"Absent features carry {max_weight:.0%} of the weight of a score that bounds the boxes of "
            f"{node.name!r}. That shrinks the score toward zero and moves samples across the bounds. "
            f"{ABSENT_FEATURE_REMEDY}"
        )
