"""Kernel functions for bitsets: sets of positions, stored as the bits of uint64 words.

Indices are cast to uint64 in hot loops, which avoids numba's check for a negative index.
"""

from typing import Any

from numpy import int64, uint64

from lsbh_gpu.backends import Array
from lsbh_gpu.backends.thread_groups import (
    count_set_bits,
    get_tile_rank,
    get_tile_size,
    reduce_tile_sum,
    scan_tile_exclusive_sum,
)


def get_word_index(position: Any) -> Any:
    """Return the index of the word that stores `position`."""
    return uint64(position) >> uint64(6)


def get_bit_mask(position: Any) -> Any:
    """Return a word in which only the bit of `position` is set."""
    return uint64(1) << (uint64(position) & uint64(63))


def clear_lowest_bit(word: Any) -> Any:
    """Return `word` with its lowest set bit cleared."""
    return word & (word - uint64(1))


def get_masked_word(bitset: Array, word_index: int, start: int, stop: int) -> Any:
    """Return ``bitset[word_index]`` masked to the positions [start, stop), which must overlap that word."""
    all_ones = ~uint64(0)
    n_low_bits, n_high_bits = max(start - 64 * word_index, 0), max(64 * word_index + 64 - stop, 0)
    return bitset[uint64(word_index)] & (all_ones << uint64(n_low_bits)) & (all_ones >> uint64(n_high_bits))


def _is_skippable(word: Any, width: Any, rank: int) -> Any:
    """Return 1 if at most `rank` of the lowest `width` bits of `word` are set, else 0."""
    return int64(count_set_bits(word & (get_bit_mask(width) - uint64(1))) <= rank)


def _select_bit_in_word(word: Any, rank: int) -> Any:
    """Return the position of the set bit with `rank` set bits below it, by a branchless 4-ary search."""
    position = int64(0)
    for width in (16, 4, 1):
        first, second, third = position + width, position + 2 * width, position + 3 * width
        position += width * (
            _is_skippable(word, first, rank)
            + _is_skippable(word, second, rank)
            + _is_skippable(word, third, rank)
        )
    return position


def _count_word_bits(bitset: Array, word_index: int) -> Any:
    """Count the set bits of one word. Only in a tile of several threads can `word_index` be out of range."""
    is_in_range = get_tile_size() == 1 or 0 <= word_index < bitset.size
    return count_set_bits(bitset[uint64(word_index)]) if is_in_range else 0


def select_set_bit(bitset: Array, bound_position: int, side: int, rank: int) -> Any:
    """Return the position of the set bit with `rank` set bits between it and a bound of the set.

    `bound_position` is the lower bound if `side` is 0, and the exclusive upper bound if `side` is 1. This is
    a collective operation of a tile, whose threads count consecutive words.
    """
    step = 1 - 2 * side
    word_index = ((bound_position - side) >> 6) + step * get_tile_rank()
    while True:
        bit_count = _count_word_bits(bitset, word_index)
        tile_bit_count = reduce_tile_sum(bit_count)
        if tile_bit_count > rank:
            break
        rank -= tile_bit_count
        word_index += step * get_tile_size()
    rank -= scan_tile_exclusive_sum(bit_count)
    position = 0
    if get_tile_size() == 1 or 0 <= rank < bit_count:
        position = 64 * word_index + _select_bit_in_word(
            bitset[uint64(word_index)], bit_count - 1 - rank if side else rank
        )
    return reduce_tile_sum(position)
