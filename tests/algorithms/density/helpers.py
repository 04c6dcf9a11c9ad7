"""Reference implementations and data generators for the density tests."""

import numpy as np
from scipy import stats

KERNELS = ["gaussian", "biweight"]


def reference_density(values, points, bandwidth, kernel):
    """Evaluate the kernel density estimate at `points` by direct summation."""
    distances = (points[:, None] - values) / bandwidth
    if kernel == "gaussian":
        kernel_values = stats.norm.pdf(distances)
    else:
        kernel_values = 15 / 16 * np.maximum(1 - distances**2, 0) ** 2
    return kernel_values.mean(axis=1) / bandwidth


def reference_mode_count(values, bandwidth, kernel, trim_count=0):
    """Count the antimodes, plus one, in the range of `values` without `trim_count` values at each end."""
    points = np.linspace(*np.sort(values)[[trim_count, -1 - trim_count]], 3000)
    slope_signs = np.sign(np.diff(reference_density(values, points, bandwidth, kernel)))
    return 1 + np.count_nonzero(np.diff(slope_signs[slope_signs != 0]) > 0)


def make_two_groups(rng, size, separation):
    """Draw from an equal mixture of two unit Gaussians whose means differ by `separation`."""
    return rng.normal(size=size) + separation * (rng.random(size) < 0.5)
