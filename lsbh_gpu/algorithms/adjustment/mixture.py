"""Finding well-separated groups in scores that covariates have shifted.

The model is a Gaussian mixture with a common covariance, plus additive covariate effects. Its components are
merged unless a significant antimode separates them. Unimodal data therefore give one group, and with it plain
regression, which cannot create or sharpen a mode by moving batches between groups.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy

from lsbh_gpu.algorithms.adjustment.regression import GROUP_RIDGE
from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.design import Design

# Surplus components are merged, so a coarse sequence suffices. It ends once two fail to improve the BIC.
_COMPONENT_COUNTS, _MAX_FAILURE_COUNT = (2, 3, 4, 6, 9, 13, 20, 30), 2
# Separated groups converge in a few iterations, and the others are merged anyway.
_N_ITERATIONS, _TRANSLATION_ITERATIONS = 10, (1, 4)
# A judgment: the overall proportions weigh as much as this many samples of a level.
_PRIOR_SAMPLE_COUNT = 3.0
# Two components also start from the sign of each of this many leading scores.
_N_AXIS_STARTS = 3
# Bounds the quadratic cost of Ward's method, which only gives initial centers.
_MAX_INITIAL_ROWS = 600
# Keeps the covariance of discrete scores invertible, as a fraction of their variance.
_MIN_RELATIVE_VARIANCE = 1e-4
# A judgment, checked on the nulls of bench/adjustment.py: seven samples beside an empty window reach it.
_MIN_ANTIMODE_Z_SCORE = 2.5
# Judgments: two groups are disjoint if less than this fraction of the expected pairs of their samples share a
# level, and chance would give at least this many such pairs.
_MAX_SHARED_PAIR_FRACTION, _MIN_EXPECTED_PAIR_COUNT = 0.1, 20


class Mixture(NamedTuple):
    """A fitted mixture.

    Attributes
    ----------
    bic : float
        Half the negative BIC, so that larger is better.
    effects : ndarray of shape (n_effects, q)
    whitening : ndarray of shape (q, q)
    centers : ndarray of shape (k, q)
        Whitened.
    log_weights : ndarray of shape (k,)
    """

    bic: float
    effects: HostArray
    whitening: HostArray
    centers: HostArray
    log_weights: HostArray

    def whiten_scores(self, scores: HostArray, design: Design) -> HostArray:
        """Remove the covariate effects from `scores` (n, q), and whiten them."""
        return np.asarray((scores - design.matrix @ self.effects) @ self.whitening)

    def compute_logits(self, points: HostArray) -> HostArray:
        """Compute the log densities (n, k) of whitened `points`, without the term in their squared norm."""
        return points @ self.centers.T + (self.log_weights - (self.centers**2).sum(axis=1) / 2)


def _translate_levels(mixture: Mixture, points: HostArray, codes: HostArray) -> HostArray:
    """Move each level of `codes` (n,) by the difference of two centers, if that raises its likelihood."""
    centers, logits, level_count = mixture.centers, mixture.compute_logits(points), codes.max() + 1
    counts = np.bincount(codes * len(centers) + logits.argmax(axis=1), minlength=level_count * len(centers))
    origins = points - centers[counts.reshape(level_count, -1).argmax(axis=1)[codes]]
    origin_logits, likelihoods = mixture.compute_logits(origins), []
    for center in centers:
        row_likelihoods = (origin_logits + centers @ center).max(axis=1) - origins @ center
        likelihoods.append(np.bincount(codes, row_likelihoods - center @ center / 2))
    return np.asarray(origins + centers[np.argmax(likelihoods, axis=0)[codes]])


def _compute_level_logits(design: Design, memberships: HostArray, iteration: int) -> HostArray | float:
    """Compute the log ratios (n, k) of each sample's level's proportions, without it, to the overall ones.

    They are zero in the first iterations, which align the levels. The term with the most levels is used.
    """
    if iteration < _N_ITERATIONS // 2 or not np.ptp(design.indices, axis=0).any():
        return 0.0
    codes, proportions = design.indices[:, np.ptp(design.indices, axis=0).argmax()], memberships.mean(axis=0)
    others = np.maximum((design.transposed @ memberships)[codes] - memberships, 0.0)
    ratios = others / (proportions + np.finfo(float).eps) + _PRIOR_SAMPLE_COUNT
    return np.asarray(np.log(ratios / (others.sum(axis=1, keepdims=True) + _PRIOR_SAMPLE_COUNT)))


def _run_em(scores: HostArray, design: Design, memberships: HostArray, residual_df: int) -> Mixture:
    """Fit the mixture to centered `scores` (n, q) by EM, from initial `memberships` (n, k).

    The likelihood is the restricted one, with `residual_df` degrees of freedom: otherwise the free shifts of
    many small batches would favor too many components.
    """
    (row_count, dimension), component_count = scores.shape, memberships.shape[1]
    residuals = scores - design.compute_fit(scores)
    floor = np.diag(_MIN_RELATIVE_VARIANCE * residuals.var(axis=0) + np.finfo(float).eps * scores.var())
    for iteration in range(_N_ITERATIONS if component_count > 1 else 1):
        sizes = memberships.sum(axis=0) + np.finfo(float).eps
        gram = np.diag(sizes * (1 + GROUP_RIDGE)) - memberships.T @ design.compute_fit(memberships)
        means = np.linalg.solve(gram, memberships.T @ residuals)
        effects = design.solve_normal_equations(design.transposed @ (scores - memberships @ means))
        covariance = (residuals.T @ residuals - means.T @ gram @ means) / residual_df + floor
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        mixture = Mixture(0.0, effects, whitening, means @ whitening, np.log(sizes / row_count))
        points = mixture.whiten_scores(scores, design)
        if iteration in _TRANSLATION_ITERATIONS:
            for codes in design.indices.T[list(design.is_categorical)]:
                points = _translate_levels(mixture, points, codes)
        logits = mixture.compute_logits(points) + _compute_level_logits(design, memberships, iteration)
        maxima = logits.max(axis=1, keepdims=True)
        densities = np.exp(logits - maxima)
        totals = densities.sum(axis=1, keepdims=True)
        memberships = densities / totals
    likelihood = (np.log(totals) + maxima).sum() - (points**2).sum() / 2
    likelihood += residual_df * np.log(whitening.diagonal()).sum()
    return mixture._replace(bic=likelihood - component_count * (dimension + 1) * np.log(row_count) / 2)


def _initialize_memberships(points: HostArray, tree: HostArray, component_count: int) -> HostArray:
    """Assign `points` (n, q) to the nearest center of a cut of the `tree` of the first of them."""
    labels = hierarchy.fcluster(tree, component_count, "maxclust")
    centers = np.array([points[: len(labels)][labels == label].mean(axis=0) for label in np.unique(labels)])
    return np.eye(len(centers))[(points @ centers.T - (centers**2).sum(axis=1) / 2).argmax(axis=1)]


def fit_mixture(scores: HostArray, design: Design, residual_df: int) -> Mixture:
    """Fit mixtures to centered `scores` (n, q), and select one by BIC.

    The rows are in random order, and the columns in ascending order of variance.
    """
    best, failure_count = _run_em(scores, design, np.ones((len(scores), 1)), residual_df), 0
    # The residuals suit large covariate effects, and the scores themselves suit unbalanced groups.
    starts = [scores - design.compute_fit(scores), scores]
    trees = [hierarchy.ward(points[:_MAX_INITIAL_ROWS]) for points in starts]
    for count in _COMPONENT_COUNTS:
        if failure_count == _MAX_FAILURE_COUNT or count + scores.shape[1] > residual_df / 2:
            break
        initial = [_initialize_memberships(*start, count) for start in zip(starts, trees, strict=True)]
        if count == 2:
            initial += [np.c_[axis > 0, axis <= 0].astype(float) for axis in starts[0].T[-_N_AXIS_STARTS:]]
        fits = [_run_em(scores, design, memberships, residual_df) for memberships in initial]
        selected = max([best, *fits], key=lambda mixture: mixture.bic)
        best, failure_count = selected, failure_count + 1 if selected is best else 0
    return best


def _compare_groups(first: HostArray, second: HostArray) -> float:
    """Return the squared distance between two sets of points, or infinity if an antimode separates them."""
    origin = first.mean(axis=0)
    axis = second.mean(axis=0) - origin
    positions = (np.concatenate([first, second]) - origin) @ axis / max(axis @ axis, np.finfo(float).eps)
    start_count, middle_count, end_count = (np.sum(abs(positions - center) < 1 / 6) for center in (0, 0.5, 1))
    mode_count = min(start_count, end_count)
    is_separated = mode_count - middle_count > _MIN_ANTIMODE_Z_SCORE * np.sqrt(mode_count + middle_count)
    return np.inf if is_separated else float(axis @ axis)


def merge_components(points: HostArray, labels: HostArray, component_count: int) -> HostArray:
    """Merge the nearest components without an antimode between them, and return each one's group (k,)."""
    groups, present = np.full(component_count, labels[0]), np.unique(labels)
    groups[present] = present
    members = {label: points[labels == label] for label in present}
    distances = {(a, b): _compare_groups(members[a], members[b]) for a, b in combinations(present, 2)}
    while min(distances.values(), default=np.inf) < np.inf:
        kept, removed = min(distances, key=distances.__getitem__)
        members[kept] = np.concatenate([members[kept], members.pop(removed)])
        groups[groups == removed] = kept
        distances = {
            (a, b): _compare_groups(members[a], members[b]) if kept in (a, b) else distance
            for (a, b), distance in distances.items()
            if removed not in (a, b)
        }
    return np.asarray(np.unique(groups, return_inverse=True)[1])


def _find_disjoint_pairs(memberships: HostArray, design: Design) -> HostArray:
    """Find the pairs (k, k) of groups in `memberships` (n, k) that share almost no level of a covariate."""
    sizes, level_counts = memberships.sum(axis=0), design.transposed @ memberships
    is_disjoint = np.zeros((len(sizes), len(sizes)), bool)
    for codes in design.indices.T[list(design.is_categorical)]:
        counts = level_counts[np.unique(codes)]
        level_sizes = counts.sum(axis=1)
        expected = np.outer(sizes, sizes) * (level_sizes @ (level_sizes - 1)) / len(codes) ** 2
        is_rare = counts.T @ counts < _MAX_SHARED_PAIR_FRACTION * expected
        is_disjoint |= is_rare & (expected >= _MIN_EXPECTED_PAIR_COUNT)
    return is_disjoint


def merge_disjoint_groups(points: HostArray, groups: HostArray, design: Design) -> HostArray:
    """Merge the `groups` (n,) that share no level, if they are nearer to each other than to those that do.

    Such groups are one subgroup with batch effects of its own. Left apart, they would not count in the
    effects, and the other subgroups alone would align the batches.
    """
    while True:
        groups = np.unique(groups, return_inverse=True)[1]
        memberships = np.eye(groups.max() + 1)[groups]
        means = memberships.T @ points / memberships.sum(axis=0)[:, None]
        distances = ((means[:, None] - means) ** 2).sum(axis=2)
        np.fill_diagonal(distances, np.inf)
        limits = np.where(_find_disjoint_pairs(memberships, design), np.inf, distances).min(axis=1)
        distances[distances >= np.minimum.outer(limits, limits)] = np.inf
        if distances.min() == np.inf:
            return groups
        kept, removed = np.unravel_index(distances.argmin(), distances.shape)
        groups[groups == removed] = kept
