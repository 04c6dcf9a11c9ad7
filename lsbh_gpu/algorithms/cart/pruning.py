"""Cost-complexity pruning for every penalty at once (Breiman, Friedman, Olshen and Stone 1984)."""

import math
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.cart.growth import TreeBatch
from lsbh_gpu.algorithms.cart.layout import HELD_OUT_START, HELD_OUT_STOP, LEFT_CHILD, TRAIN_START, TRAIN_STOP
from lsbh_gpu.backends import WARP_SIZE, Array, HostArray, Scratch, copy_to_host, kernel
from lsbh_gpu.backends.indexing import upload_indices
from lsbh_gpu.backends.thread_groups import (
    add_atomic,
    get_group_size,
    get_thread_rank,
    reduce_max,
    reduce_sum,
    sync_group,
)
from lsbh_gpu.model.tree import LEAF

# The penalty per leaf, as a fraction of the root's training loss. The first prunes any tree to a single leaf,
# and the last prunes almost nothing. A fixed grid, here in steps of 7.5%, lets the folds' losses be summed.
COMPLEXITY_PENALTIES = np.geomspace(1.0, 1e-5, 160)
# The loss functions: the 0-1 loss plus a small Gini term, the multinomial deviance, and the squared error.
CLASSIFICATION_ERROR, DEVIANCE, SQUARED_ERROR = range(3)
# The weight of the Gini term, which breaks the many ties in the error count. It is small so that the error
# count dominates.
_GINI_WEIGHT = 0.1
# Bounds the deviance of a held-out row whose class is absent from its leaf, at about 14.
_MIN_CLASS_PROBABILITY = 1e-3


class PruningPath(NamedTuple):
    """The optimal subtree of a batch's first tree at each of `COMPLEXITY_PENALTIES`, on the host.

    Attributes
    ----------
    nodes : ndarray of shape (max_nodes, N_NODE_FIELDS)
        The unpruned tree; see `layout`.
    predictions : ndarray of shape (max_nodes,)
        The most frequent class, or the mean response, of the training rows at each node.
    is_split : ndarray of bool, shape (n_penalties, max_nodes)
        Whether each node splits, if the subtree includes it.
    leaf_counts : ndarray of shape (n_penalties,)
        The number of leaves.
    validation_loss : ndarray of shape (n_penalties,)
        The loss on the held-out rows, summed over the optimal subtrees of all trees in the batch.
    """

    nodes: HostArray
    predictions: HostArray
    is_split: HostArray
    leaf_counts: HostArray
    validation_loss: HostArray


def _fit_leaf(rows: Array, response: Array, loss: int, class_counts: Array) -> float:
    """Return the mean response of `rows`, or fill `class_counts` and return the first most frequent class."""
    if loss == SQUARED_ERROR:
        total = 0.0
        for position in range(get_thread_rank(), rows.size, get_group_size()):
            total += response[rows[position]]
        return reduce_sum(total) / rows.size
    n_classes = class_counts.size
    for code in range(get_thread_rank(), n_classes, get_group_size()):
        class_counts[code] = 0
    sync_group()
    for position in range(get_thread_rank(), rows.size, get_group_size()):
        add_atomic(class_counts, int(response[rows[position]]), 1)
    sync_group()
    key = 0
    for code in range(get_thread_rank(), n_classes, get_group_size()):
        key = max(key, class_counts[code] * n_classes + n_classes - 1 - code)
    return float(n_classes - 1 - reduce_max(key) % n_classes)


def _sum_losses(
    rows: Array, response: Array, loss: int, prediction: float, class_counts: Array, n_train: int
) -> float:
    """Sum the loss of `rows` at a leaf with `n_train` training rows."""
    total = 0.0
    for position in range(get_thread_rank(), rows.size, get_group_size()):
        value = response[rows[position]]
        if loss == SQUARED_ERROR:
            total += (value - prediction) * (value - prediction)
        elif loss == DEVIANCE:
            total -= 2.0 * math.log(max(class_counts[int(value)] / n_train, _MIN_CLASS_PROBABILITY))
        else:
            total += (value != prediction) + _GINI_WEIGHT * (1.0 - class_counts[int(value)] / n_train)
    return reduce_sum(total)


@kernel(threads_per_task=WARP_SIZE)
def compute_node_losses(
    task_index: int,
    worker_index: int,
    nodes: Array,
    sorted_rows: Array,
    response: Array,
    loss: int,
    count_buffers: Array,
    predictions: Array,
    losses: Array,
) -> None:
    """Write one node's prediction as a leaf, and its training and held-out `losses` (n_trees, n_nodes, 2)."""
    tree, node = task_index % nodes.shape[0], task_index // nodes.shape[0]
    record, class_counts = nodes[tree, node], count_buffers[worker_index]
    train_rows = sorted_rows[tree, 0][record[TRAIN_START] : record[TRAIN_STOP]]
    held_out_rows = sorted_rows[tree, -1][record[HELD_OUT_START] : record[HELD_OUT_STOP]]
    if train_rows.size == 0:
        return
    prediction = _fit_leaf(train_rows, response, loss, class_counts)
    train_loss = _sum_losses(train_rows, response, loss, prediction, class_counts, train_rows.size)
    held_out_loss = _sum_losses(held_out_rows, response, loss, prediction, class_counts, train_rows.size)
    if get_thread_rank() == 0:
        predictions[tree, node] = prediction
        losses[tree, node, 0], losses[tree, node, 1] = train_loss, held_out_loss


@kernel(threads_per_task=1)
def prune_trees(
    task_index: int,
    worker_index: int,
    nodes: Array,
    losses: Array,
    penalties: Array,
    buffers: Array,
    is_split: Array,
    root_totals: Array,
) -> None:
    """Find the smallest subtree of one tree with the minimum penalized training loss at one penalty.

    `root_totals` (n_trees, n_penalties, 2) receives its held-out loss and leaf count, and for the first tree
    `is_split` (n_penalties, n_nodes) receives its splits.
    """
    tree, penalty_index = task_index // penalties.size, task_index % penalties.size
    penalty, totals = losses[tree, 0, 0] * penalties[penalty_index], buffers[worker_index]
    for node in range(nodes.shape[1] - 1, -1, -1):
        cost, held_out_loss, leaf_count = losses[tree, node, 0] + penalty, losses[tree, node, 1], 1.0
        left = nodes[tree, node, LEFT_CHILD]
        if left != LEAF and totals[left, 0] + totals[left + 1, 0] < cost:
            cost = totals[left, 0] + totals[left + 1, 0]
            held_out_loss = totals[left, 1] + totals[left + 1, 1]
            leaf_count = totals[left, 2] + totals[left + 1, 2]
            if tree == 0:
                is_split[penalty_index, node] = True
        totals[node, 0], totals[node, 1], totals[node, 2] = cost, held_out_loss, leaf_count
    root_totals[tree, penalty_index, 0], root_totals[tree, penalty_index, 1] = totals[0, 1], totals[0, 2]


def compute_pruning_path(trees: TreeBatch, response: HostArray, loss: int) -> PruningPath:
    """Prune every tree of a batch at each penalty, with one synchronization.

    Parameters
    ----------
    trees : TreeBatch
        The tree of all rows, followed by those of the folds.
    response : ndarray of shape (n_rows,)
        The class indices, or a continuous response.
    loss : {CLASSIFICATION_ERROR, DEVIANCE, SQUARED_ERROR}
        The loss function.

    Returns
    -------
    PruningPath
        One subtree for each of `COMPLEXITY_PENALTIES`.
    """
    backend, xp, n_penalties = trees.backend, trees.backend.xp, len(COMPLEXITY_PENALTIES)
    n_trees, n_nodes = trees.nodes.shape[:2]
    predictions, losses = xp.zeros((n_trees, n_nodes)), xp.zeros((n_trees, n_nodes, 2))
    class_counts = Scratch((1 if loss == SQUARED_ERROR else int(response.max()) + 1,), np.int64)
    device_response = (
        backend.to_device(response, np.float64)
        if loss == SQUARED_ERROR
        else upload_indices(backend, response).astype(np.float64)
    )
    arguments = trees.nodes, trees.sorted_rows, device_response, loss, class_counts
    backend.launch(compute_node_losses, predictions.size, *arguments, predictions, losses)

    is_split, totals = xp.zeros((n_penalties, n_nodes), bool), xp.zeros((n_trees, n_penalties, 2))
    penalties, buffer = backend.to_device(COMPLEXITY_PENALTIES), Scratch((n_nodes, 3), np.float64)
    backend.launch(
        prune_trees, n_trees * n_penalties, trees.nodes, losses, penalties, buffer, is_split, totals
    )
    nodes, predictions, is_split, totals = copy_to_host(trees.nodes[0], predictions[0], is_split, totals)
    return PruningPath(nodes, predictions, is_split, totals[0, :, 1].astype(int), totals[:, :, 0].sum(axis=0))
