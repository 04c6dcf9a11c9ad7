import ctypes
from types import SimpleNamespace

import pytest

from lsbh_gpu.backends import selection
from lsbh_gpu.backends.driver import query_driver


@pytest.fixture
def fake_driver(monkeypatch):
    """Install a driver with two GPUs. A test may set `status` (of cuInit), `version` and `capability`."""

    def make_integer_query(get_value):
        return lambda pointer, *arguments: setattr(pointer._obj, "value", get_value(*arguments))

    library = SimpleNamespace(
        status=0,
        version=12080,
        capability=(8, 0),
        cuInit=lambda flags: library.status,
        cuDriverGetVersion=make_integer_query(lambda: library.version),
        cuDeviceGetCount=make_integer_query(lambda: 2),
        cuDeviceGet=make_integer_query(lambda index: index),
        cuDeviceGetAttribute=make_integer_query(lambda attribute, device: library.capability[attribute - 75]),
        cuDeviceGetName=lambda buffer, *_: setattr(buffer, "value", b"NVIDIA A100"),
    )
    fake_ctypes = SimpleNamespace(**{**vars(ctypes), "CDLL": lambda name: library})
    monkeypatch.setattr("lsbh_gpu.backends.driver.ctypes", fake_ctypes)
    # The tests.cuda.fake_gpu plugin, if loaded, has replaced this function.
    monkeypatch.setattr(selection, "query_driver", query_driver)
    selection.get_cuda_error.cache_clear()
    yield library
    selection.get_cuda_error.cache_clear()
