"""Gathering the centered block to which sparse PCA is fitted."""

from numpy import uint64

from lsbh_gpu.backends import WARP_SIZE, Array, kernel
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank
from lsbh_gpu.data.feature_matrix import FeatureMatrix


@kernel(threads_per_task=WARP_SIZE)
def _center_row(task_index: int, worker_index: int, block: Array, means: Array, scales: Array) -> None:
    """Center and scale one row of `block` in place, and replace its missing values by zero."""
    row = block[task_index]
    for column in range(get_thread_rank(), row.size, get_group_size()):
        value = (row[uint64(column)] - means[uint64(column)]) / scales[uint64(column)]
        row[uint64(column)] = value if value == value else 0.0


def gather_centered_block(
    X: FeatureMatrix, rows: Array, features: Array, scales: Array, means: Array = None
) -> Array:
    """Gather ``(X[rows, features] - means) / scales``, with zero for a missing value.

    Parameters
    ----------
    X : FeatureMatrix
    rows : array of shape (n,)
    features : array of shape (m,)
    scales : device array of shape (m,)
    means : device array of shape (m,), default=None
        The block's column means, if they are known.

    Returns
    -------
    device array of shape (n, m)
    """
    block = X.gather_block(rows, features)
    if means is None:
        means = FeatureMatrix(X.backend, block).compute_moments().means[0]
    X.backend.launch(_center_row, len(block), block, means, scales)
    return block
