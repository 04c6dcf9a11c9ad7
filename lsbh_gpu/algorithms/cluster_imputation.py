"""Assigning the samples without a cluster to the cluster of their nearest labeled neighbor.

Clustering methods leave out the samples between clusters. A test without those samples would find a valley
wherever they were removed, so they must take part in it.
"""

from typing import Any

import numpy as np

from lsbh_gpu.backends import Array, HostArray, copy_to_host, to_host
from lsbh_gpu.backends.indexing import upload_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.stored_matrix import iterate_chunks

# A judgment: enough to tell clusters apart, and few enough that noise features do not decide the distances.
_MAX_FEATURES = 50
# Bounds the cost for each unlabeled sample. The clusters share these reference rows equally.
_MAX_REFERENCE_ROWS = 5000


def _standardize_block(xp: Any, block: Array, means: Array, stds: Array) -> Array:
    """Standardize `block` (n, m) by `means` and `stds` (m,), with zero for a missing value."""
    return xp.nan_to_num((block - means) / stds)


def impute_clusters(X: FeatureMatrix, codes: HostArray, seed: int) -> HostArray:
    """Replace each -1 in `codes` by the code of the nearest row, in the features that separate the clusters.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
    codes : ndarray of int of shape (n_samples,)
        Cluster codes, or -1. At least one row has a cluster.
    seed : int

    Returns
    -------
    ndarray of int of shape (n_samples,)
    """
    if not (unlabeled := np.flatnonzero(codes < 0)).size:
        return codes
    backend, xp, rng = X.backend, X.backend.xp, np.random.default_rng(seed)
    clusters = np.unique(codes[codes >= 0])
    groups = [
        rng.permutation(np.flatnonzero(codes == cluster))[: _MAX_REFERENCE_ROWS // len(clusters)]
        for cluster in clusters
    ]
    reference_rows = np.concatenate(groups)
    moments = X.compute_moments([*groups, reference_rows])
    within_sums = (moments.counts[:-1] * moments.variances[:-1]).sum(axis=0)
    means, variances, within_variances = copy_to_host(
        moments.means[-1], moments.variances[-1], within_sums / xp.maximum(moments.counts[-1], 1)
    )
    within_fractions = np.where(
        variances > 0, within_variances / np.where(variances > 0, variances, 1), np.inf
    )
    features = np.argsort(within_fractions, kind="stable")[:_MAX_FEATURES]
    stds = np.sqrt(np.where(variances > 0, variances, np.inf))
    scaling = backend.to_device(means[features]), backend.to_device(stds[features])
    references, nearest = _standardize_block(xp, X.gather_block(reference_rows, features), *scaling), []
    half_norms, rows = (references**2).sum(axis=1) / 2, upload_indices(backend, unlabeled)
    for chunk in iterate_chunks(len(rows), len(references)):
        block = _standardize_block(xp, X.gather_block(rows[chunk], features), *scaling)
        nearest.append((block @ references.T - half_norms).argmax(axis=1))
    imputed = codes.copy()
    imputed[unlabeled] = codes[reference_rows[to_host(xp.concatenate(nearest))]]
    return imputed
