"""The backend on which a fitted estimator reads its input."""

import numpy as np
import pytest

from lsbh_gpu import LSBH, PRIM, SparsePCA, load
from lsbh_gpu.backends.selection import get_cuda_error

pytestmark = pytest.mark.skipif(get_cuda_error() is None, reason="requires a machine without a GPU")

X = np.random.default_rng(0).standard_normal((60, 10)) + 8.0 * (np.arange(60) % 2)[:, None]


def test_predict_runs_a_saved_cuda_model_without_a_gpu(tmp_path):
    model = LSBH(backend="numpy").fit(X)
    model.set_params(backend="cuda").save(tmp_path / "model.json")
    np.testing.assert_array_equal(load(tmp_path / "model.json").predict(X), model.labels_)
    with pytest.raises(RuntimeError, match="requires a usable GPU"):
        model.fit(X)


@pytest.mark.parametrize(("estimator", "method"), [(PRIM(), "predict"), (SparsePCA(2), "transform")])
def test_fitted_estimator_runs_without_a_gpu(estimator, method):
    expected = getattr(estimator.fit(X, X[:, 0] > 4), method)(X)
    np.testing.assert_array_equal(getattr(estimator.set_params(backend="cuda"), method)(X), expected)
