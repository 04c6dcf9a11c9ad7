"""Index selection that needs no synchronization, because the size of the result is known on the host."""

from typing import Any

import numpy as np

from lsbh_gpu.backends.base import Array, Backend, HostArray


def upload_indices(backend: Backend, indices: Array) -> Array:
    """Return `indices` of -1 or more as int64 on the device. An upload uses the narrowest signed dtype."""
    if backend.name == "numpy" or not isinstance(indices, np.ndarray):
        return backend.to_device(indices, np.int64)
    return backend.to_device(indices, np.min_scalar_type(-1 - int(indices.max(initial=0)))).astype(np.int64)


def find_true_indices(xp: Any, mask: Array, count: int) -> Array:
    """Return ``flatnonzero(mask)``, given its length.

    Parameters
    ----------
    xp : module
        The array namespace of `mask`.
    mask : boolean array of shape (n,)
    count : int
        The number of true elements.

    Returns
    -------
    int64 array of shape (count,)
    """
    if xp is np:
        return np.flatnonzero(mask)
    return xp.searchsorted(mask.cumsum(), xp.arange(1, int(count) + 1))


def find_largest_indices(xp: Any, values: Array, count: int) -> Array:
    """Return the indices of the `count` largest values, in ascending order. Ties go to the lower index.

    Parameters
    ----------
    xp : module
        The array namespace of `values`.
    values : array of shape (n,)
        Without NaN.
    count : int
        At least 1. If it exceeds n, all indices are returned.

    Returns
    -------
    int64 array of shape (min(count, n),)
    """
    if count >= len(values):
        return xp.arange(len(values))
    threshold = xp.sort(values)[-count]
    is_larger, is_tied = values > threshold, values == threshold
    return find_true_indices(xp, is_larger | (is_tied & (is_tied.cumsum() <= count - is_larger.sum())), count)


def compute_sorted_quantile(ascending: Array, level: float) -> Array:
    """Return the `level` quantile along the first axis of sorted values, with linear interpolation."""
    index, fraction = divmod(level * (len(ascending) - 1), 1)
    lower, upper = ascending[int(index)], ascending[min(int(index) + 1, len(ascending) - 1)]
    return lower + fraction * (upper - lower)


def compute_centered_ranks(xp: Any, values: Array) -> Array:
    """Return the rank of each of the `values` (n,) minus the mean rank. Ties get their average rank."""
    ascending = xp.sort(values)
    return (
        xp.searchsorted(ascending, values) + xp.searchsorted(ascending, values, "right") - len(values)
    ) / 2


def partition_indices(xp: Any, indices: Array, mask: Array, true_count: int) -> tuple[Array, Array]:
    """Return the `indices` (n,) at which `mask` (n,) is true, given their number, and the others."""
    true_positions = find_true_indices(xp, mask, true_count)
    return indices[true_positions], indices[find_true_indices(xp, ~mask, len(indices) - true_count)]


def upload_masks(backend: Backend, masks: HostArray) -> Array:
    """Copy boolean `masks` (c, m) to the device, as one bit for each element."""
    packed, positions = backend.to_device(np.packbits(masks, 1, "little")), backend.xp.arange(masks.shape[1])
    return backend.to_device((packed[:, positions >> 3] >> (positions & 7)) & 1 == 1)
