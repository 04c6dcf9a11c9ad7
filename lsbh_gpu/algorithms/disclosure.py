"""Statistical disclosure control: which summaries may be stored in a model, and at what precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lsbh_gpu.backends import Array, HostArray, copy_to_host
from lsbh_gpu.backends.indexing import find_true_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.moments import ColumnMoments
from lsbh_gpu.data.stored_matrix import iterate_chunks

MIN_GROUP_SIZE = 5
"""Minimum number of independent samples in a stored summary; the model file's documented guarantee."""

# This many values that differ from their predecessors, or contributions among some of the rows, prove that
# MIN_GROUP_SIZE values differ from any one value.
_MIN_PROOF_COUNT = 2 * MIN_GROUP_SIZE - 1
# The first stage decides continuous features, and the second nearly all discrete ones, without a full sort.
_N_FIRST_STAGE_ROWS, _N_SECOND_STAGE_ROWS = _MIN_PROOF_COUNT + 2, 512
# Averaging replicates changes the last bits of a shared value.
_TIE_TOLERANCE = 1e-14
# Steps of 19% are coarser than one sample's effect on a mean, unless that sample is far from the others.
_TRANSFORM_STEPS_PER_OCTAVE = 4


def count_contributions(xp: Any, values: Array) -> tuple[Array, Array]:
    """Count the values that determine the mean of each column.

    Missing values, zeros and a value that most samples share, such as a detection limit, do not count: they
    can be guessed and subtracted from the mean.

    Parameters
    ----------
    xp : module
        The array namespace of `values`.
    values : array of shape (n_samples, n_features)

    Returns
    -------
    counts : array of shape (n_features,)
    baseline : array of shape (n_features,)
        The value that most samples share, and otherwise 0.
    """
    present_counts, nonzero_counts = (~xp.isnan(values)).sum(axis=0), (abs(values) > 0).sum(axis=0)
    if not len(values):
        return nonzero_counts, xp.zeros(values.shape[1])
    medians = xp.take_along_axis(xp.sort(values, axis=0), present_counts[None] // 2, axis=0)[0]
    tie_counts = (abs(values - medians) <= _TIE_TOLERANCE * abs(medians)).sum(axis=0)
    has_majority = 2 * tie_counts > present_counts
    counts = xp.minimum(nonzero_counts, present_counts - tie_counts * has_majority)
    return counts, xp.where(has_majority, medians, 0.0)


def find_supported_features(
    matrices: Sequence[FeatureMatrix], row_groups: Sequence[Array], moments: Sequence[ColumnMoments]
) -> list[Array]:
    """Find the features with at least `MIN_GROUP_SIZE` contributions, in several groups of rows.

    The mean or standard deviation of any other feature that varies discloses individual values. See
    `count_contributions`. The number of synchronizations does not depend on the number of groups.

    Parameters
    ----------
    matrices : sequence of FeatureMatrix
        The matrix of each group. Each row must be an independent sample.
    row_groups : sequence of index arrays
    moments : sequence of ColumnMoments
        The moments of each group, with arrays of shape (n_features,).

    Returns
    -------
    list of boolean arrays of shape (n_features,)
        On the device.
    """
    # Offsets would hide the shared values, and can be added back.
    matrices, supported, undecided = [X.remove_adjustment() for X in matrices], [], []
    for X, rows, group in zip(matrices, row_groups, moments, strict=True):
        is_candidate = (group.nonzero_counts >= MIN_GROUP_SIZE) & (group.variances > 0)
        values = X.gather_block(rows[:_N_FIRST_STAGE_ROWS])
        change_counts = (abs(values[1:] - values[:-1]) > 4 * _TIE_TOLERANCE * abs(values[1:])).sum(axis=0)
        has_zeros = group.counts - group.nonzero_counts >= MIN_GROUP_SIZE
        supported.append(is_candidate & (has_zeros | (change_counts >= _MIN_PROOF_COUNT)))
        undecided.append(is_candidate & ~supported[-1])
    for max_rows in _N_SECOND_STAGE_ROWS, None:
        undecided_counts = copy_to_host(*(mask.sum() for mask in undecided))
        for index, (X, rows, count) in enumerate(zip(matrices, row_groups, undecided_counts, strict=True)):
            if not count:
                continue
            xp, stage_rows = X.backend.xp, rows[:max_rows]
            columns = find_true_indices(xp, undecided[index], count)
            is_final = len(stage_rows) == len(rows)
            for chunk in iterate_chunks(len(columns), len(stage_rows)):
                counts = count_contributions(xp, X.gather_block(stage_rows, columns[chunk]))[0]
                supported[index][columns[chunk]] = counts >= (
                    MIN_GROUP_SIZE if is_final else _MIN_PROOF_COUNT
                )
            undecided[index] &= ~supported[index] & (not is_final)
        if not any(undecided_counts):
            break
    return supported


def summarize_row_groups(
    X: FeatureMatrix, row_groups: Sequence[Array] | None = None
) -> list[tuple[ColumnMoments, Array]]:
    """Return the moments and the `find_supported_features` of groups of rows of `X`, or of all rows."""
    row_groups = [X.backend.xp.arange(X.shape[0])] if row_groups is None else row_groups
    moments = X.compute_moments(row_groups).split_groups()
    return list(zip(moments, find_supported_features([X] * len(moments), row_groups, moments), strict=True))


def round_geometric(values: HostArray | float, steps_per_octave: int) -> HostArray:
    """Round non-negative `values` to the nearest power of ``2 ** (1 / steps_per_octave)``; 0 stays 0."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.exp2(np.round(np.log2(values) * steps_per_octave) / steps_per_octave))


def round_to_resolution(values: HostArray, resolution: HostArray) -> HostArray:
    """Round `values` to multiples of the power of two nearest to `resolution`, where that is positive."""
    steps = round_geometric(resolution, 1)
    return np.where(steps > 0, np.round(values / np.where(steps > 0, steps, 1.0)) * steps, values)


def coarsen_offset(offset: float) -> float:
    """Round a transform's `offset`, which as a quantile is one sample's value, to two significant digits."""
    return float(f"{offset:.2g}")


def coarsen_profile(profile: HostArray, is_supported: HostArray) -> HostArray:
    """Remove individual values from a non-negative per-feature mean, `profile` (n_features,).

    Features outside the mask `is_supported`, from `find_supported_features`, that are not zero throughout
    share their average. Rounding prevents recovering a small class by subtracting the other classes' means.
    """
    is_pooled = ~is_supported & (profile > 0)
    pooled_mean = profile[is_pooled].mean() if is_pooled.sum() >= MIN_GROUP_SIZE else 0.0
    return round_geometric(np.where(is_pooled, pooled_mean, profile), _TRANSFORM_STEPS_PER_OCTAVE)
