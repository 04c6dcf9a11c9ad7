"""Adjusting the training data for covariates, and the part of the adjustment that a model stores."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms.adjustment.fitting import FittedEffects, fit_effects
from lsbh_gpu.algorithms.adjustment.regression import list_level_rows
from lsbh_gpu.algorithms.disclosure import MIN_GROUP_SIZE, round_to_resolution, summarize_row_groups
from lsbh_gpu.algorithms.preprocessing.observations import find_first_rows
from lsbh_gpu.algorithms.preprocessing.preparation import PreparedData, compute_search_values
from lsbh_gpu.algorithms.training_summary.feature_statistics import MEAN_RESOLUTION
from lsbh_gpu.algorithms.training_summary.summary import list_rule_features
from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.stored_matrix import iterate_chunks
from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.estimators.responses import EncodedResponse
from lsbh_gpu.estimators.validation.covariates import encode_covariates
from lsbh_gpu.model.adjustment import Adjustment, Covariate


@dataclass(frozen=True, eq=False)
class AdjustedData:
    """Training data after `adjust_training_data`.

    Attributes
    ----------
    matrix : FeatureMatrix of shape (n_samples, n_features)
        Untransformed. Its transformed view is adjusted.
    prepared : PreparedData
    feature_mask : boolean ndarray of shape (n_features,) or None
        Without the features that the covariates determine.
    frame : pandas.DataFrame or None
        The covariates. If None, so is `fitted`, and nothing was adjusted.
    covariates : tuple of Covariate
    fitted : FittedEffects or None
    """

    matrix: FeatureMatrix
    prepared: PreparedData
    feature_mask: HostArray | None
    frame: pd.DataFrame | None = None
    covariates: tuple[Covariate, ...] = ()
    fitted: FittedEffects | None = None

    def list_notes(self) -> list[str]:
        """List the sentences that describe the adjustment."""
        if self.fitted is None:
            return []
        descriptions = [
            f"{item.name} (linear)" if item.levels is None else f"{item.name} ({len(item.levels)} levels)"
            for item in self.covariates
        ]
        notes, counts = (
            [f"The features were adjusted for {', '.join(descriptions)}."],
            self.fitted.observation_counts,
        )
        if count := int((counts == 1).sum()):
            notes.append(
                f"Levels of a covariate that hold a single sample, and were not adjusted for: {count}."
            )
        if count := int(self.fitted.is_explained.sum()):
            notes.append(
                f"The search excluded {format_count(count, 'feature')} that the covariates determine."
            )
        return notes


def adjust_training_data(
    matrix: FeatureMatrix,
    prepared: PreparedData,
    frame: pd.DataFrame | None,
    encoded: EncodedResponse,
    feature_mask: HostArray | None,
) -> AdjustedData:
    """Estimate the effects of the covariates in `frame`, if any, and return views that subtract them."""
    if frame is None:
        return AdjustedData(matrix, prepared, feature_mask)
    if encoded.values is not None and encoded.classes is None:
        raise ValueError(
            'covariates require response="classes": a bump in an unadjusted response could still be their '
            f"effect. Regress {format_name_list(frame.columns)} out of X and y, and pass the residuals."
        )
    transform, observation_ids = prepared.transform, prepared.observation_ids
    covariates, design = encode_covariates(frame, observation_ids, encoded.values, encoded.classes or ())
    fitted = fit_effects(
        matrix.apply_transform(transform), design, encoded.values, observation_ids, feature_mask
    )
    if fitted.is_explained.any():
        feature_mask = ~fitted.is_explained & (True if feature_mask is None else feature_mask)
    matrix = matrix.subtract_offsets(fitted.offsets, after_transform=True)
    values = compute_search_values(matrix, transform, observation_ids, feature_mask)
    if (noise := fitted.noise) is not None:
        values = values.attach_noise_levels(
            noise._replace(level_ids=noise.level_ids[find_first_rows(observation_ids)])
        )
    return AdjustedData(matrix, replace(prepared, values=values), feature_mask, frame, covariates, fitted)


def _coarsen_effects(data: AdjustedData, fitted: FittedEffects, features: HostArray) -> HostArray:
    """Return the effects on `features`, rounded where too few samples determine a level's mean."""
    X = data.matrix.remove_adjustment().apply_transform(data.prepared.transform).select_columns(features)
    observation_ids, row_groups = data.prepared.observation_ids, []
    for codes in fitted.offsets.indices.T:
        for level, rows in zip(*list_level_rows(codes), strict=True):
            if fitted.observation_counts[level] >= MIN_GROUP_SIZE:
                first_rows = rows[np.unique(observation_ids[rows], return_index=True)[1]]
                row_groups.append(X.backend.to_device(first_rows))
    is_exact = X.backend.xp.ones(len(features), bool)
    for chunk in iterate_chunks(len(row_groups), data.matrix.shape[1]):
        for _, is_supported in summarize_row_groups(X, row_groups[chunk]):
            is_exact &= is_supported
    stds = np.sqrt(to_host(data.prepared.values.select_columns(features).compute_moments().variances[0]))
    # All levels of such a feature are rounded: each is the overall mean minus the others.
    resolutions = np.where(to_host(is_exact), 0.0, MEAN_RESOLUTION * stds)
    return round_to_resolution(fitted.offsets.effects[:, features], resolutions)


def compute_row_checksum(matrix: FeatureMatrix) -> int:
    """Compute a checksum of the rows of `matrix` and their order."""
    weights = 2 * matrix.backend.xp.arange(matrix.shape[0]) + 1
    return int((matrix.summarize_rows().hashes * weights).sum())


def set_training_offsets(model: Any, data: AdjustedData) -> None:
    """Keep the adjustment of the training samples in `model`. A model file does not store it."""
    model._training_covariates, model._training_offsets = data.frame, None
    if data.fitted is not None:
        model._training_offsets, model._training_checksum = (
            data.fitted.offsets,
            compute_row_checksum(data.matrix),
        )


def set_adjustment_attributes(model: Any, data: AdjustedData) -> None:
    """Set the adjustment of a `model` whose rules and training summary are set."""
    model.covariate_names_ = [covariate.name for covariate in data.covariates]
    model._adjustment = None
    set_training_offsets(model, data)
    if (fitted := data.fitted) is None:
        return
    statistics = model.training_.feature_statistics
    features = np.union1d(list_rule_features(model._hierarchy_rules), statistics.features).astype(np.int64)
    covariates, is_stored = [], fitted.observation_counts >= MIN_GROUP_SIZE
    starts = np.cumsum([0, *(covariate.effect_count for covariate in data.covariates)])
    for covariate, start in zip(data.covariates, starts, strict=False):
        if covariate.levels is None:
            is_stored[start] = True
        else:
            levels = tuple(level for index, level in enumerate(covariate.levels) if is_stored[start + index])
            covariate = replace(covariate, levels=levels)
        covariates.append(covariate)
    effects = _coarsen_effects(data, fitted, features) if features.size else fitted.offsets.effects[:, :0]
    model._adjustment = Adjustment(tuple(covariates), features, effects[is_stored])
