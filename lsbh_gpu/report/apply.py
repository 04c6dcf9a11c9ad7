"""The report on a validation cohort."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from lsbh_gpu.describe.survival import SurvivalComparison
from lsbh_gpu.estimators.cohort import ReplicationResult, ReplicationStatus
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.plotting import plot_replication, plot_survival
from lsbh_gpu.plotting.labels import format_p_value
from lsbh_gpu.plotting.panel import bypass_pyplot, get_styled_figure
from lsbh_gpu.report import findings
from lsbh_gpu.report.page import write_page

# Six rows of three figures. Figures dominate the time and the size of a report.
_MAX_PLOTTED_SPLITS = 18

_TEST_COLUMN_LABELS = {
    "split": "Split",
    "significant_in_training": "Significant in training",
    "verdict": "Verdict",
    "size": "Samples",
    "n_tested": "Tested",
    "n_in_box": "In the box",
    "valley": "Valley at",
    "mean_in_box": "Mean in the box",
    "mean_outside": "Mean outside",
    "p_value": "p",
    "adjusted_p_value": "Adjusted p",
}
_FLAG_COLUMN_LABELS = {
    "outlier": "Outliers",
    "unusual_scale": "On an unusual scale",
    "incomplete": "Incomplete",
    "seen_in_training": "Seen in training",
}
_UNTESTED_EXPLANATIONS = {
    ReplicationStatus.TOO_SMALL: "too few independent samples reach the split.",
    ReplicationStatus.OTHER_SCALE: "the cohort's values are not on the scale of the training data.",
    ReplicationStatus.TRAINING_DATA: "most samples at the split were used to fit the model, so they cannot "
    "validate it. "
    "Use an independent cohort.",
    ReplicationStatus.NO_LABELS: "the split lies within a class, and misclassified samples of other classes "
    "could be mistaken for a subgroup. Supply the cohort's class labels.",
    ReplicationStatus.NO_RESPONSE: "a bump is tested on the response. Supply the cohort's response values.",
}


def _format_headline(verdicts: pd.Series) -> str:
    """Summarize the `verdicts` of all splits in one or two sentences."""
    untested_count = int(verdicts.isin(list(_UNTESTED_EXPLANATIONS)).sum())
    replicated_count = int((verdicts == ReplicationStatus.REPLICATED).sum())
    if verdicts.empty:
        return "The model has no splits, so there is nothing to replicate."
    if untested_count == len(verdicts):
        return "The model's splits could not be tested in this cohort."
    if len(verdicts) == 1:
        return f"The split {'replicates' if replicated_count else 'does not replicate'} in this cohort."
    verb = "replicate" if replicated_count > 1 else "replicates"
    suffix = f" {format_count(untested_count, 'split')} could not be tested." if untested_count else ""
    return f"{replicated_count or 'None'} of the {len(verdicts):,} splits {verb} in this cohort.{suffix}"


def _format_tests_table(tests: pd.DataFrame) -> pd.DataFrame:
    """Format `ReplicationResult.tests` for display."""
    table = tests.assign(
        **{name: tests[name].map(format_p_value) for name in ("p_value", "adjusted_p_value")}
    )
    return table[[name for name in _TEST_COLUMN_LABELS if name in table]].rename(columns=_TEST_COLUMN_LABELS)


def _format_subgroups_table(cohort: ReplicationResult) -> pd.DataFrame:
    """Format each subgroup's proportion in the cohort and in training, and its counts of flagged samples."""
    training, assignments = cohort.training_subgroups.set_index("subgroup"), cohort.assignments
    counts = assignments.assign(size=1).groupby("subgroup")[["size", *_FLAG_COLUMN_LABELS]].sum()
    counts = counts.reindex(training.index, fill_value=0)
    table = pd.DataFrame(
        {
            "Class": training["class"].map(str, na_action="ignore"),
            "Samples": counts["size"],
            "% of this cohort": (100 * counts["size"] / len(assignments)).round(1),
            "% in training": (100 * training["size"] / training["size"].sum()).round(1),
            "Significant in training": training.get("significant"),
            **{label: counts[flag] for flag, label in _FLAG_COLUMN_LABELS.items() if counts[flag].any()},
        }
    )
    return table.dropna(axis=1, how="all").rename_axis("Subgroup").reset_index()


def write_apply_report(
    folder: str | PathLike[str],
    model: LSBH,
    cohort: ReplicationResult,
    *,
    confounders: pd.DataFrame | None = None,
    annotations: pd.DataFrame | None = None,
    survival: SurvivalComparison | None = None,
    notes: Sequence[str] = (),
    title: str | None = None,
) -> Path:
    """Write the report on a validation cohort as ``report.html`` and ``figures/*.svg``.

    The page needs no other file and runs no script. It replaces an earlier report and its figures.

    Parameters
    ----------
    folder : str or path-like
        The output directory, which is created if it does not exist.
    model : LSBH
        A fitted or loaded model.
    cohort : ReplicationResult
        The result of ``model.apply``.
    confounders : DataFrame, default=None
        A result of `lsbh_gpu.describe.compute_cohort_associations`.
    annotations : DataFrame of shape (n_samples, n_columns), default=None
        Columns to tabulate against the subgroups.
    survival : SurvivalComparison, default=None
        A result of `compare_survival` for the cohort's subgroups.
    notes : sequence of str, default=()
        Sentences on the preparation of the data, shown before ``cohort.notes``.
    title : str, default=None
        The title of the page. By default "Validation cohort".

    Returns
    -------
    pathlib.Path
        The path of ``report.html``.
    """
    tests = cohort.tests
    sizes = [len(scores) for scores in cohort.split_positions]
    # A bump is tested on the response, which the density along a projection does not show.
    plottable_rows = [row for row, size in enumerate(sizes) if size and "valley" in tests]
    plotted_rows = sorted(sorted(plottable_rows, key=lambda row: -sizes[row])[:_MAX_PLOTTED_SPLITS])
    rows_by_figure = {f"split-{row + 1:02}": row for row in plotted_rows}
    with bypass_pyplot():
        axes = {figure_name: plot_replication(cohort, row) for figure_name, row in rows_by_figure.items()}
        if survival is not None:
            axes["survival"] = plot_survival(survival)
    subgroups = cohort.assignments.set_index("sample")["subgroup"]
    return write_page(
        folder,
        "apply.html",
        {figure_name: get_styled_figure(item) for figure_name, item in axes.items()},
        title=title or "Validation cohort",
        notes=list(dict.fromkeys([*(notes or ()), *cohort.notes])),
        is_continuous=model.response == "continuous",
        headline=_format_headline(tests["verdict"]),
        sample_count=len(cohort.assignments),
        warnings=cohort.warnings,
        missing_features=cohort.missing_features,
        untested_explanations={
            status: text
            for status, text in _UNTESTED_EXPLANATIONS.items()
            if (tests["verdict"] == status).any()
        },
        plotted_splits=[
            (figure_name, tests["split"].iloc[row], sizes[row]) for figure_name, row in rows_by_figure.items()
        ],
        has_regions=any(cohort.is_region),
        nonsignificant_count=(~tests["significant_in_training"]).sum()
        if "significant_in_training" in tests
        else 0,
        plottable_count=len(plottable_rows),
        tests=_format_tests_table(tests),
        subgroups=_format_subgroups_table(cohort),
        unassigned_count=int((subgroups < 0).sum()),
        is_harmonized=cohort.is_harmonized,
        covariate_names=model.covariate_names_,
        annotation_tables=findings.list_annotation_tables(
            subgroups.where(subgroups >= 0).astype("Int64"), annotations
        ),
        **findings.build_associations_context(confounders),
        **findings.build_survival_context(survival),
    )
