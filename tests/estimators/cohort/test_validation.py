import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lsbh_gpu import LSBH, load
from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.data.feature_matrix import as_feature_matrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.estimators.cohort.absent_features import find_absent_columns, validate_box_scores
from lsbh_gpu.estimators.cohort.class_codes import validate_class_codes
from lsbh_gpu.estimators.cohort.missing_values import find_undecided_rows
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import LinearProjection, SplitRule
from lsbh_gpu.model.tree import LEAF, Tree
from tests.cohorts import make_cohort

IS_MARKED = np.arange(60) % 3 == 0


def fit_model(X, y=None):
    return LSBH(peel_fraction=0.1, min_support=0.1, n_test_resamples=99).fit(X, y)


def make_log_values(seed):
    levels = np.random.default_rng(50).uniform(5, 11, 120)
    X = levels + 0.5 * np.random.default_rng(seed).standard_normal((60, 120))
    X[IS_MARKED, :15] += 2
    return X


def make_counts(seed, feature_count=300, marker_count=25):
    means = np.tile(np.random.default_rng(50).lognormal(4, 1.2, feature_count), (60, 1))
    means[IS_MARKED, :marker_count] *= 5
    return np.random.default_rng(seed).negative_binomial(10, 10 / (10 + means)).astype(float)


def standardize_columns(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


@pytest.fixture(scope="module")
def log_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    fit_model(make_log_values(0)).save(path)
    return load(path)


@pytest.fixture(scope="module")
def count_model():
    return fit_model(make_counts(0))


@pytest.fixture(scope="module")
def class_model():
    X, y, _ = make_cohort(0)
    return fit_model(X, (y == "b").astype(int))


SCALE_CHANGES = {
    "unlogged": np.exp2,
    "logged twice": np.log2,
    "natural logarithm": lambda X: X * np.log(2),
    "log10": lambda X: X * np.log10(2),
    "z-scores": standardize_columns,
    "centered": lambda X: X - X.mean(axis=0),
    "larger unit": lambda X: X / 1000,
    "shift": lambda X: X + 3,
}


@pytest.mark.parametrize("name", SCALE_CHANGES)
@pytest.mark.parametrize("sample_count", [1, 3, 60])
def test_predict_and_apply_reject_other_scale(log_model, name, sample_count):
    X = SCALE_CHANGES[name](make_log_values(1))[:sample_count]
    for method in log_model.predict, log_model.apply:
        with pytest.raises(ValueError, match="another scale"):
            method(X)


@pytest.mark.parametrize("change", [np.log1p, standardize_columns, lambda X: np.log2(1 + 40 * X)])
@pytest.mark.parametrize("sample_count", [1, 60])
def test_predict_rejects_processed_counts(count_model, change, sample_count):
    with pytest.raises(ValueError, match="another scale"):
        count_model.predict(change(make_counts(1))[:sample_count])


@pytest.mark.parametrize(
    "change", [lambda X: X + 2, lambda X: X / 4 + 6, lambda X: X.assign(gene2=1000 * X["gene2"])]
)
def test_apply_rejects_other_scale_with_labels(class_model, change):
    X, y, _ = make_cohort(1)
    with pytest.raises(ValueError, match="another scale"):
        class_model.apply(change(X), (y == "b").astype(int))


def test_predict_accepts_subsets_outliers_and_mild_batch_effects(log_model):
    X = make_log_values(1)
    expected = log_model.predict(X)
    np.testing.assert_array_equal(expected == expected[0], IS_MARKED)
    for rows in IS_MARKED, ~IS_MARKED, *([row] for row in range(60)):
        np.testing.assert_array_equal(log_model.predict(X[rows]), expected[rows])
    batch_effect = 0.2 + np.random.default_rng(2).normal(0, 0.25, X.shape[1])
    np.testing.assert_array_equal(log_model.predict(X + batch_effect), expected)
    X[:3] *= 30
    np.testing.assert_array_equal(log_model.predict(X)[3:], expected[3:])


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
def test_predict_accepts_other_depths(count_model, as_matrix):
    X, rng = make_counts(1), np.random.default_rng(2)
    expected = count_model.predict(X)
    for scaled in 20 * X, 1e6 * X / X.sum(axis=1, keepdims=True), rng.binomial(X.astype(int), 0.1):
        np.testing.assert_array_equal(count_model.predict(as_matrix(scaled)), expected)


def test_predict_accepts_rare_class():
    X, y = make_log_values(0), np.where(np.arange(60) < 3, "rare", "common")
    X[:3] += 4
    model = fit_model(X, y)
    np.testing.assert_array_equal(
        model.predict(make_log_values(1)[:8] + 4, ["rare"] * 8), [model.labels_[0]] * 8
    )


def test_predict_rejects_mixed_scales_that_apply_flags(log_model):
    X = make_log_values(1)
    X[:15] = np.exp2(X[:15])
    with pytest.raises(ValueError, match="25% of the samples are on another scale"):
        log_model.predict(X)
    assert np.flatnonzero(log_model.apply(X).assignments["unusual_scale"]).tolist() == list(range(15))


@pytest.mark.parametrize(("feature_count", "marker_count"), [(300, 25), (2000, 200)])
def test_predict_and_apply_reject_targeted_panel(feature_count, marker_count):
    model, X = (
        fit_model(make_counts(0, feature_count, marker_count)),
        make_counts(1, feature_count, marker_count),
    )
    expected, columns = model.predict(X), np.arange(feature_count)
    is_dropped = (columns >= marker_count) & (columns % 3 == 0)
    np.testing.assert_array_equal(model.predict(np.where(is_dropped, np.nan, X)), expected)
    panel = np.where(columns < marker_count + 2, X, np.nan)
    for method in model.predict, model.apply:
        with pytest.raises(ValueError, match="size factor"):
            method(panel)


def test_predict_rejects_missing_weight(log_model):
    X = make_log_values(1)
    X[:, :12] = np.nan
    with pytest.raises(ValueError, match="At most 40% may be missing"):
        log_model.predict(X)


def test_validate_box_scores_rejects_shrinkage_across_nonzero_bound():
    statistics = FeatureStatistics(np.arange(3), np.zeros(3), np.zeros(3), np.ones(3), np.ones(3), 2.0)
    projection, is_absent = (
        LinearProjection(np.arange(3), np.zeros(3), np.ones((1, 3))),
        np.array([True, False, False]),
    )
    scores = np.repeat([[-2.0], [4.0]], 10, axis=0)
    nodes = [
        SplitRule("all", projection, (Box(np.array([bound]), np.array([np.inf])),), (0, 1))
        for bound in (0.0, 5.0)
    ]
    validate_box_scores(nodes[0], scores, statistics, is_absent)
    with pytest.raises(ValueError, match="moves samples across the bounds"):
        validate_box_scores(nodes[1], scores, statistics, is_absent)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_find_absent_columns_requires_every_row_missing(convert):
    X = np.zeros((100, 3))
    X[:, 0] = X[:-1, 1] = np.nan
    matrix = as_feature_matrix(convert(X)).select_columns(np.array([0, 1, 2, -1]))
    assert find_absent_columns(matrix).tolist() == [True, False, False, True]


def test_find_undecided_rows_finds_middle_region():
    arrays = (
        [0, LEAF, 0, LEAF, LEAF],
        [1.0, 0, 2, 0, 0],
        [True] * 5,
        [1, LEAF, 3, LEAF, LEAF],
        [2, LEAF, 4, LEAF, LEAF],
    )
    tree = Tree(*map(np.array, arrays), np.array([0, 0, 0, 1, 0]))
    rules = RuleSet(("x",), Transform(), tree, (0, 1), ("outer", "middle"))
    X = as_feature_matrix(np.array([[np.nan], [1.5]]))
    assert find_undecided_rows(rules, X).tolist() == [True, False]


def test_predict_and_apply_reject_swapped_classes(class_model):
    X, y, _ = make_cohort(1)
    for method in class_model.predict, class_model.apply:
        with pytest.raises(ValueError, match="class labels are swapped"):
            method(X, (y == "a").astype(int))


@pytest.mark.parametrize("permutation", [[1, 2, 0, 3], [0, 1, 3, 2]])
def test_validate_class_codes_rejects_permutations(permutation):
    predicted = np.repeat(np.arange(4), 10)
    with pytest.raises(ValueError, match="swapped"):
        validate_class_codes(np.array(permutation)[predicted], predicted)


def test_validate_class_codes_accepts_uninformative_predictions():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [10, 30])
    for probability in np.linspace(0, 1, 100):
        validate_class_codes(labels, (rng.random(40) < probability).astype(int))


def test_predict_accepts_text_for_numeric_labels(class_model):
    X, y, _ = make_cohort(1)
    codes = (y == "b").astype(int)
    np.testing.assert_array_equal(class_model.predict(X, codes.astype(str)), class_model.predict(X, codes))


def test_apply_excludes_unlabeled_samples_of_unreliable_tree():
    """Class "a" coincides with one subgroup of class "b", which the second cohort lacks."""
    y, rng = np.repeat(["a", "b"], [40, 160]), np.random.default_rng(0)
    old, new = rng.standard_normal((2, 200, 5))
    old[:120, 0] += 8
    new[:40, 0] += 8
    model = fit_model(old, y)
    assert model.apply(new).tests["verdict"].tolist() == ["not tested: no labels given"]
    assert model.apply(new, y).tests["verdict"].tolist() == ["not replicated"]


@pytest.mark.parametrize(
    ("training_name", "cohort_name"),
    [("ENSG{:011}.3", "ENSG{:011}.7"), ("Hla-{}", "HLA.{}"), ("{}_at", "X{}_at")],
)
def test_apply_matches_rewritten_feature_names(training_name, cohort_name):
    old, new = pd.DataFrame(make_log_values(0)), pd.DataFrame(make_log_values(1))
    model = fit_model(old.rename(columns=training_name.format))
    result = model.apply(new.rename(columns=cohort_name.format).iloc[:, ::-1])
    expected = model.predict(new.rename(columns=training_name.format))
    np.testing.assert_array_equal(result.assignments["subgroup"], expected)
    assert result.missing_features == ()


def test_apply_rejects_ambiguous_feature_names(class_model):
    X = make_cohort(1)[0]
    with pytest.raises(ValueError, match="more than one way"):
        class_model.apply(X.rename(columns={"gene0": "Gene0", "gene20": "GENE0"}))


def test_apply_does_not_match_default_names_off_by_one(log_model):
    X = make_log_values(1)
    result = log_model.apply(pd.DataFrame(X, columns=[f"x{index + 1}" for index in range(X.shape[1])]))
    np.testing.assert_array_equal(result.assignments["subgroup"], log_model.predict(X))


@pytest.mark.parametrize("fill_value", [0.0, -1.0, 20.0])
@pytest.mark.parametrize("filled_count", [4, 6, 10, 15])
def test_predict_and_apply_reject_filled_markers(log_model, filled_count, fill_value):
    X, weights = make_log_values(1), log_model.features_.query("score == 's1'")
    columns = list(dict.fromkeys([*(int(name[1:]) for name in weights["feature"]), *range(15)]))
    X[:, columns[:filled_count]] = fill_value
    for method in log_model.predict, log_model.apply:
        with pytest.raises(ValueError, match=r"x\d+.* are constant and far from their training range"):
            method(X)


def test_predict_rejects_zero_filled_counts(count_model):
    X = make_counts(1)
    X[:, :25] = 0
    with pytest.raises(ValueError, match="are constant"):
        count_model.predict(X)


def test_predict_accepts_filled_features_outside_rules(log_model):
    X = make_log_values(1)
    expected = log_model.predict(X)
    X[:, np.setdiff1d(np.arange(120), log_model.rules_.nodes[0].projection.features)[-3:]] = 0
    np.testing.assert_array_equal(log_model.predict(X), expected)


def test_predict_accepts_subgroup_whose_markers_are_zero():
    old, new = make_log_values(0), make_log_values(1)
    old[~IS_MARKED, :3] = new[~IS_MARKED, :3] = 0
    model = fit_model(old)
    np.testing.assert_array_equal(model.predict(new[~IS_MARKED]), model.labels_[~IS_MARKED])


@pytest.mark.parametrize("label", ["a", "b"])
@pytest.mark.parametrize("other_count", [0, 2])
def test_predict_and_apply_reject_swap_with_absent_or_tiny_class(class_model, label, other_count):
    X, y, _ = make_cohort(1)
    rows = np.r_[np.flatnonzero(y == label)[:24], np.flatnonzero(y != label)[:other_count]]
    codes = (y[rows] == "b").astype(int)
    for method in class_model.predict, class_model.apply:
        with pytest.raises(ValueError, match="24 of 24 checked samples labeled"):
            method(X.iloc[rows], 1 - codes)
    assert len(class_model.predict(X.iloc[rows], codes)) == len(rows)


@pytest.mark.parametrize("separation", [0.0, 0.5, 1.5])
def test_predict_accepts_single_class_of_overlapping_classes(separation):
    rng, y = np.random.default_rng(0), np.repeat([0, 1], [15, 45])
    model = fit_model(rng.normal(8, 1, (60, 30)) + separation * np.outer(y, np.arange(30) < 5), y)
    for _ in range(30):
        assert not model.predict(rng.normal(8, 1, (8, 30)) + rng.normal(0, 0.3, 30), [0] * 8).any()


def test_predict_names_single_feature_in_other_units():
    old, new = np.random.default_rng(0).normal(
        [90, 5.3, 26, 125, 120, 0.9], [8, 0.3, 3, 12, 25, 0.15], (2, 60, 6)
    )
    old[IS_MARKED, :2] += [55, 2]
    new[IS_MARKED, :2] += [55, 2]
    with pytest.raises(ValueError, match=r"(in|of) 'x5'[. ]"):
        fit_model(old).predict(new * [1, 1, 1, 1, 1, 88.4])
