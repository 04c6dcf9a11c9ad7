"""Estimating how many bits an attacker must guess to enumerate a sample's hashed values."""

from dataclasses import dataclass

import numpy as np

from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host, get_backend, kernel

# A more frequent mode is likely a detection limit or a fill value, which a whole row can share.
_MAX_MODE_FRACTION = 0.25


def select_bits(value: Array, mode: Array, mode_bits: Array, other_bits: Array) -> Array:
    """Select the information in `value` from the fields of an `EntropyModel`, for scalars or arrays."""
    return (abs(value) > 0) * ((value == mode) * mode_bits + (value != mode) * other_bits)


@dataclass(frozen=True, eq=False)
class EntropyModel:
    """The information content of each feature's values, in bits.

    Attributes
    ----------
    modes : ndarray of shape (n_features,)
        The most frequent value.
    mode_bits, other_bits : ndarray of shape (n_features,)
        The information in the mode, and in any other value. Zero and missing values have none: a row of
        them is the first guess, however improbable.
    mean_bits : ndarray of shape (n_features,)
        The average over the samples of the estimate.
    """

    modes: HostArray
    mode_bits: HostArray
    other_bits: HostArray
    mean_bits: HostArray


@kernel(threads_per_task=1)
def _count_ties(task_index: int, worker_index: int, ordered: Array, modes: Array, counts: Array) -> None:
    """Write the mode of one sorted row of `ordered` to `modes`, and four counts to `counts` (4, n_features).

    They count the values equal to the mode, the values present, the nonzero values and the equal pairs.
    """
    values = ordered[task_index]
    mode_index = mode_count = run_length = present_count = nonzero_count = pair_count = 0
    for index in range(values.size):
        run_length = run_length + 1 if index > 0 and values[index] == values[index - 1] else 1
        if run_length > mode_count:
            mode_index, mode_count = index, run_length
        present_count += 1 if values[index] == values[index] else 0
        nonzero_count += 1 if abs(values[index]) > 0 else 0
        pair_count += run_length - 1
    modes[task_index] = values[mode_index]
    counts[0, task_index], counts[1, task_index] = mode_count, present_count
    counts[2, task_index], counts[3, task_index] = nonzero_count, pair_count


def estimate_marginal_entropy(backend: Backend, values: Array) -> EntropyModel:
    """Estimate the information in each column of float32 `values` (n_samples, n_features) on the device.

    Values other than the mode get their collision entropy, the negative logarithm of the probability that two
    are equal. One collision is added to the count, so that no estimate exceeds what the sample can show.
    """
    xp, (sample_count, feature_count) = backend.xp, values.shape
    ordered = values.T.copy()
    ordered.sort(axis=1)
    modes, counts = xp.empty(feature_count, np.float32), xp.empty((4, feature_count), np.int64)
    backend.launch(_count_ties, feature_count, ordered, modes, counts)
    modes, (mode_counts, present_counts, nonzero_counts, pair_counts) = copy_to_host(modes, counts)

    present_counts = np.maximum(present_counts, 1)
    other_counts = present_counts - mode_counts
    collision_counts = pair_counts - mode_counts * (mode_counts - 1) / 2
    collision_bits = np.log2((other_counts * (other_counts - 1) / 2 + 1) / (collision_counts + 1))
    other_bits = np.log2(present_counts / np.maximum(other_counts, 1)) + collision_bits
    # Where no value recurs, the mode is an arbitrary one.
    mode_bits = np.where(mode_counts > 1, np.log2(present_counts / mode_counts), other_bits)
    mode_bits[mode_counts > _MAX_MODE_FRACTION * present_counts] = 0
    mode_bits, other_bits = mode_bits.astype(np.float32), other_bits.astype(np.float32)
    nonzero_mode_counts = mode_counts * (np.abs(modes) > 0)
    total_bits = nonzero_mode_counts * mode_bits + (nonzero_counts - nonzero_mode_counts) * other_bits
    return EntropyModel(modes, mode_bits, other_bits, total_bits / sample_count)


def estimate_conditional_entropy(values: HostArray) -> EntropyModel:
    """Estimate the information in each column of host `values` (n_samples, n_features), given earlier ones.

    Each column loses the Gaussian mutual information with the earlier column that it is most correlated with,
    so a copy of a column adds nothing.
    """
    model = estimate_marginal_entropy(get_backend("numpy"), values)
    # NumPy sums contiguous columns pairwise, which limits the rounding error in single precision.
    values = np.asfortranarray(values)
    is_present = np.isfinite(values)
    centered = np.where(is_present, values, 0).astype(np.float64)
    centered -= is_present * (centered.sum(axis=0) / np.maximum(is_present.sum(axis=0), 1))
    centered /= np.maximum(np.linalg.norm(centered, axis=0), np.finfo(float).tiny)
    max_squared_correlations = np.tril((centered.T @ centered) ** 2, -1).max(axis=1, initial=0)
    shared_bits = -0.5 * np.log2(np.maximum(1 - max_squared_correlations, np.finfo(float).eps))
    mean_bits = select_bits(values, model.modes, model.mode_bits, model.other_bits).mean(axis=0)
    fractions = (1 - shared_bits / np.maximum(mean_bits, np.finfo(np.float32).eps)).clip(0).astype(np.float32)
    return EntropyModel(
        model.modes, model.mode_bits * fractions, model.other_bits * fractions, model.mean_bits * fractions
    )
