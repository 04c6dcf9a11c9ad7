"""Plots of resampling results: the null distribution, and the tuning of PRIM's hyperparameters."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from lsbh_gpu.backends import HostArray
from lsbh_gpu.model.results import PartitionNode
from lsbh_gpu.plotting.panel import create_panel
from lsbh_gpu.plotting.style import (
    COLORBAR_MARGIN,
    LIGHT_COLOR,
    PALETTE,
    TEXT_COLOR,
    apply_style,
)

# At the figure's width, narrower bins would not be distinguishable.
_BIN_COUNT = 30


def has_null_distribution(node: PartitionNode) -> bool:
    """Check whether a node stores a statistic and its null distribution.

    Parameters
    ----------
    node : PartitionNode
        Any node of a fitted model.

    Returns
    -------
    bool
    """
    return node.null_statistics is not None and bool(
        np.isfinite(node.null_statistics).any() and np.isfinite(node.statistic)
    )


@apply_style
def plot_null_distribution(node: PartitionNode, title: str, *, ax: Axes | None = None) -> Axes:
    """Plot a histogram of a node's null distribution, with a line at the observed statistic.

    Parameters
    ----------
    node : PartitionNode
        A node that was tested. If it stores no null distribution, as for a gap or a single feature, the
        statistic is -log10 p, which a uniform p-value bounds under the null hypothesis.
    title : str
        The title of the figure.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if node.null_statistics is not None and has_null_distribution(node):
        densities, edges = np.histogram(
            node.null_statistics[np.isfinite(node.null_statistics)], _BIN_COUNT, density=True
        )
        statistic, label, legend = node.statistic, "test statistic", "null distribution"
    elif node.calibrated and not np.isnan(node.p_value):
        edges = np.linspace(0, 3, _BIN_COUNT + 1)
        densities = -np.diff(10**-edges) / np.diff(edges)
        statistic = -np.log10(max(node.p_value, np.finfo(float).tiny))
        label, legend = "\N{MINUS SIGN}log10 p", "bound on the null distribution"
    else:
        raise ValueError(f"part must have a test to plot; got {node.name!r}, with verdict '{node.status}'.")
    panel = create_panel(ax, title=title, top=0.5)
    axes = panel.axes
    axes.fill_between(edges, np.r_[densities, 0], step="post", color=LIGHT_COLOR, linewidth=0)
    color = PALETTE[0] if node.is_significant else TEXT_COLOR
    axes.axvline(statistic, color=color, linewidth=1.8)
    axes.set(xlabel=label, ylabel="density", ylim=(0, None))
    panel.add_legend([legend, "observed"], [LIGHT_COLOR, color])
    return axes


def _set_grid_ticks(axis: Axis, grid: HostArray) -> None:
    """Label at most five evenly spaced cells of `axis` with their values in `grid`."""
    indices = np.unique(np.linspace(0, len(grid) - 1, 5).round().astype(int))
    axis.set_ticks(indices, [f"{value:.2g}" for value in grid[indices]])


@apply_style
def plot_tuning_grid(node: PartitionNode, title: str, *, ax: Axes | None = None) -> Axes:
    """Plot the box's variation over the eligible (α, β), with the selected values and their intervals.

    Parameters
    ----------
    node : PartitionNode
        A node whose PRIM hyperparameters were tuned.
    title : str
        The title of the figure.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if node.hyperparameters is None or (tuning := node.hyperparameters.tuning) is None:
        raise ValueError(
            f"part must have tuned PRIM hyperparameters; got {node.name!r}, where they were not tuned."
        )
    fractions, supports = node.hyperparameters.peel_fractions, node.hyperparameters.min_supports
    panel = create_panel(ax, title=title, right=COLORBAR_MARGIN, top=0.5)
    axes = panel.axes
    colormap = colormaps["viridis"].with_extremes(bad="#eef1f4")
    # The coordinates are cell indices, since the user's grid need not be evenly spaced.
    image = axes.imshow(
        tuning.variation.T, cmap=colormap, origin="lower", aspect="auto", interpolation="none"
    )
    x, *x_interval = np.interp(
        [tuning.peel_fraction, *tuning.peel_fraction_interval], fractions, range(len(fractions))
    )
    y, *y_interval = np.interp(
        [tuning.min_support, *tuning.min_support_interval], supports, range(len(supports))
    )
    axes.plot([*x_interval, np.nan, x, x], [y, y, np.nan, *y_interval], color=PALETTE[0], linewidth=1.2)
    axes.plot(x, y, "o", color=PALETTE[0], markeredgecolor="white", markersize=7, clip_on=False)
    _set_grid_ticks(axes.xaxis, fractions)
    _set_grid_ticks(axes.yaxis, supports)
    axes.set(xlabel="peel fraction α", ylabel="minimum support β")
    panel.add_colorbar(image, "box variation")
    panel.add_legend([f"selected: α = {tuning.peel_fraction:.2g}, β = {tuning.min_support:.2g}"], PALETTE)
    return axes
