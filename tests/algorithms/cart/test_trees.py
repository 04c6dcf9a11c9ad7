import numpy as np
import pytest
from scipy import sparse

from lsbh_gpu.algorithms.cart import fit_class_tree, fit_deviance_tree, fit_regression_tree
from lsbh_gpu.algorithms.cart.trees import select_deviance_tree_size
from lsbh_gpu.data.feature_matrix import FeatureMatrix, as_feature_matrix
from lsbh_gpu.simulation import simulate


def predict_regions(tree, X):
    return tree.assign_regions(as_feature_matrix(X))


def make_planted_classes(n_samples, n_features, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    codes = np.arange(n_samples) % n_classes
    X = rng.standard_normal((n_samples, n_features))
    X[np.arange(n_samples), n_features - 1 - codes] += 12
    return X, codes


def test_fit_class_tree_predicts_new_simulated_samples(backend):
    (X, y, _), (X_test, y_test, _) = simulate(rng=0), simulate(rng=1)
    tree = fit_class_tree(FeatureMatrix(backend, X), (y == "G2").astype(int), seed=0)
    assert np.mean(predict_regions(tree, X_test) != (y_test == "G2")) < 0.04


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1.0), (0.0, 1e-60), (1.0, 1e-13), (0.0, 1e28)])
def test_fit_class_tree_separates_values_beyond_float32_precision(backend, offset, scale):
    X, codes = make_planted_classes(60, 200, 3)
    X = offset + scale * X
    np.testing.assert_array_equal(
        predict_regions(fit_class_tree(FeatureMatrix(backend, X), codes, seed=0), X), codes
    )


def test_fit_class_tree_separates_adjacent_floats(backend):
    codes = np.arange(20) % 2
    for lower in 1.0, np.nextafter(1.0, 2):
        X = np.where(codes, np.nextafter(lower, 2), lower)[:, None]
        np.testing.assert_array_equal(
            predict_regions(fit_class_tree(FeatureMatrix(backend, X), codes, seed=0), X), codes
        )


@pytest.mark.parametrize("seed", range(4))
def test_fit_class_tree_selects_max_margin_split_in_any_column_order(backend, seed):
    rng = np.random.default_rng(seed)
    codes = np.arange(22) % 2
    X = rng.standard_normal((22, 300))
    X[:, :20] += 8 * codes[:, None]
    X[:, 7] -= 60 * codes
    order = rng.permutation(300)
    tree = fit_class_tree(FeatureMatrix(backend, X[:, order]), codes, seed=0)
    assert order[tree.features].tolist() == [7]
    np.testing.assert_array_equal(predict_regions(tree, X[:, order]), codes)


def test_fit_class_tree_matches_dense_on_sparse_input_with_nans(backend):
    X, codes = make_planted_classes(200, 80, 4)
    X[np.abs(X) < 1] = 0
    X[np.random.default_rng(1).random(X.shape) < 0.03] = np.nan
    tree = fit_class_tree(FeatureMatrix(backend, X), codes, seed=0)
    sparse_tree = fit_class_tree(FeatureMatrix(backend, sparse.csr_array(X)), codes, seed=0)
    np.testing.assert_array_equal(tree.feature, sparse_tree.feature)
    np.testing.assert_array_equal(tree.threshold, sparse_tree.threshold)
    assert np.mean(predict_regions(tree, X) == codes) > 0.95


def test_fit_class_tree_separates_classes_by_missingness(backend):
    codes = np.arange(40) % 2
    X = np.where(codes, np.nan, np.arange(40.0))[:, None]
    tree = fit_class_tree(FeatureMatrix(backend, X), codes, seed=0)
    np.testing.assert_array_equal(predict_regions(tree, X), codes)
    assert np.isfinite(tree.threshold).all()


def test_fit_class_tree_retains_marker_and_rows_of_rare_class(backend):
    rng = np.random.default_rng(0)
    codes = np.r_[np.arange(9970) % 2, np.full(30, 2)]
    X = rng.standard_normal((10_000, 100))
    X[:, :60] += 9 * (codes == 1)[:, None]
    X[codes == 2, 99] += 10
    assert (
        np.mean(predict_regions(fit_class_tree(FeatureMatrix(backend, X), codes, seed=0), X)[codes == 2] == 2)
        > 0.9
    )


def test_fit_class_tree_handles_many_classes(backend):
    codes = np.arange(2000) % 200
    X = np.column_stack([codes // 20, codes % 20]) + 0.05 * np.random.default_rng(0).normal(size=(2000, 2))
    assert (
        np.mean(predict_regions(fit_class_tree(FeatureMatrix(backend, X), codes, seed=0), X) == codes) > 0.97
    )


@pytest.mark.parametrize("fit_tree", [fit_class_tree, fit_deviance_tree])
@pytest.mark.parametrize("codes", [[0], [0, 0, 0], [0, 1], [0, 1, 2, 3], [0] * 11 + [1]])
def test_fit_tree_returns_one_region_for_small_classes_and_constant_columns(backend, fit_tree, codes):
    codes = np.array(codes)
    X = np.ones((len(codes), 3))
    assert predict_regions(fit_tree(FeatureMatrix(backend, X), codes, seed=0), X).tolist() == [0] * len(codes)


def test_select_deviance_tree_size_follows_published_rule():
    leaf_counts = np.arange(1, 12)
    assert select_deviance_tree_size(leaf_counts, np.array([30.0, 11, 9, 8, 8, 8, 8, 9, 9, 10, 12])) == 4
    assert select_deviance_tree_size(leaf_counts, leaf_counts * 1.0) == 3
    assert select_deviance_tree_size(np.array([1, 2]), np.array([30.0, 1.0])) == 2


def test_fit_deviance_tree_has_three_to_five_leaves_on_simulation(backend):
    X, y, _ = simulate(rng=0)
    tree = fit_deviance_tree(FeatureMatrix(backend, X), (y == "G2").astype(int), seed=0)
    assert np.unique(predict_regions(tree, X)).tolist() in ([0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 3, 4])
    assert tree.features.max() <= 2


def test_fit_regression_tree_splits_step_function_but_not_noise(backend):
    rng = np.random.default_rng(0)
    X, noise = rng.standard_normal((400, 300)), rng.standard_normal(400)
    assert (
        fit_regression_tree(
            FeatureMatrix(backend, X), noise, max_leaves=8, min_leaf_size=20, seed=0
        ).features.size
        == 0
    )
    tree = fit_regression_tree(
        FeatureMatrix(backend, X), noise + 4 * (X[:, 250] > 0.5), max_leaves=8, min_leaf_size=20, seed=0
    )
    assert tree.feature[0] == 250
    assert tree.threshold[0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1.0), (0.0, 1e-12), (0.0, 1e100)])
def test_fit_regression_tree_is_invariant_to_response_units(backend, offset, scale):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 4))
    response = 3.0 * (X[:, 1] > 0) + 2.0 * (X[:, 3] > 0) + 0.3 * rng.standard_normal(300)
    expected, tree = (
        fit_regression_tree(FeatureMatrix(backend, X), y, max_leaves=8, min_leaf_size=10, seed=0)
        for y in (response, offset + scale * response)
    )
    assert {1, 3} <= set(tree.features)
    np.testing.assert_array_equal(tree.threshold, expected.threshold)


@pytest.mark.parametrize("response", [[1.5], [1.5, 2.5], [3.0] * 50])
def test_fit_regression_tree_returns_one_leaf_for_few_rows_or_constant_response(backend, response):
    X = FeatureMatrix(backend, np.arange(len(response), dtype=float)[:, None])
    tree = fit_regression_tree(X, np.array(response), max_leaves=8, min_leaf_size=5, seed=0)
    assert tree.region.tolist() == [0]
