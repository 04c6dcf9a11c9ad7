"""Measures of the shape of the data around an antimode, which tell two groups from a folded continuum.

A curved continuum is dense in projection wherever it turns. A sample's other coordinates then tell whether
it lies at a turn or between turns. For two groups that differ by a shift, they tell neither.
"""

import math
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.connectivity.graph import INDEX_MASK, NeighborGraph, build_neighbor_graph
from lsbh_gpu.backends import Array, Backend, HostArray, to_host

# This many pairs estimate the hollowness to about 0.02, from each point's distance to this neighbor.
_N_PAIRS, _N_HOLLOWNESS_NEIGHBORS = 100, 10
# The smallest side has one more neighbor than this.
_N_SIDE_NEIGHBORS = 3
_TINY = np.finfo(float).tiny


class AntimodeShape(NamedTuple):
    """The shape of the data around one antimode.

    Each kind of folding is the leave-one-out correlation of a nearest-neighbor regression on the other
    coordinates. Without folding it is about 0 ± √(2 / m).

    Attributes
    ----------
    antimode_folding : float
        For a point's closeness to the antimode.
    mode_folding : float
        For its distance from the mean of its side.
    side_folding : float
        For its signed distance from that mean, with neighbors of the same side.
    hollowness : float
        The mean log ratio of the neighbor distance at the midpoint of a pair to that at its sparser point, on
        the less convex side. It is about -0.3 for a Gaussian, and near or above 0 for a bent surface.
    log_gap : float
        The log distance between the closest points of the two sides, in total standard deviations.
    eccentricity : float
        The distance of the more central of those two points from the mean of its side, relative to the side's
        average. Two pieces of a curve meet at their ends.
    explained_variance : float
        The fraction of the variance that lies between the sides.
    local_separation : float
        Take the smaller side, and as many points of the other, nearest to the closest pair. This is the log
        of half the distance between their means, in standard deviations along it.
    """

    antimode_folding: float
    mode_folding: float
    side_folding: float
    hollowness: float
    log_gap: float
    eccentricity: float
    explained_variance: float
    local_separation: float


def _find_residual_neighbors(backend: Backend, offsets: Array, positions: Array, count: int) -> Array:
    """Find the nearest neighbors (m, count) in the residuals of `offsets` (m, q) on `positions` (m,)."""
    xp, centered = backend.xp, positions - positions.mean()
    residuals = offsets - xp.outer(centered, centered @ offsets / xp.maximum(centered @ centered, _TINY))
    return build_neighbor_graph(backend, backend.to_device(residuals)).get_neighbors(count)


def _correlate(backend: Backend, target: Array, prediction: Array) -> Array:
    """Compute the correlation of two device arrays (m,), or 0 if either is constant."""
    covariance = ((target - target.mean()) * prediction).mean()
    return covariance / backend.xp.maximum(target.std() * prediction.std(), _TINY)


def _compute_foldings(
    backend: Backend, spaces: tuple[Array, Array], positions: Array, sides: tuple[Array, Array]
) -> list[Array]:
    """Compute the first three fields of `AntimodeShape`, from the projection's and the metric's `spaces`."""
    xp, (own_points, points) = backend.xp, spaces
    if own_points.shape[1] == 1 or points.shape[1] == 1:
        return [xp.zeros(())] * 3
    deviations, predictions = xp.empty(len(points)), xp.empty(len(points))
    for rows, sign in zip(sides, (1, -1), strict=True):
        centered = sign * (positions[rows] - positions[rows].mean())
        deviations[rows] = centered / xp.maximum(centered.std(), _TINY)
        neighbors = _find_residual_neighbors(backend, points[rows], centered, _N_SIDE_NEIGHBORS)
        predictions[rows] = deviations[rows][neighbors].mean(axis=1)
    neighbors = _find_residual_neighbors(backend, own_points, positions, math.isqrt(len(points)))
    targets = xp.exp(-(positions**2) / 2), abs(deviations)
    foldings = [_correlate(backend, target, target[neighbors].mean(axis=1)) for target in targets]
    return [*foldings, _correlate(backend, deviations, predictions)]


def _compute_hollowness(backend: Backend, points: Array, sides: tuple[Array, Array]) -> Array:
    """Compute the `hollowness` of `AntimodeShape`."""
    xp, means = backend.xp, []
    for rows in sides:
        first, second = points[rows[:_N_PAIRS]], points[xp.roll(rows, len(rows) // 2)[:_N_PAIRS]]
        queries = xp.concatenate([(first + second) / 2, first, second])
        distances = backend.find_nearest_neighbors(points, queries, _N_HOLLOWNESS_NEIGHBORS + 1).distances
        distances = xp.maximum(distances, _TINY).reshape(3, len(first), -1)
        # A point of the sample is its own first neighbor.
        means.append(xp.log(distances[0, :, -2] / distances[1:, :, -1].max(axis=0)).mean())
    return xp.stack(means).max()


def _measure_closest_pair(graph: NeighborGraph, points: Array, sides: tuple[Array, Array]) -> list[Array]:
    """Compute the last four fields of `AntimodeShape`."""
    xp, count, variance = graph.backend.xp, len(points), points.var(axis=0).sum()
    nearest_keys = graph.keys[sides[0]][:, sides[1]].min(axis=1)
    index = nearest_keys.argmin(keepdims=True)
    pair = points[sides[0][index]], points[nearest_keys[index] & INDEX_MASK]
    eccentricities, neighborhoods, within = [], [], 0.0
    for rows, point in zip(sides, pair, strict=True):
        center = points[rows].mean(axis=0)
        squares = ((points[rows] - center) ** 2).sum(axis=1)
        eccentricities.append(
            xp.sqrt(((point - center) ** 2).sum()) / xp.maximum(xp.sqrt(squares).mean(), _TINY)
        )
        within = within + squares.sum() / count
        order = xp.argsort(((points[rows] - point) ** 2).sum(axis=1).astype(np.float32), kind="stable")
        neighborhoods.append(points[rows[order[: min(map(len, sides))]]])
    axis = neighborhoods[0].mean(axis=0) - neighborhoods[1].mean(axis=0)
    spread = xp.sqrt(sum((item @ axis).var() for item in neighborhoods) / 2)
    separation = xp.log(xp.maximum(axis @ axis, _TINY) / 2) - xp.log(xp.maximum(spread, _TINY))
    squared_gap = xp.maximum(((pair[0] - pair[1]) ** 2).sum() / variance, _TINY)
    return [xp.log(squared_gap) / 2, xp.stack(eccentricities).min(), 1 - within / variance, separation]


def measure_antimode_shape(
    graph: NeighborGraph, points: Array, own_points: Array, positions: Array, mask: HostArray
) -> AntimodeShape:
    """Measure the shape of the data around an antimode.

    Parameters
    ----------
    graph : NeighborGraph
        That of `points`.
    points : device array of shape (m, q)
        The samples in a space whose distances represent all features.
    own_points : device array of shape (m, r)
        The same samples in the space where the antimode was found.
    positions : device array of shape (m,)
        Their projection, with the antimode at zero, in units of its half-width.
    mask : boolean ndarray of shape (m,)
        The positive side. Each side has at least five points.

    Returns
    -------
    AntimodeShape
    """
    backend = graph.backend
    sides = backend.to_device(np.flatnonzero(mask)), backend.to_device(np.flatnonzero(~mask))
    fields = [
        *_compute_foldings(backend, (own_points, points), positions, sides),
        _compute_hollowness(backend, points, sides),
        *_measure_closest_pair(graph, points, sides),
    ]
    return AntimodeShape(*to_host(backend.xp.stack(fields)).tolist())
