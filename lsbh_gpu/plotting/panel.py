"""The layout of a plot: its axes, and the title, legend and color strips in their margins.

Margins are fixed in inches, since automatic layout would double the drawing time. Everything in the margins
is an artist of the axes, so a plot can be drawn on axes that the caller supplies.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import (
    Bbox,
    BboxTransformTo,
    ScaledTranslation,
    Transform,
    TransformedBbox,
    blended_transform_factory,
)

from lsbh_gpu.backends import HostArray
from lsbh_gpu.plotting.labels import estimate_text_width, format_label
from lsbh_gpu.plotting.style import (
    CHARACTER_WIDTH,
    FIGURE_HEIGHT,
    FIGURE_WIDTH,
    TEXT_COLOR,
    StyledFigure,
)

# The left, bottom, right and top margins, in inches, that ticks, axis labels and a title need.
_DEFAULT_MARGINS = (0.65, 0.48, 0.15, 0.3)
# Larger margins are taken from the caller's axes, up to this fraction of their width or height.
_MAX_RESERVED_FRACTION = 0.7

_IS_PYPLOT_BYPASSED = ContextVar("is_pyplot_bypassed", default=False)


@contextmanager
def bypass_pyplot() -> Iterator[None]:
    """Create figures that pyplot does not manage, which need no backend and are never left open."""
    token = _IS_PYPLOT_BYPASSED.set(True)
    try:
        yield
    finally:
        _IS_PYPLOT_BYPASSED.reset(token)


def get_styled_figure(axes: Axes) -> StyledFigure:
    """Return the figure of the `axes` that a plotting function created."""
    assert isinstance(axes.figure, StyledFigure)
    return axes.figure


def _create_figure(width: float, height: float) -> StyledFigure:
    """Create a figure of this size in inches, which `pyplot.show` displays unless pyplot is bypassed."""
    if _IS_PYPLOT_BYPASSED.get():
        return StyledFigure((width, height))
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=(width, height), FigureClass=StyledFigure)
    assert isinstance(figure, StyledFigure)
    return figure


def _locate_inside(margins: HostArray, axes: Axes, renderer: Any) -> Bbox:
    """Return the position of `axes` inside their original one, by `margins` (2, 2) in inches."""
    to_pixels = axes.figure.transSubfigure
    outer = axes.get_position(original=True).transformed(to_pixels)
    pixels = margins * axes.figure.dpi
    pixels *= np.minimum(1, _MAX_RESERVED_FRACTION * np.array(outer.size) / np.maximum(pixels.sum(axis=0), 1))
    return Bbox(outer.get_points() + pixels * [[1], [-1]]).transformed(to_pixels.inverted())


class Panel(NamedTuple):
    """Axes with their margins. All lengths are in inches.

    Attributes
    ----------
    axes : Axes
    left, top : float
        The distances from the axes to the start of the title, and to the top of the panel.
    width : float
        The length of a line of the legend.
    """

    axes: Axes
    left: float
    top: float
    width: float

    def get_corner_transform(self, x: float, y: float) -> Transform:
        """Return the coordinates in inches whose origin is at (`x`, `y`) in axes coordinates."""
        return self.axes.figure.dpi_scale_trans + ScaledTranslation(x, y, cast(Any, self.axes.transAxes))

    def get_row_transform(self, y: float) -> Transform:
        """Return the coordinates with x in data units, and y in inches from the axes coordinate `y`."""
        return blended_transform_factory(self.axes.transData, self.get_corner_transform(0, y))

    def get_column_transform(self, x: float) -> Transform:
        """Return the coordinates with x in inches from the axes coordinate `x`, and y in data units."""
        return blended_transform_factory(self.get_corner_transform(x, 0), self.axes.transData)

    def add_legend(self, names: Sequence[str], colors: Sequence[str]) -> None:
        """Add a legend in one line below the title. `Axes.legend` takes ten times as long."""
        self.add_legend_line(names, colors, -self.left, self.top - 0.34, self.get_corner_transform(0, 1))

    def add_legend_line(
        self, names: Sequence[str], colors: Sequence[str], x: float, y: float, transform: Transform
    ) -> None:
        """Add as many `names` as fit in one line that starts at (`x`, `y`) in `transform`."""
        for name, color in zip(names, colors, strict=False):
            label = format_label(name, 30)
            next_x = x + 0.3 + 0.85 * CHARACTER_WIDTH * estimate_text_width(label)
            if next_x > self.width - self.left:
                self.axes.text(x, y, "…", transform=transform)
                break
            self.axes.text(x, y, "■", color=color, size=8, transform=transform)
            self.axes.text(x + 0.14, y, label, size=7.5, transform=transform)
            x = next_x

    def add_strip(
        self, colors: HostArray, extent: tuple[float, float, float, float], transform: Transform
    ) -> None:
        """Add an image of `colors` (r, c, 3 or 4), top row first, at `extent` in `transform`."""
        # The SVG backend cannot write a blended transform, but can write the map to the box that it gives.
        to_box = BboxTransformTo(TransformedBbox(Bbox(np.reshape(extent, (2, 2)).T), transform))
        image = AxesImage(
            self.axes, interpolation="none", extent=(0, 1, 0, 1), transform=to_box, clip_on=False
        )
        image.set_data(colors)
        self.axes.add_image(image)

    def add_colorbar(self, image: Any, label: str, height: float = 1.0) -> None:
        """Add a colorbar in a right margin of `COLORBAR_MARGIN`, along this fraction of the axes' height."""
        minimum, maximum = image.get_clim()
        transform = blended_transform_factory(self.get_corner_transform(1, 0), self.axes.transAxes)
        self.add_strip(image.cmap(np.linspace(1, 0, 64)[:, None]), (0.08, 0.18, 1 - height, 1), transform)
        add_text = partial(self.axes.text, size=7.5, transform=transform)
        add_text(0.22, 1 - height, f"{minimum:.3g}", va="bottom")
        add_text(0.22, 1, f"{maximum:.3g}", va="top")
        add_text(0.32, 1 - height / 2, label, rotation=90, rotation_mode="anchor", ha="center", va="center")

    def add_side_legend(self, names: Sequence[str], colors: Sequence[str], **style_kwargs: Any) -> None:
        """Add a matplotlib legend, which the caller can move, to the right of the axes."""
        legend = self.axes.legend(
            [Line2D([], [], color=color, marker="s", markersize=5, linestyle="") for color in colors],
            # Matplotlib omits an entry whose label starts with an underscore.
            ["entry"] * len(names),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize=7.5,
            labelspacing=0.35,
            **style_kwargs,
        )
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(name)


def create_panel(
    ax: Axes | None,
    width: float = FIGURE_WIDTH,
    height: float = FIGURE_HEIGHT,
    *,
    left: float = _DEFAULT_MARGINS[0],
    bottom: float = _DEFAULT_MARGINS[1],
    right: float = _DEFAULT_MARGINS[2],
    top: float = _DEFAULT_MARGINS[3],
    title: str = "",
) -> Panel:
    """Prepare the caller's axes `ax`, or those of a new figure of this size, with these margins in inches."""
    if ax is None:
        axes_width, axes_height = width - left - right, height - bottom - top
        axes = _create_figure(width, height).add_axes(
            (left / width, bottom / height, axes_width / width, axes_height / height)
        )
        # Ticks are slow to draw, and explicit label positions skip a second measurement of each.
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_label_coords(0.5, -0.26 / axes_height)
        axes.yaxis.set_label_coords(-0.47 / axes_width, 0.5)
        panel = Panel(axes, left - 0.05, top, width - 0.05)
    elif isinstance(ax, Axes):
        reserved = np.maximum(np.subtract((left, bottom, right, top), _DEFAULT_MARGINS), 0).reshape(2, 2)
        panel = Panel(ax, reserved[0, 0], top, ax.bbox.width / ax.figure.dpi)
        if reserved.any():
            ax.set_axes_locator(partial(_locate_inside, reserved))
    else:
        raise TypeError(f"ax must be one matplotlib Axes or None; got {type(ax).__name__}.")
    if title:
        text = panel.axes.set_title(
            title, loc="center", y=1, ha="left", size=8.5, color=TEXT_COLOR, parse_math=False, usetex=False
        )
        offset = ScaledTranslation(-panel.left, top - 0.15, panel.axes.figure.dpi_scale_trans)
        text.set(position=(0, 1), transform=panel.axes.transAxes + offset)
    return panel
