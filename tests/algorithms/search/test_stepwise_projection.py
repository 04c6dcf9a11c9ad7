import numpy as np
import pytest

from lsbh_gpu.algorithms.search.config import StepwiseProjectionConfig
from lsbh_gpu.algorithms.search.stepwise_projection import fit_stepwise_projection
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.simulation import simulate


def test_fit_stepwise_projection_selects_informative_features(backend):
    X, y, _ = simulate(rng=0)
    rows = np.flatnonzero(y == "G2")
    fit = fit_stepwise_projection(FeatureMatrix(backend, X), rows, StepwiseProjectionConfig(), 0)
    assert (fit.projection.features.tolist(), fit.cpnzl) == ([0, 1, 2], 3)
    scores = fit.projection.compute_scores(X[np.ix_(rows, fit.projection.features)])
    adjusted_variance = (np.linalg.qr(scores, mode="r").diagonal() ** 2).sum() / len(rows)
    assert fit.cpev == pytest.approx(100 * adjusted_variance / X[rows].var(axis=0).sum())
