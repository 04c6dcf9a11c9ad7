"""The analysis that `lsbh run` and `lsbh demo` share: fit, describe, write and print."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu import describe
from lsbh_gpu.cli import summary, tables
from lsbh_gpu.cli.study import Study
from lsbh_gpu.describe.training_data import restore_training_data
from lsbh_gpu.estimators import model_file
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.io import Dataset, OutputDirectory

_TABLE_NAMES = (
    "assignments",
    *model_file.TABLES,
    "short_rules",
    "confounders",
    "markers",
    "scores",
    "subgroup_annotations",
)
OUTPUT_FILES = (*(f"{name}.csv" for name in _TABLE_NAMES), "rules.txt", "model.json", "report.html")
# A judgment: more than the gene lists that enrichment tools take, and 30 subgroups still fit a spreadsheet.
MAX_MARKERS = 1000


def _build_assignments_table(model: LSBH, data: Dataset) -> pd.DataFrame:
    """Build the table of assignments.csv, with one row per sample."""
    is_continuous = model.response == "continuous"
    table = pd.DataFrame(
        {
            "sample": data.sample_ids,
            "class": None if is_continuous else data.labels,
            "subgroup": model.labels_,
            "outlier": model.outliers_,
            "stability": getattr(model, "stability_", np.nan),
        }
    )
    if "significant" in model.subgroups_:
        table["split_significant"] = model.subgroups_["significant"].to_numpy()[model.labels_]
    return table.assign(response=data.parse_response()) if is_continuous else table


def _find_markers(model: LSBH, study: Study, X: Any) -> pd.DataFrame:
    """Find the markers among the features of `X`, or among the genes if `X` is a representation."""
    if (variables := study.data.variables) is None:
        return describe.find_markers(
            X, model, max_features=MAX_MARKERS, include_low=True, symbols=study.get_symbols()
        )
    return describe.find_markers(
        variables.values,
        model.labels_,
        max_features=MAX_MARKERS,
        include_low=True,
        symbols=variables.symbols,
        subjects=study.subjects,
        covariates=None
        if study.covariates is None
        else {name: column.array for name, column in study.covariates.items()},
        feature_names=variables.feature_names,
        backend=model.backend,
    )


def _write_results(
    output_directory: Path,
    model: LSBH,
    study: Study,
    X: Any,
    descriptions: dict[str, pd.DataFrame],
    survival: tables.SurvivalResult | None,
    title: str,
) -> None:
    """Write the tables, rules, model and report to `output_directory`."""
    # Matplotlib is slow to import, and a demo without --out does not need it.
    from lsbh_gpu.report import write_run_report

    data, symbols = study.data, study.get_symbols()
    model_tables = {name: getattr(model, f"{name}_") for name in model_file.TABLES}
    if model.modes_.empty:
        del model_tables["modes"]
    tables.write_tables(
        output_directory,
        {
            "assignments": _build_assignments_table(model, data),
            **model_tables,
            "features": describe.add_symbols(model.features_, symbols),
            **descriptions,
            "scores": describe.compute_sample_scores(model, X),
            "subgroup_annotations": describe.tabulate_annotations(model, data.annotations),
            **tables.build_survival_tables(survival),
        },
    )
    (output_directory / "rules.txt").write_text(f"{model.rules_.text()}\n", encoding="utf-8")
    model.save(output_directory / "model.json")
    write_run_report(
        output_directory,
        model,
        X,
        sample_ids=data.sample_ids,
        notes=data.notes,
        title=title,
        annotations=data.annotations,
        survival=survival.comparison if survival else None,
        symbols=symbols,
        excluded_features=study.list_excluded_features(),
        **descriptions,
    )


def run_analysis(
    model: LSBH,
    study: Study,
    output_directory: OutputDirectory | None,
    *,
    title: str,
    n_subsamples: int | None = None,
) -> None:
    """Fit `model`, write the results and print a summary.

    Parameters
    ----------
    model : LSBH
        The unfitted estimator.
    study : Study
        The input.
    output_directory : OutputDirectory or None
        With None, no file is written and stability is not assessed.
    title : str
        The title of the report.
    n_subsamples : int, optional
        The number of refits for the stability scores. 0 skips them, and None uses the estimator's default.
    """
    data = study.data
    summary.print_dataset_summary(data)
    model.fit(
        data.values,
        data.parse_response() if model.response == "continuous" else data.labels,
        subjects=study.subjects,
        covariates=study.covariates,
        feature_mask=study.feature_mask,
        sample_ids=data.sample_ids,
        feature_names=data.feature_names,
    )
    if output_directory and n_subsamples != 0 and (model.method, model.response) == ("calibrated", "classes"):
        model.assess_stability(data.values, **({"n_subsamples": n_subsamples} if n_subsamples else {}))
    X = restore_training_data(model, data.values)
    descriptions = {
        "short_rules": describe.short_rules(model, X),
        "confounders": describe.confounders(model, X, data.annotations),
        "markers": _find_markers(model, study, X),
    }
    survival = tables.compare_outcomes(study, model.labels_, model.subgroups_)
    if output_directory:
        with output_directory.stage_files() as staging_directory:
            _write_results(staging_directory, model, study, X, descriptions, survival, title)
    print(summary.format_run_summary(model, data.sample_ids, survival=survival, **descriptions))
    if output_directory:
        print(summary.format_output_location(output_directory.path))
