"""Mann-Whitney statistics of every feature for many groups of samples, from one sort of each column."""

from typing import Any

import numpy as np
from numpy import int64

from lsbh_gpu.backends import WARP_SIZE, Array, HostArray, Scratch, kernel
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, reduce_sum, scan_exclusive_sum
from lsbh_gpu.data.column_keys import NAN_KEY, iterate_column_keys
from lsbh_gpu.data.feature_matrix import FeatureMatrix

# The sums of one group in one column. One rank sum for each comparison follows them.
_N_COUNTS = 3
_VALUE_COUNT, _MISSING_COUNT, _SIGN_SUM = range(_N_COUNTS)


def _find_run_boundary(keys: Array, start: Any, stop: Any, index: Any, group_bits: int) -> Any:
    """Find the first start of a run of ties in ``keys[start:stop]`` from `index` on, or else `stop`."""
    if index == start:
        return index
    code = keys[index - 1] >> group_bits
    while index < stop:
        middle = (index + stop) // 2
        if keys[middle] >> group_bits == code:
            index = middle + 1
        else:
            stop = middle
    return index


@kernel(threads_per_task=WARP_SIZE)
def sum_column_ranks(
    task_index: int,
    worker_index: int,
    columns: Array,
    keys: Array,
    starts: Array,
    counts: Array,
    group_bits: int,
    group_pools: Array,
    member_pools: Array,
    member_bounds: Array,
    sum_scratch: Array,
    count_scratch: Array,
    totals: Array,
) -> None:
    """Write the sums of each group in one column of a `ColumnKeys` to `totals` (n_sums, p, k).

    A pool is a set of groups that are ranked together: group g is ranked in ``group_pools[g]``, one for each
    comparison, and belongs to ``member_pools[member_bounds[g]:member_bounds[g + 1]]``. A value adds to a rank
    sum twice the number of smaller values in the pool, plus the number of equal ones. Each thread ranks a
    range of the keys, and then adds the values of the lower ranges.
    """
    rank, n_threads = get_thread_rank(), get_group_size()
    sums, pool_counts = sum_scratch[worker_index, rank], count_scratch[worker_index, rank]
    n_groups, n_comparisons = group_pools.shape
    for group in range(n_groups):
        for field in range(sums.shape[1]):
            sums[group, field] = 0
    for pool in range(pool_counts.size):
        pool_counts[pool] = 0
    start, count, group_mask = starts[task_index], counts[task_index], (1 << group_bits) - 1
    first = _find_run_boundary(keys, start, start + count, start + count * rank // n_threads, group_bits)
    stop = _find_run_boundary(keys, start, start + count, start + count * (rank + 1) // n_threads, group_bits)
    while first < stop and keys[first] < NAN_KEY:
        code, run_stop = keys[first] >> group_bits, first
        while run_stop < stop and keys[run_stop] >> group_bits == code:
            group = keys[run_stop] & group_mask
            for comparison in range(n_comparisons):
                sums[group, _N_COUNTS + comparison] += pool_counts[group_pools[group, comparison]]
            sums[group, _VALUE_COUNT] += 1
            sums[group, _SIGN_SUM] += int64(code > 0) - int64(code < 0)
            run_stop += 1
        for index in range(first, run_stop):
            group = keys[index] & group_mask
            for member in range(member_bounds[group], member_bounds[group + 1]):
                pool_counts[member_pools[member]] += 1
        for index in range(first, run_stop):
            group = keys[index] & group_mask
            for comparison in range(n_comparisons):
                sums[group, _N_COUNTS + comparison] += pool_counts[group_pools[group, comparison]]
        first = run_stop
    for index in range(first, stop):
        sums[keys[index] & group_mask, _MISSING_COUNT] += 1
    for pool in range(pool_counts.size):
        pool_counts[pool] = scan_exclusive_sum(pool_counts[pool])
    for group in range(n_groups):
        for comparison in range(n_comparisons):
            lower_count = pool_counts[group_pools[group, comparison]]
            sums[group, _N_COUNTS + comparison] += 2 * lower_count * sums[group, _VALUE_COUNT]
        for field in range(sums.shape[1]):
            total = reduce_sum(sums[group, field])
            if rank == 0:
                totals[field, columns[task_index], group] = total


def count_concordant_pairs(X: FeatureMatrix, groups: HostArray, references: HostArray) -> Array:
    """Compare each group with its reference groups in every feature.

    Parameters
    ----------
    X : FeatureMatrix of shape (n, p)
        Without absent columns. A missing value is in no pair.
    groups : ndarray of shape (n,)
        Integers from 0, below k.
    references : boolean ndarray of shape (n_comparisons, k, k)
        ``references[c, g]`` marks the other groups with which comparison c compares group g.

    Returns
    -------
    float64 array of shape (2, n_comparisons, k, p)
        On the device: Mann-Whitney's U, in which a tie counts one half, and the number of pairs. Their ratio
        is the AUROC.
    """
    backend, xp, (n_comparisons, n_groups, _) = X.backend, X.backend.xp, references.shape
    pool_masks = references | np.eye(n_groups, dtype=bool)
    pools, group_pools = np.unique(pool_masks.reshape(-1, n_groups), axis=0, return_inverse=True)
    tables = [
        backend.to_device(np.ascontiguousarray(table), np.int64)
        for table in (
            group_pools.reshape(n_comparisons, n_groups).T,
            np.nonzero(pools.T)[1],
            np.r_[0, pools.sum(axis=0).cumsum()],
        )
    ]
    n_threads, n_sums = 1 if backend.name == "numpy" else WARP_SIZE, _N_COUNTS + n_comparisons
    scratch = Scratch((n_threads, n_groups, n_sums), np.int64), Scratch((n_threads, len(pools)), np.int64)
    totals, group_bits = xp.empty((n_sums, X.shape[1], n_groups), np.int64), (n_groups - 1).bit_length()
    for chunk in iterate_column_keys(X, groups, group_bits):
        backend.launch(sum_column_ranks, len(chunk.columns), *chunk, group_bits, *tables, *scratch, totals)

    sums, weights = totals.transpose(0, 2, 1).astype(np.float64), backend.to_device(pool_masks, np.float64)
    key_counts, signs = sums[_VALUE_COUNT], sums[_SIGN_SUM]
    sizes = backend.to_device(np.bincount(groups, minlength=n_groups))[:, None] - sums[_MISSING_COUNT]
    # The implicit zeros of a sparse column are one more run of ties, above the negative values.
    zero_counts, pool_sizes = sizes - key_counts, weights @ sizes
    rank_sums = sums[_N_COUNTS:] + (key_counts + signs) * (weights @ zero_counts)
    rank_sums += zero_counts * (pool_sizes - weights @ signs)
    return xp.stack([(rank_sums - sizes**2) / 2, sizes * (pool_sizes - sizes)])
