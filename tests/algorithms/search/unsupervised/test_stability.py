import numpy as np
import pytest

from lsbh_gpu import LSBH
from lsbh_gpu.algorithms.search.unsupervised import stability
from tests.fitted import make_shifted_groups


def test_assess_stability_identifies_stable_samples_and_features():
    X = make_shifted_groups(np.arange(200) % 2, n_shifted=3, shift=4)
    X[0, :3] = 2
    model = LSBH().fit(X).assess_stability(X, n_subsamples=20)
    assert np.median(model.stability_) == 1 > model.stability_.min()
    assert model.features_.set_index("feature")["selection_frequency"][["x0", "x1", "x2"]].min() == 1


def test_assess_stability_rejects_other_row_order():
    X = make_shifted_groups(np.arange(60) % 2)
    with pytest.raises(ValueError, match="that the model was fitted to, in the same order"):
        LSBH().fit(X).assess_stability(X[::-1])


def make_count_groups(rng):
    rates = np.tile(rng.lognormal(0, 1, 300), (120, 1))
    rates[::2, :30] *= 5
    return rng.poisson(rates).astype(float)


def make_overlapping_groups(rng):
    X = rng.standard_normal((1200, 12))
    X[::3, :3] += 3
    return X


def make_incomplete_groups(rng):
    X = rng.standard_normal((150, 80)) + 1000
    X[::2, :10] += 3
    return np.where(rng.random(X.shape) < 0.03, np.nan, X)


@pytest.mark.parametrize("make_data", [make_count_groups, make_overlapping_groups, make_incomplete_groups])
def test_assess_stability_local_search_matches_full_search(monkeypatch, make_data):
    X = make_data(np.random.default_rng(0))
    model, results = LSBH(n_subgroups=2, random_state=0).fit(X), []
    for name, replacement in ("_repeat_searches", None), ("_plan_local_refits", lambda *_: {}):
        with monkeypatch.context() as patch:
            patch.setattr(stability, name, replacement)
            model.assess_stability(X, n_subsamples=10)
        results.append((model.stability_, model.features_["selection_frequency"].to_numpy()))
    (actual_scores, actual_frequencies), (expected_scores, expected_frequencies) = results
    assert abs(actual_scores - expected_scores).mean() < 0.01
    assert abs(actual_frequencies - expected_frequencies).mean() < 0.15


def test_assess_stability_gives_forced_split_of_noise_low_scores():
    X = np.random.default_rng(0).standard_normal((100, 300))
    assert (
        LSBH(n_subgroups=2, random_state=0).fit(X).assess_stability(X, n_subsamples=10).stability_.mean()
        < 0.9
    )
