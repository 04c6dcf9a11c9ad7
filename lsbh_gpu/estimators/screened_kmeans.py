"""The `ScreenedKMeans` estimator."""

from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils._param_validation import Interval, StrOptions

from lsbh_gpu.algorithms.preprocessing.preparation import prepare_data, standardize_mixed_units
from lsbh_gpu.algorithms.preprocessing.transform_fitting import PREPROCESS_CHOICES
from lsbh_gpu.algorithms.screening import STATISTICS, estimate_screening_cost, run_k_means, screen_features
from lsbh_gpu.algorithms.search.config import DEFAULT_SIGNIFICANCE
from lsbh_gpu.backends import Backend, HostArray, costs, to_host
from lsbh_gpu.backends.indexing import find_largest_indices
from lsbh_gpu.backends.random_numbers import derive_seed
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.submatrices import copy_columns
from lsbh_gpu.estimators.higher_criticism import HigherCriticism
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.notes import format_notes
from lsbh_gpu.estimators.validation.feature_matrix import validate_feature_matrix
from lsbh_gpu.model.results import NodeStatus

# Bounds the cost of k-means where no feature is selected; the usual number of highly variable genes.
MAX_FALLBACK_FEATURES = 2000
# A judgment of the passes over the clustered features, for the backend choice: 5 restarts of 20 iterations.
_N_KMEANS_PASSES = 100


class ScreenedKMeans(ClusterMixin, BaseEstimator):
    """K-means on the standardized features that `HigherCriticism` selects.

    If no feature is selected, it uses all of them, or the 2,000 with the largest variance.

    Parameters
    ----------
    n_clusters : int, default=None
        None takes the number of subgroups that the calibrated test of `LSBH` finds at the 5% level, which
        may be one. An explicit number is not tested: k-means splits pure noise too.
    statistic : {"spread", "critical_bandwidth", "ks"}, default=None
        None is "spread", or "ks" if the features may be in different units, as in ``lsbh screen``.
    significance : float in (0, 1], default=0.05
        The level of the global test of `HigherCriticism`.
    preprocess : {"auto", "counts", "log", "none"}, default="auto"
        As for `LSBH`. The transform precedes the selection, and duplicate rows are deduplicated.
    backend : {"auto", "numpy", "cuda"} or Backend, default="auto"
        Where to compute. "auto" selects by the size of the job, and keeps CuPy input on the GPU. Results are
        NumPy arrays with any backend.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the selection, the test and k-means.

    Attributes
    ----------
    labels_ : ndarray of int of shape (n_samples,)
        Each sample's cluster, numbered from 0 by descending size.
    n_clusters_ : int
        The number of clusters.
    tested_ : bool
        False if `n_clusters` was set, or the samples were too few to test.
    selector_ : HigherCriticism
        The selector, fitted to the transformed matrix.
    notes_ : list of str
        One message for each transformation or aggregation.
    columns_ : ndarray of int of shape (n_clustered_features,)
        The indices of the features that were clustered.
    n_features_in_ : int
        The number of features in `fit`.
    feature_names_in_ : ndarray of str of shape (n_features,)
        The feature names in `fit`, if there were any.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 500))
    >>> X[:40, :3] += 8
    >>> np.bincount(ScreenedKMeans(2).fit_predict(X)).tolist()
    [60, 40]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [Interval(Integral, 1, None, closed="left"), None],
        "preprocess": [StrOptions(set(PREPROCESS_CHOICES))],
        "significance": HigherCriticism._parameter_constraints["significance"],
        "statistic": [StrOptions(set(STATISTICS)), None],
    }

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        statistic: str | None = None,
        significance: float = 0.05,
        preprocess: str = "auto",
        backend: str | Backend = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.statistic = statistic
        self.significance = significance
        self.preprocess = preprocess
        self.backend = backend
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Select features, and cluster the samples on them.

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
        matrix = validate_feature_matrix(self, X, reset=True, estimate_cost=self._estimate_cost)
        prepared = prepare_data(matrix, self.preprocess)
        statistic = self.statistic
        if statistic is None:
            standardized = standardize_mixed_units(prepared)
            statistic, prepared = "spread" if standardized is prepared else "ks", standardized
        matrix, self.notes_ = prepared.values, format_notes(prepared.notices)
        if (self.n_clusters or 1) > matrix.shape[0]:
            raise ValueError(
                f"n_clusters={self.n_clusters} is more than n_samples={matrix.shape[0]}. Ask for fewer."
            )
        seed = derive_seed(self.random_state)
        self.selector_ = HigherCriticism(
            statistic, significance=self.significance, backend=self.backend, random_state=seed
        ).fit(matrix)
        if hasattr(self, "feature_names_in_"):
            self.selector_.feature_names_in_ = self.feature_names_in_
        selected = self.selector_.get_support(indices=True)
        self.columns_ = selected if selected.size else _select_most_variable(matrix)
        n_clusters, self.tested_ = self.n_clusters, False
        if n_clusters is None:
            tests = self._run_cluster_tests(matrix, seed)
            n_clusters = max(len(test.subgroups_) for test in tests)
            self.tested_ = bool(tests[0].verdicts_["verdict"][0] != NodeStatus.TOO_SMALL)
        labels = run_k_means(
            matrix.backend, matrix.gather_block(columns=self.columns_), n_clusters, seed=seed
        )
        self.labels_ = labels[prepared.observation_ids]
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self

    def _estimate_cost(self, n_samples: int, n_features: int, n_values: int) -> costs.JobCost:
        """Estimate the cost of the selection, k-means and the test, for `n_values` stored values."""
        n_clustered = min(MAX_FALLBACK_FEATURES, n_features)
        stages = [
            estimate_screening_cost(self.statistic or "spread", n_samples, n_features, n_values),
            costs.estimate_pass_cost(_N_KMEANS_PASSES * n_samples * n_clustered),
        ]
        if self.n_clusters is None:
            stages.append(
                costs.estimate_fit_cost(n_samples, n_clustered, n_values * n_clustered // n_features)
            )
        return costs.JobCost(*map(sum, zip(*stages, strict=True)))

    def _run_cluster_tests(self, matrix: FeatureMatrix, seed: int) -> list[LSBH]:
        """Fit `LSBH` to submatrices whose features were not selected by their shape in the same rows."""
        backend, statistic = matrix.backend, self.selector_.statistic
        if statistic == "spread":
            selections = [(matrix, self.columns_)]
        else:
            selections = [(matrix, _select_most_variable(matrix))]
            screening_rows, test_rows = np.array_split(
                np.random.default_rng(seed).permutation(matrix.shape[0]), 2
            )
            is_selected = screen_features(
                backend, matrix.select_rows(screening_rows), statistic, seed=seed
            ).selected
            if is_selected.any():
                selections.append((matrix.select_rows(test_rows), np.flatnonzero(is_selected)))
        alpha = DEFAULT_SIGNIFICANCE / len(selections)
        return [
            LSBH(significance=alpha, preprocess="none", backend=backend, random_state=seed).fit(
                cast(Any, copy_columns(view, columns))
            )
            for view, columns in selections
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _select_most_variable(matrix: FeatureMatrix) -> HostArray:
    """Return the indices of the `MAX_FALLBACK_FEATURES` columns with the largest variance."""
    xp = matrix.backend.xp
    # Single precision makes standardized columns tie, so that rounding error does not rank them.
    feature_std = xp.sqrt(matrix.compute_moments().variances[0]).astype(np.float32)
    return to_host(find_largest_indices(xp, feature_std, MAX_FALLBACK_FEATURES))
