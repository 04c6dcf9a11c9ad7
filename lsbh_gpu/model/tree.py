"""A fitted CART tree, as plain arrays."""

import math
from dataclasses import dataclass

import numpy as np

from lsbh_gpu.backends import Array, HostArray, kernel
from lsbh_gpu.data.feature_matrix import FeatureMatrix

LEAF = -1
"""The feature and the children of a leaf."""


@kernel(threads_per_task=1)
def _route_rows(
    task_index: int, worker_index: int, values: Array, nodes: Array, thresholds: Array, regions: Array
) -> None:
    """Find the region of one row of `values` (n, m).

    Each row of `nodes` holds a node's column of `values`, its two children, `missing_left` and its region.
    """
    node = 0
    while nodes[node, 1] != LEAF:
        value = values[task_index, nodes[node, 0]]
        goes_left = nodes[node, 3] != 0 if math.isnan(value) else value <= thresholds[node]
        node = nodes[node, 1] if goes_left else nodes[node, 2]
    regions[task_index] = nodes[node, 4]


@dataclass(frozen=True, eq=False)
class Tree:
    """A binary decision tree whose root is node 0.

    Attributes
    ----------
    feature : ndarray of shape (n_nodes,)
        The column that a node tests, or `LEAF`.
    threshold, missing_left : ndarray of shape (n_nodes,)
        A transformed value goes left if it is at most the threshold, and a missing one if `missing_left`.
    left, right : ndarray of shape (n_nodes,)
        The children.
    region : ndarray of shape (n_nodes,)
        At a leaf, the index in `RuleSet.roots` that it leads to. Leaves may share a region.
    """

    feature: HostArray
    threshold: HostArray
    missing_left: HostArray
    left: HostArray
    right: HostArray
    region: HostArray

    @classmethod
    def create_single_leaf(cls, region: int = 0) -> "Tree":
        """Create the tree that sends every sample to one `region`."""
        return cls(*map(np.array, ([LEAF], [0.0], [False], [LEAF], [LEAF], [region])))

    @property
    def features(self) -> HostArray:
        """The columns that the tree tests, ascending."""
        return np.unique(self.feature[self.feature != LEAF])

    def assign_regions(self, X: FeatureMatrix) -> Array:
        """Return the region (n_samples,), on the device, of each row of the transformed `X`."""
        backend, features = X.backend, self.features
        regions = backend.xp.full(X.shape[0], int(self.region[0]), np.int64)
        if features.size:
            left = np.where(self.feature == LEAF, LEAF, self.left)
            nodes = np.c_[
                np.searchsorted(features, self.feature), left, self.right, self.missing_left, self.region
            ]
            arrays = backend.to_device(nodes, np.int64), backend.to_device(self.threshold, np.float64)
            for chunk, values in X.iterate_blocks(columns=features):
                backend.launch(_route_rows, len(values), values, *arrays, regions[chunk])
        return regions
