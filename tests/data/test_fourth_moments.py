"""Kurtoses of the views of a `FeatureMatrix`."""

import warnings

import numpy as np
from hypothesis import given

from lsbh_gpu.backends import to_host
from tests.data.test_feature_matrix import draw_case, reference_moments


def reference_kurtoses(X):
    _, _, means, variances = reference_moments(X)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.where(variances > 0, np.nanmean((X - means) ** 4, axis=0) / variances**2, 0.0)


@given(case=draw_case())
def test_compute_kurtoses_matches_reference(backend, case):
    build_view, expected, rng = case
    matrix, rows = build_view(backend), rng.permutation(len(expected))[::2]
    divided = matrix.select_rows(rows).divide_columns(rng.random(expected.shape[1]) + 0.1)
    for view, values in (matrix, expected), (divided, expected[rows]):
        kurtoses = view.compute_kurtoses(view.compute_moments().split_groups()[0])
        np.testing.assert_allclose(to_host(kurtoses), reference_kurtoses(values), rtol=1e-6)
