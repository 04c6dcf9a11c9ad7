"""The output tables that several commands write."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lsbh_gpu import describe
from lsbh_gpu.cli.study import Study
from lsbh_gpu.describe.survival import SurvivalComparison
from lsbh_gpu.io import write_csv


class SurvivalResult(NamedTuple):
    """The comparison of all subgroups, and the table of log-rank tests: overall, and within each class."""

    comparison: SurvivalComparison
    tests: pd.DataFrame


def compare_outcomes(study: Study, labels: Any, subgroups: pd.DataFrame) -> SurvivalResult | None:
    """Compare the survival of the subgroups, or return None if `study` has no survival columns.

    Parameters
    ----------
    study : Study
    labels : array-like of int of shape (n_samples,)
        Each sample's subgroup; -1 if it is unassigned.
    subgroups : DataFrame
        The ``subgroup`` and ``class`` of the model's subgroups.
    """
    if study.survival is None:
        return None
    (time, event), labels = study.survival, np.asarray(labels)
    is_usable = (labels >= 0) & ~np.isnan(time) & ~np.isnan(event)
    if not is_usable.any():
        return None

    def compare_samples(mask: Any) -> SurvivalComparison:
        """Compare the subgroups of the samples in `mask`."""
        subjects = None if study.subjects is None else study.subjects[mask]
        return describe.compare_survival(labels[mask], time[mask], event[mask], subjects=subjects)

    comparisons = [(None, compare_samples(labels >= 0))]
    # The overall test is also significant if only the known classes differ.
    if "class" in subgroups and subgroups["class"].nunique() > 1:
        for class_label, rows in subgroups.groupby("class", sort=False):
            mask = is_usable & np.isin(labels, rows["subgroup"])
            if 1 < len(np.unique(labels[mask])) < len(np.unique(labels[is_usable])):
                comparisons.append((class_label, compare_samples(mask)))
    records = [
        (
            class_label,
            *result.hazard_ratios[["size", "events"]].sum(),
            result.statistic,
            result.degrees_of_freedom,
            result.pvalue,
        )
        for class_label, result in comparisons
    ]
    columns = ["class", "size", "events", "statistic", "degrees_of_freedom", "p_value"]
    return SurvivalResult(comparisons[0][1], pd.DataFrame(records, columns=columns))


def build_survival_tables(survival: SurvivalResult | None) -> dict[str, pd.DataFrame]:
    """Return the survival tables by the stem of their file name."""
    if survival is None:
        return {}
    return {
        "survival_tests": survival.tests,
        "survival_hazard_ratios": survival.comparison.hazard_ratios,
        "survival_curves": survival.comparison.curves,
    }


def add_likely_causes(tests: pd.DataFrame, confounders: pd.DataFrame) -> pd.DataFrame:
    """Add to `tests` the column ``likely_cause``: the annotation that each ``split`` matches, if any."""
    causes = confounders[confounders["likely_cause"].astype(bool)]
    return tests.assign(
        likely_cause=tests["split"].map(dict(zip(causes["split"], causes["column"], strict=True)))
    )


def write_tables(output_directory: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write each of `tables` as the CSV file that its key names."""
    for name, table in tables.items():
        write_csv(output_directory / f"{name}.csv", table)
