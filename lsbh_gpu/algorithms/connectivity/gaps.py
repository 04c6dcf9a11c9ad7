"""Gaps of any shape, from robust single linkage (Chaudhuri and Dasgupta 2010), with a p-value for each.

Where two components of the linkage merge at distance δ, every path between them passes a point with at most
k₀ neighbors within δ, or a jump of δ. The density of each component follows from its
distance r ≤ δ to the k-th neighbor. The log-likelihood ratio (LLR) compares the two Poisson rates as if the
points lay on a line. That is the least favorable case, since in more dimensions a smaller ball with as many
points means a still higher density.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.connectivity.graph import INDEX_MASK, NeighborGraph, decode_distances
from lsbh_gpu.algorithms.unimodality import MIN_SUBGROUP_SIZE
from lsbh_gpu.backends import BLOCK_SIZE, Array, HostArray, kernel
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, reduce_min, sync_group

# The values of k₀: an empty gap, a few stray points, and a thin background. A finer grid found no more.
_BRIDGE_COUNTS = np.array([0, 4, 16])
# The values of k: a geometric grid from the smallest subgroup to the largest count that the graph keeps.
_NEIGHBOR_COUNTS = np.array([4, 5, 6, 8, 10, 12, 16, 20, 25, 32, 40, 50, 64, 80, 100, 128, 160])
# From this k a component's density is that of its densest ball, and below it the geometric mean over its
# points. The densest ball of fewer points is mostly noise.
_MIN_PEAK_COUNT = 32
# In simulated samples of 20 to 1,200 points from a line, each tree's largest LLR had a 99% quantile of at
# most slope · log(m / (k₀ + 1)) + intercept. Any thickness lowers it.
_NULL_SLOPES, _NULL_INTERCEPTS = np.array([1.5, 2.35, 1.8]), np.array([1.8, 0.0, 1.5])
# The p-value at that quantile, which allows for the three trees.
_QUANTILE_P_VALUE = 0.025
# Exceeds every key, so it marks the points that are already in the tree.
_MAX_KEY = 2**31 - 1


class Gap(NamedTuple):
    """A partition of the points at a gap.

    Attributes
    ----------
    p_value : float
        It allows for the search over all gaps.
    mask : boolean ndarray of shape (m,)
        The points on one side.
    """

    p_value: float
    mask: HostArray


@kernel(threads_per_task=BLOCK_SIZE)
def _grow_spanning_tree_kernel(
    task_index: int, worker_index: int, keys: Array, core_keys: Array, links: Array, trees: Array
) -> None:
    """Run Prim's algorithm from point 0 on the maximum of a pair's key and its two `core_keys` (t, m).

    `trees` (t, 2, m) receives each point's parent, and the key of the edge to it. A value of `links` (t, m)
    has that key in its upper half and the pair's own key, which breaks ties, in its lower half. It must
    initially exceed every link. `core_keys` is overwritten.
    """
    cores, best_links, parents = core_keys[task_index], links[task_index], trees[task_index, 0]
    current = 0
    for _ in range(cores.size - 1):
        core, row = cores[current], keys[current]
        sync_group()
        if get_thread_rank() == 0:
            cores[current], best_links[current] = _MAX_KEY, _MAX_KEY << 32
        sync_group()
        shortest = _MAX_KEY << 32
        for point in range(get_thread_rank(), cores.size, get_group_size()):
            link = (max(row[point] | INDEX_MASK, core, cores[point]) << 32) | row[point]
            parents[point] = current if link < best_links[point] else parents[point]
            best_links[point] = min(link, best_links[point])
            shortest = min(shortest, best_links[point])
        shortest = reduce_min(shortest)
        current = shortest & INDEX_MASK
        if get_thread_rank() == 0:
            trees[task_index, 1, current] = shortest >> 32


def _compute_component_llr(
    log_radii: Array, neighbor_counts: Array, size: int, distance: float, bridge_count: int
) -> float:
    """Compute the LLR of a component of `size` points, with these merged `log_radii`, against a bridge."""
    # The bridge's ball has radius δ. An empty jump of δ is as long as a ball of half that radius.
    bridge_radius, max_llr = distance if bridge_count else distance / 2, 0.0
    for index in range(log_radii.size):
        count = neighbor_counts[index]
        is_peak = count >= _MIN_PEAK_COUNT
        radius = math.exp(log_radii[index] / (1 if is_peak else size))
        rate, sample_count = count / radius, count if is_peak else size
        if radius <= distance and rate * bridge_radius > bridge_count:
            pooled_rate = (sample_count + bridge_count) / (sample_count / rate + bridge_radius)
            llr = bridge_count * math.log(max(bridge_count, 1) / bridge_radius / pooled_rate)
            max_llr = max(max_llr, llr + sample_count * math.log(rate / pooled_rate))
    return max_llr


def _find_component(components: Array, point: int) -> int:
    """Find the representative of `point` in a union-find forest, where a root holds minus its size."""
    while components[point] >= 0:
        point = components[point]
    return point


@kernel(threads_per_task=1)
def _score_merges_kernel(
    task_index: int,
    worker_index: int,
    edge_orders: Array,
    trees: Array,
    distances: Array,
    bridge_counts: Array,
    neighbor_counts: Array,
    all_radii: Array,
    all_components: Array,
    llrs: Array,
) -> None:
    """Merge along the edges of one tree in ascending order, and store the lesser side's LLR of each.

    `all_radii` (t, m, n_neighbor_counts) has the logarithms of each point's neighbor distances, and
    `all_components` (t, m) is -1. Both are overwritten.
    """
    radii, components, count = all_radii[task_index], all_components[task_index], bridge_counts[task_index]
    for rank in range(components.size):
        point = edge_orders[task_index, rank]
        if point == 0:
            continue
        small = _find_component(components, point)
        large = _find_component(components, trees[task_index, 0, point])
        if components[small] < components[large]:
            small, large = large, small
        if -components[small] >= MIN_SUBGROUP_SIZE:
            distance = distances[task_index, point]
            llrs[task_index, point] = min(
                _compute_component_llr(radii[small], neighbor_counts, -components[small], distance, count),
                _compute_component_llr(radii[large], neighbor_counts, -components[large], distance, count),
            )
        components[large] += components[small]
        components[small] = large
        for index in range(neighbor_counts.size):
            first, second = radii[large, index], radii[small, index]
            radii[large, index] = (
                min(first, second) if neighbor_counts[index] >= _MIN_PEAK_COUNT else first + second
            )


def compute_merge_llrs(graph: NeighborGraph, bridge_counts: HostArray) -> tuple[Array, Array]:
    """Return the parents (t, m) of a spanning tree for each of `bridge_counts` (t,), and its edges' LLRs."""
    backend, xp, shape = graph.backend, graph.backend.xp, (len(bridge_counts), len(graph.keys))
    counts, neighbor_counts = map(
        backend.to_device, (bridge_counts, _NEIGHBOR_COUNTS[shape[1] > _NEIGHBOR_COUNTS])
    )
    core_keys = backend.to_device(graph.sorted_keys[:, counts].T | INDEX_MASK, np.int64)
    trees, llrs = xp.zeros((shape[0], 2, shape[1]), np.int64), xp.zeros(shape, np.float32)
    links = xp.full(shape, _MAX_KEY << 32, np.int64)
    backend.launch(_grow_spanning_tree_kernel, shape[0], graph.keys, core_keys, links, trees)
    radii = xp.log(decode_distances(backend, graph.sorted_keys[:, neighbor_counts]))
    backend.launch(
        _score_merges_kernel,
        shape[0],
        backend.to_device(xp.argsort(trees[:, 1], axis=1, kind="stable")),
        trees,
        decode_distances(backend, trees[:, 1].astype(np.int32)),
        counts,
        neighbor_counts,
        xp.stack([radii] * shape[0]),
        xp.full(shape, -1, np.int64),
        llrs,
    )
    return trees[:, 0].astype(np.int16), llrs


def grow_linkage_trees(graph: NeighborGraph) -> tuple[Array, Array]:
    """Grow a spanning tree for each bridge count that the number of points allows, without synchronizing.

    Parameters
    ----------
    graph : NeighborGraph
        Of at least ``2 * MIN_SUBGROUP_SIZE`` points.

    Returns
    -------
    parents, llrs : device arrays of shape (t, m)
        Each point's parent in each tree, and the LLR of the edge to it.
    """
    return compute_merge_llrs(graph, _BRIDGE_COUNTS[len(graph.keys) > 4 * _BRIDGE_COUNTS])


def _mark_descendants(parents: HostArray, point: int) -> HostArray:
    """Mark `point` and its descendants in the tree of `parents` (m,), by pointer doubling."""
    mask, ancestors = np.arange(len(parents)) == point, parents.astype(np.intp)
    for _ in range(len(parents).bit_length()):
        mask |= mask[ancestors]
        ancestors = ancestors[ancestors]
    return mask


def iterate_gaps(parents: HostArray, llrs: HostArray) -> Iterator[Gap]:
    """Yield the gaps whose p-value is below 1, in ascending order of it.

    Parameters
    ----------
    parents, llrs : ndarrays of shape (t, m)
        The results of `grow_linkage_trees`.

    Yields
    ------
    Gap
        One gap may appear once for each bridge count.
    """
    tree_count, point_count = parents.shape
    quantiles = _NULL_SLOPES * np.log(point_count / (_BRIDGE_COUNTS + 1)) + _NULL_INTERCEPTS
    log_p_values = np.where(llrs > 0, math.log(_QUANTILE_P_VALUE) + quantiles[:tree_count, None] - llrs, 0)
    tree_indices, points = np.nonzero(log_p_values < 0)
    for index in np.argsort(log_p_values[tree_indices, points], kind="stable"):
        tree_index, point = tree_indices[index], points[index]
        p_value = max(math.exp(log_p_values[tree_index, point]), np.finfo(float).tiny)
        yield Gap(p_value, _mark_descendants(parents[tree_index], point))
