"""CART on the fake GPU. The generic kernel tests replay only the first step of growth."""

import numpy as np
import pytest

from lsbh_gpu.algorithms.cart import fit_class_tree, fit_deviance_tree, fit_regression_tree
from lsbh_gpu.backends import get_backend
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from tests.cuda.metering import measure_usage


@pytest.mark.parametrize("reverse_order", [False, True])
def test_fit_tree_on_emulated_warps_matches_cpu(fake_gpu, reverse_order):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((330, 2)).round(1)
    response = X.sum(axis=1) + 0.3 * rng.standard_normal(330)
    X[rng.random(330) < 0.1, 0] = np.nan
    fake_gpu.reverse_order = reverse_order
    for fit_tree in (
        lambda matrix: fit_deviance_tree(matrix, (response > 0).astype(int), seed=0),
        lambda matrix: fit_regression_tree(matrix, response, max_leaves=4, min_leaf_size=5, seed=0),
    ):
        expected, tree = (fit_tree(FeatureMatrix(get_backend(name), X)) for name in ("numpy", "cuda"))
        assert len(expected.feature) > 3
        np.testing.assert_equal(vars(tree), vars(expected))


@pytest.mark.parametrize(("n_classes", "max_synchronizations"), [(2, 3), (20, 3), (60, 4)])
def test_fit_class_tree_synchronizes_independently_of_tree_size(
    cuda_backend, n_classes, max_synchronizations
):
    rng = np.random.default_rng(0)
    codes = np.arange(600) % n_classes
    X = rng.standard_normal((600, 50)) + 2 * rng.standard_normal((n_classes, 50))[codes]
    expected = fit_class_tree(FeatureMatrix(get_backend("numpy"), X), codes, seed=0)
    matrix = FeatureMatrix(cuda_backend, X)
    with measure_usage() as meter:
        tree = fit_class_tree(matrix, codes, seed=0)
    np.testing.assert_equal(vars(tree), vars(expected))
    assert meter.sum_usage()["synchronizations"] <= max_synchronizations
