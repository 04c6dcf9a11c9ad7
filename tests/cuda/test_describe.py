"""Descriptions and plot data of a model on the CUDA backend."""

import time

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lsbh_gpu.describe import compute_sample_scores, confounders, find_markers, short_rules
from lsbh_gpu.describe.training_data import restore_training_data
from lsbh_gpu.plotting import build_node_plot_data
from lsbh_gpu.report import write_run_report
from tests.cuda.fake_cupyx import sparse as device_sparse
from tests.cuda.metering import measure_usage
from tests.fitted import make_fitted_model, make_shifted_groups


def compute_descriptions(model, X):
    plot_data = build_node_plot_data(model, restore_training_data(model, X).matrix, model.parts_[0])
    return short_rules(model, X), confounders(model, X), pd.DataFrame(plot_data.standardized_values)


@pytest.mark.parametrize("preprocess", ["none", "counts"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_describe_matches_cpu(cuda_backend, preprocess, is_sparse):
    rng, groups = np.random.default_rng(0), np.arange(90) % 3
    rates = rng.lognormal(-1, 1, 200) * np.where(rng.random((3, 200)) < 0.1, 6, 1)
    X = rng.poisson(rates[groups] * 3.0 ** groups[:, None]).astype(np.float32)
    X[rng.random(X.shape) < 0.02] = np.nan
    model = make_fitted_model(X, groups, preprocess=preprocess, backend="numpy")
    expected = compute_descriptions(model, X)
    assert expected[1]["flagged"].any()
    X_device = device_sparse.csr_matrix(sparse.csr_array(X)) if is_sparse else cuda_backend.to_device(X)
    actual = compute_descriptions(model.set_params(backend="cuda"), X_device)
    for actual_frame, expected_frame in zip(actual, expected, strict=True):
        pd.testing.assert_frame_equal(actual_frame, expected_frame)


@pytest.mark.parametrize("is_on_device", [False, True])
def test_write_run_report_transfers_matrix_at_most_once(cuda_backend, is_on_device, tmp_path):
    groups = np.arange(300) % 2
    X = make_shifted_groups(groups, n_features=3000)
    model = make_fitted_model(X, groups, backend="numpy").set_params(backend="cuda")
    X_input = cuda_backend.to_device(X) if is_on_device else X
    with measure_usage(time.thread_time) as meter:
        write_run_report(tmp_path, model, X_input)
    usage = meter.sum_usage()
    assert usage["kernel_launches"] > 0
    # The markers alone are eight values for each feature and subgroup.
    assert usage["bytes_to_host"] < 0.12 * X.nbytes, meter.format_lines()
    assert usage["bytes_to_device"] < (0.05 + (not is_on_device)) * X.nbytes


@pytest.mark.parametrize("is_sparse", [False, True])
def test_find_markers_matches_cpu(cuda_backend, is_sparse):
    rng, groups = np.random.default_rng(0), np.arange(90) % 3
    X = make_shifted_groups(groups, n_features=12).round()
    X[rng.random(X.shape) < 0.02] = np.nan
    model = make_fitted_model(X, groups, backend="numpy")
    expected = find_markers(X, model), compute_sample_scores(model, X)
    X_device = device_sparse.csr_matrix(sparse.csr_array(X)) if is_sparse else cuda_backend.to_device(X)
    model.set_params(backend="cuda")
    pd.testing.assert_frame_equal(find_markers(X_device, model), expected[0])
    pd.testing.assert_frame_equal(compute_sample_scores(model, X_device), expected[1])
