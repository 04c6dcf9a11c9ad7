"""Diffusion along the edges of a neighbor graph, for a batch of partitions."""

from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.connectivity.graph import INDEX_BITS, INDEX_MASK, NeighborGraph
from lsbh_gpu.backends import BLOCK_SIZE, Array, Backend, HostArray, Scratch, kernel
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, sync_group


class Edges(NamedTuple):
    """The edges of a graph in both directions, on the device, with a neighbor count for each of c partitions.

    Attributes
    ----------
    neighbors : array of shape (m, max_count)
    neighbor_counts : array of shape (c,)
    sources : array of shape (m * max_count,)
        The points that have each point as a neighbor, from its `source_starts` (m,) to `source_stops` (c, m).
    source_starts, source_stops : arrays
    """

    neighbors: Array
    neighbor_counts: Array
    sources: Array
    source_starts: Array
    source_stops: Array


@kernel(threads_per_task=BLOCK_SIZE)
def _diffuse_values_kernel(
    task_index: int,
    worker_index: int,
    neighbors: Array,
    neighbor_counts: Array,
    sources: Array,
    source_starts: Array,
    source_stops: Array,
    n_steps: int,
    is_fixed: Array,
    all_values: Array,
    workspace: Array,
) -> None:
    """Repeatedly average one row of `all_values` (c, m) over each point and its edges in either direction.

    Gathering incoming edges fixes the order of summation, which atomic additions would leave to the GPU.
    """
    values, means, count = all_values[task_index], workspace[worker_index], neighbor_counts[task_index]
    for _ in range(n_steps):
        sync_group()
        for point in range(get_thread_rank(), values.size, get_group_size()):
            total = values[point]
            if not is_fixed[task_index, point]:
                start, stop = source_starts[point], source_stops[task_index, point]
                for rank in range(count):
                    total += values[np.uint64(neighbors[point, rank])]
                for edge in range(start, stop):
                    total += values[np.uint64(sources[np.uint64(edge)])]
                total /= 1 + count + stop - start
            means[point] = total
        sync_group()
        for point in range(get_thread_rank(), values.size, get_group_size()):
            values[point] = means[point]


def index_edges(graph: NeighborGraph, neighbor_counts: HostArray) -> Edges:
    """Index the edges of `graph` for these `neighbor_counts` (c,), each of which is less than m."""
    xp, neighbors = graph.backend.xp, graph.get_neighbors(int(neighbor_counts.max()))
    counts = graph.backend.to_device(neighbor_counts, np.int64)
    point_count, max_count = neighbors.shape
    # An edge's key orders it by its target, its rank among its source's neighbors, and its source.
    keys = (neighbors * max_count + xp.arange(max_count, dtype=np.int32)) << INDEX_BITS
    keys = xp.sort((keys | xp.arange(point_count, dtype=np.int32)[:, None]).ravel())
    offsets = xp.arange(point_count) * max_count
    starts, stops = (
        xp.searchsorted(keys >> INDEX_BITS, item) for item in (offsets, offsets + counts[:, None])
    )
    return Edges(neighbors, counts, keys & INDEX_MASK, starts, stops)


def diffuse_masks(backend: Backend, edges: Edges, masks: Array, is_fixed: Array, n_steps: int) -> Array:
    """Diffuse the indicators `masks` (c, m) along `edges` for `n_steps`, except where `is_fixed` (c, m)."""
    values, scratch = masks.astype(np.float64), Scratch((masks.shape[1],), np.float64)
    backend.launch(_diffuse_values_kernel, len(masks), *edges, n_steps, is_fixed, values, scratch)
    return values
