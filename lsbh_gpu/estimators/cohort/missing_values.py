"""The effect of missing values on a model's projections and on its tree."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.algorithms.training_summary.splits import Split
from lsbh_gpu.backends import Array, HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import LinearProjection
from lsbh_gpu.model.tree import LEAF, Tree

MAX_MISSING_FRACTION = 0.4
"""The fraction of a rule's weight that may be missing. A judgment: most of the weight must be measured."""

# Keeps a message to a few lines.
MAX_LISTED_NAMES = 5


def compute_feature_weights(projection: LinearProjection, statistics: FeatureStatistics) -> HostArray:
    """Compute each feature's absolute loading times its training SD, as fractions (m,) that sum to 1.

    All components of `projection` count equally.
    """
    feature_std = (
        pd.Series(statistics.feature_std, statistics.features)
        .reindex(projection.features, fill_value=0.0)
        .to_numpy()
    )
    weights = np.abs(projection.loadings) * feature_std
    totals = weights.sum(axis=1, keepdims=True)
    return np.asarray((weights / np.where(totals > 0, totals, 1.0)).mean(axis=0))


def _can_reach_several_regions(xp: Any, tree: Tree, values: Array) -> Array:
    """Return a device mask of the rows of `values` (n, m), in ``tree.features``, with no certain region."""
    columns = np.searchsorted(tree.features, tree.feature).tolist()
    regions, is_undecided = xp.full(len(values), -1), xp.zeros(len(values), bool)
    pending = [(0, xp.ones(len(values), bool))]
    while pending:
        tree_node, is_reached = pending.pop()
        if tree.feature[tree_node] == LEAF:
            region = int(tree.region[tree_node])
            is_undecided |= is_reached & (regions >= 0) & (regions != region)
            regions = xp.where(is_reached, region, regions)
            continue
        column, threshold = values[:, columns[tree_node]], float(tree.threshold[tree_node])
        is_missing = xp.isnan(column)
        # An infinite threshold separates missing from present values, so a missing one decides it.
        is_open = is_missing & math.isfinite(threshold)
        goes_left = (column <= threshold) | (is_missing & bool(tree.missing_left[tree_node]))
        pending += [
            (tree.left[tree_node], is_reached & (goes_left | is_open)),
            (tree.right[tree_node], is_reached & (~goes_left | is_open)),
        ]
    return is_undecided


def find_undecided_rows(rules: RuleSet, X: FeatureMatrix) -> HostArray:
    """Find the rows of `X` (n, p) that could reach several regions, depending on their missing values."""
    xp, features = X.backend.xp, rules.tree.features
    is_undecided = np.zeros(X.shape[0], bool)
    if not features.size:
        return is_undecided
    masks = [xp.isnan(block).any(axis=1) for _, block in X.iterate_blocks(columns=features)]
    if (rows := np.flatnonzero(to_host(xp.concatenate(masks)))).size:
        blocks = X.apply_transform(rules.transform).iterate_blocks(rows, features)
        masks = [_can_reach_several_regions(xp, rules.tree, block) for _, block in blocks]
        is_undecided[rows] = to_host(xp.concatenate(masks))
    return is_undecided


def format_selected_names(names: Sequence[Any], indices: HostArray) -> str:
    """Format the first few of the `names` at `indices` for a message."""
    listed = [str(names[index]) for index in indices[:MAX_LISTED_NAMES]]
    # The other names are only counted, and there may be one for each sample.
    return format_name_list(listed + [""] * (len(indices) - len(listed)), limit=MAX_LISTED_NAMES)


def describe_missing_weight(
    projections: Mapping[Split, LinearProjection],
    statistics: FeatureStatistics,
    is_absent: HostArray,
    names: Sequence[str],
) -> Iterator[tuple[float, str]]:
    """Yield the missing fraction of the weight, and a sentence on it, for each split that lacks features."""
    for split, projection in projections.items():
        fractions = compute_feature_weights(projection, statistics) * is_absent[projection.features]
        if count := np.count_nonzero(fractions):
            features = projection.features[np.argsort(-fractions, kind="stable")[:count]]
            text = (
                f"The data lack {count} of the {len(fractions)} features of the rule that splits "
                f"{split.name!r}, which carry {fractions.sum():.0%} of its weight: "
                f"{format_selected_names(names, features)}."
            )
            yield fractions.sum(), text


def validate_missing_weight(
    projections: Mapping[Split, LinearProjection],
    statistics: FeatureStatistics,
    is_absent: HostArray,
    names: Sequence[str],
) -> None:
    """Raise a ValueError if the features `is_absent` (p,) carry too much of the weight of a projection."""
    for fraction, text in describe_missing_weight(projections, statistics, is_absent, names):
        if fraction > MAX_MISSING_FRACTION:
            raise ValueError(
                f"{text} At most {MAX_MISSING_FRACTION:.0%} may be missing. Check the features' names, "
                "or fit the model again on the features that both cohorts have."
            )


def describe_undecided_rows(rules: RuleSet, X: FeatureMatrix, is_undecided: HostArray) -> str:
    """Name the missing values that the tree needs for the rows `is_undecided` (n,) of `X`."""
    features = rules.tree.features
    incomplete = features[to_host(X.select_columns(features).compute_moments().counts[0] < X.shape[0])]
    names = format_selected_names(rules.feature_names, incomplete)
    return (
        f"The tree that picks a sample's {'region' if rules.classes is None else 'class'} needs values that "
        f"are missing for {is_undecided.mean():.0%} of the samples: {names}."
    )


def validate_regions(rules: RuleSet, X: FeatureMatrix, is_undecided: HostArray) -> None:
    """Raise a ValueError if the tree lacks values for too many rows of `X`, those `is_undecided` (n,)."""
    if is_undecided.mean() > MAX_MISSING_FRACTION:
        remedy = "Fit" if rules.classes is None else "Give the samples' classes as labels, or fit"
        raise ValueError(
            f"{describe_undecided_rows(rules, X, is_undecided)} {remedy} the model again on the "
            "features that both cohorts have."
        )
