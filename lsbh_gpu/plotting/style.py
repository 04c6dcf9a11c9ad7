"""The style of all figures, independent of the user's matplotlib settings.

A plotting function is decorated with `apply_style`, starts with `create_panel`, and passes the user's names
through `format_label`.
"""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

TEXT_COLOR = "#1f2933"
SECONDARY_COLOR = "#66727f"
LIGHT_COLOR = "#c3cad2"
# Distinguishable with color vision deficiency. The first six are from the Okabe-Ito palette.
PALETTE = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c6d31")
# Further colors for many subgroups. Every figure also numbers its subgroups, so color is never the only cue.
_SUBGROUP_PALETTE = (
    *PALETTE,
    *(to_hex(mpl.colormaps["tab20"](index)) for index in (6, 16, 18, 9, 5, 3, 10, 7, 12, 4)),
    *(to_hex(mpl.colormaps["tab20b"](index)) for index in (0, 10, 12, 6, 18, 4, 2, 14, 16, 7, 3, 11)),
)

# The size in inches of a figure that takes one column of the page.
FIGURE_WIDTH = 4.4
FIGURE_HEIGHT = 3.1
# The inches to allow for each unit of `estimate_text_width` at the font size below.
CHARACTER_WIDTH = 0.072
# The inches that a colorbar needs with its limits and its label.
COLORBAR_MARGIN = 0.62

_RC_PARAMS: dict[Any, Any] = {
    **{name: value for name, value in dict.items(mpl.rcParamsDefault) if name != "backend"},
    "axes.edgecolor": SECONDARY_COLOR,
    "axes.formatter.limits": (-2, 4),
    "axes.labelcolor": TEXT_COLOR,
    "axes.linewidth": 0.7,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    # An explicit position skips matplotlib's automatic title placement.
    "axes.titley": 1.0,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "font.size": 8.5,
    "legend.borderaxespad": 0.2,
    "legend.borderpad": 0.0,
    "legend.columnspacing": 1.2,
    "legend.frameon": False,
    "legend.handlelength": 1.2,
    "legend.handletextpad": 0.4,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    # Text is not converted to paths, so the viewer's fonts render any script and an editor can change it.
    "svg.fonttype": "none",
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "xtick.color": SECONDARY_COLOR,
    "ytick.color": SECONDARY_COLOR,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
}

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@contextmanager
def _use_rc_params() -> Iterator[None]:
    """Set this module's matplotlib settings for the duration of the context."""
    with mpl.rc_context(_RC_PARAMS):
        yield


def apply_style(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Wrap `function` so that it runs under this module's matplotlib settings."""
    return _use_rc_params()(function)


class StyledFigure(Figure):
    """A matplotlib figure that keeps its style when it is saved, and is displayed as SVG in a notebook."""

    @apply_style
    def savefig(self, fname: Any, **options: Any) -> None:
        """Save the figure, with the arguments of `matplotlib.figure.Figure.savefig`."""
        super().savefig(fname, **options)

    @apply_style
    def render_svg(self, name: str = "plot") -> str:
        """Render the figure as a deterministic ``<svg>`` element.

        Parameters
        ----------
        name : str, default="plot"
            The salt of the element ids. Figures on one page need different names.

        Returns
        -------
        str
        """
        buffer = io.StringIO()
        with mpl.rc_context({"svg.hashsalt": name}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            super().savefig(buffer, format="svg", metadata=metadata)
        document = buffer.getvalue()
        return document[document.index("<svg") :]

    def _repr_svg_(self) -> str:
        """Render the figure for IPython."""
        return self.render_svg()


def get_palette_color(index: int) -> str:
    """Return the color of the subgroup or cluster `index`. The palette repeats after 30 colors."""
    return _SUBGROUP_PALETTE[index % len(_SUBGROUP_PALETTE)]
