import numpy as np
import pytest
from numpy.testing import assert_allclose

from lsbh_gpu.algorithms.sparse_pca import (
    compute_principal_axes,
    fit_sparse_pca,
    fit_sparse_pca_batch,
    thresholding,
)
from lsbh_gpu.backends import get_backend, to_host
from tests.algorithms.sparse_pca.helpers import assert_axes_close, make_factor_data, make_mixed_batch


def reference_threshold(values, count):
    """Return the largest magnitude that `count` values exceed, keeping ties."""
    magnitudes = np.sort(np.abs(values))[::-1]
    return magnitudes[magnitudes < magnitudes[min(count, len(values)) - 1] * (1 - 1e-12)].max(initial=0)


def reference_rounds(X, initial_axes, n_nonzero, tol, max_iter=200, is_start_dense=True):
    """Run the sequence of full and restricted iterations; return the loadings and the iteration count."""
    gram, axes, loadings, n_iter = X.T @ X, initial_axes, initial_axes * is_start_dense, 0
    while True:
        for step in range(10):
            products = axes @ gram
            if step == 0:
                cutoffs = [[reference_threshold(row, 2 * n_nonzero + 30)] for row in products]
                is_working = (np.abs(products) >= cutoffs) | (loadings != 0)
            products *= is_working
            thresholds = [[reference_threshold(row, n_nonzero)] for row in products]
            coefficients = np.sign(products) * np.maximum(np.abs(products) - thresholds, 0)
            previous_loadings = loadings
            loadings = coefficients / np.linalg.norm(coefficients, axis=1, keepdims=True)
            left_vectors, _, right_vectors = np.linalg.svd(coefficients @ gram, full_matrices=False)
            axes, n_iter = left_vectors @ right_vectors, n_iter + 1
            is_converged = np.abs(loadings - previous_loadings).max() < tol
            if (is_converged and step == 0) or n_iter == max_iter:
                return loadings, n_iter
            if is_converged:
                break


@pytest.mark.parametrize("shape", [(25, 300), (30, 900), (200, 150)])
@pytest.mark.parametrize("tol", [0.02, 1e-3])
@pytest.mark.parametrize("n_copies", [1, 3])
def test_fit_sparse_pca_follows_reference_rounds(backend, shape, tol, n_copies):
    X = np.tile(make_factor_data(2, shape[0], shape[1] // n_copies), n_copies)  # copies tie at thresholds
    initial_axes = to_host(compute_principal_axes(backend, backend.to_device(X), 5)[0])
    expected_loadings, expected_n_iter = reference_rounds(X, initial_axes, 10, tol)
    fit = fit_sparse_pca(backend, backend.to_device(X), 5, n_nonzero=10, tol=tol)
    assert fit.n_iter == expected_n_iter
    assert_axes_close(fit.loadings, expected_loadings, 1e-8)


@pytest.mark.parametrize("capacity", [1, 5000, 20_000])
@pytest.mark.parametrize("sparsity", [{"n_nonzero": 10}, {"l1_penalty": 150.0}])
@pytest.mark.parametrize("is_start_sparse", [False, True])
def test_fit_sparse_pca_is_independent_of_row_cache_capacity(
    monkeypatch, capacity, sparsity, is_start_sparse
):
    backend, X = get_backend("numpy"), make_factor_data(3, 30, 900)
    options = {"initial_axes": np.eye(4, 900) if is_start_sparse else None, **sparsity}
    expected = fit_sparse_pca(backend, X, 4, **options)
    monkeypatch.setattr(thresholding, "_MIN_CACHED_BLOCK_SIZE", 0)
    monkeypatch.setattr(thresholding, "_INITIAL_CACHE_CAPACITY", capacity)
    actual = fit_sparse_pca(backend, X, 4, **options)
    assert actual.n_iter == expected.n_iter > 10
    assert_allclose(actual.loadings, expected.loadings, atol=1e-12)


@pytest.mark.parametrize("shape", [(25, 300), (30, 900), (260, 150)])
@pytest.mark.parametrize("max_iter", [1, 13])
def test_fit_sparse_pca_batch_follows_reference_rounds(backend, shape, max_iter):
    X = make_factor_data(2, *shape)
    initial_axes = to_host(compute_principal_axes(backend, backend.to_device(X), 5)[0])
    expected, _ = reference_rounds(X, initial_axes, 10, 0.02, max_iter, is_start_dense=len(X) <= 250)
    (actual,) = fit_sparse_pca_batch(backend, [backend.to_device(X)], [5], [10], tol=0.02, max_iter=max_iter)
    assert_axes_close(actual, expected, 1e-8)


@pytest.mark.parametrize("max_iter", [1, 13, 200])
def test_fit_sparse_pca_batch_matches_single_fits(backend, max_iter):
    blocks, n_components, n_nonzero = make_mixed_batch()
    options = {"tol": 0.02, "max_iter": max_iter}
    device_blocks = [backend.to_device(block.copy()) for block in blocks]
    results = fit_sparse_pca_batch(backend, device_blocks, n_components, n_nonzero, **options)
    for block, k, count, actual in zip(blocks, n_components, n_nonzero, results, strict=True):
        (expected,) = fit_sparse_pca_batch(get_backend("numpy"), [block], [k], [count], **options)
        assert_allclose(to_host(actual), expected, atol=1e-8)


def test_fit_sparse_pca_batch_accepts_no_blocks(backend):
    assert fit_sparse_pca_batch(backend, [], [], [], tol=0.02) == []


@pytest.mark.parametrize("n_samples", range(12, 24))
def test_fit_sparse_pca_batch_does_not_amplify_rounding_errors(n_samples):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_samples, 200))
    factors = (
        6.0 * (np.arange(n_samples) % 2),
        1.5 * rng.standard_normal(n_samples),
        rng.normal(size=n_samples),
    )
    X[:, :60] += np.kron(np.column_stack(factors), np.linspace(1.0, 0.6, 20))
    X -= X.mean(axis=0)
    blocks = [X * (1 + 1e-15 * rng.standard_normal(X.shape)) for _ in range(30)]
    results = fit_sparse_pca_batch(get_backend("numpy"), blocks, [3] * 30, [5] * 30, tol=0.02)
    assert np.ptp(results, axis=0).max() < 1e-7
