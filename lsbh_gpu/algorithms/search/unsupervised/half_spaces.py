"""The rule of a hyperplane: a pruned sparse axis across it, with the origin on it."""

from collections.abc import Sequence

import numpy as np

from lsbh_gpu.algorithms.disclosure import round_to_resolution
from lsbh_gpu.algorithms.search.centering import gather_centered_block
from lsbh_gpu.algorithms.search.unsupervised.candidates import SplitCandidate
from lsbh_gpu.algorithms.search.unsupervised.projection_search import ProjectionSearch
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host
from lsbh_gpu.backends.indexing import find_true_indices
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.rules import LinearProjection

CENTER_RESOLUTION = 0.25
"""A stored center is rounded to this many standard deviations, so that nested nodes disclose no sample."""
# The pruned axis keeps 99% of the variance of the full one, so very few samples change sides.
_MIN_SCORE_CORRELATION = 0.995
# The side of a sample is partly random if imputation moved it by this many standard deviations along the
# axis. Such samples do not place the rule, unless that would leave a side with less than this fraction of its
# own.
_MAX_IMPUTED_SHIFT, _MIN_RELIABLE_FRACTION = 0.2, 0.25
# As a fraction of a feature's variance. It keeps a perfectly separated feature from outweighing the others.
_MIN_WITHIN_VARIANCE = 0.05


def create_half_space(component_count: int) -> Box:
    """Create the box in which the first of `component_count` scores is not negative."""
    return Box(np.r_[0.0, np.full(component_count - 1, -np.inf)], np.full(component_count, np.inf))


def gather_offsets(search: ProjectionSearch) -> Array:
    """Gather the features (m, n_used) of ``search.points`` minus the center; zero where missing."""
    (X, rows, _), projection = search.fit.data, search.fit.projection
    scales = X.backend.xp.ones(len(projection.features))
    return gather_centered_block(
        X, rows[: len(search.points)], projection.features, scales, projection.center
    )


def prune_weights(backend: Backend, weights: Array, centered: Array, is_above: Array) -> Array:
    """Zero the `weights` (k,) that the projection of `centered` (m, k) can do without.

    Unless `is_above` (m,) is None, the projection must also separate it, if the full one does.
    """
    xp = backend.xp
    contributions = (weights**2 * xp.einsum("ij,ij->j", centered, centered)) ** 0.5
    order = xp.argsort(
        -(contributions / xp.maximum(contributions.max(), np.finfo(float).tiny)).astype(np.float32),
        kind="stable",
    )
    partial_scores = xp.cumsum(centered[:, order] * weights[order], axis=1)
    norms = xp.sqrt(xp.einsum("ij,ij->j", partial_scores, partial_scores))
    is_faithful = partial_scores[:, -1] @ partial_scores >= _MIN_SCORE_CORRELATION * norms * norms[-1]
    if is_above is not None:
        margins = xp.where(is_above[:, None], partial_scores, np.inf).min(axis=0)
        margins -= xp.where(is_above[:, None], -np.inf, partial_scores).max(axis=0)
        is_faithful &= (margins >= margins[-1] / 2) | (margins[-1] <= 0)
    pruned = xp.empty(len(weights))
    pruned[order] = xp.where(
        xp.arange(len(order)) <= (is_faithful & (norms > 0)).argmax(), weights[order], 0.0
    )
    return pruned


def find_threshold(backend: Backend, scores: Array, is_above: Array) -> tuple[Array, Array]:
    """Find the threshold on `scores` (n,) that best separates `is_above`, and its errors. NaN is ignored."""
    xp = backend.xp
    order = xp.argsort(scores)
    ascending = scores[order]
    error_counts = (
        xp.cumsum(xp.where(is_above[order], 1.0, -1.0))[:-1] + (~is_above & (scores == scores)).sum()
    )
    error_counts = xp.where(ascending[1:] > ascending[:-1], error_counts, np.inf)
    best = error_counts.argmin(keepdims=True)
    return (ascending[best] + ascending[best + 1]) / 2, error_counts[best]


def _find_reliable_rows(candidate: SplitCandidate, is_above: Array) -> Array:
    """Mark the tested rows (n,) whose side, `is_above` (n,), does not depend on imputed values."""
    search, xp = candidate.search, candidate.search.backend.xp
    direction = search.backend.to_device(candidate.direction)
    positions = search.scores @ direction
    is_reliable = abs(positions - search.fit.scores @ direction) < _MAX_IMPUTED_SHIFT * positions.std()
    is_depleted = [
        (is_reliable & side).sum() < _MIN_RELIABLE_FRACTION * side.sum() for side in (is_above, ~is_above)
    ]
    return is_reliable | xp.stack(is_depleted).any()


def select_robust_weights(
    backend: Backend, weights: Array, centered: Array, is_above: Array, is_reliable: Array
) -> Array:
    """Return the diagonal discriminant of `centered` (m, k) if it separates `is_above` as well as `weights`.

    An axis that was found among imputed values may rest on one feature, and misassign all who lack it.
    """
    xp, fraction = backend.xp, is_above.mean()
    covariances, variances = is_above.astype(np.float64) @ centered / len(centered), centered.var(axis=0)
    between = covariances**2 / xp.maximum(fraction * (1 - fraction), np.finfo(float).eps)
    within = xp.maximum(variances - between, _MIN_WITHIN_VARIANCE * variances)
    discriminant = covariances / xp.where(within > 0, within, np.inf)
    errors = [
        find_threshold(backend, xp.where(is_reliable, centered @ axis, np.nan), is_above)[1]
        for axis in (discriminant, weights)
    ]
    return xp.where(errors[0] <= errors[1], discriminant, weights)


def _fit_axis(candidate: SplitCandidate, has_second_component: bool, is_inherited: bool) -> list[Array]:
    """Return the loadings (1 or 2, k) of a rule, the point (k,) at its origin, and its first score there."""
    search, backend, xp = candidate.search, candidate.search.backend, candidate.search.backend.xp
    (X, rows, _), projection, offsets = search.fit.data, search.fit.projection, gather_offsets(search)
    assert candidate.direction is not None
    means, is_above = offsets.mean(axis=0), candidate.assign_sides(search.scores)
    offsets -= means
    weights = backend.to_device(candidate.direction) @ projection.loadings
    is_reliable, point_count = xp.ones(len(is_above), bool), len(offsets)
    if search.scores is not search.fit.scores and not is_inherited:
        is_reliable = _find_reliable_rows(candidate, is_above)
        weights = select_robust_weights(
            backend, weights, offsets, is_above[:point_count], is_reliable[:point_count]
        )
    is_clean = candidate.flux_ratio == 0 and candidate.smaller_size > 0
    weights = prune_weights(backend, weights, offsets, is_above[:point_count] if is_clean else None)
    loadings = (weights / xp.maximum(xp.sqrt(weights @ weights), np.finfo(float).tiny))[None]
    scores = X.project_rows(rows, projection.features, projection.center, loadings)[:, 0]
    threshold, origin = (
        find_threshold(backend, xp.where(is_reliable, scores, np.nan), is_above)[0],
        projection.center,
    )
    # With the origin between the children's means, a missing value favors neither. An inherited projection
    # may have features that too few samples of this node support, so their means must not be stored.
    if not is_inherited:
        centered_scores = offsets @ loadings[0]
        slopes = (
            centered_scores @ offsets / xp.maximum(centered_scores @ centered_scores, np.finfo(float).tiny)
        )
        origin = origin + means + (threshold - means @ loadings[0]) * slopes
    if has_second_component and len(search.fit.gram) > 1:
        similarities = abs(candidate.direction @ search.fit.gram) / np.sqrt(search.fit.gram.diagonal())
        second = projection.loadings[int(similarities.argmax() == 0)]
        loadings = xp.stack([loadings[0], second / xp.sqrt(second @ second)])
    return [loadings, origin, threshold + projection.center @ loadings[0]]


def _place_origin(origin: HostArray, stds: HostArray, weights: HostArray, score: float) -> HostArray:
    """Round `origin` (k,), then move it along the rounded `stds` until ``weights @ origin`` is `score`."""
    origin = round_to_resolution(origin, CENTER_RESOLUTION * stds)
    step = weights * round_to_resolution(stds, stds) ** 2
    return origin + step * (score - weights @ origin) / max(weights @ step, np.finfo(float).tiny)


def build_half_space_projections(
    candidates: Sequence[SplitCandidate], is_inherited: Sequence[bool], *, has_second_component: bool = True
) -> list[LinearProjection]:
    """Build projections whose first score is zero on each hyperplane, with two synchronizations in all.

    Parameters
    ----------
    candidates : sequence of SplitCandidate
        Each with a direction.
    is_inherited : sequence of bool
        Whether each was found in a projection that was fitted to an ancestor.
    has_second_component : bool, default=True
        Whether to add a second score for plots: the leading component, unless it is the nearest to the axis.

    Returns
    -------
    list of LinearProjection
        On the host.
    """
    axes = [
        _fit_axis(candidate, has_second_component, flag)
        for candidate, flag in zip(candidates, is_inherited, strict=True)
    ]
    masks, arrays = [loadings.any(axis=0) for loadings, *_ in axes], []
    for candidate, (loadings, origin, score), mask, count in zip(
        candidates, axes, masks, copy_to_host(*(mask.sum() for mask in masks)), strict=True
    ):
        fit, used = candidate.search.fit, find_true_indices(candidate.search.backend.xp, mask, count)
        features = fit.projection.features[used].astype(np.int32)
        arrays += [features, loadings[:, used], origin[used], fit.feature_std[used].astype(np.float32), score]
    values = iter(copy_to_host(*arrays))
    return [
        LinearProjection(
            features.astype(np.int64),
            _place_origin(origin, stds.astype(float), loadings[0], score[0]),
            loadings,
        )
        for features, loadings, origin, stds, score in zip(*[values] * 5, strict=True)
    ]
