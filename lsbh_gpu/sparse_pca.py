"""The public import path of the array-level sparse PCA functions."""

from lsbh_gpu.algorithms.sparse_pca import scan_sparse_pca

__all__ = ["scan_sparse_pca"]
