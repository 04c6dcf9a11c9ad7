import numpy as np
import pytest
import sklearn
from scipy import stats
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.fixes import parse_version

from lsbh_gpu.algorithms.cart import layout
from lsbh_gpu.backends import to_host
from tests.algorithms.cart.helpers import grow_fold_trees

requires_recent_reference = pytest.mark.skipif(
    parse_version(sklearn.__version__) < parse_version("1.9"),
    reason="with missing values, scikit-learn 1.6 grows nodes that no training row reaches",
)
MISSING_FRACTIONS = [0.0, pytest.param(0.2, marks=requires_recent_reference)]


def make_features(rng, n_rows, missing_fraction=0.0):
    """Make continuous, tied and constant columns."""
    X = rng.standard_normal((n_rows, 7))
    X[:, 1], X[:, 4], X[:, 5] = np.round(2 * X[:, 1]), X[:, 4] > 1, 3.0
    X[:, :3][rng.random((n_rows, 3)) < missing_fraction] = np.nan
    return X


def compute_ranks(X):
    return stats.rankdata(X, axis=0, nan_policy="omit")


def assert_matches_reference(trees, index, reference, ranks, train_mask, *, compare_features):
    """Assert that each node has the training rows of the `reference` node, and optionally the same split."""
    nodes, sorted_rows = to_host(trees.nodes[index]), to_host(trees.sorted_rows[index])
    expected, membership = reference.tree_, reference.decision_path(ranks).toarray().T > 0
    nodes = nodes[nodes[:, layout.TRAIN_STOP] > 0]
    train_rows = [sorted(sorted_rows[0, slice(*r[[layout.TRAIN_START, layout.TRAIN_STOP]])]) for r in nodes]
    expected_rows = [np.flatnonzero(mask & train_mask).tolist() for mask in membership]
    assert sorted(train_rows) == sorted(expected_rows)
    if compare_features:
        is_split = expected.children_left >= 0
        np.testing.assert_array_equal(nodes[:, layout.LEFT_CHILD], expected.children_left)
        np.testing.assert_array_equal(nodes[is_split, layout.FEATURE], expected.feature[is_split])
        for record, mask in zip(nodes, membership, strict=True):
            held_out_rows = sorted_rows[-1, record[layout.HELD_OUT_START] : record[layout.HELD_OUT_STOP]]
            assert sorted(held_out_rows) == np.flatnonzero(mask & ~train_mask).tolist()


@pytest.mark.parametrize("missing_fraction", MISSING_FRACTIONS)
@pytest.mark.parametrize(("n_classes", "max_leaves", "min_leaf_size"), [(2, 52, 1), (2, 200, 1), (5, 20, 5)])
def test_grow_trees_matches_scikit_learn_entropy_including_ties(
    backend, n_classes, max_leaves, min_leaf_size, missing_fraction
):
    rng = np.random.default_rng(0)
    X = make_features(rng, 400, missing_fraction)
    codes = (np.nan_to_num(X[:, 0], nan=2) + X[:, 3] + rng.standard_normal(400)).astype(int) % n_classes
    trees, train_masks = grow_fold_trees(
        backend, X, codes, max_leaves=max_leaves, min_leaf_size=min_leaf_size
    )
    ranks = compute_ranks(X)
    for index, mask in enumerate(train_masks):
        reference = DecisionTreeClassifier(
            criterion="entropy", max_leaf_nodes=max_leaves, min_samples_leaf=min_leaf_size, random_state=0
        ).fit(ranks[mask], codes[mask])
        assert_matches_reference(trees, index, reference, ranks, mask, compare_features=True)


@pytest.mark.parametrize("missing_fraction", MISSING_FRACTIONS)
def test_grow_trees_matches_scikit_learn_squared_error(backend, missing_fraction):
    rng = np.random.default_rng(1)
    X = make_features(rng, 500, missing_fraction)
    response = np.nan_to_num(X[:, 0], nan=-3) * X[:, 3] + rng.standard_normal(500)
    trees, train_masks = grow_fold_trees(backend, X, response, max_leaves=25, min_leaf_size=7)
    ranks = compute_ranks(X)
    for index, mask in enumerate(train_masks):
        reference = DecisionTreeRegressor(max_leaf_nodes=25, min_samples_leaf=7, random_state=0)
        reference.fit(ranks[mask], response[mask])
        assert_matches_reference(trees, index, reference, ranks, mask, compare_features=False)


def test_grow_trees_regresses_on_centroids_of_many_classes(backend):
    rng = np.random.default_rng(2)
    codes = rng.integers(40, size=800)
    X = 2 * rng.standard_normal((40, 30))[codes] + rng.standard_normal((800, 30))
    trees, train_masks = grow_fold_trees(backend, X, codes, max_leaves=30, min_leaf_size=5)
    ranks = compute_ranks(X)
    for index, mask in enumerate(train_masks):
        centroids = np.array([ranks[mask & (codes == code)].mean(axis=0) for code in range(40)])
        targets = centroids @ np.linalg.svd(centroids - centroids.mean(axis=0))[2][:24].T
        reference = DecisionTreeRegressor(max_leaf_nodes=30, min_samples_leaf=5, random_state=0)
        reference.fit(ranks[mask], targets[codes[mask]])
        assert_matches_reference(trees, index, reference, ranks, mask, compare_features=False)
