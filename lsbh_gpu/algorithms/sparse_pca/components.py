"""Postprocessing of fitted loadings: sign convention, adjusted variance and orthogonalization."""

import numpy as np

from lsbh_gpu.backends import Array, Backend

# A row whose Gram-Schmidt residual has at most this fraction of its norm is linearly dependent on the
# preceding rows. The value is far above float64 rounding error and far below a meaningful residual.
_DEPENDENCE_TOLERANCE = 1e-9
# Loadings within this relative distance of the largest are tied. It exceeds the rounding differences
# between backends.
_TIE_TOLERANCE = 1e-9


def _compute_row_norms(backend: Backend, rows: Array) -> Array:
    """Compute the norms, of shape (..., 1), of `rows`, without the call overhead of `linalg.norm`."""
    return backend.xp.sqrt((rows * rows).sum(axis=-1, keepdims=True))


def normalize_rows(backend: Backend, rows: Array) -> Array:
    """Scale `rows`, of shape (..., p), to unit Euclidean norm. Zero rows are unchanged."""
    norms = _compute_row_norms(backend, rows)
    return rows / backend.xp.where(norms > 0, norms, 1.0)


def normalize_signs(backend: Backend, loadings: Array) -> Array:
    """Flip rows of `loadings`, of shape (..., p), so that the entry of largest magnitude is positive."""
    xp = backend.xp
    magnitudes = xp.abs(loadings)
    # The first of the tied entries determines the sign, so that backends agree.
    is_largest = magnitudes >= (1 - _TIE_TOLERANCE) * magnitudes.max(axis=-1, keepdims=True)
    largest_indices = xp.argmax(is_largest, axis=-1)
    is_negative = xp.take_along_axis(loadings, largest_indices[..., None], axis=-1) < 0
    return xp.where(is_negative, 0.0 - loadings, loadings)


def _compute_gram_schmidt_residuals(backend: Backend, rows: Array) -> Array:
    """Project the preceding rows out of each of `rows`, of shape (..., k, m).

    Householder QR would assign an arbitrary direction to a dependent row, remove that direction from the
    later rows, and turn exact zeros into rounding errors.
    """
    xp = backend.xp
    min_norms = _DEPENDENCE_TOLERANCE * _compute_row_norms(backend, rows)
    residuals, basis = rows.copy(), xp.empty_like(rows)
    for j in range(rows.shape[-2]):
        residual, preceding_basis = residuals[..., j : j + 1, :], basis[..., :j, :]
        for _ in range(2 if j else 0):  # the second pass removes the rounding errors of the first
            residual -= (residual @ preceding_basis.swapaxes(-1, -2)) @ preceding_basis
        residual_norm = _compute_row_norms(backend, residual)
        is_independent = residual_norm > min_norms[..., j : j + 1, :]
        residual *= is_independent
        basis[..., j : j + 1, :] = residual / xp.where(is_independent, residual_norm, 1.0)
    return residuals


def compute_adjusted_variance(backend: Backend, centered: Array, loadings: Array) -> Array:
    """Compute the fraction of the total variance that each component adds to the preceding ones (eq. 2).

    Parameters
    ----------
    backend : Backend
        Backend that holds the arrays.
    centered : array of shape (n, p)
        Data with column means of zero.
    loadings : array of shape (..., k, p)
        One component per row.

    Returns
    -------
    array of shape (..., k)
        Adjusted explained variance ratios.
    """
    scores = (loadings.reshape(-1, centered.shape[1]) @ centered.T).reshape(*loadings.shape[:-1], -1)
    total_sum_of_squares = backend.xp.maximum(backend.xp.linalg.norm(centered) ** 2, np.finfo(float).tiny)
    return (_compute_gram_schmidt_residuals(backend, scores) ** 2).sum(axis=-1) / total_sum_of_squares


def orthogonalize_loadings(backend: Backend, loadings: Array) -> Array:
    """Orthonormalize loadings by the QR factorization of section 3.2.

    As in the paper, the loadings become orthogonal; their scores may still be correlated.

    Parameters
    ----------
    backend : Backend
        Backend that holds the array.
    loadings : array of shape (..., k, p)
        One component per row.

    Returns
    -------
    array of shape (..., k, p)
        The first j rows span the same subspace as those of `loadings`. A feature that no component uses
        stays exactly zero. A row that is linearly dependent on the preceding rows becomes zero.
    """
    residuals = _compute_gram_schmidt_residuals(backend, loadings)
    return normalize_signs(backend, normalize_rows(backend, residuals))
