"""Formatting rules as text, in the names and units of the input's features."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lsbh_gpu.data.transform import Transform
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.rules import LinearProjection, SplitRule
from lsbh_gpu.model.tree import LEAF, Tree

_INDENT = "  "
_SCORE_NAME = re.compile(r"(s|score_*)[1-9]\d*")
_NOT_SIGNIFICANT_COMMENT = "# This split is not significant."
_MISSING_VALUE_RULE = "A missing value adds nothing to a score."


def choose_score_prefix(feature_names: Sequence[str]) -> str:
    """Choose the prefix of the score names, so that no score has the name of a feature.

    Parameters
    ----------
    feature_names : sequence of str
        All features of the model.

    Returns
    -------
    str
        "s", for s1, s2, ...; if a feature has such a name, the first unused of "score", "score_", ...
    """
    used = {match[1] for name in feature_names if (match := _SCORE_NAME.fullmatch(name))}
    prefix = "s"
    while prefix in used:
        prefix = "score" if prefix == "s" else f"{prefix}_"
    return prefix


def quote_name(name: str) -> str:
    """Return a feature's name, in quotes if it could be read as arithmetic."""
    return f'"{name}"' if re.search(r"^[\d.]+$|[\s()*+/-]", name) else name


def format_score(
    projection: LinearProjection, axis: int, names: Sequence[str], max_terms: int | None = None
) -> str:
    """Format one component as a sum of centered features, by descending absolute loading."""
    loadings = projection.loadings[axis]
    used = np.argsort(-np.abs(loadings), kind="stable")[: np.count_nonzero(loadings)]
    terms = [
        f"{_format_signed(loadings[j])} * ({quote_name(names[projection.features[j]])} "
        f"{_format_signed(-projection.center[j])})"
        for j in used[:max_terms]
    ]
    if len(terms) < len(used):
        terms.append(f"+ ... ({len(used) - len(terms)} more)")
    return " ".join(terms).removeprefix("+ ") or "0"


def _format_signed(number: float) -> str:
    """Format a number with a separate sign, as a term of a sum."""
    return f"{'-' if number < 0 else '+'} {abs(number):.6g}"


def format_box(box: Box, score_prefix: str) -> str:
    """Format the box's conditions on the scores, whose names start with `score_prefix`."""
    conditions = []
    for axis in box.get_bounded_axes():
        lower, upper, score = box.lower[axis], box.upper[axis], f"{score_prefix}{axis + 1}"
        if upper == np.inf:
            conditions.append(f"{score} >= {lower:.6g}")
        else:
            conditions.append(f"{f'{lower:.6g} <= ' if lower > -np.inf else ''}{score} <= {upper:.6g}")
    return " and ".join(conditions) or "true"


def _format_union(boxes: Sequence[Box], score_prefix: str, max_boxes: int | None, depth: int) -> str:
    """Format the condition of lying in any of `boxes`, with one line for each of the first `max_boxes`."""
    conditions = [format_box(box, score_prefix) for box in boxes[:max_boxes]]
    if len(conditions) < len(boxes):
        conditions.append(f"... ({len(boxes) - len(conditions)} more)")
    text = f"\n{_INDENT * (depth + 2)}or ".join(conditions)
    return text if len(boxes) == 1 else f"({text})"


def _format_branch(
    condition: str,
    item: SplitRule | int,
    names: Sequence[str],
    score_prefix: str,
    max_terms: int | None,
    depth: int,
) -> Iterator[str]:
    """Yield the lines of the rule `item`, under `condition` and indented by `depth` levels."""
    if not isinstance(item, SplitRule):
        yield f"{_INDENT * depth}{condition}: subgroup {item}"
        return
    yield f"{_INDENT * depth}{condition}:"
    if not item.is_significant:
        yield f"{_INDENT * (depth + 1)}{_NOT_SIGNIFICANT_COMMENT}"
    for axis in item.list_bounded_axes():
        formula = format_score(item.projection, axis, names, max_terms)
        yield f"{_INDENT * (depth + 1)}{score_prefix}{axis + 1} = {formula}"
    conditions = [
        f"{'else if' if index else 'if'} {_format_union(boxes, score_prefix, max_terms, depth + 1)}"
        for index, boxes in enumerate(item.list_branch_boxes())
    ]
    for branch_condition, child in zip([*conditions, "else"], item.children, strict=True):
        yield from _format_branch(branch_condition, child, names, score_prefix, max_terms, depth + 1)


def _format_tree(tree: Tree, names: Sequence[str], regions: Sequence[str]) -> Iterator[str]:
    """Yield the lines of `tree`, whose leaves are labeled with `regions`."""
    pending = [(0, "", 0)]
    while pending:
        node, condition, depth = pending.pop()
        if tree.feature[node] == LEAF:
            yield f"{_INDENT * max(depth, 1)}{condition or 'always'}: {regions[tree.region[node]]}"
            continue
        if condition:
            yield f"{_INDENT * depth}{condition}:"
        test = f"if {quote_name(names[tree.feature[node]])} <= {tree.threshold[node]:.6g}"
        pending.append((tree.right[node], "else", depth + 1))
        pending.append((tree.left[node], test + " or missing" * int(tree.missing_left[node]), depth + 1))


def format_rules(
    names: Sequence[str],
    transform: Transform,
    tree: Tree,
    roots: Sequence[SplitRule | int],
    classes: Sequence[Any] | None,
    max_terms: int | None,
) -> str:
    """Format the `RuleSet` with these fields, with at most `max_terms` terms in each score."""
    if classes is not None:
        regions = [f"class {label}" for label in classes]
    else:
        regions = [f"region {index}" for index in range(len(roots))] if len(roots) > 1 else ["all samples"]
    lines = [f"{transform} {_MISSING_VALUE_RULE}", ""]
    score_prefix = choose_score_prefix(names)
    for region, root in zip(regions, roots, strict=True):
        lines += _format_branch(f"In {region}", root, names, score_prefix, max_terms, 0)
    if len(roots) > 1:
        lines += ["", "A sample's region:" if classes is None else "The class of a sample that has none:"]
        lines += _format_tree(tree, names, regions)
    return "\n".join(lines)
