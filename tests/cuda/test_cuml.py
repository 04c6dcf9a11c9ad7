"""K-means and nearest neighbors on the CUDA backend, with CuPy alone and with a fake of cuML."""

import inspect
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.cluster import KMeans

from lsbh_gpu.algorithms.screening import run_k_means
from lsbh_gpu.backends import cuda, get_backend
from tests.backends.test_kmeans import make_points
from tests.backends.test_neighbors import assert_matches_reference
from tests.cuda.fake_cupy import DeviceArray


class FakeKMeans:
    """A fake `cuml.KMeans`, whose tolerance is absolute."""

    def __init__(self, *, n_clusters, init, n_init, max_iter, tol, output_type):
        assert (output_type, tol > 0) == ("cupy", True)
        self.model, self.tol = KMeans(n_clusters, init=init.host, n_init=n_init, max_iter=max_iter), tol

    def fit(self, X):
        model = self.model.set_params(tol=self.tol / X.host.var(axis=0).mean()).fit(X.host)
        labels, centers = DeviceArray(model.labels_), DeviceArray(model.cluster_centers_)
        return SimpleNamespace(labels_=labels, cluster_centers_=centers, inertia_=model.inertia_)


class FakeNearestNeighbors:
    """A fake `cuml.NearestNeighbors`, which expands the squared distance in float32."""

    def __init__(self, *, n_neighbors, algorithm, output_type):
        assert (algorithm, output_type) == ("brute", "cupy")
        self.n_neighbors = n_neighbors

    def fit(self, X):
        assert X.dtype == np.float32
        self.points = X.host
        return self

    def kneighbors(self, X):
        squares = (X.host**2).sum(axis=1)[:, None] + (self.points**2).sum(axis=1) - 2 * X.host @ self.points.T
        indices = squares.argsort(axis=1)[:, : self.n_neighbors]
        return DeviceArray(np.take_along_axis(squares, indices, axis=1).clip(0) ** 0.5), DeviceArray(indices)


FAKE_CUML = SimpleNamespace(KMeans=FakeKMeans, NearestNeighbors=FakeNearestNeighbors)


@pytest.fixture(params=[None, FAKE_CUML], ids=["cupy", "cuml"])
def library_backend(request, cuda_backend):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "_import_cuml", lambda: request.param)
        yield cuda_backend


@pytest.mark.parametrize("n_clusters", [2, 7])
def test_run_k_means_matches_cpu(library_backend, n_clusters):
    points = make_points(2)
    points[5, 1] = np.nan
    labels = run_k_means(library_backend, library_backend.to_device(points), n_clusters, seed=2**40)
    np.testing.assert_array_equal(labels, run_k_means(get_backend("numpy"), points, n_clusters, seed=2**40))


def test_run_k_means_accepts_constant_points(library_backend):
    assert not run_k_means(library_backend, np.ones((5, 2)), 2, seed=0).any()


@pytest.mark.parametrize("separation", [0, 1e4])
def test_find_nearest_neighbors_is_exact_beyond_float32(library_backend, fake_gpu, separation):
    points = make_points(0)
    points[::2] += separation
    fake_gpu.free_bytes = 10**6
    assert_matches_reference(library_backend, points, points[:100], 5)


@pytest.mark.skipif(find_spec("cuml") is None, reason="cuML is not installed")
@pytest.mark.parametrize("name", vars(FAKE_CUML))
def test_fake_cuml_has_real_parameters(name):
    import cuml

    real_parameters = getattr(cuml, name)().get_params()
    assert inspect.signature(getattr(FAKE_CUML, name)).parameters.keys() <= real_parameters.keys()
