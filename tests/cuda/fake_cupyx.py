"""Fakes of `cupyx.scipy.sparse` and `cupyx.scipy.special` over `fake_cupy` arrays. SciPy computes."""

from types import SimpleNamespace

import cupyx.scipy.special
import numpy as np
import scipy.sparse
import scipy.special

from tests.cuda import fake_cupy
from tests.cuda.fake_cupy import DeviceArray
from tests.cuda.metering import meter_calls, record_usage


class SparseMatrix:
    """A fake `cupyx.scipy.sparse.spmatrix`. Its constructor uploads a SciPy matrix."""

    format = None
    ndim = 2
    index_names = ()

    @meter_calls
    def __init__(self, source, shape=None, dtype=None):
        if scipy.sparse.issparse(source):
            source = source.asformat(self.format, copy=True)
            record_usage(bytes_to_device=sum(getattr(source, name).nbytes for name in self._array_names))
        elif isinstance(source, SparseMatrix):
            source = source._host
        else:
            source = fake_cupy.unwrap_value(source)
        self._host = getattr(scipy.sparse, f"{self.format}_matrix")(source, shape=shape, dtype=dtype)
        if self.dtype.char not in "?fdFD":
            raise ValueError(f"CuPy's sparse matrices do not support dtype={self.dtype}")
        self._is_format_checked = False

    @property
    def _array_names(self):
        return "data", *self.index_names

    def __getattr__(self, name):
        if name in self._array_names:
            return DeviceArray(getattr(self._host, name))
        if name in ("shape", "dtype", "nnz", "size"):
            return getattr(self._host, name)
        raise AttributeError(name)

    def __array__(self, *_, **__):
        raise TypeError("a device matrix was used as a host array")

    @property
    @meter_calls
    def has_canonical_format(self):
        if not self._is_format_checked:
            record_usage(synchronizations=1, array_operations=1)
            self._is_format_checked = True
        return self._host.has_canonical_format

    @meter_calls
    def sum_duplicates(self):
        if not self.has_canonical_format:
            record_usage(synchronizations=2, array_operations=1)
            self._host.sum_duplicates()

    @meter_calls
    def get(self):
        arrays = [getattr(self._host, name) for name in self._array_names]
        record_usage(synchronizations=len(arrays), bytes_to_host=sum(array.nbytes for array in arrays))
        return self._host.copy()

    @meter_calls
    def astype(self, dtype):
        return _wrap_matrix(self._host.astype(dtype))

    @meter_calls
    def copy(self):
        return _wrap_matrix(self._host.copy())

    @meter_calls
    def tocsr(self, copy=False):
        if self.format == "csr" and not copy:
            return self
        record_usage(synchronizations=int(self.format == "coo"))  # CuPy first sums the duplicates.
        return _wrap_matrix(self._host.tocsr(copy=True))

    @meter_calls
    def toarray(self):
        record_usage(array_operations=1)
        return DeviceArray(self._host.toarray())


class CsrMatrix(SparseMatrix):
    """A fake `cupyx.scipy.sparse.csr_matrix`. Its only indices are row slices and ``[:, columns]``."""

    format = "csr"
    index_names = "indices", "indptr"

    @meter_calls
    def __getitem__(self, index):
        if isinstance(index, tuple) and index[0] == slice(None):
            record_usage(synchronizations=1)  # The number of stored values goes to the host.
            return _wrap_matrix(self._host[:, fake_cupy.unwrap_value(index[1], allow_host=True)])
        if not isinstance(index, slice):
            raise TypeError(f"The fake csr_matrix supports only row slices and columns; got {index!r}")
        record_usage(synchronizations=2)  # The two offsets in `indptr` go to the host.
        return _wrap_matrix(self._host[index])


class CscMatrix(SparseMatrix):
    """A fake `cupyx.scipy.sparse.csc_matrix`."""

    format = "csc"
    index_names = "indices", "indptr"


class CooMatrix(SparseMatrix):
    """A fake `cupyx.scipy.sparse.coo_matrix`."""

    format = "coo"
    index_names = "row", "col"


def _wrap_matrix(host_matrix):
    """Convert the SciPy result of a device operation to a device matrix, without a transfer."""
    record_usage(array_operations=1)
    matrix = object.__new__(getattr(sparse, f"{host_matrix.format}_matrix"))
    matrix._host, matrix._is_format_checked = host_matrix, False
    return matrix


sparse = SimpleNamespace(
    spmatrix=SparseMatrix,
    csr_matrix=CsrMatrix,
    csc_matrix=CscMatrix,
    coo_matrix=CooMatrix,
    issparse=lambda value: isinstance(value, SparseMatrix),
)
special = SimpleNamespace(
    **{
        name: fake_cupy.wrap_function(function, getattr(cupyx.scipy.special, name))
        for name, function in vars(scipy.special).items()
        if isinstance(function, np.ufunc) and hasattr(cupyx.scipy.special, name)
    }
)
