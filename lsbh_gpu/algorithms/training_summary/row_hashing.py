"""Encoding and hashing the rows of a dense block, with the same result on every backend.

These are kernels because CuPy's array operations flush subnormal single-precision values to zero, and add in
another order than NumPy's.
"""

import math

import numpy as np
from numpy import float32, uint64

from lsbh_gpu.algorithms.training_summary.entropy import EntropyModel, select_bits
from lsbh_gpu.backends import Array, Backend, kernel
from lsbh_gpu.backends.random_numbers import mix_bits

HASH_BYTES = 6
"""Two tables of 1,000,000 rows have a false match in a block with probability 1e12 / 2**48, or 0.4%."""

ENCODINGS = ("values", "ranks")
"""Single-precision values survive a file round trip; their ranks also survive rescaling and some rounding."""

# Bit patterns of float32: all but the sign, infinity, and the NaN that the model file specifies.
_MAGNITUDE_MASK, _INFINITY_BITS, _NAN_BITS = 0x7FFFFFFF, 0x7F800000, 0x7FC00000


@kernel(threads_per_task=1)
def _encode_row(task_index: int, worker_index: int, values: Array, use_ranks: bool, codes: Array) -> None:
    """Write the `encode_values` of one row of `values` (n, k) to `codes` (n, k)."""
    row, row_codes = values[task_index], codes[task_index]
    for column in range(row.size):
        row_codes[column] = row[column]
    if use_ranks:
        # In descending order, each rank replaces a value that no later iteration reads.
        for column in range(row.size - 1, -1, -1):
            value, rank = row_codes[column], 1
            for earlier in range(column):
                rank += 1 if row_codes[uint64(earlier)] > value else 0
            row_codes[column] = rank if abs(value) > 0 else math.nan


def encode_values(backend: Backend, values: Array, encoding: str) -> Array:
    """Encode `values` (n_samples, k) for hashing, as a float32 device array of the same shape.

    "values" rounds to single precision. "ranks" then gives 1 plus the number of earlier values in the row
    that exceed each value: a Lehmer code, which determines their order. Zeros, whose ties carry no
    information, and missing values have the rank NaN.
    """
    codes = backend.xp.empty(values.shape, np.float32)
    backend.launch(
        _encode_row, len(values), backend.to_device(values, np.float64), encoding == "ranks", codes
    )
    return codes


@kernel(threads_per_task=1)
def _hash_row(task_index: int, worker_index: int, words: Array, hashes: Array) -> None:
    """Hash one row of `words` (n, k), the bits of float32 values, with one pattern for zero and for NaN."""
    row, total = words[task_index], uint64(0)
    for column in range(row.size):
        word = uint64(row[uint64(column)])
        magnitude = word & uint64(_MAGNITUDE_MASK)
        word = uint64(_NAN_BITS) if magnitude > uint64(_INFINITY_BITS) else word if magnitude else magnitude
        total += mix_bits(word | uint64(column + 1) << uint64(32))
    hashes[task_index] = mix_bits(total) >> uint64(64 - 8 * HASH_BYTES)


def hash_rows(backend: Backend, codes: Array) -> Array:
    """Hash each row of float32 `codes` (n_samples, k) to `HASH_BYTES` bytes, as the model file specifies."""
    hashes = backend.xp.empty(len(codes), np.uint64)
    backend.launch(_hash_row, len(codes), backend.to_device(codes).view(np.uint32), hashes)
    return hashes


@kernel(threads_per_task=1)
def _accumulate_row_bits(
    task_index: int, worker_index: int, values: Array, codes: Array, entropy: Array, bits: Array
) -> None:
    """Write the `accumulate_bits` of one row to `bits` (n, k). `entropy` (3, k) holds an `EntropyModel`."""
    total, previous = float32(0), float32(math.nan)
    for column in range(values.shape[1]):
        value, code = float32(values[task_index, column]), codes[task_index, column]
        if value != previous:
            total += float32(select_bits(code, entropy[0, column], entropy[1, column], entropy[2, column]))
        bits[task_index, column], previous = total, value


def accumulate_bits(backend: Backend, entropy: EntropyModel, values: Array, codes: Array) -> Array:
    """Accumulate the information in `codes` (n_samples, k) along each row. Repeated `values` add none."""
    fields = backend.to_device(np.stack([entropy.modes, entropy.mode_bits, entropy.other_bits]))
    bits = backend.xp.empty(codes.shape, np.float32)
    backend.launch(
        _accumulate_row_bits, len(codes), backend.to_device(values, np.float64), codes, fields, bits
    )
    return bits
