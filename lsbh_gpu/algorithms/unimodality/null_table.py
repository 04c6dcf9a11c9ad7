"""The tabulated null distribution of the antimode search, and p-values from it.

The distribution depends only on the sample size and on the subspaces searched. ``python -m bench.null_table``
simulates it and writes the table that ships with the package.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.unimodality.null import NULL_FAMILIES, simulate_null_llrs
from lsbh_gpu.algorithms.unimodality.search import AntimodeCandidates
from lsbh_gpu.backends import HostArray

TABLE_PATH = Path(__file__).with_name("null_table.npz")
SAMPLE_SIZES = (12, 13, 14, 16, 18, 20, 22, 25, 28, 32, 40, 50, 60, 80, 100, 128, 180, 256, 400, 640, 1024)
"""A size is rounded down to one of these. The null LLR changes slowly with it, and falls at large sizes."""
TAIL_PROBABILITIES = np.array([1, 0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005])
"""The upper tail probabilities of the tabulated quantiles. An exponential tail continues them."""

# The thresholds start from this quantile of the hypercube's LLR. They allocate the level among dimensions
# and bandwidths, and do not set it.
_NULL_THRESHOLD_QUANTILE = 0.9
# At wide bandwidths a hypercube has almost no antimodes, but a long-tailed distribution still has some.
_MIN_NULL_THRESHOLD = 2.0
# The narrowest bandwidth is useful only for many collinear groups, so it receives less of the level.
_BANDWIDTH_PENALTIES = (2.0, 0.0, 0.0, 0.0)
# Each larger subspace also receives less, because subgroups mostly separate in the leading components.
_DIMENSION_PENALTY = 0.35
# A factor above one further penalizes the searches with more degrees of freedom, whose null LLR is larger.
_THRESHOLD_SCALE = 1.25
# The scale of the tail is the mean excess of this fraction of the replicates, times this safety factor, and
# at least that of a likelihood ratio, 1. ``python -m bench.null_table --check`` compares a long simulation.
_TAIL_FRACTION, _TAIL_SCALE_FACTOR = 0.02, 1.25
# Small samples have a discrete statistic. One that equals a quantile to this tolerance does not exceed it.
_TIE_TOLERANCE = 1e-6
# A p-value of zero would have no logarithm.
_MIN_P_VALUE = 1e-300
# The number of quantiles that represent a null distribution in a plot.
_N_PLOTTED_QUANTILES = 250


class NullTable(NamedTuple):
    """The null distribution at one size. A mask indexes it by its bits, one for each subspace dimension.

    Attributes
    ----------
    thresholds : ndarray of shape (n_dimensions, n_bandwidths)
        The statistic is the maximum amount by which an LLR exceeds its threshold.
    quantiles : ndarray of shape (2 ** n_dimensions, n_probabilities)
        The statistic at `TAIL_PROBABILITIES`, in the least favorable family.
    tail_scales : ndarray of shape (2 ** n_dimensions,)
    """

    thresholds: HostArray
    quantiles: HostArray
    tail_scales: HostArray


def build_null_table(family_llrs: Sequence[HostArray]) -> NullTable:
    """Tabulate the results of `simulate_null_llrs` for each of `NULL_FAMILIES`."""
    n_dimensions = family_llrs[0].shape[1]
    penalties = _DIMENSION_PENALTY * np.arange(n_dimensions)[:, None] + _BANDWIDTH_PENALTIES
    levels = np.quantile(family_llrs[0], _NULL_THRESHOLD_QUANTILE, axis=0)
    thresholds = _THRESHOLD_SCALE * np.maximum(levels, _MIN_NULL_THRESHOLD) + penalties
    quantiles, scales = np.zeros((2**n_dimensions, len(TAIL_PROBABILITIES))), np.ones(2**n_dimensions)
    for bits in range(1, 2**n_dimensions):
        mask = (bits >> np.arange(n_dimensions)) % 2 == 1
        samples = [np.sort((llrs - thresholds)[:, mask].max(axis=(1, 2))) for llrs in family_llrs]
        family_quantiles = np.array([np.quantile(sample, 1 - TAIL_PROBABILITIES) for sample in samples])
        quantiles[bits], sample = family_quantiles.max(axis=0), samples[family_quantiles[:, -1].argmax()]
        tail = sample[-int(_TAIL_FRACTION * len(sample)) - 1 :]
        scales[bits] = max(1.0, _TAIL_SCALE_FACTOR * (tail[1:] - tail[0]).mean())
    return NullTable(thresholds, quantiles, scales)


@cache
def load_null_tables() -> dict[int, NullTable]:
    """Load the shipped table of each of `SAMPLE_SIZES`."""
    with np.load(TABLE_PATH) as arrays:
        rows = zip(*(arrays[name] for name in NullTable._fields), strict=True)
        return {size: NullTable(*row) for size, row in zip(SAMPLE_SIZES, rows, strict=True)}


def interpolate_p_values(table: NullTable, mask: HostArray, statistics: HostArray) -> HostArray:
    """Return the null probability of reaching each of the `statistics` in the subspaces of `mask`."""
    bits = int(mask @ 2 ** np.arange(len(mask)))
    quantiles = table.quantiles[bits] + _TIE_TOLERANCE * np.arange(1, len(TAIL_PROBABILITIES) + 1)
    excesses = np.maximum(statistics - quantiles[-1], 0) / table.tail_scales[bits]
    return np.exp(np.interp(statistics, quantiles, np.log(TAIL_PROBABILITIES)) - excesses)


@dataclass(frozen=True, eq=False)
class UnimodalityTest:
    """The null distribution for one set of samples, which was searched in one or more projections.

    Attributes
    ----------
    searches : sequence of (AntimodeCandidates, bool ndarray of shape (n_dimensions,))
        Each search, with the mask of the subspace dimensions that the test includes.
    n_replicates : int or None, default=None
        If set, this many replicates of each family are simulated, and replace the table down to their
        resolution.
    seed : int, default=0
        Seed of those replicates.
    """

    searches: Sequence[tuple[AntimodeCandidates, HostArray]]
    n_replicates: int | None = None
    seed: int = 0

    def _get_table_size(self) -> int:
        """Return the tabulated size that stands for the number of samples."""
        sample_count = self.searches[0][0].whitened_scores.shape[1]
        return max((size for size in SAMPLE_SIZES if size <= sample_count), default=SAMPLE_SIZES[0])

    def compute_statistics(self) -> list[HostArray]:
        """Compute each search's statistics (n_starts, n_bandwidths); minus infinity without an antimode."""
        thresholds = load_null_tables()[self._get_table_size()].thresholds
        return [
            np.where(
                (antimodes.llrs > 0) & mask[antimodes.dimension_indices, None],
                antimodes.llrs - thresholds[antimodes.dimension_indices],
                -np.inf,
            )
            for antimodes, mask in self.searches
        ]

    def _simulate_statistics(self, search_index: int, n_replicates: int) -> HostArray:
        """Simulate the maximum statistic (n_families, n_replicates) of one search."""
        (antimodes, mask), size = self.searches[search_index], self._get_table_size()
        arguments = antimodes.backend, size, len(antimodes.whitened_scores), n_replicates, self.seed
        llrs = np.array([simulate_null_llrs(*arguments, family) for family in NULL_FAMILIES])
        return (llrs - load_null_tables()[size].thresholds[: len(mask)])[:, :, mask].max(axis=(2, 3))

    def compute_p_values(self, statistics: HostArray) -> HostArray:
        """Compute the p-values (m,) of `statistics` (m,), summed over the searches (Bonferroni)."""
        p_values, table = np.zeros(len(statistics)), load_null_tables()[self._get_table_size()]
        for index, (_, mask) in enumerate(self.searches):
            tabulated = interpolate_p_values(table, mask, statistics)
            if self.n_replicates is None:
                p_values += tabulated
                continue
            replicates = np.sort(self._simulate_statistics(index, self.n_replicates))
            ranks = [np.searchsorted(row, statistics - _TIE_TOLERANCE) for row in replicates]
            counts = self.n_replicates - np.min(ranks, axis=0)
            simulated = (counts + 1) / (self.n_replicates + 1)
            p_values += np.where(counts > 0, simulated, np.minimum(simulated, tabulated))
        return np.clip(p_values, _MIN_P_VALUE, 1.0)

    def sample_null_statistics(self) -> HostArray:
        """Return evenly spaced quantiles of the first search's null statistic, or its replicates."""
        if self.n_replicates is not None:
            replicates = self._simulate_statistics(0, self.n_replicates)
            return replicates[replicates.mean(axis=1).argmax()]
        mask, table = self.searches[0][1], load_null_tables()[self._get_table_size()]
        levels = (np.arange(_N_PLOTTED_QUANTILES) + 0.5) / _N_PLOTTED_QUANTILES
        quantiles = table.quantiles[int(mask @ 2 ** np.arange(len(mask)))]
        return np.interp(-np.log(levels), -np.log(TAIL_PROBABILITIES), quantiles)
