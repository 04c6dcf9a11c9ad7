"""The adjusted p-values, against Holm's procedure on a tree run at one level at a time."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lsbh_gpu.algorithms.search.unsupervised.hierarchy import adjust_p_values, rank_splits
from lsbh_gpu.algorithms.search.unsupervised.nodes import SearchNode, iterate_nodes
from lsbh_gpu.algorithms.search.unsupervised.projections import NodeData
from lsbh_gpu.model.results import NodeStatus, PartitionNode


def make_random_forest(rng):
    rows = np.arange(200)
    roots = [
        SearchNode(PartitionNode("a", i, rows, NodeStatus.TOO_SMALL), NodeData(None, rows)) for i in (0, 1)
    ]
    pending = list(roots)
    while pending:
        if (node := pending.pop()).is_pending:
            node.update_record(status=NodeStatus.NONE_FOUND, p_value=rng.random() ** 8)
            node.is_continuum, node.between_variance = rng.random() < 0.1, rng.random()
            parts = np.split(node.record.rows, [rng.integers(1, len(node.record.rows))])
            pending += [node.add_child(part, part) for part in parts]
    return roots


def reject_at_level(roots, level):
    weights, rejected = dict.fromkeys(roots, 1.0), set()
    while batch := [
        node
        for node, weight in weights.items()
        if not node.is_continuum and node.record.p_value <= level * weight / sum(weights.values())
    ]:
        rejected.update(batch)
        for node in batch:
            weight = weights.pop(node)
            for child in node.children:
                if child.children:
                    weights[child] = weight * (0.2 + 0.6 * len(child.record.rows) / len(node.record.rows))
    return rejected


@given(seed=st.integers(0, 2**32), level=st.sampled_from([0.001, 0.05, 0.3]))
def test_adjust_p_values_matches_reference(seed, level):
    roots = make_random_forest(np.random.default_rng(seed))
    adjust_p_values(roots, level)
    nodes, expected = list(iterate_nodes(roots)), reject_at_level(roots, level)
    assert {node for node in nodes if node.record.is_significant} == expected
    assert {node for node in nodes if node.record.adjusted_p_value <= level} == expected


@given(seed=st.integers(0, 2**32))
def test_rank_splits_puts_parents_and_significant_splits_first(seed):
    roots = make_random_forest(np.random.default_rng(seed))
    adjust_p_values(roots, 0.05)
    rank_splits(roots, ())
    splits = sorted(
        (node for node in iterate_nodes(roots) if node.children), key=lambda n: n.record.split_rank
    )
    assert [node.record.split_rank for node in splits] == list(range(len(splits)))
    assert (np.diff([int(node.record.is_significant) for node in splits]) <= 0).all()
    pairs = [(node, child) for node in splits for child in node.children if child.children]
    assert all(node.record.split_rank < child.record.split_rank for node, child in pairs)
