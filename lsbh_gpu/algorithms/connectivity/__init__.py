"""Whether the density connects two sets of samples, whatever their shape, from their nearest neighbors.

Array shapes use m points, q dimensions and c partitions. The cost is quadratic in m, so callers pass a
subsample of at most `MAX_POINTS`.
"""

from lsbh_gpu.algorithms.connectivity.bottlenecks import Flux, measure_fluxes
from lsbh_gpu.algorithms.connectivity.communities import (
    MIN_COMMUNITY_SIZE,
    list_cell_edges,
    propose_communities,
    refine_partitions,
)
from lsbh_gpu.algorithms.connectivity.gaps import Gap, grow_linkage_trees, iterate_gaps
from lsbh_gpu.algorithms.connectivity.graph import MAX_POINTS, NeighborGraph, build_neighbor_graph
from lsbh_gpu.algorithms.connectivity.shape import AntimodeShape, measure_antimode_shape

__all__ = [
    "MAX_POINTS",
    "MIN_COMMUNITY_SIZE",
    "AntimodeShape",
    "Flux",
    "Gap",
    "NeighborGraph",
    "build_neighbor_graph",
    "grow_linkage_trees",
    "iterate_gaps",
    "list_cell_edges",
    "measure_antimode_shape",
    "measure_fluxes",
    "propose_communities",
    "refine_partitions",
]
