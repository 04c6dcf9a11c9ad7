"""The modality of single features: critical bandwidths and Silverman's test."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from lsbh_gpu.algorithms.density import (
    DEFAULT_TRIM,
    compute_critical_bandwidths,
    map_features,
    run_silverman_test,
)
from lsbh_gpu.algorithms.density.smoothing_kernels import get_smoothing_kernel
from lsbh_gpu.backends import Array, Backend, costs
from lsbh_gpu.backends.random_numbers import derive_seed
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.validation.arrays import convert_column_names_to_str
from lsbh_gpu.estimators.validation.feature_matrix import validate_feature_matrix

# A judgment that catches a mistyped parameter: no density estimate resolves this many modes.
MAX_MODES = 1000
# Resolves p-values of 1e-6, with 24 MB of working memory for each feature.
MAX_RESAMPLES = 1_000_000
# A judgment: wider tails would hide subgroups of ordinary size.
MAX_TRIM = 0.2


@dataclass(frozen=True, eq=False)
class ModalityTestResult:
    """The result of `modality_test`. It unpacks as ``statistic, pvalue``.

    Attributes
    ----------
    statistic : ndarray of shape (n_features,), or float for one-dimensional input
        The critical bandwidth, with tail modes ignored and ties jittered.
    pvalue : ndarray of shape (n_features,), or float for one-dimensional input
        Never zero. NaN for a feature with fewer than ten values.
    """

    statistic: Any
    pvalue: Any

    def __iter__(self) -> Any:
        return iter((self.statistic, self.pvalue))


class _BackendRequest(BaseEstimator):
    """The estimator that validation requires, for a function that has only a `backend` parameter."""

    def __init__(self, backend: str | Backend) -> None:
        self.backend = backend


def _validate_arguments(
    X: Any, n_modes: int, trim: float, backend: str | Backend, n_resamples: int = 0
) -> tuple[FeatureMatrix, int | slice]:
    """Return `X` on the backend for its job, and the index that gives a result the dimension of `X`."""
    if not (isinstance(n_modes, Integral) and 1 <= n_modes <= MAX_MODES):
        raise ValueError(f"n_modes must be an integer from 1 to {MAX_MODES}; got {n_modes!r}.")
    if not 0 <= trim <= MAX_TRIM:
        raise ValueError(f"trim must be a fraction of each tail from 0 to {MAX_TRIM}; got {trim!r}.")
    X = convert_column_names_to_str(X)
    if is_vector := np.ndim(X) == 1:
        X = X.to_frame() if isinstance(X, pd.Series) else np.reshape(X, (-1, 1))
    matrix = validate_feature_matrix(
        _BackendRequest(backend),
        X,
        reset=True,
        estimate_cost=lambda n_samples, n_features, _: costs.estimate_density_cost(
            n_samples, n_features * (1 + n_resamples)
        ),
    )
    if matrix.shape[0] < 2:
        raise ValueError(
            "X has one sample. Samples are its rows, so pass one variable as a column or a list."
        )
    return matrix, 0 if is_vector else slice(None)


def critical_bandwidth(
    X: Any,
    n_modes: int = 1,
    kernel: str = "gaussian",
    *,
    trim: float | None = None,
    backend: str | Backend = "auto",
) -> Any:
    """Compute the bandwidth below which each column's density estimate has more than `n_modes` modes.

    The search descends from large bandwidths, and stops at the first one with too many modes.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features) or (n_samples,)
        A NumPy or CuPy array, a data frame or a sparse matrix. NaN values are ignored.
    n_modes : int, default=1
        The maximum number of modes, from 1 to 1,000.
    kernel : {"gaussian", "biweight"}, default="gaussian"
        The bandwidth of the Gaussian is its standard deviation, and that of the biweight is the half-width
        of its support.
    trim : float in [0, 0.2], default=None
        The fraction of each tail in which modes are ignored. None is 0 for the Gaussian, which is
        Silverman's definition, and 0.05 for the biweight.
    backend : {"auto", "numpy", "cuda"} or Backend, default="auto"
        Where to compute. "auto" selects by the size of the job, and keeps CuPy input on the GPU. Results are
        NumPy arrays with any backend.

    Returns
    -------
    ndarray of shape (n_features,), or float for one-dimensional `X`
        Zero for a column with too few distinct values to have more than `n_modes` modes.

    Examples
    --------
    >>> round(float(critical_bandwidth([-1, 1])), 2)
    1.0
    """
    if trim is None:
        trim = 0.0 if get_smoothing_kernel(kernel).is_gaussian else DEFAULT_TRIM
    matrix, result_index = _validate_arguments(X, n_modes, trim, backend)
    compute_batch = partial(_compute_batch_bandwidths, n_modes=n_modes, kernel=kernel, trim=trim)
    return map_features(matrix.backend, compute_batch, matrix, label="Critical bandwidths")[0][result_index]


def _compute_batch_bandwidths(
    backend: Backend, samples: Array, first_feature: int, **options: Any
) -> tuple[Array]:
    """Compute the critical bandwidths of one batch of features, for `map_features`."""
    return (compute_critical_bandwidths(backend, samples, **options),)


def modality_test(
    X: Any,
    n_modes: int = 1,
    kernel: str = "gaussian",
    rng: Any = None,
    *,
    n_resamples: int = 999,
    trim: float = DEFAULT_TRIM,
    backend: str | Backend = "auto",
) -> ModalityTestResult:
    """Test, for each column, the null hypothesis that its density has at most `n_modes` modes.

    This is Silverman's (1981) smoothed bootstrap, with Hall and York's (2001) calibration for one mode.
    Point masses from rounding, heaping or censoring do not count as modes. One at either end counts if a gap
    separates it from values that have their own tail, as in a gene that is off in some samples. The p-values
    are not adjusted for the number of columns.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features) or (n_samples,)
        A NumPy or CuPy array, a data frame or a sparse matrix. NaN values are ignored.
    n_modes : int, default=1
        The number of modes under the null hypothesis, from 1 to 1,000.
    kernel : {"gaussian", "biweight"}, default="gaussian"
        The bandwidth of the Gaussian is its standard deviation, and that of the biweight is the half-width
        of its support.
    rng : int, numpy.random.Generator or None, default=None
        The seed of the resamples.
    n_resamples : int, default=999
        The minimum p-value is ``1 / (n_resamples + 1)``. Resampling stops early for a column whose p-value
        is above 0.2 after 99 resamples.
    trim : float in [0, 0.2], default=0.05
        The fraction of each tail in which modes are ignored. A lower value detects rare groups, but gives
        false positives on heavy tails.
    backend : {"auto", "numpy", "cuda"} or Backend, default="auto"
        Where to compute. "auto" selects by the size of the job, and keeps CuPy input on the GPU. Results are
        NumPy arrays with any backend.

    Returns
    -------
    ModalityTestResult
        The `statistic` and `pvalue` of each column.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(np.repeat([0, 8], 50))
    >>> bool(modality_test(x, rng=0).pvalue < 0.01)
    True
    """
    if not (isinstance(n_resamples, Integral) and 1 <= n_resamples <= MAX_RESAMPLES):
        raise ValueError(f"n_resamples must be an integer from 1 to {MAX_RESAMPLES:,}; got {n_resamples!r}.")
    matrix, result_index = _validate_arguments(X, n_modes, trim, backend, int(n_resamples))
    run_batch_test = partial(
        run_silverman_test,
        n_modes=int(n_modes),
        kernel=kernel,
        trim=trim,
        n_resamples=int(n_resamples),
        seed=derive_seed(rng),
    )
    results = map_features(
        matrix.backend,
        run_batch_test,
        matrix,
        label="Testing modality",
        extra_bytes=24 * int(n_resamples),
    )
    return ModalityTestResult(*(result[result_index] for result in results))
