"""Unimodal and bimodal template densities, each with approximately mean 0 and variance 1.

The isotonic likelihood ratio compares an antimode with every unimodal density, including one that is flat up
to the last sample. The statistic is increased when two Gaussians fit better than every common unimodal
density. See `likelihood_ratios.compute_template_llr`.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
from scipy import ndimage, special

from lsbh_gpu.backends import HostArray

# Resolution of the templates, in cells per standard deviation. The cost of a template fit is proportional to
# it, and a cell is half the half-width of the narrowest smoothing kernel.
CELLS_PER_STD = 8
# The templates are tabulated over this many standard deviations in each direction, which by Chebyshev's
# inequality includes at least 63/64 of any sample. The end cells contain the remaining mass.
TEMPLATE_RADIUS = 8

# Templates are smoothed at this multiple of the resolution, because the narrowest Gaussian noise is less
# than one cell wide.
_OVERSAMPLING_FACTOR = 4
# Added to each cell's probability, so that one outlier costs a template at most 11.5 nats.
_MIN_CELL_PROBABILITY = 1e-5
# Each mixture component is represented by this many quantiles: several for each oversampled cell.
_N_QUANTILES = 4000

_PROBABILITIES = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
_NORMAL_QUANTILES = special.ndtri(_PROBABILITIES)


def _tabulate_mixture(
    components: list[tuple[float, HostArray]], noise_std: float, total_scale: float = 1.0
) -> HostArray:
    """Compute the log cell probabilities of a mixture of (weight, quantiles) components plus Gaussian noise.

    The sum has variance one if `total_scale` is one.
    """
    values = np.concatenate([quantiles for _, quantiles in components])
    weights = np.repeat([weight for weight, _ in components], _N_QUANTILES)
    mean = np.average(values, weights=weights)
    scale = total_scale * np.sqrt((1 - noise_std**2) / np.average((values - mean) ** 2, weights=weights))
    n_cells = 2 * TEMPLATE_RADIUS * CELLS_PER_STD
    n_subcells = n_cells * _OVERSAMPLING_FACTOR
    positions = ((values - mean) * scale + TEMPLATE_RADIUS) * CELLS_PER_STD * _OVERSAMPLING_FACTOR
    mass = np.bincount(np.clip(positions, 0, n_subcells - 1).astype(int), weights, n_subcells) / weights.sum()
    mass = ndimage.gaussian_filter1d(mass, noise_std * CELLS_PER_STD * _OVERSAMPLING_FACTOR)
    return np.log(mass.reshape(n_cells, _OVERSAMPLING_FACTOR).sum(axis=1) + _MIN_CELL_PROBABILITY)


def _generate_unimodal_densities() -> Iterator[HostArray]:
    """Yield the log cell probabilities of each unimodal template."""
    bounded_family = [1 - (1 - _PROBABILITIES) ** (1 / power) for power in (1, 2, 4)]
    long_tailed_family = [np.exp(sigma * _NORMAL_QUANTILES) for sigma in (0.25, 0.5, 0.75, 1.0)]
    long_tailed_family += [special.gammaincinv(gamma_shape, _PROBABILITIES) for gamma_shape in (0.5, 1.0)]
    long_tailed_family += [special.stdtrit(df, _PROBABILITIES) for df in (3, 6)]
    noise_stds = (0.05, 0.15, 0.3, 0.5, 0.75)
    # The sample standard deviation estimates the scale of a long tail poorly, so that family has more scales.
    for family, scales in (bounded_family, (0.95, 1.0, 1.06)), (long_tailed_family, (0.85, 1.0, 1.25, 1.6)):
        for quantiles, noise_std, scale in product(family, noise_stds, scales):
            yield _tabulate_mixture([(1.0, quantiles)], noise_std, scale)
    for weight, uniform_width in product((0.12, 0.2, 0.3, 0.42), (3.5, 4.5, 5.5, 7.0, 9.0)):
        components = [(1 - weight, _NORMAL_QUANTILES), (weight, uniform_width * _PROBABILITIES)]
        yield _tabulate_mixture(components, 0.15)


def _generate_bimodal_densities() -> Iterator[HostArray]:
    """Yield the log cell probabilities of two-Gaussian mixtures with a broad contamination component."""
    weights = (0.5, 0.42, 0.35, 0.28, 0.22, 0.17, 0.13, 0.1, 0.07)
    for weight, separation, std in product(weights, (3.5, 4.2, 5.0, 6.0, 7.5, 10.0), (0.7, 1.0, 1.4)):
        components = [
            (1 - weight, _NORMAL_QUANTILES),
            (weight, separation + std * _NORMAL_QUANTILES),
            (0.02, weight * separation + (1.5 + separation / 2) * _NORMAL_QUANTILES),
        ]
        yield _tabulate_mixture(components, 0.05)


@cache
def build_templates() -> tuple[HostArray, int]:
    """Tabulate every template density and its reflection.

    Returns
    -------
    log_mass : float32 ndarray of shape (n_cells, n_templates)
        Log probability of each cell.
    n_unimodal : int
        Number of unimodal templates, which precede the bimodal ones.
    """
    unimodal = np.array(list(_generate_unimodal_densities()))
    bimodal = np.array(list(_generate_bimodal_densities()))
    log_mass = np.concatenate([unimodal, unimodal[:, ::-1], bimodal, bimodal[:, ::-1]]).T
    return np.ascontiguousarray(log_mass, np.float32), 2 * len(unimodal)
