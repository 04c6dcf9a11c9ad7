"""Timing of the jobs in `bench.jobs` on a real GPU, for `python -m bench.gpu`."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.metrics import adjusted_rand_score

from bench.jobs import Dataset, Job
from lsbh_gpu import LSBH
from lsbh_gpu.backends import to_host

# The project's target for backend="auto" against the faster backend.
_MAX_AUTO_SLOWDOWN = 1.2
# A CPU fit that takes this many times as long as the GPU's is stopped, because it is not the faster one.
_MAX_CPU_SLOWDOWN = 3
# A shorter CPU fit costs little device time, so it runs to its end.
_MIN_CPU_TIMEOUT_SECONDS = 10


@contextmanager
def enforce_timeout(seconds: float) -> Iterator[None]:
    """Raise `TimeoutError` in a ``with`` block after `seconds`, once the current native call returns."""

    def raise_timeout(*_: object) -> None:
        """Handle the alarm signal."""
        raise TimeoutError(f"timeout after {seconds:.0f} s")

    if seconds <= 0:
        raise_timeout()
    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def _time_fit(dataset: Dataset, backend_name: str, seed: int, timeout: float) -> tuple[float, float]:
    """Return the wall time of a default fit from host arrays, and its adjusted Rand index."""
    with enforce_timeout(timeout):
        start_time = time.perf_counter()
        labels = to_host(LSBH(backend=backend_name, random_state=seed).fit(dataset.X, dataset.y).labels_)
        seconds = time.perf_counter() - start_time
    return seconds, adjusted_rand_score(dataset.groups, labels)


def time_job(job: Job, deadline: float, *, compare_backends: bool = True) -> dict[str, Any]:
    """Time a warm fit on the GPU and, with `compare_backends`, on the CPU and with ``backend="auto"``.

    Returns
    -------
    dict
        A row of the results. It lacks what was not measured by `deadline`, a `time.perf_counter` value.
    """
    row: dict[str, Any] = {"shape": "{:,} × {:,}".format(*job.shape), "target s": job.target_seconds}

    def time_fit(
        dataset: Dataset, backend_name: str, seed: int, timeout: float = math.inf
    ) -> tuple[float, float]:
        """Time a fit. A backend reuses cached null replicates unless each fit has another `seed`."""
        return _time_fit(dataset, backend_name, seed, min(timeout, deadline - time.perf_counter()))

    try:
        with enforce_timeout(deadline - time.perf_counter()):
            dataset = job.make_dataset(*job.shape)
        row["first GPU s"], _ = time_fit(dataset, "cuda", 1)
        gpu_seconds, ari = time_fit(dataset, "cuda", 0)
        row |= {
            "GPU s": gpu_seconds,
            "on target": "yes" if gpu_seconds <= job.target_seconds else "NO",
            "ARI": ari,
        }
        if compare_backends:
            time_fit(job.make_dataset(*job.small_shape), "numpy", 1)
            cpu_timeout = max(_MIN_CPU_TIMEOUT_SECONDS, _MAX_CPU_SLOWDOWN * gpu_seconds)
            try:
                cpu_seconds, row["CPU ARI"] = time_fit(dataset, "numpy", 0, cpu_timeout)
                row["CPU s"] = cpu_seconds
            except TimeoutError:
                if time.perf_counter() >= deadline:
                    raise
                cpu_seconds, row["CPU s"] = math.inf, f"over {cpu_timeout:.0f}"
            row["auto s"], _ = time_fit(dataset, "auto", 2)
            slowdown = row["auto / faster"] = row["auto s"] / min(gpu_seconds, cpu_seconds)
            row["auto on target"] = "yes" if slowdown <= _MAX_AUTO_SLOWDOWN else "NO"
    except TimeoutError:
        return row | {"status": "timeout"}
    return row | {"status": "done"}
