"""Progress bars and status messages. The library is silent unless a caller enables them with `shown`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

# A step that ends sooner shows no progress bar, which would only flicker.
_DISPLAY_DELAY_SECONDS = 1
# tqdm's default refresh interval.
_TERMINAL_REFRESH_SECONDS = 0.1
# Each refresh appends to a log file instead of overwriting a line, so refreshes are infrequent.
_LOG_REFRESH_SECONDS = 5.0

_IS_ENABLED = ContextVar("progress_enabled", default=False)


@contextmanager
def shown(enabled: bool = True) -> Iterator[None]:
    """Enable or disable progress output on standard error inside a ``with`` block.

    Parameters
    ----------
    enabled : bool, default=True
        Whether to show progress bars and status messages. The previous setting is restored on exit.
    """
    token = _IS_ENABLED.set(enabled)
    try:
        yield
    finally:
        _IS_ENABLED.reset(token)


def create_progress_bar(label: str, total: int) -> Any:
    """Create a progress bar on standard error, which appears after a delay of one second.

    Parameters
    ----------
    label : str
        Text in front of the bar.
    total : int
        Number of steps.

    Returns
    -------
    tqdm.tqdm
        The progress bar, which is disabled outside a `shown` block.
    """
    return tqdm(
        desc=label,
        total=total,
        disable=not _IS_ENABLED.get(),
        delay=_DISPLAY_DELAY_SECONDS,
        leave=False,
        mininterval=_TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else _LOG_REFRESH_SECONDS,
    )


def log_message(message: str) -> None:
    """Write a status message to standard error if progress output is enabled.

    Parameters
    ----------
    message : str
        One line of text, without a line terminator.
    """
    if _IS_ENABLED.get():
        tqdm.write(message, file=sys.stderr)
