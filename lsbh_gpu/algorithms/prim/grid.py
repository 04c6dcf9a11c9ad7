"""The grid of PRIM's two hyperparameters, the peel fraction and the minimum support."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lsbh_gpu.backends import Array, Backend, HostArray, to_host

# Absorbs the rounding error of a decimal support, so that 0.07 of 100 points does not round up to 8.
_SUPPORT_RELATIVE_TOLERANCE = 1e-12


class HyperparameterGrid(NamedTuple):
    """The grid, in the form that `cover_resamples` reads.

    Attributes
    ----------
    peel_fractions : array of shape (n_fractions,)
        The peel fractions.
    min_sizes : array of shape (n_fractions, n_supports)
        The minimum number of points in a box, in descending order.
    output_columns : array of shape (n_fractions, n_supports)
        The index of each of `min_sizes` in the caller's order of supports.
    """

    peel_fractions: Array
    min_sizes: Array
    output_columns: Array


def validate_fractions(name: str, fractions: ArrayLike, *, allow_one: bool = False) -> HostArray:
    """Check that every value lies between 0 and 1.

    Parameters
    ----------
    name : str
        The parameter name for the error message.
    fractions : float or array-like
        The values, on the host or the device.
    allow_one : bool, default False
        Whether 1 is valid. 0 is never valid.

    Returns
    -------
    ndarray of float64
        `fractions`, with at least one dimension.

    Raises
    ------
    ValueError
        If `fractions` is empty or a value is out of range.
    """
    values = np.atleast_1d(np.asarray(to_host(fractions), dtype=np.float64))
    invalid_values = values[~((values > 0) & (values <= 1 if allow_one else values < 1))]
    if invalid_values.size or not values.size:
        upper_limit = "at most 1" if allow_one else "less than 1"
        received = f"{invalid_values[0]:g}" if invalid_values.size else "an empty list"
        raise ValueError(f"{name} must be greater than 0 and {upper_limit}, such as 0.05; got {received}.")
    return values


def build_hyperparameter_grid(
    backend: Backend, n_points: int, peel_fractions: ArrayLike, min_supports: ArrayLike
) -> HyperparameterGrid:
    """Validate the hyperparameters, and convert the supports to box sizes.

    Parameters
    ----------
    backend : Backend
        The backend that stores the result.
    n_points : int
        The number of points in each resample.
    peel_fractions : array-like of shape (n_fractions,)
        Values in (0, 1), in any order.
    min_supports : array-like of shape (n_supports,) or (n_fractions, n_supports)
        Values in (0, 1], in any order. With two dimensions, they differ by peel fraction.

    Returns
    -------
    HyperparameterGrid
        Arrays on the device.
    """
    fractions = validate_fractions("peel_fraction", peel_fractions)
    supports = validate_fractions("min_support", min_supports, allow_one=True)
    sizes = np.ceil(supports * n_points * (1 - _SUPPORT_RELATIVE_TOLERANCE)) + np.zeros((len(fractions), 1))
    return HyperparameterGrid(
        backend.to_device(fractions),
        backend.to_device(-np.sort(-sizes), np.int64),
        backend.to_device(np.argsort(-sizes), np.int64),
    )
