"""The parameters of `LSBH` and their constraints."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, ClassVar

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, StrOptions

from lsbh_gpu.algorithms.preprocessing.transform_fitting import PREPROCESS_CHOICES
from lsbh_gpu.backends import Backend
from lsbh_gpu.estimators import methods
from lsbh_gpu.estimators.responses import RESPONSES

_FRACTION = Interval(Real, 0, 1, closed="neither")
# Both limits catch mistyped parameters. This one resolves p-values of 1e-6.
_MAX_RESAMPLES = 1_000_000
# A judgment: far more dimensions than PRIM can bound with the samples of one node.
_MAX_COMPONENTS = 100


class LSBHParameters(BaseEstimator):
    """The base class that stores and validates the parameters of `LSBH`, which documents them."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "method": [StrOptions({"calibrated", "paper"})],
        "significance": [_FRACTION, None],
        "response": [StrOptions(set(RESPONSES))],
        "preprocess": [StrOptions(set(PREPROCESS_CHOICES))],
        "screening": [StrOptions({"spread", "critical_bandwidth", "ks"}), None],
        "standardize": ["boolean", None],
        "n_test_resamples": [Interval(Integral, 1, _MAX_RESAMPLES, closed="both"), None],
        "n_outer_resamples": [Interval(Integral, 0, _MAX_RESAMPLES, closed="both"), None],
        "n_inner_resamples": [Interval(Integral, 2, _MAX_RESAMPLES, closed="both"), None],
        "peel_fraction": [_FRACTION, None],
        "min_support": [_FRACTION, None],
        "paste": ["boolean", None],
        "n_components": [Interval(Integral, 1, _MAX_COMPONENTS, closed="both"), None],
        "decorrelate": ["boolean", None],
        "stopping_rule": [StrOptions({"conservative", "liberal"}), None],
    }

    def __init__(
        self,
        method: str = "calibrated",
        *,
        n_subgroups: int | str | Mapping[Any, int | str | None] | None = None,
        significance: float | None = None,
        response: str = "classes",
        hunt_in: Any = None,
        preprocess: str = "auto",
        screening: str | None = None,
        standardize: bool | None = None,
        n_test_resamples: int | None = None,
        n_outer_resamples: int | None = None,
        n_inner_resamples: int | None = None,
        peel_fractions: ArrayLike | None = None,
        min_supports: ArrayLike | None = None,
        peel_fraction: float | None = None,
        min_support: float | None = None,
        paste: bool | None = None,
        n_components: int | None = None,
        n_nonzero: ArrayLike | None = None,
        decorrelate: bool | None = None,
        stopping_rule: str | None = None,
        backend: str | Backend = "auto",
        executor: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.method = method
        self.n_subgroups = n_subgroups
        self.significance = significance
        self.response = response
        self.hunt_in = hunt_in
        self.preprocess = preprocess
        self.screening = screening
        self.standardize = standardize
        self.n_test_resamples = n_test_resamples
        self.n_outer_resamples = n_outer_resamples
        self.n_inner_resamples = n_inner_resamples
        self.peel_fractions = peel_fractions
        self.min_supports = min_supports
        self.peel_fraction = peel_fraction
        self.min_support = min_support
        self.paste = paste
        self.n_components = n_components
        self.n_nonzero = n_nonzero
        self.decorrelate = decorrelate
        self.stopping_rule = stopping_rule
        self.backend = backend
        self.executor = executor
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _select_method(self) -> methods.SearchMethod:
        """Return the search method that `response` and `method` select."""
        return RESPONSES[self.response].select_method(self.method)
