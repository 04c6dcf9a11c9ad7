import numpy as np
import pytest
from numpy.testing import assert_allclose

from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.outliers import fit_without_outliers
from lsbh_gpu.algorithms.search.unsupervised.projections import NodeData
from lsbh_gpu.backends import to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix


@pytest.mark.parametrize(("shift", "is_refit_expected"), [(12, False), (300, True)])
def test_fit_without_outliers_refits_large_node_only_after_gross_outlier(backend, shift, is_refit_expected):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((600, 8))
    factors[5, 0] = shift
    X = rng.standard_normal((600, 256)) + np.repeat(factors, 32, axis=1)
    node = NodeData(FeatureMatrix(backend, X), backend.xp.arange(len(X)))
    (node,), (fits,) = fit_without_outliers(backend, [node], UnsupervisedConfig())
    inliers = np.delete(np.arange(len(X)), 5)
    assert to_host(node.rows).tolist() == inliers.tolist()
    for fit in fits:
        scores = to_host(fit.scores)
        assert fit.data is node
        assert_allclose(scores, to_host(fit.projection.project_rows(node.X, node.rows)))
        assert_allclose(fit.gram, scores.T @ scores, atol=1e-6)
        assert np.allclose(scores.mean(axis=0), 0) == is_refit_expected
