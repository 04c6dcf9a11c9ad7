"""Events that an algorithm reports to its caller, which words them for the user."""

from enum import Enum, auto
from typing import Any, NamedTuple


class NoticeKind(Enum):
    """Something that was done to the data, or a limit of the result."""

    TRANSFORM_DETECTED = auto()
    TRANSFORM_REQUESTED = auto()
    COUNTS_RESTORED = auto()
    DUPLICATES_MERGED = auto()
    REPLICATES_AVERAGED = auto()
    FEATURES_STANDARDIZED = auto()
    SCREENING_EMPTY = auto()
    SCREENING_APPLIED = auto()
    OUTLIERS_EXCLUDED = auto()
    NOT_CALIBRATED = auto()
    CONSTANT_REGION = auto()
    PROJECTION_SUBSAMPLED = auto()
    TEST_SUBSAMPLED = auto()
    FEWER_BOXES_THAN_MODES = auto()
    PURE_REGIONS_SKIPPED = auto()
    TOO_SMALL_FOR_HOLDOUT = auto()
    SAMPLES_HELD_OUT = auto()


class Notice(NamedTuple):
    """One event.

    Attributes
    ----------
    kind : NoticeKind
    values : dict
        The numbers and names that describe it.
    """

    kind: NoticeKind
    values: dict[str, Any]
