"""Tests of the offsets that `FeatureMatrix` subtracts, against a dense reference."""

import numpy as np
import pytest
from scipy import sparse

from lsbh_gpu.data.feature_matrix import as_feature_matrix
from lsbh_gpu.data.offsets import Offsets
from lsbh_gpu.data.transform import Transform


def make_offsets(n_terms):
    """Return offsets (60, 40) for three batches, and with two terms also for a continuous covariate."""
    rng = np.random.default_rng(2)
    indices = np.c_[np.arange(60) // 20, np.full(60, 3)].astype(np.int32)[:, :n_terms]
    weights = np.c_[np.ones(60), rng.normal(size=60)][:, :n_terms]
    return Offsets(indices, weights, rng.normal(size=(4, 40)))


def make_adjusted_matrix(is_sparse, n_terms, missing_rate=0.05):
    """Return an adjusted matrix with missing values, its dense equivalent, and the stored values."""
    rng = np.random.default_rng(0)
    values = rng.poisson(0.7, (60, 40)).astype(float)
    values[rng.random(values.shape) < missing_rate] = np.nan
    offsets = make_offsets(n_terms)
    X = as_feature_matrix(sparse.csr_array(values) if is_sparse else values)
    adjusted = X.subtract_offsets(offsets, after_transform=True)
    np.testing.assert_array_equal(adjusted.gather_block(), values)
    expected = np.log1p(values) - offsets.build_design(np) @ offsets.effects
    return adjusted.apply_transform(Transform(1.0)), expected, values


@pytest.mark.parametrize("n_terms", [1, 2])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("columns", [np.arange(40), np.array([7, 2])])
def test_subtract_offsets_matches_dense_reference(is_sparse, n_terms, columns):
    X, expected, values = make_adjusted_matrix(is_sparse, n_terms)
    X, expected, values = X.select_columns(columns), expected[:, columns], values[:, columns]
    np.testing.assert_allclose(X.gather_block(), expected, atol=1e-12)

    groups = [np.arange(5, 50), np.arange(0), np.arange(0, 60, 2)]
    moments = X.compute_moments(groups)
    for index in 0, 2:
        np.testing.assert_allclose(moments.means[index], np.nanmean(expected[groups[index]], 0), atol=1e-12)
        np.testing.assert_allclose(moments.variances[index], np.nanvar(expected[groups[index]], 0))
        np.testing.assert_array_equal(moments.nonzero_counts[index], (values[groups[index]] > 0).sum(axis=0))

    loadings, center = np.random.default_rng(1).normal(size=(2, len(columns))), np.ones(len(columns))
    scores = X.project_rows(None, np.arange(len(columns)), center, loadings)
    np.testing.assert_allclose(scores, np.nan_to_num(expected - center) @ loadings.T, atol=1e-12)
    np.testing.assert_allclose(X.compute_row_totals(center, center)[0], np.nansum(expected, 1), atol=1e-12)
    z_scores = (expected - np.nanmean(expected, 0)) / np.nanstd(expected, 0)
    kurtoses = X.compute_kurtoses(X.compute_moments().split_groups()[0])
    np.testing.assert_allclose(kurtoses, np.nanmean(z_scores**4, 0))


@pytest.mark.parametrize("n_terms", [1, 2])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_average_rows_averages_adjusted_values(is_sparse, n_terms):
    X, expected, values = make_adjusted_matrix(is_sparse, n_terms, missing_rate=0.05 * (not is_sparse))
    if not is_sparse:
        X = as_feature_matrix(np.log1p(values)).subtract_offsets(make_offsets(n_terms))
    averaged = X.average_rows(np.arange(60) % 15).gather_block()
    np.testing.assert_allclose(averaged, np.nanmean(expected.reshape(4, 15, 40), axis=0), atol=1e-12)
