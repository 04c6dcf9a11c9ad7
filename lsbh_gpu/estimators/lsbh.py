"""Local Sparse Bump Hunting as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from lsbh_gpu.algorithms.preprocessing.observations import find_first_rows
from lsbh_gpu.algorithms.preprocessing.preparation import prepare_data
from lsbh_gpu.algorithms.training_summary.summary import SampleData, TrainingSummary
from lsbh_gpu.backends import HostArray
from lsbh_gpu.backends.random_numbers import derive_seed
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators import cuts, model_file
from lsbh_gpu.estimators.adjustment import adjust_training_data, set_adjustment_attributes
from lsbh_gpu.estimators.cohort import ReplicationResult
from lsbh_gpu.estimators.cohort.prediction import apply_model, predict_subgroups
from lsbh_gpu.estimators.fitted_attributes import set_fitted_attributes
from lsbh_gpu.estimators.lsbh_parameters import LSBHParameters
from lsbh_gpu.estimators.notes import format_notes
from lsbh_gpu.estimators.responses import RESPONSES
from lsbh_gpu.estimators.stability import set_stability_attributes
from lsbh_gpu.estimators.validation.arrays import convert_column_names_to_str
from lsbh_gpu.estimators.validation.covariates import align_covariates
from lsbh_gpu.estimators.validation.feature_matrix import (
    get_feature_names,
    validate_feature_mask,
    validate_feature_matrix,
)
from lsbh_gpu.estimators.validation.sample_arguments import (
    align_to_frame,
    encode_subjects,
    get_sample_index,
)
from lsbh_gpu.model.hierarchy import Cut, annotate_rules
from lsbh_gpu.model.results import PartitionNode, SearchInput
from lsbh_gpu.model.rule_set import RuleSet


class LSBH(ClusterMixin, LSBHParameters):
    """Local Sparse Bump Hunting: hidden subgroups in each class, with significance tests and rules.

    A search parameter that is None takes the default of the selected method. Setting one that the method does
    not use raises a ValueError.

    Parameters
    ----------
    method : {"calibrated", "paper"}, default="calibrated"
        "calibrated" splits each class at significant antimodes (density valleys) and gaps. "paper" follows
        Dazard and Rao (2010), whose p-values are not calibrated.
    n_subgroups : int, "best", "significant" or dict, default=None
        The cut of the calibrated method's hierarchy. None and "significant" keep the significant splits. An
        integer is the number of subgroups in all classes together. "best", the method's own choice, contains
        every significant split, and carries no guarantee for the others. A dict maps classes to such values;
        the classes that it omits keep their significant splits. If this is set, the tables mark which splits
        are significant.
    significance : float in (0, 1), default=None
        The family-wise error rate: the probability of any false split in the analysis. None is 0.05, or the
        published 0.01 for ``method="paper"``.
    response : {"classes", "continuous"}, default="classes"
        "classes" treats `y` as labels, even if they are numbers. "continuous" searches for bumps in `y`.
    hunt_in : label or sequence of labels, default=None
        The classes to search; None for all. `significance` is divided among these classes only.
    preprocess : {"auto", "counts", "log", "none"}, default="auto"
        "auto" detects raw counts and unlogged intensities. "counts" divides each sample by its size factor
        and takes logarithms, "log" only takes logarithms, and "none" does neither.
    screening : {"spread", "critical_bandwidth", "ks"}, default=None
        Search only the features of each class that are significant by this statistic; see
        `HigherCriticism`. The last two depend on the distribution's shape, so they use half of the samples.
    standardize : bool, default=None
        Whether features are scaled to unit variance before sparse PCA. With None, the calibrated method
        decides from the data. Set it for many features in mixed units.
    n_test_resamples : int, default=None
        The number of Monte Carlo replicates of the test. With None, the calibrated method reads the null
        distribution from a table. In both cases a fitted tail gives the p-values beyond the replicates.
    n_outer_resamples, n_inner_resamples : int, default=None
        The two levels of the nested bootstrap that tunes PRIM. ``n_outer_resamples=0`` gives the paper's
        untuned variant. The calibrated method runs PRIM only for a split that no hyperplane describes.
    peel_fractions, min_supports : array-like of float in (0, 1), default=None
        The grid of PRIM's hyperparameters, α and β.
    peel_fraction, min_support : float in (0, 1), default=None
        Fixed hyperparameters, which replace tuning. Set both or neither.
    paste : bool, default=None
        Whether PRIM pastes its boxes. For ``method="paper"`` and continuous responses.
    n_components : int, default=None
        The number of sparse components. None chooses stepwise. The calibrated method searches up to eight
        components, and this can only lower that limit.
    n_nonzero : int or array-like of shape (n_components,), default=None
        The number of nonzero loadings, for all components or for each. None chooses stepwise. For
        ``method="paper"`` and continuous responses.
    decorrelate : bool, default=None
        Whether the loadings are orthogonalized. For ``method="paper"`` and continuous responses.
    stopping_rule : {"conservative", "liberal"}, default=None
        How ``method="paper"`` selects the number of modes. "conservative", its default, takes the smallest
        number that is not rejected, and "liberal" the number with the largest p-value.
    backend : {"auto", "numpy", "cuda"} or Backend, default="auto"
        Where to compute. Results are NumPy arrays with any backend.
    executor : distributed.Client, str or concurrent.futures.Executor, default=None
        A Dask client, a scheduler's address or an executor, which runs the batches of resamples. The
        calibrated method has some only with `n_test_resamples`, or to tune a union of boxes.
    random_state : int, numpy.random.Generator or None, default=0
        A seed gives the same result for any number of threads, batches or workers.

    Attributes
    ----------
    labels_ : ndarray of int of shape (n_samples,)
        Each sample's subgroup, numbered from 0. It equals ``predict(X, y)``.
    outliers_ : ndarray of bool of shape (n_samples,)
        The samples that the tests excluded. The rules still assign them a subgroup.
    subjects_ : ndarray of int of shape (n_samples,)
        Observation ids, which are equal among replicates and duplicate rows.
    verdicts_ : pandas.DataFrame
        One row per class.
    subgroups_ : pandas.DataFrame
        One row per subgroup.
    tests_ : pandas.DataFrame
        One row per node of the partition.
    hierarchy_ : pandas.DataFrame
        One row per node of the whole hierarchy, which extends below the partition: ``node``, ``parent``,
        ``class``, ``size``, and the ``p_value``, ``adjusted_p_value`` and ``significant`` of its split.
    features_ : pandas.DataFrame
        One row per feature of each score in a rule.
    modes_ : pandas.DataFrame
        The uncalibrated p-value of each number of modes in each leaf that ``method="paper"`` tested.
    rules_ : RuleSet
        The fitted rules. They print with the feature names and units of the input.
    covariate_names_ : list of str
        The covariates that the features were adjusted for. The rules apply to the adjusted values.
    notes_ : list of str
        One message for each transformation, aggregation or exclusion.
    stability_ : ndarray of shape (n_samples,)
        Set by `assess_stability`.
    consensus_ : pandas.DataFrame
        Set by `assess_stability`: the fraction of refits that put two samples in one group, for at most 400
        samples. Both axes have the levels ``subgroup`` and ``row``, the position in X.
    training_ : TrainingSummary
        The statistics and hashes of the training data that `predict` and `apply` need.
    versions_ : dict of str to str
        The versions of the software that fitted the model.
    parts_ : list of PartitionNode
        The node behind each row of `tests_`. A loaded model lacks this, `labels_` and `outliers_`.
    n_features_in_ : int
        The number of features in `fit`.
    feature_names_in_ : ndarray of str of shape (n_features,)
        The feature names in `fit`, if there were any.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 50))
    >>> X[:40, :5] += 6
    >>> sorted(LSBH().fit(X).subgroups_["size"])
    [40, 60]
    """

    rules_: RuleSet
    labels_: HostArray
    outliers_: HostArray
    subjects_: HostArray
    stability_: HostArray
    consensus_: pd.DataFrame
    parts_: list[PartitionNode]
    verdicts_: pd.DataFrame
    subgroups_: pd.DataFrame
    tests_: pd.DataFrame
    modes_: pd.DataFrame
    features_: pd.DataFrame
    hierarchy_: pd.DataFrame
    training_: TrainingSummary
    versions_: dict[str, str]
    covariate_names_: list[str]
    # The rules of all splits, the cut of the fit, and each training sample's leaf of the whole hierarchy.
    _hierarchy_rules: RuleSet
    _cut: Cut
    _leaves: HostArray

    def fit(
        self,
        X: ArrayLike | FeatureMatrix,
        y: ArrayLike | None = None,
        *,
        subjects: ArrayLike | None = None,
        covariates: Any = None,
        sample_ids: Sequence[Any] | None = None,
        feature_names: Sequence[str] | None = None,
        feature_mask: ArrayLike | None = None,
    ) -> Self:
        """Search each class for subgroups.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            A NumPy or CuPy array, a data frame or a sparse matrix. Missing values are NaN.
        y : array-like of shape (n_samples,), default=None
            Class labels, or a continuous response. A series is aligned to a data frame `X` by its index. If
            None, all samples form one class.
        subjects : array-like of shape (n_samples,), default=None
            Ids that are equal among the replicates of one subject. Replicates are averaged.
        covariates : Series, DataFrame, dict or array-like of shape (n_samples, n_covariates), default=None
            Variables such as batch, sex or age, whose additive effects are removed from the transformed
            features. They are aligned as `y` is. Text, booleans, categories and integer codes are
            categorical, and other numbers have linear effects. No value may be missing.
        sample_ids : sequence of length n_samples, default=None
            The row names. By default, the index of a data frame `X`, or row numbers.
        feature_names : sequence of str of length n_features, default=None
            The column names, for an `X` that is not a data frame.
        feature_mask : array-like of bool of shape (n_features,), default=None
            The features that the search may use. A series is aligned to the feature names. The transform and
            the size factors use all features.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._validate_params()
        response, method = RESPONSES[self.response], self._select_method()
        cuts.validate_cut_support(method, self.n_subgroups)
        X = convert_column_names_to_str(X)
        y, subjects = align_to_frame(X, sample_ids, y=y, subjects=subjects)
        matrix = validate_feature_matrix(
            self, X, reset=True, names=feature_names, estimate_cost=method.estimate_cost
        )
        index = get_sample_index(X, matrix.shape[0], sample_ids)
        encoded = response.encode_values(y, index)
        subject_codes = None if subjects is None else encode_subjects(subjects, index)
        frame = None if covariates is None else align_covariates(covariates, X, index)
        config = method.build_config(self.get_params(), encoded.classes)
        if min_subgroups := cuts.compute_min_subgroups(self.n_subgroups, encoded.classes):
            config = replace(config, min_subgroups=min_subgroups)
        mask = validate_feature_mask(feature_mask, self, X)

        # Transform the features, and reduce replicates and duplicates to independent observations.
        if subject_codes is not None:
            encoded = response.average_replicates(encoded, subject_codes)
        prepared = prepare_data(matrix, self.preprocess, encoded.values, subject_codes, mask)
        adjusted = adjust_training_data(matrix, prepared, frame, encoded, mask)
        matrix, prepared, mask = adjusted.matrix, adjusted.prepared, adjusted.feature_mask
        first_rows = find_first_rows(prepared.observation_ids)
        search_response = None if encoded.values is None else encoded.values[first_rows]

        seed = derive_seed(self.random_state)
        search_input = SearchInput(prepared.values, search_response, encoded.classes, seed)
        result = method.search_subgroups(matrix.backend, search_input, config)

        region_classes = encoded.classes if result.by_class else None
        hierarchy = RuleSet(
            get_feature_names(self), prepared.transform, result.tree, annotate_rules(result), region_classes
        )
        samples = SampleData(matrix, index, prepared.observation_ids, encoded.labels)
        set_fitted_attributes(self, result, hierarchy, samples, encoded)
        set_adjustment_attributes(self, adjusted)
        self.notes_ = [*format_notes(prepared.notices), *adjusted.list_notes(), *format_notes(result.notices)]
        self.notes_ += cuts.describe_nonsignificant_splits(self.rules_)
        self._seed, self._feature_mask, self._training_index = seed, mask, index
        return self

    def fit_predict(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        subjects: ArrayLike | None = None,
        covariates: Any = None,
    ) -> HostArray:
        """Fit the model, and return `labels_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            A NumPy or CuPy array, a data frame or a sparse matrix. Missing values are NaN.
        y : array-like of shape (n_samples,), default=None
            Class labels, or a continuous response. A series is aligned to a data frame `X` by its index. If
            None, all samples form one class.
        subjects : array-like of shape (n_samples,), default=None
            Ids that are equal among the replicates of one subject. Replicates are averaged.
        covariates : Series, DataFrame, dict or array-like of shape (n_samples, n_covariates), default=None
            As in `fit`.

        Returns
        -------
        ndarray of int of shape (n_samples,)
            Each sample's subgroup.
        """
        return self.fit(X, y, subjects=subjects, covariates=covariates).labels_

    def get_labels(self, n_subgroups: Any) -> HostArray:
        """Return the subgroups of the training samples at another cut of the hierarchy, without refitting.

        Parameters
        ----------
        n_subgroups : int, "best", "significant", dict or None
            As in the constructor. A count above the number of leaves gives the leaves, with a warning.
            `hierarchy_` tells which splits are significant.

        Returns
        -------
        ndarray of int of shape (n_samples,)
            Each sample's subgroup, numbered from 0.
        """
        check_is_fitted(self, "rules_")
        if not hasattr(self, "_leaves"):
            raise ValueError(
                "get_labels needs the fitted estimator; got a loaded model, which stores no samples. Call "
                "predict(X, y, n_subgroups=...) instead."
            )
        cuts.validate_cut_support(self._select_method(), n_subgroups)
        return cuts.select_cut(self._hierarchy_rules, n_subgroups).leaf_subgroups[self._leaves]

    def predict(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        covariates: Any = None,
        harmonize: bool = False,
        n_subgroups: Any = None,
    ) -> HostArray:
        """Assign each row of `X` to a subgroup by the rules.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features of `fit`, in the same order and on the same scale. Missing values are NaN.
        y : array-like of shape (n_samples,), default=None
            Class labels. The tree predicts any that are missing. Ignored for a continuous response.
        covariates : Series, DataFrame, dict or array-like of shape (n_samples, n_covariates), default=None
            The covariates of `fit`, if it had any. The effect of a level that the model does not store is
            estimated from its samples. Where it cannot be told from a subgroup, they get the subgroup -1.
        harmonize : bool, default=False
            Whether to shift and scale each feature to the training data, for a cohort from another platform.
            The cohort may have other proportions of the subgroups, but must show at least two.
        n_subgroups : int, "best", "significant" or dict, default=None
            The cut, as in the constructor, except that None is the cut of the fit.

        Returns
        -------
        ndarray of int of shape (n_samples,)
            Each sample's subgroup.

        Raises
        ------
        ValueError
            If `X` is clearly on another scale than the training data, its all-NaN columns would bias the
            result, the classes of `y` are swapped, or no sample's shift can be told from a subgroup.
        """
        check_is_fitted(self, "rules_")
        return predict_subgroups(self, X, y, n_subgroups, covariates, harmonize)

    def assess_stability(self, X: ArrayLike, *, n_subsamples: int = 30, y: ArrayLike | None = None) -> Self:
        """Refit each split of the fitted cut to subsamples of the training data.

        This sets `stability_`, the fraction of refits that leave each sample in its subgroup (NaN in a class
        that was not split). It adds to `features_` the column ``selection_frequency``, the fraction that
        select each feature. Stability is not evidence that a split is real: only the p-values are.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The matrix that was passed to `fit`.
        n_subsamples : int, default=30
            The number of refits of each split, at most 1,000.
        y : array-like of shape (n_samples,), default=None
            For a loaded model, the class labels that were passed to `fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        set_stability_attributes(self, X, n_subsamples, y)
        return self

    def apply(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        subjects: ArrayLike | None = None,
        covariates: Any = None,
        harmonize: bool = False,
        sample_ids: Sequence[Any] | None = None,
        feature_names: Sequence[str] | None = None,
        n_subgroups: Any = None,
    ) -> ReplicationResult:
        """Assign a validation cohort to subgroups and test whether each split replicates.

        This is the Python form of ``lsbh apply``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_cohort_features)
            Columns are matched to the model's features by name, and some features may be absent.
        y : array-like of shape (n_samples,), default=None
            Class labels, or a continuous response. Values may be missing.
        subjects : array-like of shape (n_samples,), default=None
            Ids that are equal among the replicates of one subject. Replicates are averaged.
        covariates : Series, DataFrame, dict or array-like of shape (n_samples, n_covariates), default=None
            The covariates of `fit`, if it had any. The effect of a level that the model does not store is
            estimated from its samples. Where it cannot be told from a subgroup, they get the subgroup -1.
        harmonize : bool, default=False
            Whether to shift and scale each feature to the training data, for a cohort from another platform.
            The cohort may have other proportions of the subgroups, but must show at least two.
        sample_ids : sequence of length n_samples, default=None
            The row names. By default, the index of a data frame `X`, or row numbers.
        feature_names : sequence of str of length n_cohort_features, default=None
            The column names, for an `X` that is not a data frame.
        n_subgroups : int, "best", "significant" or dict, default=None
            The cut, as in the constructor, except that None is the cut of the fit. Only its
            splits are tested.

        Returns
        -------
        ReplicationResult
            The assignments, the tests and any warnings.

        Raises
        ------
        ValueError
            As `predict` does, except that a minority of samples on another scale is flagged instead.
        """
        check_is_fitted(self, "rules_")
        return apply_model(
            self, X, y, subjects, sample_ids, feature_names, n_subgroups, covariates, harmonize
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as JSON, for `load` and ``lsbh apply``. The file has no sample's id or values.

        Parameters
        ----------
        path : str or path-like
            The file to write, in an existing directory. An existing file is replaced atomically.
        """
        check_is_fitted(self, "rules_")
        model_file.write_model(self, path)


def load(path: str | PathLike[str]) -> LSBH:
    """Load a model that `LSBH.save` or ``lsbh run`` wrote. Loading executes no code from the file.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    LSBH
        A fitted model, without the attributes that describe individual training samples.

    Raises
    ------
    ValueError
        If the file is not a model, is corrupt, or is from a newer version.
    """
    model = LSBH()
    model_file.read_model(model, path)
    return model
