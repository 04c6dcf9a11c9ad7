"""The optional first step, which selects the features of each class by higher criticism."""

from typing import Any, NamedTuple

import numpy as np

from lsbh_gpu.algorithms.screening import screen_features
from lsbh_gpu.backends import Array, HostArray
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.notices import Notice, NoticeKind
from lsbh_gpu.model.results import MIN_NODE_SIZE


class ClassScreening(NamedTuple):
    """The outcome of screening one class.

    Attributes
    ----------
    feature_mask : boolean device array of shape (n_features,) or None
        The selected features; None for all.
    screening_rows : ndarray
        The rows whose distributions selected the features, which no test may use.
    notices : list of Notice
    """

    feature_mask: Array
    screening_rows: HostArray
    notices: list[Notice]


def screen_class(
    X: FeatureMatrix, rows: HostArray, label: Any, statistic: str | None, seed: int
) -> ClassScreening:
    """Screen the features of the class `label`, which has these `rows` of `X`, unless `statistic` is None."""
    # Features selected for their antimodes would show them again, real or not, in the same samples.
    uses_holdout = statistic != "spread"
    if statistic is None or len(rows) < MIN_NODE_SIZE * (2 if uses_holdout else 1):
        return ClassScreening(None, rows[:0], [])
    if uses_holdout:
        rows = np.random.default_rng(seed).permutation(rows)[: len(rows) // 2]
    is_selected = screen_features(X.backend, X.select_rows(rows), statistic, seed=seed).selected
    if not is_selected.any():
        return ClassScreening(None, rows[:0], [Notice(NoticeKind.SCREENING_EMPTY, {"label": label})])
    counts = {"selected_count": int(is_selected.sum()), "feature_count": len(is_selected)}
    notice = Notice(NoticeKind.SCREENING_APPLIED, {"label": label, "uses_holdout": uses_holdout, **counts})
    return ClassScreening(X.backend.to_device(is_selected), rows if uses_holdout else rows[:0], [notice])
