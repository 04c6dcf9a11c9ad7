"""Equalizing the spread of batches that differ in noise, in the scores that the search tests."""

import numpy as np

from lsbh_gpu.backends import Array, Backend
from lsbh_gpu.data.offsets import NoiseLevels


def equalize_noise(backend: Backend, scores: Array, noise: NoiseLevels) -> Array:
    """Scale each level's `scores` (n, q) about their mean, toward the standard deviations of all scores.

    A factor stays between 1 and the square of the level's noise factor, so subgroups keep their distance. The
    square allows for components that were fitted to the noisiest level.
    """
    xp = backend.xp
    indicators = (noise.level_ids == xp.arange(len(noise.factors))[:, None]).astype(np.float64)
    counts = xp.maximum(indicators.sum(axis=1, keepdims=True), 1)
    deviations = scores - (indicators @ scores / counts)[noise.level_ids]
    variances = xp.maximum(indicators @ deviations**2 / counts, np.finfo(np.float32).tiny)
    limits = noise.factors[:, None] ** 2
    factors = xp.sqrt((deviations**2).mean(axis=0) / variances)
    factors = xp.minimum(xp.maximum(factors, xp.minimum(limits, 1)), xp.maximum(limits, 1))
    return scores + deviations * (factors - 1)[noise.level_ids]
