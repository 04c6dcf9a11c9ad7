"""Kernels for one iteration of the alternating minimization at an infinite ridge, over a ragged batch.

An iteration has four phases: multiply (the products AG), threshold (the loadings B), project (the scores of
B) and rotate (the axes A). The arguments of the kernels hold every fit of a batch:

fits : int64 array of shape (n_fits, N_FIT_FIELDS)
    Dimensions, offsets and progress.
counts : int64 array of shape (n_fits, max_k, N_COUNT_FIELDS)
    Target count of nonzero loadings, size of the working set, and size of the active set.
levels : array of shape (n_fits, max_k, N_LEVEL_FIELDS)
    Fixed threshold, and largest change of a loading in the last iteration.
feature_vectors, feature_indices : arrays of shape (3, sum of k * p) and (2, sum of k * p)
    For each component, vectors of length p.
score_vectors : array of shape (3, sum of k * r)
    For each component, vectors of length r.
feature_rows, gram_matrices : flat arrays
    `GramOperator.get_feature_rows` and `GramOperator.matrix` of each block.
"""

import math

from numpy import uint64

from lsbh_gpu.algorithms.sparse_pca.rotation import get_row_slice, rotate_axes
from lsbh_gpu.algorithms.sparse_pca.selection import (
    compact_entries,
    count_above_threshold,
    find_threshold_for_count,
)
from lsbh_gpu.backends import BLOCK_SIZE, WARP_SIZE, Array, kernel
from lsbh_gpu.backends.thread_groups import (
    get_group_size,
    get_thread_rank,
    reduce_max,
    reduce_sum,
    sync_group,
)

# Columns of `fits`. A round is a full iteration and the restricted iterations that follow it.
N_FIT_FIELDS = 12
(
    N_COMPONENTS,
    N_FEATURES,
    ORDER,
    FEATURE_OFFSET,
    SCORE_OFFSET,
    ROW_OFFSET,
    MATRIX_OFFSET,
    N_ITERATIONS,
    ROUND_START,
    IS_CONVERGED,
    IS_FINISHED,
    HAS_DENSE_ROUND,
) = range(N_FIT_FIELDS)
N_COUNT_FIELDS, N_LEVEL_FIELDS = 3, 2
TARGET_COUNT, WORKING_SIZE, ACTIVE_SIZE = range(N_COUNT_FIELDS)
THRESHOLD, MAX_CHANGE = range(N_LEVEL_FIELDS)
# Rows of `feature_vectors`, `feature_indices` and `score_vectors`. After the threshold phase, the products
# are replaced by the coefficients of the active set.
PRODUCTS, LOADINGS, WORKING_VALUES = range(3)
WORKING_SET, ACTIVE_SET = range(2)
WEIGHTS, SCORES, METRIC_SCORES = range(3)
# Bit flags for the `phases` of `run_phases_kernel`. CONTINUE_ROUND repeats all four phases until the fit
# needs its full product.
THRESHOLD_PHASE, PROJECT_PHASE, ROTATE_PHASE, CONTINUE_ROUND = 1, 2, 4, 8

# A longer round amortizes the full product, but lets the working set become stale.
_MAX_ITERATIONS_PER_ROUND = 10
# The working set has twice the active features plus this many, so that a very sparse component can still
# exchange features between full iterations. A larger margin makes each restricted iteration slower.
_WORKING_SET_MARGIN = 30
# The smallest positive normal float64, as the magnitude that every nonzero loading reaches.
_MIN_POSITIVE = 2.2250738585072014e-308


def is_in_dense_round(fit: Array) -> bool:
    """Return whether `fit` is in a round whose restricted iterations also use the full product."""
    return fit[ROUND_START] == 0 and fit[HAS_DENSE_ROUND] != 0


def _needs_full_product(fit: Array) -> bool:
    """Return whether the next iteration of `fit` reads the products of all features."""
    return is_in_dense_round(fit) or fit[N_ITERATIONS] == fit[ROUND_START]


def _get_feature_slice(fit: Array, component: int) -> slice:
    """Return the slice of a component's vectors in `feature_vectors` and `feature_indices`."""
    start = fit[FEATURE_OFFSET] + component * fit[N_FEATURES]
    return slice(start, start + fit[N_FEATURES])


def _get_score_slice(fit: Array) -> slice:
    """Return the slice of a fit's flat matrices of shape (k, r) in `score_vectors`."""
    return slice(fit[SCORE_OFFSET], fit[SCORE_OFFSET] + fit[N_COMPONENTS] * fit[ORDER])


def _get_slot_slice(row_slots: Array, feature_index: int, r: int) -> slice:
    """Return the slice of a feature's row. `row_slots` maps features to rows, unless it is empty."""
    return get_row_slice(row_slots[feature_index] if row_slots.size else feature_index, r)


def _compute_dot(left: Array, right: Array) -> float:
    """Compute the dot product of two vectors with all threads of the group."""
    total = 0.0
    for i in range(get_thread_rank(), left.size, get_group_size()):
        total += left[i] * right[i]
    return reduce_sum(total)


def _multiply_working_rows(
    fit: Array,
    counts: Array,
    feature_vectors: Array,
    feature_indices: Array,
    score_vectors: Array,
    feature_rows: Array,
    row_slots: Array,
    item: int,
    item_stride: int,
) -> int:
    """Compute the working sets' products at `item` plus multiples of `item_stride`; return the overshoot."""
    r = fit[ORDER]
    for j in range(fit[N_COMPONENTS]):
        size = counts[j, WORKING_SIZE]
        if item < size:
            rows = feature_rows[fit[ROW_OFFSET] :]
            weights = score_vectors[WEIGHTS][_get_score_slice(fit)][get_row_slice(j, r)]
            indices = feature_indices[WORKING_SET][_get_feature_slice(fit, j)]
            values = feature_vectors[WORKING_VALUES][_get_feature_slice(fit, j)]
            while item < size:
                product = _compute_dot(rows[_get_slot_slice(row_slots, indices[item], r)], weights)
                if get_thread_rank() == 0:
                    values[item] = product
                item += item_stride
        item -= size
    return item


@kernel(threads_per_task=WARP_SIZE, reorder_sums=True)
def multiply_batch_kernel(
    task_index: int,
    worker_index: int,
    n_tasks: int,
    fits: Array,
    counts: Array,
    feature_vectors: Array,
    feature_indices: Array,
    score_vectors: Array,
    feature_rows: Array,
) -> None:
    """Compute the full or restricted product of each unfinished fit. Tasks take rows round-robin."""
    item = task_index
    for fit_index in range(fits.shape[0]):
        fit = fits[fit_index]
        if fit[IS_FINISHED]:
            continue
        if not _needs_full_product(fit):
            item = _multiply_working_rows(
                fit,
                counts[fit_index],
                feature_vectors,
                feature_indices,
                score_vectors,
                feature_rows,
                fit[:0],
                item,
                n_tasks,
            )
            continue
        p, r, weights = fit[N_FEATURES], fit[ORDER], score_vectors[WEIGHTS][_get_score_slice(fit)]
        while item < p:
            row = feature_rows[fit[ROW_OFFSET] :][get_row_slice(item, r)]
            for j in range(fit[N_COMPONENTS]):
                product = _compute_dot(row, weights[get_row_slice(j, r)])
                if get_thread_rank() == 0:
                    feature_vectors[PRODUCTS, fit[FEATURE_OFFSET] + j * p + item] = product
            item += n_tasks
        item -= p


def _apply_soft_threshold(values: Array, indices: Array, threshold: float, loadings: Array) -> float:
    """Soft-threshold `values` in place, store them normalized in `loadings`, and return the max change."""
    sum_of_squares = 0.0
    for i in range(get_thread_rank(), values.size, get_group_size()):
        values[i] = math.copysign(max(abs(values[i]) - threshold, 0.0), values[i])
        sum_of_squares += values[i] ** 2
    sum_of_squares = reduce_sum(sum_of_squares)
    scale = 1.0 / math.sqrt(sum_of_squares) if sum_of_squares > 0.0 else 0.0
    max_change = 0.0
    for i in range(get_thread_rank(), values.size, get_group_size()):
        feature_index = uint64(indices[i])  # unsigned, which omits the check for a negative index
        max_change = max(max_change, abs(scale * values[i] - loadings[feature_index]))
        loadings[feature_index] = scale * values[i]
    return reduce_max(max_change)


def _threshold_component(
    fit: Array,
    j: int,
    counts: Array,
    levels: Array,
    feature_vectors: Array,
    feature_indices: Array,
    buffer: Array,
) -> None:
    """Update the loadings and active set of component `j`, and its working set at the start of a round."""
    products = feature_vectors[PRODUCTS][_get_feature_slice(fit, j)]
    loadings = feature_vectors[LOADINGS][_get_feature_slice(fit, j)]
    values = feature_vectors[WORKING_VALUES][_get_feature_slice(fit, j)]
    indices = feature_indices[WORKING_SET][_get_feature_slice(fit, j)]
    active_indices = feature_indices[ACTIVE_SET][_get_feature_slice(fit, j)]
    threshold, target_count, size = levels[THRESHOLD], counts[TARGET_COUNT], counts[WORKING_SIZE]
    sync_group()
    if fit[N_ITERATIONS] == fit[ROUND_START]:
        n_active = target_count if target_count else count_above_threshold(products, threshold)
        min_magnitude = math.inf
        if n_active:
            n_candidates = 2 * n_active + _WORKING_SET_MARGIN
            min_magnitude = find_threshold_for_count(products, n_candidates, buffer, active_indices)
        size = compact_entries(products, min_magnitude, loadings, indices, values)
    elif _needs_full_product(fit):
        for i in range(get_thread_rank(), size, get_group_size()):
            values[i] = products[uint64(indices[i])]
    values = values[:size]
    if target_count:
        threshold = find_threshold_for_count(values, target_count, buffer, active_indices)
    max_change = _apply_soft_threshold(values, indices, threshold, loadings)
    n_active = compact_entries(values, _MIN_POSITIVE, values[:0], active_indices, products)
    for i in range(get_thread_rank(), n_active, get_group_size()):
        active_indices[i] = indices[active_indices[i]]
    if get_thread_rank() == 0:
        counts[WORKING_SIZE], counts[ACTIVE_SIZE], levels[MAX_CHANGE] = size, n_active, max_change
    sync_group()


def _get_term(row_slots: Array, indices: Array, coefficients: Array, i: int, r: int) -> tuple[int, float]:
    """Return the row offset and coefficient of term `i` of `_combine_rows`. Past the end, the latter is 0."""
    last = min(i, coefficients.size - 1)
    row_slice = _get_slot_slice(row_slots, indices[last] if indices.size else last, r)
    return row_slice.start, coefficients[last] if i == last else 0.0


def _combine_rows(
    rows: Array, row_slots: Array, indices: Array, coefficients: Array, scale: float, target: Array
) -> None:
    """Compute ``target = scale * coefficients @ rows[indices]``. Empty `indices` select consecutive rows."""
    r = target.size
    for column in range(get_thread_rank(), r, get_group_size()):
        target[column] = 0.0
    for i in range(0, coefficients.size, 4):  # unrolled, so that the latencies of four loads overlap
        start_0, factor_0 = _get_term(row_slots, indices, coefficients, i, r)
        start_1, factor_1 = _get_term(row_slots, indices, coefficients, i + 1, r)
        start_2, factor_2 = _get_term(row_slots, indices, coefficients, i + 2, r)
        start_3, factor_3 = _get_term(row_slots, indices, coefficients, i + 3, r)
        row_0, row_1, row_2, row_3 = rows[start_0:], rows[start_1:], rows[start_2:], rows[start_3:]
        for column in range(get_thread_rank(), r, get_group_size()):
            first_pair = factor_0 * row_0[column] + factor_1 * row_1[column]
            target[column] += first_pair + factor_2 * row_2[column] + factor_3 * row_3[column]
    for column in range(get_thread_rank(), r, get_group_size()):
        target[column] *= scale
    sync_group()


def _project_component(
    fit: Array,
    j: int,
    n_active: int,
    feature_vectors: Array,
    feature_indices: Array,
    score_vectors: Array,
    feature_rows: Array,
    row_slots: Array,
    gram_matrices: Array,
) -> None:
    """Compute the scores of component `j` and, for wide data, their product with the Gram matrix."""
    r, matrix, trace = fit[ORDER], gram_matrices[fit[MATRIX_OFFSET] :], 0.0
    for i in range(get_thread_rank(), r, get_group_size()):
        trace += matrix[i * (r + 1)]
    trace = reduce_sum(trace)
    # The rotation is invariant to a common factor. This factor keeps its fourth powers in float64 range.
    scale = 1.0 / trace**2 if trace > 0.0 else 1.0
    scores = score_vectors[SCORES][_get_score_slice(fit)][get_row_slice(j, r)]
    indices = feature_indices[ACTIVE_SET][_get_feature_slice(fit, j)]
    coefficients = feature_vectors[PRODUCTS][_get_feature_slice(fit, j)][:n_active]
    _combine_rows(feature_rows[fit[ROW_OFFSET] :], row_slots, indices, coefficients, scale, scores)
    if r < fit[N_FEATURES]:
        metric_scores = score_vectors[METRIC_SCORES][_get_score_slice(fit)][get_row_slice(j, r)]
        _combine_rows(matrix, row_slots[:0], indices[:0], scores, 1.0, metric_scores)


def _complete_iteration(
    fit: Array, levels: Array, score_vectors: Array, workspace: Array, tol: float, max_iter: int
) -> None:
    """Rotate the axes of `fit`, and advance its progress fields."""
    scores = score_vectors[SCORES][_get_score_slice(fit)]
    is_wide = fit[ORDER] < fit[N_FEATURES]
    metric_scores = score_vectors[METRIC_SCORES][_get_score_slice(fit)] if is_wide else scores
    rotate_axes(
        scores, metric_scores, score_vectors[WEIGHTS][_get_score_slice(fit)], fit[N_COMPONENTS], workspace
    )
    if get_thread_rank() == 0:
        max_change = 0.0
        for j in range(fit[N_COMPONENTS]):
            max_change = max(max_change, levels[j, MAX_CHANGE])
        fit[IS_CONVERGED] = max_change < tol and fit[N_ITERATIONS] == fit[ROUND_START]
        fit[N_ITERATIONS] += 1
        fit[IS_FINISHED] = fit[IS_CONVERGED] != 0 or fit[N_ITERATIONS] >= max_iter
        if max_change < tol or fit[N_ITERATIONS] - fit[ROUND_START] == _MAX_ITERATIONS_PER_ROUND:
            fit[ROUND_START] = fit[N_ITERATIONS]
    sync_group()


@kernel(threads_per_task=BLOCK_SIZE, reorder_sums=True)
def run_phases_kernel(
    task_index: int,
    worker_index: int,
    phases: int,
    tasks_per_fit: int,
    fits: Array,
    counts: Array,
    feature_vectors: Array,
    feature_indices: Array,
    score_vectors: Array,
    feature_rows: Array,
    row_slots: Array,
    gram_matrices: Array,
    levels: Array,
    tol: float,
    max_iter: int,
    buffer: Array,
    workspace: Array,
) -> None:
    """Run the `phases` that follow the multiply phase. ROTATE_PHASE requires ``tasks_per_fit == 1``."""
    fit_index = task_index // tasks_per_fit
    fit, fit_counts, fit_levels = fits[fit_index], counts[fit_index], levels[fit_index]
    while not fit[IS_FINISHED]:
        for j in range(task_index % tasks_per_fit, fit[N_COMPONENTS], tasks_per_fit):
            if phases & THRESHOLD_PHASE:
                _threshold_component(
                    fit,
                    j,
                    fit_counts[j],
                    fit_levels[j],
                    feature_vectors,
                    feature_indices,
                    buffer[worker_index],
                )
            if phases & PROJECT_PHASE:
                _project_component(
                    fit,
                    j,
                    fit_counts[j, ACTIVE_SIZE],
                    feature_vectors,
                    feature_indices,
                    score_vectors,
                    feature_rows,
                    row_slots,
                    gram_matrices,
                )
        if phases & ROTATE_PHASE:
            _complete_iteration(fit, fit_levels, score_vectors, workspace[worker_index], tol, max_iter)
        if not phases & CONTINUE_ROUND or _needs_full_product(fit):
            return
        _multiply_working_rows(
            fit, fit_counts, feature_vectors, feature_indices, score_vectors, feature_rows, row_slots, 0, 1
        )
        phases |= THRESHOLD_PHASE
