"""Batching, and the independence of random variates from the batch size."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from lsbh_gpu.backends import kernel, map_batches, to_host
from lsbh_gpu.backends.random_numbers import draw_index, draw_normal, draw_uniform


@kernel(threads_per_task=1)
def draw_variates(task_index, worker_index, first_stream, out):
    out[task_index, 0] = draw_uniform(1, first_stream + task_index, 0)
    out[task_index, 1] = draw_normal(2, first_stream + task_index, 0)
    out[task_index, 2] = draw_index(3, first_stream + task_index, 0, 7)


def draw_batch(backend, batch):
    out = backend.xp.empty((len(batch), 3))
    backend.launch(draw_variates, len(batch), batch.start, out)
    return (out,)


def test_map_batches_draws_correct_distributions_at_any_batch_size(backend):
    draw_all = partial(map_batches, backend, draw_batch, range(5000), label="variates")
    variates = to_host(draw_all(item_bytes=1)[0])
    np.testing.assert_array_equal(variates, to_host(draw_all(item_bytes=backend.get_batch_bytes() // 77)[0]))
    assert stats.kstest(variates[:, 0], "uniform").pvalue > 0.001
    assert stats.kstest(variates[:, 1], "norm").pvalue > 0.001
    assert stats.chisquare(np.bincount(variates[:, 2].astype(int), minlength=7)).pvalue > 0.001


def test_map_batches_reduces_batch_size_on_memory_error(backend):
    def draw_limited_batch(backend, batch, *, max_size):
        if len(batch) > max_size:
            raise MemoryError
        return draw_batch(backend, batch)

    items = range(3, 100)
    (variates,) = map_batches(backend, partial(draw_limited_batch, max_size=5), items, item_bytes=1, label="")
    np.testing.assert_array_equal(to_host(variates), to_host(draw_batch(backend, items)[0]))
    with pytest.raises(MemoryError, match="at batch_size=1"):
        map_batches(backend, partial(draw_limited_batch, max_size=0), range(100), item_bytes=1, label="")
