"""A strict fake of CuPy that needs no GPU. NumPy computes, and the installed CuPy defines the interface.

It rejects host arrays in device code and the reverse, and any name, keyword or operator that CuPy lacks.
New memory is poisoned and has guard regions, which expose uninitialized reads and out-of-bounds writes.
Each call reports its transfers, synchronizations and launches to `metering`.
"""

import inspect
import math
import re
from functools import cache
from types import ModuleType, SimpleNamespace

import cupy
import numpy as np

from tests.cuda.metering import is_measuring, meter_calls, record_usage

# Size of the guard region on each side of an array: 4 warps of float64 values.
_GUARD_BYTES = 1024
_GUARD_VALUE = 0xA5
# Repeated, this byte is a huge number in every integer and floating-point dtype.
_POISON_VALUE = 0x7F
# These accept shapes, scalars or host data. Every other function requires a device array as first argument.
_CREATION_FUNCTIONS = {
    "arange",
    "array",
    "asarray",
    "eye",
    "full",
    "identity",
    "linspace",
    "logspace",
    "ones",
    "tri",
}
_CREATION_FUNCTIONS |= {"einsum", "tril_indices", "triu_indices", "diag_indices", "zeros"}
_METADATA_FUNCTIONS = {
    "broadcast_shapes",
    "can_cast",
    "issubdtype",
    "ndim",
    "promote_types",
    "result_type",
    "shape",
}
# The number of times that CuPy waits for the device in each function, for a result's size or to check input.
_SYNCHRONIZATION_COUNTS = {
    **dict.fromkeys(["argwhere", "compress", "extract", "flatnonzero", "nonzero", "place", "delete"], 1),
    **dict.fromkeys(["nanmax", "nanmin", "ravel_multi_index", "unique", "unique_values", "union1d"], 1),
    **dict.fromkeys(["bincount", "trim_zeros", "unique_counts", "unique_inverse", "unravel_index"], 2),
    **dict.fromkeys(["histogram", "histogram2d", "histogramdd", "unique_all"], 3),
    **dict.fromkeys(["intersect1d", "setdiff1d", "setxor1d"], 3),
    # The backend makes `linalg` check the status of each cuSOLVER call.
    **dict.fromkeys(["cholesky", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "matrix_rank"], 1),
    **dict.fromkeys(["pinv", "solve", "svd"], 1),
    "qr": 2,
}


class DeviceArray:
    """A fake `cupy.ndarray`."""

    __slots__ = ("host",)
    __array_priority__ = 100
    __cuda_array_interface__ = None
    __hash__ = None

    def __init__(self, host):
        self.host = np.asarray(host)
        if self.host.dtype.kind not in "biufc":
            raise TypeError(f"CuPy does not support dtype={self.host.dtype}")

    def __array__(self, *_, **__):
        raise TypeError("a device array was used as a host array")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return getattr(getattr(module, ufunc.__name__), method)(*arguments, **options)

    def __array_function__(self, function, _, arguments, options):
        namespace = module.linalg if "linalg" in function.__module__ else module
        return getattr(namespace, function.__name__)(*arguments, **options)

    @meter_calls
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        cupy_member, value = getattr(cupy.ndarray, name), getattr(self.host, name)
        return wrap_function(value, cupy_member) if callable(value) else _wrap_result(value)

    @meter_calls
    def __getitem__(self, index):
        result = self.host[_unwrap_index(index)]
        is_view = isinstance(result, np.generic) or np.may_share_memory(result, self.host)
        record_usage(array_operations=int(not is_view))
        return DeviceArray(result)

    @meter_calls
    def __setitem__(self, index, value):
        record_usage(array_operations=1)
        self.host[_unwrap_index(index)] = _unwrap_operand(value)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __len__(self):
        return len(self.host)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __repr__(self):
        return f"DeviceArray({self.host!r})"

    def __reduce__(self):
        return DeviceArray, (self.get(),)

    @property
    def data(self):
        return Pointer(self.host)

    @meter_calls
    def get(self):
        record_usage(synchronizations=int(self.host.size > 0), bytes_to_host=self.host.nbytes)
        return self.host.copy()

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()


class Pointer:
    """A fake `cupy.cuda.MemoryPointer`."""

    def __init__(self, array):
        self.array, self.ptr = array, array.ctypes.data

    def check_guards(self):
        buffer = self.array.base
        if isinstance(buffer, _GuardedBuffer):
            guards = np.asarray(buffer[:_GUARD_BYTES]), np.asarray(buffer[-_GUARD_BYTES:])
            assert np.all(np.array(guards) == _GUARD_VALUE), "a kernel wrote out of bounds"


class _GuardedBuffer(np.ndarray):
    """A byte buffer that holds an array between two guard regions."""


def _allocate_guarded(shape, dtype=float, order="C"):
    """Allocate a poisoned host array between two guard regions, or a plain one during a measurement."""
    if is_measuring():
        return np.empty(shape, dtype, order)
    shape = (shape,) if np.ndim(shape) == 0 else tuple(shape)
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = _GuardedBuffer(n_bytes + 2 * _GUARD_BYTES, np.uint8)
    buffer.fill(_GUARD_VALUE)
    buffer[_GUARD_BYTES:-_GUARD_BYTES] = _POISON_VALUE
    return np.ndarray(shape, dtype, buffer, _GUARD_BYTES, order=order)


def _copy_to_guarded_memory(array):
    """Copy a host array to device memory with guard regions."""
    copy = _allocate_guarded(array.shape, array.dtype, "F" if array.flags.fnc else "C")
    copy[...] = array
    return DeviceArray(copy)


def unwrap_value(value, allow_host=False):
    """Replace device arrays by their host buffers, and reject host arrays unless `allow_host`."""
    if isinstance(value, DeviceArray):
        return value.host
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(unwrap_value(item, allow_host) for item in value)
    if hasattr(value, "__array__") and not isinstance(value, np.generic | type) and not allow_host:
        raise TypeError("a host array was used as a device array")
    return value


def _unwrap_index(index):
    """Unwrap an index. CuPy uploads host index arrays, and waits for the number of true values in a mask."""
    for item in index if isinstance(index, tuple) else (index,):
        if isinstance(item, np.ndarray | list | range):
            item = np.asarray(unwrap_value(item, allow_host=True))
            record_usage(bytes_to_device=item.nbytes)
        if isinstance(item, np.ndarray | DeviceArray) and item.dtype == bool:
            record_usage(synchronizations=1)
    return unwrap_value(index, allow_host=True)


def _unwrap_operand(value):
    """Unwrap an operand of an elementwise operation, which must not be a Python sequence."""
    if isinstance(value, list | tuple | range):
        raise TypeError(f"CuPy requires an array operand; got {type(value).__name__}")
    return unwrap_value(value)


def _wrap_result(value):
    """Convert the NumPy arrays and scalars in a result to device arrays."""
    if isinstance(value, tuple | list):  # This converts NumPy's named tuples to tuples, as in CuPy.
        return (list if isinstance(value, list) else tuple)(map(_wrap_result, value))
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


@cache
def _get_supported_keywords(cupy_member):
    """Return the keywords of a CuPy callable. A compiled one lists them in its docstring's first line."""
    try:
        parameters = inspect.signature(cupy_member).parameters.values()
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            return {parameter.name for parameter in parameters}
    except ValueError:
        pass
    if isinstance(cupy_member, cupy.ufunc):
        return {"out", "dtype", "casting"}
    return set(re.findall(r"\w+", (cupy_member.__doc__ or "").strip().partition("\n")[0])) | {"optimize"}


def _check_cupy_restrictions(name, arguments, options):
    """Enforce the restrictions of CuPy that its signatures do not express."""
    if name in ("sort", "argsort") and options.get("kind") not in (None, "stable"):
        raise ValueError("CuPy sorts only with kind=None or 'stable'")
    quantile_methods = "linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf"
    if name in ("quantile", "percentile") and options.get("method", "linear") not in quantile_methods:
        raise ValueError(f"CuPy has no quantile method {options['method']!r}")
    if name == "packbits" and options.get("axis") is not None:
        raise NotImplementedError("CuPy's packbits has no axis")
    if name == "searchsorted" and any(isinstance(argument, int | float) for argument in arguments):
        raise NotImplementedError("CuPy's searchsorted requires device arrays")


def _count_synchronizations(name, arguments, options):
    """Count the times that CuPy waits for the device in a call. A method's `arguments` start with None."""
    if name == "unique":
        return 1 + bool(options.get("return_index")) + bool(options.get("return_counts"))
    if name == "where":
        return int(len(arguments) == 1)
    if name == "average":
        return int(options.get("weights") is not None)
    if name in ("repeat", "quantile", "percentile"):  # CuPy validates device `repeats` and `q` on the host.
        return 2 * any(isinstance(value, DeviceArray) for value in (*arguments[1:], *options.values()))
    if name in ("arange", "zeros", "ones", "eye"):
        return sum(isinstance(argument, DeviceArray) for argument in arguments)
    return _SYNCHRONIZATION_COUNTS.get(name, 0)


def _is_on_device(value):
    """Return whether `value` is a device array or a nested sequence of them."""
    if isinstance(value, list | tuple):
        return bool(value) and _is_on_device(value[0])
    return isinstance(value, DeviceArray)


def wrap_function(function, cupy_member):
    """Wrap a NumPy function so that it accepts only the arguments that `cupy_member` accepts."""
    name = function.__name__
    is_method = isinstance(getattr(function, "__self__", None), np.ndarray)

    @meter_calls
    def call_function(*arguments, **options):
        if unsupported := options.keys() - _get_supported_keywords(cupy_member):
            raise TypeError(f"CuPy's {name} does not support the keywords {unsupported}")
        all_arguments = (None, *arguments) if is_method else arguments
        _check_cupy_restrictions(name, all_arguments, options)
        record_usage(synchronizations=_count_synchronizations(name, all_arguments, options))
        if name == "where" and not isinstance(arguments[0], DeviceArray):
            raise TypeError("CuPy's where requires a device array as its condition")
        if isinstance(function, np.ufunc) or name == "where":
            values = [_unwrap_operand(argument) for argument in arguments]
        else:
            values = unwrap_value(arguments, allow_host=name in ("array", "asarray", *_METADATA_FUNCTIONS))
            if arguments and not is_method and name not in _CREATION_FUNCTIONS | _METADATA_FUNCTIONS:
                first_arrays = arguments[0] if isinstance(arguments[0], list | tuple) else arguments[:1]
                if not all(isinstance(item, DeviceArray) for item in first_arrays):
                    raise TypeError(f"CuPy's {name} requires device arrays")
        options = {key: unwrap_value(value) for key, value in options.items()}
        if name == "argsort":
            options["kind"] = "stable"  # CuPy's argsort is always stable.
        with np.errstate(all="ignore"):
            result = function(*values, **options)
        if name in ("array", "asarray") and not _is_on_device(arguments[0]):
            record_usage(bytes_to_device=result.nbytes)
            return _copy_to_guarded_memory(result)
        source = function.__self__ if is_method else next(iter(values), None)
        is_view = (
            isinstance(result, np.ndarray)
            and isinstance(source, np.ndarray)
            and not isinstance(function, np.ufunc)
            and "out" not in options
            and (not result.size or np.may_share_memory(result, source))
        )
        record_usage(array_operations=int(not is_view and name not in _METADATA_FUNCTIONS))
        if name in ("zeros", "ones", "full", "zeros_like") and not is_measuring():
            return _copy_to_guarded_memory(result)
        if name in ("count_nonzero", "allclose", "array_equal"):
            return DeviceArray(result)
        return _wrap_result(result)

    if isinstance(function, np.ufunc):
        call_function.outer = _wrap_ufunc_method(function.outer)
        if name in ("add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"):
            call_function.at = _wrap_ufunc_method(function.at)
        if name == "add":
            call_function.reduceat = _wrap_ufunc_method(function.reduceat)
    return call_function


def _wrap_ufunc_method(method):
    """Wrap the `outer`, `at` or `reduceat` method of a NumPy ufunc."""

    @meter_calls
    def call_method(first, second, *others, **options):
        record_usage(array_operations=1)
        second = _unwrap_operand(second) if method.__name__ == "outer" else _unwrap_index(second)
        return _wrap_result(method(_unwrap_operand(first), second, *map(_unwrap_operand, others), **options))

    return call_method


def _create_operator(name):
    """Create the `DeviceArray` operator method `name`."""

    @meter_calls
    def apply_operator(self, *others):
        record_usage(array_operations=1)
        with np.errstate(all="ignore"):
            return _wrap_result(getattr(self.host, name)(*map(_unwrap_operand, others)))

    return apply_operator


_BINARY_OPERATORS = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
)
_OPERATORS = [prefix + name for name in (*_BINARY_OPERATORS, "rshift") for prefix in ("", "r", "i")]
for _name in (*_OPERATORS, "lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
    if hasattr(cupy.ndarray, f"__{_name}__"):
        setattr(DeviceArray, f"__{_name}__", _create_operator(f"__{_name}__"))


def _create_fake_module(cupy_module, numpy_module):
    """Create a module with the public names that CuPy and NumPy have in common."""
    fake_module = ModuleType(cupy_module.__name__)
    fake_module.__all__ = [
        name for name in numpy_module.__all__ if name in vars(cupy_module) and not name.startswith("_")
    ]
    for name in fake_module.__all__:
        value = getattr(numpy_module, name)
        if callable(value) and not isinstance(value, type):
            setattr(fake_module, name, wrap_function(value, getattr(cupy_module, name)))
        elif not inspect.ismodule(value):
            setattr(fake_module, name, value)
    return fake_module


module = _create_fake_module(cupy, np)
module.linalg, module.fft = _create_fake_module(cupy.linalg, np.linalg), _create_fake_module(cupy.fft, np.fft)
module.ndarray = DeviceArray
module.empty = meter_calls(lambda shape, dtype=float: DeviceArray(_allocate_guarded(shape, dtype)))
module.empty_like = lambda a, dtype=None: module.empty(a.host.shape, dtype or a.dtype)
module.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0)
