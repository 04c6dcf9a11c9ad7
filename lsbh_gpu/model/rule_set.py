"""All the rules of a model, and their evaluation."""

from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from lsbh_gpu.backends import Array, HostArray, copy_to_host, to_host
from lsbh_gpu.backends.indexing import find_true_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix, as_feature_matrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.model.rule_text import format_rules
from lsbh_gpu.model.rules import SplitRule, iterate_subtree, list_split_rules
from lsbh_gpu.model.tree import Tree

_NO_LABEL, _UNKNOWN_LABEL = -1, -2


class Visit(NamedTuple):
    """The samples that reach a rule or a subgroup. The arrays are on the device.

    Attributes
    ----------
    item : SplitRule or int
    rows : array of shape (n,)
        Ascending.
    scores : array of shape (n, q), or None for a subgroup and where scores are not kept
    """

    item: SplitRule | int
    rows: Array
    scores: Array


@dataclass(frozen=True, eq=False, repr=False)
class RuleSet:
    """Rules that assign every sample to a subgroup. They print in the input's own names and units.

    The methods take an untransformed `FeatureMatrix`, or a NumPy or CSR matrix, with the model's columns.
    Their `y` (n_samples,) holds class labels, with None or NaN where the tree is to choose the class.

    Attributes
    ----------
    feature_names : tuple of str
        The names of all the input's columns.
    transform : Transform
    tree : Tree
        Assigns a sample to a region.
    roots : tuple of SplitRule or int
        The rule or the single subgroup of each region.
    classes : tuple or None
        If the regions are the classes, their labels; the tree then serves only samples without a label.
    """

    feature_names: tuple[str, ...]
    transform: Transform
    tree: Tree
    roots: tuple[SplitRule | int, ...]
    classes: tuple[Any, ...] | None

    @property
    def nodes(self) -> list[SplitRule]:
        """Every rule, in preorder."""
        return list_split_rules(self.roots)

    @property
    def n_subgroups(self) -> int:
        """The number of subgroups, whose ids start at 0."""
        items = (item for root in self.roots for item in iterate_subtree(root))
        return 1 + max(item for item in items if not isinstance(item, SplitRule))

    def assign_regions(self, X: Any, y: Any = None) -> HostArray:
        """Return the index in `roots` (n_samples,) of each row of `X`."""
        return to_host(self._assign_regions(as_feature_matrix(X).apply_transform(self.transform), y))

    def route_samples(self, X: Any, y: Any = None, *, keep_scores: bool = True) -> list[Visit]:
        """Send the rows of `X` through the rules, with one synchronization for each level.

        Without `keep_scores`, the scores of each rule are freed as soon as it has assigned its rows.

        Returns
        -------
        list of Visit
            One for each rule and each leaf, in preorder.
        """
        values = as_feature_matrix(X).apply_transform(self.transform)
        xp, visits = values.backend.xp, {}
        # A path is the sequence of branch indices from the region to an item, so paths sort in preorder.
        splits: list[tuple[tuple[int, ...], tuple[SplitRule | int, ...], Array, Array]]
        splits = [((), self.roots, xp.arange(values.shape[0]), self._assign_regions(values, y))]
        while splits:
            children = [
                ((*path, branch), item, rows, branches == branch)
                for path, items, rows, branches in splits
                for branch, item in enumerate(items)
            ]
            sizes, splits = copy_to_host(*(mask.sum() for *_, mask in children)), []
            for (path, item, parent_rows, mask), size in zip(children, sizes, strict=True):
                rows, scores = parent_rows[find_true_indices(xp, mask, size)], None
                if isinstance(item, SplitRule):
                    scores = item.projection.project_rows(values, rows)
                    splits.append((path, item.children, rows, item.assign_branches(scores)))
                visits[path] = Visit(item, rows, scores if keep_scores else None)
        return [visits[path] for path in sorted(visits)]

    def predict(self, X: Any, y: Any = None) -> HostArray:
        """Return the subgroup id (n_samples,) of each row of `X`."""
        matrix = as_feature_matrix(X)
        return to_host(collect_subgroups(matrix, self.route_samples(matrix, y, keep_scores=False)))

    def text(self, *, max_terms: int | None = None) -> str:
        """Format the rules. `max_terms` limits the terms of each score, and the boxes of each union."""
        return format_rules(
            self.feature_names, self.transform, self.tree, self.roots, self.classes, max_terms
        )

    def __repr__(self) -> str:
        return self.text()

    def _assign_regions(self, values: FeatureMatrix, y: Any) -> Array:
        """Return the regions, on the device, of the rows of the transformed `values`."""
        if y is None or self.classes is None:
            return self.tree.assign_regions(values)
        labels = np.asarray(y, dtype=object)
        index_of = {label: index for index, label in enumerate(self.classes)} | {None: _NO_LABEL}
        indices = np.fromiter(map(index_of.get, labels, repeat(_UNKNOWN_LABEL)), np.int16, len(labels))
        if unknown := [label for label in dict.fromkeys(labels[indices == _UNKNOWN_LABEL]) if label == label]:
            raise ValueError(
                f"The model knows the classes {list(self.classes)}, but not {unknown[:5]}. Correct those "
                "labels, or leave them missing and the model will choose a class."
            )
        regions = values.backend.to_device(indices)
        if indices.min() >= 0:
            return regions
        return values.backend.xp.where(regions < 0, self.tree.assign_regions(values), regions)


def collect_subgroups(X: FeatureMatrix, visits: list[Visit]) -> Array:
    """Return the subgroup id (n_samples,), on the device, of each row of `X` from its `visits`."""
    subgroups = X.backend.xp.empty(X.shape[0], np.int64)
    for item, rows, _ in visits:
        if not isinstance(item, SplitRule):
            subgroups[rows] = item
    return subgroups
