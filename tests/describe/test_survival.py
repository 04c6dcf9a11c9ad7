import numpy as np
import pandas as pd
import pytest

from lsbh_gpu import compare_survival
from tests.fitted import make_fitted_model, make_shifted_groups

GROUPS = np.repeat([0, 1, 2], 8)
TIMES = np.array([1, 2, 2, 3, 5, 5, 8, 9, 2, 4, 5, 5, 7, 9, 11, 12, 1, 1, 2, 2, 3, 4, 4, 6])
EVENTS = np.array([1, 1, 0, 1, 1, 1, 0, 1, 0, 1, 1, 0, 1, 1, 0, 1, 1, 1, 1, 1, 0, 1, 1, 1])
RATIO_COLUMNS = ["hazard_ratio", "lower", "upper", "p_value"]
# From lifelines: multivariate_logrank_test, CoxPHFitter, and KaplanMeierFitter on group 0.
EXPECTED_TEST = 8.915862683434314, 0.01158630662280339
EXPECTED_RATIOS = [[0.3564119, 0.0978755, 1.2978667, 0.1176842], [2.4853673, 0.7765424, 7.9545565, 0.1250610]]
EXPECTED_CURVE = [
    [0, 8, 1, 1, 1],
    [1, 8, 0.875, 0.387, 0.981393],
    [2, 7, 0.75, 0.314807, 0.930898],
    [3, 5, 0.6, 0.195496, 0.852254],
    [5, 4, 0.3, 0.044247, 0.628196],
    [8, 2, 0.3, 0.044247, 0.628196],
    [9, 1, 0, 0, 0],
]


def test_compare_survival_matches_lifelines():
    result = compare_survival(GROUPS, TIMES, EVENTS)
    np.testing.assert_allclose((result.statistic, result.pvalue), EXPECTED_TEST)
    np.testing.assert_allclose(result.hazard_ratios[RATIO_COLUMNS][1:], EXPECTED_RATIOS, rtol=1e-5)
    curve = result.curves.query("subgroup == 0")[["time", "at_risk", "survival", "lower", "upper"]]
    np.testing.assert_allclose(curve, EXPECTED_CURVE, atol=1e-6)
    assert result.hazard_ratios["median_time"].tolist() == [5, 9, 2]
    assert result.hazard_ratios["expected_events"].sum() == pytest.approx(EVENTS.sum())
    assert result.count_at_risk([0, 4.5, 9, 99]).to_numpy().tolist() == [
        [8, 4, 1, 0],
        [8, 6, 3, 0],
        [8, 1, 0, 0],
    ]
    inverse = compare_survival(GROUPS, TIMES, EVENTS, reference=1).hazard_ratios["hazard_ratio"][0]
    assert inverse == pytest.approx(1 / EXPECTED_RATIOS[0][0], rel=1e-5)


def test_compare_survival_handles_groups_without_finite_hazard_ratio():
    # "a" has no event, "y" leaves before any event, and "z" has all its events before the others.
    labels = [*"b" * 8, *"c" * 8, *"d" * 8, *"aayzz"]
    result = compare_survival(labels, [*TIMES, 6, 7, 0.1, 0.3, 0.4], [*EVENTS, 0, 0, 0, 1, 1])
    table = result.hazard_ratios.set_index("subgroup")
    np.testing.assert_allclose(table.loc[["c", "d"], RATIO_COLUMNS], EXPECTED_RATIOS, rtol=1e-5)
    np.testing.assert_equal(table.loc[list("abyz"), "hazard_ratio"].to_numpy(), [0, 1, np.nan, np.inf])
    assert result.degrees_of_freedom == 4
    assert 0 < result.pvalue < 1e-3
    assert "'a', 'y', 'z' has no finite estimate" in result.notes[-1]


def test_compare_survival_converges_for_small_group_of_high_hazard():
    times = np.r_[np.arange(1, 301), 0.1, 0.2, 0.3, 1.5]
    ratio = compare_survival(np.repeat([0, 1], [300, 4]), times, np.ones(304)).hazard_ratios.iloc[1]
    assert 10 < ratio["lower"] < ratio["hazard_ratio"] < ratio["upper"] < 1e5


@pytest.mark.parametrize(
    ("labels", "times", "events"),
    [(0 * GROUPS, TIMES, EVENTS), (GROUPS, TIMES, 0 * EVENTS), (GROUPS, 0 * TIMES, 1 + 0 * EVENTS)],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_compare_survival_has_no_test_without_contrast(labels, times, events):
    result = compare_survival(labels, times, events)
    assert np.isnan(result.pvalue)
    assert "no log-rank test" in result.notes[-1]
    assert result.curves.notna().all(axis=None)


def test_compare_survival_counts_subjects_once_and_notes_exclusions():
    labels = np.r_[GROUPS, GROUPS, -1, 0, 0, 1, 1]
    times, events = np.r_[TIMES, TIMES, 3, np.nan, 3, 1, 2], np.r_[EVENTS, EVENTS, 1, 1, np.nan, 1, 1]
    result = compare_survival(labels, times, events, subjects=np.r_[0:24, 0:24, 24:28, 27])
    assert result.statistic == pytest.approx(EXPECTED_TEST[0])
    assert [note.split()[4] for note in result.notes[:4]] == ["1", "2", "2", "24"]


def test_compare_survival_aligns_series_to_labels_and_model():
    sheet = pd.DataFrame({"group": GROUPS, "time": TIMES, "event": EVENTS}, [f"s{i}" for i in range(24)])
    model = make_fitted_model(pd.DataFrame(make_shifted_groups(GROUPS), sheet.index), GROUPS)
    for labels in sheet["group"], model:
        result = compare_survival(labels, sheet["time"][::-1], sheet["event"].sort_values())
        assert result.statistic == pytest.approx(EXPECTED_TEST[0])


@pytest.mark.parametrize("arguments", [{"reference": 7}, {"confidence_level": 95}])
def test_compare_survival_rejects_invalid_arguments(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        compare_survival(GROUPS, TIMES, EVENTS, **arguments)
