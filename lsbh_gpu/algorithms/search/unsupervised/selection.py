"""The test of one node, and the choice of its split among the candidates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lsbh_gpu.algorithms.search.config import DEFAULT_SIGNIFICANCE, UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.admissibility import add_fluxes, is_admissible
from lsbh_gpu.algorithms.search.unsupervised.candidates import (
    MAX_PROPOSAL_P_VALUE,
    CandidateKind,
    SplitCandidate,
    fit_two_means,
    list_antimode_candidates,
    list_graph_candidates,
)
from lsbh_gpu.algorithms.search.unsupervised.projection_search import MAX_TESTED_ROWS, ProjectionSearchResult
from lsbh_gpu.backends import HostArray

# The number of candidates of each kind that are examined.
_MAX_EXAMINED = 5
# Two partitions are the same if they differ in less than this fraction of the smaller side.
_MIN_DIFFERENCE = 0.1
# The preference for a candidate is its explained variance, times this offset minus its log p-value, and it
# falls with the flux ratio at this rate. So the main groups are separated before a small batch effect.
_EVIDENCE_OFFSET, _FLUX_RATIO_PENALTY = 4.0, 3.0
# In a smaller node the nearest neighbors follow the largest factors, and say little about a split.
_MIN_POINTS_FOR_PENALTY = 100
# A candidate that is not significant still beats 2-means if its flux ratio is below this, unless it was
# chosen for that, or if its p-value is, unless it may be a fold.
_FALLBACK_LIMIT = 0.5


@dataclass(frozen=True, eq=False)
class NodeTest:
    """The result of testing one node.

    Attributes
    ----------
    candidate : SplitCandidate
        The split to make, significant or not.
    p_value, statistic : float
        Those of `candidate` if it is admissible, and otherwise those of the least p-value.
    is_continuum : bool
        Whether every candidate that was worth proposing is inadmissible. `p_value` then rejects nothing.
    null_statistics : ndarray or None
        The null distribution of `statistic`, if it is that of an antimode.
    """

    candidate: SplitCandidate
    p_value: float
    statistic: float
    is_continuum: bool
    null_statistics: HostArray | None

    @property
    def is_promising(self) -> bool:
        """Whether the split is admissible, and worth proposing."""
        return not self.is_continuum and self.p_value <= MAX_PROPOSAL_P_VALUE


def _is_strong(candidate: SplitCandidate) -> bool:
    """Return whether `candidate` is likely to stay significant at its node's share of the default level."""
    X, rows, _ = candidate.search.fit.data
    return candidate.p_value <= DEFAULT_SIGNIFICANCE * len(rows) / min(X.shape[0], MAX_TESTED_ROWS)


def _compute_preference(candidate: SplitCandidate) -> tuple[bool, float]:
    """Return a sort key that puts the best candidate last. Among weak candidates only the p-value counts."""
    if not _is_strong(candidate):
        return False, -round(candidate.p_value, 9)
    evidence = _EVIDENCE_OFFSET - math.log(candidate.p_value)
    has_flux = candidate.flux is not None and len(candidate.mask) >= _MIN_POINTS_FOR_PENALTY
    penalty = _FLUX_RATIO_PENALTY * candidate.flux_ratio if has_flux else 0.0
    return True, round(candidate.compute_explained_variance() * evidence * math.exp(-penalty), 9)


def select_distinct(candidates: Sequence[SplitCandidate]) -> list[SplitCandidate]:
    """Select the best few `candidates` that differ from each other."""
    selected: list[SplitCandidate] = []
    for candidate in sorted(candidates, key=_compute_preference, reverse=True):
        differences = [np.count_nonzero(candidate.mask != other.mask) for other in selected]
        min_difference = _MIN_DIFFERENCE * candidate.smaller_size
        if all(min(count, len(candidate.mask) - count) > min_difference for count in differences):
            selected.append(candidate)
        if len(selected) == _MAX_EXAMINED:
            break
    return selected


def _is_sensitive_to_missing(candidate: SplitCandidate, result: ProjectionSearchResult) -> bool:
    """Return whether the rule of `candidate` would misassign samples that lack a value.

    That holds for a rule on one feature, and for one that follows the shape of imputed values.
    """
    is_imputed_shape = candidate.direction is None and candidate.search.is_heavily_imputed
    return is_imputed_shape or candidate.search is result.single_feature


def _examine_candidates(
    candidates: Sequence[SplitCandidate], result: ProjectionSearchResult
) -> list[SplitCandidate]:
    """Measure the flux of the best few `candidates` of each kind, and sort those by preference."""
    kinds = [[item for item in candidates if item.kind == kind] for kind in CandidateKind]
    selected = [item for items in kinds for item in select_distinct(items)]
    examined = sorted(add_fluxes(selected, result), key=_compute_preference, reverse=True)
    return sorted(examined, key=lambda item: (not _is_strong(item), _is_sensitive_to_missing(item, result)))


def _select_fallback(examined: Sequence[SplitCandidate], result: ProjectionSearchResult) -> SplitCandidate:
    """Select the split of a node that has no admissible candidate worth proposing."""
    for item in examined:
        is_narrow = item.flux_ratio < _FALLBACK_LIMIT and item.kind != CandidateKind.COMMUNITY
        if is_narrow or (item.p_value < _FALLBACK_LIMIT and item.kind != CandidateKind.ANTIMODE):
            return item
    return fit_two_means(result.searches[0])


def run_node_test(
    result: ProjectionSearchResult,
    config: UnsupervisedConfig,
    seed: int,
    is_eligible: Callable[[SplitCandidate], bool] = lambda candidate: True,
) -> NodeTest:
    """Test a node, and choose its split. Neither depends on the significance level.

    Parameters
    ----------
    result : ProjectionSearchResult
        With at least one search.
    config : UnsupervisedConfig
    seed : int
    is_eligible : callable, default=all candidates
        Restricts the candidates that may be significant.

    Returns
    -------
    NodeTest
    """
    antimodes, test = list_antimode_candidates(result, config, seed)
    antimodes = list(filter(is_eligible, antimodes))
    proposed = [antimode for antimode in antimodes if antimode.p_value <= MAX_PROPOSAL_P_VALUE]
    if not result.is_inherited:
        proposed += filter(is_eligible, list_graph_candidates(result))
    examined = _examine_candidates(proposed, result)
    promising = [item for item in examined if item.p_value <= MAX_PROPOSAL_P_VALUE]
    best = candidate = next((item for item in promising if is_admissible(item, result)), None)
    is_continuum = candidate is None and bool(promising)
    if candidate is None:
        best = min(antimodes + examined, key=lambda item: item.p_value, default=None)
        candidate = _select_fallback(examined, result)
    for search in filter(None, [*result.searches, result.single_feature]):
        search.release_graph()
    if best is None:
        return NodeTest(candidate, 1.0, math.nan, False, None)
    has_null = not math.isnan(best.statistic) and best.search is not result.single_feature
    null_statistics = test.sample_null_statistics() if has_null else None
    return NodeTest(candidate, best.p_value, best.statistic, is_continuum, null_statistics)
