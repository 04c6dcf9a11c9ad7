"""The sparse design matrix of covariates, and its normal equations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.offsets import Offsets

# The indicators of all levels are redundant. This relative ridge selects one solution, and stays far above
# float64 rounding error.
_RIDGE = 1e-9


@dataclass(frozen=True, eq=False)
class Design:
    """A design matrix with one entry for each sample and term, on the host.

    Attributes
    ----------
    indices : int32 ndarray of shape (n_samples, n_terms)
        The effect of each entry. Terms have disjoint ranges of effects.
    weights : ndarray of shape (n_samples, n_terms)
        1 in a categorical term, and the standardized value in a continuous one.
    is_categorical : tuple of bool
        For each term.
    ridges : ndarray of shape (n_effects,)
        The ridge penalty of each effect, relative to its sum of squares.
    """

    indices: HostArray
    weights: HostArray
    is_categorical: tuple[bool, ...]
    ridges: HostArray

    @classmethod
    def create_empty(cls, row_count: int) -> "Design":
        """Create a design without terms."""
        return cls(np.empty((row_count, 0), np.int32), np.empty((row_count, 0)), (), np.empty(0))

    @classmethod
    def from_entries(cls, indices: HostArray, weights: HostArray) -> "Design":
        """Create a design for regression only, from `indices` and `weights` (n, n_terms) and a constant."""
        design = cls(indices, weights, (False,) * indices.shape[1], np.full(indices.max() + 1, _RIDGE))
        return design.append_term(np.zeros(len(indices), int))

    def append_term(self, values: HostArray, ridge: float = _RIDGE) -> "Design":
        """Append a categorical term for integer codes `values` (n_samples,), or else a continuous one."""
        is_categorical = values.dtype.kind in "iu"
        codes = values if is_categorical else np.zeros(len(values), int)
        return Design(
            np.c_[self.indices, len(self.ridges) + codes].astype(np.int32),
            np.c_[self.weights, np.ones(len(values)) if is_categorical else values],
            (*self.is_categorical, is_categorical),
            np.r_[self.ridges, np.full(codes.max() + 1, ridge)],
        )

    def select_rows(self, rows: HostArray) -> "Design":
        """Return the design of these `rows`."""
        return Design(self.indices[rows], self.weights[rows], self.is_categorical, self.ridges)

    def build_offsets(self, effects: HostArray) -> Offsets:
        """Pair the design with `effects` (n_effects, n_features)."""
        return Offsets(self.indices, self.weights, effects)

    @cached_property
    def matrix(self) -> Any:
        """The CSR matrix (n_samples, n_effects)."""
        indptr = np.arange(0, self.indices.size + 1, self.indices.shape[1])
        shape = len(self.indices), len(self.ridges)
        return sparse.csr_array((self.weights.ravel(), self.indices.ravel(), indptr), shape=shape)

    @cached_property
    def transposed(self) -> Any:
        """The transpose of `matrix`."""
        return self.matrix.T.tocsr()

    @cached_property
    def penalties(self) -> HostArray:
        """The absolute ridge penalties (n_effects,)."""
        return self.ridges * (
            1 + np.bincount(self.indices.ravel(), self.weights.ravel() ** 2, len(self.ridges))
        )

    @cached_property
    def _factorization(self) -> Any:
        """The LU factors of the penalized Gram matrix."""
        return splu(sparse.csc_matrix(self.transposed @ self.matrix + sparse.diags(self.penalties)))

    def solve_normal_equations(self, products: HostArray) -> HostArray:
        """Return the effects (n_effects, m), given ``matrix.T @ values`` (n_effects, m)."""
        return np.asarray(self._factorization.solve(products))

    def compute_fit(self, values: HostArray) -> HostArray:
        """Compute the fitted values of the regression of `values` (n_samples, m)."""
        return np.asarray(self.matrix @ self.solve_normal_equations(self.transposed @ values))
