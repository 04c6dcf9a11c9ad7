import numpy as np
import pandas as pd
import pytest

from lsbh_gpu import LSBH
from lsbh_gpu.data.feature_matrix import as_feature_matrix
from lsbh_gpu.describe import (
    compute_cluster_associations,
    compute_cohort_associations,
    confounders,
    format_confounder_warnings,
    short_rules,
)
from lsbh_gpu.describe.technical_covariates import compute_levels_and_depths
from tests.fitted import make_fitted_model, make_shifted_groups

TWO_GROUPS = np.arange(60) % 2


def test_confounders_flags_only_associated_columns():
    rng, X = np.random.default_rng(0), make_shifted_groups(TWO_GROUPS, n_features=200)
    annotations = {
        "sex": np.where(TWO_GROUPS, "f", "m"),
        "flag": TWO_GROUPS.astype(bool),
        "middle batch": np.where(TWO_GROUPS, 2, rng.choice([1, 3], 60)),
        "dose as text": np.where(np.arange(60) < 6, "NA", (4 * TWO_GROUPS + rng.normal(size=60)).astype(str)),
        "date": pd.to_datetime(np.where(TWO_GROUPS, "2020-01-01", "2021-05-05")),
        "nullable": pd.array([None, *TWO_GROUPS[1:]], "Int64"),
        "category": pd.Categorical(np.where(TWO_GROUPS, "a", "b")),
    }
    unassociated = {
        "id": [f"s{i}" for i in range(60)],
        "serial number": np.argsort(np.argsort(TWO_GROUPS)),
        "constant": "x",
        "empty": None,
        "one-sided": np.where(TWO_GROUPS, np.nan, rng.normal(size=60)),
        "site": rng.choice(list("abcde"), 60),
        "age": rng.integers(20, 80, 60),
    }
    associations = confounders(
        make_fitted_model(X, TWO_GROUPS), X, pd.DataFrame(annotations | unassociated)
    ).set_index("column")
    assert associations.index.tolist() == ["overall level", "depth", *annotations, *unassociated]
    assert associations.index[associations["flagged"]].tolist() == list(annotations)
    assert associations.loc[list(unassociated)[:5], "p_value"].isna().all()
    assert associations.loc["sex", "detail"] == "subgroup 0: 30 of 30 are m; subgroup 1: 30 of 30 are f"
    (warning,) = format_confounder_warnings(associations.reset_index())
    assert "“sex”" in warning
    assert "4 more" in warning
    assert "may be the biology itself" in warning


def make_counts(depth=1, fold_change=1):
    rng = np.random.default_rng(0)
    means = np.tile(rng.lognormal(0, 1, 500), (60, 1)) * np.where(TWO_GROUPS, depth, 1)[:, None]
    means[TWO_GROUPS == 1, :50] *= fold_change
    return rng.poisson(means).astype(float)


@pytest.mark.parametrize(
    ("X", "preprocess", "flagged"),
    [
        (
            make_shifted_groups(TWO_GROUPS, n_features=300, n_shifted=300, shift=0.5),
            "none",
            {"overall level"},
        ),
        (make_shifted_groups(TWO_GROUPS, n_features=300, n_shifted=30), "none", set()),
        (make_shifted_groups(TWO_GROUPS, n_features=1, n_shifted=1), "none", set()),
        (make_counts(depth=4), "counts", {"depth"}),
        (np.log1p(make_counts(depth=4)), "none", {"overall level", "depth"}),
        (make_counts(fold_change=8), "counts", set()),
    ],
)
def test_confounders_flags_level_and_depth_only_for_global_shifts(X, preprocess, flagged):
    associations = confounders(make_fitted_model(X, TWO_GROUPS, preprocess=preprocess), X, None)
    assert set(associations.loc[associations["flagged"], "column"]) == flagged


@pytest.mark.parametrize("transform_values", [np.asarray, np.log1p])
def test_confounders_recovers_depth_of_normalized_counts(transform_values):
    counts = make_counts(depth=3)
    X = transform_values(1e4 * counts / counts.sum(axis=1, keepdims=True))
    model = make_fitted_model(X, TWO_GROUPS, preprocess="auto")
    assert model.rules_.transform.is_normalized
    matrix = as_feature_matrix(np.r_[X, 0 * X[:1]])
    depths = compute_levels_and_depths(model.rules_.transform, matrix)[1]
    np.testing.assert_allclose(depths, [*counts.sum(axis=1), 0], rtol=0.1)
    assert confounders(model, X).set_index("column").loc["depth", "flagged"]


def test_confounders_and_short_rules_are_empty_without_splits():
    X = make_shifted_groups(TWO_GROUPS, shift=0)
    model = make_fitted_model(X, 0 * TWO_GROUPS)
    assert short_rules(model, X).empty
    assert confounders(model, X).empty
    assert format_confounder_warnings(confounders(model, X)) == []


def test_confounders_rejects_annotations_of_wrong_length():
    X = make_shifted_groups(TWO_GROUPS)
    with pytest.raises(ValueError, match="annotations has 2 rows"):
        confounders(make_fitted_model(X, TWO_GROUPS), X, pd.DataFrame({"sex": ["f", "m"]}))


def test_confounders_flags_tumor_types_in_srbct(real_data):
    frame = pd.read_csv(real_data / "srbct.csv.gz", index_col=0)
    X = frame.select_dtypes("number")
    associations = confounders(LSBH().fit(X, frame["label_coarse"]), X, frame[["label"]])
    flagged = associations[associations["flagged"] & (associations["column"] == "label")]
    assert {"sarcoma", "non-sarcoma"} <= set(flagged["split"])


def test_format_confounder_warnings_separates_splits_with_equal_names():
    y, groups = np.repeat(["a", "a/1"], 60), np.r_[np.arange(60) % 4, TWO_GROUPS]
    X = make_shifted_groups(groups)
    associations = confounders(make_fitted_model(X, groups, y), X, pd.DataFrame({"batch": groups}))
    messages = format_confounder_warnings(associations)
    assert [message.split("”")[0].split("“")[1] for message in messages] == ["a", "a/1", "a/2", "a/1"]
    assert all(message.count("“batch” (effect") == 1 for message in messages)


def test_confounders_reports_significant_associations_below_cutoff():
    groups = np.arange(2000) % 2
    X, position = make_shifted_groups(groups, n_features=12), np.arange(2000) // 2 % 20
    sheet = pd.DataFrame(
        {"ER": groups ^ (position < 5), "weak": groups ^ (position < 8), "none": position % 2}
    )
    model = make_fitted_model(X, groups)
    table = confounders(model, X, sheet).query("source == 'sheet'")
    assert table[["flagged", "significant", "likely_cause"]].to_numpy().T.tolist() == [
        [False, False, False],
        [True, True, False],
        [True, False, False],
    ]
    (warning,) = format_confounder_warnings(table)
    assert "“weak” (effect 0.20 of 1)" in warning
    assert "The likely cause is the column “ER”, though it matches only in part" in warning
    assert "too weak" in format_confounder_warnings(confounders(model, X, sheet[["weak"]]))[0]


def test_compute_cluster_associations_keeps_level_with_many_columns():
    rng = np.random.default_rng(0)
    tables = [compute_cluster_associations(TWO_GROUPS, rng.normal(size=(60, 20))) for _ in range(20)]
    # Without an adjustment, 64% of the tables would have a significant column.
    assert sum(table["significant"].any() for table in tables) <= 4


def test_compute_cohort_and_cluster_associations_name_batch():
    groups = np.arange(90) % 3
    model = make_fitted_model(make_shifted_groups(groups), groups)
    X = pd.DataFrame(make_shifted_groups(groups, seed=1), [f"s{i}" for i in range(90)])
    sheet = pd.DataFrame({"batch": np.where(groups == 1, "a", "b"), "site": np.arange(90) // 45}, X.index)
    table = compute_cohort_associations(model, model.apply(X), sheet[::-1])
    assert table.loc[table["flagged"], ["split", "column"]].to_numpy().tolist() == [["all/2", "batch"]]
    assert "The likely cause is the column “batch”." in format_confounder_warnings(table)[1]
    (warning,) = format_confounder_warnings(compute_cluster_associations(groups, sheet))
    assert warning.startswith("The clustering is associated with the column “batch”")
    assert format_confounder_warnings(compute_cluster_associations(0 * groups, sheet)) == []
    assert format_confounder_warnings(compute_cohort_associations(model, model.apply(X), None)) == []


def test_confounders_does_not_blame_adjusted_covariate():
    groups = np.arange(120) % 2
    X, batches = (
        make_shifted_groups(groups),
        {"batch": np.where(groups ^ (np.arange(120) % 10 < 2), "a", "b")},
    )
    table = confounders(LSBH().fit(X, covariates=batches), X, batches)
    assert table.loc[table["significant"], "column"].tolist() == ["batch"]
    assert not table["likely_cause"].any()
    assert "adjusted for the column “batch”" in format_confounder_warnings(table)[0]
