from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from lsbh_gpu import critical_bandwidth, modality_test
from tests.algorithms.density.helpers import KERNELS, make_two_groups, reference_mode_count

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference"
UNIMODAL_SAMPLERS = {
    "Gaussian": lambda rng, size: rng.normal(size=size),
    "t5": lambda rng, size: rng.standard_t(5, size),
    "log-normal": lambda rng, size: rng.lognormal(size=size),
    "uniform": lambda rng, size: rng.random(size),
    "uniform plus noise": lambda rng, size: rng.random(size) + 0.1 * rng.normal(size=size),
    "Poisson": lambda rng, size: rng.poisson(3, size),
    "left-censored": lambda rng, size: np.maximum(rng.normal(size=size), -0.8),
    "zero-filled": lambda rng, size: np.where((values := rng.normal(20, 1, size)) < 19.5, 0, values),
    "log-normal with a ceiling": lambda rng, size: np.minimum(rng.lognormal(size=size), 5),
    "heaped": lambda rng, size: (
        (steps := rng.choice([1, 5, 10], size)) * (rng.normal(50, 12, size) / steps).round()
    ),
}


@pytest.mark.parametrize("n_modes", [1, 2, 3, 4])
def test_critical_bandwidth_matches_r(n_modes):
    expected = pd.read_csv(REFERENCE_DIRECTORY / "bandwidths.csv", index_col="n_modes").loc[n_modes]
    actual = critical_bandwidth(pd.read_csv(REFERENCE_DIRECTORY / "bandwidth_samples.csv"), n_modes)
    assert_allclose(actual, expected, rtol=0.01)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("stamps", [0.006726, 0.003232, 0.003008, 0.002830]),
        ("chondrite", [2.399, 1.833, 0.686, 0.481]),
        ("galaxy", [3046, 2500, 936, 881]),
        ("faithful", [0.8306, 0.1276]),
    ],
)
def test_critical_bandwidth_matches_r_on_real_data(real_data, name, expected):
    values = pd.read_csv(real_data / f"{name}.csv.gz").iloc[:, 2]
    actual = [critical_bandwidth(values, n_modes) for n_modes in range(1, len(expected) + 1)]
    assert_allclose(actual, expected, rtol=0.01)


@pytest.mark.parametrize("n_modes", [1, 2])
def test_critical_bandwidth_finds_largest_biweight_transition(n_modes):
    X, match_count = make_two_groups(np.random.default_rng(2), (40, 20), 5), 0
    for values, bandwidth in zip(X.T, critical_bandwidth(X, n_modes, "biweight"), strict=True):
        count_below, *counts_above = (
            reference_mode_count(values, bandwidth * factor, "biweight", 2)
            for factor in (0.99, *np.geomspace(1.02, 3, 12))
        )
        match_count += count_below > n_modes >= max(counts_above)
    # The biweight has shallow modes that exist only within one search step or one grid cell.
    assert match_count >= 18


@pytest.mark.parametrize("kernel", KERNELS)
def test_critical_bandwidth_ignores_outlier_only_with_trim(kernel):
    values = np.random.default_rng(3).normal(size=100)
    with_mild_outlier, with_extreme_outlier = np.r_[values, 8], np.r_[values, 1e9]
    assert critical_bandwidth(with_extreme_outlier, kernel=kernel, trim=0) > 1e8
    expected = critical_bandwidth(with_mild_outlier, kernel=kernel, trim=0.05)
    assert critical_bandwidth(with_extreme_outlier, kernel=kernel, trim=0.05) == expected


def test_critical_bandwidth_resolves_other_modes_despite_outlier():
    values = make_two_groups(np.random.default_rng(3), 100, 5)
    assert critical_bandwidth(np.r_[values, 1e7], 2) == pytest.approx(critical_bandwidth(values), rel=0.01)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_critical_bandwidth_is_scale_equivariant(scale):
    X = np.random.default_rng(4).normal(size=(50, 5))
    assert_allclose(critical_bandwidth(scale * (X + 100)), scale * critical_bandwidth(X), rtol=0.005)


def test_critical_bandwidth_is_zero_with_too_few_distinct_values():
    X = np.c_[np.ones(40), np.full(40, np.nan), np.arange(40) % 2]
    assert_allclose(critical_bandwidth(X), [0, 0, 0.5], rtol=0.01)
    assert not critical_bandwidth(X, 2).any()


def test_critical_bandwidth_is_invariant_to_missing_rows_and_sparse_format():
    X = np.maximum(np.random.default_rng(5).normal(size=(60, 40)), 0)
    expected = critical_bandwidth(X)
    assert_array_equal(critical_bandwidth(np.r_[np.full((3, 40), np.nan), X]), expected)
    assert_array_equal(critical_bandwidth(sparse.csr_array(X)), expected)


def test_modality_test_handles_constant_and_missing_columns():
    X = np.c_[np.ones(40), np.full(40, np.nan)]
    assert_array_equal(modality_test(X, rng=0).pvalue, [1, np.nan])


@pytest.mark.parametrize("distribution", UNIMODAL_SAMPLERS)
def test_modality_test_controls_type_i_error(distribution):
    X = UNIMODAL_SAMPLERS[distribution](np.random.default_rng(7), (150, 400))
    assert np.mean(modality_test(X, rng=0, n_resamples=99).pvalue <= 0.05) <= 0.05


@pytest.mark.parametrize("kernel", KERNELS)
def test_modality_test_detects_exactly_two_modes(kernel):
    X = make_two_groups(np.random.default_rng(8), (150, 30), 5)
    unimodal_p_values, bimodal_p_values = (
        modality_test(X, n_modes, kernel, 0, n_resamples=99).pvalue for n_modes in (1, 2)
    )
    assert np.mean(unimodal_p_values <= 0.05) >= 0.9
    assert unimodal_p_values.min() == 0.01
    assert np.mean(bimodal_p_values <= 0.05) <= 0.1


@pytest.mark.parametrize("off_count", [40, 100, 140])
def test_modality_test_detects_off_state(off_count):
    X = np.random.default_rng(11).normal(10, 1, (200, 50))
    X[:off_count] = 0
    assert np.mean(modality_test(X, rng=0, n_resamples=99).pvalue <= 0.05) >= 0.95


def test_modality_test_detects_third_mode_in_rounded_data():
    rng = np.random.default_rng(9)
    values = np.round(rng.normal(size=200) + 7 * rng.integers(3, size=200))
    statistic, p_value = modality_test(values, 2, rng=0)
    assert p_value <= 0.01
    assert statistic == pytest.approx(critical_bandwidth(values, 2), rel=0.1)


def test_modality_test_is_independent_of_batch_size(backend, monkeypatch):
    X = make_two_groups(np.random.default_rng(10), (80, 25), 3).round(1)
    expected = modality_test(X, rng=1, backend=backend)
    monkeypatch.setattr(type(backend), "get_batch_bytes", lambda self: 1)
    assert_array_equal(tuple(modality_test(X, rng=1, backend=backend)), tuple(expected))


@pytest.mark.parametrize("function", [critical_bandwidth, modality_test])
@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([1, 2, 3], {"n_modes": 0}, "n_modes"),
        ([1, 2, 3], {"kernel": "box"}, "'gaussian' or 'biweight'"),
        ([1, 2, 3], {"trim": 0.5}, "trim"),
        ([[1, 2, 3]], {}, "one sample"),
        (pd.DataFrame({"gene": [1, np.inf]}), {}, "'gene' of sample 1 is inf"),
    ],
)
def test_modality_functions_reject_invalid_input(function, X, options, message):
    with pytest.raises(ValueError, match=message):
        function(X, **options)
