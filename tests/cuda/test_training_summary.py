import time
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats

from lsbh_gpu.algorithms.training_summary.summary import (
    SampleData,
    find_training_overlap,
    summarize_training_data,
)
from lsbh_gpu.data.feature_matrix import FeatureMatrix, as_feature_matrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.estimators.cohort.scale_change import validate_scale
from tests.algorithms.training_summary.test_summary import make_rules, make_values, summarize_matrix
from tests.cuda.metering import measure_usage


def assert_summaries_equal(actual, expected):
    np.testing.assert_equal(vars(actual.feature_statistics), vars(expected.feature_statistics))
    np.testing.assert_equal(list(map(vars, actual.splits)), list(map(vars, expected.splits)))
    assert expected.sample_hashes.blocks
    np.testing.assert_equal(*(list(map(vars, each.sample_hashes.blocks)) for each in (actual, expected)))


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("replicate_count", [1, 2])
def test_summarize_training_data_matches_cpu(cuda_backend, convert, replicate_count):
    X = make_values(80, 60)
    X[3:, 5], X[::3, 6], X[:, 7] = 0, np.nan, 1e-42 * X[:, 7]
    matrices = FeatureMatrix(cuda_backend, convert(X)), as_feature_matrix(convert(X))
    actual, expected = (
        summarize_matrix(each, replicate_count, has_antimode_splits=False) for each in matrices
    )
    assert_summaries_equal(actual, expected)
    cohort = FeatureMatrix(cuda_backend, convert(np.r_[X[:10], make_values(90, 60)[80:]]))
    assert find_training_overlap(expected, cohort).tolist() == [True] * 10 + [False] * 10


@pytest.mark.parametrize("shape", [(1100, 4200), (100_000, 40)])
def test_summarize_training_data_bounds_transfers(cuda_backend, shape):
    matrix = FeatureMatrix(cuda_backend, make_values(*shape).astype(np.float32))
    with measure_usage(time.thread_time) as meter:
        summarize_matrix(matrix)
    usage = meter.sum_usage()
    assert usage["synchronizations"] <= 25
    assert usage["bytes_to_host"] <= 4.5e6 + 100 * shape[0]
    assert usage["bytes_to_device"] <= 2e5 + 4 * shape[0]


@pytest.mark.parametrize(
    ("convert", "message"), [(lambda X: np.log2(X + 1), "narrower range"), (stats.zscore, "% negative")]
)
def test_validate_scale_detects_processed_counts_on_device(cuda_backend, convert, message):
    rng = np.random.default_rng(0)
    X = rng.poisson(rng.lognormal(4, 1.5, 200), (60, 200)).astype(float)
    rules, is_absent = replace(make_rules(200), transform=Transform(1.0, X.mean(axis=0))), np.arange(200) == 9
    samples = SampleData(as_feature_matrix(X), range(60), np.arange(60))
    training = summarize_training_data(rules, samples, np.zeros(60, bool), has_antimode_splits=True)
    arguments = None, rules, training.feature_statistics, is_absent
    X[:, is_absent] = np.nan
    validate_scale(FeatureMatrix(cuda_backend, X), *arguments)
    with pytest.raises(ValueError, match=message):
        validate_scale(FeatureMatrix(cuda_backend, convert(X)), *arguments)
