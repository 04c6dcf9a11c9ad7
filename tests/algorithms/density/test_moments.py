import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from lsbh_gpu.algorithms.density.moments import compute_moments
from lsbh_gpu.backends import to_host


def test_compute_moments_excludes_missing_values(backend):
    samples = 1e6 + np.random.default_rng(0).exponential(size=(4, 70))
    samples[1, ::3], samples[2], samples[3] = np.nan, 0.1, np.nan
    sample_sizes, means, stds, kurtoses, minima, maxima = map(to_host, compute_moments(backend, samples))
    assert sample_sizes.tolist() == [70, 46, 70, 0]
    assert_allclose(means[:3], np.nanmean(samples[:3], axis=1))
    assert_allclose(stds, [*np.nanstd(samples[:2], axis=1, ddof=1), 0, 0])
    assert_allclose(kurtoses[:2], stats.kurtosis(samples[:2], 1, False, nan_policy="omit"), 1e-6)
    assert (minima[1], maxima[1]) == (np.nanmin(samples[1]), np.nanmax(samples[1]))
