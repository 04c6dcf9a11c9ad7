"""The scatter plot and the density of samples in a node's projection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle
from matplotlib.transforms import blended_transform_factory

from lsbh_gpu.algorithms.density.estimation import estimate_density
from lsbh_gpu.backends import HostArray, get_backend
from lsbh_gpu.describe.nodes import assign_branch_groups
from lsbh_gpu.describe.sampling import subsample_stratified
from lsbh_gpu.model.rules import list_subgroup_ids
from lsbh_gpu.plotting.node_data import NodePlotData
from lsbh_gpu.plotting.panel import create_panel
from lsbh_gpu.plotting.style import (
    LIGHT_COLOR,
    SECONDARY_COLOR,
    TEXT_COLOR,
    apply_style,
)

# Further points would overlap at the figure's size, and only add drawing time.
MAX_SCATTER_POINTS = 3000
# Keeps a rare branch visible among the points.
_MIN_BRANCH_POINTS = 100
# Each vector point is an SVG element. More are rasterized, which bounds the size of the page.
MAX_VECTOR_POINTS = 400
# In inches: about a fifth of the figure.
_DENSITY_PANEL_HEIGHT = 0.6
# The grid points on each axis of a contour plot: about one for every two pixels of the page.
_GRID_SIZE = 150


def draw_stacked_density(axes: Axes, values: HostArray, branches: HostArray, colors: Sequence[str]) -> None:
    """Draw the kernel density estimate of `values` (n,), stacked by their `branches` (n,)."""
    unique_branches = np.unique(branches)
    within_group_std = np.sqrt(
        sum(np.var(values[branches == branch]) * np.mean(branches == branch) for branch in unique_branches)
    )
    # The lower limit keeps the kernel wider than the grid spacing when the branches are far apart.
    bandwidth = max(1.3 * within_group_std * len(values) ** -0.2, np.ptp(values) / 100) or 1.0
    branch_values = np.where(branches == unique_branches[:, None], values, np.nan)
    grids, densities = estimate_density(
        get_backend("numpy"), branch_values, np.array(bandwidth), n_points=160
    )
    grid, lower = np.linspace(grids.min(), grids.max(), 200), np.zeros(200)
    for branch, branch_grid, density in zip(unique_branches, grids, densities, strict=True):
        upper = lower + np.mean(branches == branch) * np.interp(grid, branch_grid, density, left=0, right=0)
        axes.fill_between(grid, lower, upper, color=colors[branch], alpha=0.4, linewidth=0)
        lower = upper
    axes.plot(grid, lower, color=TEXT_COLOR, linewidth=0.9)
    axes.set_ylim(0, 1.08 * lower.max())


def _compute_axis_limits(values: HostArray) -> tuple[float, float]:
    """Compute the range of `values` (n,) with a margin of 10% at each end."""
    margin = 0.1 * np.ptp(values) or 1.0
    return values.min() - margin, values.max() + margin


def _draw_boxes(axes: Axes, data: NodePlotData) -> None:
    """Draw the rule's boxes on the first two displayed components, clipped to the axis limits."""
    limits, components = np.array([axes.get_xlim(), axes.get_ylim()]), data.components[:2]
    branches = zip(data.rule.list_branch_boxes(), data.rule.children, strict=False)
    for box, child in ((box, child) for boxes, child in branches for box in boxes):
        lower, upper = limits.T.copy()
        lower[: len(components)] = np.maximum(lower[: len(components)], box.lower[components])
        upper[: len(components)] = np.minimum(upper[: len(components)], box.upper[components])
        branch = 0
        if data.branch_names:
            branch = assign_branch_groups(data.rule, np.array(list_subgroup_ids(child)))[0][0]
        color = data.branch_colors[branch]
        style_kwargs: dict[str, Any] = {
            "facecolor": to_rgba(color, 0.07),
            "edgecolor": color,
            "linewidth": 0.8,
            "clip_on": False,
        }
        axes.add_artist(Rectangle(lower, *np.maximum(upper - lower, 0), **style_kwargs))


def _draw_cross_section(axes: Axes, data: NodePlotData) -> None:
    """Draw a union's region where the scores that are not displayed equal their regression on the others."""
    x, y = np.meshgrid(*(np.linspace(*limits, _GRID_SIZE) for limits in (axes.get_xlim(), axes.get_ylim())))
    scores = data.scores[data.inlier_mask]
    coefficients = np.linalg.lstsq(np.c_[scores[:, data.components[:2]], np.ones(len(scores))], scores)[0]
    grid_scores = np.c_[x.ravel(), y.ravel(), np.ones(x.size)] @ coefficients
    margins, color = data.rule.compute_margins(grid_scores).reshape(x.shape), data.branch_colors[0]
    if margins.min() < 0 < margins.max():
        axes.contourf(x, y, margins, [0, margins.max()], colors=[to_rgba(color, 0.07)])
        axes.contour(x, y, margins, [0], colors=[color], linewidths=0.8)


def _draw_points(axes: Axes, data: NodePlotData, x: HostArray, y: HostArray) -> None:
    """Draw a subsample of the points `x`, `y` (n,). Outliers are crosses, clipped to the axis limits."""
    indices = subsample_stratified(data.branches, MAX_SCATTER_POINTS, _MIN_BRANCH_POINTS)
    is_rasterized = len(indices) > MAX_VECTOR_POINTS
    style_kwargs: dict[str, Any] = {
        "markersize": 2 if is_rasterized else 4.5,
        "alpha": 0.55 if is_rasterized else 0.85,
        "rasterized": is_rasterized,
    }
    for branch, color in enumerate(data.branch_colors):
        inliers = indices[(data.branches[indices] == branch) & data.inlier_mask[indices]]
        axes.plot(x[inliers], y[inliers], "o", color=color, markeredgewidth=0, **style_kwargs)
        outliers = np.flatnonzero((data.branches == branch) & ~data.inlier_mask)[:MAX_VECTOR_POINTS]
        if outliers.size:
            clipped = np.clip(x[outliers], *axes.get_xlim()), np.clip(y[outliers], *axes.get_ylim())
            axes.plot(*clipped, "x", color=color, markersize=4.5, clip_on=False)


@apply_style
def plot_projection(data: NodePlotData, title: str, *, has_antimode: bool, ax: Axes | None = None) -> Axes:
    """Plot a node's samples and boxes on two scores, below the density of the first score.

    Parameters
    ----------
    data : NodePlotData
        With one score only, the vertical axis is random jitter.
    title : str
        The title of the figure.
    has_antimode : bool
        Whether the rule's threshold is a density antimode at zero on the first score.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    is_split, has_second_score = data.node.has_children, len(data.components) > 1
    x = data.scores[:, data.components[0]]
    y = data.scores[:, data.components[1]] if has_second_score else np.random.default_rng(0).random(len(x))
    panel = create_panel(ax, title=title, top=0.45 + _DENSITY_PANEL_HEIGHT)
    axes = panel.axes
    axes.set(
        xlim=_compute_axis_limits(x[data.inlier_mask]),
        ylim=_compute_axis_limits(y[data.inlier_mask]),
        xlabel=f"score {data.get_score_name(0)}",
    )
    if has_second_score:
        axes.set_ylabel(f"score {data.get_score_name(1)}")
    else:
        axes.set(ylabel="random jitter", yticks=[])
    # Projected on two of its scores, a union of boxes would cover the whole figure.
    if data.rule.is_union and len(data.rule.list_bounded_axes()) > 2:
        _draw_cross_section(axes, data)
    elif is_split or not has_antimode:
        _draw_boxes(axes, data)
    _draw_points(axes, data, x, y)
    panel.add_legend(data.branch_names, data.branch_colors)

    transform = blended_transform_factory(axes.transAxes, panel.get_corner_transform(0, 1))
    density_axes = axes.inset_axes((0, 0.03, 1, _DENSITY_PANEL_HEIGHT - 0.05), transform=transform)
    density_axes.set(xlim=axes.get_xlim())
    density_axes.set_axis_off()
    colors = data.branch_colors if is_split else [LIGHT_COLOR]
    draw_stacked_density(density_axes, x[data.inlier_mask], data.branches[data.inlier_mask], colors)
    if has_antimode:
        for target in axes, density_axes:
            target.axvline(
                0, color=TEXT_COLOR if is_split else SECONDARY_COLOR, linewidth=0.9, linestyle="--"
            )
    return axes
