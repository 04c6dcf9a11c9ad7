"""The bootstrap test of the number of modes (section 3.3, eq. 4-8). Its p-values are not calibrated."""

from functools import partial
from typing import Any

import numpy as np

from lsbh_gpu.algorithms.prim import count_boxes
from lsbh_gpu.algorithms.prim.covering import CoveringOptions
from lsbh_gpu.algorithms.prim.grid import HyperparameterGrid, build_hyperparameter_grid
from lsbh_gpu.algorithms.prim.launch import compute_coverings, map_resample_batches
from lsbh_gpu.algorithms.prim.resamples import (
    PresortedData,
    build_sorted_resamples,
    draw_bootstrap_rows,
    estimate_resample_bytes,
    presort_data,
)
from lsbh_gpu.backends import Array, Backend, HostArray
from lsbh_gpu.model.results import ModeTestResult

MAX_MODES = 8
"""The largest number of modes that is tested. Stopping there saves most of the cost of small supports."""


def _count_grid_points(xp: Any, counts: Array) -> Array:
    """Count the points of each grid of `counts` (..., A, B) that give 1, 2, ... `MAX_MODES` boxes."""
    return xp.stack([(counts == modes).sum(axis=(-2, -1)) for modes in range(1, MAX_MODES + 1)], axis=-1)


def _count_resampled_grid_points(
    backend: Backend, batch: range, data: PresortedData, grid: HyperparameterGrid, *, paste: bool, seed: int
) -> tuple[Array]:
    """Apply `_count_grid_points` to each of the resamples `batch`."""
    n = len(data.quantized_response)
    resamples = build_sorted_resamples(backend, data, draw_bootstrap_rows(backend, n, batch, seed=seed))
    options = CoveringOptions(paste, False, n + 1, MAX_MODES + 1)
    counts = compute_coverings(backend, resamples, grid, options)[2]
    # A resample that drew one class only has a constant response, which is one mode however PRIM tiles it.
    is_constant = (resamples.response_sum == 0) | (resamples.response_sum == n)
    return (_count_grid_points(backend.xp, backend.xp.where(is_constant[:, :, None], 1, counts)),)


def run_mode_test(
    backend: Backend,
    scores: Array,
    response: HostArray,
    peel_fractions: HostArray,
    min_supports: HostArray,
    *,
    paste: bool,
    n_resamples: int,
    seed: int,
) -> ModeTestResult:
    """Test each number of modes of a `response` (n,) of zeros and ones over its `scores` (n, q).

    The statistic is the fraction of the grid that gives that many boxes. The p-value is eq. 7 over ordinary
    bootstrap resamples, with one added to the numerator and the denominator so that it is never zero.
    """
    counts = count_boxes(
        backend, scores, response, peel_fractions, min_supports, paste=paste, max_count=MAX_MODES + 1
    )
    data = presort_data(backend, scores, response)
    (null_counts,) = map_resample_batches(
        backend,
        partial(_count_resampled_grid_points, paste=paste, seed=seed),
        n_resamples,
        data,
        build_hyperparameter_grid(backend, len(scores), peel_fractions, min_supports),
        item_bytes=estimate_resample_bytes(data) + 16 * counts.size,
        label="Counting modes",
    )
    observed = _count_grid_points(np, counts)
    p_values = np.where(observed > 0, ((null_counts > observed).sum(axis=0) + 1) / (n_resamples + 1), np.nan)
    return ModeTestResult(counts, observed / counts.size, null_counts / counts.size, p_values)


def select_mode_count(p_values: HostArray, rule: str, significance: float) -> int:
    """Apply eq. 8 to the `p_values` of 1, 2, ... modes, which are NaN where no grid point gives that many.

    "liberal" is rule 1, the largest p-value. "conservative" is rule 2, the first above `significance`, and
    falls back on rule 1 if there is none.
    """
    is_accepted = p_values > significance
    return 1 + int(
        np.argmax(is_accepted if rule == "conservative" and is_accepted.any() else np.nan_to_num(p_values))
    )
