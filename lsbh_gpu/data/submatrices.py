"""Copies of part of a `FeatureMatrix`."""

from types import SimpleNamespace

import numpy as np

from lsbh_gpu.backends import Array
from lsbh_gpu.data.feature_matrix import FeatureMatrix


def copy_columns(X: FeatureMatrix, columns: Array) -> FeatureMatrix:
    """Copy transformed columns into an untransformed matrix on the same backend.

    Unlike those of a view, the copy's row hashes depend only on these columns.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
    columns : array of shape (m,)
        Distinct indices.

    Returns
    -------
    FeatureMatrix of shape (n_samples, m)
        float64, and sparse if `X` is.
    """
    if not X.is_sparse:
        return FeatureMatrix(X.backend, X.gather_block(columns=columns))
    xp, chunks = X.backend.xp, []
    for _, block in X.iterate_blocks(columns=columns):
        is_stored = block != 0
        stored = xp.flatnonzero(is_stored)
        chunks.append(
            (block.ravel()[stored], (stored % len(columns)).astype(np.int32), is_stored.sum(axis=1))
        )
    data, indices, row_sizes = map(xp.concatenate, zip(*chunks, strict=True))
    indptr = xp.concatenate([xp.zeros(1, np.int64), row_sizes.cumsum()])
    # With the index type of SciPy, the kernels need no second compilation.
    indptr = indptr.astype(np.int32) if len(data) < 2**31 else indptr
    shape = X.shape[0], len(columns)
    csr = SimpleNamespace(format="csr", data=data, indices=indices, indptr=indptr, shape=shape)
    return FeatureMatrix(X.backend, csr)
