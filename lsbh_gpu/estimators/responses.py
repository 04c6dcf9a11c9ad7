"""The types of response of `LSBH`. Everything that differs between them is a method of `Response`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms import replication
from lsbh_gpu.algorithms.disclosure import MIN_GROUP_SIZE
from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators import methods
from lsbh_gpu.estimators.split_samples import ReplicationInput, RoutedSplit
from lsbh_gpu.estimators.validation.response_values import (
    encode_classes,
    match_labels,
    validate_continuous_response,
)
from lsbh_gpu.estimators.validation.sample_arguments import align_to_samples
from lsbh_gpu.model.replication import ReplicationStatus, ReplicationTestResult


@dataclass(frozen=True, eq=False)
class EncodedResponse:
    """The validated `y` of a fit.

    Attributes
    ----------
    values : ndarray of shape (n_samples,) or None
        The input of the search: indices into `classes`, or measured outcomes.
    classes : tuple or None, default=None
        The sorted class labels.
    labels : ndarray of object of shape (n_samples,) or None, default=None
        Each sample's class label.
    """

    values: HostArray | None
    classes: tuple[Any, ...] | None = None
    labels: HostArray | None = None


class Response(ABC):
    """The validation, search method, result columns and replication test of one type of `y`.

    To add a type, subclass this and add an instance to `RESPONSES`. In the methods, `samples` is the index of
    `X`, to which `y` is aligned.

    Attributes
    ----------
    replication_columns : tuple of str
        The columns of `ReplicationResult.tests` that are specific to this type.
    """

    replication_columns: ClassVar[tuple[str, ...]]

    @abstractmethod
    def select_method(self, method: str) -> methods.SearchMethod:
        """Return the search method that runs for the value `method` of the `LSBH` parameter."""

    def is_stability_supported(self, method: str) -> bool:
        """Return whether `LSBH.assess_stability` applies with the value `method` of the `LSBH` parameter."""
        return False

    @abstractmethod
    def encode_values(self, y: Any, samples: pd.Index) -> EncodedResponse:
        """Validate and encode the `y` of `LSBH.fit`, which may be None."""

    def average_replicates(self, encoded: EncodedResponse, subject_codes: HostArray) -> EncodedResponse:
        """Combine the values of the rows with equal `subject_codes` (n_samples,), if this type does so."""
        return encoded

    def validate_labels(self, y: Any, samples: pd.Index, classes: Sequence[Any]) -> HostArray | None:
        """Return the labels (n_samples,) in the `y` of `predict` or `apply`; None if this type has none."""
        return None

    def validate_outcomes(self, y: Any, samples: pd.Index) -> HostArray | None:
        """Return the outcomes (n_samples,) in the `y` of `apply`; None if this type has none."""
        return None

    def summarize_subgroup(
        self, encoded: EncodedResponse, rows: HostArray, observation_ids: HostArray
    ) -> dict[str, Any]:
        """Compute this type's columns of `LSBH.subgroups_` for the subgroup with these `rows`."""
        return {}

    @abstractmethod
    def run_replication_test(
        self, data: ReplicationInput, routed: RoutedSplit, is_usable: HostArray
    ) -> ReplicationTestResult:
        """Test a split on the `routed.rows` that are `is_usable`. Outliers are rows of the cohort."""

    @abstractmethod
    def get_replication_values(self, result: ReplicationTestResult) -> tuple[float, ...]:
        """Return the values of `replication_columns` in `result`."""


class ClassResponse(Response):
    """Class labels, or no `y`. Subgroups are modes of the feature distribution within a class."""

    replication_columns = ("valley",)

    def select_method(self, method: str) -> methods.SearchMethod:
        """Return the published method for "paper", and otherwise the default method."""
        return methods.PAPER if method == "paper" else methods.UNSUPERVISED

    def is_stability_supported(self, method: str) -> bool:
        """Return whether `method` selects the default method."""
        return self.select_method(method) is methods.UNSUPERVISED

    def encode_values(self, y: Any, samples: pd.Index) -> EncodedResponse:
        """Encode the labels as indices into the sorted classes."""
        if y is None:
            return EncodedResponse(None)
        codes, classes = encode_classes(y, samples)
        return EncodedResponse(codes, classes, np.array(classes, dtype=object)[codes])

    def validate_labels(self, y: Any, samples: pd.Index, classes: Sequence[Any]) -> HostArray:
        """Return one label for each sample, in the type and form of `classes`. Labels may be missing."""
        return match_labels(align_to_samples("y", y, samples), classes)

    def run_replication_test(
        self, data: ReplicationInput, routed: RoutedSplit, is_usable: HostArray
    ) -> ReplicationTestResult:
        """Test for an antimode at the split's threshold or around its region, with replicates averaged."""
        values = data.values.select_rows(routed.device_rows).filter_rows(is_usable)
        rows, groups = routed.rows[is_usable], np.arange(values.shape[0])
        # Ids are consecutive in order of first appearance, so the last is smaller only if one recurs.
        if (observation_ids := data.samples.observation_ids)[-1] < len(observation_ids) - 1 and rows.size:
            groups = pd.factorize(observation_ids[rows])[0]
            values = values.average_rows(groups)
        is_region = routed.split.direction is None
        projection = routed.rule.projection if is_region else routed.projection
        projection = replace(projection, features=np.searchsorted(data.features, projection.features))
        if is_region:
            result = replication.run_region_replication_test(
                values,
                replace(routed.rule, projection=projection),
                seed=data.seed,
            )
        else:
            result = replication.run_split_replication_test(
                values,
                projection,
                routed.split.threshold,
                significance=data.significance,
                seed=data.seed,
            )
        return replace(result, outlier_rows=rows[np.isin(groups, result.outlier_rows)])

    def get_replication_values(self, result: ReplicationTestResult) -> tuple[float, ...]:
        """Return the position of the antimode, or NaN if it is not significant."""
        return (np.nan if result.status == ReplicationStatus.NOT_REPLICATED else result.antimode,)


class ContinuousResponse(Response):
    """A continuous outcome. Subgroups are boxes in which its mean is high."""

    replication_columns = ("mean_in_box", "mean_outside")

    def select_method(self, method: str) -> methods.SearchMethod:
        """Return the supervised search, for any `method`."""
        return methods.SUPERVISED

    def encode_values(self, y: Any, samples: pd.Index) -> EncodedResponse:
        """Convert `y` to finite floats."""
        return EncodedResponse(validate_continuous_response(y, samples))

    def average_replicates(self, encoded: EncodedResponse, subject_codes: HostArray) -> EncodedResponse:
        """Give each row its subject's mean, so that no subject is both searched and held out."""
        return EncodedResponse(pd.Series(encoded.values).groupby(subject_codes).transform("mean").to_numpy())

    def validate_outcomes(self, y: Any, samples: pd.Index) -> HostArray:
        """Convert `y` to floats, with NaN where it is missing."""
        values = align_to_samples("y", y, samples)
        outcomes, is_present = np.full(len(values), np.nan), ~pd.isna(values)
        outcomes[is_present] = validate_continuous_response(values[is_present], samples[is_present])
        return outcomes

    def summarize_subgroup(
        self, encoded: EncodedResponse, rows: HostArray, observation_ids: HostArray
    ) -> dict[str, Any]:
        """Compute the mean outcome, which is NaN for fewer than `MIN_GROUP_SIZE` independent samples."""
        assert encoded.values is not None
        is_large = len(np.unique(observation_ids[rows])) >= MIN_GROUP_SIZE
        return {"mean_response": encoded.values[rows].mean() if is_large else np.nan}

    def run_replication_test(
        self, data: ReplicationInput, routed: RoutedSplit, is_usable: HostArray
    ) -> ReplicationTestResult:
        """Compare the outcome in the box with that in the later branches, with replicates averaged."""
        if data.samples.response is None:
            return ReplicationTestResult(ReplicationStatus.NO_RESPONSE)
        outcomes, box_index = data.samples.response[routed.rows], routed.split.box_index
        frame = pd.DataFrame({"outcome": outcomes, "is_in_box": routed.branches == box_index})
        is_tested = is_usable & (routed.branches >= box_index) & ~np.isnan(outcomes)
        means = frame[is_tested].groupby(data.samples.observation_ids[routed.rows[is_tested]]).mean()
        return replication.run_box_rank_test(
            means["outcome"].to_numpy(), means["is_in_box"].to_numpy() >= 0.5
        )

    def get_replication_values(self, result: ReplicationTestResult) -> tuple[float, ...]:
        """Return the mean outcome in the box and outside it."""
        return result.mean_in_box, result.mean_outside


RESPONSES: dict[str, Response] = {"classes": ClassResponse(), "continuous": ContinuousResponse()}
"""The type for each value of the `response` parameter of `LSBH`."""
