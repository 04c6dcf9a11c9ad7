"""Simulation of the antimode search under the null hypothesis that every projection is unimodal.

No single unimodal distribution is least favorable at every size and bandwidth, so three are simulated. Their
axes are parallel to the initial directions of the search.
"""

from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from lsbh_gpu.algorithms.unimodality.search import (
    build_initializations,
    estimate_search_bytes,
    get_subspace_dimensions,
    search_directions,
    whiten_scores,
)
from lsbh_gpu.backends import WARP_SIZE, Array, Backend, HostArray, kernel, map_batches, to_host
from lsbh_gpu.backends.random_numbers import draw_uniform
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank

NULL_FAMILIES = ("uniform", "uniform tail", "log-normal")
"""A hypercube; a Gaussian whose first axis has a long flat tail; and independent log-normal axes."""

# The weight of the flat tail, and its length in standard deviations: those of the benchmark's scenario in
# which a test calibrated on the hypercube alone rejected 16%.
_TAIL_WEIGHT, _TAIL_LENGTH = 0.25, 7.0
# Keeps the normal quantile of a uniform variate finite.
_MIN_VARIATE = 1e-12


@kernel(threads_per_task=WARP_SIZE)
def _draw_uniform_kernel(
    task_index: int, worker_index: int, seed: int, first_stream: int, replicates: Array
) -> None:
    """Fill one row of `replicates` with uniform variates from the stream ``first_stream + task_index``."""
    for i in range(get_thread_rank(), replicates.shape[1], get_group_size()):
        replicates[task_index, i] = draw_uniform(seed, first_stream + task_index, i)


def _transform_variates(backend: Backend, variates: Array, family: str) -> Array:
    """Transform uniform `variates` (n_replicates, q + 1, n) to samples (n_replicates, q, n) of `family`."""
    if family == "uniform":
        return variates[:, 1:]
    samples = backend.special.ndtri(backend.xp.maximum(variates[:, 1:], _MIN_VARIATE))
    if family == "log-normal":
        return backend.xp.exp(samples)
    is_in_tail = variates[:, 0] < _TAIL_WEIGHT
    samples[:, 0] = backend.xp.where(is_in_tail, _TAIL_LENGTH * variates[:, 1], samples[:, 0])
    return samples


def _simulate_batch(
    backend: Backend, batch: range, *, n_samples: int, n_components: int, seed: int, family: str
) -> tuple[Array]:
    """Compute the maximum LLRs, (len(batch), n_dimensions, n_bandwidths), of the replicates in `batch`."""
    variates = backend.xp.empty((len(batch), (n_components + 1) * n_samples))
    backend.launch(_draw_uniform_kernel, len(batch), seed, batch.start, variates)
    samples = _transform_variates(backend, variates.reshape(len(batch), -1, n_samples), family)
    llrs = search_directions(backend, whiten_scores(backend, samples)[0])[..., 0]
    start_dimensions = build_initializations(n_components)[:, 0]
    offsets = np.searchsorted(start_dimensions, [*get_subspace_dimensions(n_components), np.inf]).tolist()
    return (backend.xp.stack([llrs[:, start:stop].max(axis=1) for start, stop in pairwise(offsets)], axis=1),)


@lru_cache(maxsize=256)
def get_null_cache(*key: str | int) -> dict[str, HostArray]:
    """Return the mutable cache entry that stores the replicates simulated for `key`."""
    return {}


def simulate_null_llrs(
    backend: Backend, n_samples: int, n_components: int, n_replicates: int, seed: int, family: str = "uniform"
) -> HostArray:
    """Simulate the maximum LLRs under the null hypothesis, reusing cached replicates.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    n_samples, n_components : int
        Size and dimension of a replicate.
    n_replicates : int
        Number of Monte Carlo replicates.
    seed : int
        Seed. A replicate depends on its index, and not on `n_replicates`.
    family : str, default="uniform"
        One of `NULL_FAMILIES`.

    Returns
    -------
    ndarray of shape (n_replicates, n_dimensions, n_bandwidths)
        Maximum LLR for each subspace dimension and bandwidth.
    """
    cache_entry = get_null_cache(backend.name, n_samples, n_components, seed, family)
    if (cached_count := len(cache_entry.get("llrs", ()))) < n_replicates:
        (llrs,) = map_batches(
            backend,
            partial(
                _simulate_batch, n_samples=n_samples, n_components=n_components, seed=seed, family=family
            ),
            range(cached_count, n_replicates),
            item_bytes=2 * estimate_search_bytes(n_components, n_samples),
            label="Simulating null replicates",
        )
        cache_entry["llrs"] = np.concatenate([*cache_entry.values(), to_host(llrs)])
    return cache_entry["llrs"][:n_replicates]
