"""The choice of a backend by job size and device memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lsbh_gpu.backends import select_backend, selection
from lsbh_gpu.backends.costs import JobCost

SMALL_COST, MEDIUM_COST, LARGE_COST = JobCost(0.01, 0.1), JobCost(1.0, 0.2), JobCost(100.0, 1.0)


@pytest.fixture(autouse=True)
def _reset_cuda_startup(fake_gpu, monkeypatch):
    fake_gpu.emulate_warps = False
    monkeypatch.setattr(selection, "_forgone_seconds", 0.0)


def select_name(requested, cost, input_bytes=0, **options):
    return select_backend(requested, cost=cost, input_bytes=input_bytes, **options).backend.name


def test_select_backend_counts_startup_only_once():
    names = [select_name("auto", cost) for cost in (MEDIUM_COST, LARGE_COST, MEDIUM_COST, SMALL_COST)]
    assert names == ["numpy", "cuda", "cuda", "numpy"]


def test_select_backend_amortizes_startup_over_repeated_jobs():
    assert [select_name("auto", MEDIUM_COST) for _ in range(4)] == ["numpy", "numpy", "cuda", "cuda"]


def test_select_backend_counts_transfer_time():
    assert select_name("cuda", SMALL_COST) == "cuda"
    assert [select_name("auto", JobCost(0.02, 0.01), size) for size in (10**6, 10**8 * 5)] == [
        "cuda",
        "numpy",
    ]


def test_select_backend_keeps_device_input_unless_numpy_is_requested():
    names = [select_name(name, SMALL_COST, 2**40, is_on_device=True) for name in ("auto", "cuda", "numpy")]
    assert names == ["cuda", "cuda", "numpy"]


def test_select_backend_warns_and_falls_back_when_memory_is_short(fake_gpu):
    sizes = {"cost": LARGE_COST, "input_bytes": fake_gpu.free_bytes // 2}
    assert select_backend("auto", **sizes).max_block_bytes is None
    with pytest.warns(RuntimeWarning, match="Running on the CPU.*1,024 MiB are free"):
        assert select_backend("auto", **sizes, working_bytes=2**29).backend.name == "numpy"
    with pytest.warns(RuntimeWarning, match="row blocks on every pass"):
        backend, max_block_bytes = select_backend("cuda", **sizes, working_bytes=2**29)
    assert (backend.name, max_block_bytes) == ("cuda", fake_gpu.free_bytes // 3)


def test_select_backend_lets_workers_select_by_name():
    with ThreadPoolExecutor(1) as executor:
        backend = select_backend("auto", executor, cost=SMALL_COST, input_bytes=0).backend
    assert (backend.name, backend.requested_name, backend.executor) == ("numpy", "auto", executor)


def test_configure_cupy_cache_lets_cupy_import_with_unwritable_home(tmp_path):
    (home_path := tmp_path / "file").touch()
    script = "from lsbh_gpu.backends import installation; installation.configure_cupy_cache(); import cupy"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CUPY_")}
    subprocess.run([sys.executable, "-c", script], env=environment | {"HOME": str(home_path)}, check=True)
