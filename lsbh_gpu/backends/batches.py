"""Processing of indexed work items, such as resamples, in batches that fit in memory."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from lsbh_gpu import progress
from lsbh_gpu.backends.base import Array, Backend, HostArray, to_host
from lsbh_gpu.backends.executors import submit_chunks
from lsbh_gpu.backends.selection import get_backend

BatchFunction = Callable[..., tuple[Array, ...]]

# The first CPU batch is small so that the progress bar advances early. A GPU starts with full batches.
_INITIAL_CPU_BATCH_SIZE = 16
# The batch size grows while a batch takes less than this. The product with the growth factor is about one
# second, which keeps the progress bar responsive.
_MIN_BATCH_SECONDS = 0.3
# Reaches a large batch size in a few steps without overshooting the target duration by much.
_BATCH_GROWTH_FACTOR = 4


def map_batches(
    backend: Backend, batch_function: BatchFunction, items: range, *data: Array, item_bytes: int, label: str
) -> tuple[Array, ...]:
    """Call ``batch_function(backend, batch, *data)`` on consecutive batches and concatenate the results.

    A batch that runs out of memory is retried at half the size. If the backend has an executor, its workers
    run the batches.

    Parameters
    ----------
    backend : Backend
        Backend that holds `data` and the results.
    batch_function : callable
        A module-level function, or a `functools.partial` of one, so that it can be pickled. It returns a
        tuple of device arrays with one row per item. A row must depend on its item's index only, never on
        the batch.
    items : range
        Indices of the work items; not empty.
    *data : Array
        Device arrays that every batch reads.
    item_bytes : int
        Memory that `batch_function` allocates per item, in bytes.
    label : str
        Label of the progress bar.

    Returns
    -------
    tuple of Array, each of shape (len(items), ...)
        The outputs of `batch_function`, concatenated along the first axis.

    Raises
    ------
    MemoryError
        If a batch of one item does not fit in memory.
    """
    with progress.create_progress_bar(label, len(items)) as progress_bar:
        run_batches = _run_local_batches if backend.executor is None else _run_remote_batches
        return run_batches(backend, batch_function, items, data, item_bytes, progress_bar.update)


def _concatenate_results(xp: Any, results: list[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Concatenate each output over the batches."""
    return results[0] if len(results) == 1 else tuple(map(xp.concatenate, zip(*results, strict=True)))


def _run_local_batches(
    backend: Backend,
    batch_function: BatchFunction,
    items: range,
    data: tuple[Array, ...],
    item_bytes: int,
    update_progress: Callable[[int], Any],
) -> tuple[Array, ...]:
    """Run the batches in this process, adapting the batch size to their duration and memory use."""
    max_batch_size = max(1, backend.get_batch_bytes() // item_bytes)
    batch_size = min(max_batch_size, _INITIAL_CPU_BATCH_SIZE) if backend.name == "numpy" else max_batch_size
    results = []
    while items:
        batch = items[:batch_size]
        start_time = time.perf_counter()
        try:
            results.append(batch_function(backend, batch, *data))
        except MemoryError as error:
            if len(batch) == 1:
                raise MemoryError(
                    f"Out of memory on {backend.describe()} at batch_size=1 (item_bytes={item_bytes:,}). "
                    "Free memory, or reduce n_samples or n_features."
                ) from error
            batch_size = max_batch_size = len(batch) // 2
            continue
        items = items[batch_size:]
        update_progress(len(batch))
        if time.perf_counter() - start_time < _MIN_BATCH_SECONDS:
            batch_size = min(max_batch_size, _BATCH_GROWTH_FACTOR * batch_size)
    return _concatenate_results(backend.xp, results)


def _run_worker_chunk(
    backend_name: str,
    batch_function: BatchFunction,
    item_bytes: int,
    chunk: range,
    data: tuple[HostArray, ...],
) -> tuple[HostArray, ...]:
    """Run one chunk of items on an executor's worker, which selects its backend by `backend_name`."""
    backend = get_backend(backend_name)
    # Deserialized arrays can be read-only, which numba treats as another type and compiles again.
    arrays = tuple(backend.to_device(np.require(array, requirements=["W", "A"])) for array in data)
    outputs = _run_local_batches(backend, batch_function, chunk, arrays, item_bytes, lambda item_count: None)
    return tuple(map(to_host, outputs))


def _run_remote_batches(
    backend: Backend,
    batch_function: BatchFunction,
    items: range,
    data: tuple[Array, ...],
    item_bytes: int,
    update_progress: Callable[[int], Any],
) -> tuple[Array, ...]:
    """Run the batches on the backend's executor, and cancel the pending chunks after an error."""
    run_chunk = partial(_run_worker_chunk, backend.requested_name, batch_function, item_bytes)
    submitted = submit_chunks(backend.executor, run_chunk, items, tuple(map(to_host, data)))
    results = []
    try:
        for chunk, future in submitted:
            results.append(future.result())
            update_progress(len(chunk))
    finally:
        for _, future in submitted[len(results) :]:
            future.cancel()
    return tuple(map(backend.to_device, _concatenate_results(np, results)))


def group_into_batches(backend: Backend, item_bytes: Sequence[int]) -> Iterator[slice]:
    """Divide items of unequal size into consecutive batches that fit the backend's memory budget.

    Parameters
    ----------
    backend : Backend
    item_bytes : sequence of int
        The working memory of each item.

    Yields
    ------
    slice
        At least one item each.
    """
    budget, start, total = backend.get_batch_bytes(), 0, 0
    for index, size in enumerate(item_bytes):
        if total and total + size > budget:
            yield slice(start, index)
            start, total = index, 0
        total += size
    if item_bytes:
        yield slice(start, len(item_bytes))
