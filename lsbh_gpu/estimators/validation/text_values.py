"""Parsing of one cell as text, a number, a missing value or a non-detect."""

import math
import re
from unicodedata import normalize

# Missing in values, labels and annotations. The bracketed codes are TCGA's, and '-- is the GDC's.
_MISSING_TEXTS = {
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "#nv", "#null!", "<na>", "nan", "null", ".", "?", "'--"),
    *("not available", "not applicable", "not reported", "[not available]", "[not applicable]"),
    *("[not evaluated]", "[not reported]", "[unknown]", "[discrepancy]", "[pending]"),
}
# Missing among numbers only: as labels, these can name a class.
_MISSING_NUMBER_TEXTS = _MISSING_TEXTS | {"none", "missing", "unknown", "-", "--", "---", "–", "—"}

# Groups of two digits are the Indian convention: 1,23,456.
_GROUPED_DIGITS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}(([\s'’]\d{3})+|(,\d{3})+|(,\d\d)+,\d{3})(\.\d+)?")
DECIMAL_SWAP_TABLE = str.maketrans(",.", ".,")
_NUMBER_LIKE_PATTERN = re.compile(
    r"[~≈$€£('*]?\s*[-+−]?[$€£]?\d[\d.,]*\s*[%*)€−-]?|#(DIV/0!|VALUE!|NUM!|REF!|NAME\?)"
)
_LIMIT_NAME = r"(l?lo[dq]|[mq]?dl|ql|(the )?(limit of )?(detection|quantification|range)( limit)?)"
_BELOW_LIMIT_PATTERN = re.compile(
    rf"n[./]?\s?[dq]\.?|n/f|b(l[dq]|[dq]l|l?lo[dq])|oor ?<|trace|(not|non|un)[ _-]?(detect|quantif)\w*"
    rf"|(<=?|≤|below)? ?{_LIMIT_NAME}|(<=?|≤)",
    re.IGNORECASE,
)
# Non-detects among measurements (n.n. is German), but by themselves the levels of a category.
_NEGATIVE_RESULT_PATTERN = re.compile(r"neg(\.|ative?)?|n\.\s?[nb]\.?", re.IGNORECASE)
# A qPCR reaction without a Ct value lies above the last cycle.
_ABOVE_LIMIT_PATTERN = re.compile(
    rf"undet(ermined|\.)?|no ?(c[tq]|amp\w*)|al[o]?q|oor ?>|overflow|ovrflw|saturated|(>=?|≥|above)? ?ulo?q"
    rf"|(>=?|≥|above) ?{_LIMIT_NAME}",
    re.IGNORECASE,
)
_STATED_LIMIT_PATTERN = re.compile(r"([<>]=?|[≤≥])\s*([-+−]?[\d.,]*\d([eE][-+]?\d+)?\s*%?)")


def format_cell(cell: object) -> str:
    """Format a cell as text.

    Parameters
    ----------
    cell : object
        Any scalar.

    Returns
    -------
    str
        Stripped and in Unicode NFC form. 3.0 is `3`, and NaN and None are empty.
    """
    if isinstance(cell, float):
        return "" if math.isnan(cell) else repr(float(cell)).removesuffix(".0")
    return "" if cell is None else normalize("NFC", str(cell)).strip()


def is_missing(text: str) -> bool:
    """Return whether a cell of a label or annotation denotes a missing value.

    Parameters
    ----------
    text : str
        The stripped cell, in any letter case.

    Returns
    -------
    bool
    """
    return text.casefold() in _MISSING_TEXTS


def parse_number(text: str, decimal: str = ".") -> float | None:
    """Parse a cell as a number.

    Parameters
    ----------
    text : str
        The stripped cell. `12%` is 0.12.
    decimal : {".", ","}, default="."
        The decimal mark. The other mark, a space or an apostrophe may separate thousands.

    Returns
    -------
    float or None
        NaN if the cell is missing, and None if it is non-numeric.
    """
    if text.casefold() in _MISSING_NUMBER_TEXTS:
        return math.nan
    if text[0].isalpha() and text[0] not in "iI":
        return None
    text = (text.translate(DECIMAL_SWAP_TABLE) if decimal == "," else text).replace("−", "-")
    text, exponent = (text[:-1].rstrip(), "e-2") if text.endswith("%") else (text, "")
    if _GROUPED_DIGITS_PATTERN.fullmatch(text):
        text = re.sub(r"[\s'’,]", "", text)
    try:
        # Python reads 1_2 as 12.
        return None if "_" in text else float(text + exponent)
    except ValueError:
        return None


def parse_non_detect(text: str, decimal: str = ".") -> tuple[bool, float] | None:
    """Parse a value outside the measurable range, such as `<0.1`, `ND` or `>ULOQ`.

    Parameters
    ----------
    text : str
        The stripped cell.
    decimal : {".", ","}, default="."
        The decimal mark.

    Returns
    -------
    tuple of (bool, float), or None
        Whether the value is above the limit, and the stated limit or NaN. None for any other text.
    """
    if match := _STATED_LIMIT_PATTERN.fullmatch(text):
        limit = parse_number(match[2], decimal)
        return None if limit is None else (text[0] in ">≥", limit)
    if _BELOW_LIMIT_PATTERN.fullmatch(text) or _NEGATIVE_RESULT_PATTERN.fullmatch(text):
        return False, math.nan
    return (True, math.nan) if _ABOVE_LIMIT_PATTERN.fullmatch(text) else None


def is_number_like(text: str) -> bool:
    """Return whether a non-numeric cell represents a measurement.

    Parameters
    ----------
    text : str
        The stripped cell.

    Returns
    -------
    bool
        True for cells such as `<0.5`, `ND`, `$12` and `#DIV/0!`.
    """
    if _NEGATIVE_RESULT_PATTERN.fullmatch(text):
        return False
    return bool(
        _NUMBER_LIKE_PATTERN.fullmatch(text)
        or _STATED_LIMIT_PATTERN.fullmatch(text)
        or parse_non_detect(text)
    )
