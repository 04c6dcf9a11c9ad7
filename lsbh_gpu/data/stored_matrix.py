"""`StoredMatrix`, the part of `FeatureMatrix` that launches kernels on stored rows and columns."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lsbh_gpu.backends import Array, Backend, HostArray, Scratch
from lsbh_gpu.backends.kernel import Kernel
from lsbh_gpu.data import moments, row_access, row_kernels, storage
from lsbh_gpu.data.moments import ColumnMoments
from lsbh_gpu.data.offsets import Offsets, create_empty_offsets, sum_offset_powers

# A dense float64 temporary of this many elements takes 32 MB, which is small beside any large input.
MAX_CHUNK_ELEMENTS = 2**22
# Shorter segments would cost more to merge than they add in parallelism.
_MIN_SEGMENT_ROWS = 1024
# A matrix with this few columns has few tiles. Segments of this many rows fill an H100 from 70,000 rows.
_MAX_NARROW_COLUMNS, _MIN_NARROW_SEGMENT_ROWS = 512, 256
# On the CPU the five accumulators of this many columns stay in the level 1 cache. On CUDA, narrow tiles give
# enough tasks to fill the device. The width does not change any result.
TILE_WIDTHS = {"numpy": 512, "cuda": 64}
# In column-major input each column of a tile is another cache line and page, so the tile must be narrow.
_STRIDED_TILE_WIDTH = 64
# Row kernels store 32 bytes for each tile, which at this width is 3% of float32 input.
_STRIDED_ROW_TILE_WIDTH = 256


class RowSummary(NamedTuple):
    """Properties of each untransformed row, over all stored columns, as arrays on the device.

    Attributes
    ----------
    hashes : int64 array of shape (n_samples,)
        Equal for equal rows, whatever the dtype, storage format and backend.
    max_magnitudes : float64 array of shape (n_samples,)
        The greatest absolute value that is not missing.
    missing_counts, nonzero_counts : int64 arrays of shape (n_samples,)
        The number of NaN values, and of values that are neither NaN nor zero.
    """

    hashes: Array
    max_magnitudes: Array
    missing_counts: Array
    nonzero_counts: Array


def iterate_chunks(n_items: int, item_size: int) -> Iterator[slice]:
    """Yield slices of `n_items` items that hold about `MAX_CHUNK_ELEMENTS` elements, at `item_size` each."""
    step = max(1, MAX_CHUNK_ELEMENTS // max(item_size, 1))
    return (slice(start, min(start + step, n_items)) for start in range(0, n_items, step))


class StoredMatrix:
    """The row blocks of a matrix and the transform of each row, addressed by stored indices.

    `FeatureMatrix` describes the parameters, and maps the indices of its views to stored ones.
    """

    def __init__(self, backend: Backend, X: Any, max_block_bytes: int | None) -> None:
        self.backend = backend
        self.is_sparse = storage.is_csr(X)
        self._loaders = storage.create_block_loaders(backend, X, max_block_bytes)
        self._stored_shape = int(X.shape[0]), int(X.shape[1])
        self._is_strided = not self.is_sparse and X.strides[1] != X.itemsize
        self._row_parameters, self._lower_limit = backend.xp.empty((0, row_access.N_ROW_PARAMETERS)), -np.inf
        self._summaries: list[Array] = []
        # By stored row and column.
        self._offsets = create_empty_offsets(backend)

    @property
    def is_adjusted(self) -> bool:
        """Whether offsets are subtracted from the transformed values, so that zeros do not stay zeros."""
        return bool(self._offsets.indices.size)

    def _select_offset_columns(self, stored_columns: Array) -> Offsets:
        """Return the offsets with only these columns of the effects."""
        if not self.is_adjusted:
            return self._offsets
        return self._offsets._replace(
            effects=self.backend.to_device(self._offsets.effects[:, stored_columns])
        )

    def _invert_columns(self, stored_columns: Array) -> Array:
        """Return each stored column's index in `stored_columns`, or -1. Only CSR blocks need it."""
        xp = self.backend.xp
        if not self.is_sparse:
            return xp.empty(0, np.int32)
        # Absent columns write to the extra last element.
        positions = xp.full(self._stored_shape[1] + 1, -1, np.int32)
        positions[stored_columns] = xp.arange(len(stored_columns), dtype=np.int32)
        return positions

    def _get_row_tiling(self) -> tuple[int, int]:
        """Return the number and the width of the tiles in which whole rows are read."""
        n_columns = self._stored_shape[1]
        tile_width = _STRIDED_ROW_TILE_WIDTH if self._is_strided else n_columns
        return -(-n_columns // tile_width), tile_width

    def _get_segment_shape(self) -> tuple[int, int]:
        """Return the numbers of rows and of columns that one task of a column sum reads."""
        n_rows, n_columns = self._stored_shape
        dense_width = _STRIDED_TILE_WIDTH if self._is_strided else TILE_WIDTHS[self.backend.name]
        min_rows = _MIN_NARROW_SEGMENT_ROWS if n_columns <= _MAX_NARROW_COLUMNS else _MIN_SEGMENT_ROWS
        segment_rows = max(min_rows, n_rows * n_columns // MAX_CHUNK_ELEMENTS)
        return segment_rows, n_columns if self.is_sparse else dense_width

    def _launch_on_blocks(self, kernel: Kernel, n_tasks: int, *arguments: Any) -> None:
        """Launch `kernel` on each row block, with the block and the transform before `arguments`."""
        transform = self._row_parameters, self._lower_limit
        for load_block in self._loaders:
            self.backend.launch(kernel, n_tasks, *load_block(), *transform, *arguments)

    def _gather_stored_block(self, stored_rows: Array, stored_columns: Array) -> Array:
        """Return the transformed float64 block of these stored rows and columns, without the divisors."""
        block = self.backend.xp.empty((len(stored_rows), len(stored_columns)))
        if block.size:
            arguments = stored_rows, stored_columns, self._invert_columns(stored_columns)
            offsets = self._select_offset_columns(stored_columns)
            self._launch_on_blocks(row_kernels.gather_rows, len(stored_rows), *arguments, *offsets, block)
        return block

    def _summarize_stored_rows(self) -> Array:
        """Return the int64 array (4, n_stored_rows) that `summarize_stored_rows` computes."""
        xp = self.backend.xp
        if not self._summaries:
            rows, (n_tiles, tile_width) = xp.arange(self._stored_shape[0]), self._get_row_tiling()
            tiles = xp.zeros((len(RowSummary._fields), n_tiles, len(rows)), np.int64)
            self._launch_on_blocks(row_kernels.summarize_stored_rows, tiles[0].size, rows, tile_width, tiles)
            summaries = tiles.sum(axis=1)
            summaries[1] = tiles[1].max(axis=0)
            self._summaries.append(summaries)
        return self._summaries[0]

    def _compute_stored_moments(self, stored_rows: Array, group_sizes: HostArray) -> Array:
        """Return the moments (4, n_groups, n_stored_columns) of consecutive groups of `stored_rows`."""
        backend, n_columns = self.backend, self._stored_shape[1]
        segment_rows, buffer_width = self._get_segment_shape()
        segment_counts = -(-group_sizes // segment_rows)
        group_bounds, n_segments = np.r_[0, segment_counts.cumsum()], int(segment_counts.sum())
        starts = group_sizes.cumsum() - group_sizes - group_bounds[:-1] * segment_rows
        starts = np.repeat(starts, segment_counts) + np.arange(n_segments) * segment_rows
        segment_bounds = backend.to_device(np.r_[starts, len(stored_rows)], np.int64)

        accumulators = backend.xp.zeros((moments.N_ACCUMULATORS, n_segments, n_columns))
        tile_width = TILE_WIDTHS[backend.name]
        if self.is_sparse:
            kernel = moments.accumulate_csr_segments
        else:
            accumulators[moments.ORIGIN] = np.nan
            kernel = moments.accumulate_dense_segments
        buffers, n_tasks = Scratch((buffer_width,), np.float64), n_segments * -(-n_columns // buffer_width)
        self._launch_on_blocks(
            kernel, n_tasks, stored_rows, segment_bounds, *self._offsets, buffers, accumulators
        )
        if self.is_sparse and self.is_adjusted and n_segments:
            totals = [
                accumulators[:, start:stop].sum(axis=1) for start, stop in pairwise(group_bounds.tolist())
            ]
            return moments.combine_adjusted_sums(
                backend.xp,
                backend.xp.stack(totals, axis=1),
                backend.to_device(group_sizes),
                *sum_offset_powers(backend, self._offsets.select_rows(stored_rows), group_sizes),
            )

        result = backend.xp.empty((len(ColumnMoments._fields), len(group_sizes), n_columns))
        arguments = accumulators, segment_bounds, backend.to_device(group_bounds, np.int64), tile_width
        backend.launch(
            moments.merge_segments, len(group_sizes) * -(-n_columns // tile_width), *arguments, result
        )
        return result
