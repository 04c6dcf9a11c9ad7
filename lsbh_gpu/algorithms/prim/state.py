"""The state of a box inside a kernel, and the operations that update it.

The bounds of an axis have the indices ``2 * axis`` (lower, side 0) and ``2 * axis + 1`` (upper, side 1).
"""

from typing import NamedTuple

from numpy import uint64

from lsbh_gpu.algorithms.prim.resamples import SortedResample
from lsbh_gpu.backends import Array
from lsbh_gpu.backends.thread_groups import flip_bit_atomic, get_group_size, get_thread_rank, sync_group

# The initial box extends this fraction of the range beyond the data. It is the value in R's prim package,
# so that ties broken by volume give the same boxes.
_INITIAL_MARGIN_FRACTION = 0.1


class WorkingBox(NamedTuple):
    """A box in scratch memory.

    Attributes
    ----------
    bitset : array of shape (n_axes, n_words)
        The positions of the points in the box, on each axis.
    bound_positions : array of shape (2 * n_axes,)
        The first position within each lower bound, and the first position beyond each upper bound.
    bound_values : array of shape (2 * n_axes,)
        The score at each bound. A bound that is not peeled lies outside the range of the resample.
    """

    bitset: Array
    bound_positions: Array
    bound_values: Array


def copy_bitset(source: Array, target: Array) -> None:
    """Copy the bitset `source` (n_axes, n_words) to `target`."""
    sync_group()
    for axis in range(source.shape[0]):
        for word_index in range(get_thread_rank(), source.shape[1], get_group_size()):
            target[axis, uint64(word_index)] = source[axis, uint64(word_index)]
    sync_group()


def initialize_box(resample: SortedResample, uncovered_bitset: Array, box: WorkingBox) -> None:
    """Reset `box` so that it contains all the points of `uncovered_bitset` (n_axes, n_words)."""
    n_axes, n_points = resample.sorted_scores.shape
    copy_bitset(uncovered_bitset, box.bitset)
    for axis in range(get_thread_rank(), n_axes, get_group_size()):
        minimum, maximum = resample.sorted_scores[axis, 0], resample.sorted_scores[axis, n_points - 1]
        margin = _INITIAL_MARGIN_FRACTION * (maximum - minimum)
        box.bound_positions[2 * axis], box.bound_positions[2 * axis + 1] = 0, n_points
        box.bound_values[2 * axis], box.bound_values[2 * axis + 1] = minimum - margin, maximum + margin
    sync_group()


def copy_box(source: WorkingBox, target: WorkingBox) -> None:
    """Copy the points and bounds of `source` to `target`."""
    copy_bitset(source.bitset, target.bitset)
    for bound_index in range(get_thread_rank(), source.bound_positions.size, get_group_size()):
        target.bound_positions[bound_index], target.bound_values[bound_index] = (
            source.bound_positions[bound_index],
            source.bound_values[bound_index],
        )
    sync_group()


def set_bound(box: WorkingBox, bound_index: int, position: int, value: float) -> None:
    """Set the position and value of one bound. The caller must synchronize the group after its last read."""
    if get_thread_rank() == 0:
        box.bound_positions[bound_index], box.bound_values[bound_index] = position, value
    sync_group()


def get_next_axis(axis: int, n_axes: int) -> int:
    """Return the axis after `axis` in cyclic order, for a loop over all other axes.

    Such a loop has one trip count for every `axis`, so the tasks of a warp do not diverge. LLVM does not
    unroll or vectorize it either, which on the CPU is slower for a few axes and prevents inlining.
    """
    return axis + 1 if axis + 1 < n_axes else 0


def flip_other_axes(point_indices: Array, positions: Array, bitset: Array, axis: int, position: int) -> None:
    """Invert the bit of the point at `position` of `axis` on every other axis of `bitset`."""
    point, n_axes = uint64(point_indices[uint64(axis), uint64(position)]), bitset.shape[0]
    other_axis = get_next_axis(axis, n_axes)
    while other_axis != axis:
        flip_bit_atomic(bitset[uint64(other_axis)], positions[point, uint64(other_axis)])
        other_axis = get_next_axis(other_axis, n_axes)
