"""Rebuilding the nodes and the per-sample attributes that a model file does not store."""

import warnings
from collections import defaultdict
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from lsbh_gpu.algorithms.preprocessing.observations import assign_observation_ids
from lsbh_gpu.algorithms.preprocessing.preparation import PreparedData, compute_search_values
from lsbh_gpu.backends import HostArray
from lsbh_gpu.backends.random_numbers import derive_seed
from lsbh_gpu.estimators.adjustment import (
    adjust_training_data,
    set_adjustment_attributes,
    set_training_offsets,
)
from lsbh_gpu.estimators.cohort.adjustment import validate_cohort_covariates
from lsbh_gpu.estimators.responses import RESPONSES
from lsbh_gpu.estimators.validation.arrays import convert_column_names_to_str
from lsbh_gpu.estimators.validation.covariates import align_covariates
from lsbh_gpu.estimators.validation.feature_matrix import validate_feature_mask, validate_feature_matrix
from lsbh_gpu.estimators.validation.sample_arguments import align_to_frame, encode_subjects, get_sample_index
from lsbh_gpu.model.hierarchy import Cut, prune_nodes
from lsbh_gpu.model.results import NodeStatus, PartitionNode
from lsbh_gpu.model.rules import SplitRule, list_subgroup_ids

_Model = TypeVar("_Model")


def restore_nodes(model: Any, cut: Cut) -> list[PartitionNode]:
    """Rebuild the nodes of a `cut` of a fitted or loaded `LSBH` from its tables.

    Parameters
    ----------
    model : LSBH
    cut : Cut
        A cut of the model's hierarchy.

    Returns
    -------
    list of PartitionNode
        In preorder, without rows or null distributions. `details` holds each node's ``size`` and its
        ``subgroups`` in the cut. Outside the fitted cut, "none found" stands for every negative verdict.
    """
    records, child_ids = model.hierarchy_.to_dict("records"), defaultdict(list)
    for record in records:
        record["parent"] = None if pd.isna(record["parent"]) else int(record["parent"])
        child_ids[record["parent"]].append(record["node"])
    subtrees = dict(zip(child_ids[None], enumerate(model._hierarchy_rules.roots), strict=True))
    nodes = []
    for record in records:
        region, subtree = subtrees[record["node"]]
        rule = subtree if isinstance(subtree, SplitRule) else None
        if rule is not None:
            # Of the children of a bump, only the last, its remainder, is a node.
            children = zip(
                child_ids[record["node"]][::-1], [*dict.fromkeys(rule.children)][::-1], strict=False
            )
            subtrees |= {node_id: (region, child) for node_id, child in children}
        subgroups = np.unique(cut.leaf_subgroups[list_subgroup_ids(subtree)])
        nodes.append(
            PartitionNode(
                record["part"],
                region,
                np.empty(0, int),
                NodeStatus.SUBGROUPS if record["significant"] else NodeStatus.NONE_FOUND,
                rule,
                p_value=record["p_value"],
                adjusted_p_value=record["adjusted_p_value"],
                calibrated=record["calibrated"],
                details={"size": record["size"], "subgroups": subgroups},
                node_id=record["node"],
                parent_id=record["parent"],
                split_rank=None if rule is None else rule.rank,
            )
        )
    nodes = prune_nodes(nodes, cut)
    if cut.split_ids != model._cut.split_ids:
        return nodes
    return [
        replace(node, status=NodeStatus(verdict), statistic=statistic)
        for node, verdict, statistic in zip(
            nodes, model.tests_["verdict"], model.tests_["statistic"], strict=True
        )
    ]


def _check_subgroup_sizes(model: Any, labels: HostArray, has_y: bool) -> None:
    """Raise a ValueError unless `labels` (n_samples,) give the subgroup sizes of the fit."""
    expected = model.subgroups_["size"].to_numpy()
    if not np.array_equal(actual := np.bincount(labels, minlength=len(expected)), expected):
        remedy = " Pass the class labels as y." * (model.rules_.classes is not None and not has_y)
        raise ValueError(
            f"X must be the training data of the loaded model, whose subgroups have the sizes "
            f"{expected[:10].tolist()}; got the sizes {actual[:10].tolist()}.{remedy}"
        )


def _restore_adjustment(
    model: Any, X: Any, y: Any, subjects: Any, covariates: Any, sample_ids: Any, feature_mask: Any
) -> None:
    """Estimate the effects of the `covariates` again, since a model file omits those of small batches."""
    matrix = validate_feature_matrix(model, X, reset=False)
    index = get_sample_index(X, matrix.shape[0], sample_ids)
    frame = validate_cohort_covariates(model, covariates, X, index, harmonize=False)
    encoded, mask = (
        RESPONSES[model.response].encode_values(y, index),
        validate_feature_mask(feature_mask, model, X),
    )
    subject_codes = None if subjects is None else encode_subjects(subjects, index)
    observation_ids = assign_observation_ids(matrix, encoded.values, subject_codes)[0]
    prepared = PreparedData(model.rules_.transform, matrix, observation_ids, [])
    set_training_offsets(model, adjust_training_data(matrix, prepared, frame, encoded, mask))


def _validate_covariates(names: list[str], covariates: Any, X: Any, samples: pd.Index) -> pd.DataFrame:
    """Return the columns `names` of `covariates`, with a row for each of `samples`."""
    if isinstance(covariates, pd.DataFrame) and set(names) <= set(covariates.columns):
        covariates = covariates[names]
    frame = None if covariates is None else align_covariates(covariates, X, samples)
    if frame is None or frame.shape[1] != len(names):
        raise ValueError(
            f"The loaded model was adjusted for {names}, whose values its file does not store. Call "
            "lsbh_gpu.restore_fitted_model(model, X, y, covariates=...) with those, and use its result."
        )
    return frame


def restore_fitted_model(
    model: _Model,
    X: Any,
    y: Any = None,
    *,
    subjects: Any = None,
    covariates: Any = None,
    sample_ids: Any = None,
    feature_mask: Any = None,
) -> _Model:
    """Return a copy of a loaded `model` with the per-sample attributes of its training data.

    Outliers and null distributions cannot be recovered, so no sample is an outlier.

    Parameters
    ----------
    model : LSBH
        A fitted model is returned unchanged. The copy of a loaded one shares its tables.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The training data, in any row order.
    y : array-like of shape (n_samples,), default=None
        Their class labels. By default the model's tree predicts them.
    subjects, covariates, sample_ids, feature_mask : array-like, default=None
        As passed to `LSBH.fit`.

    Returns
    -------
    LSBH
    """
    check_is_fitted(model, "rules_")
    if hasattr(model, "parts_"):
        return model
    restored: Any = copy(model)
    rules, X = restored.rules_, convert_column_names_to_str(X)
    y, subjects = align_to_frame(X, sample_ids, y=y, subjects=subjects)
    with warnings.catch_warnings():
        # The names may have been passed to `fit` as `feature_names`.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        matrix = validate_feature_matrix(restored, X, reset=False)
    index = get_sample_index(X, matrix.shape[0], sample_ids)
    mask = validate_feature_mask(feature_mask, restored, X)
    encoded = RESPONSES["classes"].encode_values(y if restored.response == "classes" else None, index)
    subject_codes = None if subjects is None else encode_subjects(subjects, index)
    observation_ids = assign_observation_ids(matrix, encoded.values, subject_codes)[0]
    if restored.covariate_names_:
        # The file has the effects on some features and levels only, so they are estimated as in the fit.
        frame = _validate_covariates(restored.covariate_names_, covariates, X, index)
        values = compute_search_values(matrix, rules.transform, observation_ids, mask)
        prepared = PreparedData(rules.transform, values, observation_ids, [])
        adjusted = adjust_training_data(matrix, prepared, frame, encoded, mask)
        set_adjustment_attributes(restored, adjusted)
        matrix, mask = adjusted.matrix, adjusted.feature_mask
    restored._leaves = restored._hierarchy_rules.predict(matrix, encoded.labels)
    restored.labels_ = labels = restored._cut.leaf_subgroups[restored._leaves]
    _check_subgroup_sizes(restored, labels, y is not None)
    restored.parts_ = [
        replace(node, rows=np.flatnonzero(np.isin(labels, node.details["subgroups"])))
        for node in restore_nodes(restored, restored._cut)
    ]
    restored.outliers_, restored.subjects_ = np.zeros(len(labels), bool), observation_ids
    restored._seed, restored._feature_mask = derive_seed(restored.random_state), mask
    restored._training_index = index
    return restored
