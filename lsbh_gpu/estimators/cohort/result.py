"""The result of applying a model to a validation cohort."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from lsbh_gpu.backends import HostArray


@dataclass(frozen=True, eq=False)
class ReplicationResult:
    """The subgroups of a validation cohort, and the replication test of each split.

    Attributes
    ----------
    assignments : pandas.DataFrame
        One row per sample: ``sample``, ``class``, ``subgroup``, and the flags ``class_given``, ``outlier``,
        ``unusual_scale``, ``incomplete`` and ``seen_in_training``. The subgroup is -1 in a new batch whose
        shift cannot be told from a subgroup.
    tests : pandas.DataFrame
        One row per split: ``split``, ``size`` (the samples that reach it), ``n_in_box``, ``n_tested``,
        ``verdict`` (a `ReplicationStatus`), ``statistic``, ``p_value``, ``adjusted_p_value`` and ``valley``
        (the position of the antimode). A continuous response has ``mean_in_box`` and ``mean_outside``
        instead of ``valley``. With `n_subgroups`, in the fit or in `apply`, this table and `assignments` also
        have ``significant_in_training``.
    split_positions : tuple of ndarray
        For each row of `tests`, the scores of the samples that reach the split, on its fixed projection. The
        threshold is at zero. For a region, the signed distances from its boundary, positive inside.
    warnings : tuple of str
        One message for each condition that may make the result wrong.
    notes : tuple of str, default=()
        One message for each aggregation or assumption.
    missing_features : tuple of str, default=()
        The features that the rules use and the cohort lacks.
    is_region : tuple of bool, default=()
        For each row of `tests`, whether the split is a union of boxes and not a threshold on one projection.
    training_subgroups : pandas.DataFrame
        One row per subgroup of the cut: ``subgroup``, and its ``class`` and ``size`` in the training data.
    is_harmonized : bool, default=False
        Whether the features were mapped to the training scale.
    rule_scores : tuple of (ndarray, ndarray), default=()
        For each rule, the positions (n,) among the assigned samples of those that reach it, and their scores
        (n, q) on the components that it bounds. `describe.compute_cohort_scores` makes a table of them.
    """

    assignments: pd.DataFrame
    tests: pd.DataFrame
    split_positions: tuple[HostArray, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...] = ()
    missing_features: tuple[str, ...] = ()
    is_region: tuple[bool, ...] = ()
    training_subgroups: pd.DataFrame = field(default_factory=pd.DataFrame)
    is_harmonized: bool = False
    rule_scores: tuple[tuple[HostArray, HostArray], ...] = ()

    @cached_property
    def positions(self) -> dict[str, HostArray]:
        """The `split_positions` by split name. If a name recurs, it maps to the last split with that name."""
        return dict(zip(self.tests["split"], self.split_positions, strict=True))
