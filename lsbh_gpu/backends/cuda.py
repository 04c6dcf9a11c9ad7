"""The CUDA backend. numba-cuda only compiles; CuPy allocates memory and launches on its current stream."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike

from lsbh_gpu.backends import kmeans
from lsbh_gpu.backends.base import Array, Backend, HostArray
from lsbh_gpu.backends.cubins import get_cubin
from lsbh_gpu.backends.cuda_signature import SHARED_ALIGNMENT, SHARED_PREFIX, Signature
from lsbh_gpu.backends.driver import query_driver
from lsbh_gpu.backends.installation import find_unmet_cuml_requirements
from lsbh_gpu.backends.kernel import WARP_SIZE, Kernel, Scratch
from lsbh_gpu.backends.neighbors import search_candidates

# The smallest block size that reaches full occupancy, so that a few tasks use many multiprocessors.
_MIN_BLOCK_SIZE = 64
# Single-thread tasks in one warp diverge at every branch, so they are packed together only after each
# multiprocessor has this many warps with which to hide latency.
_MIN_WARPS_BEFORE_PACKING = 16
# A larger batch is not expected to be faster, and Ctrl-C takes effect only after the current batch.
_MAX_BATCH_BYTES = 8 * 2**30
# A batch uses a third of the free memory, which leaves room for scratch memory, temporary arrays and the
# workspaces of the CUDA libraries.
_FREE_MEMORY_DIVISOR = 3
# Scratch memory up to this size is small for any GPU, and is allocated without the slow free-memory query.
_MAX_UNCHECKED_SCRATCH_BYTES = 64 * 2**20
# The limit of 48 KiB per block that applies without an opt-in, less 1 KiB for the block reductions.
_MAX_SHARED_BYTES_PER_BLOCK = 47 * 2**10
# More would leave fewer than 16 warps resident in the 228 KiB of an H100's multiprocessor.
_MAX_SHARED_BYTES_PER_THREAD = 384


@cache
def _get_array_namespace() -> Any:
    """Return CuPy with a `linalg` that raises as NumPy's does. By default, CuPy ignores cuSOLVER errors."""
    raise_on_error = cupyx.errstate(linalg="raise")
    linalg = {name: getattr(cupy.linalg, name) for name in cupy.linalg.__all__}
    linalg |= {
        name: raise_on_error(member) for name, member in linalg.items() if not isinstance(member, type)
    }
    return SimpleNamespace(**{**vars(cupy), "linalg": SimpleNamespace(**linalg)})


@cache
def _import_cuml() -> Any:
    """Import cuML. Return None if it is not installed or cannot run on this machine."""
    if find_spec("cuml") is None or find_unmet_cuml_requirements(query_driver()):
        return None
    allocator = cupy.cuda.get_allocator()
    try:
        import cuml
    except Exception as error:  # The exception classes of the CUDA libraries have no common base class.
        warnings.warn(f"Using CuPy, because cuML failed to import: {error}", RuntimeWarning, stacklevel=1)
        return None
    finally:
        # Importing cuML replaces CuPy's memory pool with an allocator that synchronizes on every free.
        cupy.cuda.set_allocator(allocator)
    return cuml


@cache
def _get_device_properties(device_id: int) -> dict[str, Any]:
    """Return the CUDA runtime's properties of a device."""
    return cupy.cuda.runtime.getDeviceProperties(device_id)


@cache
def _load_kernel(kernel: Kernel, signature: Signature, device_id: int) -> Any:
    """Load a kernel's cubin, and return its entry point as a CuPy function."""
    properties = _get_device_properties(device_id)
    entry_name, code = get_cubin(kernel, signature, (properties["major"], properties["minor"]))
    module = cupy.cuda.Module()
    module.load(code)
    return module.get_function(entry_name)


@cache
def _upload_constant(
    build_table: Callable[..., HostArray], arguments: tuple[int, ...], device_id: int
) -> Array:
    """Upload ``build_table(*arguments)`` to the current device, whose id is `device_id`."""
    return cupy.asarray(build_table(*arguments), order="C")


def _compute_shared_bytes(kernel: Kernel, arguments: Sequence[Any]) -> int:
    """Compute the dynamic shared memory of a block; 0 if the scratch that prefers it does not fit."""
    block_size = max(kernel.threads_per_task, _MIN_BLOCK_SIZE)
    workers_per_block = block_size // kernel.threads_per_task
    shared_bytes = sum(
        -(-workers_per_block * argument.n_bytes // SHARED_ALIGNMENT) * SHARED_ALIGNMENT
        for argument in arguments
        if isinstance(argument, Scratch) and argument.prefer_shared
    )
    max_bytes = min(_MAX_SHARED_BYTES_PER_BLOCK, block_size * _MAX_SHARED_BYTES_PER_THREAD)
    return shared_bytes if kernel.threads_per_task > 1 and shared_bytes <= max_bytes else 0


def _prepare_argument(argument: Any, n_workers: int, has_shared_memory: bool = False) -> Any:
    """Convert a launch argument to a C-contiguous device array, a host scalar or a shared `Scratch`."""
    if isinstance(argument, Scratch):
        if has_shared_memory and argument.prefer_shared:
            return argument
        # Freeing it while the kernel runs is safe: the pool reuses it only for later work on the same stream.
        return cupy.empty((n_workers, *argument.shape), argument.dtype)
    if not isinstance(argument, cupy.ndarray):
        return argument
    # CuPy returns 0-dimensional arrays where NumPy returns scalars, and Fortran order more often.
    if not argument.ndim:
        return argument.get()[()]
    return argument if argument.flags.c_contiguous else cupy.ascontiguousarray(argument)


@cache
def _get_dtype_name(dtype: DTypeLike) -> str:
    """Return the name of `dtype`. NumPy formats it on every access, which would dominate a launch."""
    return np.dtype(dtype).name


def _flatten_arguments(arguments: list[Any]) -> tuple[Signature, tuple[Any, ...]]:
    """Return the signature of `arguments`, and the kernel parameters in numba's calling convention."""
    signature: list[tuple[str, int]] = []
    parameters: list[Any] = []
    for argument in arguments:
        if isinstance(argument, cupy.ndarray):
            signature.append((_get_dtype_name(argument.dtype), argument.ndim))
            # The zeros are null `meminfo` and `parent` pointers, which only CPU code uses.
            parameters += 0, 0, argument.size, argument.itemsize, argument.data
            parameters += *argument.shape, *argument.strides
        elif isinstance(argument, int | float | np.generic):
            scalar = np.asarray(argument)[()]
            signature.append((str(scalar) if scalar.dtype.kind == "b" else _get_dtype_name(scalar.dtype), 0))
            parameters.append(scalar)
        elif isinstance(argument, Scratch):
            # The host array supplies the layout. The kernel replaces the null data pointer.
            layout = np.empty((1, *argument.shape), argument.dtype)
            signature.append((SHARED_PREFIX + _get_dtype_name(layout.dtype), layout.ndim))
            parameters += 0, 0, layout.size, layout.itemsize, 0, *layout.shape, *layout.strides
        else:
            raise TypeError(f"Kernel arguments must be device arrays or scalars; got {type(argument)}.")
    return tuple(signature), tuple(parameters)


class CudaBackend(Backend):
    """The backend on CuPy's current device, which is by default the first of `CUDA_VISIBLE_DEVICES`."""

    name = "cuda"

    def __init__(self, executor: Any = None, requested_name: str | None = None) -> None:
        super().__init__(executor, requested_name)
        self.xp = _get_array_namespace()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the constructor arguments only, because the array namespace cannot be pickled."""
        return type(self), (self.executor, self.requested_name)

    @property
    def special(self) -> Any:
        """The module `cupyx.scipy.special`."""
        from cupyx.scipy import special

        return special

    def _describe_hardware(self) -> str:
        """Describe the GPU by its name and total memory."""
        properties = _get_device_properties(cupy.cuda.runtime.getDevice())
        return f"{properties['name'].decode()} ({properties['totalGlobalMem'] / 2**30:.0f} GiB)"

    def to_device(self, array: Any, dtype: DTypeLike | None = None) -> Array:
        """Convert `array` to a C-contiguous CuPy array; see `Backend.to_device`."""
        return cupy.atleast_1d(cupy.asarray(array, dtype=dtype, order="C"))

    def load_constant(self, build_table: Callable[..., HostArray], *arguments: int) -> Array:
        """Return the current device's copy of a constant table; see `Backend.load_constant`."""
        return _upload_constant(build_table, arguments, cupy.cuda.runtime.getDevice())

    def launch(self, kernel: Kernel, n_tasks: int, *arguments: Any) -> None:
        """Enqueue the kernel on CuPy's current stream; see `Backend.launch`."""
        if n_tasks == 0:
            return
        device_id = cupy.cuda.runtime.getDevice()
        n_workers, worker_stride = self._compute_launch_config(
            kernel, int(n_tasks), arguments, _get_device_properties(device_id)
        )
        shared_bytes = _compute_shared_bytes(kernel, arguments)
        prepared_arguments = [
            _prepare_argument(argument, n_workers, shared_bytes > 0) for argument in arguments
        ]
        # With one worker for each task, the kernel does not read the counter.
        task_counter = (cupy.zeros if n_tasks > n_workers else cupy.empty)(1, np.int64)
        signature, parameters = _flatten_arguments(
            [int(n_tasks), n_workers, worker_stride, task_counter, *prepared_arguments]
        )
        block_size = max(worker_stride, _MIN_BLOCK_SIZE)
        n_blocks = -(-n_workers * worker_stride // block_size)
        _load_kernel(kernel, signature, device_id)((n_blocks,), (block_size,), parameters, shared_bytes)
        for argument, contiguous_copy in zip(arguments, prepared_arguments, strict=True):
            if contiguous_copy is not argument and isinstance(argument, cupy.ndarray) and argument.ndim:
                argument[...] = contiguous_copy

    def _compute_launch_config(
        self, kernel: Kernel, n_tasks: int, arguments: tuple[Any, ...], properties: dict[str, Any]
    ) -> tuple[int, int]:
        """Compute the number of concurrent workers, and the stride in threads from one worker to the next."""
        n_multiprocessors = properties["multiProcessorCount"]
        max_resident_threads = n_multiprocessors * properties["maxThreadsPerMultiProcessor"]
        n_workers = min(n_tasks, max_resident_threads // kernel.threads_per_task)
        worker_bytes = sum(argument.n_bytes for argument in arguments if isinstance(argument, Scratch))
        if n_workers * worker_bytes > _MAX_UNCHECKED_SCRATCH_BYTES:
            n_workers = max(1, min(n_workers, self.get_batch_bytes() // worker_bytes))
        if kernel.threads_per_task > 1:
            return n_workers, kernel.threads_per_task
        # Single-thread workers get the largest power-of-two stride that fits, to limit warp divergence.
        max_stride = n_multiprocessors * _MIN_WARPS_BEFORE_PACKING * WARP_SIZE // n_workers
        return n_workers, min(WARP_SIZE, 1 << max(max_stride.bit_length() - 1, 0))

    def get_batch_bytes(self) -> int:
        """Return the memory budget of one batch, in bytes, which depends on the free device memory."""
        return min(self.get_free_bytes() // _FREE_MEMORY_DIVISOR, _MAX_BATCH_BYTES)

    def get_free_bytes(self) -> int:
        """Return the free device memory, including the unused blocks of CuPy's pool, in bytes."""
        return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()

    def run_kmeans(self, points: Array, initial_centers: Array) -> kmeans.KMeansResult:
        """Run cuML's k-means if it is installed, and otherwise CuPy's; see `Backend.run_kmeans`."""
        cuml, tolerance = _import_cuml(), kmeans.compute_tolerance(points)

        def run_once(centers: Array) -> kmeans.KMeansResult:
            """Run from one set of `centers`. cuML's tolerance is absolute, and must be positive."""
            if cuml is None or not tolerance:
                return kmeans.run_lloyd_iterations(self.xp, points, centers, tolerance)
            options = {"n_init": 1, "max_iter": kmeans.MAX_ITERATIONS, "output_type": "cupy"}
            model = cuml.KMeans(n_clusters=len(centers), init=centers.copy(), tol=tolerance, **options)
            model = model.fit(points)
            labels = model.labels_.astype(np.int64)
            return kmeans.KMeansResult(labels, model.cluster_centers_, float(model.inertia_))

        center_sets = initial_centers.reshape(-1, *initial_centers.shape[-2:])
        return kmeans.select_best_result(map(run_once, center_sets))

    def _search_neighbors(self, points: Array, queries: Array, n_neighbors: int, n_candidates: int) -> Array:
        """Search with cuML in float32, and with CuPy in float64 wherever that may have missed a neighbor."""
        xp, cuml, batch_bytes = self.xp, _import_cuml(), self.get_batch_bytes()
        if cuml is None:
            return search_candidates(xp, points, queries, n_candidates, batch_bytes)
        model = cuml.NearestNeighbors(n_neighbors=n_candidates, algorithm="brute", output_type="cupy")
        distances, candidates = model.fit(points.astype(np.float32)).kneighbors(queries.astype(np.float32))
        distances = xp.sort(distances.astype(np.float64), axis=1)
        # The rounding error of a squared distance grows with the squared norms of its two points.
        max_norms = 2 * xp.linalg.norm(queries, axis=1) + distances[:, -1]
        error_bounds = (points.shape[1] + 4) * float(np.finfo(np.float32).eps) * max_norms**2
        is_certain = distances[:, -1] ** 2 - distances[:, n_neighbors - 1] ** 2 > 2 * error_bounds
        uncertain_rows = xp.flatnonzero(~is_certain)
        candidates[uncertain_rows] = search_candidates(
            xp, points, queries[uncertain_rows], n_candidates, batch_bytes
        )
        return candidates
