"""Copies of the views of a `FeatureMatrix`."""

import numpy as np
from hypothesis import given

from lsbh_gpu.backends import to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.submatrices import copy_columns
from tests.data.test_feature_matrix import assert_close, draw_case


@given(case=draw_case())
def test_copy_columns_preserves_values_and_storage_format(backend, case):
    build_view, expected, rng = case
    view, columns = build_view(backend), rng.permutation(expected.shape[1])[:70]
    submatrix = copy_columns(view, columns)
    assert submatrix.is_sparse == view.is_sparse
    assert_close(submatrix.gather_block(), expected[:, columns])


def test_copy_columns_hashes_only_copied_columns(backend):
    matrix = FeatureMatrix(backend, np.array([[1.0, 2.0], [1.0, 3.0], [4.0, 3.0]]))
    hashes = to_host(copy_columns(matrix, np.array([0])).summarize_rows().hashes)
    assert hashes[0] == hashes[1] != hashes[2]
