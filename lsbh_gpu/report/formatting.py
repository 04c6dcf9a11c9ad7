"""The text of the reports: table values, p-values, verdicts and headlines."""

import math
from collections import Counter
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.describe.nodes import get_root_nodes
from lsbh_gpu.estimators.cuts import describe_mixed_splits
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.model.hierarchy import prune_to_significant
from lsbh_gpu.model.results import NodeStatus, PartitionNode
from lsbh_gpu.model.rules import SplitRule, list_subgroup_ids
from lsbh_gpu.plotting.labels import (
    format_p_value,
    format_significance,
    format_status_label,
    insert_bidi_marks,
)


def format_value(value: Any) -> str:
    """Format a table value: a real number to three significant digits, and a missing value as a dash."""
    if value is None or value is pd.NA or (isinstance(value, Real) and math.isnan(value)):
        return "–"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return f"{value:,.0f}" if 1000 <= abs(float(value)) < 1e9 else f"{value:.3g}"
    return insert_bidi_marks(str(value))


def is_at_resolution_limit(node: PartitionNode) -> bool:
    """Check whether `node` has the minimum p-value of the published test. No other test has such a limit."""
    return node.modes is not None and bool(node.p_value <= 1 / (len(node.modes.null_grid_fractions) + 1))


def format_p_values(node: PartitionNode) -> str:
    """Format the p-values of `node` with their qualifications, or return "" if it was not tested."""
    if math.isnan(node.p_value):
        return ""
    text = f"p = {format_p_value(node.p_value)}"
    if node.modes is not None and is_at_resolution_limit(node):
        text += f", the minimum with {len(node.modes.null_grid_fractions):,} null samples"
    return f"{text}; {format_significance(node) if node.calibrated else 'not calibrated'}"


def format_status_sentence(model: LSBH, node: PartitionNode) -> str:
    """Format the verdict of `node` as the text that follows its name and size."""
    is_continuous = model.response == "continuous"
    if node.rule is not None and node.has_children and (text := describe_mixed_splits(node.rule)):
        return f"{text} (first split: {format_status_label(node)})."
    if node.status == NodeStatus.SUBGROUPS:
        assert node.rule is not None
        subgroup_count = len(list_subgroup_ids(node.rule))
        result = (
            f"{format_count(subgroup_count - 1, 'bump')} and a remainder"
            if is_continuous
            else format_count(subgroup_count, "subgroup")
        )
        prefix = "first split: " * any(isinstance(child, SplitRule) for child in node.rule.children)
        suffix = ", at the test's resolution limit" * is_at_resolution_limit(node)
        return f"{result} ({prefix}{format_significance(node)}{suffix})."
    negative_result = f"no {'bumps' if is_continuous else 'subgroups'} found"
    if not math.isnan(node.p_value):
        if node.rule is not None:
            negative_result += ". The best candidate is not significant"
        negative_result += f" ({format_significance(node)})"
    return {
        NodeStatus.NONE_FOUND: f"{negative_result}.",
        NodeStatus.CONTINUUM: "a continuum. One projection is bimodal, but a continuous path of samples "
        "connects its modes.",
        NodeStatus.TOO_SMALL: "too small to test, which is no evidence for or against subgroups.",
        NodeStatus.NOT_SEARCHED: "not searched.",
        NodeStatus.PRUNED: f"has a significant split ({format_significance(node)}), which n_subgroups omits.",
    }[node.status]


def get_region_nouns(model: LSBH) -> tuple[str, str]:
    """Return the singular and plural nouns for the root nodes of `model`."""
    return ("region", "regions") if model.rules_.classes is None else ("class", "classes")


def format_run_headline(model: LSBH) -> str:
    """Summarize the significant result of a fit in one or two sentences, and then any other cut."""
    significant = prune_to_significant(model._hierarchy_rules)
    headline = _format_significant_result(model, significant.rules.n_subgroups)
    if significant.split_ids == model._cut.split_ids:
        return headline
    details = ""
    if count := sum(not rule.is_significant for rule in model.rules_.nodes):
        details = f", with {format_count(count, 'split that is', 'splits that are')} not significant"
    groups = format_count(model.rules_.n_subgroups, "group")
    return f"{headline} As requested, this page shows {groups}{details}."


def _format_significant_result(model: LSBH, subgroup_count: int) -> str:
    """Summarize the significant splits of a fit, which give `subgroup_count` subgroups."""
    roots, nouns = get_root_nodes(model), get_region_nouns(model)
    status_counts = Counter(root.status for root in roots)
    target_noun = "bumps" if model.response == "continuous" else "subgroups"
    if split_count := sum(root.is_significant for root in roots):
        location = f" in {split_count:,} of {format_count(len(roots), *nouns)}" * (len(roots) > 1)
        if not all(root.calibrated for root in roots):
            return f"The published method reports {target_noun}{location}, but its test is not calibrated."
        if model.response == "continuous":
            return f"The response has {format_count(subgroup_count - 1, 'bump')}."
        if len(roots) == 1:
            return f"The {len(model.labels_):,} samples fall into {subgroup_count:,} subgroups."
        return f"Hidden subgroups were found{location}."
    if not status_counts[NodeStatus.NONE_FOUND] and not status_counts[NodeStatus.CONTINUUM]:
        if status_counts[NodeStatus.TOO_SMALL]:
            return f"There are too few samples to test for {target_noun}."
        return f"No {nouns[0]} was searched for {target_noun}."
    if len(roots) == 1 and status_counts[NodeStatus.CONTINUUM]:
        return "The samples form a continuum, not separate subgroups."
    qualifications = [
        f" {format_count(count, *nouns)} {singular if count == 1 else plural}."
        for status, singular, plural in (
            (NodeStatus.CONTINUUM, "is a continuum", "each form a continuum"),
            (NodeStatus.TOO_SMALL, "is too small to test", "are too small to test"),
            (NodeStatus.NOT_SEARCHED, "was not searched", "were not searched"),
        )
        if (count := status_counts[status])
    ]
    return f"No {target_noun} were found.{''.join(qualifications)}"
