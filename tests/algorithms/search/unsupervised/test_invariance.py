"""Changes of the input or of the execution that must not change the default method's result."""

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from bench import scenarios
from lsbh_gpu import LSBH
from lsbh_gpu.data.feature_matrix import as_feature_matrix
from lsbh_gpu.simulation import simulate
from tests.fitted import make_shifted_groups


@pytest.mark.parametrize("factor", [1e-9, -1.0, 1e9])
def test_fit_is_invariant_to_scale_and_permutation(factor):
    rng, groups = np.random.default_rng(0), np.arange(90) % 3
    X, rows = make_shifted_groups(groups, n_features=300, n_shifted=20, shift=3), rng.permutation(90)
    labels = LSBH().fit_predict(factor * X[rows][:, rng.permutation(300)])
    assert adjusted_rand_score(groups[rows], labels) == 1


@pytest.mark.parametrize("seed", range(4))
def test_fit_numbers_equal_halves_by_minimum_sample_hash(seed):
    rng, groups = np.random.default_rng(seed), np.arange(60) % 2
    X = make_shifted_groups(groups, seed=seed)
    expected = groups != groups[as_feature_matrix(X).summarize_rows().hashes.argmin()]
    for rows in np.arange(60), np.arange(60)[::-1], rng.permutation(60):
        np.testing.assert_array_equal(LSBH().fit_predict(X[rows]), expected[rows])


def test_fit_ignores_few_columns_in_larger_units():
    rng = np.random.default_rng(0)
    X, groups, *_ = scenarios.make_data_with_outliers(
        rng, lambda rng: scenarios.make_planted_groups(rng, 60, 0.5, 1.5)
    )
    model = LSBH().fit(np.c_[X, rng.uniform(20, 80, 60), rng.exponential(1000, 60)])
    assert adjusted_rand_score(groups[2:], model.labels_[2:]) == 1
    assert model.outliers_[:2].all()


def test_fit_is_independent_of_thread_count_and_batch_size(backend, monkeypatch):
    X, y, _ = simulate(300, 10, rng=0)
    models = []
    for thread_count, batch_bytes in (1, 2**16), (3, 2**28):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
        monkeypatch.setattr(type(backend), "get_batch_bytes", lambda _, size=batch_bytes: size)
        models.append(LSBH(backend=backend).fit(X, y))
    pd.testing.assert_frame_equal(models[0].tests_, models[1].tests_, check_exact=True)
    assert str(models[0].rules_) == str(models[1].rules_)


@pytest.mark.parametrize("decimals", [0, 8])
def test_fit_gives_equal_hierarchy_for_any_row_order(decimals):
    rng = np.random.default_rng(0)
    X = (3 * scenarios.make_scattered_groups(rng, 5, 12, size=300).X).round(decimals)
    order = rng.permutation(len(X))
    expected, actual = LSBH().fit(X), LSBH().fit(X[order])
    np.testing.assert_array_equal(actual.get_labels(12), expected.get_labels(12)[order])
    pd.testing.assert_frame_equal(actual.hierarchy_, expected.hierarchy_)


def test_fit_gives_equal_p_values_at_any_significance():
    X = make_shifted_groups(np.arange(120) % 3)
    first, second = (LSBH(significance=level).fit(X).hierarchy_ for level in (0.05, 1e-30))
    columns = ["part", "size", "p_value", "adjusted_p_value"]
    pd.testing.assert_frame_equal(first[columns], second[columns])
    assert first["significant"].sum() == 2 > second["significant"].sum()


def test_fit_gives_equal_labels_for_sparse_and_dense():
    X = scenarios.make_counts(np.random.default_rng(0), -1.5, fold=5, logged=False).X
    expected = LSBH().fit_predict(X)
    assert expected.any()
    np.testing.assert_array_equal(LSBH().fit_predict(sparse.csc_matrix(X)), expected)
