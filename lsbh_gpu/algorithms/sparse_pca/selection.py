"""Device functions that find a soft threshold by rank and compact the entries that reach a magnitude."""

import math

from numpy import uint64

from lsbh_gpu.backends import Array
from lsbh_gpu.backends.thread_groups import (
    get_group_size,
    get_thread_rank,
    reduce_max,
    reduce_sum,
    scan_exclusive_sum,
    sync_group,
)

# Resolves magnitudes that differ by about 1e-12 of the largest. Closer values are treated as tied.
_MAX_BISECTIONS = 40
# With twice as many buckets as the target count, few of the largest entries collide in a bucket, so the
# candidates exceed the target count by less than half.
_BUCKETS_PER_TARGET = 2
# The prefilter bisects twice, over the buckets and the candidates, so it saves no work on shorter buckets.
_MIN_BUCKET_SIZE = 4


def count_above_threshold(values: Array, threshold: float) -> int:
    """Count the entries of `values` whose magnitude exceeds `threshold`."""
    count = 0
    for i in range(get_thread_rank(), values.size, get_group_size()):
        count += abs(values[i]) > threshold
    return reduce_sum(count)


def _find_max_magnitude(values: Array, upper_bound: float) -> float:
    """Find the largest magnitude in `values` that does not exceed `upper_bound`."""
    max_magnitude = 0.0
    for i in range(get_thread_rank(), values.size, get_group_size()):
        max_magnitude = max(max_magnitude, abs(values[i]) if abs(values[i]) <= upper_bound else 0.0)
    return reduce_max(max_magnitude)


def _bisect_threshold(values: Array, target_count: int) -> float:
    """Compute the result of `find_threshold_for_count` with one pass over `values` per bisection."""
    lower, upper = 0.0, _find_max_magnitude(values, math.inf)
    for _ in range(_MAX_BISECTIONS):
        midpoint = 0.5 * (lower + upper)
        count = count_above_threshold(values, midpoint)
        if count < target_count:
            upper = midpoint
        else:
            lower = midpoint
        if count == target_count:
            break
    return _find_max_magnitude(values, lower)


def compact_entries(
    values: Array, min_magnitude: float, is_forced: Array, indices: Array, selected_values: Array
) -> int:
    """Store, in order, the entries of `values` that reach `min_magnitude` or have a nonzero `is_forced`.

    `is_forced` may be empty. Return the number of such entries; if they do not fit, the output is undefined.
    """
    # Stream compaction: each thread writes a contiguous range of entries at the offset from a prefix sum.
    start = values.size * get_thread_rank() // get_group_size()
    stop = values.size * (get_thread_rank() + 1) // get_group_size()
    segment, flags, count = values[start:stop], is_forced[start:stop], 0
    sync_group()
    for i in range(segment.size):
        count += (abs(segment[i]) >= min_magnitude) | (flags.size > 0 and flags[i] != 0.0)
    offset = scan_exclusive_sum(count)
    stop_offset = offset + count
    for i in range(segment.size if stop_offset <= selected_values.size else 0):
        if offset == stop_offset:
            break
        is_selected = (abs(segment[i]) >= min_magnitude) | (flags.size > 0 and flags[i] != 0.0)
        # On a CPU, a store that the next entry overwrites costs less than a mispredicted branch.
        if get_group_size() == 1 or is_selected:
            indices[uint64(offset)], selected_values[uint64(offset)] = start + i, segment[i]
        offset += is_selected
    return reduce_max(stop_offset)


def find_threshold_for_count(values: Array, target_count: int, buffer: Array, index_buffer: Array) -> float:
    """Find the largest magnitude that `target_count` entries of `values` exceed, keeping ties.

    The same threshold among the maxima of disjoint buckets is a lower bound, so only the entries that reach
    it are bisected. `buffer` and `index_buffer` are scratch of equal size.
    """
    if target_count >= values.size:
        return 0.0
    n_buckets = _BUCKETS_PER_TARGET * (target_count + 1)
    if n_buckets <= min(buffer.size, values.size // _MIN_BUCKET_SIZE):
        for i in range(get_thread_rank(), n_buckets, get_group_size()):
            buffer[i] = 0.0
        sync_group()  # the buckets read entries that other threads may have just written
        for start in range(0, values.size, n_buckets):
            segment = values[start : start + n_buckets]
            for i in range(get_thread_rank(), segment.size, get_group_size()):
                buffer[i] = max(buffer[i], abs(segment[i]))
        lower_bound = _bisect_threshold(buffer[:n_buckets], target_count)
        n_candidates = compact_entries(values, lower_bound, values[:0], index_buffer, buffer)
        if n_candidates <= buffer.size:
            threshold = _bisect_threshold(buffer[:n_candidates], target_count)
            if threshold > 0.0:  # otherwise a tie extends to the smallest candidate
                return threshold
    return _bisect_threshold(values, target_count)
