import numpy as np
from hypothesis import given
from numpy.testing import assert_array_equal

from lsbh_gpu.algorithms.sparse_pca import orthogonalize_loadings
from lsbh_gpu.backends import to_host
from tests.algorithms.sparse_pca.helpers import SEEDS, assert_axes_close


@given(SEEDS)
def test_orthogonalize_loadings_matches_qr_and_preserves_support(backend, seed):
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(4, 60)) * (rng.random((4, 60)) < 0.25)
    dependent_loadings = np.insert(loadings, 2, loadings[0], axis=0)
    actual = to_host(orthogonalize_loadings(backend, backend.to_device(dependent_loadings)))
    assert_axes_close(np.delete(actual, 2, axis=0), np.linalg.qr(loadings.T)[0].T, 1e-12)
    assert not actual[2].any()
    assert_array_equal(actual.any(axis=0), loadings.any(axis=0))
