import numpy as np
import pytest

from lsbh_gpu.algorithms.screening import STATISTICS, screen_features
from lsbh_gpu.algorithms.screening.selection import compute_higher_criticism
from lsbh_gpu.data.feature_matrix import FeatureMatrix


def test_compute_higher_criticism_matches_published_formulas():
    p_values = np.random.default_rng(1).random(40) ** 2
    pairs = [(j / 40, sorted(p_values)[j - 1]) for j in range(1, 21)]
    donoho_jin = [(k - pi) / np.sqrt(k * (1 - k)) for k, pi in pairs]
    jin_wang = [(k - pi) / np.sqrt(k + max(5 * (k - pi), 0)) for k, pi in pairs]
    np.testing.assert_allclose(compute_higher_criticism(p_values) / np.sqrt(40), donoho_jin)
    np.testing.assert_allclose(compute_higher_criticism(p_values, 25) / np.sqrt(40), jin_wang)


@pytest.mark.parametrize("statistic", STATISTICS)
def test_screen_features_p_values_are_valid_with_missing_values(backend, statistic):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(80, 6000))
    X[rng.random(X.shape) < 0.5 * rng.random(6000)] = np.nan
    p_values = screen_features(backend, FeatureMatrix(backend, X), statistic, seed=0).p_values
    assert 0.01 < np.mean(p_values <= 0.05) < 0.065
    assert np.mean(p_values <= 0.005) < 0.01
