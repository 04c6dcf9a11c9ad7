import math

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bench.tie_scenarios import make_log_normal_panel, make_two_depth_counts
from lsbh_gpu import LSBH, load
from lsbh_gpu.algorithms.preprocessing.transform_fitting import fit_transform
from lsbh_gpu.backends import to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix


def transform_matrix(backend, X):
    """Return the fitted transform of `X`, and the transformed values."""
    matrix = FeatureMatrix(backend, X)
    transform = fit_transform(matrix)[0]
    return transform, to_host(matrix.apply_transform(transform).gather_block())


@pytest.mark.parametrize("convert_storage", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("total", "base"), [(1e6, 2.0), (1e4, math.e), (300, math.e), (1e6, 10.0), (1e6, None), (None, 2.0)]
)
@pytest.mark.parametrize("log_mean", [-2.0, 1.0])
def test_fit_transform_restores_counts(backend, convert_storage, total, base, log_mean):
    counts = make_two_depth_counts(np.random.default_rng(0), n=100, p=400, log_mean=log_mean).X
    X = counts if total is None else total * counts / counts.sum(axis=1, keepdims=True)
    X = X if base is None else np.log1p(X) / np.log(base)
    transform, values = transform_matrix(backend, convert_storage(X.astype(np.float32)))
    assert (transform.input_log_base, transform.is_normalized) == (base, total is not None)
    assert np.corrcoef(values.ravel(), transform_matrix(backend, counts)[1].ravel())[0, 1] > 0.998


def test_fit_transform_detects_log_cpm_with_two_decimals(backend):
    X = make_two_depth_counts(np.random.default_rng(0), n=60, scale="log CPM").X.round(2)
    assert fit_transform(FeatureMatrix(backend, X))[0].input_log_base == 2


@pytest.mark.parametrize("decimals", [1, 2, 10])
def test_fit_transform_does_not_unlog_continuous_values(backend, decimals):
    X = np.random.default_rng(0).normal(2, 1.5, (60, 500)).clip(0).round(decimals)
    assert fit_transform(FeatureMatrix(backend, X))[0].input_log_base is None


@pytest.mark.parametrize("feature_count", [5, 30])
def test_fit_transform_takes_logarithms_of_log_normal_panel(backend, feature_count):
    X = make_log_normal_panel(np.random.default_rng(0), p=feature_count).X
    transform, values = transform_matrix(backend, X)
    assert transform.reference_profile is None
    assert np.corrcoef(values.T, np.log(X).T).diagonal(feature_count).min() > 0.99


def test_fit_transform_is_independent_of_row_order(backend):
    rng = np.random.default_rng(0)
    X = make_two_depth_counts(rng, n=3000, p=60, log_mean=1.0, ratio=10.0).X
    assert len({fit_transform(FeatureMatrix(backend, rng.permutation(X)))[0].offset for _ in range(5)}) == 1


@pytest.fixture(scope="module")
def logged_counts():
    """Return a model of log-normalized counts with two groups, its input, and the raw counts."""
    rng = np.random.default_rng(0)
    means = rng.lognormal(0, 1.3, 300) * rng.lognormal(0, 0.3, (120, 1))
    means[::3, :50] *= 8
    counts = pd.DataFrame(rng.poisson(means)).add_prefix("gene")
    X = np.log1p(1e4 * counts.div(counts.sum(axis=1), axis=0))
    return LSBH().fit(X), X, counts


def test_load_restores_input_scale(logged_counts, tmp_path):
    model, X, _ = logged_counts
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert str(loaded.rules_.transform) == str(model.rules_.transform)
    assert "x = e^v - 1" in str(loaded.rules_.transform)
    assert len(set(model.labels_)) > 1
    np.testing.assert_array_equal(loaded.predict(X), model.labels_)
    cohort = X.drop(columns=X.columns[::25])
    pd.testing.assert_frame_equal(loaded.apply(cohort).assignments, model.apply(cohort).assignments)


def test_predict_rejects_values_that_are_not_logged_counts(logged_counts):
    model, X, counts = logged_counts
    for cohort, message in (counts, "integers"), (np.expm1(X), "too large"), (X - X.mean(), "negative"):
        with pytest.raises(ValueError, match=f"expects logged counts, .*{message}"):
            model.predict(cohort)


@pytest.mark.parametrize("floor", [10, 20, 100])
def test_fit_transform_takes_logarithms_of_floored_integer_intensities(backend, floor):
    rng = np.random.default_rng(0)
    X = np.exp(rng.normal(5, 1.5, 500) + rng.standard_normal((60, 500))).round().clip(floor, 16000)
    transform = transform_matrix(backend, X)[0]
    assert transform.offset is not None
    assert transform.input_log_base is None
