import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lsbh_gpu.algorithms.sparse_pca import compute_principal_axes, fit_sparse_pca
from lsbh_gpu.backends import to_host
from lsbh_gpu.sparse_pca import scan_sparse_pca
from tests.algorithms.sparse_pca.helpers import SEEDS, SHAPES, assert_axes_close, make_factor_data


def reference_soft_threshold(values, threshold):
    return np.sign(values) * np.maximum(np.abs(values) - threshold, 0)


def reference_elastic_net(gram, target, ridge, threshold):
    """Solve the elastic net by coordinate descent."""
    solution = np.zeros(len(gram))
    for _ in range(5000):
        previous_solution = solution.copy()
        for j in range(len(gram)):
            partial_residual = target[j] - gram[j] @ solution + gram[j, j] * solution[j]
            solution[j] = reference_soft_threshold(partial_residual, threshold) / (gram[j, j] + ridge)
        if np.abs(solution - previous_solution).max() < 1e-11:
            break
    return solution


def reference_sparse_pca(X, n_components, solve_loadings, n_iterations):
    gram = X.T @ X
    axes = np.linalg.svd(X, full_matrices=False)[2][:n_components]
    for _ in range(n_iterations):
        loadings = np.array([solve_loadings(gram, gram @ axis) for axis in axes])
        left_vectors, _, right_vectors = np.linalg.svd(loadings @ gram, full_matrices=False)
        axes = left_vectors @ right_vectors
    return loadings / np.linalg.norm(loadings, axis=1, keepdims=True)


@given(SEEDS, st.sampled_from(SHAPES), st.booleans())
def test_fit_sparse_pca_matches_reference_at_infinite_ridge(backend, seed, shape, use_count):
    X = make_factor_data(seed, *shape)

    def solve_loadings(gram, target):
        return reference_soft_threshold(target, np.sort(abs(target))[-9] if use_count else 2 * len(X))

    sparsity = {"n_nonzero": 8} if use_count else {"l1_penalty": 4.0 * len(X)}
    fit = fit_sparse_pca(backend, backend.to_device(X), 3, max_iter=40, tol=0, **sparsity)
    assert_axes_close(fit.loadings, reference_sparse_pca(X, 3, solve_loadings, 40), 1e-3)
    expected_ratios = np.diag(np.linalg.qr(X @ to_host(fit.loadings).T)[1]) ** 2 / (X**2).sum()
    assert_allclose(to_host(fit.variance_ratio), expected_ratios)


@pytest.mark.parametrize(("shape", "penalty"), [((12, 40), 10.0), ((12, 40), 60.0), ((60, 24), 100.0)])
def test_fit_sparse_pca_matches_coordinate_descent_at_finite_ridge(backend, shape, penalty):
    X = make_factor_data(1, *shape)
    fit = fit_sparse_pca(backend, backend.to_device(X), 2, l1_penalty=penalty, ridge=100.0, max_iter=3, tol=0)
    expected = reference_sparse_pca(
        X, 2, lambda gram, target: reference_elastic_net(gram, target, 100.0, penalty / 2), 3
    )
    assert_axes_close(fit.loadings, expected, 1e-6)


def test_scan_sparse_pca_matches_single_fits(backend):
    X = backend.to_device(make_factor_data(5, 25, 300))
    initial_axes = compute_principal_axes(backend, X, 3)[0]
    settings = [4, [20, 10, 5], 1000]
    for setting, fit in zip(settings, scan_sparse_pca(backend, X, 3, n_nonzeros=settings), strict=True):
        single_fit = fit_sparse_pca(backend, X, 3, n_nonzero=setting, initial_axes=initial_axes)
        assert_allclose(to_host(fit.loadings), to_host(single_fit.loadings), atol=1e-10)
        assert (fit.n_iter, fit.converged) == (single_fit.n_iter, True)
