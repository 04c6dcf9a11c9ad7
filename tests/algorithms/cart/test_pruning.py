import numpy as np
import pytest
from scipy import stats
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from lsbh_gpu.algorithms.cart.pruning import (
    CLASSIFICATION_ERROR,
    COMPLEXITY_PENALTIES,
    DEVIANCE,
    SQUARED_ERROR,
    compute_pruning_path,
)
from tests.algorithms.cart.helpers import grow_fold_trees


def test_compute_pruning_path_matches_scikit_learn(backend):
    rng = np.random.default_rng(0)
    X = stats.rankdata(rng.standard_normal((300, 3)), axis=0)
    y = np.sin(X[:, 0] / 40) + X[:, 1] / 100 + 0.3 * rng.standard_normal(300)
    trees, train_masks = grow_fold_trees(backend, X, y, max_leaves=12, min_leaf_size=15)
    path = compute_pruning_path(trees, y, SQUARED_ERROR)
    for index in range(0, len(COMPLEXITY_PENALTIES), 10):
        leaf_counts, validation_loss = [], 0.0
        for mask in train_masks:
            penalty = COMPLEXITY_PENALTIES[index] * y[mask].var()
            reference = DecisionTreeRegressor(max_leaf_nodes=12, min_samples_leaf=15, ccp_alpha=penalty)
            leaf_counts.append(reference.fit(X[mask], y[mask]).get_n_leaves())
            validation_loss += np.square(reference.predict(X) - y)[~mask].sum()
        assert path.leaf_counts[index] == leaf_counts[0]
        assert path.validation_loss[index] == pytest.approx(validation_loss)


@pytest.mark.parametrize("loss", [CLASSIFICATION_ERROR, DEVIANCE])
def test_compute_pruning_path_matches_held_out_class_loss_of_unpruned_trees(backend, loss):
    rng = np.random.default_rng(0)
    X = stats.rankdata(rng.standard_normal((300, 3)), axis=0)
    codes = np.digitize(X[:, 0] + X[:, 1] + 40 * rng.standard_normal(300), [250, 350])
    trees, train_masks = grow_fold_trees(backend, X, codes, max_leaves=8, min_leaf_size=5)
    expected = 0.0
    for mask in train_masks[1:]:
        reference = DecisionTreeClassifier(
            criterion="entropy", max_leaf_nodes=8, min_samples_leaf=5, random_state=0
        ).fit(X[mask], codes[mask])
        probabilities = reference.predict_proba(X)[np.arange(300), codes]
        errors = (reference.predict(X) != codes) + 0.1 * (1 - probabilities)
        expected += (-2 * np.log(np.maximum(probabilities, 1e-3)) if loss == DEVIANCE else errors)[
            ~mask
        ].sum()
    assert compute_pruning_path(trees, codes, loss).validation_loss[-1] == pytest.approx(expected)
