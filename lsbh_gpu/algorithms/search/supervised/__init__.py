"""Bumps in a continuous response: found in one half of the samples, and tested in the other."""

from lsbh_gpu.algorithms.search.supervised.search import search_subgroups

__all__ = ["search_subgroups"]
