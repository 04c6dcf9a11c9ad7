import numpy as np
import pytest
from scipy import sparse

from lsbh_gpu.algorithms.training_summary.feature_statistics import compute_feature_statistics


def test_compute_feature_statistics_prevents_recovering_outlier_from_exact_mean():
    X = np.random.default_rng(0).normal(size=(41, 200))
    statistics = compute_feature_statistics(X[:40], np.arange(200), np.zeros(40, int), np.arange(40))
    np.testing.assert_allclose(statistics.min_group_mean, X[:40].mean(axis=0), atol=0.2)
    np.testing.assert_allclose(statistics.feature_std, X[:40].std(axis=0), rtol=0.025)
    assert np.std(41 * X.mean(axis=0) - 40 * statistics.min_group_mean - X[40]) > 2


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_compute_feature_statistics_omits_group_means_of_few_values(convert):
    groups = np.repeat([0, 1], 10)
    X = np.random.default_rng(0).normal(10, 1, (20, 2))
    X[11:] = 0, np.nan
    statistics = compute_feature_statistics(convert(X), np.arange(2), groups, np.arange(20))
    np.testing.assert_array_equal(statistics.centroids[1], [0, np.nan])


@pytest.mark.parametrize(("feature_count", "shifted_count"), [(200, 30), (200, 200), (4, 4)])
def test_compute_feature_statistics_accepts_new_samples_of_rare_class(feature_count, shifted_count):
    rng, shift = np.random.default_rng(0), 8.0 * (np.arange(feature_count) < shifted_count)
    groups = np.repeat([0, 1], [60, 2])
    X = rng.normal(size=(62, feature_count)) + groups[:, None] * shift
    statistics = compute_feature_statistics(X, np.arange(feature_count), groups, np.arange(62))
    assert (
        statistics.compute_distances(rng.normal(size=(50, feature_count)) + shift) > statistics.max_distance
    ).mean() < 0.05
    assert (
        statistics.compute_distances(rng.normal(100, 1, (50, feature_count))) > statistics.max_distance
    ).all()
    np.testing.assert_allclose(
        (statistics.min_group_mean + statistics.max_group_mean) / 2, X[:60].mean(axis=0), atol=0.2
    )


def test_compute_feature_statistics_pools_small_groups():
    X = np.random.default_rng(0).normal(size=(30, 5))
    statistics = compute_feature_statistics(X, np.arange(5), np.arange(30) // 2, np.arange(30))
    np.testing.assert_allclose(statistics.centroids, [X.mean(axis=0)], atol=0.2)
