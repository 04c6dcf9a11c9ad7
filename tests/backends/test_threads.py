"""The parallel for loop of the CPU backend."""

import pytest

from lsbh_gpu.backends.threads import run_parallel_for


def test_run_parallel_for_propagates_task_exception():
    def run_chunk(start, stop):
        if start <= 40 < stop:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run_parallel_for(lambda: run_chunk, 100, 3)
