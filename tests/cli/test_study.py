"""Covariates, excluded features, survival columns and the output files that describe subgroups."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from lsbh_gpu import LSBH, compare_survival, load
from lsbh_gpu.cli.app import main
from tests.io.test_single_cells import write_matrix_market

SURVIVAL = "--time-column followup --event-column vital"


@pytest.fixture(autouse=True)
def isolate_command(tmp_path, monkeypatch):
    """Run in an empty directory, without the report writers, which are slow and have their own tests."""
    monkeypatch.chdir(tmp_path)
    for name in "write_run_report", "write_apply_report", "screening.write_screening_report":
        monkeypatch.setattr(f"lsbh_gpu.report.{name}", lambda *_, **__: None)


def run_command(text):
    return main([*text.split(), *["--stability-subsamples", "0"] * text.startswith("run"), "--quiet"])


def write_cohort(name, seed, *, subgroup_shift=4.0):
    """Write 90 samples with a subgroup in genes 0 to 9, and the effect of `machine` in genes 10 to 29."""
    rng, groups, machines = np.random.default_rng(seed), np.arange(90) % 3 == 0, np.arange(90) % 2
    X = rng.normal(size=(90, 40))
    X[groups, :10] += subgroup_shift
    X[machines == 1, 10:30] += 5
    table = pd.DataFrame(X, pd.Index([f"{name}{row}" for row in range(90)], name="sample")).add_prefix("gene")
    table["machine"], table["followup"] = machines, rng.exponential(np.where(groups, 1, 8)).round(3)
    table["vital"] = rng.random(90) < 0.8
    table.astype({"vital": int}).to_csv(f"{name}.csv")
    return table, groups


def test_run_and_apply_adjust_for_column_of_table(capsys):
    table, groups = write_cohort("a", 0)
    assert run_command(f"run a.csv --adjust-for machine {SURVIVAL} -o out") == 0
    assert "log-rank test of all subgroups" in capsys.readouterr().out
    assert list(load("out/model.json").rules_.feature_names) == list(table.columns[:40])
    labels = pd.read_csv("out/assignments.csv")["subgroup"].to_numpy()
    assert adjusted_rand_score(groups, labels) == 1
    expected = compare_survival(labels, table["followup"].to_numpy(), table["vital"].to_numpy())
    assert pd.read_csv("out/survival_tests.csv")["p_value"].tolist() == pytest.approx([expected.pvalue])
    assert len(pd.read_csv("out/survival_curves.csv")) == len(expected.curves)
    markers = pd.read_csv("out/markers.csv").query(f"subgroup == {labels[0]} and rank <= 10")
    assert set(markers["feature"]) == set(table.columns[:10])
    assert set(pd.read_csv("out/subgroup_annotations.csv")["column"]) == {"machine"}
    assert pd.read_csv("out/scores.csv")["sample"].tolist() == table.index.tolist()

    table, groups = write_cohort("b", 1)
    assert run_command(f"apply out b.csv {SURVIVAL} -o new") == 0
    assert adjusted_rand_score(groups, pd.read_csv("new/assignments.csv")["subgroup"]) == 1
    assert pd.read_csv("new/survival_hazard_ratios.csv")["size"].sum() == 90
    table.drop(columns="machine").to_csv("c.csv")
    assert run_command("apply out c.csv") == 1
    assert "no column 'machine'" in capsys.readouterr().err


def test_run_compares_survival_within_each_class():
    table = write_cohort("a", 0)[0]
    table.loc["a0", "followup"] = np.nan
    table.to_csv("a.csv")
    assert run_command(f"run a.csv --label-column machine {SURVIVAL} -o out") == 0
    tests = pd.read_csv("out/survival_tests.csv", dtype={"class": str}, keep_default_na=False)
    assert tests[["class", "size", "degrees_of_freedom"]].to_numpy().tolist() == [
        ["", 89, 3],
        ["0", 44, 1],
        ["1", 45, 1],
    ]


def test_apply_and_screen_name_batch_as_likely_cause(capsys):
    LSBH().fit(write_cohort("a", 0, subgroup_shift=0)[0].iloc[:, :40]).save("model.json")
    table = write_cohort("b", 1, subgroup_shift=0)[0]
    table.iloc[:, :40].to_csv("b.csv")
    # The only column of a sheet is read as the labels.
    table["machine"].to_csv("sheet.csv")
    assert run_command("apply model.json b.csv --labels sheet.csv -o new") == 0
    assert "replicated; likely cause: machine" in capsys.readouterr().out
    assert pd.read_csv("new/tests.csv")["likely_cause"].tolist() == ["machine"]
    assert run_command("screen b.csv --labels sheet.csv --clusters 2 --significance 1 -o screen") == 0
    assert "likely cause" in capsys.readouterr().out
    assert pd.read_csv("screen/confounders.csv").query("likely_cause")["column"].tolist() == ["machine"]


def test_validate_merges_clusters_that_covariate_explains():
    table, groups = write_cohort("a", 0)
    table.iloc[:, :41].assign(cluster=2 * groups + table["machine"]).to_csv("a.csv")
    assert run_command("validate a.csv --cluster-column cluster --adjust-for machine -o out") == 0
    assert adjusted_rand_score(groups, pd.read_csv("out/assignments.csv")["group"]) == 1


def test_run_excludes_features_by_symbol(capsys):
    table, groups = write_cohort("a", 0)
    table.iloc[:, :40].T.assign(alias=[f"=S{index}" for index in range(40)]).to_csv(
        "a.csv", index_label="probe"
    )
    Path("list.txt").write_text("\n".join(f"=S{index}" for index in range(10, 30)))
    assert run_command("run a.csv --symbol-column alias --exclude-features list.txt -o out") == 0
    assert "Excluded 20 features" in capsys.readouterr().out
    assert adjusted_rand_score(groups, pd.read_csv("out/assignments.csv")["subgroup"]) == 1
    for name in "features", "markers":
        features = pd.read_csv(f"out/{name}.csv")
        assert features["symbol"].tolist() == features["feature"].str.replace("gene", "'=S").tolist()


def test_run_writes_each_default_directory_once_with_run_record():
    write_cohort("a", 0)
    assert run_command("run a.csv") == run_command("run a.csv --seed 1") == 0
    records = [json.loads(Path(name, "run.json").read_text()) for name in ("lsbh-run-a", "lsbh-run-a-2")]
    assert [record["options"]["seed"] for record in records] == [0, 1]
    assert records[1]["command"].startswith("lsbh run a.csv --seed 1")
    checksum = hashlib.sha256(Path("a.csv").read_bytes()).hexdigest()
    assert records[0]["inputs"] == [{"path": "a.csv", "sha256": checksum}]


def test_run_records_files_of_10x_directory():
    write_matrix_market(Path("cells"))
    assert run_command("run cells") == 0
    assert len(json.loads(Path("lsbh-run-cells/run.json").read_text())["inputs"]) == 3


def test_run_lists_genes_as_markers_of_representation():
    (table, groups), anndata = write_cohort("a", 0), pytest.importorskip("anndata")
    obs = table[["machine"]].assign(kind=[None, *"a" * 89])
    anndata.AnnData(table.iloc[:, :40], obs, obsm={"X_pca": table.iloc[:, 5:15].to_numpy()}).write_h5ad(
        "a.h5ad"
    )
    assert run_command("run a.h5ad --use-rep X_pca --label-column kind --adjust-for machine -o out") == 0
    labels = pd.read_csv("out/assignments.csv")["subgroup"]
    assert adjusted_rand_score(groups[1:], labels) == 1
    markers = pd.read_csv("out/markers.csv").query(f"subgroup == {labels[2]} and rank <= 10")
    assert set(markers["feature"]) == set(table.columns[:10])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--time-column followup", "--event-column"),
        ("--time-column followup --event-column followup", "must differ"),
        ("--time-column followup --event-column code", "--event-column 'code'"),
        ("--time-column gene0 --event-column vital", "--time-column 'gene0'"),
        ("--adjust-for machin", "no column 'machin'"),
        ("--adjust-for machine --label-column machine", "other than the labels"),
        ("--exclude-features list.txt", "no name in list.txt"),
        ("--exclude-features absent.txt", "no file absent.txt"),
        ("--layer counts", "h5ad"),
    ],
)
def test_run_rejects_bad_option_before_fit(arguments, message, monkeypatch, capsys):
    write_cohort("a", 0)[0].assign(code=np.arange(90) % 2 + 1).to_csv("a.csv")
    Path("list.txt").write_text("XIST\n")
    monkeypatch.setattr(LSBH, "fit", lambda *_, **__: pytest.fail("The fit started."))
    assert run_command(f"run a.csv {arguments}") == 1
    assert message in capsys.readouterr().err
    assert not list(Path().glob("lsbh-*"))


def test_apply_harmonizes_cohort_with_some_covariates(capsys):
    table = write_cohort("a", 0)[0].assign(age=np.linspace(30, 80, 90))
    LSBH().fit(table.iloc[:, :40], covariates=table[["machine", "age"]]).save("model.json")
    table, groups = write_cohort("b", 1)
    is_selected = table["machine"] == 0
    table.iloc[:, :40].assign(age=np.linspace(30, 80, 90))[is_selected].to_csv("b.csv")
    assert run_command("apply model.json b.csv -o new") == 1
    assert "pass --harmonize" in capsys.readouterr().err
    assert run_command("apply model.json b.csv --harmonize -o new") == 0
    assert adjusted_rand_score(groups[is_selected], pd.read_csv("new/assignments.csv")["subgroup"]) == 1


def test_run_lists_low_markers(capsys):
    groups = np.arange(90) % 3
    X = np.random.default_rng(0).normal(size=(90, 1200))
    X[groups == 1, :20] += 5
    X[groups == 2, 20:40] -= 5
    pd.DataFrame(X).add_prefix("g").rename("s{}".format).to_csv("a.csv", index_label="sample")
    assert run_command("run a.csv --samples-in rows -o out") == 0
    subgroup = pd.read_csv("out/assignments.csv")["subgroup"][2]
    names = capsys.readouterr().out.split(f"subgroup {subgroup}: low ")[1].splitlines()[0].split(", ")
    assert set(names) < {f"g{column}" for column in range(20, 40)}
