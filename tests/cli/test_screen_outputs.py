import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lsbh_gpu.cli.app import main
from tests.cohorts import make_planted_groups


def run_screen(directory, X, *options):
    names = ["=SUM(A1)", "<b>基因</b>", *(f"gene{j}" for j in range(2, X.shape[1]))]
    frame = pd.DataFrame(X, [f"s{i}" for i in range(len(X))], names).rename_axis("sample")
    frame.to_csv(directory / "data.csv")
    assert main(["screen", str(directory / "data.csv"), "--out", str(directory / "out"), *options]) == 0
    tables = (pd.read_csv(directory / "out" / name) for name in ("features.csv", "clusters.csv"))
    return *tables, (directory / "out" / "report.html").read_text("utf-8")


def test_screen_command_normalizes_raw_counts(tmp_path, capsys):
    rng, groups = np.random.default_rng(11), np.arange(60) % 2
    means = rng.lognormal(3, 1.5, 600) * rng.lognormal(0, 0.5, (60, 1))
    means[:, :20] = means[:, 20:].mean(axis=1, keepdims=True) * np.where(groups, 2, 0.1)[:, None]
    features, clusters, page = run_screen(tmp_path, rng.negative_binomial(10, 10 / (10 + means)))
    assert "raw counts" in capsys.readouterr().out
    assert list(features) == ["feature", "score", "p_value", "selected"]
    assert {"'=SUM(A1)", "<b>基因</b>", "gene19"} <= set(features["feature"][features["selected"]])
    assert clusters["cluster"].tolist() == groups.tolist()
    assert "&lt;b&gt;基因" in page
    assert "<b>基因" not in page
    assert {path.name for path in (tmp_path / "out" / "figures").iterdir()} == {
        "criticism.svg",
        "densities.svg",
    }


@pytest.mark.parametrize(
    ("X", "options", "phrases"),
    [
        (
            make_planted_groups(12, 40, 200, 0)[0],
            [],
            ["None of 200 features is significant", "finds no subgroups"],
        ),
        (make_planted_groups(12, 6, 200, 0)[0], [], ["too few to test"]),
        (
            stats.zscore(make_planted_groups(12, 80, 200)[0]),
            ["--clusters", "3"],
            ["standardi", "Selected", "not tested"],
        ),
    ],
)
def test_screen_command_reports_outcome(tmp_path, capsys, X, options, phrases):
    page = run_screen(tmp_path, X, *options)[2]
    printed = capsys.readouterr().out
    assert [phrase for phrase in phrases if phrase not in printed or phrase not in page] == []


@pytest.mark.parametrize("option", ["--clusters", "--significance"])
def test_screen_command_rejects_invalid_option_before_reading(tmp_path, capsys, option):
    assert main(["screen", "absent.csv", "--out", str(tmp_path / "out"), option, "0"]) == 1
    assert option in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
