"""The transfer and synchronization budgets of `make budgets`, at small sizes."""

import time
from collections import Counter

import numpy as np
import pytest

from bench.budgets import (
    INPUT_LOCATIONS,
    Measurement,
    configure_h100,
    measure_operations,
    tabulate_measurement,
)
from bench.jobs import JOBS, Dataset
from tests.cuda.metering import Meter


def make_small_dataset(name):
    """Make a job's small data set. The atlas keeps two cell types, as emulating a node is slow."""
    job = JOBS[name]
    if name != "atlas":
        return job.make_dataset(*job.small_shape)
    X, _, cell_types = job.make_dataset(2 * job.small_shape[0], job.small_shape[1])
    rows = np.flatnonzero(np.isin(cell_types, np.argsort(np.bincount(cell_types))[-2:]))
    return Dataset(X[rows], None, cell_types[rows])


@pytest.mark.parametrize("input_location", INPUT_LOCATIONS)
@pytest.mark.parametrize(
    ("name", "n_subsamples"), [("simulation", 30), ("wide", 30), ("tall", 3), ("atlas", 1)]
)
def test_lsbh_meets_count_budgets(fake_gpu, name, input_location, n_subsamples):
    configure_h100(fake_gpu)
    dataset, misses = make_small_dataset(name), []
    for operation, meter, budgets in measure_operations(dataset, input_location, n_subsamples=n_subsamples):
        usage = meter.sum_usage()
        misses += [
            f"{operation}: {measure}={usage[measure]:,} exceeds {budget:,}"
            for measure, budget in budgets.items()
            if usage[measure] > budget
        ]
        if not usage["kernel_launches"]:
            misses.append(f"{operation}: no kernel ran on the device")
    assert not misses, "\n".join(misses)


@pytest.mark.parametrize(("is_large", "expected_miss_count"), [(False, 1), (True, 2)])
def test_tabulate_measurement_marks_only_missed_budgets(is_large, expected_miss_count):
    meter = Meter(time.perf_counter)
    meter.usage["line"] = Counter(synchronizations=100, bytes_to_host=11, device_seconds=1.0)
    meter.launches["narrow"] = [(1000, 0.01), (131, 0.2)]
    meter.launches["full"] = [(132, 0.5)]
    meter.launches["short"] = [(1, 0.09)]
    measurement = Measurement("fit", meter, {"synchronizations": 100, "bytes_to_host": 10})
    table = tabulate_measurement(measurement, is_large=is_large)
    expected = ["bytes_to_host", "blocks of narrow (21% of device time)"][:expected_miss_count]
    assert list(table["measure"][table["status"] == "MISS"]) == expected
