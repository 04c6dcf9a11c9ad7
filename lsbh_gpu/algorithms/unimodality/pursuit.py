"""The projection pursuit kernel, which optimizes one direction for the LLR of an antimode."""

import math

from lsbh_gpu.algorithms.unimodality.likelihood_ratios import (
    BANDWIDTHS,
    BINS_PER_STD,
    bin_projection,
    compute_isotonic_llr,
    compute_template_llr,
    find_deepest_antimode,
    smooth_histogram,
)
from lsbh_gpu.backends import BLOCK_SIZE, WARP_SIZE, Array, kernel
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, reduce_sum, sync_group

# Contrast functions, which favor groups of equal size, groups of unequal size, and a small group in one tail.
BALANCED_CONTRAST, SKEWED_CONTRAST, TAIL_CONTRAST = 0, 1, 2

# The fixed-point iteration only has to approach a separating direction, which is then refined. Every extra
# iteration is also paid for in each null replicate.
_N_FIXED_POINT_ITERATIONS = 5
# Discriminant updates after the fixed-point iteration. Each costs a density estimate at every bandwidth.
_N_REFINEMENTS = 2
# The skewed and tail contrasts clip the projection at this many standard deviations, so that single outliers
# do not determine the direction.
_CONTRAST_CLIP = 3.0
# Templates are costly, and can at most double the isotonic LLR, so they are not fitted below this LLR.
_MIN_LLR_FOR_TEMPLATES = 1.0
# Bounds the influence of the templates, whose family does not contain every unimodal density.
_MAX_TEMPLATE_LLR_RATIO = 2.0


def _project_scores(scores: Array, dimension: int, direction: Array, projection: Array) -> None:
    """Write the projection of ``scores[:dimension]`` on the normalized `direction` to `projection`."""
    sync_group()
    squared_norm = 1e-300
    for axis in range(dimension):
        squared_norm += direction[axis] * direction[axis]
    for i in range(get_thread_rank(), projection.size, get_group_size()):
        projection[i] = 0.0
    for axis in range(dimension):
        weight, row = direction[axis] / math.sqrt(squared_norm), scores[axis]
        for i in range(get_thread_rank(), projection.size, get_group_size()):
            projection[i] += weight * row[i]


def _update_direction(scores: Array, dimension: int, target: Array, direction: Array) -> None:
    """Set `direction` proportional to the regression coefficients of `target` on the whitened `scores`."""
    for axis in range(dimension):
        total, row = 0.0, scores[axis]
        for i in range(get_thread_rank(), target.size, get_group_size()):
            total += row[i] * target[i]
        total = reduce_sum(total)
        if get_thread_rank() == 0:
            direction[axis] = total


def _apply_contrast(contrast: int, projection: Array) -> None:
    """Replace `projection` by the regression target of one fixed-point iteration, as in FastICA."""
    if contrast == BALANCED_CONTRAST:
        mean_derivative = 0.0
        for i in range(get_thread_rank(), projection.size, get_group_size()):
            shrinkage = 1.0 / math.sqrt(1.0 + 2.0 * projection[i] * projection[i])
            mean_derivative += shrinkage * shrinkage * shrinkage
        mean_derivative = reduce_sum(mean_derivative) / projection.size
        for i in range(get_thread_rank(), projection.size, get_group_size()):
            projection[i] *= 1.0 / math.sqrt(1.0 + 2.0 * projection[i] * projection[i]) - mean_derivative
    else:
        lower_bound = -_CONTRAST_CLIP if contrast == SKEWED_CONTRAST else 0.0
        for i in range(get_thread_rank(), projection.size, get_group_size()):
            projection[i] = min(max(projection[i], lower_bound), _CONTRAST_CLIP) ** 2


@kernel(threads_per_task=WARP_SIZE, reorder_sums=True)
def optimize_direction_kernel(
    task_index: int,
    worker_index: int,
    datasets: Array,
    initializations: Array,
    taps: Array,
    log_mass: Array,
    n_unimodal: int,
    min_child_size: int,
    projections: Array,
    histograms: Array,
    directions: Array,
    log_likelihoods: Array,
    results: Array,
) -> None:
    """Run one of the `initializations`, (n_starts, 2 + q), on one of the `datasets`, (n_datasets, q, n).

    An initialization is a subspace dimension, a contrast and a direction. `results`, of shape
    (n_datasets, n_starts, n_bandwidths, 2 + q), must be zero initially. It receives the maximum LLR over the
    iterations, with its threshold and direction.
    """
    dataset_index, start_index = task_index // initializations.shape[0], task_index % initializations.shape[0]
    initialization, scores = initializations[start_index], datasets[dataset_index]
    best, projection = results[dataset_index, start_index], projections[worker_index]
    counts, density = histograms[worker_index, 0], histograms[worker_index, 1]
    direction, dimension = directions[worker_index], int(initialization[0])
    sync_group()
    for axis in range(get_thread_rank(), dimension, get_group_size()):
        direction[axis] = initialization[2 + axis]
    for _ in range(_N_FIXED_POINT_ITERATIONS if dimension > 1 else 0):
        _project_scores(scores, dimension, direction, projection)
        _apply_contrast(int(initialization[1]), projection)
        _update_direction(scores, dimension, projection, direction)

    for _ in range(1 + _N_REFINEMENTS if dimension > 1 else 1):
        _project_scores(scores, dimension, direction, projection)
        zero_index, n_bins = bin_projection(projection, counts)
        template_llr, max_weighted_llr, next_threshold = math.nan, 0.0, 0.0
        for bandwidth_index in range(len(BANDWIDTHS)):
            smooth_histogram(counts, n_bins, taps[bandwidth_index], BANDWIDTHS[bandwidth_index], density)
            left_mode, antimode, right_mode = find_deepest_antimode(counts, density, n_bins, min_child_size)
            if antimode < 0:
                continue
            threshold = (antimode + 0.5 - zero_index) / BINS_PER_STD
            llr = min(
                compute_isotonic_llr(counts, density, left_mode, antimode, right_mode),
                compute_isotonic_llr(counts, density, right_mode, antimode, left_mode),
            )
            if llr * BANDWIDTHS[bandwidth_index] > max_weighted_llr:
                max_weighted_llr, next_threshold = llr * BANDWIDTHS[bandwidth_index], threshold
            if llr > _MIN_LLR_FOR_TEMPLATES:
                if math.isnan(template_llr):
                    template_llr = compute_template_llr(
                        counts,
                        zero_index,
                        n_bins,
                        log_mass,
                        n_unimodal,
                        log_likelihoods[worker_index],
                    )
                llr = min(max(template_llr, llr), _MAX_TEMPLATE_LLR_RATIO * llr)
            if get_thread_rank() == 0 and llr > best[bandwidth_index, 0]:
                best[bandwidth_index, 0], best[bandwidth_index, 1] = llr, threshold
                for axis in range(dimension):
                    best[bandwidth_index, 2 + axis] = direction[axis]
        if max_weighted_llr == 0.0:
            break
        # For whitened scores, the difference between the two groups' means is Fisher's discriminant.
        for i in range(get_thread_rank(), projection.size, get_group_size()):
            projection[i] = 1.0 if projection[i] > next_threshold else 0.0
        _update_direction(scores, dimension, projection, direction)


optimize_direction_block_kernel = kernel(threads_per_task=BLOCK_SIZE, reorder_sums=True)(
    optimize_direction_kernel.body
)
"""The same kernel with a block of threads for each start."""
