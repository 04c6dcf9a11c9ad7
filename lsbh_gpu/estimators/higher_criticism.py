"""The `HigherCriticism` selector."""

import warnings
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from lsbh_gpu.algorithms.screening import STATISTICS, estimate_screening_cost, screen_features
from lsbh_gpu.backends import Backend, HostArray, is_device_array, to_host
from lsbh_gpu.backends.random_numbers import derive_seed
from lsbh_gpu.estimators.transformer_output import OUTPUT_TYPES, convert_output
from lsbh_gpu.estimators.validation.feature_matrix import prepare_input, validate_feature_matrix

_UNTESTABLE_WARNINGS = {
    "spread": "No feature varies more than another, as in standardized data, so 'spread' selects nothing. "
    "Use the data before scaling, or the statistic 'ks' or 'critical_bandwidth'.",
    "shape": "No feature has the ten values that the statistic needs, excluding ties. None is selected.",
}


class HigherCriticism(SelectorMixin, BaseEstimator):
    """Unsupervised feature selection with a higher criticism threshold. It may select no feature.

    Parameters
    ----------
    statistic : {"spread", "critical_bandwidth", "ks"}, default="spread"
        "spread" is the rule-of-thumb bandwidth: a variance filter that suits log expression, is undefined on
        standardized data and is not evidence of multimodality. "critical_bandwidth" detects a second mode,
        and "ks" any departure from normality; both are invariant to a feature's scale.
    significance : float in (0, 1], default=0.05
        The level of the global test. No feature is selected unless it rejects. At 1, it always does.
    backend : {"auto", "numpy", "cuda"} or Backend, default="auto"
        Where to compute. "auto" selects by the size of the job, and keeps CuPy input on the GPU. Fitted
        attributes are NumPy arrays with any backend.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the null replicates and of the jittering of ties.
    output_type : {"numpy", "input"}, default="numpy"
        Whether `transform` returns its result for CuPy input in host memory, or leaves it on the GPU.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        The statistic of each feature.
    pvalues_ : ndarray of shape (n_features,)
        Unadjusted p-values. That of a constant feature is 1.
    criticism_ : ndarray of shape (k,)
        The higher criticism of the 1, 2, ..., k smallest p-values, where k is about n_features / 2.
    pvalue_ : float
        The p-value of the global null hypothesis that no feature is significant.
    support_ : ndarray of bool of shape (n_features,)
        The selected features.
    n_features_in_ : int
        The number of features in `fit`.
    feature_names_in_ : ndarray of str of shape (n_features,)
        The feature names in `fit`, if there were any.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 500))
    >>> HigherCriticism().fit(X).get_support(indices=True).tolist()
    []
    >>> X[:50, :3] += 6
    >>> HigherCriticism().fit(X).get_support(indices=True).tolist()
    [0, 1, 2]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "statistic": [StrOptions(set(STATISTICS))],
        "significance": [Interval(Real, 0, 1, closed="right")],
        "output_type": [OUTPUT_TYPES],
    }

    def __init__(
        self,
        statistic: str = "spread",
        *,
        significance: float = 0.05,
        backend: str | Backend = "auto",
        random_state: Any = 0,
        output_type: str = "numpy",
    ) -> None:
        self.statistic = statistic
        self.significance = significance
        self.backend = backend
        self.random_state = random_state
        self.output_type = output_type

    def fit(self, X: Any, y: Any = None) -> Self:
        """Score and select the features.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            A NumPy or CuPy array, a data frame or a sparse matrix. Missing values are NaN.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._validate_params()
        estimate_cost = partial(estimate_screening_cost, self.statistic)
        matrix = validate_feature_matrix(self, X, reset=True, estimate_cost=estimate_cost)
        seed = derive_seed(self.random_state)
        result = screen_features(
            matrix.backend, matrix, self.statistic, seed=seed, significance=self.significance
        )
        self.scores_, self.pvalues_, self.support_ = result.scores, result.p_values, result.selected
        self.criticism_, self.pvalue_ = result.higher_criticism, result.p_value
        if not result.higher_criticism.size:
            warnings.warn(
                _UNTESTABLE_WARNINGS.get(self.statistic, _UNTESTABLE_WARNINGS["shape"]), stacklevel=2
            )
        return self

    def transform(self, X: Any) -> Any:
        """Reduce `X` to the selected features.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            A NumPy or CuPy array, a data frame or a sparse matrix. Missing values are NaN.

        Returns
        -------
        array or sparse matrix of shape (n_samples, n_selected_features)
            In host memory, unless `X` is on the GPU and `output_type` is "input".
        """
        X = prepare_input(self, X, reset=False)
        if not is_device_array(X):
            return super().transform(X)
        columns = self.get_support(indices=True)
        # scikit-learn checks the shape on a host array that takes no memory.
        validate_data(self, np.broadcast_to(0.0, X.shape), reset=False, ensure_all_finite=False)
        if not columns.size:
            warnings.warn("No features were selected, so the result has no columns.", stacklevel=2)
        return convert_output(self, (X.tocsr() if hasattr(X, "tocsr") else X)[:, columns], X)

    def inverse_transform(self, X: Any) -> Any:
        """Insert columns of zeros for the features that `transform` removed.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_selected_features)

        Returns
        -------
        array or sparse matrix of shape (n_samples, n_features)
            In host memory, unless `X` is on the GPU and `output_type` is "input".
        """
        result = super().inverse_transform(to_host(X))
        if self.output_type == "input" and is_device_array(X) and hasattr(X, "tocsr"):
            return type(X)(result)
        return convert_output(self, result, X)

    def _get_support_mask(self) -> HostArray:
        """Return the mask of the selected features, for scikit-learn."""
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
