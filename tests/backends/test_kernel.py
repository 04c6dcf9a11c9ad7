"""Kernel declaration and launch on the backend under test."""

import numba
import numpy as np
import pytest

from lsbh_gpu.backends import WARP_SIZE, Scratch, kernel, to_host
from lsbh_gpu.backends.random_numbers import draw_bits
from lsbh_gpu.backends.thread_groups import (
    count_set_bits,
    count_trailing_zeros,
    get_group_size,
    get_thread_rank,
    reduce_sum,
    sync_group,
)


@kernel(threads_per_task=WARP_SIZE)
def count_bits(task_index, worker_index, seed, scratch, out):
    words = scratch[worker_index]
    for i in range(get_thread_rank(), words.size, get_group_size()):
        words[i] = draw_bits(seed, task_index, i)
    sync_group()
    total = 0
    for i in range(get_thread_rank(), words.size, get_group_size()):
        total += count_set_bits(words[words.size - 1 - i]) + 100 * count_trailing_zeros(words[i])
    total = reduce_sum(total)
    if get_thread_rank() == 0:
        out[task_index] = total


@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_launch_matches_uncompiled_body(backend, monkeypatch, n_threads):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", n_threads)
    actual, expected = backend.xp.zeros(50, np.int64), np.zeros(50, np.int64)
    backend.launch(count_bits, 50, 7, Scratch((40,), np.uint64), actual)
    with np.errstate(over="ignore"):
        for task_index in range(50):
            count_bits.body(task_index, 0, 7, np.zeros((1, 40), np.uint64), expected)
    np.testing.assert_array_equal(to_host(actual), expected)


def test_kernel_rejects_unsupported_group_size():
    with pytest.raises(ValueError, match=r"threads_per_task must be one of \(1, 2, .*, 256\); got 48"):
        kernel(threads_per_task=48)
