"""Gibbs sampling from a Gaussian copula whose correlation matrix is a factor model (Hoff 2007)."""

import math
from collections.abc import Sequence

import numpy as np

from lsbh_gpu.algorithms.density.normal import compute_normal_cdf, compute_normal_quantile
from lsbh_gpu.backends import Array, Backend, HostArray, Scratch, copy_to_host, kernel
from lsbh_gpu.backends.random_numbers import draw_uniform

# As many factors as a projection has components.
_MAX_FACTORS = 8
# The correlations are refitted after each sweep. This many remove the modes of thresholded one-factor data.
_N_SWEEPS = 10
# A sample that is censored in many features moves into the tail very slowly. Before this sweep, when the
# loadings have settled, the factors are therefore made normal. The remaining sweeps reopen a real gap.
_NORMALIZATION_SWEEP = 8
# A smaller unique variance would make the sampler mix too slowly for `_N_SWEEPS`.
_MIN_UNIQUE_VARIANCE = 0.02
# Below this root mean square width of a feature's latent ranges, the other features say little about the
# position within a range, and one independent draw suffices.
_MIN_CONDITIONED_WIDTH = 0.5
# The normal density is nearly constant over this many standard deviations.
_MAX_UNIFORM_WIDTH = 0.1


def _draw_truncated_normal(mean: float, std: float, lower: float, upper: float, variate: float) -> float:
    """Transform a uniform `variate` to a normal one between `lower` and `upper`."""
    if upper - lower > _MAX_UNIFORM_WIDTH * std:
        # The lower tail of the distribution function keeps its relative precision.
        scale = -std if lower > mean else std
        low, high = compute_normal_cdf((lower - mean) / scale), compute_normal_cdf((upper - mean) / scale)
        value = mean + scale * compute_normal_quantile(low + (high - low) * variate)
        if lower <= value <= upper:
            return value
    return lower + (upper - lower) * variate


@kernel(threads_per_task=1)
def _run_sweep_kernel(
    task_index: int,
    worker_index: int,
    bounds: Array,
    precision: Array,
    seed: int,
    sweep_index: int,
    workspace: Array,
    latent: Array,
) -> None:
    """Redraw each `latent` (m, n) value of one sample, given its other values.

    The precision matrix is ``diag(precision[:, 0]) - precision[:, 1:] @ precision[:, 1:].T``.
    """
    products, (feature_count, column_count) = workspace[worker_index], precision.shape
    for column in range(1, column_count):
        products[column] = 0.0
    for feature in range(feature_count):
        for column in range(1, column_count):
            products[column] += precision[feature, column] * latent[feature, task_index]
    for feature in range(feature_count):
        lower, upper = bounds[0, feature, task_index], bounds[1, feature, task_index]
        if lower == upper:
            continue
        previous, diagonal = latent[feature, task_index], precision[feature, 0]
        gradient = diagonal * previous
        for column in range(1, column_count):
            diagonal -= precision[feature, column] ** 2
            gradient -= precision[feature, column] * products[column]
        variate = draw_uniform(seed, task_index, sweep_index * feature_count + feature)
        mean, std = previous - gradient / diagonal, 1.0 / math.sqrt(diagonal)
        latent[feature, task_index] = value = _draw_truncated_normal(mean, std, lower, upper, variate)
        for column in range(1, column_count):
            products[column] += precision[feature, column] * (value - previous)


class _CopulaSampler:
    """The latent values of one block, and a factor model that follows them by subspace iteration."""

    def __init__(self, backend: Backend, bounds: Array, seed: int) -> None:
        feature_count = bounds.shape[1]
        self._backend, self._bounds, self._seed = backend, bounds, seed
        self._unique_stds = np.ones((feature_count, 1))
        start = np.random.default_rng(seed).standard_normal((feature_count, min(feature_count, _MAX_FACTORS)))
        self._basis = np.linalg.qr(start)[0]
        self.latent = (bounds[0] + bounds[1]) / 2
        self.run_sweep(np.ones((feature_count, 1)), 0)

    def run_sweep(self, precision: HostArray, sweep_index: int) -> None:
        """Redraw all latent values, with `precision` (m, 1 + k) as in `_run_sweep_kernel`."""
        backend, workspace = self._backend, Scratch((1 + _MAX_FACTORS,), np.float64)
        arguments = (
            self._bounds,
            backend.to_device(precision),
            self._seed,
            sweep_index,
            workspace,
            self.latent,
        )
        backend.launch(_run_sweep_kernel, self.latent.shape[1], *arguments)

    def normalize_factors(self, precision: HostArray) -> None:
        """Shift the latent values that are free, so that the scores of each factor are normal quantiles."""
        backend, xp, weights = self._backend, self._backend.xp, precision[:, 1:]
        if not weights.size:
            return
        # The factors are orthogonal, so each is regressed separately.
        loadings = weights / precision[:, :1]
        scores = backend.to_device((weights / (weights * loadings).sum(axis=0)).T) @ self.latent
        ranks = xp.argsort(xp.argsort(scores, axis=1), axis=1)
        targets = scores.std(axis=1, keepdims=True) * backend.special.ndtri((ranks + 0.5) / ranks.shape[1])
        self.latent += (backend.to_device(loadings) @ (targets - scores)) * (
            self._bounds[0] < self._bounds[1]
        )

    def compute_moments(self) -> Array:
        """Compute the latent variances, and the covariance matrix times the scaled basis, as (m, 1 + k)."""
        xp, latent = self._backend.xp, self.latent
        products = latent @ (latent.T @ self._backend.to_device(self._basis / self._unique_stds))
        return (
            xp.concatenate([(latent * latent).sum(axis=1, keepdims=True), products], axis=1) / latent.shape[1]
        )

    def update_factors(self, moments: HostArray) -> HostArray:
        """Take one step of principal factor analysis, and return the precision for `run_sweep`."""
        variances, products = moments[:, :1], moments[:, 1:] / self._unique_stds
        eigenvalues, rotation = np.linalg.eigh(self._basis.T @ products)
        # Eigenvalues below the Marchenko-Pastur edge are sampling error.
        aspect_ratio = self.latent.shape[0] / self.latent.shape[1]
        is_factor = eigenvalues > (1 + math.sqrt(aspect_ratio)) ** 2
        scales = np.sqrt(eigenvalues[is_factor] - 1 - aspect_ratio) / eigenvalues[is_factor]
        loadings = self._unique_stds * (products @ rotation[:, is_factor]) * scales / np.sqrt(variances)
        communalities = (loadings**2).sum(axis=1, keepdims=True)
        loadings /= np.sqrt(np.maximum(communalities / (1 - _MIN_UNIQUE_VARIANCE), 1))
        unique_variances = np.maximum(1 - communalities, _MIN_UNIQUE_VARIANCE)
        self._basis = np.linalg.qr(products * self._unique_stds / np.sqrt(unique_variances))[0]
        self._unique_stds = np.sqrt(unique_variances)
        # Woodbury's identity gives the inverse of loadings @ loadings.T + diag(unique_variances).
        weighted = loadings / unique_variances
        eigenvalues, rotation = np.linalg.eigh(loadings.T @ weighted)
        return np.column_stack([1 / unique_variances, weighted @ rotation / np.sqrt(1 + eigenvalues)])


def draw_latent_values(backend: Backend, bound_sets: Sequence[Array], seeds: Sequence[int]) -> list[Array]:
    """Draw correlated normal values within their ranges, with one synchronization for each sweep.

    Parameters
    ----------
    backend : Backend
    bound_sets : sequence of device arrays of shape (2, m, n)
        The lower and upper bounds of each block.
    seeds : sequence of int
        One for each block.

    Returns
    -------
    list of device arrays of shape (m, n)
    """
    samplers = [_CopulaSampler(backend, *arguments) for arguments in zip(bound_sets, seeds, strict=True)]
    widths = copy_to_host(*(((upper - lower) ** 2).mean(axis=1).max() ** 0.5 for lower, upper in bound_sets))
    active_samplers = [
        sampler
        for sampler, width in zip(samplers, widths, strict=True)
        if width > _MIN_CONDITIONED_WIDTH and len(sampler.latent) > 1
    ]
    for sweep_index in range(1, 1 + _N_SWEEPS * bool(active_samplers)):
        all_moments = copy_to_host(*(sampler.compute_moments() for sampler in active_samplers))
        for sampler, moments in zip(active_samplers, all_moments, strict=True):
            precision = sampler.update_factors(moments)
            if sweep_index == _NORMALIZATION_SWEEP:
                sampler.normalize_factors(precision)
            sampler.run_sweep(precision, sweep_index)
    return [sampler.latent for sampler in samplers]
