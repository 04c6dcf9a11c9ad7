"""Reference implementations of the antimode statistics, which import nothing from the package."""

import numpy as np

BINS_PER_STD = 16
BANDWIDTHS = (4, 7, 11, 17)


def reference_histogram(values):
    """Return the counts in bins of width 1/16, padded at both ends, and the bin centers."""
    bin_indices = np.floor(values * BINS_PER_STD).astype(int)
    offset = bin_indices.min() - 40
    counts = np.bincount(bin_indices - offset, minlength=bin_indices.max() - offset + 41).astype(float)
    return counts, (offset + np.arange(len(counts)) + 0.5) / BINS_PER_STD


def reference_biweight_density(counts, bandwidth):
    distances = np.arange(len(counts))[:, None] - np.arange(len(counts))
    return np.maximum(1 - (distances / bandwidth) ** 2, 0) ** 2 @ counts


def reference_antimode_depths(counts, density, min_child_size):
    """Map each admissible antimode's bin index to its square-root depth below the lower mode."""
    depths = {}
    for i in range(1, len(counts) - 1):
        mode_density = min(density[:i].max(), density[i + 1 :].max())
        is_antimode = density[i] <= min(density[i - 1], density[i + 1]) and density[i] < mode_density
        child_size = min(counts[:i].sum(), counts[i + 1 :].sum())
        if is_antimode and child_size >= min_child_size and mode_density >= 0.6 * min_child_size:
            depths[i] = np.sqrt(mode_density) - np.sqrt(density[i])
    return depths


def reference_isotonic_llr(counts, density, mode, antimode, other_mode):
    """Compute the decrease in log-likelihood from pooling the bins between `mode` and `antimode`."""
    if mode > antimode:
        reflected_indices = (len(counts) - 1 - index for index in (mode, antimode, other_mode))
        return reference_isotonic_llr(counts[::-1], density[::-1], *reflected_indices)
    pooled_indices = list(range(mode, antimode + 1))
    while True:
        pooled_density = density[pooled_indices].mean()
        if density[pooled_indices[0] - 1] > pooled_density:
            pooled_indices.insert(0, pooled_indices[0] - 1)
        elif density[pooled_indices[-1] + 1] < pooled_density and pooled_indices[-1] + 1 != other_mode:
            pooled_indices.append(pooled_indices[-1] + 1)
        else:
            return sum(counts[i] * np.log(density[i] / pooled_density) for i in pooled_indices if counts[i])
