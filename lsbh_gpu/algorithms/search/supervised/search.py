"""Dividing the samples, and testing each candidate bump in those that the search did not use."""

from dataclasses import replace

import numpy as np
from scipy import stats

from lsbh_gpu.algorithms.search.config import SupervisedConfig
from lsbh_gpu.algorithms.search.supervised.candidates import BumpCandidate, find_candidates
from lsbh_gpu.backends import Backend, HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.notices import Notice, NoticeKind
from lsbh_gpu.model.results import NodeStatus, PartitionNode, SearchInput, SearchResult
from lsbh_gpu.model.rules import SplitRule
from lsbh_gpu.model.tree import Tree

# Each half must hold a box of the minimum size and a larger remainder.
_MIN_SAMPLES = 40
# Bounds the cost of the search. Further samples add more to the power of the test than to the box's accuracy.
_MAX_SEARCH_ROWS = 5000


def run_rank_test(inside: HostArray, outside: HostArray) -> tuple[float, float]:
    """Test whether responses `inside` (m,) a box tend to exceed those `outside` (n,) it.

    The null hypothesis is a probability of one half. The larger of two variances is used: Mann and Whitney's,
    which is right for equal distributions, and Brunner and Munzel's, which allows unequal dispersions.

    Returns
    -------
    probability : float
        That a response inside exceeds one outside, with ties counting half.
    p_value : float
    """
    m, n = len(inside), len(outside)
    if min(m, n) < 2:
        return np.nan, 1.0
    ranks = stats.rankdata(np.r_[inside, outside])
    inside_placements, outside_placements = (
        ranks[:m] - stats.rankdata(inside),
        ranks[m:] - stats.rankdata(outside),
    )
    pooled_variance = ranks.var(ddof=1) * m * n / (m + n)
    variance = max(pooled_variance, m * inside_placements.var(ddof=1) + n * outside_placements.var(ddof=1))
    excess = inside_placements.sum() - m * n / 2 - 0.5
    p_value = stats.t.sf(excess / np.sqrt(variance), min(m, n) - 1) if variance else 1.0
    return inside_placements.sum() / (m * n), max(float(p_value), np.finfo(float).tiny)


def _run_holdout_tests(
    X: FeatureMatrix, response: HostArray, candidates: list[BumpCandidate], holdout_mask: HostArray
) -> list[PartitionNode]:
    """Return a node for each candidate, of the samples in no earlier box, tested in its held-out samples."""
    nodes, rows, name, adjusted_p_value = [], np.arange(len(holdout_mask)), "all", 0.0
    for index, (projection, box, hyperparameters) in enumerate(candidates):
        rule = SplitRule(name, projection, (box,), (index, index + 1))
        is_inside = to_host(rule.assign_branches(projection.project_rows(X, rows)) == 0)
        inside, outside = (response[rows[mask & holdout_mask[rows]]] for mask in (is_inside, ~is_inside))
        statistic, p_value = run_rank_test(inside, outside)
        # Holm's steps, in the order of the search, since a bump's rule needs the rules before it.
        adjusted_p_value = max(adjusted_p_value, min(1.0, p_value * (len(candidates) - index)))
        nodes.append(
            PartitionNode(
                name,
                0,
                rows,
                NodeStatus.NONE_FOUND,
                rule,
                statistic,
                p_value,
                adjusted_p_value,
                hyperparameters=hyperparameters,
                details={"held_out_in_box": len(inside), "held_out_outside": len(outside)},
                node_id=index,
                parent_id=index - 1 if index else None,
            )
        )
        rows, name = rows[~is_inside], f"{name}/2"
    return nodes


def search_subgroups(backend: Backend, search_input: SearchInput, config: SupervisedConfig) -> SearchResult:
    """Search for bumps in a continuous response.

    Parameters
    ----------
    backend : Backend
        The backend of ``search_input.values``.
    search_input : SearchInput
    config : SupervisedConfig

    Returns
    -------
    SearchResult
        The significant bumps are subgroups 0, 1, ..., and all other samples are the last.
    """
    X, response, seed = search_input.values, search_input.response, search_input.seed
    assert response is not None
    n, tree, no_outliers = len(response), Tree.create_single_leaf(), np.empty(0, int)
    if n < _MIN_SAMPLES:
        nodes = [PartitionNode("all", 0, np.arange(n), NodeStatus.TOO_SMALL)]
        notice = Notice(NoticeKind.TOO_SMALL_FOR_HOLDOUT, {"min_count": _MIN_SAMPLES})
        return SearchResult(tree, (0,), False, nodes, no_outliers, (notice,))
    holdout_mask = np.random.default_rng(seed).permutation(n) >= min(n // 2, _MAX_SEARCH_ROWS)
    search_rows = np.flatnonzero(~holdout_mask)
    candidates = find_candidates(X.select_rows(search_rows), response[search_rows], config, seed)
    nodes = _run_holdout_tests(X, response, candidates, holdout_mask)
    nodes = nodes or [PartitionNode("all", 0, np.arange(n), NodeStatus.NONE_FOUND)]
    n_bumps = sum(node.adjusted_p_value <= config.significance for node in nodes)
    root: SplitRule | int = n_bumps
    for index in reversed(range(n_bumps)):
        projection, box, _ = candidates[index]
        root = SplitRule(nodes[index].name, projection, (box,), (index, root))
        nodes[index] = replace(nodes[index], status=NodeStatus.SUBGROUPS, rule=root)
    counts = {"search_count": len(search_rows), "holdout_count": n - len(search_rows)}
    notice = Notice(NoticeKind.SAMPLES_HELD_OUT, counts)
    return SearchResult(tree, (root,), False, nodes[: n_bumps + 1], no_outliers, (notice,))
