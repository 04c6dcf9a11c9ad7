"""Validation of what the plots of all subgroups accept: data with a model or labels, or an AnnData."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from lsbh_gpu.algorithms.preprocessing.transform_fitting import fit_transform
from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.describe.annotations import encode_annotations
from lsbh_gpu.describe.association import Covariate
from lsbh_gpu.describe.labels import encode_labels
from lsbh_gpu.describe.training_data import restore_training_data
from lsbh_gpu.estimators import scverse
from lsbh_gpu.estimators.anndata_slots import get_slot
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.restoration import restore_fitted_model
from lsbh_gpu.estimators.validation.arrays import convert_column_names_to_str
from lsbh_gpu.estimators.validation.feature_matrix import get_feature_names, validate_feature_matrix
from lsbh_gpu.estimators.validation.sample_arguments import get_sample_index
from lsbh_gpu.estimators.validation.training_data import TrainingData
from lsbh_gpu.plotting.style import get_palette_color


def is_anndata(value: Any) -> bool:
    """Check whether `value` is an AnnData, without importing that optional package."""
    return hasattr(type(value), "obs_names") and hasattr(type(value), "obsm")


def resolve_model(model: Any, key: str) -> LSBH:
    """Return a fitted or loaded `model`, or the one that an AnnData stores under `key`."""
    if is_anndata(model):
        return scverse.restore_model(model, key)[0]
    if not isinstance(model, LSBH):
        raise TypeError(f"model must be an LSBH or an AnnData; got {type(model).__name__}.")
    check_is_fitted(model, "rules_")
    return model


def get_label_colors(names: list[str]) -> list[str]:
    """Return a color for each of `names`. Subgroup ids have the same color in every figure."""
    is_numbered = all(name.isascii() and name.isdigit() for name in names)
    return [get_palette_color(int(name) if is_numbered else index) for index, name in enumerate(names)]


@dataclass(frozen=True, eq=False)
class LabeledSamples:
    """The samples to plot. With a model, all arrays are in the row order of its fit.

    Attributes
    ----------
    data : TrainingData
        The untransformed matrix, and the sample ids and row order that the caller passed.
    values : FeatureMatrix of shape (n_samples, n_features)
        Transformed, and adjusted for the model's covariates.
    feature_names : tuple of str
    codes : ndarray of shape (n_samples,)
        Indices into `names`. Unassigned samples have the index ``len(names)``.
    names : list of str
        The subgroups.
    model : LSBH or None
    obs : DataFrame or None
        The annotations of an AnnData.
    """

    data: TrainingData
    values: FeatureMatrix
    feature_names: tuple[str, ...]
    codes: HostArray
    names: list[str]
    model: LSBH | None
    obs: pd.DataFrame | None

    def encode_annotations(self, annotations: Any) -> list[tuple[str, Covariate]]:
        """Return the name and values of each of `annotations`, which may be keys of `obs`."""
        keys = [annotations] if isinstance(annotations, str) else annotations
        if self.obs is not None and isinstance(keys, list | tuple) and len(keys) != len(self.obs):
            annotations = {key: get_slot(self.obs, key, "obs") for key in keys}
        elif isinstance(annotations, str):
            raise ValueError(
                f"An annotation can be a column name only if X is an AnnData; got {annotations!r}."
            )
        elif annotations is not None and not isinstance(annotations, Mapping) and np.ndim(annotations) == 1:
            name = getattr(annotations, "name", None)
            annotations = {"annotation" if name is None else name: annotations}
        return encode_annotations(annotations, self.data.samples, self.data.rows)


def resolve_samples(X: Any, labels: Any, y: Any = None, key: str = "lsbh") -> LabeledSamples:
    """Validate the arguments of `plot_heatmap` and `plot_embedding`, which document them."""
    if isinstance(X, LabeledSamples):
        return X
    if isinstance(X, LSBH):
        raise TypeError("X must be the data, and labels the model; got an LSBH as X.")
    obs, feature_names, sample_ids = None, None, None
    if is_anndata(X):
        obs, sample_ids = X.obs, X.obs_names
        if labels is None:
            labels, X, y = scverse.restore_model(X, key)
        else:
            labels = get_slot(obs, labels, "obs") if isinstance(labels, str) else labels
            X, feature_names = X.X, list(X.var_names)
    if labels is None:
        raise ValueError("labels must be a model or one label per sample unless X is an AnnData; got None.")
    if isinstance(labels, LSBH):
        model = restore_fitted_model(labels, X, y)
        data = restore_training_data(model, X)
        values, names = data.matrix.apply_transform(model.rules_.transform), range(model.rules_.n_subgroups)
        return LabeledSamples(
            data, values, model.rules_.feature_names, model.labels_, list(map(str, names)), model, obs
        )
    X, estimator = convert_column_names_to_str(X), LSBH()
    matrix = validate_feature_matrix(estimator, X, reset=True, names=feature_names)
    samples = get_sample_index(X, matrix.shape[0], sample_ids)
    encoded = encode_labels(labels, samples=samples)
    if not encoded.names:
        raise ValueError("labels must assign at least one sample to a subgroup; got only missing values.")
    return LabeledSamples(
        TrainingData(matrix, samples, np.arange(len(samples))),
        matrix.apply_transform(fit_transform(matrix)[0]),
        get_feature_names(estimator),
        np.where(encoded.codes < 0, len(encoded.names), encoded.codes),
        list(map(str, encoded.names)),
        None,
        obs,
    )
