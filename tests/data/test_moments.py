"""Column moments and group means of the views of a `FeatureMatrix`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

from lsbh_gpu.backends import to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.transform import Transform
from tests.data.helpers import SEEDS, STORAGE_CONVERTERS, make_incomplete_matrix
from tests.data.test_feature_matrix import LAYOUTS, assert_close, reference_moments, reference_transform


@given(seed=SEEDS, convert_storage=STORAGE_CONVERTERS)
def test_compute_moments_matches_nanvar(backend, seed, convert_storage):
    X, rows = make_incomplete_matrix(seed), np.arange(0, 30, 2)
    variances = FeatureMatrix(backend, convert_storage(X)).compute_moments([rows]).variances
    np.testing.assert_allclose(to_host(variances)[0], np.nanvar(X[rows], axis=0), atol=1e-12)


def test_compute_moments_is_exact_beside_large_mean(backend):
    X = 1e9 + np.c_[np.arange(100) % 2, np.full(100, 0.1)]
    assert to_host(FeatureMatrix(backend, X).compute_moments().variances).tolist() == [[0.25, 0.0]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("max_chunk_elements", [100, 2**22])
def test_compute_moments_matches_reference_on_few_columns(backend, layout, max_chunk_elements, monkeypatch):
    monkeypatch.setattr("lsbh_gpu.data.stored_matrix.MAX_CHUNK_ELEMENTS", max_chunk_elements)
    X, columns, divisors = make_incomplete_matrix(0, 30, 400), np.array([399, -1, 7, 0]), np.arange(1.0, 5)
    transform = Transform(2.0, *np.random.default_rng(0).uniform(0.1, 1, (2, 400)), 1.0)
    expected = np.where(columns < 0, np.nan, reference_transform(X, transform)[:, columns]) / divisors
    values = FeatureMatrix(backend, LAYOUTS[layout](X)).apply_transform(transform)
    groups = [np.arange(30), np.empty(0, int), np.arange(29, 0, -2)]
    moments = values.select_columns(columns).divide_columns(divisors).compute_moments(groups)
    for group_moments, rows in zip(moments.split_groups(), groups, strict=True):
        for actual, reference in zip(group_moments, reference_moments(expected[rows]), strict=True):
            assert_close(actual, reference)


@given(seed=SEEDS, convert_storage=STORAGE_CONVERTERS)
def test_average_rows_matches_pandas(backend, seed, convert_storage):
    X, group_ids = make_incomplete_matrix(seed), np.arange(30) % 11
    means = FeatureMatrix(backend, convert_storage(X)).average_rows(group_ids).gather_block()
    np.testing.assert_allclose(to_host(means), pd.DataFrame(X).groupby(group_ids).mean())
