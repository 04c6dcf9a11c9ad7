"""The nodes of a search in progress, and the steps that test and split a batch of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lsbh_gpu.algorithms.connectivity import MAX_POINTS
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.boxes import build_box_rule, fit_hyperplane
from lsbh_gpu.algorithms.search.unsupervised.candidates import CandidateKind, SplitCandidate
from lsbh_gpu.algorithms.search.unsupervised.confounding import ConfoundingFilter
from lsbh_gpu.algorithms.search.unsupervised.half_spaces import (
    build_half_space_projections,
    create_half_space,
    gather_offsets,
)
from lsbh_gpu.algorithms.search.unsupervised.projection_search import (
    MAX_TESTED_ROWS,
    ProjectionSearch,
    ProjectionSearchResult,
    inherit_projections,
    prefetch_graph_summaries,
    search_projections,
)
from lsbh_gpu.algorithms.search.unsupervised.projections import NodeData
from lsbh_gpu.algorithms.search.unsupervised.selection import NodeTest, run_node_test
from lsbh_gpu.backends import Array, copy_to_host
from lsbh_gpu.backends.indexing import find_true_indices, partition_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.results import MIN_NODE_SIZE, NodeStatus, PartitionNode
from lsbh_gpu.model.rules import LinearProjection, SplitRule

# In standard deviations. A mean-imputed sample that lacks an axis's main feature scored up to about this.
_MIN_INCOMPLETE_SCORE = 0.4


@dataclass(eq=False)
class SearchNode:
    """A node during the search.

    Attributes
    ----------
    record : PartitionNode
        The results so far. Its `rows` are on the device, and are exactly those that the rules assign to it.
    data : NodeData
        The rows that a test may use. They exclude outliers, the rows that screening used, and the rows that
        an ancestor's rule puts on the wrong side of its partition.
    inherited : tuple of ProjectionSearch and device array, or None
        Below a split that is not promising, the parent's wide search and the node's indices in it.
    outliers : device array of shape (n_outliers,) or None
        The rows that the node's test excluded.
    feature_scales : device array of shape (n_features,) or None
        Those of the node's class, in which all splits of the class are compared.
    is_continuum : bool
        As in `NodeTest`.
    is_bottleneck : bool
        Whether the split is any other than a 2-means partition.
    between_variance, separation : float
        The sum of squares between the children, and its fraction of the total along their mean difference.
    spread : float
        A guess of `between_variance` before the node is searched.
    children : list of SearchNode
    """

    record: PartitionNode
    data: NodeData
    inherited: tuple[ProjectionSearch, Array] | None = None
    outliers: Array = None
    feature_scales: Array = None
    is_continuum: bool = False
    is_bottleneck: bool = False
    between_variance: float = 0.0
    separation: float = 0.0
    spread: float = 0.0
    children: list["SearchNode"] = field(default_factory=list)

    @property
    def is_pending(self) -> bool:
        """Whether the node can be tested, and has not been."""
        return self.record.status == NodeStatus.TOO_SMALL and len(self.data.rows) >= MIN_NODE_SIZE

    def update_record(self, **fields: Any) -> None:
        """Change these fields of `record`."""
        self.record = replace(self.record, **fields)

    def record_test(self, test: NodeTest | None) -> None:
        """Record a `test`, or None for a node whose features are constant."""
        self.update_record(status=NodeStatus.NONE_FOUND, p_value=1.0)
        if test is not None:
            self.is_continuum, self.is_bottleneck = (
                test.is_continuum,
                test.candidate.kind != CandidateKind.TWO_MEANS,
            )
            self.update_record(
                p_value=test.p_value, statistic=test.statistic, null_statistics=test.null_statistics
            )

    def add_child(self, rows: Array, tested_rows: Array) -> "SearchNode":
        """Append and return an untested child with these `rows`, of which a test may use `tested_rows`."""
        name = f"{self.record.name}/{len(self.children) + 1}"
        record = PartitionNode(name, self.record.region, rows, NodeStatus.TOO_SMALL)
        data = self.data._replace(rows=tested_rows)
        self.children.append(SearchNode(record, data, feature_scales=self.feature_scales))
        return self.children[-1]


def iterate_nodes(nodes: Sequence[SearchNode]) -> Iterator[SearchNode]:
    """Yield `nodes` and their descendants, in preorder."""
    pending = list(reversed(nodes))
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(node.children))


@dataclass(eq=False)
class _Split:
    """A node that is being split.

    Attributes
    ----------
    node : SearchNode
    search : ProjectionSearch
        Its wide projection.
    candidate : SplitCandidate
    is_inherited : bool
    is_promising : bool
        Whether the children get projections of their own, as they do below any split that is no hyperplane.
    sides : boolean device array of shape (n_tested,) or None
        The sides of the partition, if the rule only approximates it.
    """

    node: SearchNode
    search: ProjectionSearch
    candidate: SplitCandidate
    is_inherited: bool
    is_promising: bool
    sides: Array = None


class NodeProcessor:
    """The steps of the search, each of which takes a batch of nodes.

    Parameters
    ----------
    X : FeatureMatrix
    config : UnsupervisedConfig
    seed : int
    """

    def __init__(self, X: FeatureMatrix, config: UnsupervisedConfig, seed: int) -> None:
        self._X, self._xp, self._config, self._seed = X, X.backend.xp, config, seed
        self._is_inside, self._is_decided = (self._xp.zeros(X.shape[0], bool) for _ in range(2))

    def search_nodes(self, nodes: Sequence[SearchNode]) -> list[ProjectionSearchResult]:
        """Search `nodes` in their own projections or in inherited ones, and exclude their outliers."""
        own = [node for node in nodes if not node.inherited]
        inheriting = [node for node in nodes if node.inherited]
        rngs = [np.random.default_rng(self._seed) for _ in own]
        results = dict(
            zip(own, search_projections([node.data for node in own], self._config, rngs), strict=True)
        )
        prefetch_graph_summaries(results.values())
        for node, result in results.items():
            if len(result.rows) < len(tested_rows := node.data.rows[:MAX_TESTED_ROWS]):
                self._is_inside[tested_rows] = True
                self._is_inside[result.rows] = False
                count = len(tested_rows) - len(result.rows)
                node.outliers = tested_rows[find_true_indices(self._xp, self._is_inside[tested_rows], count)]
                rows = self._xp.concatenate([result.rows, node.data.rows[MAX_TESTED_ROWS:]])
                node.data = node.data._replace(rows=rows)
        if inheriting:
            parents, position_sets = zip(*(node.inherited for node in inheriting), strict=True)
            results |= zip(inheriting, inherit_projections(parents, position_sets), strict=True)
        return [results[node] for node in nodes]

    def split_nodes(self, nodes: Sequence[SearchNode]) -> None:
        """Test each of the pending `nodes`, and split it whether or not the test is significant."""
        splits = []
        for node, result in zip(nodes, self.search_nodes(nodes), strict=True):
            is_eligible = ConfoundingFilter(self._X, len(node.record.rows)).is_eligible
            test = run_node_test(result, self._config, self._seed, is_eligible) if result.searches else None
            node.record_test(test)
            node.inherited = None
            if test is not None:
                splits.append(
                    _Split(
                        node,
                        result.searches[0],
                        test.candidate,
                        result.is_inherited,
                        test.is_promising or test.candidate.direction is None,
                    )
                )
        self._build_rules(splits)
        self._create_children(splits)

    def _build_rules(self, splits: Sequence[_Split]) -> None:
        """Record the rule of each of the `splits`: a half space where one does, or else a union of boxes."""
        linear = []
        for split in splits:
            candidate, record, box_rule = split.candidate, split.node.record, None
            if candidate.direction is None:
                split.sides = candidate.assign_sides(candidate.search.scores)
                hyperplane, is_close = fit_hyperplane(candidate)
                if not is_close:
                    box_rule = build_box_rule(candidate, hyperplane, split.sides, self._config, self._seed)
                candidate = hyperplane
            if box_rule is None:
                linear.append((split, candidate))
                continue
            rule = SplitRule(record.name, box_rule.projection, box_rule.boxes, (0, 0))
            split.node.update_record(rule=rule, hyperparameters=box_rule.hyperparameters)
        projections = build_half_space_projections(
            [candidate for _, candidate in linear], [split.is_inherited for split, _ in linear]
        )
        for (split, _), projection in zip(linear, projections, strict=True):
            boxes = (create_half_space(len(projection.loadings)),)
            split.node.update_record(rule=SplitRule(split.node.record.name, projection, boxes, (0, 0)))

    def _evaluate_rule(self, split: _Split) -> Array:
        """Mark the rows that the boxes of `split` contain. Return whether its half space must be reversed."""
        node = split.node
        xp, rule, rows = self._xp, node.record.rule, node.record.rows
        assert rule is not None
        if not rule.is_half_space:
            self._is_inside[rows] = rule.assign_branches(rule.projection.project_rows(self._X, rows)) == 0
            self._is_decided[rows] = True
            return xp.zeros((), bool)
        projection, is_used = rule.projection, rule.projection.loadings[0] != 0
        axis = LinearProjection(
            projection.features[is_used], projection.center[is_used], projection.loadings[:1, is_used]
        )
        scores = axis.project_rows(self._X, rows)[:, 0]
        # A sample that lacks features of the axis scores near zero, and may belong to either child.
        is_incomplete = split.is_promising and split.search.is_heavily_imputed
        self._is_decided[rows] = abs(scores) > (_MIN_INCOMPLETE_SCORE * scores.std() if is_incomplete else 0)
        self._is_inside[rows] = is_above = scores >= 0
        # The box is the smaller child, or the one with the least hash, which rounding cannot change.
        is_reversed = 2 * is_above.sum() + (~self._is_inside[node.data.rows[:1]]).sum() > len(rows)
        self._is_inside[rows] = xp.where(is_reversed, scores <= 0, is_above)
        return is_reversed

    def _measure_split(self, split: _Split, is_inside: Array) -> Array:
        """Return the sums of squares per sample: between the sides, along that axis, and within each side."""
        xp, node, fit = self._xp, split.node, split.search.fit
        node.feature_scales = fit.feature_scales if node.feature_scales is None else node.feature_scales
        values = gather_offsets(split.search)
        scales = node.feature_scales[fit.projection.features]
        values /= xp.where(scales > 0, scales, np.inf)  # a feature may be constant in the class's subsample
        values -= values.mean(axis=0)
        sides = xp.stack([is_inside[: len(values)], ~is_inside[: len(values)]]).astype(np.float64)
        sums, sizes = sides @ values, xp.maximum(sides.sum(axis=1), 1)
        between = (sums**2).sum(axis=1) / sizes
        projected = values @ sums[0] / xp.maximum(xp.sqrt(sums[0] @ sums[0]), np.finfo(float).tiny)
        within = sides @ xp.einsum("ij,ij->i", values, values) - between
        return xp.concatenate([xp.stack([between.sum(), projected @ projected]), within]) / len(values)

    def _create_children(self, splits: Sequence[_Split]) -> None:
        """Create the children that each rule assigns, with one synchronization."""
        xp, mask_sets, summaries = self._xp, [], []
        for split in splits:
            node = split.node
            is_reversed, is_inside = self._evaluate_rule(split), self._is_inside[node.record.rows]
            tested_rows = node.data.rows[: None if split.sides is None else len(split.sides)]
            is_tested_inside, is_kept = self._is_inside[tested_rows], self._is_decided[tested_rows]
            if split.sides is not None:
                # A fragment of the sibling would later be found as a subgroup of its own.
                is_equal = is_tested_inside == split.sides
                is_kept &= is_equal ^ (2 * is_equal.sum() < len(is_equal))
            masks = [is_inside, is_tested_inside & is_kept, ~is_tested_inside & is_kept]
            searched_count = len(split.search.scores)
            counts = [mask.sum() for mask in masks] + [mask[:searched_count].sum() for mask in masks[1:]]
            mask_sets.append(masks)
            summaries.append(xp.stack([*counts, is_reversed.astype(np.int64)]))
            summaries.append(self._measure_split(split, is_tested_inside))
        values = iter(copy_to_host(*summaries))
        for split, masks in zip(splits, mask_sets, strict=True):
            self._add_children(split, masks, next(values).tolist(), next(values).tolist())

    def _add_children(self, split: _Split, masks: list[Array], counts: list[int], sums: list[float]) -> None:
        """Add the children of one split from the results of `_create_children`, unless one would be empty."""
        node, row_count, rule = split.node, len(split.node.record.rows), split.node.record.rule
        assert rule is not None
        if not 0 < counts[0] < row_count:
            node.update_record(rule=None, p_value=1.0)
            return
        node.between_variance = row_count * sums[0]
        node.separation = sums[0] / max(sums[1], np.finfo(float).tiny)
        row_sets = partition_indices(self._xp, node.record.rows, masks[0], counts[0])
        if counts[-1]:
            loadings = rule.projection.loadings.copy()
            loadings[0] = 0.0 - loadings[0]
            node.update_record(rule=replace(rule, projection=replace(rule.projection, loadings=loadings)))
        for side in range(2):
            positions = find_true_indices(self._xp, masks[1 + side], counts[1 + side])
            if split.is_inherited or not split.is_promising:
                positions = positions[: min(counts[3 + side], MAX_POINTS)]
            child = node.add_child(row_sets[side], node.data.rows[positions])
            child.spread = row_count * sums[2 + side]
            if split.is_inherited or not split.is_promising:
                child.inherited = split.search, positions
