"""Best-first growth of a tree and the trees of its folds, as one batch on the backend."""

from dataclasses import dataclass

import numpy as np

from lsbh_gpu.algorithms.cart import layout
from lsbh_gpu.algorithms.cart.frontier import INITIAL_RANDOM_STATE, advance_frontier
from lsbh_gpu.algorithms.cart.split_search import N_SUM_ROWS, rank_columns, search_splits
from lsbh_gpu.backends import Array, Backend, HostArray, Scratch, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.tree import LEAF

# The time of the entropy criterion grows with the number of classes. Above this number, the tree regresses
# on this many principal components of the class centroids, so that the time stops growing.
_MAX_ENTROPY_CLASSES = 24
# Fixed-point values have 12 digits, and the sum of 4 million of them fits in int64.
_TARGET_BITS = 40
# At this scale, k * log(k) is exact in float64 up to 10,000 rows, and fits in int64 up to 4 million.
_ENTROPY_SCALE = 2.0**36


@dataclass(frozen=True, eq=False)
class TreeBatch:
    """Unpruned trees on the same rows. The index of each node is lower than those of its descendants.

    Attributes
    ----------
    backend : Backend
        The backend of the device arrays.
    features : ndarray of shape (n_trees, n_candidates)
        The columns of the feature matrix that each tree could use.
    values : device array of shape (n_columns, n_rows)
        The values of the distinct `features`, with infinity where one is missing.
    columns : device array of shape (n_trees, n_candidates + 1)
        The index in `values` of each of `features`; see `search_splits`.
    sorted_rows : device array of shape (n_trees, n_candidates + 1, n_rows)
        The rows of each node; see `search_splits`.
    nodes : device array of shape (n_trees, max_nodes, N_NODE_FIELDS)
        See `layout`. An unused node has no rows.
    """

    backend: Backend
    features: HostArray
    values: Array
    columns: Array
    sorted_rows: Array
    nodes: Array


def _convert_to_fixed_point(values: HostArray) -> HostArray:
    """Center `values` (n, m) and scale them to int64. Small integers and their ties remain exact."""
    centered = values - np.quantile(values, 0.5, axis=0, method="lower")
    exponent = np.frexp(np.abs(centered).max())[1]
    return np.rint(np.ldexp(centered, _TARGET_BITS - exponent)).astype(np.int64)


def _accumulate_ranks(backend: Backend, ranks: Array, labels: HostArray, train_mask: HostArray) -> Array:
    """Sum the training rows' `ranks` (m, n_rows) up to each class. A missing value has the middle rank."""
    xp, order = backend.xp, np.argsort(labels, kind="stable")
    terms = xp.where(ranks == layout.MISSING_RANK, int(train_mask.sum()), ranks) * backend.to_device(
        train_mask
    )
    totals = terms[:, backend.to_device(order)].cumsum(axis=1, dtype=np.int64)
    return totals[:, backend.to_device(np.bincount(labels).cumsum() - 1)]


def _create_class_targets(
    backend: Backend, ranks: Array, columns: Array, labels: HostArray, train_masks: HostArray
) -> tuple[HostArray, HostArray]:
    """Return the `targets` and `is_entropy` of `search_splits` for classification trees."""
    n_classes = int(labels.max()) + 1
    counts = np.array([np.bincount(labels[mask], minlength=n_classes) for mask in train_masks])
    is_entropy = (counts > 0).sum(axis=1) <= np.minimum(_MAX_ENTROPY_CLASSES, counts.sum(axis=1) / 2)
    n_outputs = min(n_classes, _MAX_ENTROPY_CLASSES)
    targets = np.zeros((len(counts), n_classes, n_outputs), np.int64)
    for tree in np.flatnonzero(is_entropy).tolist():
        classes = np.flatnonzero(counts[tree])
        targets[tree, classes, np.arange(len(classes))] = 1
    if is_entropy.all():
        return targets, is_entropy
    # Impurity costs time for every class at every threshold, and separates one class at a time. Regression on
    # the class centroids does neither. The host decomposes them, so that both backends round identically.
    trees = np.flatnonzero(~is_entropy).tolist()
    totals = [_accumulate_ranks(backend, ranks[columns[t, :-1]], labels, train_masks[t]) for t in trees]
    for tree, sums in zip(trees, np.diff(to_host(backend.xp.stack(totals)), prepend=0), strict=True):
        classes = np.flatnonzero(counts[tree])
        centroids = sums.T[classes] / counts[tree, classes, None]
        centroids -= centroids.mean(axis=0)
        components = np.linalg.eigh(centroids.T @ centroids)[1][:, ::-1][:, :n_outputs]
        targets[tree, classes, : components.shape[1]] = _convert_to_fixed_point(centroids @ components)
    n_used_outputs = n_outputs if is_entropy.any() else columns.shape[1] - 1
    return targets[:, :, :n_used_outputs], is_entropy


def _create_roots(backend: Backend, train_masks: HostArray, max_nodes: int) -> tuple[Array, Array]:
    """Return the arrays `nodes` and `states` of trees that have only a root."""
    n_trees, n_rows = train_masks.shape
    records = np.zeros((n_trees, 2, layout.N_NODE_FIELDS), np.int64)
    records[:, :, layout.LEFT_CHILD], records[:, :, layout.FEATURE] = LEAF, -1
    records[:, 0, layout.TRAIN_STOP] = records[:, 0, layout.HELD_OUT_START] = train_masks.sum(axis=1)
    records[:, 0, layout.HELD_OUT_STOP] = n_rows
    device_records = backend.to_device(records)
    nodes = backend.xp.empty((n_trees, max_nodes, layout.N_NODE_FIELDS), np.int64)
    nodes[:, :1], nodes[:, 1:] = device_records[:, :1], device_records[:, 1:]
    states = np.zeros((n_trees, layout.N_STATE_FIELDS), np.int64)
    states[:, layout.PARENT], states[:, layout.NODE_COUNT] = layout.ROOT_STEP, 1
    states[:, layout.RANDOM_STATE] = INITIAL_RANDOM_STATE
    return nodes, backend.to_device(states)


def grow_trees(
    X: FeatureMatrix,
    response: HostArray,
    features: HostArray,
    train_masks: HostArray,
    *,
    is_regression: bool,
    max_leaves: int,
    min_leaf_size: int,
) -> TreeBatch:
    """Grow several trees best-first, with two launches for each leaf and no synchronization between them.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_rows, n_features)
        The feature matrix. It may contain NaN.
    response : ndarray of shape (n_rows,)
        The class indices, or a continuous response.
    features : ndarray of int, shape (n_trees, n_candidates)
        The columns that each tree may use.
    train_masks : ndarray of bool, shape (n_trees, n_rows)
        The training rows of each tree. It holds out the others.
    is_regression : bool
        Whether `response` is continuous.
    max_leaves, min_leaf_size : int
        The maximum number of leaves, and the minimum number of training rows in each.

    Returns
    -------
    TreeBatch
        The trees.
    """
    backend, xp, n_rows = X.backend, X.backend.xp, X.shape[0]
    n_trees, n_candidates = features.shape
    distinct_features, indices = np.unique(features, return_inverse=True)
    n_columns = len(distinct_features)
    columns = backend.to_device(np.c_[indices.reshape(n_trees, -1), n_columns + np.arange(n_trees)], np.int64)
    values = xp.ascontiguousarray(X.gather_block(columns=distinct_features).T)
    values = xp.where(xp.isnan(values), np.inf, values)
    column_orders = xp.argsort(values, axis=1).astype(np.uint32)
    ranks = xp.zeros((n_columns + n_trees, n_rows), np.int32)
    ranks[n_columns:] = backend.to_device(~train_masks)
    backend.launch(rank_columns, n_columns, values, column_orders, ranks)
    # The held-out rows may start in any order, such as that of the last column.
    sorted_rows = column_orders[xp.minimum(columns, n_columns - 1)]

    distinct_responses, labels = np.unique(response, return_inverse=True)
    if is_regression:
        targets = np.tile(_convert_to_fixed_point(distinct_responses[:, None] * 1.0), (n_trees, 1, 1))
        is_entropy = np.zeros(n_trees, bool)
    else:
        targets, is_entropy = _create_class_targets(backend, ranks, columns, labels, train_masks)
    counts = np.arange(n_rows + 1)
    entropy_table = np.rint(counts * np.log(np.maximum(counts, 1)) * _ENTROPY_SCALE).astype(np.int64)
    criterion = list(map(backend.to_device, (labels.astype(np.uint32), targets, is_entropy, entropy_table)))

    max_leaves = max(1, min(max_leaves, n_rows // min_leaf_size))
    nodes, states = _create_roots(backend, train_masks, 2 * max_leaves - 1)
    splits = xp.zeros((n_trees, 2, n_candidates, layout.N_SPLIT_FIELDS))
    buffers = Scratch((n_rows,), np.uint32), Scratch((N_SUM_ROWS, targets.shape[2]), np.int64)
    search_arguments = ranks, columns, *criterion, int(min_leaf_size), states, nodes, sorted_rows, *buffers
    permutations = backend.to_device(np.tile(np.arange(n_candidates), (n_trees, 1)), np.int64)
    heaps, gains = xp.zeros(nodes.shape[:2], np.int64), xp.zeros(nodes.shape[:2])
    for _ in range(max_leaves):
        backend.launch(search_splits, columns.size, *search_arguments, splits)
        backend.launch(advance_frontier, n_trees, splits, permutations, heaps, gains, nodes, states)
    return TreeBatch(backend, features, values, columns, sorted_rows, nodes)
