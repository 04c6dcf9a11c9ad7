"""A short known-answer test of a backend, which uses every group primitive and each of CuPy's libraries."""

import numpy as np
from numpy import int64, uint64

from lsbh_gpu.backends.base import Array, Backend, to_host
from lsbh_gpu.backends.kernel import BLOCK_SIZE, WARP_SIZE, Scratch, kernel
from lsbh_gpu.backends.thread_groups import (
    add_atomic,
    count_set_bits,
    count_trailing_zeros,
    flip_bit_atomic,
    get_group_size,
    get_thread_rank,
    get_tile_rank,
    get_tile_size,
    reduce_max,
    reduce_min,
    reduce_sum,
    reduce_tile_sum,
    scan_exclusive_sum,
    scan_tile_exclusive_sum,
    sync_group,
)

# Far above the float64 rounding error of these small problems, and below that of float32.
_TOLERANCE = 1e-10


def _summarize_words(
    task_index: int,
    worker_index: int,
    words: Array,
    scale: float,
    histograms: Array,
    bitsets: Array,
    out: Array,
) -> None:
    """Summarize one row of nonzero `words` in ``out[task_index]``.

    The outputs are the frequency of the most common population count, the minimum number of trailing zeros,
    `scale` times the sum of the upper 24 bits, and the number of population counts of odd frequency.
    """
    histogram, parities = histograms[worker_index], bitsets[worker_index]
    for bit_count in range(get_thread_rank(), histogram.size, get_group_size()):
        histogram[bit_count] = 0
    if get_thread_rank() == 0:
        parities[0] = parities[1] = 0
    sync_group()
    min_zero_count, total = 64, 0.0
    for i in range(get_thread_rank(), words.shape[1], get_group_size()):
        add_atomic(histogram, count_set_bits(words[task_index, i]), 1)
        flip_bit_atomic(parities, count_set_bits(words[task_index, i]))
        min_zero_count = min(min_zero_count, count_trailing_zeros(words[task_index, i]))
        total += scale * int64(words[task_index, i] >> uint64(40))
    sync_group()
    max_frequency = 0
    for bit_count in range(get_thread_rank(), histogram.size, get_group_size()):
        max_frequency = max(max_frequency, histogram[bit_count])
    max_frequency = reduce_max(max_frequency)
    min_zero_count = reduce_min(min_zero_count)
    total = reduce_sum(total)
    total += reduce_sum(abs(scan_exclusive_sum(2) - 2 * get_thread_rank()))  # Zero if the scan is correct.
    tile_error = abs(scan_tile_exclusive_sum(1) - get_tile_rank()) + abs(reduce_tile_sum(1) - get_tile_size())
    total += reduce_sum(tile_error)
    if get_thread_rank() == 0:
        out[task_index, 3] = count_set_bits(parities[0]) + count_set_bits(parities[1])
        out[task_index, 0], out[task_index, 1], out[task_index, 2] = max_frequency, min_zero_count, total


# A warp needs no separate test: it is the tile of a block.
_SUBWARP_KERNEL = kernel(threads_per_task=WARP_SIZE // 4)(_summarize_words)
_BLOCK_KERNEL = kernel(threads_per_task=BLOCK_SIZE)(_summarize_words)


def _check_result(operation: str, actual: Array, expected: Array) -> None:
    """Raise an `ArithmeticError` that names `operation` unless `actual` is close to `expected`."""
    if not np.allclose(to_host(actual), expected, rtol=_TOLERANCE, atol=_TOLERANCE):
        raise ArithmeticError(f"The self-test of {operation} differs from NumPy on the CPU")


def run_self_test(backend: Backend) -> None:
    """Compare a backend's kernels, sorting, reductions and linear algebra with NumPy.

    Parameters
    ----------
    backend : Backend
        The backend to test.

    Raises
    ------
    ArithmeticError
        If a result differs from NumPy's.
    """
    xp, rng = backend.xp, np.random.default_rng(0)
    zero_counts = np.arange(0, 60, 7, dtype=uint64)[:, None]
    words = (rng.integers(2**64, size=(len(zero_counts), 300), dtype=uint64) | uint64(1)) << zero_counts
    histograms = np.array([np.bincount(row, minlength=65) for row in np.bitwise_count(words)])
    totals, odd_counts = 0.5 * (words >> uint64(40)).sum(axis=1), (histograms % 2).sum(axis=1)
    expected = np.column_stack([histograms.max(axis=1), zero_counts, totals, odd_counts])
    scratch = Scratch((65,), np.int32), Scratch((2,), np.uint64, prefer_shared=True)
    for test_kernel in _SUBWARP_KERNEL, _BLOCK_KERNEL:
        actual = xp.zeros(expected.shape)
        backend.launch(test_kernel, len(words), backend.to_device(words), 0.5, *scratch, actual)
        _check_result("kernels", actual, expected)

    host_matrix = rng.standard_normal((20, 50))
    matrix = backend.to_device(host_matrix)
    _check_result(
        "sort and sum", xp.sort(2 * matrix, axis=1).sum(axis=0), np.sort(2 * host_matrix).sum(axis=0)
    )
    eigenvalues = xp.linalg.eigh(matrix @ matrix.T)[0]
    _check_result("linear algebra", eigenvalues, np.linalg.eigvalsh(host_matrix @ host_matrix.T))
