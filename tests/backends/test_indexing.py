from types import SimpleNamespace

import numpy as np
import pytest

from lsbh_gpu.backends.indexing import compute_sorted_quantile, find_largest_indices, find_true_indices

# Any namespace other than NumPy itself selects the code for a device.
parametrize_namespaces = pytest.mark.parametrize(
    "xp", [np, SimpleNamespace(**vars(np))], ids=["host", "device"]
)


@parametrize_namespaces
@pytest.mark.parametrize("size", [0, 1, 50])
@pytest.mark.parametrize("true_fraction", [0, 0.3, 1])
def test_find_true_indices_matches_flatnonzero(xp, size, true_fraction):
    mask = np.random.default_rng(0).random(size) < true_fraction
    np.testing.assert_array_equal(find_true_indices(xp, mask, mask.sum()), np.flatnonzero(mask), strict=True)


@parametrize_namespaces
def test_find_largest_indices_matches_stable_sort(xp):
    values = np.r_[np.random.default_rng(0).integers(5, size=27), -np.inf, np.inf, -np.inf]
    for count in range(1, 33):
        expected = np.sort(np.argsort(-values, kind="stable")[:count])
        np.testing.assert_array_equal(find_largest_indices(xp, values, count), expected)


@pytest.mark.parametrize("shape", [(1,), (2,), (11,), (20, 3)])
@pytest.mark.parametrize("level", [0, 0.1, 0.5, 0.99, 1])
def test_compute_sorted_quantile_matches_numpy(shape, level):
    values = np.random.default_rng(0).standard_normal(shape)
    actual = compute_sorted_quantile(np.sort(values, axis=0), level)
    np.testing.assert_allclose(actual, np.quantile(values, level, axis=0), rtol=1e-12)
