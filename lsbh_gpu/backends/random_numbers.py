"""A counter-based random number generator for kernels.

Each variate is a pure function of (seed, stream, counter), and the stream is the index of the resample.
It is therefore independent of the batch size, thread count, worker count and backend.
"""

import math
from typing import Any

import numpy as np
from numpy import int64, uint64


def derive_seed(rng: Any) -> int:
    """Derive a kernel seed from a source of randomness.

    Parameters
    ----------
    rng : None, int, sequence of int, numpy.random.Generator or numpy.random.RandomState
        None uses entropy from the operating system. The state of a generator is advanced.

    Returns
    -------
    int
        A seed in ``range(2**62)``.
    """
    if isinstance(rng, np.random.RandomState):
        return int(rng.randint(2**62, dtype=np.int64))
    return int(np.random.default_rng(rng).integers(2**62))


def mix_bits(word: Any) -> Any:
    """Apply the SplitMix64 finalizer to a uint64."""
    word = (word ^ (word >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> uint64(27))) * uint64(0x94D049BB133111EB)
    return word ^ (word >> uint64(31))


def draw_bits(seed: int, stream: int, counter: int) -> Any:
    """Draw 64 random bits.

    Parameters
    ----------
    seed : int
        Seed from `derive_seed`.
    stream : int
        Index of the random stream, such as the index of a resample.
    counter : int
        Index of the variate within the stream.

    Returns
    -------
    uint64
        The random bits.
    """
    golden_gamma = uint64(0x9E3779B97F4A7C15)
    stream_state = mix_bits(uint64(seed) + golden_gamma * uint64(stream))
    return mix_bits(stream_state + golden_gamma * uint64(counter))


def draw_index(seed: int, stream: int, counter: int, size: int) -> Any:
    """Draw a uniformly distributed index.

    Parameters
    ----------
    seed, stream, counter : int
        See `draw_bits`.
    size : int
        Number of possible indices; less than 2**31.

    Returns
    -------
    int64
        An index in ``range(size)``.
    """
    return int64(((draw_bits(seed, stream, counter) >> uint64(32)) * uint64(size)) >> uint64(32))


def draw_uniform(seed: int, stream: int, counter: int) -> Any:
    """Draw a standard uniform variate.

    Parameters
    ----------
    seed, stream, counter : int
        See `draw_bits`.

    Returns
    -------
    float64
        A value in the open interval (0, 1).
    """
    return (int64(draw_bits(seed, stream, counter) >> uint64(12)) + 0.5) * 2.0**-52


def draw_normal(seed: int, stream: int, counter: int) -> float:
    """Draw a standard normal variate with the Box-Muller transform.

    Parameters
    ----------
    seed, stream : int
        See `draw_bits`.
    counter : int
        Index of the variate, which consumes the counters ``2 * counter`` and ``2 * counter + 1``.

    Returns
    -------
    float64
        The variate.
    """
    radius = math.sqrt(-2.0 * math.log(draw_uniform(seed, stream, 2 * counter)))
    return radius * math.cos(2.0 * math.pi * draw_uniform(seed, stream, 2 * counter + 1))
