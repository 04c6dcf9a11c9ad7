"""An emulator that runs numba-cuda's LLVM IR on the CPU, with warps of 32 lanes.

Each lane is a stackful coroutine that runs to its next barrier or shuffle, and then yields to the next lane.
Between two synchronization points, a lane therefore sees all or none of another lane's writes, and a kernel
that omits a `sync_group` fails in one of the two lane orders. A thread group that is smaller than a warp
runs as a separate warp of that width, since it synchronizes with no other lane.
"""

import ctypes
import re
from functools import cache

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import int32, int64, uint32, void

from lsbh_gpu.backends import BLOCK_SIZE, WARP_SIZE
from tests.cuda.fake_cupy import Pointer

# Codes of the synchronization points. The code of a shuffle is its XOR distance, which is positive.
_DONE, _WARP_BARRIER, _BLOCK_BARRIER = -1, -2, -3
# 8 KiB holds glibc's ucontext_t on x86-64 and AArch64.
_CONTEXT_WORDS = 1024
# Kernels allocate nothing and do not recurse, so a small stack per lane suffices.
_STACK_BYTES = 2**18

_libc, _libm = ctypes.CDLL(None), ctypes.CDLL("libm.so.6")


def _load_libc_function(name, n_arguments):
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * n_arguments)((name, _libc))


_get_context, _make_context = _load_libc_function("getcontext", 1), _load_libc_function("makecontext", 3)
_swap_context = _load_libc_function("swapcontext", 2)

# Compiled code accesses these arrays by address.
_contexts = np.zeros((BLOCK_SIZE + 1, _CONTEXT_WORDS), np.int64)
_stacks = np.zeros((BLOCK_SIZE, _STACK_BYTES), np.uint8)
_parameters = np.zeros(4096 // 8, np.int64)
_state = np.zeros((4, WARP_SIZE), np.int64)
# Dynamic shared memory. The bytes beyond those that a launch requests are a guard region.
_shared_memory = np.zeros(64 * 2**10, np.uint8)
_POISON_VALUE = 0x7F
_CONTEXTS_ADDRESS = _contexts.ctypes.data
_STACKS_ADDRESS = _stacks.ctypes.data
_STATE_ADDRESS = _state.ctypes.data
# Indices of the scheduler's registers, which are the first row of `_state`.
_STEP, _LANE_MASK, _FIRST_THREAD, _BLOCK_INDEX, _BLOCK_DIM, _WIDTH, _HAS_INVALID_MASK = range(7)


@numba.extending.intrinsic
def _cast_to_pointer(_, address):
    def generate_code(context, builder, signature, values):
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(int64)(int64), generate_code


@numba.njit(inline="always")
def _get_state():
    """Return the scheduler's registers, and each lane's sync point, sent value and received value."""
    state = numba.carray(_cast_to_pointer(_STATE_ADDRESS), (4, WARP_SIZE))
    return state[0], state[1], state[2], state[3]


@numba.njit
def _get_context_address(first_thread, step):
    """Return the context of the lane that runs at this `step` of a warp. The scheduler follows the last."""
    is_scheduler = step == _get_state()[0][_WIDTH]
    return _CONTEXTS_ADDRESS + 8 * _CONTEXT_WORDS * (BLOCK_SIZE if is_scheduler else first_thread + step)


@numba.cfunc(int32(int32, int32, uint32))
def _yield_lane(sync_point, value, mask):
    """Suspend the current lane at `sync_point`, and return the value that a shuffle delivers to it."""
    registers, sync_points, sent, received = _get_state()
    first_thread, step = registers[_FIRST_THREAD], registers[_STEP]
    lane = step ^ registers[_LANE_MASK]
    if sync_point != _DONE and sync_point != _BLOCK_BARRIER:
        expected_mask = ((1 << registers[_WIDTH]) - 1) << first_thread % WARP_SIZE
        registers[_HAS_INVALID_MASK] |= mask != expected_mask or sync_point >= registers[_WIDTH]
    sync_points[lane], sent[lane], registers[_STEP] = sync_point, value, step + 1
    _swap_context(_get_context_address(first_thread, step), _get_context_address(first_thread, step + 1))
    return received[lane]


@numba.njit
def _run_warp(first_thread):
    """Run a warp until it exits or reaches a block barrier, and return the code of that sync point."""
    registers, sync_points, sent, received = _get_state()
    width = registers[_WIDTH]
    while True:
        registers[_FIRST_THREAD], registers[_STEP] = first_thread, 0
        _swap_context(_get_context_address(first_thread, width), _get_context_address(first_thread, 0))
        if sync_points[:width].min() != sync_points[:width].max():
            raise AssertionError("the lanes of a warp did not reach the same collective operation")
        if sync_points[0] == _DONE or sync_points[0] == _BLOCK_BARRIER:
            return sync_points[0]
        if sync_points[0] != _WARP_BARRIER:
            for lane in range(width):
                received[lane] = sent[lane ^ sync_points[0]]


@numba.njit(void(int64, int64, int64, int64))
def _run_grid(entry_address, n_blocks, block_size, reverse):
    """Run the blocks sequentially, each thread starting at `entry_address`."""
    registers, order = _get_state()[0], -1 if reverse else 1
    width = registers[_WIDTH]
    for block_index in np.arange(n_blocks)[::order]:
        registers[_LANE_MASK] = (width - 1) * reverse
        registers[_BLOCK_INDEX], registers[_BLOCK_DIM] = block_index, block_size
        for thread in range(block_size):
            _get_context(_get_context_address(thread, 0))
            fields = numba.carray(_cast_to_pointer(_get_context_address(thread, 0)), 5)
            fields[2], fields[4] = _STACKS_ADDRESS + thread * _STACK_BYTES, _STACK_BYTES  # glibc's uc_stack
            _make_context(_get_context_address(thread, 0), entry_address, 0)
        sync_points = [_BLOCK_BARRIER]
        while sync_points[0] == _BLOCK_BARRIER:
            sync_points = [
                _run_warp(first_thread) for first_thread in np.arange(0, block_size, width)[::order]
            ]
            if min(sync_points) != max(sync_points):
                raise AssertionError("the warps of a block did not reach the same collective operation")


def _emit_load(name, address, llvm_type="i64"):
    return f"%{name} = load {llvm_type}, ptr inttoptr (i64 {address} to ptr)\n"


def _emit_register_load(name, field):
    return _emit_load(name, _STATE_ADDRESS + 8 * field, "i32")


# The NVVM intrinsics. Only butterfly shuffles exist, because the backend uses no others.
_INTRINSICS_IR = f"""
declare i32 @emulated.wait(i32, i32, i32)
define void @gpu.bar.warp.sync(i32 %mask) {{
  call i32 @emulated.wait(i32 {_WARP_BARRIER}, i32 0, i32 %mask)
  ret void
}}
define void @gpu.barrier0() {{
  call i32 @emulated.wait(i32 {_BLOCK_BARRIER}, i32 0, i32 0)
  ret void
}}
define {{i32, i1}} @gpu.shfl.sync.i32(i32 %mask, i32 %mode, i32 %value, i32 %distance, i32 %clamp) {{
  %received = call i32 @emulated.wait(i32 %distance, i32 %value, i32 %mask)
  %pair = insertvalue {{i32, i1}} {{i32 0, i1 1}}, i32 %received, 0
  ret {{i32, i1}} %pair
}}
define i32 @gpu.read.ptx.sreg.tid.x() {{
  {_emit_register_load("step", _STEP)}
  {_emit_register_load("lane_mask", _LANE_MASK)}
  {_emit_register_load("first_thread", _FIRST_THREAD)}
  %lane = xor i32 %step, %lane_mask
  %thread = add i32 %first_thread, %lane
  ret i32 %thread
}}
define i32 @gpu.read.ptx.sreg.ctaid.x() {{ {_emit_register_load("block", _BLOCK_INDEX)} ret i32 %block }}
define i32 @gpu.read.ptx.sreg.ntid.x() {{ {_emit_register_load("size", _BLOCK_DIM)} ret i32 %size }}
define double @gpu.atomic.load.add.f64.p0f64(ptr %address, double %value) {{
  %old = atomicrmw fadd ptr %address, double %value monotonic
  ret double %old
}}
""" + "".join(
    f"define i32 @gpu.read.ptx.sreg.{register}.{axis}() {{ ret i32 {int(register == 'ntid')} }}\n"
    for register in ("tid", "ctaid", "ntid")
    for axis in "yz"
)
_LIBM_NAMES = {"isnand": "isnan", "isinfd": "isinf", "isfinited": "finite", "signbitd": "__signbit"}


def _parse_for_host(module):
    """Parse an NVVM module, with its intrinsics bound to the emulator and its libdevice calls to libm."""
    module = re.sub(r"(?m)^(target|!nvvm.annotations) .*$", "", module).replace('@"llvm.nvvm.', '@"gpu.')
    for name in re.findall(r'@"__nv_(\w+)"', module):
        function = getattr(_libm, _LIBM_NAMES.get(name, name))
        llvm.add_symbol(f"__nv_{name}", ctypes.cast(function, ctypes.c_void_p).value)
    return llvm.parse_assembly(module)


def _emit_entry_point(name, llvm_types):
    """Emit the LLVM function in which each lane starts, which calls the kernel with the launch parameters."""
    loads = "".join(
        _emit_load(f"p{i}", _parameters.ctypes.data + 8 * i, llvm_type)
        for i, llvm_type in enumerate(llvm_types)
    )
    arguments = ", ".join(f"{llvm_type} %p{i}" for i, llvm_type in enumerate(llvm_types))
    return f"""
    declare void @"{name}"({", ".join(llvm_types)})
    define void @start() {{
      {loads}
      call void @"{name}"({arguments})
      call i32 @emulated.wait(i32 {_DONE}, i32 0, i32 0)
      unreachable
    }}"""


@cache
def _compile_program(program):
    """Compile a `Program` for the host; return the execution engine and the LLVM parameter types."""
    llvm.add_symbol("emulated.wait", _yield_lane.address)
    llvm.add_symbol("dynamic_shared_memory", _shared_memory.ctypes.data)
    module, *others = map(_parse_for_host, program.modules)
    llvm_types = [str(argument.type) for argument in module.get_function(program.name).arguments]
    for other in (*others, llvm.parse_assembly(_INTRINSICS_IR + _emit_entry_point(program.name, llvm_types))):
        module.link_in(other)
    missing_intrinsics = [f.name for f in module.functions if f.is_declaration and f.name.startswith("gpu.")]
    assert not missing_intrinsics, f"the emulator lacks {missing_intrinsics}"
    machine = llvm.Target.from_default_triple().create_target_machine(opt=1, jit=True)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine, llvm_types


def _pack_parameter(llvm_type, parameter):
    """Encode a parameter as CuPy would, and assert that its type is the `llvm_type` that the kernel reads."""
    value = np.asarray(parameter.ptr if isinstance(parameter, Pointer) else parameter)
    actual_type = {"f8": "double", "f4": "float"}.get(value.dtype.str[1:], f"i{8 * value.itemsize}")
    is_address = llvm_type == "ptr" and (
        isinstance(parameter, Pointer) or (actual_type, parameter) == ("i64", 0)
    )
    assert is_address or actual_type == llvm_type, (
        f"expected a parameter of type {llvm_type}; got {parameter!r}"
    )
    return int.from_bytes(value.tobytes(), "little", signed=True)


def launch_program(program, grid_shape, block_shape, parameters, shared_bytes, *, reverse):
    """Launch a `Program` as CuPy would. `reverse` runs blocks, warps and lanes in descending order."""
    engine, llvm_types = _compile_program(program)
    assert block_shape[0] in range(WARP_SIZE, BLOCK_SIZE + 1, WARP_SIZE)
    _parameters[: len(llvm_types)] = [
        _pack_parameter(*pair) for pair in zip(llvm_types, parameters, strict=True)
    ]
    registers = _state[0]
    registers[_WIDTH] = program.threads_per_task if 1 < program.threads_per_task < WARP_SIZE else WARP_SIZE
    registers[_HAS_INVALID_MASK] = False
    _shared_memory.fill(_POISON_VALUE)
    _run_grid(engine.get_function_address("start"), *grid_shape, *block_shape, reverse)
    assert not registers[_HAS_INVALID_MASK], "a collective operation named lanes outside its thread group"
    assert np.all(_shared_memory[shared_bytes:] == _POISON_VALUE), "a kernel wrote out of bounds"
    for parameter in parameters:
        if isinstance(parameter, Pointer):
            parameter.check_guards()
