"""The input and the result of a search method."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.notices import Notice
from lsbh_gpu.model.rules import SplitRule
from lsbh_gpu.model.tree import Tree
from lsbh_gpu.model.tuning import TuningResult

MIN_NODE_SIZE = 12
"""The minimum number of samples to test: two subgroups of the minimum size, and two outliers."""


@dataclass(frozen=True, eq=False)
class SearchInput:
    """Validated and prepared data.

    Attributes
    ----------
    values : FeatureMatrix of shape (n_observations, n_features)
        Transformed, with replicates averaged and duplicate rows removed.
    response : ndarray of shape (n_observations,) or None
        Indices into `classes`, or the values of a continuous response.
    classes : tuple or None
        The sorted class labels.
    seed : int
        The seed of every random draw.
    """

    values: FeatureMatrix
    response: HostArray | None
    classes: tuple[Any, ...] | None
    seed: int


class NodeStatus(StrEnum):
    """The outcome of the search in one node. The values are those of the `verdict` columns."""

    SUBGROUPS = "subgroups"
    NONE_FOUND = "none found"
    CONTINUUM = "a continuum"
    TOO_SMALL = "too small to test"
    NOT_SEARCHED = "not searched"
    PRUNED = "significant, not split"


@dataclass(frozen=True, eq=False)
class PrimHyperparameters:
    """The PRIM hyperparameters of a node, and the grid from which they were selected.

    Attributes
    ----------
    peel_fraction, min_support : float
    peel_fractions, min_supports : ndarray of shape (A,) and (B,)
    tuning : TuningResult or None
        None if the hyperparameters were not tuned.
    """

    peel_fraction: float
    min_support: float
    peel_fractions: HostArray
    min_supports: HostArray
    tuning: TuningResult | None


@dataclass(frozen=True, eq=False)
class ModeTestResult:
    """The published test of 1, 2, ... M modes.

    Attributes
    ----------
    counts : ndarray of shape (A, B)
        The number of boxes at each point of the hyperparameter grid; M + 1 stands for more than M.
    grid_fractions, null_grid_fractions : ndarray of shape (M,) and (n_resamples, M)
        The fraction of the grid that gives each number, in the data and in its resamples.
    p_values : ndarray of shape (M,)
        Not calibrated. NaN where no grid point gives that number.
    """

    counts: HostArray
    grid_fractions: HostArray
    null_grid_fractions: HostArray
    p_values: HostArray


@dataclass(frozen=True, eq=False)
class PartitionNode:
    """A set of samples that was searched: a class, a leaf of the tree, or a child of a split.

    Attributes
    ----------
    name : str
        For display, such as "sarcoma", and then "sarcoma/1" for its box and "sarcoma/2" for its remainder.
    region : int
        Its index in `RuleSet.roots`. A region's first node is the whole region.
    rows : ndarray of shape (n,)
        Its rows of `SearchInput.values`; in a fitted `LSBH`, of X.
    status : NodeStatus
        `SUBGROUPS` if and only if the node has children and its split is significant. `PRUNED` if a cut omits
        its significant split.
    rule : SplitRule or None
        If the node has children, the object that is in the rule set. Otherwise the best candidate, whose
        `children` have no meaning.
    statistic, p_value, adjusted_p_value : float
        NaN if nothing was tested, and a gap has no statistic. The adjusted value is the smallest
        `significance` that rejects; 1 for a continuum.
    null_statistics : ndarray of shape (n_values,) or None
        The statistic in each Monte Carlo replicate, or evenly spaced quantiles of its tabulated distribution.
    calibrated : bool
        Whether the p-values hold their level. Every output must say when they do not.
    hyperparameters : PrimHyperparameters or None
        None if PRIM did not fit the rule, as for a half space.
    modes : ModeTestResult or None
    details : dict
        Further columns for the table of tests.
    node_id : int
        Its index in `SearchResult.parts`. Nodes are joined by id, since names can collide.
    parent_id : int or None
    split_rank : int or None
        The position, from 0, in the order in which the splits of all classes enter a cut of the hierarchy. A
        parent precedes its children, and the significant splits precede the others. None without children,
        and for the methods that have only one cut.
    is_recommended : bool
        Whether the split belongs to the cut "best", which contains every significant split and the parent of
        each of its splits.
    """

    name: str
    region: int
    rows: HostArray
    status: NodeStatus
    rule: SplitRule | None = None
    statistic: float = float("nan")
    p_value: float = float("nan")
    adjusted_p_value: float = float("nan")
    null_statistics: HostArray | None = None
    calibrated: bool = True
    hyperparameters: PrimHyperparameters | None = None
    modes: ModeTestResult | None = None
    details: dict[str, Any] = field(default_factory=dict)
    node_id: int = 0
    parent_id: int | None = None
    split_rank: int | None = None
    is_recommended: bool = False

    @property
    def is_significant(self) -> bool:
        """Whether the node's split is significant, even if a cut omits it."""
        return self.status in (NodeStatus.SUBGROUPS, NodeStatus.PRUNED)

    @property
    def has_children(self) -> bool:
        """Whether the node is split, significantly or not."""
        return self.split_rank is not None or self.status == NodeStatus.SUBGROUPS


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The result of a search method.

    Attributes
    ----------
    tree : Tree
    roots : tuple of SplitRule or int
        As in `RuleSet`, with the rules of all splits, significant or not.
    by_class : bool
        Whether the regions are the classes.
    parts : list of PartitionNode
        Every node of the hierarchy, in preorder.
    outliers : ndarray of shape (n_outliers,)
        The rows of `SearchInput.values` that the tests excluded.
    notices : tuple of Notice
    """

    tree: Tree
    roots: tuple[SplitRule | int, ...]
    by_class: bool
    parts: list[PartitionNode]
    outliers: HostArray
    notices: tuple[Notice, ...] = ()
