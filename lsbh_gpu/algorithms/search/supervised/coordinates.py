"""The coordinates in which a bump may be described, and the few axes that suit one bump."""

import numpy as np
from scipy import linalg, stats

from lsbh_gpu.algorithms.cart.candidates import assign_response_strata, select_features_by_anova
from lsbh_gpu.algorithms.disclosure import summarize_row_groups
from lsbh_gpu.algorithms.search.config import SupervisedConfig
from lsbh_gpu.algorithms.search.stepwise_projection import fit_stepwise_projection
from lsbh_gpu.algorithms.sparse_pca import compute_principal_axes
from lsbh_gpu.backends import Backend, HostArray, copy_to_host, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.rules import LinearProjection

# Bounds the cost of forward selection, which examines every pair of coordinates.
_MAX_SINGLE_FEATURES = 256
# PRIM loses power quickly beyond about a dozen axes.
_MAX_SELECTED_COORDINATES = 12
# The largest of m chi-squared variables is near 2 log m. This margin makes a false selection rare.
_SELECTION_MARGIN = 4


def compute_normal_scores(values: HostArray) -> HostArray:
    """Replace each column of `values` (n, ...) by the normal quantiles of its ranks, for robustness."""
    return stats.norm.ppf((stats.rankdata(values, axis=0) - 0.5) / len(values))


def build_candidate_basis(
    X: FeatureMatrix, response: HostArray, config: SupervisedConfig, seed: int
) -> tuple[LinearProjection, HostArray] | None:
    """Combine the features most associated with `response` (n,) and the sparse components of `X`.

    Returns
    -------
    tuple of LinearProjection and ndarray, or None
        The coordinates, each with variance 1, and the indices of the components among them. None if every
        feature is constant.
    """
    if (fit := fit_stepwise_projection(X, np.arange(X.shape[0]), config, seed)) is None:
        return None
    ((moments, is_supported),) = summarize_row_groups(X)
    means, is_supported = copy_to_host(moments.means, is_supported)
    singles = select_features_by_anova(X, assign_response_strata(response), max_features=_MAX_SINGLE_FEATURES)
    singles = singles[is_supported[singles]]
    features = np.union1d(fit.projection.features, singles)
    components = np.zeros((len(fit.projection.loadings), len(features)))
    components[:, np.searchsorted(features, fit.projection.features)] = fit.projection.loadings
    loadings = np.vstack([singles[:, None] == features, components])
    scores = X.project_rows(None, features, means[features], loadings)
    is_varying, score_std = copy_to_host(scores.max(axis=0) > scores.min(axis=0), scores.std(axis=0))
    basis = LinearProjection(features, means[features], loadings[is_varying] / score_std[is_varying, None])
    return basis, np.arange(is_varying[: len(singles)].sum(), is_varying.sum())[:_MAX_SELECTED_COORDINATES]


def select_features_forward(normal_scores: HostArray, target: HostArray) -> list[int]:
    """Select the columns of `normal_scores` (n, m) on which `target` (n,) depends, and at least one.

    Forward selection adds a linear and a quadratic term for each column, while the gain exceeds that of the
    best of m noise columns. It then adds the pair with the strongest product, if that also exceeds noise: an
    oblique bump may show in neither of its columns alone.
    """
    n, m = normal_scores.shape
    terms = np.stack([normal_scores.T, normal_scores.T**2], axis=1)
    terms -= terms.mean(axis=2, keepdims=True)
    residuals, selected, noise_gain = target - target.mean(), list[int](), 2 * np.log(m) + _SELECTION_MARGIN
    while len(selected) < min(m, _MAX_SELECTED_COORDINATES):
        square_norms = np.einsum("jkn,jkn->jk", terms, terms)
        gains = ((terms @ residuals) ** 2 / np.where(square_norms > 1e-6 * n, square_norms, np.inf)).sum(
            axis=1
        )
        best = int(gains.argmax())
        if selected and gains[best] <= noise_gain * residuals.var():
            break
        selected.append(best)
        basis = linalg.orth(terms[best].T, rcond=1e-4)
        residuals = residuals - basis @ (basis.T @ residuals)
        terms -= (terms.reshape(-1, n) @ basis @ basis.T).reshape(terms.shape)
    weighted = normal_scores * residuals[:, None]
    product_gains = np.triu(
        (weighted.T @ normal_scores) ** 2 / ((weighted**2).T @ normal_scores**2 + 1e-9), 1
    )
    # Few products involve a selected column, so those have less noise to exceed.
    product_gains -= noise_gain + 2 * np.log(m / 2) * np.outer(*[~np.isin(np.arange(m), selected)] * 2)
    if product_gains.max() > 0:
        selected += map(int, np.unravel_index(product_gains.argmax(), product_gains.shape))
    return list(dict.fromkeys(selected))


def compute_local_axes(backend: Backend, values: HostArray, target: HostArray) -> HostArray:
    """Compute axes (q, k) for a bump of `target` (n,) in a few coordinates `values` (n, k).

    They are the coordinates, the regression direction, and the principal axes of the rows weighted by their
    height. That is more axes than coordinates, so a box can have oblique bounds as well as straight ones.
    """
    k = values.shape[1]
    weights = np.maximum(target, 0.0) ** 2
    if k == 1 or not weights.any():
        return np.eye(k)
    offsets = np.sqrt(weights)[:, None] * (values - np.average(values, axis=0, weights=weights))
    principal_axes = to_host(compute_principal_axes(backend, backend.to_device(offsets), k)[0])
    regression_direction = np.linalg.lstsq(values - values.mean(axis=0), target)[0]
    axes = np.vstack([np.eye(k), regression_direction, principal_axes[::-1]])
    norms = np.linalg.norm(axes, axis=1)
    return axes[norms > 0] / norms[norms > 0, None]
