"""The colors of a sample annotation, for the tracks of a heatmap and the points of an embedding."""

import re
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_hex, to_rgba_array

from lsbh_gpu.backends import HostArray
from lsbh_gpu.describe.association import Covariate

MISSING_COLOR = "#e4e8ec"
_OTHER_COLOR = "#9aa5b1"
# Unlike the first subgroups' colors, so that a level is not mistaken for a subgroup.
_LEVEL_COLORS = (
    *(to_hex(colormaps[name](index)) for name, index in (("Set2", 2), ("Dark2", 5))),
    *(to_hex(colormaps["Set2"](index)) for index in (0, 3, 1, 4, 6)),
    *(to_hex(colormaps["Dark2"](index)) for index in (2, 6, 0, 3, 7)),
    *(to_hex(colormaps["tab20"](index)) for index in (0, 6, 18, 16, 10, 1, 7, 17)),
)
# Integers with more distinct values, such as ages, are easier to read on a color scale.
_MAX_INTEGER_LEVELS = 10


class AnnotationColors(NamedTuple):
    """The colors of one annotation.

    Attributes
    ----------
    sample_colors : ndarray of shape (n, 4)
    names, colors : list of str
        The entries of a legend.
    scale : ScalarMappable or None
        The color scale of a numeric annotation.
    """

    sample_colors: HostArray
    names: list[str]
    colors: list[str]
    scale: ScalarMappable | None = None


def _compute_sort_key(name: str) -> list[tuple[int, str]]:
    """Compute a key by which "batch 2" precedes "batch 10"."""
    return [(len(part) * part.isdigit(), part) for part in re.split("([0-9]+)", name) if part]


def compute_annotation_colors(covariate: Covariate) -> AnnotationColors:
    """Color the numbers or categories of `covariate`. Levels beyond the palette, the rarest, are "other"."""
    numbers, codes, levels = covariate
    if codes is not None and len(levels) > len(_LEVEL_COLORS) and all(map(str.isdecimal, levels)):
        numbers = np.r_[list(map(float, levels)), np.nan][codes]
    if numbers is not None and (codes is None or len(levels) > _MAX_INTEGER_LEVELS):
        finite = numbers[np.isfinite(numbers)]
        # Extreme values saturate, so that they do not compress the scale.
        limits = np.quantile(finite, [0.01, 0.99], method="nearest") if finite.size else np.zeros(2)
        scale = ScalarMappable(Normalize(*limits), colormaps["viridis"].with_extremes(bad=MISSING_COLOR))
        ticks = np.unique(np.linspace(limits[0], limits[1], 3))
        names, colors = [f"{tick:.3g}" for tick in ticks], list(map(to_hex, scale.to_rgba(ticks)))
        return AnnotationColors(scale.to_rgba(np.ma.masked_invalid(numbers)), names, colors, scale)
    assert codes is not None
    frequent = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[: len(_LEVEL_COLORS)]
    shown = sorted(frequent, key=lambda code: _compute_sort_key(levels[code]))
    names, colors = [levels[code] for code in shown], list(_LEVEL_COLORS[: len(shown)])
    palette = to_rgba_array([_OTHER_COLOR] * len(levels) + [MISSING_COLOR])
    palette[shown] = to_rgba_array(colors)
    if len(shown) < len(levels):
        names, colors = [*names, "other"], [*colors, _OTHER_COLOR]
    if (codes < 0).any():
        names, colors = [*names, "missing"], [*colors, MISSING_COLOR]
    return AnnotationColors(palette[codes], names, colors)
