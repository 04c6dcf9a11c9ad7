import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from lsbh_gpu import LSBH, load
from lsbh_gpu.algorithms.training_summary.summary import find_training_overlap
from lsbh_gpu.estimators import model_file
from lsbh_gpu.estimators.model_file import container
from tests.cohorts import make_cohort
from tests.fitted import make_fitted_model, make_shifted_groups

REFERENCE = Path(__file__).parents[1] / "reference"
MODELS = REFERENCE / "models"
FIXTURE_NAMES = ["classes", "counts", "paper", "continuous"]


@pytest.fixture(scope="module")
def text():
    X, y, _ = make_cohort(0)
    return model_file.format_model(LSBH().fit(X, y, subjects=[f"donor-{row}" for row in range(len(X))]))


def save_and_load(model, directory):
    model.save(directory / "model.json")
    return load(directory / "model.json")


def read_fixture_data(name):
    table = pd.read_csv(MODELS / f"{name}.csv", index_col="sample")
    return table.filter(regex=r"^g\d"), table


def write_edited_model(text, edit, path):
    content = json.loads(text)
    del content["checksum"]
    edit(content)
    path.write_text(container.format_content(content))
    return path


def assert_tables_equal(actual, expected, names=model_file.TABLES):
    for name in names:
        pd.testing.assert_frame_equal(
            getattr(actual, f"{name}_"), getattr(expected, f"{name}_"), check_exact=True
        )


@pytest.mark.parametrize("names", [("a", "=b"), (3, 1), (False, True), (0.5, 2.0), ("1", "2"), None])
def test_load_restores_fitted_model(tmp_path, names):
    X, y, _ = make_cohort(0)
    y = names and np.where(y == "a", *names)
    model = LSBH(significance=0.1, peel_fractions=[0.1, 0.2], random_state=3).fit(X, y)
    loaded = save_and_load(model, tmp_path)
    new = make_cohort(1)[0].mask(np.random.default_rng(0).random(X.shape) < 0.1)
    assert model.rules_.nodes
    np.testing.assert_array_equal(loaded.predict(X, y), model.labels_)
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    assert repr(loaded.rules_.classes) == repr(model.rules_.classes)
    assert str(loaded.rules_) == str(model.rules_)
    assert (loaded.get_params(), loaded.versions_) == (model.get_params(), model.versions_)
    assert_tables_equal(loaded, model)
    pd.testing.assert_frame_equal(loaded.apply(new, y).tests, model.apply(new, y).tests)
    assert find_training_overlap(loaded.training_, X.to_numpy()).all()
    assert model_file.format_model(loaded) == model_file.format_model(model)


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_load_restores_scores_and_tables_exactly(tmp_path, name):
    X, table = read_fixture_data(name)
    X, y = X[table["is_training"]].to_numpy(), table["y"][table["is_training"]].to_numpy()
    model = LSBH(**load(MODELS / f"{name}_version_1.json").get_params()).fit(X, y)
    loaded = save_and_load(model, tmp_path)
    assert model.rules_.nodes
    for expected, actual in zip(model.rules_.route_samples(X), loaded.rules_.route_samples(X), strict=True):
        np.testing.assert_array_equal(actual.scores, expected.scores)
    assert_tables_equal(loaded, model)
    np.testing.assert_equal(
        vars(loaded.training_.feature_statistics), vars(model.training_.feature_statistics)
    )
    np.testing.assert_equal(*([vars(split) for split in each.training_.splits] for each in (loaded, model)))
    assert not hasattr(loaded, "feature_names_in_")


@pytest.mark.parametrize("sample_count", [3, 9])
def test_load_restores_model_without_splits(tmp_path, sample_count):
    X = make_cohort(0, n=sample_count)[0]
    model = LSBH(random_state=np.random.default_rng(0)).fit(X)
    loaded = save_and_load(model, tmp_path)
    assert_tables_equal(loaded, model)
    assert loaded.random_state is None
    assert loaded.predict(X).tolist() == [0] * sample_count


def test_save_is_strict_json_and_independent_of_ids(text):
    json.loads(text, parse_constant=pytest.fail)
    X, y, _ = make_cohort(0)
    assert model_file.format_model(LSBH().fit(X.reset_index(drop=True), y)) == text


def test_save_refers_to_nodes_by_id(tmp_path):
    groups = np.repeat(np.arange(6), 15)
    model = make_fitted_model(make_shifted_groups(groups), groups, np.where(groups < 4, "a", "a/1"))
    loaded = save_and_load(model, tmp_path)
    assert [split.name for split in loaded.training_.splits] == ["a", "a/1", "a/2", "a/1"]
    assert [split.node_id for split in loaded.training_.splits] == [0, 1, 2, 3]


def test_load_version_1_reference():
    model = load(REFERENCE / "model_version_1.json")
    X = pd.DataFrame({"length": [10.0, 16, 13, 13], "width": [5.0, 5, 15, np.nan]})
    assert model.rules_.classes == (1, 2)
    assert model.predict(X[:3]).tolist() == [0, 1, 2]
    assert model.subgroups_["size"].tolist() == [14, 16, 10]
    assert model.apply(X, [1, 1, 2, 2]).assignments["subgroup"].tolist() == [0, 1, 2, 2]


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_load_version_1_is_complete_and_predicts_as_recorded(tmp_path, name):
    path, (X, table) = MODELS / f"{name}_version_1.json", read_fixture_data(name)
    model, content = load(path), json.loads(path.read_text())
    migrated = save_and_load(model, tmp_path)
    np.testing.assert_array_equal(model.predict(X), table["subgroup"])
    np.testing.assert_array_equal(migrated.predict(X), table["subgroup"])
    assert (model.notes_, model.versions_) == (content["notes"], content["versions"])
    assert model.get_params().items() >= content["parameters"].items()
    assert model.training_.feature_statistics.min_group_mean.tolist() == content["scale"]["low"]
    for table_name, columns in content["tables"].items():
        actual = getattr(model, f"{table_name}_")
        assert list(actual) == list(columns)
        for column_name in actual.select_dtypes("number"):
            np.testing.assert_array_equal(
                actual[column_name], np.array(columns[column_name]["values"], float)
            )
    assert_tables_equal(migrated, model)
    assert migrated.training_.splits[0].threshold == content["splits"][0]["cut"]
    assert model_file.format_model(migrated) == (tmp_path / "model.json").read_text()


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_find_training_overlap_uses_version_1_hashes_until_saved(tmp_path, name):
    path, (X, table) = MODELS / f"{name}_version_1.json", read_fixture_data(name)
    model = load(path)
    np.testing.assert_array_equal(
        find_training_overlap(model.training_, X.to_numpy(float)), table["is_training"]
    )
    assert find_training_overlap(save_and_load(model, tmp_path).training_, X.to_numpy(float)) is None
    old, new_text = json.loads(path.read_text())["fingerprints"], (tmp_path / "model.json").read_text()
    assert not any(digest in new_text for digest in [old["salt"], *old["hashes"]])


def test_save_version_1_drops_values_of_rare_class(tmp_path):
    X, table = read_fixture_data("classes")
    rare_values = X[table["is_training"] & (table["y"] == "rare")].to_numpy()[0]
    model = load(MODELS / "classes_version_1.json")
    before, after = (
        model.training_.feature_statistics,
        save_and_load(model, tmp_path).training_.feature_statistics,
    )
    assert np.isin(rare_values, [before.min_group_mean, before.max_group_mean]).sum() > 10
    assert not np.isin(rare_values, [after.min_group_mean, after.max_group_mean]).any()
    assert (after.min_group_mean < before.min_group_mean).all()
    assert (after.max_group_mean > before.max_group_mean).all()
    assert (after.max_group_mean - after.min_group_mean > 2.8 * after.within_group_std).all()


def test_apply_migrated_version_1_reports_unchecked_overlap_and_checks_scale(tmp_path):
    X, table = read_fixture_data("classes")
    migrated = save_and_load(load(MODELS / "classes_version_1.json"), tmp_path)
    result = migrated.apply(X, table["y"])
    assert any("cannot check" in message.lower() for message in result.warnings + result.notes)
    with pytest.raises(ValueError, match="another scale"):
        migrated.predict(2**X)


def test_save_version_1_drops_table_means_of_small_subgroup(tmp_path):
    def shrink_first_subgroup(content):
        content["tables"]["subgroups"]["size"]["values"][0] = 4

    text = (MODELS / "continuous_version_1.json").read_text()
    migrated = save_and_load(
        load(write_edited_model(text, shrink_first_subgroup, tmp_path / "old.json")), tmp_path
    )
    assert migrated.subgroups_["mean_response"].isna().tolist() == [True, False]
    assert migrated.features_[["mean_in_box", "mean_outside"]].isna().all(axis=None)


def test_load_version_1_resolves_equal_node_names(tmp_path):
    def duplicate_root(content):
        content["roots"][1] = content["roots"][0]
        content["splits"] *= 2

    text = (REFERENCE / "model_version_1.json").read_text()
    model = load(write_edited_model(text, duplicate_root, tmp_path / "model.json"))
    assert [split.node_id for split in model.training_.splits] == [0, 1]


def test_load_version_1_renames_scores_that_collide_with_features(tmp_path):
    text = (REFERENCE / "model_version_1.json").read_text().replace('"width"', '"s1"')
    model = load(write_edited_model(text, lambda content: None, tmp_path / "model.json"))
    assert model.features_["score"].tolist() == ["score1"]


@pytest.mark.parametrize("name", ["classes", "counts"])
def test_load_version_2_reference(name):
    path, (X, table) = MODELS / f"{name}_version_2.json", read_fixture_data(name)
    model = load(path)
    np.testing.assert_array_equal(model.predict(X), table["subgroup_version_2"])
    np.testing.assert_array_equal(
        find_training_overlap(model.training_, X.to_numpy(float)), table["is_training"]
    )
    assert model_file.format_model(model) == path.read_text()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:500], "truncated"),
        (lambda text: "sample,class\n", "not a model"),
        (lambda text: "[1]", "not a model"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer"),
        (lambda text: text.replace('"lower": [0.0', '"lower": [1.0'), "damaged or was edited"),
    ],
)
def test_load_rejects_corrupt_file(tmp_path, text, corrupt, message):
    (tmp_path / "model.json").write_text(corrupt(text))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda content: content.pop("roots"), "damaged.*roots"),
        (lambda content: content.update(version=0), "'version' must be"),
        (lambda content: content["tree"]["left"].__setitem__(0, 0), "cycle"),
        (lambda content: content["tree"]["feature"].__setitem__(0, 40), "indices must be"),
        (lambda content: content["roots"][1].update(id=7), "preorder"),
        (lambda content: content["roots"][1]["children"].pop(), "children"),
        (lambda content: content["splits"][0].update(node_id=-1), "damaged"),
        (lambda content: content["sample_hashes"][0].update(encoding="ids"), "encoding"),
        (lambda content: content["sample_hashes"][0].update(hashes=""), "hashes"),
    ],
)
def test_load_rejects_invalid_content_with_valid_checksum(tmp_path, text, edit, message):
    with pytest.raises(ValueError, match=message):
        load(write_edited_model(text, edit, tmp_path / "model.json"))


@pytest.mark.parametrize("version", [1, 2])
def test_load_rejects_unknown_parameter(tmp_path, version):
    text = (MODELS / f"classes_version_{version}.json").read_text()
    path = write_edited_model(
        text, lambda content: content["parameters"].update(alpha=1), tmp_path / "m.json"
    )
    with pytest.raises(ValueError, match=r"unknown parameters \['alpha'\]"):
        load(path)


def test_save_keeps_existing_file_on_failure(tmp_path):
    X, y, _ = make_cohort(0, n=9)
    (path := tmp_path / "model.json").write_text("earlier")
    with pytest.raises(NotFittedError):
        LSBH().save(path)
    with pytest.raises(ValueError, match="text, numbers or booleans"):
        LSBH().fit(X, [pd.Timestamp(2020, 1, 1 + int(label == "a")) for label in y]).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
