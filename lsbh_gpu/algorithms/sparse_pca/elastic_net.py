"""Alternating minimization at a finite ridge penalty, with an exact solution of each elastic net."""

from dataclasses import dataclass

import numpy as np

from lsbh_gpu.algorithms.sparse_pca.components import normalize_rows
from lsbh_gpu.algorithms.sparse_pca.gram import GramOperator
from lsbh_gpu.algorithms.sparse_pca.rotation import create_rotation_scratch, rotate_axes_kernel
from lsbh_gpu.algorithms.sparse_pca.thresholding import SparseProblem, SparseSolution
from lsbh_gpu.backends import Array

# Active-set updates can cycle, and each costs one linear solve. After this many, the LARS path is the
# safer investment. The limit affects speed only.
_MAX_ACTIVE_SET_ITERATIONS = 12
# Relative slack in the optimality conditions: far above float64 rounding error, far below any `tol` in use.
_OPTIMALITY_TOLERANCE = 1e-9
# Far more knots than a LARS path has, so the limit is reached only if rounding makes the path cycle.
_MAX_KNOTS_PER_FEATURE = 20


@dataclass(frozen=True)
class _ElasticNetProblem:
    """The minimization of bᵀGb − 2·targetᵀb + ridge‖b‖² + 2·threshold‖b‖₁ over b.

    If `n_nonzero` is positive, the threshold is the knot at which feature ``n_nonzero + 1`` would enter the
    active set. Otherwise it is `min_threshold`.
    """

    gram: GramOperator
    feature_rows: Array
    target: Array
    ridge: float
    min_threshold: float
    n_nonzero: int

    def compute_solution(self, initial_signs: Array) -> Array:
        """Compute b, of shape (p,), from a warm start. The previous iteration's signs are usually optimal."""
        solution = self._solve_active_set(initial_signs)
        return self._solve_lars_path() if solution is None else solution

    def _compute_path_segment(self, signs: Array) -> tuple[Array, Array]:
        """Compute the solution and residual correlations for fixed `signs`, as ``[0] - threshold * [1]``."""
        xp = self.gram.backend.xp
        active_indices = xp.flatnonzero(signs)
        active_rows = self.feature_rows[active_indices]
        right_sides = xp.stack([self.target[active_indices], signs[active_indices]], axis=1)
        n_active, r = active_rows.shape
        if n_active > r:  # Woodbury's identity keeps the system in sample space
            system = active_rows.T @ active_rows + self.ridge * xp.eye(r)
            dual_coefficients = xp.linalg.solve(system, active_rows.T @ right_sides)
            coefficients = (right_sides - active_rows @ dual_coefficients) / self.ridge
        elif n_active:
            active_gram = active_rows @ active_rows.T if self.gram.is_wide else active_rows[:, active_indices]
            coefficients = xp.linalg.solve(active_gram + self.ridge * xp.eye(n_active), right_sides)
        else:
            coefficients = right_sides
        segment = xp.zeros((2, len(signs)))
        segment[:, active_indices] = coefficients.T
        products = coefficients.T @ active_rows
        residuals = -(products @ self.feature_rows.T if self.gram.is_wide else products)
        residuals[0] += self.target
        return segment, residuals

    def _compute_entry_thresholds(self, signs: Array, residuals: Array) -> Array:
        """Compute the threshold at which each inactive feature would enter; zero for active features."""
        xp = self.gram.backend.xp
        approach_rates = xp.maximum(1 + xp.sign(residuals[0]) * residuals[1], _OPTIMALITY_TOLERANCE)
        return (signs == 0) * xp.abs(residuals[0]) / approach_rates

    def _solve_active_set(self, signs: Array) -> Array | None:
        """Update `signs` until the optimality conditions hold. Return None at the iteration limit."""
        xp = self.gram.backend.xp
        if self.n_nonzero and int(xp.count_nonzero(signs)) != self.n_nonzero:
            return None
        for _ in range(1 if self.n_nonzero else _MAX_ACTIVE_SET_ITERATIONS):
            segment, residuals = self._compute_path_segment(signs)
            threshold = self.min_threshold
            if self.n_nonzero:
                threshold = self._compute_entry_thresholds(signs, residuals).max()
            solution = segment[0] - threshold * segment[1]
            correlations = residuals[0] - threshold * residuals[1]
            is_entering = xp.abs(correlations) > threshold * (1 + _OPTIMALITY_TOLERANCE)
            is_retained = threshold * solution * signs >= 0
            new_signs = xp.where(
                signs == 0, xp.sign(correlations) * is_entering, xp.sign(solution) * is_retained
            )
            if bool((new_signs == signs).all()):
                return solution
            signs = new_signs
        return None

    def _solve_lars_path(self) -> Array:
        """Decrease the threshold knot by knot from an empty active set (LARS-EN, Zou and Hastie 2005)."""
        xp = self.gram.backend.xp
        signs, threshold = xp.zeros(len(self.target)), np.inf
        for _ in range(_MAX_KNOTS_PER_FEATURE * len(signs)):
            segment, residuals = self._compute_path_segment(signs)
            is_shrinking = segment[1] * signs < 0
            exit_thresholds = segment[0] / xp.where(is_shrinking, segment[1], 1.0)
            knots = xp.where(is_shrinking, exit_thresholds, self._compute_entry_thresholds(signs, residuals))
            feature_index = int(knots.argmax())
            threshold = max(min(float(knots[feature_index]), threshold), self.min_threshold)
            is_entering = not signs[feature_index]
            if threshold == self.min_threshold or (
                is_entering and int(xp.count_nonzero(signs)) >= self.n_nonzero > 0
            ):
                break
            signs[feature_index] = xp.sign(residuals[0, feature_index]) if is_entering else 0.0
        return segment[0] - threshold * segment[1]


def fit_elastic_net_loadings(
    sparse_problem: SparseProblem, ridge: float, tol: float, max_iter: int
) -> SparseSolution:
    """Fit the loadings of one problem at a finite `ridge`; see `fit_thresholded_loadings`."""
    gram, initial_axes, initial_weights, l1_penalties, nonzero_counts = sparse_problem
    backend, xp = gram.backend, gram.backend.xp
    feature_rows = gram.get_feature_rows()
    n_settings, n_components = nonzero_counts.shape
    weights = backend.to_device(xp.tile(initial_weights, (n_settings, 1, 1)))
    loadings = xp.tile(initial_axes, (n_settings, 1, 1))
    solutions = xp.zeros_like(loadings)
    iteration_counts, is_converged = np.zeros(n_settings, np.int64), np.zeros(n_settings, bool)
    scratch = create_rotation_scratch(n_components)
    while not is_converged.all() and iteration_counts.max() < max_iter:
        for i in np.flatnonzero(~is_converged):
            for j, target in enumerate(weights[i] @ feature_rows.T):
                problem = _ElasticNetProblem(
                    gram, feature_rows, target, ridge, l1_penalties[i, j] / 2, nonzero_counts[i, j]
                )
                solutions[i, j] = problem.compute_solution(xp.sign(solutions[i, j]))
            new_loadings = normalize_rows(backend, solutions[i])
            is_converged[i] = float(xp.abs(new_loadings - loadings[i]).max()) < tol
            loadings[i] = new_loadings
            iteration_counts[i] += 1
        scores = solutions @ feature_rows
        metric_scores = scores @ gram.matrix if gram.is_wide else scores
        matrices = (matrix.reshape(n_settings, -1) for matrix in (scores, metric_scores, weights))
        backend.launch(rotate_axes_kernel, n_settings, *matrices, n_components, scratch)
    return SparseSolution(loadings, iteration_counts, is_converged)
