"""Corrections for two properties of adjusted residuals that the unimodality test does not expect.

The residuals of a pair are mirror images, which doubles every chance antimode. A batch with more noise than
the others dominates the principal components, in which its samples then surround those of the other batches.
"""

import numpy as np

from lsbh_gpu.algorithms.adjustment.regression import list_level_rows
from lsbh_gpu.algorithms.preprocessing.subsample import select_evenly
from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.data.design import Design
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.offsets import NoiseLevels

# Bounds the cost of a random rotation, which is cubic in the number of pairs.
_MAX_ROTATED_PAIRS = 256
# This many features estimate the noise of a sample to about 5%.
_MAX_NOISE_FEATURES = 200
# Judgments: a level's noise differs if its log ratio to the pooled noise exceeds this margin by this many
# standard errors. Fewer samples give no usable standard deviation of a score.
_MIN_LOG_RATIO, _MIN_Z_SCORE, _MIN_LEVEL_SIZE = 0.1, 3.0, 8


def restore_pair_variance(
    residuals: FeatureMatrix, design: Design, groups: HostArray, rows: HostArray, effects: HostArray
) -> None:
    """Add to the `effects` of each level with two of `rows`, in one group, the variance of a pair's mean.

    That variance is a random rotation of the half differences of all such pairs, so that normal residuals
    become uncorrelated again.
    """
    for codes in design.indices[rows].T[list(design.is_categorical)]:
        pairs = [
            (level, *rows[members])
            for level, members in zip(*list_level_rows(codes), strict=True)
            if len(members) == 2 and groups[rows[members[0]]] == groups[rows[members[1]]]
        ]
        for chunk in (
            np.array_split(np.array(pairs), -(-len(pairs) // _MAX_ROTATED_PAIRS)) if pairs[1:] else ()
        ):
            levels, first_rows, second_rows = chunk.T
            differences = to_host(residuals.gather_block(first_rows) - residuals.gather_block(second_rows))
            rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(len(chunk), len(chunk))))[0]
            effects[levels] += rotation @ np.nan_to_num(differences) / 2


def estimate_noise_levels(
    residuals: FeatureMatrix, design: Design, groups: HostArray, rows: HostArray, stds: HostArray
) -> NoiseLevels | None:
    """Find the levels whose noise within `groups` differs, in the covariate that has the largest difference.

    Parameters
    ----------
    residuals : FeatureMatrix of shape (n_samples, n_features)
    design : Design
    groups : ndarray of int of shape (n_samples,)
    rows : ndarray
        A subsample of independent samples.
    stds : ndarray of shape (n_features,)
        Of the residuals; 0 for the features to ignore.

    Returns
    -------
    NoiseLevels or None
        None if no level differs.
    """
    if not (varying := np.flatnonzero(stds)).size:
        return None
    features = varying[select_evenly(len(varying), _MAX_NOISE_FEATURES)]
    values = to_host(residuals.gather_block(rows, features)) / stds[features]
    is_present = ~np.isnan(values)
    for members in list_level_rows(groups[rows])[1]:
        values[members] -= np.nansum(values[members], axis=0) / np.maximum(is_present[members].sum(axis=0), 1)
    squares = np.nansum(values**2, axis=1) / np.maximum(is_present.sum(axis=1), 1)
    squares, best = squares / max(squares.mean(), np.finfo(float).tiny), None
    for codes in design.indices.T[list(design.is_categorical)]:
        ids, factors = np.zeros(len(design.ridges), np.int32), [1.0]
        for level, members in zip(*list_level_rows(codes[rows]), strict=True):
            if len(members) >= _MIN_LEVEL_SIZE and (mean := squares[members].mean()) > 0:
                log_ratio = np.log(mean * len(members) / (len(members) - 1)) / 2
                standard_error = squares[members].std() / (2 * mean * np.sqrt(len(members)))
                if abs(log_ratio) > _MIN_LOG_RATIO + _MIN_Z_SCORE * standard_error:
                    ids[level] = len(factors)
                    factors.append(np.exp(-log_ratio))
        if np.ptp(factors) > (0 if best is None else np.ptp(best.factors)):
            best = NoiseLevels(ids[codes], np.array(factors))
    return best
