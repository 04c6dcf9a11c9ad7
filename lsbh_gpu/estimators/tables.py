"""The tables of the nodes and subgroups of a fitted `LSBH`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.features_table import list_feature_node_ids, list_split_nodes
from lsbh_gpu.estimators.responses import EncodedResponse, Response
from lsbh_gpu.model.hierarchy import find_significant_subgroups
from lsbh_gpu.model.results import PartitionNode
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import SplitRule, list_split_rules, list_subgroup_ids


def expand_rows(observations: HostArray, observation_ids: HostArray) -> HostArray:
    """Return the rows of X whose `observation_ids` (n_samples,) are among `observations`."""
    if observation_ids[-1] + 1 == len(observation_ids):
        return observations
    is_selected = np.zeros(len(observation_ids), bool)
    is_selected[observations] = True
    return np.flatnonzero(is_selected[observation_ids])


def _find_majority_label(encoded: EncodedResponse, rows: HostArray) -> Any:
    """Return the most frequent class label among `rows`, or None if there is none."""
    if encoded.classes is None or encoded.values is None or not len(rows):
        return None
    return encoded.classes[np.bincount(encoded.values[rows]).argmax()]


def _get_hyperparameter_columns(node: PartitionNode) -> dict[str, float]:
    """Return the node's PRIM hyperparameters and their intervals, NaN where PRIM was not run or tuned."""
    columns = {}
    for name in "peel_fraction", "min_support":
        tuning = node.hyperparameters and node.hyperparameters.tuning
        columns[name] = getattr(node.hyperparameters, name, np.nan)
        columns[f"{name}_low"], columns[f"{name}_high"] = getattr(
            tuning, f"{name}_interval", (np.nan, np.nan)
        )
    return columns


def _count_null_samples(node: PartitionNode, n_test_resamples: int | None) -> int:
    """Count the resamples that the fit drew to test `node`; 0 for a tabulated or analytic p-value."""
    if node.modes is not None:
        return len(node.modes.null_grid_fractions)
    return 0 if np.isnan(node.statistic) else n_test_resamples or 0


def build_tests_table(
    nodes: Sequence[PartitionNode], encoded: EncodedResponse, n_test_resamples: int | None
) -> pd.DataFrame:
    """Build the table with one row per node. `n_test_resamples` is the parameter of `LSBH`."""
    return pd.DataFrame(
        {
            "part": node.name,
            "class": _find_majority_label(encoded, node.rows),
            "size": len(node.rows),
            "verdict": str(node.status),
            "statistic": node.statistic,
            "p_value": node.p_value,
            "adjusted_p_value": node.adjusted_p_value,
            "calibrated": node.calibrated,
            "n_null_samples": _count_null_samples(node, n_test_resamples),
            **_get_hyperparameter_columns(node),
            **node.details,
        }
        for node in nodes
    )


def build_modes_table(nodes: Sequence[PartitionNode]) -> pd.DataFrame:
    """Build Table 1 of Dazard and Rao (2010), with one row per tested node and number of modes."""
    return pd.DataFrame(
        [
            (node.name, modes, fraction, p_value, modes == node.details["modes"], node.calibrated)
            for node in nodes
            if node.modes is not None
            for modes, (fraction, p_value) in enumerate(
                zip(node.modes.grid_fractions, node.modes.p_values, strict=True), 1
            )
        ],
        columns=["part", "modes", "share_of_grid", "p_value", "chosen", "calibrated"],
    )


def build_verdicts_table(nodes: Sequence[PartitionNode], rules: RuleSet, tests: pd.DataFrame) -> pd.DataFrame:
    """Build the table with one row per class or region: the test of its root, and its number of subgroups."""
    root_ids = np.unique([node.region for node in nodes], return_index=True)[1]
    table = tests.loc[
        root_ids, ["part", "class", "size", "verdict", "p_value", "adjusted_p_value", "calibrated"]
    ]
    roots = [rules.roots[nodes[node_id].region] for node_id in root_ids]
    subgroup_counts = [len(list_subgroup_ids(root)) for root in roots]
    return table.assign(n_subgroups=subgroup_counts).reset_index(drop=True)


def build_subgroups_table(
    nodes: Sequence[PartitionNode],
    rules: RuleSet,
    subgroups: HostArray,
    response: Response,
    encoded: EncodedResponse,
    observation_ids: HostArray,
) -> pd.DataFrame:
    """Build the table with one row per subgroup, with the last split that produced it.

    `subgroups` (n_samples,) are the samples' subgroup ids. `observation_ids` (n_samples,) are equal among
    replicates.
    """
    parents = {
        child: node
        for node, rule in list_split_nodes(nodes)
        for child in rule.children
        if not isinstance(child, SplitRule)
    }
    is_calibrated, records = all(node.calibrated for node in nodes), []
    for subgroup in range(rules.n_subgroups):
        rows, parent = np.flatnonzero(subgroups == subgroup), parents.get(subgroup)
        records.append(
            {
                "subgroup": subgroup,
                "class": _find_majority_label(encoded, rows),
                "size": len(rows),
                "split": None if parent is None else parent.name,
                "p_value": getattr(parent, "p_value", np.nan),
                "adjusted_p_value": getattr(parent, "adjusted_p_value", np.nan),
                "calibrated": is_calibrated,
                **response.summarize_subgroup(encoded, rows, observation_ids),
            }
        )
    return pd.DataFrame(records)


def build_hierarchy_table(
    nodes: Sequence[PartitionNode], encoded: EncodedResponse, observation_ids: HostArray
) -> pd.DataFrame:
    """Build the table with one row per node of the whole hierarchy.

    The rows of `nodes` are independent observations, which `observation_ids` (n_samples,) assign to samples.
    """
    replicate_counts = np.bincount(observation_ids)
    has_replicates = len(replicate_counts) < len(observation_ids)
    region_labels = {
        node.region: _find_majority_label(encoded, expand_rows(node.rows, observation_ids))
        for node in nodes
        if node.parent_id is None
    }
    return pd.DataFrame(
        {
            "node": [node.node_id for node in nodes],
            "parent": pd.array([node.parent_id for node in nodes], "Int64"),
            "class": [region_labels[node.region] for node in nodes],
            "size": [
                replicate_counts[node.rows].sum() if has_replicates else len(node.rows) for node in nodes
            ],
            "p_value": [node.p_value for node in nodes],
            "adjusted_p_value": [node.adjusted_p_value for node in nodes],
            "significant": [node.is_significant for node in nodes],
            "calibrated": [node.calibrated for node in nodes],
            "part": [node.name for node in nodes],
            "split_rank": pd.array([node.split_rank for node in nodes], "Int64"),
            "in_best_cut": [node.is_significant or node.is_recommended for node in nodes],
        }
    )


def mark_significance(model: Any) -> None:
    """Add to the tables of a fitted `model` the columns that tell which of its splits are significant."""
    nodes, rules = model.parts_, model.rules_
    model.tests_["significant"] = [node.is_significant for node in nodes]
    model.tests_["has_children"] = [node.has_children for node in nodes]
    model.verdicts_["n_splits_not_significant"] = [
        sum(not rule.is_significant for rule in list_split_rules([root])) for root in rules.roots
    ]
    model.subgroups_["significant"] = find_significant_subgroups(rules)
    model.features_["split_significant"] = model.tests_["significant"].to_numpy()[
        list_feature_node_ids(nodes)
    ]
