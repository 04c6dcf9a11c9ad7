"""Rejecting the candidate splits that the adjusted covariates explain within a node.

The adjustment subtracts the same effects from all subgroups. Real effects differ somewhat between subgroups,
so within one the batches can still be separated. Centering them again would split a nested subgroup that some
batches lack. A candidate must instead separate samples that have the same covariates.
"""

import numpy as np

from lsbh_gpu.algorithms.search.unsupervised.candidates import SplitCandidate
from lsbh_gpu.backends import HostArray, copy_to_host, to_host
from lsbh_gpu.data.design import Design
from lsbh_gpu.data.feature_matrix import FeatureMatrix

# A judgment between two calculated values of `compute_partial_fraction`: about 0.15 for two batches that are
# 3 standard deviations apart, and 0.36 for subgroups that make up 90% of one batch and 10% of the other.
_MIN_PARTIAL_FRACTION = 0.25
# This many random columns estimate the fraction of residual degrees of freedom to about 5% in 30 rows.
_N_RANDOM_COLUMNS = 32
# With fewer points on a side, a hyperplane is evaluated on all tested rows instead of their subsample.
_MIN_SIDE_SIZE = 30


def compute_partial_fraction(design: Design, positions: HostArray, sides: HostArray) -> float:
    """Compute the fraction of the sum of squares between the `sides` that `design` does not explain.

    Parameters
    ----------
    design : Design
        With n rows, and a constant term.
    positions : ndarray of shape (n,)
        Along the axis of the split.
    sides : boolean ndarray of shape (n,)

    Returns
    -------
    float
        At most the fraction of the variance of `sides` that `design` leaves. 1 if the sides have equal means.
    """
    centered = sides - sides.mean()
    if not (total_product := float(centered @ positions)):
        return 1.0
    residuals = centered - design.compute_fit(centered[:, None])[:, 0]
    variance_ratio = max(float(residuals @ residuals / (centered @ centered)), np.finfo(float).eps)
    return min(variance_ratio, (float(residuals @ positions) / total_product) ** 2 / variance_ratio)


class ConfoundingFilter:
    """The check of one node's candidates against the covariates.

    Parameters
    ----------
    X : FeatureMatrix
    node_size : int
        The number of rows in the node. The effects were fitted to all rows, so such a node needs no check.
    """

    def __init__(self, X: FeatureMatrix, node_size: int) -> None:
        self._is_enabled = X.is_adjusted and node_size < X.shape[0]
        self._designs: dict[int, tuple[Design, float]] = {}

    def _get_design(self, candidate: SplitCandidate, row_count: int) -> tuple[Design, float]:
        """Return the design of the first `row_count` tested rows, and the variance fraction it leaves."""
        if row_count not in self._designs:
            X, rows, _ = candidate.search.fit.data
            offsets = X.get_offsets(rows[:row_count])
            design = Design.from_entries(*copy_to_host(offsets.indices, offsets.weights))
            noise = np.random.default_rng(0).normal(size=(row_count, _N_RANDOM_COLUMNS))
            self._designs[row_count] = design, (noise - design.compute_fit(noise)).var() / noise.var()
        return self._designs[row_count]

    def is_eligible(self, candidate: SplitCandidate) -> bool:
        """Return whether `candidate` separates samples that have the same covariates."""
        if not self._is_enabled:
            return True
        search, sides = candidate.search, candidate.mask
        if candidate.direction is None:
            positions = search.points @ ((sides - sides.mean()) @ search.points)
        elif candidate.smaller_size < _MIN_SIDE_SIZE and len(sides) < len(search.scores):
            positions = to_host(search.scores @ search.backend.to_device(candidate.direction))
            sides = positions > candidate.threshold
        else:
            positions = search.points @ candidate.direction
        # Many small batches explain much of any split by chance.
        design, chance_fraction = self._get_design(candidate, len(sides))
        return compute_partial_fraction(design, positions, sides) >= _MIN_PARTIAL_FRACTION * chance_fraction
