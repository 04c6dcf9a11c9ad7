"""The parameters of the transform that `FeatureMatrix` applies as it reads."""

import math
from dataclasses import dataclass

from lsbh_gpu.backends import HostArray

# With this shift, the corrected logarithm of a single count is proportional to 1 / size factor up to terms
# of third order, as an unbiased value for a rare feature must be.
CORRECTION_SHIFT = 2 / 3
# With a smaller pseudocount in the correction term, one count would transform to more than two counts do.
MIN_CORRECTION_PSEUDOCOUNT = 0.5
# No count has a larger natural logarithm. The limit prevents overflow if a new cohort is not logged.
MAX_EXPONENT = 100.0


@dataclass(frozen=True, eq=False)
class Transform:
    """``log(1 + max(x, 0) / (offset · size factor))``, or the identity. Zeros stay zeros.

    Attributes
    ----------
    offset : float or None, default=None
        None leaves the values unchanged.
    reference_profile : ndarray of shape (n_features,) or None, default=None
        The mean training sample. A sample's size factor is its weighted total over the weighted total of
        `reference_profile`, both on the features that the sample has. None makes every size factor 1.
    weights : ndarray of shape (n_features,) or None, default=None
        The weight of each feature in both totals, from 0 to 1. None makes every weight 1.
    count_unit : float or None, default=None
        The value of one count. If set, a term is added that cancels the Poisson bias of the logarithm,
        which would otherwise make the mean of a low count depend on the size factor.
    is_normalized : bool, default=False
        Whether the input is counts times one factor per sample, as CPM is. The least positive value of each
        sample then takes the role of `count_unit`.
    input_log_base : float or None, default=None
        If set, the input is ``log(1 + x)`` to this base, and x is restored before all other steps.
    """

    offset: float | None = None
    reference_profile: HostArray | None = None
    weights: HostArray | None = None
    count_unit: float | None = None
    is_normalized: bool = False
    input_log_base: float | None = None

    @property
    def has_count_noise(self) -> bool:
        """Whether the input is raw or normalized counts."""
        return self.is_normalized or self.count_unit is not None

    @property
    def weighted_profile(self) -> HostArray | None:
        """Each feature's expected contribution to a weighted total, or None without size factors."""
        return (
            self.reference_profile
            if self.reference_profile is None or self.weights is None
            else self.reference_profile * self.weights
        )

    def __str__(self) -> str:
        if self.offset is None:
            return "Values are used as they are."
        if (reference := self.weighted_profile) is None:
            return f"Each value x stands for log(1 + max(x, 0) / {self.offset:.6g})."
        text = (
            f"Each value x stands for log(1 + max(x, 0) / ({self.offset:.6g} * depth)), where depth is the "
            f"sum of the sample's positive values over {reference.sum():.6g}."
        )
        if self.weights is not None:
            text += " The sum is weighted by the transform's weights in the model file."
        if self.is_normalized:
            count = "x / u, where u is the sample's least positive x"
            text += _describe_bias_correction(f"{self.offset:.6g} / u", count)
        elif self.count_unit is not None:
            count = "x" if self.count_unit == 1 else f"x / {self.count_unit:.6g}"
            text += _describe_bias_correction(f"{self.offset / self.count_unit:.6g}", count)
        if self.input_log_base is not None:
            base = "e" if self.input_log_base == math.e else f"{self.input_log_base:.6g}"
            text = f"Each input value v is first unlogged, as x = {base}^v - 1. {text}"
        return text


def _describe_bias_correction(offset: str, count: str) -> str:
    """Describe the correction term, given the expressions for the `offset` in counts and for a `count`."""
    pseudocount = f"max({offset} * depth, {MIN_CORRECTION_PSEUDOCOUNT})"
    return (
        f" To remove the bias of low counts, c / (2 * (max(c, 1) + {pseudocount} - 2/3)^2) is added, "
        f"with c = {count}."
    )
