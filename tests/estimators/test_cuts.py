"""Cuts of the hierarchy and unions of boxes, in the estimator, its model file and its cohorts."""

import json
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest

from lsbh_gpu import LSBH, find_subgroups, load
from lsbh_gpu.algorithms.multiple_testing import adjust_holm
from lsbh_gpu.estimators import model_file
from lsbh_gpu.model.results import NodeStatus
from tests.estimators.test_lsbh import evaluate_rule_text
from tests.estimators.test_model_file import (
    MODELS,
    assert_tables_equal,
    read_fixture_data,
    save_and_load,
    write_edited_model,
)
from tests.hierarchies import (
    SPLITS,
    PlannedSplit,
    create_planned_search,
    fit_planned_model,
    make_ring_cohort,
    patch_search,
)

X, Y, GROUPS = make_ring_cohort()
CUTS = [
    (None, ["a", "a/1"]),
    ("significant", ["a", "a/1"]),
    ("best", ["a", "a/1", "b"]),
    (2, []),
    (3, ["a"]),
    (np.int64(6), ["a", "a/1", "a/2", "b"]),
    (7, ["a", "a/1", "a/2", "b", "b/2"]),
    ({"b": 3}, ["a", "a/1", "b", "b/2"]),
    ({"a": 2, "b": "best"}, ["a", "b"]),
]


@pytest.fixture(scope="module")
def model():
    return fit_planned_model(X, Y)


def test_fit_keeps_significant_splits_by_default(model):
    np.testing.assert_array_equal(model.labels_, GROUPS)
    assert model.tests_["part"].tolist() == ["a", "a/1", "a/1/1", "a/1/2", "a/2", "b"]
    assert model.verdicts_["n_subgroups"].tolist() == [3, 1]
    assert model.parts_[-1].rule.projection.features.tolist() == [20]
    assert not any("significant" in text for text in [*model.subgroups_, *model.notes_, str(model.rules_)])


def test_hierarchy_lists_every_node(model):
    table = model.hierarchy_
    assert list(table)[:7] == [
        "node",
        "parent",
        "class",
        "size",
        "p_value",
        "adjusted_p_value",
        "significant",
    ]
    assert table["parent"].fillna(-1).tolist() == [-1, 0, 1, 1, 0, 4, 4, -1, 7, 7, 9, 9]
    assert table.loc[table["significant"], "part"].tolist() == ["a", "a/1"]
    child_sizes = table.groupby("parent")["size"].sum()
    assert child_sizes.tolist() == table.loc[child_sizes.index, "size"].tolist()


def test_hierarchy_counts_replicates():
    twice = pd.concat([X, X + 0.001], ignore_index=True)
    model = fit_planned_model(twice, np.tile(Y, 2), subjects=np.tile(np.arange(len(X)), 2), n_subgroups=3)
    assert model.hierarchy_["size"].tolist()[:4] == [400, 320, 240, 80]
    assert model.tests_["size"].tolist() == [400, 320, 80, 80]


@pytest.mark.parametrize(("n_subgroups", "expected_splits"), CUTS, ids=str)
def test_cut_is_equal_in_fit_get_labels_predict_and_load(model, tmp_path, n_subgroups, expected_splits):
    fitted = fit_planned_model(X, Y, n_subgroups=n_subgroups)
    loaded = save_and_load(fitted, tmp_path)
    assert [rule.name for rule in fitted.rules_.nodes] == expected_splits
    assert np.unique(fitted.labels_).tolist() == list(range(2 + len(expected_splits)))
    for actual in (
        model.get_labels(n_subgroups),
        model.predict(X, Y, n_subgroups=n_subgroups),
        loaded.predict(X, Y),
    ):
        np.testing.assert_array_equal(actual, fitted.labels_)
    np.testing.assert_array_equal(loaded.predict(X, Y, n_subgroups="significant"), GROUPS)
    np.testing.assert_array_equal(loaded.predict(X, n_subgroups=7), model.get_labels(7))
    assert (loaded.n_subgroups, str(loaded.rules_)) == (n_subgroups, str(fitted.rules_))
    assert_tables_equal(loaded, fitted)
    assert model_file.format_model(loaded) == model_file.format_model(fitted)


def test_fit_marks_nonsignificant_splits():
    model = fit_planned_model(X, Y, n_subgroups=6)
    assert model.subgroups_["significant"].tolist() == [True, True, False, False, False, False]
    assert model.verdicts_["verdict"].tolist() == ["subgroups", "none found"]
    assert model.verdicts_["n_splits_not_significant"].tolist() == [1, 1]
    assert model.tests_.query("has_children and not significant")["part"].tolist() == ["a/2", "b"]
    assert model.features_.query("not split_significant")["feature"].tolist() == ["g21", "g20"]
    assert str(model.rules_).count("not significant") == 2
    assert "2 splits that are not significant" in model.notes_[-1]


def test_fit_reports_significant_split_outside_cut():
    tests = fit_planned_model(X, Y, n_subgroups=3).tests_.set_index("part")
    assert tests.loc["a/1", ["verdict", "significant", "has_children"]].tolist() == [
        "significant, not split",
        True,
        False,
    ]


def test_fit_passes_largest_count_to_search():
    model, configs = LSBH(n_subgroups={"a": 2, "b": 3}), []

    def record_config(backend, search_input, config):
        configs.append(config)
        return create_planned_search()(backend, search_input, config)

    method = replace(model._select_method(), search_subgroups=record_config)
    model._select_method = lambda: method
    model.fit(X, Y)
    assert configs[0].min_subgroups == 3


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_subgroups": 1}, "at least 2, the number of classes"),
        ({"n_subgroups": 2.5}, "must be an integer"),
        ({"n_subgroups": True}, "must be an integer"),
        ({"n_subgroups": "Best"}, "must be an integer"),
        ({"n_subgroups": {"c": 2}}, "keys of n_subgroups"),
        ({"n_subgroups": {"a": 0}}, r"n_subgroups\['a'\] must be at least 1"),
        ({"n_subgroups": 3, "method": "paper"}, 'method="paper" builds no hierarchy'),
        ({"n_subgroups": 3, "response": "continuous"}, 'response="continuous" builds no hierarchy'),
    ],
)
def test_fit_rejects_invalid_cut_before_preprocessing(monkeypatch, parameters, message):
    monkeypatch.setattr("lsbh_gpu.estimators.lsbh.prepare_data", None)
    with pytest.raises(ValueError, match=message):
        LSBH(**parameters).fit(X, Y)


@pytest.mark.parametrize(("n_subgroups", "expected_count"), [(8, 7), ({"b": 9}, 6)])
def test_get_labels_warns_above_leaf_count(model, n_subgroups, expected_count):
    with pytest.warns(UserWarning, match="exceeds the number of leaves"):
        assert model.get_labels(n_subgroups).max() + 1 == expected_count


def test_get_labels_rejects_loaded_model(model, tmp_path):
    with pytest.raises(ValueError, match="loaded model"):
        save_and_load(model, tmp_path).get_labels(3)


def test_save_keeps_integer_classes_of_dict(tmp_path):
    splits = {"10": SPLITS["b"]}
    model = fit_planned_model(X, np.where(Y == "a", 2, 10), splits, n_subgroups={2: 1, 10: 2})
    assert save_and_load(model, tmp_path).n_subgroups == {2: 1, 10: 2}


def test_load_rejects_cut_without_parent(model, tmp_path):
    text = model_file.format_model(model)
    with pytest.raises(ValueError, match="parent"):
        load(write_edited_model(text, lambda content: content.update(cut=[1]), tmp_path / "model.json"))


def test_load_version_1_has_significant_hierarchy():
    model, (X, table) = load(MODELS / "classes_version_1.json"), read_fixture_data("classes")
    nodes = model.hierarchy_.set_index("node")
    children = nodes.dropna(subset="parent")
    assert children["part"].str[:-2].tolist() == nodes.loc[children["parent"], "part"].tolist()
    assert len(children) == 2 * len(model.rules_.nodes) > 0
    np.testing.assert_array_equal(model.predict(X, n_subgroups="best"), table["subgroup"])
    np.testing.assert_array_equal(
        model.predict(X, n_subgroups=len(model.rules_.roots)), model.rules_.assign_regions(X.to_numpy(float))
    )
    with pytest.raises(ValueError, match="no hierarchy"):
        load(MODELS / "paper_version_1.json").predict(read_fixture_data("paper")[0], n_subgroups=3)


def test_printed_union_matches_predict():
    model, new = fit_planned_model(X, Y, n_subgroups=7), make_ring_cohort(1)[0][:200]
    actual = [evaluate_rule_text(str(model.rules_).split("In class b")[0], row) for _, row in new.iterrows()]
    assert actual == model.predict(new, Y[:200]).tolist()
    assert "or ... (1 more)" in model.rules_.text(max_terms=3)


def test_features_table_describes_union(model):
    table = model.features_.query("split == 'a/1'")
    assert table[["score", "feature"]].to_numpy().tolist() == [["s1", "g5"], ["s2", "g6"]]
    np.testing.assert_allclose(table["mean_in_box"], X.loc[GROUPS == 0, ["g5", "g6"]].mean())


def test_features_table_prevents_recovering_sparse_value_from_nested_means():
    # The leaf all/1/1 has one nonzero value of g1, which the splits above and beside it both use.
    rng = np.random.default_rng(0)
    values = rng.normal(size=(160, 4))
    values[:, 1] *= 0.01
    leaf_rows = np.flatnonzero((values[:, 0] > 0) & (values[:, 2] > 0))
    values[leaf_rows[1:], 1] = 0
    splits = {
        name: PlannedSplit(rank, NodeStatus.NONE_FOUND, features)
        for rank, (name, features) in enumerate([("all", [0, 1]), ("all/1", [2]), ("all/1/2", [1, 3])])
    }
    model = fit_planned_model(values, None, splits, n_subgroups=4)
    means = model.features_.query("feature == 'x1'")[["mean_in_box", "mean_outside"]].to_numpy()
    sizes = model.subgroups_["size"].to_numpy()
    recovered = sizes[:3].sum() * means[0, 0] - sizes[1:3] @ means[1]
    assert abs(recovered - values[model.labels_ == 0, 1].sum()) > 1e-4


def test_save_stores_centroids_of_significant_subgroups_only():
    content = json.loads(model_file.format_model(fit_planned_model(X, Y, n_subgroups=7)))
    assert len(content["feature_statistics"]["centroids"]) == 4


def test_apply_adjusts_for_requested_cut_only(model):
    new, labels, _ = make_ring_cohort(1)
    result = model.apply(new, labels, n_subgroups={"a": 2, "b": 2})
    assert result.tests["split"].tolist() == ["a", "b"]
    assert result.tests["significant_in_training"].tolist() == [True, False]
    assert result.tests["verdict"][0] == "replicated"
    np.testing.assert_allclose(
        result.tests["adjusted_p_value"], adjust_holm(result.tests["p_value"].to_numpy())
    )
    assert result.assignments["significant_in_training"].tolist() == (labels == "a").tolist()
    assert (
        result.training_subgroups["size"].tolist() == np.bincount(model.get_labels({"a": 2, "b": 2})).tolist()
    )
    assert any("not significant in the training data" in note for note in result.notes)


def test_apply_replicates_union(model):
    new, labels, groups = make_ring_cohort(1)
    result = model.apply(new, labels)
    assert result.assignments["subgroup"].tolist() == groups.tolist()
    assert (result.is_region, result.tests["verdict"].tolist()) == ((False, True), ["replicated"] * 2)
    assert (result.split_positions[1] > 0).tolist() == (groups[groups < 2] == 0).tolist()
    assert result.tests["n_in_box"][1] == 120
    assert not result.warnings
    assert "significant_in_training" not in result.tests


def test_predict_checks_absent_features_of_requested_cut_only():
    wide, new = (make_ring_cohort(seed, feature_count=3000)[0] for seed in (0, 1))
    model = fit_planned_model(wide, Y)
    np.testing.assert_array_equal(model.predict(new.assign(g20=np.nan), Y), GROUPS)
    with pytest.raises(ValueError, match="rule that splits 'b'"):
        model.predict(new.assign(g20=np.nan), Y, n_subgroups="best")
    with pytest.raises(ValueError, match="rule that splits 'a/1'"):
        model.predict(new.assign(g6=np.nan), Y)
    with pytest.raises(ValueError, match=r"another scale.*'g20'"):
        model.predict(new.assign(g20=new["g20"] + 1000)[160:], Y[160:], n_subgroups="best")


@pytest.mark.parametrize("n_subgroups", [2, 7])
def test_predict_detects_mislabeled_class_at_any_cut(model, n_subgroups):
    with pytest.raises(ValueError, match="swapped"):
        model.predict(X[Y == "b"], ["a"] * 40, n_subgroups=n_subgroups)


def test_assess_stability_covers_fitted_cut():
    model = fit_planned_model(X, Y, n_subgroups={"a": 2, "b": 2}).assess_stability(X, n_subsamples=3)
    assert not np.isnan(model.stability_).any()
    assert model.stability_[Y == "a"].mean() > 0.9
    assert model.features_["selection_frequency"].notna().all()


def test_find_subgroups_stores_cut(monkeypatch, tmp_path):
    patch_search(monkeypatch)
    adata = anndata.AnnData(X.to_numpy(), obs={"type": Y})
    find_subgroups(adata, "type", n_subgroups={"b": 2}, preprocess="none")
    adata.write_h5ad(tmp_path / "cells.h5ad")
    stored = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert stored.obs["lsbh"].nunique() == 5
    assert stored.obs["lsbh_significant"].tolist() == (Y == "a").tolist()
    assert "b: s1 (not significant)" in stored.uns["lsbh"]["axes"]
    assert len(stored.uns["lsbh"]["hierarchy"]) == 12
    find_subgroups(adata, "type", preprocess="none")
    assert "lsbh_significant" not in adata.obs
