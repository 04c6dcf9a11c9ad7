"""Detection of dates and of ids issued in blocks, which would create subgroups if they were features."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lsbh_gpu.io.layout.roles_by_content import MIN_PATTERN_LENGTH

# A judgment: among evenly dense ids, a step of this many median steps does not occur by chance.
MIN_BLOCK_GAP_RATIO = 30
# A judgment: the tail of a skewed measurement forms blocks of one or two values, and a study site more.
MIN_BLOCK_SIZE = 5
# A judgment: blocks of ids cover little of their range, unlike the modes of nearly all measurements.
MIN_GAP_FRACTION = 0.8
# A judgment: ids are about equally dense in each block, whereas measurement error grows with the level.
MAX_BLOCK_STEP_RATIO = 5


def is_date(values: NDArray[Any]) -> bool:
    """Return whether `values`, of shape (n_rows,), are valid YYYYMMDD dates from 1900 to 2099, or NaN."""
    values = values[~np.isnan(values)]
    if len(values) < MIN_PATTERN_LENGTH or values.min() < 19e6 or values.max() >= 21e6 or np.any(values % 1):
        return False
    texts = np.unique(values).astype(int).astype(str)
    return bool(pd.to_datetime(texts, format="%Y%m%d", errors="coerce").notna().all())


def has_id_blocks(values: NDArray[Any]) -> bool:
    """Return whether `values`, of shape (n_rows,), are distinct integers in dense, distant blocks."""
    values = values[np.isfinite(values)]
    if np.any(values % 1) or np.any(values < 0):
        return False
    unique, counts = np.unique(values, return_counts=True)
    # Subject ids repeat equally often, unlike the values of an integer measurement.
    if len(unique) < MIN_PATTERN_LENGTH or np.mean(counts == np.median(counts)) < 0.9:
        return False
    steps = np.diff(unique)
    is_gap = steps > MIN_BLOCK_GAP_RATIO * np.median(steps)
    blocks = [block for block in np.split(unique, np.flatnonzero(is_gap) + 1) if len(block) >= MIN_BLOCK_SIZE]
    if len(blocks) < 2 or sum(map(len, blocks)) < 0.9 * len(unique):
        return False
    block_steps = [np.diff(block).mean() for block in blocks]
    is_equally_dense = max(block_steps) <= MAX_BLOCK_STEP_RATIO * min(block_steps)
    return bool(is_equally_dense and steps[is_gap].sum() >= MIN_GAP_FRACTION * steps.sum())


def format_ambiguous_id_error(file_name: str, column_name: str, pattern: str) -> str:
    """Format the error message for a column whose values, described by `pattern`, may be ids."""
    return (
        f"{file_name}: {column_name!r} holds {pattern}, so it may be an id or a measurement. Add "
        f"--annotation-column {column_name!r} if it is an id, or --keep-column {column_name!r} if it is a "
        "feature."
    )
