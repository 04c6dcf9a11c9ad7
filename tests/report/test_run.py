import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lsbh_gpu import LSBH
from lsbh_gpu.data.simulation import simulate
from lsbh_gpu.describe import confounders
from lsbh_gpu.model.results import NodeStatus
from lsbh_gpu.report import Plots, run, write_apply_report, write_run_report
from tests.fitted import make_fitted_model, make_shifted_groups
from tests.report.helpers import ParsedPage, extract_svg_texts, make_model_with_duplicate_names

TWO_GROUPS = np.arange(28) % 2
NODE_FIGURES = ("space", "null", "heatmap", "loadings", "sparsity", "tuning")


@pytest.fixture(scope="module")
def model_and_data():
    X = make_shifted_groups(TWO_GROUPS)
    return make_fitted_model(X, TWO_GROUPS), X


def test_write_run_report_writes_self_contained_page_with_all_figures(tmp_path):
    X = make_shifted_groups(np.arange(60) % 2, n_shifted=20)
    page = ParsedPage(
        write_run_report(tmp_path, LSBH(random_state=7, significance=0.04).fit(X), X, notes=["A note."])
    )
    assert "The 60 samples fall into 2 subgroups." in page.text
    assert page.text.index("fall into") < page.text.index("A note.") < page.text.index("Short rules")
    for phrase in "tabulated null", "seed was 7", "significance = 0.04", f"numpy {np.__version__}":
        assert phrase in page.text
    for phrase in "resolution limit", "null samples", "nested bootstrap":
        assert phrase not in page.text.lower()
    expected_figures = {f"part-01-{name}" for name in NODE_FIGURES if name != "tuning"}
    assert {"tree", *expected_figures} <= set(page.figures)
    assert page.tags["svg"] == len(page.figures)
    assert not page.tags["script"] + page.tags["link"] + page.tags["img"]
    links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    assert {link for link in links if not link.startswith(("#", "data:"))} == {
        f"figures/{name}.svg" for name in page.figures
    }
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize(
    ("status", "headline", "status_label"),
    [
        (NodeStatus.NONE_FOUND, "No subgroups were found.", "not significant, adjusted p = 0.8"),
        (NodeStatus.CONTINUUM, "The samples form a continuum", "a continuum"),
        (NodeStatus.TOO_SMALL, "There are too few samples to test", None),
    ],
)
def test_write_run_report_distinguishes_negative_verdicts(tmp_path, status, headline, status_label):
    X = make_shifted_groups(TWO_GROUPS, shift=0)
    page = ParsedPage(write_run_report(tmp_path, make_fitted_model(X, 0 * TWO_GROUPS, unsplit=status), X))
    assert headline in page.text
    assert ("No subgroups were found" in page.text) == (status == NodeStatus.NONE_FOUND)
    assert "resolution limit" not in page.text
    assert page.figures == (["part-01-loadings", "part-01-null", "part-01-space"] if status_label else [])
    for figure in tmp_path.glob("figures/*"):
        assert f"all samples: {status_label}" in extract_svg_texts(figure.read_text("utf-8"))


@pytest.mark.filterwarnings("error")
def test_write_run_report_escapes_names(tmp_path):
    names = ["<b>x</b>", r"$\bad{$", "=SUM(A1)", "遺伝子", "a\0b&c", "{{ 7 * 7 }}", "]]>-->", "long" * 500]
    groups, y = np.r_[TWO_GROUPS, [0] * 8], ["<script>$a$"] * 28 + ["</svg>"] * 8
    X = pd.DataFrame(
        make_shifted_groups(groups, n_features=8, n_shifted=8), [f"<u>{i}" for i in range(36)], names
    )
    model = make_fitted_model(X, groups, y)
    associations = confounders(model, X, pd.DataFrame({"<i>": np.where(groups, "<em>", "$")}))
    page = ParsedPage(
        write_run_report(tmp_path, model, X, confounders=associations, notes=["<marquee>"], title="<h6>")
    )
    assert not any(page.tags[tag] for tag in ("b", "script", "u", "i", "em", "marquee", "h6"))
    for name in "<script>$a$", "<u>3", "<i>", "<em>", "<marquee>", "<h6>", "{{ 7 * 7 }}":
        assert name in page.text
    figure_texts = {
        text for path in tmp_path.glob("figures/*") for text in extract_svg_texts(path.read_text("utf-8"))
    }
    assert {*names[:4], "a b&c", *names[5:7], "<u>3"} <= figure_texts
    assert max(map(len, figure_texts)) < 80


def test_write_run_report_bounds_page_size(tmp_path):
    y = np.minimum(np.arange(12_000) // 100, 30)
    groups = np.arange(12_000) % np.where(y == 30, 8, 2)
    X = sparse.csr_array(np.maximum(make_shifted_groups(groups, n_features=14, n_shifted=2, shift=12) - 1, 0))
    path = write_run_report(tmp_path, make_fitted_model(X, groups, y), X)
    page = ParsedPage(path)
    assert "found in 31 of 31 classes" in page.text
    assert f"Of the 37 splits, {run.MAX_DETAILED_SPLITS} are shown with all figures" in page.text
    assert "chosen at random" in page.text
    assert len(page.figures) <= 91
    assert path.stat().st_size < 3_000_000


def test_write_run_report_shows_stability_only_when_assessed(tmp_path):
    X = make_shifted_groups(TWO_GROUPS)
    model = make_fitted_model(X, TWO_GROUPS, unsplit=NodeStatus.TOO_SMALL)
    assert "stability" not in ParsedPage(write_run_report(tmp_path, model, X)).text.lower()
    model.stability_, model.features_["selection_frequency"] = np.full(28, 0.875), 0.37
    text = ParsedPage(write_run_report(tmp_path, model, X)).text
    for phrase in "0.875", "37%", "no evidence that a subgroup exists":
        assert phrase in text


def test_write_run_report_lists_outliers_and_excludes_them_from_axis_limits(tmp_path):
    X = make_shifted_groups(TWO_GROUPS)
    model = make_fitted_model(X, TWO_GROUPS, unsplit=NodeStatus.TOO_SMALL)
    X[1, :5], model.outliers_[1] = 1e6, True
    ids = [f"patient {i}" for i in range(28)]
    assert (
        "to a subgroup: patient 1." in ParsedPage(write_run_report(tmp_path, model, X, sample_ids=ids)).text
    )
    assert np.abs(Plots(model, X).space().axes[0].get_xlim()).max() < 1000


def test_write_run_report_plots_single_binary_feature(tmp_path):
    # Equal counts of the two values would be taken for copies of two rows.
    groups = np.arange(29) % 2
    X = 1.0 * groups[:, None]
    model = make_fitted_model(X, groups, unsplit=NodeStatus.TOO_SMALL)
    assert len(ParsedPage(write_run_report(tmp_path, model, X)).figures) == 3 + len(NODE_FIGURES)


def test_write_run_report_removes_only_previous_figures(tmp_path, model_and_data):
    model, X = model_and_data
    first = write_run_report(tmp_path, model, X).read_bytes()
    assert write_run_report(tmp_path, model, X).read_bytes() == first
    (tmp_path / "figures" / "user.svg").write_text("user")
    page = ParsedPage(
        write_run_report(tmp_path, make_fitted_model(X, 0 * TWO_GROUPS, unsplit=NodeStatus.TOO_SMALL), X)
    )
    assert page.figures == ["user"]


def test_write_run_report_marks_paper_p_values_as_not_calibrated(tmp_path):
    X, y, _ = simulate(600, rng=np.random.default_rng(0))
    model = LSBH("paper", n_test_resamples=99, n_outer_resamples=2, n_inner_resamples=2).fit(X[:, :5], y)
    text = ParsedPage(write_run_report(tmp_path, model, X[:, :5])).text
    suffixes = re.findall(r"p = [\d.]*\d(.{70})", text)
    assert len(suffixes) > 4
    assert all("not calibrated" in suffix for suffix in suffixes)
    assert "Fraction of the (α, β) grid" in text
    assert "Each test used 99 null samples." in text
    assert ("resolution limit" in text) == (model.tests_["p_value"] == 0.01).any()
    assert "separate groups in these data" not in text


@pytest.mark.parametrize(
    ("height", "headline"), [(4, "The response has 1 bump."), (0, "No bumps were found.")]
)
def test_write_run_report_describes_bumps_for_continuous_response(tmp_path, height, headline):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 4))
    y = height * (X[:, 0] > 0.7) + rng.standard_normal(400)
    model = LSBH(response="continuous").fit(X, y)
    page = ParsedPage(write_run_report(tmp_path, model, X))
    assert headline in page.text
    assert "held out" in page.text
    assert "part-01-space" in page.figures
    for page in (
        ParsedPage(write_apply_report(tmp_path, model, model.apply(X + 0.01, response)))
        for response in (y, None)
    ):
        assert "valley" not in page.text


def test_write_run_report_keeps_split_class_when_truncating(tmp_path):
    y = np.minimum(np.arange(1300) // 5, 250)
    groups = (y == 250) * (np.arange(1300) % 2)
    X = make_shifted_groups(groups, n_features=5)
    page = ParsedPage(
        write_run_report(tmp_path, make_fitted_model(X, groups, y, unsplit=NodeStatus.TOO_SMALL), X)
    )
    assert "Class 250 (50 samples): 2 subgroups" in page.text
    assert "245 more classes: too small to test" in page.text
    assert "Subgroup 251:" in page.text
    assert "subgroup 251: 250/2" in extract_svg_texts((tmp_path / "figures" / "tree.svg").read_text("utf-8"))


def test_write_run_report_plots_each_node_with_a_duplicate_name(tmp_path):
    model, X, _, _ = make_model_with_duplicate_names()
    write_run_report(tmp_path, model, X)
    for figure_name, caption in ("part-02-heatmap", "40 samples"), ("part-08-heatmap", "60 samples"):
        assert caption in extract_svg_texts((tmp_path / "figures" / f"{figure_name}.svg").read_text("utf-8"))
