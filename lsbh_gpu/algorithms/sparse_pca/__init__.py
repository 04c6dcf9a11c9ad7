"""Sparse principal components (Zou, Hastie and Tibshirani 2006; Dazard and Rao 2010, section 3.2).

Array shapes use n samples, p features, k components, r = min(n, p) and s sparsity settings.
"""

from lsbh_gpu.algorithms.sparse_pca.components import compute_adjusted_variance, orthogonalize_loadings
from lsbh_gpu.algorithms.sparse_pca.fit import (
    SparseComponents,
    fit_sparse_pca,
    fit_sparse_pca_batch,
    scan_sparse_pca,
)
from lsbh_gpu.algorithms.sparse_pca.gram import compute_principal_axes

__all__ = [
    "SparseComponents",
    "compute_adjusted_variance",
    "compute_principal_axes",
    "fit_sparse_pca",
    "fit_sparse_pca_batch",
    "orthogonalize_loadings",
    "scan_sparse_pca",
]
