"""Exact nearest neighbors in an array namespace: a search for candidates, and their ranking in float64."""

from typing import Any, NamedTuple

import numpy as np

from lsbh_gpu.backends.kmeans import compute_squared_distances

# Searches round their distances, so they return this many more candidates than are needed. It is small
# beside the cost of a search, and covers the near ties at the last neighbor unless points are duplicated.
N_EXTRA_CANDIDATES = 8
# A pair of a query and a point takes a distance, a sort key and an index, with their temporary copies.
_BYTES_PER_PAIR = 48
# The differences between queries and their candidates then take 32 MB.
_MAX_DIFFERENCE_ELEMENTS = 2**22


class Neighbors(NamedTuple):
    """The nearest points of each query, in ascending order of distance and then of index.

    Attributes
    ----------
    distances : float64 device array of shape (n_queries, n_neighbors)
        Euclidean distances.
    indices : int64 device array of shape (n_queries, n_neighbors)
    """

    distances: Any
    indices: Any


def search_candidates(xp: Any, points: Any, queries: Any, n_candidates: int, batch_bytes: int) -> Any:
    """Find the indices (n_queries, n_candidates) of the nearest `points` by brute force, in any order."""
    norms, candidates = (points * points).sum(axis=1), xp.empty((len(queries), n_candidates), np.int64)
    batch_size = max(1, batch_bytes // (_BYTES_PER_PAIR * len(points)))
    for start in range(0, len(queries), batch_size):
        distances = compute_squared_distances(xp, queries[start : start + batch_size], points, norms)
        order = xp.argpartition(distances, n_candidates - 1, axis=1)
        candidates[start : start + batch_size] = order[:, :n_candidates]
    return candidates


def rank_candidates(xp: Any, points: Any, queries: Any, candidates: Any, n_neighbors: int) -> Neighbors:
    """Select the `n_neighbors` nearest of each query's `candidates`, by sums of squared differences."""
    candidates = xp.sort(candidates.astype(np.int64), axis=1)
    distances = xp.empty(candidates.shape)
    step = max(1, _MAX_DIFFERENCE_ELEMENTS // (candidates.shape[1] * points.shape[1]))
    for chunk in (slice(start, start + step) for start in range(0, len(queries), step)):
        distances[chunk] = ((points[candidates[chunk]] - queries[chunk, None]) ** 2).sum(axis=2)
    order = xp.argsort(distances, axis=1, kind="stable")[:, :n_neighbors]
    return Neighbors(
        xp.sqrt(xp.take_along_axis(distances, order, axis=1)), xp.take_along_axis(candidates, order, axis=1)
    )
