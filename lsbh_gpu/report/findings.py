"""The parts that several reports share: the subgroups' annotations, associations and survival."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lsbh_gpu import describe
from lsbh_gpu.describe.survival import SurvivalComparison
from lsbh_gpu.plotting.labels import format_p_value
from lsbh_gpu.report.formatting import format_value
from lsbh_gpu.report.tables import format_associations_table

# These two bound the page to 600 cells for each subgroup. The CSV file is complete.
_MAX_TABULATED_ANNOTATIONS = 30
_MAX_TABULATED_LEVELS = 20
# The conventional false discovery rate, as in `describe.confounders`.
_MAX_SIGNIFICANT_P_VALUE = 0.05


class AnnotationTable(NamedTuple):
    """The table of the subgroups against one annotation, with its test over all subgroups."""

    name: str
    table: pd.DataFrame
    omitted_level_count: int
    effect: float
    p_value_text: str
    is_significant: bool


def _format_annotation_table(name: str, rows: pd.DataFrame, group_noun: str) -> AnnotationTable:
    """Format the `rows` that `tabulate_annotations` gives for one column, with one row per subgroup."""
    omitted_count, first = 0, rows.iloc[0]
    if first["kind"] == "numbers":
        columns = {"count": "Samples", "median": "Median"}
        columns |= {"lower_quartile": "Lower quartile", "upper_quartile": "Upper quartile"}
        table = rows.set_index("subgroup")[list(columns)].rename(columns=columns)
    else:
        totals = rows.groupby("level", sort=False)["count"].sum()
        levels = totals.index[totals.index.isin(totals.nlargest(_MAX_TABULATED_LEVELS).index)]
        omitted_count, rows = len(totals) - len(levels), rows[rows["level"].isin(levels)]
        cells = [
            f"{count:,} ({fraction:.0%})" if count else "0"
            for count, fraction in zip(rows["count"], rows["fraction"], strict=True)
        ]
        table = rows.assign(cell=cells).pivot(index="subgroup", columns="level", values="cell")[levels]
    return AnnotationTable(
        name,
        table.rename_axis(group_noun.capitalize()).reset_index(allow_duplicates=True),
        omitted_count,
        first["effect"],
        format_p_value(first["adjusted_p_value"]),
        bool(first["adjusted_p_value"] <= _MAX_SIGNIFICANT_P_VALUE),
    )


def list_annotation_tables(
    labels: Any, annotations: Any, group_noun: str = "subgroup"
) -> list[AnnotationTable]:
    """Tabulate `labels` against the `annotations` with the smallest p-values, in that order."""
    if annotations is None:
        return []
    table = describe.tabulate_annotations(labels, annotations)
    # Two columns can have the same name.
    table = table.drop_duplicates(["column", "level", "subgroup"]).sort_values("p_value", kind="stable")
    groups = list(table.groupby("column", sort=False))[:_MAX_TABULATED_ANNOTATIONS]
    return [_format_annotation_table(str(name), rows, group_noun) for name, rows in groups]


def build_associations_context(associations: pd.DataFrame | None) -> dict[str, Any]:
    """Collect the variables of ``findings.html`` from a result of `confounders`, or None."""
    if associations is None or associations.empty:
        return {
            "associations": None,
            "association_warnings": [],
            "associated_columns": [],
            "annotation_count": 0,
        }
    significant = associations[associations["significant"]].sort_values(
        "effect", ascending=False, kind="stable"
    )
    # The top of the page has room for two warnings, so those that name a cause go first.
    has_cause = associations["split"].isin(associations.loc[associations["likely_cause"], "split"])
    subsets = [associations[mask] for mask in (has_cause, ~has_cause) if mask.any()]
    return {
        "associations": format_associations_table(associations),
        "association_warnings": [
            text for rows in subsets for text in describe.format_confounder_warnings(rows)
        ],
        "associated_columns": [
            (name, rows["effect"].iloc[0], format_p_value(rows["adjusted_p_value"].iloc[0]), len(rows))
            for name, rows in significant.groupby("column", sort=False)
        ],
        "annotation_count": associations.loc[associations["source"] == "sheet", "column"].nunique(),
    }


def _format_hazard_ratio(row: Any) -> str:
    """Format the ratio and the interval in a row of `SurvivalComparison.hazard_ratios`."""
    if row.is_reference:
        return "1 (reference)"
    if not np.isfinite(row.upper):
        return "no finite estimate"
    return f"{format_value(row.hazard_ratio)} ({format_value(row.lower)} to {format_value(row.upper)})"


def build_survival_context(survival: SurvivalComparison | None) -> dict[str, Any]:
    """Collect the variables of ``findings.html`` from a result of `compare_survival`, or None."""
    if survival is None:
        return {"survival": None}
    ratios = survival.hazard_ratios
    table = pd.DataFrame(
        {
            "Subgroup": ratios["subgroup"],
            "Samples": ratios["size"],
            "Events": ratios["events"],
            "Median time": ratios["median_time"],
            f"Hazard ratio ({100 * survival.confidence_level:g}% interval)": list(
                map(_format_hazard_ratio, ratios.itertuples())
            ),
            "p": ratios["p_value"].map(format_p_value),
        }
    )
    sentence = "No log-rank test is possible."
    if np.isfinite(survival.pvalue):
        result = "differs" if survival.pvalue <= _MAX_SIGNIFICANT_P_VALUE else "does not differ significantly"
        sentence = (
            f"Survival {result} between the subgroups (log-rank p = {format_p_value(survival.pvalue)})."
        )
    return {"survival": survival, "survival_table": table, "survival_sentence": sentence}
