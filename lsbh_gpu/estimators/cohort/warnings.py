"""Warnings about conditions that may make a cohort's subgroups or tests wrong."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.algorithms.training_summary.splits import Split
from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.cohort.missing_values import (
    describe_missing_weight,
    describe_undecided_rows,
    format_selected_names,
)
from lsbh_gpu.estimators.cohort.scale_change import MAX_BATCH_SHIFT
from lsbh_gpu.estimators.cohort.scale_comparison import compare_scale
from lsbh_gpu.model.replication import ReplicationStatus
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import LinearProjection

# Estimates a feature's mean to about 0.03 standard deviations.
MAX_COMPARED_ROWS = 1000

_EXCLUSION_NOTICE = "Their subgroups may be wrong, and the tests leave them out."
# The next four complete "3 of 60 samples ...", with {} for the sample ids.
UNUSUAL_SCALE_WARNING = f"are on a scale unlike the training data's: {{}}. {_EXCLUSION_NOTICE}"
INCOMPLETE_WARNING = f"lack too many of the values that a rule needs: {{}}. {_EXCLUSION_NOTICE}"
TRAINING_OVERLAP_WARNING = "have the values of training samples: {}. The tests leave them out."
UNLABELED_WARNING = (
    "have no label, so the model picked their class: {}. A test leaves them out if those in the wrong class "
    "could pass for a subgroup, so give the labels if you have them."
)
_STATUS_WARNINGS: dict[str, str] = {
    ReplicationStatus.THRESHOLD_MISMATCH: "The samples of {!r} have a valley, but not where the rule cuts, "
    "so the rule does not separate their two groups. A shift between the cohorts, such as a batch effect, "
    "does this.",
    ReplicationStatus.NONSPECIFIC: "The two groups of {!r} differ in other features nearly as much as in the "
    "split's markers, so they are not the training subgroups. Batches or overall intensities within the "
    "cohort do this: normalize or correct them first.",
}
PARTIAL_OVERLAP_NOTE = (
    "The check for training samples recognizes exact and rescaled copies, but can miss those that were "
    "rounded, batch-corrected or normalized again. Remove any, since they replicate their own splits."
)
UNCHECKED_OVERLAP_NOTE = (
    "The model cannot check for overlap with its training data: it has no hashes of these features. Remove "
    "any training samples, since they replicate their own splits."
)


def list_missing_feature_warnings(
    projections: Mapping[Split, LinearProjection],
    statistics: FeatureStatistics,
    is_absent: HostArray,
    names: Sequence[str],
) -> list[str]:
    """List a warning for each of `projections` that lacks some of the features `is_absent` (p,)."""
    descriptions = describe_missing_weight(projections, statistics, is_absent, names)
    return [f"{text} They add nothing to its score." for _, text in descriptions]


def list_region_warnings(rules: RuleSet, X: FeatureMatrix, is_undecided: HostArray) -> list[str]:
    """List a warning if the tree lacks values for any rows of `X`, those `is_undecided` (n,)."""
    return (
        [f"{describe_undecided_rows(rules, X, is_undecided)} {_EXCLUSION_NOTICE}"]
        if is_undecided.any()
        else []
    )


def list_shift_warnings(
    values: FeatureMatrix, statistics: FeatureStatistics, used_features: HostArray, names: Sequence[str]
) -> list[str]:
    """List the differences of `values` (n, m) from `statistics` that are too small for an error."""
    rows = np.arange(0, values.shape[0], 1 + values.shape[0] // MAX_COMPARED_ROWS)
    comparison = compare_scale(to_host(values.gather_block(rows)), statistics)
    if not comparison.values.size:
        return []
    warnings, features = [], comparison.statistics.features
    shift = np.median(np.abs(comparison.shifts) / comparison.statistics.within_group_std)
    if shift > MAX_BATCH_SHIFT + 2 / np.sqrt(len(comparison.values)):
        warnings.append(
            f"The median feature is {shift:.2g} standard deviations from the nearest training subgroup. A "
            "batch effect does this, and can change the subgroup of samples near a threshold."
        )
    if (shifted := np.intersect1d(features[comparison.find_shifted_features()], used_features)).size:
        warnings.append(
            f"Features of the rules are on another scale than in training: "
            f"{format_selected_names(names, shifted)}. Check their units."
        )
    return warnings


def list_sample_warnings(sample_ids: Sequence[Any], is_flagged: HostArray, template: str) -> list[str]:
    """List a warning if any sample `is_flagged` (n_samples,). `template` completes "3 of 60 samples ..."."""
    if not is_flagged.any():
        return []
    names = format_selected_names(sample_ids, np.flatnonzero(is_flagged))
    return [f"{is_flagged.sum():,} of {len(is_flagged):,} samples {template.format(names)}"]


def list_status_warnings(split_names: Iterable[str], statuses: Iterable[str]) -> list[str]:
    """List a warning for each split whose status implies wrong assignments."""
    pairs = zip(split_names, statuses, strict=True)
    return [_STATUS_WARNINGS[status].format(name) for name, status in pairs if status in _STATUS_WARNINGS]
