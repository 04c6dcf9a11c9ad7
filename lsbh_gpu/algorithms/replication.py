"""Tests of whether a split replicates in new samples.

The two groups that a rule assigns always differ, since the rule defined them. The test therefore requires an
antimode at the rule's threshold on its fixed projection. The null hypothesis is that the projected samples
are unimodal. A split that no such antimode shows can still replicate as a gap that follows the rule.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from lsbh_gpu.algorithms.connectivity import MAX_POINTS
from lsbh_gpu.algorithms.preprocessing.subsample import sort_rows_by_hash
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.admissibility import add_fluxes, is_admissible
from lsbh_gpu.algorithms.search.unsupervised.candidates import SplitCandidate
from lsbh_gpu.algorithms.search.unsupervised.outliers import find_outliers, get_max_outlier_count
from lsbh_gpu.algorithms.search.unsupervised.projection_search import (
    ProjectionSearchResult,
    search_projections,
)
from lsbh_gpu.algorithms.search.unsupervised.projections import NodeData, SparseProjection
from lsbh_gpu.algorithms.search.unsupervised.selection import run_node_test
from lsbh_gpu.algorithms.search.unsupervised.ties import jitter_tied_scores
from lsbh_gpu.algorithms.unimodality import MIN_SUBGROUP_SIZE, UnimodalityTest, find_antimodes
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host, to_host
from lsbh_gpu.backends.indexing import find_true_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.replication import ReplicationStatus, ReplicationTestResult
from lsbh_gpu.model.results import MIN_NODE_SIZE
from lsbh_gpu.model.rules import LinearProjection, SplitRule

# The samples between an antimode and the threshold, as a fraction of the smaller mode. A judgment: it allows
# for the sampling error of an antimode, while the rule still assigns three quarters of that mode correctly.
MAX_MISASSIGNED_FRACTION = 0.25
# Bounds the cost of a split's test.
_MAX_ANTIMODES = 4
# The half-width of an antimode in standard deviations of its projection, midway among those searched.
_ANTIMODE_HALF_WIDTH = 0.3
# The test of the fixed projection gets this share of the level, and the search for a gap the remainder.
_PROJECTION_LEVEL_SHARE = 0.9
# A judgment: a subspace contains the split's projection if it explains this fraction of its variance.
_MIN_EXPLAINED_VARIANCE_RATIO = 0.8


class _AntimodeTest(NamedTuple):
    """A unimodality test in one dimension. `antimode` is NaN if there is none."""

    statistic: float
    p_value: float
    antimode: float


def _run_antimode_test(backend: Backend, positions: Array) -> _AntimodeTest:
    """Test the device array `positions` (n,) for unimodality, and locate the most significant antimode."""
    xp, candidates = backend.xp, find_antimodes(backend, positions[None])
    test = UnimodalityTest([(candidates, np.ones(1, bool))])
    (statistics,) = test.compute_statistics()
    if not np.isfinite(statistic := statistics.max()):
        return _AntimodeTest(np.nan, 1.0, np.nan)
    weights, threshold = candidates.compute_hyperplane(*divmod(int(statistics.argmax()), statistics.shape[1]))
    is_below = positions <= threshold / float(weights[0])
    lower, upper = xp.where(is_below, positions, -np.inf).max(), xp.where(is_below, np.inf, positions).min()
    p_value = min(float(test.compute_p_values(np.array([statistic]))[0]) / _PROJECTION_LEVEL_SHARE, 1.0)
    return _AntimodeTest(float(statistic), p_value, float((lower + upper) / 2))


def _find_threshold_antimode(
    backend: Backend, positions: Array, test: _AntimodeTest, significance: float
) -> _AntimodeTest | None:
    """Find a significant antimode at zero, starting from the `test` of the device array `positions` (n,).

    A child may contain further subgroups with a deeper antimode. Truncating the samples there creates no
    mode, and every step must be significant, so the test keeps its level.
    """
    for _ in range(_MAX_ANTIMODES):
        if np.isnan(test.antimode) or test.p_value > significance:
            break
        is_above = positions > test.antimode
        above_count, positive_count = map(int, copy_to_host(is_above.sum(), (positions > 0).sum()))
        below_count, misassigned_count = len(positions) - above_count, abs(above_count - positive_count)
        if misassigned_count <= MAX_MISASSIGNED_FRACTION * min(above_count, below_count):
            return test
        is_retained, count = (is_above, above_count) if test.antimode < 0 else (~is_above, below_count)
        # The samples between the antimode and zero are one side of the threshold after truncation.
        if count < MIN_NODE_SIZE or min(misassigned_count, count - misassigned_count) < MIN_SUBGROUP_SIZE:
            break
        positions = positions[find_true_indices(backend.xp, is_retained, count)]
        next_test = _run_antimode_test(backend, positions)
        test = next_test._replace(p_value=max(test.p_value, next_test.p_value))
    return None


def _compute_jittered_scores(
    X: FeatureMatrix, projection: LinearProjection, rng: np.random.Generator
) -> Array | None:
    """Compute the scores (n,) of `X` on the device, with ties jittered; None if they are all equal."""
    backend, xp = X.backend, X.backend.xp
    features, center, loadings = map(
        backend.to_device, (projection.features, projection.center, projection.loadings)
    )
    moments = X.compute_moments().split_groups()[0]
    # Missing values take the cohort's mean. The model's center may be far away, and would be a point mass.
    means = xp.where(moments.counts[features] > 0, moments.means[features], center)
    recentered = LinearProjection(features, means, loadings)
    scores = recentered.project_rows(X)
    gram, score_range = copy_to_host(scores.T @ scores, scores.max() - scores.min())
    if not score_range:
        return None
    data, feature_std = NodeData(X, xp.arange(X.shape[0])), xp.sqrt(moments.variances[features])
    fit = SparseProjection(data, recentered, feature_std, scores, gram)
    return jitter_tied_scores(backend, [fit], [rng])[0][:, 0] + loadings[0] @ (means - center)


def compute_antimode_p_value(X: FeatureMatrix, projection: LinearProjection, *, seed: int) -> float:
    """Test the independent rows of `X` for an antimode anywhere on a `projection` with one component."""
    scores = _compute_jittered_scores(X, projection, np.random.default_rng(seed))
    return 1.0 if scores is None else _run_antimode_test(X.backend, scores).p_value


def _search_cohort(X: FeatureMatrix, seed: int) -> ProjectionSearchResult:
    """Search the rows of `X` as the default search would."""
    node = NodeData(X, sort_rows_by_hash(X, X.backend.xp.arange(X.shape[0])))
    return search_projections([node], UnsupervisedConfig(), [np.random.default_rng(seed)])[0]


def _is_continuum(result: ProjectionSearchResult, positions: Array, p_value: float) -> bool:
    """Return whether the antimode at zero of `positions` (n,) is only a fold of the searched rows."""
    offsets = to_host(positions[result.rows[:MAX_POINTS]])
    centered = offsets - offsets.mean()
    for search in result.searches:
        direction = np.linalg.lstsq(search.points - search.point_mean, centered)[0]
        explained_variance = (search.points @ direction).var()
        # A subspace that does not contain the projection is uninformative about its antimode.
        if explained_variance > _MIN_EXPLAINED_VARIANCE_RATIO * centered.var():
            scale = _ANTIMODE_HALF_WIDTH * centered.std()
            threshold = float(search.point_mean @ direction - offsets.mean()) / scale
            antimode = SplitCandidate(search, p_value, offsets > 0, direction / scale, threshold)
            if not is_admissible(add_fluxes([antimode], result)[0], result):
                return True
    return False


def _run_partition_test(result: ProjectionSearchResult, is_inside: Array, seed: int) -> ReplicationTestResult:
    """Test for an antimode or gap, among those of the search `result`, that follows `is_inside` (n,)."""
    sides, row_count = to_host(is_inside[result.rows[:MAX_POINTS]]), len(result.rows)

    def follows_rule(candidate: SplitCandidate) -> bool:
        error_count = int(np.count_nonzero(candidate.mask != sides))
        return min(error_count, len(sides) - error_count) < MAX_MISASSIGNED_FRACTION * candidate.smaller_size

    if not result.searches:
        return ReplicationTestResult(ReplicationStatus.NOT_REPLICATED, row_count, p_value=1.0)
    test = run_node_test(result, UnsupervisedConfig(), seed, follows_rule)
    status = ReplicationStatus.REPLICATED if test.is_promising else ReplicationStatus.NOT_REPLICATED
    status = ReplicationStatus.CONTINUUM if test.is_continuum else status
    return ReplicationTestResult(status, row_count, test.statistic, test.p_value)


def run_region_replication_test(X: FeatureMatrix, rule: SplitRule, *, seed: int) -> ReplicationTestResult:
    """Test for a gap along the boundary of a rule that is not a half space.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        Transformed values of independent samples.
    rule : SplitRule
    seed : int

    Returns
    -------
    ReplicationTestResult
    """
    if X.shape[0] < MIN_NODE_SIZE:
        return ReplicationTestResult(ReplicationStatus.TOO_SMALL, X.shape[0])
    is_inside = rule.assign_branches(rule.projection.project_rows(X)) == 0
    return _run_partition_test(_search_cohort(X, seed), is_inside, seed)


def run_split_replication_test(
    X: FeatureMatrix,
    projection: LinearProjection,
    threshold: float,
    *,
    significance: float,
    seed: int,
) -> ReplicationTestResult:
    """Test for an antimode at the threshold of a fixed projection.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        Transformed values of independent samples.
    projection : LinearProjection
        With one component.
    threshold : float
    significance : float
        The family-wise error rate.
    seed : int

    Returns
    -------
    ReplicationTestResult
    """
    backend, row_count = X.backend, X.shape[0]
    if row_count < MIN_NODE_SIZE:
        return ReplicationTestResult(ReplicationStatus.TOO_SMALL, row_count)
    outlier_rows = find_outliers(backend, [projection.project_rows(X)])[0][: get_max_outlier_count(row_count)]
    if outlier_rows.size:
        is_inlier, row_count = backend.xp.ones(row_count, bool), row_count - len(outlier_rows)
        is_inlier[backend.to_device(outlier_rows)] = False
        X = X.select_rows(find_true_indices(backend.xp, is_inlier, row_count))
    if (scores := _compute_jittered_scores(X, projection, np.random.default_rng(seed))) is None:
        return ReplicationTestResult(
            ReplicationStatus.NOT_REPLICATED, row_count, p_value=1.0, outlier_rows=outlier_rows
        )
    positions = scores - threshold

    status, test = ReplicationStatus.THRESHOLD_MISMATCH, _run_antimode_test(backend, positions)
    if threshold_test := _find_threshold_antimode(backend, positions, test, significance):
        status, test = ReplicationStatus.REPLICATED, threshold_test
    result = _search_cohort(X, seed)
    if test.p_value <= significance and _is_continuum(result, positions - test.antimode, test.p_value):
        status = ReplicationStatus.CONTINUUM
    if status != ReplicationStatus.REPLICATED:
        partition = _run_partition_test(result, positions > 0, seed)
        p_value = partition.p_value / (1 - _PROJECTION_LEVEL_SHARE)
        if partition.status == ReplicationStatus.REPLICATED and p_value <= significance:
            status, test = ReplicationStatus.REPLICATED, _AntimodeTest(partition.statistic, p_value, 0.0)
    return ReplicationTestResult(
        status, row_count, test.statistic, test.p_value, test.antimode, outlier_rows=outlier_rows
    )


def run_box_rank_test(response: HostArray, is_in_box: HostArray) -> ReplicationTestResult:
    """Run the one-sided Mann-Whitney test that a response is higher in a box than outside it.

    Parameters
    ----------
    response : ndarray of shape (n_samples,)
        Values of independent samples that were not used to fit the box.
    is_in_box : ndarray of bool of shape (n_samples,)

    Returns
    -------
    ReplicationTestResult
    """
    if min(is_in_box.sum(), (~is_in_box).sum()) < MIN_SUBGROUP_SIZE:
        return ReplicationTestResult(ReplicationStatus.TOO_SMALL, len(response))
    test = stats.mannwhitneyu(response[is_in_box], response[~is_in_box], alternative="greater")
    return ReplicationTestResult(
        ReplicationStatus.REPLICATED,
        len(response),
        test.statistic,
        max(test.pvalue, np.finfo(float).tiny),
        mean_in_box=response[is_in_box].mean(),
        mean_outside=response[~is_in_box].mean(),
    )
