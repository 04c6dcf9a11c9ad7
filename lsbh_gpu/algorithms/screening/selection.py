"""Feature selection from p-values: a global test, then the higher criticism threshold."""

from dataclasses import dataclass

import numpy as np

from lsbh_gpu.algorithms.screening.distribution_statistics import (
    DISTRIBUTION_STATISTICS,
    N_NULL_REPLICATES,
    compute_distribution_scores,
)
from lsbh_gpu.algorithms.screening.variance import compute_variance_scores
from lsbh_gpu.backends import Backend, HostArray, costs
from lsbh_gpu.data.feature_matrix import FeatureMatrix

STATISTICS = ("spread", *DISTRIBUTION_STATISTICS)

# The maximum of the higher criticism is sought only where the estimated false discovery rate is at most
# this. Beyond the non-null features the curve is nearly flat, and noise can move its maximum to a far
# larger rank.
_MAX_FDR = 0.2


@dataclass(frozen=True, eq=False)
class ScreeningResult:
    """The result of `screen_features`, on the host.

    Attributes
    ----------
    scores : ndarray of shape (p,)
        Statistic of each feature.
    p_values : ndarray of shape (p,)
        P-value of each feature; one for a feature that cannot be tested.
    selected : bool ndarray of shape (p,)
        Mask of the selected features.
    higher_criticism : ndarray of shape (ceil(n_testable / 2),)
        Higher criticism of the 1, 2, ... smallest p-values; empty if no feature can be tested.
    p_value : float
        P-value of the global null hypothesis that the null hypothesis holds for every feature.
    """

    scores: HostArray
    p_values: HostArray
    selected: HostArray
    higher_criticism: HostArray
    p_value: float


def _estimate_fdr(p_values: HostArray) -> HostArray:
    """Estimate the false discovery rate of selecting the 1, 2, ... smallest `p_values`."""
    return np.sort(p_values) * len(p_values) / np.arange(1, len(p_values) + 1)


def compute_higher_criticism(p_values: HostArray, n_samples: int | None = None) -> HostArray:
    """Compute the higher criticism of the 1, 2, ... smallest p-values, up to half of them.

    Parameters
    ----------
    p_values : ndarray of shape (p,)
        P-values in any order.
    n_samples : int, default=None
        None selects the statistic of Donoho and Jin (2008), whose maximum is at the last non-null feature.
        A sample size selects that of Jin and Wang (2016), which retains more features, for clustering.

    Returns
    -------
    ndarray of shape (ceil(p / 2),)
        The statistic at each rank.
    """
    n_features = len(p_values)
    rank_fractions = np.arange(1, (n_features + 1) // 2 + 1) / max(n_features, 1)
    differences = rank_fractions - np.sort(p_values)[: len(rank_fractions)]
    if n_samples is None:
        variances = rank_fractions * np.maximum(1 - rank_fractions, 0.5)
    else:
        variances = rank_fractions + np.maximum(np.sqrt(n_samples) * differences, 0.0)
    return differences * np.sqrt(n_features / variances)


def estimate_screening_cost(statistic: str, n_samples: int, n_features: int, n_values: int) -> costs.JobCost:
    """Estimate the cost of `screen_features` on a matrix with `n_values` stored values."""
    if statistic == "spread":
        return costs.estimate_pass_cost(2 * n_values)  # The moments, then the kurtoses.
    return costs.estimate_density_cost(n_samples, n_features + N_NULL_REPLICATES)


def screen_features(
    backend: Backend, X: FeatureMatrix, statistic: str, *, seed: int, significance: float = 0.05
) -> ScreeningResult:
    """Score every feature, and select those up to the maximum of the higher criticism.

    Parameters
    ----------
    backend : Backend
        Backend on which to compute.
    X : FeatureMatrix of shape (n, p)
        On `backend`. NaN is a missing value.
    statistic : {"spread", "critical_bandwidth", "ks"}
        Only "spread" depends on the variance alone, so only it may precede a test of unimodality.
    seed : int
        Seed of the jitter and the null simulation.
    significance : float, default=0.05
        Level of the global test. If that does not reject, no feature is selected. At one it always rejects.

    Returns
    -------
    ScreeningResult
        Scores, p-values and the selection.
    """
    is_variance_filter = statistic == "spread"
    if is_variance_filter:
        scores, p_values, sampling_p_values = compute_variance_scores(X)
    else:
        distribution_statistic = DISTRIBUTION_STATISTICS[statistic]
        scores, p_values = compute_distribution_scores(backend, X, distribution_statistic, seed=seed)
        sampling_p_values = p_values
    is_testable = ~np.isnan(p_values)
    p_values = np.where(is_testable, np.maximum(p_values, np.finfo(float).tiny), 1.0)
    # Simes's global test, unlike that of higher criticism, is robust to correlation between features.
    simes_terms = _estimate_fdr(np.maximum(p_values, sampling_p_values)[is_testable])
    global_p_value = float(simes_terms.min(initial=1.0))
    curve = compute_higher_criticism(p_values[is_testable], X.shape[0] if is_variance_filter else None)
    selected = np.zeros(len(scores), bool)
    if curve.size and global_p_value <= significance:
        fdr = _estimate_fdr(p_values[is_testable])[: len(curve)]
        is_candidate = (fdr <= max(_MAX_FDR, significance, fdr.min())) | is_variance_filter
        max_p_value = np.sort(p_values)[np.where(is_candidate, curve, -np.inf).argmax()]
        selected = is_testable & (p_values <= max_p_value)
    return ScreeningResult(scores, p_values, selected, curve, global_p_value)
