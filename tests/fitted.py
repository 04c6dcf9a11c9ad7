"""Models whose splits are known beforehand, for testing the code that describes and plots them."""

from dataclasses import replace
from itertools import count

import numpy as np

from lsbh_gpu import LSBH
from lsbh_gpu.algorithms.cart import fit_class_tree
from lsbh_gpu.backends import to_host
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.results import NodeStatus, PartitionNode, PrimHyperparameters, SearchResult
from lsbh_gpu.model.rules import LinearProjection, SplitRule
from lsbh_gpu.model.tree import Tree
from lsbh_gpu.model.tuning import TuningResult

NULL_STATISTICS = np.linspace(-2, 3, 999)


def _make_hyperparameters():
    variation = np.array([[1.0, np.nan, 2.0], [0.5, 0.7, np.nan]])
    tuning = TuningResult(0.2, 0.3, (0.1, 0.2), (0.3, 0.4), variation)
    return PrimHyperparameters(0.2, 0.3, np.array([0.1, 0.2]), np.array([0.3, 0.4, 0.7]), tuning)


def _make_projection(X, rows, is_above):
    """Make two components: the difference of the children's means on at most 30 features, and one feature."""
    means = np.nan_to_num(to_host(X.compute_moments([rows[~is_above], rows[is_above]]).means))
    features = np.sort(np.argsort(-np.abs(means[1] - means[0]))[:30])
    axes = np.array([(means[1] - means[0])[features], np.eye(len(features))[0]])[: len(features)]
    return LinearProjection(features, means.mean(axis=0)[features], axes)


def _split_recursively(X, rows, groups, name, region, subgroup_ids, nodes, unsplit, parent_id=None):
    node_id = len(nodes)
    result = _build_subtree(X, rows, groups, name, region, subgroup_ids, nodes, unsplit)
    nodes[node_id] = replace(nodes[node_id], node_id=node_id, parent_id=parent_id)
    return result


def _build_subtree(X, rows, groups, name, region, subgroup_ids, nodes, unsplit):
    group_values, node_id = np.unique(groups[rows]), len(nodes)
    nodes.append(PartitionNode(name, region, rows, NodeStatus.TOO_SMALL))
    if len(group_values) < 2 and unsplit == NodeStatus.TOO_SMALL:
        return next(subgroup_ids)
    is_above = (
        groups[rows] < group_values[len(group_values) // 2]
        if len(group_values) > 1
        else np.arange(len(rows)) % 2 == 0
    )
    projection = _make_projection(X, rows, is_above)
    box = Box(np.array([0, -np.inf])[: len(projection.loadings)], np.full(len(projection.loadings), np.inf))
    if len(group_values) < 2:
        nodes[node_id] = PartitionNode(
            name,
            region,
            rows,
            unsplit,
            SplitRule(name, projection, (box,), (0, 0)),
            1.0,
            0.4,
            0.8,
            NULL_STATISTICS,
        )
        return next(subgroup_ids)
    is_in_box = box.contains_points(to_host(projection.project_rows(X, rows)))
    children = []
    for child_number, (is_in_child, is_planted) in enumerate(
        [(is_in_box, is_above), (~is_in_box, ~is_above)], 1
    ):
        # A sample on the wrong side of the threshold joins a group of the child that it reaches.
        groups[rows[is_in_child & ~is_planted]] = groups[rows[is_in_child & is_planted]][0]
        children.append(
            _split_recursively(
                X,
                rows[is_in_child],
                groups,
                f"{name}/{child_number}",
                region,
                subgroup_ids,
                nodes,
                unsplit,
                node_id,
            )
        )
    node = SplitRule(name, projection, (box,), tuple(children))
    nodes[node_id] = PartitionNode(
        name,
        region,
        rows,
        NodeStatus.SUBGROUPS,
        node,
        9.0,
        0.001,
        0.002,
        NULL_STATISTICS,
        True,
        _make_hyperparameters(),
    )
    return node


def make_fitted_model(X, groups, y=None, *, subjects=None, unsplit=NodeStatus.NONE_FOUND, **parameters):
    """Fit an `LSBH` that bisects the `groups` (one per subject) of each class until they are separated."""

    def search_subgroups(backend, search_input, config):
        regions = np.zeros(len(groups), int) if y is None else search_input.response
        tree = (
            Tree.create_single_leaf() if y is None else fit_class_tree(search_input.values, regions, seed=0)
        )
        subgroup_ids, nodes, group_ids = count(), [], np.array(groups, int)
        roots = tuple(
            _split_recursively(
                search_input.values,
                np.flatnonzero(regions == region),
                group_ids,
                str(name),
                region,
                subgroup_ids,
                nodes,
                unsplit,
            )
            for region, name in enumerate(search_input.classes or ["all"])
        )
        return SearchResult(tree, roots, y is not None, nodes, np.empty(0, int))

    model = LSBH(**{"preprocess": "none", **parameters})
    method = replace(model._select_method(), search_subgroups=search_subgroups)
    model._select_method = lambda: method
    return model.fit(X, y, subjects=subjects)


def make_shifted_groups(groups, *, n_features=60, n_shifted=5, shift=8.0, seed=0):
    """Make standard normal noise, with `n_shifted` distinct features shifted in each group but the first."""
    X = np.random.default_rng(seed).standard_normal((len(groups), n_features))
    for group in range(1, max(groups) + 1):
        X[groups == group, (group - 1) * n_shifted : group * n_shifted] += shift
    return X
