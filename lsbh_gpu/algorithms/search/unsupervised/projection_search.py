"""Searching a batch of nodes: their projections, their outliers, and the antimodes in each projection."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lsbh_gpu.algorithms.connectivity import (
    MAX_POINTS,
    NeighborGraph,
    build_neighbor_graph,
    grow_linkage_trees,
    list_cell_edges,
)
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.outliers import fit_without_outliers
from lsbh_gpu.algorithms.search.unsupervised.projections import (
    MIN_RELATIVE_VARIANCE,
    MIN_SAMPLES_PER_COMPONENT,
    NodeData,
    SparseProjection,
    estimate_node_bytes,
)
from lsbh_gpu.algorithms.search.unsupervised.single_features import select_single_features
from lsbh_gpu.algorithms.search.unsupervised.ties import jitter_tied_scores
from lsbh_gpu.algorithms.unimodality import (
    MAX_COMPONENTS,
    AntimodeCandidates,
    find_antimodes_batch,
    find_new_dimensions,
    get_subspace_dimensions,
)
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host, is_device_array
from lsbh_gpu.backends.batches import group_into_batches

MAX_TESTED_ROWS = 30_000
"""The subsample of a larger node that is searched. It shows a subgroup of 0.1% of the node."""
# Imputation that adds this fraction of the variance left thin places in simulated continua.
_MAX_IMPUTED_VARIANCE = 0.05


def _summarize_graph(graph: NeighborGraph) -> tuple[Array, Array, Array]:
    """Return what the host proposes partitions from: the linkage trees, their LLRs, and the cell edges."""
    return *grow_linkage_trees(graph), list_cell_edges(graph)


@dataclass(frozen=True, eq=False)
class ProjectionSearch:
    """The antimodes of one projection.

    Attributes
    ----------
    fit : SparseProjection
    scores : device array of shape (n, q)
        The scores that were searched, with ties jittered.
    points : ndarray of shape (m, q)
        The first rows of `scores`, on the host.
    antimodes : AntimodeCandidates or None
        None if an earlier projection of the node spans the same subspaces.
    dimension_mask : boolean ndarray of shape (n_dimensions,)
        The subspaces that no earlier projection of the node spans, and that the test therefore includes.
    """

    fit: SparseProjection
    scores: Array
    points: HostArray
    antimodes: AntimodeCandidates | None
    dimension_mask: HostArray

    @property
    def backend(self) -> Backend:
        """The backend that holds `scores`."""
        return self.fit.data.X.backend

    @property
    def device_points(self) -> Array:
        """The rows (m, q) of `scores` that `points` is a copy of."""
        return self.scores[:MAX_POINTS]

    @cached_property
    def point_mean(self) -> HostArray:
        """The mean (q,) of `points`."""
        return self.points.mean(axis=0)

    @cached_property
    def total_variance(self) -> float:
        """The summed variance of `points`, which is positive."""
        return max(float(self.points.var(axis=0).sum()), np.finfo(float).tiny)

    @cached_property
    def graph(self) -> NeighborGraph:
        """The neighbor graph of `points`."""
        return build_neighbor_graph(self.backend, self.device_points)

    @cached_property
    def graph_summary(self) -> tuple[HostArray, ...]:
        """The results of `_summarize_graph` for `graph`, on the host."""
        return copy_to_host(*_summarize_graph(self.graph))

    @cached_property
    def is_heavily_imputed(self) -> bool:
        """Whether imputation moved `points` enough to shape their neighbor graph."""
        if self.scores is self.fit.scores:
            return False
        changes = self.scores[:MAX_POINTS] - self.fit.scores[:MAX_POINTS]
        return float((changes * changes).sum()) > _MAX_IMPUTED_VARIANCE * len(changes) * self.total_variance

    def release_graph(self) -> None:
        """Free the memory of `graph`, so that a level holds only one node's distances at a time."""
        self.__dict__.pop("graph", None)


@dataclass(frozen=True, eq=False)
class ProjectionSearchResult:
    """The search of one node.

    Attributes
    ----------
    rows : device array of shape (n,)
        The rows that were searched, which exclude the outliers.
    searches : list of ProjectionSearch
        The wide projection is first. Empty if all features are constant.
    single_feature : ProjectionSearch or None, default=None
        The best of `scanned_feature_count` features, as the first component.
    scanned_feature_count : int, default=0
    is_inherited : bool, default=False
        Whether the projection is a rotation of an ancestor's.
    """

    rows: Array
    searches: list[ProjectionSearch]
    single_feature: ProjectionSearch | None = None
    scanned_feature_count: int = 0
    is_inherited: bool = False


def prefetch_graph_summaries(results: Iterable[ProjectionSearchResult]) -> None:
    """Cache the `graph_summary` of each search of these `results` that needs one, with one synchronization.

    This does nothing on the CPU, where building each graph a second time would cost more than it saves.
    """
    searches = [
        search
        for result in results
        for search in result.searches
        if search.fit.is_representative and not result.is_inherited and is_device_array(search.scores)
    ]
    graphs = (build_neighbor_graph(search.backend, search.device_points) for search in searches)
    arrays = iter(copy_to_host(*(array for graph in graphs for array in _summarize_graph(graph))))
    for search in searches:
        search.__dict__["graph_summary"] = next(arrays), next(arrays), next(arrays)


def _search_scores(
    backend: Backend, requests: Sequence[tuple[SparseProjection, Array, int | None]]
) -> list[ProjectionSearch]:
    """Search the jittered scores (n, q) of each fit in that many components, or in all for None."""
    score_sets = [scores[:, :count].T for _, scores, count in requests if count != 0]
    antimode_sets, searches = iter(find_antimodes_batch(backend, score_sets)), []
    point_sets = copy_to_host(*(scores[:MAX_POINTS] for _, scores, _ in requests))
    for (fit, scores, count), points in zip(requests, point_sets, strict=True):
        antimodes = None if count == 0 else next(antimode_sets)
        dimension_count = len(get_subspace_dimensions(len(antimodes.means))) if antimodes else 0
        searches.append(ProjectionSearch(fit, scores, points, antimodes, np.ones(dimension_count, bool)))
    return searches


def _exclude_repeated_subspaces(search_sets: Sequence[list[ProjectionSearch]]) -> None:
    """Remove from each node's later searches the subspaces that its first search spans, in place."""
    pairs = {
        (node_index, index): (search.antimodes, searches[0].antimodes)
        for node_index, searches in enumerate(search_sets)
        for index, search in enumerate(searches)
        if index and search.antimodes and searches[0].antimodes
    }
    for (node_index, index), mask in zip(pairs, find_new_dimensions(list(pairs.values())), strict=True):
        search = search_sets[node_index][index]
        antimodes = search.antimodes if mask.any() else None
        search_sets[node_index][index] = replace(search, antimodes=antimodes, dimension_mask=mask)


def _search_batch(
    backend: Backend, nodes: list[NodeData], config: UnsupervisedConfig, rngs: Sequence[np.random.Generator]
) -> list[ProjectionSearchResult]:
    """Search nodes that fit in memory together."""
    nodes, fits = fit_without_outliers(backend, nodes, config)
    fit_rngs = [rng for rng, node_fits in zip(rngs, fits, strict=True) for _ in node_fits]
    score_sets = iter(jitter_tied_scores(backend, [fit for node_fits in fits for fit in node_fits], fit_rngs))
    # A wide projection with so few features spans every other projection of them.
    requests = [
        (
            fit,
            next(score_sets),
            0 if index and len(node_fits[0].projection.features) <= MAX_COMPONENTS else None,
        )
        for node_fits in fits
        for index, fit in enumerate(node_fits)
    ]
    scanned = {
        index: found[0].candidates for index, found in enumerate(fits) if found and found[0].candidates
    }
    selections = select_single_features(backend, [fits[i][0] for i in scanned], [rngs[i] for i in scanned])
    searches = iter(_search_scores(backend, requests + [(*selection, 1) for selection in selections]))
    search_sets = [[next(searches) for _ in node_fits] for node_fits in fits]
    _exclude_repeated_subspaces(search_sets)
    results = [
        ProjectionSearchResult(node.rows, found) for node, found in zip(nodes, search_sets, strict=True)
    ]
    for (index, (features, _, _)), search in zip(scanned.items(), searches, strict=True):
        results[index] = replace(results[index], single_feature=search, scanned_feature_count=len(features))
    return results


def inherit_projections(
    parents: Sequence[ProjectionSearch], position_sets: Sequence[Array]
) -> list[ProjectionSearchResult]:
    """Search subsets of some nodes in the principal axes of their wide scores, without a new sparse PCA.

    Parameters
    ----------
    parents : sequence of ProjectionSearch
        At least one.
    position_sets : sequence of device arrays of shape (n,)
        The indices of each subset among the rows of its parent's scores.

    Returns
    -------
    list of ProjectionSearchResult
    """
    subsets = [parent.scores[positions] for parent, positions in zip(parents, position_sets, strict=True)]
    grams = copy_to_host(*(item.T @ item for item in (subset - subset.mean(axis=0) for subset in subsets)))
    results: list[ProjectionSearchResult] = []
    requests = {}
    for parent, positions, scores, gram in zip(parents, position_sets, subsets, grams, strict=True):
        fit, (variances, axes) = parent.fit, np.linalg.eigh(gram)
        is_used = variances > MIN_RELATIVE_VARIANCE * fit.gram.diagonal().max()
        axes = axes[:, is_used][:, ::-1][:, : len(scores) // MIN_SAMPLES_PER_COMPONENT]
        data = fit.data._replace(rows=fit.data.rows[positions])
        if axes.size:
            signs = np.sign(axes[abs(axes).round(9).argmax(axis=0), np.arange(axes.shape[1])])
            rotation = parent.backend.to_device(axes * signs)
            projection = replace(fit.projection, loadings=rotation.T @ fit.projection.loadings)
            fit = replace(fit, data=data, projection=projection, scores=fit.scores[positions] @ rotation)
            requests[len(results)] = replace(fit, gram=axes.T @ gram @ axes), scores @ rotation, None
        results.append(ProjectionSearchResult(data.rows, [], is_inherited=True))
    for index, search in zip(
        requests, _search_scores(parents[0].backend, list(requests.values())), strict=True
    ):
        results[index].searches.append(search)
    return results


def search_projections(
    nodes: Sequence[NodeData], config: UnsupervisedConfig, rngs: Sequence[np.random.Generator]
) -> list[ProjectionSearchResult]:
    """Exclude each node's outliers, fit its projections, and search them for antimodes.

    Parameters
    ----------
    nodes : sequence of NodeData
        Only the first `MAX_TESTED_ROWS` of each are searched. They are processed in batches, which do not
        affect the results.
    config : UnsupervisedConfig
    rngs : sequence of numpy.random.Generator
        A separate generator for each node, which jitters its ties.

    Returns
    -------
    list of ProjectionSearchResult
    """
    if not nodes:
        return []
    backend, nodes = nodes[0].X.backend, [node._replace(rows=node.rows[:MAX_TESTED_ROWS]) for node in nodes]
    sizes = [estimate_node_bytes(len(node.rows), node.X.shape[1]) for node in nodes]
    return [
        result
        for batch in group_into_batches(backend, sizes)
        for result in _search_batch(backend, list(nodes[batch]), config, rngs[batch])
    ]
