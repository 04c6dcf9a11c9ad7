"""Recognizing training samples from hashes of their values, without ids.

The features form blocks, and a sample is recognized if any block matches, so some features may be absent. A
hash has `HASH_BYTES` bytes and covers at least `MIN_ENTROPY_BITS` bits, so about 2**32 equally plausible
inputs share it and enumeration cannot single one out. That needs no cryptographic function and no salt.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from lsbh_gpu.algorithms.disclosure import MIN_GROUP_SIZE
from lsbh_gpu.algorithms.training_summary.entropy import (
    EntropyModel,
    estimate_conditional_entropy,
    estimate_marginal_entropy,
)
from lsbh_gpu.algorithms.training_summary.row_hashing import accumulate_bits, encode_values, hash_rows
from lsbh_gpu.backends import Array, HostArray, copy_to_host, get_backend, to_host
from lsbh_gpu.backends.indexing import upload_indices
from lsbh_gpu.data.feature_matrix import FeatureMatrix, as_feature_matrix

MIN_ENTROPY_BITS = 80
"""Estimated information that a sample needs in a block to be hashed: 32 bits more than the hash holds."""

# Samples below the entropy threshold cannot be recognized, so a block grows until few are left.
_MIN_HASHED_FRACTION = 0.95
# It then grows by up to this factor to include the rest. Larger blocks are more often incomplete in a cohort.
_MAX_BLOCK_GROWTH = 1.5
# If a tenth of the features is absent at random, one of 8 blocks of 8 features is complete 99% of the time.
_MAX_BLOCKS = 8
# Limits each encoding to 4 MB of JSON; larger tables get a single block.
_MAX_HASHES_PER_ENCODING = 500_000
# The next three bound the cost of choosing blocks. 1,024 rows can show 19 bits in a feature, and 4,096
# columns at a single-cell density of 5% hold about 200 nonzero values per row.
_MAX_ESTIMATION_ROWS = 1024
_MAX_SCREENED_FEATURES = 4096
_MAX_BLOCK_FEATURES = {"values": 1024, "ranks": 64}
# Marks a row with too little entropy. It exceeds every hash, so it sorts last.
_NO_HASH = np.uint64(2**64 - 1)


@dataclass(frozen=True, eq=False)
class HashBlock:
    """The hashes of the training samples on one set of features.

    Attributes
    ----------
    encoding : {"values", "ranks"}
    features : ndarray of shape (n_block_features,)
        Column indices, in the order in which they are hashed.
    hashes : ndarray of uint64 of shape (n_hashes,)
        Sorted and unique, so that nothing links the blocks of one sample.
    """

    encoding: str
    features: HostArray
    hashes: HostArray


@dataclass(frozen=True, eq=False)
class SampleHashes:
    """The hashes of the training samples. There are no `blocks` if the values could be enumerated."""

    blocks: tuple[HashBlock, ...] = ()

    def find_overlap(self, X: Any) -> HostArray | None:
        """Find the training samples among the rows of the untransformed `X`; None if no block is usable."""
        matrix = as_feature_matrix(X)
        backend, xp = matrix.backend, matrix.backend.xp
        is_match, is_checked = xp.zeros(matrix.shape[0], bool), xp.zeros(1, bool)
        for block in self.blocks:
            stored_hashes, has_values = backend.to_device(block.hashes), xp.zeros(len(block.features), bool)
            for rows, values in matrix.iterate_blocks(columns=block.features):
                codes = encode_values(backend, values, block.encoding)
                hashes = hash_rows(backend, codes)
                is_match[rows] |= (
                    stored_hashes[xp.searchsorted(stored_hashes, hashes) % len(block.hashes)] == hashes
                )
                has_values |= (abs(codes) > 0).any(axis=0)
            is_checked |= has_values.all()
        is_match, is_checked = copy_to_host(is_match, is_checked)
        return is_match if is_checked.any() or is_match.any() else None


class _BlockPlan(NamedTuple):
    encoding: str
    features: HostArray
    entropy: EntropyModel


def _plan_blocks(values: HostArray, features: HostArray, encoding: str) -> Iterator[_BlockPlan]:
    """Divide `features`, whose host `values` are distinct rows, into consecutive blocks of enough entropy."""
    # Each step depends on the previous one, so on a GPU it would add several synchronizations.
    backend = get_backend("numpy")
    max_width, start, width = _MAX_BLOCK_FEATURES[encoding], 0, min(_MAX_BLOCK_FEATURES.values())
    while start < len(features):
        window = values[:, start : start + width]
        codes = encode_values(backend, window, encoding)
        entropy = estimate_conditional_entropy(codes)
        hashed_fractions = (accumulate_bits(backend, entropy, window, codes) >= MIN_ENTROPY_BITS).mean(axis=0)
        if hashed_fractions[-1] < _MIN_HASHED_FRACTION:
            if width < max_width and start + width < len(features):
                width *= 2
            else:
                start += width
            continue
        min_size = 1 + int(np.argmax(hashed_fractions >= _MIN_HASHED_FRACTION))
        size = 1 + int(np.argmax(hashed_fractions[: int(_MAX_BLOCK_GROWTH * min_size)]))
        # Pairwise correlations miss some dependence, which shows as equal rows in half of the block.
        if len(np.unique(hash_rows(backend, codes[:, :size:2]))) >= _MIN_HASHED_FRACTION * len(codes):
            yield _BlockPlan(encoding, features[start : start + size], entropy)
        start += size


def _select_candidates(X: FeatureMatrix) -> tuple[HostArray, HostArray]:
    """Select the features with the most entropy, descending, and distinct rows of their values."""
    rows, features = (
        np.linspace(0, size - 1, min(size, max_size)).round().astype(np.int64)
        for size, max_size in zip(X.shape, (_MAX_ESTIMATION_ROWS, _MAX_SCREENED_FEATURES), strict=True)
    )
    backend = X.backend
    block = X.gather_block(upload_indices(backend, rows), upload_indices(backend, features))
    values = encode_values(backend, block, "values")
    distinct_rows = np.unique(to_host(hash_rows(backend, values)), return_index=True)[1]
    values = values[upload_indices(backend, distinct_rows)]
    mean_bits = estimate_marginal_entropy(backend, values).mean_bits
    # Whole bits keep features of equal entropy in their input order.
    order = np.argsort(-np.where(mean_bits > 1, np.floor(mean_bits), mean_bits), kind="stable")
    order = order[: max(_MAX_BLOCK_FEATURES.values())]
    return to_host(values.take(upload_indices(backend, order), axis=1)), features[order]


def _hash_block(X: FeatureMatrix, plan: _BlockPlan) -> Array:
    """Return the sorted hashes (n_samples,) of the rows of `X`, with `_NO_HASH` for too little entropy."""
    backend, xp = X.backend, X.backend.xp
    hashes = xp.empty(X.shape[0], np.uint64)
    for rows, values in X.iterate_blocks(columns=plan.features):
        codes = encode_values(backend, values, plan.encoding)
        row_bits = accumulate_bits(backend, plan.entropy, values, codes)[:, -1]
        hashes[rows] = xp.where(row_bits >= MIN_ENTROPY_BITS, hash_rows(backend, codes), _NO_HASH)
    return xp.sort(hashes)


def hash_samples(X: Any) -> SampleHashes:
    """Hash the training samples, as far as that is safe.

    Parameters
    ----------
    X : FeatureMatrix, ndarray or CSR matrix of shape (n_samples, n_features)
        Untransformed. The blocks are chosen on the host, from at most 4 MB of its values.

    Returns
    -------
    SampleHashes
    """
    matrix = as_feature_matrix(X)
    values, features = _select_candidates(matrix)
    if len(values) < MIN_GROUP_SIZE:
        return SampleHashes()
    block_count = min(max(_MAX_HASHES_PER_ENCODING // matrix.shape[0], 1), _MAX_BLOCKS)
    # The order of a sample's values is unpredictable only among features with similar means.
    with np.errstate(invalid="ignore"):
        means = np.nansum(values, axis=0, dtype=np.float64) / np.count_nonzero(~np.isnan(values), axis=0)
    by_mean = np.argsort(-means, kind="stable")
    plans = [
        *islice(_plan_blocks(values, features, "values"), block_count),
        *islice(_plan_blocks(values[:, by_mean], features[by_mean], "ranks"), block_count),
    ]
    blocks = []
    for plan, hashes in zip(plans, copy_to_host(*(_hash_block(matrix, plan) for plan in plans)), strict=True):
        is_stored = np.r_[True, hashes[1:] != hashes[:-1]] & (hashes != _NO_HASH)
        blocks.append(HashBlock(plan.encoding, plan.features, hashes[is_stored]))
    return SampleHashes(tuple(blocks))
