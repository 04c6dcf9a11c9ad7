"""The NumPy backend: kernels compiled by numba and run on threads."""

from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike

from lsbh_gpu.backends import kmeans
from lsbh_gpu.backends.base import Array, Backend, to_host
from lsbh_gpu.backends.cpu_compiler import compile_for_cpu
from lsbh_gpu.backends.kernel import Kernel, Scratch
from lsbh_gpu.backends.neighbors import search_candidates
from lsbh_gpu.backends.threads import ChunkRunner, run_parallel_for

# Larger batches are no faster on a CPU.
_MAX_BATCH_BYTES = 128 * 2**20
# For this few queries, building a tree and starting its threads takes longer than comparing all pairs.
_MAX_BRUTE_FORCE_QUERIES = 128


class NumpyBackend(Backend):
    """The CPU backend, with one thread per available core or `NUMBA_NUM_THREADS` threads."""

    name = "numpy"
    xp = np

    @property
    def special(self) -> Any:
        """The module `scipy.special`."""
        from scipy import special

        return special

    def _describe_hardware(self) -> str:
        """Describe the CPU by its thread count."""
        n_threads = numba.config.NUMBA_NUM_THREADS
        return f"CPU ({n_threads} thread{'s' * (n_threads > 1)})"

    def to_device(self, array: Any, dtype: DTypeLike | None = None) -> Array:
        """Convert `array` to a C-contiguous NumPy array; see `Backend.to_device`."""
        return np.ascontiguousarray(to_host(array), dtype=dtype)

    def launch(self, kernel: Kernel, n_tasks: int, *arguments: Any) -> None:
        """Run the tasks on the thread pool and wait for them; see `Backend.launch`."""
        # Kernels that differ only in their group size on CUDA use the same CPU code.
        run_tasks = compile_for_cpu(Kernel(kernel.body, 1, kernel.reorder_sums))

        def create_runner() -> ChunkRunner:
            """Allocate scratch memory per thread, which avoids false sharing of cache lines."""
            thread_arguments = [
                np.empty((1, *argument.shape), argument.dtype) if isinstance(argument, Scratch) else argument
                for argument in arguments
            ]
            return lambda start, stop: run_tasks(start, stop, *thread_arguments)

        run_parallel_for(create_runner, n_tasks, numba.config.NUMBA_NUM_THREADS)

    def get_batch_bytes(self) -> int:
        """Return the memory budget of one batch, in bytes, which is constant on a CPU."""
        return _MAX_BATCH_BYTES

    def get_free_bytes(self) -> int:
        """Return the available host memory, in bytes."""
        import psutil

        return psutil.virtual_memory().available

    def run_kmeans(self, points: Array, initial_centers: Array) -> kmeans.KMeansResult:
        """Run scikit-learn's k-means; see `Backend.run_kmeans`."""
        from sklearn.cluster import KMeans

        # One estimator validates the points only once. It subtracts their mean before it calls `init`.
        center_sets = initial_centers.reshape(-1, *initial_centers.shape[-2:]) - points.mean(axis=0)
        remaining_sets = iter(center_sets)
        model = KMeans(
            center_sets.shape[1],
            init=lambda *_, **__: next(remaining_sets),
            n_init=len(center_sets),
            max_iter=kmeans.MAX_ITERATIONS,
            tol=kmeans.RELATIVE_TOLERANCE,
        ).fit(points)
        return kmeans.KMeansResult(model.labels_.astype(np.int64), model.cluster_centers_, model.inertia_)

    def _search_neighbors(self, points: Array, queries: Array, n_neighbors: int, n_candidates: int) -> Array:
        """Search with scikit-learn, which uses a k-d tree in few dimensions and brute force in many."""
        if len(queries) <= _MAX_BRUTE_FORCE_QUERIES:
            return search_candidates(np, points, queries, n_candidates, _MAX_BATCH_BYTES)
        from sklearn.neighbors import NearestNeighbors

        model = NearestNeighbors(n_neighbors=n_candidates, n_jobs=numba.config.NUMBA_NUM_THREADS)
        return model.fit(points).kneighbors(queries, return_distance=False)
