"""The summary of the training data that a model stores to validate another cohort."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from lsbh_gpu.algorithms.training_summary.feature_statistics import (
    FeatureStatistics,
    compute_feature_statistics,
)
from lsbh_gpu.algorithms.training_summary.sample_hashes import hash_samples
from lsbh_gpu.algorithms.training_summary.splits import Split, build_node_splits
from lsbh_gpu.backends import Array, HostArray, copy_to_host, to_host
from lsbh_gpu.backends.indexing import find_true_indices, upload_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix, as_feature_matrix
from lsbh_gpu.data.stored_matrix import MAX_CHUNK_ELEMENTS
from lsbh_gpu.model.hierarchy import Cut, list_subgroup_regions, prune_to_significant
from lsbh_gpu.model.rule_set import RuleSet, Visit, collect_subgroups
from lsbh_gpu.model.rules import SplitRule, list_subgroup_ids

# The evenly spaced features that are stored in addition to those of the rules, to detect a change of scale.
# A judgment: enough for a stable median across features, and small in the model file.
_PROBE_FEATURE_COUNT = 200


@dataclass(frozen=True, eq=False)
class SampleData:
    """A feature matrix with the annotations of its rows.

    Attributes
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        Untransformed.
    sample_ids : pandas.Index or sequence of length n_samples
    observation_ids : ndarray of int of shape (n_samples,)
        Equal among replicates and duplicates.
    labels : ndarray of object of shape (n_samples,) or None, default=None
        Class labels, which may be missing.
    response : ndarray of shape (n_samples,) or None, default=None
        A measured outcome, NaN where missing.
    """

    X: FeatureMatrix
    sample_ids: Any
    observation_ids: HostArray
    labels: HostArray | None = None
    response: HostArray | None = None


class OverlapDetector(Protocol):
    """Hashes of the training samples, in the current format or that of an earlier model file."""

    def find_overlap(self, X: FeatureMatrix) -> HostArray | None:
        """Find the training samples among the rows of `X`; None if that cannot be checked."""


@dataclass(frozen=True, eq=False)
class TrainingSummary:
    """Statistics and hashes of the training data, without any sample's id or values.

    Attributes
    ----------
    splits : tuple of Split
    feature_statistics : FeatureStatistics
    sample_hashes : OverlapDetector
    """

    splits: tuple[Split, ...]
    feature_statistics: FeatureStatistics
    sample_hashes: OverlapDetector

    def select_cut(self, cut: Cut) -> "TrainingSummary":
        """Restrict the summary of a hierarchy to the splits of a `cut`, and to the features that it needs."""
        node_ids = {split_id: node_id for node_id, split_id in enumerate(cut.split_ids)}
        splits = tuple(
            replace(split, node_id=node_ids[split.node_id])
            for split in self.splits
            if split.node_id in node_ids
        )
        statistics = self.feature_statistics
        if statistics.is_reference is not None:
            is_used = np.isin(statistics.features, list_rule_features(cut.rules))
            statistics = statistics.select_features(statistics.is_reference | is_used)
        return TrainingSummary(splits, statistics, self.sample_hashes)


def list_rule_features(rules: RuleSet) -> HostArray:
    """List the column indices that the tree or any projection of `rules` uses, in ascending order."""
    return np.unique(
        np.concatenate([rules.tree.features, *(node.projection.features for node in rules.nodes)])
    )


def list_probe_features(rules: RuleSet) -> HostArray:
    """List the evenly spaced column indices whose statistics are stored whether or not a rule uses them."""
    return np.linspace(0, len(rules.feature_names) - 1, _PROBE_FEATURE_COUNT).astype(int)


def _compute_misclassification_rates(rules: RuleSet, X: FeatureMatrix, leaves: Array) -> list[float]:
    """Compute, for each node, the fraction of the samples reaching it unlabeled that have another class.

    `leaves` (n_samples,), on the device, are the subgroups of the labeled rows of `X`. A row that the tree
    classifies correctly takes the same path without its label, so only the others are routed again.
    """
    if rules.classes is None or len(rules.classes) == 1 or not rules.nodes:
        return [0.0] * len(rules.nodes)
    xp, leaf_count = X.backend.xp, rules.n_subgroups
    regions = upload_indices(X.backend, list_subgroup_regions(rules))[leaves]
    is_misclassified = rules.tree.assign_regions(X.apply_transform(rules.transform)) != regions
    counts = to_host(xp.bincount(xp.where(is_misclassified, leaf_count, leaves), minlength=leaf_count + 1))
    if not counts[-1]:
        return [0.0] * len(rules.nodes)
    misclassified = X.select_rows(find_true_indices(xp, is_misclassified, int(counts[-1])))
    return [
        float(rows.size / max(rows.size + counts[list_subgroup_ids(item)].sum(), 1))
        for item, rows, _ in rules.route_samples(misclassified, keep_scores=False)
        if isinstance(item, SplitRule)
    ]


def _build_splits(
    rules: RuleSet, visits: list[Visit], rates: list[float], has_antimode_splits: bool
) -> tuple[Split, ...]:
    """Build the splits of all nodes, in preorder, from the `visits` and the misclassification `rates`."""
    node_scores: list[HostArray | None] = [None] * len(rules.nodes)
    if not has_antimode_splits:
        node_scores[:] = copy_to_host(*(scores for item, _, scores in visits if isinstance(item, SplitRule)))
    return tuple(
        replace(split, misclassification_rate=rates[node_id])
        for node_id, (node, scores) in enumerate(zip(rules.nodes, node_scores, strict=True))
        for split in build_node_splits(node, scores, is_at_antimode=has_antimode_splits, node_id=node_id)
    )


def summarize_training_data(
    rules: RuleSet,
    samples: SampleData,
    is_outlier: HostArray,
    *,
    has_antimode_splits: bool,
    visits: list[Visit] | None = None,
) -> TrainingSummary:
    """Summarize the samples that a model was fitted to, for every cut of its hierarchy.

    The statistics cover the features of all rules, but only the subgroups of the significant splits. Those
    are disjoint, so no difference between nested nodes can disclose a small group.

    Parameters
    ----------
    rules : RuleSet
        The whole hierarchy.
    samples : SampleData
    is_outlier : ndarray of bool of shape (n_samples,)
    has_antimode_splits : bool
        As `is_at_antimode` in `build_node_splits`.
    visits : list of Visit, default=None
        The `RuleSet.route_samples` of the labeled samples, if the caller has them. With
        `has_antimode_splits`, those of the leaves suffice; otherwise they need their scores.

    Returns
    -------
    TrainingSummary
    """
    X, backend = samples.X, samples.X.backend
    visits = rules.route_samples(X, samples.labels) if visits is None else visits
    leaves, significant = collect_subgroups(X, visits), prune_to_significant(rules)
    subgroups = upload_indices(backend, significant.leaf_subgroups)[leaves]
    reference_features = np.union1d(list_rule_features(significant.rules), list_probe_features(rules))
    features = np.union1d(list_rule_features(rules), reference_features)
    observation_ids = samples.observation_ids[~is_outlier]
    inliers = find_true_indices(backend.xp, backend.to_device(~is_outlier), len(observation_ids))
    values = X.apply_transform(rules.transform).select_rows(inliers).select_columns(features)
    # The moments of a view take a pass over all stored columns, which a small copy avoids.
    if len(inliers) * len(features) <= MAX_CHUNK_ELEMENTS and not values.is_adjusted:
        values = FeatureMatrix(backend, values.gather_block())
    statistics = replace(
        compute_feature_statistics(values, features, subgroups[inliers], observation_ids, reference_features),
        subgroup_regions=tuple(list_subgroup_regions(significant.rules).tolist()),
    )
    rates = _compute_misclassification_rates(rules, X, leaves)
    return TrainingSummary(
        _build_splits(rules, visits, rates, has_antimode_splits), statistics, hash_samples(X)
    )


def find_training_overlap(training: TrainingSummary, X: Any) -> HostArray | None:
    """Find the rows of `X` that are training samples, from hashes of their values.

    Parameters
    ----------
    training : TrainingSummary
    X : FeatureMatrix, ndarray or CSR matrix of shape (n_samples, n_features)
        Untransformed, with the model's columns. A feature that the cohort lacks is all NaN or all zero.

    Returns
    -------
    ndarray of bool of shape (n_samples,), or None
        None if overlap cannot be checked: the model has no hashes, or `X` lacks the hashed features.
    """
    return training.sample_hashes.find_overlap(as_feature_matrix(X))
