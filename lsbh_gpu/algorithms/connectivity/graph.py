"""All pairwise distances of a subsample, and each point's nearest neighbors.

A distance is stored as a key: the bits of its float32 square, with the lowest replaced by the index of the
column. One integer sort then gives both distances and neighbors, and near ties go to the lower index.
"""

from typing import NamedTuple

import numpy as np

from lsbh_gpu.backends import WARP_SIZE, Array, Backend, kernel
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank

MAX_POINTS = 1200
"""The largest subsample: 40 points for each of 30 groups. Its keys take 6 MB."""
INDEX_BITS = 11
INDEX_MASK = 2**INDEX_BITS - 1
"""The bits of a key that hold the index. The other bits resolve a distance to about 1e-4 of itself."""
MAX_NEIGHBORS = 160
"""The largest neighbor count that is kept. A gap beside so many points is significant at any level in use."""
# The bits of the smallest normal float32. CuPy flushes a smaller number, such as a duplicate's key, to zero.
_MIN_NORMAL_KEY = 2**23


class NeighborGraph(NamedTuple):
    """The distances among m points, on the device.

    Attributes
    ----------
    backend : Backend
    keys : int32 array of shape (m, m)
    sorted_keys : int32 array of shape (m, min(m, MAX_NEIGHBORS + 1))
        The smallest keys of each row. The first is that of the point itself, or of a copy of it.
    """

    backend: Backend
    keys: Array
    sorted_keys: Array

    def get_neighbors(self, count: int) -> Array:
        """Return the indices (m, min(count, m - 1)) of each point's nearest neighbors."""
        return self.sorted_keys[:, 1 : count + 1] & INDEX_MASK


@kernel(threads_per_task=WARP_SIZE)
def _compute_squared_distances_kernel(
    task_index: int, worker_index: int, coordinates: Array, distances: Array
) -> None:
    """Compute one row of `distances` (m, m) from `coordinates` (q, m)."""
    row = distances[task_index]
    for column in range(get_thread_rank(), row.size, get_group_size()):
        row[column] = 0.0
    for axis in range(coordinates.shape[0]):
        values, origin = coordinates[axis], coordinates[axis, task_index]
        for column in range(get_thread_rank(), row.size, get_group_size()):
            difference = values[column] - origin
            row[column] += difference * difference


def decode_distances(backend: Backend, keys: Array) -> Array:
    """Return the positive float64 distances that int32 `keys` stand for."""
    bits = backend.to_device(backend.xp.maximum(keys | INDEX_MASK, np.int32(_MIN_NORMAL_KEY)))
    return backend.xp.sqrt(bits.view(np.float32).astype(np.float64))


def build_neighbor_graph(backend: Backend, points: Array) -> NeighborGraph:
    """Compute the distances among points, up to a common factor.

    Parameters
    ----------
    backend : Backend
    points : device array of shape (m, q)
        At most `MAX_POINTS`.

    Returns
    -------
    NeighborGraph
    """
    xp, offsets = backend.xp, points - points.mean(axis=0)
    offsets /= xp.maximum(abs(offsets).max(), np.finfo(float).tiny)
    distances = xp.empty((len(points), len(points)), np.float32)
    coordinates = backend.to_device(offsets.T, np.float32)
    backend.launch(_compute_squared_distances_kernel, len(points), coordinates, distances)
    keys = distances.view(np.int32)
    keys &= ~INDEX_MASK
    keys |= xp.arange(len(points), dtype=np.int32)
    return NeighborGraph(backend, keys, backend.to_device(xp.sort(keys, axis=1)[:, : MAX_NEIGHBORS + 1]))
