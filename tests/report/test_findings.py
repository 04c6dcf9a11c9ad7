import numpy as np
import pandas as pd

from lsbh_gpu import LSBH, compare_survival, describe, load
from lsbh_gpu.model.results import NodeStatus
from lsbh_gpu.report import write_apply_report, write_run_report
from tests.fitted import make_fitted_model, make_shifted_groups
from tests.report.helpers import ParsedPage

GROUPS = np.arange(200) % 2
IDS = [f"s{row}" for row in range(200)]
# "ER" matches 70% of the samples, which is significant but below the effect that is flagged.
ANNOTATIONS = pd.DataFrame(
    {
        "<i>ER": np.where(GROUPS ^ (np.arange(200) < 60), "<b>positive", "negative"),
        "age": 40.5 + np.arange(200) // 2 % 30,
    },
    IDS,
)
TIME, EVENT = 1 + np.arange(200) % 37 + 30 * GROUPS, np.arange(200) % 5 > 0


def make_frame(seed):
    return pd.DataFrame(make_shifted_groups(GROUPS, n_features=20, seed=seed), IDS).add_prefix("probe")


def assert_findings(page):
    assert "Associated with <i>ER (effect 0." in page.text
    assert "Outcome Survival differs between the subgroups" in page.text
    assert page.text_chunks.count("70 (70%)") == 2
    assert "1 (reference)" in page.text_chunks
    assert "survival" in page.figures
    assert "log-rank test" in page.text[page.text.rindex("Methods") :]
    assert not page.tags["i"] + page.tags["b"]


def test_write_run_report_shows_markers_annotations_and_survival(tmp_path):
    X = make_frame(0)
    model = make_fitted_model(X, GROUPS, unsplit=NodeStatus.TOO_SMALL)
    survival, symbols = compare_survival(model, TIME, EVENT), {name: name.upper() for name in X}
    path = write_run_report(
        tmp_path, model, X[::-1], annotations=ANNOTATIONS, survival=survival, symbols=symbols
    )
    page = ParsedPage(path)
    assert_findings(page)
    assert "Subgroup 0 (100): low PROBE" in page.text
    assert "Subgroup 1 (100): high PROBE" in page.text
    assert "PROBE0 (probe0)" in page.text_chunks
    assert {"embedding", "embedding-annotation", "heatmap"} <= set(page.figures)


def test_write_apply_report_shows_annotations_and_survival(tmp_path):
    model = make_fitted_model(make_frame(0), GROUPS, unsplit=NodeStatus.TOO_SMALL)
    cohort, annotations = model.apply(make_frame(1)), ANNOTATIONS[::-1]
    path = write_apply_report(
        tmp_path,
        model,
        cohort,
        confounders=describe.compute_cohort_associations(model, cohort, annotations),
        annotations=annotations,
        survival=compare_survival(cohort.assignments["subgroup"], TIME, EVENT),
    )
    assert_findings(ParsedPage(path))


def test_write_run_report_states_adjustment_exclusions_and_refits_in_methods(tmp_path):
    X = make_frame(0)
    model = LSBH().fit(X, covariates=ANNOTATIONS[["age"]], feature_mask=X.columns != "probe19")
    page = ParsedPage(write_run_report(tmp_path, model.assess_stability(X, n_subsamples=2), X))
    methods = page.text[page.text.rindex("Methods") :]
    for phrase in (
        "adjusted for age.",
        "excluded from the search (probe19)",
        "2 subsamples",
        "published method",
    ):
        assert phrase in methods
    assert "consensus" in page.figures


def test_write_run_report_accepts_loaded_model(tmp_path):
    X = make_frame(0)
    make_fitted_model(X, GROUPS, unsplit=NodeStatus.TOO_SMALL).save(tmp_path / "model.json")
    page = ParsedPage(write_run_report(tmp_path, load(tmp_path / "model.json"), X))
    assert "The 200 samples fall into 2 subgroups." in page.text
    assert {"tree", "heatmap", "part-01-space"} <= set(page.figures)
