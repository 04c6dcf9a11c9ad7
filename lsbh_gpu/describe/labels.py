"""Subgroup labels that a caller passes as an array or as a fitted model."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.cluster_validation import encode_clusters, find_majorities
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.validation.arrays import create_row_numbers
from lsbh_gpu.estimators.validation.sample_arguments import encode_subjects


class SubgroupLabels(NamedTuple):
    """Encoded subgroup labels.

    Attributes
    ----------
    codes : ndarray of shape (n_samples,)
        Indices into `names`; -1 for an unassigned sample.
    names : list
        The labels, in ascending order.
    samples : pandas.Index of shape (n_samples,)
        The ids to which other arguments are aligned.
    subjects : ndarray of shape (n_samples,)
        Non-negative codes that are equal among replicates.
    """

    codes: HostArray
    names: list[Any]
    samples: pd.Index
    subjects: HostArray

    def select_independent_rows(self) -> HostArray:
        """Select one assigned row of each subject: the first in the subject's most frequent subgroup."""
        if (self.codes < 0).all():
            return np.empty(0, np.int64)
        majorities = find_majorities(self.subjects, self.codes, int(self.subjects.max()) + 1)
        rows = np.flatnonzero((self.codes >= 0) & (self.codes == majorities[self.subjects]))
        return rows[np.sort(np.unique(self.subjects[rows], return_index=True)[1])]


def encode_labels(labels: Any, subjects: Any = None, samples: pd.Index | None = None) -> SubgroupLabels:
    """Encode the subgroup labels of some samples.

    Parameters
    ----------
    labels : array-like of shape (n_samples,), or LSBH
        A missing label marks an unassigned sample, and so does -1 if 0 is also a label. A fitted model stands
        for its `labels_`, `subjects_` and sample ids.
    subjects : array-like of shape (n_samples,), default=None
        Ids that are equal among replicates.
    samples : pandas.Index of shape (n_samples,), default=None
        The ids to which an array-like `labels` is aligned. By default, its own index.

    Returns
    -------
    SubgroupLabels
    """
    if isinstance(labels, LSBH):
        check_is_fitted(labels, "rules_")
        if not hasattr(labels, "labels_"):
            raise ValueError(
                "labels must be an array or the fitted estimator; got a loaded model, which stores no "
                "samples. Pass model.predict(X) instead."
            )
        samples, names = labels._training_index, list(range(labels.rules_.n_subgroups))
        codes, subject_codes = labels.labels_, labels.subjects_
    else:
        if isinstance(labels, str) or not hasattr(labels, "__len__"):
            raise ValueError(f"labels must have one label for each sample, or be an LSBH; got {labels!r}.")
        if samples is None:
            is_indexed = isinstance(labels, pd.Series | pd.DataFrame)
            samples = labels.index if is_indexed else create_row_numbers(len(labels))
        (codes, names), subject_codes = encode_clusters(labels, samples, "labels"), np.arange(len(samples))
    if subjects is not None:
        subject_codes = encode_subjects(subjects, samples)
    return SubgroupLabels(codes, names, samples, subject_codes)
