"""Queries of the NVIDIA driver. They use ctypes, so that they also work where CuPy is not installed."""

import ctypes
import sys
from typing import Any, NamedTuple

_LIBRARY_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# CUresult codes of the CUDA driver API.
_CUDA_ERROR_STUB_LIBRARY = 34
_CUDA_ERROR_NO_DEVICE = 100
# CUdevice_attribute codes of the major and the minor number of the compute capability.
_COMPUTE_CAPABILITY_ATTRIBUTES = 75, 76


class NoGpuError(RuntimeError):
    """The error for an absent driver or GPU, as opposed to one that is present but unusable."""


class DriverInfo(NamedTuple):
    """The properties of the installed driver.

    Attributes
    ----------
    cuda_version : tuple of (int, int)
        Major and minor number of the newest CUDA version that the driver supports.
    device_names : list of str
        Names of the GPUs that are visible to this process.
    compute_capabilities : list of tuple of (int, int)
        Major and minor number of each GPU's compute capability.
    """

    cuda_version: tuple[int, int]
    device_names: list[str]
    compute_capabilities: list[tuple[int, int]]


def query_driver() -> DriverInfo:
    """Initialize the NVIDIA driver, and query its version and devices.

    Returns
    -------
    DriverInfo
        The CUDA version, and the name and compute capability of each device.

    Raises
    ------
    NoGpuError
        If there is no driver or no visible GPU.
    RuntimeError
        If the driver fails to initialize.
    """
    try:
        library = ctypes.CDLL(_LIBRARY_NAME)
    except OSError:
        raise NoGpuError("No NVIDIA driver was found. A container needs `docker run --gpus all`.") from None
    status = library.cuInit(0)
    n_devices = 0 if status else _query_driver_integer(library.cuDeviceGetCount)
    if status in (_CUDA_ERROR_STUB_LIBRARY, _CUDA_ERROR_NO_DEVICE) or not (status or n_devices):
        raise NoGpuError("The NVIDIA driver reports no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.")
    if status:
        raise RuntimeError(
            f"The NVIDIA driver failed to initialize (CUDA error {status}). Check `nvidia-smi`, reboot after "
            'a driver update, and start worker processes with "spawn", not "fork".'
        )
    version = _query_driver_integer(library.cuDriverGetVersion)
    devices = [_query_driver_integer(library.cuDeviceGet, index) for index in range(n_devices)]
    return DriverInfo(
        (version // 1000, version % 1000 // 10),
        [_query_device_name(library, device) for device in devices],
        [_query_compute_capability(library, device) for device in devices],
    )


def _query_driver_integer(function: Any, *arguments: int) -> int:
    """Call a driver function whose first parameter is an ``int *`` output, and return that output."""
    output = ctypes.c_int()
    function(ctypes.byref(output), *arguments)
    return output.value


def _query_device_name(library: Any, device: int) -> str:
    """Return the product name of a GPU."""
    buffer = ctypes.create_string_buffer(256)
    library.cuDeviceGetName(buffer, len(buffer), device)
    return buffer.value.decode()


def _query_compute_capability(library: Any, device: int) -> tuple[int, int]:
    """Return the major and the minor number of a GPU's compute capability."""
    major, minor = (
        _query_driver_integer(library.cuDeviceGetAttribute, attribute, device)
        for attribute in _COMPUTE_CAPABILITY_ATTRIBUTES
    )
    return major, minor
