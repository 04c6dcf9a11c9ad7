"""The plot of the CART tree that assigns a class or region."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.estimators.restoration import restore_nodes
from lsbh_gpu.model.tree import LEAF
from lsbh_gpu.plotting.labels import format_label, format_node_name
from lsbh_gpu.plotting.panel import create_panel
from lsbh_gpu.plotting.style import CHARACTER_WIDTH, LIGHT_COLOR, SECONDARY_COLOR, TEXT_COLOR, apply_style

# At the line height below, this is 10 inches: one printed page.
_MAX_LINES = 45
# The layout, in inches. The figure takes the full width of the page.
_TREE_WIDTH = 8.0
_LINE_HEIGHT = 0.22
_INDENT_WIDTH = 0.2


class _TreeLine(NamedTuple):
    """One line of an indented tree."""

    depth: int
    text: str
    color: str = TEXT_COLOR


def _plot_indented_tree(lines: Sequence[_TreeLine], ax: Axes | None) -> Axes:
    """Plot `lines` in preorder. Beyond `_MAX_LINES`, drop the deepest lines."""
    depths = [line.depth for line in lines]
    visible = [lines[index] for index in np.sort(np.argsort(depths, kind="stable")[:_MAX_LINES])]
    if omitted_count := len(lines) - len(visible):
        visible.append(_TreeLine(0, f"and {format_count(omitted_count, 'more line')}", color="none"))
    height = _LINE_HEIGHT * len(visible) + 0.1
    axes = create_panel(ax, _TREE_WIDTH, height, left=0, bottom=0.05, right=0, top=0.05).axes
    axes.set(xlim=(-0.1, _TREE_WIDTH - 0.1), ylim=(len(visible) - 0.5, -0.5))
    axes.set_axis_off()
    indent = min(_INDENT_WIDTH, 2.0 / max(1, *(line.depth for line in visible)))
    last_row_by_depth, edge_points = {}, []
    for row, line in enumerate(visible):
        x, last_row_by_depth[line.depth] = indent * line.depth, row
        if line.depth:
            parent_row = last_row_by_depth[line.depth - 1]
            edge_points += [(x - indent, parent_row), (x - indent, row), (x, row), (np.nan, np.nan)]
        label = format_label(line.text, int((_TREE_WIDTH - x - 0.2) / CHARACTER_WIDTH))
        axes.text(x + 0.1, row, label, va="center")
    axes.plot(*np.reshape(edge_points, (-1, 2)).T, color=LIGHT_COLOR, linewidth=1, zorder=1)
    x_values, colors = [indent * line.depth for line in visible], [line.color for line in visible]
    axes.scatter(x_values, range(len(visible)), s=22, c=colors)
    return axes


@apply_style
def plot_class_tree(model: LSBH, *, ax: Axes | None = None) -> Axes:
    """Plot the CART tree, whose leaves are the classes or regions.

    Parameters
    ----------
    model : LSBH
        A fitted or loaded model.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    tree = model.rules_.tree
    roots = [node for node in restore_nodes(model, model._cut) if node.parent_id is None]
    region_names = {root.region: format_label(format_node_name(model, root), 36) for root in roots}
    lines, stack = [], [(0, 0, "all samples")]
    while stack:
        index, depth, text = stack.pop()
        if tree.feature[index] == LEAF:
            lines.append(_TreeLine(depth, f"{text}  →  {region_names[tree.region[index]]}"))
            continue
        lines.append(_TreeLine(depth, text, color=SECONDARY_COLOR))
        feature_name = format_label(model.rules_.feature_names[tree.feature[index]], 36)
        stack.append((tree.right[index], depth + 1, f"{feature_name} > {tree.threshold[index]:.4g}"))
        stack.append((tree.left[index], depth + 1, f"{feature_name} ≤ {tree.threshold[index]:.4g}"))
    return _plot_indented_tree(lines, ax)
