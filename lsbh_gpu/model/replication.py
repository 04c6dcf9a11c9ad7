"""The result of testing one split in a validation cohort."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from lsbh_gpu.backends import HostArray


class ReplicationStatus(StrEnum):
    """The outcome of the replication test of one split."""

    REPLICATED = "replicated"
    THRESHOLD_MISMATCH = "a valley, but not at the cut"
    NONSPECIFIC = "a valley, but other features differ too"
    CONTINUUM = "a continuum"
    NOT_REPLICATED = "not replicated"
    TOO_SMALL = "too small to test"
    OTHER_SCALE = "not tested: on another scale"
    TRAINING_DATA = "not tested: training samples"
    NO_LABELS = "not tested: no labels given"
    NO_RESPONSE = "not tested: no response given"


@dataclass(frozen=True, eq=False)
class ReplicationTestResult:
    """The replication test of one split, before adjustment for multiple testing.

    A number that does not apply to the test, or to an untested split, is NaN.

    Attributes
    ----------
    status : ReplicationStatus
        Valid only if `p_value` remains significant after adjustment.
    tested_count : int, default=0
        The number of independent samples in the test.
    statistic, p_value : float
    antimode : float
        The position of the antimode on the split's projection, where the threshold is zero.
    mean_in_box, mean_outside : float
        The means of a continuous response.
    outlier_rows : ndarray of int of shape (n_outliers,)
        The input rows that the test excluded as outliers.
    """

    status: ReplicationStatus
    tested_count: int = 0
    statistic: float = np.nan
    p_value: float = np.nan
    antimode: float = np.nan
    mean_in_box: float = np.nan
    mean_outside: float = np.nan
    outlier_rows: HostArray = field(default_factory=lambda: np.empty(0, int))
