"""A validation cohort: its subgroups under fixed rules, and the replication test of each split."""

from lsbh_gpu.estimators.cohort.result import ReplicationResult
from lsbh_gpu.model.replication import ReplicationStatus

__all__ = ["ReplicationResult", "ReplicationStatus"]
