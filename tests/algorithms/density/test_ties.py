import numpy as np
import pytest
from scipy import stats

from bench.tie_scenarios import make_heaped_data
from lsbh_gpu.algorithms.density.ties import jitter_ties
from lsbh_gpu.backends import to_host


def test_jitter_ties_preserves_distinct_values_and_removes_point_masses(backend):
    values = np.random.default_rng(6).normal(size=2000)
    distinct, rounded, censored = to_host(
        jitter_ties(backend, backend.to_device([values, values.round(), np.maximum(values, 0)]), 0)
    )
    np.testing.assert_array_equal(distinct, np.sort(values))
    assert len(np.unique(rounded)) == len(values)
    assert stats.kstest(rounded, stats.norm(0, rounded.std()).cdf).statistic < 0.03
    np.testing.assert_array_equal(censored[~np.isnan(censored)], np.unique(np.maximum(values, 0)))


@pytest.mark.parametrize("fractions", [(0.2, 0.0), (0.6, 0.0), (0.0, 0.9), (0.3, 0.4), (0.5, 0.5)])
def test_jitter_ties_spreads_heaps(backend, fractions):
    X = make_heaped_data(np.random.default_rng(0), n=20_000, fractions=fractions).X
    (values,) = to_host(jitter_ties(backend, backend.to_device(X.T), 0))
    assert np.isnan(values).mean() < 0.01
    digit_counts = np.bincount(np.rint(values[~np.isnan(values)]).astype(int) % 10)
    np.testing.assert_allclose(digit_counts, digit_counts.mean(), rtol=0.1)


def test_jitter_ties_drops_mean_imputed_values(backend):
    values = np.r_[np.random.default_rng(0).normal(size=300), np.zeros(100)]
    (jittered,) = to_host(jitter_ties(backend, backend.to_device(values[None]), 0))
    np.testing.assert_array_equal(jittered[~np.isnan(jittered)], np.sort(values[:300]))


def test_jitter_ties_keeps_gap_of_off_state(backend):
    values = np.r_[np.zeros(100), np.random.default_rng(0).normal(10, 1, 100)]
    (jittered,) = to_host(jitter_ties(backend, backend.to_device(values[None]), 0))
    assert len(np.unique(jittered)) == 200
    assert abs(jittered[:100]).max() < 2
    np.testing.assert_array_equal(jittered[100:], np.sort(values[100:]))


def test_jitter_ties_keeps_short_chance_runs_of_rounded_values(backend):
    values = np.r_[np.arange(400.0), np.full(5, 200.0)]
    np.testing.assert_allclose(jitter_ties(backend, values[None], 0)[0], np.sort(values), atol=0.5)
