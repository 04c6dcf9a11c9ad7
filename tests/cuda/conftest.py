import pytest

from bench.gpu import STAGES
from lsbh_gpu.backends import get_backend
from tests.cuda.fake_gpu import patch_cuda_backend


@pytest.fixture(scope="session", autouse=True)
def _use_empty_cubin_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def fake_gpu():
    with patch_cuda_backend() as gpu:
        yield gpu


@pytest.fixture
def cuda_backend(fake_gpu):
    """Return the CUDA backend with kernels that run on the CPU backend, which is faster than emulation."""
    fake_gpu.emulate_warps = False
    return get_backend("cuda")


@pytest.fixture(scope="session")
def recorded_launches():
    """Record the kernel launches of the GPU benchmark's stages; see `FakeGpu.recorded_launches`."""
    with patch_cuda_backend() as gpu:
        gpu.emulate_warps = False
        for run_stage in STAGES.values():
            run_stage(get_backend("cuda"), False, 2)
    return gpu.recorded_launches
