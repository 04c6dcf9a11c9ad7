"""Finding and excluding samples that lie far from the rest, with too few neighbors to be a subgroup."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.projections import (
    NodeData,
    SparseProjection,
    fit_sparse_projections,
)
from lsbh_gpu.algorithms.unimodality import MIN_SUBGROUP_SIZE, compute_whitening_matrix
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host
from lsbh_gpu.backends.indexing import compute_sorted_quantile, find_largest_indices, find_true_indices
from lsbh_gpu.model.results import MIN_NODE_SIZE

# Only the samples farthest from the median are checked, which bounds the cost of the neighbor search.
_N_CANDIDATES = 50
# Within a diffuse subgroup, a sample and its neighbor have similar neighbor distances. Both ratios are
# judgments, checked on the benchmark scenarios with gross outliers and with heavy tails.
_MIN_KNN_DISTANCE_RATIO = 2.5
_MIN_DISTANCE_TO_RADIUS_RATIO = 2.0
# More samples than this are structure, not outliers. A small node may still lose two.
_MAX_OUTLIER_FRACTION, _MIN_OUTLIER_LIMIT = 0.1, 2
# Distant samples within 60 degrees of their mean direction, and at least a third as far as the farthest, may
# be a diffuse subgroup. They are not outliers.
_MIN_GROUP_COSINE, _MIN_GROUP_RADIUS_RATIO = 0.5, 1 / 3
# Excluding gross outliers can reveal lesser ones. Later rounds only trim heavy tails.
_MAX_OUTLIER_ROUNDS = 3
# With this many rows and features, sparse PCA is most of a node's cost. It is then repeated only if outliers
# have more than this fraction of the variance in some direction, so that they have captured a component.
_MIN_COSTLY_ORDER, _MAX_OUTLIER_VARIANCE_FRACTION = 250, 0.5


def get_max_outlier_count(row_count: int) -> int:
    """Return the number of outliers that may be excluded from a node of `row_count` samples."""
    return min(row_count - MIN_NODE_SIZE, max(_MIN_OUTLIER_LIMIT, int(_MAX_OUTLIER_FRACTION * row_count)))


def _find_kth_neighbors(backend: Backend, scores: Array, rows: Array) -> tuple[Array, Array]:
    """Return the distance to, and index of, the last of the `MIN_SUBGROUP_SIZE` samples nearest each row."""
    neighbors = backend.find_nearest_neighbors(scores, scores[rows], MIN_SUBGROUP_SIZE)
    return neighbors.distances[:, -1], neighbors.indices[:, -1]


def _measure_candidates(backend: Backend, scores: Array) -> tuple[Array, ...]:
    """Return the farthest rows in order, their offsets and k-th neighbors, and the median radius."""
    xp = backend.xp
    center = compute_sorted_quantile(xp.sort(backend.to_device(scores.T), axis=1).T, 0.5)
    offsets = scores - center
    radii = xp.sqrt(xp.einsum("ij,ij->i", offsets, offsets))
    rows = find_largest_indices(xp, radii, _N_CANDIDATES)
    rows = rows[xp.argsort(-radii[rows], kind="stable")]
    median_radius = compute_sorted_quantile(xp.sort(radii), 0.5)
    return rows, offsets[rows], *_find_kth_neighbors(backend, scores, rows), median_radius


def _find_diffuse_group(offsets: HostArray) -> HostArray:
    """Mark those of the distant samples, with these `offsets` (k, q), that may be a diffuse subgroup."""
    radii = np.linalg.norm(offsets, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    directions = offsets / radii * (radii >= _MIN_GROUP_RADIUS_RATIO * radii.max(initial=0))
    total = directions.sum(axis=0)
    is_aligned = directions @ total > _MIN_GROUP_COSINE * np.linalg.norm(total)
    return is_aligned & (is_aligned.sum() >= MIN_SUBGROUP_SIZE)


def find_outliers(backend: Backend, score_sets: Sequence[Array]) -> list[HostArray]:
    """Find the outliers in several sets of scores, with two synchronizations in all.

    An outlier's k-th neighbor distance exceeds the typical radius of the data, and is several times the k-th
    neighbor distance of that neighbor.

    Parameters
    ----------
    backend : Backend
    score_sets : sequence of device arrays of shape (n, q)

    Returns
    -------
    list of ndarray
        The rows of each set that are outliers, farthest first.
    """
    measures = copy_to_host(
        *(array for scores in score_sets for array in _measure_candidates(backend, scores))
    )
    candidates, neighbor_distances = [], []
    for index, scores in enumerate(score_sets):
        rows, offsets, distances, neighbors, median_radius = measures[5 * index : 5 * index + 5]
        is_far = distances > _MIN_DISTANCE_TO_RADIUS_RATIO * median_radius
        candidates.append((rows[is_far], offsets[is_far], distances[is_far]))
        neighbor_distances.append(
            _find_kth_neighbors(backend, scores, backend.to_device(neighbors[is_far]))[0]
            if is_far.any()
            else np.empty(0)
        )
    results = []
    for (rows, offsets, distances), references in zip(
        candidates, copy_to_host(*neighbor_distances), strict=True
    ):
        is_isolated = distances > _MIN_KNN_DISTANCE_RATIO * references
        results.append(rows[is_isolated & ~_find_diffuse_group(offsets)])
    return results


def _needs_refit(fit: SparseProjection, outlier_scores: HostArray) -> bool:
    """Return whether `fit` is cheap to repeat, or `outlier_scores` (k, q) dominate one of its directions."""
    if min(len(fit.scores), fit.data.X.shape[1]) < _MIN_COSTLY_ORDER:
        return True
    whitened = outlier_scores @ compute_whitening_matrix(np, fit.gram).T
    return bool(np.linalg.norm(whitened, 2) ** 2 > _MAX_OUTLIER_VARIANCE_FRACTION)


def _drop_rows(
    fit: SparseProjection, node: NodeData, positions: Array, outlier_scores: HostArray
) -> SparseProjection:
    """Restrict `fit` to the rows of `node`, which have these `positions` (n,), without refitting it."""
    gram = fit.gram - outlier_scores.T @ outlier_scores
    return replace(fit, data=node, scores=fit.scores[positions], gram=gram)


def fit_without_outliers(
    backend: Backend, nodes: list[NodeData], config: UnsupervisedConfig
) -> tuple[list[NodeData], list[list[SparseProjection]]]:
    """Alternate fitting the projections and excluding outliers. Return the remaining data and their fits."""
    xp, fits, pending = backend.xp, fit_sparse_projections(nodes, config), list(range(len(nodes)))
    limits = [get_max_outlier_count(len(node.rows)) for node in nodes]
    for _ in range(_MAX_OUTLIER_ROUNDS):
        outlier_sets = iter(find_outliers(backend, [fit.scores for index in pending for fit in fits[index]]))
        excluded = {}
        for index in pending:
            outliers = list(dict.fromkeys(row for _ in fits[index] for row in next(outlier_sets)))
            if outliers := outliers[: limits[index]]:
                excluded[index] = backend.to_device(np.array(outliers))
                limits[index] -= len(outliers)
        if not (pending := list(excluded)):
            break
        all_scores = iter(copy_to_host(*(fit.scores[excluded[i]] for i in pending for fit in fits[i])))
        refitted = []
        for index, outliers in excluded.items():
            rows, pairs = nodes[index].rows, [(fit, next(all_scores)) for fit in fits[index]]
            is_inlier = xp.ones(len(rows), bool)
            is_inlier[outliers] = False
            positions = find_true_indices(xp, is_inlier, len(rows) - len(outliers))
            nodes[index] = nodes[index]._replace(rows=rows[positions])
            if any(_needs_refit(*pair) for pair in pairs):
                refitted.append(index)
            else:
                fits[index] = [_drop_rows(fit, nodes[index], positions, scores) for fit, scores in pairs]
        if refitted:
            refits = fit_sparse_projections([nodes[index] for index in refitted], config)
            for index, refit in zip(refitted, refits, strict=True):
                fits[index] = refit
    return nodes, fits
