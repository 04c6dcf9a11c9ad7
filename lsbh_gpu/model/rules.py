"""Linear projections, and split rules: boxes in a projection that lead to subgroups or further rules."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lsbh_gpu.backends import Array, HostArray, get_backend
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.box import Box, find_first_containing_box

# PRIM can put a bound exactly on a sample's score. With this relative margin the sample stays inside when the
# score is summed in another order, as another backend or release does.
_BOUND_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class LinearProjection:
    """Sparse linear scores of the transformed features. Any standardization is part of `loadings`.

    The arrays of a fitted model are on the host; during a search they may be on the device.

    Attributes
    ----------
    features : array of shape (m,)
        The columns that some component uses, ascending.
    center : array of shape (m,)
        The origin, which also replaces a missing value.
    loadings : array of shape (q, m)
    """

    features: Array
    center: Array
    loadings: Array

    def project_rows(self, X: FeatureMatrix, rows: Array = None) -> Array:
        """Compute the scores (n, q), on the device, of some `rows` (n,) or all of the transformed `X`."""
        return X.project_rows(rows, self.features, self.center, self.loadings)

    def compute_scores(self, values: HostArray) -> HostArray:
        """Compute the scores (n, q) of a host block `values` (n, m) of the transformed `features`."""
        block = FeatureMatrix(get_backend("numpy"), np.asarray(values, np.float64))
        return block.project_rows(None, np.arange(len(self.features)), self.center, self.loadings)


@dataclass(frozen=True, eq=False)
class SplitRule:
    """An ordered list of boxes in a projection, and a remainder.

    Attributes
    ----------
    name : str
        The name of the node that it splits.
    projection : LinearProjection
    boxes : tuple of Box
        A sample belongs to the first that contains it.
    children : tuple of SplitRule or int
        For each box, and last for the remainder, a rule or a subgroup id. An id may occur more than once. If
        there are more boxes than that, the last child before the remainder takes the union of the surplus
        boxes and its own.
    rank : int, default=0
        Splits enter a cut of the hierarchy in ascending order of rank, and then in preorder.
    is_significant, is_recommended : bool, default=True
        Whether the split belongs to the cuts "significant" and "best".
    """

    name: str
    projection: LinearProjection
    boxes: tuple[Box, ...]
    children: "tuple[SplitRule | int, ...]"
    rank: int = 0
    is_significant: bool = True
    is_recommended: bool = True

    @property
    def is_half_space(self) -> bool:
        """Whether the rule is the single inequality: first score >= 0."""
        if len(self.boxes) != 1:
            return False
        box = self.boxes[0]
        return box.get_bounded_axes().tolist() == [0] and bool(box.lower[0] == 0 and box.upper[0] == np.inf)

    @property
    def is_union(self) -> bool:
        """Whether several boxes lead to one child."""
        return 1 < len(self.children) <= len(self.boxes)

    def list_bounded_axes(self) -> list[int]:
        """List the components that any box bounds, in ascending order."""
        return sorted({int(axis) for box in self.boxes for axis in box.get_bounded_axes()})

    def list_branch_boxes(self) -> list[tuple[Box, ...]]:
        """List the boxes that lead to each child but the last."""
        last = len(self.children) - 2
        return [*((box,) for box in self.boxes[:last]), self.boxes[last:]]

    def compute_margins(self, scores: Array) -> Array:
        """Compute how far each row of `scores` (n, q) is inside the boxes, or minus how far it is outside.

        The distance is that of the maximum norm, in the box that the row is deepest in or nearest to.
        """
        margins = np.full_like(scores, -np.inf, shape=len(scores))
        for box in self.boxes:
            depths = np.full_like(margins, np.inf)
            for axis in box.get_bounded_axes():
                above, below = scores[:, axis] - box.lower[axis], box.upper[axis] - scores[:, axis]
                depths = np.minimum(depths, np.minimum(above, below))
            margins = np.maximum(margins, depths)
        return margins

    def assign_branches(self, scores: Array) -> Array:
        """Return the index in `children` of each row of `scores` (n, q), on the same device."""
        widened_boxes = [
            Box(box.lower - _BOUND_TOLERANCE * abs(box.lower), box.upper + _BOUND_TOLERANCE * abs(box.upper))
            for box in self.boxes
        ]
        box_indices = find_first_containing_box(widened_boxes, scores)
        if not self.is_union:
            return box_indices
        remainder = len(self.children) - 1
        return np.where(box_indices == len(self.boxes), remainder, np.minimum(box_indices, remainder - 1))


def iterate_subtree(root: SplitRule | int) -> Iterator[SplitRule | int]:
    """Yield `root` and all its descendants, in preorder."""
    pending = [root]
    while pending:
        yield (item := pending.pop())
        if isinstance(item, SplitRule):
            pending.extend(reversed(item.children))


def list_split_rules(roots: Iterable[SplitRule | int]) -> list[SplitRule]:
    """List the rules among `roots` and their descendants, in preorder."""
    return [item for root in roots for item in iterate_subtree(root) if isinstance(item, SplitRule)]


def list_subgroup_ids(subtree: SplitRule | int) -> list[int]:
    """List the distinct subgroup ids at the leaves of `subtree`, in ascending order."""
    return sorted({item for item in iterate_subtree(subtree) if not isinstance(item, SplitRule)})
