"""Finding candidate bumps in the samples that are not held out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats

from lsbh_gpu.algorithms.cart import fit_regression_tree
from lsbh_gpu.algorithms.search.config import SupervisedConfig
from lsbh_gpu.algorithms.search.supervised.boxes import (
    MIN_BOX_SIZE,
    compute_gain,
    fit_box,
    select_hyperparameters,
)
from lsbh_gpu.algorithms.search.supervised.coordinates import (
    build_candidate_basis,
    compute_local_axes,
    compute_normal_scores,
    select_features_forward,
)
from lsbh_gpu.backends import Backend, HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.results import PrimHyperparameters
from lsbh_gpu.model.rules import LinearProjection

MAX_BUMPS = 12
"""Bounds the cost of the search, and Holm's penalty on the first bump."""

# The remaining constants are judgments, checked on the scenarios of `bench.continuous`.
# Each tree gives this many starting leaves, and each start is refitted this many times.
_N_STARTS, _N_REFITS = 2, 3
# Dividing the gain by this power of the size favors one bump over two and the region between them.
_SIZE_PENALTY_EXPONENT = 0.3
# Noise gives a box a gain of about this much for each axis and each nat of the search's size.
_NOISE_GAIN_FACTOR = 0.75
# A starting tree needs only enough leaves to isolate a few bumps.
_MAX_LEAVES = 12
# A box is refitted within a neighborhood of this many times its support.
_NEIGHBORHOOD_RATIO = 3.0
# The height between two bumps is measured at these fractions of the way from one to the other.
_PATH_FRACTIONS = (0.3, 0.5, 0.7)


class BumpCandidate(NamedTuple):
    """A box in a projection of the input's features, and the hyperparameters that peeled it."""

    projection: LinearProjection
    box: Box
    hyperparameters: PrimHyperparameters


class _Bump(NamedTuple):
    """A box on `axes` (q, m) of the candidate coordinates, and masks (n,) of the rows in it and near it."""

    axes: HostArray
    box: Box
    hyperparameters: PrimHyperparameters
    is_inside: HostArray
    neighborhood_mask: HostArray


class _UncoveredData(NamedTuple):
    """The rows still to be searched: coordinates (n, m), their normal scores, and the response (n,)."""

    values: HostArray
    normal_scores: HostArray
    response: HostArray


class _BumpRegion(NamedTuple):
    """A bump's `axes` (q, m), and its `rows` among all that are searched."""

    axes: HostArray
    rows: HostArray


def _compute_objective(response: HostArray, is_inside: HostArray) -> float:
    """Compute what some rows explain of a centered `response`, with a penalty on their number."""
    size = is_inside.sum()
    gain = compute_gain(response[is_inside].sum(), size, len(response))
    return float(gain / max(size, 1) ** _SIZE_PENALTY_EXPONENT)


def _propose_regions(
    backend: Backend, data: _UncoveredData, components: HostArray, seed: int
) -> Iterator[HostArray]:
    """Yield masks of the highest leaves of regression trees on selected coordinates and on `components`."""
    for columns in select_features_forward(data.normal_scores, data.response), components:
        values = data.values[:, columns]
        scores = FeatureMatrix(backend, values @ compute_local_axes(backend, values, data.response).T)
        tree = fit_regression_tree(
            scores, data.response, max_leaves=_MAX_LEAVES, min_leaf_size=MIN_BOX_SIZE, seed=seed
        )
        leaves = to_host(tree.assign_regions(scores))
        regions = [leaves == leaf for leaf in np.unique(leaves)]
        yield from sorted(regions, key=lambda region: -_compute_objective(data.response, region))[:_N_STARTS]


def _compute_neighborhood_mask(scores: HostArray, box: Box) -> HostArray:
    """Mark the rows in a box and those nearest to it: a few times as many, but not most of the others."""
    distances = np.maximum(box.lower - scores, scores - box.upper).max(axis=1)
    support = np.mean(distances <= 0)
    if support == 1:
        return distances <= 0
    fraction = min(_NEIGHBORHOOD_RATIO * support, (1 + support) / 2)
    return distances <= np.quantile(distances, fraction, method="higher")


def _fit_bump(
    backend: Backend, data: _UncoveredData, region: HostArray, config: SupervisedConfig, seed: int | None
) -> _Bump:
    """Fit axes and a box to the bump in the mask `region` (n,). A `seed` requests tuning."""
    # Flattening the response elsewhere keeps a second bump from tilting the axes or sharing the box.
    target = region * (data.response - (0.0 if region.all() else data.response[~region].mean()))
    # The coordinates that distinguish the region, and those that distinguish the bump within it.
    columns = sorted(
        {
            *select_features_forward(data.normal_scores, target),
            *select_features_forward(data.normal_scores[region], target[region]),
        }
    )
    local_axes = compute_local_axes(backend, data.values[:, columns], target)
    scores = data.values[:, columns] @ local_axes.T
    hyperparameters = select_hyperparameters(backend, scores, target, config, seed=seed)
    box = fit_box(backend, scores, target, hyperparameters, config)
    bounded = box.get_bounded_axes()
    axes = np.zeros((len(bounded), data.values.shape[1]))
    axes[:, columns] = local_axes[bounded]
    masks = box.contains_points(scores), _compute_neighborhood_mask(scores, box)
    return _Bump(axes, Box(box.lower[bounded], box.upper[bounded]), hyperparameters, *masks)


def _find_best_bump(
    backend: Backend, data: _UncoveredData, components: HostArray, config: SupervisedConfig, seed: int
) -> _Bump:
    """Fit a box from each starting region, refit it to its own neighborhood, and tune the best."""
    trials = []
    for region in _propose_regions(backend, data, components, seed):
        for _ in range(_N_REFITS):
            bump = _fit_bump(backend, data, region, config, None)
            trials.append((_compute_objective(data.response, bump.is_inside), region))
            region = bump.neighborhood_mask
    return _fit_bump(backend, data, max(trials, key=lambda trial: trial[0])[1], config, seed)


def _is_same_mode(values: HostArray, heights: HostArray, new: _BumpRegion, old: _BumpRegion) -> bool:
    """Return whether `new` is a much lesser bump, with no dip in `heights` (n,) between it and `old`."""
    new_gain, old_gain = (heights[bump.rows].sum() ** 2 / len(bump.rows) for bump in (new, old))
    scores = values @ np.vstack([new.axes, old.axes]).T
    start, end = scores[new.rows].mean(axis=0), scores[old.rows].mean(axis=0)
    n_neighbors = max(MIN_BOX_SIZE, min(len(new.rows), len(old.rows)) // 3)
    min_height = min(
        heights[np.argsort(np.linalg.norm(scores - point, axis=1))[:n_neighbors]].mean()
        for point in start + np.outer(_PATH_FRACTIONS, end - start)
    )
    return bool(new_gain < old_gain / 2 and min_height > heights[new.rows].mean() / 2)


def _compose_projection(basis: LinearProjection, axes: HostArray) -> LinearProjection:
    """Express `axes` (q, m) of the coordinates `basis` in the input's features."""
    loadings = axes @ basis.loadings
    is_used = loadings.any(axis=0)
    return LinearProjection(basis.features[is_used], basis.center[is_used], loadings[:, is_used])


def find_candidates(
    X: FeatureMatrix, response: HostArray, config: SupervisedConfig, seed: int
) -> list[BumpCandidate]:
    """Find boxes in which the response is high, each among the rows outside the earlier ones.

    The shoulder of an earlier bump is no candidate. The search ends at a box that noise could have given,
    which is returned only if it is the first. It runs on the host, in a few hundred coordinates.

    Parameters
    ----------
    X : FeatureMatrix of shape (n, p)
    response : ndarray of shape (n,)
    config : SupervisedConfig
    seed : int

    Returns
    -------
    list of BumpCandidate
    """
    response = compute_normal_scores(response)
    if (coordinates := build_candidate_basis(X, response, config, seed)) is None:
        return []
    basis, components = coordinates
    values = to_host(basis.project_rows(X))
    normal_scores, rows = compute_normal_scores(values), np.arange(len(response))
    accepted: list[tuple[_BumpRegion, BumpCandidate]] = []
    for _ in range(2 * MAX_BUMPS):
        if len(accepted) == MAX_BUMPS or len(rows) < 2 * MIN_BOX_SIZE or not np.ptp(response[rows]):
            break
        data = _UncoveredData(values[rows], normal_scores[rows], stats.zscore(response[rows]))
        bump = _find_best_bump(X.backend, data, components, config, seed)
        noise_gain = _NOISE_GAIN_FACTOR * (len(bump.axes) + 1) * np.log(data.values.size)
        is_weak = (
            compute_gain(data.response[bump.is_inside].sum(), bump.is_inside.sum(), len(rows)) < noise_gain
        )
        if bump.is_inside.all() or (is_weak and accepted):
            break
        region, rows = _BumpRegion(bump.axes, rows[bump.is_inside]), rows[~bump.is_inside]
        heights = response - response[rows].mean()
        if not any(_is_same_mode(values, heights, region, old) for old, _ in accepted):
            accepted.append(
                (region, BumpCandidate(_compose_projection(basis, bump.axes), bump.box, bump.hyperparameters))
            )
        if is_weak:
            break
    return [candidate for _, candidate in accepted]
