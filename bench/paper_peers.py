"""The comparators of Dazard and Rao (2010), section 2.2. Each fit returns a function that labels rows."""

from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans
from sklearn.svm import SVC, OneClassSVM

from lsbh_gpu import PRIM
from lsbh_gpu.algorithms.cart import fit_deviance_tree
from lsbh_gpu.data.feature_matrix import as_feature_matrix

Predictor = Callable[[np.ndarray], np.ndarray]

# Above the last row of Table 2, which pools six or more groups.
_MAX_CLUSTERS = 10
# Each uniform reference set costs one k-means fit for each number of clusters.
_N_REFERENCE_SETS = 10


def _fit_kmeans(X: np.ndarray, cluster_count: int) -> KMeans:
    """Fit k-means from one seeded initialization."""
    return KMeans(n_clusters=cluster_count, n_init=1, random_state=0).fit(X)


def count_gap_clusters(X: np.ndarray) -> int:
    """Estimate the number of clusters by the gap statistic (Tibshirani, Walther and Hastie 2001)."""
    rng = np.random.default_rng(0)
    references = [rng.uniform(X.min(axis=0), X.max(axis=0), X.shape) for _ in range(_N_REFERENCE_SETS)]
    previous_gap = -np.inf
    for cluster_count in range(1, min(_MAX_CLUSTERS + 2, len(X))):
        observed, *null = (np.log(_fit_kmeans(data, cluster_count).inertia_) for data in [X, *references])
        gap = np.mean(null) - observed
        if previous_gap >= gap - np.std(null) * np.sqrt(1 + 1 / _N_REFERENCE_SETS):
            break
        previous_gap = gap
    return cluster_count - 1


def count_deviance_leaves(X: np.ndarray, codes: np.ndarray) -> int:
    """Count the leaves of the tree that the deviance statistic selects."""
    return int(fit_deviance_tree(as_feature_matrix(X), codes, seed=0).region.max()) + 1


def _fit_two_clusters(X: np.ndarray, codes: np.ndarray) -> Predictor:
    """Fit k-means with the two clusters that the gap statistic selected in the paper."""
    return _fit_kmeans(X, 2).predict


def _fit_cart(X: np.ndarray, codes: np.ndarray) -> Predictor:
    """Fit a tree whose leaves are the groups."""
    tree = fit_deviance_tree(as_feature_matrix(X), codes, seed=0)
    return lambda X_new: tree.assign_regions(as_feature_matrix(X_new))


def _fit_svm(X: np.ndarray, codes: np.ndarray) -> Predictor:
    """Fit a support vector classifier with scikit-learn's defaults."""
    return SVC().fit(X, codes).predict


def _fit_one_class_svm(X: np.ndarray, codes: np.ndarray) -> Predictor:
    """Fit a one-class support vector machine, which ignores `codes`."""
    return OneClassSVM().fit(X).predict


def _fit_plain_prim(X: np.ndarray, codes: np.ndarray) -> Predictor:
    """Fit PRIM to all features, without a tree or a projection."""
    model = PRIM(stop="support").fit(X, codes)
    # As in R, the boxes after the last one that reaches the overall mean join the remainder.
    box_count = 1 + max(index for index, box in enumerate(model.boxes_) if box.mean >= codes.mean())
    return lambda X_new: np.minimum(model.apply(X_new), box_count)


PEERS: dict[str, Callable[[np.ndarray, np.ndarray], Predictor]] = {
    "k-means": _fit_two_clusters,
    "CART": _fit_cart,
    "SVM": _fit_svm,
    "one-class SVM": _fit_one_class_svm,
    "plain PRIM": _fit_plain_prim,
}
