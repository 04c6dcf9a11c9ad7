"""`--n-subgroups` in `lsbh run` and `lsbh apply`, and how their outputs mark splits."""

import pandas as pd
import pytest

from lsbh_gpu.cli.app import main
from tests.hierarchies import make_ring_cohort, patch_search
from tests.report.helpers import ParsedPage, extract_svg_texts


@pytest.fixture(autouse=True)
def _write_cohorts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patch_search(monkeypatch)
    for seed, name in enumerate(["first", "second"]):
        X, y, _ = make_ring_cohort(seed)
        X.assign(tissue=y).rename(index=f"{name}{{}}".format).to_csv(f"{name}.csv", index_label="sample")


def run_first_cohort(cut):
    arguments = f"run first.csv --label-column tissue --out out --stability-subsamples 0 --n-subgroups {cut}"
    return main(arguments.split())


def test_run_marks_nonsignificant_splits(tmp_path, capsys):
    assert run_first_cohort(7) == 0
    output, page = capsys.readouterr().out, ParsedPage(tmp_path / "out/report.html")
    assert "b (40 samples): 3 groups as requested; 2 of 2 splits are not significant" in output
    assert "split not significant)" in output
    for name in "assignments", "features", "short_rules", "confounders":
        assert set(pd.read_csv(f"out/{name}.csv")["split_significant"]) == {False, True}
    assert pd.read_csv("out/hierarchy.csv")["significant"].sum() == 2
    assert "found in 1 of 2 classes. As requested, this page shows 7 groups, with 3 splits that" in page.text
    assert page.text.count("Requested splits, not significant") == 1
    for node_number in 5, 8, 10:
        for name in "space", "heatmap", "loadings":
            svg = (tmp_path / f"out/figures/part-{node_number:02}-{name}.svg").read_text("utf-8")
            assert "not significant" in " ".join(extract_svg_texts(svg))
    tree_texts = extract_svg_texts((tmp_path / "out/figures/tree.svg").read_text("utf-8"))
    assert sum(text.endswith(" n.s.") for text in tree_texts) == 3


def test_apply_takes_another_cut_than_run(tmp_path, capsys):
    assert run_first_cohort(2) == 0
    assert "a (200 samples): significant, not split" in capsys.readouterr().out
    assert "Significant splits that were not made" in ParsedPage(tmp_path / "out/report.html").text
    assert (
        main(
            [
                "apply",
                "out",
                "second.csv",
                "--label-column",
                "tissue",
                "--out",
                "new",
                "--n-subgroups",
                "best",
            ]
        )
        == 0
    )
    assert "significant in training" in capsys.readouterr().out
    assert pd.read_csv("new/tests.csv")["significant_in_training"].tolist() == [True, True, False]
    assert pd.read_csv("new/assignments.csv")["subgroup"].nunique() == 5
    text = ParsedPage(tmp_path / "new/report.html").text
    assert "1 split that was not significant in the training data" in text
    assert "distance from the boxes' boundary" in text


def test_run_rejects_invalid_cut(capsys):
    assert run_first_cohort(1) == 1
    assert "at least 2" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        run_first_cohort("many")
