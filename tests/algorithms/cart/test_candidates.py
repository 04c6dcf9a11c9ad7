import numpy as np
import pytest
from scipy import sparse

from lsbh_gpu.algorithms.cart.candidates import (
    sample_stratified_rows,
    select_features_by_anova,
    select_fold_features,
)
from lsbh_gpu.data.feature_matrix import FeatureMatrix


def reference_selection(X, strata, max_features):
    X = np.ma.masked_invalid(X)
    groups = [X[strata == stratum] for stratum in range(strata.max() + 1)]
    sums_of_squares = [group.count(axis=0) * (group.mean(axis=0) - X.mean(axis=0)) ** 2 for group in groups]
    ratios = np.array([(values / X.var(axis=0)).filled(0) for values in sums_of_squares])
    ratios[:, (X.min(axis=0) == X.max(axis=0)).filled(True)] = 0
    markers = set(np.argsort(-ratios, axis=1)[:, : max_features // (2 * len(groups))].ravel())
    order = np.argsort(-ratios.sum(axis=0)).tolist()
    others = [column for column in order if column not in markers][: max_features - len(markers)]
    return [column for column in order if column in markers or column in others]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n_strata", "batch_bytes", "n_passes"), [(3, 2**30, 1), (3, 1, 2), (20, 10**5, 2)])
def test_select_fold_features_matches_reference_in_at_most_two_passes(
    backend, monkeypatch, convert, n_strata, batch_bytes, n_passes
):
    rng = np.random.default_rng(0)
    X = np.maximum(rng.standard_normal((200, 300)), 0)
    X[rng.random(X.shape) < 0.1] = np.nan
    X[:, 5], X[:, 6] = 0.1, np.nan
    rows, strata = rng.permutation(200)[:180], rng.permutation(180) % n_strata
    matrix, row_counts = FeatureMatrix(backend, convert(X)), []

    def count_rows(groups):
        row_counts.extend(map(len, groups))
        return FeatureMatrix.compute_moments(matrix, groups)

    monkeypatch.setattr(backend, "get_batch_bytes", lambda: batch_bytes)
    monkeypatch.setattr(matrix, "compute_moments", count_rows)
    selections = select_fold_features(matrix, rows, strata, max_features=24, n_folds=5)
    assert sum(row_counts) == n_passes * len(rows)
    for fold, selection in enumerate(selections, start=-1):
        mask = np.arange(180) % 5 != fold
        assert selection.tolist() == reference_selection(X[rows[mask]], strata[mask], 24)


def test_select_features_by_anova_breaks_ties_by_column_despite_rounding(backend):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((90, 1)) * rng.uniform(0.1, 10, 200) + rng.standard_normal(200)
    selection = select_features_by_anova(FeatureMatrix(backend, X), np.arange(90) % 3, max_features=12)
    assert selection.tolist() == list(range(12))


def test_sample_stratified_rows_matches_full_sort():
    strata = np.random.default_rng(0).choice([0, 1, 3, 4], 20_000, p=[0.9, 0.099, 0.0009, 0.0001])
    order = np.argsort(np.random.default_rng(1).random(len(strata)))
    quotas = np.ceil(np.maximum(np.bincount(strata) * 500 / len(strata), 3)).astype(int)
    expected = np.concatenate([order[strata[order] == s][:quota] for s, quota in enumerate(quotas)])
    rows = sample_stratified_rows(strata, np.random.default_rng(1), max_rows=500)
    np.testing.assert_array_equal(rows, expected)
