"""Sparse PCA for one sparsity setting, or for a batch of settings with common initial axes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lsbh_gpu.algorithms.sparse_pca.components import compute_adjusted_variance, normalize_signs
from lsbh_gpu.algorithms.sparse_pca.elastic_net import fit_elastic_net_loadings
from lsbh_gpu.algorithms.sparse_pca.gram import GramOperator, compute_leading_axes
from lsbh_gpu.algorithms.sparse_pca.thresholding import SparseProblem, fit_thresholded_loadings
from lsbh_gpu.backends import Array, Backend, HostArray

# The default of `eps.conv` in R's elasticnet::spca.
DEFAULT_TOL = 1e-3
# The default of `max.iter` in R's elasticnet::spca.
DEFAULT_MAX_ITER = 200
# A threshold set by a count changes in each iteration, so a fit that does not converge can be chaotic.
# Rounding errors then double per iteration; they were measured at 1e-9 after 20 iterations and 0.3 after 50.
_BATCH_MAX_ITER = 20
# An estimate of a batch's working memory, in copies of its blocks and padded Gram matrices: the eigensolver
# holds about four stacks of matrices, and the iterations a transposed copy and five vectors per component.
_WORKING_COPY_COUNT = 4
# Up to this many rows, the first iterations use every feature. That is cheap, and raised the mean adjusted
# Rand index on tumor sets by 0.02.
_MAX_EXACT_ROWS = 250


@dataclass(frozen=True)
class SparseComponents:
    """The result of one sparse PCA fit, with arrays on the device.

    Attributes
    ----------
    loadings : array of shape (k, p)
        Rows of unit norm whose largest entry is positive. A component that the penalty shrinks to zero, or
        that lies beyond the rank of the data, is a zero row.
    variance_ratio : array of shape (k,)
        Adjusted fractions of the total variance. Their cumulative sum is the paper's CPEV.
    n_iter : int
        Number of iterations of the alternating minimization.
    converged : bool
        Whether the last iteration changed every loading by less than `tol`.
    """

    loadings: Array
    variance_ratio: Array
    n_iter: int
    converged: bool


def _broadcast_settings(parameter_name: str, settings: Sequence[Any], n_components: int) -> HostArray:
    """Broadcast scalar or per-component `settings` to an array of shape (s, n_components)."""
    for setting in settings:
        if np.shape(setting) not in ((), (n_components,)):
            raise ValueError(
                f"{parameter_name} must be a scalar or have one value for each of the {n_components} "
                f"components; got shape {np.shape(setting)}."
            )
    return np.array([np.broadcast_to(setting, n_components) for setting in settings], float)


def _validate_sparsity(
    l1_penalties: Sequence[Any] | None, n_nonzeros: Sequence[Any] | None, n_components: int, n_features: int
) -> tuple[HostArray, HostArray]:
    """Return penalties and nonzero counts, each of shape (s, k). A count of zero selects the penalty."""
    if n_nonzeros is None:
        settings = [0] if l1_penalties is None else l1_penalties
        penalties = _broadcast_settings("l1_penalty", settings, n_components)
        if not np.all(is_valid := penalties >= 0):
            raise ValueError(f"l1_penalty must be zero or positive; got {penalties[~is_valid][0]:g}.")
        return penalties, np.zeros(penalties.shape, np.int64)
    if l1_penalties is not None:
        raise ValueError(
            "Set l1_penalty or n_nonzero, not both; "
            f"got l1_penalty={l1_penalties!r}, n_nonzero={n_nonzeros!r}."
        )
    counts = _broadcast_settings("n_nonzero", n_nonzeros, n_components)
    if not np.all(is_valid := (counts >= 1) & (counts == np.floor(counts))):
        raise ValueError(f"n_nonzero must be an integer of at least 1; got {counts[~is_valid][0]}.")
    return np.zeros(counts.shape), np.minimum(counts, n_features).astype(np.int64)


def scan_sparse_pca(
    backend: Backend,
    centred: Array,
    n_components: int,
    *,
    l1_penalties: Sequence[Any] | None = None,
    n_nonzeros: Sequence[Any] | None = None,
    ridge: float = math.inf,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    start: Array | None = None,
) -> list[SparseComponents]:
    """Fit sparse principal components for several sparsity settings in one batch.

    The method is the alternating minimization of Zou, Hastie and Tibshirani (2006). With G = XᵀX, each
    component's loadings b minimize (a−b)ᵀG(a−b) + ridge‖b‖² + l1_penalty‖b‖₁, and the axes a are the
    orthonormal set nearest to GB. The result depends on the data only through G.

    Parameters
    ----------
    backend : Backend
        Backend that holds the data, from `lsbh_gpu.backends.get_backend`.
    centred : float64 array of shape (n_samples, n_features)
        Finite data with column means of zero, or any other matrix X with the same G.
    n_components : int
        Number of components.
    l1_penalties : sequence of float or of array-like of shape (n_components,), default=None
        Non-negative lasso penalty of each setting.
    n_nonzeros : sequence of int or of array-like of shape (n_components,), default=None
        Number of nonzero loadings of each setting; an alternative to `l1_penalties`. If both are None, the
        result is one fit of ordinary principal components.
    ridge : float, default=inf
        Positive ridge penalty. At infinity, b is Ga soft-thresholded at half the lasso penalty.
    tol : float, default=1e-3
        Convergence tolerance on the largest change of a normalized loading.
    max_iter : int, default=200
        Maximum number of iterations.
    start : array of shape (n_components, n_features), default=None
        Orthonormal initial axes. None selects the ordinary principal components.

    Returns
    -------
    list of SparseComponents
        One fit per setting, with the attributes `loadings`, `variance_ratio`, `n_iter` and `converged`.
    """
    penalties, nonzero_counts = _validate_sparsity(l1_penalties, n_nonzeros, n_components, centred.shape[1])
    gram = GramOperator(backend, centred)
    axes, weights = (
        compute_leading_axes([gram], [n_components])[0][:2]
        if start is None
        else (start, gram.compute_weights(start))
    )
    problem = SparseProblem(gram, axes, weights, penalties, nonzero_counts)
    loadings, iteration_counts, is_converged = (
        fit_thresholded_loadings([problem], tol, max_iter)[0]
        if math.isinf(ridge)
        else fit_elastic_net_loadings(problem, ridge, tol, max_iter)
    )
    loadings = normalize_signs(backend, loadings)
    variance_ratios = compute_adjusted_variance(backend, centred, loadings)
    return list(
        map(SparseComponents, loadings, variance_ratios, iteration_counts.tolist(), is_converged.tolist())
    )


def fit_sparse_pca(
    backend: Backend,
    centered: Array,
    n_components: int,
    *,
    l1_penalty: ArrayLike | None = None,
    n_nonzero: ArrayLike | None = None,
    ridge: float = math.inf,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    initial_axes: Array | None = None,
) -> SparseComponents:
    """Fit sparse principal components for one sparsity setting. `scan_sparse_pca` describes the method.

    Parameters
    ----------
    backend : Backend
        Backend that holds the data.
    centered : float64 array of shape (n, p)
        Finite data with column means of zero, or any other matrix with the same Gram matrix.
    n_components : int
        Number of components.
    l1_penalty : float or array-like of shape (n_components,), default=None
        Non-negative lasso penalty.
    n_nonzero : int or array-like of shape (n_components,), default=None
        Number of nonzero loadings; an alternative to `l1_penalty`. If both are None, the result is the
        ordinary principal components.
    ridge : float, default=inf
        Positive ridge penalty.
    tol : float, default=1e-3
        Convergence tolerance on the largest change of a normalized loading.
    max_iter : int, default=200
        Maximum number of iterations.
    initial_axes : array of shape (n_components, p), default=None
        Orthonormal initial axes. None selects the ordinary principal components.

    Returns
    -------
    SparseComponents
        Loadings, adjusted variance ratios and convergence status.
    """
    return scan_sparse_pca(
        backend,
        centered,
        n_components,
        l1_penalties=None if l1_penalty is None else [l1_penalty],
        n_nonzeros=None if n_nonzero is None else [n_nonzero],
        ridge=ridge,
        tol=tol,
        max_iter=max_iter,
        start=initial_axes,
    )[0]


def _split_into_batches(backend: Backend, blocks: Sequence[Array]) -> Iterator[slice]:
    """Yield consecutive slices of `blocks` whose working memory fits the backend's budget."""
    # A CPU gains nothing from a batch, and has one block's state in memory at a time.
    max_bytes = 0 if backend.name == "numpy" else backend.get_batch_bytes()
    start = block_bytes = max_order = 0
    for index, block in enumerate(blocks):
        block_bytes, max_order = block_bytes + block.nbytes, max(max_order, min(block.shape))
        matrix_bytes = (index + 1 - start) * max_order**2 * block.itemsize
        if index > start and _WORKING_COPY_COUNT * (block_bytes + matrix_bytes) > max_bytes:
            yield slice(start, index)
            start, block_bytes, max_order = index, block.nbytes, min(block.shape)
    if len(blocks):
        yield slice(start, len(blocks))


def _normalize_batch_signs(backend: Backend, loadings: Sequence[Array]) -> list[Array]:
    """Apply `normalize_signs` to each of `loadings`, with one call for each distinct shape."""
    results: dict[int, Array] = {}
    for shape in {block_loadings.shape for block_loadings in loadings}:
        indices = [index for index in range(len(loadings)) if loadings[index].shape == shape]
        stack = normalize_signs(backend, backend.xp.stack([loadings[index] for index in indices]))
        results.update(zip(indices, stack, strict=True))
    return [results[index] for index in range(len(loadings))]


def fit_sparse_pca_batch(
    backend: Backend,
    centered_blocks: Sequence[Array],
    n_components: Sequence[int],
    n_nonzero: Sequence[int],
    *,
    tol: float,
    max_iter: int = _BATCH_MAX_ITER,
) -> list[Array]:
    """Fit sparse principal components at an infinite ridge penalty to several matrices in one batch.

    Parameters
    ----------
    backend : Backend
        Backend that holds the data.
    centered_blocks : sequence of float64 arrays of shape (n_i, p_i)
        Finite data with column means of zero.
    n_components : sequence of int
        Number of components k_i of each block.
    n_nonzero : sequence of int
        Number of nonzero loadings per component, for each block.
    tol : float
        Convergence tolerance on the largest change of a normalized loading.
    max_iter : int, default=20
        Maximum number of iterations. With the default, rounding errors cannot change the result visibly.

    Returns
    -------
    list of arrays of shape (k_i, p_i)
        The loadings of each block. They are those of `fit_sparse_pca`, except that with many rows
        the first iterations are restricted to working sets too.
    """
    sparsities = [
        _validate_sparsity(None, [count], k, block.shape[1])
        for block, k, count in zip(centered_blocks, n_components, n_nonzero, strict=True)
    ]
    results = []
    for batch in _split_into_batches(backend, centered_blocks):
        grams = [GramOperator(backend, block) for block in centered_blocks[batch]]
        problems = [
            SparseProblem(gram, axes if len(gram.centered) <= _MAX_EXACT_ROWS else None, weights, *sparsity)
            for gram, (axes, weights, _), sparsity in zip(
                grams, compute_leading_axes(grams, n_components[batch]), sparsities[batch], strict=True
            )
        ]
        results += _normalize_batch_signs(
            backend, [solution.loadings[0] for solution in fit_thresholded_loadings(problems, tol, max_iter)]
        )
    return results
