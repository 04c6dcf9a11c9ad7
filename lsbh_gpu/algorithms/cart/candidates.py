"""Selection of the rows and features that a tree may use, which bounds its cost on any feature matrix."""

import math

import numpy as np
from numpy import float32, uint64
from scipy import stats

from lsbh_gpu.backends import WARP_SIZE, Array, Backend, HostArray, Scratch, kernel, to_host
from lsbh_gpu.backends.indexing import upload_indices
from lsbh_gpu.backends.thread_groups import get_group_size, get_thread_rank
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.stored_matrix import iterate_chunks

# Quintiles: enough strata to show a non-monotonic effect, with enough rows in each for a stable mean.
_N_RESPONSE_STRATA = 5
# With three rows, a rare stratum still has two training rows in the fold that holds one out.
_MIN_ROWS_PER_STRATUM = 3
# Only the rows with the least random keys are sorted: in expectation, twice a stratum's quota plus this many.
# By the Chernoff bound, they are fewer than the quota with a probability below 1e-16.
_EXTRA_SORTED_ROWS = 50
# `compute_moments` holds five accumulators and four results for each group and column.
_MOMENT_ELEMENTS_PER_COLUMN = 9
# The count, mean and variance of a cell, which is the rows of one stratum in one fold.
_N_CELL_MOMENTS = 3
# The moments of a CSR matrix are sums from zero, so the means of a constant column differ by rounding error.
# A variance below this fraction of the squared mean is such error, as in `data.moments`.
_MIN_SPARSE_RELATIVE_VARIANCE = 1e-12
# On the CPU the accumulators of this many columns stay in the level 1 cache. On CUDA, one column for each
# thread gives the most tasks. The width does not change any result.
_TILE_WIDTHS = {"numpy": 256, "cuda": WARP_SIZE}
# The rows of `score_features`' scratch memory.
_N_BUFFER_ROWS = 6
_COUNT, _SUM, _SQUARE_SUM, _ORIGIN, _MEAN, _VARIANCE = range(_N_BUFFER_ROWS)
# A selection key has the column index in its low bits, and the 31 bits of a positive float32 above them.
_COLUMN_BITS = 31
_MARKER_PRIORITY = 1 << (2 * _COLUMN_BITS)


def assign_response_strata(response: HostArray) -> HostArray:
    """Stratify a continuous response by quintile, with equal values in the same stratum.

    Parameters
    ----------
    response : ndarray of shape (n_samples,)
        The values.

    Returns
    -------
    ndarray of int, shape (n_samples,)
        Consecutive stratum indices from 0, in ascending order of the response.
    """
    quantile_bins = (stats.rankdata(response) - 1) * _N_RESPONSE_STRATA // len(response)
    return np.unique(quantile_bins, return_inverse=True)[1]


def sample_stratified_rows(strata: HostArray, rng: np.random.Generator, *, max_rows: int) -> HostArray:
    """Draw a stratified subsample of the rows, without replacement.

    Parameters
    ----------
    strata : ndarray of int, shape (n_samples,)
        The stratum index of each row.
    rng : numpy.random.Generator
        The source of the shuffle.
    max_rows : int
        The approximate maximum size of the subsample. Each stratum retains its proportion, rounded up, and
        at least three rows if it has that many.

    Returns
    -------
    ndarray of int, shape (n_selected,)
        Row indices, sorted by stratum and shuffled within each stratum.
    """
    keys, sizes = rng.random(len(strata)), np.bincount(strata)
    quotas = np.maximum(sizes * max_rows / len(strata), _MIN_ROWS_PER_STRATUM)
    rows = np.flatnonzero(keys < ((2 * quotas + _EXTRA_SORTED_ROWS) / np.maximum(sizes, 1))[strata])
    rows = rows[np.lexsort((keys[rows], strata[rows]))]
    index_in_stratum = np.arange(len(rows)) - np.searchsorted(strata[rows], strata[rows])
    return rows[index_in_stratum < quotas[strata[rows]]]


def _fill_tile(values: Array, width: int, value: float) -> None:
    """Set this thread's elements of ``values[:width]`` to `value`."""
    for column in range(get_thread_rank(), width, get_group_size()):
        values[uint64(column)] = value


def _add_cells(cells: Array, stratum: int, held_out_fold: int, first: int, width: int, buffer: Array) -> None:
    """Add one stratum's counts outside `held_out_fold`, and its sums from the origins, to `buffer`.

    An origin of NaN becomes the first mean, so that a large mean does not cancel a small variance.
    """
    counts, sums, square_sums, origins = buffer[_COUNT], buffer[_SUM], buffer[_SQUARE_SUM], buffer[_ORIGIN]
    for fold in range(cells.shape[2]):
        if fold == held_out_fold:
            continue
        cell_counts, means = cells[0, stratum, fold, first:], cells[1, stratum, fold, first:]
        variances = cells[2, stratum, fold, first:]
        # Loops over few arrays vectorize, where one over all of them does not.
        for column in range(get_thread_rank(), width, get_group_size()):
            index = uint64(column)
            mean, origin = means[index], origins[index]
            origins[index] = origin if origin == origin else mean
            counts[index] += cell_counts[index]
        for column in range(get_thread_rank(), width, get_group_size()):
            index = uint64(column)
            count, offset = cell_counts[index], means[index] - origins[index]
            offset = offset if count > 0.0 else 0.0
            sums[index] += count * offset
            square_sums[index] += count * (variances[index] + offset * offset)


@kernel(threads_per_task=WARP_SIZE)
def score_features(
    task_index: int,
    worker_index: int,
    all_cells: Array,
    cells: Array,
    min_relative_variance: float,
    buffers: Array,
    scores: Array,
    stratum_scores: Array,
) -> None:
    """Add the ANOVA ratios of the strata of `cells` to `scores` (n_sets, p), for one set and tile of columns.

    Training set s excludes fold s - 1. `cells` has the shape (3, n_strata, n_folds, p), and `all_cells` is
    such an array that covers all rows. Unless it is empty, `stratum_scores` (n_sets, n_strata, p) receives
    one plus each stratum's ratio.
    """
    n_sets, n_columns = scores.shape
    buffer = buffers[worker_index]
    set_index, first = task_index % n_sets, task_index // n_sets * buffer.shape[1]
    width = min(buffer.shape[1], n_columns - first)
    counts, sums, means, variances = buffer[_COUNT], buffer[_SUM], buffer[_MEAN], buffer[_VARIANCE]
    for row in range(_ORIGIN + 1):
        _fill_tile(buffer[row], width, math.nan if row == _ORIGIN else 0.0)
    for stratum in range(all_cells.shape[1]):
        _add_cells(all_cells, stratum, set_index - 1, first, width, buffer)
    for column in range(get_thread_rank(), width, get_group_size()):
        index = uint64(column)
        weight = 1.0 / max(counts[index], 1.0)
        offset = sums[index] * weight
        mean, variance = (
            buffer[_ORIGIN, index] + offset,
            buffer[_SQUARE_SUM, index] * weight - offset * offset,
        )
        means[index] = offset  # Relative to the origin, as the sums of the strata are.
        # The infinite variance of a constant column makes its ratios zero.
        variances[index] = variance if variance > min_relative_variance * mean * mean else math.inf
    for stratum in range(cells.shape[1]):
        _fill_tile(counts, width, 0.0)
        _fill_tile(sums, width, 0.0)
        _add_cells(cells, stratum, set_index - 1, first, width, buffer)
        for column in range(get_thread_rank(), width, get_group_size()):
            index = uint64(column)
            total = sums[index] - counts[index] * means[index]
            sums[index] = total * total / (max(counts[index], 1.0) * variances[index])
        for column in range(get_thread_rank(), width, get_group_size()):
            scores[set_index, uint64(first + column)] += sums[uint64(column)]
            if stratum_scores.size:
                stratum_scores[set_index, stratum, uint64(first + column)] = float32(
                    1.0 + sums[uint64(column)]
                )


def _compute_cell_moments(
    X: FeatureMatrix, rows: HostArray, cell_ids: HostArray, n_folds: int, strata: range
) -> Array:
    """Return the moments (3, len(strata), n_folds, p) of `rows`, in the cells stratum * n_folds + fold."""
    order, n_cells = np.argsort(cell_ids, kind="stable"), len(strata) * n_folds
    bounds = np.searchsorted(cell_ids[order], strata.start * n_folds + np.arange(n_cells + 1))
    sorted_rows = upload_indices(X.backend, rows[order[bounds[0] : bounds[-1]]])
    bounds = (bounds - bounds[0]).tolist()
    cells = X.backend.xp.empty((_N_CELL_MOMENTS, n_cells, X.shape[1]))
    for chunk in iterate_chunks(n_cells, _MOMENT_ELEMENTS_PER_COLUMN * X.shape[1]):
        groups = [sorted_rows[bounds[cell] : bounds[cell + 1]] for cell in range(chunk.start, chunk.stop)]
        moments = X.compute_moments(groups)
        cells[0, chunk], cells[1, chunk], cells[2, chunk] = moments.counts, moments.means, moments.variances
        del moments
    return cells.reshape(_N_CELL_MOMENTS, len(strata), n_folds, -1)


def _create_selection_keys(backend: Backend, scores: Array) -> Array:
    """Convert float32 `scores` (m, p) to distinct int64 keys that ascend as the scores descend.

    Rounding one plus a ratio to float32 discards its rounding error, so that ratios that are equal in exact
    arithmetic tie. The column index in the low bits then breaks the tie.
    """
    keys = scores.view(np.int32).astype(np.int64)
    keys *= -(1 << _COLUMN_BITS)
    keys += backend.xp.arange(scores.shape[1])
    return keys


def _select_least_keys(keys: Array, count: int) -> Array:
    """Return the `count` least keys of each row in any order, and overwrite `keys` (m, p)."""
    if count < keys.shape[1]:
        keys.partition(count - 1, axis=1)
    return keys[:, :count].copy()


def select_fold_features(
    X: FeatureMatrix, rows: HostArray, strata: HostArray, *, max_features: int, n_folds: int
) -> HostArray:
    """Apply `select_features_by_anova` to all `rows` and to the training rows of each fold.

    This takes one pass over `rows` if the moments of every stratum fit in a batch, and two otherwise.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        The feature matrix.
    rows, strata : ndarray of int, shape (n_rows,)
        The rows to use, and the stratum index of each. ``rows[i]`` is in the fold ``i % n_folds``.
    max_features : int
        The maximum number of features in each selection.
    n_folds : int
        The number of folds, or 0 for no cross-validation.

    Returns
    -------
    ndarray of int, shape (1 + n_folds, min(max_features, n_features))
        The selection from all rows, followed by that of each fold.
    """
    backend, xp, n_columns = X.backend, X.backend.xp, X.shape[1]
    n_sets, n_strata, n_cell_folds = 1 + n_folds, int(strata.max()) + 1, max(n_folds, 1)
    folds, column_mask = np.arange(len(rows)) % n_cell_folds, (1 << _COLUMN_BITS) - 1
    markers_per_stratum = max_features // (2 * n_strata)
    batch_size = max(1, backend.get_batch_bytes() // (8 * _N_CELL_MOMENTS * n_cell_folds * n_columns))
    all_cells = None
    if batch_size < n_strata:
        all_cells = _compute_cell_moments(X, rows, folds, n_cell_folds, range(1))
    scores, markers = xp.ones((n_sets, n_columns)), []
    min_relative_variance = _MIN_SPARSE_RELATIVE_VARIANCE if X.is_sparse else 0.0
    tile_width = _TILE_WIDTHS[backend.name]
    for start in range(0, n_strata, batch_size):
        batch = range(n_strata)[start : start + batch_size]
        cells = _compute_cell_moments(X, rows, strata * n_cell_folds + folds, n_cell_folds, batch)
        stratum_scores = xp.zeros((n_sets, len(batch) if markers_per_stratum else 0, n_columns), np.float32)
        backend.launch(
            score_features,
            n_sets * -(-n_columns // tile_width),
            cells if all_cells is None else all_cells,
            cells,
            min_relative_variance,
            Scratch((_N_BUFFER_ROWS, tile_width), np.float64),
            scores,
            stratum_scores,
        )
        del cells
        if markers_per_stratum:
            keys = _create_selection_keys(backend, stratum_scores.reshape(-1, n_columns))
            markers.append(_select_least_keys(keys, markers_per_stratum).reshape(n_sets, -1) & column_mask)
            del keys
    keys = _create_selection_keys(backend, scores.astype(np.float32))
    if markers:
        keys[xp.arange(n_sets)[:, None], xp.concatenate(markers, axis=1)] -= _MARKER_PRIORITY
    selected_keys = to_host(_select_least_keys(keys, max_features))
    # The modulus removes the markers' priority, and preserves the order of the keys, which are all negative.
    return np.sort(selected_keys % _MARKER_PRIORITY, axis=1) & column_mask


def select_features_by_anova(X: FeatureMatrix, strata: HostArray, *, max_features: int) -> HostArray:
    """Select the features with the highest ratio of between-stratum sum of squares to variance.

    Half of `max_features` is divided equally among the strata for their top features, so that the markers of
    a small class are selected too. Of ratios that agree to float32 precision, the lower column is preferred.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        The feature matrix. It may contain NaN.
    strata : ndarray of int, shape (n_samples,)
        The stratum index of each row.
    max_features : int
        The maximum number of features to select.

    Returns
    -------
    ndarray of int, shape (min(max_features, n_features),)
        Column indices, in descending order of the ratio.
    """
    return select_fold_features(X, np.arange(len(strata)), strata, max_features=max_features, n_folds=0)[0]
