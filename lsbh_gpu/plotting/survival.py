"""Kaplan-Meier curves, with the numbers at risk."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lsbh_gpu.describe.survival import SurvivalComparison, compare_survival
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.plotting.inputs import get_label_colors
from lsbh_gpu.plotting.labels import estimate_text_width, format_label, format_p_value
from lsbh_gpu.plotting.panel import Panel, create_panel
from lsbh_gpu.plotting.style import CHARACTER_WIDTH, apply_style

# The rows of the table that fit one printed page. The largest subgroups are drawn.
_MAX_CURVES = 40
# With more curves, confidence bands and censoring marks would hide each other.
_MAX_SHADED_CURVES = 4
_MAX_MARKED_CURVES = 10
# Further steps or marks would be closer than a screen pixel, and each adds to the size of an SVG file.
_MAX_STEPS = 600
_MAX_CENSORING_MARKS = 100
# The layout, in inches.
_CURVES_HEIGHT = 2.5
_TABLE_TOP = 0.62
_TABLE_ROW_HEIGHT = 0.15


def _thin_rows(table: pd.DataFrame, max_count: int) -> pd.DataFrame:
    """Return at most `max_count` evenly spaced rows of `table`, with the first and the last."""
    return table.iloc[np.linspace(0, len(table) - 1, min(len(table), max_count)).round().astype(int)]


def _draw_curve(axes: Axes, curve: pd.DataFrame, color: str, curve_count: int) -> None:
    """Draw one subgroup's rows of `SurvivalComparison.curves`, as one of `curve_count` curves."""
    steps = _thin_rows(curve, _MAX_STEPS)
    axes.plot(
        np.r_[0, steps["time"]],
        np.r_[1, steps["survival"]],
        drawstyle="steps-post",
        color=color,
        linewidth=1.3,
    )
    if curve_count <= _MAX_SHADED_CURVES:
        axes.fill_between(
            steps["time"], steps["lower"], steps["upper"], step="post", color=color, alpha=0.13, linewidth=0
        )
    if curve_count <= _MAX_MARKED_CURVES:
        marks = _thin_rows(curve[curve["censored"] > 0], _MAX_CENSORING_MARKS)
        axes.plot(marks["time"], marks["survival"], "|", color=color, markersize=5, markeredgewidth=0.8)


def _draw_risk_table(
    panel: Panel, counts: pd.DataFrame, labels: list[str], colors: list[str], x: float
) -> None:
    """Draw `counts`, with one row per subgroup and one column per time, with its labels at `x` inches."""
    corner = panel.get_corner_transform(0, 0)
    panel.axes.text(x, -_TABLE_TOP + 0.02, "Number at risk", size=7.5, weight="bold", transform=corner)
    for index, (label, color) in enumerate(zip(labels, colors, strict=True)):
        y = -_TABLE_TOP - _TABLE_ROW_HEIGHT * (index + 1)
        panel.axes.text(x, y, "■", color=color, size=8, transform=corner)
        panel.axes.text(x + 0.14, y, label, size=7.5, transform=corner)
        for time, count in counts.iloc[index].items():
            panel.axes.text(
                time, y, f"{count:,}", ha="center", size=7.5, transform=panel.get_row_transform(0)
            )


@apply_style
def plot_survival(
    labels: Any, time: Any = None, event: Any = None, *, time_label: str = "time", ax: Axes | None = None
) -> Axes:
    """Plot each subgroup's Kaplan-Meier curve, with the log-rank p-value and the numbers at risk.

    Up to 4 curves have confidence bands, and up to 10 have marks at censoring times. Of more than 40
    subgroups, the 40 largest are drawn.

    Parameters
    ----------
    labels : SurvivalComparison, LSBH or array-like of shape (n_samples,)
        A result of `compare_survival`, or its first argument.
    time, event : array-like of shape (n_samples,), default=None
        As in `compare_survival`. Omit them with its result.
    time_label : str, default="time"
        The label of the horizontal axis.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    is_result = isinstance(labels, SurvivalComparison)
    if (time is None) != is_result or (event is None) != is_result:
        raise ValueError(
            "time and event must both be given with labels, and omitted with a SurvivalComparison."
        )
    comparison = labels if is_result else compare_survival(labels, time, event)
    sizes = comparison.hazard_ratios["size"].to_numpy()
    indices = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_CURVES])
    subgroups = comparison.hazard_ratios["subgroup"].tolist()
    colors = np.take(get_label_colors(list(map(str, subgroups))), indices).tolist()
    subgroups = [subgroups[index] for index in indices]
    names = [f"subgroup {name}" if name.isdigit() else format_label(name, 20) for name in map(str, subgroups)]
    title = "Kaplan–Meier curves"
    if np.isfinite(comparison.pvalue):
        title += f", log-rank p = {format_p_value(comparison.pvalue)}"
    if len(indices) < len(sizes):
        title += f" ({len(indices)} of {format_count(len(sizes), 'subgroup')} drawn)"

    left = 0.5 + 0.85 * CHARACTER_WIDTH * max(6, *map(estimate_text_width, names))
    bottom = _TABLE_TOP + _TABLE_ROW_HEIGHT * len(names) + 0.1
    panel = create_panel(
        ax, 5.4, _CURVES_HEIGHT + bottom + 0.3, left=left, bottom=bottom, right=0.25, title=title
    )
    curves = comparison.curves.groupby("subgroup", observed=True, sort=False)
    for subgroup, color in zip(subgroups, colors, strict=True):
        _draw_curve(panel.axes, curves.get_group(subgroup), color, len(subgroups))
    end = comparison.curves["time"].max() or 1.0
    ticks = [tick for tick in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, end) if tick <= end]
    panel.axes.set(
        xlim=(0, 1.02 * end),
        ylim=(0, 1.03),
        xticks=ticks,
        yticks=np.linspace(0, 1, 5),
        ylabel="survival probability",
    )
    panel.axes.set_xlabel(format_label(time_label, 50), parse_math=False)
    panel.axes.ticklabel_format(axis="x", style="plain")
    _draw_risk_table(panel, comparison.count_at_risk(ticks).loc[subgroups], names, colors, 0.05 - left)
    return panel.axes
