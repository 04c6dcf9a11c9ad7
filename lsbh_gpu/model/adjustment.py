"""The covariate effects that a model stores."""

from dataclasses import dataclass

from lsbh_gpu.backends import HostArray


@dataclass(frozen=True, eq=False)
class Covariate:
    """The encoding of one covariate.

    Attributes
    ----------
    name : str
    levels : tuple of str or None
        The levels of a categorical covariate, each with one effect. None for a continuous one.
    center, scale : float, default=0.0 and 1.0
        The one effect of a continuous covariate is multiplied by ``(value - center) / scale``.
    """

    name: str
    levels: tuple[str, ...] | None
    center: float = 0.0
    scale: float = 1.0

    @property
    def effect_count(self) -> int:
        """The number of effects on each feature."""
        return 1 if self.levels is None else len(self.levels)


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The effects that are subtracted from the transformed values before the rules apply.

    Attributes
    ----------
    covariates : tuple of Covariate
        Without the levels of fewer than 5 independent samples.
    features : ndarray of int of shape (m,)
        The columns that the rules or the training summary use, ascending.
    effects : ndarray of shape (n_effects, m)
        Those of each covariate in turn.
    """

    covariates: tuple[Covariate, ...]
    features: HostArray
    effects: HostArray
