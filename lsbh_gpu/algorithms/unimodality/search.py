"""The multistart search for directions in which whitened scores have an antimode."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lsbh_gpu.algorithms.density.smoothing_kernels import evaluate_kernel
from lsbh_gpu.algorithms.unimodality.likelihood_ratios import (
    BANDWIDTHS,
    BINS_PER_STD,
    N_PADDING_BINS,
    get_min_child_size,
)
from lsbh_gpu.algorithms.unimodality.pursuit import (
    BALANCED_CONTRAST,
    SKEWED_CONTRAST,
    TAIL_CONTRAST,
    optimize_direction_block_kernel,
    optimize_direction_kernel,
)
from lsbh_gpu.algorithms.unimodality.templates import build_templates
from lsbh_gpu.backends import Array, Backend, HostArray, Scratch, copy_to_host

# The search is repeated in the subspaces of this many leading components. A small subspace has fewer spurious
# antimodes; nearly geometric growth keeps the total cost proportional to that of the largest.
_SUBSPACE_DIMENSIONS = (1, 2, 3, 5, 8)
MAX_COMPONENTS = _SUBSPACE_DIMENSIONS[-1]
"""The largest dimension searched. More raise the null distribution, and seldom show further subgroups."""
# From this size each start gets a block of threads: one data set has too few starts to fill a GPU with warps.
_MIN_BLOCK_SAMPLES = 4096
# Two subspaces whose squared canonical correlations all exceed this would repeat the same test.
_MIN_SHARED_VARIANCE = 0.98


def get_subspace_dimensions(n_components: int) -> list[int]:
    """List the dimensions of the nested subspaces that are searched.

    Parameters
    ----------
    n_components : int
        Dimension of the whole space.

    Returns
    -------
    list of int
        Ascending dimensions, of which the last is `n_components`.
    """
    return [*(dimension for dimension in _SUBSPACE_DIMENSIONS if dimension < n_components), n_components]


@cache
def build_initializations(n_components: int) -> HostArray:
    """Build the rows (subspace dimension, contrast, direction), (n_starts, 2 + q), sorted by dimension.

    Each axis is combined with the balanced contrast, the skewed contrast and the contrast of each tail.
    """
    signed_contrasts = [(BALANCED_CONTRAST, 1), (SKEWED_CONTRAST, 1), (TAIL_CONTRAST, 1), (TAIL_CONTRAST, -1)]
    return np.array(
        [
            [dimension, contrast, *(sign * np.eye(n_components)[axis])]
            for dimension in get_subspace_dimensions(n_components)
            for axis in range(dimension)
            for contrast, sign in (signed_contrasts if dimension > 1 else signed_contrasts[:1])
        ]
    )


@cache
def _build_biweight_taps() -> HostArray:
    """Build the convolution filter of each bandwidth, of shape (n_bandwidths, N_PADDING_BINS)."""
    return np.array(
        [
            [evaluate_kernel(False, abs(i + 1 - bandwidth) / bandwidth) for i in range(N_PADDING_BINS)]
            for bandwidth in BANDWIDTHS
        ]
    )


def _get_template_log_mass() -> HostArray:
    """Return the table of `build_templates`."""
    return build_templates()[0]


def estimate_search_bytes(n_components: int, n_samples: int) -> int:
    """Estimate the memory for searching one data set, including the data and their whitening."""
    result_size = len(build_initializations(n_components)) * len(BANDWIDTHS) * (2 + n_components)
    return 8 * (3 * n_components * n_samples + result_size)


def search_directions(backend: Backend, datasets: Array) -> Array:
    """Run projection pursuit from every initialization on a batch of data sets.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    datasets : array of shape (n_datasets, q, n)
        Whitened scores.

    Returns
    -------
    array of shape (n_datasets, n_starts, n_bandwidths, 2 + q)
        The maximum LLR, its threshold and its direction; all zero if there is no antimode.
    """
    n_datasets, n_components, n_samples = datasets.shape
    initializations = backend.load_constant(build_initializations, n_components)
    log_mass, n_unimodal = build_templates()
    results = backend.xp.zeros((n_datasets, len(initializations), len(BANDWIDTHS), 2 + n_components))
    # The range of n values of variance one is at most √(2n).
    max_bins = int(BINS_PER_STD * math.sqrt(2.02 * n_samples)) + 2 * N_PADDING_BINS + 8
    backend.launch(
        optimize_direction_block_kernel if n_samples >= _MIN_BLOCK_SAMPLES else optimize_direction_kernel,
        n_datasets * len(initializations),
        backend.to_device(datasets),
        initializations,
        backend.load_constant(_build_biweight_taps),
        backend.load_constant(_get_template_log_mass),
        n_unimodal,
        get_min_child_size(n_samples),
        Scratch((n_samples,), np.float64),
        Scratch((2, max_bins), np.float64),
        Scratch((n_components,), np.float64),
        Scratch(log_mass.shape[1:], np.float32),
        results,
    )
    return results


def compute_whitening_matrix(xp: Any, covariance: Array) -> Array:
    """Return the inverse Cholesky factor of each `covariance` (..., q, q), in the array namespace `xp`."""
    return xp.linalg.inv(xp.linalg.cholesky(covariance))


def whiten_scores(backend: Backend, scores: Array) -> tuple[Array, Array]:
    """Center scores and apply Cholesky whitening, which preserves the span of the leading components.

    Parameters
    ----------
    backend : Backend
        Backend that holds the array.
    scores : array of shape (..., q, n)
        One component per row, of full rank.

    Returns
    -------
    whitened_scores : array of shape (..., q, n)
        Scores with mean zero and identity covariance.
    whitening_matrix : array of shape (..., q, q)
        Lower triangular matrix that maps the centered scores to `whitened_scores`.
    """
    centered = scores - scores.mean(axis=-1, keepdims=True)
    covariance = centered @ centered.swapaxes(-1, -2) / scores.shape[-1]
    whitening_matrix = compute_whitening_matrix(backend.xp, covariance)
    return whitening_matrix @ centered, whitening_matrix


@dataclass(frozen=True, eq=False)
class AntimodeCandidates:
    """The best antimode of one data set for each initialization and bandwidth.

    Attributes
    ----------
    backend : Backend
    whitened_scores : device array of shape (q, n)
        The scores that were searched.
    whitening_matrix : ndarray of shape (q, q)
        Maps the centered scores to `whitened_scores`.
    means : ndarray of shape (q,)
    dimension_indices : ndarray of shape (n_starts,)
        Index of each initialization's subspace dimension in ``get_subspace_dimensions(q)``.
    llrs : ndarray of shape (n_starts, n_bandwidths)
        Log-likelihood ratios, in nats; zero if there is no antimode.
    thresholds : ndarray of shape (n_starts, n_bandwidths)
        Positions of the antimodes along the normalized directions.
    directions : ndarray of shape (n_starts, n_bandwidths, q)
        Directions in the whitened space, not normalized.
    """

    backend: Backend
    whitened_scores: Array
    whitening_matrix: HostArray
    means: HostArray
    dimension_indices: HostArray
    llrs: HostArray
    thresholds: HostArray
    directions: HostArray

    def compute_hyperplane(self, start_index: int, bandwidth_index: int) -> tuple[HostArray, float]:
        """Return the weights (q,) and the threshold of one antimode. The weighted scores have variance 1."""
        direction = self.directions[start_index, bandwidth_index]
        weights = direction @ self.whitening_matrix / np.linalg.norm(direction)
        return weights, float(self.thresholds[start_index, bandwidth_index] + weights @ self.means)


def find_antimodes(backend: Backend, scores: Array) -> AntimodeCandidates:
    """Whiten scores and search their projections for antimodes.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    scores : array of shape (q, n)
        One component per row, of full rank, with ``n >= 2 * MIN_SUBGROUP_SIZE``.

    Returns
    -------
    AntimodeCandidates
        The best antimode for each initialization and bandwidth.
    """
    return find_antimodes_batch(backend, [scores])[0]


def _compute_whitening_matrices(xp: Any, centered_sets: Sequence[Array]) -> list[Array]:
    """Return the whitening matrix of each of the `centered_sets` (q, n), from one batched factorization."""
    sizes = [len(centered) for centered in centered_sets]
    covariances = xp.tile(xp.eye(max(sizes)), (len(sizes), 1, 1))
    for covariance, centered, size in zip(covariances, centered_sets, sizes, strict=True):
        covariance[:size, :size] = centered @ centered.T / centered.shape[1]
    matrices = compute_whitening_matrix(xp, covariances)
    return [matrix[:size, :size] for matrix, size in zip(matrices, sizes, strict=True)]


def _search_by_shape(backend: Backend, datasets: Sequence[Array]) -> list[Array]:
    """Run `search_directions` on each of the `datasets` (q, n), with one launch for all of one shape."""
    indices_by_shape = defaultdict(list)
    results: dict[int, Array] = {}
    for index, dataset in enumerate(datasets):
        indices_by_shape[dataset.shape].append(index)
    for indices in indices_by_shape.values():
        stacked = backend.xp.stack([datasets[index] for index in indices])
        results.update(zip(indices, search_directions(backend, stacked), strict=True))
    return [results[index] for index in range(len(datasets))]


def find_antimodes_batch(backend: Backend, score_sets: Sequence[Array]) -> list[AntimodeCandidates]:
    """Run `find_antimodes` on several sets of scores, with three synchronizations in all.

    Parameters
    ----------
    backend : Backend
    score_sets : sequence of arrays of shape (q, n)
        Their shapes may differ.

    Returns
    -------
    list of AntimodeCandidates
    """
    if not score_sets:
        return []
    score_sets = [backend.to_device(scores, np.float64) for scores in score_sets]
    mean_sets = [scores.mean(axis=1) for scores in score_sets]
    centered_sets = [scores - means[:, None] for scores, means in zip(score_sets, mean_sets, strict=True)]
    matrices = _compute_whitening_matrices(backend.xp, centered_sets)
    datasets = [matrix @ centered for matrix, centered in zip(matrices, centered_sets, strict=True)]
    arrays, count = copy_to_host(*_search_by_shape(backend, datasets), *matrices, *mean_sets), len(datasets)
    return [
        AntimodeCandidates(
            backend=backend,
            whitened_scores=dataset,
            whitening_matrix=matrix,
            means=means,
            dimension_indices=np.unique(build_initializations(len(means))[:, 0], return_inverse=True)[1],
            llrs=results[..., 0],
            thresholds=results[..., 1],
            directions=results[..., 2:],
        )
        for dataset, results, matrix, means in zip(
            datasets, arrays[:count], arrays[count:-count], arrays[-count:], strict=True
        )
    ]


def find_new_dimensions(pairs: Sequence[tuple[AntimodeCandidates, AntimodeCandidates]]) -> list[HostArray]:
    """Find the subspaces of each search that an earlier search of the same samples does not span.

    Parameters
    ----------
    pairs : sequence of (AntimodeCandidates, AntimodeCandidates)
        Each search, and the earlier one. All pairs take one synchronization.

    Returns
    -------
    list of boolean ndarrays of shape (n_dimensions,)
        An element for each of ``get_subspace_dimensions(q)``.
    """
    products = copy_to_host(*(later.whitened_scores @ earlier.whitened_scores.T for later, earlier in pairs))
    masks = []
    for (antimodes, _), product in zip(pairs, products, strict=True):
        n_components, n_samples = antimodes.whitened_scores.shape
        dimensions, correlations = get_subspace_dimensions(n_components), product / n_samples
        is_new = np.ones(len(dimensions), bool)
        for index, dimension in enumerate(dimensions):
            if dimension <= correlations.shape[1]:
                canonical_correlations = np.linalg.svd(correlations[:dimension, :dimension], compute_uv=False)
                is_new[index] = canonical_correlations[-1] ** 2 < _MIN_SHARED_VARIANCE
        masks.append(is_new)
    return masks
