"""Adjustment of p-values for multiple testing."""

import numpy as np

from lsbh_gpu.backends import HostArray


def adjust_holm(p_values: HostArray) -> HostArray:
    """Adjust p-values by Holm's step-down method, which controls the family-wise error rate.

    Parameters
    ----------
    p_values : ndarray of shape (n_tests,)
        NaN marks a test that was not run, which does not count toward the number of tests.

    Returns
    -------
    ndarray of shape (n_tests,)
    """
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1.0)
    return adjusted
