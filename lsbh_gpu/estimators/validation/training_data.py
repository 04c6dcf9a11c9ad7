"""Validate the training matrix when it is passed to a fitted model again."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.validation.alignment import locate_ids
from lsbh_gpu.estimators.validation.arrays import (
    convert_column_names_to_str,
    is_generated_index,
)
from lsbh_gpu.estimators.validation.feature_matrix import CostEstimator, validate_feature_matrix
from lsbh_gpu.estimators.validation.sample_arguments import get_sample_index


class TrainingData(NamedTuple):
    """The `X` of a fit, passed again and possibly with its rows in another order.

    Attributes
    ----------
    matrix : FeatureMatrix of shape (n_samples, n_features)
        In the row order of the fit. If the fit had covariates, its transformed view is adjusted for them.
    samples : pandas.Index of shape (n_samples,)
        The ids in the row order that was passed, to which other arguments are aligned.
    rows : ndarray of shape (n_samples,)
        The passed row of each row of `matrix`.
    """

    matrix: FeatureMatrix
    samples: pd.Index
    rows: HostArray


def validate_training_data(
    model: BaseEstimator, X: Any, estimate_cost: CostEstimator | None = None
) -> TrainingData:
    """Validate `X` for a fitted `LSBH`, and restore the row order of the fit by its index.

    Parameters
    ----------
    model : LSBH
    X : array-like or sparse matrix of shape (n_samples, n_features)
    estimate_cost : callable, default=None
        As in `validate_feature_matrix`.

    Returns
    -------
    TrainingData
    """
    data = _restore_row_order(model, convert_column_names_to_str(X), estimate_cost)
    if (offsets := getattr(model, "_training_offsets", None)) is None:
        return data
    return data._replace(
        matrix=data.matrix.remove_adjustment().subtract_offsets(offsets, after_transform=True)
    )


def _restore_row_order(model: BaseEstimator, X: Any, estimate_cost: CostEstimator | None) -> TrainingData:
    """Validate `X`, and put its rows in the order of the fit."""
    with warnings.catch_warnings():
        # The names may have been passed to `fit` as `feature_names`.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        matrix = validate_feature_matrix(model, X, reset=False, estimate_cost=estimate_cost)
    if (row_count := matrix.shape[0]) != len(model.labels_):
        raise ValueError(
            f"X has {row_count} samples, but the model was fitted to {len(model.labels_)}. "
            "Pass the table that was given to fit."
        )
    samples, rows = get_sample_index(X, row_count), np.arange(row_count)
    training_index = getattr(model, "_training_index", samples)
    if is_generated_index(samples):
        return TrainingData(matrix, training_index, rows)
    if not is_generated_index(training_index) and not samples.equals(training_index):
        located = locate_ids(samples, training_index)[0]
        if np.array_equal(np.sort(located), rows):
            return TrainingData(matrix.select_rows(located), samples, located)
        if samples.equals(pd.RangeIndex(row_count)):
            return TrainingData(matrix, training_index, rows)
        if ((located >= 0) & (located != rows)).any():
            raise ValueError(
                f"X must have the samples of the fit, in the same order if ids repeat; its index starts with "
                f"{samples[:3].tolist()}, and that of the fit with {training_index[:3].tolist()}."
            )
    return TrainingData(matrix, samples, rows)
