import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from bench.screening import build_clustering_table
from lsbh_gpu import HigherCriticism, ScreenedKMeans, critical_bandwidth
from lsbh_gpu.algorithms.screening import STATISTICS
from tests.cohorts import make_planted_groups


@pytest.mark.filterwarnings("ignore:No feature")
@parametrize_with_checks([*map(HigherCriticism, STATISTICS), ScreenedKMeans(2)])
def test_screening_estimators_pass_scikit_learn_checks(estimator, check):
    check(estimator)


def test_higher_criticism_scores_match_definitions():
    X = np.random.default_rng(0).gamma(5, size=(50, 20))
    spread, bandwidth, ks = (HigherCriticism(statistic).fit(X) for statistic in STATISTICS)
    deviations = X.std(axis=0, ddof=1)
    np.testing.assert_allclose(spread.scores_, 1.06 * deviations * 50**-0.2)
    np.testing.assert_allclose(spread.pvalues_, stats.norm.sf(stats.zscore(deviations, ddof=1)))
    trimmed_bandwidths = [critical_bandwidth(X, trim=trim) / deviations for trim in (0.05, 0.15)]
    assert np.isclose(bandwidth.scores_, trimmed_bandwidths, rtol=0.005).any(axis=0).all()
    distances = [stats.kstest(column, "norm").statistic for column in stats.zscore(X, ddof=1).T]
    np.testing.assert_allclose(ks.scores_, np.sqrt(50) * np.array(distances))


@pytest.mark.parametrize(
    ("statistic", "noise"),
    [
        *((statistic, stats.norm) for statistic in STATISTICS),
        ("spread", stats.t(3)),
        ("spread", stats.lognorm(1)),
        ("critical_bandwidth", stats.t(5)),
        ("critical_bandwidth", stats.lognorm(1)),
        ("critical_bandwidth", stats.uniform),
        ("critical_bandwidth", stats.poisson(2)),
    ],
)
@pytest.mark.slow
def test_higher_criticism_selects_nothing_in_noise(statistic, noise):
    tables = noise.rvs(size=(20, 40, 400), random_state=3)
    assert sum(HigherCriticism(statistic).fit(X).get_support().any() for X in tables) <= 2


@pytest.mark.parametrize("statistic", STATISTICS)
def test_higher_criticism_always_selects_at_significance_one(statistic):
    assert (
        HigherCriticism(statistic, significance=1)
        .fit(make_planted_groups(4, n_planted=0)[0])
        .get_support()
        .any()
    )


@pytest.mark.parametrize("statistic", ["critical_bandwidth", "ks"])
def test_higher_criticism_selects_bimodal_features_among_unequal_variances(statistic):
    X = make_planted_groups(5, p=3000, n_planted=30, separation=5)[0] * np.random.default_rng(5).lognormal(
        size=3000
    )
    support = HigherCriticism(statistic).fit(X).get_support()
    assert support[:30].sum() >= 27
    assert support[30:].sum() <= 10


def test_higher_criticism_selects_bimodal_features_among_skewed_features():
    X = make_planted_groups(5, p=2000, n_planted=20, separation=5)[0]
    X[:, 20:] = np.exp(X[:, 20:])
    support = HigherCriticism("critical_bandwidth").fit(X).get_support()
    assert support[:20].sum() >= 18
    assert support[20:].sum() <= 5


def test_higher_criticism_warns_of_standardized_data():
    with pytest.warns(UserWarning, match="standardized"):
        selector = HigherCriticism().fit(stats.zscore(make_planted_groups(6)[0]).round(3))
    assert not selector.get_support().any()


@pytest.mark.parametrize("statistic", STATISTICS)
def test_higher_criticism_is_independent_of_array_type(backend, statistic):
    X = make_planted_groups(7, p=200, n_planted=4)[0]
    X[:5, 1], X[:, 50], X[:, 51], X[:90, 52] = np.nan, 7, np.nan, 0
    frame = pd.DataFrame(X).add_prefix("gene")
    expected = HigherCriticism(statistic).fit(frame)
    assert set(frame.columns[:4]) <= set(expected.get_feature_names_out())
    assert expected.pvalues_[[50, 51]].tolist() == [1, 1]
    assert expected.pvalues_.min() > 0
    for matrix in sparse.csc_matrix(X), backend.to_device(X):
        selector = HigherCriticism(statistic).fit(matrix)
        np.testing.assert_allclose(selector.pvalues_, expected.pvalues_, rtol=1e-11)
        np.testing.assert_array_equal(selector.support_, expected.support_)
        assert selector.transform(matrix).shape == (100, expected.get_support().sum())


def test_higher_criticism_densifies_sparse_matrix_in_batches(backend, monkeypatch):
    X = sparse.random_array((2000, 5000), density=0.01, rng=0, format="csr")
    HigherCriticism().fit(X[:, :50])
    monkeypatch.setattr(type(backend), "get_batch_bytes", lambda self: 2**24)
    tracemalloc.start()
    HigherCriticism(backend=backend).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000 * 5000 / 4


@pytest.mark.parametrize("statistic", STATISTICS)
def test_screened_kmeans_recovers_clusters_and_count(statistic):
    X, groups = make_planted_groups(8, n=120)
    X[::7, 3] = np.nan
    model = ScreenedKMeans(statistic=statistic).fit(X)
    assert model.n_clusters_ == 2
    assert adjusted_rand_score(groups, model.labels_) == 1


def test_screened_kmeans_finds_clusters_among_high_variance_noise():
    X, groups = make_planted_groups(9, n=200, p=3000)
    X[:, 10:] *= 30
    assert adjusted_rand_score(groups, ScreenedKMeans(statistic="critical_bandwidth").fit_predict(X)) == 1


@pytest.mark.parametrize("statistic", STATISTICS)
def test_screened_kmeans_finds_one_cluster_in_noise(statistic):
    rng = np.random.default_rng(10)
    tables = rng.normal(size=(8, 40, 500))
    tables[4:, :, :30] += rng.normal(size=(4, 40, 1))
    model = ScreenedKMeans(statistic=statistic, significance=1)
    assert sum(model.fit(X).n_clusters_ > 1 for X in tables) <= 1


def test_screened_kmeans_numbers_clusters_by_size():
    X = np.repeat([[0.0, 0], [5, 10], [9, 70]], [3, 9, 6], axis=0)
    assert ScreenedKMeans(3).fit_predict(X).tolist() == [2] * 3 + [0] * 9 + [1] * 6


@pytest.mark.slow
def test_screened_kmeans_outperforms_if_pca_on_real_data(real_data):
    errors = build_clustering_table(real_data, n_seeds=1).set_index("method")["mean"]
    assert errors["spread"] < errors["IF-PCA"]
