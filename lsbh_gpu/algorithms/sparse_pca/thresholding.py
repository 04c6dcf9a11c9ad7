"""Alternating minimization at an infinite ridge penalty, where the elastic net reduces to soft thresholding.

A full iteration multiplies by all p features, although few can enter a component. Each full iteration is
therefore followed by several cheap iterations on a working set of features per component. Only a full
iteration can declare convergence, so the result is a fixed point of the unrestricted algorithm.

The phases in `iteration` have two schedules. On a GPU, each phase is one launch over all fits of a batch. On
a CPU, where a launch costs as much as a small iteration, one launch runs a whole round of one block.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.sparse_pca import iteration
from lsbh_gpu.algorithms.sparse_pca.gram import GramOperator
from lsbh_gpu.algorithms.sparse_pca.iteration import (
    CONTINUE_ROUND,
    PROJECT_PHASE,
    ROTATE_PHASE,
    THRESHOLD_PHASE,
)
from lsbh_gpu.algorithms.sparse_pca.rotation import create_rotation_scratch
from lsbh_gpu.backends import Array, HostArray, Scratch, to_host

# Capacity of the buffer for threshold candidates, which serves up to about 2,000 nonzero loadings. Larger
# counts bisect over all features.
_MAX_CANDIDATES = 8192
# The number of warps that an H100 runs at half occupancy: 32 on each of 132 multiprocessors.
_MAX_MULTIPLY_TASKS = 32 * 132
# Initial axes are dense, so the first round's working sets hold every feature. From this size of the feature
# rows, one matrix product outweighs the cost of a launch. The value affects speed only.
_MIN_DENSE_ROUND_SIZE = 2**14
# The interval between convergence checks starts just above the first round, after which many fits converge.
# It then doubles, so that 200 iterations take five synchronizations.
_INITIAL_CHECK_INTERVAL = 12
# Bounds the idle iterations after convergence, and the delay before Ctrl-C takes effect.
_MAX_CHECK_INTERVAL = 64
# On a CPU, a wide block with this many entries (4 MiB, beyond a core's cache) is not transposed as a whole.
# For smaller blocks, the copy costs less than the bookkeeping of a `_RowCache`.
_MIN_CACHED_BLOCK_SIZE = 2**19
# Entries of a `_RowCache` (16 MiB): twice the working sets of 8 components of 200 loadings at 300 samples.
_INITIAL_CACHE_CAPACITY = 2**21


class SparseProblem(NamedTuple):
    """One block of data with s sparsity settings.

    Attributes
    ----------
    gram : GramOperator
        Gram matrix of the data.
    initial_axes : array of shape (k, p), or None
        Orthonormal axes from which every setting starts. With None only their weights are known, and the
        first round has working sets of the usual size, which saves nine products with all features.
    initial_weights : array of shape (k, r)
        `GramOperator.compute_weights` of `initial_axes`.
    l1_penalties : ndarray of shape (s, k)
        Lasso penalties.
    nonzero_counts : int64 ndarray of shape (s, k)
        Numbers of nonzero loadings; zero where the penalty determines the sparsity.
    """

    gram: GramOperator
    initial_axes: Array
    initial_weights: Array
    l1_penalties: HostArray
    nonzero_counts: HostArray


class SparseSolution(NamedTuple):
    """The fits of one `SparseProblem`.

    Attributes
    ----------
    loadings : array of shape (s, k, p)
        Rows of unit norm, or zero rows.
    iteration_counts : int64 ndarray of shape (s,)
        Number of iterations of each setting.
    is_converged : bool ndarray of shape (s,)
        Whether each setting converged.
    """

    loadings: Array
    iteration_counts: HostArray
    is_converged: HostArray


class _Batch:
    """The device state of the fits of several problems; `iteration` describes the arrays."""

    def __init__(self, problems: Sequence[SparseProblem], tol: float, max_iter: int) -> None:
        self.backend = backend = problems[0].gram.backend
        self.problems, self.tol, self.max_iter = problems, float(tol), int(max_iter)
        n_fits = sum(len(problem.nonzero_counts) for problem in problems)
        self.max_components = max(len(problem.initial_weights) for problem in problems)
        fits = np.zeros((n_fits, iteration.N_FIT_FIELDS), np.int64)
        fits[:, iteration.IS_FINISHED] = max_iter < 1
        counts = np.zeros((n_fits, self.max_components, iteration.N_COUNT_FIELDS), np.int64)
        levels = np.zeros((n_fits, self.max_components, iteration.N_LEVEL_FIELDS))
        # For each problem, its slices of the fits, the feature vectors and the score vectors.
        self.slices: list[tuple[slice, slice, slice]] = []
        fit_index = feature_offset = score_offset = row_offset = matrix_offset = 0
        for gram, initial_axes, _, l1_penalties, nonzero_counts in problems:
            (s, k), p, r = nonzero_counts.shape, gram.centered.shape[1], len(gram.matrix)
            fit_slice = slice(fit_index, fit_index + s)
            feature_slice = slice(feature_offset, feature_offset + s * k * p)
            self.slices.append((fit_slice, feature_slice, slice(score_offset, score_offset + s * k * r)))
            counts[fit_slice, :k, iteration.TARGET_COUNT] = nonzero_counts
            levels[fit_slice, :k, iteration.THRESHOLD] = l1_penalties / 2
            fits[fit_slice, iteration.HAS_DENSE_ROUND] = (
                initial_axes is not None and p * r >= _MIN_DENSE_ROUND_SIZE
            )
            for fit in fits[fit_slice]:
                fit[: iteration.N_ITERATIONS] = (
                    k,
                    p,
                    r,
                    feature_offset,
                    score_offset,
                    row_offset,
                    matrix_offset,
                )
                feature_offset, score_offset = feature_offset + k * p, score_offset + k * r
            fit_index, row_offset, matrix_offset = fit_index + s, row_offset + p * r, matrix_offset + r * r
        self.fits, self.counts, self.levels = map(backend.to_device, (fits, counts, levels))
        self.feature_vectors = backend.xp.zeros((3, feature_offset))
        self.feature_indices = backend.xp.empty((2, feature_offset), np.int64)
        self.score_vectors = backend.xp.empty((3, score_offset))
        self.gram_matrices = self.concatenate_matrices([problem.gram.matrix for problem in problems])
        self.feature_rows, self.row_slots = backend.xp.empty(0), backend.xp.empty(0, np.int64)
        self.scratch = Scratch((_MAX_CANDIDATES,), float), create_rotation_scratch(self.max_components)
        for index, problem in enumerate(problems):
            if problem.initial_axes is not None:
                self.get_feature_vectors(index, iteration.LOADINGS)[...] = problem.initial_axes
            self.get_weights(index)[...] = problem.initial_weights

    def concatenate_matrices(self, matrices: Sequence[Array]) -> Array:
        """Concatenate `matrices` in row-major order. A single contiguous matrix is not copied."""
        if len(matrices) == 1:
            return self.backend.to_device(matrices[0]).reshape(-1)
        result, offset = self.backend.xp.empty(sum(matrix.size for matrix in matrices)), 0
        for matrix in matrices:
            result[offset : offset + matrix.size].reshape(matrix.shape)[...] = matrix
            offset += matrix.size
        return result

    def get_feature_vectors(self, index: int, field: int) -> Array:
        """Return a view of shape (s, k, p) of one field of problem `index`."""
        shape = self.problems[index].nonzero_counts.shape
        return self.feature_vectors[field, self.slices[index][1]].reshape(*shape, -1)

    def get_weights(self, index: int) -> Array:
        """Return a view of shape (s, k, r) of the weights of problem `index`."""
        shape = self.problems[index].nonzero_counts.shape
        return self.score_vectors[iteration.WEIGHTS, self.slices[index][2]].reshape(*shape, -1)

    def get_common_arguments(self) -> tuple[Array, ...]:
        """Return the arrays that both kernels take."""
        vectors = self.feature_vectors, self.feature_indices, self.score_vectors
        return self.fits, self.counts, *vectors, self.feature_rows

    def launch_phases(self, phases: int, tasks_per_fit: int = 1) -> None:
        """Launch `phases` for every unfinished fit."""
        self.backend.launch(
            iteration.run_phases_kernel,
            len(self.fits) * tasks_per_fit,
            phases,
            tasks_per_fit,
            *self.get_common_arguments(),
            self.row_slots,
            self.gram_matrices,
            self.levels,
            self.tol,
            self.max_iter,
            *self.scratch,
        )

    def get_solutions(self, host_fits: HostArray) -> list[SparseSolution]:
        """Return the solution of each problem, with the progress in `host_fits`."""
        return [
            SparseSolution(
                self.get_feature_vectors(index, iteration.LOADINGS),
                host_fits[fit_slice, iteration.N_ITERATIONS],
                host_fits[fit_slice, iteration.IS_CONVERGED] != 0,
            )
            for index, (fit_slice, _, _) in enumerate(self.slices)
        ]


class _RowCache:
    """The transposed columns of a wide host block that the one fit of `batch` has read recently."""

    def __init__(self, batch: _Batch) -> None:
        self.batch, self.centered = batch, batch.problems[0].gram.centered
        self.n_rows = 0
        batch.feature_rows = np.empty(min(_INITIAL_CACHE_CAPACITY, self.centered.size))
        batch.row_slots = np.full(self.centered.shape[1], -1)

    def load_required_rows(self) -> None:
        """Cache the features that are read between this threshold phase and the next full product."""
        batch, (r, p) = self.batch, self.centered.shape
        is_dense_round = iteration.is_in_dense_round(batch.fits[0])
        index_field = iteration.ACTIVE_SET if is_dense_round else iteration.WORKING_SET
        sizes = batch.counts[0, :, iteration.ACTIVE_SIZE if is_dense_round else iteration.WORKING_SIZE]
        is_required = np.zeros(p, bool)
        for indices, size in zip(batch.feature_indices[index_field].reshape(-1, p), sizes, strict=True):
            is_required[indices[:size]] = True
        missing = np.flatnonzero(is_required & (batch.row_slots < 0))
        if (self.n_rows + len(missing)) * r > batch.feature_rows.size:
            missing, self.n_rows = np.flatnonzero(is_required), 0
            batch.row_slots[:] = -1
            if 2 * len(missing) * r > batch.feature_rows.size:
                batch.feature_rows = np.empty(min(2 * len(missing), p) * r)
        start, self.n_rows = self.n_rows, self.n_rows + len(missing)
        batch.row_slots[missing] = np.arange(start, self.n_rows)
        batch.feature_rows[start * r : self.n_rows * r].reshape(-1, r)[...] = self.centered[:, missing].T


def _run_rounds(batch: _Batch) -> list[SparseSolution]:
    """Solve a batch of one problem on a CPU, with one BLAS product and one launch per round."""
    gram = batch.problems[0].gram
    columns = gram.get_feature_columns()
    weights = batch.get_weights(0).reshape(-1, len(columns))
    products = batch.get_feature_vectors(0, iteration.PRODUCTS).reshape(len(weights), -1)
    is_cached = gram.is_wide and len(batch.fits) == 1 and columns.size >= _MIN_CACHED_BLOCK_SIZE
    cache = _RowCache(batch) if is_cached else None
    if cache is None:
        batch.feature_rows = gram.get_feature_rows().reshape(-1)
    is_finished = batch.fits[:, iteration.IS_FINISHED]
    while (unfinished := (is_finished == 0).nonzero()[0]).size:
        rows = slice(unfinished[0] * batch.max_components, (unfinished[-1] + 1) * batch.max_components)
        np.matmul(weights[rows], columns, out=products[rows])
        phases = THRESHOLD_PHASE | PROJECT_PHASE | ROTATE_PHASE | CONTINUE_ROUND
        if cache is not None:
            batch.launch_phases(THRESHOLD_PHASE)
            cache.load_required_rows()
            phases ^= THRESHOLD_PHASE
        batch.launch_phases(phases)
    return batch.get_solutions(batch.fits)


def _run_lockstep(batch: _Batch) -> list[SparseSolution]:
    """Solve a batch with three launches per iteration, whatever its size. Finished fits are frozen."""
    columns = [problem.gram.get_feature_columns() for problem in batch.problems]
    batch.feature_rows = batch.concatenate_matrices([matrix.T for matrix in columns])
    n_tasks = min(_MAX_MULTIPLY_TASKS, batch.feature_vectors.shape[1])
    n_launched, interval = 0, _INITIAL_CHECK_INTERVAL
    while True:
        for _ in range(min(interval, batch.max_iter - n_launched)):
            batch.backend.launch(
                iteration.multiply_batch_kernel, n_tasks, n_tasks, *batch.get_common_arguments()
            )
            batch.launch_phases(THRESHOLD_PHASE | PROJECT_PHASE, batch.max_components)
            batch.launch_phases(ROTATE_PHASE)
        n_launched, interval = n_launched + interval, min(2 * interval, _MAX_CHECK_INTERVAL)
        host_fits = to_host(batch.fits)
        if host_fits[:, iteration.IS_FINISHED].all():
            return batch.get_solutions(host_fits)


def fit_thresholded_loadings(
    problems: Sequence[SparseProblem], tol: float, max_iter: int
) -> list[SparseSolution]:
    """Fit loadings at an infinite ridge penalty for every setting of several problems.

    Parameters
    ----------
    problems : sequence of SparseProblem
        At least one problem, all on the same backend.
    tol : float
        Convergence tolerance on the largest change of a normalized loading.
    max_iter : int
        Maximum number of iterations.

    Returns
    -------
    list of SparseSolution
        One solution per problem.
    """
    if problems[0].gram.backend.name == "numpy":
        return [_run_rounds(_Batch([problem], tol, max_iter))[0] for problem in problems]
    return _run_lockstep(_Batch(problems, tol, max_iter))
