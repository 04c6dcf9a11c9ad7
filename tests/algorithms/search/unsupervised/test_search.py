"""The default method's treatment of classes, shapes, outliers and replicates."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from bench import scenarios, tie_scenarios
from lsbh_gpu import LSBH, validate_clusters
from lsbh_gpu.model.tree import LEAF
from tests.fitted import make_shifted_groups


def test_fit_searches_whole_classes_across_tree_leaves():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((900, 3)), np.repeat(["across", "around"], [600, 300])
    X[600:, 0] = 0.3 * X[600:, 0]
    X[600:, 1] += rng.choice([-9, 9], 300)
    X[:600, 0] *= 4
    X[:600, :2] = X[:600, :2] @ [[1, 1], [-0.3, 0.3]]
    model = LSBH().fit(X, y)
    assert (model.rules_.tree.region[model.rules_.tree.feature == LEAF] == 0).sum() > 1
    assert model.verdicts_["n_subgroups"].tolist() == [1, 2]


@pytest.mark.parametrize(("shifted_count", "subgroup_count"), [(1, 1), (4, 1), (6, 2)])
def test_fit_distinguishes_outliers_from_subgroup_by_size(shifted_count, subgroup_count):
    is_shifted = np.arange(60) < shifted_count
    model = LSBH().fit(make_shifted_groups(is_shifted.astype(int), n_features=200, n_shifted=40))
    assert len(model.subgroups_) == subgroup_count
    np.testing.assert_array_equal(model.outliers_, is_shifted & (subgroup_count == 1))


def test_fit_assigns_status_to_each_class():
    rng = np.random.default_rng(0)
    bimodal = make_shifted_groups(np.arange(100) % 2, n_features=20)
    blocks = [
        bimodal,
        rng.standard_normal((100, 20)),
        scenarios.make_arc(rng, 1.0).X,
        bimodal[:8] + 1,
        bimodal + 1,
    ]
    y = np.repeat(list("abcde"), list(map(len, blocks)))
    model = LSBH(hunt_in=list("abcd")).fit(np.vstack(blocks), y)
    expected = ["subgroups", "none found", "a continuum", "too small to test", "not searched"]
    assert model.verdicts_["verdict"].tolist() == expected
    assert model.subgroups_["class"].tolist() == list("aabcde")


def test_fit_splits_by_p_values_adjusted_for_class_count():
    tests = LSBH().fit(make_shifted_groups(np.arange(200) < 25), np.arange(200) // 50).tests_
    assert ((tests["adjusted_p_value"] <= 0.05) == (tests["verdict"] == "subgroups")).all()
    assert tests["adjusted_p_value"][0] == pytest.approx(4 * tests["p_value"][0])


def test_fit_counts_replicates_once_and_reports_all_rows():
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(8), 10)
    X = 5 * rng.standard_normal((8, 30))[subjects] + rng.standard_normal((80, 30))
    assert LSBH().fit_predict(X).any()
    model = LSBH().fit(X, subjects=subjects)
    assert model.verdicts_[["verdict", "size"]].to_numpy().tolist() == [["too small to test", 80]]


@pytest.mark.parametrize(
    "options",
    [{"columns": 12}, {"columns": 5, "rows": 4}, {"columns": 10, "p": 20}],
    ids=["row", "grid", "noise"],
)
def test_fit_finds_every_group_of_lattice(options):
    X, truth, *_ = scenarios.make_lattice_groups(np.random.default_rng(0), size=40, **options)
    assert adjusted_rand_score(truth, LSBH().fit_predict(X)) > 0.98


@pytest.mark.parametrize("scenario", [scenarios.make_rings, scenarios.make_moons])
def test_fit_draws_connected_shapes_with_union_of_boxes(scenario):
    training, test = (scenario(np.random.default_rng(seed), 1000) for seed in (0, 1))
    model = LSBH().fit(training.X)
    (rule,) = model.rules_.nodes
    assert not rule.is_half_space
    assert adjusted_rand_score(test.truth, model.predict(test.X)) > 0.93


@pytest.mark.parametrize("name", ["a cycle", "a horseshoe", "a very thick arc", "a Swiss roll"])
def test_fit_reports_curved_data_as_continuum(name):
    scenario = (scenarios.NULL_SCENARIOS | scenarios.EXTRA_NULL_SCENARIOS)[name]
    verdicts = LSBH().fit(scenario(np.random.default_rng(0)).X).verdicts_
    assert verdicts[["verdict", "adjusted_p_value"]].to_numpy().tolist() == [["a continuum", 1]]


def test_fit_finds_single_bimodal_feature_among_mixed_units():
    truth, X = np.arange(300) % 3 == 0, np.random.default_rng(0).standard_normal((300, 40))
    X[:, 17] += 9 * truth
    model = LSBH().fit(X * np.geomspace(1e-3, 1e4, 40))
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert np.count_nonzero(model.rules_.nodes[0].projection.loadings[0]) == 1


def test_fit_finds_diffuse_minority_that_resembles_outliers():
    truth = np.arange(120) < 9
    X = np.random.default_rng(0).standard_normal((120, 200)) * np.where(truth, 3, 1)[:, None]
    X[truth, :40] += 7
    assert adjusted_rand_score(truth, LSBH().fit_predict(X)) == 1


def test_fit_passes_whole_level_to_children_of_clear_split():
    hierarchy = LSBH().fit(make_shifted_groups(np.arange(200) % 2)).hierarchy_
    best = hierarchy[hierarchy["parent"] == 0].nsmallest(1, "p_value").iloc[0]
    assert best["adjusted_p_value"] == pytest.approx(min(2 * best["p_value"], 1))
    hierarchy = LSBH().fit(make_shifted_groups(np.arange(120) % 3)).hierarchy_
    significant = hierarchy[hierarchy["significant"]]
    assert significant["adjusted_p_value"].max() < 2 * significant["p_value"].max()


def test_fit_keeps_earlier_cuts_when_more_subgroups_are_requested():
    X = np.random.default_rng(0).standard_normal((600, 4)) * [4, 3, 2, 1]
    default, extended = LSBH().fit(X), LSBH(n_subgroups=25).fit(X)
    assert len(set(extended.labels_)) == 25
    np.testing.assert_array_equal(extended.get_labels(10), default.get_labels(10))


def test_validate_clusters_merges_over_split_k_means():
    X, truth, *_ = scenarios.make_scattered_groups(np.random.default_rng(0), 4, 5)
    labels = validate_clusters(X, KMeans(11, random_state=0).fit_predict(X)).labels
    assert adjusted_rand_score(truth, labels) > 0.95


@pytest.mark.parametrize("shape", [(80, 12), (300, 6), (300, 6, True)])
def test_fit_finds_no_further_subgroup_among_incomplete_samples(shape):
    cases = [scenarios.make_incomplete_groups(np.random.default_rng(seed), *shape) for seed in range(8)]
    counts = [len(set(LSBH().fit_predict(case.X))) for case in cases]
    assert counts.count(2) >= 7


def test_fit_assigns_mean_imputed_samples_by_their_other_features():
    cases = [scenarios.make_incomplete_groups(np.random.default_rng(seed), 300, 6, True) for seed in range(8)]
    assert np.median([adjusted_rand_score(case.truth, LSBH().fit_predict(case.X)) for case in cases]) > 0.8


def test_fit_leaves_sparse_ends_of_curve_attached():
    cases = [scenarios.make_cubic_curve(np.random.default_rng(seed)) for seed in range(20)]
    assert sum(LSBH().fit_predict(case.X).any() for case in cases) <= 2


def test_fit_separates_sparse_arc_from_dense_one():
    X, truth, *_ = scenarios.make_moons(np.random.default_rng(0), 1200)
    is_kept = (truth == 0) | (np.arange(1200) % 8 == 1)
    assert adjusted_rand_score(truth[is_kept], LSBH().fit_predict(X[is_kept])) > 0.95


@pytest.mark.parametrize("size", [60, 600])
def test_fit_seldom_splits_horseshoe(size):
    """Chance gaps split half of the small ones, and uneven speed a tenth of the large ones."""
    cases = [
        scenarios.make_horseshoe(np.random.default_rng(seed), size) for seed in range(8 if size < 100 else 4)
    ]
    assert sum(LSBH().fit_predict(case.X).any() for case in cases) <= 1


def test_fit_seldom_splits_thick_arc_among_noise_features():
    """Standardized noise hides most of the folding, and makes the sides look convex."""
    cases = [scenarios.make_arc_with_noise_features(np.random.default_rng(seed)) for seed in range(4)]
    assert sum(LSBH().fit_predict(case.X).any() for case in cases) <= 1


def test_fit_finds_no_community_among_imputed_binary_items():
    scenario = tie_scenarios.NULL_SCENARIOS["5 binary items of one trait, n=2000"]
    assert sum(LSBH().fit_predict(scenario(np.random.default_rng(seed)).X).any() for seed in range(5)) <= 1
