"""The screening statistic "spread": normal reference bandwidths, standardized across features.

The bandwidth is a multiple of the standard deviation, so this is a variance filter, not a test of modality.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from lsbh_gpu.algorithms.density.smoothing_kernels import get_smoothing_kernel
from lsbh_gpu.backends import HostArray, copy_to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix

# The features' standard deviations must vary by at least this fraction of their standard error. Sampling
# alone gives a ratio of about one, so a ratio ten times smaller means that the features were standardized.
_MIN_STD_DISPERSION_RATIO = 0.1


class VarianceScores(NamedTuple):
    """The variance filter's result. P-values are NaN for a constant feature, and for standardized data.

    Attributes
    ----------
    bandwidths : ndarray of shape (p,)
        Normal reference bandwidths.
    p_values : ndarray of shape (p,)
        Upper normal tail probability of each bandwidth's z-score among all features.
    sampling_p_values : ndarray of shape (p,)
        P-values of the null hypothesis that a feature's variance equals the median variance. Unlike
        `p_values`, they allow for the larger sampling error of the variance of a heavy-tailed feature.
    """

    bandwidths: HostArray
    p_values: HostArray
    sampling_p_values: HostArray


def _compute_variance_z_scores(stds: HostArray, kurtoses: HostArray, sample_sizes: HostArray) -> HostArray:
    """Compute by how many standard errors each variance exceeds the median variance."""
    variance_ratios = (stds / np.median(stds)) ** 2
    # A small sample underestimates the kurtosis, so the median and the normal kurtosis are lower bounds.
    bounded_kurtoses = np.maximum(kurtoses, max(np.median(kurtoses), 3.0))
    log_ratio_scores = np.log(variance_ratios) / np.sqrt(bounded_kurtoses - 1)
    # An outlier can increase the log ratio without bound, but not the excess fraction of the variance.
    excess_fraction_scores = (1 - 1 / variance_ratios) / np.sqrt(np.maximum(kurtoses - 3, 1e-12))
    return np.sqrt(sample_sizes - 1) * np.minimum(log_ratio_scores, excess_fraction_scores)


def compute_variance_scores(X: FeatureMatrix) -> VarianceScores:
    """Compute the `VarianceScores` of the columns of `X`, of shape (n, p)."""
    (moments,) = X.compute_moments().split_groups()
    sample_sizes, variances, kurtoses = copy_to_host(
        moments.counts, moments.variances, X.compute_kurtoses(moments)
    )
    stds = np.sqrt(variances * sample_sizes / np.maximum(sample_sizes - 1, 1))
    p_values, sampling_p_values = np.full((2, X.shape[1]), np.nan)
    is_varying = stds > 0
    positive_stds = stds[is_varying]
    if positive_stds.size > 1 and (
        positive_stds.std() > _MIN_STD_DISPERSION_RATIO * positive_stds.mean() / np.sqrt(2 * X.shape[0])
    ):
        p_values[is_varying] = ndtr((positive_stds.mean() - positive_stds) / positive_stds.std(ddof=1))
        z_scores = _compute_variance_z_scores(positive_stds, kurtoses[is_varying], sample_sizes[is_varying])
        sampling_p_values[is_varying] = ndtr(-z_scores)
    bandwidths = get_smoothing_kernel("gaussian").compute_reference_bandwidth(X.shape[0]) * stds
    return VarianceScores(bandwidths, p_values, sampling_p_values)
