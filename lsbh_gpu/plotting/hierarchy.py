"""The dendrogram of a model's splits, with their p-values."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lsbh_gpu.estimators.cuts import select_cut, validate_cut_support
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.estimators.restoration import restore_nodes
from lsbh_gpu.model.results import NodeStatus, PartitionNode
from lsbh_gpu.model.rules import SplitRule
from lsbh_gpu.plotting.inputs import resolve_model
from lsbh_gpu.plotting.labels import estimate_text_width, format_label, format_node_name, format_p_value
from lsbh_gpu.plotting.panel import create_panel
from lsbh_gpu.plotting.style import (
    CHARACTER_WIDTH,
    LIGHT_COLOR,
    SECONDARY_COLOR,
    TEXT_COLOR,
    apply_style,
    get_palette_color,
)

# At the row height below, this is 10 inches: one printed page.
_MAX_ROWS = 45
# The layout, in inches. A level is as wide as the label of a p-value, unless the tree would be too wide.
_ROW_HEIGHT = 0.22
_LEVEL_WIDTH = 0.95
_MAX_TREE_WIDTH = 6.8
_MIN_FIGURE_WIDTH = 8.0


@dataclass(eq=False)
class _Branch:
    """A branch of the dendrogram. `node` is None for a subgroup that was not tested by itself."""

    node: PartitionNode | None
    subgroups: list[int]
    size: int
    depth: int
    children: "list[_Branch]" = field(default_factory=list)


def _build_branches(model: LSBH, nodes: list[PartitionNode]) -> list[_Branch]:
    """Build the roots of the dendrogram, which is expanded level by level to at most `_MAX_ROWS` leaves."""
    child_nodes = defaultdict(list)
    for node in nodes:
        child_nodes[node.parent_id].append(node)

    def create_branch(node: PartitionNode, depth: int) -> _Branch:
        """Create the branch of `node`, without its children."""
        return _Branch(node, node.details["subgroups"].tolist(), node.details["size"], depth)

    root_nodes = child_nodes[None]
    if len(root_nodes) > _MAX_ROWS // 2:
        root_nodes = sorted(root_nodes, key=lambda node: not node.has_children)
    roots = [create_branch(node, 0) for node in root_nodes[: 2 * _MAX_ROWS // 3]]
    pending, row_count = deque(roots), len(roots)
    while pending:
        branch = pending.popleft()
        if branch.node is None or branch.node.rule is None or not branch.node.has_children:
            continue
        children = [create_branch(node, branch.depth + 1) for node in child_nodes[branch.node.node_id]]
        covered = {subgroup for child in children for subgroup in child.subgroups}
        children += [
            _Branch(None, [subgroup], model.subgroups_["size"][subgroup], branch.depth + 1)
            for subgroup in dict.fromkeys(branch.node.rule.children)
            if not isinstance(subgroup, SplitRule) and subgroup not in covered
        ]
        if row_count + len(children) - 1 <= _MAX_ROWS:
            branch.children = sorted(children, key=lambda child: child.subgroups)
            row_count += len(children) - 1
            pending += branch.children
    return roots


def _list_leaves(branches: list[_Branch]) -> list[_Branch]:
    """List the branches without children under `branches`, from the top."""
    return [leaf for branch in branches for leaf in _list_leaves(branch.children) or [branch]]


def _format_node_p_value(node: PartitionNode) -> str:
    """Format the p-value that determines the verdict of `node`."""
    return format_p_value(node.adjusted_p_value if node.calibrated else node.p_value)


def _format_leaf_name(model: LSBH, leaf: _Branch) -> str:
    """Format the subgroups of a `leaf` and the name of its node."""
    first, last = leaf.subgroups[0], leaf.subgroups[-1]
    name = f"subgroup {first}" if first == last else f"subgroups {first}–{last}"
    return name if leaf.node is None else f"{name}: {format_label(format_node_name(model, leaf.node), 20)}"


def _format_leaf_status(node: PartitionNode | None) -> str:
    """Format the result of the search for further subgroups in a leaf's `node`."""
    if node is None:
        return ""
    if node.has_children:
        return "splits not drawn"
    if math.isnan(node.p_value):
        return "not tested" if node.status == NodeStatus.NONE_FOUND else str(node.status)
    if node.status == NodeStatus.CONTINUUM or not node.calibrated:
        return str(node.status)
    return f"{node.status}, p = {_format_node_p_value(node)}"


def _draw_branches(axes: Axes, roots: list[_Branch], leaves: list[_Branch], leaf_x: float) -> None:
    """Draw the edges and the p-values. A branch starts at x = its depth, and leaves end at `leaf_x`."""
    prefix = "p = " * (_LEVEL_WIDTH * leaf_x <= _MAX_TREE_WIDTH)
    rows = {leaf: row for row, leaf in enumerate(leaves)}
    points: dict[bool, list[tuple[float, float]]] = {True: [], False: []}

    def draw_subtree(branch: _Branch, is_solid: bool) -> float:
        """Draw `branch`, which is solid if its parent's split is significant, and return its row."""
        y, end = float(rows.get(branch, 0)), branch.depth + 1 if branch.children else leaf_x
        if branch.children and (node := branch.node) is not None:
            child_rows = [draw_subtree(child, node.is_significant) for child in branch.children]
            y = (child_rows[0] + child_rows[-1]) / 2
            points[node.is_significant] += [(end, child_rows[0]), (end, child_rows[-1]), (np.nan, np.nan)]
            suffix = "" if node.is_significant else " n.s."
            axes.annotate(
                f"{prefix * node.calibrated}{_format_node_p_value(node)}{suffix}",
                (end, y),
                (-2.5, 2.5),
                textcoords="offset points",
                ha="right",
                size=7.5,
                color=TEXT_COLOR if node.is_significant else SECONDARY_COLOR,
            )
        points[is_solid] += [(branch.depth, y), (end, y), (np.nan, np.nan)]
        return y

    root_rows = [draw_subtree(root, True) for root in roots]
    points[True] += [(0, root_rows[0]), (0, root_rows[-1])]
    axes.plot(*np.transpose(points[True]), color=SECONDARY_COLOR, linewidth=1.1, clip_on=False)
    if points[False]:
        axes.plot(*np.transpose(points[False]), color="#9aa5b1", linewidth=1, linestyle=(0, (2.5, 1.5)))


@apply_style
def plot_hierarchy(model: Any, *, n_subgroups: Any = None, key: str = "lsbh", ax: Axes | None = None) -> Axes:
    """Plot the hierarchy of splits as a dendrogram, with each split's adjusted p-value.

    A split that is not significant is dashed and marked "n.s.". Each subgroup has its size, and the result of
    the search for further subgroups in it. Beyond 45 rows, the deepest splits are collapsed.

    Parameters
    ----------
    model : LSBH or AnnData
        A fitted or loaded model, or an AnnData after `find_subgroups`.
    n_subgroups : int, "best", "significant" or dict, default=None
        The cut to draw, as in `LSBH.predict`. By default that of the fit.
    key : str, default="lsbh"
        For an AnnData, the `key_added` of `find_subgroups`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = resolve_model(model, key)
    validate_cut_support(model._select_method(), n_subgroups)
    cut = model._cut if n_subgroups is None else select_cut(model._hierarchy_rules, n_subgroups)
    nodes = restore_nodes(model, cut)
    roots = _build_branches(model, nodes)
    leaves = _list_leaves(roots)
    names = [_format_leaf_name(model, leaf) for leaf in leaves]
    omitted_count = cut.rules.n_subgroups - sum(len(leaf.subgroups) for leaf in leaves)

    leaf_x = max(leaf.depth for leaf in leaves) + 0.3
    # The offsets, in inches, of the columns to the right of the tree.
    size_x = 0.75 + 0.9 * CHARACTER_WIDTH * max(map(estimate_text_width, names))
    status_x, right = size_x + 0.75, size_x + 2.6
    width = max(_MIN_FIGURE_WIDTH, 0.1 + min(_LEVEL_WIDTH * leaf_x, _MAX_TREE_WIDTH) + right)
    row_count = len(leaves) + bool(omitted_count)
    title = "Splits and their " + ("adjusted p-values" if nodes[0].calibrated else "p-values, not calibrated")
    if any(node.has_children and not node.is_significant for node in nodes):
        title += " (dashed, n.s.: not significant)"
    height = _ROW_HEIGHT * row_count + 0.5
    panel = create_panel(ax, width, height, left=0.15, bottom=0.05, right=right, top=0.45, title=title)
    axes = panel.axes
    axes.set(xlim=(0, leaf_x), ylim=(row_count - 0.5, -0.5))
    axes.set_axis_off()
    _draw_branches(axes, roots, leaves, leaf_x)

    columns: dict[str, Any] = {"va": "center", "transform": panel.get_column_transform(1)}
    for row, (leaf, name) in enumerate(zip(leaves, names, strict=True)):
        color = get_palette_color(leaf.subgroups[0]) if len(leaf.subgroups) == 1 else LIGHT_COLOR
        axes.text(0.02, row, "■", color=color, **columns)
        axes.text(0.18, row, name, **columns)
        axes.text(size_x, row, f"{leaf.size:,}", ha="right", **columns)
        axes.text(status_x, row, _format_leaf_status(leaf.node), color=SECONDARY_COLOR, size=7.5, **columns)
    if omitted_count:
        axes.text(0.18, len(leaves), f"and {format_count(omitted_count, 'more subgroup')}", **columns)
    sizes = np.array([leaf.size for leaf in leaves])
    bar_ends = size_x + 0.07 + 0.55 * sizes / sizes.max()
    bar_points = [((size_x + 0.07, end, np.nan), (row,) * 3) for row, end in enumerate(bar_ends)]
    axes.plot(
        *np.concatenate(bar_points, axis=1),
        color=LIGHT_COLOR,
        linewidth=7,
        solid_capstyle="butt",
        transform=columns["transform"],
        clip_on=False,
    )
    header: dict[str, Any] = {
        "size": 7.5,
        "color": SECONDARY_COLOR,
        "transform": panel.get_corner_transform(1, 1),
    }
    axes.text(size_x, 0.04, "samples", ha="right", **header)
    axes.text(status_x, 0.04, "further subgroups", **header)
    return axes
