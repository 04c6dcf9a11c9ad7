"""The samples of one node in its projection, which several figures share."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix, as_feature_matrix
from lsbh_gpu.data.moments import ColumnMoments
from lsbh_gpu.describe.nodes import assign_branch_groups
from lsbh_gpu.describe.sampling import subsample_stratified
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.model.results import PartitionNode
from lsbh_gpu.model.rule_text import choose_score_prefix
from lsbh_gpu.model.rules import SplitRule, list_subgroup_ids
from lsbh_gpu.plotting.labels import Symbols, format_feature_name
from lsbh_gpu.plotting.style import SECONDARY_COLOR, get_palette_color

# More rows would not visibly change a density curve.
_MAX_ROWS = 10_000
# Limits the dense block of feature values to 40 MB of float64.
_MAX_ELEMENTS = 5_000_000
# Keeps a rare branch visible in the subsample.
_MIN_BRANCH_ROWS = 30


@dataclass(frozen=True, eq=False)
class NodePlotData:
    """A node's samples in its projection. A large node is subsampled at random.

    Attributes
    ----------
    node : PartitionNode
    rule : SplitRule
        The node's split, or its best candidate.
    rows : ndarray of shape (n,)
        Row indices of X.
    inlier_mask : ndarray of shape (n,), dtype bool
        False for outliers, which do not affect the axis limits or the standardization.
    values : ndarray of shape (n, m)
        The transformed features of the projection.
    feature_names, feature_labels : list of str
        The names of those m features, and those names with any gene symbols.
    scores : ndarray of shape (n, q)
    branches : ndarray of shape (n,)
        Indices into `branch_names` and `branch_colors`. A node without children has one unnamed branch.
    branch_names, branch_colors : list of str
    components : list of int
        The columns of `scores` in display order: first those that the boxes bound. For a union, the most
        often bounded come first.
    score_prefix : str
        The prefix of the scores' names in the rules.
    """

    node: PartitionNode
    rule: SplitRule
    rows: HostArray
    inlier_mask: HostArray
    values: HostArray
    feature_names: list[str]
    feature_labels: list[str]
    scores: HostArray
    branches: HostArray
    branch_names: list[str]
    branch_colors: list[str]
    components: list[int]
    score_prefix: str

    def get_score_name(self, rank: int) -> str:
        """Return the name that the rules give the score ``components[rank]``."""
        return f"{self.score_prefix}{self.components[rank] + 1}"

    @cached_property
    def _inlier_moments(self) -> ColumnMoments:
        """The moments of `values` among the inliers, with arrays of shape (1, m)."""
        return as_feature_matrix(self.values).compute_moments([np.flatnonzero(self.inlier_mask)])

    @cached_property
    def feature_std(self) -> HostArray:
        """The standard deviations (m,) of `values` among the inliers."""
        return np.sqrt(self._inlier_moments.variances[0])

    @cached_property
    def standardized_values(self) -> HostArray:
        """The z-scores (n, m) of `values`, relative to the inliers."""
        centered = self.values - self._inlier_moments.means[0]
        return centered / np.where(self.feature_std > 0, self.feature_std, np.inf)


def build_node_plot_data(
    model: LSBH, X: FeatureMatrix, node: PartitionNode, symbols: Symbols = None
) -> NodePlotData:
    """Subsample, transform and project the samples of a node.

    Parameters
    ----------
    model : LSBH
        A fitted model.
    X : FeatureMatrix of shape (n_samples, n_features)
        Its untransformed training data.
    node : PartitionNode
        One of ``model.parts_`` that has a split or a candidate.
    symbols : mapping or Series, default=None
        Gene symbols by feature name.

    Returns
    -------
    NodePlotData
    """
    if (rule := node.rule) is None:
        raise ValueError(
            f"part must have a split or a candidate to plot; got {node.name!r}, with verdict '{node.status}'."
        )
    branches, names, colors = np.zeros(len(node.rows), int), list[str](), [SECONDARY_COLOR]
    if node.has_children:
        branches, names = assign_branch_groups(rule, model.labels_[node.rows])
        # A branch has the color that the other figures give to its first subgroup.
        colors = [get_palette_color(list_subgroup_ids(child)[0]) for child in dict.fromkeys(rule.children)]
    features = rule.projection.features
    indices = subsample_stratified(branches, min(_MAX_ROWS, _MAX_ELEMENTS // len(features)), _MIN_BRANCH_ROWS)
    rows = node.rows[indices]
    transformed = X.select_rows(rows).apply_transform(model.rules_.transform)
    values = to_host(transformed.gather_block(columns=features))
    bounded_components = [int(axis) for box in rule.boxes for axis in box.get_bounded_axes()]
    if rule.is_union:
        bounded_components = [axis for axis, _ in Counter(sorted(bounded_components)).most_common()]
    feature_names = [model.rules_.feature_names[feature] for feature in features]
    return NodePlotData(
        node=node,
        rule=rule,
        rows=rows,
        inlier_mask=~model.outliers_[rows],
        values=values,
        feature_names=feature_names,
        feature_labels=[format_feature_name(name, symbols) for name in feature_names],
        scores=rule.projection.compute_scores(values),
        branches=branches[indices],
        branch_names=names,
        branch_colors=colors,
        components=list(dict.fromkeys([*bounded_components, *range(len(rule.projection.loadings))])),
        score_prefix=choose_score_prefix(model.rules_.feature_names),
    )
