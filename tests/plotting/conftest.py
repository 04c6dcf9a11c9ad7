import pytest

from lsbh_gpu.plotting.panel import bypass_pyplot


@pytest.fixture(autouse=True)
def use_unmanaged_figures():
    with bypass_pyplot():
        yield
