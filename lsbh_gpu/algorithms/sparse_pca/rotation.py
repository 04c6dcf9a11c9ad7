"""Device functions for the Procrustes rotation A = UVᵀ, from the SVD of GB, in r-dimensional space.

A matrix of shape (k, r) is passed as a flat array in row-major order.
"""

import math

from lsbh_gpu.backends import BLOCK_SIZE, Array, Scratch, kernel
from lsbh_gpu.backends.thread_groups import (
    get_group_size,
    get_thread_rank,
    get_tile_rank,
    get_tile_size,
    reduce_max,
    reduce_tile_sum,
    sync_group,
)

# The Jacobi method converges quadratically, so this limit only guarantees termination.
_MAX_JACOBI_SWEEPS = 30
# Relative size below which an off-diagonal entry or an eigenvalue is zero: a few thousand times the float64
# machine epsilon, which allows for accumulated rounding error.
_JACOBI_TOLERANCE = 1e-12
# A block of 256 threads covers a k × k matrix with a square grid of this width.
_GRID_WIDTH = 16
# Rows of the table that describes the Givens rotations of one Jacobi step.
_COSINE, _SINE, _NEW_DIAGONAL, _INITIAL_DIAGONAL = range(4)
_N_TABLE_ROWS = 4


def get_row_slice(row_index: int, row_size: int) -> slice:
    """Return the slice of one row of a flat matrix. A device function cannot return an array view."""
    return slice(row_index * row_size, (row_index + 1) * row_size)


def _get_grid_position() -> tuple[int, int, int, int]:
    """Return this thread's first row, row stride, first column and column stride over a matrix."""
    width = min(get_group_size(), _GRID_WIDTH)
    return get_thread_rank() // width, get_group_size() // width, get_thread_rank() % width, width


def _get_partner(index: int, step: int, k: int) -> int:
    """Return the index that is paired with `index`. The k steps of a sweep cover every pair once."""
    return step - index if index <= step else step - index + k


def _compute_givens_rotations(matrix: Array, table: Array, step: int, k: int) -> bool:
    """Store the rotation that eliminates each pair of `step`, and return whether any is not the identity."""
    has_rotation = 0
    for i in range(get_thread_rank(), k, get_group_size()):
        j = _get_partner(i, step, k)
        table[_SINE, i] = 0.0
        if i < j and abs(matrix[i, j]) > _JACOBI_TOLERANCE * math.sqrt(abs(matrix[i, i] * matrix[j, j])):
            cotangent = (matrix[j, j] - matrix[i, i]) / (2.0 * matrix[i, j])  # of twice the rotation angle
            tangent = math.copysign(1.0, cotangent) / (abs(cotangent) + math.sqrt(1.0 + cotangent**2))
            cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
            table[_COSINE, i], table[_SINE, i] = cosine, cosine * tangent
            table[_NEW_DIAGONAL, i] = matrix[i, i] - tangent * matrix[i, j]
            table[_NEW_DIAGONAL, j] = matrix[j, j] + tangent * matrix[i, j]
            has_rotation = 1
    return reduce_max(has_rotation) > 0


def _rotate_vectors(first: Array, second: Array, cosine: float, sine: float) -> None:
    """Apply a Givens rotation to this thread's entries of two vectors."""
    _, _, first_column, column_stride = _get_grid_position()
    for m in range(first_column, first.size, column_stride):
        first[m], second[m] = cosine * first[m] - sine * second[m], sine * first[m] + cosine * second[m]


def _apply_givens_rotations(matrix: Array, eigenvectors: Array, table: Array, step: int, k: int) -> None:
    """Apply the disjoint rotations of `step` to both sides of `matrix` and to the rows of `eigenvectors`."""
    first_row, row_stride, first_column, column_stride = _get_grid_position()
    for i in range(first_row, k, row_stride):
        j, cosine, sine = _get_partner(i, step, k), table[_COSINE, i], table[_SINE, i]
        if sine != 0.0:
            _rotate_vectors(matrix[i][:k], matrix[j][:k], cosine, sine)
            _rotate_vectors(eigenvectors[i][:k], eigenvectors[j][:k], cosine, sine)
    sync_group()
    for i in range(first_row, k, row_stride):
        j, cosine, sine = _get_partner(i, step, k), table[_COSINE, i], table[_SINE, i]
        if sine != 0.0:
            _rotate_vectors(matrix[:k, i], matrix[:k, j], cosine, sine)
            # The thread that rotated a row of the 2 × 2 block replaces it by values without cancellation.
            if i % column_stride == first_column:
                matrix[i, i], matrix[i, j] = table[_NEW_DIAGONAL, i], 0.0
            if j % column_stride == first_column:
                matrix[j, i], matrix[j, j] = 0.0, table[_NEW_DIAGONAL, j]
    sync_group()


def _diagonalize_matrix(matrix: Array, eigenvectors: Array, table: Array, k: int) -> None:
    """Diagonalize the symmetric ``matrix[:k, :k]`` in place by the parallel Jacobi method.

    The rows of `eigenvectors` receive the eigenvectors. `table`, of shape (4, k) or more, is scratch.
    """
    for i in range(get_thread_rank(), k, get_group_size()):
        table[_INITIAL_DIAGONAL, i] = matrix[i, i]
        for j in range(k):
            eigenvectors[i, j] = 1.0 if i == j else 0.0
    for _ in range(_MAX_JACOBI_SWEEPS):
        has_rotated = False
        for step in range(k):
            if _compute_givens_rotations(matrix, table, step, k):
                _apply_givens_rotations(matrix, eigenvectors, table, step, k)
                has_rotated = True
        if not has_rotated:
            break


def _compute_inverse_sqrt(matrix: Array, eigenvectors: Array, table: Array, k: int) -> None:
    """Replace the positive semidefinite ``matrix[:k, :k]`` by its pseudoinverse square root.

    The entries of `matrix` scale as the fourth power of the component variances. The Jacobi method, unlike
    LAPACK's `eigh`, computes the small eigenvalues of such a graded matrix accurately.
    """
    _diagonalize_matrix(matrix, eigenvectors, table, k)
    for i in range(get_thread_rank(), k, get_group_size()):
        # The magnitude that eigenvalue i would have without cancellation.
        reference_magnitude = 0.0
        for j in range(k):
            reference_magnitude += eigenvectors[i, j] ** 2 * table[_INITIAL_DIAGONAL, j]
        is_nonzero = matrix[i, i] > _JACOBI_TOLERANCE * reference_magnitude
        scale = 1.0 / math.sqrt(math.sqrt(matrix[i, i])) if is_nonzero else 0.0
        for j in range(k):
            eigenvectors[i, j] *= scale
    sync_group()
    first_row, row_stride, first_column, column_stride = _get_grid_position()
    for i in range(first_row, k, row_stride):
        for j in range(first_column, k, column_stride):
            total = 0.0
            for m in range(k):
                total += eigenvectors[m, i] * eigenvectors[m, j]
            matrix[i, j] = total
    sync_group()


def _compute_inner_products(left: Array, right: Array, matrix: Array, k: int) -> None:
    """Store the symmetric ``left @ right.T`` in ``matrix[:k, :k]``, for flat operands of k rows."""
    r = left.size // k
    sync_group()
    for entry in range(get_thread_rank() // get_tile_size(), k * k, get_group_size() // get_tile_size()):
        i, j = entry // k, entry % k
        if j <= i:
            left_row, right_row, total = left[get_row_slice(i, r)], right[get_row_slice(j, r)], 0.0
            for column in range(get_tile_rank(), r, get_tile_size()):
                total += left_row[column] * right_row[column]
            total = reduce_tile_sum(total)
            if get_tile_rank() == 0:
                matrix[i, j] = matrix[j, i] = total
    sync_group()


def rotate_axes(scores: Array, metric_scores: Array, weights: Array, k: int, workspace: Array) -> None:
    """Compute the weights of the orthonormal axes nearest to GB.

    Parameters
    ----------
    scores : array of shape (k * r,)
        ``B @ GramOperator.get_feature_rows()``.
    metric_scores : array of shape (k * r,)
        ``scores @ GramOperator.matrix`` for wide data, and `scores` for tall data. Its inner products with
        `scores` are those of the rows of BG.
    weights : array of shape (k * r,)
        Output, in the representation of `GramOperator`.
    k : int
        Number of components.
    workspace : array
        One worker's slice of `create_rotation_scratch`.
    """
    r, matrix = scores.size // k, workspace[0]
    _compute_inner_products(scores, metric_scores, matrix, k)
    _compute_inverse_sqrt(matrix, workspace[1], workspace[2], k)
    for i in range(k):
        target = weights[get_row_slice(i, r)]
        for j in range(k):
            source, factor = metric_scores[get_row_slice(j, r)], matrix[i, j]
            for column in range(get_thread_rank(), r, get_group_size()):
                target[column] = (target[column] if j else 0.0) + factor * source[column]
    sync_group()


def create_rotation_scratch(max_components: int) -> Scratch:
    """Create the launch argument for the `workspace` of `rotate_axes`: two matrices and a rotation table."""
    return Scratch((3, max(max_components, _N_TABLE_ROWS), max_components), float, prefer_shared=True)


@kernel(threads_per_task=BLOCK_SIZE, reorder_sums=True)
def rotate_axes_kernel(
    task_index: int,
    worker_index: int,
    scores: Array,
    metric_scores: Array,
    weights: Array,
    k: int,
    workspace: Array,
) -> None:
    """Apply `rotate_axes` to one row of `scores`, `metric_scores` and `weights`, of shape (s, k * r)."""
    rotate_axes(
        scores[task_index], metric_scores[task_index], weights[task_index], k, workspace[worker_index]
    )
