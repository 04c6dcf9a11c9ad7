"""`lsbh doctor`: the installed packages, a self-test of each backend, and the fix for any failure."""

import platform
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from lsbh_gpu import __version__

if TYPE_CHECKING:
    from lsbh_gpu.backends.driver import DriverInfo

SUMMARY = "Check that the CPU and the GPU compute correctly, and say what to install if not."

_CORE_PACKAGES = "numpy", "scipy", "numba", "scikit-learn", "pandas"
_CUML_PACKAGES = "cuml", "cuml-cu12", "cuml-cu13"
# The name of each optional feature, its package, and the extra that installs it.
_OPTIONAL_FEATURES = (
    ("Dask", "distributed", "dask"),
    ("h5ad", "anndata", "anndata"),
    ("Parquet", "pyarrow", "parquet"),
)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    parser.add_argument("--need-gpu", action="store_true", help="fail also when there is no GPU")


def main(args: Namespace) -> int:
    """Print the diagnosis. Return exit status 1 if a GPU is unusable, or absent with `--need-gpu`."""
    from lsbh_gpu.backends import get_backend, installation, selection
    from lsbh_gpu.backends.driver import NoGpuError, query_driver
    from lsbh_gpu.backends.self_test import run_self_test

    _print_row("lsbh", f"{__version__}, Python {platform.python_version()}, {platform.platform(terse=True)}")
    _print_row("Packages", _format_versions(*_CORE_PACKAGES))
    cpu = get_backend("numpy")
    run_self_test(cpu)
    _print_row("CPU", f"Computes correctly: {cpu.describe()}.")

    try:
        driver = query_driver()
    except RuntimeError:  # `get_cuda_error` returns the reason.
        driver = None
    if driver:
        _print_row("Driver", _describe_driver(driver))
    cuda_packages = _format_versions(*installation.CUPY_PACKAGES, "numba-cuda", "cuda-toolkit")
    _print_row("CUDA", cuda_packages or "No packages installed.")
    cuda_error = selection.get_cuda_error()
    _print_row("GPU", str(cuda_error or f"Computes correctly: {get_backend('cuda').describe()}."))
    is_unusable = cuda_error is not None and not isinstance(cuda_error, NoGpuError)
    if cuda_error and is_unusable and args.traceback:
        raise cuda_error

    if driver:
        if (diagnosis := installation.diagnose_installation(driver)) and diagnosis not in str(cuda_error):
            _print_row("Warning", diagnosis)
        _print_row("cuML", _describe_cuml(driver, is_gpu_usable=cuda_error is None))
    for feature, package, extra in _OPTIONAL_FEATURES:
        _print_row(feature, _format_versions(package) or _format_install_hint(extra))
    if cuda_error:
        _print_row("Verdict", "Analyses will run on the CPU.")
    else:
        _print_row("Verdict", "Analyses will run on the GPU, unless they are faster on the CPU.")
    return int(is_unusable or (cuda_error is not None and args.need_gpu))


def _describe_driver(driver: "DriverInfo") -> str:
    """Describe the driver's CUDA version and each GPU."""
    from lsbh_gpu.backends.installation import format_version

    devices = (
        f"{name} (compute capability {format_version(capability)})"
        for name, capability in zip(driver.device_names, driver.compute_capabilities, strict=True)
    )
    return f"For CUDA {format_version(driver.cuda_version)}, with {', '.join(devices)}."


def _describe_cuml(driver: "DriverInfo", *, is_gpu_usable: bool) -> str:
    """Describe the installed cuML, the requirements that it lacks here, or the extra that installs it."""
    from lsbh_gpu.backends import installation

    versions = _format_versions(*_CUML_PACKAGES)
    if unmet_requirements := installation.find_unmet_cuml_requirements(driver):
        status = f"{versions} cannot run" if versions else "Optional, not available"
        return f"{status}: it requires {' and '.join(unmet_requirements)}. The GPU backend works without it."
    if versions or not is_gpu_usable:
        return versions or "Optional, not installed."
    # The extra must match the installed CuPy, or it would add a second one.
    cupy_packages = installation.get_installed_versions(*installation.CUPY_PACKAGES)
    if "cupy" in cupy_packages:
        return "Optional, not installed. Install it with the package manager that installed cupy."
    major_version = 12 if "cupy-cuda12x" in cupy_packages else installation.select_cuda_major_version(driver)
    return _format_install_hint(f"cuml{major_version}")


def _format_install_hint(extra: str) -> str:
    """Format the command that installs an optional `extra`."""
    return f'Optional, not installed. In a clone, run: pip install ".[{extra}]"'


def _format_versions(*packages: str) -> str:
    """Format the names and versions of those `packages` that are installed."""
    from lsbh_gpu.backends.installation import get_installed_versions

    return ", ".join(f"{name} {version}" for name, version in get_installed_versions(*packages).items())


def _print_row(label: str, text: str) -> None:
    """Print one row of the diagnosis."""
    print(f"{label:10}{text}", flush=True)
