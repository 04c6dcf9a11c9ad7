"""GPU selection, launch configuration and the cubin cache."""

import pickle
import sys

import cupy
import cupyx
import numpy as np
import pytest

from lsbh_gpu.backends import (
    WARP_SIZE,
    Scratch,
    cubins,
    cuda,
    cuda_compiler,
    get_backend,
    kernel,
    map_batches,
    selection,
)
from lsbh_gpu.backends.driver import DriverInfo
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank
from lsbh_gpu.cli.app import main
from tests.cuda import fake_cupy
from tests.cuda.fake_gpu import get_signature

H100_PROPERTIES = {"multiProcessorCount": 132, "maxThreadsPerMultiProcessor": 2048}


@kernel(threads_per_task=WARP_SIZE)
def scale_rows(task_index, worker_index, rows, factor):
    for i in range(get_thread_rank(), rows.shape[1], get_group_size()):
        rows[task_index, i] *= factor


@kernel(threads_per_task=1)
def count_runs(task_index, worker_index, run_counts):
    run_counts[task_index] += 1


def test_get_backend_auto_selects_usable_gpu(fake_gpu, capsys):
    assert pickle.loads(pickle.dumps(get_backend("auto"))).describe() == "Emulated GPU (1 GiB)"
    assert main(["doctor", "--need-gpu"]) == 0
    assert "will run on the GPU" in capsys.readouterr().out


def patch_incorrect_sort(monkeypatch):
    monkeypatch.setattr(fake_cupy.module, "sort", lambda values, axis: values)


def patch_no_op_kernels(monkeypatch):
    monkeypatch.setattr(cuda, "_load_kernel", lambda *_: lambda *_: None)


def patch_missing_cupy(monkeypatch):
    monkeypatch.delitem(sys.modules, "lsbh_gpu.backends.cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)


def patch_old_driver_version(monkeypatch):
    patch_missing_cupy(monkeypatch)
    monkeypatch.setattr(selection, "query_driver", lambda: DriverInfo((11, 8), ["Emulated GPU"], [(9, 0)]))


@pytest.mark.parametrize(
    ("inject_fault", "reason"),
    [
        (patch_incorrect_sort, "self-test of sort and sum differs"),
        (patch_no_op_kernels, "self-test of kernels differs"),
        (patch_missing_cupy, r'cupy.*pip install "\.\[cuda13\]"'),
        (patch_old_driver_version, "Update the NVIDIA driver"),
    ],
)
def test_get_backend_reports_and_rejects_unusable_gpu(fake_gpu, inject_fault, reason):
    with pytest.MonkeyPatch.context() as patch:
        inject_fault(patch)
        with pytest.warns(RuntimeWarning, match=f"Running on the CPU. The Emulated GPU.*{reason}"):
            assert get_backend("auto").name == "numpy"
        with pytest.raises(RuntimeError, match=reason):
            get_backend("cuda")
        assert main(["doctor"]) == 1


@pytest.mark.parametrize("n_tasks", [0, 1, 2, 17, 511, 512, 513, 1100])
def test_launch_runs_each_task_once(fake_gpu, n_tasks):
    backend = cuda.CudaBackend()
    run_counts, rows = backend.xp.zeros(n_tasks + 1, np.int64), backend.xp.ones((n_tasks + 1, 40))
    backend.launch(count_runs, n_tasks, run_counts)
    backend.launch(scale_rows, n_tasks, rows, 2.0)
    assert run_counts.tolist() == [1] * n_tasks + [0]
    assert rows.sum(axis=1).tolist() == [80] * n_tasks + [40]


def test_launch_accepts_views_and_device_scalars_and_rejects_host_arrays(fake_gpu):
    backend = cuda.CudaBackend()
    rows = backend.to_device(np.arange(6.0).reshape(2, 3))
    backend.launch(scale_rows, 2, rows.T, rows.max())
    assert rows.tolist() == [[0, 5, 2], [15, 20, 5]]
    with pytest.raises(TypeError, match="device arrays"):
        backend.launch(scale_rows, 2, np.ones((2, 3)), 2.0)


@pytest.mark.parametrize("n_tasks", [100, 5000, 10**5, 10**7])
@pytest.mark.parametrize("test_kernel", [scale_rows, count_runs])
def test_compute_launch_config_occupies_h100(fake_gpu, test_kernel, n_tasks):
    n_workers, worker_stride = cuda.CudaBackend()._compute_launch_config(
        test_kernel, n_tasks, (), H100_PROPERTIES
    )
    assert min(n_tasks, 8 * 132) <= n_workers * worker_stride / 32 <= 64 * 132


def test_get_batch_bytes_limits_scratch_and_batches_to_free_memory(fake_gpu):
    backend, batch_sizes = cuda.CudaBackend(), []
    fake_gpu.free_bytes = 300 * 2**20
    assert (
        backend._compute_launch_config(scale_rows, 10**6, (Scratch((2**20,), np.uint8),), H100_PROPERTIES)[0]
        == 100
    )

    def copy_batch(backend, batch):
        batch_sizes.append(len(batch))
        if len(batch) > 30:
            raise cupy.cuda.memory.OutOfMemoryError(1, 1)
        return (backend.to_device(np.array(batch)),)

    (items,) = map_batches(backend, copy_batch, range(110), item_bytes=2**20, label="")
    assert items.tolist() == list(range(110))
    assert batch_sizes == [100, 50, 25, 25, 25, 25, 10]


def test_get_array_namespace_raises_cusolver_errors(fake_gpu, monkeypatch):
    monkeypatch.setattr(fake_cupy.module.linalg, "cholesky", cupyx.geterr)
    assert cuda.CudaBackend().xp.linalg.cholesky()["linalg"] == "raise"
    assert cupyx.geterr()["linalg"] == "ignore"


def test_cuda_backend_uses_existing_cupy_interfaces():
    cuda._get_array_namespace.cache_clear()
    xp = cuda.CudaBackend().xp
    assert (xp.sort, xp.linalg.eigh.__wrapped__) == (cupy.sort, cupy.linalg.eigh)
    assert {"load", "get_function"} <= set(dir(cupy.cuda.Module))
    assert {"getDevice", "getDeviceProperties", "memGetInfo"} <= set(dir(cupy.cuda.runtime))
    assert callable(cupy.get_default_memory_pool().free_bytes)


def test_get_cubin_caches_and_tolerates_corrupt_or_unwritable_cache(fake_gpu, monkeypatch, tmp_path):
    assemble_calls, assemble_cubin = [], cuda_compiler.assemble_cubin
    monkeypatch.setattr(
        cuda_compiler,
        "assemble_cubin",
        lambda *arguments: assemble_calls.append(arguments) or assemble_cubin(*arguments),
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    arguments = count_runs, get_signature([fake_cupy.module.zeros(1, np.int64)]), (9, 0)
    first_cubin = cubins.get_cubin(*arguments)
    assert (cubins.get_cubin(*arguments), len(assemble_calls)) == (first_cubin, 1)
    (cache_path,) = tmp_path.glob("lsbh_gpu/*")
    cache_path.write_bytes(cache_path.read_bytes()[:-100])
    assert (cubins.get_cubin(*arguments), len(assemble_calls)) == (first_cubin, 2)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_path))
    assert (cubins.get_cubin(*arguments), len(assemble_calls)) == (first_cubin, 3)
    assert cubins.get_cubin(*arguments[:2], (8, 0)) != first_cubin
