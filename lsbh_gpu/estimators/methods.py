"""The search methods of `LSBH`, and the conversion of its parameters to a method's configuration."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from lsbh_gpu.algorithms.prim.grid import validate_fractions
from lsbh_gpu.algorithms.search import paper, supervised, unsupervised
from lsbh_gpu.algorithms.search.config import PaperConfig, SupervisedConfig, UnsupervisedConfig
from lsbh_gpu.backends import Backend, costs
from lsbh_gpu.estimators.validation.feature_matrix import CostEstimator
from lsbh_gpu.model.results import SearchInput, SearchResult


def validate_loading_counts(n_nonzero: Any, n_components: int | None) -> tuple[tuple[int, ...], int | None]:
    """Return `n_nonzero` as a tuple of counts, and the number of components that it implies."""
    counts = np.atleast_1d(n_nonzero)
    if counts.ndim > 1 or counts.dtype.kind not in "iu" or not (counts >= 1).all():
        raise ValueError(f"n_nonzero must be an integer of at least 1, or a list of them; got {n_nonzero!r}.")
    if len(counts) > 1 and n_components not in (None, len(counts)):
        raise ValueError(
            f"n_nonzero must be one number, or one for each of the {n_components} components; got "
            f"{len(counts)} numbers."
        )
    return tuple(counts.tolist()), len(counts) if len(counts) > 1 else n_components


@dataclass(frozen=True)
class SearchMethod:
    """A search function with its configuration type.

    Attributes
    ----------
    selector : str
        The argument of `LSBH` that selects the method, for error messages.
    config_type : type
    search_subgroups : callable
    estimate_cost : callable
        Maps the numbers of samples, features and stored values to the `JobCost` of a search.
    has_antimode_splits : bool, default=False
        Whether the result is a hierarchy of ranked splits in two, each where the density is low.
    """

    selector: str
    config_type: type[Any]
    search_subgroups: Callable[[Backend, SearchInput, Any], SearchResult]
    estimate_cost: CostEstimator
    has_antimode_splits: bool = False

    def build_config(self, parameters: Mapping[str, Any], classes: tuple[Any, ...] | None) -> Any:
        """Build the configuration from the `parameters` of an `LSBH` whose data have these `classes`.

        A parameter that is None takes the method's default. One that only other methods use raises.
        """
        values = {name: parameters[name] for name in _SEARCH_PARAMETERS if parameters[name] is not None}
        if ("peel_fraction" in values) != ("min_support" in values):
            raise ValueError(
                "peel_fraction and min_support must both be set or both be None; got "
                f"peel_fraction={parameters['peel_fraction']!r}, min_support={parameters['min_support']!r}."
            )
        if unused := sorted(values.keys() - {field.name for field in fields(self.config_type)}):
            raise ValueError(
                f"{self.selector} does not use {' or '.join(unused)}, which must be None; got "
                f"{unused[0]}={values[unused[0]]!r}."
            )
        if "n_nonzero" in values:
            values["n_nonzero"], values["n_components"] = validate_loading_counts(
                values["n_nonzero"], values.get("n_components")
            )
        for name in values.keys() & {"peel_fractions", "min_supports"}:
            values[name] = np.unique(validate_fractions(name, values[name]))
        if (labels := values.get("hunt_in")) is not None:
            values["hunt_in"] = (labels,) if np.isscalar(labels) else tuple(labels)
            if unknown := [label for label in values["hunt_in"] if label not in (classes or ())]:
                raise ValueError(f"hunt_in names {unknown}, but the classes are {list(classes or ())}.")
        return self.config_type(**values)


UNSUPERVISED = SearchMethod(
    'method="calibrated"',
    UnsupervisedConfig,
    unsupervised.search_subgroups,
    costs.estimate_fit_cost,
    has_antimode_splits=True,
)
PAPER = SearchMethod('method="paper"', PaperConfig, paper.search_subgroups, costs.estimate_paper_cost)
SUPERVISED = SearchMethod(
    'response="continuous"', SupervisedConfig, supervised.search_subgroups, costs.estimate_fit_cost
)

_SEARCH_PARAMETERS = {
    field.name for method in (UNSUPERVISED, PAPER, SUPERVISED) for field in fields(method.config_type)
} - {"min_subgroups"}
