"""The decision whether a point mass at a variable's minimum or maximum is censoring or an off state.

Censoring replaces a tail by one value, so the other values end abruptly at the limit, wherever the fill value
lies. An off state, as of a gene that half the samples do not express, is separated by a gap from values that
have a tail of their own. Only an off state is a mode.
"""

import math
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.density.normal import compute_normal_density, compute_normal_quantile
from lsbh_gpu.backends import Array, Backend, kernel

# The point mass and the other values each need the size of the smallest subgroup.
_MIN_STATE_SIZE = 5
# The gap must cover this fraction of the distance from the point mass to the mean of the other values. A
# judgment: the spacings below a ceiling on a log-normal tail are smaller, and a normal at 5 SD leaves more.
_MIN_GAP_FRACTION = 0.4
# The gap must be this many times the mean spacing of the distinct values, so it is not a rounding interval.
_MIN_GAP_STEPS = 3.0
# This fraction of the other values may lie inside the gap, as stray reads of an unexpressed gene do.
_MAX_STRAY_FRACTION = 0.1
# The distance from the mean of n censored normal values to their edge has a relative standard error of about
# 0.7 / sqrt(n). The first margin is 2.7 of those. The second allows for distributions that are not normal.
_EDGE_SAMPLING_MARGIN, _MIN_EDGE_MARGIN = 1.9, 0.23
# The outermost of n normal values lies inside the quantile at this count over n with probability 0.001.
_MIN_TAIL_COUNT = 7.0
# The distance from the edge to the decile, over that from the decile to the median, is 0.25 for a uniform.
# Twice that is a tail at any sample size, which allows for skewed values.
_SUFFICIENT_TAIL_RATIO = 0.5


class EndMasses(NamedTuple):
    """The runs of equal values at the minimum and the maximum of m variables, as arrays of shape (m, 2).

    Attributes
    ----------
    counts : array
        The number of values in the run; 0 for a constant variable.
    gaps : array
        The largest distance between consecutive values next to the run.
    off_radii : array
        The half-width over which an off state is spread; 0 for censoring.
    """

    counts: Array
    gaps: Array
    off_radii: Array


def count_present_values(sorted_values: Array) -> int:
    """Count the values before the NaNs at the end of `sorted_values`."""
    count = sorted_values.size
    while count and math.isnan(sorted_values[count - 1]):
        count -= 1
    return int(count)


def _compute_censored_edge_distance(fraction: float) -> float:
    """Compute (mean - limit) / SD of the normal values that remain if the lowest `fraction` is censored."""
    limit = compute_normal_quantile(fraction)
    mean = compute_normal_density(limit) / (1.0 - fraction)
    return (mean - limit) / math.sqrt(1.0 + limit * mean - mean * mean)


def _has_tail(values: Array, edge: int, step: int, count: int) -> bool:
    """Test that `count` sorted values, from index `edge` in direction `step`, do not end too abruptly."""
    decile, median = values[edge + step * (count // 10)], values[edge + step * (count // 2)]
    min_ratio = (
        compute_normal_quantile(min(_MIN_TAIL_COUNT / count, 0.5)) / compute_normal_quantile(0.1) - 1.0
    )
    return bool(abs(decile - values[edge]) >= min(min_ratio, _SUFFICIENT_TAIL_RATIO) * abs(median - decile))


@kernel(threads_per_task=1)
def _classify_end_masses_kernel(
    task_index: int, worker_index: int, sorted_samples: Array, fields: Array
) -> None:
    """Write the `fields` (3, m, 2) of `EndMasses` for one end of one row."""
    row, end = task_index // 2, task_index % 2
    values = sorted_samples[row]
    size = count_present_values(values)
    first, step, mass_count = end * (size - 1), 1 - 2 * end, 0
    while mass_count < size and values[first + step * mass_count] == values[first]:
        mass_count += 1
    other_count = size - mass_count
    if other_count == 0:
        return
    edge, gap = first + step * mass_count, 0.0
    for offset in range(1 + int(_MAX_STRAY_FRACTION * other_count)):
        gap = max(gap, abs(values[edge + step * offset] - values[edge + step * (offset - 1)]))
    fields[0, row, end], fields[1, row, end] = mass_count, gap
    if min(mass_count, other_count) < _MIN_STATE_SIZE:
        return
    total, square_total, distance, step_count = 0.0, 0.0, 0.0, 0
    for offset in range(other_count):
        previous_distance, distance = distance, abs(values[edge + step * offset] - values[edge])
        total, square_total = total + distance, square_total + distance * distance
        step_count += int(distance > previous_distance)
    mean = total / other_count
    std = math.sqrt(max(square_total / other_count - mean * mean, 0.0))
    has_gap = (
        gap >= _MIN_GAP_FRACTION * (mean + abs(values[edge] - values[first]))
        and gap * step_count > _MIN_GAP_STEPS * distance
    )
    margin = max(_EDGE_SAMPLING_MARGIN / math.sqrt(other_count), _MIN_EDGE_MARGIN)
    rejects_censoring = mean > std * (1.0 + margin) * _compute_censored_edge_distance(mass_count / size)
    if has_gap and rejects_censoring and _has_tail(values, edge, step, other_count):
        fields[2, row, end] = min(math.sqrt(3.0) * std, gap / 3.0)


def classify_end_masses(backend: Backend, sorted_samples: Array) -> EndMasses:
    """Measure the runs at both ends of each row, and decide which are off states.

    Parameters
    ----------
    backend : Backend
    sorted_samples : float64 array of shape (m, n)
        One variable per row, in ascending order with NaN last.

    Returns
    -------
    EndMasses
    """
    fields = backend.xp.zeros((len(EndMasses._fields), len(sorted_samples), 2), np.float64)
    backend.launch(_classify_end_masses_kernel, 2 * len(sorted_samples), sorted_samples, fields)
    return EndMasses(*fields)
