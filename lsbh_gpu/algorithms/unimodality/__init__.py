"""The calibrated test of unimodality: a search for antimodes, compared with the same search on null data.

Array shapes use n samples and q components.
"""

from lsbh_gpu.algorithms.unimodality.likelihood_ratios import MIN_SUBGROUP_SIZE, get_min_child_size
from lsbh_gpu.algorithms.unimodality.null_table import UnimodalityTest
from lsbh_gpu.algorithms.unimodality.search import (
    MAX_COMPONENTS,
    AntimodeCandidates,
    compute_whitening_matrix,
    find_antimodes,
    find_antimodes_batch,
    find_new_dimensions,
    get_subspace_dimensions,
)

__all__ = [
    "MAX_COMPONENTS",
    "MIN_SUBGROUP_SIZE",
    "AntimodeCandidates",
    "UnimodalityTest",
    "compute_whitening_matrix",
    "find_antimodes",
    "find_antimodes_batch",
    "find_new_dimensions",
    "get_min_child_size",
    "get_subspace_dimensions",
]
