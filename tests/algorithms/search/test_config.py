import numpy as np
import pytest

from lsbh_gpu import LSBH


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "paper", "n_test_resamples": 50}, "at least 99"),
        ({"method": "paper", "n_nonzero": [3, 3], "n_components": 3}, "each of the 3"),
        ({"method": "paper", "n_nonzero": 0.5}, "n_nonzero must be an integer"),
        ({"method": "paper", "n_nonzero": []}, "n_nonzero must be an integer"),
        ({"n_nonzero": 2}, "does not use n_nonzero"),
        ({"paste": True, "stopping_rule": "liberal"}, "does not use paste or stopping_rule"),
        ({"n_outer_resamples": 0}, "at least 1 outer"),
        ({"response": "continuous", "n_test_resamples": 100}, "does not use n_test_resamples"),
    ],
)
def test_fit_rejects_inconsistent_options(options, message):
    X = np.random.default_rng(0).standard_normal((100, 20))
    y = X[:, 0] if "response" in options else X[:, 0] > 0
    with pytest.raises(ValueError, match=message):
        LSBH(**options).fit(X, y)
