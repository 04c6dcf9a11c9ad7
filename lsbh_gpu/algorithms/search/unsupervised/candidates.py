"""Candidate splits of a node, each with a p-value: antimodes, gaps, communities and a 2-means partition.

A candidate is described on the node's first rows, the subsample of `ProjectionSearch.points`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, islice

import numpy as np

from lsbh_gpu.algorithms.connectivity import (
    MIN_COMMUNITY_SIZE,
    Flux,
    iterate_gaps,
    propose_communities,
    refine_partitions,
)
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.projection_search import ProjectionSearch, ProjectionSearchResult
from lsbh_gpu.algorithms.unimodality import MIN_SUBGROUP_SIZE, UnimodalityTest
from lsbh_gpu.algorithms.unimodality.likelihood_ratios import BANDWIDTHS, BINS_PER_STD
from lsbh_gpu.backends import Array, HostArray

MAX_PROPOSAL_P_VALUE = 0.2
"""A candidate with a larger p-value is no better a guess than a 2-means partition."""

# The shares of a node's level. Gaps get the remainder, since only a thin curve has them by chance, and its
# antimodes are folds. In one dimension both tests are at their least favorable, so gaps get less there.
_PROJECTION_LEVEL_SHARE, _SINGLE_FEATURE_LEVEL_SHARE, _LINE_GAP_SHARE = 0.85, 0.05, 0.2
# Further antimodes or gaps of one projection are slight variants of these.
_MAX_ANTIMODES, _MAX_GAPS = 80, 40
# Statistics are compared to this many decimals, so that a backend's summation order cannot reorder them.
_COMPARED_DECIMALS = 9
# The half-width of a box that has about the variance of a biweight kernel of half-width 1.
_BOX_WIDTH_RATIO = 0.55
# 2-means starts from each of this many components. It converges long before the limit on iterations.
_N_KMEANS_STARTS, _MAX_KMEANS_ITERATIONS = 3, 20


class CandidateKind(Enum):
    """How a candidate was found, which decides how it is tested."""

    ANTIMODE = auto()
    GAP = auto()
    COMMUNITY = auto()
    TWO_MEANS = auto()


@dataclass(frozen=True, eq=False)
class SplitCandidate:
    """A partition of a node in two.

    Attributes
    ----------
    search : ProjectionSearch
        The space in which it was found.
    p_value : float
        It allows for the whole search of the node.
    mask : boolean ndarray of shape (m,)
        One side, among ``search.points``.
    direction : ndarray of shape (q,) or None
        For a hyperplane, that side has ``scores @ direction > threshold``, and an antimode has a half-width
        of 1. Otherwise a sample lies on the side of its nearest point.
    threshold : float
    statistic : float
        The statistic of the unimodality test; NaN unless it is an antimode.
    flux : Flux or None
        None until it is measured. A community's p-value is 1 until then.
    kind : CandidateKind
    """

    search: ProjectionSearch
    p_value: float
    mask: HostArray
    direction: HostArray | None = None
    threshold: float = 0.0
    statistic: float = float("nan")
    flux: Flux | None = None
    kind: CandidateKind = CandidateKind.ANTIMODE

    @property
    def flux_ratio(self) -> float:
        """The ratio of `flux`, or NaN."""
        return float("nan") if self.flux is None else self.flux.ratio

    @property
    def smaller_size(self) -> int:
        """The number of points on the smaller side."""
        size = int(np.count_nonzero(self.mask))
        return min(size, len(self.mask) - size)

    def compute_explained_variance(self) -> float:
        """Compute the fraction of the points' variance that lies between the two sides."""
        points, size = self.search.points, self.smaller_size
        total = self.mask @ points - self.mask.sum() * self.search.point_mean
        return float(total @ total / max(size * (len(points) - size), 1) / self.search.total_variance)

    def assign_sides(self, scores: Array) -> Array:
        """Return which rows of the device array `scores` (n, q) lie on the side of `mask`."""
        backend = self.search.backend
        if self.direction is not None:
            return scores @ backend.to_device(self.direction) > self.threshold
        points = self.search.scores[: len(self.mask)]
        return backend.to_device(self.mask)[backend.find_nearest_neighbors(points, scores, 1).indices[:, 0]]


def _iterate_antimodes(
    search: ProjectionSearch, statistics: HostArray, p_values: HostArray
) -> Iterator[SplitCandidate]:
    """Yield the best antimode of `search`, and the others that are worth proposing, by their `statistics`."""
    antimodes = search.antimodes
    seen: set[bytes] = set()
    assert antimodes is not None
    order = np.argsort(-statistics.round(_COMPARED_DECIMALS), axis=None, kind="stable")[:_MAX_ANTIMODES]
    for start, bandwidth in zip(*np.unravel_index(order, statistics.shape), strict=True):
        p_value, statistic = float(p_values[start, bandwidth]), float(statistics[start, bandwidth])
        if statistic == -np.inf or (seen and p_value > MAX_PROPOSAL_P_VALUE):
            return
        weights, threshold = antimodes.compute_hyperplane(start, bandwidth)
        half_width = _BOX_WIDTH_RATIO * BANDWIDTHS[bandwidth] / BINS_PER_STD
        direction = np.zeros(search.points.shape[1])
        direction[: len(weights)] = weights / half_width
        mask = search.points @ direction > threshold / half_width
        if (key := (mask ^ mask[0]).tobytes()) not in seen:
            seen.add(key)
            yield SplitCandidate(search, p_value, mask, direction, threshold / half_width, statistic)


def list_antimode_candidates(
    result: ProjectionSearchResult, config: UnsupervisedConfig, seed: int
) -> tuple[list[SplitCandidate], UnimodalityTest]:
    """List the antimodes of a node that are worth proposing, and at least the best of each projection.

    Parameters
    ----------
    result : ProjectionSearchResult
        With at least one search.
    config : UnsupervisedConfig
    seed : int

    Returns
    -------
    candidates : list of SplitCandidate
    test : UnimodalityTest
        The test of the sparse projections.
    """
    families = [(result.searches, _PROJECTION_LEVEL_SHARE)]
    if result.single_feature is not None:
        families.append(([result.single_feature], _SINGLE_FEATURE_LEVEL_SHARE / result.scanned_feature_count))
    candidates: list[SplitCandidate] = []
    tests = []
    for searches, share in families:
        tested = [(search, search.antimodes) for search in searches if search.antimodes is not None]
        pairs = [(antimodes, search.dimension_mask) for search, antimodes in tested]
        tests.append(UnimodalityTest(pairs, config.n_test_resamples, seed))
        for (search, _), statistics in zip(tested, tests[-1].compute_statistics(), strict=True):
            p_values = np.minimum(tests[-1].compute_p_values(statistics.ravel()) / share, 1.0)
            candidates += _iterate_antimodes(search, statistics, p_values.reshape(statistics.shape))
    return candidates, tests[0]


def _iterate_gaps(search: ProjectionSearch) -> Iterator[SplitCandidate]:
    """Yield the best gaps of `search`."""
    share = 1 if len(search.fit.gram) > 1 else _LINE_GAP_SHARE
    for gap in islice(iterate_gaps(*search.graph_summary[:2]), _MAX_GAPS):
        yield SplitCandidate(search, min(gap.p_value / share, 1), gap.mask, kind=CandidateKind.GAP)


def _iterate_communities(search: ProjectionSearch, is_refined: bool) -> Iterator[SplitCandidate]:
    """Yield the best communities of `search`."""
    masks = propose_communities(search.graph_summary[2])
    for mask in refine_partitions(search.graph, masks) if is_refined and len(masks) else masks:
        candidate = SplitCandidate(search, 1.0, mask, kind=CandidateKind.COMMUNITY)
        if candidate.smaller_size >= MIN_COMMUNITY_SIZE:
            yield candidate


def list_graph_candidates(result: ProjectionSearchResult, *, is_refined: bool = True) -> list[SplitCandidate]:
    """List the gaps and communities in each projection of a node whose distances represent all features.

    If `is_refined`, the communities are refined, which takes a synchronization for each projection.
    """
    searches = [search for search in result.searches if search.fit.is_representative]
    return [
        item
        for search in searches
        for item in chain(_iterate_gaps(search), _iterate_communities(search, is_refined))
    ]


def fit_two_means(search: ProjectionSearch) -> SplitCandidate:
    """Partition the points of `search` by 2-means, or at a median if that leaves too small a side."""
    offsets = search.points - search.point_mean
    directions = np.eye(offsets.shape[1])[:_N_KMEANS_STARTS]
    thresholds = np.median(directions @ offsets.T, axis=1)
    masks = directions @ offsets.T > thresholds[:, None]
    fallback = masks[0], directions[0], thresholds[0]
    for _ in range(_MAX_KMEANS_ITERATIONS):
        sums, sizes = masks @ offsets, masks.sum(axis=1, keepdims=True)
        above, below = sums / np.maximum(sizes, 1), -sums / np.maximum(len(offsets) - sizes, 1)
        directions, thresholds = above - below, ((above**2).sum(axis=1) - (below**2).sum(axis=1)) / 2
        previous_masks, masks = masks, directions @ offsets.T > thresholds[:, None]
        if np.array_equal(masks, previous_masks):
            break
    *candidates, median_split = (
        SplitCandidate(
            search,
            1.0,
            mask,
            direction,
            float(threshold + search.point_mean @ direction),
            kind=CandidateKind.TWO_MEANS,
        )
        for mask, direction, threshold in [*zip(masks, directions, thresholds, strict=True), fallback]
    )
    return max(
        (candidate for candidate in candidates if candidate.smaller_size >= MIN_SUBGROUP_SIZE),
        key=lambda candidate: round(candidate.compute_explained_variance(), _COMPARED_DECIMALS),
        default=median_split,
    )
