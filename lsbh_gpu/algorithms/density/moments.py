"""The count, mean, standard deviation, kurtosis and range of each variable, excluding missing values."""

import math
from typing import NamedTuple

from lsbh_gpu.backends import WARP_SIZE, Array, Backend, kernel
from lsbh_gpu.backends.thread_groups import (
    get_group_size,
    get_thread_rank,
    reduce_max,
    reduce_min,
    reduce_sum,
)


class Moments(NamedTuple):
    """Summary statistics of m variables.

    Attributes
    ----------
    sample_sizes : float64 array of shape (m,)
        Numbers of values that are not NaN.
    means : array of shape (m,)
        Means.
    standard_deviations : array of shape (m,)
        With one delta degree of freedom; exactly zero for a constant or empty variable.
    kurtoses : array of shape (m,)
        Pearson's kurtosis, which is 3 for a normal distribution; zero for a constant or empty variable.
    minima, maxima : array of shape (m,)
        Extreme values.
    """

    sample_sizes: Array
    means: Array
    standard_deviations: Array
    kurtoses: Array
    minima: Array
    maxima: Array


@kernel(threads_per_task=WARP_SIZE, reorder_sums=True)
def _compute_moments_kernel(task_index: int, worker_index: int, samples: Array, out: Array) -> None:
    """Write the fields of `Moments` for one row of `samples` to one column of `out`, of shape (6, m)."""
    values = samples[task_index]
    size, total, minimum, maximum = 0, 0.0, math.inf, -math.inf
    for i in range(get_thread_rank(), values.size, get_group_size()):
        if not math.isnan(values[i]):
            size, total = size + 1, total + values[i]
            minimum, maximum = min(minimum, values[i]), max(maximum, values[i])
    size, minimum, maximum = reduce_sum(size), reduce_min(minimum), reduce_max(maximum)
    mean, value_range = reduce_sum(total) / max(size, 1), maximum - minimum
    # In units of the range, fourth powers neither overflow nor underflow.
    inverse_range = 1.0 / value_range if value_range > 0.0 else 0.0
    square_sum, fourth_power_sum = 0.0, 0.0
    for i in range(get_thread_rank(), values.size, get_group_size()):
        square = 0.0 if math.isnan(values[i]) else ((values[i] - mean) * inverse_range) ** 2
        square_sum, fourth_power_sum = square_sum + square, fourth_power_sum + square * square
    square_sum, fourth_power_sum = reduce_sum(square_sum), reduce_sum(fourth_power_sum)
    if get_thread_rank() == 0:
        out[0, task_index], out[1, task_index] = size, mean
        out[4, task_index], out[5, task_index] = minimum, maximum
        if value_range > 0.0:
            out[2, task_index] = value_range * math.sqrt(square_sum / (size - 1))
            out[3, task_index] = size * fourth_power_sum / square_sum**2


def compute_moments(backend: Backend, samples: Array) -> Moments:
    """Compute summary statistics of each row.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    samples : array of shape (m, n)
        One variable per row; NaN is excluded.

    Returns
    -------
    Moments
        Device arrays of shape (m,).
    """
    out = backend.xp.zeros((len(Moments._fields), len(samples)))
    backend.launch(_compute_moments_kernel, len(samples), backend.to_device(samples, float), out)
    return Moments(*out)


def count_valid_values(backend: Backend, samples: Array) -> Array:
    """Count the values that are not NaN in each row.

    Parameters
    ----------
    backend : Backend
        Backend that holds the array.
    samples : array of shape (m, n)
        One variable per row.

    Returns
    -------
    int64 array of shape (m,)
        Sample sizes.
    """
    return (~backend.xp.isnan(samples)).sum(axis=1)
