"""Least-squares regression of every feature on a sparse design."""

import numpy as np

from lsbh_gpu.backends import HostArray, copy_to_host, to_host
from lsbh_gpu.data.design import Design
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.moments import N_ACCUMULATORS
from lsbh_gpu.data.offsets import Offsets
from lsbh_gpu.data.stored_matrix import iterate_chunks

# Larger than the default ridge, so a contrast that both groups and covariates explain goes to the covariates.
GROUP_RIDGE = 1e-5
# Conjugate gradients stop at this relative residual, which they reach in a few steps at usual missing rates.
_TOLERANCE, _MAX_ITERATIONS = 1e-5, 40


def list_level_rows(codes: HostArray) -> tuple[HostArray, list[HostArray]]:
    """Return the distinct `codes` (n,), and the ascending rows of each."""
    order = np.argsort(codes, kind="stable")
    levels, starts = np.unique(codes[order], return_index=True)
    return levels, np.split(order, starts[1:])


def _compute_products(X: FeatureMatrix, design: Design, means: HostArray, stds: HostArray) -> HostArray:
    """Compute ``design.matrix.T @ (X - means)`` from column moments, for the columns without NaN."""
    products, row_count = np.zeros((len(design.ridges), X.shape[1])), X.shape[0]
    for codes, weights, is_categorical in zip(
        design.indices.T, design.weights.T, design.is_categorical, strict=True
    ):
        if is_categorical:
            levels, row_groups = list_level_rows(codes)
            for chunk in iterate_chunks(len(levels), N_ACCUMULATORS * X.shape[1]):
                sizes = np.array([len(rows) for rows in row_groups[chunk]])[:, None]
                products[levels[chunk]] = sizes * (
                    to_host(X.compute_moments(row_groups[chunk]).means) - means
                )
            continue
        # var(x - s w) = s^2 + s^2 var(w) - 2 s cov(x, w), where s is the standard deviation of x.
        offsets = Offsets(np.zeros((row_count, 1), np.int32), weights[:, None].copy(), stds[None])
        variances = to_host(X.subtract_offsets(offsets).compute_moments().variances[0])
        covariances = (stds**2 * (1 + weights.var()) - variances) / (2 * np.where(stds > 0, stds, np.inf))
        products[codes[0]] = row_count * covariances
    return np.nan_to_num(products)


def _regress_incomplete_columns(design: Design, centered: HostArray) -> HostArray:
    """Regress each column of `centered` (n, m) on its present rows, by preconditioned conjugate gradients."""
    is_present, tiny = ~np.isnan(centered), np.finfo(float).tiny
    residuals = design.transposed @ np.nan_to_num(centered)
    effects, direction = np.zeros(residuals.shape), design.solve_normal_equations(residuals)
    norms = initial_norms = (residuals * direction).sum(axis=0)
    for _ in range(_MAX_ITERATIONS):
        if not (is_active := norms > _TOLERANCE**2 * initial_norms).any():
            break
        image = design.transposed @ (is_present * (design.matrix @ direction))
        image += design.penalties[:, None] * direction
        steps = is_active * norms / np.maximum((direction * image).sum(axis=0), tiny)
        effects, residuals = effects + steps * direction, residuals - steps * image
        preconditioned, previous_norms = design.solve_normal_equations(residuals), norms
        norms = is_active * (residuals * preconditioned).sum(axis=0)
        direction = preconditioned + norms / np.maximum(previous_norms, tiny) * direction
    return effects


def estimate_effects(X: FeatureMatrix, design: Design, groups: HostArray) -> HostArray:
    """Regress every feature on covariates and groups, and return the effects of the covariates.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        Transformed, and not adjusted.
    design : Design
    groups : ndarray of int of shape (n_samples,)
        Codes of the groups whose differences are to remain.

    Returns
    -------
    ndarray of shape (n_effects, n_features)
        Those of a categorical term are defined up to a constant.
    """
    counts, _, means, variances = copy_to_host(*X.compute_moments().split_groups()[0])
    full_design = design.append_term(groups, GROUP_RIDGE)
    effects = full_design.solve_normal_equations(_compute_products(X, full_design, means, np.sqrt(variances)))
    incomplete = np.flatnonzero((counts < X.shape[0]) & (variances > 0))
    for chunk in iterate_chunks(len(incomplete), X.shape[0]):
        columns = incomplete[chunk]
        centered = to_host(X.gather_block(columns=columns)) - means[columns]
        effects[:, columns] = _regress_incomplete_columns(full_design, centered)
    return effects[: len(design.ridges)] * (variances > 0)
