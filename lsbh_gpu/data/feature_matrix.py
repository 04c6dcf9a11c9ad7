"""`FeatureMatrix`, the only code that reads the input matrix."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np

from lsbh_gpu.backends import Array, Backend, HostArray, Scratch, get_backend
from lsbh_gpu.backends.indexing import find_true_indices, upload_indices
from lsbh_gpu.data import fourth_moments, moments, row_access, row_kernels, storage
from lsbh_gpu.data.moments import ColumnMoments
from lsbh_gpu.data.offsets import NoiseLevels, Offsets, append_mean_rows, create_empty_offsets
from lsbh_gpu.data.stored_matrix import TILE_WIDTHS, RowSummary, StoredMatrix, iterate_chunks
from lsbh_gpu.data.transform import MAX_EXPONENT, Transform

# A gathered float32 value costs a cache line of 16, so gathering pays for fewer than 1 column in 16.
_MIN_GATHER_RATIO = 16


class FeatureMatrix(StoredMatrix):
    """A samples-by-features matrix on a backend, with a transform that is applied as values are read.

    The input is never copied or converted: sums accumulate in float64. Methods that return a `FeatureMatrix`
    return a view. Row and column indices may be on the host or the device, and results are on the device.
    Each operation is a sum or a concatenation over row blocks.

    Parameters
    ----------
    backend : Backend
    X : array or CSR matrix of shape (n_samples, n_features)
        float32 or float64, from NumPy, SciPy or CuPy, with NaN where a value is missing. A CSR matrix must
        have sorted indices and no duplicate entries.
    max_block_bytes : int, optional
        If `X` is larger, it stays where it is, and each operation transfers blocks of about this size.

    Attributes
    ----------
    backend : Backend
    shape : tuple of int
    is_sparse : bool
    has_count_noise : bool
        Whether the values are transformed counts, whose zeros are Poisson noise.
    """

    def __init__(self, backend: Backend, X: Any, *, max_block_bytes: int | None = None) -> None:
        super().__init__(backend, X, max_block_bytes)
        self.shape = self._stored_shape
        self.has_count_noise = False
        # The stored row of each row, and the stored column of each column or -1; None for the identity.
        self._row_map: Array = None
        self._column_map: Array = None
        self._column_divisors: Array = None
        self._transformed_views: dict[Transform, FeatureMatrix] = {}
        self._deferred_offsets: Offsets | None = None
        self._noise_levels: NoiseLevels | None = None

    def select_rows(self, rows: Array) -> "FeatureMatrix":
        """Return the view of these `rows` (n,)."""
        view = self._create_view()
        view._row_map, view.shape = self._map_rows(rows), (len(rows), self.shape[1])
        return view

    def filter_rows(self, mask: HostArray) -> "FeatureMatrix":
        """Return the view of the rows in a host `mask` (n_samples,), a smaller upload than their indices."""
        if (count := np.count_nonzero(mask)) == self.shape[0]:
            return self
        return self.select_rows(find_true_indices(self.backend.xp, self.backend.to_device(mask), int(count)))

    def select_columns(self, columns: Array) -> "FeatureMatrix":
        """Return the view of these distinct `columns` (m,), where -1 is a column of missing values."""
        view = self._create_view()
        view._column_map, view.shape = self._map_columns(columns), (self.shape[0], len(columns))
        if self._column_divisors is not None:
            view._column_divisors = self._get_divisors(columns)
        return view

    def divide_columns(self, divisors: Array) -> "FeatureMatrix":
        """Return the view in which the transformed columns are divided by `divisors` (n_features,)."""
        view = self._create_view()
        view._column_divisors = self.backend.to_device(divisors, np.float64) * self._get_divisors(None)
        return view

    def clip_negative_values(self) -> "FeatureMatrix":
        """Return the view of an untransformed matrix in which negative values are zero."""
        view = self._create_view()
        view._lower_limit = 0.0
        return view

    def restore_linear_scale(self, transform: Transform) -> "FeatureMatrix":
        """Return the view of an untransformed matrix with ``transform.input_log_base`` inverted, if set."""
        if transform.input_log_base is None:
            return self
        view = self.clip_negative_values()
        view._row_parameters = self.backend.xp.zeros((self._stored_shape[0], row_access.N_ROW_PARAMETERS))
        view._row_parameters[:, row_access.EXPONENT_SCALE] = math.log(transform.input_log_base)
        return view

    def apply_transform(self, transform: Transform) -> "FeatureMatrix":
        """Return the transformed view of an untransformed matrix. Size factors take one pass, once."""
        if transform.offset is None and self._deferred_offsets is None:
            return self
        if transform in self._transformed_views:
            return self._transformed_views[transform]
        if self._deferred_offsets is not None:
            view = self.remove_adjustment().apply_transform(transform)._create_view()
            view._offsets, self._transformed_views[transform] = self._deferred_offsets, view
            return view
        view = self._transformed_views[transform] = self.clip_negative_values()
        rows, view.has_count_noise = self._map_rows(None), transform.has_count_noise
        parameters = self.backend.xp.zeros((self._stored_shape[0], row_access.N_ROW_PARAMETERS))
        parameters[rows, row_access.PSEUDOCOUNT] = transform.offset * self.compute_size_factors(transform)
        parameters[rows, row_access.COUNT_UNIT] = self.compute_count_units(transform)
        parameters[:, row_access.EXPONENT_SCALE] = math.log(transform.input_log_base or 1.0)
        view._row_parameters = parameters
        return view

    def subtract_offsets(self, offsets: Offsets, *, after_transform: bool = False) -> "FeatureMatrix":
        """Return the view of an unadjusted matrix of distinct rows from which `offsets` are subtracted.

        With `after_transform`, the view reads as this matrix does, and they take effect in `apply_transform`.
        """
        backend, (n_rows, n_columns), view = self.backend, self._stored_shape, self._create_view()
        rows, shape = self._map_rows(None), (n_rows, offsets.indices.shape[1])
        # Absent columns write to the extra last element.
        effects = backend.xp.zeros((len(offsets.effects), n_columns + 1))
        effects[:, self._map_columns(None)] = backend.to_device(offsets.effects) * self._get_divisors(None)
        stored = Offsets(backend.xp.zeros(shape, np.int32), backend.xp.zeros(shape), effects[:, :-1].copy())
        stored.indices[rows], stored.weights[rows] = map(backend.to_device, offsets[:2])
        if after_transform:
            view._deferred_offsets = stored
        else:
            view._offsets = stored
        return view

    def remove_adjustment(self) -> "FeatureMatrix":
        """Return the view without the offsets of `subtract_offsets`."""
        if not self.is_adjusted and self._deferred_offsets is None:
            return self
        view = self._create_view()
        view._offsets, view._deferred_offsets = create_empty_offsets(self.backend), None
        return view

    def get_offsets(self, rows: Array = None) -> Offsets:
        """Return the design of some `rows` (n,) of an adjusted matrix, with effects for no column."""
        offsets = self._offsets.select_rows(self._map_rows(rows))
        return offsets._replace(effects=offsets.effects[:, :0])

    def attach_noise_levels(self, noise: NoiseLevels) -> "FeatureMatrix":
        """Return a view that carries the `noise` levels of its rows, for `get_noise_levels`."""
        view, level_ids = self._create_view(), self.backend.xp.zeros(self._stored_shape[0], np.int32)
        level_ids[self._map_rows(None)] = self.backend.to_device(noise.level_ids)
        view._noise_levels = NoiseLevels(level_ids, self.backend.to_device(noise.factors))
        return view

    def get_noise_levels(self, rows: Array) -> NoiseLevels | None:
        """Return the noise levels of some `rows` (n,), or None if they do not differ."""
        noise = self._noise_levels
        return None if noise is None else noise._replace(level_ids=noise.level_ids[self._map_rows(rows)])

    def average_rows(self, group_ids: HostArray) -> "FeatureMatrix":
        """Return the matrix whose row g is the mean of the values present in the rows of group g.

        Parameters
        ----------
        group_ids : ndarray of shape (n_samples,)
            Consecutive integers from 0. Only the groups of several rows take memory.

        Returns
        -------
        FeatureMatrix of shape (n_groups, n_features)
        """
        xp, sizes = self.backend.xp, np.bincount(group_ids)
        order = np.argsort(group_ids, kind="stable")
        view = self.select_rows(order[sizes.cumsum() - sizes])
        averaged = np.flatnonzero(sizes > 1)
        if not averaged.size:
            return view
        n_stored, n_columns = self._stored_shape
        members = order[np.repeat(sizes > 1, sizes)]
        first_members = view._row_map[self.backend.to_device(averaged)]
        block = self.remove_adjustment()._average_groups(members, sizes[averaged])
        if self.is_adjusted:
            view._offsets = append_mean_rows(
                self.backend, self._offsets, self._map_rows(members), sizes[averaged]
            )
            if not self.is_sparse and self.summarize_rows().missing_counts.any():
                # The offset of a missing value must not count toward the mean.
                means = self._average_groups(members, sizes[averaged]).values.reshape(len(averaged), -1)
                means = means + view._offsets.select_rows(slice(n_stored, None)).compute_values()
                values = block.values.reshape(means.shape)
                means = xp.where(xp.isclose(means, values, 1e-12, 1e-12), values, means)
                block = storage.create_block(self.backend, means, n_stored)
        summaries = self._summarize_stored_rows()
        view._summaries = [xp.concatenate([summaries, summaries[:, first_members]], axis=1)]
        view._loaders = (*self._loaders, lambda: block)
        view._stored_shape = n_stored + len(averaged), n_columns
        view._row_map[self.backend.to_device(averaged)] = n_stored + xp.arange(len(averaged))
        if self._row_parameters.size:
            identity_parameters = xp.zeros((len(averaged), row_access.N_ROW_PARAMETERS))
            view._row_parameters = xp.concatenate([self._row_parameters, identity_parameters])
        return view

    def gather_block(self, rows: Array = None, columns: Array = None) -> Array:
        """Gather a dense block.

        Parameters
        ----------
        rows : array of shape (n,), default=all
        columns : array of shape (m,), default=all
            Distinct indices.

        Returns
        -------
        float64 array of shape (n, m)
        """
        block = self._gather_stored_block(self._map_rows(rows), self._map_columns(columns))
        if self._column_divisors is not None:
            block /= self._get_divisors(columns)
        return block

    def iterate_blocks(self, rows: Array = None, columns: Array = None) -> Iterator[tuple[slice, Array]]:
        """Yield `gather_block` in chunks of bounded size, each with its slice of `rows`."""
        view = self if rows is None else self.select_rows(rows)
        view = view if columns is None else view.select_columns(columns)
        xp, (n_rows, n_columns) = self.backend.xp, view.shape
        for chunk in iterate_chunks(n_rows, n_columns):
            yield chunk, view.gather_block(xp.arange(chunk.start, chunk.stop))

    def project_rows(self, rows: Array, columns: Array, center: Array, loadings: Array) -> Array:
        """Compute ``(X[rows, columns] - center) @ loadings.T``, where a missing value adds nothing.

        A row's scores do not depend on the other rows, or on the storage format.

        Parameters
        ----------
        rows : array of shape (n,), or None for all
        columns : array of shape (m,)
            Distinct indices.
        center : array of shape (m,)
        loadings : array of shape (q, m)

        Returns
        -------
        float64 array of shape (n, q)
        """
        center, loadings = (self.backend.to_device(array, np.float64) for array in (center, loadings))
        if self._column_divisors is not None:
            center, loadings = center * self._get_divisors(columns), loadings / self._get_divisors(columns)
        rows, columns = self._map_rows(rows), self._map_columns(columns)
        scores = self.backend.xp.zeros((len(rows), len(loadings)))
        if scores.size and len(columns):
            buffer = Scratch((len(columns),), np.float64)
            arguments = rows, columns, self._invert_columns(columns), *self._select_offset_columns(columns)
            self._launch_on_blocks(
                row_kernels.project_rows, len(rows), *arguments, center, loadings, buffer, scores
            )
        return scores

    def compute_moments(self, row_groups: Sequence[Array] | None = None) -> ColumnMoments:
        """Compute the column moments of several groups of rows in one pass.

        Parameters
        ----------
        row_groups : sequence of index arrays, default=one group of all rows
            The groups may overlap, and may be empty.

        Returns
        -------
        ColumnMoments
            Arrays of shape (n_groups, n_features).
        """
        xp = self.backend.xp
        groups = [self._map_rows(rows) for rows in ([None] if row_groups is None else row_groups)]
        stored_rows, group_sizes = xp.concatenate(groups), np.array(list(map(len, groups)))
        is_narrow = not self.is_sparse and _MIN_GATHER_RATIO * self.shape[1] <= self._stored_shape[1]
        if is_narrow and len(stored_rows) and self.shape[1]:
            result = self._compute_gathered_moments(stored_rows, group_sizes)
        else:
            result = self._compute_stored_moments(stored_rows, group_sizes)
            if self._column_map is not None:
                fill_values = self.backend.to_device(np.array([0.0, 0.0, np.nan, 0.0]))[:, None, None]
                result = xp.where(self._column_map >= 0, result[:, :, self._column_map], fill_values)
        counts, nonzero_counts, means, variances = result
        if (divisors := self._column_divisors) is not None:
            means, variances = means / divisors, variances / divisors**2
        return ColumnMoments(counts, nonzero_counts, means, variances)

    def compute_kurtoses(self, column_moments: ColumnMoments) -> Array:
        """Compute Pearson's kurtosis (n_features,) of each column in one pass; zero for a constant column.

        `column_moments` are those of all rows, with arrays of shape (n_features,).
        """
        xp, rows, columns = self.backend.xp, self._map_rows(None), self._map_columns(None)
        (counts, nonzero_counts, means, variances), divisors = column_moments, self._get_divisors(None)
        inverse_stds, n_columns = xp.where(variances > 0, variances, np.inf) ** -0.5, self._stored_shape[1]
        if self.is_adjusted:
            z_scores = ((block - means) * inverse_stds for _, block in self.iterate_blocks())
            return sum(xp.nansum((z * z) ** 2, axis=0) for z in z_scores) / xp.maximum(counts, 1.0)
        # Absent columns write to the extra last element.
        stored = xp.zeros((2, n_columns + 1))
        stored[:, columns] = xp.stack([means * divisors, inverse_stds / divisors])
        segment_rows, width = self._get_segment_shape()
        sums = xp.zeros((-(-len(rows) // segment_rows), n_columns))
        kernel = fourth_moments.CSR_KERNEL if self.is_sparse else fourth_moments.DENSE_KERNEL
        arguments = rows, segment_rows, *stored, Scratch((width,), np.float64), sums
        self._launch_on_blocks(kernel, len(sums) * -(-n_columns // width), *arguments)
        totals = sums.sum(axis=0)[columns] + (counts - nonzero_counts) * (means * inverse_stds) ** 4
        return xp.where(variances > 0, totals / xp.maximum(counts, 1.0), 0.0)

    def compute_row_totals(self, weights: Array, missing_weights: Array) -> tuple[Array, Array]:
        """Compute two weighted sums of each row in one pass.

        Parameters
        ----------
        weights, missing_weights : arrays of shape (n_features,)

        Returns
        -------
        totals : array of shape (n_samples,)
            The sum of the values present times `weights`.
        missing_totals : array of shape (n_samples,)
            The sum of `missing_weights` over the missing values, including those of absent columns.
        """
        xp, rows, columns = self.backend.xp, self._map_rows(None), self._map_columns(None)
        both = xp.stack([self.backend.to_device(array, np.float64) for array in (weights, missing_weights)])
        if self.is_adjusted:
            adjusted = self.project_rows(None, xp.arange(len(columns)), xp.zeros(len(columns)), both[:1])
            return adjusted[:, 0], self.remove_adjustment().compute_row_totals(weights, missing_weights)[1]
        both[0] /= self._get_divisors(None)
        # Absent columns write to the extra last element.
        stored_weights = xp.zeros((2, self._stored_shape[1] + 1))
        stored_weights[:, columns] = both
        n_tiles, tile_width = self._get_row_tiling()
        totals, buffer = xp.zeros((2, n_tiles, len(rows))), Scratch((TILE_WIDTHS["numpy"],), np.float64)
        arguments = rows, tile_width, stored_weights, buffer, totals
        self._launch_on_blocks(row_kernels.sum_weighted_rows, n_tiles * len(rows), *arguments)
        totals = totals.sum(axis=1)
        return totals[0], totals[1] + (both[1] * (columns < 0)).sum()

    def compute_size_factors(self, transform: Transform) -> Array:
        """Compute the size factor (n_samples,) of each untransformed row; 1 where its total is zero."""
        xp, reference = self.backend.xp, transform.weighted_profile
        if reference is None:
            return xp.ones(self.shape[0])
        weights = xp.ones(self.shape[1]) if transform.weights is None else transform.weights
        values = self.restore_linear_scale(transform).clip_negative_values()
        totals, missing_reference = values.compute_row_totals(weights, reference)
        expected = float(reference.sum()) - missing_reference
        # The subtraction leaves rounding error where a row lacks every weighted feature.
        is_defined = (totals > 0) & (expected > 1e-12 * float(reference.sum()))
        return xp.where(is_defined, totals / xp.where(is_defined, expected, 1.0), 1.0)

    def compute_count_units(self, transform: Transform) -> Array:
        """Compute the unlogged value of one count in each untransformed row (n_samples,); 0 if undefined."""
        xp = self.backend.xp
        if not transform.is_normalized:
            return xp.full(self.shape[0], float(transform.count_unit or 0.0))
        # Absent columns write to the extra last element.
        column_mask = xp.zeros(self._stored_shape[1] + 1, bool)
        column_mask[self._map_columns(None)] = True
        n_tiles, tile_width = self._get_row_tiling()
        minima = xp.zeros((n_tiles, self.shape[0]))
        arguments = self._map_rows(None), tile_width, column_mask, minima
        self._launch_on_blocks(row_kernels.find_min_positive_values, minima.size, *arguments)
        units = minima.min(axis=0)
        units = xp.where(units < np.inf, units, 0.0)
        if transform.input_log_base is None:
            return units
        return xp.expm1(xp.minimum(units * math.log(transform.input_log_base), MAX_EXPONENT))

    def summarize_rows(self) -> RowSummary:
        """Summarize each untransformed row, or the first of those averaged. All views share one pass."""
        summaries = self._summarize_stored_rows()
        hashes, magnitude_bits, *counts = summaries if self._row_map is None else summaries[:, self._row_map]
        return RowSummary(hashes, self.backend.to_device(magnitude_bits).view(np.float64), *counts)

    def _create_view(self) -> "FeatureMatrix":
        """Return a matrix that shares this one's storage."""
        view = copy(self)
        view._transformed_views = {}
        return view

    def _map_rows(self, rows: Array) -> Array:
        """Return the stored rows behind `rows`, or behind all rows for None."""
        if rows is None:
            return self.backend.xp.arange(self.shape[0]) if self._row_map is None else self._row_map
        rows = upload_indices(self.backend, rows)
        return rows if self._row_map is None else self._row_map[rows]

    def _map_columns(self, columns: Array) -> Array:
        """Return the stored columns behind `columns`, or behind all columns for None; -1 where absent."""
        xp = self.backend.xp
        if columns is None:
            return xp.arange(self.shape[1]) if self._column_map is None else self._column_map
        columns = upload_indices(self.backend, columns)
        return columns if self._column_map is None else xp.where(columns < 0, -1, self._column_map[columns])

    def _get_divisors(self, columns: Array) -> Array:
        """Return the divisors of `columns`, or of all columns for None; 1 if the columns are not divided."""
        if self._column_divisors is None:
            return 1.0
        return self._column_divisors[slice(None) if columns is None else self.backend.to_device(columns)]

    def _compute_gathered_moments(self, stored_rows: Array, group_sizes: HostArray) -> Array:
        """Return the moments (4, n_groups, n_features) of a few columns, without reading the others."""
        xp, chunks, unadjusted = self.backend.xp, [], self.remove_adjustment()
        for chunk in iterate_chunks(self.shape[1], len(stored_rows)):
            columns = self._column_map[chunk]
            block = FeatureMatrix(self.backend, unadjusted._gather_stored_block(stored_rows, columns))
            if self.is_adjusted:
                block._offsets = self._select_offset_columns(columns).select_rows(stored_rows)
            chunks.append(block._compute_stored_moments(xp.arange(len(stored_rows)), group_sizes))
        return xp.concatenate(chunks, axis=2)

    def _average_groups(self, rows: HostArray, group_sizes: HostArray) -> storage.RowBlock:
        """Return the means of consecutive groups of `rows`, as a block that follows the stored rows."""
        xp, (first_row, n_columns) = self.backend.xp, self._stored_shape
        stored_rows, bounds = self._map_rows(rows), np.r_[0, group_sizes.cumsum()]
        means = xp.empty((0 if self.is_sparse else len(group_sizes), n_columns))
        csr_chunks = []
        for groups in iterate_chunks(len(group_sizes), moments.N_ACCUMULATORS * n_columns):
            members = stored_rows[bounds[groups.start] : bounds[groups.stop]]
            chunk = ColumnMoments(*self._compute_stored_moments(members, group_sizes[groups])).means
            if self.is_sparse:
                is_stored = chunk != 0
                csr_chunks.append((chunk[is_stored], xp.nonzero(is_stored)[1], is_stored.sum(axis=1)))
            else:
                means[groups] = chunk
        if not self.is_sparse:
            return storage.create_block(self.backend, means, first_row)
        values, indices, row_sizes = map(xp.concatenate, zip(*csr_chunks, strict=True))
        indptr = xp.concatenate([xp.zeros(1, np.int64), row_sizes.cumsum()])
        return storage.create_csr_block(self.backend, values, indices, indptr, first_row, n_columns)


def as_feature_matrix(X: Any) -> FeatureMatrix:
    """Return a `FeatureMatrix` unchanged, and wrap a NumPy array or a SciPy CSR matrix on the CPU backend."""
    return X if isinstance(X, FeatureMatrix) else FeatureMatrix(get_backend("numpy"), X)
