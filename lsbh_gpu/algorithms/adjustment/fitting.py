"""Estimating covariate effects given the classes and the well-separated subgroups.

Plain centering moves a batch that lacks a subgroup away from the others, and so splits the subgroups that it
has. The effects are therefore estimated together with the means of preliminary groups.
"""

from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.adjustment.mixture import fit_mixture, merge_components, merge_disjoint_groups
from lsbh_gpu.algorithms.adjustment.noise import estimate_noise_levels, restore_pair_variance
from lsbh_gpu.algorithms.adjustment.regression import GROUP_RIDGE, estimate_effects, list_level_rows
from lsbh_gpu.algorithms.disclosure import MIN_GROUP_SIZE
from lsbh_gpu.algorithms.preprocessing.feature_scales import MAX_SMALL_TABLE_FEATURES, compute_feature_scales
from lsbh_gpu.algorithms.preprocessing.observations import find_first_rows
from lsbh_gpu.algorithms.preprocessing.subsample import sort_rows_by_hash
from lsbh_gpu.algorithms.search.centering import gather_centered_block
from lsbh_gpu.backends import HostArray, copy_to_host, to_host
from lsbh_gpu.data.design import Design
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.offsets import NoiseLevels, Offsets

# Judgments, between the sizes of the search's narrow and wide projections. Only clear groups matter here.
_MAX_FEATURES, _MAX_COMPONENTS, _MIN_DF_PER_COMPONENT, _N_POWER_ITERATIONS = 500, 12, 15, 4
# The mixture is fitted to about this many rows, and to at least this many of each level.
_MAX_FITTED_ROWS, _MIN_LEVEL_ROWS = 2000, 30
# A feature with less than this fraction of its variance left is a covariate, up to float32 rounding error.
_MIN_RESIDUAL_VARIANCE_RATIO = 1e-10
# A judgment: a level with at most this fraction outside one group has no second group to align by.
_MAX_MINORITY_FRACTION = 0.02


class FittedEffects(NamedTuple):
    """The adjustment of the training samples.

    Attributes
    ----------
    offsets : Offsets
        On the host, with the design's effects.
    observation_counts : ndarray of shape (n_effects,)
        The number of independent samples behind each effect.
    is_explained : boolean ndarray of shape (n_features,)
        The features of which the covariates leave only rounding error.
    noise : NoiseLevels or None
    """

    offsets: Offsets
    observation_counts: HostArray
    is_explained: HostArray
    noise: NoiseLevels | None


def _subsample_rows(rows: HostArray, design: Design) -> HostArray:
    """Select the first of `rows`, and the first in each level, in their order."""
    is_selected = np.arange(len(rows)) < _MAX_FITTED_ROWS
    for codes in design.indices[rows].T:
        for members in list_level_rows(codes)[1]:
            is_selected[members[:_MIN_LEVEL_ROWS]] = True
    return rows[is_selected]


def _compute_scores(
    residuals: FeatureMatrix, offsets: Offsets, stds: HostArray, rows: HostArray, component_count: int
) -> HostArray:
    """Project all unadjusted samples on the principal components of some `rows` of the `residuals`."""
    backend, varying = residuals.backend, np.flatnonzero(stds)
    scales = compute_feature_scales(np, stds, len(varying), None)[0]
    features = np.sort(varying[np.argsort(-(stds / stds.max()).astype(np.float32)[varying])[:_MAX_FEATURES]])
    block = gather_centered_block(residuals, rows, features, backend.to_device(scales[features]))
    gram = block.T @ block
    axes = np.random.default_rng(0).normal(size=(len(features), min(2 * component_count, len(features))))
    for _ in range(_N_POWER_ITERATIONS):
        axes = np.linalg.qr(to_host(gram @ backend.to_device(axes)))[0]
    variances, rotation = np.linalg.eigh(axes.T @ to_host(gram @ backend.to_device(axes)))
    is_retained = variances > _MIN_RESIDUAL_VARIANCE_RATIO * variances[-1]
    loadings = (axes @ rotation[:, is_retained][:, -component_count:]).T / scales[features]
    means = to_host(residuals.select_columns(features).compute_moments([rows]).means[0])
    scores = to_host(residuals.project_rows(None, features, np.nan_to_num(means), loadings))
    effects = offsets.effects[:, features]
    if len(varying) >= MAX_SMALL_TABLE_FEATURES:
        # A shift that most features share is technical, and would make a batch resemble another subgroup.
        common = np.median(offsets.effects[:, varying] / scales[varying], axis=1, keepdims=True)
        effects = effects - common * scales[features]
    scores = scores + offsets._replace(effects=effects @ loadings.T).compute_values()
    return np.asarray(scores - scores[rows].mean(axis=0))


def _match_pure_levels(scores: HostArray, design: Design, groups: HostArray, classes: HostArray) -> HostArray:
    """Give each level that holds one group the group of its class that needs the least unusual shift."""
    group_classes, groups = np.zeros(groups.max() + 1, int), groups.copy()
    group_classes[groups] = classes
    full_design = design.append_term(groups, GROUP_RIDGE)
    effects = full_design.solve_normal_equations(full_design.transposed @ scores)
    means = effects[len(design.ridges) :]
    for codes in design.indices.T[list(design.is_categorical)]:
        levels, row_groups = list_level_rows(codes)
        counts = np.array([np.bincount(groups[rows], minlength=len(means)) for rows in row_groups])
        is_pure = counts.max(axis=1) >= (1 - _MAX_MINORITY_FRACTION) * counts.sum(axis=1)
        if is_pure.all():
            continue
        reference = effects[levels[~is_pure]].mean(axis=0)
        for index in np.flatnonzero(is_pure):
            group, rows = counts[index].argmax(), row_groups[index]
            distances = ((effects[levels[index]] - reference + means[group] - means) ** 2).sum(axis=1)
            is_candidate = (group_classes == group_classes[group]) & counts[~is_pure].any(axis=0)
            if is_candidate.any():
                groups[rows[groups[rows] == group]] = np.where(is_candidate, distances, np.inf).argmin()
    return groups


def _find_groups(
    residuals: FeatureMatrix,
    offsets: Offsets,
    stds: HostArray,
    design: Design,
    classes: HostArray,
    rows: HostArray,
) -> HostArray:
    """Divide the `classes` (n,) into well-separated groups, whose codes are returned. It fits `rows`."""
    # As a term of the design, each class has its own shift, so that only subgroups need components.
    class_design = design.append_term(classes)
    residual_df = len(rows) - len(class_design.ridges) + sum(design.is_categorical)
    if residual_df < _MIN_DF_PER_COMPONENT or not stds.any():
        return classes
    component_count = min(max(residual_df // _MIN_DF_PER_COMPONENT, 2), _MAX_COMPONENTS)
    scores = _compute_scores(residuals, offsets, stds, rows[:_MAX_FITTED_ROWS], component_count)
    mixture_design = class_design if classes.any() or not any(design.is_categorical) else design
    mixture = fit_mixture(scores[rows], mixture_design.select_rows(rows), residual_df)
    points = mixture.whiten_scores(scores, mixture_design)
    labels = mixture.compute_logits(points).argmax(axis=1)
    clusters = merge_components(points[rows], labels[rows], len(mixture.centers))[labels]
    clusters = merge_disjoint_groups(scores - design.compute_fit(scores), clusters, design)
    if not clusters.any():
        return classes
    groups = np.unique(classes * (clusters.max() + 1) + clusters, return_inverse=True)[1]
    return _match_pure_levels(scores, design, groups, classes)


def _center_effects(effects: HostArray, design: Design, counts: HostArray) -> None:
    """Center each categorical term's `effects` on its large levels, and zero those of single samples."""
    for codes in design.indices.T[list(design.is_categorical)]:
        levels = np.unique(codes)
        # A mean that included a small level would disclose it by subtraction.
        weights = counts[levels] * (counts[levels] >= MIN_GROUP_SIZE)
        effects[levels] -= np.average(effects[levels], 0, weights if weights.any() else counts[levels])
    # Subtracting its own effect would put each such sample exactly on a mean, which would be a mode.
    effects[counts == 1] = 0.0


def fit_effects(
    X: FeatureMatrix,
    design: Design,
    classes: HostArray | None,
    observation_ids: HostArray,
    feature_mask: HostArray | None = None,
) -> FittedEffects:
    """Estimate the effects of covariates on every feature.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        Transformed.
    design : Design
    classes : ndarray of int of shape (n_samples,) or None
        Codes of known groups, whose differences are to remain.
    observation_ids : ndarray of shape (n_samples,)
        Equal among replicates.
    feature_mask : boolean ndarray of shape (n_features,) or None, default=None
        The features in which subgroups are sought.

    Returns
    -------
    FittedEffects
    """
    classes = np.zeros(X.shape[0], int) if classes is None else classes.astype(int)
    effects = estimate_effects(X, design, classes)
    residuals = X.subtract_offsets(design.build_offsets(effects))
    variances, residual_variances = copy_to_host(*(M.compute_moments().variances[0] for M in (X, residuals)))
    is_explained = residual_variances < _MIN_RESIDUAL_VARIANCE_RATIO * variances
    is_usable = ~is_explained & (True if feature_mask is None else feature_mask)
    stds, first_rows = np.sqrt(residual_variances) * is_usable, find_first_rows(observation_ids)
    first_rows = to_host(sort_rows_by_hash(X, X.backend.to_device(first_rows)))
    rows = _subsample_rows(first_rows, design.append_term(classes))
    groups = _find_groups(residuals, design.build_offsets(effects), stds, design, classes, rows)
    if groups is not classes:
        effects = estimate_effects(X, design, groups)
        residuals = X.subtract_offsets(design.build_offsets(effects))
    noise = estimate_noise_levels(residuals, design, groups, rows, stds)
    restore_pair_variance(residuals, design, groups, first_rows, effects)
    pairs = np.unique(design.indices.astype(np.int64) * len(first_rows) + observation_ids[:, None])
    counts = np.bincount(pairs // len(first_rows), minlength=len(effects))
    _center_effects(effects, design, counts)
    return FittedEffects(design.build_offsets(effects), counts, is_explained, noise)
