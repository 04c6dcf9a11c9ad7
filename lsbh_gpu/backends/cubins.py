"""The disk cache of kernels as GPU machine code. After a cache hit, the compiler is not even imported."""

import hashlib
import os
import uuid
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from lsbh_gpu.backends.cpu_compiler import log_compilation_notice
from lsbh_gpu.backends.cuda_signature import Capability, Signature
from lsbh_gpu.backends.kernel import Kernel, compute_cache_key

_COMPILER_SOURCE_FILES = "cuda_compiler.py", "cuda_signature.py", "cuda_thread_groups.py"


@cache
def _get_toolchain_key() -> tuple[object, ...]:
    """Return the sources and package versions that determine the generated code, other than the kernel."""
    sources = [Path(__file__).with_name(file_name).read_bytes() for file_name in _COMPILER_SOURCE_FILES]
    return sources, version("numba-cuda"), version("cuda-bindings")


def _get_cache_path(kernel: Kernel, signature: Signature, capability: Capability) -> Path:
    """Return the path of the cache entry, which may not exist."""
    kernel_key = (
        compute_cache_key(kernel.body),
        kernel.threads_per_task,
        kernel.reorder_sums,
        kernel.max_registers,
    )
    digest = hashlib.sha256(repr((kernel_key, signature, capability, _get_toolchain_key())).encode())
    cache_directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache_directory, "lsbh_gpu", f"{kernel.body.__name__}-{digest.hexdigest()[:24]}")


def get_cubin(kernel: Kernel, signature: Signature, capability: Capability) -> tuple[str, bytes]:
    """Return the name of a kernel's entry point and its machine code, compiling it on a cache miss."""
    cache_path = _get_cache_path(kernel, signature, capability)
    with suppress(OSError, ValueError):
        checksum, entry_name, code = cache_path.read_bytes().split(b"\n", 2)
        # The driver does not validate the sizes in a cubin, so a corrupt file could crash the process.
        if checksum == _compute_checksum(entry_name + code):
            return entry_name.decode(), code
    log_compilation_notice()
    from lsbh_gpu.backends.cuda_compiler import assemble_cubin, translate_kernel

    program = translate_kernel(kernel, signature)
    entry_name, code = program.name.encode(), assemble_cubin(program, capability).code
    with suppress(OSError):  # Without a writable cache directory, every process compiles.
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = cache_path.with_name(uuid.uuid4().hex)
        temporary_path.write_bytes(b"\n".join([_compute_checksum(entry_name + code), entry_name, code]))
        temporary_path.replace(cache_path)
    return program.name, code


def _compute_checksum(content: bytes) -> bytes:
    """Compute the hexadecimal SHA-256 digest of `content`."""
    return hashlib.sha256(content).hexdigest().encode()
