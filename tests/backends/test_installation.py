"""The advice of `lsbh doctor`, with a fake driver, fake package metadata and a fake self-test."""

import os
import re
import sys
import tomllib
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from types import SimpleNamespace

import pytest

from lsbh_gpu.backends import installation, selection
from lsbh_gpu.backends.cpu import NumpyBackend
from lsbh_gpu.cli import main

PYPROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
CUPY_12, CUPY_13 = {"cupy-cuda12x": "14.2.0"}, {"cupy-cuda13x": "14.2.0"}


@pytest.fixture
def run_doctor(fake_driver, monkeypatch, capsys, tmp_path):
    """Return a function that runs the command on a described machine, and returns its status and output."""
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "lsbh_gpu.backends.cuda", SimpleNamespace(CudaBackend=NumpyBackend))
    monkeypatch.setattr("lsbh_gpu.backends.self_test.run_self_test", lambda backend: None)

    def run_command(version, capability, packages, error=None, system="Linux", python=(3, 12), glibc="2.35"):
        def get_version(package):
            if package not in packages:
                raise PackageNotFoundError(package)
            return packages[package]

        def run_self_test(backend):
            if error:
                raise error

        fake_driver.version, fake_driver.capability = version, capability
        monkeypatch.setattr(installation, "version", get_version)
        monkeypatch.setattr(installation, "sys", SimpleNamespace(version_info=python))
        platform = SimpleNamespace(system=lambda: system, libc_ver=lambda: ("glibc", glibc))
        monkeypatch.setattr(installation, "platform", platform)
        monkeypatch.setattr(selection, "run_self_test", run_self_test)
        status, output = main(["doctor"]), capsys.readouterr().out
        assert set(re.findall(r'"\.\[(\w+)\]"', output)) <= set(PYPROJECT["project"]["optional-dependencies"])
        return status, {line[:10].strip(): line[10:] for line in output.splitlines()}

    return run_command


@pytest.mark.parametrize(
    ("version", "capability", "packages", "expected"),
    [
        (13000, (9, 0), {}, r'run: pip install "\.\[cuda13\]"'),
        (14000, (7, 5), {}, r'run: pip install "\.\[cuda13\]"'),
        (12080, (9, 0), {}, r'run: pip install "\.\[cuda12\]"'),
        (13000, (7, 0), {}, r'run: pip install "\.\[cuda12\]"'),
        (13000, (7, 0), CUPY_13, r"capability 7\.5; got 7\.0.*new virtual environment.*cuda12"),
        (12080, (9, 0), CUPY_13, r"driver for CUDA 13; got 12\.8.*new virtual environment.*cuda12"),
        (13000, (9, 0), CUPY_12, r'run: pip install "\.\[cuda12\]"'),
        (13000, (9, 0), CUPY_12 | CUPY_13, "uninstall -y cupy-cuda12x cupy-cuda13x.*cuda13"),
        (13000, (9, 0), {"cupy-cuda11x": "13.6.0"}, "uninstall -y cupy-cuda11x.*cuda13"),
        (11080, (8, 0), {}, r"Update the NVIDIA driver to one for CUDA 12\.0 or later\.$"),
        (11040, (3, 7), {}, r"at least 5\.0; got 3\.7"),
    ],
)
def test_doctor_suggests_compatible_installation(run_doctor, version, capability, packages, expected):
    status, rows = run_doctor(version, capability, packages, ImportError("cannot import"))
    assert status == 1
    assert re.search(expected, rows["GPU"])
    assert f"compute capability {capability[0]}.{capability[1]}" in rows["Driver"]
    assert "pip install" not in rows["cuML"]


@pytest.mark.parametrize(("cupy_version", "expected_status"), [("14.0.1", 1), ("14.1.0", 1), ("14.1.1", 0)])
def test_doctor_rejects_old_cupy_that_passes_self_test(run_doctor, cupy_version, expected_status):
    status, rows = run_doctor(13000, (9, 0), {"cupy-cuda13x": cupy_version})
    assert status == expected_status == ("must be 14.1.1 or later" in rows["GPU"])


def test_doctor_warns_of_two_cupy_packages_that_pass_self_test(run_doctor):
    status, rows = run_doctor(13000, (9, 0), CUPY_12 | CUPY_13)
    assert status == 0
    assert "2 CuPy packages" in rows["Warning"]


def test_doctor_does_not_suggest_installation_for_incorrect_result(run_doctor):
    status, rows = run_doctor(13000, (9, 0), CUPY_13, ArithmeticError("The self-test of kernels differs"))
    assert status == 1
    assert "Do not use this GPU" in rows["GPU"]
    assert "pip" not in rows["GPU"] + rows["cuML"]


@pytest.mark.parametrize(
    ("version", "capability", "packages", "machine", "expected"),
    [
        (13000, (9, 0), CUPY_13, {}, '".[cuml13]"'),
        (13000, (9, 0), CUPY_12, {}, '".[cuml12]"'),
        (13000, (7, 0), CUPY_12, {}, '".[cuml12]"'),
        (13000, (9, 0), CUPY_13 | {"cuml-cu13": "26.10.0"}, {}, "cuml-cu13 26.10.0"),
        (12080, (6, 0), CUPY_12, {}, "compute capability 7.0 or later (got 6.0)"),
        (12000, (8, 0), CUPY_12, {}, "CUDA 12.2 or later (got 12.0)"),
        (13000, (9, 0), CUPY_13, {"system": "Windows"}, "Linux or WSL (got Windows)"),
        (13000, (9, 0), CUPY_13, {"glibc": "2.17"}, "glibc 2.28 or later (got 2.17)"),
        (13000, (9, 0), CUPY_13, {"python": (3, 15)}, "Python 3.11 to 3.14 (got 3.15)"),
    ],
)
def test_doctor_checks_cuml_requirements(run_doctor, version, capability, packages, machine, expected):
    status, rows = run_doctor(version, capability, packages, **machine)
    assert status == 0
    assert "Warning" not in rows
    assert expected in rows["cuML"]
    assert ("pip install" in rows["cuML"]) == expected.startswith('"')


@pytest.mark.parametrize("is_writable", [True, False])
def test_configure_cupy_cache_uses_memory_only_if_home_is_unwritable(monkeypatch, tmp_path, is_writable):
    (tmp_path / "file").touch()
    home_directory = str(tmp_path / ("home" if is_writable else "file"))
    monkeypatch.setattr(os, "environ", {"HOME": home_directory, "USERPROFILE": home_directory})
    installation.configure_cupy_cache()
    assert ("CUPY_CACHE_IN_MEMORY" not in os.environ) == is_writable
    assert Path(os.environ.get("CUPY_CACHE_DIR", f"{home_directory}/.cupy/kernel_cache")).is_dir()
