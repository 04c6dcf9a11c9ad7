"""Sphinx configuration. The source directory is the repository root, so links also work on GitHub."""

import sys
from pathlib import Path

from sphinx.application import Sphinx

sys.path.insert(0, str(Path(__file__).parents[1]))

project = "lsbh_gpu"
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
root_doc = "README"
include_patterns = ["*.md", "docs", "docs/*.md"]
# Docstrings put code in single backticks, as Markdown does.
default_role = "code"
# Generate GitHub's anchors for all heading levels.
myst_heading_anchors = 6

# scikit-learn generates the excluded methods, whose docstrings link to its own manual.
autodoc_default_options = {
    "members": True,
    "exclude-members": "set_fit_request, set_predict_request, set_score_request",
}
autodoc_member_order = "bysource"
# The numpydoc sections give the types.
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = project
html_show_copyright = False

# Sphinx warns about a page that is missing here.
NAVIGATION = {
    "Usage": [
        "docs/example",
        "docs/input-files",
        "docs/output-files",
        "docs/report",
        "docs/plotting",
        "docs/markers",
        "docs/survival",
        "docs/covariates",
        "docs/replication",
        "docs/clusters",
        "docs/scanpy",
        "docs/gpu",
    ],
    "Methods": [
        "docs/method",
        "docs/preprocessing",
        "docs/paper-method",
        "docs/continuous",
        "docs/screening",
        "docs/prim",
        "docs/sparse-pca",
    ],
    "Reference": ["docs/api", "docs/reference", "docs/benchmarks", "docs/speed"],
    "Project": ["CONTRIBUTING", "CHANGELOG"],
}


def append_navigation(app: Sphinx, page_name: str, source: list[str]) -> None:
    """Append the `NAVIGATION` directives to the README at build time, since GitHub cannot render them."""
    if page_name == root_doc:
        for caption, pages in NAVIGATION.items():
            source[0] += "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```\n"])


def setup(app: Sphinx) -> None:
    """Register the hooks. Sphinx fixes this function's name."""
    app.connect("source-read", append_navigation)
