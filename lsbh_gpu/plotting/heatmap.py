"""The heatmap of all subgroups' markers, and the consensus matrix of the stability refits."""

from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from sklearn.utils import check_scalar

from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.describe.association import Covariate
from lsbh_gpu.describe.marker_selection import drop_chance_markers, select_top_markers
from lsbh_gpu.describe.sampling import subsample_stratified
from lsbh_gpu.estimators import scverse
from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.plotting.annotations import compute_annotation_colors
from lsbh_gpu.plotting.features import HEATMAP_Z_LIMIT
from lsbh_gpu.plotting.inputs import (
    LabeledSamples,
    get_label_colors,
    is_anndata,
    resolve_model,
    resolve_samples,
)
from lsbh_gpu.plotting.labels import Symbols, estimate_text_width, format_feature_name, format_label
from lsbh_gpu.plotting.markers import find_leading_markers
from lsbh_gpu.plotting.panel import Panel, create_panel
from lsbh_gpu.plotting.style import CHARACTER_WIDTH, COLORBAR_MARGIN, LIGHT_COLOR, apply_style

# At the row height below, these fill one printed page.
_MAX_MARKER_ROWS = 60
_MAX_MARKERS_PER_SUBGROUP = 10
# Further columns would be narrower than a screen pixel.
_MAX_SAMPLES = 800
# Each subgroup gets up to this fraction of an equal share of the columns, so that a rare one is visible.
_MIN_SHARE_FRACTION = 0.4
# The layout, in inches. The figure takes the full width of the page.
_HEATMAP_WIDTH = 8.6
_ROW_HEIGHT = 0.125
_TRACK_HEIGHT = 0.14
_LEGEND_LINE_HEIGHT = 0.17


def _select_feature_names(
    samples: LabeledSamples, markers: Any, n_markers: int | None
) -> tuple[list[str], set[str], Symbols]:
    """Return the features of the heatmap's rows, the low markers among them, and any symbols of `markers`."""
    if n_markers is None:
        n_markers = int(np.clip(_MAX_MARKER_ROWS // len(samples.names), 1, _MAX_MARKERS_PER_SUBGROUP))
    check_scalar(n_markers, "n_markers", Integral, min_val=1)
    markers, symbols = find_leading_markers(samples) if markers is None else markers, None
    low_names = set()
    if isinstance(markers, pd.DataFrame):
        rules = samples.model.rules_ if samples.model else None
        distinct = drop_chance_markers(
            markers, samples.codes, samples.names, len(samples.feature_names), rules
        )
        top = select_top_markers(distinct if len(distinct) else markers, n_markers)
        top = top.head(n_markers * _MAX_MARKER_ROWS)
        markers, low_names = top["feature"], set(top.loc[top["is_low"], "feature"])
        symbols = dict(zip(markers, top["symbol"], strict=True)) if "symbol" in top else None
    if not (names := list(dict.fromkeys(map(str, [markers] if isinstance(markers, str) else markers)))):
        raise ValueError(
            f"There are no markers to plot for {format_count(len(samples.names), 'subgroup')}. Pass feature "
            "names as markers."
        )
    return names, low_names, symbols


def _draw_subgroup_track(panel: Panel, codes: HostArray, names: list[str], y: float) -> HostArray:
    """Draw the ascending `codes` (n,) as a track `y` inches above the axes. Return the groups' boundaries."""
    transform, colors = panel.get_row_transform(1), to_rgba_array(get_label_colors(names))
    panel.add_strip(colors[None, codes], (-0.5, len(codes) - 0.5, y, y + _TRACK_HEIGHT - 0.02), transform)
    groups, starts, sizes = np.unique(codes, return_index=True, return_counts=True)
    column_width = panel.axes.bbox.width / panel.axes.figure.dpi / len(codes)
    free_x = -np.inf
    for group, center, size in zip(groups, starts + sizes / 2 - 0.5, sizes, strict=True):
        label = format_label(names[group], max(6, int(size * column_width / CHARACTER_WIDTH)))
        half_width = 0.5 * CHARACTER_WIDTH * estimate_text_width(label) / column_width
        if center - half_width >= free_x:
            panel.axes.text(center, y + _TRACK_HEIGHT + 0.02, label, ha="center", size=7, transform=transform)
            free_x = center + half_width
    return starts[1:] - 0.5


def _draw_annotation_tracks(
    panel: Panel, tracks: list[tuple[str, Covariate]], rows: HostArray, label_width: int
) -> None:
    """Draw a track of `rows` above the axes for each annotation in `tracks`, and its legend below them."""
    above, below = panel.get_corner_transform(0, 1), panel.get_corner_transform(0, 0)
    for index, (name, covariate) in enumerate(tracks):
        colors, label = compute_annotation_colors(covariate), format_label(name, label_width)
        y = 0.05 + _TRACK_HEIGHT * (len(tracks) - 1 - index)
        extent = -0.5, len(rows) - 0.5, y, y + _TRACK_HEIGHT - 0.02
        panel.add_strip(colors.sample_colors[None, rows], extent, panel.get_row_transform(1))
        panel.axes.text(-0.06, y + 0.02, label, ha="right", size=7.5, transform=above)
        y = -0.22 - _LEGEND_LINE_HEIGHT * (index + 1)
        panel.axes.text(-0.06, y, label, ha="right", size=7.5, transform=below)
        panel.add_legend_line(colors.names, colors.colors, 0, y, below)


@apply_style
def plot_heatmap(
    X: Any,
    labels: Any = None,
    *,
    markers: Any = None,
    n_markers: int | None = None,
    annotations: Any = None,
    symbols: Symbols = None,
    y: Any = None,
    key: str = "lsbh",
    ax: Axes | None = None,
) -> Axes:
    """Plot the z-scores of every subgroup's markers, with the samples sorted by subgroup.

    Of more than 800 samples, about 800 are chosen at random, with extra ones from rare subgroups.

    Parameters
    ----------
    X : array-like, sparse matrix, DataFrame or AnnData of shape (n_samples, n_features)
        Untransformed. It is transformed and adjusted as in `LSBH.fit`.
    labels : LSBH, array-like of shape (n_samples,) or str, default=None
        A fitted or loaded model whose training data are `X`, or each sample's subgroup. For an AnnData, a
        column of `obs`, and by default the model that `find_subgroups` stored.
    markers : DataFrame or sequence of str, default=None
        A result of `find_markers`, or the names of the features to draw. By default markers are computed.
    n_markers : int, default=None
        The maximum number of markers of each subgroup. By default 10, or fewer to stay within 60 rows.
    annotations : DataFrame, Series, dict or list of str, default=None
        Categorical or numeric columns to draw as tracks, aligned to `X` by index. For an AnnData, they may be
        names of columns of `obs`.
    symbols : mapping or Series, default=None
        Gene symbols by feature name. By default those in `markers`.
    y : array-like of shape (n_samples,), default=None
        For a loaded model, the class labels that were passed to `fit`.
    key : str, default="lsbh"
        For an AnnData, the `key_added` of `find_subgroups`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    # The columns of a representation, such as principal components, are no markers.
    if (
        labels is None
        and is_anndata(X)
        and X.X is not None
        and "use_rep" in X.uns.get(key, {}).get("params", ())
    ):
        labels = key
    samples = resolve_samples(X, labels, y, key)
    tracks = samples.encode_annotations(annotations)
    names, low_names, table_symbols = _select_feature_names(samples, markers, n_markers)
    columns = pd.Series(range(len(samples.feature_names)), samples.feature_names, int)
    columns = columns[~columns.index.duplicated()]
    if unknown := [name for name in names if name not in columns]:
        raise ValueError(f"markers must be features of X; got {format_name_list(unknown)}.")
    min_size = int(_MIN_SHARE_FRACTION * _MAX_SAMPLES / len(samples.names)) or 1
    rows = subsample_stratified(samples.codes, _MAX_SAMPLES, min_size)
    rows = rows[np.argsort(samples.codes[rows], kind="stable")]
    rows = rows[samples.codes[rows] < len(samples.names)]
    block = pd.DataFrame(to_host(samples.values.gather_block(rows, columns[names].to_numpy(copy=True))))
    z_scores = (block - block.mean()) / block.std(ddof=0).replace(0, np.inf)

    row_labels = [
        "low " * (name in low_names)
        + format_label(format_feature_name(name, table_symbols if symbols is None else symbols), 30)
        for name in names
    ]
    label_width = max(
        10, *map(estimate_text_width, row_labels), *(min(24, estimate_text_width(name)) for name, _ in tracks)
    )
    top = 0.25 + _TRACK_HEIGHT * (len(tracks) + 1)
    bottom = 0.3 + _LEGEND_LINE_HEIGHT * len(tracks)
    image_height = max(1.4, _ROW_HEIGHT * len(names))
    left = 0.15 + 0.85 * CHARACTER_WIDTH * label_width
    panel = create_panel(
        ax,
        _HEATMAP_WIDTH,
        top + image_height + bottom,
        left=left,
        bottom=bottom,
        right=COLORBAR_MARGIN,
        top=top,
    )
    axes, colormap = panel.axes, colormaps["RdBu_r"].with_extremes(bad=LIGHT_COLOR)
    image = axes.imshow(
        z_scores.to_numpy().T,
        colormap,
        vmin=-HEATMAP_Z_LIMIT,
        vmax=HEATMAP_Z_LIMIT,
        aspect="auto",
        interpolation="none",
    )
    axes.set_axis_off()
    panel.add_colorbar(image, "standard deviations", 1.4 / image_height)
    for row, label in enumerate(row_labels):
        axes.text(-0.06, row, label, ha="right", va="center", size=7, transform=panel.get_column_transform(0))
    track_y = 0.05 + _TRACK_HEIGHT * len(tracks)
    boundaries = _draw_subgroup_track(panel, samples.codes[rows], samples.names, track_y)
    axes.text(
        -0.06, track_y + 0.02, "subgroup", ha="right", size=7.5, transform=panel.get_corner_transform(0, 1)
    )
    axes.vlines(boundaries, -0.5, len(names) - 0.5, color="white", linewidth=0.9)
    _draw_annotation_tracks(panel, tracks, rows, label_width)
    count = format_count(len(samples.codes), "sample")
    count = f"{len(rows):,} of {count}" if len(rows) < len(samples.codes) else count
    axes.annotate(count, (0.5, 0), (0, -3), "axes fraction", "offset points", ha="center", va="top", size=7.5)
    return axes


@apply_style
def plot_consensus(
    model: Any, X: Any = None, *, y: Any = None, key: str = "lsbh", ax: Axes | None = None
) -> Axes:
    """Plot how often the stability refits put each pair of samples in one group.

    The samples, at most 400, are sorted by subgroup, and then by their mean consensus with it. Sharp blocks
    show that the assignments are reproducible. They are no evidence that the subgroups exist.

    Parameters
    ----------
    model : LSBH or AnnData
        A fitted or loaded model, or an AnnData after `find_subgroups`.
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features), default=None
        The training data. Unless `LSBH.assess_stability` has been called, they are needed to run the refits,
        which leaves `model` unchanged.
    y : array-like of shape (n_samples,), default=None
        For a loaded model, the class labels that were passed to `fit`.
    key : str, default="lsbh"
        For an AnnData, the `key_added` of `find_subgroups`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if is_anndata(model):
        model, X, y = scverse.restore_model(model, key)
    model = resolve_model(model, key)
    if not hasattr(model, "consensus_"):
        if X is None:
            raise ValueError("X must be the training data unless assess_stability has been called; got None.")
        model = copy(model)
        model.features_ = model.features_.copy()
        model.assess_stability(X, y=y)
    consensus, codes = (
        model.consensus_.to_numpy(),
        model.consensus_.index.get_level_values("subgroup").to_numpy(),
    )
    order = np.lexsort((-(consensus * (codes[:, None] == codes)).sum(axis=1), codes))
    names = [str(subgroup) for subgroup in range(model.rules_.n_subgroups)]

    title = "Consensus of the stability refits"
    panel = create_panel(ax, 4.4, 4.3, left=0.25, bottom=0.25, right=COLORBAR_MARGIN, top=0.58, title=title)
    axes = panel.axes
    image = axes.imshow(
        consensus[np.ix_(order, order)], "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none"
    )
    axes.set_axis_off()
    panel.add_colorbar(image, "fraction of refits in one group")
    _draw_subgroup_track(panel, codes[order], names, 0.04)
    colors = to_rgba_array(get_label_colors(names))[codes[order], None]
    panel.add_strip(colors, (-0.16, -0.04, -0.5, len(order) - 0.5), panel.get_column_transform(0))
    count = format_count(len(model.stability_), "sample")
    count = f"{len(order):,} of {count}" if len(order) < len(model.stability_) else count
    axes.annotate(count, (0.5, 0), (0, -3), "axes fraction", "offset points", ha="center", va="top", size=7.5)
    return axes
