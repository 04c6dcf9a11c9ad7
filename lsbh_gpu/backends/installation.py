"""The requirements of the CUDA packages, and the fix for each one that is not met. Nothing imports CuPy."""

import os
import platform
import re
import sys
import tempfile
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from lsbh_gpu.backends.driver import DriverInfo

CUPY_PACKAGES = "cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x"

# The package has the extras cuda12 and cuda13; see pyproject.toml.
_MIN_CUDA_VERSION = 12, 0
# The oldest GPU generation that each CUDA major version can compile for: Maxwell and Turing.
_MIN_COMPUTE_CAPABILITIES = {12: (5, 0), 13: (7, 5)}
# CuPy 14.0 can sort incorrectly, without an error, when device memory is low; see pyproject.toml.
_MIN_CUPY_VERSION = 14, 1, 1
# The platform support table of RAPIDS 26.10, which is the oldest cuML in pyproject.toml.
_MIN_CUML_COMPUTE_CAPABILITY = 7, 0
_MIN_CUML_CUDA_VERSION = 12, 2
_MIN_CUML_GLIBC_VERSION = 2, 28
_MIN_CUML_PYTHON_VERSION = 3, 11
_MAX_CUML_PYTHON_VERSION = 3, 14


def format_version(numbers: tuple[int, ...]) -> str:
    """Format version numbers such as (7, 5) as "7.5"."""
    return ".".join(map(str, numbers))


def _parse_version(text: str) -> tuple[int, ...]:
    """Parse the first three numbers of a version string."""
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def get_installed_versions(*packages: str) -> dict[str, str]:
    """Return the version of each of these distribution `packages` that is installed."""
    versions = {}
    for package in packages:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions


def select_cuda_major_version(driver: DriverInfo) -> int | None:
    """Select the newest CUDA major version with an extra that the driver and its first GPU run, or None."""
    return max(
        (
            major_version
            for major_version, min_capability in _MIN_COMPUTE_CAPABILITIES.items()
            if driver.cuda_version[0] >= major_version and driver.compute_capabilities[0] >= min_capability
        ),
        default=None,
    )


def check_cupy_version() -> None:
    """Raise an `ImportError` if an installed CuPy is older than the minimum version."""
    for package, installed_version in get_installed_versions(*CUPY_PACKAGES).items():
        if _parse_version(installed_version) < _MIN_CUPY_VERSION:
            raise ImportError(
                f"CuPy must be {format_version(_MIN_CUPY_VERSION)} or later; "
                f"got {package} {installed_version}"
            )


def diagnose_installation(driver: DriverInfo) -> str | None:
    """Find an incompatibility between the GPU, the driver and the installed packages.

    Parameters
    ----------
    driver : DriverInfo

    Returns
    -------
    str or None
        Sentences that state the incompatibility and its fix, or None if there is none.
    """
    capability, major_version = driver.compute_capabilities[0], select_cuda_major_version(driver)
    if capability < (min_capability := min(_MIN_COMPUTE_CAPABILITIES.values())):
        return (
            f"The compute capability must be at least {format_version(min_capability)}; got "
            f"{format_version(capability)}. Select another GPU with CUDA_VISIBLE_DEVICES, or use the CPU."
        )
    if major_version is None:
        return f"Update the NVIDIA driver to one for CUDA {format_version(_MIN_CUDA_VERSION)} or later."
    cupy_versions = get_installed_versions(*CUPY_PACKAGES)
    install_command = f'pip install ".[cuda{major_version}]"'
    toolkit_version = _parse_version(get_installed_versions("cuda-toolkit").get("cuda-toolkit", "0"))
    if major_version < 13 and ("cupy-cuda13x" in cupy_versions or toolkit_version >= (13,)):
        reason = (
            f"compute capability {format_version(_MIN_COMPUTE_CAPABILITIES[13])}; "
            f"got {format_version(capability)}"
            if capability < _MIN_COMPUTE_CAPABILITIES[13]
            else f"a driver for CUDA 13; got {format_version(driver.cuda_version)}"
        )
        # Uninstalling CuPy would leave the compiler and the libraries of CUDA 13 in the environment.
        return (
            f"The installed CUDA 13 packages require {reason}. "
            f"In a clone and a new virtual environment, run: {install_command}"
        )
    if len(cupy_versions) > 1:
        return (
            f"{len(cupy_versions)} CuPy packages are installed, which overwrite each other's files. "
            f"In a clone, run: pip uninstall -y {' '.join(cupy_versions)} && {install_command}"
        )
    return None


def suggest_fix(driver: DriverInfo, error: Exception) -> str:
    """Suggest the most likely fix for an error in starting or testing the GPU.

    Parameters
    ----------
    driver : DriverInfo
    error : Exception
        An `ArithmeticError` is an incorrect result of the self-test.

    Returns
    -------
    str
        Sentences, of which the last may end in a command.
    """
    if isinstance(error, ArithmeticError):
        return (
            "Do not use this GPU for analyses. Check it for hardware errors with `nvidia-smi -q`; if it has "
            "none, report a bug with the output of `lsbh doctor --traceback`."
        )
    if diagnosis := diagnose_installation(driver):
        return diagnosis
    if isinstance(error, MemoryError) or "out of memory" in str(error):
        return "Free GPU memory, or select another GPU with CUDA_VISIBLE_DEVICES."
    if "DevicesUnavailable" in str(error) or "DEVICE_UNAVAILABLE" in str(error):
        return "Another process holds the GPU exclusively. Select another GPU with CUDA_VISIBLE_DEVICES."
    extra = f"cuda{select_cuda_major_version(driver)}"
    packages = list(get_installed_versions(*CUPY_PACKAGES))
    if packages == ["cupy-cuda12x"]:
        extra = "cuda12"  # It also runs on a newer driver, and cuda13 would add a second CuPy.
    needs_uninstall = packages and packages != [f"cupy-{extra}x"]
    uninstall_command = f"pip uninstall -y {packages[0]} && " if needs_uninstall else ""
    return f'In a clone, run: {uninstall_command}pip install ".[{extra}]"'


def find_unmet_cuml_requirements(driver: DriverInfo) -> list[str]:
    """Return a phrase for each requirement of cuML that this machine does not meet."""
    unmet_requirements, python_version = [], tuple(sys.version_info[:2])
    if platform.system() != "Linux":
        unmet_requirements.append(f"Linux or WSL (got {platform.system()})")
    elif _parse_version(glibc_version := platform.libc_ver()[1]) < _MIN_CUML_GLIBC_VERSION:
        unmet_requirements.append(
            f"glibc {format_version(_MIN_CUML_GLIBC_VERSION)} or later (got {glibc_version or 'none'})"
        )
    for name, actual, minimum in (
        ("compute capability", driver.compute_capabilities[0], _MIN_CUML_COMPUTE_CAPABILITY),
        ("a driver for CUDA", driver.cuda_version, _MIN_CUML_CUDA_VERSION),
    ):
        if actual < minimum:
            unmet_requirements.append(
                f"{name} {format_version(minimum)} or later (got {format_version(actual)})"
            )
    if not _MIN_CUML_PYTHON_VERSION <= python_version <= _MAX_CUML_PYTHON_VERSION:
        unmet_requirements.append(
            f"Python {format_version(_MIN_CUML_PYTHON_VERSION)} to "
            f"{format_version(_MAX_CUML_PYTHON_VERSION)} (got {format_version(python_version)})"
        )
    return unmet_requirements


def configure_cupy_cache() -> None:
    """Make CuPy cache its kernels in memory if its cache directory is not writable, where it would raise."""
    cache_directory = Path(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")))
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_directory).close()
    except OSError:
        # Importing CuPy creates the directory unless it exists, even if the cache is in memory.
        os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=str(Path(__file__).parent))
