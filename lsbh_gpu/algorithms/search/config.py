"""The validated parameters of each search method, with the method's defaults."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lsbh_gpu.backends import HostArray

DEFAULT_SIGNIFICANCE = 0.05
"""The conventional family-wise error rate."""

PEEL_FRACTIONS, MIN_SUPPORTS = np.arange(1, 51) / 100, np.arange(1, 91) / 100
"""The grid of Dazard and Rao (2010)."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PrimTuningConfig:
    """How PRIM's hyperparameters are chosen.

    Attributes
    ----------
    n_outer_resamples, n_inner_resamples : int
        The two levels of the nested bootstrap.
    peel_fractions, min_supports : ndarray of shape (A,) and (B,), or None
        The grid. None lets the method fit the grid to the data.
    peel_fraction, min_support : float or None
        Fixed hyperparameters, which replace tuning. Both are set, or neither.
    """

    n_outer_resamples: int
    n_inner_resamples: int
    peel_fractions: HostArray | None = None
    min_supports: HostArray | None = None
    peel_fraction: float | None = None
    min_support: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class StepwiseProjectionConfig:
    """How the sparse projection of the published method is chosen.

    Attributes
    ----------
    standardize : bool, default=False
        Whether features are divided by their standard deviations.
    n_components : int or None, default=None
        None chooses stepwise.
    n_nonzero : tuple of int or None, default=None
        The number of loadings in all components, or in each. None chooses stepwise.
    decorrelate : bool, default=False
        Whether the loadings are orthogonalized.
    """

    standardize: bool = False
    n_components: int | None = None
    n_nonzero: tuple[int, ...] | None = None
    decorrelate: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class UnsupervisedConfig(PrimTuningConfig):
    """The parameters of the default method.

    Attributes
    ----------
    significance : float, default=0.05
        The family-wise error rate.
    hunt_in : tuple or None, default=None
        The classes to search; None for all.
    screening : {"spread", "critical_bandwidth", "ks"} or None, default=None
    standardize : bool or None, default=None
        None standardizes features that appear to be in mixed units.
    n_test_resamples : int or None, default=None
        The number of Monte Carlo replicates; None for the tabulated null distribution.
    n_components : int or None, default=None
        Lowers the maximum number of components.
    min_subgroups : int, default=0
        Each class is split until it has this many leaves, if it can be. The ranks of the splits that the
        search makes anyway do not change.
    """

    # Tuning only picks among boxes that are already nearly optimal, so few resamples suffice.
    n_outer_resamples: int = 20
    n_inner_resamples: int = 10
    significance: float = DEFAULT_SIGNIFICANCE
    hunt_in: tuple[Any, ...] | None = None
    screening: str | None = None
    standardize: bool | None = None
    n_test_resamples: int | None = None
    n_components: int | None = None
    min_subgroups: int = 0

    def __post_init__(self) -> None:
        """Reject the untuned variant, which only the other methods have."""
        if self.n_outer_resamples == 0:
            raise ValueError(
                'method="calibrated" needs at least 1 outer resample; got n_outer_resamples=0. To skip '
                "tuning, set peel_fraction and min_support."
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class SupervisedConfig(PrimTuningConfig, StepwiseProjectionConfig):
    """The parameters of the search for bumps in a continuous response.

    Attributes
    ----------
    significance : float, default=0.05
        The family-wise error rate.
    paste : bool, default=False
        Whether PRIM pastes its boxes.
    """

    # Each bound is refined after tuning, so few resamples suffice.
    n_outer_resamples: int = 10
    n_inner_resamples: int = 10
    significance: float = DEFAULT_SIGNIFICANCE
    paste: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class PaperConfig(PrimTuningConfig, StepwiseProjectionConfig):
    """The parameters of the published method. The defaults are those of Dazard and Rao (2010).

    Attributes
    ----------
    significance : float, default=0.01
    hunt_in : tuple or None, default=None
        The majority classes of the leaves to search; None for all.
    n_test_resamples : int, default=1000
    stopping_rule : {"conservative", "liberal"}, default="conservative"
    paste : bool, default=False
    """

    n_outer_resamples: int = 200
    n_inner_resamples: int = 100
    peel_fractions: HostArray = field(default_factory=PEEL_FRACTIONS.copy)
    min_supports: HostArray = field(default_factory=MIN_SUPPORTS.copy)
    significance: float = 0.01
    hunt_in: tuple[Any, ...] | None = None
    n_test_resamples: int = 1000
    stopping_rule: str = "conservative"
    paste: bool = False

    def __post_init__(self) -> None:
        """Reject too few resamples for any p-value to reach the significance."""
        if self.stopping_rule == "conservative" and 1 / (self.n_test_resamples + 1) > self.significance:
            raise ValueError(
                f"With n_test_resamples={self.n_test_resamples} no p-value can be as small as the "
                f"significance, {self.significance:g}. Use at least "
                f"{int(np.ceil(1 / self.significance)) - 1}."
            )
