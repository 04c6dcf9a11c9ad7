import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bench import replication
from lsbh_gpu import LSBH, load
from lsbh_gpu.data.simulation import simulate
from tests.cohorts import make_cohort


@pytest.fixture(scope="module")
def model():
    X, y, _ = make_cohort(0)
    return LSBH().fit(X, y)


@pytest.fixture(scope="module")
def univariate_model():
    values = np.tile([-4, 4], 100) + np.random.default_rng(0).standard_normal(200)
    return LSBH().fit(values[:, None])


def list_statuses(result):
    return result.tests["verdict"].tolist()


def has_warning(result, phrase):
    return any(phrase in warning for warning in result.warnings)


def test_apply_replicates_clear_split(model):
    X, y, _ = make_cohort(1)
    result = model.apply(X, y)
    assert (list_statuses(result), result.warnings) == (["replicated"], ())
    np.testing.assert_array_equal(result.assignments["subgroup"], model.predict(X, y))
    assert result.assignments["sample"].tolist() == X.index.tolist()
    assert (result.positions["b"] >= 0).sum() == result.tests["n_in_box"][0] == 40


def test_apply_assigns_but_does_not_replicate_absent_split(model):
    result = model.apply(*make_cohort(1, distance=0)[:2])
    assert (list_statuses(result), result.warnings) == (["not replicated"], ())
    assert result.assignments["subgroup"].nunique() == 3


@pytest.mark.parametrize("name", [name for name in replication.NULL_SCENARIOS if "the " not in name[:4]])
@pytest.mark.slow
def test_apply_controls_false_replication_rate(name):
    source = replication.iterate_replication_tests(replication.NULL_SCENARIOS[name], np.random.default_rng(1))
    assert sum(next(source)[0]["verdict"].eq("replicated").any() for _ in range(20)) <= 3


def test_apply_requires_antimode_at_threshold(univariate_model):
    noise = np.random.default_rng(1).standard_normal(300)
    shifted = univariate_model.apply((np.tile([0, 6], 150) + 0.7 * noise)[:, None])
    assert list_statuses(shifted) == ["a valley, but not at the cut"]
    assert has_warning(shifted, "not where the rule cuts")
    with_deeper_antimode = univariate_model.apply((np.tile([-1.2, 1.2, 7], 100) + 0.4 * noise)[:, None])
    assert list_statuses(with_deeper_antimode) == ["replicated"]


def test_apply_matches_features_by_name(model):
    X, y, _ = make_cohort(1)
    shuffled = X.iloc[:, ::-1].assign(extra=1.0, remark="text")
    pd.testing.assert_frame_equal(model.apply(shuffled, y).assignments, model.apply(X, y).assignments)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_apply_treats_absent_features_as_missing(convert):
    X, y, _ = make_cohort(0, p=60)
    model = LSBH(preprocess="counts").fit(np.exp(X / 2), y)
    new, absent_names = np.exp(make_cohort(1, p=60)[0] / 2), ["gene0", "gene30", "gene31"]
    subset = new.drop(columns=absent_names)
    result = model.apply(convert(subset), y, feature_names=subset.columns)
    blanked = new.assign(**dict.fromkeys(absent_names, np.nan))
    np.testing.assert_allclose(result.positions["b"], model.apply(blanked, y).positions["b"])
    np.testing.assert_array_equal(result.assignments["subgroup"], model.predict(blanked, y))
    assert "gene0" in result.missing_features
    assert has_warning(result, "'gene0'")
    assert list_statuses(result) == ["replicated"]


def test_apply_rejects_excess_missing_weight(model):
    X, y, _ = make_cohort(1)
    with pytest.raises(ValueError, match="At most 40% may be missing"):
        model.apply(X.iloc[:, 7:], y)
    with pytest.raises(ValueError, match="None of the model's features"):
        model.apply(X.add_prefix("other "), y)
    with pytest.raises(ValueError, match=r"'gene39'\. Give the samples' classes"):
        model.apply(X.iloc[:, :-1])
    with pytest.raises(ValueError, match="no feature names"):
        model.apply(X.to_numpy()[:, :-1], y)
    assert list_statuses(model.apply(X.iloc[:, :-1], y)) == ["replicated"]


def test_apply_flags_incomplete_samples(model):
    X, y, _ = make_cohort(1)
    X.iloc[1:3, :8] = np.nan
    result = model.apply(X, y)
    assert np.flatnonzero(result.assignments["incomplete"]).tolist() == [1, 2]
    assert result.tests["n_tested"][0] == 78


def test_apply_names_samples_and_features_on_other_scale(model):
    X, y, _ = make_cohort(1)
    assert has_warning(model.apply(X.assign(gene2=X["gene2"] / 1000), y), "'gene2'")
    X.iloc[[4, 7]] = np.exp2(X.iloc[[4, 7]])
    result = model.apply(X, y)
    assert np.flatnonzero(result.assignments["unusual_scale"]).tolist() == [4, 7]
    assert list_statuses(result) == ["replicated"]


def test_apply_accepts_single_subgroup(model):
    X, y, groups = make_cohort(1)
    is_selected = (y == "b") & (groups == 1)
    assert model.apply(X[is_selected], y[is_selected]).warnings == ()


def test_apply_excludes_training_samples(model):
    (old, y, _), new = make_cohort(0), make_cohort(1)[0]
    for X in old, old.reset_index(drop=True):
        result = model.apply(X, y)
        assert result.assignments["seen_in_training"].all()
        assert list_statuses(result) == ["not tested: training samples"]
    result = model.apply(pd.concat([old[:30], new[30:]]), y)
    assert result.assignments["seen_in_training"].sum() == 30
    assert result.tests["n_tested"][0] == 60


def test_apply_recognizes_renamed_and_rescaled_training_samples(model):
    old, y, _ = make_cohort(0)
    result = model.apply((1.01 * old).round(4).reset_index(drop=True), y)
    assert result.assignments["seen_in_training"].mean() > 0.95


def test_apply_ignores_reused_ids():
    (old, y, _), new = make_cohort(0), make_cohort(1)[0]
    result = LSBH().fit(old, y, subjects=old.index).apply(new.set_axis(old.index), y, subjects=old.index)
    assert not result.assignments["seen_in_training"].any()
    assert list_statuses(result) == ["replicated"]


def test_apply_reports_unchecked_overlap(univariate_model):
    values = np.tile([-4, 4], 100) + np.random.default_rng(1).standard_normal(200)
    assert any("cannot check for overlap" in note for note in univariate_model.apply(values[:, None]).notes)


def test_apply_ignores_coincidental_duplicates_of_discrete_rows():
    old, new = np.random.default_rng(0).integers(5, size=(2, 200, 3))
    assert not LSBH().fit(old).apply(new).assignments["seen_in_training"].any()


def test_apply_accepts_string_or_missing_labels():
    (old, y, _), new = make_cohort(0), make_cohort(1)[0]
    codes = (y == "b").astype(int)
    model = LSBH().fit(old, codes)
    result = model.apply(new, [None, "1.0", *map(str, codes[2:])])
    assert result.assignments["class"].tolist() == codes.tolist()
    assert has_warning(result, "1 of 120 samples have no label")
    with pytest.raises(ValueError, match="knows the classes"):
        model.apply(new, codes + 1)


def test_apply_reports_curved_continuum():
    source = replication.iterate_replication_tests(
        replication.NULL_SCENARIOS["n=1000, a cycle"], np.random.default_rng(0)
    )
    assert next(source)[0]["verdict"].tolist() == ["a continuum"]


def test_apply_tests_boxes_of_loaded_paper_model(tmp_path):
    (X, y, _), (new, labels, _) = simulate(900, 10, rng=0), simulate(900, 10, rng=1)
    grid = {"peel_fractions": [0.1, 0.3, 0.5], "min_supports": [0.35, 0.45]}
    model = LSBH("paper", peel_fraction=0.1, min_support=0.45, n_test_resamples=99, **grid).fit(X, y)
    model.save(tmp_path / "model.json")
    result = load(tmp_path / "model.json").apply(new, labels)
    np.testing.assert_array_equal(result.assignments["subgroup"], model.predict(new))
    assert len(result.tests) == sum(len(node.boxes) for node in model.rules_.nodes) > 0
    assert result.tests["p_value"].notna().any()
    pd.testing.assert_frame_equal(result.tests, model.apply(new, labels).tests)


def test_apply_replicates_bump_only_with_high_response():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 400, 5)) * [3, 1, 1, 1, 1]
    y, new_response = (3.0 * (matrix[:, 0] > 2) + rng.normal(size=400) for matrix in (X, new))
    model = LSBH(response="continuous", peel_fraction=0.1, min_support=0.25).fit(X, y)
    new_response[0] = np.nan
    assert list_statuses(model.apply(new, new_response))[0] == "replicated"
    assert list_statuses(model.apply(new, rng.permutation(new_response)))[0] == "not replicated"
    assert list_statuses(model.apply(new))[0] == "not tested: no response given"


def test_apply_states_limits_of_overlap_check_when_it_tests(model):
    old, y, _ = make_cohort(0)
    adjusted = old + np.random.default_rng(0).normal(0, 0.1, old.shape[1])
    assert any("can miss those that were rounded" in note for note in model.apply(adjusted, y).notes)
    assert model.apply(old, y).notes == ()
