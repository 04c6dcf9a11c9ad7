"""How narrow the connection between the two sides of a partition is, and whether chance explains that.

The flux through a cut is the number of pairs of mutual nearest neighbors that it separates. A continuum has
about the same flux through every cross-section, however it bends. Between two groups the flux is a small
fraction of that through either group. In any dimension the flux divided by the neighbor count varies like a
Poisson count, so square roots stabilize its variance.
"""

import math
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.connectivity.diffusion import Edges, diffuse_masks, index_edges
from lsbh_gpu.algorithms.connectivity.graph import NeighborGraph
from lsbh_gpu.backends import BLOCK_SIZE, Array, HostArray, copy_to_host, kernel
from lsbh_gpu.backends.indexing import upload_masks
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank

# The neighbor count is this fraction of the smaller side, within these limits. With 10 as the upper limit,
# the random gaps of simulated curves had as low a flux as real groups.
_NEIGHBOR_FRACTION, _MIN_NEIGHBORS, _MAX_NEIGHBORS = 2 / 3, 3, 20
# Diffusion orders a side by its distance from one point of the cut. It needs only to reach a group's center.
_N_ORDERING_STEPS = 6
# Under the null hypothesis a cut has at least this fraction of the largest flux through the narrower side. At
# this value, thin curves and folded surfaces had about the same distribution of the best score.
_NULL_FLUX_RATIO = 0.6
# The search exceeded this score in at most this fraction of the data sets of each continuum of the
# benchmarks, whatever the neighbor count. The logarithm of that fraction fell with at least this slope.
_NULL_SCORE, _NULL_P_VALUE, _NULL_SLOPE = 1.45, 0.01, 10.0
# The flux of a line is about a seventh of the squared neighbor count. Thin curves seldom exceeded this.
_MAX_THIN_FLUX_FACTOR = 0.24
# A cut is an antimode if, on each side, at least this fraction of the points are denser than those at the
# cut, by their distance to this neighbor. The hub of a fork and the waist of a bow tie are narrow, but are
# modes.
_MIN_DENSER_FRACTION, _DENSITY_NEIGHBOR = 0.35, 4


class Flux(NamedTuple):
    """The flux through one partition.

    Attributes
    ----------
    cut : int
        The flux between the sides.
    maximum : int
        The largest flux through the narrower side.
    neighbor_count : int
    denser_fraction : float
        The fraction of a side that is denser than its points at the cut; the lesser of the two.
    """

    cut: int
    maximum: int
    neighbor_count: int
    denser_fraction: float

    @property
    def ratio(self) -> float:
        """From 0, if no pair crosses, to 1, if the cut is no bottleneck for one of the sides."""
        return self.cut / max(self.maximum, 1)

    @property
    def is_sparse(self) -> bool:
        """Whether the cut is sparser than a good part of each side."""
        return self.denser_fraction >= _MIN_DENSER_FRACTION

    @property
    def is_thin(self) -> bool:
        """Whether the narrower side is little wider than a line."""
        return self.maximum < _MAX_THIN_FLUX_FACTOR * self.neighbor_count**2

    @property
    def score(self) -> float:
        """How far the flux is below its null value. Its standard error is about 0.2."""
        difference = math.sqrt(_NULL_FLUX_RATIO * self.maximum) - math.sqrt(self.cut)
        return difference / math.sqrt(self.neighbor_count)

    @property
    def p_value(self) -> float:
        """The p-value of a bottleneck, which allows for the search of `propose_communities`."""
        if not self.is_sparse:
            return 1.0
        return min(_NULL_P_VALUE * math.exp(-_NULL_SLOPE * (self.score - _NULL_SCORE)), 1.0)


@kernel(threads_per_task=BLOCK_SIZE)
def _count_flux_changes_kernel(
    task_index: int,
    worker_index: int,
    keys: Array,
    sorted_keys: Array,
    neighbors: Array,
    neighbor_counts: Array,
    all_ranks: Array,
    changes: Array,
) -> None:
    """Store how the flux changes as each point crosses the cut, in the order of one row of `all_ranks`."""
    ranks, count = all_ranks[task_index], neighbor_counts[task_index]
    for point in range(get_thread_rank(), ranks.size, get_group_size()):
        change = 0
        for index in range(count):
            neighbor = neighbors[point, index]
            if neighbor != point and keys[neighbor, point] <= sorted_keys[neighbor, count]:
                change += 1 if ranks[neighbor] > ranks[point] else -1
        changes[task_index, ranks[point]] = change


def _sweep_sides(graph: NeighborGraph, edges: Edges, sides: Array, crossings: Array) -> tuple[Array, Array]:
    """Return the flux into each of the `sides` (c, m), and the largest as a cut advances through it.

    The cut advances from the point with the most `crossings` (c, m). From the whole boundary it would have a
    front at each chance link between the layers of a rolled surface, and overstate the surface's width.
    """
    backend, xp = graph.backend, graph.backend.xp
    indices = xp.arange(sides.shape[1])
    seeds = indices == xp.where(sides, crossings, -1).argmax(axis=1)[:, None]
    # Single precision keeps the order of summation from deciding ties.
    values = diffuse_masks(backend, edges, seeds, seeds | ~sides, _N_ORDERING_STEPS).astype(np.float32)
    orders = xp.argsort(xp.where(sides, -values, np.float32(-2)), axis=1, kind="stable")
    ranks, changes = backend.to_device(xp.argsort(orders, axis=1)), xp.empty(sides.shape, np.int64)
    arguments = graph.keys, graph.sorted_keys, edges.neighbors, edges.neighbor_counts, ranks, changes
    backend.launch(_count_flux_changes_kernel, len(sides), *arguments)
    fluxes, depths = changes.cumsum(axis=1), indices + 1 - (~sides).sum(axis=1)[:, None]
    is_reached = (depths >= 0) & (depths <= (values > 0).sum(axis=1)[:, None])
    return (fluxes * (depths == 0)).sum(axis=1), (fluxes * is_reached).max(axis=1)


def _compute_denser_fractions(graph: NeighborGraph, sides: Array, crossings: Array) -> Array:
    """Compute the fraction of each of the `sides` (c, m) that is denser than its `crossings` (c, m) are."""
    xp, weights = graph.backend.xp, crossings * sides
    ranks = xp.argsort(xp.argsort(graph.sorted_keys[:, _DENSITY_NEIGHBOR], kind="stable"))
    is_denser = ranks * weights.sum(axis=1)[:, None] <= (weights * ranks).sum(axis=1)[:, None]
    return (is_denser & sides).sum(axis=1) / sides.sum(axis=1)


def measure_fluxes(graph: NeighborGraph, masks: HostArray) -> list[Flux]:
    """Measure the flux through each partition, with one synchronization.

    Parameters
    ----------
    graph : NeighborGraph
    masks : boolean ndarray of shape (c, m)
        No side is empty.

    Returns
    -------
    list of Flux
    """
    backend, xp = graph.backend, graph.backend.xp
    smaller_sizes = np.minimum(masks.sum(axis=1), (~masks).sum(axis=1))
    counts = np.clip((_NEIGHBOR_FRACTION * smaller_sizes).astype(int), _MIN_NEIGHBORS, _MAX_NEIGHBORS)
    edges, sides = index_edges(graph, np.tile(counts, 2)), upload_masks(backend, masks)
    is_used = xp.arange(edges.neighbors.shape[1]) < edges.neighbor_counts[: len(masks), None, None]
    crossings = ((sides[:, edges.neighbors] != sides[:, :, None]) & is_used).sum(axis=2)
    sides, crossings = xp.concatenate([sides, ~sides]), xp.concatenate([crossings, crossings])
    results = (
        *_sweep_sides(graph, edges, sides, crossings),
        _compute_denser_fractions(graph, sides, crossings),
    )
    cuts, maxima, fractions = (array.reshape(2, -1).min(axis=0).tolist() for array in copy_to_host(*results))
    return [Flux(*fields) for fields in zip(cuts, maxima, counts.tolist(), fractions, strict=True)]
