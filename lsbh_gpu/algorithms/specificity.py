"""A check that two groups of new samples differ in the features in which the training subgroups do.

An intensity shift or a batch effect also gives a split's projection an antimode, but it changes the other
features as much as the split's markers.
"""

import numpy as np

from lsbh_gpu.backends import HostArray

# Judgments. A background feature has at most this fraction of the markers' training effect. If fewer features
# than these are background, they may be markers whose effect was underestimated in training.
_MAX_BACKGROUND_EFFECT_RATIO = 0.25
_MIN_BACKGROUND_FRACTION, _MIN_BACKGROUND_COUNT = 1 / 3, 3
# The ratio of the background's effect to the markers' is 0 in a replication and 1 for an intensity shift.
_MAX_OBSERVED_EFFECT_RATIO = 0.5
# In standard errors. Sampling noise gives the median absolute effect of independent features 0.67.
_MIN_BACKGROUND_Z_SCORE = 2.0
# The floor of `FeatureStatistics.within_group_std`, for a feature that is constant in both groups.
_MIN_WITHIN_VARIANCE_RATIO = 0.01


def has_nonspecific_difference(first: HostArray, second: HostArray, training_effects: HostArray) -> bool:
    """Return whether two groups differ in the background features nearly as much as in the markers.

    Effects are standardized mean differences, so they do not depend on a linear map of each feature.

    Parameters
    ----------
    first, second : ndarray of shape (n_first, m) and (n_second, m)
        Independent samples, with NaN where missing.
    training_effects : ndarray of shape (m,)
        The expected mean of `first` minus that of `second`, in within-group standard deviations.

    Returns
    -------
    bool
        False also if there are too few background features to decide.
    """
    counts = np.array([(~np.isnan(group)).sum(axis=0) for group in (first, second)])
    means = np.array([np.nansum(first, axis=0), np.nansum(second, axis=0)]) / np.maximum(counts, 1)
    differences = means[0] - means[1]
    squared_errors = np.nansum(np.concatenate([first - means[0], second - means[1]]) ** 2, axis=0)
    variances = np.maximum(
        squared_errors / np.maximum(counts.sum(axis=0) - 2, 1), _MIN_WITHIN_VARIANCE_RATIO * differences**2
    )
    is_usable = (counts > 1).all(axis=0) & (variances > 0)
    expected = training_effects[is_usable]
    if not expected.any():
        return False
    observed, weights = differences[is_usable] / np.sqrt(variances[is_usable]), expected**2
    is_background = abs(expected) <= _MAX_BACKGROUND_EFFECT_RATIO * np.average(abs(expected), weights=weights)
    if is_background.sum() < max(_MIN_BACKGROUND_FRACTION * len(expected), _MIN_BACKGROUND_COUNT):
        return False
    marker_effect = np.average(observed * np.sign(expected), weights=weights)
    background_effects = abs(observed[is_background])
    standard_errors = np.sqrt((1 / counts[:, is_usable]).sum(axis=0))[is_background]
    return bool(
        np.median(background_effects) > _MAX_OBSERVED_EFFECT_RATIO * marker_effect
        and np.median(background_effects / standard_errors) > _MIN_BACKGROUND_Z_SCORE
    )
