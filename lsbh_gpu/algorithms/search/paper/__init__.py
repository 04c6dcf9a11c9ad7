"""The method as published: Algorithm 1 of Dazard and Rao (2010)."""

from lsbh_gpu.algorithms.search.config import MIN_SUPPORTS, PEEL_FRACTIONS
from lsbh_gpu.algorithms.search.paper.search import (
    fit_mode_boxes,
    search_subgroups,
    select_untuned_hyperparameters,
)

__all__ = [
    "MIN_SUPPORTS",
    "PEEL_FRACTIONS",
    "fit_mode_boxes",
    "search_subgroups",
    "select_untuned_hyperparameters",
]
