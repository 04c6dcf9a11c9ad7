import numpy as np
import pytest

from lsbh_gpu.algorithms.density import estimate_density
from lsbh_gpu.backends import to_host
from tests.algorithms.density.helpers import KERNELS, make_two_groups, reference_density


@pytest.mark.parametrize("kernel", KERNELS)
def test_estimate_density_matches_reference(backend, kernel):
    samples = make_two_groups(np.random.default_rng(0), (3, 60), 5)
    samples[0, :9] = np.nan
    grids, densities = map(to_host, estimate_density(backend, samples, 0.8, kernel=kernel))
    for values, grid, density in zip(samples, grids, densities, strict=True):
        expected = reference_density(values[~np.isnan(values)], grid, 0.8, kernel)
        np.testing.assert_allclose(density, expected, atol=0.01 * expected.max())
