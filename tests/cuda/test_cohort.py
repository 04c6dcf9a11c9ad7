"""`LSBH.predict` and `LSBH.apply` on device input."""

import time

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lsbh_gpu import LSBH, load
from lsbh_gpu.algorithms.cluster_imputation import impute_clusters
from lsbh_gpu.backends import to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix, as_feature_matrix
from lsbh_gpu.data.storage import count_stored_bytes
from tests.cohorts import make_cohort
from tests.cuda import fake_cupyx
from tests.cuda.metering import measure_usage
from tests.hierarchies import fit_planned_model, make_ring_cohort

FEATURE_NAMES = [f"x{column}" for column in range(60)]


def make_counts(seed):
    X, y, _ = make_cohort(seed, p=len(FEATURE_NAMES))
    return np.random.default_rng(seed).poisson(np.exp(X.to_numpy() / 2)).astype(np.float32), y


def copy_to_device(backend, X):
    return fake_cupyx.sparse.csr_matrix(X) if sparse.issparse(X) else backend.to_device(X)


def assert_results_equal(actual, expected):
    pd.testing.assert_frame_equal(actual.assignments, expected.assignments)
    pd.testing.assert_frame_equal(actual.tests, expected.tests)
    np.testing.assert_allclose(actual.positions["b"], expected.positions["b"], atol=1e-9)
    assert (actual.warnings, actual.notes) == (expected.warnings, expected.notes)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    LSBH(preprocess="counts", backend="numpy").fit(*make_counts(0)).save(path)
    return path


@pytest.fixture
def cpu_model(model_path):
    return load(model_path).set_params(backend="numpy")


@pytest.fixture
def gpu_model(model_path):
    return load(model_path).set_params(backend="cuda")


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("has_labels", [False, True])
def test_predict_on_device_input_matches_cpu(cuda_backend, cpu_model, gpu_model, convert, has_labels):
    X, y = make_counts(1)
    X[:, 0], labels = np.nan, y if has_labels else None
    expected = cpu_model.predict(X, labels)
    assert len(set(expected)) == 3
    np.testing.assert_array_equal(
        gpu_model.predict(copy_to_device(cuda_backend, convert(X)), labels), expected
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_apply_on_device_input_matches_cpu(cuda_backend, cpu_model, gpu_model, convert):
    X, y = make_counts(1)
    expected = cpu_model.apply(X, y)
    assert expected.tests["verdict"].tolist() == ["replicated"]
    assert_results_equal(gpu_model.apply(copy_to_device(cuda_backend, convert(X)), y), expected)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_apply_on_incomplete_device_input_matches_cpu(cuda_backend, cpu_model, gpu_model, convert):
    X, y = make_counts(1)
    X[1, :8], X[2, -1], y = np.nan, np.nan, np.where(np.arange(len(y)) == 2, None, y)
    X, options = X[:, :0:-1], {"feature_names": FEATURE_NAMES[:0:-1], "subjects": np.arange(len(y)) % 96}
    expected = cpu_model.apply(X, y, **options)
    assert np.flatnonzero(expected.assignments["incomplete"]).tolist() == [1, 2]
    assert expected.missing_features == ("x0",)
    assert expected.tests["n_tested"][0] == 64
    assert_results_equal(gpu_model.apply(copy_to_device(cuda_backend, convert(X)), y, **options), expected)


@pytest.mark.parametrize("method", ["predict", "apply"])
def test_predict_and_apply_meet_count_budgets(cuda_backend, method):
    (old, labels, _), (new, y, _) = make_cohort(0, p=1000), make_cohort(1, n=6000, p=1000)
    model = LSBH(backend="numpy").fit(old.to_numpy(), labels).set_params(backend="cuda")
    X = cuda_backend.to_device(new.to_numpy())
    with measure_usage(time.thread_time) as meter:
        getattr(model, method)(X, y)
    usage = meter.sum_usage()
    assert usage["kernel_launches"] > 0
    assert usage["bytes_to_device"] <= 0.1 * count_stored_bytes(X)
    assert usage["bytes_to_host"] <= 200 * sum(X.shape) + 10**7 < count_stored_bytes(X) / 4
    assert usage["synchronizations"] <= 100


@pytest.mark.parametrize("mask", [[True, False, True], [True] * 3, [False] * 3])
def test_filter_rows_selects_masked_rows(cuda_backend, mask):
    X = np.arange(6.0).reshape(3, 2)
    view = FeatureMatrix(cuda_backend, X).filter_rows(np.array(mask))
    np.testing.assert_array_equal(to_host(view.gather_block()), X[mask])


def test_apply_with_union_and_cut_matches_cpu(cuda_backend):
    (X, y, _), (new, labels, _) = make_ring_cohort(0), make_ring_cohort(1)
    actual, expected = (
        fit_planned_model(X, y, backend=backend, n_subgroups=6) for backend in (cuda_backend, "numpy")
    )
    np.testing.assert_array_equal(actual.get_labels(7), expected.get_labels(7))
    pd.testing.assert_frame_equal(actual.features_, expected.features_)
    results = [model.apply(new, labels, n_subgroups="significant") for model in (actual, expected)]
    pd.testing.assert_frame_equal(results[0].assignments, results[1].assignments)
    np.testing.assert_allclose(results[0].split_positions[1], results[1].split_positions[1])


def test_impute_clusters_matches_cpu(cuda_backend):
    X, _, groups = make_ring_cohort()
    values, codes = np.ascontiguousarray(X), np.where(np.arange(len(X)) % 8 == 0, -1, groups)
    actual = impute_clusters(FeatureMatrix(cuda_backend, values), codes, 0)
    np.testing.assert_array_equal(actual, impute_clusters(as_feature_matrix(values), codes, 0))
