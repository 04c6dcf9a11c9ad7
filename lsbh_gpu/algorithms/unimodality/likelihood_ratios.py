"""Device functions for the log-likelihood ratio (LLR) of an antimode in one standardized projection.

The projection is binned into `counts` and smoothed into `density`, to which each sample contributes at most
one. LLRs are in nats.
"""

import math

from numpy import float32

from lsbh_gpu.algorithms.unimodality.templates import CELLS_PER_STD, TEMPLATE_RADIUS
from lsbh_gpu.backends import Array
from lsbh_gpu.backends.thread_groups import (
    add_atomic,
    get_group_size,
    get_thread_rank,
    reduce_max,
    reduce_min,
    sync_group,
)

# A judgment of the smallest group worth reporting. Smaller groups are outliers, however distant they are.
MIN_SUBGROUP_SIZE = 5

# Two histogram bins make one template cell.
BINS_PER_STD = 2 * CELLS_PER_STD
# Half-widths of the biweight kernel, in bins: from a quarter of a standard deviation, which resolves many
# collinear groups, to about one, which suits two overlapping groups.
BANDWIDTHS = (4, 7, 11, 17)
# Empty bins at each end of the histogram, so that the widest convolution needs no bounds check.
N_PADDING_BINS = 2 * BANDWIDTHS[-1]

# In a sparse tail every sample is a local maximum, so the density at a mode must be at least this fraction
# of the minimum child size.
_MIN_MODE_DENSITY_RATIO = 0.6
# The minimum child size is at least this multiple of ∛n, because long tails have more spurious clusters as n
# grows. At this value the bound exceeds `MIN_SUBGROUP_SIZE` only above 421 samples.
_MIN_CHILD_SIZE_FACTOR = 0.8


def get_min_child_size(n_samples: int) -> int:
    """Return the minimum number of samples on each side of an antimode."""
    return max(MIN_SUBGROUP_SIZE, int(_MIN_CHILD_SIZE_FACTOR * n_samples ** (1 / 3)))


def bin_projection(projection: Array, counts: Array) -> tuple[int, int]:
    """Compute the padded histogram of `projection`. Return the index of the bin of zero and the bin count."""
    minimum = maximum = 0.0
    for i in range(get_thread_rank(), projection.size, get_group_size()):
        minimum, maximum = min(minimum, projection[i]), max(maximum, projection[i])
    zero_index = 2 * int(1.0 - reduce_min(minimum) * CELLS_PER_STD) + N_PADDING_BINS
    n_bins = zero_index + 2 * int(1.0 + reduce_max(maximum) * CELLS_PER_STD) + N_PADDING_BINS
    sync_group()
    for i in range(get_thread_rank(), n_bins, get_group_size()):
        counts[i] = 0.0
    sync_group()
    for i in range(get_thread_rank(), projection.size, get_group_size()):
        add_atomic(counts, int(zero_index + projection[i] * BINS_PER_STD), 1.0)
    sync_group()
    return zero_index, n_bins


def smooth_histogram(counts: Array, n_bins: int, taps: Array, bandwidth: int, density: Array) -> None:
    """Write the convolution of `counts` with ``taps[:2 * bandwidth - 1]`` to `density`."""
    sync_group()
    for i in range(get_thread_rank(), n_bins, get_group_size()):
        density[i] = 0.0
    sync_group()
    offset = N_PADDING_BINS // 2
    target = density[offset:]
    for tap_index in range(2 * bandwidth - 1):
        weight, source = taps[tap_index], counts[offset + tap_index + 1 - bandwidth :]
        for i in range(get_thread_rank(), n_bins - N_PADDING_BINS, get_group_size()):
            target[i] += weight * source[i]
    sync_group()


def _find_bin_after_count(counts: Array, bin_index: int, step: int, target_count: int) -> int:
    """Advance `bin_index` by `step` to the first bin beyond `target_count` samples."""
    cumulative_count = 0.0
    while cumulative_count < target_count:
        cumulative_count += counts[bin_index]
        bin_index += step
    return bin_index


def _find_argmax(density: Array, start: int, stop: int) -> int:
    """Find the index in `density` of the first maximum of ``density[start:stop]``."""
    max_index = start
    for i in range(start, stop):
        if density[i] > density[max_index]:
            max_index = i
    return max_index


def find_deepest_antimode(
    counts: Array, density: Array, n_bins: int, min_child_size: int
) -> tuple[int, int, int]:
    """Find the bin indices of the left mode, the antimode and the right mode. The antimode is -1 if absent.

    Depth is measured from the lower mode, on the square root of the density, which stabilizes its variance.
    """
    min_index = _find_bin_after_count(counts, N_PADDING_BINS, 1, min_child_size)
    max_index = _find_bin_after_count(counts, n_bins - 1 - N_PADDING_BINS, -1, min_child_size)
    min_mode_density = _MIN_MODE_DENSITY_RATIO * min_child_size
    major_mode = _find_argmax(density, N_PADDING_BINS, n_bins - N_PADDING_BINS)
    max_depth, antimode, minor_mode = 0.0, -1, major_mode
    for step in range(-1, 2, 2):
        mode = N_PADDING_BINS if step > 0 else n_bins - 1 - N_PADDING_BINS
        for i in range(mode, major_mode, step):
            if density[i] > density[mode]:
                mode = i
            elif (
                density[i] < density[i + step]
                and min_index <= i <= max_index
                and density[mode] >= min_mode_density
            ):
                depth = math.sqrt(density[mode]) - math.sqrt(density[i])
                if depth > max_depth and density[i] <= density[i - step]:
                    max_depth, antimode, minor_mode = depth, i, mode
    return min(major_mode, minor_mode), antimode, max(major_mode, minor_mode)


def compute_isotonic_llr(counts: Array, density: Array, mode: int, antimode: int, other_mode: int) -> float:
    """Compute the LLR of `density` against the same density with bins `mode` to `antimode` pooled.

    This is the pooling step of isotonic regression. It gives the nearest density that increases
    monotonically up to `other_mode`.
    """
    step = 1 if mode < antimode else -1
    outer_index, inner_index, pooled_mass = mode, antimode, 0.0
    for i in range(mode, antimode + step, step):
        pooled_mass += density[i]
    while True:
        pooled_density = pooled_mass / (abs(inner_index - outer_index) + 1)
        if density[outer_index - step] > pooled_density:
            outer_index -= step
            pooled_mass += density[outer_index]
        elif density[inner_index + step] < pooled_density and inner_index + step != other_mode:
            inner_index += step
            pooled_mass += density[inner_index]
        else:
            break
    llr = 0.0
    for i in range(outer_index, inner_index + step, step):
        if counts[i] > 0.0:
            llr += counts[i] * math.log(density[i] / pooled_density)
    return llr


def compute_template_llr(
    counts: Array,
    zero_index: int,
    n_bins: int,
    log_mass: Array,
    n_unimodal: int,
    log_likelihoods: Array,
) -> float:
    """Compute the LLR of the best bimodal template against the best unimodal template.

    `log_mass` and `n_unimodal` are from `build_templates`. `log_likelihoods` is scratch, with
    one entry per template.
    """
    for template_index in range(get_thread_rank(), log_likelihoods.size, get_group_size()):
        log_likelihoods[template_index] = 0.0
    for i in range(N_PADDING_BINS, n_bins - N_PADDING_BINS, 2):
        count = float32(counts[i] + counts[i + 1])
        if count > 0:
            cell_index = (i - zero_index) // 2 + TEMPLATE_RADIUS * CELLS_PER_STD
            cell_log_mass = log_mass[min(max(cell_index, 0), log_mass.shape[0] - 1)]
            for template_index in range(get_thread_rank(), log_likelihoods.size, get_group_size()):
                log_likelihoods[template_index] += count * cell_log_mass[template_index]
    max_unimodal = max_bimodal = -math.inf
    for template_index in range(get_thread_rank(), log_likelihoods.size, get_group_size()):
        if template_index < n_unimodal:
            max_unimodal = max(max_unimodal, log_likelihoods[template_index])
        else:
            max_bimodal = max(max_bimodal, log_likelihoods[template_index])
    return reduce_max(max_bimodal) - reduce_max(max_unimodal)
