"""The report on validated clusters."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from lsbh_gpu.estimators.cluster_validation import ClusterValidationResult
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.model.results import NodeStatus
from lsbh_gpu.plotting.labels import format_p_value
from lsbh_gpu.report.findings import build_associations_context
from lsbh_gpu.report.page import write_page

_CLUSTER_COLUMNS = ("clusters", "first_clusters", "second_clusters")


def join_cluster_names(tests: pd.DataFrame) -> pd.DataFrame:
    """Return `ClusterValidationResult.tests` with each tuple of clusters as text."""
    return tests.assign(
        **{name: ["; ".join(map(str, labels)) for labels in tests[name]] for name in _CLUSTER_COLUMNS}
    )


def build_groups_table(result: ClusterValidationResult) -> pd.DataFrame:
    """Build the table with one row per merged group: its size, and its clusters as text."""
    groups = result.clusters.groupby("group")
    names = groups["cluster"].agg(lambda labels: "; ".join(map(str, labels)))
    return pd.DataFrame({"size": groups["size"].sum(), "clusters": names}).reset_index()


def format_validation_headline(result: ClusterValidationResult) -> str:
    """Summarize the result in one or two sentences."""
    cluster_count, group_count = len(result.clusters), result.clusters["group"].nunique()
    if cluster_count == 1:
        return "There is only one cluster, so there is nothing to test."
    if group_count == cluster_count:
        return f"All {cluster_count:,} clusters are significantly separate."
    headline = f"The {cluster_count:,} clusters merge into {group_count:,} significantly separate groups."
    if group_count == 1:
        headline = f"No significant separation was found among the {cluster_count:,} clusters."
    if count := (result.tests["verdict"] == NodeStatus.TOO_SMALL).sum():
        headline += f" {format_count(count, 'set of clusters is', 'sets of clusters are')} too small to test."
    return headline


def write_validation_report(
    output_directory: str | PathLike[str],
    result: ClusterValidationResult,
    *,
    significance: float,
    notes: Sequence[str],
    title: str,
    confounders: pd.DataFrame | None = None,
) -> Path:
    """Write ``report.html`` for a `result` at the level `significance`, with `notes` before its own."""
    tests = join_cluster_names(result.tests)
    return write_page(
        output_directory,
        "clusters.html",
        {},
        title=title,
        notes=[*notes, *result.notes],
        headline=format_validation_headline(result),
        significance=significance,
        annotation_tables=[],
        **build_associations_context(confounders),
        groups=build_groups_table(result).rename(columns={"size": "samples"}).rename(columns=str.capitalize),
        tests=pd.DataFrame(
            {
                "Clusters": tests["first_clusters"].where(tests["first_clusters"] != "", tests["clusters"]),
                "Against": tests["second_clusters"],
                "Samples": tests["size"],
                "Verdict": tests["verdict"],
                "p": tests["p_value"].map(format_p_value),
                "Adjusted p": tests["adjusted_p_value"].map(format_p_value),
                "Significant": tests["significant"],
            }
        ),
    )
