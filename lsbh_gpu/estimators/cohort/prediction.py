"""The implementation of `LSBH.predict` and `LSBH.apply`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from lsbh_gpu.algorithms.preprocessing.observations import assign_observation_ids
from lsbh_gpu.algorithms.search.config import DEFAULT_SIGNIFICANCE
from lsbh_gpu.algorithms.training_summary.summary import SampleData, TrainingSummary, find_training_overlap
from lsbh_gpu.backends import HostArray
from lsbh_gpu.backends.costs import estimate_fit_cost
from lsbh_gpu.backends.random_numbers import derive_seed
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.cohort.absent_features import find_absent_columns
from lsbh_gpu.estimators.cohort.adjustment import (
    adjust_cohort,
    transform_separately,
    validate_cohort_covariates,
)
from lsbh_gpu.estimators.cohort.assessment import assess_cohort
from lsbh_gpu.estimators.cohort.feature_matching import align_columns, match_feature_names
from lsbh_gpu.estimators.cohort.result import ReplicationResult
from lsbh_gpu.estimators.cohort.validation import validate_cohort
from lsbh_gpu.estimators.cuts import select_cut, validate_cut_support
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.estimators.notes import format_notes
from lsbh_gpu.estimators.responses import RESPONSES
from lsbh_gpu.estimators.validation.arrays import convert_column_names_to_str
from lsbh_gpu.estimators.validation.feature_matrix import get_feature_names, validate_feature_matrix
from lsbh_gpu.estimators.validation.sample_arguments import (
    align_to_frame,
    encode_subjects,
    get_sample_index,
)
from lsbh_gpu.model.hierarchy import find_significant_subgroups, list_subgroup_regions
from lsbh_gpu.model.rule_set import RuleSet


class _CutModel(NamedTuple):
    """The rules of one cut, their training summary, and the main columns of their `LSBH.subgroups_`."""

    rules: RuleSet
    training: TrainingSummary
    subgroups: pd.DataFrame


def _select_cut_model(model: Any, n_subgroups: Any) -> _CutModel:
    """Select the cut `n_subgroups` of a fitted `model`, or the cut of its fit for None."""
    if n_subgroups is None:
        cut, subgroups = model._cut, model.subgroups_.filter(["subgroup", "class", "size", "significant"])
    else:
        validate_cut_support(model._select_method(), n_subgroups)
        cut, nodes = select_cut(model._hierarchy_rules, n_subgroups), model.hierarchy_
        # The leaves are numbered in preorder, which is the order of the table.
        leaf_sizes = nodes.loc[~nodes["node"].isin(nodes["parent"].dropna()), "size"]
        subgroups = pd.DataFrame(
            {
                "subgroup": range(cut.rules.n_subgroups),
                "class": np.array(cut.rules.classes or [None], object)[list_subgroup_regions(cut.rules)],
                "size": np.bincount(cut.leaf_subgroups, leaf_sizes).astype(int),
                "significant": find_significant_subgroups(cut.rules),
            }
        )
    return _CutModel(cut.rules, model.training_.select_cut(cut), subgroups)


def _match_columns(
    model: Any, rules: RuleSet, X: Any, user_names: Sequence[str] | None
) -> tuple[FeatureMatrix, Sequence[str], list[str]]:
    """Return `X` on a backend, the model's names for its columns, and notes on how they were matched."""
    model_names = rules.feature_names
    is_model_named = hasattr(model, "feature_names_in_")
    if isinstance(X, pd.DataFrame) and user_names is None and X.columns.inferred_type == "string":
        # Other columns are ignored, so they may hold text.
        is_feature = pd.Index(match_feature_names(X.columns.tolist(), rules)).isin(model_names)
        min_count = 1 if is_model_named else len(model_names)
        if min_count <= is_feature.sum() < len(is_feature):
            X = X.loc[:, is_feature]
    estimator = BaseEstimator()
    estimator.backend, estimator.executor = model.backend, model.executor
    # The replication tests run the search of the fit once more on each split.
    matrix = validate_feature_matrix(
        estimator, X, reset=True, names=user_names, estimate_cost=estimate_fit_cost
    )
    names, is_data_named = get_feature_names(estimator), hasattr(estimator, "feature_names_in_")
    if is_data_named and is_model_named:
        matched = match_feature_names(names, rules)
        if not (pairs := [pair for pair in zip(names, matched, strict=True) if pair[0] != pair[1]]):
            return matrix, names, []
        example = f"{pairs[0][0]!r} to {pairs[0][1]!r}"
        note = f"Matched {format_count(len(pairs), 'feature name')} by rewriting, such as {example}."
        return matrix, matched, [note]
    # A model without names has x0, x1, ..., which must not be matched to columns x1, x2, ...
    if is_data_named and (set(names) <= set(model_names) or set(names) >= set(model_names)):
        return matrix, names, []
    if len(names) != len(model_names):
        raise ValueError(
            f"The data have {len(names)} features and the model has {len(model_names)}. They cannot be "
            f"matched by name, as the {'data have' if is_model_named else 'model has'} no feature names."
        )
    note = "Only one of the model and the data has feature names, so features were matched by position."
    return matrix, model_names, [note] * (is_model_named or is_data_named)


def _get_classes(model: Any) -> Sequence[Any]:
    """Return the model's classes, or the majority classes of its subgroups if its regions are not classes."""
    classes: Sequence[Any] = model.rules_.classes or model.subgroups_["class"].dropna().unique().tolist()
    return classes


def _select_samples(samples: SampleData, mask: HostArray) -> SampleData:
    """Select the `samples` in `mask` (n,)."""
    if mask.all():
        return samples
    return SampleData(
        samples.X.filter_rows(mask),
        pd.Index(samples.sample_ids)[mask].tolist(),
        pd.factorize(samples.observation_ids[mask])[0],
        *(None if values is None else values[mask] for values in (samples.labels, samples.response)),
    )


def _insert_unassigned(
    assignments: pd.DataFrame, samples: SampleData, is_assigned: HostArray
) -> pd.DataFrame:
    """Add a row with the subgroup -1 to `assignments` for each of `samples` that is not assigned."""
    if is_assigned.all():
        return assignments
    rows = np.flatnonzero(~is_assigned)
    labels = np.full(len(rows), None) if samples.labels is None else samples.labels[rows]
    unassigned = pd.DataFrame(False, rows, assignments.columns).assign(
        sample=pd.Index(samples.sample_ids)[rows].tolist(), subgroup=-1, class_given=~pd.isna(labels)
    )
    unassigned["class"] = pd.Series(labels, rows, object)
    assigned = assignments.set_axis(np.flatnonzero(is_assigned)).astype({"class": object})
    return pd.concat([assigned, unassigned]).sort_index().reset_index(drop=True).infer_objects()


def predict_subgroups(
    model: Any, X: Any, y: Any, n_subgroups: Any, covariates: Any, harmonize: bool
) -> HostArray:
    """Implement `LSBH.predict` for a fitted `model`."""
    rules, training, subgroups = _select_cut_model(model, n_subgroups)
    X = convert_column_names_to_str(X)
    matrix, labels = validate_feature_matrix(model, X, reset=False), None
    index, observation_ids = get_sample_index(X, matrix.shape[0]), np.arange(matrix.shape[0])
    if y is not None:
        labels = RESPONSES[model.response].validate_labels(y, index, _get_classes(model))
    frame = validate_cohort_covariates(model, covariates, X, index, harmonize)
    if harmonize or frame is not None:
        observation_ids = assign_observation_ids(matrix, None, None)[0]
    matrix = transform_separately(model, matrix)[0] if harmonize else matrix
    samples = SampleData(matrix, index, observation_ids, labels)
    cohort = adjust_cohort(model, rules, samples, frame, harmonize=harmonize)
    samples = _select_samples(replace(samples, X=cohort.X), cohort.is_assignable)
    validate_cohort(
        cohort.rules,
        training,
        samples.X,
        samples.labels,
        is_absent=find_absent_columns(samples.X),
        subgroup_classes=subgroups["class"].to_numpy(object),
        is_harmonized=harmonize,
    )
    for message in cohort.warnings:
        warnings.warn(message, stacklevel=3)
    predictions = np.full(len(index), -1)
    predictions[cohort.is_assignable] = cohort.rules.predict(samples.X, samples.labels)
    return predictions


def apply_model(
    model: Any,
    X: Any,
    y: Any,
    subjects: Any,
    sample_ids: Any,
    feature_names: Sequence[str] | None,
    n_subgroups: Any,
    covariates: Any,
    harmonize: bool,
) -> ReplicationResult:
    """Implement `LSBH.apply` for a fitted `model`."""
    rules, training, subgroups = _select_cut_model(model, n_subgroups)
    X = convert_column_names_to_str(X)
    y, subjects = align_to_frame(X, sample_ids, y=y, subjects=subjects)
    matrix, names, notes = _match_columns(model, rules, X, feature_names)
    index = get_sample_index(X, matrix.shape[0], sample_ids)
    response, labels, outcomes = RESPONSES[model.response], None, None
    if y is not None:
        labels = response.validate_labels(y, index, _get_classes(model))
        outcomes = response.validate_outcomes(y, index)
    subject_codes = None if subjects is None else encode_subjects(subjects, index)
    observation_ids, notices = assign_observation_ids(matrix, None, subject_codes)
    frame = validate_cohort_covariates(model, covariates, X, index, harmonize)
    aligned = align_columns(matrix, names, rules)
    overlap = find_training_overlap(training, aligned)
    if harmonize:
        transformed, transform_notes = transform_separately(model, matrix)
        aligned, notes = align_columns(transformed, names, rules), [*notes, *transform_notes]
    samples = SampleData(aligned, index.tolist(), observation_ids, labels, outcomes)
    cohort = adjust_cohort(model, rules, samples, frame, harmonize=harmonize)
    result = assess_cohort(
        cohort.rules,
        training,
        _select_samples(replace(samples, X=cohort.X), cohort.is_assignable),
        None if overlap is None else overlap[cohort.is_assignable],
        is_harmonized=harmonize,
        subgroup_classes=subgroups["class"].to_numpy(object),
        response=response,
        significance=model.significance or DEFAULT_SIGNIFICANCE,
        seed=derive_seed(model.random_state),
        mark_significance="significant" in subgroups,
    )
    return replace(
        result,
        assignments=_insert_unassigned(result.assignments, samples, cohort.is_assignable),
        warnings=(*cohort.warnings, *result.warnings),
        notes=(*notes, *format_notes(notices), *cohort.notes, *result.notes),
        training_subgroups=subgroups,
        is_harmonized=bool(harmonize),
    )
