"""Axis-aligned boxes, and the assignment of points to an ordered list of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lsbh_gpu.backends import Array, HostArray


@dataclass(frozen=True, eq=False)
class Box:
    """The points with ``lower <= x <= upper`` on every axis.

    Attributes
    ----------
    lower, upper : ndarray of shape (n_axes,)
        The inclusive bounds. A bound that was never peeled is infinite.
    """

    lower: HostArray
    upper: HostArray

    def contains_points(self, scores: Array) -> Array:
        """Test which points lie in the box.

        Parameters
        ----------
        scores : array of shape (n_points, n_axes)
            The coordinates of the points, on the host or the device.

        Returns
        -------
        array of bool, shape (n_points,)
            True for each point within all the bounds.
        """
        # NumPy dispatches these functions to CuPy for a device array.
        is_inside = np.ones_like(scores, dtype=bool, shape=len(scores))
        for axis in self.get_bounded_axes():
            is_inside &= (scores[:, axis] >= self.lower[axis]) & (scores[:, axis] <= self.upper[axis])
        return is_inside

    def get_bounded_axes(self) -> HostArray:
        """Return the indices, in ascending order, of the axes that have a finite bound."""
        return np.flatnonzero((self.lower > -np.inf) | (self.upper < np.inf))


@dataclass(frozen=True, eq=False)
class FittedBox(Box):
    """A box of a covering, with statistics of its training points that no earlier box contains.

    Attributes
    ----------
    size : int
        The number of those points.
    support : float
        `size` as a fraction of all training points.
    mean : float
        The mean response of those points.
    """

    size: int
    support: float
    mean: float


def find_first_containing_box(boxes: Sequence[Box], scores: Array) -> Array:
    """Find the first box that contains each point.

    Parameters
    ----------
    boxes : sequence of Box
        The boxes, in order of priority.
    scores : array of shape (n_points, n_axes)
        The coordinates of the points, on the host or the device.

    Returns
    -------
    array of int, shape (n_points,)
        Indices into `boxes`, or ``len(boxes)`` for a point in the remainder.
    """
    box_indices = np.full_like(scores, len(boxes), dtype=np.int64, shape=len(scores))
    for index in reversed(range(len(boxes))):
        box_indices = np.where(boxes[index].contains_points(scores), index, box_indices)
    return box_indices
