"""Merging duplicate rows and replicates, which would otherwise look like tight clusters."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from lsbh_gpu.algorithms.preprocessing.subsample import select_rows_by_hash
from lsbh_gpu.backends import Array, HostArray, copy_to_host, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.stored_matrix import iterate_chunks
from lsbh_gpu.model.notices import Notice, NoticeKind

# Correlated features coincide more often than the independent ones that the expected count assumes.
_COINCIDENCE_FACTOR = 10
# With more features than this, rows practically never coincide unless they are copies.
_MAX_COINCIDENCE_FEATURES = 200
# Bounds the block in which rows that differ in one feature are counted to 32 MB.
_MAX_ADJACENCY_ROWS = 20_000
# Two values of a discrete feature, with about ten levels or fewer, are equal with at least this probability.
_MIN_DISCRETE_TIE_PROBABILITY = 0.1


def _enumerate_combinations(*keys: HostArray) -> HostArray:
    """Return ids (n,), from 0 in order of first appearance, of the distinct combinations of `keys` (n,)."""
    order = np.lexsort(keys)
    is_first = np.r_[True, np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)]
    ids = np.empty(len(order), np.int64)
    ids[order] = np.argsort(np.argsort(order[is_first]))[is_first.cumsum() - 1]
    return ids


def _estimate_coincident_pairs(X: FeatureMatrix) -> float:
    """Estimate the number of pairs of equal rows that independent features of this resolution would give."""
    xp, (n_rows, n_columns) = X.backend.xp, X.shape
    indices, square_sums = xp.arange(1, n_rows + 1), []
    for chunk in iterate_chunks(min(n_columns, _MAX_COINCIDENCE_FEATURES), n_rows):
        values = X.gather_block(columns=xp.arange(chunk.start, chunk.stop)).T
        for column in xp.sort(xp.where(xp.isnan(values), np.inf, values), axis=1):
            # The k-th of a run of equal values adds 2k - 1, so a run adds the square of its length.
            square_sums.append((2 * (indices - xp.searchsorted(column, column)) - 1).sum())
    pair_count = n_rows * (n_rows - 1) / 2 * np.prod(np.array(copy_to_host(*square_sums)) / n_rows**2)
    # A feature whose values all differ still gives n/2 pairs, by pairing rows with themselves.
    return float(max(pair_count - n_rows / 2, 0.0) if n_columns == 1 else pair_count)


def _count_equal_pairs(xp: Any, keys: Array) -> Array:
    """Count the pairs of equal values in `keys` (n,), on the device."""
    ascending = xp.sort(keys)
    return (xp.arange(len(keys)) - xp.searchsorted(ascending, ascending)).sum()


def _count_adjacent_pairs(X: FeatureMatrix) -> float:
    """Count the pairs of rows that differ only in one discrete feature.

    Strongly dependent items coincide far more often than independent ones, but unlike copies, they also
    produce such pairs.
    """
    xp, (n_rows, n_columns) = X.backend.xp, X.shape
    if n_columns > _MAX_COINCIDENCE_FEATURES:
        return 0.0
    rows = select_rows_by_hash(X, _MAX_ADJACENCY_ROWS) if n_rows > _MAX_ADJACENCY_ROWS else X
    values = rows.gather_block().T
    values = xp.where(xp.isnan(values), np.inf, values)
    codes = xp.stack([xp.searchsorted(xp.sort(column), column) for column in values])
    # Random linear combinations of the codes are equal only for equal rows, and cannot overflow.
    multipliers = np.random.default_rng(0).integers(2**62 // codes.size, size=(n_columns, 1))
    terms = codes * X.backend.to_device(multipliers)
    keys = terms.sum(axis=0)
    counts = [_count_equal_pairs(xp, row) for row in (*codes, *(keys - terms), keys)]
    (fractions,) = copy_to_host(xp.stack(counts) / math.comb(len(keys), 2))
    is_discrete = fractions[:n_columns] >= _MIN_DISCRETE_TIE_PROBABILITY
    return float((fractions[n_columns:-1] - fractions[-1])[is_discrete].sum() * math.comb(n_rows, 2))


def _identify_duplicates(X: FeatureMatrix, response: HostArray) -> HostArray:
    """Return ids (n,) that are equal among copies of a row with one response."""
    n_rows, hashes = X.shape[0], X.summarize_rows().hashes
    ordered = X.backend.xp.sort(hashes)
    if not (ordered[1:] == ordered[:-1]).any():
        return np.arange(n_rows)
    ids = _enumerate_combinations(to_host(hashes), response)
    counts = np.bincount(ids)
    max_chance_count = (counts * (counts - 1)).sum() / 2 / _COINCIDENCE_FACTOR
    if _estimate_coincident_pairs(X) <= max_chance_count and _count_adjacent_pairs(X) <= max_chance_count:
        # Samples in which a whole panel of genes is off are equal without being copies.
        is_off = to_host(hashes == 0) & (X.shape[1] <= _MAX_COINCIDENCE_FEATURES)
        return _enumerate_combinations(ids, is_off * np.arange(n_rows))
    # Discrete rows coincide, but their counts have no common divisor unless every row was also copied.
    occurrences = np.empty(n_rows, np.int64)
    occurrences[np.argsort(ids, kind="stable")] = np.arange(n_rows) - np.repeat(
        counts.cumsum() - counts, counts
    )
    return _enumerate_combinations(ids, occurrences // np.gcd.reduce(counts))


def _join_partitions(first_ids: HostArray, second_ids: HostArray) -> HostArray:
    """Return ids (n,) of the groups of rows that equal `first_ids` (n,) or `second_ids` (n,) connect."""
    n_rows = len(first_ids)
    graph = sparse.coo_array((np.ones(n_rows), (first_ids, n_rows + second_ids)), (2 * n_rows, 2 * n_rows))
    return _enumerate_combinations(csgraph.connected_components(graph, directed=False)[1][first_ids])


def assign_observation_ids(
    X: FeatureMatrix, response: HostArray | None, subjects: HostArray | None
) -> tuple[HostArray, list[Notice]]:
    """Identify the rows that are one observation: the replicates of a subject, and duplicate rows.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        Untransformed.
    response : ndarray of shape (n_samples,) or None
        Rows with different responses are never one observation.
    subjects : ndarray of shape (n_samples,) or None
        Codes that are equal among replicates.

    Returns
    -------
    observation_ids : ndarray of shape (n_samples,)
        From 0, in order of first appearance.
    notices : list of Notice
    """
    n_rows = X.shape[0]
    response = np.zeros(n_rows) if response is None else response
    ids, subject_count, notices = _identify_duplicates(X, response), n_rows, []
    duplicate_count = n_rows - int(ids.max()) - 1
    if subjects is not None:
        subject_ids = _enumerate_combinations(subjects, response)
        subject_count = int(subject_ids.max()) + 1
        ids = _join_partitions(subject_ids, ids) if duplicate_count else subject_ids
    observation_count = int(ids.max()) + 1
    if observation_count < subject_count:
        counts = {"row_count": n_rows, "duplicate_count": duplicate_count}
        notices.append(Notice(NoticeKind.DUPLICATES_MERGED, counts))
    if subject_count < n_rows:
        counts = {"row_count": n_rows, "observation_count": observation_count}
        notices.append(Notice(NoticeKind.REPLICATES_AVERAGED, counts))
    return ids, notices


def find_first_rows(observation_ids: HostArray) -> HostArray:
    """Return the first row of each observation, for ids (n_samples,) in order of first appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(observation_ids), prepend=-1))
