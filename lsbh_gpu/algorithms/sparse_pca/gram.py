"""The Gram matrix G = XᵀX, stored in the smaller of sample space and feature space, and its eigenvectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.sparse_pca.components import normalize_rows, normalize_signs
from lsbh_gpu.algorithms.sparse_pca.eigenpairs import compute_leading_eigenpairs
from lsbh_gpu.backends import Array, Backend


class GramOperator:
    """Products with G = XᵀX that never form a matrix larger than X.

    Orthonormal axes A, of shape (k, p), are represented by `weights` of shape (k, r): A itself for tall
    data, and the scores AXᵀ for wide data. In both cases ``AG = weights @ get_feature_rows().T``.

    Parameters
    ----------
    backend : Backend
        Backend that holds the data.
    centered : array of shape (n, p)
        The matrix X.

    Attributes
    ----------
    is_wide : bool
        Whether n < p.
    matrix : array of shape (r, r)
        XXᵀ for wide data, XᵀX for tall data.
    """

    def __init__(self, backend: Backend, centered: Array) -> None:
        self.backend = backend
        self.centered = centered
        self.is_wide = centered.shape[0] < centered.shape[1]
        self.matrix = backend.to_device(centered @ centered.T if self.is_wide else centered.T @ centered)

    def get_feature_columns(self) -> Array:
        """Return the transpose of `get_feature_rows`, of shape (r, p), without a copy."""
        return self.centered if self.is_wide else self.matrix.T

    def get_feature_rows(self) -> Array:
        """Return a contiguous array of shape (p, r): a copy of Xᵀ for wide data, XᵀX for tall data."""
        return self.backend.to_device(self.centered.T) if self.is_wide else self.matrix

    def compute_weights(self, axes: Array) -> Array:
        """Compute the weights, of shape (k, r), that represent `axes`, of shape (k, p)."""
        return axes @ self.centered.T if self.is_wide else axes


class LeadingAxes(NamedTuple):
    """The leading eigenvectors of G. Every array is zero beyond the numerical rank of G.

    Attributes
    ----------
    axes : array of shape (k, p)
        The eigenvectors, whose norms are 1 to the relative accuracy of their eigenvalues.
    weights : array of shape (k, r)
        `GramOperator.compute_weights` of `axes`.
    sums_of_squares : array of shape (k,)
        The eigenvalues.
    """

    axes: Array
    weights: Array
    sums_of_squares: Array


def compute_leading_axes(grams: Sequence[GramOperator], n_components: Sequence[int]) -> list[LeadingAxes]:
    """Compute ``n_components[i]`` leading eigenvectors of each of `grams`, in one batch."""
    backend, xp = grams[0].backend, grams[0].backend.xp
    eigenvalues, eigenvectors = compute_leading_eigenpairs(
        backend, [gram.matrix for gram in grams], n_components
    )
    rank_tolerances = backend.to_device([[len(gram.matrix) * 4 * np.finfo(float).eps] for gram in grams])
    is_nonzero = eigenvalues > eigenvalues[:, :1] * rank_tolerances
    eigenvalues, eigenvectors = eigenvalues * is_nonzero, eigenvectors * is_nonzero[:, :, None]
    dual_vectors = eigenvectors / xp.sqrt(xp.where(is_nonzero, eigenvalues, 1.0))[:, :, None]
    results = []
    for index, (gram, k) in enumerate(zip(grams, n_components, strict=True)):
        vectors = (dual_vectors if gram.is_wide else eigenvectors)[index, :k, : len(gram.matrix)]
        axes, weights = (
            (vectors @ gram.centered, vectors @ gram.matrix) if gram.is_wide else (vectors, vectors)
        )
        results.append(LeadingAxes(axes, weights, eigenvalues[index, :k]))
    return results


def compute_principal_axes(backend: Backend, centered: Array, n_components: int) -> tuple[Array, Array]:
    """Compute the leading ordinary principal components.

    The result is exact if min(n, p) <= 800. Larger data use a block Krylov method with a fixed seed.

    Parameters
    ----------
    backend : Backend
        Backend that holds the data.
    centered : float64 array of shape (n, p)
        Data with column means of zero.
    n_components : int
        Number of components.

    Returns
    -------
    axes : array of shape (n_components, p)
        Orthonormal rows whose largest entry is positive; zero rows beyond the numerical rank of the data.
    sums_of_squares : array of shape (n_components,)
        Sum of the squared scores on each axis.
    """
    axes, _, sums_of_squares = compute_leading_axes([GramOperator(backend, centered)], [n_components])[0]
    return normalize_signs(backend, normalize_rows(backend, axes)), sums_of_squares
