"""Check the GPU's cost budgets without a GPU: `make budgets`, or `python -m bench.budgets --help`.

It runs the jobs of `bench.jobs` on the fake GPU of tests/cuda, and so needs the environment of those tests.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bench.jobs import JOBS, Dataset
from bench.timing import print_table
from lsbh_gpu import LSBH
from lsbh_gpu.algorithms.unimodality import find_antimodes
from lsbh_gpu.backends import get_backend
from lsbh_gpu.data.storage import count_stored_bytes
from tests.cuda import fake_cupyx
from tests.cuda.fake_gpu import H100_PROPERTIES, FakeGpu, patch_cuda_backend
from tests.cuda.metering import MEASURES, Meter, measure_usage

INPUT_LOCATIONS = "host", "device"

# The budgets are the project's targets. Uploads other than the input may be this fraction of its size.
_MAX_EXTRA_UPLOAD_FRACTION = 0.1
_MAX_DOWNLOAD_BYTES_PER_SAMPLE_OR_FEATURE = 200
_MAX_FIXED_DOWNLOAD_BYTES = 10**7
_MAX_SYNCHRONIZATIONS_PER_LEVEL = 100
# A kernel with this fraction of a large job's device time needs a block for each multiprocessor of an H100.
_MIN_LARGE_KERNEL_TIME_FRACTION = 0.1
_MIN_LARGE_KERNEL_BLOCKS = H100_PROPERTIES["multiProcessorCount"]
# The fraction of the samples that a job runs with. The whole atlas takes 9 GB on each side of the transfer,
# and at full size the kernels of either job take too long on two cores.
_DEFAULT_SCALES = {"tall": 0.25, "atlas": 0.05}
# On two cores, each stability refit of the atlas takes seconds of emulated matrix products.
_SUBSAMPLE_COUNTS = {"atlas": 2}


class Measurement(NamedTuple):
    """The `meter` of one `operation`, and its upper `budgets` by measure."""

    operation: str
    meter: Meter
    budgets: dict[str, float]


def count_levels(model: LSBH) -> int:
    """Count the levels of the fitted cut. The whole hierarchy has more, so this makes the budget stricter."""
    return 1 + max(part.name.count("/") for part in model.parts_)


def configure_h100(gpu: FakeGpu) -> None:
    """Give the fake GPU an H100's memory, which sets the batch sizes, and run its kernels on the CPU."""
    gpu.emulate_warps, gpu.free_bytes = False, H100_PROPERTIES["totalGlobalMem"]


def measure_operations(
    dataset: Dataset,
    input_location: str,
    *,
    n_subsamples: int = 30,
    clock: Callable[[], float] = time.perf_counter,
) -> Iterator[Measurement]:
    """Measure the default fit, prediction and stability scores on the fake GPU, with their count budgets."""
    X, backend = dataset.X, get_backend("cuda")
    max_upload_bytes = count_stored_bytes(X) * (_MAX_EXTRA_UPLOAD_FRACTION + (input_location == "host"))
    if input_location == "device":
        X = fake_cupyx.sparse.csr_matrix(X) if sparse.issparse(X) else backend.to_device(X)
    # A process uploads the search's constant tables once, as it loads each kernel once.
    find_antimodes(backend, np.arange(20.0)[None])
    model = LSBH(backend="cuda", random_state=0)
    operations = {
        "fit": partial(model.fit, y=dataset.y),
        "predict": model.predict,
        "stability": partial(model.assess_stability, n_subsamples=n_subsamples),
    }
    for operation, run_operation in operations.items():
        with measure_usage(clock) as meter:
            run_operation(X)
        budgets = {
            "bytes_to_device": round(max_upload_bytes),
            "bytes_to_host": _MAX_DOWNLOAD_BYTES_PER_SAMPLE_OR_FEATURE * sum(X.shape)
            + _MAX_FIXED_DOWNLOAD_BYTES,
            "synchronizations": _MAX_SYNCHRONIZATIONS_PER_LEVEL * count_levels(model),
        }
        yield Measurement(operation, meter, budgets)


def _format_value(value: float | None) -> str:
    """Format a count with thousands separators, seconds with three decimals, or None as an empty cell."""
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else f"{value:,}"


def tabulate_measurement(measurement: Measurement, *, is_large: bool) -> pd.DataFrame:
    """Return a row for each measure and each large kernel. A missed budget has the status "MISS"."""
    meter, rows = measurement.meter, []

    def append_row(measure: str, value: Any, budget: str, is_met: bool) -> None:
        """Append a row, whose status is empty if it has no `budget`."""
        status = budget and ("ok" if is_met else "MISS")
        rows.append([measure, _format_value(value), budget, status])

    for measure in MEASURES:
        value, budget = meter.sum_usage()[measure], measurement.budgets.get(measure)
        append_row(measure, value, _format_value(budget), budget is None or value <= budget)
    for kernel in meter.summarize_kernels():
        if kernel.time_fraction >= _MIN_LARGE_KERNEL_TIME_FRACTION:
            append_row(
                f"blocks of {kernel.name} ({kernel.time_fraction:.0%} of device time)",
                kernel.block_count,
                f"at least {_MIN_LARGE_KERNEL_BLOCKS}" if is_large else "",
                kernel.block_count >= _MIN_LARGE_KERNEL_BLOCKS,
            )
    return pd.DataFrame(rows, columns=["measure", "value", "budget", "status"])


def _check_job(name: str, options: argparse.Namespace) -> list[str]:
    """Print the measurements of one job, and return a description of each missed budget."""
    job, misses = JOBS[name], []
    scale = options.scale or _DEFAULT_SCALES.get(name, 1.0)
    n_samples, n_features = round(scale * job.shape[0]), job.shape[1]
    if scale != 1:
        print(
            f"\n{name} is scaled to {n_samples:,} of {job.shape[0]:,} samples, and its host time budget of "
            f"{job.target_seconds} s by the same factor. That is stricter, as fixed costs do not shrink."
        )
    # The warm-up loads the kernels.
    list(measure_operations(job.make_dataset(*job.small_shape), "host", n_subsamples=1))
    dataset = job.make_dataset(n_samples, n_features)
    clock = time.thread_time if options.cpu_time else time.perf_counter
    for location in options.input or INPUT_LOCATIONS:
        for measurement in measure_operations(
            dataset,
            location,
            n_subsamples=_SUBSAMPLE_COUNTS.get(name, 30),
            clock=clock,
        ):
            measurement.budgets["host_seconds"] = scale * job.target_seconds
            table = tabulate_measurement(measurement, is_large=job.is_large)
            title = f"{name}, {n_samples:,} × {n_features:,}, {location} input, {measurement.operation}"
            print_table(title, table)
            misses += [f"{title}: {measure}" for measure in table["measure"][table["status"] == "MISS"]]
            if options.lines:
                print("", measurement.meter.format_lines(), "kernels:", sep="\n")
                for kernel in measurement.meter.summarize_kernels():
                    print(
                        f"  {kernel.time_fraction:15.1%}  {kernel.name}: {kernel.launch_count:,} launches, "
                        f"{kernel.block_count:,} blocks"
                    )
    return misses


def main(arguments: list[str] | None = None) -> int:
    """Print every measure beside its budget, and return exit status 1 if a budget is missed."""
    parser = argparse.ArgumentParser(prog="python -m bench.budgets", description=__doc__)
    parser.add_argument("--job", action="append", choices=JOBS, help="run only this job; may be repeated")
    parser.add_argument(
        "--input", action="append", choices=INPUT_LOCATIONS, help="use only this input location"
    )
    parser.add_argument(
        "--lines", action="store_true", help="list the costliest source lines and all kernels"
    )
    parser.add_argument("--scale", type=float, help="fraction of each job's samples; 1 is the full size")
    parser.add_argument(
        "--cpu-time", action="store_true", help="use the main thread's CPU time, not wall time"
    )
    options = parser.parse_args(arguments)
    with patch_cuda_backend() as gpu:
        configure_h100(gpu)
        misses = [miss for name in options.job or JOBS for miss in _check_job(name, options)]
    print(f"\nMissed budgets: {len(misses)}", *misses, sep="\n  ")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
