"""K-means clustering on the selected features."""

import numpy as np

from lsbh_gpu.algorithms.density.moments import compute_moments
from lsbh_gpu.backends import Array, Backend, HostArray, to_host
from lsbh_gpu.backends.kmeans import draw_initial_centers

# K-means has many poor local optima on a small matrix, where a restart is cheap.
_N_INITIALIZATIONS = 30
# A large matrix has fewer poor local optima, and each restart costs more.
_N_INITIALIZATIONS_LARGE = 5
# The number of elements from which a matrix is large. It bounds the cost of `_N_INITIALIZATIONS` restarts.
_MIN_LARGE_MATRIX_SIZE = 10**6


def run_k_means(backend: Backend, X: Array, n_clusters: int, *, seed: int) -> HostArray:
    """Cluster the rows of `X` by k-means on standardized columns.

    Parameters
    ----------
    backend : Backend
        Backend that supplies the k-means implementation.
    X : host or device array of shape (n_samples, n_features)
        Feature matrix. NaN is imputed with the column mean.
    n_clusters : int
        Number of clusters.
    seed : int
        Seed of the initializations.

    Returns
    -------
    int64 ndarray of shape (n_samples,)
        Cluster labels, numbered from 0 in descending order of cluster size.
    """
    if n_clusters == 1:
        return np.zeros(len(X), np.int64)
    if n_clusters > len(X):
        raise ValueError(f"n_clusters must be at most n_samples={len(X)}; got {n_clusters}.")
    xp, X = backend.xp, backend.to_device(X, np.float64)
    moments = compute_moments(backend, X.T)
    scales = xp.where(moments.standard_deviations > 0, moments.standard_deviations, np.inf)
    points = (X - moments.means) / scales
    xp.copyto(points, 0.0, where=xp.isnan(points))
    n_initializations = _N_INITIALIZATIONS if X.size < _MIN_LARGE_MATRIX_SIZE else _N_INITIALIZATIONS_LARGE
    centers = draw_initial_centers(
        xp, points, n_clusters, n_initializations=n_initializations, seed=seed % 2**31
    )
    best_labels = backend.run_kmeans(points, centers).labels
    _, first_row_indices, labels, cluster_sizes = np.unique(
        to_host(best_labels), return_index=True, return_inverse=True, return_counts=True
    )
    return np.argsort(np.lexsort((first_row_indices, -cluster_sizes)))[labels]
