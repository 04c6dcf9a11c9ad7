"""Estimates of a job's duration on each backend, from which `select_backend` chooses.

Only the difference between the two estimates matters, so they omit host work that both backends share. The
coefficients are rough fits to `python -m bench.gpu` on an H100 beside 16 threads and to docs/speed.md,
except where a comment gives another source.
"""

import math
from typing import NamedTuple

import numba

# Outside PRIM's resamples, the search of the default fit took about 3.4 times as long on 2 threads as on 16.
_THREAD_SCALING_EXPONENT = 0.6
# The largest subsamples in which the default search builds neighbor graphs, and tests for antimodes.
_MAX_GRAPH_SAMPLES, _MAX_TESTED_SAMPLES = 1200, 30_000
# Its sparse PCA reads at most about this many values of a node.
_MAX_FITTED_VALUES = 10**7
# The published analysis has about this many components, and resamples times peeling fractions.
_PAPER_COMPONENTS, _PAPER_TRAJECTORIES = 2, 200_000


class JobCost(NamedTuple):
    """The estimated duration of a job on each backend, without CUDA start-up and the transfer of the input.

    Attributes
    ----------
    cpu_seconds, gpu_seconds : float
    """

    cpu_seconds: float
    gpu_seconds: float


def _estimate_thread_speedup() -> float:
    """Estimate the speedup of the CPU backend's threads over one thread."""
    return numba.config.NUMBA_NUM_THREADS**_THREAD_SCALING_EXPONENT


def estimate_fit_cost(n_samples: int, n_features: int, n_values: int) -> JobCost:
    """Estimate the cost of the default fit, or of its stability scores, on `n_values` stored values."""
    # The CPU terms fit single-thread times from 60 × 1,500 to 100,000 × 50. The GPU's constant is a judgment
    # of the cost of the 5,000 to 20,000 array operations of a fit.
    search_seconds = 0.35 * min(n_samples / _MAX_GRAPH_SAMPLES, 1.0) + 5e-5 * min(
        n_samples, _MAX_TESTED_SAMPLES
    )
    sparse_pca_seconds = 1.3e-7 * min(n_values, _MAX_FITTED_VALUES)
    single_thread_seconds = 0.1 + search_seconds + sparse_pca_seconds + 5e-6 * n_samples + 2e-8 * n_values
    gpu_seconds = 0.25 + 5e-7 * n_samples + 1e-10 * n_values
    return JobCost(single_thread_seconds / _estimate_thread_speedup(), gpu_seconds)


def estimate_pass_cost(n_values: int) -> JobCost:
    """Estimate the cost of reading `n_values` values once, as prediction and screening by variance do."""
    return JobCost(2e-9 * n_values / _estimate_thread_speedup(), 0.005 + 2e-11 * n_values)


def estimate_prim_cost(n_values: int, n_trajectories: int = 1) -> JobCost:
    """Estimate the cost of PRIM on `n_values` values, with a trajectory per resample and peeling fraction.

    Each trajectory is sequential, so a single one is faster on the CPU.
    """
    n_rounds = math.ceil(n_trajectories / numba.config.NUMBA_NUM_THREADS)
    return JobCost(1.5e-8 * n_values * n_rounds, 0.02 + n_values * (8e-7 + 6e-11 * n_trajectories))


def estimate_paper_cost(n_samples: int, n_features: int, n_values: int) -> JobCost:
    """Estimate the cost of the published method, nearly all of which is PRIM on resamples of the scores."""
    return estimate_prim_cost(_PAPER_COMPONENTS * n_samples, _PAPER_TRAJECTORIES)


def estimate_sparse_pca_cost(n_values: int, *, is_elastic_net: bool = False) -> JobCost:
    """Estimate the cost of sparse PCA on `n_values` values. The elastic net synchronizes at every step."""
    gpu_seconds = (0.1 if is_elastic_net else 0.05) + 2e-9 * n_values
    return JobCost(4e-8 * n_values / _estimate_thread_speedup(), gpu_seconds)


def estimate_density_cost(n_samples: int, n_densities: int) -> JobCost:
    """Estimate the cost of critical bandwidths or mode counts, with a density per feature and resample."""
    single_thread_seconds = n_densities * (2e-5 + 7e-8 * n_samples)
    return JobCost(single_thread_seconds / _estimate_thread_speedup(), 0.03 + single_thread_seconds / 10)
