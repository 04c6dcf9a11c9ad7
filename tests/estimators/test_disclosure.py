import json
import re

import numpy as np
import pytest

from lsbh_gpu import LSBH
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.estimators import model_file, tables
from lsbh_gpu.estimators.responses import ContinuousResponse, EncodedResponse
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.tree import Tree
from tests.fitted import make_fitted_model, make_shifted_groups


def count_disclosed_values(model, values):
    content = json.loads(model_file.format_model(model))
    del content["tree"]
    numbers = np.abs(np.array(re.findall(r"-?\d+\.\d{6,}", json.dumps(content)), float))
    return np.isclose(np.abs(np.ravel(values))[:, None], numbers, rtol=1e-9, atol=0).any(axis=1).sum()


@pytest.mark.parametrize("replicate_count", [1, 6])
def test_save_omits_values_of_single_subject_class(replicate_count):
    groups = np.arange(60) % 2
    X = make_shifted_groups(groups, shift=4)
    X = np.vstack([X, X[:1] + np.random.default_rng(1).normal(size=(replicate_count, 60))])
    y, subjects = ["common"] * 60 + ["rare"] * replicate_count, [*range(60), *[60] * replicate_count]
    model = LSBH().fit(X, y, subjects=subjects)
    assert count_disclosed_values(model, np.vstack([X, X[60:].mean(axis=0)])) == 0
    assert len(model.training_.feature_statistics.centroids) == 2


@pytest.mark.parametrize("background", [0.0, -3.3, np.nan])
@pytest.mark.parametrize("response", ["classes", "continuous"])
def test_save_omits_features_measured_in_few_samples(background, response):
    groups = np.arange(160) % 2
    X = make_shifted_groups(groups, n_features=12, shift=5)
    X[:, -1] = background
    X[[0, 2], -1] = 51.234567, 77.654321
    y = groups + np.random.default_rng(0).normal(0, 0.1, 160) if response == "continuous" else None
    model = LSBH(response=response, preprocess="none").fit(X, y)
    assert model.rules_.nodes
    assert 11 not in model.training_.feature_statistics.features
    assert not any(11 in node.projection.features for node in model.rules_.nodes)


@pytest.mark.parametrize("shifted_count", [30, 200])
def test_predict_accepts_cohort_of_rare_class(shifted_count):
    rng, shift = np.random.default_rng(0), 6.0 * (np.arange(200) < shifted_count)
    X = rng.normal(8, 1, (63, 200)) + (np.arange(63) >= 60)[:, None] * shift
    model = LSBH().fit(X, ["common"] * 60 + ["rare"] * 3)
    new, labels = rng.normal(8, 1, (30, 200)) + shift, ["rare"] * 30
    assert model.predict(new, labels).tolist() == [1] * 30
    assert not model.apply(new, labels).assignments["unusual_scale"].any()


def test_save_prevents_recovering_rare_class_from_reference_profile():
    rng, groups = np.random.default_rng(0), np.arange(61) % 2
    X = rng.poisson(rng.lognormal(5, 0.5, 80) * np.where(groups[:, None] & (np.arange(80) < 10), 5, 1))
    model = LSBH(preprocess="counts").fit(X, ["common"] * 60 + ["rare"])
    table, sizes = model.features_.drop_duplicates("feature"), model.subgroups_["size"]
    columns = table["feature"].str[1:].astype(int)
    common_totals = sizes[0] * table["mean_in_box"] + sizes[1] * table["mean_outside"]
    recovered = 61 * model.rules_.transform.reference_profile[columns] - common_totals
    assert np.median(np.abs(recovered / X[60, columns] - 1)) > 0.5


def test_build_features_table_omits_mean_of_few_nonzero_values():
    groups = np.repeat([0, 1], 20)
    X = make_shifted_groups(groups, n_features=5, n_shifted=5)
    X[:20, :2] = 0
    X[3, 0] = 1.234567
    table = make_fitted_model(X, groups).features_.set_index("feature").sort_index()
    np.testing.assert_allclose(table["mean_in_box"], [np.nan, *X[:20, 1:].mean(axis=0)])
    np.testing.assert_allclose(table["mean_outside"][1:], X[20:, 1:].mean(axis=0))
    assert 1e-3 < abs(table["mean_outside"]["x0"] - X[20:, 0].mean()) < 0.2


def test_build_subgroups_table_omits_mean_response_of_few_subjects():
    rules = RuleSet(("x0",), Transform(), Tree.create_single_leaf(), (0, 1), None)
    subgroups, observation_ids = np.repeat([0, 1], 5), np.array([0, 1, 2, 3, 4, 5, 5, 6, 7, 8])
    table = tables.build_subgroups_table(
        [], rules, subgroups, ContinuousResponse(), EncodedResponse(np.arange(10.0)), observation_ids
    )
    np.testing.assert_array_equal(table["mean_response"], [2, np.nan])
