"""Validate right-censored survival times and event indicators, as clinical tables write them."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.sample_arguments import align_to_samples
from lsbh_gpu.estimators.validation.text_values import format_cell, parse_number

_EVENT_PATTERN = re.compile(
    r"true|t|yes|y|event|dead|died|death|deceased|expired|uncensored|dod"
    r"|(dead|died) (of|from|with) (disease|tumou?r|cancer)"
    r"|relapsed?|recurred|recurrence|progressed|progression|recurred progressed|metastasis"
)
_CENSORED_PATTERN = re.compile(
    r"false|f|no|n|censor(ed)?|alive|living|lost to follow ?up|(disease|event|progression|relapse) ?free"
    r"|(no|non) ?(event|relapse|recurrence|progression|metastasis)"
)
# cBioPortal writes the indicator before the word: 1:DECEASED, 0:ALIVE OR DEAD TUMOR FREE.
_PREFIXED_CODE_PATTERN = re.compile(r"([01])\s*[:=]\s*(\D.*)")
# Column names, in lowercase words, by which 1 may mark the samples without an event. "censored = 1" and
# "survival = 1" mean the opposite in different data sets. An endpoint's name before "event" is unambiguous.
_CENSORING_NAME_PATTERN = re.compile(
    r"(?<!un)cens(or|\b)|\b(is)?(cnsr|cen|alive|living|lived?|lives|ned|remission|cured)\b"
    r"|surviv(e|ing|or)|\bsurv(ival)?\b(?!.*(event|stat|ind|death|dead|died))"
    r"|free(?! ?surv|.*event)|\b(no|non|not|never|without) ?"
    r"(event|relaps|recur|progress|metasta|dea[dt]|died|deceased|disease|evidence)"
)
_INDICATOR_TEXTS = {"0", "1", "true", "false", "t", "f", "yes", "no", "y", "n"}


def _parse_event_word(text: str) -> float | None:
    """Parse a word as 1 for an event or 0 for censoring; None if it is neither."""
    word = re.sub(r"[\s_/-]+", " ", text.casefold())
    return 1.0 if _EVENT_PATTERN.fullmatch(word) else 0.0 if _CENSORED_PATTERN.fullmatch(word) else None


def _parse_event(text: str) -> float | None:
    """Parse a cell as 1 for an event, 0 for censoring or NaN if it is missing; None otherwise."""
    if match := _PREFIXED_CODE_PATTERN.fullmatch(text):
        return float(match[1]) if _parse_event_word(match[2]) in (None, float(match[1])) else None
    number = parse_number(text)
    if number is None:
        return _parse_event_word(text)
    # "None" can mean that there was no event as well as no record.
    return number if number in (0, 1) or (math.isnan(number) and text.casefold() != "none") else None


def _parse_cells(
    cells: HostArray, parse_text: Callable[[str], float | None]
) -> tuple[HostArray, dict[str, float | None]]:
    """Parse `cells` (n,). Returns floats (n,), NaN if missing or invalid, and the result for each text."""
    codes, unique_cells = pd.factorize(cells)
    texts = [format_cell(cell) for cell in unique_cells]
    results = {text: parse_text(text) for text in texts}
    return np.array([*map(results.get, texts), None], float)[codes], results


def _parse_events(cells: HostArray, name: str, column_name: str) -> HostArray:
    """Parse the event indicators `cells` (n,) of the argument `name` as 1, 0 or NaN."""
    events, results = _parse_cells(cells, _parse_event)
    if None in results.values():
        texts = sorted(results, key=lambda text: results[text] is not None)
        advice = (
            "The codes 1 and 2 are ambiguous: R's survival package reads 2 as the event, and many registries "
            "use 1. "
            if {"1", "2"} <= set(results)
            else ""
        )
        raise ValueError(
            f"{name} must tell events from censored samples, with codes such as 1/0, True/False, Dead/Alive "
            f"or 1:DECEASED/0:LIVING; got {format_name_list(texts)}. {advice}Recode it as 1 for an event and "
            "0 for a censored sample."
        )
    name_words = re.sub(r"[^a-zA-Z]+|(?<=[a-z])(?=[A-Z])", " ", column_name).lower()
    if _CENSORING_NAME_PATTERN.search(name_words) and _INDICATOR_TEXTS & set(map(str.casefold, results)):
        raise ValueError(
            f"The event column {column_name!r} is ambiguous: by its name, 1 or True may mark the samples "
            "without an event. Recode it if so, with 1 for an event and 0 for a censored sample, and name it "
            "'event'."
        )
    return events


def _parse_times(cells: HostArray, name: str, samples: pd.Index) -> HostArray:
    """Parse the times `cells` (n,) of the argument `name` as non-negative floats or NaN."""
    if cells.dtype.kind in "iuf":
        times = cells.astype(float)
    elif pd.api.types.infer_dtype(cells[~pd.isna(cells)]) in ("timedelta", "timedelta64"):
        times = np.asarray(pd.to_timedelta(cells) / pd.Timedelta(days=1), float)
    else:
        times, results = _parse_cells(cells, parse_number)
        if None in results.values():
            invalid_texts = [text for text, number in results.items() if number is None]
            times, results = _parse_cells(cells, lambda text: parse_number(text, ","))
            if None in results.values() or any("." in text for text in results if text[-1:].isdigit()):
                raise ValueError(
                    f"{name} must hold durations, as numbers in one unit; got "
                    f"{format_name_list(invalid_texts, limit=3)}. Convert dates to the time since the start "
                    "of follow-up."
                )
    if (invalid_rows := np.flatnonzero((times < 0) | np.isinf(times))).size:
        raise ValueError(
            f"{name} must be finite and not negative; got {times[invalid_rows[0]]:g} for sample "
            f"{samples[invalid_rows[0]]}. Correct such values, or leave them missing."
        )
    return times


def parse_survival(
    time: Any, event: Any, samples: pd.Index, names: tuple[str, str] = ("time", "event")
) -> tuple[HostArray, HostArray]:
    """Parse right-censored survival data.

    Parameters
    ----------
    time : array-like of shape (n_samples,)
        Non-negative numbers, text that holds them, or time differences, which are converted to days.
    event : array-like of shape (n_samples,)
        Codes such as 1/0, True/False, yes/no, Dead/Alive, event/censored or 1:DECEASED/0:LIVING.
    samples : pandas.Index of shape (n_samples,)
        The sample ids, to which a series is aligned.
    names : tuple of (str, str), default=("time", "event")
        The names of the two arguments, for error messages.

    Returns
    -------
    times, events : float64 ndarrays of shape (n_samples,)
        An event is 1 and censoring is 0. Both are NaN where either is missing.

    Raises
    ------
    ValueError
        If a time is negative or not a number, an event code is unknown or ambiguous, or no sample has both.
    """
    if isinstance(time, np.ndarray) and time.dtype.kind in "mM":
        time = list(pd.Index(time))
    times = _parse_times(align_to_samples(names[0], time, samples, keep_numeric=True), names[0], samples)
    event_cells = align_to_samples(names[1], event, samples, keep_numeric=True)
    events = _parse_events(event_cells, names[1], str(getattr(event, "name", None) or names[1]))
    is_missing = np.isnan(times) | np.isnan(events)
    if is_missing.all():
        raise ValueError(f"At least one sample must have both {names[0]} and {names[1]}; got none.")
    return np.where(is_missing, np.nan, times), np.where(is_missing, np.nan, events)
