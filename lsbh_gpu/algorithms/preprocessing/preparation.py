"""The preparation that every analysis shares: the transform, then one row per independent observation."""

from dataclasses import dataclass, replace

import numpy as np

from lsbh_gpu.algorithms.preprocessing.feature_scales import compute_feature_scales
from lsbh_gpu.algorithms.preprocessing.observations import assign_observation_ids, find_first_rows
from lsbh_gpu.algorithms.preprocessing.transform_fitting import fit_transform
from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.model.notices import Notice, NoticeKind


@dataclass(frozen=True, eq=False)
class PreparedData:
    """A matrix that is ready for a search.

    Attributes
    ----------
    transform : Transform
    values : FeatureMatrix of shape (n_observations, n_features)
        Transformed, with replicates averaged and duplicate rows removed.
    observation_ids : ndarray of shape (n_samples,)
        The row of `values` that represents each input row.
    notices : list of Notice
    """

    transform: Transform
    values: FeatureMatrix
    observation_ids: HostArray
    notices: list[Notice]


def merge_observations(X: FeatureMatrix, observation_ids: HostArray) -> FeatureMatrix:
    """Return `X` with one row for each of the `observation_ids` (n_samples,), in order of first appearance.

    Copies of a row take no memory. Other replicates are averaged.
    """
    if observation_ids[-1] + 1 == len(observation_ids):
        return X
    first_rows, hashes = find_first_rows(observation_ids), to_host(X.summarize_rows().hashes)
    if np.array_equal(hashes, hashes[first_rows][observation_ids]):
        return X.select_rows(first_rows)
    return X.average_rows(observation_ids)


def compute_search_values(
    X: FeatureMatrix, transform: Transform, observation_ids: HostArray, feature_mask: HostArray | None = None
) -> FeatureMatrix:
    """Transform `X`, merge each observation's rows, and make the columns outside the mask missing."""
    values = merge_observations(X.apply_transform(transform), observation_ids)
    if feature_mask is None:
        return values
    # A column without values is never selected, and the other columns keep their indices.
    return values.select_columns(np.where(feature_mask, np.arange(len(feature_mask)), -1))


def prepare_data(
    X: FeatureMatrix,
    preprocess: str,
    response: HostArray | None = None,
    subjects: HostArray | None = None,
    feature_mask: HostArray | None = None,
) -> PreparedData:
    """Fit and apply the transform, and merge replicates and duplicate rows.

    Parameters
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
    preprocess : {"auto", "none", "log", "counts"}
    response : ndarray of shape (n_samples,) or None, default=None
        Rows with different responses are never merged.
    subjects : ndarray of shape (n_samples,) or None, default=None
        Codes that are equal among replicates.
    feature_mask : boolean ndarray of shape (n_features,) or None, default=None
        The features that the search may use. The transform and the size factors use all features.

    Returns
    -------
    PreparedData
    """
    transform, transform_notices = fit_transform(X, preprocess)
    observation_ids, merge_notices = assign_observation_ids(X, response, subjects)
    values = compute_search_values(X, transform, observation_ids, feature_mask)
    return PreparedData(transform, values, observation_ids, [*transform_notices, *merge_notices])


def standardize_mixed_units(prepared: PreparedData, standardize: bool | None = None) -> PreparedData:
    """Divide each feature by its standard deviation, if the search would rescale any of them.

    Parameters
    ----------
    prepared : PreparedData
    standardize : bool or None, default=None
        Overrides the detection of mixed units.

    Returns
    -------
    PreparedData
        `prepared` itself if no feature is rescaled.
    """
    # Logarithms have no unit.
    if standardize is None and prepared.transform.offset is not None:
        return prepared
    feature_std = np.sqrt(to_host(prepared.values.compute_moments().variances[0]))
    is_varying = feature_std > 0
    if not is_varying.any():
        return prepared
    scales = compute_feature_scales(np, feature_std, int(is_varying.sum()), standardize)[0]
    if np.ptp(scales[is_varying]) == 0:
        return prepared
    return replace(
        prepared,
        values=prepared.values.divide_columns(np.where(is_varying, feature_std, 1.0)),
        notices=[
            *prepared.notices,
            Notice(NoticeKind.FEATURES_STANDARDIZED, {"is_automatic": standardize is None}),
        ],
    )
