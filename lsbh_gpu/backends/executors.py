"""Submission of work to other processes, through Dask or any `concurrent.futures.Executor`."""

import os
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

# Several chunks per thread balance the load, and limit the work that is repeated after a worker fails.
_CHUNKS_PER_THREAD = 4
# An adaptive cluster may have no workers yet. Any small count gives it enough chunks to scale up on.
_DEFAULT_CLUSTER_THREADS = 4
# Shorter than Dask's default of 30 seconds, so that a mistyped address fails promptly.
_CONNECT_TIMEOUT_SECONDS = 10

_clients_by_address: dict[str, Any] = {}


def _connect_to_scheduler(address: str) -> Any:
    """Return a Dask client for the scheduler at `address`, reusing a running one."""
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError(
            f'executor={address!r} requires Dask. In a clone, run: pip install ".[dask]"'
        ) from error
    if address not in _clients_by_address or _clients_by_address[address].status != "running":
        try:
            client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"Cannot connect to a Dask scheduler at {address!r}. Use the address that `dask scheduler` "
                "prints, such as tcp://HOST:8786."
            ) from error
        _clients_by_address[address] = client
    return _clients_by_address[address]


def _is_dask_client(executor: Any) -> bool:
    """Return whether `executor` is a Dask client, without importing Dask."""
    return hasattr(executor, "scheduler_info")


def resolve_executor(executor: Any) -> Any:
    """Convert a scheduler address to a Dask client; return None, an `Executor` or a client unchanged."""
    if isinstance(executor, str):
        return _connect_to_scheduler(executor)
    if executor is None or isinstance(executor, Executor) or _is_dask_client(executor):
        return executor
    raise TypeError(
        "executor must be a Dask Client, a scheduler address or a concurrent.futures.Executor; "
        f"got {executor!r:.40}."
    )


def describe_executor(executor: Any) -> str:
    """Describe an executor as a noun phrase, such as "2 Dask workers"."""
    if not _is_dask_client(executor):
        return f"a {type(executor).__name__}"
    n_workers = len(executor.nthreads())
    return f"{n_workers} Dask worker{'s' * (n_workers != 1)}"


def submit_chunks(
    executor: Any, run_chunk: Callable[[range, Any], Any], items: range, data: Any
) -> list[tuple[range, Any]]:
    """Submit ``run_chunk(chunk, data)`` for consecutive chunks of `items`; return (chunk, future) pairs."""
    if not _is_dask_client(executor):
        chunks = _split_into_chunks(items, os.cpu_count() or 1)
        return [(chunk, executor.submit(run_chunk, chunk, data)) for chunk in chunks]
    # As the result of a task, `data` is transferred to each worker once, and the scheduler can recompute it
    # after a worker fails. Scattered data, which Dask's warning recommends, would be lost.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        data_future = executor.submit(_ConstantTask(data), pure=False)
    chunks = _split_into_chunks(items, sum(executor.nthreads().values()) or _DEFAULT_CLUSTER_THREADS)
    return [(chunk, executor.submit(run_chunk, chunk, data_future, pure=False)) for chunk in chunks]


class _ConstantTask:
    """A task that returns a constant. Dask would traverse a tuple argument in search of nested tasks."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def __call__(self) -> Any:
        """Return the constant."""
        return self.data


def _split_into_chunks(items: range, n_threads: int) -> list[range]:
    """Split `items` into consecutive nonempty chunks of nearly equal size."""
    n_items = len(items)
    n_chunks = min(n_items, _CHUNKS_PER_THREAD * n_threads)
    return [items[n_items * i // n_chunks : n_items * (i + 1) // n_chunks] for i in range(n_chunks)]
