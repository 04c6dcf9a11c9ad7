import numpy as np
import pytest

from lsbh_gpu.backends import to_host
from lsbh_gpu.backends.uniform_stream import UniformStream


@pytest.mark.parametrize("seed", [0, 1, 2**70])
@pytest.mark.parametrize("counts", [[1], [256, 257], [3, 0, 100_000, 255]])
def test_draw_variates_matches_numpy_generator(backend, seed, counts):
    stream = UniformStream(backend, np.random.default_rng(seed), sum(counts))
    variates = np.concatenate([to_host(stream.draw_variates(count)) for count in counts])
    np.testing.assert_array_equal(variates, np.random.default_rng(seed).random(sum(counts)))


def test_uniform_stream_advances_generator_and_keeps_buffered_value(backend):
    rng, reference_rng = np.random.default_rng(0), np.random.default_rng(0)
    # A 32-bit draw buffers the other half of its 64-bit word.
    for generator in rng, reference_rng:
        generator.integers(10, dtype=np.uint32)
    stream, expected = UniformStream(backend, rng, 1000), reference_rng.random(1000)
    assert rng.bit_generator.state == reference_rng.bit_generator.state
    np.testing.assert_array_equal(to_host(stream.draw_variates(1000)), expected)
