"""A sparse projection whose size and shrinkage are chosen stepwise (Dazard and Rao 2010, 3.2 and 4.6.3)."""

from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.disclosure import summarize_row_groups
from lsbh_gpu.algorithms.search.centering import gather_centered_block
from lsbh_gpu.algorithms.search.config import StepwiseProjectionConfig
from lsbh_gpu.algorithms.sparse_pca import compute_principal_axes, orthogonalize_loadings, scan_sparse_pca
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.rules import LinearProjection

# These bound the block to which sparse PCA is fitted at 80 MB.
_MAX_ROWS, _MAX_BLOCK_ELEMENTS = 5000, 10**7
# The scree whose average ends the components. Later eigenvalues would only lower that average.
_N_SCREE_COMPONENTS = 20
# The paper's projections have at least this many components.
_MIN_COMPONENTS = 2
# Geometrically spaced numbers of loadings, about two per doubling for a few hundred features.
_N_LOADING_COUNTS = 16
# The fits only rank the numbers of loadings, so they may stop early.
_TOLERANCE, _MAX_ITERATIONS = 1e-3, 30


class StepwiseProjection(NamedTuple):
    """A projection with its statistics.

    Attributes
    ----------
    projection : LinearProjection
    cpev, cpnzl : float
        The percentages of the variance that it explains, and of the features that it uses (eq. 2-3).
    row_count, feature_count : int or None
        The size of the subset to which it was fitted; None if it had all rows, or all varying features.
    """

    projection: LinearProjection
    cpev: float
    cpnzl: float
    row_count: int | None
    feature_count: int | None


def _fit_components(
    backend: Backend, centered: Array, config: StepwiseProjectionConfig
) -> tuple[Array, float]:
    """Return loadings (q, p) and their fraction of the variance. `centered` (n, p) is overwritten.

    Each component is fitted to what the earlier ones' scores leave unexplained, so its variance there is the
    adjusted one of eq. 2. Its number of loadings maximizes CPEV, as a fraction of its unshrunk value,
    minus CPNZL. Unless `config` sets their number, the components end before the first that adds less to CPEV
    than half of the scree's average.
    """
    xp, total = backend.xp, float((centered**2).sum())
    scree_size = min(config.n_components or _N_SCREE_COMPONENTS, *centered.shape)
    scree = to_host(compute_principal_axes(backend, centered, scree_size)[1]) / total
    scree = scree[scree > 0]
    grid = np.unique(np.geomspace(1, centered.shape[1], _N_LOADING_COUNTS).round())
    loadings, explained_fraction = xp.empty((0, centered.shape[1])), 0.0
    for index, unshrunk_fraction in enumerate(scree.cumsum()):
        counts = list(grid) if config.n_nonzero is None else [config.n_nonzero[index % len(config.n_nonzero)]]
        fits = scan_sparse_pca(
            backend, centered, 1, n_nonzeros=counts, tol=_TOLERANCE, max_iter=_MAX_ITERATIONS
        )
        candidates = xp.concatenate([fit.loadings for fit in fits])
        scores = candidates @ centered.T
        added_fractions, used_fractions = copy_to_host(
            (scores**2).sum(axis=1) / total, ((candidates != 0) | loadings.any(axis=0)).mean(axis=1)
        )
        best = int(np.argmax(added_fractions / unshrunk_fraction - used_fractions))
        added_fraction = float(added_fractions[best])
        is_optional = config.n_components is None and index >= _MIN_COMPONENTS
        if not added_fraction or (is_optional and added_fraction < scree.mean() / 2):
            break
        loadings = xp.concatenate([loadings, candidates[best : best + 1]])
        explained_fraction += added_fraction
        centered -= xp.outer(scores[best], scores[best] @ centered / (added_fraction * total))
    return loadings, explained_fraction


def fit_stepwise_projection(
    X: FeatureMatrix, rows: HostArray, config: StepwiseProjectionConfig, seed: int
) -> StepwiseProjection | None:
    """Fit the sparse projection of some rows.

    Parameters
    ----------
    X : FeatureMatrix
        Transformed.
    rows : ndarray of shape (n,)
    config : StepwiseProjectionConfig
    seed : int
        Seeds the subsample of many rows.

    Returns
    -------
    StepwiseProjection or None
        None if every feature is constant in these rows.
    """
    backend, is_subsampled = X.backend, len(rows) > _MAX_ROWS
    if is_subsampled:
        rows = np.random.default_rng(seed).choice(rows, _MAX_ROWS, replace=False)
    # The model stores each used feature's mean, which must not disclose the values of a few samples.
    ((moments, is_supported),) = summarize_row_groups(X, [backend.to_device(rows)])
    means, feature_std = copy_to_host(moments.means, backend.xp.sqrt(moments.variances) * is_supported)
    varying_count = int(np.count_nonzero(feature_std))
    if not (feature_count := min(varying_count, _MAX_BLOCK_ELEMENTS // len(rows))):
        return None
    features = np.sort(np.argsort(-feature_std, kind="stable")[:feature_count])
    scales = feature_std[features] if config.standardize else np.full(feature_count, feature_std.max())
    centered = gather_centered_block(X, rows, features, *map(backend.to_device, (scales, means[features])))
    loadings, explained_fraction = _fit_components(backend, centered, config)
    loadings = to_host(orthogonalize_loadings(backend, loadings) if config.decorrelate else loadings)
    is_used = loadings.any(axis=0)
    loadings = (loadings / scales if config.standardize else loadings)[np.ix_(loadings.any(axis=1), is_used)]
    return StepwiseProjection(
        LinearProjection(features[is_used], means[features[is_used]], loadings),
        cpev=100 * explained_fraction,
        cpnzl=100 * is_used.sum() / X.shape[1],
        row_count=_MAX_ROWS if is_subsampled else None,
        feature_count=feature_count if feature_count < varying_count else None,
    )
