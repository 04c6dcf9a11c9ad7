"""Batched processing of the columns of a feature matrix, which densifies only one batch of a sparse one."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

from lsbh_gpu.backends import Array, Backend, HostArray, map_batches, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix

FeatureFunction = Callable[[Backend, Array, int], Sequence[Array]]

# An estimate of the float64 copies of a feature that coexist during sorting, jittering and masking. It
# sets only the batch size.
_N_WORKING_COPIES = 8


def _process_batch(
    backend: Backend, batch: range, *, function: FeatureFunction, X: FeatureMatrix
) -> tuple[Array, ...]:
    """Apply `function` to the columns `batch` of `X`, transposed and dense."""
    samples = backend.to_device(X.gather_block(columns=backend.xp.arange(batch.start, batch.stop)).T)
    return tuple(function(backend, samples, batch.start))


def map_features(
    backend: Backend, function: FeatureFunction, X: Any, *, label: str, extra_bytes: int = 0
) -> list[HostArray]:
    """Apply a function to batches of the columns of `X`, and concatenate the results.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    function : callable
        Called as ``function(backend, samples, first_index)``, where the rows of `samples` are consecutive
        columns of `X` from `first_index`. It returns a sequence of arrays with one entry per row.
    X : array or sparse matrix of shape (n, p)
        Feature matrix, on the host or the device.
    label : str
        Label of the progress bar.
    extra_bytes : int, default=0
        Memory that `function` needs per feature, in addition to a few copies of the feature.

    Returns
    -------
    list of ndarray of shape (p, ...)
        One array per result of `function`.
    """
    process_batch = partial(
        _process_batch, function=function, X=X if isinstance(X, FeatureMatrix) else FeatureMatrix(backend, X)
    )
    item_bytes = 8 * _N_WORKING_COPIES * X.shape[0] + extra_bytes
    # Sending a feature to a remote worker would cost about as much as processing it.
    local_backend = copy(backend)
    local_backend.executor = None
    results = map_batches(local_backend, process_batch, range(X.shape[1]), item_bytes=item_bytes, label=label)
    return list(map(to_host, results))
