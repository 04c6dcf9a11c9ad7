"""The uniform variates of a NumPy generator, computed on the device in place of being transferred."""

from typing import Any

import numpy as np
from numpy import int64, uint64

from lsbh_gpu.backends.base import Array, Backend
from lsbh_gpu.backends.kernel import kernel

# The multiplier of PCG64's 128-bit linear congruential generator (O'Neill 2014), as NumPy defines it.
_MULTIPLIER_HIGH, _MULTIPLIER_LOW = 0x2360ED051FC65DA4, 0x4385DF649FCCF645
# A task first jumps to its position, which costs about as much as this many variates.
_VARIATES_PER_TASK = 256


def _multiply_add(factor: Any, other: Any, addend: Any) -> Any:
    """Return ``factor * other + addend`` modulo 2**128. Each number is a (high, low) pair of uint64."""
    half, mask = uint64(32), uint64(0xFFFFFFFF)
    first, second = factor[1], other[1]
    middle = (first >> half) * (second & mask) + (((first & mask) * (second & mask)) >> half)
    carry = ((first & mask) * (second >> half) + (middle & mask)) >> half
    high = (first >> half) * (second >> half) + (middle >> half) + carry
    low = first * second + addend[1]
    return high + factor[0] * second + first * other[0] + addend[0] + uint64(low < addend[1]), low


@kernel(threads_per_task=1)
def _draw_variates(task_index: int, worker_index: int, words: Array, offset: int, variates: Array) -> None:
    """Fill one run of `variates`, which start `offset` steps after the generator state `words` (4,)."""
    state, increment = (words[0], words[1]), (words[2], words[3])
    multiplier, zero = (uint64(_MULTIPLIER_HIGH), uint64(_MULTIPLIER_LOW)), (uint64(0), uint64(0))
    start = task_index * _VARIATES_PER_TASK
    # Jump ahead by squaring the affine map of one step (Brown 1994).
    remaining, jump_multiplier, jump_increment = offset + start, multiplier, increment
    while remaining:
        if remaining & 1:
            state = _multiply_add(state, jump_multiplier, jump_increment)
        jump_increment = _multiply_add(jump_increment, jump_multiplier, jump_increment)
        jump_multiplier = _multiply_add(jump_multiplier, jump_multiplier, zero)
        remaining >>= 1
    for index in range(start, min(start + _VARIATES_PER_TASK, variates.size)):
        state = _multiply_add(state, multiplier, increment)
        word, rotation = state[0] ^ state[1], state[0] >> uint64(58)
        word = (word >> rotation) | (word << ((uint64(64) - rotation) & uint64(63)))
        variates[index] = int64(word >> uint64(11)) * 2.0**-53


class UniformStream:
    """The next `size` values of ``rng.random``, to be drawn on a backend in any number of parts.

    Parameters
    ----------
    backend : Backend
    rng : numpy.random.Generator
        From `numpy.random.default_rng`. It is advanced past these values at once.
    size : int
    """

    def __init__(self, backend: Backend, rng: np.random.Generator, size: int) -> None:
        generator: Any = rng.bit_generator
        state = generator.state
        words = [word for name in ("state", "inc") for word in divmod(state["state"][name], 2**64)]
        self._backend, self._words, self._offset = backend, backend.to_device(np.array(words, np.uint64)), 0
        # Unlike `random`, `advance` would discard a buffered 32-bit value.
        generator.state = state | {"state": generator.advance(size).state["state"]}

    def draw_variates(self, count: int) -> Array:
        """Return the next `count` variates, from 0 to 1, as a device array."""
        variates = self._backend.xp.empty(count)
        self._backend.launch(
            _draw_variates, -(-count // _VARIATES_PER_TASK), self._words, self._offset, variates
        )
        self._offset += count
        return variates
