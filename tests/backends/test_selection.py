"""Backend selection, with a fake NVIDIA driver."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from lsbh_gpu.backends import costs, get_backend
from lsbh_gpu.backends.driver import DriverInfo, query_driver
from lsbh_gpu.cli.app import main


def test_get_backend_rejects_unknown_name():
    with pytest.raises(ValueError, match="'gpu'"):
        get_backend("gpu")


def test_query_driver_returns_version_and_devices(fake_driver):
    assert query_driver() == DriverInfo((12, 8), ["NVIDIA A100"] * 2, [(8, 0)] * 2)


def test_get_backend_without_gpu_is_silent_for_auto_and_raises_for_cuda(fake_driver, recwarn, capsys):
    fake_driver.status = 100
    assert get_backend("auto").name == "numpy"
    assert not recwarn
    with pytest.raises(RuntimeError, match="reports no GPU"):
        get_backend("cuda")
    assert (main(["doctor"]), main(["doctor", "--need-gpu"])) == (0, 1)
    assert "will run on the CPU" in capsys.readouterr().out


def test_get_backend_warns_when_driver_initialization_fails(fake_driver):
    fake_driver.status = 803
    with pytest.warns(RuntimeWarning, match="Running on the CPU.*error 803"):
        assert get_backend("auto").name == "numpy"
    assert main(["doctor"]) == 1


def test_select_backend_does_not_start_cuda_for_small_job():
    script = """
import sys
from lsbh_gpu.backends import costs, select_backend, selection
selection.query_driver = None
for cost in costs.estimate_fit_cost(22, 1500, 33_000), costs.estimate_prim_cost(200_000):
    assert select_backend("auto", cost=cost, input_bytes=10**6).backend.name == "numpy"
assert "cupy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("n_threads", [2, 16])
def test_estimate_cost_favors_gpu_only_for_large_parallel_jobs(monkeypatch, n_threads):
    monkeypatch.setattr(costs, "numba", SimpleNamespace(config=SimpleNamespace(NUMBA_NUM_THREADS=n_threads)))
    small_costs = (
        costs.estimate_prim_cost(200_000),
        costs.estimate_pass_cost(10**5),
        costs.estimate_sparse_pca_cost(200_000, is_elastic_net=True),
        costs.estimate_density_cost(100, 10),
    )
    large_costs = (
        costs.estimate_prim_cost(4500, 10**6),
        costs.estimate_fit_cost(10**6, 40, 4 * 10**7),
        costs.estimate_sparse_pca_cost(10**8),
        costs.estimate_density_cost(200, 10**5),
    )
    assert all(cost.cpu_seconds < cost.gpu_seconds for cost in small_costs)
    assert all(cost.cpu_seconds > cost.gpu_seconds for cost in large_costs)
