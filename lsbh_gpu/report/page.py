"""Rendering of a self-contained HTML page without scripts, with a copy of each figure as an SVG file.

A page is a template that extends ``base.html``. All values are HTML-escaped.
"""

import re
from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lsbh_gpu import __version__
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.plotting import StyledFigure
from lsbh_gpu.report.formatting import format_value

# Matplotlib numbers the groups of every figure from one, but the ids of a page must be unique.
_GROUP_ID = re.compile(r'<g id="[^"]*"')
_FIGURE_LINK = re.compile(r'href="figures/([\w-]+\.svg)"')


@cache
def _get_environment() -> Environment:
    """Return the Jinja environment, in which an undefined variable raises."""
    environment = Environment(
        loader=PackageLoader("lsbh_gpu.report"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters.update(format_value=format_value, format_count=format_count)
    environment.globals.update(version=__version__)
    return environment


def _write_atomically(path: Path, text: str) -> None:
    """Write `text` to a temporary file, and rename it to `path`."""
    temporary_path = path.with_name(f".{path.name}.part")
    try:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_page(
    output_directory: str | PathLike[str], template: str, figures: Mapping[str, StyledFigure], **context: Any
) -> Path:
    """Write ``report.html`` and ``figures/NAME.svg``, and remove the figures of a page that is replaced.

    Nothing is written until the page and all figures are rendered.

    Parameters
    ----------
    output_directory : str or path-like
        Created if it does not exist.
    template : str
        A file in ``templates/``. ``{% call render_figure(NAME) %}caption{% endcall %}`` inserts a figure.
    figures : mapping of str to StyledFigure
        The names consist of ASCII letters, digits and dashes.
    **context
        The template's variables. ``base.html`` needs `title` and `notes`.

    Returns
    -------
    Path
        The path of the page.
    """
    svgs = {name: figure.render_svg(name) for name, figure in figures.items()}
    inline_svgs = {name: Markup(_GROUP_ID.sub("<g", svg)) for name, svg in svgs.items()}
    html = _get_environment().get_template(template).render(svgs=inline_svgs, **context)

    page_path, figure_directory = Path(output_directory, "report.html"), Path(output_directory, "figures")
    previous_html = page_path.read_text("utf-8", "replace") if page_path.is_file() else ""
    (figure_directory if svgs else page_path.parent).mkdir(parents=True, exist_ok=True)
    for name, svg in svgs.items():
        _write_atomically(figure_directory / f"{name}.svg", svg)
    _write_atomically(page_path, html)
    for file_name in _FIGURE_LINK.findall(previous_html):
        if Path(file_name).stem not in svgs:
            (figure_directory / file_name).unlink(missing_ok=True)
    return page_path
