import numpy as np
import pytest
from scipy import sparse

from lsbh_gpu.algorithms.disclosure import count_contributions, summarize_row_groups
from lsbh_gpu.algorithms.search.config import StepwiseProjectionConfig
from lsbh_gpu.algorithms.search.stepwise_projection import fit_stepwise_projection
from lsbh_gpu.data.feature_matrix import as_feature_matrix


def test_count_contributions_ignores_guessable_values():
    columns = [[1, 2, 3, 4, 5, 6], [0, 0, 0, 4, 5, 6], [2, 2, 2, 2, 1, 7], [np.nan] * 4 + [1, 2], [3] * 6]
    counts, baseline = count_contributions(np, np.array(columns).T)
    assert counts.tolist() == [6, 3, 2, 2, 0]
    assert baseline.tolist() == [0, 0, 2, 0, 3]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("row_count", [0, 4, 9, 60])
def test_find_supported_features_matches_exact_count(convert, row_count):
    rng = np.random.default_rng(0)
    is_measured = rng.random((80, 500)) < rng.random(500) ** 3
    X = np.where(is_measured, rng.normal(size=(80, 500)).round(1), rng.choice([0, 3, np.nan], 500))
    rows = rng.permutation(80)[:row_count]
    np.testing.assert_array_equal(
        summarize_row_groups(as_feature_matrix(convert(X)), [rows])[0][1],
        count_contributions(np, X[rows])[0] >= 5,
    )


@pytest.mark.parametrize("background", [0.0, np.nan])
def test_fit_stepwise_projection_omits_features_measured_in_few_samples(background):
    X = np.random.default_rng(0).normal(size=(40, 4))
    X[:, 3] = [51.2, 77.6, *[background] * 38]
    fit = fit_stepwise_projection(as_feature_matrix(X), np.arange(40), StepwiseProjectionConfig(), 0)
    assert set(fit.projection.features) <= {0, 1, 2}
