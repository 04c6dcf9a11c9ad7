"""Detection of features in different units, and the divisors that make them comparable."""

from typing import Any

from lsbh_gpu.backends import Array
from lsbh_gpu.backends.indexing import compute_sorted_quantile

# Up to this many features may be in any units: so few standard deviations cannot show that they share one.
MAX_SMALL_TABLE_FEATURES = 50
# Features in one unit, such as log expression values, seldom differ this much in standard deviation.
MAX_COMMON_UNIT_STD_RATIO = 30
# A few columns in other units, such as an age beside genes, keep at most half the total variance of the
# columns at these ranks. The eight largest are skipped, one for each component that is searched.
_REFERENCE_RANKS = slice(8, 108)


def compute_feature_scales(
    xp: Any, feature_std: Array, varying_count: int, standardize: bool | None
) -> tuple[Array, Array]:
    """Compute the divisors that put features in a common unit.

    Parameters
    ----------
    xp : module
        The array namespace of `feature_std`.
    feature_std : array of shape (n_features,)
        Features with 0 are ignored.
    varying_count : int
        The number of positive values, at least 1.
    standardize : bool or None
        None standardizes if the standard deviations differ too much to be in one unit.

    Returns
    -------
    scales : array of shape (n_features,)
        All equal if the features are in one unit. A small table is always standardized.
    alternative_scales : array of shape (n_features,)
        The same, except that a small table is standardized only if its units clearly differ.
    """
    descending = xp.sort(feature_std)[::-1][:varying_count]
    common = xp.zeros_like(feature_std) + descending[0]
    if standardize is not None:
        return (feature_std, feature_std) if standardize else (common, common)
    low, high = (compute_sorted_quantile(descending[::-1], level) for level in (0.25, 0.9))
    if varying_count > MAX_SMALL_TABLE_FEATURES:
        common *= xp.maximum(feature_std / xp.sqrt((descending[_REFERENCE_RANKS] ** 2).sum() / 2), 1)
    scales = xp.where(high > MAX_COMMON_UNIT_STD_RATIO * low, feature_std, common)
    return feature_std if varying_count <= MAX_SMALL_TABLE_FEATURES else scales, scales
