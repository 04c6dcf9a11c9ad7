import numpy as np
import pandas as pd
import pytest

from lsbh_gpu.estimators.validation.survival_values import parse_survival

SAMPLES = pd.Index(["a", "b", "c"])


@pytest.mark.parametrize(
    "events",
    [
        [1, 0, None],
        np.array([1.0, 0.0, np.nan]),
        pd.array([True, False, None], "boolean"),
        pd.Categorical(["Dead", "alive", None]),
        ["TRUE", "false", ""],
        ["1.0", "0", "NA"],
        ["1:DECEASED", "0:LIVING", "[Not Available]"],
        ["1:Recurred/Progressed", "0:DiseaseFree", "unknown"],
        [" Yes", "NO", "Not Reported"],
        ["Event", "CENSORED", "n/a"],
    ],
)
def test_parse_survival_reads_event_codes(events):
    times, codes = parse_survival([1, 2, 3], events, SAMPLES)
    np.testing.assert_equal([times, codes], [[1, 2, np.nan], [1, 0, np.nan]])


@pytest.mark.parametrize(
    "times",
    [
        ["1.5", "0", "'--"],
        ["1,5", "0", ""],
        pd.array([1.5, 0, None], "Float64"),
        pd.Series(pd.to_timedelta([36, 0, None], "h")),
        np.array([36, 0, "NaT"], "m8[h]").astype("m8[ns]"),
    ],
)
def test_parse_survival_reads_times(times):
    np.testing.assert_equal(parse_survival(times, [1, 0, 1], SAMPLES)[0], [1.5, 0, np.nan])


@pytest.mark.parametrize(
    ("times", "events", "message"),
    [
        ([1, 2, 3], [1, 2, 1], "1 and 2 are ambiguous"),
        ([1, 2, 3], [0, 1, 2], "Recode it"),
        ([1, 2, 3], ["A", "B", "A"], "got 'A', 'B'"),
        ([1, 2, 3], ["0:DECEASED", "1:LIVING", "1:LIVING"], "Recode it"),
        ([1, 2, 3], ["Dead", "None", "Dead"], "'None'"),
        ([1, 2, 3], pd.Series([1, 0, 1], name="is_censored"), "'is_censored' is ambiguous"),
        ([1, -2, 3], [1, 0, 1], "got -2 for sample b"),
        ([1, np.inf, 3], [1, 0, 1], "finite"),
        (["2020-01-01", "2021-01-01", ""], [1, 0, 1], "Convert dates"),
        (pd.to_datetime(["2020-01-01"] * 3).to_numpy(), [1, 0, 1], "Convert dates"),
        (["1,5", "2.5", "3"], [1, 0, 1], "durations"),
        ([True, False, True], [1, 0, 1], "durations"),
        ([1, None, None], [None, 0, 1], "got none"),
        ([1, 2], [1, 0, 1], "3 samples"),
    ],
)
def test_parse_survival_rejects_invalid_values(times, events, message):
    with pytest.raises(ValueError, match=message):
        parse_survival(times, events, SAMPLES)


@pytest.mark.parametrize("events", [[1, 0, 1], [True, False, True], ["yes", "no", "yes"]])
@pytest.mark.parametrize(
    "name",
    [
        *["survived", "Survivor", "survived5y", "overall_survival", "relapse_free", "DiseaseFree"],
        *["event_free", "Disease Free Status", "cens", "OS.cens", "OS_censor", "isAlive", "no_relapse"],
    ],
)
def test_parse_survival_rejects_indicator_named_for_absence_of_event(name, events):
    with pytest.raises(ValueError, match="is ambiguous"):
        parse_survival([1, 2, 3], pd.Series(events, SAMPLES, name=name), SAMPLES)
    words = pd.Series(["Recurred", "DiseaseFree", "1:Recurred"], SAMPLES, name=name)
    assert parse_survival([1, 2, 3], words, SAMPLES)[1].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "name",
    [
        *["os_event", "DFS_STATUS", "relapse_free_survival_event", "Overall Survival Status", "PFI"],
        *["progression_free_survival_status", "disease_free_event", "uncensored", "liver_relapse"],
    ],
)
def test_parse_survival_accepts_indicator_named_for_event(name):
    events = pd.Series([1, 0, 1], SAMPLES, name=name)
    assert parse_survival([1, 2, 3], events, SAMPLES)[1].tolist() == [1, 0, 1]
