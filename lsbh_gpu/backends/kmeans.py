"""K-means: seeded initial centers for every backend, and Lloyd's iterations for CuPy."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

# scikit-learn's defaults, which every implementation is given so that all stop at the same iteration.
MAX_ITERATIONS = 300
RELATIVE_TOLERANCE = 1e-4
# Sums of squares that differ by less than this fraction are tied. It is far above float64 rounding error.
_TIE_TOLERANCE = 1e-9
# Initializations are drawn together while their distances take at most 8 MB, to amortize the Python overhead.
_MAX_SEEDING_DISTANCES = 2**20


class KMeansResult(NamedTuple):
    """A k-means clustering.

    Attributes
    ----------
    labels : int64 device array of shape (n_points,)
        The index of each point's nearest center.
    centers : float64 device array of shape (n_clusters, n_dimensions)
    inertia : float
        The sum of squared distances to the nearest center.
    """

    labels: Any
    centers: Any
    inertia: float


def compute_squared_distances(xp: Any, queries: Any, points: Any, point_norms: Any) -> Any:
    """Compute squared distances (n_queries, n_points), given the squared `point_norms` (n_points,)."""
    distances = (-2 * queries) @ points.T
    distances += point_norms
    distances += (queries * queries).sum(axis=1)[:, None]
    return xp.maximum(distances, 0, out=distances)


def draw_initial_centers(xp: Any, points: Any, n_clusters: int, *, n_initializations: int, seed: int) -> Any:
    """Draw initial centers by greedy k-means++ (Arthur and Vassilvitskii 2007), without synchronizing.

    Parameters
    ----------
    xp : module
        The array namespace of `points`.
    points : float64 array of shape (n_points, n_dimensions)
        Points near the origin, such as centered ones.
    n_clusters : int
        At most `n_points`.
    n_initializations : int
        Number of independent sets of centers.
    seed : int
        In ``range(2**32)``. The centers are those of scikit-learn's `KMeans` with this `random_state`.

    Returns
    -------
    array of shape (n_initializations, n_clusters, n_dimensions)
    """
    n_candidates, norms = 2 + int(math.log(n_clusters)), xp.einsum("ij,ij->i", points, points)
    uniforms = np.random.RandomState(seed).random_sample(
        (n_initializations, 1 + (n_clusters - 1) * n_candidates)
    )
    batch_size = max(1, _MAX_SEEDING_DISTANCES // (n_candidates * len(points)))
    indices = [
        _draw_center_indices(
            xp, points, norms, xp.asarray(uniforms[start : start + batch_size]), n_candidates
        )
        for start in range(0, n_initializations, batch_size)
    ]
    return points[xp.concatenate(indices)]


def _draw_center_indices(xp: Any, points: Any, norms: Any, uniforms: Any, n_candidates: int) -> Any:
    """Draw the indices (m, n_clusters) of m sets of centers, each from one row of `uniforms`."""
    rows, indices = xp.arange(len(uniforms)), [(uniforms[:, 0] * len(points)).astype(np.int64)]
    min_distances = compute_squared_distances(xp, points[indices[0]], points, norms)
    for start in range(1, uniforms.shape[1], n_candidates):
        cumulative_distances = min_distances.cumsum(axis=1)
        thresholds = uniforms[:, start : start + n_candidates] * cumulative_distances[:, -1:]
        candidates = (cumulative_distances[:, None] < thresholds[:, :, None]).sum(axis=2)
        distances = compute_squared_distances(xp, points[candidates.ravel()], points, norms)
        distances = distances.reshape(len(rows), n_candidates, -1)
        inertias = xp.minimum(distances, min_distances[:, None], out=distances).sum(axis=2)
        best = (inertias <= inertias.min(axis=1, keepdims=True) * (1 + _TIE_TOLERANCE)).argmax(axis=1)
        indices.append(candidates[rows, best])
        min_distances = distances[rows, best]
    return xp.stack(indices, axis=1)


def select_best_result(results: Iterable[KMeansResult]) -> KMeansResult:
    """Select the result with the minimum inertia, and the first one of any that are tied."""
    return reduce(
        lambda best, result: result if result.inertia < best.inertia * (1 - _TIE_TOLERANCE) else best, results
    )


def compute_tolerance(points: Any) -> float:
    """Compute the sum of squared center shifts at which the iterations stop."""
    return RELATIVE_TOLERANCE * float(points.var(axis=0).mean())


def run_lloyd_iterations(xp: Any, points: Any, centers: Any, tolerance: float) -> KMeansResult:
    """Run Lloyd's algorithm from one set of `centers` (k, d), with one synchronization per iteration."""
    norms, cluster_ids = (points * points).sum(axis=1), xp.arange(len(centers))[:, None]
    for _ in range(MAX_ITERATIONS):
        distances = compute_squared_distances(xp, centers, points, norms)
        labels = distances.argmin(axis=0)
        new_centers, sizes = _compute_cluster_means(xp, points, labels == cluster_ids, centers)
        shift, min_size = xp.stack([((new_centers - centers) ** 2).sum(), sizes.min()]).tolist()
        if min_size == 0:  # As in scikit-learn, each empty cluster takes one of the worst-fitting points.
            empty_clusters = xp.flatnonzero(sizes == 0)
            labels[xp.argsort(-distances.min(axis=0))[: len(empty_clusters)]] = empty_clusters
            new_centers, _ = _compute_cluster_means(xp, points, labels == cluster_ids, centers)
            shift = float(((new_centers - centers) ** 2).sum())
        centers = new_centers
        if shift <= tolerance:
            break
    distances = compute_squared_distances(xp, centers, points, norms)
    return KMeansResult(distances.argmin(axis=0), centers, float(distances.min(axis=0).sum()))


def _compute_cluster_means(xp: Any, points: Any, membership: Any, centers: Any) -> tuple[Any, Any]:
    """Compute each cluster's mean and size from `membership` (k, n). An empty cluster keeps its center."""
    weights = membership.astype(np.float64)
    sizes = weights.sum(axis=1)
    return xp.where(sizes[:, None] > 0, weights @ points / xp.maximum(sizes, 1)[:, None], centers), sizes
