"""The text in figures: shortened names, titles, p-values and node statuses."""

import math
import re
import unicodedata
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, TypeAlias

import pandas as pd

from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.model.results import NodeStatus, PartitionNode

Symbols: TypeAlias = "Mapping[str, Any] | pd.Series | None"
"""Gene symbols by feature name."""

# The characters that fit across a figure of the default width.
_MAX_TITLE_WIDTH = 62
# Leaves three characters at each end of a name, however long the rest of the title is.
_MIN_TITLE_NAME_WIDTH = 8
# Near the smallest normal float64, so that a p-value that underflowed is not displayed as zero.
_MIN_DISPLAYED_P_VALUE = 1e-300

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_RIGHT_TO_LEFT_RUN_END = re.compile(r"([\u0590-\u08ff]\S*+)(?= [^\u0590-\u08ff])")


def _estimate_character_width(character: str) -> float:
    """Estimate the width of `character` relative to a lowercase Latin letter."""
    if unicodedata.east_asian_width(character) in "WF":
        return 1.7
    return 1.4 if character in "MWmw@%" else 1.15 if character.isupper() else 1.0


def estimate_text_width(text: str) -> int:
    """Estimate the width of `text` in lowercase Latin letters."""
    return round(sum(map(_estimate_character_width, text)))


def insert_bidi_marks(text: str) -> str:
    """Insert a left-to-right mark after Arabic or Hebrew words, which would mirror a following "<= 2".

    Parameters
    ----------
    text : str
        Text that may contain the user's names.

    Returns
    -------
    str
    """
    return _RIGHT_TO_LEFT_RUN_END.sub("\\1\u200e", text)


def format_label(name: Any, max_width: int = 24) -> str:
    """Format `name` on one line, with an ellipsis in the middle if it is wider than `max_width` letters."""
    text = insert_bidi_marks(_UNPRINTABLE.sub(" ", str(name)))
    if estimate_text_width(text) <= max_width:
        return text
    prefix_length, suffix_length = (
        sum(
            width <= (max_width - 1.5) / 2 for width in accumulate(map(_estimate_character_width, characters))
        )
        for characters in (text, text[::-1])
    )
    return f"{text[:prefix_length]}…{text[len(text) - suffix_length :]}"


def get_symbol(name: str, symbols: Symbols) -> str:
    """Return the symbol of the feature `name`, or "" if `symbols` has no other text for it."""
    symbol = None if symbols is None else symbols.get(name)
    return symbol.strip() if isinstance(symbol, str) and symbol != name else ""


def format_feature_name(name: str, symbols: Symbols) -> str:
    """Format a feature as "symbol (name)", or as its `name` if it has no symbol."""
    return f"{symbol} ({name})" if (symbol := get_symbol(name, symbols)) else name


def format_title(name: str, description: str) -> str:
    """Format a figure's title as "name: description".

    Parameters
    ----------
    name : str
        Shortened so that the title fits the figure.
    description : str
        Never shortened.

    Returns
    -------
    str
    """
    max_width = max(_MIN_TITLE_NAME_WIDTH, _MAX_TITLE_WIDTH - len(description))
    return f"{format_label(name, max_width)}: {description}"


def format_p_value(p_value: float) -> str:
    """Format a p-value with two significant digits, and never as zero.

    Parameters
    ----------
    p_value : float
        NaN gives a dash.

    Returns
    -------
    str
    """
    return "–" if math.isnan(p_value) else f"{max(p_value, _MIN_DISPLAYED_P_VALUE):.2g}"


def format_significance(node: PartitionNode) -> str:
    """Format the p-value that determines a node's status.

    Parameters
    ----------
    node : PartitionNode
        A node that was tested.

    Returns
    -------
    str
        The adjusted p-value, or the unadjusted one marked as not calibrated.
    """
    if node.calibrated:
        return f"adjusted p = {format_p_value(node.adjusted_p_value)}"
    return f"p = {format_p_value(node.p_value)}, not calibrated"


def format_status_label(node: PartitionNode) -> str:
    """Format a node's status for the title of a figure, which may be shown without its page.

    Parameters
    ----------
    node : PartitionNode
        Any node of a fitted model.

    Returns
    -------
    str
    """
    prefix = "not significant, " * (not node.is_significant)
    if node.status == NodeStatus.CONTINUUM or math.isnan(node.p_value):
        return f"{prefix * node.has_children}{node.status}"
    return f"{prefix}{'not split, ' * (node.status == NodeStatus.PRUNED)}{format_significance(node)}"


def format_node_name(model: LSBH, node: PartitionNode) -> str:
    """Format a node's name for display.

    Parameters
    ----------
    model : LSBH
        A fitted model.
    node : PartitionNode
        One of ``model.parts_``.

    Returns
    -------
    str
        "all samples" for the root of a model without classes, and otherwise ``node.name``.
    """
    return "all samples" if model.rules_.classes is None and node.name == "all" else node.name
