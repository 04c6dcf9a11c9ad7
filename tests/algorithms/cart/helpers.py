import numpy as np

from lsbh_gpu.algorithms.cart.growth import grow_trees
from lsbh_gpu.data.feature_matrix import FeatureMatrix


def grow_fold_trees(backend, X, response, **options):
    """Grow the trees of all rows and of two folds on all features; return them and their training masks."""
    train_masks = np.arange(len(X)) % 5 != np.arange(-1, 2)[:, None]
    features = np.tile(np.arange(X.shape[1]), (len(train_masks), 1))
    is_regression = response.dtype.kind == "f"
    matrix = FeatureMatrix(backend, X)
    trees = grow_trees(matrix, response, features, train_masks, is_regression=is_regression, **options)
    return trees, train_masks
