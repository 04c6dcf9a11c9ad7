"""The inputs and the timing of the H100 jobs."""

import time

import numpy as np
import pytest

from bench.job_timing import enforce_timeout, time_job
from bench.jobs import JOBS, make_atlas


def test_make_atlas_has_specified_density_and_types():
    X, _, cell_types = make_atlas(3000, 15_000)
    assert (X.shape, X.dtype, X.indices.dtype, X.has_canonical_format) == ((3000, 15_000), "f4", "i4", True)
    assert X.nnz / 3000 == pytest.approx(1100, rel=0.1)
    assert np.bincount(cell_types)[[0, 13]] / 3000 == pytest.approx([0.28, 0.004], rel=0.1, abs=0.003)


def test_time_job_reports_times_and_accuracy_or_timeout(cuda_backend):
    job = JOBS["simulation"]._replace(shape=(150, 5), small_shape=(60, 5))
    row = time_job(job, time.perf_counter() + 600)
    assert row["status"] == "done"
    assert row["ARI"] == row["CPU ARI"] > 0.5
    assert row["auto / faster"] == row["auto s"] / min(row["GPU s"], row["CPU s"])
    assert time_job(job, time.perf_counter())["status"] == "timeout"


def test_enforce_timeout_interrupts_block():
    with pytest.raises(TimeoutError), enforce_timeout(0.01):
        time.sleep(5)
