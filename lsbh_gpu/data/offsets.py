"""A low-rank term that `FeatureMatrix` subtracts from the transformed values as it reads them."""

from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy import uint64
from scipy import sparse

from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank

# Bounds a dense chunk of the design to 32 MB.
_MAX_DESIGN_ELEMENTS = 2**22
# Makes the normal equations of a redundant design solvable, and is far above float64 rounding error.
_RIDGE = 1e-9


class Offsets(NamedTuple):
    """The matrix ``design @ effects``, where each row of the design has `n_terms` entries.

    Attributes
    ----------
    indices : int32 array of shape (n_samples, n_terms)
        The row of `effects` for each entry of the design.
    weights : float64 array of shape (n_samples, n_terms)
        The entries: 1 for the level of a categorical covariate, or the value of a continuous one.
    effects : float64 array of shape (n_effects, n_features)
    """

    indices: Array
    weights: Array
    effects: Array

    def select_rows(self, rows: Array) -> "Offsets":
        """Return the offsets of these `rows`."""
        return Offsets(self.indices[rows], self.weights[rows], self.effects)

    def compute_values(self) -> Array:
        """Compute the dense offsets (n_samples, n_features)."""
        values = self.weights[:, :1] * self.effects[self.indices[:, 0]]
        for term in range(1, self.indices.shape[1]):
            values += self.weights[:, term, None] * self.effects[self.indices[:, term]]
        return values

    def build_design(self, xp: Any) -> Array:
        """Build the dense design (n_samples, n_effects)."""
        design, rows = xp.zeros((len(self.indices), len(self.effects))), xp.arange(len(self.indices))
        for term in range(self.indices.shape[1]):
            design[rows, self.indices[:, term]] += self.weights[:, term]
        return design


class NoiseLevels(NamedTuple):
    """The levels of a covariate whose noise differs from that of all samples.

    Attributes
    ----------
    level_ids : int32 array of shape (n_samples,)
        0 for the samples of all other levels.
    factors : array of shape (n_levels,)
        The pooled standard deviation of the noise over that of each level.
    """

    level_ids: Array
    factors: Array


def create_empty_offsets(backend: Backend) -> Offsets:
    """Create the offsets without terms, which the kernels take for an unadjusted matrix."""
    xp = backend.xp
    return Offsets(xp.empty((0, 0), np.int32), xp.empty((0, 0)), xp.empty((0, 0)))


def append_mean_rows(backend: Backend, offsets: Offsets, rows: Array, group_sizes: HostArray) -> Offsets:
    """Append to `offsets` one row for the mean of each consecutive group of `rows`."""
    xp, (indices, weights) = backend.xp, copy_to_host(*offsets.select_rows(rows)[:2])
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes * indices.shape[1])
    means = sparse.csr_array((weights.ravel() / group_sizes[groups], (groups, indices.ravel())))
    term_counts = np.diff(means.indptr)
    is_term = np.arange(max(term_counts.max(), indices.shape[1])) < term_counts[:, None]
    arrays = []
    for array, values in (offsets.indices, means.indices), (offsets.weights, means.data):
        new_rows = np.zeros(is_term.shape, array.dtype)
        new_rows[is_term] = values
        padding = xp.zeros((len(array), is_term.shape[1] - array.shape[1]), array.dtype)
        arrays.append(xp.concatenate([xp.concatenate([array, padding], axis=1), backend.to_device(new_rows)]))
    return Offsets(arrays[0], arrays[1], offsets.effects)


def compute_offset(indices: Array, weights: Array, effects: Array, row: int, column: SupportsIndex) -> float:
    """Return the offset of one stored row and column, in a kernel."""
    offset = 0.0
    for term in range(indices.shape[1]):
        offset += weights[row, term] * effects[indices[row, term], column]
    return offset


def subtract_offsets(
    indices: Array, weights: Array, effects: Array, row: int, first: int, count: int, buffer: Array
) -> None:
    """Subtract a row's offsets in `count` columns from `first` on, from this thread's share of `buffer`."""
    for term in range(indices.shape[1]):
        weight, effect = weights[row, term], effects[indices[row, term], first:]
        for index in range(get_thread_rank(), count, get_group_size()):
            buffer[uint64(index)] -= weight * effect[uint64(index)]


def sum_offset_powers(backend: Backend, offsets: Offsets, group_sizes: HostArray) -> tuple[Array, Array]:
    """Sum the offsets, and their squares, over consecutive groups of rows, without forming them.

    Returns
    -------
    sums, square_sums : arrays of shape (n_groups, n_features)
    """
    xp, (indices, weights, effects) = backend.xp, offsets
    n_groups, n_effects = len(group_sizes), len(effects)
    bounds = backend.to_device(group_sizes.cumsum(), np.int64)
    keys = xp.searchsorted(bounds, xp.arange(len(indices)), side="right")[:, None] * n_effects + indices

    def sum_by_key(flat_keys: Array, values: Array, *shape: int) -> Array:
        return xp.bincount(flat_keys.ravel(), values.ravel(), int(np.prod(shape))).reshape(shape)

    sums = sum_by_key(keys, weights, n_groups, n_effects) @ effects
    if indices.shape[1] == 1:
        return sums, sum_by_key(keys, weights**2, n_groups, n_effects) @ effects**2
    pair_keys = keys[:, :, None] * n_effects + indices[:, None]
    grams = sum_by_key(pair_keys, weights[:, :, None] * weights[:, None], n_groups, n_effects, n_effects)
    return sums, xp.stack([(grams[group] @ effects * effects).sum(axis=0) for group in range(n_groups)])


def remove_design_fit(backend: Backend, offsets: Offsets, values: Array) -> Array:
    """Return the residuals of the regression of `values` (n, q) on a constant and the design of `offsets`."""
    xp, n_effects = backend.xp, len(offsets.effects)
    step = max(1, _MAX_DESIGN_ELEMENTS // n_effects)
    gram, products = xp.zeros((n_effects + 1, n_effects + 1)), xp.zeros((n_effects + 1, values.shape[1]))
    for start in range(0, len(values), step):
        design = offsets.select_rows(slice(start, start + step)).build_design(xp)
        design = xp.concatenate([design, xp.ones((len(design), 1))], axis=1)
        gram += design.T @ design
        products += design.T @ values[start : start + step]
    coefficients = xp.linalg.solve(gram + _RIDGE * xp.diag(1 + gram.diagonal()), products)
    return values - offsets._replace(effects=coefficients).compute_values() - coefficients[-1]
