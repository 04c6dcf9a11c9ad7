"""`LSBH(method="paper")`, on a coarse grid with few resamples."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lsbh_gpu import LSBH, load
from lsbh_gpu.simulation import simulate

GRID = {"peel_fractions": np.arange(1, 6) / 10, "min_supports": np.arange(2, 19) / 20}
RESAMPLE_COUNTS = {"n_test_resamples": 99, "n_outer_resamples": 5, "n_inner_resamples": 10}


def make_estimator(**options):
    return LSBH("paper", **GRID | RESAMPLE_COUNTS | options)


@pytest.fixture(scope="module")
def data():
    return simulate(1200, 20, rng=0)


@pytest.fixture(scope="module")
def model(data):
    return make_estimator().fit(data.X, data.y)


def test_fit_reaches_published_accuracy_with_published_hyperparameters():
    test_data, error_rates = simulate(rng=100), []
    for seed in range(3):
        X, y, groups = simulate(rng=seed)
        model = make_estimator(peel_fraction=0.44, min_support=0.40).fit(X, y)
        majority_groups = pd.crosstab(model.labels_, groups).idxmax(axis=1).to_numpy()
        error_rates.append(np.mean(majority_groups[model.predict(test_data.X)] != test_data.groups))
    assert np.mean(error_rates) < 0.12


def test_fit_gives_tables_that_agree_with_rules(model, data):
    np.testing.assert_array_equal(model.predict(data.X), model.labels_)
    assert model.subgroups_["size"].tolist() == np.bincount(model.labels_).tolist()
    assert model.subgroups_["class"].tolist() == pd.crosstab(model.labels_, data.y).idxmax(axis=1).tolist()
    mode_counts = model.modes_.query("chosen").set_index("part")["modes"]
    subgroup_counts = model.verdicts_.set_index("part")["n_subgroups"]
    assert mode_counts.to_dict() == subgroup_counts[mode_counts.index].to_dict()
    assert mode_counts.max() > 1


def test_fit_marks_results_as_not_calibrated(model):
    for table in model.tests_, model.verdicts_, model.subgroups_, model.modes_:
        assert not table["calibrated"].any()
    assert "not calibrated" in model.notes_[0]


def test_fit_selects_hyperparameters_that_give_selected_mode_count(model, data):
    untuned_model = make_estimator(n_outer_resamples=0, stopping_rule="liberal").fit(data.X, data.y)
    for fitted_model in model, untuned_model:
        nodes = [node for node in fitted_model.parts_ if node.rule]
        assert nodes
        for node in nodes:
            row = GRID["peel_fractions"].tolist().index(node.hyperparameters.peel_fraction)
            column = GRID["min_supports"].tolist().index(node.hyperparameters.min_support)
            assert node.modes.counts[row, column] == node.details["modes"] == len(node.rule.children)
            assert (node.hyperparameters.tuning is None) == (fitted_model is untuned_model)


def test_fit_reports_hyperparameters_that_cannot_peel(data):
    model = make_estimator(peel_fraction=0.5, min_support=0.9).fit(data.X, data.y)
    assert not model.rules_.nodes
    assert any("its hyperparameters give 1" in note for note in model.notes_)


def test_save_preserves_predictions_and_mode_table(model, data, tmp_path):
    model.save(tmp_path / "model.json")
    loaded_model = load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded_model.predict(data.X), model.labels_)
    pd.testing.assert_frame_equal(loaded_model.modes_, model.modes_)


def test_fit_is_independent_of_storage_and_batch_size(model, data, backend, monkeypatch):
    monkeypatch.setattr(backend, "get_batch_bytes", lambda: 10**6)
    sparse_model = make_estimator(backend=backend).fit(sparse.csr_array(data.X), data.y)
    np.testing.assert_array_equal(sparse_model.labels_, model.labels_)
    pd.testing.assert_frame_equal(sparse_model.modes_, model.modes_)


def test_fit_searches_only_selected_classes(data):
    tests = make_estimator(hunt_in="G2").fit(data.X, data.y).tests_
    assert ((tests["verdict"] == "not searched") == (tests["class"] == "G1")).all()


def test_fit_skips_pure_leaves(data):
    model = make_estimator().fit(data.X + 100 * (data.y == "G1")[:, None], data.y)
    assert model.tests_["verdict"].tolist() == ["not searched"] * 2
    assert "skips a leaf of one class" in model.notes_[-1]


def test_fit_accepts_missing_values_and_constant_features(data):
    X = np.where(np.random.default_rng(0).random(data.X.shape) < 0.05, np.nan, data.X)
    X[:, 5], X[:, 6] = np.nan, 1.0
    assert make_estimator(standardize=True, paste=True).fit(X, data.y).rules_.nodes


def test_fit_does_not_test_small_leaves(data):
    assert make_estimator().fit(data.X[:8], [0, 1] * 4).tests_["verdict"].tolist() == ["too small to test"]


def test_fit_applies_component_options(data):
    def fit_loadings(**options):
        model = make_estimator(n_outer_resamples=0, **options).fit(data.X, data.y)
        return model.rules_.nodes[0].projection.loadings

    assert np.count_nonzero(fit_loadings(n_nonzero=[5, 2, 7]), axis=1).tolist() == [5, 2, 7]
    assert np.count_nonzero(fit_loadings(n_components=4, n_nonzero=2), axis=1).tolist() == [2] * 4
    loadings = fit_loadings(n_components=3, n_nonzero=2, decorrelate=True)
    np.testing.assert_allclose(loadings @ loadings.T, np.eye(len(loadings)), atol=1e-12)


@pytest.mark.parametrize("y", [None, ["a"] * 1200])
def test_fit_requires_two_classes(data, y):
    with pytest.raises(ValueError, match="at least two classes"):
        make_estimator().fit(data.X, y)
