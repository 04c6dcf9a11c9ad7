"""Compilation of kernels for CUDA: numba-cuda to LLVM IR, then NVVM and nvJitLink to a cubin.

It needs no GPU. It uses private interfaces of numba-cuda; see the version range in pyproject.toml.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import nvjitlink
from llvmlite import ir
from numba import cuda
from numba.cuda import compiler, dispatcher, types
from numba.cuda.cudadrv import nvrtc, nvvm
from numba.cuda.extending import intrinsic
from numpy import int64

from lsbh_gpu.backends.cuda_signature import SHARED_ALIGNMENT, SHARED_PREFIX, Capability, Signature
from lsbh_gpu.backends.cuda_thread_groups import get_device_functions
from lsbh_gpu.backends.kernel import Kernel, compile_call_graph, rebind_globals
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, reduce_max

# The LLVM IR is the same for every GPU, but numba-cuda requires a compute capability to generate it.
_MIN_COMPUTE_CAPABILITY = (7, 5)

# The address space of shared memory in NVVM IR.
_SHARED_ADDRESS_SPACE = 3

# Each kernel has a copy of `_run_tasks` in which these names are bound.
_kernel_body: Any = None
_bind_shared_arrays: Any = None


def _run_tasks(
    n_tasks: int, n_workers: int, worker_stride: int, task_counter: Any, arguments: tuple[Any, ...]
) -> None:
    """Run tasks on persistent workers that start `worker_stride` threads apart.

    Task durations vary widely, so with more tasks than workers, every task is claimed from the atomic
    `task_counter`. A first task that was assigned statically would wait until its block became resident.
    """
    thread_index = int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x
    task_index = worker_index = thread_index // worker_stride
    if worker_index >= n_workers or thread_index % worker_stride >= get_group_size():
        return
    workers_per_block = int64(cuda.blockDim.x) // get_group_size()
    bound_arguments = _bind_shared_arrays(arguments, workers_per_block, workers_per_block * cuda.blockIdx.x)
    while True:
        if n_tasks > n_workers:
            # The reduction broadcasts the task index from rank 0.
            task_index = reduce_max(cuda.atomic.add(task_counter, 0, 1) if get_thread_rank() == 0 else 0)
        if task_index >= n_tasks:
            return
        _kernel_body(task_index, worker_index, *bound_arguments)
        task_index = n_tasks


def _create_shared_array_binder(argument_indices: list[int]) -> Any:
    """Create an intrinsic that points the arrays at `argument_indices` of a tuple to dynamic shared memory.

    The arrays are consecutive there, each with the slices of the block's workers only. Their data pointers
    are offset so that the worker index of the launch still selects the slice.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Emit the replacement of each data pointer."""
        arguments, workers_per_block, first_worker = values
        if not argument_indices:
            return arguments
        byte_type, create_constant = ir.IntType(8), ir.IntType(64)
        memory = ir.GlobalVariable(
            builder.module, ir.ArrayType(byte_type, 0), "dynamic_shared_memory", _SHARED_ADDRESS_SPACE
        )
        memory.linkage, memory.align = "external", SHARED_ALIGNMENT
        address = builder.addrspacecast(memory, byte_type.as_pointer())
        for index in argument_indices:
            create_array = context.make_array(signature.args[0][index])
            array = create_array(context, builder, builder.extract_value(arguments, index))
            worker_bytes = builder.extract_value(array.strides, 0)
            data = builder.gep(address, [builder.neg(builder.mul(first_worker, worker_bytes))])
            array.data = builder.bitcast(data, array.data.type)
            arguments = builder.insert_value(arguments, array._getvalue(), index)
            n_bytes = builder.add(
                builder.mul(workers_per_block, worker_bytes), create_constant(SHARED_ALIGNMENT - 1)
            )
            address = builder.gep(address, [builder.and_(n_bytes, create_constant(-SHARED_ALIGNMENT))])
        return arguments

    def bind_shared_arrays(_: Any, arguments: Any, workers_per_block: Any, first_worker: Any) -> Any:
        """Return the signature and the code generator."""
        return arguments(arguments, types.int64, types.int64), generate_code

    return intrinsic(bind_shared_arrays)


@contextmanager
def _override_attribute(module: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of `module`, which need not exist, inside a ``with`` block."""
    attributes = vars(module)
    original = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(original)


@contextmanager
def _patch_numba_cuda() -> Iterator[None]:
    """Prevent numba-cuda from calling the driver, and supply the `row_stack` that NumPy 2.5 removed."""
    device = SimpleNamespace(compute_capability=_MIN_COMPUTE_CAPABILITY)
    with (
        compiler.global_compiler_lock,
        _override_attribute(dispatcher, "get_current_device", lambda: device),
        _override_attribute(np, "row_stack", getattr(np, "row_stack", lambda tup: np.vstack(tup))),
    ):
        yield


class Program(NamedTuple):
    """The LLVM IR of a kernel for one signature.

    Attributes
    ----------
    name : str
        Symbol of the entry point.
    modules : tuple of str
        The LLVM modules, as text.
    threads_per_task : int
        Size of the thread group that runs each task.
    allow_fma : bool
        Whether ``a * b + c`` may be contracted to a fused multiply-add.
    max_registers : int or None
        Limit on the registers of each thread.
    """

    name: str
    modules: tuple[str, ...]
    threads_per_task: int
    allow_fma: bool
    max_registers: int | None


class Cubin(NamedTuple):
    """The machine code of a kernel for one compute capability.

    Attributes
    ----------
    code : bytes
        The cubin.
    log : str
        The assembler's report of register use and spills.
    """

    code: bytes
    log: str


def _get_numba_type(dtype_name: str, ndim: int) -> Any:
    """Return the numba type of one entry of a `Signature`."""
    if dtype_name in ("True", "False"):
        return types.BooleanLiteral(dtype_name == "True")
    scalar_type = getattr(types, dtype_name.removeprefix(SHARED_PREFIX).replace("bool", "boolean"))
    return types.Array(scalar_type, ndim, "C") if ndim else scalar_type


@cache
def translate_kernel(kernel: Kernel, signature: Signature) -> Program:
    """Translate a kernel to LLVM IR. `signature` starts with the first four parameters of `_run_tasks`."""
    numba_types = [_get_numba_type(*argument) for argument in signature]
    shared_indices = [i for i, (name, _) in enumerate(signature[4:]) if name.startswith(SHARED_PREFIX)]
    with _patch_numba_cuda():
        compile_function = cuda.jit(device=True)
        device_functions = get_device_functions(kernel.threads_per_task)
        bind_shared_arrays = _create_shared_array_binder(shared_indices)
        entry_point = rebind_globals(
            _run_tasks, {"_kernel_body": kernel.body, "_bind_shared_arrays": bind_shared_arrays}
        )
        entry_point = compile_call_graph(entry_point, compile_function, device_functions).py_func
        entry_point.__qualname__ = kernel.body.__name__
        argument_types = (*numba_types[:4], types.Tuple(numba_types[4:]))
        result = compiler.compile_cuda(entry_point, types.void, argument_types, cc=_MIN_COMPUTE_CAPABILITY)
        llvm_function = result.library.get_function(result.fndesc.llvm_func_name)
        compiler.kernel_fixup(llvm_function, False)
        modules = tuple(dict.fromkeys(result.library.llvm_strs))
    if kernel.threads_per_task > 1:
        # Unrolling group-stride loops doubles the register count, which lowers occupancy or causes spills.
        modules = tuple(re.sub(r"(?m)^define .*$", r"\g<0> optsize", module) for module in modules)
    # Without fused multiply-add, rounding matches the CPU's, so both backends break ties identically.
    return Program(
        llvm_function.name,
        modules,
        kernel.threads_per_task,
        allow_fma=kernel.reorder_sums,
        max_registers=kernel.max_registers,
    )


def assemble_cubin(program: Program, capability: Capability) -> Cubin:
    """Compile `program` to a cubin, which, unlike PTX, loads on a driver that is older than the compiler."""
    # Linking from PTX instead of LTO IR would generate relocatable code, which uses far more registers.
    architecture = nvrtc.get_arch_option(*capability)
    bitcode = nvvm.compile_ir(program.modules, arch=architecture, opt=3, fma=program.allow_fma, gen_lto=None)
    # cuda.core's Linker would be shorter, but its release 1.0 misspells -fma.
    options = ["-arch=sm_{}{}".format(*capability), "-lto", f"-fma={program.allow_fma:d}", "-Xptxas=-v"]
    if program.max_registers:
        options.append(f"-maxrregcount={program.max_registers}")
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, bitcode, len(bitcode), "kernel")
        nvjitlink.complete(linker)
        code = _read_linker_output(linker, "linked_cubin")
        return Cubin(code, _read_linker_output(linker, "info_log").decode())
    except nvjitlink.nvJitLinkError as error:
        raise RuntimeError(
            f"nvJitLink failed: {_read_linker_output(linker, 'error_log').decode()}"
        ) from error
    finally:
        nvjitlink.destroy(linker)


def _read_linker_output(linker: int, output_name: str) -> bytes:
    """Read the nvJitLink output "linked_cubin", "info_log" or "error_log"."""
    buffer = bytearray(getattr(nvjitlink, f"get_{output_name}_size")(linker))
    getattr(nvjitlink, f"get_{output_name}")(linker, buffer)
    return bytes(buffer)
