"""Batched univariate kernel density estimation: mode counts, critical bandwidths and Silverman's test.

Each function takes `samples` of shape (m, n), with one variable per row and NaN for a missing value. A
bandwidth is the standard deviation of the Gaussian kernel, or the half-width of the biweight's support.
"""

from lsbh_gpu.algorithms.density.estimation import compute_reference_bandwidths, estimate_density
from lsbh_gpu.algorithms.density.feature_batches import map_features
from lsbh_gpu.algorithms.density.modes import DEFAULT_TRIM, compute_critical_bandwidths, count_modes
from lsbh_gpu.algorithms.density.silverman import MIN_SAMPLE_SIZE, run_silverman_test

__all__ = [
    "DEFAULT_TRIM",
    "MIN_SAMPLE_SIZE",
    "compute_critical_bandwidths",
    "compute_reference_bandwidths",
    "count_modes",
    "estimate_density",
    "map_features",
    "run_silverman_test",
]
