"""Data generators and assertions for the sparse PCA tests."""

import numpy as np
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lsbh_gpu.backends import to_host

SHAPES = [(25, 300), (200, 30)]
SEEDS = st.integers(0, 10_000)


def make_factor_data(seed, n_samples, n_features):
    """Make centered Gaussian noise plus three factors that load on eight features each."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    for j, factor_std in enumerate([6, 4, 2.5]):
        X[:, 8 * j : 8 * j + 8] += factor_std * rng.normal(size=(n_samples, 1)) * rng.uniform(0.5, 1, 8)
    return X - X.mean(axis=0)


def assert_axes_close(actual, expected, atol):
    """Assert that the rows of `actual` equal those of `expected` up to sign."""
    actual = to_host(actual)
    assert_allclose(actual, expected * np.sign((actual * expected).sum(axis=1, keepdims=True)), atol=atol)


def make_mixed_batch():
    """Make wide, tall, low-rank, zero and extremely scaled blocks, with component and nonzero counts."""
    cases = [
        (make_factor_data(0, 30, 700), 8, 20),
        (make_factor_data(1, 200, 30), 3, 30),
        (make_factor_data(2, 31, 700) * 1e40, 8, 5),
        (make_factor_data(3, 40, 40) * 1e-40, 1, 1),
        (make_factor_data(4, 4, 50), 6, 10),
        (make_factor_data(5, 50, 30)[:, :2], 2, 1),
        (make_factor_data(6, 60, 30) * np.r_[1e3, np.ones(29)], 4, 6),
        (np.zeros((5, 9)), 2, 3),
    ]
    return tuple(map(list, zip(*cases, strict=True)))
