"""The sparse projections in which nodes are searched, fitted to all nodes of a batch together.

They depend on a node's values only through variances and covariances, never on the shape of a distribution.
That is why the Monte Carlo replicates need no sparse PCA of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.disclosure import find_supported_features
from lsbh_gpu.algorithms.preprocessing.feature_scales import MAX_SMALL_TABLE_FEATURES, compute_feature_scales
from lsbh_gpu.algorithms.search.centering import gather_centered_block
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.sparse_pca import fit_sparse_pca_batch
from lsbh_gpu.algorithms.unimodality import MAX_COMPONENTS
from lsbh_gpu.backends import Array, HostArray, copy_to_host
from lsbh_gpu.backends.indexing import find_largest_indices, find_true_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.moments import ColumnMoments
from lsbh_gpu.model.rules import LinearProjection

# The wide projection detects many weak markers, and the narrow one a few strong ones. The sizes are
# judgments, checked on the power scenarios and the real data of the benchmarks.
_WIDE_FEATURE_COUNT, _WIDE_LOADING_COUNT = 2000, 200
_NARROW_FEATURE_COUNT, _NARROW_LOADING_COUNT = 100, 30
# A small node can afford more features: its wide block may have this many elements, or 80 MB.
_WIDE_BLOCK_ELEMENTS = 10**7
# With few features, the narrow projection differs from the wide one only by being unscaled. That matters if
# their standard deviations differ by more than this factor.
_MIN_UNSCALED_STD_RATIO = 2.0
# With fewer samples per component, some direction separates any two sets of samples.
MIN_SAMPLES_PER_COMPONENT = 5
# This many rows estimate a correlation to about 0.014, and bound the cost of sparse PCA.
MAX_FITTED_ROWS = 5000
# The search rotates the components freely, so their span needs only to be approximate.
SPARSE_PCA_TOLERANCE = 0.02
# A component with less than this fraction of the largest variance is a combination of the earlier ones.
MIN_RELATIVE_VARIANCE = 1e-9
# Moments take 9 floats per feature, and scores with their whitened and sorted copies about 100 per row.
_FLOATS_PER_FEATURE, _FLOATS_PER_ROW = 16, 128


class NodeData(NamedTuple):
    """The values of one node or subsample.

    Attributes
    ----------
    X : FeatureMatrix
        Transformed, with one row for each independent observation.
    rows : device array of shape (n,)
        In an order that is unrelated to the values, so that the first rows are a random subsample.
    feature_mask : boolean device array of shape (n_features,) or None
        The features that may be used; None for all.
    """

    X: FeatureMatrix
    rows: Array
    feature_mask: Array = None


@dataclass(frozen=True, eq=False)
class SparseProjection:
    """A projection of a node whose scores have full rank. All but `gram` is on the device.

    Attributes
    ----------
    data : NodeData
    projection : LinearProjection
        Centered on the means of the node to which it was fitted.
    feature_std : array of shape (m,)
        The standard deviation in the node of each of the projection's features.
    scores : array of shape (n, q)
    gram : ndarray of shape (q, q)
        ``scores.T @ scores``.
    feature_scales : array of shape (n_features,) or None, default=None
        The divisors that put all features of the node in a common unit.
    is_representative : bool, default=True
        Whether distances in the projection stand for those in all features. The narrow projection of a wide
        table has only the most variable ones.
    candidates : tuple of three arrays of shape (n_varying,), or None, default=None
        The indices, means and standard deviations of the features, if they are to be searched one by one.
    """

    data: NodeData
    projection: LinearProjection
    feature_std: Array
    scores: Array
    gram: HostArray
    feature_scales: Array = None
    is_representative: bool = True
    candidates: tuple[Array, Array, Array] | None = None


class ProjectionPlan(NamedTuple):
    """The candidate `features` of one projection, with their `scales`, for the node with this index."""

    node_index: int
    features: Array
    scales: Array
    loading_count: int
    is_wide: bool
    feature_scales: Array
    is_small_table: bool


def _count_wide_features(row_count: int) -> int:
    """Return the maximum number of candidate features in the wide projection of a node."""
    return max(_WIDE_FEATURE_COUNT, _WIDE_BLOCK_ELEMENTS // row_count)


def estimate_node_bytes(row_count: int, feature_count: int) -> int:
    """Estimate the working memory for fitting and searching the projections of one node."""
    block_size = min(row_count, MAX_FITTED_ROWS) * min(feature_count, _count_wide_features(row_count))
    return 8 * (2 * block_size + _FLOATS_PER_FEATURE * feature_count + _FLOATS_PER_ROW * row_count)


def compute_node_moments(nodes: Sequence[NodeData]) -> list[ColumnMoments]:
    """Compute each node's moments, with one pass for all consecutive nodes of one matrix."""
    return [
        moments
        for X, group in groupby(nodes, key=lambda node: node.X)
        for moments in X.compute_moments([node.rows for node in group]).split_groups()
    ]


def plan_projections(
    nodes: Sequence[NodeData], moments: Sequence[ColumnMoments], standardize: bool | None
) -> list[ProjectionPlan]:
    """Select the most variable features of each node, for a wide projection and perhaps a narrow one."""
    xp = nodes[0].X.backend.xp
    # The model stores each used feature's mean, which must not disclose the values of a few samples.
    masks = find_supported_features([node.X for node in nodes], [node.rows for node in nodes], moments)
    masks = [
        mask if node.feature_mask is None else mask & node.feature_mask
        for node, mask in zip(nodes, masks, strict=True)
    ]
    stds = [xp.sqrt(group.variances) * mask for group, mask in zip(moments, masks, strict=True)]
    counters = [
        xp.stack([mask.sum(), (mask & (_MIN_UNSCALED_STD_RATIO * std < std.max())).sum()])
        for std, mask in zip(stds, masks, strict=True)
    ]
    plans = []
    for index, (varying_count, minor_count) in enumerate(row.tolist() for row in copy_to_host(*counters)):
        if not varying_count:
            continue
        feature_std, is_small_table = stds[index], varying_count <= MAX_SMALL_TABLE_FEATURES
        wide_scales, narrow_scales = compute_feature_scales(xp, feature_std, varying_count, standardize)
        settings = [(_count_wide_features(len(nodes[index].rows)), wide_scales, _WIDE_LOADING_COUNT)]
        if varying_count > MAX_COMPONENTS or (minor_count and standardize is None):
            settings.append((_NARROW_FEATURE_COUNT, narrow_scales, _NARROW_LOADING_COUNT))
        # Single precision makes standardized features tie, so that rounding error does not rank them.
        keys = xp.where(masks[index], (feature_std / feature_std.max()).astype(np.float32), np.float32(-1))
        for position, (feature_count, scales, loading_count) in enumerate(settings):
            features = find_largest_indices(xp, keys, min(feature_count, varying_count))
            plans.append(
                ProjectionPlan(
                    index,
                    features,
                    scales[features],
                    loading_count,
                    not position,
                    wide_scales,
                    is_small_table,
                )
            )
    return plans


def count_components(plan: ProjectionPlan, row_count: int, config: UnsupervisedConfig) -> int:
    """Return the number of sparse components to fit to `row_count` rows."""
    max_count = min(config.n_components or MAX_COMPONENTS, MAX_COMPONENTS)
    return min(len(plan.features), max(1, row_count // MIN_SAMPLES_PER_COMPONENT), max_count)


def _gather_fitted_block(node: NodeData, moments: ColumnMoments, plan: ProjectionPlan) -> Array:
    """Gather the centered block of a plan, from a subsample of a large node."""
    if len(node.rows) <= MAX_FITTED_ROWS:
        return gather_centered_block(
            node.X, node.rows, plan.features, plan.scales, moments.means[plan.features]
        )
    return gather_centered_block(node.X, node.rows[:MAX_FITTED_ROWS], plan.features, plan.scales)


def _find_independent_components(gram: HostArray) -> list[int]:
    """Find the components that are not linear combinations of earlier ones, from their `gram` (q, q)."""
    min_variance, independent = MIN_RELATIVE_VARIANCE * gram.diagonal().max(), []
    for component in range(len(gram)):
        if gram[component, component] > min_variance:
            independent.append(component)
            gram = gram - np.outer(gram[component], gram[component]) / gram[component, component]
    return independent


def fit_sparse_projections(
    nodes: Sequence[NodeData], config: UnsupervisedConfig
) -> list[list[SparseProjection]]:
    """Fit a wide projection to each node, and a narrow one unless that would be the same.

    Unless `config` decides, features are standardized if their standard deviations differ too much to be in
    one unit. A few features may be in any units, so one projection standardizes them and the other does not.

    Parameters
    ----------
    nodes : sequence of NodeData
        At least one. The number of synchronizations does not depend on how many.
    config : UnsupervisedConfig

    Returns
    -------
    list of list of SparseProjection
        Empty for a node whose features are all constant.
    """
    backend, moments = nodes[0].X.backend, compute_node_moments(nodes)
    plans = plan_projections(nodes, moments, config.standardize)
    results: list[list[SparseProjection]] = [[] for _ in nodes]
    if not plans:
        return results
    all_loadings = fit_sparse_pca_batch(
        backend,
        [_gather_fitted_block(nodes[plan.node_index], moments[plan.node_index], plan) for plan in plans],
        [count_components(plan, len(nodes[plan.node_index].rows), config) for plan in plans],
        [plan.loading_count for plan in plans],
        tol=SPARSE_PCA_TOLERANCE,
    )

    used_masks = [loadings.any(axis=0) for loadings in all_loadings]
    used_counts, fits = copy_to_host(*(mask.sum() for mask in used_masks)), []
    for plan, loadings, mask, count in zip(plans, all_loadings, used_masks, used_counts, strict=True):
        used, node = find_true_indices(backend.xp, mask, count), nodes[plan.node_index]
        features = plan.features[used]
        center = moments[plan.node_index].means[features]
        projection = LinearProjection(features, center, loadings[:, used] / plan.scales[used])
        fits.append((plan, projection, projection.project_rows(node.X, node.rows)))

    grams = copy_to_host(*(scores.T @ scores for *_, scores in fits))
    for (plan, projection, scores), gram in zip(fits, grams, strict=True):
        index = plan.node_index
        if len(components := _find_independent_components(gram)) < len(gram):
            projection = LinearProjection(
                projection.features, projection.center, projection.loadings[components]
            )
            scores, gram = backend.to_device(scores[:, components]), gram[np.ix_(components, components)]
        feature_std = backend.xp.sqrt(moments[index].variances[projection.features])
        candidates = None
        if plan.is_wide and plan.is_small_table and len(plan.features) > MAX_COMPONENTS:
            stds = backend.xp.sqrt(moments[index].variances[plan.features])
            candidates = plan.features, moments[index].means[plan.features], stds
        is_representative = plan.is_wide or plan.is_small_table
        arrays = feature_std, scores, gram, plan.feature_scales
        results[index].append(
            SparseProjection(nodes[index], projection, *arrays, is_representative, candidates)
        )
    return results
