"""A dynamically scheduled parallel for loop, with chunks short enough for Ctrl-C to take effect promptly."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

ChunkRunner = Callable[[int, int], None]

# Compiled code cannot be interrupted. This delay is imperceptible, yet long compared with a chunk's dispatch.
_TARGET_CHUNK_SECONDS = 0.02
# Limits the overshoot of the target duration when the first tasks are unusually short.
_MAX_CHUNK_GROWTH_FACTOR = 16
# Prevents a division by zero when a chunk is shorter than the timer's resolution.
_TIMER_EPSILON_SECONDS = 1e-7


@cache
def _get_thread_pool(n_threads: int) -> ThreadPoolExecutor:
    """Return the process-wide pool of `n_threads` threads."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix="lsbh")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def run_parallel_for(create_runner: Callable[[], ChunkRunner], n_tasks: int, n_threads: int) -> None:
    """Run the tasks in ``range(n_tasks)`` on several threads, and wait for them.

    Parameters
    ----------
    create_runner : callable
        Called once by each thread. It returns ``run_chunk(start, stop)``, which that thread calls for every
        chunk of tasks that it claims.
    n_tasks : int
        Number of tasks.
    n_threads : int
        Maximum number of threads, including the calling thread.
    """
    if n_tasks == 1:
        create_runner()(0, 1)
        return
    lock = threading.Lock()
    task_counter = 0

    def run_worker() -> None:
        """Claim and run chunks until no task remains."""
        nonlocal task_counter
        run_chunk, chunk_size = create_runner(), 1
        while True:
            with lock:
                start = task_counter
                max_chunk_size = 1 + (n_tasks - start) // n_threads
                task_counter = stop = min(n_tasks, start + min(chunk_size, max_chunk_size))
            if start == stop:
                return
            start_time = time.perf_counter()
            run_chunk(start, stop)
            seconds_per_task = (time.perf_counter() - start_time + _TIMER_EPSILON_SECONDS) / (stop - start)
            target_chunk_size = int(_TARGET_CHUNK_SECONDS / seconds_per_task)
            chunk_size = max(1, min(_MAX_CHUNK_GROWTH_FACTOR * chunk_size, target_chunk_size))

    futures = [_get_thread_pool(n_threads - 1).submit(run_worker) for _ in range(min(n_threads, n_tasks) - 1)]
    try:
        run_worker()
    finally:
        with lock:
            task_counter = n_tasks
        for future in futures:
            if not future.cancel():
                future.result()
