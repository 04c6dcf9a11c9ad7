"""Plots of feature screening: the higher criticism curve, and the densities of single features."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import ScalarFormatter

from lsbh_gpu.algorithms.density import compute_reference_bandwidths, estimate_density
from lsbh_gpu.backends import HostArray, get_backend
from lsbh_gpu.estimators.higher_criticism import HigherCriticism
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.plotting.labels import format_label
from lsbh_gpu.plotting.panel import create_panel
from lsbh_gpu.plotting.style import (
    LIGHT_COLOR,
    PALETTE,
    TEXT_COLOR,
    apply_style,
    get_palette_color,
)

# Four panels of this size in inches take the full width of the page.
_PANELS_PER_ROW = 4
_PANEL_WIDTH = 2.2
_PANEL_HEIGHT = 1.45
# Further marks would merge at a panel's width, and each is an SVG element.
MAX_RUG_MARKS = 300
# The normal reference bandwidth assumes one mode, and would smooth a second mode away.
_BANDWIDTH_SCALE = 0.6


@apply_style
def plot_higher_criticism(selector: HigherCriticism, *, ax: Axes | None = None) -> Axes:
    """Plot higher criticism against the number of selected features, with the threshold if there is one.

    Parameters
    ----------
    selector : HigherCriticism
        A fitted selector whose `criticism_` is not empty.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    axes = create_panel(ax).axes
    curve, selected_count = selector.criticism_, int(selector.support_.sum())
    axes.axhline(0, color=LIGHT_COLOR, linewidth=0.7)
    marker = "." if len(curve) < 30 else ""
    axes.plot(np.arange(1, len(curve) + 1), curve, color=TEXT_COLOR, linewidth=1.2, marker=marker)
    if selected_count:
        axes.axvline(selected_count, color=PALETTE[0], linewidth=1.2)
    axes.set(
        xscale="log",
        xlabel="number of features, by ascending p-value",
        ylabel="higher criticism",
        title=f"{format_count(selected_count, 'feature')} selected"
        if selected_count
        else "No feature selected",
    )
    # The right tail can be very negative, which would flatten the maximum.
    axes.set_ylim(bottom=max(axes.get_ylim()[0], -max(curve.max(), 3)), top=1.1 * max(curve.max(), 1))
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.minorticks_off()
    return axes


@apply_style
def plot_feature_densities(
    values: HostArray, names: Sequence[str], clusters: HostArray, *, ax: Axes | None = None
) -> Axes:
    """Plot the density of each feature, above a rug of the samples in the colors of their clusters.

    Parameters
    ----------
    values : ndarray of shape (n, m)
        One panel is drawn for each column.
    names : sequence of str
        The names of the m features.
    clusters : ndarray of shape (n,)
        Cluster labels from 0.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    backend, row_count = get_backend("numpy"), math.ceil(len(names) / _PANELS_PER_ROW)
    bandwidths = _BANDWIDTH_SCALE * compute_reference_bandwidths(backend, values.T)
    grids, densities = estimate_density(backend, values.T, bandwidths)
    rug_rows = np.unique(np.linspace(0, len(values) - 1, MAX_RUG_MARKS).astype(int))
    n_clusters = int(clusters.max()) + 1
    has_legend = 1 < n_clusters <= len(PALETTE)
    legend_height = 0.25 * has_legend
    size = _PANELS_PER_ROW * _PANEL_WIDTH, row_count * _PANEL_HEIGHT + legend_height
    panel = create_panel(ax, *size, left=0, bottom=0, right=0, top=legend_height)
    panel.axes.set_axis_off()
    for index, (name, grid, density) in enumerate(zip(names, grids, densities, strict=True)):
        row, column = divmod(index, _PANELS_PER_ROW)
        bounds = column + 0.07, row_count - row - 0.8, 0.86, 0.6
        axes = panel.axes.inset_axes(tuple(np.divide(bounds, (_PANELS_PER_ROW, row_count) * 2)))
        axes.fill_between(
            grid, density / density.max(), facecolor=LIGHT_COLOR, edgecolor=TEXT_COLOR, linewidth=0.8
        )
        for cluster in range(n_clusters if has_legend else 1):
            rug = values[rug_rows[clusters[rug_rows] == cluster] if has_legend else rug_rows, index]
            color = get_palette_color(cluster) if has_legend else TEXT_COLOR
            axes.plot(rug, np.full(len(rug), -0.12), "|", ms=7, mew=0.8, color=color)
        axes.set(title=format_label(name), yticks=[], ylim=(-0.25, 1.05))
        axes.locator_params("x", nbins=3)
        axes.spines["left"].set_visible(False)
    if has_legend:
        labels = [f"cluster {cluster}" for cluster in range(n_clusters)]
        panel.add_legend_line(labels, PALETTE, 0.15, 0.08, panel.get_corner_transform(0, 1))
    return panel.axes
