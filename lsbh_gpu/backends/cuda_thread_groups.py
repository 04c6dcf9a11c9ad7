"""CUDA implementations of the `thread_groups` primitives, for every size of thread group."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import types
from numba.cuda.extending import intrinsic, overload
from numpy import int64, uint32, uint64

from lsbh_gpu.backends import thread_groups
from lsbh_gpu.backends.kernel import WARP_SIZE, Function

_compile_device_function = cuda.jit(device=True)


@_compile_device_function
def _count_set_bits(word: Any) -> Any:
    """Implement `count_set_bits`."""
    return int64(cuda.popc(word))


@_compile_device_function
def _count_trailing_zeros(word: Any) -> Any:
    """Implement `count_trailing_zeros`."""
    return int64(cuda.popc(~word & (word - uint64(1))))


@_compile_device_function
def _add_atomic(array: Any, index: int, value: Any) -> None:
    """Implement `add_atomic`."""
    cuda.atomic.add(array, int64(index), value)


@intrinsic
def _xor_half_word_atomic(_: Any, array: Any, index: Any, mask: Any) -> Any:
    """Compute ``array.view(uint32)[index] ^= mask`` atomically."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Emit the instruction."""
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.gep(builder.bitcast(data, ir.IntType(32).as_pointer()), [values[1]])
        return builder.atomic_rmw("xor", address, values[2], "monotonic")

    return types.uint32(array, types.uint64, types.uint32), generate_code


@_compile_device_function
def _flip_bit_atomic(bitset: Any, position: int) -> None:
    """Implement `flip_bit_atomic` on 32 bits. A 64-bit atomic in shared memory is a compare-and-swap loop."""
    bit_index = uint64(position)
    _xor_half_word_atomic(bitset, bit_index >> uint64(5), uint32(uint64(1) << (bit_index & uint64(31))))


def _gather_warp_values(value: Any) -> Any:
    """Gather the `value` of each warp of the block in shared memory, which is valid until the next call."""


@overload(_gather_warp_values, target="cuda", inline="always")
def _overload_gather_warp_values(value):  # type: ignore[no-untyped-def]
    """Return the implementation of `_gather_warp_values` for the numba type `value`."""
    value_type = value

    def gather_values(value):  # type: ignore[no-untyped-def]
        """Store the value of each warp's first lane between two block barriers."""
        warp_values = cuda.shared.array(WARP_SIZE, value_type)
        cuda.syncthreads()
        if cuda.threadIdx.x % WARP_SIZE == 0:
            warp_values[cuda.threadIdx.x // WARP_SIZE] = value
        cuda.syncthreads()
        return warp_values

    return gather_values


def _create_lane_mask_getter(n_lanes: int) -> Any:
    """Create a device function that returns the mask of the `n_lanes` aligned lanes around its caller."""
    first_mask, lane_offset_bits = (1 << n_lanes) - 1, WARP_SIZE - n_lanes
    return _compile_device_function(lambda: uint32(first_mask << (cuda.threadIdx.x & lane_offset_bits)))


def _create_reduction(operator: Function, group_size: int) -> Function:
    """Create an all-reduce. `operator` must be commutative, so that all threads get identical bits."""
    n_lanes, n_warps = min(group_size, WARP_SIZE), group_size // WARP_SIZE
    get_lane_mask, n_rounds = _create_lane_mask_getter(n_lanes), n_lanes.bit_length() - 1
    combine_values = _compile_device_function(operator)

    def reduce_group(value: Any) -> Any:
        """Reduce with butterfly shuffles within each warp, and then sequentially over the warps."""
        cuda.syncwarp(get_lane_mask())  # A shuffle alone is not a memory fence.
        for bit in range(n_rounds):
            value = combine_values(value, cuda.shfl_xor_sync(get_lane_mask(), value, 1 << bit))
        if n_warps > 1:
            warp_values = _gather_warp_values(value)
            value = warp_values[0]
            for warp_index in range(1, n_warps):
                value = combine_values(value, warp_values[warp_index])
        return value

    return reduce_group


def _create_scan(group_size: int) -> Function:
    """Create an exclusive prefix sum over `group_size` threads."""
    n_lanes, n_warps = min(group_size, WARP_SIZE), group_size // WARP_SIZE
    get_lane_mask, n_rounds = _create_lane_mask_getter(n_lanes), n_lanes.bit_length() - 1

    def scan_group(value: Any) -> Any:
        """Scan with butterfly shuffles within each warp, and add the totals of the preceding warps."""
        cuda.syncwarp(get_lane_mask())
        prefix_sum, total = int64(0), int64(value)
        for bit in range(n_rounds):
            partner_total = cuda.shfl_xor_sync(get_lane_mask(), total, 1 << bit)
            prefix_sum += partner_total * (cuda.threadIdx.x >> bit & 1)
            total += partner_total
        if n_warps > 1:
            warp_totals = _gather_warp_values(total)
            for warp_index in range(cuda.threadIdx.x // WARP_SIZE):
                prefix_sum += warp_totals[warp_index]
        return prefix_sum

    return scan_group


def _create_group_primitives(group_size: int) -> dict[Function, Function]:
    """Map each group primitive to its implementation for `group_size` threads, which is at least 2."""
    get_lane_mask = _create_lane_mask_getter(min(group_size, WARP_SIZE))

    def sync_group() -> None:
        """Wait at a block barrier, or at a warp barrier if the group is within one warp."""
        if group_size > WARP_SIZE:
            cuda.syncthreads()
        else:
            cuda.syncwarp(get_lane_mask())

    primitives: dict[Function, Function] = {
        thread_groups.get_thread_rank: lambda: int64(cuda.threadIdx.x & (group_size - 1)),
        thread_groups.get_group_size: lambda: int64(group_size),
        thread_groups.sync_group: sync_group,
        thread_groups.reduce_sum: _create_reduction(lambda a, b: a + b, group_size),
        thread_groups.reduce_min: _create_reduction(lambda a, b: min(a, b), group_size),
        thread_groups.reduce_max: _create_reduction(lambda a, b: max(a, b), group_size),
        thread_groups.scan_exclusive_sum: _create_scan(group_size),
    }
    if group_size > WARP_SIZE:
        primitives |= {
            thread_groups.get_tile_size: lambda: int64(WARP_SIZE),
            thread_groups.get_tile_rank: lambda: int64(cuda.threadIdx.x & (WARP_SIZE - 1)),
            thread_groups.reduce_tile_sum: _create_reduction(lambda a, b: a + b, WARP_SIZE),
            thread_groups.scan_tile_exclusive_sum: _create_scan(WARP_SIZE),
        }
    return primitives


@cache
def get_device_functions(group_size: int) -> dict[Function, Any]:
    """Return the `compile_call_graph` cache for `group_size`, initialized with the CUDA primitives."""
    functions: dict[Function, Any] = {
        thread_groups.count_set_bits: _count_set_bits,
        thread_groups.count_trailing_zeros: _count_trailing_zeros,
    }
    if group_size > 1:
        functions[thread_groups.add_atomic] = _add_atomic
        functions[thread_groups.flip_bit_atomic] = _flip_bit_atomic
        for primitive, implementation in _create_group_primitives(group_size).items():
            functions[primitive] = _compile_device_function(implementation)
    return functions
