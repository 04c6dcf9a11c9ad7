"""The inputs and results of `validate_clusters`, and `lsbh validate`."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lsbh_gpu import validate_clusters
from lsbh_gpu.algorithms.cluster_imputation import impute_clusters
from lsbh_gpu.cli.app import main
from lsbh_gpu.data.feature_matrix import as_feature_matrix
from tests.fitted import make_shifted_groups
from tests.hierarchies import make_ring_cohort
from tests.report.helpers import ParsedPage

GROUPS = np.arange(180) % 2
X = pd.DataFrame(make_shifted_groups(GROUPS, n_features=20)).add_prefix("g").rename(index="s{}".format)
# Each true group is divided at zero on a noise feature.
CLUSTERS = pd.Series(np.array(["A", "B", "C", "D"], object)[2 * GROUPS + (X["g19"] > 0)], X.index)


def test_validate_clusters_merges_halves_of_one_population():
    result = validate_clusters(X, CLUSTERS[::-1])
    np.testing.assert_array_equal(result.labels, GROUPS)
    assert result.clusters["group"].tolist() == [0, 0, 1, 1]
    root = result.tests.iloc[0]
    assert {root["first_clusters"], root["second_clusters"]} == {("A", "B"), ("C", "D")}
    assert result.tests["significant"].tolist() == [True, False, False]
    assert result.tests["size"].tolist() == [180, 90, 90]
    assert result.tests["parent"].tolist()[1:] == [0, 0]


def test_validate_clusters_accepts_sparse_matrix_and_numeric_text():
    clusters = pd.Categorical(CLUSTERS.map({"A": "2", "B": "3", "C": "10", "D": "11"}))
    result = validate_clusters(sparse.csr_array(X.to_numpy()), clusters)
    assert result.clusters["cluster"].tolist() == ["2", "3", "10", "11"]
    np.testing.assert_array_equal(result.labels, GROUPS)


@pytest.mark.parametrize("missing", [np.nan, -1])
def test_validate_clusters_finds_no_valley_where_samples_are_unlabeled(missing):
    values = np.random.default_rng(0).normal(size=(600, 2))
    is_noise = np.abs(values[:, 0]) < 0.6
    result = validate_clusters(values, np.where(is_noise, missing, values[:, 0] > 0))
    np.testing.assert_array_equal(result.labels, np.where(is_noise, -1, 0))
    assert "no cluster" in result.notes[-1]


def test_validate_clusters_treats_minus_one_as_cluster_without_zero():
    np.testing.assert_array_equal(validate_clusters(X, 2 * GROUPS - 1).labels, GROUPS)


def test_validate_clusters_counts_subject_once_across_clusters():
    values = np.random.default_rng(0).normal(size=(1200, 2))
    clusters = np.where(np.arange(1200) == 0, 2, values[:, 0] > 0)
    result = validate_clusters(values, clusters, subjects=np.arange(1200) % 60)
    assert not result.labels.any()
    assert result.tests["clusters"].tolist() == [(0, 1)]
    assert "No subject is mainly in '2'" in result.notes[-1]


def test_validate_clusters_tests_nothing_for_one_cluster():
    result = validate_clusters(X, ["all"] * len(X))
    assert not result.labels.any()
    assert result.tests.empty


@pytest.mark.parametrize(
    ("clusters", "parameters", "message"),
    [
        (GROUPS[1:], {}, "each of the 180 samples"),
        (None, {}, "got None"),
        ([None] * 180, {}, "only missing"),
        (np.arange(180), {}, "got 180 for 180 samples"),
        (CLUSTERS[1:], {}, "no entry"),
        (GROUPS, {"significance": 5}, "'significance' parameter of validate_clusters"),
    ],
)
def test_validate_clusters_rejects_invalid_input(clusters, parameters, message):
    with pytest.raises(ValueError, match=message):
        validate_clusters(X, clusters, **parameters)


def test_impute_clusters_follows_ring():
    frame, _, groups = make_ring_cohort()
    values, codes = frame.to_numpy()[groups < 2, 4:7], groups[groups < 2]
    imputed = impute_clusters(as_feature_matrix(values), np.where(np.arange(160) % 8 == 0, -1, codes), 0)
    np.testing.assert_array_equal(imputed, codes)


@pytest.mark.parametrize("uses_sheet", [False, True])
def test_validate_command_writes_groups(tmp_path, monkeypatch, capsys, uses_sheet):
    monkeypatch.chdir(tmp_path)
    leiden = CLUSTERS.map({"A": 0, "B": 1, "C": 2, "D": 3}).astype("Int64").mask(X.index == "s0")
    (X if uses_sheet else X.assign(leiden=leiden)).to_csv("data.csv", index_label="sample")
    leiden[:0:-1].rename("leiden").to_csv("sheet.csv", index_label="sample")
    arguments = ["validate", "data.csv", "--out", "out", *["--labels", "sheet.csv"] * uses_sheet]
    assert main([*arguments, "--cluster-column", "leiden"]) == 0
    assert "180 samples, 20 features" in capsys.readouterr().out
    assert pd.read_csv("out/assignments.csv")["group"].tolist() == [-1, *GROUPS[1:]]
    assert pd.read_csv("out/tests.csv")["clusters"][0] == "0; 1; 2; 3"
    assert "The 4 clusters merge into 2" in ParsedPage(tmp_path / "out/report.html").text
    assert main([*arguments, "--cluster-column", "louvain"]) == 1
    assert "--label-column" not in capsys.readouterr().err
