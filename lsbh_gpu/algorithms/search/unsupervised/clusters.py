"""Testing given clusters, and merging those that are one population.

The clusters were fitted to the same data, so their own separation is no evidence. The evidence is that of the
default search, whose p-values allow for any fitting. The clusters only decide which of its candidates count:
those that put whole clusters on each side.
"""

import numpy as np

from lsbh_gpu.algorithms.preprocessing.subsample import sort_rows_by_hash
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.candidates import SplitCandidate
from lsbh_gpu.algorithms.search.unsupervised.confounding import ConfoundingFilter
from lsbh_gpu.algorithms.search.unsupervised.hierarchy import adjust_p_values
from lsbh_gpu.algorithms.search.unsupervised.nodes import (
    NodeProcessor,
    SearchNode,
    iterate_nodes,
)
from lsbh_gpu.algorithms.search.unsupervised.projection_search import ProjectionSearchResult
from lsbh_gpu.algorithms.search.unsupervised.projections import NodeData
from lsbh_gpu.algorithms.search.unsupervised.search import list_records
from lsbh_gpu.algorithms.search.unsupervised.selection import run_node_test
from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.backends.indexing import upload_indices
from lsbh_gpu.model.results import NodeStatus, PartitionNode, SearchInput

# A candidate divides the clusters if at most this fraction of its smaller side is at odds with them. It is a
# judgment: a cluster may straddle the boundary, but a split that cuts across all clusters must not count.
_MAX_DISAGREEMENT = 0.35


def _assign_clusters(codes: HostArray, sides: HostArray, cluster_count: int) -> HostArray:
    """Return whether most rows of each cluster are in `sides` (n,), given their `codes` (n,)."""
    return 2 * np.bincount(codes, sides, cluster_count) > np.bincount(codes, minlength=cluster_count)


def _divides_clusters(candidate: SplitCandidate, *, codes: HostArray) -> bool:
    """Return whether `candidate` nearly follows the clusters, which have these `codes` in the tested rows."""
    sides = candidate.mask
    if len(sides) < len(candidate.search.scores) and candidate.direction is not None:
        sides = to_host(candidate.assign_sides(candidate.search.scores))  # a rare side needs all rows
    codes = codes[: len(sides)]
    error_count = np.count_nonzero(_assign_clusters(codes, sides, codes.max() + 1)[codes] != sides)
    return bool(error_count < _MAX_DISAGREEMENT * min(sides.sum(), (~sides).sum()))


def _split_clusters(
    node: SearchNode, result: ProjectionSearchResult, codes: HostArray, config: UnsupervisedConfig, seed: int
) -> None:
    """Test `node`, and if the result is promising give it children that consist of whole clusters."""
    backend, tested_rows, rows = node.data.X.backend, to_host(node.data.rows), to_host(node.record.rows)
    tested_codes, confounding_filter = codes[tested_rows], ConfoundingFilter(node.data.X, len(rows))

    def is_eligible(candidate: SplitCandidate) -> bool:
        return _divides_clusters(candidate, codes=tested_codes) and confounding_filter.is_eligible(candidate)

    test = run_node_test(result, config, seed, is_eligible) if result.searches else None
    node.record_test(test)
    if test is None or not test.is_promising:
        return
    search = test.candidate.search
    # A cluster that has no tested row follows the scores of its outliers.
    sides = np.zeros(len(codes), bool)
    sides[rows] = to_host(test.candidate.assign_sides(search.fit.projection.project_rows(node.data.X, rows)))
    is_first = _assign_clusters(codes[rows], sides[rows], codes.max() + 1)
    if 2 * np.count_nonzero(is_first[codes[rows]]) > len(rows):
        is_first, sides = ~is_first, ~sides
    if not is_first[codes[rows]].any():
        node.update_record(p_value=1.0)
        return
    for side in True, False:
        # The rows of a cluster that lie on the other side would later be found as a group of their own.
        is_tested = (is_first[tested_codes] == side) & (sides[tested_rows] == side)
        row_sets = rows[is_first[codes[rows]] == side], tested_rows[is_tested]
        child = node.add_child(*(upload_indices(backend, item) for item in row_sets))
        if np.ptp(codes[row_sets[0]]) == 0:
            child.update_record(status=NodeStatus.NOT_SEARCHED)
            child.data = child.data._replace(rows=child.data.rows[:0])


def merge_clusters(
    search_input: SearchInput, config: UnsupervisedConfig, cluster_codes: HostArray
) -> list[PartitionNode]:
    """Divide a set of clusters recursively, as far as the splits are significant.

    Parameters
    ----------
    search_input : SearchInput
        Its response is ignored.
    config : UnsupervisedConfig
    cluster_codes : int ndarray of shape (n_observations,)
        From 0.

    Returns
    -------
    list of PartitionNode
        In preorder, without rules. A node has children if it is significant, and each leaf is a merged group.
    """
    X, seed = search_input.values, search_input.seed
    rows, processor = X.backend.xp.arange(X.shape[0]), NodeProcessor(X, config, seed)
    root = SearchNode(
        PartitionNode("all", 0, rows, NodeStatus.TOO_SMALL), NodeData(X, sort_rows_by_hash(X, rows))
    )
    while batch := [node for node in iterate_nodes([root]) if node.is_pending]:
        for node, result in zip(batch, processor.search_nodes(batch), strict=True):
            _split_clusters(node, result, cluster_codes, config, seed)
    adjust_p_values([root], config.significance)
    for node in iterate_nodes([root]):
        if node.children and not node.record.is_significant:
            first_rows, node.children = to_host(node.children[0].record.rows), []
            node.update_record(details={"first_child_clusters": np.unique(cluster_codes[first_rows])})
    return list_records([root])
