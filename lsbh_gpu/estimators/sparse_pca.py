"""The `SparsePCA` estimator."""

import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from lsbh_gpu.algorithms.sparse_pca import compute_adjusted_variance, fit_sparse_pca, orthogonalize_loadings
from lsbh_gpu.backends import Array, Backend, copy_to_host, costs, is_device_array
from lsbh_gpu.estimators.transformer_output import OUTPUT_TYPES, convert_output
from lsbh_gpu.estimators.validation.arrays import convert_array
from lsbh_gpu.estimators.validation.feature_matrix import get_requested_backend
from lsbh_gpu.estimators.validation.finite_matrix import validate_finite_matrix

# The fit holds the centered data, a transposed copy and a Gram matrix of at most that size, all in float64.
_WORKING_BYTES_PER_VALUE = 24


class SparsePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Sparse principal components by the method of Zou, Hastie and Tibshirani (2006).

    With G = XᵀX of the centered data, each component's loadings b minimize
    (a−b)ᵀG(a−b) + ridge‖b‖² + l1_penalty‖b‖₁, in alternation with a rotation of the axes a.

    Parameters
    ----------
    n_components : int, default=None
        The number of components. None is ``min(n_samples - 1, n_features)``.
    l1_penalty : float or array-like of shape (n_components,), default=None
        The lasso penalty, for all components or for each. It is in the units of G, so it grows with the
        number of samples; `n_nonzero` is easier to choose. With neither, the result is ordinary PCA.
    n_nonzero : int or array-like of shape (n_components,), default=None
        The number of nonzero loadings, for all components or for each.
    ridge : float, default=numpy.inf
        The ridge penalty. Infinity, the form for p ≫ n, is by far the fastest and keeps correlated features
        together. A small value such as 1e-6 is the classical form for n > p.
    tol : float, default=1e-5
        The fit has converged when no loading changes by this much.
    max_iter : int, default=2000
        The maximum number of alternations. Components of nearly equal variance converge slowly: reduce
        `n_components`, or increase this.
    decorrelate : bool, default=False
        Whether the loadings are orthogonalized afterward, by a QR decomposition on the features in use.
    backend : {"auto", "numpy", "cuda"} or Backend, default="auto"
        Where to compute. "auto" selects by the size of the job, and keeps CuPy input on the GPU. Fitted
        attributes are NumPy arrays with any backend.
    output_type : {"numpy", "input"}, default="numpy"
        Whether `transform` and `inverse_transform` return a NumPy array or a CuPy array for CuPy input.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Unit vectors whose largest entry is positive. An empty component is a row of zeros.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each component's fraction of the total variance, adjusted for the earlier components.
    mean_ : ndarray of shape (n_features,)
        The mean of each feature.
    n_iter_ : int
        The number of alternations.
    converged_ : bool
        Whether the fit reached `tol`.
    n_features_in_ : int
        The number of features in `fit`.
    feature_names_in_ : ndarray of str of shape (n_features,)
        The feature names in `fit`, if there were any.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(50, 200))
    >>> X[:, :5] += 3 * rng.normal(size=(50, 1))
    >>> np.flatnonzero(SparsePCA(1, n_nonzero=5).fit(X).components_)
    array([0, 1, 2, 3, 4])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [Interval(Integral, 1, None, closed="left"), None],
        "ridge": [Interval(Real, 0, np.inf, closed="right")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "decorrelate": ["boolean"],
        "output_type": [OUTPUT_TYPES],
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        l1_penalty: ArrayLike | None = None,
        n_nonzero: ArrayLike | None = None,
        ridge: float = np.inf,
        tol: float = 1e-5,
        max_iter: int = 2000,
        decorrelate: bool = False,
        backend: str | Backend = "auto",
        output_type: str = "numpy",
    ) -> None:
        self.n_components = n_components
        self.l1_penalty = l1_penalty
        self.n_nonzero = n_nonzero
        self.ridge = ridge
        self.tol = tol
        self.max_iter = max_iter
        self.decorrelate = decorrelate
        self.backend = backend
        self.output_type = output_type

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the components. The features are centered but not scaled.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite values.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._validate_params()
        matrix, _ = validate_finite_matrix(
            self,
            X,
            reset=True,
            min_samples=2,
            estimate_cost=partial(costs.estimate_sparse_pca_cost, is_elastic_net=self.ridge < np.inf),
            working_bytes_per_value=_WORKING_BYTES_PER_VALUE,
        )
        backend, (n_samples, n_features) = matrix.backend, matrix.shape
        n_components = self.n_components or min(n_samples - 1, n_features)
        if n_components > min(matrix.shape):
            raise ValueError(
                f"n_components={n_components} is more than n_samples={n_samples} and n_features={n_features} "
                f"allow. Ask for at most {min(matrix.shape)}."
            )
        # Measured from the first sample, a constant feature is exactly zero.
        centered = matrix.gather_block()
        origin = centered[0].copy()
        centered -= origin
        offset = centered.mean(axis=0)
        centered -= offset
        fit = fit_sparse_pca(
            backend,
            centered,
            n_components,
            l1_penalty=self.l1_penalty,
            n_nonzero=self.n_nonzero,
            ridge=self.ridge,
            tol=self.tol,
            max_iter=self.max_iter,
        )
        loadings, variance_ratios = fit.loadings, fit.variance_ratio
        if self.decorrelate:
            loadings = orthogonalize_loadings(backend, loadings)
            variance_ratios = compute_adjusted_variance(backend, centered, loadings)
        self.components_, self.explained_variance_ratio_, self.mean_ = copy_to_host(
            loadings, variance_ratios, origin + offset
        )
        self.n_iter_, self.converged_ = fit.n_iter, fit.converged
        self._n_features_out = n_components
        self._emit_fit_warnings()
        return self

    def transform(self, X: Any) -> Array:
        """Project samples on the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite values.

        Returns
        -------
        array of shape (n_samples, n_components)
            The scores, of the type that `output_type` specifies.
        """
        check_is_fitted(self)
        matrix, _ = validate_finite_matrix(self, X, reset=False)
        backend, columns = matrix.backend, np.flatnonzero(self.components_.any(axis=0))
        mean, loadings = map(backend.to_device, (self.mean_[columns], self.components_.T[columns]))
        scores = backend.xp.empty((matrix.shape[0], len(self.components_)))
        for rows, block in matrix.iterate_blocks(columns=columns):
            block -= mean
            scores[rows] = block @ loadings
        return convert_output(self, scores, X)

    def inverse_transform(self, X: Any) -> Array:
        """Map scores back to the feature space.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            The scores.

        Returns
        -------
        array of shape (n_samples, n_features)
            The points in the span of the components that have these scores, of the type that `output_type`
            specifies.
        """
        check_is_fitted(self)
        X = X if is_device_array(X) else convert_array(X)
        if isinstance(X, pd.DataFrame):
            for names in list(self.get_feature_names_out()), list(range(self._n_features_out)):
                X = X[names] if set(X.columns) == set(names) else X
        # The scores are not the features of this estimator, so another one records their shape.
        score_model = SparsePCA(backend=get_requested_backend(self, is_prediction=True))
        matrix, _ = validate_finite_matrix(score_model, X, reset=True, check_axes=False)
        if matrix.shape[1] != len(self.components_):
            raise ValueError(
                f"X must have n_components={len(self.components_)} columns; got {matrix.shape[1]}."
            )
        inverse, mean = map(matrix.backend.to_device, (np.linalg.pinv(self.components_).T, self.mean_))
        return convert_output(self, matrix.gather_block() @ inverse + mean, X)

    def _emit_fit_warnings(self) -> None:
        """Warn if the fit did not converge or has empty components."""
        if not self.converged_:
            message = f"SparsePCA did not converge in {self.n_iter_} steps. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        if empty_components := np.flatnonzero(~self.components_.any(axis=1)).tolist():
            message = (
                f"Components {empty_components} are empty. Lower l1_penalty, or ask for fewer components."
            )
            warnings.warn(message, stacklevel=3)
