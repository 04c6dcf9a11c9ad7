"""Select the samples for each split's replication test, run the tests, and adjust their p-values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms.multiple_testing import adjust_holm
from lsbh_gpu.algorithms.specificity import has_nonspecific_difference
from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.algorithms.unimodality import MIN_SUBGROUP_SIZE
from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.estimators.responses import Response
from lsbh_gpu.estimators.split_samples import ReplicationInput, RoutedSplit
from lsbh_gpu.model.replication import ReplicationStatus, ReplicationTestResult
from lsbh_gpu.model.results import MIN_NODE_SIZE

# A judgment: samples in the wrong class can make up a mode if they are expected to be this fraction of it.
# It is below 1 because the tree's training error underestimates its error on new samples.
MAX_MISCLASSIFIED_FRACTION = 0.25
# This many samples on each side of a split estimate an effect to 0.09 standard deviations.
_MAX_COMPARED_ROWS = 256
_COLUMNS = ["split", "size", "n_in_box", "n_tested", "verdict", "statistic", "p_value", "adjusted_p_value"]


@dataclass(frozen=True, eq=False)
class SampleFlags:
    """The reasons to exclude samples from the tests.

    Attributes
    ----------
    is_out_of_distribution, is_training_sample : ndarray of bool of shape (n_samples,)
    is_undecided : ndarray of bool of shape (n_samples,)
        Whether the tree lacks values that it needs to assign the sample's region.
    is_unlabeled : ndarray of bool of shape (n_samples,)
        Whether the tree chose the sample's class among several.
    default_misclassification_rate : float
        The rate for a split from a version 1 model file, which stores none.
    """

    is_out_of_distribution: HostArray
    is_training_sample: HostArray
    is_undecided: HostArray
    is_unlabeled: HostArray
    default_misclassification_rate: float

    def find_usable_rows(self, routed: RoutedSplit) -> HostArray:
        """Return a mask of the `routed.rows` that the split's test may use."""
        is_excluded = self.is_training_sample | self.is_out_of_distribution | self.is_undecided
        is_usable = ~is_excluded[routed.rows] & ~routed.is_incomplete
        return is_usable & ~self.is_unlabeled[routed.rows] if self.is_label_required(routed) else is_usable

    def is_label_required(self, routed: RoutedSplit) -> bool:
        """Return whether unlabeled samples in the wrong class could make up the split's smaller child."""
        rate = routed.split.misclassification_rate
        rate = self.default_misclassification_rate if rate is None else rate
        above_count = int(np.sum(routed.positions > 0))
        child_size = max(min(above_count, len(routed.rows) - above_count), MIN_SUBGROUP_SIZE)
        return bool(rate * self.is_unlabeled[routed.rows].sum() > MAX_MISCLASSIFIED_FRACTION * child_size)

    def explain_small_sample(self, routed: RoutedSplit) -> ReplicationStatus:
        """Return the status that names the main reason why a split has too few usable samples."""
        if 2 * self.is_training_sample[routed.rows].sum() > len(routed.rows):
            return ReplicationStatus.TRAINING_DATA
        if len(routed.rows) >= MIN_NODE_SIZE and self.is_label_required(routed):
            return ReplicationStatus.NO_LABELS
        return ReplicationStatus.TOO_SMALL


def _is_nonspecific(
    data: ReplicationInput, statistics: FeatureStatistics, row_groups: Sequence[HostArray]
) -> bool:
    """Return whether the two `row_groups` differ in features in which their nearest centroids do not."""
    if statistics.centroids is None or statistics.mean is None or not all(map(len, row_groups)):
        return False
    centroids = np.nan_to_num((statistics.centroids - statistics.mean) / statistics.within_group_std)
    columns, blocks, proportions = np.searchsorted(data.features, statistics.features), [], []
    for all_rows in row_groups:
        rows = all_rows[np.unique(data.samples.observation_ids[all_rows], return_index=True)[1]]
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_COMPARED_ROWS])
        block = (to_host(data.values.gather_block(rows, columns)) - statistics.mean) / (
            statistics.within_group_std
        )
        distances = ~np.isnan(block) @ (centroids**2).T - 2 * np.nan_to_num(block) @ centroids.T
        blocks.append(block)
        proportions.append(np.bincount(distances.argmin(axis=1), minlength=len(centroids)) / len(rows))
    return has_nonspecific_difference(blocks[0], blocks[1], (proportions[0] - proportions[1]) @ centroids)


def run_split_test(
    response: Response,
    data: ReplicationInput,
    routed: RoutedSplit,
    flags: SampleFlags,
    statistics: FeatureStatistics,
) -> ReplicationTestResult:
    """Run the replication test of `response` on the usable samples of one split."""
    # Samples on two scales have an antimode between them, so such a mixture is never tested.
    if 2 * flags.is_out_of_distribution[routed.rows].sum() > len(routed.rows):
        return ReplicationTestResult(ReplicationStatus.OTHER_SCALE)
    is_usable = flags.find_usable_rows(routed)
    result = response.run_replication_test(data, routed, is_usable)
    # The rank test of a continuous response makes no claim about the features.
    if result.status == ReplicationStatus.REPLICATED and data.samples.response is None:
        is_tested, is_above = is_usable & ~np.isin(routed.rows, result.outlier_rows), routed.positions > 0
        row_groups = routed.rows[is_tested & is_above], routed.rows[is_tested & ~is_above]
        if _is_nonspecific(data, statistics, row_groups):
            return replace(result, status=ReplicationStatus.NONSPECIFIC)
    if result.status == ReplicationStatus.TOO_SMALL:
        return replace(result, status=flags.explain_small_sample(routed))
    return result


def build_replication_table(
    response: Response,
    routed_splits: Sequence[RoutedSplit],
    results: Sequence[ReplicationTestResult],
    significance: float,
) -> pd.DataFrame:
    """Build the table with one row per split, whose status reflects the Holm-adjusted p-value."""
    adjusted_p_values, records = adjust_holm(np.array([result.p_value for result in results], float)), []
    for routed, result, adjusted_p_value in zip(routed_splits, results, adjusted_p_values, strict=True):
        status = ReplicationStatus.NOT_REPLICATED if adjusted_p_value > significance else result.status
        records.append(
            (
                routed.split.name,
                len(routed.rows),
                np.count_nonzero(routed.branches == routed.split.box_index),
                result.tested_count,
                str(status),
                result.statistic,
                result.p_value,
                adjusted_p_value,
                *response.get_replication_values(replace(result, status=status)),
            )
        )
    table = pd.DataFrame(records, columns=[*_COLUMNS, *response.replication_columns])
    return table.astype({"adjusted_p_value": float})
