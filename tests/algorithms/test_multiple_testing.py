import numpy as np

from lsbh_gpu.algorithms.multiple_testing import adjust_holm


def test_adjust_holm_matches_definition():
    adjusted = adjust_holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.9])
