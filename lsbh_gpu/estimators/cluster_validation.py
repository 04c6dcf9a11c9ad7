"""`validate_clusters`: testing the user's clusters, and merging those that are one population."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils._param_validation import validate_parameter_constraints

from lsbh_gpu.algorithms.cluster_imputation import impute_clusters
from lsbh_gpu.algorithms.preprocessing.preparation import prepare_data
from lsbh_gpu.algorithms.search import unsupervised
from lsbh_gpu.backends import Backend, HostArray
from lsbh_gpu.backends.random_numbers import derive_seed
from lsbh_gpu.estimators.adjustment import adjust_training_data
from lsbh_gpu.estimators.lsbh_parameters import LSBHParameters
from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.estimators.methods import UNSUPERVISED
from lsbh_gpu.estimators.notes import format_notes
from lsbh_gpu.estimators.responses import EncodedResponse
from lsbh_gpu.estimators.validation.arrays import convert_column_names_to_str
from lsbh_gpu.estimators.validation.covariates import align_covariates
from lsbh_gpu.estimators.validation.feature_matrix import validate_feature_mask, validate_feature_matrix
from lsbh_gpu.estimators.validation.response_values import MAX_CLASSES
from lsbh_gpu.estimators.validation.sample_arguments import (
    align_to_frame,
    align_to_samples,
    encode_subjects,
    get_sample_index,
)
from lsbh_gpu.model.results import NodeStatus, PartitionNode, SearchInput

_TEST_DTYPES = {
    "node": "int64",
    "parent": "Int64",
    "clusters": object,
    "first_clusters": object,
    "second_clusters": object,
    "size": "int64",
    "verdict": object,
    "statistic": float,
    "p_value": float,
    "adjusted_p_value": float,
    "significant": bool,
}


@dataclass(frozen=True, eq=False)
class ClusterValidationResult:
    """The clusters after merging, and the tests that decided it.

    Attributes
    ----------
    labels : ndarray of int of shape (n_samples,)
        The merged group of each row of X, numbered from 0 in the order of the clusters; -1 without a cluster.
    tests : pandas.DataFrame
        One row per set of several clusters that was examined, in preorder: ``node``, ``parent``, its
        ``clusters``, the ``first_clusters`` and ``second_clusters`` on the two sides of its split (tuples,
        empty if there is no candidate split), ``size``, ``verdict``, ``statistic``, ``p_value``,
        ``adjusted_p_value`` and ``significant``. A set without a significant split is merged.
    clusters : pandas.DataFrame
        One row per input cluster: ``cluster``, ``size``, and the ``group`` that it belongs to.
    notes : tuple of str
        One message for each transformation, aggregation or assumption.
    """

    labels: HostArray
    tests: pd.DataFrame
    clusters: pd.DataFrame
    notes: tuple[str, ...]


def encode_clusters(clusters: Any, samples: pd.Index, name: str = "clusters") -> tuple[HostArray, list[Any]]:
    """Return each sample's index (n_samples,) in the sorted cluster labels, or -1, and those labels."""
    if clusters is None:
        raise ValueError(f"{name} must have one label for each sample; got None.")
    codes, uniques = pd.factorize(align_to_samples(name, clusters, samples, keep_numeric=True), sort=True)
    labels = [label.item() if isinstance(label, np.generic) else label for label in uniques]
    numbers = pd.to_numeric(pd.Series(list(map(str, labels)), dtype=object), errors="coerce").to_numpy(float)
    # Numbers that are stored as text, as scanpy's are, sort by value.
    order = np.arange(len(labels)) if np.isnan(numbers).any() else np.argsort(numbers, kind="stable")
    # scikit-learn numbers clusters from 0 and marks noise as -1. Without a 0, the labels may be -1 and 1.
    if 0 in numbers:
        order = order[numbers[order] != -1]
    if not order.size:
        raise ValueError(f"{name} must have at least one label; got only missing values.")
    if len(order) > min(MAX_CLASSES, max(5, len(samples) / 2)):
        raise ValueError(
            f"{name} must have at most {MAX_CLASSES} different labels, and at most half as many as there "
            f"are samples; got {len(order)} for {len(samples)} samples."
        )
    new_codes = np.full(len(labels) + 1, -1)
    new_codes[order] = np.arange(len(order))
    return new_codes[codes], [labels[index] for index in order]


def find_majorities(keys: HostArray, values: HostArray, key_count: int) -> HostArray:
    """Find the most frequent of the non-negative `values` (n,) for each of `keys` (n,); -1 if it has none."""
    is_present, base = (keys >= 0) & (values >= 0), int(values.max()) + 1
    pairs, counts = np.unique(
        keys[is_present].astype(np.int64) * base + values[is_present], return_counts=True
    )
    pair_keys, pair_values = np.divmod(pairs[np.argsort(-counts, kind="stable")], base)
    present_keys, first_indices = np.unique(pair_keys, return_index=True)
    majorities = np.full(key_count, -1)
    majorities[present_keys] = pair_values[first_indices]
    return majorities


def _build_tests_table(
    nodes: Sequence[PartitionNode], codes: HostArray, labels: Sequence[Any], row_counts: HostArray
) -> pd.DataFrame:
    """Build the table of the `nodes` that hold several clusters.

    `codes` (n_observations,) index `labels`, and `row_counts` (n_observations,) count the rows of X.
    """
    node_codes = [np.flatnonzero(np.bincount(codes[node.rows])) for node in nodes]
    first_child_ids = {node.parent_id: node.node_id for node in reversed(nodes)}
    tested = [node for node in nodes if len(node_codes[node.node_id]) > 1]
    row_indices: dict[int | None, int] = {node.node_id: index for index, node in enumerate(tested)}
    records = []
    for node in tested:
        members, first = node_codes[node.node_id], node.details.get("first_child_clusters", [])
        if node.has_children:
            first = node_codes[first_child_ids[node.node_id]]
        sides: list[Any] = [members, first, np.setdiff1d(members, first) if len(first) else []]
        records.append(
            (
                row_indices[node.node_id],
                row_indices.get(node.parent_id),
                *(tuple(labels[code] for code in sorted(side)) for side in sides),
                row_counts[node.rows].sum(),
                str(node.status),
                node.statistic,
                node.p_value,
                node.adjusted_p_value,
                node.is_significant,
            )
        )
    return pd.DataFrame(records, columns=list(_TEST_DTYPES), dtype=object).astype(_TEST_DTYPES)


def _describe_assignments(codes: HostArray, tested_codes: HostArray, labels: Sequence[Any]) -> list[str]:
    """List notes on the samples whose `tested_codes` (n,) differ from their input `codes` (n,)."""
    notes = []
    if count := int((codes < 0).sum()):
        notes.append(
            f"{format_count(count, 'sample has', 'samples have')} no cluster, and so the group -1. The tests "
            "count each in the nearest cluster, since leaving them out could create a valley."
        )
    if count := int(((codes >= 0) & (codes != tested_codes)).sum()):
        notes.append(
            f"{format_count(count, 'sample is', 'samples are')} in another cluster than most replicates of "
            "the same subject. The tests count each subject once, in its most frequent cluster."
        )
    if untested := [str(labels[code]) for code in np.setdiff1d(np.arange(len(labels)), tested_codes)]:
        notes.append(
            f"No subject is mainly in {format_name_list(untested)}. Such a cluster is not tested, and joins "
            "the group of most of its subjects."
        )
    return notes


def validate_clusters(
    X: ArrayLike,
    clusters: ArrayLike,
    *,
    significance: float | None = None,
    subjects: ArrayLike | None = None,
    covariates: Any = None,
    sample_ids: Sequence[Any] | None = None,
    feature_names: Sequence[str] | None = None,
    feature_mask: ArrayLike | None = None,
    preprocess: str = "auto",
    standardize: bool | None = None,
    backend: str | Backend = "auto",
    executor: Any = None,
    random_state: Any = 0,
) -> ClusterValidationResult:
    """Test which clusters are separate populations, and merge the others.

    The clusters may come from any method, and may have been fitted to `X` itself. A cluster is never split.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        As in `LSBH.fit`.
    clusters : array-like of shape (n_samples,)
        Cluster labels. A series is aligned to a data frame `X` by its index. A missing label marks a sample
        without a cluster, and so does -1 if 0 is also a label. The tests count it in the nearest cluster.
    significance : float in (0, 1), default=None
        The family-wise error rate: the probability of leaving any one population divided. None is 0.05.
    subjects : array-like of shape (n_samples,), default=None
        Ids that are equal among the replicates of one subject. Replicates are averaged, and tested in their
        most frequent cluster.
    covariates : Series, DataFrame, dict or array-like of shape (n_samples, n_covariates), default=None
        As in `LSBH.fit`. Their effects are estimated without regard to `clusters`.
    sample_ids : sequence of length n_samples, default=None
        The row names. By default, the index of a data frame `X`, or row numbers.
    feature_names : sequence of str of length n_features, default=None
        The column names, for an `X` that is not a data frame.
    feature_mask : array-like of bool of shape (n_features,), default=None
        The features that the tests may use.
    preprocess : {"auto", "counts", "log", "none"}, default="auto"
        As in `LSBH`.
    standardize : bool, default=None
        As in `LSBH`.
    backend : {"auto", "numpy", "cuda"} or Backend, default="auto"
        Where to compute.
    executor : distributed.Client, str or concurrent.futures.Executor, default=None
        As in `LSBH`.
    random_state : int, numpy.random.Generator or None, default=0
        The seed.

    Returns
    -------
    ClusterValidationResult
        The merged `labels`, and the `tests`.
    """
    parameters = LSBHParameters(
        significance=significance,
        preprocess=preprocess,
        standardize=standardize,
        backend=backend,
        executor=executor,
        random_state=random_state,
    )
    validate_parameter_constraints(
        parameters._parameter_constraints, parameters.get_params(), "validate_clusters"
    )
    X = convert_column_names_to_str(X)
    clusters, subjects = align_to_frame(X, sample_ids, clusters=clusters, subjects=subjects)
    matrix = validate_feature_matrix(
        parameters, X, reset=True, names=feature_names, estimate_cost=UNSUPERVISED.estimate_cost
    )
    index = get_sample_index(X, matrix.shape[0], sample_ids)
    codes, labels = encode_clusters(clusters, index)
    subject_codes = None if subjects is None else encode_subjects(subjects, index)
    frame = None if covariates is None else align_covariates(covariates, X, index)
    mask, seed = validate_feature_mask(feature_mask, parameters, X), derive_seed(random_state)

    # Averaging a subject's replicates within each cluster would make any clusters tight and well separated.
    prepared = prepare_data(matrix, preprocess, None, subject_codes, mask)
    adjusted = adjust_training_data(matrix, prepared, frame, EncodedResponse(None), mask)
    values, observation_ids = adjusted.prepared.values, prepared.observation_ids
    observation_codes = impute_clusters(
        values, find_majorities(observation_ids, codes, values.shape[0]), seed
    )
    tested_codes, consecutive_codes = np.unique(observation_codes, return_inverse=True)
    nodes = [PartitionNode("all", 0, np.arange(values.shape[0]), NodeStatus.NOT_SEARCHED)]
    if len(tested_codes) > 1:
        config = UNSUPERVISED.build_config(parameters.get_params(), None)
        nodes = unsupervised.merge_clusters(SearchInput(values, None, None, seed), config, consecutive_codes)

    leaf_ids = np.empty(values.shape[0], np.int64)
    # In preorder, the last node that holds a row is its leaf.
    for node in nodes:
        leaf_ids[node.rows] = node.node_id
    cluster_leaves = find_majorities(codes, leaf_ids[observation_ids], len(labels))
    cluster_leaves[observation_codes] = leaf_ids
    groups = pd.factorize(cluster_leaves)[0]
    return ClusterValidationResult(
        np.where(codes < 0, -1, groups[codes]),
        _build_tests_table(
            nodes, consecutive_codes, [labels[code] for code in tested_codes], np.bincount(observation_ids)
        ),
        pd.DataFrame({"cluster": labels, "size": np.bincount(codes[codes >= 0]), "group": groups}),
        (
            *format_notes(prepared.notices),
            *adjusted.list_notes(),
            *_describe_assignments(codes, observation_codes[observation_ids], labels),
        ),
    )
