"""Real fits with each kind of split, through rules, the model file, replication, stability and reports."""

from typing import NamedTuple

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from bench.scenarios import Case, make_lattice_groups, make_moons
from lsbh_gpu import LSBH, load, validate_clusters
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.report import Plots, write_apply_report, write_run_report
from tests.cohorts import make_planted_groups
from tests.report.helpers import ParsedPage, extract_svg_texts


def make_thin_rings(rng):
    truth, angle = np.arange(600) % 2, rng.uniform(0, 2 * np.pi, 600)
    X = np.c_[np.cos(angle), np.sin(angle)] * (1 - 0.7 * truth)[:, None]
    return Case(X + 0.03 * rng.standard_normal(X.shape), truth)


def make_bimodal_feature(rng):
    """Make standardized features, of which x8 is bimodal and six others share a larger factor."""
    truth, X = np.arange(200) % 2, rng.standard_normal((200, 12))
    X[:, :6] += 2 * rng.standard_normal((200, 1))
    X[:, 8] += 8 * truth
    return Case((X - X.mean(axis=0)) / X.std(axis=0), truth)


SCENARIOS = {
    "moons": make_moons,
    "rings": make_thin_rings,
    "row of groups": lambda rng: make_lattice_groups(rng, 30),
    "bimodal feature": make_bimodal_feature,
}


class FittedCase(NamedTuple):
    model: LSBH
    training: Case
    validation: Case


def select_scenarios(*names):
    return pytest.mark.parametrize("fitted", names, indirect=True)


@pytest.fixture(scope="module", params=SCENARIOS)
def fitted(request):
    training, validation = (SCENARIOS[request.param](np.random.default_rng(seed)) for seed in range(2))
    return FittedCase(LSBH(significance=0.01).fit(training.X), training, validation)


def test_predict_recovers_groups_after_load(fitted, tmp_path):
    model, training, validation = fitted
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert adjusted_rand_score(training.truth, model.labels_) > 0.95
    assert adjusted_rand_score(validation.truth, loaded.predict(validation.X)) > 0.8
    assert loaded.rules_.text() == model.rules_.text()
    for cut in None, "best", 12:
        np.testing.assert_array_equal(loaded.predict(training.X, n_subgroups=cut), model.get_labels(cut))


def test_apply_replicates_every_split(fitted):
    tests = fitted.model.apply(fitted.validation.X).tests
    assert tests["verdict"].tolist() == ["replicated"] * fitted.training.truth.max()


def test_apply_does_not_replicate_in_uniform_data(fitted):
    X = fitted.training.X
    uniform = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), X.shape)
    assert not (fitted.model.apply(uniform).tests["adjusted_p_value"] < 0.005).any()


def test_assess_stability_is_high_for_separate_groups(fitted):
    assert fitted.model.assess_stability(fitted.training.X, n_subsamples=3).stability_.mean() > 0.9


@select_scenarios("moons", "rings", "row of groups")
def test_validate_clusters_merges_fragments_of_each_group(fitted):
    X, truth = fitted.training.X, fitted.training.truth
    clusters = 3 * truth
    for group in np.unique(truth):
        clusters[truth == group] += KMeans(3, random_state=0).fit_predict(X[truth == group])
    assert adjusted_rand_score(truth, validate_clusters(X, clusters, significance=0.01).labels) > 0.95


def test_plots_draws_every_figure_of_a_split(fitted):
    plots = Plots(fitted.model, fitted.training.X)
    for method in plots.space, plots.null, plots.heatmap, plots.loadings, plots.sparsity, plots.tuning:
        assert any(text.startswith("all samples: ") for text in extract_svg_texts(method("all").render_svg()))
    node = fitted.model.parts_[0]
    expected = -np.log10(node.p_value) if node.null_statistics is None else node.statistic
    assert plots.null("all").axes[0].lines[0].get_xdata()[0] == expected


@select_scenarios("moons", "rings")
def test_reports_describe_rule_of_boxes(fitted, tmp_path):
    model, training, validation = fitted
    assert not model.rules_.nodes[0].is_half_space
    assert model.rules_.text().count("\n      or ") == len(model.rules_.nodes[0].boxes) - 1
    page = ParsedPage(write_run_report(tmp_path / "run", model, training.X))
    assert {"part-01-space", "part-01-tuning"} <= set(page.figures)
    assert "chosen by nested bootstrap" in page.text
    page = ParsedPage(write_apply_report(tmp_path / "apply", model, model.apply(validation.X)))
    assert "boundary of its fixed region" in page.text
    assert len(page.figures) == 1


@select_scenarios("moons")
def test_plots_space_shades_only_samples_in_union(fitted):
    axes = Plots(fitted.model, fitted.training.X).space("all").axes[0]
    assert fitted.model.rules_.nodes[0].is_union
    assert len(fitted.model.rules_.nodes[0].list_bounded_axes()) > 2
    (region,) = axes.collections[0].get_paths()
    inside_fractions = [region.contains_points(line.get_xydata()).mean() for line in axes.lines[:2]]
    np.testing.assert_allclose(inside_fractions, [1, 0], atol=0.03)


@select_scenarios("bimodal feature")
def test_fit_uses_only_the_bimodal_feature(fitted):
    assert fitted.model.features_["feature"].tolist() == ["x8"]
    assert fitted.model.tests_["peel_fraction"].isna().all()


def test_nonsignificant_cut_is_marked_in_every_output(tmp_path):
    X, validation = np.random.default_rng(0).standard_normal((2, 200, 10))
    model = LSBH(n_subgroups=4, significance=0.001).fit(X).assess_stability(X, n_subsamples=3)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict(X), model.labels_)
    assert loaded.rules_.text().count("not significant") == 3
    assert np.isfinite(model.stability_).all()
    assert loaded.apply(validation).tests["verdict"].tolist() == ["not replicated"] * 3
    page = ParsedPage(write_run_report(tmp_path, model, X))
    assert "No subgroups were found. As requested, this page shows 4 groups" in page.text
    assert "threshold, in a valley" not in page.text


@pytest.mark.parametrize("seed", range(4))
def test_labels_equal_predict_with_missing_values(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, 4))
    X[:70, 0] += 9
    X[rng.random(X.shape) < 0.1] = np.nan
    model = LSBH(n_subgroups=8).fit(X)
    np.testing.assert_array_equal(model.labels_, model.predict(X))


def test_fit_routes_samples_again_only_with_replicates(monkeypatch):
    X, route_samples, calls = make_planted_groups(0, p=20)[0], RuleSet.route_samples, []

    def record_call(*args, **kwargs):
        calls.append(args)
        return route_samples(*args, **kwargs)

    monkeypatch.setattr(RuleSet, "route_samples", record_call)
    LSBH().fit(X)
    assert not calls
    model = LSBH(n_subgroups=4).fit(X, subjects=np.arange(len(X)) % 50)
    assert len(calls) == 1
    np.testing.assert_array_equal(model.labels_, model.predict(X))


@pytest.mark.parametrize(("n_test_resamples", "expected"), [(None, 0), (40, 40)])
def test_n_null_samples_counts_simulated_replicates(n_test_resamples, expected):
    X = make_planted_groups(0, p=20)[0]
    tests = LSBH(n_test_resamples=n_test_resamples).fit(X).tests_
    assert tests["statistic"].notna().any()
    assert tests["n_null_samples"].tolist() == (expected * tests["statistic"].notna()).tolist()
