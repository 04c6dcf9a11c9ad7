"""The rule of a partition of any shape: a hyperplane if one separates it, or else PRIM's covering."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from lsbh_gpu.algorithms.disclosure import round_to_resolution
from lsbh_gpu.algorithms.prim import fit_first_boxes
from lsbh_gpu.algorithms.prim.tuning import tune_prim_hyperparameters
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.candidates import SplitCandidate
from lsbh_gpu.algorithms.search.unsupervised.half_spaces import CENTER_RESOLUTION
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.results import PrimHyperparameters
from lsbh_gpu.model.rules import LinearProjection

# A rule may misassign this fraction of the smaller side, and twice the flux ratio of it times this, since the
# samples in a bottleneck belong to either side.
_MAX_ERROR_FRACTION, _ERROR_FRACTION_PER_FLUX = 0.005, 0.1
# The inverse ridge penalty of the logistic regression. It only keeps separable data from diverging.
_INVERSE_PENALTY = 1e4
# Bounds the cost of covering. A box's bounds are then placed to about 1% of its samples.
_MAX_COVERED_ROWS = 2000
# The published range of peel fractions, coarsely, since each box is expanded afterwards.
_PEEL_FRACTIONS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5])
# Minimum supports as multiples of the fraction that is still to be covered, and at most the published 0.9.
_SUPPORT_MULTIPLES, _MAX_SUPPORT = np.geomspace(0.03, 1.2, 12), 0.9
# Boxes whose gain is within this fraction of the best differ by about the sampling error.
_GAIN_TOLERANCE = 0.1
# A sample of the other side costs a box as much as this many of its own, since no later box can return it.
_ERROR_COST = 20
# Boxes also cover a copy of each sample that is this far toward the other side, which keeps their corners
# away from it. That raised the adjusted Rand index on new samples of two moons from 0.93 to 0.98.
_MARGIN_FRACTION = 0.25
# Bounds the length of a rule. An arm of a spiral with two turns takes about 15 boxes.
_MAX_BOXES = 40


class BoxRule(NamedTuple):
    """A union of `boxes` in a host `projection`, and the hyperparameters of its first box."""

    projection: LinearProjection
    boxes: tuple[Box, ...]
    hyperparameters: PrimHyperparameters


def _get_error_tolerance(candidate: SplitCandidate) -> float:
    """Return the fraction of the smaller side that a rule may misassign."""
    return _MAX_ERROR_FRACTION + _ERROR_FRACTION_PER_FLUX * candidate.flux_ratio


def fit_hyperplane(candidate: SplitCandidate) -> tuple[SplitCandidate, bool]:
    """Fit a hyperplane to a partition by logistic regression. Return it, and whether it is close enough."""
    points, search = candidate.search.points, candidate.search
    scale = np.sqrt(search.total_variance)
    with warnings.catch_warnings(
        action="ignore"
    ):  # an unconverged fit is judged by its errors, like any other
        model = LogisticRegression(C=_INVERSE_PENALTY, solver="newton-cholesky")
        model.fit((points - search.point_mean) / scale, candidate.mask)
    direction = model.coef_[0] / scale
    threshold = float(search.point_mean @ direction - model.intercept_[0])
    hyperplane = replace(
        candidate, mask=points @ direction > threshold, direction=direction, threshold=threshold
    )
    error_count = np.count_nonzero(hyperplane.mask != candidate.mask)
    return hyperplane, bool(error_count <= _get_error_tolerance(candidate) * candidate.smaller_size)


def _expand_box(box: Box, scores: HostArray, is_target: HostArray) -> Box:
    """Move each bound outward, to halfway between the last target and the first other sample, or drop it."""
    limits, signed_scores = np.r_[-box.lower, box.upper], np.c_[-scores, scores]
    violations = signed_scores > limits
    violation_counts = violations.sum(axis=1)
    # The bounds that alone exclude the fewest other samples go first, so that noise axes lose theirs.
    for face in np.argsort(violations[~is_target].sum(axis=0), kind="stable"):
        violation_counts -= violations[:, face]
        values, is_aligned = signed_scores[:, face], violation_counts == 0
        obstacle = values[is_aligned & ~is_target & violations[:, face]].min(initial=np.inf)
        last = values[is_aligned & (values < obstacle)].max(initial=-np.inf)
        limits[face] = (last + obstacle) / 2 if np.isfinite(last) else limits[face]
        violation_counts += values > limits[face]
    return Box(-limits[: len(box.lower)], limits[len(box.lower) :])


def _peel_box(
    backend: Backend, scores: HostArray, is_target: HostArray, config: UnsupervisedConfig, seed: int | None
) -> tuple[Box, PrimHyperparameters]:
    """Peel the box of the largest gain over the grid. With a `seed`, take the most stable that is near it."""
    peel_fractions = _PEEL_FRACTIONS if config.peel_fractions is None else config.peel_fractions
    min_supports = config.min_supports
    if min_supports is None:
        multiples = np.maximum(is_target.mean() * _SUPPORT_MULTIPLES, 1 / len(scores))
        min_supports = np.unique(np.minimum(multiples, _MAX_SUPPORT).round(5))
    if is_fixed := config.peel_fraction is not None:
        peel_fractions, min_supports = np.array([config.peel_fraction]), np.array([config.min_support])
    grid, data = (peel_fractions, min_supports), (backend.to_device(scores), backend.to_device(is_target))
    boxes, tuning = fit_first_boxes(backend, *data, *grid), None
    gains = (boxes.support * (boxes.mean - _ERROR_COST * (1 - boxes.mean))).round(9)
    row, column = np.unravel_index(gains.argmax(), gains.shape)
    if seed is not None and not is_fixed:
        is_near_best = gains >= gains.max() - _GAIN_TOLERANCE * abs(gains.max())
        n_outer, n_inner = config.n_outer_resamples, config.n_inner_resamples
        tuning = tune_prim_hyperparameters(
            backend, *data, *grid, is_near_best, n_outer=n_outer, n_inner=n_inner, seed=seed
        )
        row = abs(peel_fractions - tuning.peel_fraction).argmin()
        column = abs(min_supports - tuning.min_support).argmin()
    hyperparameters = PrimHyperparameters(
        float(peel_fractions[row]), float(min_supports[column]), *grid, tuning
    )
    return Box(boxes.lower[row, column], boxes.upper[row, column]), hyperparameters


def cover_samples(
    backend: Backend,
    scores: HostArray,
    is_target: HostArray,
    max_error_count: float,
    config: UnsupervisedConfig,
    seed: int,
) -> tuple[list[Box], PrimHyperparameters | None]:
    """Cover a set of samples with a union of boxes.

    Parameters
    ----------
    backend : Backend
    scores : ndarray of shape (n, q)
    is_target : boolean ndarray of shape (n,)
    max_error_count : float
        Covering stops once no more targets than this remain, or when no box gains any.
    config : UnsupervisedConfig
    seed : int

    Returns
    -------
    boxes : list of Box
    hyperparameters : PrimHyperparameters or None
        Those of the first box, if there is one.
    """
    boxes: list[Box] = []
    is_remaining, first_hyperparameters = np.ones(len(scores), bool), None
    while len(boxes) < _MAX_BOXES and np.count_nonzero(is_target & is_remaining) > max_error_count:
        remaining = scores[is_remaining], is_target[is_remaining]
        box, hyperparameters = _peel_box(backend, *remaining, config, None if boxes else seed)
        box = _expand_box(box, scores, is_target | ~is_remaining)
        is_added = box.contains_points(scores) & is_remaining
        if 2 * np.count_nonzero(is_added & is_target) <= np.count_nonzero(is_added):
            break
        boxes.append(box)
        is_remaining &= ~is_added
        first_hyperparameters = first_hyperparameters or hyperparameters
    return boxes, first_hyperparameters


def _shift_toward_other_side(backend: Backend, scores: HostArray, is_target: HostArray) -> HostArray:
    """Move each row of `scores` (n, q) part of the way to its nearest neighbor on the other side."""
    sides = is_target, ~is_target
    neighbors = [
        backend.find_nearest_neighbors(scores[~side], scores[side], 1).indices[:, 0] for side in sides
    ]
    shifted = scores.copy()
    for side, indices in zip(sides, copy_to_host(*neighbors), strict=True):
        shifted[side] += _MARGIN_FRACTION * (scores[~side][indices] - scores[side])
    return shifted


def build_box_rule(
    candidate: SplitCandidate, hyperplane: SplitCandidate, sides: Array, config: UnsupervisedConfig, seed: int
) -> BoxRule | None:
    """Cover the smaller side of a partition, in its sparse components and the normal of a hyperplane.

    Parameters
    ----------
    candidate : SplitCandidate
    hyperplane : SplitCandidate
        The best linear approximation of `candidate`.
    sides : boolean device array of shape (n,)
        The side of each tested row.
    config : UnsupervisedConfig
    seed : int

    Returns
    -------
    BoxRule or None
        None if the boxes misassign no fewer samples than `hyperplane` does.
    """
    backend, fit = candidate.search.backend, candidate.search.fit
    features, center, loadings, stds, is_target, is_above = copy_to_host(
        *(fit.projection.features, fit.projection.center, fit.projection.loadings, fit.feature_std),
        sides[:_MAX_COVERED_ROWS],
        hyperplane.assign_sides(fit.scores[:_MAX_COVERED_ROWS]),
    )
    if is_target.all() or not is_target.any():
        return None
    linear_error_count = np.count_nonzero(is_target != is_above)
    is_target = is_target if 2 * is_target.sum() + is_target[0] <= len(is_target) + 1 else ~is_target
    if hyperplane.smaller_size:
        loadings = np.r_[[hyperplane.direction @ loadings], loadings]
    loadings = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    projection = LinearProjection(features, round_to_resolution(center, CENTER_RESOLUTION * stds), loadings)
    (scores,) = copy_to_host(projection.project_rows(fit.data.X, fit.data.rows[:_MAX_COVERED_ROWS]))
    max_error_count = _get_error_tolerance(candidate) * is_target.sum()
    padded = np.r_[scores, _shift_toward_other_side(backend, scores, is_target)], np.tile(is_target, 2)
    boxes, hyperparameters = cover_samples(backend, *padded, 2 * max_error_count, config, seed)
    is_inside = np.any([box.contains_points(scores) for box in boxes], axis=0)
    if hyperparameters is None or np.count_nonzero(is_inside != is_target) >= linear_error_count:
        return None
    axes = np.unique(np.concatenate([box.get_bounded_axes() for box in boxes]))
    is_used = loadings[axes].any(axis=0)
    return BoxRule(
        LinearProjection(features[is_used], projection.center[is_used], loadings[np.ix_(axes, is_used)]),
        tuple(Box(box.lower[axes], box.upper[axes]) for box in boxes),
        hyperparameters,
    )
