"""The input of a command: a dataset whose columns have the roles that the options assign."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.survival_values import parse_survival
from lsbh_gpu.io import Dataset, read_dataset
from lsbh_gpu.io.feature_list import match_feature_list, read_feature_list
from lsbh_gpu.io.names import find_name


@dataclass(frozen=True, eq=False)
class Study:
    """A dataset and its validated per-sample and per-feature arguments.

    Attributes
    ----------
    data : Dataset
        Its annotations lack the subject, time and event columns.
    subjects : ndarray of shape (n_samples,), optional
    covariates : DataFrame of shape (n_samples, n_covariates), optional
    survival : tuple of two ndarrays of shape (n_samples,), optional
        The times and event indicators, NaN where missing.
    feature_mask : ndarray of bool of shape (n_features,), optional
        The features that the search may use.
    """

    data: Dataset
    subjects: NDArray[np.object_] | None = None
    covariates: pd.DataFrame | None = None
    survival: tuple[Any, Any] | None = None
    feature_mask: NDArray[np.bool_] | None = None

    def get_symbols(self) -> dict[str, str] | None:
        """Map the name of each feature that has a symbol to that symbol, or return None without symbols."""
        if self.data.symbols is None:
            return None
        pairs = zip(self.data.feature_names, self.data.symbols, strict=True)
        return {name: symbol for name, symbol in pairs if symbol}

    def list_excluded_features(self) -> list[str]:
        """List the features that --exclude-features matched."""
        return (
            [] if self.feature_mask is None else list(compress(self.data.feature_names, ~self.feature_mask))
        )

    def get_annotations(self, *, include_labels: bool = False) -> pd.DataFrame:
        """Return the annotations, and with `include_labels` also the label column, if there is one."""
        data = self.data
        if include_labels and data.label_column is not None:
            return data.annotations.assign(**{data.label_column: data.labels})
        return data.annotations


def _parse_survival_columns(
    data: Dataset, time_name: str, event_name: str
) -> tuple[Dataset, tuple[Any, Any]]:
    """Parse the time and event columns, and remove them from the annotations."""
    time, event = (
        data.get_annotation(time_name, "--time-column"),
        data.get_annotation(event_name, "--event-column"),
    )
    if time.name == event.name:
        raise ValueError(f"--time-column and --event-column must differ; got {time.name!r} for both.")
    names = f"--time-column {time.name!r}", f"--event-column {event.name!r}"
    survival = parse_survival(data.parse_numbers(time, names[0]), event, data.annotations.index, names=names)
    return replace(data, annotations=data.annotations.drop(columns=[time.name, event.name])), survival


def read_study(
    args: Namespace,
    *,
    feature_names: Sequence[str] | None = None,
    model_covariates: Sequence[str] = (),
    keep_unlabeled: bool = False,
) -> Study:
    """Read and validate the input that `args` specifies. The caller must show the dataset's `notes`.

    Parameters
    ----------
    args : Namespace
        An option that the command lacks counts as not set.
    feature_names, model_covariates : sequence of str, optional
        The features and covariates of a saved model.
    keep_unlabeled : bool, default=False
        As in `read_dataset`.

    Returns
    -------
    Study
    """
    option_values = vars(args)
    time_name, event_name = option_values.get("time_column"), option_values.get("event_column")
    if (time_name is None) != (event_name is None):
        raise ValueError(
            "--time-column and --event-column must both be set or both be omitted; got "
            f"--time-column={time_name}, --event-column={event_name}."
        )
    list_path = option_values.get("exclude_features")
    feature_list = None if list_path is None else read_feature_list(list_path)
    covariate_names = list(model_covariates or dict.fromkeys(option_values.get("adjust_for", ())))
    data = read_dataset(
        args.data,
        labels=args.labels,
        label_column=args.label_column,
        samples_in=args.samples_in,
        feature_names=feature_names,
        annotation_columns=[*args.annotation_column, *filter(None, [args.subject_column])],
        keep_columns=args.keep_column,
        decimal=args.decimal,
        missing_values=args.missing_value,
        infer_missing_codes=args.infer_missing_codes,
        non_detects=args.non_detects,
        worksheet=args.worksheet,
        labels_worksheet=args.labels_worksheet,
        keep_unlabeled=keep_unlabeled,
        covariate_columns=[*covariate_names, *filter(None, [time_name, event_name])],
        id_column=args.id_column,
        symbol_column=args.symbol_column,
        layer=args.layer,
        use_rep=args.use_rep,
    )
    subjects, survival, feature_mask = data.get_subjects(args.subject_column), None, None
    if absent := [name for name in model_covariates if find_name(name, list(data.annotations)) is None]:
        message = f"The model is adjusted for covariates, but there is no column {format_name_list(absent)}"
        if not option_values.get("harmonize"):
            raise ValueError(
                f"{message}. Add each to the sample sheet (--labels), or pass --harmonize to treat the "
                "cohort as one new batch."
            )
        covariate_names = [name for name in covariate_names if name not in absent]
        data = replace(data, notes=(*data.notes, f"{message}, so each is taken as constant in the cohort."))
    option = "The model is adjusted for covariates" if model_covariates else "--adjust-for"
    covariates = data.parse_covariates(covariate_names, option) if covariate_names else None
    if time_name is not None and event_name is not None:
        data, survival = _parse_survival_columns(data, time_name, event_name)
    if list_path is not None and feature_list is not None:
        is_listed, note = match_feature_list(feature_list, data, list_path.name)
        data, feature_mask = replace(data, notes=(*data.notes, note)), ~is_listed
    data = replace(
        data, annotations=data.annotations.drop(columns=args.subject_column or [], errors="ignore")
    )
    return Study(data, subjects, covariates, survival, feature_mask)
