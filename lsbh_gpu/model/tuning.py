"""The result of tuning PRIM's hyperparameters."""

from dataclasses import dataclass

from lsbh_gpu.backends import HostArray


@dataclass(frozen=True, eq=False)
class TuningResult:
    """The hyperparameters whose first box has the minimum coefficient of variation.

    Attributes
    ----------
    peel_fraction, min_support : float
        The eligible grid point nearest to the medians of the outer resamples' selections.
    peel_fraction_interval, min_support_interval : tuple of (float, float)
        The 90% percentile intervals of those selections.
    variation : ndarray of shape (n_fractions, n_supports)
        The box coefficient of variation, as its median over the outer resamples. NaN where not eligible.
    """

    peel_fraction: float
    min_support: float
    peel_fraction_interval: tuple[float, float]
    min_support_interval: tuple[float, float]
    variation: HostArray
