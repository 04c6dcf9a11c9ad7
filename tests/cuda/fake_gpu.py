"""A fake GPU under the real CUDA backend: `fake_cupy` for arrays, and `warp_emulator` for kernels.

As a pytest plugin (``-p tests.cuda.fake_gpu``), it runs any test as if this machine had a GPU.
"""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import cupyx.scipy.sparse
import numpy as np
import pytest

from lsbh_gpu.backends import cuda, cuda_compiler, selection
from lsbh_gpu.backends.cpu import NumpyBackend
from lsbh_gpu.backends.driver import DriverInfo
from tests.cuda import fake_cupy, fake_cupyx, metering, warp_emulator
from tests.cuda.fake_cupy import DeviceArray

# The device is so small that a few hundred tasks exceed the number of workers.
DEVICE_PROPERTIES = {
    "name": b"Emulated GPU",
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 1,
    "maxThreadsPerMultiProcessor": 512,
    "totalGlobalMem": 2**30,
}
H100_PROPERTIES = {
    **DEVICE_PROPERTIES,
    "multiProcessorCount": 132,
    "maxThreadsPerMultiProcessor": 2048,
    "totalGlobalMem": 80 * 10**9,
}


class RecordedLaunch(NamedTuple):
    """A kernel launch, with host copies of its arguments from before it ran."""

    n_tasks: int
    arguments: list


class FakeGpu:
    """The state of the fake GPU. A test may change the attributes at any time.

    Attributes
    ----------
    emulate_warps : bool
        Whether kernels run on emulated warps. Otherwise their CPU versions run, some hundred times faster.
    reverse_order : bool
        Whether emulated warps and lanes run in descending order.
    free_bytes : int
        Free device memory that the runtime reports.
    recorded_launches : dict
        The first launches that were not emulated, by kernel, signature and pattern of empty arguments.
    programs : dict
        The LLVM programs of the loaded cubins, by entry point name.
    """

    def __init__(self):
        self.emulate_warps = True
        self.reverse_order = False
        self.free_bytes = DEVICE_PROPERTIES["totalGlobalMem"]
        self.recorded_launches = {}
        self.programs = {}

    def create_module(self):
        """Create a fake `cupy.cuda.Module`."""

        def check_cubin(code):
            assert code.startswith(b"\x7fELF")

        def get_function(entry_name):
            program = self.programs[entry_name]
            return lambda *launch: warp_emulator.launch_program(program, *launch, reverse=self.reverse_order)

        return SimpleNamespace(load=check_cubin, get_function=get_function)

    def launch_on_cpu(self, kernel, n_tasks, arguments):
        """Record a launch, and run it on the CPU backend."""
        signature = get_signature(arguments, kernel)
        host_arguments = list(map(_unwrap_argument, arguments))
        if not metering.is_measuring():
            # An empty array can select another branch, so each pattern of empty arrays is recorded once.
            empty_pattern = tuple(np.size(argument) == 0 for argument in host_arguments)
            launches = self.recorded_launches.setdefault(kernel, {}).setdefault(signature, {})
            if empty_pattern not in launches:
                launches[empty_pattern] = RecordedLaunch(n_tasks, list(map(_copy_argument, host_arguments)))
        NumpyBackend().launch(kernel, n_tasks, *host_arguments)


def get_signature(arguments, kernel=None):
    """Return the signature that the backend compiles for a launch with these arguments."""
    has_shared_memory = kernel is not None and cuda._compute_shared_bytes(kernel, arguments) > 0
    prepared_arguments = [cuda._prepare_argument(argument, 1, has_shared_memory) for argument in arguments]
    return cuda._flatten_arguments([0, 0, 0, DeviceArray([0]), *prepared_arguments])[0]


def count_h100_blocks(backend, kernel, n_tasks, arguments):
    """Count the thread blocks that `CudaBackend.launch` would start on an H100."""
    n_workers, worker_stride = backend._compute_launch_config(kernel, n_tasks, arguments, H100_PROPERTIES)
    return -(-n_workers * worker_stride // max(worker_stride, cuda._MIN_BLOCK_SIZE))


def _unwrap_argument(argument):
    """Convert a device array to its host buffer, or to a scalar if it has 0 dimensions."""
    value = argument.host if isinstance(argument, DeviceArray) else argument
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value


def _copy_argument(argument):
    return argument.copy() if isinstance(argument, np.ndarray) else argument


def _clear_backend_caches():
    selection.get_cuda_error.cache_clear()
    cuda._load_kernel.cache_clear()
    cuda._upload_constant.cache_clear()
    cuda._import_cuml.cache_clear()
    cuda._get_array_namespace.cache_clear()
    cuda._get_device_properties.cache_clear()


@contextmanager
def patch_cuda_backend():
    """Make `get_backend` select a `FakeGpu` inside a ``with`` block, and yield that `FakeGpu`."""
    gpu, real_get_cubin, real_launch = FakeGpu(), cuda.get_cubin, cuda.CudaBackend.launch

    def get_cubin_and_record_program(kernel, signature, capability):
        entry_name, code = real_get_cubin(kernel, signature, capability)
        gpu.programs[entry_name] = cuda_compiler.translate_kernel(kernel, signature)
        return entry_name, code

    @metering.meter_calls
    def dispatch_launch(backend, kernel, n_tasks, *arguments):
        if not n_tasks:
            return
        count_blocks = partial(count_h100_blocks, backend, kernel, int(n_tasks), arguments)
        with metering.record_launch(kernel.body.__name__, count_blocks):
            if gpu.emulate_warps:
                real_launch(backend, kernel, n_tasks, *arguments)
            else:
                gpu.launch_on_cpu(kernel, n_tasks, arguments)

    runtime = SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceProperties=lambda device_id: DEVICE_PROPERTIES,
        memGetInfo=lambda: (gpu.free_bytes, DEVICE_PROPERTIES["totalGlobalMem"]),
    )
    with pytest.MonkeyPatch.context() as patch:
        cupy_cuda = SimpleNamespace(runtime=runtime, Module=gpu.create_module)
        patch.setattr(fake_cupy.module, "cuda", cupy_cuda, raising=False)
        patch.setattr(cuda, "cupy", fake_cupy.module)
        patch.setattr(cupyx.scipy, "sparse", fake_cupyx.sparse)
        patch.setattr(cupyx.scipy, "special", fake_cupyx.special)
        patch.setattr(cuda, "get_cubin", get_cubin_and_record_program)
        patch.setattr(cuda, "find_spec", lambda name: None)
        patch.setattr(cuda.CudaBackend, "launch", dispatch_launch)
        patch.setattr(selection, "query_driver", lambda: DriverInfo((13, 0), ["Emulated GPU"], [(9, 0)]))
        _clear_backend_caches()
        try:
            yield gpu
        finally:
            _clear_backend_caches()


@pytest.fixture(scope="session", autouse=True)
def _use_fake_gpu():
    with patch_cuda_backend() as gpu:
        gpu.emulate_warps = False
        yield
