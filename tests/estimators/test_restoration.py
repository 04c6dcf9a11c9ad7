import numpy as np
import pandas as pd
import pytest

from lsbh_gpu import LSBH, load, restore_fitted_model
from lsbh_gpu.data.simulation import simulate
from lsbh_gpu.describe.training_data import restore_training_data
from tests.fitted import make_shifted_groups
from tests.report.helpers import make_model_with_duplicate_names

GROUPS = np.arange(80) % 2
X = make_shifted_groups(GROUPS, n_features=20, n_shifted=10)


def save_and_load(model, directory):
    model.save(directory / "model.json")
    return load(directory / "model.json")


def make_case(name):
    if name == "classes":
        model, values, _, y = make_model_with_duplicate_names()
        return model, values, y
    if name == "paper":
        values, y, _ = simulate(600, rng=np.random.default_rng(0))
        model = LSBH("paper", n_test_resamples=99, n_outer_resamples=0)
        return model.fit(values[:, :5], y), values[:, :5], y
    if name == "continuous":
        values = np.random.default_rng(0).standard_normal((400, 5))
        y = 4 * (values[:, 0] > 0.7) + values[:, 4]
        return LSBH(response="continuous").fit(values[:, :4], y), values[:, :4], y
    return LSBH(n_subgroups=3).fit(X), X, None


@pytest.mark.parametrize("name", ["classes", "paper", "continuous", "cut"])
def test_restore_fitted_model_rebuilds_nodes(name, tmp_path):
    model, values, y = make_case(name)
    restored = restore_fitted_model(loaded := save_and_load(model, tmp_path), values, y)
    np.testing.assert_array_equal(restored.labels_, model.labels_)
    for actual, expected in zip(restored.parts_, model.parts_, strict=True):
        np.testing.assert_array_equal(actual.rows, np.sort(expected.rows))
        for attribute in "name", "region", "parent_id", "status", "has_children", "adjusted_p_value":
            np.testing.assert_equal(getattr(actual, attribute), getattr(expected, attribute))
    assert not hasattr(loaded, "labels_")
    with pytest.raises(ValueError, match="X must be the training data of the loaded model"):
        restore_fitted_model(loaded, values[1:], None if y is None else y[1:])


def test_restore_fitted_model_repeats_adjustment(tmp_path):
    covariates = pd.DataFrame({"batch": np.repeat(["a", "b"], 40)})
    values = X + 5.0 * (covariates[["batch"]] == "b").to_numpy()
    model = LSBH().fit(values, covariates=covariates)
    loaded = save_and_load(model, tmp_path)
    with pytest.raises(ValueError, match=r"adjusted for \['batch'\]"):
        restore_fitted_model(loaded, values)
    actual, expected = (
        restore_training_data(item, values).matrix.apply_transform(item.rules_.transform).gather_block()
        for item in (restore_fitted_model(loaded, values, covariates=covariates), model)
    )
    np.testing.assert_allclose(actual, expected)


def test_assess_stability_matches_for_loaded_model(tmp_path):
    model = LSBH(n_subgroups=3).fit(X)
    loaded = save_and_load(model, tmp_path).assess_stability(X, n_subsamples=3)
    model.assess_stability(X, n_subsamples=3)
    np.testing.assert_array_equal(loaded.stability_, model.stability_)
    pd.testing.assert_frame_equal(loaded.consensus_, model.consensus_)
