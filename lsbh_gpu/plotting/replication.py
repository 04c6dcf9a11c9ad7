"""The plot of a validation cohort along the fixed projection of a split."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from lsbh_gpu.describe.sampling import subsample_indices
from lsbh_gpu.estimators.cohort import ReplicationResult, ReplicationStatus
from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.plotting.labels import format_p_value, format_title
from lsbh_gpu.plotting.panel import create_panel
from lsbh_gpu.plotting.projection import draw_stacked_density
from lsbh_gpu.plotting.style import (
    LIGHT_COLOR,
    PALETTE,
    SECONDARY_COLOR,
    TEXT_COLOR,
    apply_style,
)

# Further marks would merge at the figure's width, and each is an SVG element.
_MAX_RUG_MARKS = 300


@apply_style
def _plot_replication_test(cohort: ReplicationResult, row_index: int, ax: Axes | None) -> Axes:
    """Plot the density and a rug of the cohort's scores for row `row_index` of its tests."""
    test, scores = cohort.tests.iloc[row_index], np.asarray(cohort.split_positions[row_index])
    description = str(test["verdict"])
    if pd.notna(test["p_value"]):
        description += f", adjusted p = {format_p_value(test['adjusted_p_value'])}"
    is_region = bool(cohort.is_region) and cohort.is_region[row_index]
    is_replicated = test["verdict"] == ReplicationStatus.REPLICATED
    panel = create_panel(ax, height=2.4, title=format_title(test["split"], description), top=0.5)
    axes = panel.axes
    # Two colors would suggest two groups where the test found none.
    colors = PALETTE[:2] if is_replicated else [LIGHT_COLOR]
    draw_stacked_density(axes, scores, int(is_replicated) * (scores < 0), colors)
    rug = scores[subsample_indices(len(scores), _MAX_RUG_MARKS)]
    axes.plot(
        rug,
        np.full(len(rug), 0.025),
        "|",
        color=SECONDARY_COLOR,
        markersize=6,
        transform=axes.get_xaxis_transform(),
    )
    axes.axvline(0, color=TEXT_COLOR, linewidth=0.9, linestyle="--")
    label = "score on the fixed projection; the threshold is 0"
    if is_region:
        label = "distance from the boxes' boundary; positive inside"
    if not test.get("significant_in_training", True):
        axes.text(1.0, 1.0, "not significant in training", ha="right", va="top", transform=axes.transAxes)
        axes.set_ylim(0, 1.12 * axes.get_ylim()[1])
    axes.set(xlabel=label, ylabel="density", yticks=[])
    panel.add_legend(["boxes" if is_region else "box", "remainder"] if is_replicated else [], colors)
    return axes


def plot_replication(cohort: ReplicationResult, split: str | int, *, ax: Axes | None = None) -> Axes:
    """Plot the density of a validation cohort along the fixed projection of one split.

    A union of boxes has no such projection, so the plot shows the signed distances from its boundary.

    Parameters
    ----------
    cohort : ReplicationResult
        A result of `LSBH.apply`.
    split : str or int
        A name from ``cohort.tests["split"]``, or the position of a row in ``cohort.tests``.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The title states the verdict and the adjusted p-value.

    Raises
    ------
    ValueError
        If no sample of the cohort reaches `split`, or several splits have that name.
    """
    reached_splits = {
        row_index: name
        for row_index, name in enumerate(cohort.tests["split"])
        if len(cohort.split_positions[row_index])
    }
    matches = [row_index for row_index, name in reached_splits.items() if split in (name, row_index)]
    if not matches:
        names = format_name_list(reached_splits.values()) or "there is none"
        raise ValueError(f"split must be a split that the cohort's samples reach ({names}); got {split!r}.")
    if len(matches) > 1:
        raise ValueError(
            f"split must identify one split; got {split!r}, the name of the rows {matches} of cohort.tests. "
            "Pass the row's position."
        )
    return _plot_replication_test(cohort, matches[0], ax)
