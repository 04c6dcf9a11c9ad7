"""The checks that `predict` and `apply` share, which raise where the assignments would be wrong."""

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.algorithms.training_summary.summary import TrainingSummary
from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.cohort.absent_features import validate_box_scores, validate_size_factors
from lsbh_gpu.estimators.cohort.class_codes import validate_class_centroids, validate_class_codes
from lsbh_gpu.estimators.cohort.missing_values import (
    find_undecided_rows,
    validate_missing_weight,
    validate_regions,
)
from lsbh_gpu.estimators.cohort.scale_change import SCALE_REMEDY, validate_scale
from lsbh_gpu.estimators.cohort.scale_comparison import MIN_SAMPLE_COUNT, compare_scale
from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import SplitRule

# The checks read a subsample, so their cost is bounded: 256 rows estimate a fraction to about 3%.
MAX_CHECKED_ROWS = 256
# Limits the dense subsample of a wide matrix to 16 MB.
MAX_CHECKED_VALUES = 2**21
# Estimates a fraction to about 9%, however wide the matrix is.
MIN_CHECKED_ROWS = 32
# A judgment: more samples than this on an unusual scale are a second source of data, and not outliers.
MAX_UNUSUAL_FRACTION = 0.15
# An error needs more evidence than the flag of `apply`, which a noisier platform can also set.
UNUSUAL_LIMIT_FACTOR = 1.5
# At a quarter of the training depth, the Poisson noise doubles, and the limit is twice the training distance.
MAX_SHALLOW_SIZE_FACTOR = 0.25


def _subsample_rows(X: FeatureMatrix, labels: HostArray | None) -> tuple[FeatureMatrix, HostArray | None]:
    """Draw a bounded, reproducible subsample of the rows of `X` (n, p) and of their `labels`."""
    row_count = int(np.clip(MAX_CHECKED_VALUES // X.shape[1], MIN_CHECKED_ROWS, MAX_CHECKED_ROWS))
    if X.shape[0] <= row_count:
        return X, labels
    rows = np.sort(np.random.default_rng(0).choice(X.shape[0], row_count, replace=False))
    return X.select_rows(rows), None if labels is None else labels[rows]


def _find_shallow_rows(rules: RuleSet, training: TrainingSummary, X: FeatureMatrix) -> HostArray:
    """Find the rows of `X` (n, p) with such low counts that noise alone makes them look unusual."""
    if rules.transform.reference_profile is None:
        return np.zeros(X.shape[0], bool)
    values = X.gather_block(columns=training.feature_statistics.features)
    is_count = ~((values % 1 > 0) | (values < 0)).any(axis=1)
    return to_host(is_count & (X.compute_size_factors(rules.transform) < MAX_SHALLOW_SIZE_FACTOR))


def _validate_absent_features(
    rules: RuleSet,
    training: TrainingSummary,
    X: FeatureMatrix,
    labels: HostArray | None,
    is_absent: HostArray,
) -> None:
    """Raise a ValueError if the tree, a score or the size factors depend too much on absent features."""
    statistics = training.feature_statistics
    needs_tree = np.ones(X.shape[0], bool) if labels is None or rules.classes is None else pd.isna(labels)
    if is_absent[rules.tree.features].any():
        validate_regions(rules, X, find_undecided_rows(rules, X) & needs_tree)
    visits = [visit for visit in rules.route_samples(X, labels) if isinstance(visit.item, SplitRule)]
    nodes = rules.nodes
    projections = {
        split: split.build_projection(nodes[split.node_id])
        for split in training.splits
        if visits[split.node_id].rows.size
    }
    validate_missing_weight(projections, statistics, is_absent, rules.feature_names)
    validate_size_factors(rules, statistics, is_absent, has_labels=not needs_tree.any())
    for node, (_, rows, scores) in zip(nodes, visits, strict=True):
        if rows.size and scores is not None:
            validate_box_scores(node, scores, statistics, is_absent)


def _validate_labels(
    rules: RuleSet,
    statistics: FeatureStatistics,
    X: FeatureMatrix,
    labels: HostArray,
    subgroup_classes: HostArray,
) -> None:
    """Raise a ValueError if `labels` (n,) are a permutation of the classes that the tree picks."""
    is_checked = ~find_undecided_rows(rules, X) & pd.Index(labels, dtype=object).isin(subgroup_classes)
    predicted = subgroup_classes[rules.predict(X)]
    validate_class_codes(labels[is_checked], predicted[is_checked])
    # An unknown label gets a more specific error from `RuleSet.assign_regions`.
    is_known = pd.isna(labels) | pd.Index(labels, dtype=object).isin(subgroup_classes)
    if rules.classes is not None and is_known.all() and (labels[is_checked] != predicted[is_checked]).any():
        values = to_host(
            X.apply_transform(rules.transform).gather_block(np.flatnonzero(is_checked), statistics.features)
        )
        centroid_classes = np.array(rules.classes, object)[list(statistics.subgroup_regions)]
        validate_class_centroids(
            values, labels[is_checked], predicted[is_checked], statistics, centroid_classes
        )


def _validate_row_scales(
    rules: RuleSet,
    statistics: FeatureStatistics,
    X: FeatureMatrix,
    labels: HostArray | None,
    is_absent: HostArray,
    max_unusual_fraction: float,
) -> None:
    """Raise a ValueError if most rows of `X` (n, p), or too large a minority, are on another scale."""
    values = X.apply_transform(rules.transform).select_columns(statistics.features)
    distances = statistics.compute_distances(values)
    is_typical = distances <= statistics.max_distance
    rows = np.flatnonzero(is_typical | (is_typical.mean() <= 0.5))
    validate_scale(
        X.select_rows(rows), None if labels is None else labels[rows], rules, statistics, is_absent
    )
    is_unusual = distances > UNUSUAL_LIMIT_FACTOR * statistics.max_distance
    if is_unusual.sum() >= MIN_SAMPLE_COUNT and is_unusual.mean() > max_unusual_fraction:
        comparison = compare_scale(to_host(values.gather_block(np.flatnonzero(is_unusual))), statistics)
        shifted_features = comparison.statistics.features[comparison.find_shifted_features()]
        names = format_name_list(rules.feature_names[feature] for feature in shifted_features)
        location = f" in {names}" if names else ""
        raise ValueError(
            f"{is_unusual.mean():.0%} of the samples are on another scale than the training data: they lie "
            f"far from every training sample{location}. {SCALE_REMEDY}"
        )


def validate_cohort(
    rules: RuleSet,
    training: TrainingSummary,
    X: FeatureMatrix,
    labels: HostArray | None,
    *,
    is_absent: HostArray,
    subgroup_classes: HostArray,
    max_unusual_fraction: float = MAX_UNUSUAL_FRACTION,
    is_harmonized: bool = False,
) -> None:
    """Raise a ValueError if absent features, another scale or swapped labels would give wrong subgroups.

    Parameters
    ----------
    rules : RuleSet
    training : TrainingSummary
    X : FeatureMatrix of shape (n_samples, n_features)
        Untransformed, with the model's columns.
    labels : ndarray of shape (n_samples,) or None
    is_absent : boolean ndarray of shape (n_features,)
        The features that no sample has.
    subgroup_classes : ndarray of shape (n_subgroups,)
    max_unusual_fraction : float, default=MAX_UNUSUAL_FRACTION
        The fraction of the samples that may be on another scale. A caller that flags them can allow more.
    is_harmonized : bool, default=False
        Whether `X` was mapped to the training scale, which then needs no check.
    """
    if rules.n_subgroups == 1:
        return
    X, labels = _subsample_rows(X, labels)
    if is_absent.any():
        _validate_absent_features(rules, training, X, labels, is_absent)
    if not is_harmonized and (rows := np.flatnonzero(~_find_shallow_rows(rules, training, X))).size:
        row_labels = None if labels is None else labels[rows]
        _validate_row_scales(
            rules,
            training.feature_statistics,
            X.select_rows(rows),
            row_labels,
            is_absent,
            max_unusual_fraction,
        )
    if labels is not None:
        _validate_labels(rules, training.feature_statistics, X, labels, subgroup_classes)
