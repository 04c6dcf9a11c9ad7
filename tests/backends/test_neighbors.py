"""Nearest neighbors against a full distance matrix."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from lsbh_gpu.backends import copy_to_host


def assert_matches_reference(backend, points, queries, n_neighbors):
    neighbors = backend.find_nearest_neighbors(
        backend.to_device(points), backend.to_device(queries), n_neighbors
    )
    distances, indices = copy_to_host(*neighbors)
    expected = cdist(queries, points)
    np.testing.assert_array_equal(indices, expected.argsort(axis=1, kind="stable")[:, :n_neighbors])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :n_neighbors], rtol=1e-12)


@pytest.mark.parametrize("n_dimensions", [1, 3, 40])
@pytest.mark.parametrize(("n_queries", "n_neighbors"), [(0, 3), (70, 1), (70, 15), (5, 200)])
def test_find_nearest_neighbors_matches_reference(backend, n_dimensions, n_queries, n_neighbors):
    points = 1e8 + np.random.default_rng(0).standard_normal((250, n_dimensions))
    assert_matches_reference(backend, points[:200], points[170 : 170 + n_queries], n_neighbors)


def test_find_nearest_neighbors_breaks_ties_by_index(backend):
    grid = np.indices((9, 9)).reshape(2, -1).T.astype(float)
    assert_matches_reference(backend, grid, grid, 3)


def test_find_nearest_neighbors_rejects_more_neighbors_than_points(backend):
    with pytest.raises(ValueError, match="n_neighbors must be from 1 to n_points=2; got 3"):
        backend.find_nearest_neighbors(backend.xp.zeros((2, 1)), backend.xp.zeros((2, 1)), 3)
