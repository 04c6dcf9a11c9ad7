"""`LSBH(response="continuous")`."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from bench.continuous import NULL_SCENARIOS, label_corners, label_rectangles, make_planted_bumps
from lsbh_gpu import LSBH, load
from lsbh_gpu.algorithms.search.supervised.search import run_rank_test
from lsbh_gpu.backends.random_numbers import derive_seed

make_estimator = partial(LSBH, response="continuous")
HOLDOUT_MASK = np.random.default_rng(derive_seed(0)).permutation(2000) >= 1000


@pytest.fixture(scope="module")
def data():
    return make_planted_bumps(np.random.default_rng(0), label_corners, 2000)


@pytest.fixture(scope="module")
def model(data):
    return make_estimator().fit(*data[:2])


@pytest.mark.parametrize(
    "options",
    [
        {"label_bumps": label_corners},
        {"label_bumps": label_rectangles},
        {"label_bumps": label_corners, "width": 10, "has_factors": True},
    ],
)
def test_fit_recovers_two_oblique_bumps_among_100_features(options):
    X, y, groups = make_planted_bumps(np.random.default_rng(1), n=4000, **options)
    model = make_estimator().fit(X[:2000], y[:2000])
    assert model.rules_.n_subgroups == 3
    assert adjusted_rand_score(groups[2000:], model.predict(X[2000:])) > 0.7
    assert model.subgroups_["mean_response"].gt(2).tolist() == [True, True, False]


def test_fit_finds_one_bump_in_unimodal_response():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 10))
    y = 5 * np.exp(-((X[:, :2] - 0.5) ** 2).sum(axis=1)) + 0.3 * rng.standard_normal(4000)
    assert make_estimator().fit(X, y).rules_.n_subgroups == 2


@pytest.mark.slow
@pytest.mark.parametrize("make_response", NULL_SCENARIOS.values(), ids=NULL_SCENARIOS)
def test_fit_controls_false_bump_rate(make_response):
    false_positive_count = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((120, 10))
        model = make_estimator(n_outer_resamples=0).fit(X, make_response(rng, X))
        false_positive_count += model.rules_.n_subgroups > 1
    assert false_positive_count <= 4


def test_fit_computes_p_values_on_holdout_samples(model, data):
    y, labels = data[1][HOLDOUT_MASK], model.labels_[HOLDOUT_MASK]
    first, second = model.tests_.iloc[0], model.tests_.iloc[1]
    assert first["p_value"] == run_rank_test(y[labels == 0], y[labels > 0])[1]
    assert second["p_value"] == run_rank_test(y[labels == 1], y[labels == 2])[1]
    assert first["adjusted_p_value"] >= 2 * first["p_value"]


def test_fit_finds_candidates_without_holdout_samples(model, data):
    X, y, _ = data
    perturbed_model = make_estimator().fit(
        np.where(HOLDOUT_MASK[:, None], 2 * X[::-1], X), np.where(HOLDOUT_MASK, np.roll(y, 1), y)
    )
    assert perturbed_model.verdicts_["verdict"].tolist() == ["none found"]
    assert not perturbed_model.labels_.any()
    actual, expected = perturbed_model.parts_[0].rule, model.parts_[0].rule
    np.testing.assert_array_equal(actual.projection.loadings, expected.projection.loadings)
    np.testing.assert_array_equal(actual.boxes[0].lower, expected.boxes[0].lower)


def test_fit_counts_replicates_with_different_responses_once():
    rng = np.random.default_rng(0)
    X, y = np.repeat(rng.standard_normal((100, 5)), 20, axis=0), np.repeat(rng.standard_normal(100), 20)
    X, y = X + 0.01 * rng.standard_normal(X.shape), y + 0.01 * rng.standard_normal(2000)
    model = make_estimator().fit(X, y, subjects=np.arange(2000) // 20)
    assert model.rules_.n_subgroups == 1
    assert "sought in 50 of the samples" in model.notes_[-1]


def test_fit_is_invariant_to_storage_and_increasing_response_transform(model, data):
    X, y, _ = data
    np.testing.assert_array_equal(make_estimator().fit(sparse.csr_array(X), np.exp(y)).labels_, model.labels_)


def test_save_preserves_predictions(model, data, tmp_path):
    model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(load(tmp_path / "model.json").predict(data[0]), model.labels_)


@pytest.mark.parametrize(
    "options",
    [
        {"peel_fraction": 0.1, "min_support": 0.05},
        {"paste": True, "decorrelate": True, "standardize": True, "n_components": 3, "n_nonzero": 2},
        {"method": "paper"},
    ],
)
def test_fit_accepts_missing_constant_and_duplicate_features(data, options):
    X, y, groups = data
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.01, np.nan, X)
    X[:, 50], X[:, 51], X[:, 52] = np.nan, 7.0, X[:, 0]
    assert adjusted_rand_score(groups, make_estimator(**options).fit(X, y).labels_) > 0.7


def test_fit_does_not_test_small_data(data):
    X, y, _ = data
    assert make_estimator().fit(X[:39], y[:39]).verdicts_["verdict"].tolist() == ["too small to test"]


def test_fit_finds_no_bump_in_constant_data(data):
    X, y, _ = data
    for arguments in (X[:99], np.ones(99)), (np.ones((99, 2)), y[:99]), (np.eye(99)[:, :1], y[:99]):
        assert make_estimator().fit(*arguments).verdicts_["verdict"].tolist() == ["none found"]
