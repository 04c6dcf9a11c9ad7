"""Compilation and warp emulation of every kernel of the package, in every signature that is launched."""

import pkgutil
import re
import sys
from importlib import import_module

import numpy as np
import pytest

import lsbh_gpu
from lsbh_gpu.backends import BLOCK_SIZE, WARP_SIZE, Scratch, get_backend, kernel
from lsbh_gpu.backends.cuda import CudaBackend
from lsbh_gpu.backends.cuda_compiler import assemble_cubin, translate_kernel
from lsbh_gpu.backends.kernel import Kernel
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank, reduce_sum, sync_group
from tests.cuda.fake_gpu import RecordedLaunch, get_signature

# Each count exceeds the fake GPU's number of workers, so that workers claim further tasks.
MAX_TASKS_BY_GROUP_SIZE = {1: 600, 8: 70, WARP_SIZE: 24, BLOCK_SIZE: 3}


def find_all_kernels():
    modules = pkgutil.walk_packages(lsbh_gpu.__path__, "lsbh_gpu.")
    members = [
        vars(import_module(module.name)).values()
        for module in modules
        if not module.name.endswith("__main__")
    ]
    kernels = {member for values in members for member in values if isinstance(member, Kernel)}
    return {
        f"{k.body.__module__}.{k.body.__name__}-{k.threads_per_task}-{k.max_registers}": k for k in kernels
    }


KERNELS = find_all_kernels()
parametrize_kernels = pytest.mark.parametrize("name", sorted(KERNELS))


def assert_compiles_without_spills(kernel, signature, capability):
    program = translate_kernel(kernel, signature)
    cubin = assemble_cubin(program, capability)
    assert cubin.code.startswith(b"\x7fELF")
    assert f"entry function '{program.name}' for 'sm_{capability[0]}{capability[1]}'" in cubin.log
    assert set(re.findall(r"(\d+) bytes spill", cubin.log)) == {"0"}, f"registers spill:\n{cubin.log}"


def replay_launch(backend, kernel, launch):
    """Run the first tasks of a recorded launch, and return its array arguments on the host."""
    arguments = [
        backend.to_device(argument.copy()) if isinstance(argument, np.ndarray) else argument
        for argument in launch.arguments
    ]
    backend.launch(kernel, min(launch.n_tasks, MAX_TASKS_BY_GROUP_SIZE[kernel.threads_per_task]), *arguments)
    return [
        argument.get() if backend.name == "cuda" else argument
        for argument in arguments
        if isinstance(argument, backend.xp.ndarray)
    ]


def assert_matches_cpu(fake_gpu, kernel, launch):
    expected = replay_launch(get_backend("numpy"), kernel, launch)
    forward = replay_launch(CudaBackend(), kernel, launch)
    fake_gpu.reverse_order = True
    backward = replay_launch(CudaBackend(), kernel, launch)
    fake_gpu.reverse_order = False
    for cpu_array, forward_array, backward_array in zip(expected, forward, backward, strict=True):
        np.testing.assert_array_equal(forward_array, backward_array, "the lane order changes the result")
        if cpu_array.dtype.kind == "f":
            np.testing.assert_allclose(forward_array, cpu_array, rtol=1e-5, atol=1e-9)
        else:
            np.testing.assert_array_equal(forward_array, cpu_array)


@parametrize_kernels
def test_benchmark_stages_launch_every_kernel(recorded_launches, name):
    assert KERNELS[name] in recorded_launches, "add a stage that uses it to STAGES in bench/gpu.py"


@parametrize_kernels
@pytest.mark.parametrize("capability", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
def test_assemble_cubin_has_no_register_spills(recorded_launches, name, capability):
    for signature in recorded_launches[KERNELS[name]]:
        assert_compiles_without_spills(KERNELS[name], signature, capability)


@parametrize_kernels
def test_launch_on_emulated_warps_matches_cpu(recorded_launches, fake_gpu, name):
    for launches_by_pattern in recorded_launches[KERNELS[name]].values():
        for launch in launches_by_pattern.values():
            assert_matches_cpu(fake_gpu, KERNELS[name], launch)


def test_translate_kernel_does_not_require_or_leak_row_stack(recorded_launches):
    translate_kernel(
        *next((kernel, next(iter(signatures))) for kernel, signatures in recorded_launches.items())
    )
    assert hasattr(np, "row_stack") == (sys.version_info < (3, 12) or np.__version__ < "2.5")


def reverse_rows(task_index, worker_index, rows, first_scratch, second_scratch):
    size = rows.shape[1]
    for i in range(get_thread_rank(), size, get_group_size()):
        first_scratch[worker_index, i], second_scratch[worker_index, i] = i % 100, rows[task_index, i]
    sync_group()
    for i in range(get_thread_rank(), size, get_group_size()):
        rows[task_index, i] = second_scratch[worker_index, size - 1 - i] + first_scratch[worker_index, i]


@pytest.mark.parametrize(
    ("group_size", "row_length", "is_shared"),
    [(1, 5, False), (2, 5, True), (16, 51, True), (16, 999, False), (BLOCK_SIZE, 999, True)],
)
def test_launch_allocates_scratch_in_shared_memory_if_it_fits(fake_gpu, group_size, row_length, is_shared):
    backend, test_kernel = CudaBackend(), kernel(threads_per_task=group_size)(reverse_rows)
    host_rows = np.random.default_rng(0).standard_normal((35, row_length))
    rows = backend.to_device(host_rows)
    scratch = [Scratch((row_length,), dtype, prefer_shared=True) for dtype in (np.int8, np.float64)]
    backend.launch(test_kernel, len(rows), rows, *scratch)
    np.testing.assert_array_equal(rows.get(), host_rows[:, ::-1] + np.arange(row_length) % 100)
    assert get_signature(scratch, test_kernel)[-1] == ("shared float64" if is_shared else "float64", 2)


# Fault injection. Each of these kernels is correct on the CPU.


@kernel(threads_per_task=WARP_SIZE)
def omit_barrier(task_index, worker_index, values, scratch, out):
    for i in range(get_thread_rank(), values.size, get_group_size()):
        scratch[worker_index, i] = values[i]
    for i in range(get_thread_rank(), values.size, get_group_size()):
        out[task_index, i] = scratch[worker_index, values.size - 1 - i]


@kernel(threads_per_task=BLOCK_SIZE)
def omit_block_barrier(task_index, worker_index, values, scratch, out):
    if get_thread_rank() == get_group_size() - 1:
        scratch[worker_index, 0] = values[0]
    if get_thread_rank() == 0:
        out[task_index, 0] = scratch[worker_index, 0]


@kernel(threads_per_task=WARP_SIZE)
def omit_reduction(task_index, worker_index, values, scratch, out):
    total = 0.0
    for i in range(get_thread_rank(), values.size, get_group_size()):
        total += values[i]
    if get_thread_rank() == 0:
        out[task_index, 0] = total


@kernel(threads_per_task=WARP_SIZE)
def reduce_in_divergent_branch(task_index, worker_index, values, scratch, out):
    if get_thread_rank() == 0:
        out[task_index, 0] = reduce_sum(values[0])


@kernel(threads_per_task=WARP_SIZE)
def write_out_of_bounds(task_index, worker_index, values, scratch, out):
    scratch[worker_index, values.size - 1 + get_thread_rank()] = 0.0
    sync_group()


@kernel(threads_per_task=WARP_SIZE)
def call_unsupported_function(task_index, worker_index, values, scratch, out):
    out[task_index, 0] = np.dot(values, values)


@kernel(threads_per_task=1)
def exceed_register_limit(task_index, worker_index, values, scratch, out):
    row = values[task_index:]
    first_groups = (
        _load_16_values(row, 0),
        _load_16_values(row, 1),
        _load_16_values(row, 2),
        _load_16_values(row, 3),
        _load_16_values(row, 4),
    )
    second_groups = (
        _load_16_values(row, 5),
        _load_16_values(row, 6),
        _load_16_values(row, 7),
        _load_16_values(row, 8),
        _load_16_values(row, 9),
    )
    for i in range(out.shape[1]):
        out[task_index, i] = _evaluate_polynomial(first_groups, out[task_index, i]) + _evaluate_polynomial(
            second_groups, out[task_index, i]
        )


def _load_4_values(row, i):
    return row[4 * i], row[4 * i + 1], row[4 * i + 2], row[4 * i + 3]


def _load_16_values(row, i):
    return (
        _load_4_values(row, 4 * i)
        + _load_4_values(row, 4 * i + 1)
        + _load_4_values(row, 4 * i + 2)
        + _load_4_values(row, 4 * i + 3)
    )


def _evaluate_polynomial(groups, x):
    total = 0.0
    for coefficient in groups[0] + groups[1] + groups[2] + groups[3] + groups[4]:
        total = total * x + coefficient
    return total


FAULTY_KERNEL_LAUNCH = RecordedLaunch(3, [np.arange(1.0, 201.0), Scratch((200,), float), np.zeros((3, 200))])


@pytest.mark.parametrize(
    ("faulty_kernel", "expected_message"),
    [
        (omit_barrier, "order changes"),
        (omit_block_barrier, "order changes"),
        (omit_reduction, "Not equal"),
        (reduce_in_divergent_branch, "did not reach the same"),
        (write_out_of_bounds, "out of bounds"),
    ],
)
def test_assert_matches_cpu_detects_injected_fault(fake_gpu, faulty_kernel, expected_message):
    with pytest.raises(AssertionError, match=expected_message):
        assert_matches_cpu(fake_gpu, faulty_kernel, FAULTY_KERNEL_LAUNCH)


@pytest.mark.parametrize(
    ("faulty_kernel", "expected_message"),
    [(call_unsupported_function, "dot"), (exceed_register_limit, "registers spill")],
)
def test_assert_compiles_without_spills_detects_injected_fault(fake_gpu, faulty_kernel, expected_message):
    arguments = [
        CudaBackend().to_device(argument) if isinstance(argument, np.ndarray) else argument
        for argument in FAULTY_KERNEL_LAUNCH.arguments
    ]
    with pytest.raises(Exception, match=expected_message):
        assert_compiles_without_spills(faulty_kernel, get_signature(arguments), (9, 0))
