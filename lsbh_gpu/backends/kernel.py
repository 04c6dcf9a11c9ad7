"""Kernels: Python functions that the CPU and CUDA targets compile from the same source."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

Function = Callable[..., Any]

# Fixed by NVIDIA hardware.
WARP_SIZE = 32
# A block of 256 threads fits in a multiprocessor's 65,536 registers at the maximum of 255 per thread.
BLOCK_SIZE = 8 * WARP_SIZE
# Butterfly shuffles require a power of two.
_GROUP_SIZES = (1, 2, 4, 8, 16, WARP_SIZE, BLOCK_SIZE)


@dataclass(frozen=True)
class Kernel:
    """A function ``body(task_index, worker_index, *arguments)`` that runs once for each task of a launch.

    The body may call undecorated functions of this package, `math` and the primitives in `thread_groups`.
    It allocates nothing, returns nothing, and writes only to its task's elements of the outputs and to
    ``scratch[worker_index]``.

    Attributes
    ----------
    body : callable
        The uncompiled Python function.
    threads_per_task : int
        Size of the thread group that runs each task on CUDA.
    reorder_sums : bool
        Whether the compiler may reassociate floating-point sums, which allows vectorization.
    max_registers : int or None
        Limit on the registers of each CUDA thread.
    """

    body: Function
    threads_per_task: int
    reorder_sums: bool
    max_registers: int | None = None


def kernel(
    *, threads_per_task: int, reorder_sums: bool = False, max_registers: int | None = None
) -> Callable[[Function], Kernel]:
    """Create a decorator that converts a function to a `Kernel`.

    Parameters
    ----------
    threads_per_task : {1, 2, 4, 8, 16, WARP_SIZE, BLOCK_SIZE}
        Size of the thread group that runs each task on CUDA: 1 for very many small tasks, a divisor of
        `WARP_SIZE` for thousands of tasks that have work for only that many threads, `WARP_SIZE` for hundreds
        of tasks or more, and `BLOCK_SIZE` for a few large tasks. On the CPU it is always 1.
    reorder_sums : bool, default=False
        Whether the compiler may reassociate floating-point sums and, on CUDA, use fused multiply-add.
    max_registers : int or None, default=None
        Limit on the registers of each CUDA thread, which raises occupancy. None lets the assembler choose.

    Returns
    -------
    callable
        The decorator.
    """
    if threads_per_task not in _GROUP_SIZES:
        raise ValueError(f"threads_per_task must be one of {_GROUP_SIZES}; got {threads_per_task!r}.")
    return lambda body: Kernel(body, threads_per_task, reorder_sums, max_registers)


@dataclass(frozen=True)
class Scratch:
    """A launch argument that the kernel receives as an uninitialized array of shape (n_workers, *shape).

    Attributes
    ----------
    shape : tuple of int
        Shape of each worker's slice.
    dtype : dtype
        Data type of the array.
    prefer_shared : bool, default=False
        On CUDA, allocate it in shared memory if ``threads_per_task > 1`` and all such arguments of the launch
        fit there together. Otherwise it is in global memory.
    """

    shape: tuple[int, ...]
    dtype: DTypeLike
    prefer_shared: bool = False

    @property
    def n_bytes(self) -> int:
        """Size of one worker's slice, in bytes."""
        return int(math.prod(self.shape)) * np.dtype(self.dtype).itemsize


def _find_callees(function: Function) -> dict[str, FunctionType]:
    """Find the Python functions that `function` refers to by a global name."""
    global_values = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    return {name: value for name, value in global_values.items() if isinstance(value, FunctionType)}


def _find_reachable_functions(function: Function) -> set[Function]:
    """Find `function` and its transitive callees."""
    return {function}.union(*map(_find_reachable_functions, _find_callees(function).values()))


def compute_cache_key(body: Function) -> str:
    """Compute a digest of every source file and global constant that a kernel's `body` depends on."""
    functions = _find_reachable_functions(body)
    source_paths = sorted({function.__code__.co_filename for function in functions})
    constants = sorted(
        f"{name}={value!r}"
        for function in functions
        for name in function.__code__.co_names
        if isinstance(value := function.__globals__.get(name), int | float | tuple)
    )
    sources = [Path(path).read_bytes() for path in source_paths]
    return hashlib.sha256(repr((constants, sources)).encode()).hexdigest()[:12]


def rebind_globals(function: Function, overrides: Mapping[str, Any]) -> FunctionType:
    """Copy `function`, with `overrides` replacing its global variables of the same names."""
    return FunctionType(function.__code__, {**function.__globals__, **overrides}, function.__name__)


def compile_call_graph(
    function: Function, compile_function: Callable[[Function], Any], compiled_functions: dict[Function, Any]
) -> Any:
    """Compile `function` and its transitive callees for one target.

    Parameters
    ----------
    function : callable
        Root of the call graph, which must have no cycle.
    compile_function : callable
        The target's JIT decorator.
    compiled_functions : dict
        Map from Python functions to their compiled versions. It initially holds the target's `thread_groups`
        primitives, and is updated in place.

    Returns
    -------
    callable
        The compiled version of `function`.
    """
    if function not in compiled_functions:
        compiled_callees = {
            name: compile_call_graph(callee, compile_function, compiled_functions)
            for name, callee in _find_callees(function).items()
        }
        compiled_functions[function] = compile_function(rebind_globals(function, compiled_callees))
    return compiled_functions[function]
