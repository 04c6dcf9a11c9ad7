import numpy as np
from scipy import special

from lsbh_gpu.algorithms.density.normal import compute_normal_quantile


def test_compute_normal_quantile_matches_scipy():
    probabilities = np.r_[np.geomspace(1e-12, 0.5, 50), np.linspace(0.5, 0.9999, 50)]
    actual = [compute_normal_quantile(probability) for probability in probabilities]
    np.testing.assert_allclose(actual, special.ndtri(probabilities), atol=1e-6)
