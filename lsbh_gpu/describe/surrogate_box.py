"""A PRIM box on a few features that predicts membership in one group.

The objective is the Matthews correlation with membership, on which a trivial box scores zero for rare and
common groups alike. A missing value fails every bound on its feature. Throughout, `class_weights` (n, 2)
holds each row's weight in column 0 for a member and in column 1 for a non-member.
"""

import math
from functools import partial

import numpy as np

from lsbh_gpu.algorithms.prim import fit_first_boxes
from lsbh_gpu.backends import HostArray, get_backend
from lsbh_gpu.model.box import Box

# The documented limit, which keeps a rule short enough to read and to apply by hand.
_MAX_FEATURES = 3
# The gain in correlation that a further bound must exceed. Without it, bounds fit single samples.
_BOUND_PENALTY = 0.02
# From patient to greedy peeling. The grid is coarse because the bounds are optimized afterwards.
_PEEL_FRACTIONS = (0.03, 0.1, 0.25)
# Minimum supports as multiples of the group's prevalence, which is the support of a perfect box.
_SUPPORT_MULTIPLIERS = np.array([0.7, 0.85, 1.0, 1.2, 1.5])


def _compute_matthews_correlation(box_weights: HostArray, class_weights: HostArray) -> HostArray:
    """Compute the correlation of boxes that contain `box_weights` (..., 2) of members and non-members."""
    positives, negatives = class_weights.sum(axis=0)
    inside = box_weights[..., 0] + box_weights[..., 1]
    marginal_product = np.maximum(inside * (positives + negatives - inside), 1e-9) * positives * negatives
    return (box_weights[..., 0] * negatives - box_weights[..., 1] * positives) / np.sqrt(marginal_product)


def _compute_objective(box: Box, values: HostArray, class_weights: HostArray) -> float:
    """Compute the Matthews correlation of `box` on `values` (n, c), penalized for each bound."""
    bound_count = np.isfinite(box.lower).sum() + np.isfinite(box.upper).sum()
    correlation = _compute_matthews_correlation(box.contains_points(values) @ class_weights, class_weights)
    return float(correlation - _BOUND_PENALTY * bound_count)


def _round_threshold(sorted_values: HostArray, index: int) -> float:
    """Return the shortest decimal that splits `sorted_values` after `index`, to about 1 sample in 400."""
    midpoint = (sorted_values[index] + sorted_values[index + 1]) / 2
    radius = len(sorted_values) // 200
    window = sorted_values[max(0, index - radius) : index + 2 + radius]
    tolerance = min(midpoint - window[0], np.nanmax(window) - midpoint) / 2
    roundings = (float(f"{midpoint:.{digits}e}") for digits in range(17))
    return next(threshold for threshold in roundings if abs(threshold - midpoint) <= tolerance)


def _find_best_bound(
    values: HostArray, is_inside: HostArray, class_weights: HostArray
) -> tuple[int, bool, float] | None:
    """Find the best bound on the rows `is_inside` of `values` (n, c), as (column, is_lower, threshold)."""
    columns = np.ascontiguousarray(values[is_inside].T)
    order = np.argsort(columns, axis=1)
    sorted_values = np.take_along_axis(columns, order, axis=1)
    has_gap = sorted_values[:, 1:] > sorted_values[:, :-1]
    if not has_gap.any():
        return None
    cumulative = np.cumsum(class_weights[is_inside][order] * ~np.isnan(sorted_values[..., None]), axis=1)
    box_weights = np.stack([cumulative[:, :-1], cumulative[:, -1:] - cumulative[:, :-1]], axis=1)
    scores = np.where(has_gap[:, None], _compute_matthews_correlation(box_weights, class_weights), -np.inf)
    column, is_lower, index = np.unravel_index(scores.argmax(), scores.shape)
    return int(column), bool(is_lower), _round_threshold(sorted_values[column], int(index))


def _replace_bound(box: Box, column: int, is_lower: bool, threshold: float) -> Box:
    """Return a copy of `box` with the lower or upper bound on `column` set to `threshold`."""
    result = Box(box.lower.copy(), box.upper.copy())
    (result.lower if is_lower else result.upper)[column] = threshold
    return result


def _optimize_bounds(box: Box, values: HostArray, class_weights: HostArray) -> Box:
    """Remove each bound of `box` in turn or move it to its best gap. Peeling leaves bounds on samples."""
    objective = partial(_compute_objective, values=values, class_weights=class_weights)
    for column in box.get_bounded_axes():
        for is_lower, infinity in (True, -math.inf), (False, math.inf):
            if (box.lower if is_lower else box.upper)[column] == infinity:
                continue
            box = _replace_bound(box, column, is_lower, infinity)
            if bound := _find_best_bound(values[:, [column]], box.contains_points(values), class_weights):
                box = max(box, _replace_bound(box, column, *bound[1:]), key=objective)
    return box


def _refit_with_prim(box: Box, values: HostArray, class_weights: HostArray) -> Box:
    """Return the best PRIM box over the hyperparameter grid, on the features that `box` bounds."""
    columns = box.get_bounded_axes()
    is_complete = ~np.isnan(values[:, columns]).any(axis=1)
    is_member = class_weights[is_complete, 0] > 0
    supports = np.clip(is_member.mean() * _SUPPORT_MULTIPLIERS, 1e-6, 1.0)
    boxes = fit_first_boxes(
        get_backend("numpy"), values[np.ix_(is_complete, columns)], 1.0 * is_member, _PEEL_FRACTIONS, supports
    )
    box_weights = boxes.support[..., None] * np.stack([boxes.mean, 1 - boxes.mean], axis=-1)
    correlations = _compute_matthews_correlation(box_weights, np.c_[is_member, ~is_member] / len(is_member))
    best_index = np.unravel_index(correlations.argmax(), boxes.mean.shape)
    result = Box(box.lower.copy(), box.upper.copy())
    result.lower[columns], result.upper[columns] = boxes.lower[best_index], boxes.upper[best_index]
    return result


def fit_surrogate_box(values: HostArray, is_member: HostArray, weights: HostArray) -> Box:
    """Fit a box on at most three features by forward selection.

    Each step adds the best bound for the current box. If that adds a feature, PRIM peels again on all
    selected features. Ties go to the first feature.

    Parameters
    ----------
    values : ndarray of shape (n, c)
        The candidate features. NaN is a missing value.
    is_member : ndarray of shape (n,), dtype bool
        The target.
    weights : ndarray of shape (n,)
        The number of samples that each row represents.

    Returns
    -------
    Box
        Unbounded if no bound improves the objective.
    """
    class_weights = np.c_[is_member, ~is_member] * weights[:, None]
    objective = partial(_compute_objective, values=values, class_weights=class_weights)
    box = Box(*np.repeat([[-np.inf], [np.inf]], values.shape[1], axis=1))
    if is_member.all() or not is_member.any():
        return box
    for _ in range(2 * _MAX_FEATURES):
        bounded_axes = box.get_bounded_axes()
        eligible_axes = bounded_axes if len(bounded_axes) == _MAX_FEATURES else np.arange(values.shape[1])
        bound = _find_best_bound(values[:, eligible_axes], box.contains_points(values), class_weights)
        if not bound:
            break
        extended_box = _replace_bound(box, eligible_axes[bound[0]], *bound[1:])
        candidates = [box, extended_box]
        if len(extended_box.get_bounded_axes()) > max(1, len(bounded_axes)):
            candidates += [
                _optimize_bounds(initial_box, values, class_weights)
                for initial_box in (extended_box, _refit_with_prim(extended_box, values, class_weights))
            ]
        if (best_box := max(candidates, key=objective)) is box:
            break
        box = best_box
        if (box.contains_points(values) == is_member).all():
            break
    return box
