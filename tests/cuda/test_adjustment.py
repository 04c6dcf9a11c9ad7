"""Adjusting for covariates gives the same results on both backends."""

import numpy as np
import pytest
from scipy import sparse

from bench.adjustment import make_batches
from lsbh_gpu import LSBH


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_fit_with_covariates_matches_cpu(cuda_backend, convert):
    rng = np.random.default_rng(0)
    X, covariates, _ = make_batches(
        rng, (30, 30), 6, proportions=((0.5, 0.5),), noise_scales=(1, 0.3), separation=20
    )
    X, covariates["age"] = convert(np.round(X)), rng.normal(size=60)
    models = [LSBH(backend=backend).fit(X, covariates=covariates) for backend in ("numpy", cuda_backend)]
    np.testing.assert_array_equal(models[1].labels_, models[0].labels_)
    np.testing.assert_allclose(models[1].tests_["p_value"], models[0].tests_["p_value"], rtol=1e-3)
    covariates["batch"] = covariates["batch"] * 2
    np.testing.assert_array_equal(models[1].predict(X, covariates=covariates), models[0].labels_)
    np.testing.assert_array_equal(*(model.predict(X, harmonize=True) for model in models))
