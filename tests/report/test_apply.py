from dataclasses import replace

import numpy as np
import pytest

from lsbh_gpu import load
from lsbh_gpu.estimators.cohort import ReplicationStatus
from lsbh_gpu.report import plot_replication, write_apply_report
from tests.fitted import make_fitted_model, make_shifted_groups
from tests.report.helpers import ParsedPage, make_model_with_duplicate_names

TWO_GROUPS = np.arange(28) % 2


@pytest.fixture(scope="module")
def model_and_data():
    X = make_shifted_groups(TWO_GROUPS)
    return make_fitted_model(X, TWO_GROUPS), X


@pytest.mark.parametrize(
    ("n", "shift", "headline"),
    [(80, 8, "The split replicates"), (80, 0, "The split does not replicate"), (6, 8, "could not be tested")],
)
def test_write_apply_report_accepts_loaded_model(tmp_path, model_and_data, n, shift, headline):
    model = model_and_data[0]
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    cohort = loaded.apply(make_shifted_groups(np.arange(n) % 2, shift=shift, seed=1))
    cohort = replace(cohort, warnings=("<b>Careful.",))
    page = ParsedPage(write_apply_report(tmp_path, loaded, cohort))
    assert headline in page.text
    assert "<b>Careful." in page.text
    assert page.figures == ["split-01"]
    with pytest.raises(ValueError, match="got 'x'"):
        plot_replication(cohort, "x")


def test_write_apply_report_handles_model_without_splits(tmp_path):
    X = make_shifted_groups(TWO_GROUPS, shift=0)
    model = make_fitted_model(X, 0 * TWO_GROUPS)
    assert "nothing to replicate" in ParsedPage(write_apply_report(tmp_path, model, model.apply(X))).text


def test_write_apply_report_explains_training_samples(tmp_path, model_and_data):
    model, X = model_and_data
    text = ParsedPage(write_apply_report(tmp_path, model, model.apply(X))).text
    assert "could not be tested in this cohort" in text
    assert "“Not tested: training samples” means" in text
    assert "no labels given" not in text


@pytest.mark.parametrize("status", [status for status in ReplicationStatus if "test" in status])
def test_write_apply_report_explains_each_untested_verdict(tmp_path, model_and_data, status):
    model = model_and_data[0]
    cohort = model.apply(make_shifted_groups(TWO_GROUPS, seed=1))
    cohort = replace(cohort, tests=cohort.tests.assign(verdict=status, p_value=np.nan))
    text = ParsedPage(write_apply_report(tmp_path, model, cohort)).text
    assert "could not be tested in this cohort" in text
    assert f"“{status.capitalize()}” means that" in text


def test_write_apply_report_plots_each_split_with_a_duplicate_name(tmp_path):
    model, _, groups, y = make_model_with_duplicate_names()
    cohort = model.apply(make_shifted_groups(groups, seed=1), y)
    page = ParsedPage(write_apply_report(tmp_path, model, cohort))
    assert len(page.figures) == 4
    for size in cohort.tests["size"].iloc[[1, 3]]:
        assert f"The {size} samples that reach the split of “a/1”" in page.text
    with pytest.raises(ValueError, match=r"rows \[1, 3\]"):
        plot_replication(cohort, "a/1")
