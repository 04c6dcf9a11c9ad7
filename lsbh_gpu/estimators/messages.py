"""Formatting of names and counts in notes and error messages."""

from collections.abc import Iterable

# Longer names, such as DNA sequences used as ids, would make a message unreadable.
MAX_NAME_LENGTH = 60


def format_name_list(names: Iterable[str], *, limit: int = 8) -> str:
    """Format names as a quoted list, such as `'a', 'b' and 12 more`.

    Parameters
    ----------
    names : iterable of str
        Each is truncated to `MAX_NAME_LENGTH` characters.
    limit : int, default=8
        The maximum number of names listed.

    Returns
    -------
    str
    """
    items = list(names)
    text = ", ".join(
        repr(name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 3] + "...")
        for name in items[:limit]
    )
    return text + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Format a count with its noun, such as `1 sample` or `2 samples`.

    Parameters
    ----------
    count : int
        The number of items.
    noun : str
        The singular form.
    plural : str, default=None
        The plural form. By default `noun` with `s` appended.

    Returns
    -------
    str
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
