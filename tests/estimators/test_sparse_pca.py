"""The pitprops files are Jeffers's (1967) correlations and the output of `spca` in R's elasticnet 1.3."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from lsbh_gpu import SparsePCA
from lsbh_gpu.algorithms.sparse_pca import compute_principal_axes
from lsbh_gpu.backends import to_host
from tests.algorithms.sparse_pca.helpers import SHAPES, assert_axes_close, make_factor_data

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference"


def test_fit_matches_r_on_pitprops(backend):
    correlation, loadings, variance = (
        pd.read_csv(REFERENCE_DIRECTORY / f"pitprops_{name}.csv", index_col=0)
        for name in ("correlation", "loadings", "variance")
    )
    cholesky_factor = np.linalg.cholesky(correlation).T / np.sqrt(2)
    model = SparsePCA(6, l1_penalty=variance["lambda1"].to_numpy(), ridge=1e-6, backend=backend)
    model.fit(np.vstack([cholesky_factor, -cholesky_factor]))
    assert model.converged_
    assert_axes_close(model.components_, loadings.to_numpy().T, 1e-3)
    assert_array_equal(np.count_nonzero(model.components_, axis=1), variance["nonzero"])
    assert_allclose(100 * model.explained_variance_ratio_, variance["adjusted_variance_pct"], atol=1e-2)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ridge", [1e-6, 10.0, np.inf])
def test_fit_returns_requested_nonzero_counts(backend, shape, ridge):
    model = SparsePCA(3, n_nonzero=[8, 5, 1], ridge=ridge, tol=1e-3, backend=backend)
    model.fit(make_factor_data(2, *shape))
    assert np.count_nonzero(model.components_, axis=1).tolist() == [8, 5, 1]
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert_array_equal(model.components_.max(axis=1), np.abs(model.components_).max(axis=1))


@pytest.mark.parametrize("sparsity", [{"n_nonzero": 8}, {"l1_penalty": 100.0}])
def test_fit_with_large_ridge_approximates_infinite_ridge(backend, sparsity):
    X = make_factor_data(3, 25, 300)
    finite_model, infinite_model = (
        SparsePCA(3, ridge=ridge, backend=backend, **sparsity).fit(X) for ridge in (1e10, np.inf)
    )
    assert_allclose(finite_model.components_, infinite_model.components_, atol=1e-3)


@pytest.mark.parametrize("shape", [*SHAPES, (810, 830)])
def test_fit_without_penalty_returns_principal_axes(backend, shape):
    X = make_factor_data(4, *shape)
    axes, _ = compute_principal_axes(backend, backend.to_device(X), 3)
    assert_allclose(SparsePCA(3, backend=backend).fit(X).components_, to_host(axes), atol=1e-8)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rank", [0, 2])
def test_fit_returns_zero_components_beyond_rank(backend, shape, rank):
    rng = np.random.default_rng(6)
    X = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])) + 0.1
    with pytest.warns(UserWarning, match="are empty"):
        model = SparsePCA(4, n_nonzero=10, backend=backend).fit(X)
    assert_allclose(np.linalg.norm(model.components_, axis=1), np.arange(4) < rank)
    assert_array_equal(model.explained_variance_ratio_ > 0, np.arange(4) < rank)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_fit_recovers_components_of_very_different_scales(backend, scale):
    X = np.random.default_rng(7).normal(size=(300, 6)) * scale * np.logspace(0, -5, 6)
    assert_allclose(SparsePCA(6, n_nonzero=1, backend=backend).fit(X).components_, np.eye(6))


def test_fit_selects_duplicate_features_together(backend):
    X = np.random.default_rng(8).normal(size=(20, 50))
    X[:, 3] = X[:, 7] = 10 * X[:, 3]
    assert np.flatnonzero(SparsePCA(1, n_nonzero=1, backend=backend).fit(X).components_).tolist() == [3, 7]


def test_inverse_transform_uses_orthonormal_components_with_decorrelate(backend):
    X = pd.DataFrame(make_factor_data(9, 25, 300) + 5).add_prefix("gene")
    model = SparsePCA(3, n_nonzero=40, decorrelate=True, backend=backend).fit(X)
    assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-12)
    scores = model.transform(X)
    assert_allclose(model.inverse_transform(scores), scores @ model.components_ + 5)


def test_fit_warns_at_max_iter(backend):
    with pytest.warns(ConvergenceWarning):
        model = SparsePCA(3, n_nonzero=20, max_iter=2, backend=backend).fit(make_factor_data(10, 25, 300))
    assert (model.n_iter_, model.converged_) == (2, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_penalty": 1, "n_nonzero": 3}, "not both"),
        ({"l1_penalty": -1}, "zero or positive; got -1"),
        ({"n_nonzero": [1, 2, 3]}, r"each of the 2 components; got shape \(3,\)"),
        ({"n_nonzero": 0.5}, r"integer of at least 1; got 0\.5"),
        ({"ridge": 0}, "ridge"),
        ({"n_components": 26}, "at most .*25"),
    ],
)
def test_fit_rejects_invalid_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        SparsePCA(**{"n_components": 2, **options}).fit(make_factor_data(0, 25, 30))


def test_fit_reports_location_of_missing_value():
    with pytest.raises(ValueError, match=r"'b'.*row 1"):
        SparsePCA(1).fit(pd.DataFrame({"a": [1, 2, 3], "b": [1, np.nan, 2]}))


@pytest.mark.filterwarnings("ignore")
def test_sparse_pca_passes_estimator_checks():
    check_estimator(SparsePCA(2, n_nonzero=2))


def test_inverse_transform_of_cuda_model_does_not_require_gpu():
    X = np.random.default_rng(0).standard_normal((10, 3))
    model = SparsePCA(3, backend="numpy").fit(X).set_params(backend="cuda")
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X)
