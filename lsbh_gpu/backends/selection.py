"""Backend selection. The GPU is selected only after it has passed the self-test."""

import warnings
from functools import cache
from typing import Any, NamedTuple

from lsbh_gpu.backends.base import Backend
from lsbh_gpu.backends.costs import JobCost
from lsbh_gpu.backends.cpu import NumpyBackend
from lsbh_gpu.backends.driver import NoGpuError, query_driver
from lsbh_gpu.backends.executors import resolve_executor
from lsbh_gpu.backends.installation import check_cupy_version, configure_cupy_cache, suggest_fix
from lsbh_gpu.backends.self_test import run_self_test

# A judgment of the time to import CuPy, create the CUDA context and run the self-test with cached kernels.
_CUDA_STARTUP_SECONDS = 2.0
# A judgment of the upload rate from pageable host memory, which is well below that of PCIe 4.0.
_TRANSFER_BYTES_PER_SECOND = 8e9
# The rest of the free memory is left for batches of resamples and the workspaces of the CUDA libraries.
_MAX_MEMORY_FRACTION = 0.8

# The time that the GPU would have saved on the jobs that ran on the CPU to avoid the CUDA start-up.
_forgone_seconds = 0.0


class BackendChoice(NamedTuple):
    """The backend for one job.

    Attributes
    ----------
    backend : Backend
    max_block_bytes : int or None
        The argument of `FeatureMatrix`: a block size if the input must be streamed, and otherwise None.
    """

    backend: Backend
    max_block_bytes: int | None


def select_backend(
    requested: str | Backend,
    executor: Any = None,
    *,
    cost: JobCost,
    input_bytes: int,
    working_bytes: int = 0,
    is_on_device: bool = False,
) -> BackendChoice:
    """Select the backend for a job by its estimated duration and memory.

    Parameters
    ----------
    requested : {"auto", "numpy", "cuda"} or Backend
        "auto" selects the faster backend, and imports CuPy only if the GPU saves more time than it takes to
        start. Other values are as in `get_backend`.
    executor : distributed.Client, str, concurrent.futures.Executor or None, default=None
        As in `get_backend`. Its workers select their backends by name, whatever the job's size.
    cost : JobCost
        The estimate from a function in `costs`.
    input_bytes : int
        Memory of the input matrix.
    working_bytes : int, default=0
        Device memory that the job needs beside the input and its batches of resamples.
    is_on_device : bool, default=False
        Whether the input is in GPU memory. It then stays there unless the CPU is requested.

    Returns
    -------
    BackendChoice

    Warns
    -----
    RuntimeWarning
        If host input does not fit in device memory. "auto" then selects the CPU, and "cuda" streams it.
    """
    is_automatic = requested == "auto"
    if is_automatic and not is_on_device and not _is_gpu_faster(cost, input_bytes):
        return BackendChoice(NumpyBackend(resolve_executor(executor), "auto"), None)
    backend = get_backend(requested, executor)
    if backend.name == "numpy" or is_on_device:
        return BackendChoice(backend, None)
    required_bytes, free_bytes = input_bytes + working_bytes, backend.get_free_bytes()
    if required_bytes <= _MAX_MEMORY_FRACTION * free_bytes:
        return BackendChoice(backend, None)
    reason = (
        f"The job requires {required_bytes / _MAX_MEMORY_FRACTION / 2**20:,.0f} MiB of GPU memory, and "
        f"{free_bytes / 2**20:,.0f} MiB are free."
    )
    if is_automatic:
        message = f"Running on the CPU. {reason} backend='cuda' would transfer X in row blocks."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return BackendChoice(NumpyBackend(backend.executor, "auto"), None)
    warnings.warn(f"Transferring X in row blocks on every pass. {reason}", RuntimeWarning, stacklevel=2)
    return BackendChoice(backend, max(1, backend.get_batch_bytes()))


def _is_gpu_faster(cost: JobCost, input_bytes: int) -> bool:
    """Return whether a job on host input should use the GPU. A series of jobs shares one CUDA start-up."""
    global _forgone_seconds
    saved_seconds = cost.cpu_seconds - cost.gpu_seconds - input_bytes / _TRANSFER_BYTES_PER_SECOND
    if saved_seconds <= 0:
        return False
    _forgone_seconds += saved_seconds
    return get_cuda_error.cache_info().currsize > 0 or _forgone_seconds > _CUDA_STARTUP_SECONDS


def get_backend(name: str | Backend = "auto", executor: Any = None) -> Backend:
    """Select a backend by name. `select_backend` also considers the size of the job.

    Parameters
    ----------
    name : {"auto", "numpy", "cuda"} or Backend, default="auto"
        "auto" selects a GPU that passes the self-test and otherwise the CPU, with a warning if a GPU is
        present but unusable. "cuda" never falls back to the CPU. A `Backend` is returned unchanged, or as
        a copy that uses `executor` if that is not None.
    executor : distributed.Client, str, concurrent.futures.Executor or None, default=None
        A Dask client, the address of a Dask scheduler, or an executor that runs the resamples. Each worker
        selects its backend by the same `name`. None runs them in this process.

    Returns
    -------
    Backend
        The selected backend.

    Raises
    ------
    RuntimeError
        If `name` is "cuda" and no GPU is usable.
    """
    if isinstance(name, Backend):
        return name if executor is None else type(name)(resolve_executor(executor), name.requested_name)
    if name not in ("auto", "numpy", "cuda"):
        raise ValueError(f"backend must be 'auto', 'numpy' or 'cuda'; got {name!r}.")
    executor = resolve_executor(executor)
    if name != "numpy":
        cuda_error = get_cuda_error()
        if cuda_error is None:
            from lsbh_gpu.backends.cuda import CudaBackend

            return CudaBackend(executor, name)
        if name == "cuda":
            raise RuntimeError(f"backend='cuda' requires a usable GPU; backend='auto' does not. {cuda_error}")
        if not isinstance(cuda_error, NoGpuError):
            warnings.warn(f"Running on the CPU. {cuda_error}", RuntimeWarning, stacklevel=1)
    return NumpyBackend(executor, name)


@cache
def get_cuda_error() -> Exception | None:
    """Query the driver and run the self-test on the GPU, once per process.

    Returns
    -------
    Exception or None
        The reason that the CUDA backend is unusable, with a suggested fix, or None if it is usable.
        A `NoGpuError` means that there is no driver or no GPU.
    """
    try:
        driver = query_driver()
    except RuntimeError as error:
        return error
    try:
        check_cupy_version()
        configure_cupy_cache()
        from lsbh_gpu.backends.cuda import CudaBackend

        run_self_test(CudaBackend())
    except Exception as error:  # The exception classes of the CUDA libraries have no common base class.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        cuda_error = RuntimeError(
            f"The {driver.device_names[0]} is not usable ({type(error).__name__}: {reason}). "
            f"{suggest_fix(driver, error)}"
        )
        cuda_error.__cause__ = error
        return cuda_error
    return None
