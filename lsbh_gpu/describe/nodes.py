"""Queries on the partition nodes and split rules of a fitted model."""

from typing import Any

import numpy as np

from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.cohort import ReplicationResult
from lsbh_gpu.estimators.cuts import select_cut
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.model.results import PartitionNode
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import SplitRule, list_subgroup_ids


def get_root_nodes(model: LSBH) -> list[PartitionNode]:
    """Return the nodes that are whole classes or regions.

    Parameters
    ----------
    model : LSBH
        A fitted model.

    Returns
    -------
    list of PartitionNode
        In the order of the regions.
    """
    return [node for node in model.parts_ if node.parent_id is None]


def get_split_nodes(model: LSBH) -> list[PartitionNode]:
    """Return the nodes that the rules split, significantly or not.

    Parameters
    ----------
    model : LSBH
        A fitted model.

    Returns
    -------
    list of PartitionNode
        Each parent precedes its children.
    """
    return [node for node in model.parts_ if node.has_children]


def get_cohort_rules(model: LSBH, result: ReplicationResult, n_subgroups: Any) -> RuleSet:
    """Return the rules by which ``model.apply(..., n_subgroups=n_subgroups)`` gave `result`."""
    rules = model.rules_ if n_subgroups is None else select_cut(model._hierarchy_rules, n_subgroups).rules
    if rules.n_subgroups != len(result.training_subgroups):
        raise ValueError(
            f"model and n_subgroups must be those of the call to apply; got {rules.n_subgroups} subgroups "
            f"for n_subgroups={n_subgroups!r}, and {len(result.training_subgroups)} in result."
        )
    return rules


def format_subgroup_ids(subgroup_ids: tuple[int, ...]) -> str:
    """Format ascending ids as "subgroup 2", "subgroups 0, 3" or "subgroups 1–4"."""
    if len(subgroup_ids) > 2 and subgroup_ids[-1] - subgroup_ids[0] == len(subgroup_ids) - 1:
        return f"subgroups {subgroup_ids[0]}–{subgroup_ids[-1]}"
    return f"subgroup{'s' * (len(subgroup_ids) > 1)} {', '.join(map(str, subgroup_ids))}"


def assign_branch_groups(rule: SplitRule, labels: HostArray) -> tuple[HostArray, list[str]]:
    """Map subgroup labels to the branches of a rule. Boxes that lead to the same subgroup are one branch.

    Parameters
    ----------
    rule : SplitRule
        A rule of the fitted model.
    labels : ndarray of shape (n,)
        Ids of subgroups below `rule`.

    Returns
    -------
    branches : ndarray of shape (n,)
        Indices into `branch_names`.
    branch_names : list of str
        Display names, such as "subgroups 1–4".
    """
    ids_by_branch = list(dict.fromkeys(tuple(list_subgroup_ids(child)) for child in rule.children))
    branch_by_subgroup = np.zeros(1 + max(map(max, ids_by_branch)), int)
    for branch, subgroup_ids in reversed(list(enumerate(ids_by_branch))):
        branch_by_subgroup[list(subgroup_ids)] = branch
    return branch_by_subgroup[labels], list(map(format_subgroup_ids, ids_by_branch))
