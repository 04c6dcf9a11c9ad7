import numpy as np
from scipy import stats

from lsbh_gpu.algorithms.density.smoothing_kernels import sample_kernel


def test_sample_kernel_follows_biweight_distribution():
    with np.errstate(over="ignore"):
        variates = [sample_kernel(False, 1, 0, counter) for counter in range(3000)]
    assert stats.kstest(variates, stats.beta(3, 3, -1, 2).cdf).pvalue > 0.01
