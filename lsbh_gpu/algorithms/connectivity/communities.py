"""Partitions that cut few edges of a neighbor graph: proposed by agglomeration, and refined by diffusion."""

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from lsbh_gpu.algorithms.connectivity.diffusion import diffuse_masks, index_edges
from lsbh_gpu.algorithms.connectivity.graph import NeighborGraph
from lsbh_gpu.backends import Array, HostArray, to_host
from lsbh_gpu.backends.indexing import upload_masks

MIN_COMMUNITY_SIZE = 30
"""A smaller side has too little flux: a sparse branch of a simulated fork had none by chance."""

# The usual neighbor count of graph clustering, and the points for each neighbor where there are few.
_MAX_NEIGHBORS, _MIN_NEIGHBORS, _POINTS_PER_NEIGHBOR = 10, 3, 3
# Agglomeration starts from the Voronoi cells of this many points, which makes its cost negligible.
_MAX_CELLS = 300
# The candidates are the children of this many last merges, one for each group that a subsample can show.
_N_EXAMINED_MERGES = 30
# They are ranked by their cut over this power of their size, which is how the boundary of a ball grows in
# four dimensions, and this many are refined.
_SIZE_EXPONENT, _N_COMMUNITIES = 0.75, 4
# Refinement moves a boundary by a few neighbors in each round.
_N_REFINEMENT_ROUNDS, _N_REFINEMENT_STEPS = 4, 5


def _count_smaller_sides(masks: HostArray) -> HostArray:
    """Count the points (c,) on the smaller side of each of the `masks` (c, m)."""
    sizes = masks.sum(axis=1)
    return np.minimum(sizes, masks.shape[1] - sizes)


def _choose_neighbor_counts(sizes: HostArray) -> HostArray:
    """Choose a neighbor count that resolves a group of each of these `sizes`."""
    return np.clip(sizes // _POINTS_PER_NEIGHBOR, _MIN_NEIGHBORS, _MAX_NEIGHBORS)


def list_cell_edges(graph: NeighborGraph) -> Array:
    """Return each point's Voronoi cell, followed by those of its neighbors, as a device array (m, 1 + k)."""
    xp, point_count = graph.backend.xp, len(graph.keys)
    cells = graph.keys[:, :_MAX_CELLS].argmin(axis=1).astype(np.int16)
    cells[:_MAX_CELLS] = xp.arange(min(point_count, _MAX_CELLS), dtype=np.int16)  # even for a duplicate
    neighbors = graph.get_neighbors(int(_choose_neighbor_counts(np.array(point_count // 2))))
    return xp.concatenate([cells[:, None], cells[neighbors]], axis=1)


def propose_communities(cell_edges: HostArray) -> HostArray:
    """Find a few sets of points that few edges leave, by average linkage on the density of edges.

    Parameters
    ----------
    cell_edges : ndarray of shape (m, 1 + k)
        The result of `list_cell_edges`.

    Returns
    -------
    boolean ndarray of shape (c, m)
        The best first. There may be none.
    """
    cells = cell_edges[:, 0].astype(np.intp)
    sizes = np.bincount(cells)
    count = len(sizes)
    weights = np.bincount((cells[:, None] * count + cell_edges[:, 1:]).ravel(), minlength=count**2)
    weights = weights.reshape(count, count) + weights.reshape(count, count).T.astype(float)
    densities = weights / np.outer(sizes, sizes)
    merges = linkage(squareform(densities.max() - densities, checks=False), "average")[:, :2].astype(int)
    members = np.eye(2 * count - 1, count, dtype=bool)
    for index, (first, second) in enumerate(merges.tolist(), count):
        members[index] = members[first] | members[second]
    # The children of the last merge are one partition.
    members = members[merges[-_N_EXAMINED_MERGES:].ravel()[:-1]]
    masks, cuts = members[:, cells], ((members @ weights) * ~members).sum(axis=1)
    smaller_sizes = _count_smaller_sides(masks)
    order = np.argsort((cuts + cell_edges.shape[1]) / smaller_sizes**_SIZE_EXPONENT, kind="stable")
    return masks[order[smaller_sizes[order] >= MIN_COMMUNITY_SIZE][:_N_COMMUNITIES]]


def refine_partitions(graph: NeighborGraph, masks: HostArray) -> HostArray:
    """Move each partition toward a bottleneck, by alternating diffusion and thresholding.

    Parameters
    ----------
    graph : NeighborGraph
    masks : boolean ndarray of shape (c, m)

    Returns
    -------
    boolean ndarray of shape (c, m)
        A side may have become empty.
    """
    backend, edges = graph.backend, index_edges(graph, _choose_neighbor_counts(_count_smaller_sides(masks)))
    current, is_fixed = upload_masks(backend, masks), backend.xp.zeros(masks.shape, bool)
    for _ in range(_N_REFINEMENT_ROUNDS):
        # Single precision keeps the order of summation from deciding ties.
        current = (
            diffuse_masks(backend, edges, current, is_fixed, _N_REFINEMENT_STEPS).astype(np.float32) > 0.5
        )
    return to_host(current)
