"""The interface that every backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lsbh_gpu.backends.executors import describe_executor
from lsbh_gpu.backends.kernel import Kernel
from lsbh_gpu.backends.kmeans import KMeansResult
from lsbh_gpu.backends.neighbors import N_EXTRA_CANDIDATES, Neighbors, rank_candidates

Array: TypeAlias = Any
"""An array on a backend's device: a NumPy or CuPy array."""

HostArray: TypeAlias = NDArray[Any]
"""A NumPy array in host memory."""

_CUDA_ARRAY_PROTOCOL = "__cuda_array_interface__"


class Backend(ABC):
    """An array namespace with its memory transfers, kernel compiler, k-means and neighbor search.

    Parameters
    ----------
    executor : distributed.Client, concurrent.futures.Executor or None, default=None
        Executor that runs the batches of `map_batches`. None runs them in this process.
    requested_name : {"auto", "numpy", "cuda"} or None, default=None
        Name passed to `get_backend`, with which each worker of `executor` selects its backend.
        None means `name`.

    Attributes
    ----------
    name : {"numpy", "cuda"}
        Name of the backend.
    xp : module
        The array namespace: NumPy or CuPy.
    """

    name: str
    xp: Any

    def __init__(self, executor: Any = None, requested_name: str | None = None) -> None:
        self.executor = executor
        self.requested_name = requested_name or self.name

    @property
    @abstractmethod
    def special(self) -> Any:
        """The special functions for device arrays: `scipy.special` or `cupyx.scipy.special`."""

    def describe(self) -> str:
        """Describe the hardware and the executor for logs and reports.

        Returns
        -------
        str
            One line, such as "CPU (8 threads)".
        """
        if self.executor is None:
            return self._describe_hardware()
        return f"{self._describe_hardware()}, with resamples on {describe_executor(self.executor)}"

    @abstractmethod
    def _describe_hardware(self) -> str:
        """Describe the device and its size."""

    @abstractmethod
    def to_device(self, array: Any, dtype: DTypeLike | None = None) -> Array:
        """Convert an array to a C-contiguous device array, copying only if necessary.

        Parameters
        ----------
        array : array-like
            Values in host or GPU memory.
        dtype : dtype or None, default=None
            Data type of the result. None preserves that of `array`.

        Returns
        -------
        Array
            Device array with the shape of `array` and at least one dimension.
        """

    def load_constant(self, build_table: Callable[..., HostArray], *arguments: int) -> Array:
        """Return a constant table on the device. A process uploads it to each GPU only once.

        Parameters
        ----------
        build_table : callable
            A module-level function whose result depends only on `arguments`.
        *arguments : int

        Returns
        -------
        Array
            It must not be modified.
        """
        return self.to_device(build_table(*arguments))

    @abstractmethod
    def launch(self, kernel: Kernel, n_tasks: int, *arguments: Any) -> None:
        """Run ``kernel.body(task_index, worker_index, *arguments)`` once for each task.

        Parameters
        ----------
        kernel : Kernel
            The kernel, which is compiled on first use for the types of `arguments`.
        n_tasks : int
            Number of tasks; ``task_index`` takes the values in ``range(n_tasks)``.
        *arguments : Array, scalar or Scratch
            C-contiguous device arrays, Python scalars and scratch memory requests.
        """

    @abstractmethod
    def get_batch_bytes(self) -> int:
        """Return the memory budget of one batch, in bytes."""

    @abstractmethod
    def get_free_bytes(self) -> int:
        """Return the device memory that can still be allocated, in bytes."""

    @abstractmethod
    def run_kmeans(self, points: Array, initial_centers: Array) -> KMeansResult:
        """Run Lloyd's k-means algorithm with scikit-learn, cuML or CuPy.

        Parameters
        ----------
        points : float64 device array of shape (n_points, n_dimensions)
            Finite points near the origin, such as centered ones.
        initial_centers : float64 device array of shape ([n_initializations,] n_clusters, n_dimensions)
            One set of centers or several, such as those from `kmeans.draw_initial_centers`.

        Returns
        -------
        KMeansResult
            The run with the minimum inertia. Its clusters are in the order of their initial centers.
        """

    def find_nearest_neighbors(self, points: Array, queries: Array, n_neighbors: int) -> Neighbors:
        """Find the exact nearest neighbors in Euclidean distance, with scikit-learn, cuML or CuPy.

        Parameters
        ----------
        points : device array of shape (n_points, n_dimensions)
        queries : device array of shape (n_queries, n_dimensions)
            A query that is also a point is its own neighbor.
        n_neighbors : int
            From 1 to `n_points`.

        Returns
        -------
        Neighbors
            Ties go to the lower index, unless more than `N_EXTRA_CANDIDATES` points tie for the last rank.
        """
        if not 1 <= n_neighbors <= len(points):
            raise ValueError(f"n_neighbors must be from 1 to n_points={len(points)}; got {n_neighbors}.")
        xp, n_candidates = self.xp, min(n_neighbors + N_EXTRA_CANDIDATES, len(points))
        points, queries = self.to_device(points, np.float64), self.to_device(queries, np.float64)
        candidates = xp.empty((0, n_candidates), np.int64)
        if len(queries):
            # The searches expand the squared distance, which loses precision far from the origin.
            center = points.mean(axis=0)
            candidates = self._search_neighbors(points - center, queries - center, n_neighbors, n_candidates)
        return rank_candidates(xp, points, queries, candidates, n_neighbors)

    @abstractmethod
    def _search_neighbors(self, points: Array, queries: Array, n_neighbors: int, n_candidates: int) -> Array:
        """Find indices (n_queries, n_candidates) that include each query's `n_neighbors` nearest points."""


def is_device_array(X: Any) -> bool:
    """Return whether `X` is a CuPy array or a `cupyx.scipy.sparse` matrix, without importing CuPy.

    Parameters
    ----------
    X : object

    Returns
    -------
    bool
    """
    return hasattr(X.data if hasattr(type(X), "tocsr") and hasattr(X, "data") else X, _CUDA_ARRAY_PROTOCOL)


def to_host(array: Any) -> Any:
    """Copy a CuPy array or sparse matrix to host memory.

    Parameters
    ----------
    array : object
        A CuPy array, a `cupyx.scipy.sparse` matrix or any other object.

    Returns
    -------
    object
        A NumPy array or SciPy matrix of the same shape if `array` is on the device; otherwise `array` itself.
    """
    return array.get() if is_device_array(array) else array


def copy_to_host(*arrays: Any) -> tuple[Any, ...]:
    """Copy several dense arrays to host memory in one transfer, and so with one synchronization.

    Parameters
    ----------
    *arrays : object
        CuPy arrays of any shapes and dtypes. Other objects are returned unchanged.

    Returns
    -------
    tuple
        The result of `to_host` for each argument. The copies are views of one buffer.
    """
    results = list(arrays)
    # Descending item sizes keep every array aligned in the buffer.
    indices = sorted(
        (index for index, array in enumerate(arrays) if is_device_array(array)),
        key=lambda index: -arrays[index].itemsize,
    )
    if len(indices) < 2:
        return tuple(map(to_host, arrays))
    contiguous_arrays = (arrays[i] if arrays[i].flags.c_contiguous else arrays[i].copy() for i in indices)
    # NumPy dispatches `concatenate` to CuPy.
    buffer = np.concatenate([array.reshape(-1).view(np.uint8) for array in contiguous_arrays])
    host_buffer, offset = to_host(buffer), 0
    for index in indices:
        array = arrays[index]
        results[index] = host_buffer[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)
        offset += array.nbytes
    return tuple(results)
