"""Spreading tied values over the intervals that they stand for, so that point masses do not create modes.

Each run of equal values is spread evenly over its rounding interval, which ends halfway to the adjacent
values. A run that is significantly longer than both adjacent runs is a heap. The excess counts of the heaps
are a sample that was rounded more coarsely, and are treated in the same way, with the heaps as its distinct
values. The excess of an isolated heap is a fill value, and becomes missing.
"""

import math

import numpy as np

from lsbh_gpu.algorithms.density.censoring import classify_end_masses, count_present_values
from lsbh_gpu.backends import Array, Backend, Scratch, kernel
from lsbh_gpu.backends.random_numbers import draw_uniform

# The z-score by which the count of a heap exceeds both adjacent counts. It is low, because a false heap only
# spreads a few values further. Five equal values among distinct ones reach it.
_MIN_HEAP_Z_SCORE = 1.5
# A heap with less than this fraction of the values needs this z-score. Rounded values have such runs by
# chance, and spreading them would move samples into the gaps between groups.
_MIN_HEAP_FRACTION, _MIN_SMALL_HEAP_Z_SCORE = 0.03, 3.0
# Fewer heaps define no coarser grid, and may be the modes of two rounded groups.
_MIN_HEAP_COUNT = 3
# The resolution of the data, and three coarser ones such as 5, 10 and 50.
_MAX_RESOLUTIONS = 4
# Rounding a smooth density gives adjacent values similar counts, so a larger ratio indicates a fill value.
_MAX_TIE_COUNT_RATIO = 3
# A distance to the next value that is this many times that on the other side is a gap, not a rounding step.
_MAX_INTERVAL_ASYMMETRY = 2.5
# The rows of the working array: each run's first index, and its count at this resolution and at the next.
_START, _COUNT, _EXCESS = range(3)


def _find_runs(values: Array, runs: Array) -> int:
    """Write the start and the count of each run of the sorted `values` to `runs`, and return their number."""
    run_count = 0
    for index in range(count_present_values(values)):
        if index == 0 or values[index] != values[index - 1]:
            runs[_START, run_count], runs[_COUNT, run_count] = index, 0
            run_count += 1
        runs[_COUNT, run_count - 1] += 1
    return run_count


def _find_heaps(runs: Array, run_count: int, resolution_index: int) -> bool:
    """Write the excess count of each run, and return whether the heaps form a coarser grid."""
    has_grid = resolution_index + 1 < _MAX_RESOLUTIONS
    value_count = runs[_START, run_count - 1] + runs[_COUNT, run_count - 1] if run_count else 0
    for _ in range(2):
        heap_count = 0
        for run in range(run_count):
            runs[_EXCESS, run] = 0
            # At the finest resolution, a long run at either end is censoring or an off state.
            if resolution_index or 0 < run < run_count - 1:
                left = runs[_COUNT, run - 1 if run else 1]
                right = runs[_COUNT, run + 1 if run < run_count - 1 else run - 1]
                count, adjacent_count = runs[_COUNT, run], max(left, right)
                is_small = resolution_index == 0 and count < _MIN_HEAP_FRACTION * value_count
                min_z_score = _MIN_SMALL_HEAP_Z_SCORE if is_small else _MIN_HEAP_Z_SCORE
                is_heap = count - adjacent_count > min_z_score * math.sqrt(count + adjacent_count)
                if is_heap and (has_grid or count > _MAX_TIE_COUNT_RATIO * adjacent_count):
                    # A fill value among distinct values keeps none, since that one would lie in a gap.
                    runs[_EXCESS, run] = count - (left + right) // 2 + int(not has_grid)
                    heap_count += 1
        if not has_grid or heap_count >= _MIN_HEAP_COUNT:
            break
        has_grid = False
    return has_grid


def _find_rounding_interval(values: Array, runs: Array, run_count: int, run: int) -> tuple[float, float]:
    """Return how far the rounding interval of a run extends below and above its value."""
    value = values[runs[_START, run]]
    below = value - values[runs[_START, max(run - 1, 0)]]
    above = values[runs[_START, min(run + 1, run_count - 1)]] - value
    if run == 0 or (above > 0.0 and below > _MAX_INTERVAL_ASYMMETRY * above):
        below = above
    elif run == run_count - 1 or above > _MAX_INTERVAL_ASYMMETRY * below:
        above = below
    return below / 2.0, above / 2.0


@kernel(threads_per_task=1)
def _spread_ties_kernel(
    task_index: int,
    worker_index: int,
    sorted_samples: Array,
    off_radii: Array,
    drop_censored: bool,
    seed: int,
    first_stream: int,
    workspace: Array,
    spread_samples: Array,
) -> None:
    """Spread the runs of one row of `sorted_samples`, filling each from its start, finest grid first."""
    values, output, runs = sorted_samples[task_index], spread_samples[task_index], workspace[worker_index]
    run_count = _find_runs(values, runs)
    for resolution_index in range(_MAX_RESOLUTIONS):
        has_grid = _find_heaps(runs, run_count, resolution_index)
        for run in range(run_count):
            start, count = runs[_START, run], runs[_COUNT, run] - runs[_EXCESS, run]
            below, above = _find_rounding_interval(values, runs, run_count, run)
            if resolution_index == 0 and run_count > 1 and (run == 0 or run == run_count - 1):
                radius = off_radii[task_index, min(run, 1)]
                if radius > 0.0:
                    below, above = radius, radius
                elif drop_censored:
                    adjacent_run = run - 1 if run else 1
                    count = min(count, runs[_COUNT, adjacent_run] - runs[_EXCESS, adjacent_run])
            for index in range(count):
                variate = draw_uniform(seed, first_stream + task_index, start + index)
                offset = (index + variate) / count * (below + above) - below if count > 1 else 0.0
                output[start + index] = values[start] + offset
        if not has_grid:
            break
        heap_count = 0
        for run in range(run_count):
            if runs[_EXCESS, run]:
                runs[_START, heap_count] = runs[_START, run] + runs[_COUNT, run] - runs[_EXCESS, run]
                runs[_COUNT, heap_count] = runs[_EXCESS, run]
                heap_count += 1
        run_count = heap_count


def spread_sorted_ties(
    backend: Backend,
    sorted_samples: Array,
    off_radii: Array,
    seed: int,
    first_stream: int = 0,
    *,
    drop_censored: bool,
) -> Array:
    """Spread the runs of equal values in sorted rows.

    Parameters
    ----------
    backend : Backend
    sorted_samples : float64 array of shape (m, n)
        One variable per row, in ascending order with NaN last.
    off_radii : array of shape (m, 2)
        See `EndMasses`.
    seed, first_stream : int
        See `jitter_ties`.
    drop_censored : bool
        Whether a censored run at either end is shortened to the count of the adjacent run.

    Returns
    -------
    array of shape (m, n)
        The replacement of each value; NaN where it is missing, dropped or a fill value.
    """
    spread_samples = backend.xp.full(sorted_samples.shape, math.nan)
    workspace = Scratch((3, sorted_samples.shape[1]), np.int64)
    arguments = sorted_samples, backend.to_device(off_radii), drop_censored, seed, first_stream
    backend.launch(_spread_ties_kernel, len(sorted_samples), *arguments, workspace, spread_samples)
    return spread_samples


def jitter_ties(backend: Backend, samples: Array, seed: int, first_stream: int = 0) -> Array:
    """Spread rounded and heaped values and off states, and drop censored values and fill values.

    Parameters
    ----------
    backend : Backend
        Backend that holds the data.
    samples : array of shape (m, n)
        One variable per row; NaN is a missing value.
    seed : int
        Seed of the jitter, which is stratified within each interval.
    first_stream : int, default=0
        Row i uses the random stream ``first_stream + i``.

    Returns
    -------
    array of shape (m, n)
        Each row in ascending order, padded at the end with NaN.
    """
    sorted_samples = backend.to_device(backend.xp.sort(samples, axis=1), float)
    off_radii = classify_end_masses(backend, sorted_samples).off_radii
    spread_samples = spread_sorted_ties(
        backend, sorted_samples, off_radii, seed, first_stream, drop_censored=True
    )
    return backend.to_device(backend.xp.sort(spread_samples, axis=1))
