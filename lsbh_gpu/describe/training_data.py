"""Validation of the training data that a caller passes together with a fitted model."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.describe.nodes import get_split_nodes
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.validation.training_data import TrainingData, validate_training_data

# Other data or another row order mislabels many rows, so a subsample detects it without a pass over X.
_MAX_VERIFIED_ROWS = 100


def _has_training_labels(model: LSBH, X: FeatureMatrix) -> bool:
    """Check that the rules reproduce `labels_` on evenly spaced rows of the first split node."""
    classes, split_nodes = model.rules_.classes, get_split_nodes(model)
    if not split_nodes:
        return True
    node = split_nodes[0]
    rows = node.rows[:: 1 + len(node.rows) // _MAX_VERIFIED_ROWS]
    class_labels = None if classes is None else [classes[node.region]] * len(rows)
    return np.array_equal(model.rules_.predict(X.select_rows(rows), class_labels), model.labels_[rows])


def restore_training_data(model: LSBH, X: Any) -> TrainingData:
    """Validate `X` as the training data of `model`, and restore the row order of the fit.

    Parameters
    ----------
    model : LSBH
        A fitted model, not a loaded one.
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        The data passed to `fit`. A result of this function is returned unchanged, so that several
        descriptions can share one validation and one transfer to the device.

    Returns
    -------
    TrainingData

    Raises
    ------
    ValueError
        If `model` was loaded from a file or fitted to other data.
    """
    if isinstance(X, TrainingData):
        return X
    check_is_fitted(model, "rules_")
    if not hasattr(model, "parts_"):
        raise ValueError(
            "model must be the fitted estimator; got a loaded model, which does not store the nodes of its "
            "training samples."
        )
    data = validate_training_data(model, X)
    if not _has_training_labels(model, data.matrix):
        raise ValueError(
            "X must be the data passed to fit, with its rows in the same order; got rows that the model's "
            "rules assign to other subgroups than in labels_."
        )
    return data


def select_first_replicates(model: LSBH, rows: HostArray) -> HostArray:
    """Select the first of `rows` (n,) from each subject, since replicates are not independent."""
    return rows[np.sort(np.unique(model.subjects_[rows], return_index=True)[1])]
