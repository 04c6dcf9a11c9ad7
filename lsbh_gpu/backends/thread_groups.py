"""The primitives that a kernel may call besides arithmetic, `math` and other device functions.

Each task runs on a thread group, as in CUDA's cooperative groups: 1 thread on the CPU, and
``threads_per_task`` threads on CUDA. Every thread runs the whole kernel body, and a group-stride loop
divides the work: ``for i in range(get_thread_rank(), n, get_group_size())``.

`sync_group`, the reductions and the scan are collective operations: all threads of the group must reach the
same call, and each call is also a barrier. The function bodies here implement a group of one thread; a
target replaces those that differ.

A group is partitioned into tiles of consecutive threads, for a second level of parallelism. A tile is a warp
if the group is a block, and otherwise one thread. The tile operations are collective over one tile only.
"""

from typing import Any

from numpy import uint64


def get_thread_rank() -> int:
    """Return the index of this thread in its group, in ``range(get_group_size())``."""
    return 0


def get_group_size() -> int:
    """Return the number of threads that run this task."""
    return 1


def reduce_sum(value: Any) -> Any:
    """Sum a value over the group.

    Parameters
    ----------
    value : int64 or float64
        This thread's term.

    Returns
    -------
    int64 or float64
        The sum, which is identical in all threads.
    """
    return value


def reduce_min(value: Any) -> Any:
    """Compute the minimum of a value over the group.

    Parameters
    ----------
    value : int64 or float64
        This thread's value.

    Returns
    -------
    int64 or float64
        The minimum, which is identical in all threads.
    """
    return value


def reduce_max(value: Any) -> Any:
    """Compute the maximum of a value over the group.

    Parameters
    ----------
    value : int64 or float64
        This thread's value.

    Returns
    -------
    int64 or float64
        The maximum, which is identical in all threads.
    """
    return value


def scan_exclusive_sum(value: Any) -> Any:
    """Compute the exclusive prefix sum of a value over the group.

    Parameters
    ----------
    value : int64
        This thread's term.

    Returns
    -------
    int64
        The sum over the threads of lower rank.
    """
    return 0


def sync_group() -> None:
    """Wait for all threads of the group. Required between one thread's write and another's read or write."""


def add_atomic(array: Any, index: Any, value: Any) -> None:
    """Compute ``array[index] += value`` atomically with respect to the threads of this group.

    Parameters
    ----------
    array : Array of shape (n,)
        Accumulators that no other task accesses. With an integer dtype, the sum is independent of the order.
    index : int
        Index of the accumulator.
    value : int or float
        The increment.
    """
    array[index] += value


def flip_bit_atomic(bitset: Any, position: int) -> None:
    """Invert one bit of a bitset atomically with respect to the threads of this group.

    Parameters
    ----------
    bitset : Array of uint64, shape (n_words,)
        Words that no other task accesses.
    position : int
        Index of the bit, in ``range(64 * n_words)``.
    """
    bitset[uint64(position) >> uint64(6)] ^= uint64(1) << (uint64(position) & uint64(63))


def get_tile_size() -> int:
    """Return the number of threads in a tile, which divides ``get_group_size()``."""
    return 1


def get_tile_rank() -> int:
    """Return the index of this thread in its tile, in ``range(get_tile_size())``."""
    return 0


def reduce_tile_sum(value: Any) -> Any:
    """Sum an int64 or float64 `value` over the tile. The result is identical in all of its threads."""
    return value


def scan_tile_exclusive_sum(value: Any) -> Any:
    """Sum an int64 `value` over the threads of lower rank in the tile."""
    return 0


def count_set_bits(word: Any) -> int:
    """Compute the population count of a word.

    Parameters
    ----------
    word : uint64
        Any bit pattern.

    Returns
    -------
    int64
        The number of set bits.
    """
    return int(word).bit_count()


def count_trailing_zeros(word: Any) -> int:
    """Count the trailing zero bits of a word.

    Parameters
    ----------
    word : uint64
        A nonzero bit pattern.

    Returns
    -------
    int64
        The index of the least significant set bit.
    """
    return (int(word) & -int(word)).bit_length() - 1
