"""K-means and its initial centers against scikit-learn."""

import numpy as np
import pytest
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.metrics import adjusted_rand_score

from lsbh_gpu.algorithms.screening import run_k_means
from lsbh_gpu.backends import to_host
from lsbh_gpu.backends.kmeans import compute_tolerance, draw_initial_centers, run_lloyd_iterations


def make_points(seed):
    points = np.random.default_rng(seed).standard_normal((300, 4))
    points[::3] += 2
    return (points - points.mean(axis=0)) / points.std(axis=0)


@pytest.mark.parametrize("n_clusters", [1, 2, 9])
def test_draw_initial_centers_matches_scikit_learn(backend, n_clusters):
    points, rng = make_points(0), np.random.RandomState(5)
    centers = draw_initial_centers(
        backend.xp, backend.to_device(points), n_clusters, n_initializations=4, seed=5
    )
    expected = [kmeans_plusplus(points, n_clusters, random_state=rng)[0] for _ in range(4)]
    np.testing.assert_array_equal(to_host(centers), expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_empty_cluster", [False, True])
def test_run_kmeans_matches_scikit_learn(backend, seed, has_empty_cluster):
    points = make_points(seed) + 1
    centers = points[:5].copy()
    centers[2] += 100 * has_empty_cluster
    expected = KMeans(5, init=centers, n_init=1).fit(points)
    arrays = backend.to_device(points), backend.to_device(centers)
    for result in (
        run_lloyd_iterations(backend.xp, *arrays, compute_tolerance(points)),
        backend.run_kmeans(*arrays),
    ):
        np.testing.assert_array_equal(to_host(result.labels), expected.labels_)
        np.testing.assert_allclose(to_host(result.centers), expected.cluster_centers_)
        assert result.inertia == pytest.approx(expected.inertia_)


def test_run_k_means_matches_scikit_learn_restarts(backend):
    points = make_points(1)
    expected = KMeans(6, n_init=30, random_state=7).fit_predict(points)
    assert adjusted_rand_score(run_k_means(backend, 3 * points + 10, 6, seed=7), expected) == 1


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_run_k_means_accepts_fewer_distinct_rows_than_clusters(backend):
    assert run_k_means(backend, np.array([[1.0], [0], [0], [1], [0]]), 3, seed=0).tolist() == [1, 0, 0, 1, 0]
    assert not run_k_means(backend, np.ones((5, 2)), 2, seed=0).any()
