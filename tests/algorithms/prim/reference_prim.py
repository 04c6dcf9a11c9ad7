"""A direct implementation of PRIM, the reference for the engine. It imports nothing from the package."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np


@dataclass
class ReferenceBox:
    bounds: np.ndarray  # (n_axes, 2), infinite where not peeled
    is_member: np.ndarray  # the rows in this box and in no earlier box
    mean: Fraction


def compute_exact_mean(values):
    if (values == np.round(values)).all():
        return Fraction(int(values.sum()), len(values))
    return sum(map(Fraction, values)) / len(values)


def compute_lower_bound(values, peel_fraction):
    """Return the lower bound after a peel from below, or None if no peel is possible."""
    sorted_values = np.sort(values)
    rank = (len(values) + Fraction(1, 3)) * Fraction(str(peel_fraction)) - Fraction(2, 3)
    rank = min(rank, len(values) - 1)
    if rank <= 0 or sorted_values[0] == sorted_values[-1]:
        return None
    if rank == int(rank):
        bound = sorted_values[int(rank)]
    else:
        bound = np.quantile(values, peel_fraction, method="median_unbiased")
    return bound if bound > sorted_values[0] else sorted_values[sorted_values > bound][0]


def find_best_peel(X, y, box, peel_fraction, min_size):
    margin = 0.1 * np.ptp(X, axis=0)
    finite_bounds = np.where(
        np.isinf(box.bounds), np.column_stack([X.min(0) - margin, X.max(0) + margin]), box.bounds
    )
    size, candidates = box.is_member.sum(), []
    for axis in range(X.shape[1]):
        for side, sign in enumerate((1, -1)):
            bound = compute_lower_bound(sign * X[box.is_member, axis], peel_fraction)
            if bound is None:
                continue
            is_member = box.is_member & (sign * X[:, axis] >= bound)
            is_majority_tie_peel = size - is_member.sum() > max(size / 2, peel_fraction * size + 1)
            if is_member.sum() < min_size and is_majority_tie_peel:
                continue
            bounds = box.bounds.copy()
            bounds[axis, side] = sign * bound
            removed_volume = abs(sign * bound - finite_bounds[axis, side]) / np.ptp(finite_bounds[axis])
            peeled_box = ReferenceBox(bounds, is_member, compute_exact_mean(y[is_member]))
            candidates.append(((peeled_box.mean, round(1 - removed_volume, 11)), peeled_box))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def find_best_paste(X, y, is_uncovered, box, peel_fraction):
    target_count = max(1, int(Fraction(str(peel_fraction)) * int(box.is_member.sum())))
    is_within = (box.bounds[:, 0] <= X) & (box.bounds[:, 1] >= X)
    candidates = [box]
    for axis in range(X.shape[1]):
        is_pasteable = is_uncovered & np.delete(is_within, axis, axis=1).all(axis=1)
        for side, sign in enumerate((-1, 1)):
            signed_scores = sign * X[:, axis]
            is_beyond = is_pasteable & (signed_scores > sign * box.bounds[axis, side])
            if is_beyond.any():
                bound = np.sort(signed_scores[is_beyond])[:target_count][-1]
                bounds = box.bounds.copy()
                bounds[axis, side] = sign * (bound if bound < signed_scores.max() else np.inf)
                is_member = box.is_member | (is_beyond & (signed_scores <= bound))
                candidates.append(ReferenceBox(bounds, is_member, compute_exact_mean(y[is_member])))
    return max(candidates, key=lambda candidate: candidate.mean)


def fit_next_box(X, y, is_uncovered, peel_fraction, min_support, *, paste=False, stop_at_best=False):
    min_size = Fraction(str(min_support)) * len(y)
    infinite_bounds = np.tile([-np.inf, np.inf], (X.shape[1], 1))
    trajectory = [ReferenceBox(infinite_bounds, is_uncovered, compute_exact_mean(y[is_uncovered]))]
    while peeled_box := find_best_peel(X, y, trajectory[-1], peel_fraction, min_size):
        if int(peeled_box.is_member.sum()) < min_size:
            break
        trajectory.append(peeled_box)
    box = max(trajectory, key=lambda step: step.mean) if stop_at_best else trajectory[-1]
    while paste and (pasted_box := find_best_paste(X, y, is_uncovered, box, peel_fraction)) is not box:
        box = pasted_box
    return box


def fit_first_box(X, y, peel_fraction, min_support, *, paste=False):
    return fit_next_box(X, y, np.ones(len(y), bool), peel_fraction, min_support, paste=paste)


def fit_covering(X, y, peel_fraction, min_support, *, paste=False, stop_at_best=False):
    """Return the boxes, without the remainder."""
    is_uncovered, boxes = np.ones(len(y), bool), []
    while True:
        box = fit_next_box(
            X, y, is_uncovered, peel_fraction, min_support, paste=paste, stop_at_best=stop_at_best
        )
        if (box.is_member == is_uncovered).all() or (stop_at_best and box.mean <= compute_exact_mean(y)):
            return boxes
        boxes.append(box)
        is_uncovered = is_uncovered & ~box.is_member


def count_boxes(X, y, peel_fraction, min_support, *, paste=False):
    boxes = fit_covering(X, y, peel_fraction, min_support, paste=paste)
    is_remainder = ~np.any([np.zeros(len(y), bool), *(box.is_member for box in boxes)], axis=0)
    means = [*(box.mean for box in boxes), compute_exact_mean(y[is_remainder])]
    last_number = max(number for number, mean in enumerate(means, 1) if mean >= compute_exact_mean(y))
    return min(last_number + 1, len(means))


def compute_box_variation(X, y, resamples, peel_fraction, min_support, *, paste=False, signed=False):
    """Compute the box coefficient of variation over `resamples`, each an array of row indices."""
    boxes = [fit_first_box(X[rows], y[rows], peel_fraction, min_support, paste=paste) for rows in resamples]
    bounds = np.clip([box.bounds for box in boxes], X.min(0)[:, None], X.max(0)[:, None]) - X.mean(0)[:, None]
    divisors = bounds.mean(axis=0) if signed else np.maximum(np.abs(bounds.mean(axis=0)), X.std(0)[:, None])
    return (bounds.std(axis=0, ddof=1) / divisors).sum()
