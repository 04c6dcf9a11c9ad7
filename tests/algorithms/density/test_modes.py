import numpy as np
import pytest

from lsbh_gpu.algorithms.density import count_modes
from lsbh_gpu.backends import to_host
from tests.algorithms.density.helpers import KERNELS, make_two_groups, reference_mode_count


@pytest.mark.parametrize("kernel", KERNELS)
def test_count_modes_matches_reference(backend, kernel):
    samples = make_two_groups(np.random.default_rng(1), (30, 25), 4)
    bandwidths = np.geomspace(0.3, 3, 30) * (1 if kernel == "gaussian" else 2.5)
    counts = to_host(count_modes(backend, samples, backend.to_device(bandwidths), kernel=kernel))
    assert counts.tolist() == [
        reference_mode_count(values, bandwidth, kernel)
        for values, bandwidth in zip(samples, bandwidths, strict=True)
    ]
    assert counts.max() > 3
