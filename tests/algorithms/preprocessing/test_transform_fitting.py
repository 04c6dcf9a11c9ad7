import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine

from bench import scenarios
from lsbh_gpu.algorithms.preprocessing.transform_fitting import fit_transform
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.notices import NoticeKind

GROUPS = np.arange(200)[:, None] % 2
NON_COUNT_DATA = {
    "pixels": lambda rng: load_digits().data,
    "wine": lambda rng: load_wine().data,
    "rounded Gaussian": lambda rng: rng.normal(50 + 30 * GROUPS, 10, (200, 12)).round(),
    "mixed units": lambda rng: (rng.normal(5 + 2 * GROUPS, 1, (200, 20)) * np.geomspace(3, 900, 20)).round(),
    "wide mixed units": lambda rng: rng.normal(5 + 2 * GROUPS, 1, (200, 80)) * np.geomspace(0.01, 900, 80),
    "lengths": lambda rng: (rng.uniform(20, 300, 12) * rng.normal(1 + 0.4 * GROUPS, 0.04, (200, 12))).round(),
    "ratings": lambda rng: rng.normal(rng.normal(1, 1, (200, 1)), 1, (200, 20)).round().clip(0, 4),
    "binary": lambda rng: 1.0 * (rng.random((200, 60)) < 0.02 + 0.3 * GROUPS),
    "genotypes": lambda rng: 1.0 * rng.binomial(2, rng.uniform(0.05, 0.3, 200) * (1 + GROUPS)),
}


@pytest.mark.parametrize("factor", [1.0, 0.37, 1e4])
@pytest.mark.parametrize(
    ("name", "is_raw"),
    [
        ("raw counts, deep", True),
        ("raw counts, 90% zeros", True),
        ("unlogged intensities", True),
        ("n=60, three log-normal factors", False),
        ("n=1600, p=3, log-normal", False),
    ],
)
def test_fit_transform_detects_only_raw_values(backend, name, is_raw, factor):
    X = (scenarios.NULL_SCENARIOS | scenarios.EXTRA_NULL_SCENARIOS)[name](np.random.default_rng(0)).X
    transform, notices = fit_transform(FeatureMatrix(backend, factor * X))
    assert (transform.offset is not None) == is_raw
    assert [notice.kind for notice in notices] == [NoticeKind.TRANSFORM_DETECTED] * is_raw
    assert fit_transform(FeatureMatrix(backend, X), "none")[0].offset is None


@pytest.mark.parametrize("name", NON_COUNT_DATA)
def test_fit_transform_selects_identity_for_non_count_data(backend, name):
    X = NON_COUNT_DATA[name](np.random.default_rng(0))
    assert fit_transform(FeatureMatrix(backend, X))[0].offset is None


def test_fit_transform_stores_no_individual_value(backend):
    X = np.random.default_rng(0).lognormal(3, 1, (41, 61))
    X[1:, 0], X[1:, 1] = 0, np.nan
    transform = fit_transform(FeatureMatrix(backend, X), "counts")[0]
    assert transform.reference_profile[:2].tolist() == [0, 0]
    assert transform.offset not in X
