"""Launches of the covering kernel, and their batching over bootstrap resamples."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lsbh_gpu.algorithms.prim.covering import N_GROUP_FIELDS, CoveringOptions, TaskSchedule, cover_resamples
from lsbh_gpu.algorithms.prim.grid import HyperparameterGrid
from lsbh_gpu.algorithms.prim.resamples import (
    N_DATA_ARRAYS,
    PresortedData,
    SortedResample,
    estimate_resample_bytes,
)
from lsbh_gpu.backends import (
    BLOCK_SIZE,
    Array,
    Backend,
    HostArray,
    Scratch,
    copy_to_host,
    kernel,
    map_batches,
)
from lsbh_gpu.backends.kernel import Kernel

BatchFunction = Callable[[Backend, range, PresortedData, HyperparameterGrid], tuple[Array, ...]]

# One thread evaluates each bound, and 3 axes have 6 bounds. A warp then runs 4 tasks.
_SUBWARP_SIZE = 8
# One task for all supports at the smallest peel fraction has tens of thousands of serial steps, and would
# outlast the rest of the launch. Each further chunk repeats the trajectory of the first box.
_N_SUPPORT_CHUNKS = 16
# Tasks at one peel fraction have similar lengths, so those of a warp diverge little. The resamples that are
# in use together should still fit in the L2 cache.
_N_INTERLEAVED_RESAMPLES = 64
# With fewer scores in a resample, a block has too little work between its barriers.
_MIN_BLOCK_SCORES = 2048
# Only about a hundred blocks are resident at once, so more tasks must be larger to gain from a block each.
_MIN_BLOCK_SCORES_PER_TASK = 16
# The most at which 12 warps, and not 8, are resident on a multiprocessor. Pasting spills at this limit.
_MAX_SUBWARP_REGISTERS = 168

_SUBWARP_KERNEL = kernel(threads_per_task=_SUBWARP_SIZE, max_registers=_MAX_SUBWARP_REGISTERS)(
    cover_resamples
)
_SUBWARP_PASTING_KERNEL = kernel(threads_per_task=_SUBWARP_SIZE)(cover_resamples)
_BLOCK_KERNEL = kernel(threads_per_task=BLOCK_SIZE)(cover_resamples)


def _plan_launch(
    backend: Backend, n_scores: int, task_shape: tuple[int, int], n_supports: int, options: CoveringOptions
) -> tuple[Kernel, TaskSchedule]:
    """Select the kernel and schedule. Each resample has `n_scores` values; see `compute_coverings`."""
    if backend.name == "numpy":
        return _SUBWARP_KERNEL, TaskSchedule(n_support_chunks=1, n_interleaved=1)
    # All supports share the trajectory of the first box, so chunks would only repeat it.
    n_chunks = 1 if options.max_boxes == 1 else min(n_supports, _N_SUPPORT_CHUNKS)
    n_tasks = task_shape[0] * task_shape[1] * n_chunks
    is_large = n_scores >= max(_MIN_BLOCK_SCORES, _MIN_BLOCK_SCORES_PER_TASK * n_tasks)
    subwarp_kernel = _SUBWARP_PASTING_KERNEL if options.paste else _SUBWARP_KERNEL
    return _BLOCK_KERNEL if is_large else subwarp_kernel, TaskSchedule(n_chunks, _N_INTERLEAVED_RESAMPLES)


def compute_coverings(
    backend: Backend, resamples: SortedResample, grid: HyperparameterGrid, options: CoveringOptions
) -> tuple[Array, Array, Array]:
    """Cover every resample of a batch at every grid point, in one launch.

    Parameters
    ----------
    backend : Backend
        The backend that runs the kernel.
    resamples : SortedResample
        The batch.
    grid : HyperparameterGrid
        The hyperparameters.
    options : CoveringOptions
        The pasting and stopping options.

    Returns
    -------
    bounds : array of shape (n_resamples, n_fractions, n_supports, max_boxes, n_axes, 2)
        The lower and upper bounds of each box. Empty if ``options.max_count`` is positive.
    box_statistics : array of shape (n_resamples, n_fractions, n_supports, max_boxes, 2)
        The size and quantized response sum of each box. The size is 0 after the last box of a covering.
        Empty if ``options.max_count`` is positive.
    box_counts : array of shape (n_resamples, n_fractions, n_supports)
        The number of boxes. Empty unless ``options.max_count`` is positive.
    """
    xp = backend.xp
    n_resamples, n_axes, n_words = resamples.positive_bitset.shape
    n_fractions, n_supports = grid.min_sizes.shape
    task_shape = (n_resamples, n_fractions)
    box_shape = (*task_shape, n_supports, 0 if options.max_count else options.max_boxes)
    outputs = (
        xp.empty((*box_shape, n_axes, 2), np.float64),
        xp.zeros((*box_shape, 2), np.int64),
        xp.ones((*task_shape, n_supports if options.max_count else 0), np.int32),
    )
    scratch = (
        Scratch((n_supports, N_GROUP_FIELDS), np.int64),
        Scratch((n_supports, n_axes, n_words), np.uint64),
        Scratch((2, n_axes, n_words), np.uint64),
        Scratch((n_axes, n_words), np.uint64, prefer_shared=True),
        Scratch((5, 2 * n_axes), np.int64, prefer_shared=True),
        Scratch((4, 2 * n_axes), np.float64, prefer_shared=True),
    )
    n_scores = n_axes * resamples.sorted_scores.shape[2]
    covering_kernel, schedule = _plan_launch(backend, n_scores, task_shape, n_supports, options)
    n_tasks = n_resamples * n_fractions * schedule.n_support_chunks
    backend.launch(covering_kernel, n_tasks, *resamples, *grid, *options, *schedule, *scratch, *outputs)
    return outputs


def build_first_box_options(paste: bool) -> CoveringOptions:
    """Return the options that give one box, peeled to the minimum support."""
    return CoveringOptions(bool(paste), stop_at_best=False, max_boxes=1, max_count=0)


def estimate_first_box_bytes(data: PresortedData, grid: HyperparameterGrid) -> int:
    """Estimate the bytes of one resample and its first boxes: two 8-byte values an axis, and two more."""
    return estimate_resample_bytes(data) + 16 * grid.min_sizes.size * (len(data.sorted_scores) + 1)


def _run_batch(
    backend: Backend, batch: range, *arrays: Array, function: BatchFunction, scalar_fields: tuple[Any, ...]
) -> tuple[Array, ...]:
    """Reassemble the data and the grid from the arrays that `map_batches` passes, and call `function`."""
    data = PresortedData._make((*arrays[:N_DATA_ARRAYS], *scalar_fields))
    return function(backend, batch, data, HyperparameterGrid(*arrays[N_DATA_ARRAYS:]))


def map_resample_batches(
    backend: Backend,
    function: BatchFunction,
    n_resamples: int,
    data: PresortedData,
    grid: HyperparameterGrid,
    *,
    item_bytes: int,
    label: str,
) -> list[HostArray]:
    """Call ``function(backend, resample_indices, data, grid)`` on batches of resamples that fit in memory.

    Parameters
    ----------
    backend : Backend
        The backend that runs the batches.
    function : callable
        A module-level function, or a `functools.partial` of one, so that it can be sent to a worker. It
        returns a tuple of device arrays with one row for each resample.
    n_resamples : int
        The total number of resamples; at least 1.
    data : PresortedData
        The data to resample.
    grid : HyperparameterGrid
        The hyperparameters.
    item_bytes : int
        The memory that `function` uses for each resample.
    label : str
        The label of the progress bar.

    Returns
    -------
    list of ndarray
        The outputs of `function` on the host, each with a leading axis of length `n_resamples`.
    """
    work = partial(_run_batch, function=function, scalar_fields=data[N_DATA_ARRAYS:])
    outputs = map_batches(
        backend, work, range(n_resamples), *data[:N_DATA_ARRAYS], *grid, item_bytes=item_bytes, label=label
    )
    return list(copy_to_host(*outputs))
