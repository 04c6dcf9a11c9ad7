import numpy as np
import pytest

from lsbh_gpu.algorithms.density.censoring import classify_end_masses
from lsbh_gpu.backends import to_host


def compute_off_rates(backend, samples):
    """Return the fraction of rows with an off state at the minimum and at the maximum."""
    ends = classify_end_masses(backend, backend.to_device(np.sort(samples, axis=1), float))
    return (to_host(ends.off_radii) > 0).mean(axis=0)


@pytest.mark.parametrize("sample_count", [40, 200, 2000])
@pytest.mark.parametrize("fraction", [0.05, 0.3, 0.7])
@pytest.mark.parametrize("fill_ratio", [0.0, 0.5, 1.0])
def test_classify_end_masses_accepts_censoring(backend, sample_count, fraction, fill_ratio):
    samples = np.random.default_rng(0).normal(20, 1, (300, sample_count))
    limit = np.quantile(samples, fraction)
    assert compute_off_rates(backend, np.where(samples < limit, fill_ratio * limit, samples)).max() <= 0.03


@pytest.mark.parametrize("sign", [1, -1])
def test_classify_end_masses_detects_off_state_at_either_end(backend, sign):
    samples = np.random.default_rng(0).normal(10, 1, (200, 220))
    samples[:, :100], samples[:, 97:100], samples[:, 200:] = 0, 1, np.nan
    assert compute_off_rates(backend, sign * samples)[::sign].tolist() == [1, 0]


def test_classify_end_masses_accepts_discrete_and_degenerate_rows(backend):
    rng = np.random.default_rng(0)
    rows = [rng.poisson(3, 500), rng.random(500) < 0.5, rng.normal(4.2, 1.2, 500).round().clip(1, 5)]
    assert not compute_off_rates(backend, np.array([*rows, np.ones(500), np.full(500, np.nan)])).any()
