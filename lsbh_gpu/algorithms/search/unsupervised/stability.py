"""How consistently a split recurs when its projection and threshold are refitted to subsamples.

This shows which samples and features of a split are reliable. It is no evidence that the split is real: a
threshold through one elongated group can be perfectly stable.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lsbh_gpu import progress
from lsbh_gpu.algorithms.connectivity import MAX_POINTS
from lsbh_gpu.algorithms.preprocessing.subsample import sort_rows_by_hash
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.candidates import (
    MAX_PROPOSAL_P_VALUE,
    SplitCandidate,
    fit_two_means,
    list_antimode_candidates,
    list_graph_candidates,
)
from lsbh_gpu.algorithms.search.unsupervised.feature_screening import screen_class
from lsbh_gpu.algorithms.search.unsupervised.half_spaces import build_half_space_projections
from lsbh_gpu.algorithms.search.unsupervised.hyperplane_refits import (
    MIN_SIMILARITY,
    Subsamples,
    refit_hyperplanes,
)
from lsbh_gpu.algorithms.search.unsupervised.projection_search import (
    MAX_TESTED_ROWS,
    ProjectionSearchResult,
    prefetch_graph_summaries,
    search_projections,
)
from lsbh_gpu.algorithms.search.unsupervised.projections import (
    NodeData,
    ProjectionPlan,
    compute_node_moments,
    estimate_node_bytes,
    plan_projections,
)
from lsbh_gpu.algorithms.unimodality import MIN_SUBGROUP_SIZE
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host, to_host
from lsbh_gpu.backends.batches import group_into_batches
from lsbh_gpu.backends.indexing import find_largest_indices, find_true_indices, upload_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.results import PartitionNode, SearchInput

# The fraction that consensus clustering conventionally uses.
_SUBSAMPLE_FRACTION = 0.8
# A large node needs no more rows than this, or than it takes to hold that many of its smaller child.
_SUFFICIENT_ROWS, _SUFFICIENT_CHILD_ROWS = 800, 100
# Sparse PCA favors variable features, so refits choose among this many of them and the split's own.
_N_CANDIDATE_FEATURES = 3000


class _Split(NamedTuple):
    """A split to refit, and the sum of its results. All arrays are on the device.

    Attributes
    ----------
    data : NodeData
        The node's rows in the candidate features.
    features : array of shape (m,)
        The indices of the candidate features.
    is_inside : boolean array of shape (n,)
        Which rows are in the box.
    subsample_size : int
    selection_counts : array of shape (m,)
        The number of refits so far that used each candidate feature.
    is_significant : bool
    """

    data: NodeData
    features: Array
    is_inside: Array
    subsample_size: int
    selection_counts: Array
    is_significant: bool


def _prepare_splits(
    search_input: SearchInput, config: UnsupervisedConfig, nodes: Sequence[PartitionNode]
) -> list[_Split]:
    """Find the candidate features, the children and the subsample size of each of the split `nodes`."""
    X, backend, xp = search_input.values, search_input.values.backend, search_input.values.backend.xp
    feature_masks: dict[int, Array] = {}
    row_groups, candidate_masks, inside_masks = [upload_indices(backend, node.rows) for node in nodes], [], []
    for batch in group_into_batches(backend, [estimate_node_bytes(1, X.shape[1])] * len(nodes)):
        all_variances = X.compute_moments(row_groups[batch]).variances
        for node, rows, variances in zip(nodes[batch], row_groups[batch], all_variances, strict=True):
            assert node.rule is not None
            if node.region not in feature_masks:
                screening = screen_class(
                    X, to_host(sort_rows_by_hash(X, rows)), node.name, config.screening, search_input.seed
                )
                feature_masks[node.region] = screening.feature_mask
            if feature_masks[node.region] is not None:
                variances = variances * feature_masks[node.region]
            keys = (variances / variances.max()).astype(np.float32)
            candidate_masks.append(xp.zeros(X.shape[1], bool))
            candidate_masks[-1][find_largest_indices(xp, keys, _N_CANDIDATE_FEATURES)] = True
            candidate_masks[-1][backend.to_device(node.rule.projection.features)] = True
            inside_masks.append(node.rule.assign_branches(node.rule.projection.project_rows(X, rows)) == 0)

    counts, splits = copy_to_host(*(mask.sum() for mask in candidate_masks + inside_masks)), []
    for index, (node, rows, is_inside) in enumerate(zip(nodes, row_groups, inside_masks, strict=True)):
        features, mask = (
            find_true_indices(xp, candidate_masks[index], counts[index]),
            feature_masks[node.region],
        )
        fraction = int(counts[len(nodes) + index]) / len(rows)
        sufficient_size = max(_SUFFICIENT_ROWS, _SUFFICIENT_CHILD_ROWS / min(fraction, 1 - fraction))
        size = int(
            max(
                2 * MIN_SUBGROUP_SIZE + 1,
                min(_SUBSAMPLE_FRACTION * len(rows), sufficient_size, MAX_TESTED_ROWS),
            )
        )
        data = NodeData(X.select_columns(features), rows, None if mask is None else mask[features])
        splits.append(_Split(data, features, is_inside, size, xp.zeros(len(features)), node.is_significant))
    return splits


def _plan_local_refits(
    splits: Sequence[_Split], config: UnsupervisedConfig
) -> dict[int, tuple[ProjectionPlan, Array]]:
    """Map the index of each significant split to its node's wide projection and the means of its features."""
    indices = [index for index, split in enumerate(splits) if split.is_significant]
    if not indices:
        return {}
    nodes = [splits[index].data for index in indices]
    moments = compute_node_moments(nodes)
    return {
        indices[plan.node_index]: (plan, moments[plan.node_index].means[plan.features])
        for plan in plan_projections(nodes, moments, config.standardize)
        if plan.is_wide
    }


def _compute_similarity(candidate: SplitCandidate, is_inside: HostArray) -> float:
    """Compute the correlation of the `mask` of `candidate` with `is_inside` (m,)."""
    scale = max(candidate.mask.std() * is_inside.std(), np.finfo(float).tiny)
    return round(float(np.mean(candidate.mask * (is_inside - is_inside.mean())) / scale), 9)


def _select_most_similar(
    candidates: Sequence[SplitCandidate], is_inside: HostArray
) -> list[tuple[SplitCandidate, float]]:
    """Return the candidate most like `is_inside` (m,) or its complement, if any, with its similarity."""
    matches = [(candidate, _compute_similarity(candidate, is_inside)) for candidate in candidates]
    return sorted(matches, key=lambda match: -abs(match[1]))[:1]


def _list_hyperplanes(
    result: ProjectionSearchResult, split: _Split, config: UnsupervisedConfig, seed: int
) -> list[SplitCandidate]:
    """List the plausible antimodes of a refit, and its 2-means partition unless `split` is significant."""
    candidates = list_antimode_candidates(result, replace(config, n_test_resamples=None), seed)[0]
    plausible = [candidate for candidate in candidates if candidate.p_value <= MAX_PROPOSAL_P_VALUE]
    candidates = plausible or sorted(candidates, key=lambda candidate: candidate.p_value)[:1]
    return candidates + ([] if split.is_significant else [fit_two_means(result.searches[0])])


def _match_candidates(
    results: Sequence[ProjectionSearchResult],
    masks: Sequence[HostArray],
    splits: Sequence[_Split],
    config: UnsupervisedConfig,
    seed: int,
) -> dict[int, tuple[SplitCandidate, bool]]:
    """Map each result's index to the candidate most like its mask (m,), and whether it is reversed."""
    matches = {
        index: _select_most_similar(_list_hyperplanes(result, splits[index], config, seed), masks[index])
        for index, result in enumerate(results)
        if result.searches
    }
    unmatched = [i for i, found in matches.items() if not found or abs(found[0][1]) < MIN_SIMILARITY]
    prefetch_graph_summaries(results[index] for index in unmatched)
    for index in unmatched:
        candidates = [candidate for candidate, _ in matches[index]] + list_graph_candidates(
            results[index], is_refined=False
        )
        matches[index] = _select_most_similar(candidates, masks[index])
        for search in results[index].searches:
            search.release_graph()
    return {index: (found[0][0], found[0][1] < 0) for index, found in matches.items() if found}


def _repeat_searches(
    backend: Backend, refits: Sequence[tuple[_Split, Array]], config: UnsupervisedConfig, seed: int
) -> list[Array]:
    """Search the subsamples with these indices as nodes. Return which rows (n,) of each keep their child.

    A node may have several splits, so of those that a subsample supports the most similar one is taken.
    """
    xp, subsamples = backend.xp, []
    for (data, *_), indices in refits:
        block = FeatureMatrix(backend, data.X.gather_block(data.rows[indices]))
        block.has_count_noise = data.X.has_count_noise
        subsamples.append(NodeData(block, xp.arange(len(indices)), data.feature_mask))
    results = search_projections(subsamples, config, [np.random.default_rng(seed) for _ in refits])

    masks = copy_to_host(
        *(
            split.is_inside[indices[result.rows[:MAX_POINTS]]]
            for (split, indices), result in zip(refits, results, strict=True)
        )
    )
    matches = _match_candidates(results, masks, [split for split, _ in refits], config, seed)
    linear = [candidate for candidate, _ in matches.values() if candidate.direction is not None]
    axes = iter(build_half_space_projections(linear, [False] * len(linear), has_second_component=False))
    agreements = [xp.zeros(len(split.is_inside), bool) for split, _ in refits]
    for index, (candidate, is_reversed) in matches.items():
        split, is_linear = refits[index][0], candidate.direction is not None
        projection = next(axes) if is_linear else candidate.search.fit.projection
        scores = projection.project_rows(split.data.X, split.data.rows)
        is_above = scores[:, 0] >= 0 if is_linear else candidate.assign_sides(scores)
        agreements[index] = is_above == (split.is_inside ^ is_reversed)
        split.selection_counts[backend.to_device(projection.features)] += 1
    return agreements


def _refit_splits(
    backend: Backend,
    splits: Sequence[_Split],
    plans: dict[int, tuple[ProjectionPlan, Array]],
    index_sets: dict[int, Array],
    config: UnsupervisedConfig,
    seed: int,
) -> dict[int, Array]:
    """Refit some of the `splits` to the subsamples (r, size) in `index_sets`, by a local search if possible.

    Return for each which rows (r, n) keep their child.
    """
    agreements = {
        index: backend.xp.empty((len(indices), len(splits[index].is_inside)), bool)
        for index, indices in index_sets.items()
    }
    is_pending = {index: np.ones(len(indices), bool) for index, indices in index_sets.items()}
    groups = {
        index: Subsamples(splits[index].data, *plans[index], splits[index].is_inside, indices)
        for index, indices in index_sets.items()
        if index in plans
    }
    for index, refits in zip(groups, refit_hyperplanes(backend, list(groups.values()), config), strict=True):
        is_pending[index] = ~refits.is_reproduced
        agreements[index][upload_indices(backend, np.flatnonzero(refits.is_reproduced))] = refits.agreements
        splits[index].selection_counts[groups[index].plan.features] += refits.selection_counts
    pending = [(index, row) for index, mask in is_pending.items() for row in np.flatnonzero(mask).tolist()]
    if pending:
        requests = [(splits[index], index_sets[index][row]) for index, row in pending]
        for (index, row), mask in zip(
            pending, _repeat_searches(backend, requests, config, seed), strict=True
        ):
            agreements[index][row] = mask
    return agreements


class StabilityResult(NamedTuple):
    """The outcome of r rounds of refits of s splits, with the details for m tracked rows.

    Attributes
    ----------
    scores : ndarray of shape (n_samples,)
        The fraction of rounds in which every split above a sample keeps its branch; NaN without a split.
    frequencies : dict
        For the id of each split node, the fraction of rounds whose axis used each candidate feature.
    first_changes : ndarray of shape (r, m)
        The index of the first split at which each row changes its branch; s if it changes none.
    branches : ndarray of shape (s, m)
        The branch of each row under each fitted rule, whether or not the row reaches that rule.
    has_candidate : boolean ndarray of shape (s, r)
        Whether each refit found any candidate.
    """

    scores: HostArray
    frequencies: dict[int, dict[int, float]]
    first_changes: HostArray
    branches: HostArray
    has_candidate: HostArray


def compute_stability(
    backend: Backend,
    search_input: SearchInput,
    config: UnsupervisedConfig,
    nodes: Sequence[PartitionNode],
    n_subsamples: int,
    tracked_rows: HostArray,
) -> StabilityResult:
    """Refit each split to subsamples of its node, drawn without replacement.

    Parameters
    ----------
    backend : Backend
    search_input : SearchInput
    config : UnsupervisedConfig
    nodes : sequence of PartitionNode
        The nodes of a fit, in preorder.
    n_subsamples : int
    tracked_rows : ndarray of shape (m,)
        The rows whose outcome in each round is returned.

    Returns
    -------
    StabilityResult
    """
    xp, row_count = backend.xp, search_input.values.shape[0]
    nodes = [node for node in nodes if node.has_children]
    splits, rng = _prepare_splits(search_input, config, nodes), np.random.default_rng(search_input.seed)
    plans, has_candidate = _plan_local_refits(splits, config), xp.zeros((len(splits), n_subsamples), bool)
    first_changes = xp.full((n_subsamples, row_count), len(splits), np.min_scalar_type(len(splits)))
    tasks = [(index, round_index) for index in range(len(splits)) for round_index in range(n_subsamples)]
    # Each refit also scores all rows of its node.
    sizes = [
        2 * estimate_node_bytes(split.subsample_size, len(split.features)) + 10 * len(split.is_inside)
        for split in splits
    ]
    with progress.create_progress_bar("Assessing stability", len(tasks)) as progress_bar:
        for batch in group_into_batches(backend, [sizes[index] for index, _ in tasks]):
            rounds, index_sets = {}, {}
            for index, group in groupby(tasks[batch], key=lambda task: task[0]):
                round_indices, split = [round_index for _, round_index in group], splits[index]
                rounds[index] = slice(round_indices[0], round_indices[-1] + 1)
                draws = [
                    rng.choice(len(split.is_inside), split.subsample_size, replace=False)
                    for _ in round_indices
                ]
                index_sets[index] = upload_indices(backend, np.array(draws))
            agreements = _refit_splits(backend, splits, plans, index_sets, config, search_input.seed)
            for index, masks in agreements.items():
                elements = rounds[index], splits[index].data.rows
                previous = first_changes[elements]
                first_changes[elements] = xp.where(masks, previous, xp.minimum(previous, index))
                has_candidate[index, rounds[index]] = masks.any(axis=1)
            progress_bar.update(len(tasks[batch]))

    rows, branches = (
        upload_indices(backend, tracked_rows),
        xp.zeros((len(nodes), len(tracked_rows)), np.uint8),
    )
    for index, node in enumerate(nodes):
        assert node.rule is not None
        branches[index] = node.rule.assign_branches(
            node.rule.projection.project_rows(search_input.values, rows)
        )
    stable_counts, first_changes, branches, has_candidate, *arrays = copy_to_host(
        (first_changes == len(splits)).sum(axis=0),
        first_changes[:, rows],
        branches,
        has_candidate,
        *(array for split in splits for array in (split.features, split.selection_counts)),
    )
    scores, frequencies = np.full(row_count, np.nan), {}
    for node, features, counts in zip(nodes, arrays[::2], arrays[1::2], strict=True):
        scores[node.rows] = stable_counts[node.rows] / n_subsamples
        frequencies[node.node_id] = dict(
            zip(features.tolist(), (counts / n_subsamples).tolist(), strict=True)
        )
    return StabilityResult(scores, frequencies, first_changes, branches, has_candidate)
