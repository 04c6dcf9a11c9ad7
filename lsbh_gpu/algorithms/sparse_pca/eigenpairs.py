"""Leading eigenpairs of a batch of positive semidefinite matrices of different orders.

Matrices are padded with zeros to a common order, which only adds zero eigenvalues.
"""

import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from lsbh_gpu.backends import BLOCK_SIZE, WARP_SIZE, Array, Backend, HostArray, Scratch, kernel, to_host
from lsbh_gpu.backends.thread_groups import (
    get_group_size,
    get_thread_rank,
    get_tile_rank,
    get_tile_size,
    reduce_sum,
    reduce_tile_sum,
    sync_group,
)

# Above this matrix order, a full eigendecomposition costs more than the rest of the fit.
_MAX_EXACT_ORDER = 800
# Each Krylov block improves accuracy and costs one matrix product. The result only initializes the
# alternating minimization, so a moderate count suffices.
_N_KRYLOV_BLOCKS = 12
# Extra columns per block, which speed up convergence when eigenvalues are close. Ten is the customary
# oversampling of randomized eigensolvers.
_N_OVERSAMPLES = 10
# A unit vector that a second orthogonalization shortens to this norm or less consists of rounding errors
# (Kahan's "twice is enough" criterion).
_MIN_REORTHOGONALIZED_NORM = 0.5
# Purification has a fixed cost of about a hundred launches, which fewer cuSOLVER calls do not outweigh.
_MIN_PURIFICATION_BATCH_SIZE = 3
# The largest order of cuSOLVER's fast batched solver, which the Rayleigh-Ritz step after purification uses.
_MAX_PURIFICATION_RANK = 32
# Purification steps before each convergence check. About 4 ln(norm / gap) + 5 are needed, so these resolve
# relative eigenvalue gaps down to about 1e-8.
_PURIFICATION_STEP_COUNTS = (48, 16, 16)
# Bounds the summed distance of a projector's eigenvalues from 0 and 1. The projector is applied twice,
# which squares this error.
_PROJECTOR_TOLERANCE = 1e-9

_variates_by_backend: WeakKeyDictionary[Backend, Array] = WeakKeyDictionary()


@kernel(threads_per_task=BLOCK_SIZE, reorder_sums=True)
def _orthonormalize_rows_kernel(
    task_index: int, worker_index: int, stack: Array, min_norm: float, coefficients: Array
) -> None:
    """Apply Gram-Schmidt twice to each row of ``stack[task_index]``; zero those of at most `min_norm`."""
    rows, dots = stack[task_index], coefficients[worker_index]
    n_rows, n_columns = rows.shape
    for i in range(n_rows):
        for _ in range(2):
            sync_group()
            for j in range(get_thread_rank() // get_tile_size(), i, get_group_size() // get_tile_size()):
                total = 0.0
                for column in range(get_tile_rank(), n_columns, get_tile_size()):
                    total += rows[i, column] * rows[j, column]
                total = reduce_tile_sum(total)
                if get_tile_rank() == 0:
                    dots[j] = total
            sync_group()
            for j in range(i):
                dot = dots[j]
                for column in range(get_thread_rank(), n_columns, get_group_size()):
                    rows[i, column] -= dot * rows[j, column]
        total = 0.0
        for column in range(get_thread_rank(), n_columns, get_group_size()):
            total += rows[i, column] ** 2
        norm = math.sqrt(reduce_sum(total))
        scale = 1.0 / norm if norm > min_norm else 0.0
        for column in range(get_thread_rank(), n_columns, get_group_size()):
            rows[i, column] *= scale


def _orthonormalize_rows(backend: Backend, stack: Array, min_norm: float) -> Array:
    """Orthonormalize the rows of each matrix of `stack` in place, and return `stack`."""
    scratch = Scratch((stack.shape[1],), float, prefer_shared=True)
    backend.launch(_orthonormalize_rows_kernel, len(stack), stack, min_norm, scratch)
    return stack


@kernel(threads_per_task=WARP_SIZE, reorder_sums=True)
def _correct_trace_kernel(
    task_index: int, worker_index: int, matrices: Array, squares: Array, ranks: Array, results: Array
) -> None:
    """Store one row of P² or of 2P − P², whichever has its trace closer to the rank.

    Comparing only the trace of P with the rank would amplify an eigenvalue that rounding puts above 1.
    """
    order = matrices.shape[1]
    index, row = task_index // order, task_index % order
    trace = trace_decrease = 0.0
    for i in range(get_thread_rank(), order, get_group_size()):
        trace += matrices[index, i, i]
        trace_decrease += matrices[index, i, i] - squares[index, i, i]
    is_square = (reduce_sum(trace) - ranks[index]) * reduce_sum(trace_decrease) > 0.0
    for i in range(get_thread_rank(), order, get_group_size()):
        square = squares[index, row, i]
        results[index, row, i] = square if is_square else 2.0 * matrices[index, row, i] - square


def _stack_padded(backend: Backend, matrices: Sequence[Array]) -> Array:
    """Stack square `matrices`, padded with zeros. A single matrix is not copied."""
    if len(matrices) == 1:
        return matrices[0][None]
    order = max(map(len, matrices))
    stack = backend.xp.zeros((len(matrices), order, order))
    for index, matrix in enumerate(matrices):
        stack[index, : len(matrix), : len(matrix)] = matrix
    return stack


def _compute_spectral_projectors(backend: Backend, stack: Array, ranks: Array) -> tuple[Array, HostArray]:
    """Compute the projector on the leading `ranks` eigenvectors of each matrix, and whether it converged.

    This is trace-correcting purification (Niklasson 2002). P² and 2P − P² both preserve the order of
    eigenvalues in [0, 1], and drive them to 0 and 1. It fails where eigenvalues tie at the rank; that
    projector is zero.
    """
    xp = backend.xp
    traces = xp.trace(stack, axis1=1, axis2=2)[:, None, None]
    projectors = stack / xp.where(traces > 0, traces, 1.0)
    # The Frobenius norm bounds the eigenvalues more tightly, but could overflow before the first scaling.
    norms = xp.sqrt((projectors * projectors).sum(axis=2).sum(axis=1))[:, None, None]
    projectors /= xp.where(norms > 0, norms, 1.0)
    results = xp.empty_like(projectors)
    for step_count in _PURIFICATION_STEP_COUNTS:
        for _ in range(step_count):
            arguments = projectors, projectors @ projectors, ranks, results
            backend.launch(_correct_trace_kernel, len(stack) * stack.shape[1], *arguments)
            projectors, results = results, projectors
        errors = xp.abs(xp.trace(projectors, axis1=1, axis2=2) - ranks)
        errors += xp.abs((projectors * projectors).sum(axis=2).sum(axis=1) - ranks)
        is_converged = errors < _PROJECTOR_TOLERANCE
        if (is_converged_on_host := to_host(is_converged)).all():
            break
    return xp.where(is_converged[:, None, None], projectors, 0.0), is_converged_on_host


def _get_initial_block(backend: Backend, n_rows: int, n_columns: int) -> Array:
    """Return standard normal variates from a fixed seed. A backend uploads them once; do not modify them."""
    size = n_rows * n_columns
    if len(_variates_by_backend.get(backend, ())) < size:
        _variates_by_backend[backend] = backend.to_device(np.random.default_rng(0).standard_normal(size))
    return _variates_by_backend[backend][:size].reshape(n_rows, n_columns)


def _solve_by_purification(
    backend: Backend, matrices: Sequence[Array], counts: Sequence[int]
) -> tuple[Array, Array, HostArray]:
    """Compute the result of `_solve_exactly` by batched matrix products, and which matrices it solved."""
    xp, stack = backend.xp, _stack_padded(backend, matrices)
    ranks = backend.to_device(np.minimum(counts, list(map(len, matrices))), np.int64)
    projectors, is_solved = _compute_spectral_projectors(backend, stack, ranks)
    basis = _get_initial_block(backend, max(counts), stack.shape[1])
    basis = basis * (xp.arange(max(counts)) < ranks[:, None])[:, :, None]
    for min_norm in 0.0, _MIN_REORTHOGONALIZED_NORM:
        basis = _orthonormalize_rows(backend, basis @ projectors, min_norm)
    eigenvalues, rotations = xp.linalg.eigh(basis @ stack @ basis.swapaxes(1, 2))
    return eigenvalues[:, ::-1], (rotations.swapaxes(1, 2) @ basis)[:, ::-1], is_solved


def _decompose_matrix(backend: Backend, matrix: Array, count: int) -> tuple[Array, Array]:
    """Compute at most `count` leading eigenvalues, descending, and row eigenvectors by LAPACK or cuSOLVER."""
    # SciPy's partial solver is slower here: its BLAS has its own threads, which compete with NumPy's.
    eigenvalues, eigenvectors = backend.xp.linalg.eigh(matrix)
    return eigenvalues[::-1][:count], eigenvectors.T[::-1][:count]


def _solve_exactly(backend: Backend, matrices: Sequence[Array], counts: Sequence[int]) -> tuple[Array, Array]:
    """Compute the result of `compute_leading_eigenpairs` without the Krylov approximation."""
    # cuSOLVER decomposes one matrix at a time, uses little of the GPU and synchronizes for each.
    is_batched = backend.name != "numpy" and len(matrices) >= _MIN_PURIFICATION_BATCH_SIZE
    if is_batched and max(counts) <= _MAX_PURIFICATION_RANK:
        eigenvalues, eigenvectors, is_solved = _solve_by_purification(backend, matrices, counts)
    else:
        eigenvalues = backend.xp.zeros((len(matrices), max(counts)))
        eigenvectors = backend.xp.zeros((*eigenvalues.shape, max(map(len, matrices))))
        is_solved = np.zeros(len(matrices), bool)
    for index in np.flatnonzero(~is_solved).tolist():
        values, vectors = _decompose_matrix(backend, matrices[index], counts[index])
        eigenvalues[index, : len(values)] = values
        eigenvectors[index, : len(values), : vectors.shape[1]] = vectors
    return eigenvalues, eigenvectors


def _build_krylov_bases(backend: Backend, stack: Array, block_size: int) -> tuple[Array, Array]:
    """Build orthonormal or zero rows Q that span a block Krylov subspace of each matrix M; return Q and QMQᵀ.

    The first block has a fixed seed, and its leading entries do not depend on the padded order.
    """
    xp, (n_matrices, order, _) = backend.xp, stack.shape
    traces = xp.trace(stack, axis1=1, axis2=2)[:, None, None]
    scales = 1.0 / xp.where(traces > 0, traces, 1.0)  # keeps squared norms in float64 range
    bases = xp.empty((n_matrices, _N_KRYLOV_BLOCKS * block_size, order))
    products = xp.empty_like(bases)
    product = backend.to_device(_get_initial_block(backend, order, block_size).T) @ stack
    for start in range(0, bases.shape[1], block_size):
        block, preceding_rows = product * scales, bases[:, :start]
        for min_norm in 0.0, _MIN_REORTHOGONALIZED_NORM:
            if start:
                block -= (block @ preceding_rows.swapaxes(1, 2)) @ preceding_rows
            _orthonormalize_rows(backend, block, min_norm)
        product = block @ stack
        bases[:, start : start + block_size], products[:, start : start + block_size] = block, product
    projections = products @ bases.swapaxes(1, 2)
    return bases, 0.5 * (projections + projections.swapaxes(1, 2))


def compute_leading_eigenpairs(
    backend: Backend, matrices: Sequence[Array], counts: Sequence[int]
) -> tuple[Array, Array]:
    """Compute the largest eigenvalues of each matrix, and their eigenvectors.

    The result is exact up to order 800. Larger matrices use a block Krylov method with a fixed seed.

    Parameters
    ----------
    backend : Backend
        Backend that holds the matrices.
    matrices : sequence of arrays of shape (r_i, r_i)
        At least one positive semidefinite matrix.
    counts : sequence of int
        Number of eigenpairs of each matrix.

    Returns
    -------
    eigenvalues : array of shape (len(matrices), max(counts))
        Descending values. Those beyond a matrix's count or order are zero.
    eigenvectors : array of shape (len(matrices), max(counts), max(r_i))
        Unit rows, padded with zeros.
    """
    krylov_indices: dict[int, list[int]] = {}
    for index, (matrix, count) in enumerate(zip(matrices, counts, strict=True)):
        block_size = count + _N_OVERSAMPLES
        if len(matrix) > max(_MAX_EXACT_ORDER, 2 * _N_KRYLOV_BLOCKS * block_size):
            krylov_indices.setdefault(block_size, []).append(index)
    if not krylov_indices:
        return _solve_exactly(backend, matrices, counts)
    reduced_matrices, bases = list(matrices), {}
    for block_size, indices in krylov_indices.items():
        stack = _stack_padded(backend, [matrices[index] for index in indices])
        for index, basis, projection in zip(
            indices, *_build_krylov_bases(backend, stack, block_size), strict=True
        ):
            bases[index], reduced_matrices[index] = basis, projection
    eigenvalues, reduced_vectors = _solve_exactly(backend, reduced_matrices, counts)
    eigenvectors = backend.xp.zeros((*eigenvalues.shape, max(map(len, matrices))))
    eigenvectors[:, :, : reduced_vectors.shape[2]] = reduced_vectors
    for index, basis in bases.items():
        eigenvectors[index, :, : basis.shape[1]] = reduced_vectors[index, :, : len(basis)] @ basis
    return eigenvalues, eigenvectors
