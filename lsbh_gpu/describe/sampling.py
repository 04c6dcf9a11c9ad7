"""Deterministic row subsampling, which bounds the cost of descriptions and plots."""

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray


def compute_shuffled_ranks(groups: HostArray) -> HostArray:
    """Compute each item's rank (n,), from 0, in a fixed random permutation of its group in `groups` (n,)."""
    order = np.random.default_rng(0).permutation(len(groups))
    ranks = np.empty(len(groups), int)
    ranks[order] = pd.Series(order).groupby(groups[order]).cumcount()
    return ranks


def subsample_stratified(groups: HostArray, target_size: int, min_group_size: int = 1) -> HostArray:
    """Select a random subsample in which the groups keep their proportions. The seed is fixed.

    Parameters
    ----------
    groups : ndarray of shape (n,)
        Non-negative integer group codes.
    target_size : int
        The approximate size of the subsample.
    min_group_size : int, default=1
        The minimum number of items selected from each group that has that many.

    Returns
    -------
    ndarray of shape (n_selected,)
        Ascending indices into `groups`.
    """
    quotas = np.maximum(np.bincount(groups) * target_size / len(groups), min_group_size)
    return np.flatnonzero(compute_shuffled_ranks(groups) < quotas[groups])


def subsample_indices(item_count: int, target_size: int) -> HostArray:
    """Select random indices without replacement. The seed is fixed.

    Parameters
    ----------
    item_count : int
        The size of the population.
    target_size : int
        The size of the subsample, if the population is larger.

    Returns
    -------
    ndarray of shape (n_selected,)
        Ascending indices below `item_count`.
    """
    return subsample_stratified(np.zeros(item_count, int), target_size)
