"""Cuts of a hierarchy: selecting its splits by rank, and pruning its rules and nodes to them.

A hierarchy is a `RuleSet` with every split of a search, significant or not. A cut is a set of its rules that
contains the parent of each.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from lsbh_gpu.backends import HostArray
from lsbh_gpu.model.results import NodeStatus, PartitionNode, SearchResult
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import SplitRule, list_split_rules, list_subgroup_ids

CutSize: TypeAlias = int | Literal["significant", "best"]
"""A number of subgroups, or the name of a cut."""


class Cut(NamedTuple):
    """A hierarchy that is pruned to some of its splits.

    Attributes
    ----------
    rules : RuleSet
        With subgroups numbered in preorder.
    split_ids : list of int
        For each of ``rules.nodes``, its index in the hierarchy's `nodes`.
    leaf_subgroups : ndarray of shape (n_leaves,)
        The subgroup that contains each leaf of the hierarchy.
    """

    rules: RuleSet
    split_ids: list[int]
    leaf_subgroups: HostArray


def annotate_rules(result: SearchResult) -> tuple[SplitRule | int, ...]:
    """Return ``result.roots`` with the rank and significance of each rule copied from its node."""
    split_nodes = (node for node in result.parts if node.has_children)

    def annotate_subtree(item: SplitRule | int) -> SplitRule | int:
        """Annotate `item` and its descendants, which are in the same preorder as the nodes."""
        if not isinstance(item, SplitRule):
            return item
        node = next(split_nodes)
        return replace(
            item,
            children=tuple(map(annotate_subtree, item.children)),
            rank=node.split_rank or 0,
            is_significant=node.is_significant,
            is_recommended=node.is_significant or node.is_recommended,
        )

    return tuple(map(annotate_subtree, result.roots))


def select_splits(roots: Sequence[SplitRule | int], size: CutSize) -> list[SplitRule]:
    """Select the rules under `roots` that form a cut, or all if there are fewer than `size` leaves."""
    rules = list_split_rules(roots)
    if size == "significant":
        return [rule for rule in rules if rule.is_significant]
    if size == "best":
        return [rule for rule in rules if rule.is_recommended]
    return sorted(rules, key=lambda rule: rule.rank)[: size - len(roots)]


def prune_rules(hierarchy: RuleSet, splits: Collection[SplitRule]) -> Cut:
    """Prune `hierarchy` to these `splits`. The subtree of any other rule becomes one subgroup."""
    rules, selected = hierarchy.nodes, set(splits)
    split_ids = [split_id for split_id, rule in enumerate(rules) if rule in selected]
    leaf_subgroups, subgroup_ids = np.arange(hierarchy.n_subgroups), count()
    if len(split_ids) == len(rules):
        return Cut(hierarchy, split_ids, leaf_subgroups)

    def prune_subtree(item: SplitRule | int) -> SplitRule | int:
        """Prune `item`, and record the subgroups of its leaves."""
        if isinstance(item, SplitRule) and item in selected:
            return replace(item, children=tuple(map(prune_subtree, item.children)))
        leaf_subgroups[list_subgroup_ids(item)] = subgroup = next(subgroup_ids)
        return subgroup

    roots = tuple(map(prune_subtree, hierarchy.roots))
    return Cut(replace(hierarchy, roots=roots), split_ids, leaf_subgroups)


def prune_to_significant(hierarchy: RuleSet) -> Cut:
    """Prune `hierarchy`, or a cut of it, to its significant splits."""
    return prune_rules(hierarchy, select_splits(hierarchy.roots, "significant"))


def prune_nodes(nodes: Sequence[PartitionNode], cut: Cut) -> list[PartitionNode]:
    """Prune the `nodes` of a hierarchy to a `cut`, and number them again.

    A node whose split is outside the cut keeps that rule as its best candidate.
    """
    rules = dict(zip(cut.split_ids, cut.rules.nodes, strict=True))
    split_ids: Iterator[int] = count()
    parent_ids: dict[int | None, int | None] = {None: None}
    pruned: list[PartitionNode] = []
    for node in nodes:
        rule = rules.get(next(split_ids)) if node.has_children else None
        if node.parent_id not in parent_ids:
            continue
        child = replace(node, node_id=len(pruned), parent_id=parent_ids[node.parent_id])
        if rule is not None:
            parent_ids[node.node_id], child = child.node_id, replace(child, rule=rule)
        elif node.has_children:
            status = NodeStatus.PRUNED if node.is_significant else node.status
            child = replace(child, status=status, split_rank=None, is_recommended=False)
        pruned.append(child)
    return pruned


def list_subgroup_regions(rules: RuleSet) -> HostArray:
    """List the index in ``rules.roots`` (n_subgroups,) of each subgroup."""
    regions = np.zeros(rules.n_subgroups, np.int64)
    for region, root in enumerate(rules.roots):
        regions[list_subgroup_ids(root)] = region
    return regions


def find_significant_subgroups(rules: RuleSet) -> HostArray:
    """Return a mask (n_subgroups,) of the subgroups whose last split is significant."""
    is_significant = np.zeros(rules.n_subgroups, bool)
    for rule in rules.nodes:
        subgroups = [child for child in rule.children if not isinstance(child, SplitRule)]
        is_significant[subgroups] = rule.is_significant
    return is_significant
