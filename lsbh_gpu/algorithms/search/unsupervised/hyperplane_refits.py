"""Refitting splits to subsamples by a local search, with the subsamples of a split along one array axis.

Each subsample gets its own sparse PCA, which does not use the split. The search for an antimode then has one
start, the discriminant of the split's children, where the search of a node has dozens.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.connectivity import MAX_POINTS
from lsbh_gpu.algorithms.search.centering import gather_centered_block
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.half_spaces import (
    find_threshold,
    prune_weights,
    select_robust_weights,
)
from lsbh_gpu.algorithms.search.unsupervised.projections import (
    MAX_FITTED_ROWS,
    MIN_RELATIVE_VARIANCE,
    SPARSE_PCA_TOLERANCE,
    NodeData,
    ProjectionPlan,
    count_components,
)
from lsbh_gpu.algorithms.search.unsupervised.ties import detect_point_mass
from lsbh_gpu.algorithms.sparse_pca import fit_sparse_pca_batch
from lsbh_gpu.algorithms.unimodality import MAX_COMPONENTS
from lsbh_gpu.algorithms.unimodality.search import search_directions
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host
from lsbh_gpu.backends.indexing import find_true_indices

MIN_SIMILARITY = 0.9
"""A judgment: a partition that correlates this much with a split is that split, and ends the search."""
# The first discriminant uses the split's children, and each later one the sides of the previous antimode. The
# search of a node refines its directions as often.
_N_DISCRIMINANTS = 3
# Similarities are compared to this many decimals, so that a backend's summation order cannot reorder them.
_COMPARED_DECIMALS = 9


class Subsamples(NamedTuple):
    """Subsamples of equal size from the node of one split. The arrays are on the device.

    Attributes
    ----------
    data : NodeData
    plan : ProjectionPlan
        The node's wide projection, of m features.
    means : array of shape (m,)
    is_inside : boolean array of shape (n,)
        Which of ``data.rows`` are in the split's box.
    indices : array of shape (n_subsamples, size)
        Into ``data.rows``.
    """

    data: NodeData
    plan: ProjectionPlan
    means: Array
    is_inside: Array
    indices: Array


class HyperplaneRefits(NamedTuple):
    """The refits of one `Subsamples`.

    Attributes
    ----------
    is_reproduced : boolean ndarray of shape (n_subsamples,)
        Which subsamples have an antimode that is like the split. There are r of them.
    agreements : boolean device array of shape (r, n)
        Which rows keep their child in each of those refits.
    selection_counts : device array of shape (m,)
        The number of those refits that use each feature of the plan.
    """

    is_reproduced: HostArray
    agreements: Array
    selection_counts: Array


def _gather_blocks(subsamples: Subsamples) -> tuple[Array, Array]:
    """Gather the centered blocks (n_subsamples, size, m), and their offsets from ``subsamples.means``."""
    data, plan, means, _, indices = subsamples
    is_overlapping = indices.size > len(data.rows)
    rows = data.rows if is_overlapping else data.rows[indices.ravel()]
    values = gather_centered_block(data.X, rows, plan.features, plan.scales, means)
    blocks = values[indices] if is_overlapping else values.reshape(*indices.shape, -1)
    offsets = blocks.mean(axis=1, keepdims=True)
    blocks -= offsets
    return blocks, offsets[:, 0]


def _fit_loadings(
    backend: Backend, groups: Sequence[Subsamples], block_sets: Sequence[Array], config: UnsupervisedConfig
) -> list[Array]:
    """Fit the loadings (n_subsamples, MAX_COMPONENTS, m) of each group, padded with zero rows."""
    settings = [
        (block[:MAX_FITTED_ROWS], count_components(group.plan, len(block), config), group.plan.loading_count)
        for group, blocks in zip(groups, block_sets, strict=True)
        for block in blocks
    ]
    fits = iter(fit_sparse_pca_batch(backend, *zip(*settings, strict=True), tol=SPARSE_PCA_TOLERANCE))
    loading_sets = []
    for blocks in block_sets:
        stack = backend.xp.stack([next(fits) for _ in range(len(blocks))])
        loading_sets.append(backend.xp.zeros((len(blocks), MAX_COMPONENTS, blocks.shape[2])))
        loading_sets[-1][:, : stack.shape[1]] = stack
    return loading_sets


def _invert_grams(backend: Backend, score_sets: Sequence[Array]) -> list[Array]:
    """Invert the Gram matrices of all `score_sets` (n_subsamples, q, size) together, with a small ridge."""
    xp = backend.xp
    grams = xp.concatenate([scores @ scores.swapaxes(1, 2) for scores in score_sets])
    ridges = MIN_RELATIVE_VARIANCE * xp.trace(grams, axis1=1, axis2=2)
    inverses = xp.linalg.inv(
        grams + xp.where(ridges > 0, ridges, 1.0)[:, None, None] * xp.eye(MAX_COMPONENTS)
    )
    bounds = np.cumsum([0, *map(len, score_sets)]).tolist()
    return [inverses[start:stop] for start, stop in pairwise(bounds)]


def _follow_antimodes(
    backend: Backend, scores: Array, inverse_grams: Array, is_inside: Array
) -> tuple[Array, Array, Array]:
    """Alternate discriminants and antimodes in `scores` (n_subsamples, q, size), from `is_inside`.

    Return the directions (n_subsamples, 1, q), the sides (n_subsamples, size), and their correlations with
    `is_inside` (n_subsamples, size), which are zero without an antimode.
    """
    xp, sides, tiny = backend.xp, is_inside, np.finfo(float).tiny
    subsample_indices = xp.arange(len(scores))
    targets = is_inside - is_inside.mean(axis=1, keepdims=True)
    targets /= xp.maximum(xp.sqrt((targets * targets).mean(axis=1, keepdims=True)), tiny)
    for _ in range(_N_DISCRIMINANTS):
        directions = sides[:, None].astype(np.float64) @ scores.swapaxes(1, 2) @ inverse_grams
        positions = directions @ scores
        stds = xp.sqrt((positions * positions).mean(axis=2, keepdims=True))
        positions /= xp.where(stds > 0, stds, 1.0)
        antimodes = search_directions(backend, positions)[:, 0]
        masks = (positions > antimodes[:, :, 1:2]) & (antimodes[:, :, :1] > 0)
        fractions = masks.mean(axis=2)
        similarities = (masks * targets[:, None]).mean(axis=2)
        similarities /= xp.maximum(xp.sqrt(fractions * (1 - fractions)), tiny)
        best = similarities.round(_COMPARED_DECIMALS).argmax(axis=1)
        sides = masks[subsample_indices, best]
    return directions, sides, similarities[subsample_indices, best].round(_COMPARED_DECIMALS)


def _fit_axis(
    backend: Backend, block: Array, weights: Array, is_above: Array, *, has_ties: bool, has_margin: bool
) -> tuple[Array, Array]:
    """Prune `weights` (k,) as a fit does. Return them with their threshold (1,) in `block` (size, k)."""
    points, is_point_above = block[:MAX_POINTS], is_above[:MAX_POINTS]
    if has_ties:
        weights = select_robust_weights(
            backend, weights, points, is_point_above, backend.xp.ones(len(points), bool)
        )
    weights = prune_weights(backend, weights, points, is_point_above if has_margin else None)
    return weights, find_threshold(backend, block @ weights, is_above)[0]


def _evaluate_hyperplanes(
    subsamples: Subsamples, axes: Array, thresholds: Array, is_reproduced: HostArray
) -> HyperplaneRefits:
    """Assign all rows of the node by the `axes` (r, m) and `thresholds` (r,), in one pass."""
    data, plan, means, is_inside, _ = subsamples
    scores = data.X.project_rows(data.rows, plan.features, means, axes / plan.scales)
    return HyperplaneRefits(is_reproduced, is_inside == (scores >= thresholds).T, (axes != 0).sum(axis=0))


def refit_hyperplanes(
    backend: Backend, groups: Sequence[Subsamples], config: UnsupervisedConfig
) -> list[HyperplaneRefits]:
    """Refit splits as hyperplanes, in a number of synchronizations that does not depend on how many.

    Parameters
    ----------
    backend : Backend
    groups : sequence of Subsamples
    config : UnsupervisedConfig

    Returns
    -------
    list of HyperplaneRefits
    """
    if not groups:
        return []
    xp, (block_sets, offset_sets) = backend.xp, zip(*map(_gather_blocks, groups), strict=True)
    loading_sets = _fit_loadings(backend, groups, block_sets, config)
    score_sets = [
        loadings @ blocks.swapaxes(1, 2) for loadings, blocks in zip(loading_sets, block_sets, strict=True)
    ]
    weight_sets, side_sets, summaries = [], [], []
    for group, blocks, loadings, scores, inverse_grams in zip(
        groups, block_sets, loading_sets, score_sets, _invert_grams(backend, score_sets), strict=True
    ):
        directions, sides, similarities = _follow_antimodes(
            backend, scores, inverse_grams, group.is_inside[group.indices]
        )
        weight_sets.append((directions @ loadings)[:, 0])
        side_sets.append(sides)
        has_ties = detect_point_mass(backend, backend.to_device(blocks[0, :MAX_POINTS].T))
        summaries += [similarities, (weight_sets[-1] != 0).sum(axis=1), has_ties]
    values, results = iter(copy_to_host(*summaries)), []
    for group, blocks, offsets, weights, sides in zip(
        groups, block_sets, offset_sets, weight_sets, side_sets, strict=True
    ):
        similarities, used_counts, has_ties = next(values), next(values), bool(next(values))
        is_reproduced = similarities >= MIN_SIMILARITY
        reproduced = np.flatnonzero(is_reproduced).tolist()
        axes, thresholds = xp.zeros((len(reproduced), weights.shape[1])), xp.zeros(len(reproduced))
        for position, index in enumerate(reproduced):
            used = find_true_indices(xp, weights[index] != 0, used_counts[index])
            axis, has_margin = axes[position], similarities[index] == 1
            axis[used], threshold = _fit_axis(
                backend,
                blocks[index][:, used],
                weights[index, used],
                sides[index],
                has_ties=has_ties,
                has_margin=has_margin,
            )
            thresholds[position : position + 1] = threshold + offsets[index] @ axis
        results.append(_evaluate_hyperplanes(group, axes, thresholds, is_reproduced))
    return results
