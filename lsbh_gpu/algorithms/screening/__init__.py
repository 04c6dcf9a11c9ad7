"""Unsupervised feature selection by higher criticism, and k-means on the selected features."""

from lsbh_gpu.algorithms.screening.clustering import run_k_means
from lsbh_gpu.algorithms.screening.selection import (
    STATISTICS,
    ScreeningResult,
    estimate_screening_cost,
    screen_features,
)

__all__ = ["STATISTICS", "ScreeningResult", "estimate_screening_cost", "run_k_means", "screen_features"]
