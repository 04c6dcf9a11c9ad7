"""Tests of `covariates` in `fit`, `predict`, `apply`, `validate_clusters` and the model file."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from bench.adjustment import make_batches, make_interactions, make_subgroup_counts, make_tied_values
from lsbh_gpu import LSBH, load, validate_clusters
from lsbh_gpu.algorithms.adjustment.regression import estimate_effects
from lsbh_gpu.algorithms.search.unsupervised.confounding import compute_partial_fraction
from lsbh_gpu.data.design import Design
from lsbh_gpu.data.feature_matrix import as_feature_matrix
from lsbh_gpu.estimators.restoration import restore_fitted_model
from lsbh_gpu.estimators.validation.covariates import align_covariates, encode_covariates

MIXED, FIRST_ONLY = (0.5, 0.5), (1, 0)


@pytest.fixture(scope="module")
def study():
    """Return a model of batches 0 to 3, of which the last has 3 samples, and the data of batches 0 to 6."""
    proportions = MIXED, MIXED, FIRST_ONLY, MIXED, (0.8, 0.2), FIRST_ONLY, MIXED
    sizes, rng = (40, 40, 30, 3, 50, 30, 2), np.random.default_rng(0)
    X, covariates, labels = make_batches(rng, sizes, 60, proportions=proportions, separation=16)
    frame = pd.DataFrame({**covariates, "age": rng.uniform(20, 80, len(X))})
    X += np.outer(frame["age"] / 20, rng.normal(size=60))
    is_training = frame["batch"].to_numpy() < 4
    return LSBH().fit(X[is_training], covariates=frame[is_training]), X, frame, labels, is_training


@pytest.mark.parametrize("missing_rate", [0.0, 0.3])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_estimate_effects_matches_least_squares(missing_rate, convert):
    rng = np.random.default_rng(0)
    codes, groups, values = rng.integers(3, size=80), rng.integers(2, size=80), rng.normal(size=80)
    X = np.where(rng.random((80, 5)) < missing_rate, np.nan, rng.poisson(1, (80, 5)))
    design = Design.create_empty(80).append_term(codes).append_term(values)
    effects = estimate_effects(as_feature_matrix(convert(X)), design, groups)
    dense_design = np.c_[codes == 1, codes == 2, values, groups, np.ones(80)]
    for column, actual in zip(X.T, effects.T, strict=True):
        expected = np.linalg.lstsq(dense_design[~np.isnan(column)], column[~np.isnan(column)])[0]
        np.testing.assert_allclose(np.r_[actual[1:3] - actual[0], actual[3]], expected[:3], atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "preprocess"),
    [({}, "auto"), ({"log_mean": 2, "noise": 0.3}, "auto"), ({"noise": 0.2}, "log")],
)
def test_fit_ignores_multiplicative_batch_effects(settings, preprocess):
    X, covariates, expected = make_subgroup_counts(np.random.default_rng(0), **settings)
    actual = LSBH(preprocess=preprocess).fit_predict(X, covariates=covariates)
    assert adjusted_rand_score(expected, actual) == 1


def test_fit_ignores_batch_effects_of_a_class():
    X, covariates, classes = make_interactions(np.random.default_rng(0))
    assert adjusted_rand_score(classes, LSBH().fit(X, classes, covariates=covariates).labels_) == 1


def test_fit_aligns_batches_by_all_subgroups():
    X, covariates, expected = make_interactions(np.random.default_rng(3), (170, 45, 25))
    assert adjusted_rand_score(expected, LSBH().fit_predict(X, covariates=covariates)) == 1


def test_validate_clusters_merges_batches_of_a_subgroup():
    X, covariates, expected = make_subgroup_counts(np.random.default_rng(0))
    result = validate_clusters(X, 3 * expected + covariates["batch"], covariates=covariates)
    assert adjusted_rand_score(expected, result.labels) == 1


@pytest.mark.parametrize(
    ("sizes", "proportions"), [((60, 60, 60), (MIXED, FIRST_ONLY, (0, 1))), ((4,) * 45, (MIXED,))]
)
def test_fit_keeps_nested_subgroups(sizes, proportions):
    rng = np.random.default_rng(0)
    X, covariates, labels = make_batches(rng, sizes, proportions=proportions, separation=14)
    is_distant = rng.random(len(X)) < 0.3
    X[is_distant, 160:] += 5
    actual = LSBH().fit_predict(X, covariates=covariates)
    assert adjusted_rand_score(labels[~is_distant], actual[~is_distant]) == 1


def test_compute_partial_fraction_matches_least_squares():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=80)
    positions = 3 * codes + rng.normal(size=80)
    sides, indicators = positions > 2, np.eye(3)[codes]
    errors = [
        np.linalg.lstsq(columns, positions)[1][0]
        for columns in (indicators, np.c_[indicators, sides], np.ones((80, 1)), np.c_[np.ones(80), sides])
    ]
    design = Design.from_entries(codes[:, None], np.ones((80, 1)))
    expected = (errors[0] - errors[1]) / (errors[2] - errors[3])
    assert compute_partial_fraction(design, positions, sides) == pytest.approx(expected, rel=1e-5)


def test_fit_keeps_subgroup_absent_from_a_batch(study):
    model, X, frame, labels, is_training = study
    assert adjusted_rand_score(labels[is_training], model.labels_) == 1
    assert model.covariate_names_ == ["batch", "age"]
    assert "The features were adjusted for batch (4 levels), age (linear)." in model.notes_
    np.testing.assert_array_equal(model.predict(X[is_training], covariates=frame[is_training]), model.labels_)
    assert np.mean(model.assess_stability(X[is_training], n_subsamples=3).stability_) > 0.95


@pytest.mark.parametrize(
    "make_case",
    [
        lambda rng: make_batches(rng, (2,) * 60, 50),
        lambda rng: make_batches(rng, p=50, noise_scales=(1, 3, 0.3)),
        lambda rng: make_tied_values(rng, "binary"),
        lambda rng: make_tied_values(rng, "zero-filled"),
    ],
)
def test_fit_does_not_split_adjusted_null(make_case):
    X, covariates, _ = make_case(np.random.default_rng(0))
    assert not LSBH(significance=0.001).fit_predict(X, covariates=covariates).any()


def test_fit_excludes_feature_that_covariates_determine():
    X, covariates, _ = make_batches(np.random.default_rng(0), p=5)
    model = LSBH(significance=0.001).fit(np.c_[X, 0.1 * covariates["batch"]], covariates=covariates)
    assert not model.labels_.any()
    assert "The search excluded 1 feature that the covariates determine." in model.notes_


def test_fit_keeps_unbalanced_classes_and_averages_replicates():
    rng = np.random.default_rng(0)
    X, covariates, y = make_batches(rng, p=40, proportions=(MIXED, FIRST_ONLY, (0.1, 0.9)))
    X, batches = np.r_[X, X + rng.normal(size=40)], np.r_[covariates["batch"], covariates["batch"] + 3]
    X += rng.normal(0, 0.1, X.shape)
    model = LSBH(significance=0.001).fit(X, np.r_[y, y], subjects=np.arange(300) % 150, covariates=batches)
    assert adjusted_rand_score(np.r_[y, y], model.labels_) == 1


def test_validate_clusters_merges_batches():
    X, covariates, _ = make_batches(np.random.default_rng(0), p=40)
    assert not validate_clusters(
        X, covariates["batch"], covariates=covariates, significance=0.001
    ).labels.any()


def test_load_restores_adjustment_without_small_batches(study, tmp_path):
    model, X, frame, _, is_training = study
    model.save(tmp_path / "model.json")
    stored = json.loads((tmp_path / "model.json").read_text())["adjustment"]
    assert stored["covariates"][0]["levels"] == ["0", "1", "2"]
    assert len(stored["effects"]) == 4
    loaded, rows = load(tmp_path / "model.json"), frame["batch"].isin([0, 2, 4]).to_numpy()
    expected = model.apply(X[rows], covariates=frame[rows])
    actual = loaded.apply(X[rows], covariates=frame[rows])
    pd.testing.assert_frame_equal(actual.assignments, expected.assignments)
    pd.testing.assert_frame_equal(actual.tests, expected.tests)
    restored = restore_fitted_model(loaded, X[is_training], covariates=frame[is_training])
    np.testing.assert_array_equal(restored.labels_, model.labels_)


def test_predict_estimates_new_batch_or_leaves_it_unassigned(study):
    model, X, frame, labels, is_training = study
    expected = np.where(frame["batch"] == 4, labels ^ labels[0] ^ model.labels_[0], -1)[~is_training]
    with pytest.warns(UserWarning, match="32 samples have the subgroup -1.*batch '5'.*batch '6'"):
        np.testing.assert_array_equal(
            model.predict(X[~is_training], covariates=frame[~is_training]), expected
        )
    result = model.apply(X[~is_training], covariates=frame[~is_training])
    np.testing.assert_array_equal(result.assignments["subgroup"], expected)
    assert result.tests[["size", "verdict"]].to_numpy().tolist() == [[50, "replicated"]]
    with pytest.raises(ValueError, match="cannot be told from a subgroup"):
        model.predict(X[-2:], covariates=frame[-2:])


def test_predict_rejects_absent_covariates(study):
    model, X, frame, *_ = study
    with pytest.raises(ValueError, match=r"adjusted for \['batch', 'age'\]"):
        model.predict(X)
    with pytest.raises(ValueError, match=r"lack \['age'\]"):
        model.predict(X, covariates=frame["batch"])


@pytest.mark.parametrize(
    ("values", "is_categorical"),
    [
        (np.arange(60) // 3, True),
        (20190301 + np.arange(60) % 4 * 100.0, True),
        (np.arange(60) < 9, True),
        (["a", "b", "c"] * 20, True),
        (pd.Categorical(np.arange(60) // 2 + 0.5), True),
        (pd.array(np.arange(60) % 3, "Int64"), True),
        (np.resize([104, 233, 310, 457, 612, 980], 28), True),
        (np.resize([11, 12, 13, 14, 15, 16], 20), True),
        (np.resize(np.arange(201, 209), 17), True),
        (101 + np.arange(60) // 2, True),
        (20 + np.arange(60) % 45, False),
        (20 + np.arange(200) % 45, False),
        (np.random.default_rng(0).normal(170, 9, 200).round(), False),
        (np.random.default_rng(0).integers(20, 80, 20), False),
        (np.linspace(0, 1, 60).astype(str), False),
    ],
)
def test_encode_covariates_infers_type(values, is_categorical):
    frame = align_covariates(values, None, pd.RangeIndex(len(values)))
    design = encode_covariates(frame, np.arange(len(values)), None, ())[1]
    assert design.is_categorical == (is_categorical,)


def test_align_covariates_uses_index():
    samples, series = pd.Index(["a", "b", "c"]), pd.Series([3, 2, 1], ["c", "b", "a"], name="dose")
    for covariates in series, series.to_frame(), {"dose": series}, series.rename_axis("id").reset_index():
        assert align_covariates(covariates, None, samples).to_dict("list") == {"dose": [1, 2, 3]}


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        ({"plate": np.arange(40) % 4, "site": np.arange(40) % 2}, "collinear: 'site'"),
        ({"a": np.arange(40) / 7, "b": np.arange(40) / 3}, "collinear: 'a'"),
        ({"site": np.arange(40) // 10}, r"explain the classes \[0, 1\] entirely"),
        ({"site": ["a"] * 40}, "constant"),
        ({"name": [f"s{row}" for row in range(40)]}, "alone in"),
        ({"sex": [None, "f", "m", "f"] * 10}, r"'sex'.*missing.*\[0, 4,"),
        ({"age": np.r_[np.nan, np.arange(39) / 3]}, "'age' must have a finite number"),
        ([1, 2], "one row for each of the 40 samples"),
        ("batch", "not the name of a column"),
    ],
)
def test_fit_rejects_invalid_covariates(covariates, message):
    with pytest.raises(ValueError, match=message):
        LSBH().fit(np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) // 20, covariates=covariates)


def test_fit_rejects_covariates_with_continuous_response():
    X = np.random.default_rng(0).normal(size=(100, 3))
    with pytest.raises(ValueError, match='require response="classes"'):
        LSBH(response="continuous").fit(X, X[:, 0], covariates=np.arange(100) % 2)
