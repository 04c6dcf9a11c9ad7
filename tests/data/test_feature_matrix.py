"""`FeatureMatrix` against NumPy, in every dtype, layout and block size."""

import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from lsbh_gpu.backends import get_backend, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.row_access import compute_log1p
from lsbh_gpu.data.transform import Transform

LAYOUTS = {
    "row-major": np.ascontiguousarray,
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "csr": sparse.csr_array,
}


def reference_transform(X, transform):
    if transform.offset is None:
        return X
    X, size_factors = np.maximum(X, 0), np.ones(len(X))
    if transform.input_log_base is not None:
        X = np.expm1(X * np.log(transform.input_log_base))
    if transform.reference_profile is not None:
        for row, values in enumerate(X):
            total = np.nansum(values * transform.weights)
            expected = (transform.reference_profile * transform.weights)[~np.isnan(values)].sum()
            size_factors[row] = total / expected if total > 0 else 1.0
    pseudocounts = transform.offset * size_factors[:, None]
    result = np.log1p(X / pseudocounts)
    if transform.has_count_noise:
        units = transform.count_unit or np.where(X > 0, X, np.inf).min(axis=1, keepdims=True)
        counts, shift = X / units, np.maximum(pseudocounts / units, 0.5)
        result += counts / (2 * (np.maximum(counts, 1) + shift - 2 / 3) ** 2)
    return result


def reference_moments(X):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        means, variances = np.nanmean(X, axis=0), np.nan_to_num(np.nanvar(X, axis=0))
    return (~np.isnan(X)).sum(axis=0), (np.abs(X) > 0).sum(axis=0), means, variances


@st.composite
def draw_case(draw):
    """Draw a function that builds a view on a backend, the view's expected values, and a generator."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, p = draw(st.sampled_from([(1, 1), (7, 3), (40, 600), (2500, 5)]))
    X = (rng.normal(2, 3, (n, p)) * (rng.random((n, p)) < 0.6)).astype(draw(st.sampled_from("fd")))
    X[rng.random((n, p)) < draw(st.sampled_from([0, 0.2]))] = np.nan
    stored = LAYOUTS[draw(st.sampled_from(sorted(LAYOUTS)))](X)
    max_block_bytes = draw(st.sampled_from([None, X.nbytes // 3]))
    columns = np.r_[rng.permutation(p)[: 1 + p // 2], -1] if draw(st.booleans()) else None
    expected = (
        X.astype(float) if columns is None else np.where(columns < 0, np.nan, X.astype(float)[:, columns])
    )
    profile, weights = rng.random((2, expected.shape[1])) + 0.1
    transforms = (
        Transform(),
        Transform(0.7),
        Transform(2.0, profile, weights, draw(st.sampled_from([None, 1.5]))),
        Transform(2.0, profile, weights, None, True, draw(st.sampled_from([None, 2.0]))),
    )
    transform = draw(st.sampled_from(transforms))
    expected = reference_transform(expected, transform)
    group_ids = np.unique(rng.integers(0, n, n), return_inverse=True)[1] if draw(st.booleans()) else None
    if group_ids is not None:
        expected = np.array([reference_moments(expected[group_ids == g])[2] for g in np.unique(group_ids)])

    def build_view(backend):
        matrix = FeatureMatrix(backend, stored, max_block_bytes=max_block_bytes)
        matrix = (matrix if columns is None else matrix.select_columns(columns)).apply_transform(transform)
        return matrix if group_ids is None else matrix.average_rows(group_ids)

    return build_view, expected, rng


def assert_close(actual, expected):
    np.testing.assert_allclose(to_host(actual), expected, rtol=1e-10, atol=1e-10)


@given(case=draw_case())
def test_gather_block_matches_reference(backend, case):
    build_view, expected, rng = case
    matrix = build_view(backend)
    rows, columns = rng.integers(0, len(expected), 9), rng.permutation(expected.shape[1])[:70]
    assert matrix.shape == expected.shape
    assert_close(matrix.gather_block(), expected)
    assert_close(matrix.gather_block(rows, columns), expected[np.ix_(rows, columns)])
    assert_close(matrix.select_rows(rows).gather_block(columns=columns), expected[np.ix_(rows, columns)])


@pytest.mark.parametrize("column_count", [1, 3, 60, 1900])
@pytest.mark.parametrize("is_first_absent", [False, True])
def test_gather_block_reads_csr_rows_at_any_column_count(backend, column_count, is_first_absent):
    rng = np.random.default_rng(0)
    X = rng.poisson(np.geomspace(1e-4, 1, 30)[:, None], (30, 2000)).astype(float)
    columns, transform = rng.permutation(2000)[:column_count], Transform(2.0, count_unit=1.0)
    expected = reference_transform(X, transform)[:, columns]
    if is_first_absent:
        columns[0], expected[:, 0] = -1, np.nan
    matrix = FeatureMatrix(backend, sparse.csr_array(X)).apply_transform(transform)
    assert_close(matrix.select_columns(columns).gather_block(), expected)


@given(case=draw_case())
def test_compute_moments_matches_reference(backend, case):
    build_view, expected, rng = case
    groups = [np.arange(len(expected)), np.empty(0, int), rng.permutation(len(expected))[::2]]
    moments = build_view(backend).compute_moments(groups)
    for index, rows in enumerate(groups):
        for actual, reference in zip(moments, reference_moments(expected[rows]), strict=True):
            assert_close(actual[index], reference)


@given(case=draw_case())
def test_project_rows_matches_reference(backend, case):
    build_view, expected, rng = case
    columns = rng.permutation(expected.shape[1])[:70]
    center, loadings = rng.normal(size=len(columns)), rng.normal(size=(3, len(columns)))
    matrix = build_view(backend)
    scores = to_host(matrix.project_rows(None, columns, center, loadings))
    assert_close(scores, np.nan_to_num(expected[:, columns] - center) @ loadings.T)
    last_row = matrix.project_rows(np.array([len(expected) - 1]), columns, center, loadings)
    np.testing.assert_array_equal(to_host(last_row), scores[-1:])


@given(case=draw_case())
def test_compute_row_totals_matches_reference(backend, case):
    build_view, expected, rng = case
    weights, missing_weights = rng.normal(size=(2, expected.shape[1]))
    totals, missing_totals = build_view(backend).compute_row_totals(weights, missing_weights)
    assert_close(totals, np.nan_to_num(expected) @ weights)
    assert_close(missing_totals, np.isnan(expected) @ missing_weights)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_summarize_rows_does_not_depend_on_storage(backend, layout, dtype):
    X = np.array([[1, 0, 2], [2, 0, 1], [1, -0.0, 2], [np.nan, -np.inf, 0], [-np.nan, -np.inf, 0], [0, 0, 0]])
    summary = FeatureMatrix(backend, LAYOUTS[layout](X.astype(dtype)), max_block_bytes=30).summarize_rows()
    hashes = to_host(summary.hashes)
    np.testing.assert_array_equal(hashes, FeatureMatrix(get_backend("numpy"), X).summarize_rows().hashes)
    assert [list(hashes).index(value) for value in hashes] == [0, 1, 0, 3, 3, 5]
    assert to_host(summary.max_magnitudes).tolist() == [2, 2, 2, np.inf, np.inf, 0]
    assert to_host(summary.missing_counts).tolist() == [0, 0, 0, 1, 1, 0]
    assert to_host(summary.nonzero_counts).tolist() == [2, 2, 2, 1, 1, 0]


@pytest.mark.parametrize("layout", ["row-major", "csr"])
def test_compute_moments_gives_constant_columns_zero_variance(backend, layout):
    X = np.tile([0.1, 1e9 + 0.3, 0.0], (5000, 1))
    X[0] = np.nan
    assert not to_host(FeatureMatrix(backend, LAYOUTS[layout](X)).compute_moments().variances).any()


def test_compute_moments_resolves_small_variance_beside_large_mean(backend):
    noise = np.random.default_rng(0).standard_normal((5000, 2))
    variances = FeatureMatrix(backend, 1e9 + noise).compute_moments().variances
    np.testing.assert_allclose(to_host(variances)[0], noise.var(axis=0), rtol=1e-6)


@pytest.mark.parametrize("layout", ["row-major", "column-major", "strided"])
def test_compute_moments_does_not_copy_input(layout):
    X = LAYOUTS[layout](np.ones((4000, 500), np.float32))
    FeatureMatrix(get_backend("numpy"), X[:2]).compute_moments()
    tracemalloc.start()
    FeatureMatrix(get_backend("numpy"), X).apply_transform(Transform(1.0)).compute_moments()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.nbytes / 10


def test_compute_log1p_matches_numpy():
    x = np.r_[0.0, np.geomspace(1e-300, 1e300, 2001), np.random.default_rng(0).uniform(0, 4, 2000)]
    np.testing.assert_array_max_ulp(np.array([compute_log1p(value) for value in x]), np.log1p(x), 2)
    assert np.isnan(compute_log1p(np.nan))


@given(case=draw_case())
def test_divide_columns_scales_every_operation(backend, case):
    build_view, expected, rng = case
    first_divisors, second_divisors, weights = rng.uniform(0.5, 4, (3, expected.shape[1]))
    matrix = build_view(backend).divide_columns(first_divisors).divide_columns(second_divisors)
    expected, columns = expected / (first_divisors * second_divisors), rng.permutation(len(weights))[:30]
    center, loadings = rng.normal(size=len(columns)), rng.normal(size=(2, len(columns)))
    assert_close(matrix.gather_block(), expected)
    assert_close(matrix.select_columns(columns).gather_block(), expected[:, columns])
    scores = matrix.project_rows(None, columns, center, loadings)
    assert_close(scores, np.nan_to_num(expected[:, columns] - center) @ loadings.T)
    totals, missing_totals = matrix.compute_row_totals(weights, weights)
    assert_close(totals, np.nan_to_num(expected) @ weights)
    assert_close(missing_totals, np.isnan(expected) @ weights)
    for actual, reference in zip(matrix.compute_moments(), reference_moments(expected), strict=True):
        assert_close(actual[0], reference)
