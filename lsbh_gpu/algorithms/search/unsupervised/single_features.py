"""The most bimodal single feature of a small table, which sparse PCA misses among standardized features."""

from collections.abc import Sequence

import numpy as np

from lsbh_gpu.algorithms.connectivity import MAX_POINTS
from lsbh_gpu.algorithms.search.unsupervised.projections import SparseProjection
from lsbh_gpu.algorithms.search.unsupervised.ties import jitter_tied_scores
from lsbh_gpu.algorithms.unimodality.search import search_directions
from lsbh_gpu.backends import Array, Backend, copy_to_host
from lsbh_gpu.backends.indexing import compute_centered_ranks
from lsbh_gpu.model.rules import LinearProjection

# A feature is searched together with this many others, in which a curve through it would show.
_N_COMPANIONS = 2


def _project_on_features(fit: SparseProjection, positions: Array) -> SparseProjection:
    """Return the standardized features at these `positions` in ``fit.candidates``, for the first rows."""
    xp, data = fit.data.X.backend.xp, fit.data._replace(rows=fit.data.rows[:MAX_POINTS])
    assert fit.candidates is not None
    order = xp.argsort(positions)
    features, means, stds = (array[positions[order]] for array in fit.candidates)
    projection = LinearProjection(features, means, (positions[:, None] == positions[order]) / stds)
    scores, gram = projection.project_rows(data.X, data.rows), len(data.rows) * np.eye(len(positions))
    return SparseProjection(data, projection, stds, scores, gram, fit.feature_scales, True)


def select_single_features(
    backend: Backend, fits: Sequence[SparseProjection], rngs: Sequence[np.random.Generator]
) -> list[tuple[SparseProjection, Array]]:
    """Find the feature with the largest LLR of an antimode in each of several nodes.

    Parameters
    ----------
    backend : Backend
    fits : sequence of SparseProjection
        One with `candidates` for each node.
    rngs : sequence of numpy.random.Generator

    Returns
    -------
    list of (SparseProjection, device array of shape (m, 3))
        The projection on that feature and on the two that depend on it most, and its jittered scores.
    """
    xp = backend.xp
    tables = [_project_on_features(fit, xp.arange(len(fit.candidates[0]))) for fit in fits if fit.candidates]
    score_sets, llrs = jitter_tied_scores(backend, tables, rngs), []
    for scores in score_sets:
        columns = (scores - scores.mean(axis=0)) / xp.maximum(scores.std(axis=0), np.finfo(float).tiny)
        llrs.append(search_directions(backend, columns.T[:, None])[:, 0, :, 0].max(axis=1).astype(np.float32))
    results = []
    for fit, scores, best in zip(fits, score_sets, map(np.argmax, copy_to_host(*llrs)), strict=True):
        column = scores[:, int(best)]
        folded = abs(compute_centered_ranks(xp, column))
        target = folded - folded.mean()
        residuals = scores - xp.outer(column, column @ scores / (column @ column))
        residuals /= xp.maximum(residuals.std(axis=0), np.finfo(float).tiny)
        dependences = xp.maximum(abs(target @ residuals), abs(target @ abs(residuals))).astype(np.float32)
        dependences[int(best)] = np.inf
        positions = xp.argsort(-dependences, kind="stable")[: 1 + _N_COMPANIONS]
        results.append((_project_on_features(fit, positions), scores[:, positions]))
    return results
