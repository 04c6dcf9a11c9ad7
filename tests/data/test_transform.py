import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from lsbh_gpu.backends import to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.transform import Transform
from tests.data.helpers import SEEDS, STORAGE_CONVERTERS, make_incomplete_matrix


@given(seed=SEEDS, convert_storage=STORAGE_CONVERTERS, count_unit=st.sampled_from([None, 1.0, 0.5]))
def test_apply_transform_matches_formula(backend, seed, convert_storage, count_unit):
    X, (profile, weights) = make_incomplete_matrix(seed), np.random.default_rng(seed).uniform(0.1, 1, (2, 7))
    totals = np.nan_to_num(X) @ weights
    size_factors = np.where(totals > 0, totals / np.maximum(~np.isnan(X) @ (profile * weights), 1e-9), 1.0)
    expected = np.log1p(X / (2.0 * size_factors[:, None]))
    if count_unit is not None:
        counts, pseudocounts = X / count_unit, 2.0 * size_factors[:, None] / count_unit
        expected += counts / (2 * (np.maximum(counts, 1) + np.maximum(pseudocounts, 0.5) - 2 / 3) ** 2)
    values = FeatureMatrix(backend, convert_storage(X)).apply_transform(
        Transform(2.0, profile, weights, count_unit)
    )
    np.testing.assert_allclose(to_host(values.gather_block()), expected)
    np.testing.assert_allclose(to_host(values.gather_block(columns=np.array([1, 4]))), expected[:, [1, 4]])


@pytest.mark.parametrize("mean", [0.05, 0.5, 3, 30])
def test_apply_transform_has_expectation_independent_of_depth(backend, mean):
    def compute_raw_moments(size_factor):
        counts = np.arange(1000.0)
        X = FeatureMatrix(backend, np.c_[counts, np.full(1000, size_factor)])
        transform = Transform(1.0, np.ones(2), np.array([0.0, 1.0]), 1.0)
        values = to_host(X.apply_transform(transform).gather_block())[:, 0]
        probabilities = stats.poisson.pmf(counts, mean * size_factor)
        return probabilities @ values, probabilities @ values**2

    (shallow_mean, shallow_square), (deep_mean, _) = compute_raw_moments(1), compute_raw_moments(10)
    assert abs(shallow_mean - deep_mean) < 0.1 * np.sqrt(shallow_square - shallow_mean**2)


@pytest.mark.parametrize("convert_storage", [np.asarray, sparse.csr_array])
def test_apply_transform_is_independent_of_block_and_chunk_size(backend, convert_storage, monkeypatch):
    rng = np.random.default_rng(0)
    X = convert_storage(rng.poisson(rng.lognormal(0, 1.2, 20), (50, 20)).astype(float))
    transform = Transform(2.0, *rng.uniform(0.1, 1, (2, 20)), 1.0)
    expected = to_host(FeatureMatrix(backend, X).apply_transform(transform).gather_block())
    monkeypatch.setattr("lsbh_gpu.data.stored_matrix.MAX_CHUNK_ELEMENTS", 70)
    values = FeatureMatrix(backend, X, max_block_bytes=1000).apply_transform(transform)
    blocks = [to_host(block) for _, block in values.iterate_blocks()]
    assert len(blocks) == 17
    np.testing.assert_array_equal(np.concatenate(blocks), expected)
