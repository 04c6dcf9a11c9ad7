"""NumPy and CUDA behind one interface. Only this package imports CuPy, cuML or numba's CUDA target."""

from lsbh_gpu.backends.base import Array, Backend, HostArray, copy_to_host, is_device_array, to_host
from lsbh_gpu.backends.batches import map_batches
from lsbh_gpu.backends.kernel import BLOCK_SIZE, WARP_SIZE, Scratch, kernel
from lsbh_gpu.backends.selection import get_backend, select_backend

__all__ = [
    "BLOCK_SIZE",
    "WARP_SIZE",
    "Array",
    "Backend",
    "HostArray",
    "Scratch",
    "copy_to_host",
    "get_backend",
    "is_device_array",
    "kernel",
    "map_batches",
    "select_backend",
    "to_host",
]
