"""The samples of a validation cohort that reach a split, and the input of its replication test."""

from dataclasses import dataclass

from lsbh_gpu.algorithms.training_summary.splits import Split
from lsbh_gpu.algorithms.training_summary.summary import SampleData
from lsbh_gpu.backends import Array, HostArray
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.rules import LinearProjection, SplitRule


@dataclass(frozen=True, eq=False)
class RoutedSplit:
    """A split with the samples that reach its node.

    Attributes
    ----------
    split : Split
    rule : SplitRule
        The rule of the split's node.
    projection : LinearProjection
        The result of `Split.build_projection`.
    rows : ndarray of int of shape (n_rows,)
        The cohort's rows that reach the node.
    branches : ndarray of int of shape (n_rows,)
        Each row's index in the node's children.
    positions : ndarray of shape (n_rows,)
        The result of `Split.compute_positions`.
    is_incomplete : ndarray of bool of shape (n_rows,)
        Whether the row's missing values carry too much of the weight of `projection`.
    device_rows : device array of shape (n_rows,)
        `rows` on the device.
    """

    split: Split
    rule: SplitRule
    projection: LinearProjection
    rows: HostArray
    branches: HostArray
    positions: HostArray
    is_incomplete: HostArray
    device_rows: Array


@dataclass(frozen=True, eq=False)
class ReplicationInput:
    """The data and settings that the replication tests of all splits share.

    Attributes
    ----------
    samples : SampleData
    values : FeatureMatrix of shape (n_samples, m)
        The transformed columns `features`.
    features : ndarray of int of shape (m,)
        Ascending.
    significance : float
        The family-wise error rate.
    seed : int
    """

    samples: SampleData
    values: FeatureMatrix
    features: HostArray
    significance: float
    seed: int
