import numpy as np
import pytest

from lsbh_gpu.algorithms.prim.resamples import draw_bootstrap_rows
from lsbh_gpu.algorithms.search.paper.modes import MAX_MODES, run_mode_test, select_mode_count
from lsbh_gpu.backends import to_host
from tests.algorithms.prim import reference_prim

PEEL_FRACTIONS, MIN_SUPPORTS = np.array([0.15, 0.4]), np.array([0.15, 0.3, 0.45, 0.7])


def reference_grid_fractions(X, y, paste):
    counts = [
        reference_prim.count_boxes(X, y, fraction, support, paste=paste) if np.ptp(y) else 1
        for fraction in PEEL_FRACTIONS
        for support in MIN_SUPPORTS
    ]
    return np.array([np.mean(np.equal(counts, mode_count)) for mode_count in range(1, MAX_MODES + 1)])


@pytest.mark.parametrize(("minority_count", "paste"), [(1, False), (12, False), (12, True)])
def test_run_mode_test_matches_reference_bootstrap(backend, minority_count, paste):
    X, y = np.random.default_rng(0).normal(size=(40, 2)), (np.arange(40) >= minority_count).astype(int)
    resamples = to_host(draw_bootstrap_rows(backend, 40, range(12), seed=3))
    observed = reference_grid_fractions(X, y, paste)
    null = np.array([reference_grid_fractions(X[rows], y[rows], paste) for rows in resamples])
    result = run_mode_test(backend, X, y, PEEL_FRACTIONS, MIN_SUPPORTS, paste=paste, n_resamples=12, seed=3)
    np.testing.assert_array_equal(result.grid_fractions, observed)
    np.testing.assert_array_equal(result.null_grid_fractions, null)
    expected = np.where(observed > 0, (1 + (null > observed).sum(axis=0)) / 13, np.nan)
    np.testing.assert_array_equal(result.p_values, expected)


@pytest.mark.parametrize(("rule", "expected"), [("conservative", [2, 1]), ("liberal", [4, 2])])
def test_select_mode_count_reproduces_published_table_1(rule, expected):
    p_values_by_leaf = [0.001, 0.494, 0.587, 0.634, 0.387], [0.026, 0.835, 0.153, np.nan]
    assert [select_mode_count(np.array(p_values), rule, 0.01) for p_values in p_values_by_leaf] == expected


def test_select_mode_count_returns_largest_p_value_if_all_are_rejected():
    assert select_mode_count(np.array([0.001, np.nan, 0.005]), "conservative", 0.01) == 3
