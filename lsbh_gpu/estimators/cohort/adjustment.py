"""Adjusting a new cohort: for the stored covariates, for unseen batches, or for its platform."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms.adjustment.cohort_mapping import CohortMap, MappingFailure, estimate_cohort_map
from lsbh_gpu.algorithms.adjustment.regression import list_level_rows
from lsbh_gpu.algorithms.preprocessing.subsample import sort_rows_by_hash
from lsbh_gpu.algorithms.preprocessing.transform_fitting import fit_transform
from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.algorithms.training_summary.summary import SampleData, list_rule_features
from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.offsets import Offsets
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.estimators.adjustment import compute_row_checksum
from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.estimators.notes import format_notes
from lsbh_gpu.estimators.validation.covariates import align_covariates, format_levels, parse_continuous_values
from lsbh_gpu.model.adjustment import Adjustment
from lsbh_gpu.model.results import MIN_NODE_SIZE
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import SplitRule

# This many samples estimate a shift to 0.03 standard deviations, less than the centroids' rounding error.
_MAX_MAPPED_ROWS = 1000
_FAILURE_REASONS = {
    MappingFailure.TOO_FEW_SAMPLES: f"there are fewer than {MIN_NODE_SIZE} independent samples",
    MappingFailure.ONE_SUBGROUP: "the samples show no significant antimode between any of the model's "
    "subgroups, so they may all belong to one",
    MappingFailure.NONSPECIFIC: "the samples form groups that differ in other features nearly as much as in "
    "the subgroups' markers, as batches or overall intensities do (normalize or correct those first)",
    MappingFailure.AMBIGUOUS: "the samples match several sets of the model's subgroups equally well",
}
_REMEDY = "Add samples of the other subgroups that were measured alike, or fit the model to all samples."


class AdjustedCohort(NamedTuple):
    """A cohort on the training scale.

    Attributes
    ----------
    X : FeatureMatrix of shape (n_samples, n_features)
        To be transformed by ``rules.transform``.
    rules : RuleSet
        Without a transform if the cohort is harmonized, as `X` then has its own.
    is_assignable : boolean ndarray of shape (n_samples,)
    notes, warnings : tuple of str
    """

    X: FeatureMatrix
    rules: RuleSet
    is_assignable: HostArray
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def validate_cohort_covariates(
    model: Any, covariates: Any, X: Any, samples: pd.Index, harmonize: Any
) -> pd.DataFrame | None:
    """Return the model's covariates of a new cohort as a data frame, or None if it needs none."""
    if not isinstance(harmonize, bool | np.bool_):
        raise ValueError(f"harmonize must be True or False; got {harmonize!r}.")
    names = model.covariate_names_
    if covariates is None:
        if names and not harmonize:
            raise ValueError(
                f"The model was adjusted for {names}, so covariates must give them for the new samples; got "
                "None. For a cohort that is one new batch, harmonize=True needs none."
            )
        return None
    if not names:
        raise ValueError(
            "covariates must be None, as the model was fitted without covariates. For a cohort on another "
            "scale, pass harmonize=True."
        )
    frame = align_covariates(covariates, X, samples)
    is_unnamed = all(name.startswith("covariate ") for name in names) or all(
        name.startswith("covariate ") for name in frame.columns
    )
    if is_unnamed and frame.shape[1] == len(names):
        return frame.set_axis(names, axis=1)
    absent = [name for name in names if name not in frame.columns]
    if absent and (not harmonize or absent == names):
        raise ValueError(
            f"covariates lack {absent}, for which the model was adjusted; got {list(frame)[:8]}. For a "
            "cohort that is one new batch, pass harmonize=True with those that it has, or covariates=None."
        )
    return frame[[name for name in names if name not in absent]]


def _encode_known_effects(
    adjustment: Adjustment | None, frame: pd.DataFrame | None, shape: tuple[int, int]
) -> tuple[Offsets, HostArray]:
    """Return the stored offsets of a cohort, and a description (n,) of each sample's unseen levels or ""."""
    covariates = () if adjustment is None else adjustment.covariates
    # The last term and the last effect are zero, for samples and cohorts without a stored effect.
    indices = np.full(
        (shape[0], len(covariates) + 1), sum(item.effect_count for item in covariates), np.int32
    )
    weights, effects = np.ones(indices.shape), np.zeros((indices[0, 0] + 1, shape[1]))
    batches, start = np.full(shape[0], "", object), 0
    if adjustment is not None:
        effects[:-1, adjustment.features] = adjustment.effects
    for term, covariate in enumerate(covariates):
        if frame is not None and covariate.name in frame and covariate.levels is None:
            values = parse_continuous_values(frame[covariate.name])
            indices[:, term], weights[:, term] = start, (values - covariate.center) / covariate.scale
        elif frame is not None and covariate.name in frame:
            levels, codes = format_levels(frame[covariate.name])
            positions = pd.Index(covariate.levels, dtype=object).get_indexer(levels.tolist())[codes]
            indices[positions >= 0, term] = start + positions[positions >= 0]
            descriptions = np.array([f"{covariate.name} {level!r} " for level in levels.tolist()], object)
            batches += np.where(positions < 0, descriptions[codes], "")
        start += covariate.effect_count
    return Offsets(indices, weights, effects), batches


def _select_reference(
    model: Any, statistics: FeatureStatistics, labels: HostArray | None, row_count: int
) -> tuple[HostArray, HostArray, HostArray]:
    """Return the centroids (k, m), their standard deviations (m,), and each sample's allowed ones (n, k)."""
    if statistics.centroids is None or statistics.mean is None:
        raise ValueError(
            "harmonize=True needs the subgroups' means, which a model file of version 1 does not store. Fit "
            "the model again with this version."
        )
    # The other methods' subgroups are not modes, so no cohort could show its proportions of them.
    if not model._select_method().has_antimode_splits:
        return statistics.mean[None], statistics.feature_std, np.ones((row_count, 1), bool)
    centroids = np.where(np.isnan(statistics.centroids), statistics.mean, statistics.centroids)
    is_allowed, classes = np.ones((row_count, len(centroids)), bool), model.rules_.classes
    if labels is not None and classes is not None and len(centroids) == len(statistics.subgroup_regions):
        regions = pd.Index(classes, dtype=object).get_indexer(labels)[:, None]
        is_allowed = (regions < 0) | (regions == np.array(statistics.subgroup_regions))
    return centroids, statistics.within_group_std, is_allowed


def _estimate_maps(
    model: Any,
    values: FeatureMatrix,
    samples: SampleData,
    offsets: Offsets,
    row_groups: list[HostArray],
    rescale: bool,
) -> list[CohortMap | MappingFailure]:
    """Estimate the map of each of the `row_groups`. With `rescale`, all share the factors of the first."""
    statistics = model.training_.feature_statistics
    centroids, stds, is_allowed = _select_reference(model, statistics, samples.labels, values.shape[0])
    offsets = offsets._replace(effects=offsets.effects[:, statistics.features])
    scales, results = np.ones(len(stds)), list[CohortMap | MappingFailure]()
    for all_rows in row_groups:
        rows = all_rows[np.unique(samples.observation_ids[all_rows], return_index=True)[1]]
        rows = to_host(sort_rows_by_hash(values, values.backend.to_device(rows)))[:_MAX_MAPPED_ROWS]
        result = estimate_cohort_map(
            to_host(values.gather_block(rows, statistics.features)) * scales,
            offsets.select_rows(rows).compute_values(),
            centroids,
            stds,
            is_allowed[rows],
            rescale=rescale,
            has_count_noise=values.has_count_noise,
        )
        if isinstance(result, CohortMap):
            scales, rescale = scales * result.scales, False
            result = result._replace(scales=scales)
        results.append(result)
    return results


def _find_decided_rows(rules: RuleSet, labels: HostArray | None, row_count: int) -> HostArray:
    """Find the samples (n,) whose subgroup does not depend on their values."""
    if labels is None or rules.classes is None:
        return np.full(row_count, rules.n_subgroups == 1)
    pairs = zip(rules.classes, rules.roots, strict=True)
    return np.asarray(
        pd.Index(labels, dtype=object).isin([c for c, root in pairs if not isinstance(root, SplitRule)])
    )


def _is_training_data(model: Any, X: FeatureMatrix, frame: pd.DataFrame | None) -> bool:
    """Return whether `X` and `frame` are those of the fit, which a model that was not loaded remembers."""
    training_frame = getattr(model, "_training_covariates", None)
    if frame is None or training_frame is None or frame.shape != training_frame.shape:
        return False
    is_same = np.array_equal(frame.to_numpy(object), training_frame.to_numpy(object))
    return is_same and compute_row_checksum(X) == model._training_checksum


def transform_separately(model: Any, X: FeatureMatrix) -> tuple[FeatureMatrix, list[str]]:
    """Fit and apply the transform of a cohort from another platform, and return notes on it."""
    transform, notices = fit_transform(X, "none" if model.preprocess == "none" else "auto")
    return X.apply_transform(transform), format_notes(notices)


def adjust_cohort(
    model: Any, rules: RuleSet, samples: SampleData, frame: pd.DataFrame | None, *, harmonize: bool
) -> AdjustedCohort:
    """Bring a cohort to the scale of the adjusted training data.

    Parameters
    ----------
    model : LSBH
    rules : RuleSet
        Of the selected cut.
    samples : SampleData
        With the model's columns. With `harmonize`, ``samples.X`` is the result of `transform_separately`.
    frame : pandas.DataFrame or None
        The result of `validate_cohort_covariates`.
    harmonize : bool

    Returns
    -------
    AdjustedCohort

    Raises
    ------
    ValueError
        If no sample can be assigned, because shifts cannot be told from subgroups.
    """
    X, features = samples.X, model.training_.feature_statistics.features
    is_assignable = np.ones(X.shape[0], bool)
    if not harmonize and frame is None:
        return AdjustedCohort(X, rules, is_assignable)
    if not harmonize and _is_training_data(model, X, frame):
        return AdjustedCohort(
            X.subtract_offsets(model._training_offsets, after_transform=True), rules, is_assignable
        )
    rules = replace(rules, transform=Transform()) if harmonize else rules
    offsets, batches = _encode_known_effects(model._adjustment, frame, X.shape)
    codes, names = pd.factorize(batches, sort=True)
    new_batches = [
        pair for pair in zip(names, list_level_rows(codes)[1], strict=True) if pair[0] or harmonize
    ]
    new_batches.sort(key=lambda pair: -len(pair[1]))
    row_groups = [rows for _, rows in new_batches]
    results = _estimate_maps(
        model, X.apply_transform(rules.transform), samples, offsets, row_groups, harmonize
    )

    shifts, scales, failures = np.zeros((len(results), X.shape[1])), np.ones(X.shape[1]), []
    is_decided = _find_decided_rows(rules, samples.labels, X.shape[0])
    for index, ((name, rows), result) in enumerate(zip(new_batches, results, strict=True)):
        if isinstance(result, CohortMap):
            scales[features], shifts[index, features] = result
            offsets.indices[rows, -1] = len(offsets.effects) + index
        elif not is_decided[rows].all():
            is_assignable[rows] = False
            failures.append(f"in {name.strip() or 'the cohort'}, {_FAILURE_REASONS[result]}")
    reason = f"A shift cannot be told from a subgroup: {'; '.join(failures[:3])}. {_REMEDY}"
    if not is_assignable.any():
        raise ValueError(f"The samples cannot be {'harmonized' if harmonize else 'adjusted'}. {reason}")
    warnings = [
        f"{format_count(int((~is_assignable).sum()), 'sample has', 'samples have')} the subgroup -1. {reason}"
    ]
    notes = []
    if harmonize:
        notes.append("The features were harmonized: shifted and scaled to those of the training data.")
        # A feature without training statistics cannot be mapped, and so counts as absent.
        if (unmapped := np.setdiff1d(list_rule_features(rules), features)).size:
            X = X.select_columns(
                np.where(np.isin(np.arange(X.shape[1]), unmapped), -1, np.arange(X.shape[1]))
            )
        X = X.divide_columns(1 / scales)
    if estimated := [name.strip() for name, rows in new_batches if name and is_assignable[rows[0]]]:
        notes.append(f"The model has no effects for {format_name_list(estimated)}, so they were estimated.")
    offsets = offsets._replace(effects=np.concatenate([offsets.effects, shifts]))
    X = X.subtract_offsets(offsets, after_transform=not harmonize)
    return AdjustedCohort(X, rules, is_assignable, tuple(notes), tuple(warnings) if failures else ())
