"""Assign the samples of a validation cohort to subgroups, and test each split in it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms.training_summary.summary import (
    SampleData,
    TrainingSummary,
    list_rule_features,
)
from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.cohort import warnings
from lsbh_gpu.estimators.cohort.absent_features import find_absent_columns
from lsbh_gpu.estimators.cohort.missing_values import (
    find_undecided_rows,
    validate_missing_weight,
    validate_regions,
)
from lsbh_gpu.estimators.cohort.result import ReplicationResult
from lsbh_gpu.estimators.cohort.routing import route_cohort
from lsbh_gpu.estimators.cohort.split_tests import SampleFlags, build_replication_table, run_split_test
from lsbh_gpu.estimators.cohort.validation import validate_cohort
from lsbh_gpu.estimators.cuts import describe_nonsignificant_splits
from lsbh_gpu.estimators.responses import Response
from lsbh_gpu.estimators.split_samples import ReplicationInput
from lsbh_gpu.model.hierarchy import find_significant_subgroups
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.tree import LEAF

# `apply` flags and excludes out-of-distribution samples, so it raises only if they are the majority.
_MAX_FLAGGED_FRACTION = 0.5
# A float64 copy of at most this fraction of the columns takes a quarter of the memory of float32 input.
_MAX_COPIED_FRACTION = 1 / 8


def _select_features(X: FeatureMatrix, features: HostArray) -> FeatureMatrix:
    """Select columns of `X`, and copy a few dense ones: moments and means of a view read every column."""
    if X.is_sparse or X.is_adjusted or len(features) > _MAX_COPIED_FRACTION * X.shape[1]:
        return X.select_columns(features)
    return FeatureMatrix(X.backend, X.gather_block(columns=features))


def _flag_samples(
    rules: RuleSet,
    training: TrainingSummary,
    samples: SampleData,
    summarized_values: FeatureMatrix,
    is_labeled: HostArray,
    overlap: HostArray | None,
) -> SampleFlags:
    """Flag the samples to exclude. `summarized_values` are the transformed features that have statistics."""
    statistics, observation_ids = training.feature_statistics, samples.observation_ids
    has_classes = rules.classes is not None
    # The samples of a class that has no leaf in the tree all go to other classes.
    leafless_fraction = 1 - len(set(rules.tree.region[rules.tree.feature == LEAF])) / len(rules.roots)
    training_ids = observation_ids[:0] if overlap is None else observation_ids[overlap]
    return SampleFlags(
        is_out_of_distribution=statistics.compute_distances(summarized_values) > statistics.max_distance,
        is_training_sample=_mark_rows(len(observation_ids), [training_ids])[observation_ids],
        is_undecided=find_undecided_rows(rules, samples.X) & ~(is_labeled & has_classes),
        is_unlabeled=~is_labeled & has_classes & (len(rules.roots) > 1),
        default_misclassification_rate=leafless_fraction,
    )


def _mark_rows(row_count: int, row_sets: Sequence[HostArray]) -> HostArray:
    """Return a mask (row_count,) of the rows that are in any of `row_sets`."""
    is_marked = np.zeros(row_count, bool)
    is_marked[np.concatenate([np.empty(0, int), *row_sets])] = True
    return is_marked


def assess_cohort(
    rules: RuleSet,
    training: TrainingSummary,
    samples: SampleData,
    overlap: HostArray | None,
    *,
    is_harmonized: bool,
    subgroup_classes: HostArray,
    response: Response,
    significance: float,
    seed: int,
    mark_significance: bool,
) -> ReplicationResult:
    """Apply a model to a validation cohort.

    Parameters
    ----------
    rules : RuleSet
    training : TrainingSummary
    samples : SampleData
        With the model's columns.
    overlap : ndarray of bool of shape (n_samples,) or None
        The result of `find_training_overlap`.
    is_harmonized : bool
    subgroup_classes : ndarray of shape (n_subgroups,)
        The class that an unlabeled sample gets in each subgroup.
    response : Response
    significance : float
        The family-wise error rate of the tests.
    seed : int
    mark_significance : bool
        Whether the tables get the column "significant_in_training".

    Returns
    -------
    ReplicationResult
    """
    statistics, names, sample_ids = training.feature_statistics, rules.feature_names, samples.sample_ids
    features = np.union1d(list_rule_features(rules), statistics.features)
    X = samples.X
    is_absent = find_absent_columns(X)
    validate_cohort(
        rules,
        training,
        X,
        samples.labels,
        is_absent=is_absent,
        subgroup_classes=subgroup_classes,
        max_unusual_fraction=_MAX_FLAGGED_FRACTION,
        is_harmonized=is_harmonized,
    )
    values = _select_features(X.apply_transform(rules.transform), features)
    subgroups, routed_splits, rule_scores = route_cohort(rules, training, samples, is_absent)

    labels = np.full(len(sample_ids), None) if samples.labels is None else samples.labels
    is_labeled = ~pd.isna(labels)
    summarized_values = values.select_columns(np.searchsorted(features, statistics.features))
    flags = _flag_samples(rules, training, samples, summarized_values, is_labeled, overlap)
    is_incomplete = _mark_rows(len(labels), [routed.rows[routed.is_incomplete] for routed in routed_splits])
    projections = {routed.split: routed.projection for routed in routed_splits if routed.rows.size}
    # The subsample of `validate_cohort` can miss a rare subgroup.
    validate_missing_weight(projections, statistics, is_absent, names)
    validate_regions(rules, X, flags.is_undecided)

    data = ReplicationInput(samples, values, features, significance, seed)
    results = [run_split_test(response, data, routed, flags, statistics) for routed in routed_splits]
    tests = build_replication_table(response, routed_splits, results, significance)

    split_features = [routed.projection.features for routed in routed_splits]
    used_features = np.unique(np.concatenate([rules.tree.features, *split_features]))
    inlier_values = summarized_values.filter_rows(~flags.is_out_of_distribution)
    messages = (
        *warnings.list_missing_feature_warnings(projections, statistics, is_absent, names),
        *warnings.list_region_warnings(rules, X, flags.is_undecided),
        *warnings.list_shift_warnings(inlier_values, statistics, used_features, names),
        *warnings.list_sample_warnings(
            sample_ids, flags.is_out_of_distribution, warnings.UNUSUAL_SCALE_WARNING
        ),
        *warnings.list_sample_warnings(sample_ids, is_incomplete, warnings.INCOMPLETE_WARNING),
        *warnings.list_sample_warnings(
            sample_ids, flags.is_training_sample, warnings.TRAINING_OVERLAP_WARNING
        ),
        *warnings.list_sample_warnings(
            sample_ids, flags.is_unlabeled & bool(routed_splits), warnings.UNLABELED_WARNING
        ),
        *warnings.list_status_warnings(tests["split"], tests["verdict"]),
    )
    notes = describe_nonsignificant_splits(rules, "the training data")
    if is_absent.any():
        notes.append(f"The data have {(~is_absent).sum():,} of the model's {len(names):,} features.")
    if routed_splits and overlap is None:
        notes.append(warnings.UNCHECKED_OVERLAP_NOTE)
    elif tests["p_value"].notna().any():
        notes.append(warnings.PARTIAL_OVERLAP_NOTE)
    assignments = {
        "sample": list(sample_ids),
        "class": np.where(is_labeled, labels, subgroup_classes[subgroups]),
        "subgroup": subgroups,
        "class_given": is_labeled,
        "outlier": _mark_rows(len(labels), [result.outlier_rows for result in results]),
        "unusual_scale": flags.is_out_of_distribution,
        "incomplete": is_incomplete | flags.is_undecided,
        "seen_in_training": flags.is_training_sample,
    }
    if mark_significance:
        tests["significant_in_training"] = np.array(
            [routed.rule.is_significant for routed in routed_splits], bool
        )
        assignments["significant_in_training"] = find_significant_subgroups(rules)[subgroups]
    return ReplicationResult(
        pd.DataFrame(assignments).infer_objects(),
        tests,
        tuple(routed.positions for routed in routed_splits),
        messages,
        tuple(notes),
        tuple(names[feature] for feature in used_features[is_absent[used_features]]),
        tuple(routed.split.direction is None for routed in routed_splits),
        rule_scores=rule_scores,
    )
