"""Compilation of kernels for the CPU with numba, cached on disk."""

from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core import event
from numba.extending import intrinsic

from lsbh_gpu import progress
from lsbh_gpu.backends import thread_groups
from lsbh_gpu.backends.kernel import Function, Kernel, compile_call_graph, compute_cache_key, rebind_globals

_kernel_body: Any = None  # Each kernel has a copy of `_run_tasks` in which this name is bound to its body.


def _run_tasks(start: int, stop: int, *arguments: Any) -> None:
    """Run the tasks in ``range(start, stop)``. Scratch memory is per thread, so the worker index is 0."""
    for task_index in range(start, stop):
        _kernel_body(task_index, numba.int64(0), *arguments)


@intrinsic
def _count_set_bits(_: Any, word: Any) -> Any:
    """Implement `count_set_bits` with LLVM's ctpop."""
    return numba.int64(numba.uint64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def _count_trailing_zeros(_: Any, word: Any) -> Any:
    """Implement `count_trailing_zeros` with LLVM's cttz."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Emit the instruction."""
        return builder.cttz(values[0], context.get_constant(numba.boolean, False))

    return numba.int64(numba.uint64), generate_code


@cache
def _get_compiled_functions(reorder_sums: bool) -> dict[Function, Any]:
    """Return the cache of compiled functions that all kernels with this `reorder_sums` use."""
    return {
        thread_groups.count_set_bits: _count_set_bits,
        thread_groups.count_trailing_zeros: _count_trailing_zeros,
    }


@cache
def log_compilation_notice() -> None:
    """Log that kernels are being compiled, once per process."""
    progress.log_message("Compiling kernels for this machine. Later runs skip this step.")


class _CompilationListener(event.Listener):
    """A numba event listener that detects misses of the disk cache."""

    def on_start(self, compile_event: Any) -> None:
        """Log the notice if the function being compiled is a kernel's entry point."""
        if compile_event.data["dispatcher"].py_func.__code__ is _run_tasks.__code__:
            log_compilation_notice()

    def on_end(self, compile_event: Any) -> None:
        """Ignore the end of a compilation."""


event.register("numba:compile", _CompilationListener())


@cache
def compile_for_cpu(kernel: Kernel) -> Any:
    """Return ``run_tasks(start, stop, *arguments)``, which runs those tasks of `kernel` without the GIL."""
    options = {
        "error_model": "numpy",
        "fastmath": {"reassoc", "nsz"} if kernel.reorder_sums else False,
        # Kernels allocate nothing, and reference counting of shared arrays would cause contention.
        "_nrt": False,
        "no_cfunc_wrapper": True,
    }
    compile_function = numba.njit(no_cpython_wrapper=True, **options)
    body = compile_call_graph(kernel.body, compile_function, _get_compiled_functions(kernel.reorder_sums))
    entry_point = rebind_globals(_run_tasks, {"_kernel_body": body})
    # numba invalidates its cache only when the entry point's file changes, but the name is part of the key.
    entry_point.__qualname__ = f"{kernel.body.__name__}_{compute_cache_key(kernel.body)}"
    dispatcher = numba.njit(nogil=True, **options)(entry_point)
    with suppress(RuntimeError):  # Without a writable cache directory, every process compiles.
        dispatcher.enable_caching()
    return dispatcher
