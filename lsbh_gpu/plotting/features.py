"""Plots of the features that define a split."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import PercentFormatter

from lsbh_gpu.algorithms.sparse_pca import scan_sparse_pca
from lsbh_gpu.backends import HostArray, get_backend
from lsbh_gpu.describe.sampling import subsample_stratified
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.plotting.labels import estimate_text_width, format_label
from lsbh_gpu.plotting.node_data import NodePlotData
from lsbh_gpu.plotting.panel import Panel, create_panel
from lsbh_gpu.plotting.style import (
    CHARACTER_WIDTH,
    COLORBAR_MARGIN,
    LIGHT_COLOR,
    SECONDARY_COLOR,
    TEXT_COLOR,
    apply_style,
)

# The row labels that fit the figure's height.
_MAX_FEATURES = 15
# Further columns would be narrower than a screen pixel.
MAX_HEATMAP_SAMPLES = 400
# Keeps a rare branch visible in the heatmap.
_MIN_HEATMAP_BRANCH_SAMPLES = 20
# The rotated sample labels that fit the figure's width.
_MAX_LABELED_SAMPLES = 30
# About 1% of normal values saturate, so extreme values do not compress the color range.
HEATMAP_Z_LIMIT = 2.5
# Standard deviations that differ by more than this suggest different units, and one feature would then
# explain nearly all of the unstandardized variance.
_MAX_STD_RATIO = 30
# The sparsity curve refits sparse PCA seven times, so its rows and features are limited for speed.
_MAX_SPARSITY_ROWS = 300
_MAX_SPARSITY_FEATURES = 1000


def _select_top_features(weights: HostArray) -> tuple[HostArray, HostArray]:
    """Return the columns and values of the largest absolute `weights` (m,), by descending weight."""
    feature_count = max(1, min(_MAX_FEATURES, np.count_nonzero(weights)))
    columns = np.argsort(-np.abs(weights), kind="stable")[:feature_count]
    columns = columns[np.argsort(-weights[columns], kind="stable")]
    return columns, weights[columns]


def _create_labeled_rows(ax: Axes | None, names: Sequence[str], title: str, **margins: float) -> Panel:
    """Create a panel with a row for each of `names`, from the top. Text is faster to draw than ticks."""
    labels = [format_label(name, 22) for name in names]
    left = 0.2 + CHARACTER_WIDTH * max(6, *map(estimate_text_width, labels))
    panel = create_panel(ax, title=title, left=left, **margins)
    axes = panel.axes
    axes.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
    for row, label in enumerate(labels):
        axes.text(-0.015, row, label, ha="right", va="center", size=7.5, transform=axes.get_yaxis_transform())
    return panel


@apply_style
def plot_node_heatmap(
    data: NodePlotData, title: str, sample_ids: pd.Index, *, ax: Axes | None = None
) -> Axes:
    """Plot the z-scores of the features with the largest absolute weights, with samples sorted by branch.

    Parameters
    ----------
    data : NodePlotData
        The node to plot.
    title : str
        The title of the figure.
    sample_ids : Index of shape (n_samples,)
        The ids of all rows of X. They label the columns of a small heatmap, unless they are a `RangeIndex`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    loadings = data.rule.projection.loadings[data.components[0]]
    if data.rule.is_union:
        # No single score describes a union, so each feature takes its largest loading in any bounded one.
        bounded = data.rule.projection.loadings[data.rule.list_bounded_axes()]
        loadings = np.take_along_axis(bounded, np.abs(bounded).argmax(axis=0)[None], axis=0)[0]
    columns = _select_top_features(loadings * data.feature_std)[0]
    indices = subsample_stratified(data.branches, MAX_HEATMAP_SAMPLES, _MIN_HEATMAP_BRANCH_SAMPLES)
    indices = indices[np.lexsort((-data.scores[indices, data.components[0]], data.branches[indices]))]
    has_sample_labels = len(indices) <= _MAX_LABELED_SAMPLES and not isinstance(sample_ids, pd.RangeIndex)
    bottom = 0.72 if has_sample_labels else 0.3
    panel = _create_labeled_rows(
        ax,
        [data.feature_labels[column] for column in columns],
        title,
        bottom=bottom,
        right=COLORBAR_MARGIN,
        top=0.56,
    )
    axes = panel.axes
    image = axes.imshow(
        data.standardized_values[np.ix_(indices, columns)].T,
        cmap=colormaps["RdBu_r"].with_extremes(bad=LIGHT_COLOR),
        vmin=-HEATMAP_Z_LIMIT,
        vmax=HEATMAP_Z_LIMIT,
        aspect="auto",
        interpolation="none",
    )
    axes.set_axis_off()
    panel.add_colorbar(image, "standard deviations")
    colors = np.array([to_rgb(color) for color in data.branch_colors])
    extent = -0.5, len(indices) - 0.5, 0.02, 0.1
    panel.add_strip(colors[None, data.branches[indices]], extent, panel.get_row_transform(1))
    panel.add_legend(data.branch_names, data.branch_colors)
    if has_sample_labels:
        style_kwargs: dict[str, Any] = {
            "rotation": 90,
            "rotation_mode": "anchor",
            "size": 5.5,
            "transform": axes.get_xaxis_transform(),
        }
        for x, sample_id in enumerate(sample_ids[data.rows[indices]]):
            axes.text(x, -0.015, format_label(sample_id, 13), ha="right", va="center", **style_kwargs)
    else:
        axes.text(
            0.5, -0.04, format_count(len(indices), "sample"), ha="center", va="top", transform=axes.transAxes
        )
    return axes


@apply_style
def plot_loadings(
    data: NodePlotData, title: str, frequencies: Mapping[str, float], *, ax: Axes | None = None
) -> Axes:
    """Plot the largest absolute weights of the first score. A weight is a loading times a standard deviation.

    Parameters
    ----------
    data : NodePlotData
        The node to plot.
    title : str
        The title of the figure.
    frequencies : mapping of str to float
        Selection frequencies by feature name, which are printed beside the bars. May be empty.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    columns, weights = _select_top_features(
        data.rule.projection.loadings[data.components[0]] * data.feature_std
    )
    names = [data.feature_names[column] for column in columns]
    axes = _create_labeled_rows(
        ax,
        [data.feature_labels[column] for column in columns],
        title,
        right=0.6 if frequencies else 0.15,
        top=0.4,
    ).axes
    axes.hlines(np.arange(len(columns)), 0, weights, color=SECONDARY_COLOR, linewidth=6)
    axes.axvline(0, color=TEXT_COLOR, linewidth=0.7)
    axes.spines["left"].set_visible(False)
    axes.set_xlabel(f"weight in {data.get_score_name(0)}")
    if frequencies:
        style_kwargs: dict[str, Any] = {"va": "center", "size": 7.5, "transform": axes.get_yaxis_transform()}
        axes.text(1.0, 1.04, "selected", size=7.5, transform=axes.transAxes)
        for row, name in enumerate(names):
            if np.isfinite(frequencies.get(name, np.nan)):
                axes.text(1.03, row, f"{frequencies[name]:.0%}", **style_kwargs)
    return axes


def _compute_sparsity_curves(data: NodePlotData, *, standardize: bool) -> tuple[HostArray, HostArray]:
    """Return numbers of nonzero loadings (k,) and their cumulative explained variance ratios (k, q)."""
    max_weights = np.abs(data.rule.projection.loadings).max(axis=0) * data.feature_std
    columns = np.argsort(-max_weights)[:_MAX_SPARSITY_FEATURES]
    inliers = np.flatnonzero(data.inlier_mask)
    rows = inliers[subsample_stratified(data.branches[inliers], _MAX_SPARSITY_ROWS)]
    block = np.nan_to_num(data.standardized_values[rows] * (1.0 if standardize else data.feature_std))[
        :, columns
    ]
    n_components = min(3, len(data.components), *block.shape)
    nonzero_counts = np.unique(np.geomspace(1, len(columns), 7).round().astype(int))
    fits = scan_sparse_pca(
        get_backend("numpy"),
        block - block.mean(axis=0),
        n_components,
        n_nonzeros=list(nonzero_counts),
        tol=0.05,
    )
    return nonzero_counts, np.cumsum([fit.variance_ratio for fit in fits], axis=1)


@apply_style
def plot_sparsity(
    data: NodePlotData, title: str, *, standardize: bool | None, ax: Axes | None = None
) -> Axes:
    """Plot the variance that sparse components explain against their number of nonzero loadings.

    Parameters
    ----------
    data : NodePlotData
        The node to plot. Only the features of its projection are used.
    title : str
        The title of the figure.
    standardize : bool or None
        None standardizes the features if their standard deviations suggest different units.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if standardize is None:
        standardize = bool(data.feature_std.max() > _MAX_STD_RATIO * np.quantile(data.feature_std, 0.1))
    nonzero_counts, variance_ratios = _compute_sparsity_curves(data, standardize=standardize)
    n_components = variance_ratios.shape[1]

    panel = create_panel(ax, title=title, top=0.5)
    axes = panel.axes
    colors = ["#9aa5b1", SECONDARY_COLOR, TEXT_COLOR][-n_components:]
    # The logarithm is explicit because a logarithmic axis would draw dozens of minor ticks.
    for curve, color in zip(variance_ratios.T, colors, strict=True):
        axes.plot(np.log(nonzero_counts), curve, "o-", color=color, markersize=3, linewidth=1.2)
    fitted_count = min(
        nonzero_counts[-1], np.count_nonzero(data.rule.projection.loadings[data.components[0]])
    )
    axes.axvline(np.log(max(fitted_count, 1)), color=TEXT_COLOR, linewidth=0.9, linestyle="--")
    axes.set_xticks(np.log(nonzero_counts), map(str, nonzero_counts))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(
        xlabel="features in each component",
        ylabel="standardized " * int(standardize) + "variance explained",
        ylim=(0, None),
    )
    panel.add_legend([format_count(count, "component") for count in range(1, n_components + 1)], colors)
    return axes
