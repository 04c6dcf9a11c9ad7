"""A model with a known hierarchy, for testing cuts and unions of boxes independently of the search.

Class "a" is split on features 0 to 4. Its first child is split by a union of boxes, the four sides of a ring
in features 5 and 6, from the ring's center. Those two splits are significant. The others cut noise at zero.
"""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
import pandas as pd

from lsbh_gpu import LSBH
from lsbh_gpu.algorithms.cart import fit_class_tree
from lsbh_gpu.backends import to_host
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.results import NodeStatus, PartitionNode, SearchResult
from lsbh_gpu.model.rules import LinearProjection, SplitRule
from lsbh_gpu.model.tree import Tree

HALF_SPACE = (Box(np.zeros(1), np.full(1, np.inf)),)
RING_BOXES = tuple(
    Box(np.array(lower, float), np.array(upper, float))
    for lower, upper in [
        ([4, -np.inf], [np.inf, np.inf]),
        ([-np.inf, -np.inf], [-4, np.inf]),
        ([-4, 4], [4, np.inf]),
        ([-4, -np.inf], [4, -4]),
    ]
)


class PlannedSplit(NamedTuple):
    rank: int
    status: NodeStatus
    features: list
    center: float = 0.0
    boxes: tuple = HALF_SPACE
    is_recommended: bool = False


SPLITS = {
    "a": PlannedSplit(0, NodeStatus.SUBGROUPS, [0, 1, 2, 3, 4], 4.0, is_recommended=True),
    "a/1": PlannedSplit(1, NodeStatus.SUBGROUPS, [5, 6], boxes=RING_BOXES, is_recommended=True),
    "b": PlannedSplit(2, NodeStatus.NONE_FOUND, [20], is_recommended=True),
    "a/2": PlannedSplit(3, NodeStatus.CONTINUUM, [21]),
    "b/2": PlannedSplit(4, NodeStatus.TOO_SMALL, [22]),
}


def make_ring_cohort(seed=0, feature_count=30):
    """Return X, y and the true groups: the ring, its center and the rest of class "a", and class "b"."""
    rng, groups = np.random.default_rng(seed), np.repeat(np.arange(4), [120, 40, 40, 40])
    X, angles = rng.standard_normal((len(groups), feature_count)), rng.uniform(0, 2 * np.pi, 120)
    X[groups < 2, :5] += 8
    X[groups < 2, 5:7] *= 0.5
    X[groups == 0, 5:7] += 9 * np.c_[np.cos(angles), np.sin(angles)]
    X[groups == 3, 10:15] += 8
    return pd.DataFrame(X).add_prefix("g"), np.where(groups < 3, "a", "b"), groups


def _build_subtree(X, name, region, rows, parent_id, nodes, leaf_ids, splits):
    node = PartitionNode(name, region, rows, NodeStatus.TOO_SMALL, node_id=len(nodes), parent_id=parent_id)
    nodes.append(node)
    if (split := splits.get(name)) is None:
        return next(leaf_ids)
    size = len(split.features)
    loadings = np.eye(size) if len(split.boxes) > 1 else np.ones((1, size))
    projection = LinearProjection(np.array(split.features), np.full(size, split.center), loadings)
    rule = SplitRule(name, projection, split.boxes, (0, 0))
    branches = rule.assign_branches(to_host(projection.project_rows(X, rows)))
    children = tuple(
        _build_subtree(
            X, f"{name}/{branch + 1}", region, rows[branches == branch], node.node_id, nodes, leaf_ids, splits
        )
        for branch in range(2)
    )
    p_value = {NodeStatus.SUBGROUPS: 0.001, NodeStatus.TOO_SMALL: np.nan}.get(split.status, 0.4)
    nodes[node.node_id] = replace(
        node,
        status=split.status,
        rule=replace(rule, children=children),
        p_value=p_value,
        adjusted_p_value=2 * p_value,
        split_rank=split.rank,
        is_recommended=split.is_recommended,
    )
    return nodes[node.node_id].rule


def create_planned_search(splits=SPLITS):
    """Create a search function that makes the `splits`, which are keyed by node name."""

    def search_subgroups(backend, search_input, config):
        X, codes, nodes, leaf_ids = search_input.values, search_input.response, [], count()
        tree = Tree.create_single_leaf() if codes is None else fit_class_tree(X, codes, seed=0)
        regions = np.zeros(X.shape[0], int) if codes is None else codes
        roots = tuple(
            _build_subtree(
                X, str(label), region, np.flatnonzero(regions == region), None, nodes, leaf_ids, splits
            )
            for region, label in enumerate(search_input.classes or ["all"])
        )
        return SearchResult(tree, roots, codes is not None, nodes, np.empty(0, int))

    return search_subgroups


def fit_planned_model(X, y, splits=SPLITS, *, subjects=None, **parameters):
    """Fit an `LSBH` whose search makes the `splits`."""
    model = LSBH(**{"preprocess": "none", **parameters})
    method = replace(model._select_method(), search_subgroups=create_planned_search(splits))
    model._select_method = lambda: method
    return model.fit(X, y, subjects=subjects)


def patch_search(monkeypatch):
    """Make every `LSBH` find `SPLITS`."""
    method = replace(LSBH()._select_method(), search_subgroups=create_planned_search())
    monkeypatch.setattr(LSBH, "_select_method", lambda self: method)
