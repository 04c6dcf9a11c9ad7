import numpy as np
import pytest
from numpy.testing import assert_allclose

from lsbh_gpu.algorithms.sparse_pca import compute_principal_axes
from lsbh_gpu.backends import to_host
from tests.algorithms.sparse_pca.helpers import SHAPES, assert_axes_close, make_factor_data


@pytest.mark.parametrize("shape", [*SHAPES, (810, 830)])
def test_compute_principal_axes_matches_svd(backend, shape):
    X = make_factor_data(4, *shape)
    _, singular_values, expected_axes = np.linalg.svd(X, full_matrices=False)
    axes, sums_of_squares = compute_principal_axes(backend, backend.to_device(X), 3)
    assert_axes_close(axes, expected_axes[:3], 1e-8)
    assert_allclose(to_host(sums_of_squares), singular_values[:3] ** 2)
