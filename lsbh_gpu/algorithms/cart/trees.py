"""The class, deviance and regression trees, which differ in their loss and their rule for the tree size."""

from dataclasses import dataclass

import numpy as np

from lsbh_gpu.algorithms.cart.candidates import (
    assign_response_strata,
    sample_stratified_rows,
    select_fold_features,
)
from lsbh_gpu.algorithms.cart.growth import TreeBatch, grow_trees
from lsbh_gpu.algorithms.cart.pruning import (
    CLASSIFICATION_ERROR,
    DEVIANCE,
    SQUARED_ERROR,
    PruningPath,
    compute_pruning_path,
)
from lsbh_gpu.algorithms.cart.subtree import extract_subtree
from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.tree import Tree

# The smaller of the two conventional values, since each fold grows a tree.
_N_FOLDS = 5
# Bounds the time to grow a tree on any number of samples, at some cost in the precision of its thresholds.
_MAX_ROWS = 4000
# Added to `_MAX_ROWS` for each stratum after the first, so that many classes do not leave too few rows each.
_EXTRA_ROWS_PER_STRATUM = 8
# A smaller class tree is preferred within 2% of the minimum loss, since so small a difference is mostly the
# noise of the folds.
_MAX_LOSS_RATIO = 1.02
# The time to rank and grow is proportional to the number of candidate features. The class tree is part of
# every default fit with classes and only predicts missing labels, so it has fewer than the other trees.
_MAX_CLASS_TREE_FEATURES = 32
# The leaves of the deviance and regression trees start a search, which justifies more candidate features.
_MAX_REGION_TREE_FEATURES = 128
# The leaves of the unpruned class tree, before those for each class. It trades time against the complexity
# of the class boundaries that the tree can represent.
_CLASS_TREE_BASE_LEAVES = 48
# Every class needs a leaf, and a second lets it occupy two regions.
_CLASS_TREE_LEAVES_PER_CLASS = 2
# With this value, the published size rule gives the published four leaves on the paper's simulation.
_DEVIANCE_TREE_LEAVES_PER_CLASS = 4
# The deviance uses class proportions, which smaller leaves estimate poorly.
_MIN_DEVIANCE_LEAF_SIZE = 5


@dataclass(frozen=True)
class _TreeConfig:
    """The loss function of a tree, and the limits of the unpruned tree."""

    loss: int
    max_features: int
    max_leaves: int
    min_leaf_size: int


def _cross_validate_tree(
    X: FeatureMatrix, response: HostArray, strata: HostArray, config: _TreeConfig, seed: int
) -> tuple[TreeBatch, PruningPath]:
    """Grow the tree of a stratified subsample and those of its folds, and prune them."""
    max_rows = _MAX_ROWS + _EXTRA_ROWS_PER_STRATUM * int(strata.max())
    rows = sample_stratified_rows(strata, np.random.default_rng(seed), max_rows=max_rows)
    n_folds = min(_N_FOLDS, len(rows))
    features = select_fold_features(X, rows, strata[rows], max_features=config.max_features, n_folds=n_folds)
    trees = grow_trees(
        X.select_rows(rows),
        response[rows],
        features,
        np.arange(len(rows)) % n_folds != np.arange(-1, n_folds)[:, None],
        is_regression=config.loss == SQUARED_ERROR,
        max_leaves=config.max_leaves,
        min_leaf_size=config.min_leaf_size,
    )
    return trees, compute_pruning_path(trees, response[rows], config.loss)


def fit_class_tree(X: FeatureMatrix, codes: HostArray, *, seed: int) -> Tree:
    """Fit the smallest classification tree whose cross-validated error is within 2% of the minimum.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        The feature matrix. It may contain NaN.
    codes : ndarray of int, shape (n_samples,)
        The class index of each sample.
    seed : int
        The seed of the subsample and the folds.

    Returns
    -------
    Tree
        A tree whose regions are the class indices.
    """
    n_classes = int(np.count_nonzero(np.bincount(codes)))
    if n_classes == 1:
        return Tree.create_single_leaf(codes[0])
    max_leaves = _CLASS_TREE_BASE_LEAVES + _CLASS_TREE_LEAVES_PER_CLASS * n_classes
    config = _TreeConfig(CLASSIFICATION_ERROR, _MAX_CLASS_TREE_FEATURES, max_leaves, min_leaf_size=1)
    trees, path = _cross_validate_tree(X, codes, codes, config, seed)
    losses = path.validation_loss
    selected_loss = losses[np.argmax(losses <= _MAX_LOSS_RATIO * losses.min())]
    # Where several penalties have the same loss, cross-validation gives no evidence against the larger tree.
    penalty_index = np.flatnonzero(np.isclose(losses, selected_loss, rtol=1e-9, atol=0))[-1]
    return extract_subtree(trees, path.nodes, path.is_split[penalty_index], path.predictions.astype(int))


def select_deviance_tree_size(leaf_counts: HostArray, deviances: HostArray) -> int:
    """Select the number of leaves by the rule of Dazard and Rao (2010), section 2.2.

    Parameters
    ----------
    leaf_counts : ndarray of int, shape (n_sizes,)
        The distinct tree sizes of a pruning path.
    deviances : ndarray of shape (n_sizes,)
        The cross-validated deviance at each size.

    Returns
    -------
    int
        The mean, rounded up, of the sizes that are below the mean size and whose deviance is below the mean
        deviance. If no size meets both conditions, the size with the minimum deviance.
    """
    is_eligible = (leaf_counts < leaf_counts.mean()) & (deviances < deviances.mean())
    if not is_eligible.any():
        return int(leaf_counts[deviances.argmin()])
    return int(np.ceil(leaf_counts[is_eligible].mean()))


def fit_deviance_tree(X: FeatureMatrix, codes: HostArray, *, seed: int) -> Tree:
    """Fit a classification tree whose size is selected by `select_deviance_tree_size`.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        The feature matrix. It may contain NaN.
    codes : ndarray of int, shape (n_samples,)
        The class index of each sample.
    seed : int
        The seed of the subsample and the folds.

    Returns
    -------
    Tree
        A tree in which each leaf is a separate region.
    """
    n_classes = int(np.count_nonzero(np.bincount(codes)))
    if n_classes == 1:
        return Tree.create_single_leaf()
    max_leaves = _DEVIANCE_TREE_LEAVES_PER_CLASS * n_classes
    config = _TreeConfig(DEVIANCE, _MAX_REGION_TREE_FEATURES, max_leaves, _MIN_DEVIANCE_LEAF_SIZE)
    trees, path = _cross_validate_tree(X, codes, codes, config, seed)
    leaf_counts, run_starts, run_lengths = np.unique(path.leaf_counts, return_index=True, return_counts=True)
    # Each tree size spans a run of penalties, and the middle penalty represents it.
    penalty_indices = run_starts + run_lengths // 2
    n_leaves = select_deviance_tree_size(leaf_counts, path.validation_loss[penalty_indices])
    penalty_index = penalty_indices[np.searchsorted(leaf_counts, n_leaves)]
    return extract_subtree(trees, path.nodes, path.is_split[penalty_index])


def fit_regression_tree(
    X: FeatureMatrix, response: HostArray, *, max_leaves: int, min_leaf_size: int, seed: int
) -> Tree:
    """Fit the regression tree with the minimum cross-validated squared error.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        The feature matrix. It may contain NaN.
    response : ndarray of shape (n_samples,)
        The continuous response.
    max_leaves : int
        The maximum number of leaves before pruning.
    min_leaf_size : int
        The minimum number of training rows in a leaf.
    seed : int
        The seed of the subsample and the folds.

    Returns
    -------
    Tree
        A tree in which each leaf is a separate region.
    """
    config = _TreeConfig(SQUARED_ERROR, _MAX_REGION_TREE_FEATURES, max_leaves, min_leaf_size)
    trees, path = _cross_validate_tree(X, response, assign_response_strata(response), config, seed)
    return extract_subtree(trees, path.nodes, path.is_split[path.validation_loss.argmin()])
