"""The sentences of `notes_`, worded from the notices of the algorithms."""

from collections.abc import Callable, Iterable

from lsbh_gpu.model.notices import Notice, NoticeKind


def _describe_transform(has_size_factors: bool) -> str:
    """Describe what the transform did."""
    return f"{'scaled each sample to the same depth and ' * has_size_factors}took logarithms"


def _describe_projection_subsample(node: str, row_count: int | None, feature_count: int | None) -> str:
    """Describe the rows and features to which sparse PCA was limited; None stands for all."""
    limits = [f"{row_count:,} of the samples"] if row_count else []
    limits += [f"the {feature_count:,} most variable features"] if feature_count else []
    return f"Sparse PCA of {node} used only {' and '.join(limits)}."


_FORMATTERS: dict[NoticeKind, Callable[..., str]] = {
    NoticeKind.TRANSFORM_DETECTED: lambda has_size_factors: (
        "The values look like raw counts or unlogged intensities, so the analysis "
        f"{_describe_transform(has_size_factors)}. Set preprocess to 'none' to keep them as they are."
    ),
    NoticeKind.TRANSFORM_REQUESTED: lambda has_size_factors: (
        f"As requested, {_describe_transform(has_size_factors)}."
    ),
    NoticeKind.COUNTS_RESTORED: lambda is_logged: (
        f"The values are {'logged' if is_logged else 'normalized'} counts, whose low values still depend on "
        f"depth, so the analysis restored the counts, {_describe_transform(True)}. Set preprocess to 'none' "
        "to keep them as they are."
    ),
    NoticeKind.DUPLICATES_MERGED: (
        "Identical rows count once: {duplicate_count} of {row_count} rows repeat an earlier one."
    ).format,
    NoticeKind.REPLICATES_AVERAGED: (
        "Replicates were averaged: {row_count} rows count as {observation_count}."
    ).format,
    NoticeKind.FEATURES_STANDARDIZED: lambda is_automatic: (
        "The features were divided by their standard deviations"
        f"{', because they may be in different units' * is_automatic}."
    ),
    NoticeKind.SCREENING_EMPTY: "In {label}, screening selected no feature, so all were searched.".format,
    NoticeKind.SCREENING_APPLIED: lambda label, selected_count, feature_count, uses_holdout: (
        f"In {label}, screening kept {selected_count} of {feature_count} features"
        f"{', selected on half of the samples; the tests used the other half' * uses_holdout}."
    ),
    NoticeKind.OUTLIERS_EXCLUDED: (
        "Outliers, excluded from the tests but assigned by the rules: {outlier_count}."
    ).format,
    NoticeKind.NOT_CALIBRATED: (
        'The p-values of method="paper" are not calibrated: its test also splits a class that is one '
        "Gaussian, so a split is no evidence of subgroups."
    ).format,
    NoticeKind.CONSTANT_REGION: "Every feature is constant in {node}.".format,
    NoticeKind.PROJECTION_SUBSAMPLED: _describe_projection_subsample,
    NoticeKind.TEST_SUBSAMPLED: (
        "The test and tuning of {node} used {used_count:,} of its {row_count:,} samples."
    ).format,
    NoticeKind.FEWER_BOXES_THAN_MODES: (
        "The test chose {mode_count} modes in {node}, but its hyperparameters give {box_count}."
    ).format,
    NoticeKind.PURE_REGIONS_SKIPPED: lambda nodes: (
        f"The published method skips a leaf of one class, as it did {', '.join(nodes)}. The default method "
        "searches inside each class."
    ),
    NoticeKind.TOO_SMALL_FOR_HOLDOUT: (
        "A continuous response needs {min_count} samples: half to search and half to test."
    ).format,
    NoticeKind.SAMPLES_HELD_OUT: (
        "Bumps were sought in {search_count:,} of the samples, and tested in the other {holdout_count:,}."
    ).format,
}


def format_notes(notices: Iterable[Notice]) -> list[str]:
    """Return a sentence for each of the `notices`."""
    return [_FORMATTERS[kind](**values) for kind, values in notices]
