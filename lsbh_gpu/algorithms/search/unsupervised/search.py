"""The default search: propose a hierarchy of splits, test each, select among them, and build their rules.

The hierarchy and its p-values depend on the data and the seed. The significance level only selects a cut.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from lsbh_gpu import progress
from lsbh_gpu.algorithms.cart import fit_class_tree
from lsbh_gpu.algorithms.preprocessing.subsample import sort_rows_by_hash
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.feature_screening import screen_class
from lsbh_gpu.algorithms.search.unsupervised.hierarchy import adjust_p_values, rank_splits, recommend_splits
from lsbh_gpu.algorithms.search.unsupervised.nodes import (
    NodeProcessor,
    SearchNode,
    iterate_nodes,
)
from lsbh_gpu.algorithms.search.unsupervised.projections import NodeData
from lsbh_gpu.backends import Backend, HostArray, copy_to_host, to_host
from lsbh_gpu.backends.indexing import find_true_indices, upload_indices
from lsbh_gpu.model.notices import Notice, NoticeKind
from lsbh_gpu.model.results import NodeStatus, PartitionNode, SearchInput, SearchResult
from lsbh_gpu.model.rules import SplitRule
from lsbh_gpu.model.tree import Tree

# The hierarchy has at least this many leaves if the data allow, shared among the classes: more than most
# studies have subtypes. `min_subgroups` asks for more.
_MIN_LEAF_COUNT = 16
# Leaves are split in one batch if their sums of squares are within this factor of the largest.
_MAX_BATCH_SPREAD_RATIO = 3.0


def _create_root_nodes(
    search_input: SearchInput, codes: HostArray, config: UnsupervisedConfig
) -> tuple[list[SearchNode], list[Notice]]:
    """Create a node for each class of `codes` (n,), with its features screened if requested."""
    X, backend = search_input.values, search_input.values.backend
    device_codes, roots = backend.to_device(codes, np.int16), []
    notices: list[Notice] = []
    for region, (label, size) in enumerate(
        zip(search_input.classes or ("all",), np.bincount(codes), strict=True)
    ):
        rows = find_true_indices(backend.xp, device_codes == region, size)
        is_searched = config.hunt_in is None or label in config.hunt_in
        data = NodeData(X, sort_rows_by_hash(X, rows))
        if is_searched and config.screening is not None:
            class_rows = to_host(data.rows)
            screening = screen_class(X, class_rows, label, config.screening, search_input.seed)
            tested_rows = upload_indices(backend, class_rows[~np.isin(class_rows, screening.screening_rows)])
            data, notices = NodeData(X, tested_rows, screening.feature_mask), notices + screening.notices
        status = NodeStatus.TOO_SMALL if is_searched else NodeStatus.NOT_SEARCHED
        roots.append(SearchNode(PartitionNode(str(label), region, rows, status), data))
    return roots, notices


def _select_leaves(root: SearchNode, leaf_count: int) -> list[SearchNode]:
    """Select the leaves of one class to split next, on the way to `leaf_count` leaves."""
    leaves = [node for node in iterate_nodes([root]) if not node.children]
    pending = sorted(
        (node for node in leaves if node.is_pending), key=lambda node: -float(f"{node.spread:.9e}")
    )
    return [
        node
        for node in pending[: max(leaf_count - len(leaves), 0)]
        if _MAX_BATCH_SPREAD_RATIO * node.spread >= pending[0].spread
    ]


def _grow_hierarchy(
    processor: NodeProcessor, roots: Sequence[SearchNode], min_subgroups: int
) -> set[SearchNode]:
    """Split the nodes below promising splits, then the widest leaves. Return those split only on request."""
    requested: set[SearchNode] = set()
    default_count = -(-_MIN_LEAF_COUNT // max(sum(root.is_pending for root in roots), 1))
    with progress.create_progress_bar("Testing nodes", 0) as progress_bar:
        for leaf_count in None, default_count, min_subgroups:
            while batch := (
                [node for node in iterate_nodes(roots) if node.is_pending and not node.inherited]
                if leaf_count is None
                else [node for root in roots for node in _select_leaves(root, leaf_count)]
            ):
                progress_bar.total += len(batch)
                processor.split_nodes(batch)
                progress_bar.update(len(batch))
                requested.update(batch if leaf_count and leaf_count > default_count else ())
    return requested


def _assemble_rules(roots: Sequence[SearchNode]) -> tuple[SplitRule | int, ...]:
    """Link the rules of all nodes, with the leaves numbered in preorder. Return those of the `roots`."""
    nodes, subgroup_ids = list(iterate_nodes(roots)), count()
    items: dict[SearchNode, SplitRule | int] = {
        node: next(subgroup_ids) for node in nodes if not node.children
    }
    for node in reversed(nodes):
        if node.children and node.record.rule is not None:
            items[node] = replace(node.record.rule, children=tuple(items[child] for child in node.children))
            node.update_record(rule=items[node])
    return tuple(items[root] for root in roots)


def list_records(roots: Sequence[SearchNode]) -> list[PartitionNode]:
    """List the records of all nodes in preorder, with their ids, and their rows on the host."""
    node_ids = {node: index for index, node in enumerate(iterate_nodes(roots))}
    parent_ids = {child: node_ids[node] for node in node_ids for child in node.children}
    row_sets = copy_to_host(*(node.record.rows.astype(np.int32) for node in node_ids))
    return [
        replace(
            node.record,
            rows=rows.astype(np.int64),
            status=NodeStatus.NOT_SEARCHED if node.is_pending else node.record.status,
            node_id=node_id,
            parent_id=parent_ids.get(node),
        )
        for (node, node_id), rows in zip(node_ids.items(), row_sets, strict=True)
    ]


def _list_outliers(roots: Sequence[SearchNode]) -> HostArray:
    """List the rows that the tests of the classes, and of the children of significant splits, excluded."""
    children = [
        child for node in iterate_nodes(roots) if node.record.is_significant for child in node.children
    ]
    row_sets = copy_to_host(*(node.outliers for node in [*roots, *children] if node.outliers is not None))
    return np.sort(np.concatenate([np.zeros(0, np.int64), *row_sets]))


def search_subgroups(backend: Backend, search_input: SearchInput, config: UnsupervisedConfig) -> SearchResult:
    """Search each class for subgroups, or all samples if there are no classes.

    Parameters
    ----------
    backend : Backend
        The backend of ``search_input.values``.
    search_input : SearchInput
    config : UnsupervisedConfig

    Returns
    -------
    SearchResult
        The whole hierarchy, which continues past the significant splits.
    """
    X, codes = search_input.values, search_input.response
    tree = Tree.create_single_leaf() if codes is None else fit_class_tree(X, codes, seed=search_input.seed)
    roots, notices = _create_root_nodes(
        search_input, np.zeros(X.shape[0], np.int16) if codes is None else codes, config
    )
    processor = NodeProcessor(X, config, search_input.seed)
    requested = _grow_hierarchy(processor, roots, config.min_subgroups)
    adjust_p_values(roots, config.significance)
    rank_splits(roots, requested)
    for root in roots:
        recommend_splits(root, requested)
    rules = _assemble_rules(roots)
    if (outliers := _list_outliers(roots)).size:
        notices.append(Notice(NoticeKind.OUTLIERS_EXCLUDED, {"outlier_count": len(outliers)}))
    return SearchResult(
        tree, rules, search_input.classes is not None, list_records(roots), outliers, tuple(notices)
    )
