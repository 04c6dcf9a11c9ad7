"""Mapping a new batch or platform to the training scale, whatever its proportions of the subgroups.

The samples are assigned to the training centroids, and each feature gets the mean, and perhaps the variance,
that this composition would have had in training. The two steps alternate.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy

from lsbh_gpu.algorithms.disclosure import MIN_GROUP_SIZE
from lsbh_gpu.algorithms.replication import compute_antimode_p_value
from lsbh_gpu.algorithms.search.config import DEFAULT_SIGNIFICANCE
from lsbh_gpu.algorithms.specificity import has_nonspecific_difference
from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.feature_matrix import as_feature_matrix
from lsbh_gpu.model.results import MIN_NODE_SIZE
from lsbh_gpu.model.rules import LinearProjection

# Assignments to separated centroids settle in a few iterations.
_MAX_ITERATIONS = 15
# Restarts from a local optimum can miss solutions, so they are repeated while they reassign this fraction.
_MAX_RESTART_ROUNDS, _MIN_CHANGED_FRACTION = 4, 0.1
# The contrasts between centroids that are tested for an antimode, from the largest. Each costs power.
_MAX_CONTRASTS = 8
# Judgments. A normal population has a ratio of at least 1, and a real cohort of 19 tissues 0.38. With fewer
# centroids, a small cohort can have a low ratio by chance.
_MAX_DISTORTION_RATIO, _MIN_CLUSTER_COUNT = 0.5, 4
# A judgment: another solution is as plausible if it has this fraction of the best one's gain in likelihood
# over a single subgroup. Solutions that the data cannot tell apart differ only by the centroids' rounding.
_MIN_ALTERNATIVE_GAIN = 0.9


class MappingFailure(Enum):
    """The reason why a shift cannot be told from a difference between subgroups."""

    TOO_FEW_SAMPLES = auto()
    ONE_SUBGROUP = auto()
    NONSPECIFIC = auto()
    AMBIGUOUS = auto()


class CohortMap(NamedTuple):
    """The map ``values * scales - shifts``, with arrays of shape (m,)."""

    scales: HostArray
    shifts: HostArray


class _Solution(NamedTuple):
    """An assignment `labels` (n,) to the centroids, with its map and its log-likelihood."""

    likelihood: float
    labels: HostArray
    cohort_map: CohortMap


class _Problem:
    """The arguments of `estimate_cohort_map`, in units of the within-group standard deviations."""

    def __init__(
        self,
        values: HostArray,
        offsets: HostArray,
        centroids: HostArray,
        is_allowed: HostArray,
        rescale: bool,
    ) -> None:
        self.offsets, self.centroids, self.is_allowed, self.rescale = offsets, centroids, is_allowed, rescale
        self.is_present = ~np.isnan(values)
        self.counts = np.maximum(self.is_present.sum(axis=0), 1)
        self.means = np.nansum(values, axis=0) / self.counts
        self.centered = np.nan_to_num(values - self.means)
        self.stds = np.sqrt((self.centered**2).sum(axis=0) / self.counts)
        self.norms = self.is_present @ (centroids**2).T

    def match_moments(self, means: HostArray, between_variances: HostArray) -> CohortMap:
        """Return the map to these `means` (m,) and, with rescaling, to these variances (m,) plus 1."""
        is_scaled = self.rescale & (self.stds > np.finfo(np.float32).eps * abs(self.means))
        scales = np.where(is_scaled, np.sqrt(1 + between_variances) / np.where(is_scaled, self.stds, 1), 1.0)
        return CohortMap(scales, self.means * scales - means)

    def map_values(self, cohort_map: CohortMap) -> HostArray:
        """Return the mapped values (n, m) without the known offsets, and 0 where they are missing."""
        mapped = (self.centered + self.means) * cohort_map.scales - cohort_map.shifts - self.offsets
        return np.asarray(mapped * self.is_present)

    def assign_centroids(self, mapped: HostArray) -> HostArray:
        """Return the nearest allowed centroid (n,) of each row of `mapped`."""
        return np.where(self.is_allowed, self.norms - 2 * mapped @ self.centroids.T, np.inf).argmin(axis=1)

    def evaluate_labels(self, labels: HostArray) -> tuple[_Solution, HostArray]:
        """Fit the map for these `labels` (n,), and return it with the mapped values."""
        targets = (self.centroids[labels] + self.offsets) * self.is_present
        means = targets.sum(axis=0) / self.counts
        cohort_map = self.match_moments(
            means, np.maximum((targets**2).sum(axis=0) / self.counts - means**2, 0)
        )
        mapped, sizes = self.map_values(cohort_map), np.bincount(labels)
        likelihood = -(((mapped - self.centroids[labels]) * self.is_present) ** 2).sum() / 2
        likelihood += self.counts @ np.log(cohort_map.scales) + np.log(sizes[labels] / len(labels)).sum()
        return _Solution(float(likelihood), labels, cohort_map), mapped

    def refine_map(self, cohort_map: CohortMap) -> _Solution:
        """Alternate between assignment and estimation, from an initial `cohort_map`."""
        labels = self.assign_centroids(self.map_values(cohort_map))
        for _ in range(_MAX_ITERATIONS):
            solution, mapped = self.evaluate_labels(labels)
            if np.array_equal(labels := self.assign_centroids(mapped), solution.labels):
                break
        return solution


def _search_solutions(problem: _Problem, initial: CohortMap) -> list[_Solution]:
    """Refine the `initial` map, and then the best one with its largest group moved to each centroid."""
    solutions, centroids = [problem.refine_map(initial)], problem.centroids
    best = solutions[0]
    for _ in range(_MAX_RESTART_ROUNDS):
        (scales, shifts), largest = best.cohort_map, centroids[np.bincount(best.labels).argmax()]
        solutions += [problem.refine_map(CohortMap(scales, shifts + largest - other)) for other in centroids]
        previous, best = best, max(solutions, key=lambda solution: solution.likelihood)
        if np.mean(best.labels != previous.labels) < _MIN_CHANGED_FRACTION:
            break
    return solutions


def _find_antimode_failure(
    problem: _Problem, solution: _Solution, has_count_noise: bool
) -> MappingFailure | None:
    """Return None if a contrast between the samples' centroids has an antimode that is specific to it."""
    used_labels, failure = np.unique(solution.labels), MappingFailure.ONE_SUBGROUP
    centroids = problem.centroids[used_labels]
    if len(centroids) < 2:
        return failure
    mapped = np.where(problem.is_present, problem.map_values(solution.cohort_map), np.nan)
    X = as_feature_matrix(mapped)
    X.has_count_noise = has_count_noise
    nodes = hierarchy.to_tree(hierarchy.ward(centroids), rd=True)[1][len(centroids) :][::-1][:_MAX_CONTRASTS]
    for node in nodes:
        sides = node.left.pre_order(), node.right.pre_order()
        contrast = centroids[sides[0]].mean(0) - centroids[sides[1]].mean(0)
        projection = LinearProjection(np.arange(len(contrast)), centroids.mean(axis=0), contrast[None])
        if compute_antimode_p_value(X, projection, seed=0) <= DEFAULT_SIGNIFICANCE / len(nodes):
            first, second = (np.isin(solution.labels, used_labels[side]) for side in sides)
            targets = problem.centroids[solution.labels]
            effects = targets[first].mean(axis=0) - targets[second].mean(axis=0)
            if not has_nonspecific_difference(mapped[first], mapped[second], effects):
                return None
            failure = MappingFailure.NONSPECIFIC
    return failure


def _has_tight_clusters(problem: _Problem, solution: _Solution) -> bool:
    """Return whether the samples lie much nearer to their centroids than normal ones could to any.

    This detects many subgroups of a few samples each, which no single projection separates. The reference is
    the rate-distortion bound (Cover and Thomas 2006, theorem 10.3.3) in the span of the centroids.
    """
    centroids = problem.centroids[np.unique(solution.labels)]
    if len(centroids) < _MIN_CLUSTER_COUNT:
        return False
    basis = np.linalg.svd(centroids - centroids.mean(axis=0), full_matrices=False)[2][: len(centroids) - 1].T
    mapped = problem.map_values(solution.cohort_map)
    residuals = (mapped - problem.centroids[solution.labels]) * problem.is_present @ basis
    singular_values = np.linalg.svd((mapped - mapped.mean(axis=0)) @ basis, compute_uv=False)
    variances = np.maximum(singular_values**2 / len(mapped), np.finfo(float).tiny)
    log_levels = (np.log(variances).cumsum() - 2 * np.log(len(centroids))) / np.arange(1, len(variances) + 1)
    bound = np.minimum(variances, np.exp(log_levels.max())).sum()
    return bool((residuals**2).sum() / len(mapped) < _MAX_DISTORTION_RATIO * bound)


def estimate_cohort_map(
    values: HostArray,
    offsets: HostArray,
    centroids: HostArray,
    stds: HostArray,
    is_allowed: HostArray,
    *,
    rescale: bool,
    has_count_noise: bool = False,
) -> CohortMap | MappingFailure:
    """Estimate the map from one batch of independent samples to the training scale.

    Parameters
    ----------
    values : ndarray of shape (n, m)
        Transformed, with NaN where missing.
    offsets : ndarray of shape (n, m)
        The known effects of covariates, on the training scale.
    centroids : ndarray of shape (k, m)
        The means of the training subgroups.
    stds : ndarray of shape (m,)
        The standard deviations within the training subgroups.
    is_allowed : boolean ndarray of shape (n, k)
        The centroids of each sample's class.
    rescale : bool
        Whether each feature has its own factor, in addition to its shift.
    has_count_noise : bool, default=False
        Whether `values` are transformed counts.

    Returns
    -------
    CohortMap or MappingFailure
    """
    if len(values) < (MIN_NODE_SIZE if rescale else MIN_GROUP_SIZE):
        return MappingFailure.TOO_FEW_SAMPLES
    # Samples whose class has one subgroup fix the shift, whatever the others are.
    is_anchored = np.count_nonzero(is_allowed.sum(axis=1) == 1) >= MIN_GROUP_SIZE
    if len(values) < MIN_NODE_SIZE and not is_anchored:
        return MappingFailure.TOO_FEW_SAMPLES
    origin = centroids.mean(axis=0)
    centroids = (centroids - origin) / stds
    problem = _Problem(values / stds, offsets / stds, centroids, is_allowed, rescale)
    weights = (is_allowed / is_allowed.sum(axis=1, keepdims=True)).mean(axis=0)
    mean = weights @ centroids
    initial = problem.match_moments(mean + problem.offsets.mean(axis=0), weights @ (centroids - mean) ** 2)
    solutions = _search_solutions(problem, initial)
    best = max(solutions, key=lambda solution: solution.likelihood)
    if not is_anchored:
        if not _has_tight_clusters(problem, best) and (
            failure := _find_antimode_failure(problem, best, has_count_noise)
        ):
            return failure
        baseline = problem.evaluate_labels(np.zeros(len(values), int))[0].likelihood
        if any(
            other.likelihood - baseline >= _MIN_ALTERNATIVE_GAIN * (best.likelihood - baseline)
            and np.mean(other.labels != best.labels) > 0.5
            for other in solutions
        ):
            return MappingFailure.AMBIGUOUS
    return CohortMap(best.cohort_map.scales, best.cohort_map.shifts * stds - origin)
