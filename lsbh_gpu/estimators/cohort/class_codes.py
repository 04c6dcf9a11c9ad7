"""Detect class labels that are swapped relative to the training data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, stats

from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.cohort.scale_comparison import MIN_SAMPLE_COUNT, compare_scale

# A judgment: a class is plainly another if the tree assigns this fraction of its samples there.
MIN_SWAPPED_FRACTION = 2 / 3
# Bounds false alarms where the tree is uninformative, and is reached by two swapped classes of 6 samples.
MAX_SWAP_P_VALUE = 0.002
# A judgment: without the other class to compare with, nearly all samples of a label must resemble that class.
MIN_MISLABELED_FRACTION = 0.9
# In standard deviations. Normal classes this far apart are confused in 2% of the samples.
MIN_CENTROID_SEPARATION = 4.0


def _is_recoded(confusion: HostArray, source: int, target: int) -> bool:
    """Return whether samples labeled `source` resemble class `target` more than those so labeled do."""
    counts, totals = confusion[[source, target], target], confusion[[source, target]].sum(axis=1)
    if counts[0] < MIN_SWAPPED_FRACTION * totals[0] or counts[1] > (1 - MIN_SWAPPED_FRACTION) * totals[1]:
        return False
    p_value = stats.fisher_exact(np.c_[counts, totals - counts], alternative="greater").pvalue
    return bool(p_value <= MAX_SWAP_P_VALUE)


def validate_class_codes(labels: HostArray, predicted: HostArray) -> None:
    """Raise a ValueError if the `labels` (n,) are a permutation of the `predicted` (n,) classes.

    Fisher's exact test has the null hypothesis that the predictions are independent of the labels, so a tree
    that is uninformative, or that sends the whole cohort to one class, raises no error.
    """
    is_known = ~pd.isna(labels) & ~pd.isna(predicted)
    codes, classes = pd.factorize(np.concatenate([labels[is_known], predicted[is_known]]))
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, tuple(codes.reshape(2, -1)), 1)
    recalls = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    pairs = zip(*optimize.linear_sum_assignment(recalls, maximize=True), strict=True)
    recoded = [(source, target) for source, target in pairs if source != target]
    recoded = [pair for pair in recoded if _is_recoded(confusion, *pair)]
    if recoded:
        _raise_swap_error(
            [
                (classes[source], classes[target], confusion[source, target], confusion[source].sum())
                for source, target in recoded
            ]
        )


def _raise_swap_error(swaps: Sequence[tuple[Any, Any, int, int]]) -> None:
    """Raise the error for `swaps`: each a label, the class it resembles, and the matching and total count."""
    evidence = "; ".join(
        f"{count} of {total} checked samples labeled {label!r} resemble training class {target!r}"
        for label, target, count, total in swaps[:5]
    )
    raise ValueError(
        f"The class labels are swapped relative to the training data: {evidence}. Code the classes as in "
        "training, or leave the labels out and the model will pick the classes."
    )


def _is_at_other_centroid(
    values: HostArray, labeled: FeatureStatistics, predicted: FeatureStatistics
) -> bool:
    """Return whether `values` (n, m) lie at the `predicted` centroids, well separated from the `labeled`."""
    comparison = compare_scale(values, labeled)
    stds = comparison.statistics.within_group_std
    offsets = (comparison.values - comparison.expected) / stds
    directions = ~np.isnan(offsets) * (compare_scale(values, predicted).expected - comparison.expected) / stds
    squared_separations = (directions**2).sum(axis=1)
    if np.median(squared_separations) < MIN_CENTROID_SEPARATION**2:
        return False
    # 0 at the labeled centroid and 1 at the predicted. Their scatter accounts for correlated features.
    positions = np.nansum(offsets * directions, axis=1) / np.maximum(squared_separations, 1)
    return bool(np.sqrt(np.median((positions - 1) ** 2)) <= 1 / MIN_CENTROID_SEPARATION)


def validate_class_centroids(
    values: HostArray,
    labels: HostArray,
    predicted: HostArray,
    statistics: FeatureStatistics,
    subgroup_classes: HostArray,
) -> None:
    """Raise a ValueError if the samples of a label belong to another class by both tree and centroids.

    Unlike `validate_class_codes`, this needs no samples of the other class. The centroids guard against a
    tree that is uninformative, or that a batch effect misleads.

    Parameters
    ----------
    values : ndarray of shape (n_samples, m)
        The transformed columns ``statistics.features``.
    labels, predicted : ndarray of shape (n_samples,)
        The class labels, and the classes that the tree assigns.
    statistics : FeatureStatistics
    subgroup_classes : ndarray of shape (n_subgroups,)
        The classes of the subgroups that `statistics` summarize.
    """
    centroids = statistics.centroids
    # Centroids correspond to subgroups only if no subgroup was pooled or omitted.
    if centroids is None or len(centroids) != len(subgroup_classes) or np.isnan(values).all():
        return
    swaps = []
    for label in pd.unique(labels):
        rows = np.flatnonzero(labels == label)
        counts = pd.Series(predicted[rows], dtype=object).value_counts()
        if len(rows) < MIN_SAMPLE_COUNT or counts.empty or counts.max() < MIN_MISLABELED_FRACTION * len(rows):
            continue
        if (target := counts.index[0]) != label and _is_at_other_centroid(
            values[rows],
            replace(statistics, centroids=centroids[subgroup_classes == label]),
            replace(statistics, centroids=centroids[subgroup_classes == target]),
        ):
            swaps.append((label, target, counts.max(), len(rows)))
    if swaps:
        _raise_swap_error(swaps)
