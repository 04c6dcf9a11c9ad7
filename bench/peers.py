"""Clustering methods that select their number of clusters, each on leading principal components."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.metrics import silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import kneighbors_graph

Matrix = NDArray[Any]
# Bounds the run time of the peers that fit every cluster count.
_MAX_CLUSTERS = 10


def compute_pca_scores(X: Matrix, n_components: int = 10) -> Matrix:
    """Impute missing values and project on the leading principal components."""
    return PCA(min(n_components, *X.shape), random_state=0).fit_transform(SimpleImputer().fit_transform(X))


def fit_k_means(X: Matrix) -> Matrix:
    """Cluster by k-means, with the cluster count that maximizes the silhouette score."""
    scores = compute_pca_scores(X)
    candidates = [
        KMeans(k, n_init=5, random_state=0).fit_predict(scores) for k in range(2, _MAX_CLUSTERS + 1)
    ]
    return max(
        candidates, key=lambda labels: silhouette_score(scores, labels, sample_size=3000, random_state=0)
    )


def fit_gaussian_mixture(X: Matrix, max_clusters: int = _MAX_CLUSTERS) -> Matrix:
    """Cluster by the Gaussian mixture with the lowest BIC, among four covariance types."""
    scores = compute_pca_scores(X)
    candidates = [
        GaussianMixture(
            k, covariance_type=covariance_type, reg_covar=1e-3 * scores.var(), random_state=0
        ).fit(scores)
        for covariance_type in ("spherical", "diag", "tied", "full")
        for k in range(1, min(max_clusters, len(scores) // 4) + 1)
    ]
    return min(candidates, key=lambda fit: fit.bic(scores)).predict(scores)


def fit_hdbscan(X: Matrix) -> Matrix:
    """Cluster by HDBSCAN, with a minimum cluster size of 1% of the samples and at least 5."""
    return HDBSCAN(min_cluster_size=max(5, len(X) // 100), copy=True).fit_predict(compute_pca_scores(X))


def fit_leiden(X: Matrix) -> Matrix:
    """Cluster by Leiden modularity on a 15-nearest-neighbor graph."""
    import igraph

    adjacency = kneighbors_graph(compute_pca_scores(X, 30), min(15, len(X) - 1))
    graph = igraph.Graph(len(X), np.column_stack(adjacency.nonzero()).tolist()).simplify()
    igraph.set_random_number_generator(random.Random(0))
    return np.array(graph.community_leiden("modularity").membership)


PEERS: dict[str, Callable[[Matrix], Matrix]] = {
    "k-means, silhouette": fit_k_means,
    "mixture, BIC": fit_gaussian_mixture,
    "HDBSCAN": fit_hdbscan,
    "Leiden": fit_leiden,
}
