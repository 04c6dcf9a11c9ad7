"""A bounded dense subsample of a matrix, from which its transform is chosen."""

from functools import cached_property

import numpy as np

from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host
from lsbh_gpu.backends.indexing import compute_sorted_quantile, upload_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix

# The subsample has at most 2 million values, whatever the size of the matrix.
MAX_SUBSAMPLE_ROWS, MAX_SUBSAMPLE_COLUMNS = 1000, 2000


def select_evenly(size: int, max_count: int) -> HostArray:
    """Return at most `max_count` evenly spaced indices below `size`."""
    return np.unique(np.linspace(0, size - 1, max_count).astype(int))


def sort_rows_by_hash(X: FeatureMatrix, rows: Array) -> Array:
    """Order `rows` by their hashes, which makes every subsample independent of the order of the input."""
    return rows[X.backend.xp.argsort(X.summarize_rows().hashes[rows], kind="stable")]


def select_rows_by_hash(X: FeatureMatrix, max_count: int = MAX_SUBSAMPLE_ROWS) -> FeatureMatrix:
    """Return at most `max_count` rows of `X`, selected and ordered by their values, not their index."""
    order = sort_rows_by_hash(X, X.backend.xp.arange(X.shape[0]))
    return X.select_rows(order[upload_indices(X.backend, select_evenly(X.shape[0], max_count))])


class Subsample:
    """Values on the device, with their summaries on the host.

    Parameters
    ----------
    backend : Backend
    values : array of shape (n, p)

    Attributes
    ----------
    backend : Backend
    values : array of shape (n, p)
    minima, maxima : ndarray of shape (p,)
        Of the values present in each column; infinite if there are none.
    positive_count, negative_count : int
    """

    def __init__(self, backend: Backend, values: Array) -> None:
        xp, is_missing = backend.xp, backend.xp.isnan(values)
        self.backend, self.values = backend, values
        self.minima, self.maxima, positive_count, negative_count = copy_to_host(
            xp.where(is_missing, np.inf, values).min(axis=0),
            xp.where(is_missing, -np.inf, values).max(axis=0),
            (values > 0).sum(),
            (values < 0).sum(),
        )
        self.positive_count, self.negative_count = int(positive_count), int(negative_count)

    @classmethod
    def draw_from(cls, X: FeatureMatrix) -> "Subsample":
        """Take evenly spaced columns of the rows that `select_rows_by_hash` selects."""
        columns = select_evenly(X.shape[1], MAX_SUBSAMPLE_COLUMNS)
        return cls(X.backend, select_rows_by_hash(X).gather_block(columns=columns))

    @cached_property
    def sorted_values(self) -> Array:
        """All values in ascending order, with missing ones as 0."""
        xp = self.backend.xp
        return xp.sort(xp.where(xp.isnan(self.values), 0.0, self.values).ravel())

    @property
    def positive_values(self) -> Array:
        """The positive values in ascending order."""
        return self.sorted_values[self.values.size - self.positive_count :]

    def compute_positive_quantiles(self, *levels: float) -> list[float]:
        """Compute quantiles of the positive values."""
        quantiles = (compute_sorted_quantile(self.positive_values, level) for level in levels)
        return list(map(float, copy_to_host(*quantiles)))

    def select_varying_columns(self) -> "Subsample":
        """Return the subsample of the columns that are not constant, of which there must be one."""
        columns = np.flatnonzero(self.maxima > self.minima)
        if len(columns) == len(self.maxima):
            return self
        return Subsample(self.backend, self.values[:, self.backend.to_device(columns)])
