"""The splits of a model as testable hypotheses: a threshold on a fixed projection, or a fixed region."""

from dataclasses import dataclass

import numpy as np

from lsbh_gpu.backends import Array, HostArray
from lsbh_gpu.model.rules import LinearProjection, SplitRule


@dataclass(frozen=True, eq=False)
class Split:
    """One box against the later boxes and the remainder of its node. The box has positive positions.

    Attributes
    ----------
    name : str
        The node's name, with the box's number if the node has several. For display only: it can recur.
    node_id : int
        The node's index in `RuleSet.nodes`.
    box_index : int
        The box's index in the node.
    direction : ndarray of shape (n_components,) or None
        None for a region: the union of all the node's boxes, which no single direction separates.
    threshold : float
    misclassification_rate : float or None, default=None
        The fraction of the training samples that reach the node without their labels but belong to another
        class. 0 if the regions are not classes; None for a model from format version 1.
    """

    name: str
    node_id: int
    box_index: int
    direction: HostArray | None
    threshold: float
    misclassification_rate: float | None = None

    def compute_positions(self, node: SplitRule, scores: Array) -> Array:
        """Compute the signed distance of host or device `scores` (n, n_components) from the boundary."""
        if self.direction is None:
            return node.compute_margins(scores)
        return (
            sum(scores[:, axis] * float(weight) for axis, weight in enumerate(self.direction))
            - self.threshold
        )

    def build_projection(self, node: SplitRule) -> LinearProjection:
        """Build the projection on `direction`, or on a region's bounded axes, of only the features in use."""
        projection = node.projection
        if self.direction is None:
            loadings = projection.loadings[node.list_bounded_axes()]
        else:
            loadings = (self.direction @ projection.loadings)[None]
        is_used = loadings.any(axis=0)
        return LinearProjection(
            projection.features[is_used], projection.center[is_used], loadings[:, is_used]
        )


def _fit_linear_discriminant(scores: HostArray, is_in_box: HostArray) -> tuple[HostArray, float]:
    """Fit Fisher's discriminant to `scores` (n, q), with a threshold that preserves the size of the box."""
    offsets = scores - scores.mean(axis=0)
    direction = np.linalg.lstsq(offsets, is_in_box - is_in_box.mean())[0]
    direction /= np.linalg.norm(direction) or 1.0
    sorted_positions, below_count = np.sort(scores @ direction), np.count_nonzero(~is_in_box)
    return direction, float(sorted_positions[below_count - 1 : below_count + 1].mean())


def build_node_splits(
    node: SplitRule, scores: HostArray | None, *, is_at_antimode: bool, node_id: int = 0
) -> list[Split]:
    """Build the splits of a node.

    Parameters
    ----------
    node : SplitRule
    scores : ndarray of shape (n_samples, n_components) or None
        The scores of the training samples that reach the node. They are not needed with `is_at_antimode`.
    is_at_antimode : bool
        Whether the node is one split, a half space or a region, whose boundary has a low density. Otherwise
        each box is a split, with the linear discriminant between its samples and those of the later branches.
    node_id : int, default=0
        The node's index in `RuleSet.nodes`.

    Returns
    -------
    list of Split
    """
    if is_at_antimode:
        first_axis = np.eye(len(node.projection.loadings))[0]
        return [Split(node.name, node_id, 0, first_axis if node.is_half_space else None, 0.0)]
    assert scores is not None
    splits, branches = [], node.assign_branches(scores)
    for index, box in enumerate(node.boxes):
        is_uncovered, axes = branches >= index, box.get_bounded_axes()
        is_in_box = branches[is_uncovered] == index
        if is_in_box.any() and not is_in_box.all():
            direction = np.zeros(scores.shape[1])
            direction[axes], threshold = _fit_linear_discriminant(
                scores[np.ix_(is_uncovered, axes)], is_in_box
            )
            name = node.name if len(node.boxes) == 1 else f"{node.name}, box {index + 1}"
            splits.append(Split(name, node_id, index, direction, threshold))
    return splits
