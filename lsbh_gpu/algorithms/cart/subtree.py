"""Conversion of a pruned tree to a `Tree`, with thresholds on the values and maximum margins."""

import math

import numpy as np

from lsbh_gpu.algorithms.cart.growth import TreeBatch
from lsbh_gpu.algorithms.cart.layout import FEATURE, LEFT_CHILD, MISSING_LEFT, TRAIN_START, TRAIN_STOP
from lsbh_gpu.backends import WARP_SIZE, Array, HostArray, kernel, to_host
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, reduce_max, reduce_min
from lsbh_gpu.model.tree import LEAF, Tree


@kernel(threads_per_task=WARP_SIZE)
def find_value_ranges(
    task_index: int,
    worker_index: int,
    values: Array,
    columns: Array,
    rows: Array,
    bounds: Array,
    ranges: Array,
) -> None:
    """Write the range of one of `columns` (m,) within one of the `bounds` (n_nodes, 2) of `rows`.

    `ranges` (3, n_nodes, m) receives the minimum, the maximum of the values present, and the maximum with
    missing values as infinity.
    """
    node, feature = task_index // columns.size, task_index % columns.size
    minimum, present_maximum, maximum = math.inf, -math.inf, -math.inf
    for position in range(bounds[node, 0] + get_thread_rank(), bounds[node, 1], get_group_size()):
        value = values[columns[feature], rows[position]]
        minimum, maximum = min(minimum, value), max(maximum, value)
        if value < math.inf:
            present_maximum = max(present_maximum, value)
    minimum, present_maximum, maximum = reduce_min(minimum), reduce_max(present_maximum), reduce_max(maximum)
    if get_thread_rank() == 0:
        ranges[0, node, feature], ranges[1, node, feature] = minimum, present_maximum
        ranges[2, node, feature] = maximum


def _find_max_margin_splits(
    trees: TreeBatch, nodes: HostArray, split_nodes: HostArray
) -> tuple[HostArray, HostArray, HostArray]:
    """Find the feature with the largest ratio of gap to range, among those that give each node's split.

    Return its index among the candidates, its threshold, and whether the two children are swapped.
    """
    backend, n_splits, n_candidates = trees.backend, len(split_nodes), trees.features.shape[1]
    children = (nodes[split_nodes, LEFT_CHILD] + np.arange(2)[:, None]).ravel()
    bounds = backend.to_device(nodes[children][:, [TRAIN_START, TRAIN_STOP]])
    ranges = backend.xp.zeros((3, 2 * n_splits, n_candidates))
    arguments = trees.values, trees.columns[0, :-1], trees.sorted_rows[0, 0], bounds, ranges
    backend.launch(find_value_ranges, 2 * n_splits * n_candidates, *arguments)
    minima, present_maxima, maxima = to_host(ranges).reshape(3, 2, n_splits, n_candidates)

    indices, features = np.arange(n_splits), nodes[split_nodes, FEATURE]
    # A column with a missing value neither replaces nor is replaced.
    is_complete = np.isfinite(maxima).all(axis=0)
    gaps = np.subtract(minima[::-1], maxima, out=np.zeros_like(maxima), where=is_complete)
    widths = np.subtract(maxima.max(axis=0), minima.min(axis=0), out=np.ones_like(gaps[0]), where=is_complete)
    max_gaps = gaps.max(axis=0)
    margins = np.divide(max_gaps, widths, out=np.full_like(widths, -1.0), where=max_gaps > 0)
    features = np.where(is_complete[indices, features], margins.argmax(axis=1), features)
    is_swapped = gaps[1, indices, features] > 0
    left_maxima = present_maxima[is_swapped.astype(int), indices, features]
    right_minima = minima[1 - is_swapped, indices, features]
    midpoints = left_maxima / 2 + right_minima / 2
    thresholds = np.where(midpoints < right_minima, midpoints, left_maxima)
    # The minimum is infinite if the right child has only missing values.
    return features, np.where(np.isinf(right_minima), np.finfo(float).max, thresholds), is_swapped


def _list_nodes_in_preorder(left: HostArray, right: HostArray, is_split: HostArray) -> HostArray:
    """List the nodes that the root reaches, each before its left and then its right subtree."""
    order, stack = [], [0]
    while stack:
        order.append(node := stack.pop())
        if is_split[node]:
            stack += [right[node], left[node]]
    return np.array(order)


def extract_subtree(
    trees: TreeBatch, nodes: HostArray, is_split: HostArray, regions: HostArray | None = None
) -> Tree:
    """Build the subtree of the first of `trees` in which only the marked nodes split.

    Parameters
    ----------
    trees : TreeBatch
        The unpruned trees.
    nodes : ndarray of shape (n_nodes, N_NODE_FIELDS)
        The nodes of the first tree, on the host.
    is_split : ndarray of bool, shape (n_nodes,)
        Whether each node splits.
    regions : ndarray of int, shape (n_nodes,), optional
        The region of each node as a leaf. A split whose children lead to the same region is removed. By
        default each leaf is a separate region, numbered from left to right.

    Returns
    -------
    Tree
        The subtree, whose features are columns of the original feature matrix.
    """
    is_split, left, right = is_split.copy(), nodes[:, LEFT_CHILD].copy(), nodes[:, LEFT_CHILD] + 1
    if regions is not None:
        regions = regions.copy()
        for node in np.flatnonzero(is_split)[::-1]:
            first, second = left[node], right[node]
            if not is_split[first] and not is_split[second] and regions[first] == regions[second]:
                is_split[node], regions[node] = False, regions[first]
    if not is_split[0]:
        return Tree.create_single_leaf(0 if regions is None else regions[0])
    order = _list_nodes_in_preorder(left, right, is_split)
    split_nodes = order[is_split[order]]
    features, thresholds = np.full(len(nodes), LEAF), np.zeros(len(nodes))
    is_swapped = np.zeros_like(is_split)
    candidates, thresholds[split_nodes], is_swapped[split_nodes] = _find_max_margin_splits(
        trees, nodes, split_nodes
    )
    features[split_nodes] = trees.features[0, candidates]
    left, right = left + is_swapped, right - is_swapped
    missing_left = is_split & (nodes[:, MISSING_LEFT] != is_swapped)

    order, new_indices = _list_nodes_in_preorder(left, right, is_split), np.zeros(len(nodes), int)
    new_indices[order], is_leaf = np.arange(len(order)), ~is_split[order]
    left, right = (np.where(is_leaf, LEAF, new_indices[children[order]]) for children in (left, right))
    leaf_regions = np.where(is_leaf, is_leaf.cumsum() - 1 if regions is None else regions[order], 0)
    return Tree(features[order], thresholds[order], missing_left[order], left, right, leaf_regions)
