"""Each sample's scores, and its distance from the boundary of each rule that it reaches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray, copy_to_host
from lsbh_gpu.describe.nodes import get_cohort_rules, get_split_nodes
from lsbh_gpu.describe.training_data import restore_training_data
from lsbh_gpu.estimators.cohort import ReplicationResult
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rule_text import choose_score_prefix
from lsbh_gpu.model.rules import SplitRule

_COLUMNS = ["sample", "subgroup", "split", "in_box", "score", "margin"]


def _compute_branch_margins(rule: SplitRule, scores: HostArray, branches: HostArray) -> HostArray:
    """Compute the distance (n,) by which any of a row's `scores` (n, q) can move without leaving its branch.

    A row must stay in the boxes of its own branch, and out of those of the earlier branches.
    """
    margins = np.full(len(scores), np.inf)
    for branch, boxes in enumerate(rule.list_branch_boxes()):
        distances = np.abs(replace(rule, boxes=boxes).compute_margins(scores))
        margins = np.where(branches >= branch, np.minimum(margins, distances), margins)
    return margins


def _build_scores_table(
    rules: RuleSet,
    rule_scores: Sequence[tuple[HostArray, HostArray]],
    samples: pd.Index,
    subgroups: HostArray,
) -> pd.DataFrame:
    """Build the table from the rows (n,) that reach each rule, and their scores on its bounded axes."""
    prefix, frames = choose_score_prefix(rules.feature_names), []
    for rule, (rows, bounded_scores) in zip(rules.nodes, rule_scores, strict=True):
        axes, scores = rule.list_bounded_axes(), np.zeros((len(rows), len(rule.projection.loadings)))
        scores[:, axes] = bounded_scores
        branches = rule.assign_branches(scores)
        values = (
            samples[rows].to_numpy(),
            subgroups[rows],
            rule.name,
            branches < len(rule.children) - 1,
            rule.compute_margins(scores),
            _compute_branch_margins(rule, scores, branches),
        )
        components = {f"{prefix}{axis + 1}": scores[:, axis] for axis in axes}
        frames.append(pd.DataFrame(dict(zip(_COLUMNS, values, strict=True)) | components, index=rows))
    if not (frames := [frame for frame in frames if len(frame)]):
        return pd.DataFrame(columns=_COLUMNS)
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)


def compute_sample_scores(model: LSBH, X: Any) -> pd.DataFrame:
    """Compute the scores of the training samples, and their margins to the boundaries of the rules.

    Parameters
    ----------
    model : LSBH
        A fitted model, not a loaded one.
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        The data passed to `fit`.

    Returns
    -------
    DataFrame
        One row for each sample and each split that it reaches, with these columns:

        - ``sample``, ``subgroup``, ``split``: the sample's id and final subgroup, and the name of the split.
        - ``in_box``: whether a box of the rule contains the sample.
        - ``score``: how far the sample is inside the box that it is deepest in, or minus how far it is from
          the nearest box. For a rule with one inequality, this is its left side.
        - ``margin``: how far all components can move without changing the sample's branch.
        - ``s1``, ``s2``, ...: the components, as the rules print them; NaN if the rule does not use one.
    """
    values = restore_training_data(model, X).matrix.apply_transform(model.rules_.transform)
    rule_nodes = list(zip(model.rules_.nodes, get_split_nodes(model), strict=True))
    scores = copy_to_host(*(rule.projection.project_rows(values, node.rows) for rule, node in rule_nodes))
    rule_scores = [
        (node.rows, block[:, rule.list_bounded_axes()])
        for (rule, node), block in zip(rule_nodes, scores, strict=True)
    ]
    return _build_scores_table(model.rules_, rule_scores, model._training_index, model.labels_)


def compute_cohort_scores(model: LSBH, result: ReplicationResult, *, n_subgroups: Any = None) -> pd.DataFrame:
    """Compute the scores of new samples, and their margins to the boundaries of the rules.

    Parameters
    ----------
    model : LSBH
        A fitted or loaded model.
    result : ReplicationResult
        The result of ``model.apply``.
    n_subgroups : int, "best", "significant" or dict, default=None
        As passed to ``model.apply``.

    Returns
    -------
    DataFrame
        As from `compute_sample_scores`, without the unassigned samples.
    """
    rules, assignments = (
        get_cohort_rules(model, result, n_subgroups),
        result.assignments.query("subgroup >= 0"),
    )
    return _build_scores_table(
        rules, result.rule_scores, pd.Index(assignments["sample"]), assignments["subgroup"].to_numpy()
    )
