"""The table `LSBH.features_`, whose means are under disclosure control."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms.disclosure import MIN_GROUP_SIZE, find_supported_features, round_to_resolution
from lsbh_gpu.algorithms.preprocessing.preparation import merge_observations
from lsbh_gpu.backends import Array, HostArray, copy_to_host, to_host
from lsbh_gpu.backends.indexing import partition_indices, upload_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.results import PartitionNode
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rule_text import choose_score_prefix
from lsbh_gpu.model.rules import SplitRule, list_subgroup_ids

_COLUMNS = ["split", "score", "feature", "loading", "weight", "mean_in_box", "mean_outside"]


def list_split_nodes(nodes: Sequence[PartitionNode]) -> list[tuple[PartitionNode, SplitRule]]:
    """List the nodes that are split, significantly or not, each with its rule."""
    return [(node, node.rule) for node in nodes if node.has_children and node.rule]


def _summarize_branches(
    X: FeatureMatrix, branch_rows: Sequence[Array], observation_ids: HostArray | None
) -> Array:
    """Summarize several groups of rows, in the columns of `X`.

    Returns
    -------
    array of shape (2, n_branches, n_features)
        On the device: the means, NaN where fewer than `MIN_GROUP_SIZE` samples determine them, and their
        standard errors, NaN in a smaller branch.
    """
    xp = X.backend.xp
    matrices = [X.select_rows(rows) for rows in branch_rows]
    row_moments = moments = X.compute_moments(branch_rows).split_groups()
    if observation_ids is not None:
        matrices = [
            merge_observations(matrix, pd.factorize(observation_ids[to_host(rows)])[0])
            if len(rows)
            else matrix
            for matrix, rows in zip(matrices, branch_rows, strict=True)
        ]
        moments = [matrix.compute_moments().split_groups()[0] for matrix in matrices]
    supported = find_supported_features(matrices, [xp.arange(m.shape[0]) for m in matrices], moments)
    summary = xp.full((2, len(matrices), X.shape[1]), np.nan)
    for branch, (counts, _, _, variances) in enumerate(moments):
        if matrices[branch].shape[0] >= MIN_GROUP_SIZE:
            is_safe = supported[branch] | ((variances == 0) & (counts >= MIN_GROUP_SIZE))
            summary[0, branch] = xp.where(is_safe, row_moments[branch].means, np.nan)
            summary[1, branch] = xp.sqrt(variances / xp.maximum(counts, 1))
    return summary


def _find_recoverable_features(
    nodes: Sequence[PartitionNode],
    rules: RuleSet,
    subgroups: HostArray,
    X: FeatureMatrix,
    observation_ids: HostArray | None,
) -> HostArray:
    """Find the features whose exact means in nested splits could disclose a withheld mean by subtraction.

    They occur in several splits of one region, and too few samples determine their mean in one of its leaves.
    """
    splits, recoverable = list_split_nodes(nodes), [np.empty(0, np.int64)]
    for region in {node.region for node, _ in splits if node.parent_id is not None}:
        features, counts = np.unique(
            np.concatenate([rule.projection.features for node, rule in splits if node.region == region]),
            return_counts=True,
        )
        if (shared := features[counts > 1]).size:
            leaf_rows = [
                upload_indices(X.backend, np.flatnonzero(subgroups == subgroup))
                for subgroup in list_subgroup_ids(rules.roots[region])
            ]
            means = to_host(_summarize_branches(X.select_columns(shared), leaf_rows, observation_ids)[0])
            recoverable.append(shared[np.isnan(means).any(axis=0)])
    return np.concatenate(recoverable)


def _compute_feature_statistics(
    node: PartitionNode,
    rule: SplitRule,
    X: FeatureMatrix,
    values: FeatureMatrix,
    observation_ids: HostArray | None,
    recoverable_features: HostArray,
) -> tuple[HostArray, HostArray]:
    """Compute the statistics of a split's features from the untransformed `X` and the transformed `values`.

    Returns
    -------
    feature_std : ndarray of shape (m,)
        Of `values` in the node.
    means : ndarray of shape (2, m)
        Of `X` in the first branch and outside it. If one is withheld, the other is rounded to about its
        standard error, since subtracting it from the mean of both would restore the first. So are both means
        of the `recoverable_features`.
    """
    features, rows = rule.projection.features, upload_indices(X.backend, node.rows)
    is_inside = rule.assign_branches(rule.projection.project_rows(values, rows)) == 0
    branch_rows = partition_indices(X.backend.xp, rows, is_inside, int(is_inside.sum()))
    (means, standard_errors), variances = copy_to_host(
        _summarize_branches(X.select_columns(features), branch_rows, observation_ids),
        values.select_columns(features).compute_moments([rows]).variances[0],
    )
    is_rounded = np.isnan(means[::-1]) | np.isin(features, recoverable_features)
    return np.sqrt(variances), np.where(is_rounded, round_to_resolution(means, standard_errors), means)


def build_features_table(
    nodes: Sequence[PartitionNode],
    rules: RuleSet,
    subgroups: HostArray,
    X: FeatureMatrix,
    observation_ids: HostArray | None,
) -> pd.DataFrame:
    """Build the table with one row per feature of each score in a rule, by descending absolute weight.

    A weight is the loading times the feature's standard deviation in the node. The means are those of the
    first branch, a box or a union of boxes, and of the rest of the node, in the units of `X`.
    `subgroups` (n_samples,) are the samples' subgroup ids. `observation_ids` (n_samples,) are equal among
    replicates.
    """
    if observation_ids is not None and observation_ids[-1] + 1 == len(observation_ids):
        observation_ids = None
    values, prefix = X.apply_transform(rules.transform), choose_score_prefix(rules.feature_names)
    recoverable, records = _find_recoverable_features(nodes, rules, subgroups, X, observation_ids), []
    for node, rule in list_split_nodes(nodes):
        feature_std, means = _compute_feature_statistics(node, rule, X, values, observation_ids, recoverable)
        for component in rule.list_bounded_axes():
            loadings = rule.projection.loadings[component]
            order = np.argsort(-np.abs(loadings * feature_std), kind="stable")
            order = order[loadings[order] != 0]
            statistics = np.array([loadings, loadings * feature_std, *means]).T[order]
            records += [
                (node.name, f"{prefix}{component + 1}", rules.feature_names[feature], *row)
                for feature, row in zip(rule.projection.features[order], statistics.tolist(), strict=True)
            ]
    return pd.DataFrame(records, columns=_COLUMNS)


def list_feature_node_ids(nodes: Sequence[PartitionNode]) -> list[int]:
    """List the `node_id` of each row of `build_features_table`, since node names can recur."""
    return [
        node.node_id
        for node, rule in list_split_nodes(nodes)
        for _ in range(np.count_nonzero(rule.projection.loadings[rule.list_bounded_axes()]))
    ]
