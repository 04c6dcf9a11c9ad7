"""The `PRIM` estimator, and the first boxes for a grid of its hyperparameters."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, column_or_1d

from lsbh_gpu.algorithms.prim import FirstBoxes, fit_covering, fit_first_boxes
from lsbh_gpu.backends import Backend, HostArray, costs, is_device_array, to_host
from lsbh_gpu.backends.random_numbers import derive_seed
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.validation.arrays import convert_array
from lsbh_gpu.estimators.validation.feature_matrix import get_feature_names
from lsbh_gpu.estimators.validation.finite_matrix import validate_finite_matrix
from lsbh_gpu.estimators.validation.sample_arguments import align_to_samples, get_sample_index
from lsbh_gpu.model.box import Box, FittedBox, find_first_containing_box

# The float64 copy, its transpose and `PresortedData` take 40 bytes for each value, and a resample up to 37.
_WORKING_BYTES_PER_VALUE = 77


@dataclass(frozen=True, eq=False, repr=False)
class NamedBox(FittedBox):
    """A fitted box with feature names, which prints as a rule.

    Attributes
    ----------
    lower, upper : ndarray of shape (n_features,)
        The bounds, infinite where not peeled.
    size : int
        The number of training samples in the box.
    support, mean : float
        Their fraction of all samples, and their mean response.
    names : tuple of str
        The feature names.
    """

    names: tuple[str, ...]

    @property
    def limits(self) -> dict[str, tuple[float, float]]:
        """The lower and upper bound of each feature that the box restricts."""
        return {self.names[j]: (float(self.lower[j]), float(self.upper[j])) for j in self.get_bounded_axes()}

    def __repr__(self) -> str:
        terms = [
            (f"{lower:.6g} <= " if lower > -np.inf else "")
            + name
            + (f" <= {upper:.6g}" if upper < np.inf else "")
            for name, (lower, upper) in self.limits.items()
        ]
        return f"{' and '.join(terms)} (n = {self.size}, mean = {self.mean:.4g})"


@dataclass(frozen=True, eq=False)
class PrimGrid(FirstBoxes):
    """The result of `prim_grid`. With resamples, each array has a leading axis of length n_resamples.

    Attributes
    ----------
    lower, upper : ndarray of shape (n_peel_fractions, n_min_supports, n_features)
        The bounds of each first box, infinite where not peeled.
    support, mean : ndarray of shape (n_peel_fractions, n_min_supports)
        The fraction of the samples in each box, and their mean response.
    names : tuple of str
        The feature names.
    """

    names: tuple[str, ...]


class PRIM(RegressorMixin, BaseEstimator):
    """Boxes in which a binary or continuous response is high (Friedman and Fisher 1999).

    The boxes describe the training data and are not tested: PRIM finds boxes in pure noise too. Evaluate
    their means on held-out data.

    Parameters
    ----------
    peel_fraction : float in (0, 1), default=0.05
        The fraction of a box's points that one step peels or pastes. A step of less than two thirds of a
        point is not taken, so increase this if boxes on few samples stay too large.
    min_support : float in (0, 1), default=0.05
        The minimum fraction of all samples in a box. Increase it if boxes overfit.
    paste : bool, default=True
        Whether bounds are relaxed after peeling, as long as that raises the mean.
    stop : {"best", "support"}, default="best"
        "best" selects the peeling step with the highest mean, and ends at the first box that does not exceed
        the overall mean. "support" peels down to `min_support` and covers all the data, as R's prim does.
    max_boxes : int, default=None
        The maximum number of boxes; None for no limit.
    backend : {"auto", "numpy", "cuda"} or Backend, default="auto"
        Where to compute. "auto" selects by the size of the job, and keeps CuPy input on the GPU. Results are
        NumPy arrays with any backend.

    Attributes
    ----------
    boxes_ : list of NamedBox
        The boxes in order, without the remainder. Each has `lower`, `upper`, `limits`, `size`, `support`
        and `mean`. A bound that is not peeled is infinite.
    means_ : ndarray of shape (n_boxes + 1,)
        The mean response in each box, and last in the remainder.
    n_features_in_ : int
        The number of features in `fit`.
    feature_names_in_ : ndarray of str of shape (n_features,)
        The feature names in `fit`, if there were any.

    Examples
    --------
    >>> x = np.arange(100.0).reshape(-1, 1)
    >>> PRIM().fit(x, x[:, 0] >= 80).boxes_
    [79.4 <= x0 (n = 20, mean = 1)]
    """

    def __init__(
        self,
        peel_fraction: float = 0.05,
        min_support: float = 0.05,
        paste: bool = True,
        stop: str = "best",
        max_boxes: int | None = None,
        *,
        backend: str | Backend = "auto",
    ) -> None:
        self.peel_fraction = peel_fraction
        self.min_support = min_support
        self.paste = paste
        self.stop = stop
        self.max_boxes = max_boxes
        self.backend = backend

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find boxes in which the response is high.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite values.
        y : array-like of shape (n_samples,)
            Numbers or booleans. A series is aligned to a data frame `X` by its index.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        matrix, response = _validate_fit_data(self, X, y)
        boxes = fit_covering(
            matrix.backend,
            matrix.gather_block(),
            response,
            self.peel_fraction,
            self.min_support,
            paste=self.paste,
            stop_at_best=self.stop == "best",
            max_boxes=self.max_boxes,
        )
        names = get_feature_names(self)
        self.boxes_ = [NamedBox(**vars(box), names=names) for box in boxes]
        remainder_total = response.sum() - sum(box.size * box.mean for box in boxes)
        remainder_mean = remainder_total / (len(response) - sum(box.size for box in boxes))
        # Rounding in the difference must not leave a fraction of positives below zero.
        self.means_ = np.clip([*(box.mean for box in boxes), remainder_mean], response.min(), response.max())
        return self

    def apply(self, X: ArrayLike) -> HostArray:
        """Find the first box that contains each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite values.

        Returns
        -------
        ndarray of int of shape (n_samples,)
            Indices into `boxes_`, or ``len(boxes_)`` for the remainder.
        """
        check_is_fitted(self)
        matrix, _ = validate_finite_matrix(self, X, reset=False)
        columns = np.unique([axis for box in self.boxes_ for axis in box.get_bounded_axes()]).astype(np.int64)
        boxes = [Box(box.lower[columns], box.upper[columns]) for box in self.boxes_]
        box_indices = [
            find_first_containing_box(boxes, block) for _, block in matrix.iterate_blocks(columns=columns)
        ]
        return to_host(matrix.backend.xp.concatenate(box_indices))

    def predict(self, X: ArrayLike) -> HostArray:
        """Predict the response as the training mean of each sample's first box.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite values.

        Returns
        -------
        ndarray of shape (n_samples,)
            Elements of `means_`.
        """
        boxes = self.apply(X)
        return self.means_[boxes]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the coefficient of determination of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            A series is aligned to a data frame `X` by its index.
        sample_weight : array-like of shape (n_samples,), default=None
            Aligned as `y` is.

        Returns
        -------
        float
        """
        X = X if is_device_array(X) else convert_array(X)
        predicted = self.predict(X)
        samples = get_sample_index(X, len(predicted))
        if sample_weight is not None:
            sample_weight = align_to_samples("sample_weight", sample_weight, samples).astype(np.float64)
        return float(r2_score(_validate_response(y, samples), predicted, sample_weight=sample_weight))

    def _check_parameters(self) -> None:
        """Raise a ValueError for a parameter of the wrong type or value."""
        for name, fraction in (("peel_fraction", self.peel_fraction), ("min_support", self.min_support)):
            if not isinstance(fraction, Real):
                raise ValueError(f"{name} must be one number; got {fraction!r}. For several, use prim_grid.")
        if self.stop not in ("best", "support"):
            raise ValueError(f"stop must be 'best' or 'support'; got {self.stop!r}.")
        if self.max_boxes is not None and not (isinstance(self.max_boxes, Integral) and self.max_boxes >= 1):
            raise ValueError(f"max_boxes must be None or a positive integer; got {self.max_boxes!r}.")


def _validate_response(y: Any, samples: pd.Index) -> HostArray:
    """Return `y` as one finite float for each of `samples`."""
    if y is None:
        raise ValueError("PRIM requires y to be passed, but the target y is None.")
    y = convert_array(y, "y")
    labels = align_to_samples("y", y, samples)
    if np.ndim(y) == 2:
        column_or_1d(np.empty((1, 1)), warn=True)  # scikit-learn's warning for a column vector
    try:
        response = np.where(pd.isna(labels), np.nan, labels).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"y must be numbers or booleans. To search for one class, pass y == {str(labels[0])!r}."
        ) from error
    if not (is_finite := np.isfinite(response)).all():
        raise ValueError(f"y is NaN or infinite for sample {samples[is_finite.argmin()]}. Drop that sample.")
    return response


def _validate_fit_data(
    model: PRIM, X: Any, y: Any, n_trajectories: int = 1
) -> tuple[FeatureMatrix, HostArray]:
    """Return `X` on the backend for `n_trajectories`, and the response (n,). `model` records the features."""
    # The rows may be genes: the required y shows which axis holds the observations.
    matrix, samples = validate_finite_matrix(
        model,
        X,
        reset=True,
        check_axes=False,
        estimate_cost=partial(costs.estimate_prim_cost, n_trajectories=n_trajectories),
        working_bytes_per_value=_WORKING_BYTES_PER_VALUE,
    )
    return matrix, _validate_response(y, samples)


def prim_grid(
    X: ArrayLike,
    y: ArrayLike,
    peel_fractions: ArrayLike,
    min_supports: ArrayLike,
    n_resamples: int = 0,
    paste: bool = False,
    rng: Any = None,
    *,
    backend: str | Backend = "auto",
) -> PrimGrid:
    """Fit the first box, peeled to the minimum support, for each pair of hyperparameters and each resample.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Finite values.
    y : array-like of shape (n_samples,)
        Numbers or booleans. A series is aligned to a data frame `X` by its index.
    peel_fractions, min_supports : array-like of shape (n_peel_fractions,) and (n_min_supports,)
        The grid, with values in (0, 1) in any order.
    n_resamples : int, default=0
        The number of bootstrap resamples. With 0, the boxes are fitted to the data themselves.
    paste : bool, default=False
        Whether each box is pasted.
    rng : int, numpy.random.Generator or None, default=None
        The seed of the resamples.
    backend : {"auto", "numpy", "cuda"} or Backend, default="auto"
        Where to compute. "auto" selects by the size of the job, and keeps CuPy input on the GPU. Results are
        NumPy arrays with any backend.

    Returns
    -------
    PrimGrid
        The `lower` and `upper` bounds, `support` and `mean` of each box.

    Examples
    --------
    >>> x = np.arange(100.0).reshape(-1, 1)
    >>> prim_grid(x, x[:, 0] >= 80, [0.05, 0.1], [0.1, 0.2, 0.3]).lower.shape
    (2, 3, 1)
    """
    if not (isinstance(n_resamples, Integral) and n_resamples >= 0):
        raise ValueError(f"n_resamples must be a non-negative integer; got {n_resamples!r}.")
    if np.ndim(peel_fractions) > 1 or np.ndim(min_supports) > 1:
        raise ValueError(
            "peel_fractions and min_supports must be flat lists, whose product is the grid; got shapes "
            f"{np.shape(peel_fractions)} and {np.shape(min_supports)}."
        )
    model, n_trajectories = PRIM(backend=backend), max(int(n_resamples), 1) * np.size(peel_fractions)
    matrix, response = _validate_fit_data(model, X, y, n_trajectories)
    boxes = fit_first_boxes(
        matrix.backend,
        matrix.gather_block(),
        response,
        peel_fractions,
        min_supports,
        paste=paste,
        n_resamples=int(n_resamples),
        seed=derive_seed(rng),
    )
    return PrimGrid(**vars(boxes), names=get_feature_names(model))
