"""Counters of the fake GPU's transfers, synchronizations, launches and host time, by source line.

Usage, inside `patch_cuda_backend`::

    with measure_usage() as meter:
        run_job()
    print(meter.sum_usage(), meter.format_lines())
"""

import signal
import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import NamedTuple

import lsbh_gpu

MEASURES = (
    "bytes_to_device",
    "bytes_to_host",
    "synchronizations",
    "kernel_launches",
    "array_operations",
    "host_seconds",
)
"""`kernel_launches` counts this package's kernels, and `array_operations` the CuPy calls that launch any."""

# Host time is attributed to source lines by sampling. A sample takes a small fraction of this interval.
_SAMPLING_INTERVAL_SECONDS = 0.002
_PACKAGE_DIRECTORY = Path(lsbh_gpu.__file__).parent

_active_meter = None


class KernelUsage(NamedTuple):
    """The launches of one kernel.

    Attributes
    ----------
    name : str
    launch_count : int
    block_count : int
        The median number of blocks on an H100, with each launch weighted by its duration.
    time_fraction : float
        Its fraction of the time of all kernels and array operations, as they run on the CPU.
    """

    name: str
    launch_count: int
    block_count: int
    time_fraction: float


@cache
def _get_package_path(file_name):
    """Return a source file's relative path if it is in the package and above the backends, or else None."""
    if not Path(file_name).is_relative_to(_PACKAGE_DIRECTORY):
        return None
    path = Path(file_name).relative_to(_PACKAGE_DIRECTORY).as_posix()
    return None if path.startswith("backends/") else path


def _locate_frame(frame):
    """Return the innermost source line of the package on the stack of `frame`."""
    while frame:
        if path := _get_package_path(frame.f_code.co_filename):
            return f"{path}:{frame.f_lineno} {frame.f_code.co_name}"
        frame = frame.f_back
    return "(outside the package)"


class Meter:
    """The measurements of one `measure_usage` block.

    Attributes
    ----------
    usage : dict
        A `Counter` of `MEASURES` and "device_seconds" for each source line.
    launches : dict
        The H100 block count and the duration of each launch, for each kernel name.
    """

    def __init__(self, clock):
        self.usage, self.launches = defaultdict(Counter), defaultdict(list)
        self.clock, self._call_depth, self._location = clock, 0, None
        self._host_start_time, self._unattributed_seconds, self._is_sample_pending = clock(), 0.0, False

    def sum_usage(self):
        """Sum the counters of all source lines."""
        return sum(self.usage.values(), Counter())

    def summarize_kernels(self):
        """Return a `KernelUsage` for each kernel, in descending order of time."""
        device_seconds, summaries = self.sum_usage()["device_seconds"], []
        for name, launches in self.launches.items():
            kernel_seconds, cumulative_seconds = sum(seconds for _, seconds in launches), 0.0
            block_count = next(
                count
                for count, seconds in sorted(launches)
                if (cumulative_seconds := cumulative_seconds + seconds) >= kernel_seconds / 2
            )
            time_fraction = kernel_seconds / device_seconds if device_seconds else 0.0
            summaries.append(KernelUsage(name, len(launches), block_count, time_fraction))
        return sorted(summaries, key=lambda summary: -summary.time_fraction)

    def format_lines(self, max_lines=12):
        """Format the source lines that contribute most to each measure."""
        output_lines = []
        for measure in MEASURES:
            values = +Counter({line: usage[measure] for line, usage in self.usage.items()})
            output_lines.append(f"{measure}:")
            output_lines += [
                f"  {round(value, 4):>15,}  {line}" for line, value in values.most_common(max_lines)
            ]
        return "\n".join(output_lines)

    def run_call(self, function, arguments, options):
        """Run a call of the fake GPU with the host clock stopped."""
        if self._call_depth:
            return function(*arguments, **options)
        self._call_depth = 1
        self._unattributed_seconds += self.clock() - self._host_start_time
        self._location = _locate_frame(sys._getframe())
        usage = self.usage[self._location]
        launch_count, start_time = usage["kernel_launches"] + usage["array_operations"], self.clock()
        try:
            return function(*arguments, **options)
        finally:
            if usage["kernel_launches"] + usage["array_operations"] > launch_count:
                usage["device_seconds"] += self.clock() - start_time
            if self._is_sample_pending:
                usage["host_seconds"] += self._unattributed_seconds
                self._unattributed_seconds, self._is_sample_pending = 0.0, False
            self._host_start_time = self.clock()
            self._call_depth = 0

    def sample_stack(self, _signal_number, frame):
        """Attribute the host time since the last sample to the stack of `frame`."""
        self._is_sample_pending = bool(self._call_depth)
        if not self._call_depth:
            self._call_depth = 1  # A nested signal must not attribute the same interval again.
            seconds = self._unattributed_seconds + self.clock() - self._host_start_time
            self.usage[_locate_frame(frame)]["host_seconds"] += seconds
            self._unattributed_seconds, self._host_start_time = 0.0, self.clock()
            self._call_depth = 0


def meter_calls(function):
    """Decorate an entry point of the fake GPU, so that its duration is not host time."""

    @wraps(function)
    def call_metered(*arguments, **options):
        if _active_meter is None:
            return function(*arguments, **options)
        return _active_meter.run_call(function, arguments, options)

    return call_metered


def record_usage(**increments):
    """Add to the `MEASURES` of the current `meter_calls` call."""
    if _active_meter is not None:
        _active_meter.usage[_active_meter._location].update(increments)


@contextmanager
def record_launch(kernel_name, count_blocks):
    """Record the launch that a ``with`` block runs. ``count_blocks()`` returns its block count on an H100."""
    if (meter := _active_meter) is None:
        yield
        return
    start_time = meter.clock()
    yield
    meter.launches[kernel_name].append((count_blocks(), meter.clock() - start_time))
    record_usage(kernel_launches=1)


def is_measuring():
    """Return whether a `measure_usage` block is active."""
    return _active_meter is not None


@contextmanager
def measure_usage(clock=time.perf_counter):
    """Measure the main thread's use of the fake GPU in a ``with`` block, and yield the `Meter`.

    Inside the block new memory has no guard regions or poison, and launches are not recorded for replay.
    On a loaded machine, `time.thread_time` is a steadier `clock`.
    """
    global _active_meter
    meter = _active_meter = Meter(clock)
    previous_handler = signal.signal(signal.SIGALRM, meter.sample_stack)
    signal.setitimer(signal.ITIMER_REAL, _SAMPLING_INTERVAL_SECONDS, _SAMPLING_INTERVAL_SECONDS)
    try:
        yield meter
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
        meter.sample_stack(None, None)
        _active_meter = None
