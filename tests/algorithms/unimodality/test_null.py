import numpy as np
import pytest

from bench.null_table import compute_rejection_rates
from lsbh_gpu.algorithms.unimodality import UnimodalityTest, find_antimodes, get_subspace_dimensions
from lsbh_gpu.algorithms.unimodality.null import NULL_FAMILIES, simulate_null_llrs
from lsbh_gpu.algorithms.unimodality.null_table import build_null_table, load_null_tables


def compute_p_value(backend, scores, n_replicates=None):
    dimension_mask = np.ones(len(get_subspace_dimensions(len(scores))), bool)
    test = UnimodalityTest([(find_antimodes(backend, scores), dimension_mask)], n_replicates)
    return test.compute_p_values(np.array([test.compute_statistics()[0].max()]))[0]


def make_halves(separation):
    return np.random.default_rng(3).standard_normal((2, 100)) + [[separation], [0]] * (np.arange(100) % 2)


@pytest.mark.parametrize("distribution", ["uniform", "normal", "lognormal", "laplace"])
@pytest.mark.parametrize("shape", [(1, 64), (3, 25)])
def test_compute_p_values_controls_type_i_error(backend, distribution, shape):
    draw_scores = getattr(np.random.default_rng(2), distribution)
    p_values = np.array([compute_p_value(backend, draw_scores(size=shape)) for _ in range(300)])
    assert (p_values <= 0.05).mean() <= 0.08


def test_compute_p_values_decreases_with_separation_beyond_table(backend):
    p_values = [compute_p_value(backend, make_halves(separation)) for separation in (0, 4.5, 6, 12)]
    assert p_values[0] > 0.1 > p_values[1] > p_values[2] > p_values[3] > 0
    assert p_values[3] < 1e-10


def test_compute_p_values_agrees_with_requested_simulation(backend):
    for separation in 3, 3.5, 4:
        scores = make_halves(separation)
        assert compute_p_value(backend, scores, 1000) == pytest.approx(
            compute_p_value(backend, scores), rel=0.6, abs=0.003
        )


def test_simulate_null_llrs_extends_cached_replicates(backend):
    first = simulate_null_llrs(backend, 20, 2, 10, 7, "uniform tail")
    np.testing.assert_array_equal(simulate_null_llrs(backend, 20, 2, 30, 7, "uniform tail")[:10], first)


@pytest.mark.slow
@pytest.mark.parametrize("size", [14, 60, 256])
def test_load_null_tables_matches_new_simulation(backend, size):
    actual = load_null_tables()[size]
    expected = build_null_table(
        [simulate_null_llrs(backend, size, 3, 3000, 99, name) for name in NULL_FAMILIES]
    )
    np.testing.assert_allclose(actual.thresholds[:3], expected.thresholds, atol=0.5)
    # The mask of the first three dimensions, at tail probabilities from 0.5 to 0.05.
    np.testing.assert_allclose(actual.quantiles[0b111, 3:8], expected.quantiles[0b111, 3:8], atol=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("family", NULL_FAMILIES[:2])
def test_interpolate_p_values_holds_level_in_fitted_tail(family):
    rates = compute_rejection_rates(60, 1, 100_000, family)
    assert all(
        rate <= level + 3 * np.sqrt(level / 2500) * np.sqrt(level / 0.05) for level, rate in rates.items()
    )
