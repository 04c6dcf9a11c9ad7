"""False discoveries and power of the default method: quick versions of `bench.accuracy`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from bench import accuracy, scenarios
from lsbh_gpu import LSBH
from lsbh_gpu.simulation import simulate
from tests.fitted import make_shifted_groups

NULL_SCENARIOS = scenarios.NULL_SCENARIOS | scenarios.EXTRA_NULL_SCENARIOS
ALTERNATIVE_SCENARIOS = scenarios.ALTERNATIVE_SCENARIOS | scenarios.EXTRA_ALTERNATIVE_SCENARIOS

pytestmark = pytest.mark.slow


def estimate_rate(predicate, name, scenario, run_count):
    cases = accuracy.generate_cases(name, scenario, run_count, 0)
    return np.mean([predicate(case, accuracy.fit_lsbh(case, {}).labels_) for case in cases])


@pytest.mark.parametrize("name", NULL_SCENARIOS)
def test_fit_controls_false_split_rate(name):
    assert estimate_rate(accuracy.has_false_split, name, NULL_SCENARIOS[name], 10) <= 0.2


@pytest.mark.parametrize("name", ALTERNATIVE_SCENARIOS)
def test_fit_recovers_planted_subgroups(name):
    run_count = 5 if name in scenarios.TARGET_POWER else 1
    power = estimate_rate(accuracy.is_recovered, name, ALTERNATIVE_SCENARIOS[name], run_count)
    assert power >= scenarios.TARGET_POWER.get(name, 1) - 0.3


@pytest.mark.parametrize("screening", ["spread", "critical_bandwidth", "ks"])
def test_fit_with_screening_recovers_planted_split(screening):
    model, groups = LSBH(screening=screening), np.arange(160) % 2
    labels = model.fit_predict(make_shifted_groups(groups, n_features=400, n_shifted=8))
    assert adjusted_rand_score(groups, labels) == 1
    assert "screening kept" in model.notes_[0]


@pytest.mark.parametrize("screening", ["spread", "critical_bandwidth", "ks"])
def test_fit_with_screening_controls_false_split_rate(screening):
    rng, model = np.random.default_rng(0), LSBH(screening=screening)
    assert sum(model.fit_predict(scenarios.make_factor_data(rng, "t3").X).any() for _ in range(10)) <= 1


def test_fit_meets_error_target_on_published_simulation():
    data, test_data = simulate(rng=1), simulate(rng=2)
    model = LSBH().fit(data.X, data.y)
    assert model.verdicts_["verdict"].tolist() == ["none found", "subgroups"]
    assert 1 - pd.crosstab(model.predict(test_data.X), test_data.groups).max(axis=1).sum() / 2400 < 0.06
    np.testing.assert_array_equal(model.predict(data.X, data.y), model.labels_)


@pytest.mark.parametrize(("name", "min_rand_index"), [("golub", 0.85), ("srbct", 0.95), ("lymphoma", 0.95)])
def test_fit_recovers_subtypes_in_real_classes(real_data, name, min_rand_index):
    frame = pd.read_csv(real_data / f"{name}.csv.gz", index_col=0)
    model = LSBH(n_subgroups=frame["label"].nunique())
    labels = model.fit_predict(frame.select_dtypes("number"), frame["label_coarse"])
    assert adjusted_rand_score(frame["label"], labels) > min_rand_index
