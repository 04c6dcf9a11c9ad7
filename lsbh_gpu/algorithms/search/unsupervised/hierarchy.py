"""Which splits of a hierarchy are significant, and the order in which they enter its cuts.

Classes start with equal weights, and the children of a significant split inherit all of its weight, by size.
Of the nodes whose parents are rejected, the one with the smallest p-value for its weight is rejected next.
That is Holm's method on a tree (Goeman and Finos 2012), and it bounds the family-wise error rate.
"""

import heapq
import math
from collections.abc import Collection, Sequence

from lsbh_gpu.algorithms.search.unsupervised.nodes import SearchNode, iterate_nodes
from lsbh_gpu.model.results import MIN_NODE_SIZE, NodeStatus

# By size alone, a rare child would get too small a level for any split of its own to be significant.
_MIN_CHILD_WEIGHT = 0.2
# The fraction of a Gaussian's variance that lies between its halves, and √n times three standard errors of
# it.
_GAUSSIAN_SEPARATION, _GAUSSIAN_SEPARATION_MARGIN = 2 / math.pi, 1.1


def _weigh_children(node: SearchNode, weight: float) -> dict[SearchNode, float]:
    """Divide `weight` among the children of `node` by size. Those too small to test lose theirs."""
    fractions = {child: len(child.record.rows) / len(node.record.rows) for child in node.children}
    return {
        child: weight * (_MIN_CHILD_WEIGHT + (1 - 2 * _MIN_CHILD_WEIGHT) * fraction)
        for child, fraction in fractions.items()
        if len(child.data.rows) >= MIN_NODE_SIZE
    }


def _get_rejectable_p_value(node: SearchNode) -> float:
    """Return the p-value of `node`, or infinity if no level rejects it."""
    return node.record.p_value if node.children and not node.is_continuum else math.inf


def adjust_p_values(roots: Sequence[SearchNode], significance: float) -> None:
    """Set the adjusted p-value and the status of every tested node.

    Parameters
    ----------
    roots : sequence of SearchNode
    significance : float
        It affects only the statuses.
    """
    frontier = {node: 1.0 for node in roots if not math.isnan(node.record.p_value)}
    adjusted_p_value = 0.0
    for node in iterate_nodes(roots):
        node.update_record(adjusted_p_value=math.nan if math.isnan(node.record.p_value) else 1.0)
    while frontier:
        total_weight = sum(frontier.values())
        for node, weight in frontier.items():
            if (
                node.is_continuum
                and max(adjusted_p_value, node.record.p_value * total_weight / weight) <= significance
            ):
                node.update_record(status=NodeStatus.CONTINUUM)
        node = min(frontier, key=lambda node: _get_rejectable_p_value(node) / frontier[node])
        weight = frontier.pop(node)
        adjusted_p_value = max(adjusted_p_value, _get_rejectable_p_value(node) * total_weight / weight)
        if adjusted_p_value >= 1:
            break
        status = NodeStatus.SUBGROUPS if adjusted_p_value <= significance else NodeStatus.NONE_FOUND
        node.update_record(adjusted_p_value=adjusted_p_value, status=status)
        frontier |= _weigh_children(node, weight)


def rank_splits(roots: Sequence[SearchNode], requested: Collection[SearchNode]) -> None:
    """Rank the significant splits, then the others, then the `requested` ones, by their sums of squares."""
    indices = {node: index for index, node in enumerate(iterate_nodes(roots))}
    nodes, pending = list(indices), roots
    heap: list[tuple[bool, bool, float, int]] = []
    for rank in range(sum(bool(node.children) for node in nodes)):
        for node in pending:
            if node.children:
                # Ten digits make equal sums of squares tie on both backends.
                variance = float(f"{node.between_variance:.9e}")
                heapq.heappush(
                    heap, (not node.record.is_significant, node in requested, -variance, indices[node])
                )
        node = nodes[heapq.heappop(heap)[-1]]
        node.update_record(split_rank=rank)
        pending = node.children


def recommend_splits(root: SearchNode, requested: Collection[SearchNode]) -> None:
    """Mark the splits of one class that belong to the cut "best". None of the `requested` ones does.

    It adds to the significant splits that of a node with most of the class, unless it is a 2-means partition
    whose children are no farther apart than the halves of a Gaussian.
    """
    pending = [root]
    while pending:
        node = pending.pop()
        is_large = 2 * len(node.record.rows) > len(root.record.rows)
        margin = _GAUSSIAN_SEPARATION_MARGIN / math.sqrt(len(node.record.rows))
        is_separated = node.separation > _GAUSSIAN_SEPARATION + margin
        is_plausible = node not in requested and is_large and (node.is_bottleneck or is_separated)
        if node.children and (node.record.is_significant or is_plausible):
            node.update_record(is_recommended=True)
            pending += node.children
