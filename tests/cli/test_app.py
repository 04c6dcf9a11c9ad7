"""The `lsbh` command, from its arguments to its output files and exit status."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from lsbh_gpu import LSBH, __version__, load
from lsbh_gpu.cli import analysis, run, summary
from lsbh_gpu.cli.app import build_parser, main
from lsbh_gpu.describe import confounders, short_rules
from tests.cohorts import make_cohort

NO_STABILITY = "--stability-subsamples", 0


def run_cli(*arguments):
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as exit_error:
        return exit_error.code


def write_cohort(path, seed, **options):
    X, y, groups = make_cohort(seed, **options)
    X = X.rename(columns={"gene0": "=gene0"})
    X.assign(kind=y, batch_of_day=groups, donor=X.index.str.upper()).to_csv(path)
    return path, "--label-column", "kind", "--annotation-column", "batch_of_day"


@pytest.fixture
def patch_report_writer(monkeypatch):
    monkeypatch.setattr("lsbh_gpu.report.write_run_report", lambda *_, **__: None)


def test_build_parser_imports_no_heavy_package(capsys):
    code = "import sys, lsbh_gpu.cli.app as c; c.build_parser(); print({'numpy', 'tqdm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert run_cli("--version") == 0
    assert capsys.readouterr().out == f"lsbh {__version__}\n"


def test_run_writes_model_that_apply_replicates(tmp_path, capsys):
    first, output_directory = write_cohort(tmp_path / "first.csv", 0), tmp_path / "out"
    assert run_cli("run", *first, "--subject-column", "donor", "--out", output_directory) == 0
    stdout = capsys.readouterr().out
    assert "b (80 samples): 2 subgroups" in stdout
    assert "batch_of_day" in stdout.partition("Caution:")[2]
    assert all((output_directory / name).is_file() for name in analysis.OUTPUT_FILES if name != "modes.csv")
    assignments, (X, y, _) = pd.read_csv(output_directory / "assignments.csv"), make_cohort(0)
    assert assignments.columns.tolist() == ["sample", "class", "subgroup", "outlier", "stability"]
    np.testing.assert_array_equal(assignments["subgroup"], LSBH().fit(X, y).labels_)
    assert "'=gene0" in pd.read_csv(output_directory / "features.csv")["feature"].tolist()
    assert (output_directory / "rules.txt").read_text().strip() == str(
        load(output_directory / "model.json").rules_
    )

    # The validation cohort has its genes in rows, and a sheet that leaves one sample out.
    X, y, _ = make_cohort(1)
    X.rename(columns={"gene0": "=gene0"}).T.to_csv(tmp_path / "second.tsv", sep="\t")
    pd.Series(y, X.index, name="kind")[:0:-1].to_csv(tmp_path / "sheet.csv")
    second = tmp_path / "second.tsv", "--labels", tmp_path / "sheet.csv"
    assert run_cli("apply", output_directory / "model.json", *second, "--out", tmp_path / "again") == 0
    assert pd.read_csv(tmp_path / "again" / "tests.csv")["verdict"].tolist() == ["replicated"]
    assert pd.read_csv(tmp_path / "again" / "assignments.csv")["class"].tolist() == y.tolist()
    assert (tmp_path / "again" / "report.html").is_file()
    assert run_cli("apply", output_directory / "model.json", *second, "--out", output_directory) == 1


def test_run_preserves_previous_results_on_failure(tmp_path, monkeypatch, capsys, patch_report_writer):
    output_directory = tmp_path / "out"
    assert run_cli("run", *write_cohort(tmp_path / "a.csv", 0), *NO_STABILITY, "--out", output_directory) == 0
    original_contents = {path: path.read_bytes() for path in output_directory.iterdir()}
    monkeypatch.setattr(LSBH, "save", lambda *_: 1 / 0)
    assert (
        run_cli(
            "run",
            *write_cohort(tmp_path / "b.csv", 1),
            *NO_STABILITY,
            "--out",
            output_directory,
            "--overwrite",
        )
        == 1
    )
    assert "--traceback" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in output_directory.iterdir()} == original_contents


def test_run_marks_candidate_as_not_significant(tmp_path, capsys, patch_report_writer):
    data = write_cohort(tmp_path / "a.csv", 0, distance=0)
    assert run_cli("run", *data, *NO_STABILITY, "--hunt-in", "b", "--out", tmp_path) == 0
    stdout = capsys.readouterr().out
    assert "a (40 samples): not searched" in stdout
    assert "b (80 samples): none found\n    best candidate, NOT significant" in stdout


def test_demo_finds_simulated_subgroups(capsys):
    assert run_cli("demo") == 0
    assert "G2 (1,600 samples): 2 subgroups" in capsys.readouterr().out


def test_create_estimator_passes_options():
    arguments = (
        "run x --out y --method paper --no-standardize --outer-resamples 7 --seed 5 --hunt-in a --hunt-in b"
    )
    expected = LSBH("paper", standardize=False, n_outer_resamples=7, random_state=5, hunt_in=["a", "b"])
    assert (
        run.create_estimator(build_parser().parse_args(arguments.split())).get_params()
        == expected.get_params()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.csv --out out", "no file absent.csv"),
        ("run", "DATA"),
        ("run a.csv --out a.csv", "not a directory"),
        ("run a.csv --out out --label-column knid", "no column 'knid'"),
        ("run a.csv --out out --significance 5", "between 0 and 1"),
        ("run a.csv --out out --seed -1", "at least 0"),
        ("run a.csv --out out --peel-fraction 0.1", "--min-support"),
        ("run a.csv --out out --response continuous", "--label-column"),
        ("run a.csv --out out --response continuous --label-column kind", "'patient-0-0' has 'a'"),
        ("run a.csv --out out --label-column gene1", "--response continuous"),
        ("run a.csv --out out --label-column kind --hunt-in c", "['a', 'b']"),
        ("apply a.csv a.csv --out out", "not a model"),
    ],
)
def test_main_reports_error_on_one_line_without_output(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_cohort(tmp_path / "a.csv", 0)
    assert run_cli(*arguments.split()) in (1, 2)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("lsbh: error: ")
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_main_exits_without_output_on_sigint(tmp_path):
    arguments = (
        "run",
        *write_cohort(tmp_path / "a.csv", 0),
        "--test-resamples",
        10**6,
        "--out",
        tmp_path / "out",
    )
    with subprocess.Popen(
        [sys.executable, "-m", "lsbh_gpu", *map(str, arguments), "--quiet"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "120 samples" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].strip() == "lsbh: interrupted."
    assert process.returncode == 130
    assert not (tmp_path / "out").exists()


def test_run_parses_decimal_commas_in_response(tmp_path, patch_report_writer):
    X = make_cohort(0, p=12)[0]
    X.assign(y=X["gene0"].round(2)).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    arguments = "--label-column y --response continuous --peel-fraction 0.1 --min-support 0.3"
    assert run_cli("run", tmp_path / "a.csv", *arguments.split(), "--out", tmp_path / "out") == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out/assignments.csv")["response"], X["gene0"].round(2))


def test_run_preserves_names_of_sparse_file_without_warning(tmp_path, capsys, patch_report_writer):
    anndata, (X, y, _) = pytest.importorskip("anndata"), make_cohort(0)
    adata = anndata.AnnData(sparse.csr_matrix(X), pd.DataFrame({"kind": y}, X.index), X.T[[]])
    adata.write_h5ad(tmp_path / "a.h5ad")
    assert run_cli("run", tmp_path / "a.h5ad", "--label-column", "kind", "--out", tmp_path, "--quiet") == 0
    assert capsys.readouterr().err == ""
    assert load(tmp_path / "model.json").apply(X, y).assignments["seen_in_training"].all()
    assert pd.read_csv(tmp_path / "assignments.csv")["stability"][y == "b"].min() > 0.9


def test_run_recovers_srbct_tumor_types(tmp_path, real_data, patch_report_writer):
    data = real_data / "srbct.csv.gz"
    assert run_cli("run", data, "--label-column", "label_coarse", *NO_STABILITY, "--out", tmp_path) == 0
    assignments, true_labels = pd.read_csv(tmp_path / "assignments.csv"), pd.read_csv(data, usecols=["label"])
    assert adjusted_rand_score(true_labels["label"], assignments["subgroup"]) > 0.8


def test_main_exits_on_suppressed_keyboard_interrupt():
    code = """
import contextlib, signal, time
from lsbh_gpu import cli
from lsbh_gpu.cli import demo

def ignore_interrupt(args):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGINT)
    time.sleep(60)

signal.signal(signal.SIGINT, signal.default_int_handler)
demo.main = ignore_interrupt
cli.main(["demo"])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 130


def test_run_requires_overwrite_for_other_data(tmp_path, capsys, patch_report_writer):
    first, second = (write_cohort(tmp_path / f"{seed}.csv", seed) for seed in (0, 1))
    options, model_path = ("--out", tmp_path / "out", *NO_STABILITY), tmp_path / "out" / "model.json"
    assert run_cli("run", *first, *options) == 0
    first_model = model_path.read_bytes()
    capsys.readouterr()
    assert run_cli("run", *second, *options) == 1
    output = capsys.readouterr()
    assert (output.out, "--overwrite" in output.err) == ("", True)
    assert run_cli("apply", tmp_path / "out", *second, "--out", tmp_path / "out", "--overwrite") == 1
    assert model_path.read_bytes() == first_model
    assert run_cli("run", *second, *options, "--overwrite") == 0
    assert model_path.read_bytes() != first_model


def test_apply_exits_with_status_1_on_other_scale(tmp_path, capsys):
    LSBH().fit(make_cohort(0)[0]).save(tmp_path / "model.json")
    np.exp2(make_cohort(1)[0]).to_csv(tmp_path / "unlogged.csv")
    assert (
        run_cli("apply", tmp_path / "model.json", tmp_path / "unlogged.csv", "--out", tmp_path / "out") == 1
    )
    assert "another scale" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_format_run_summary_pairs_candidates_with_regions_of_equal_name():
    X, y, _ = make_cohort(0, distance=0)
    model = LSBH().fit(X, y)
    descriptions = {"short_rules": short_rules(model, X), "confounders": confounders(model, X)}
    expected = summary.format_run_summary(model, X.index, **descriptions)
    assert expected.count("best candidate") == 2
    model.parts_ = [replace(node, name="a") for node in model.parts_]
    model.verdicts_ = model.verdicts_.assign(part="a")
    actual = summary.format_run_summary(model, X.index, **descriptions)
    assert actual == expected.replace("b (80 samples)", "a (80 samples)")
