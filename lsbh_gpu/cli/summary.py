"""The console summaries of the commands. Long lists are truncated, since the output files are complete."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from lsbh_gpu.cli.tables import SurvivalResult
from lsbh_gpu.describe import format_confounder_warnings
from lsbh_gpu.describe.marker_selection import list_marker_names
from lsbh_gpu.estimators.cohort import ReplicationResult
from lsbh_gpu.estimators.cuts import describe_mixed_splits
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.io import Dataset
from lsbh_gpu.model.replication import ReplicationStatus
from lsbh_gpu.model.results import NodeStatus
from lsbh_gpu.model.rule_text import format_score
from lsbh_gpu.model.rules import SplitRule

# A section fits on about one terminal screen.
MAX_SECTION_LINES = 60
# A linear score with this many terms fits on about one terminal line.
MAX_SCORE_TERMS = 3
# This many gene ids fit on about one terminal line.
MAX_LISTED_MARKERS = 5
_CALIBRATION_WARNING = (
    "These p-values are not calibrated: the published test also splits classes that have no subgroups. "
    "For a test that holds its level, use the default method."
)
_COLUMN_LABELS = {
    "p_value": "p",
    "adjusted_p_value": "adjusted p",
    "n_in_box": "in box",
    "n_tested": "tested",
    "mean_response": "mean response",
    "mean_in_box": "mean in box",
    "mean_outside": "mean outside",
    "significant_in_training": "significant in training",
    "median_time": "median time",
    "hazard_ratio": "hazard ratio",
    "first_clusters": "one side",
    "second_clusters": "other side",
}


def _format_section(title: str, lines: Iterable[str]) -> str:
    """Format indented `lines` under `title`, or return an empty string if there are none."""
    visible_lines = list(lines)
    if len(visible_lines) > MAX_SECTION_LINES:
        visible_lines[MAX_SECTION_LINES:] = [f"... and {len(visible_lines) - MAX_SECTION_LINES:,} more lines"]
    return (
        "\n".join([f"\n{title}:", *(f"  {line}".rstrip() for line in visible_lines), ""])
        if visible_lines
        else ""
    )


def _format_value(value: Any) -> str:
    """Format a table cell, with three significant digits for a float and a dash for a missing value."""
    if pd.isna(value):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _format_table(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Format as lines of text those `columns` that exist in `table` and are not empty."""
    table = table.filter(items=columns).dropna(axis=1, how="all").rename(columns=_COLUMN_LABELS)
    return table.astype(object).map(_format_value).to_string(index=False).splitlines() if len(table) else []


def print_dataset_summary(data: Dataset) -> None:
    """Print the dataset's size and notes, so that a user can interrupt a misread analysis early."""
    sample_count, feature_count = data.values.shape
    sizes = f"{format_count(sample_count, 'sample')}, {format_count(feature_count, 'feature')}.\n"
    print(sizes + _format_section("Reading", data.notes), end="", flush=True)


def format_output_location(output_directory: Path) -> str:
    """Format the line that gives the location of the results."""
    return f"\nResults are in {output_directory}. Open {output_directory / 'report.html'} in a browser."


def _describe_rule(model: LSBH, rule: SplitRule) -> str:
    """Describe a candidate `rule` of `model` by its first score, or as a union of boxes."""
    axes = rule.list_bounded_axes()
    if len(rule.boxes) > 1:
        return f"a union of {len(rule.boxes)} boxes in {format_count(len(axes), 'score')}"
    score = format_score(rule.projection, axes[0] if axes else 0, model.rules_.feature_names, MAX_SCORE_TERMS)
    return f"a split along {score}"


def _iterate_status_lines(model: LSBH) -> Iterator[str]:
    """Yield the test result of each class or region, and the best candidate split of an unsplit one."""
    # `verdicts_` has one row for the first node of each region, in the order of the regions.
    root_nodes = {node.region: node for node in reversed(model.parts_)}
    for region, row in zip(sorted(root_nodes), model.verdicts_.itertuples(), strict=True):
        node = root_nodes[region]
        status = f"{row.n_subgroups} subgroups" if row.verdict == NodeStatus.SUBGROUPS else row.verdict
        mixed_splits = describe_mixed_splits(model.rules_.roots[region])
        line = f"{row.part} ({format_count(row.size, 'sample')}): {mixed_splits or status}"
        if math.isnan(row.p_value) or row.verdict == NodeStatus.CONTINUUM:
            yield line
            continue
        adjusted_text = "" if math.isnan(row.adjusted_p_value) else f", adjusted {row.adjusted_p_value:.3g}"
        p_value = f"p = {row.p_value:.3g}{adjusted_text}{'' if row.calibrated else ', not calibrated'}"
        if node.rule is None or node.is_significant or node.has_children:
            yield f"{line} ({'first split: ' * bool(mixed_splits)}{p_value})"
        else:
            yield line
            yield f"  best candidate, NOT significant ({p_value}): {_describe_rule(model, node.rule)}"


def _iterate_marker_lines(model: LSBH, markers: pd.DataFrame) -> Iterator[str]:
    """Yield the strongest high and low markers of each subgroup, by symbol if possible."""
    symbols = dict(zip(markers["feature"], markers.get("symbol", markers["feature"]), strict=True))
    names = list_marker_names(model, markers, MAX_LISTED_MARKERS)
    for subgroup in range(model.rules_.n_subgroups):
        text = "; ".join(
            f"{direction} {', '.join(symbols[feature] or feature for feature in features)}"
            for direction, features in names.get(subgroup, {}).items()
        )
        yield f"subgroup {subgroup}: {text or 'no single feature differs clearly'}"


def _format_survival_section(survival: SurvivalResult | None) -> str:
    """Format the log-rank tests and the hazard ratios, or return an empty string without them."""
    if survival is None:
        return ""
    comparison = survival.comparison
    lines = [
        f"log-rank test {'of all subgroups' if pd.isna(label) else f'within {label}'}: p = {p_value:.3g}"
        for label, p_value in zip(survival.tests["class"], survival.tests["p_value"], strict=True)
        if not math.isnan(p_value)
    ]
    columns = "subgroup", "size", "events", "median_time", "hazard_ratio", "lower", "upper"
    return _format_section(
        "Survival", [*lines, *_format_table(comparison.hazard_ratios, columns), *comparison.notes]
    )


def format_run_summary(
    model: LSBH,
    sample_ids: Sequence[str],
    *,
    short_rules: pd.DataFrame,
    confounders: pd.DataFrame,
    markers: pd.DataFrame | None = None,
    survival: SurvivalResult | None = None,
) -> str:
    """Format the summary of a fitted model, with the tables that `lsbh_gpu.describe` computes for it."""
    notes, warning_messages = list(model.notes_), format_confounder_warnings(confounders)
    if outliers := [name for name, is_outlier in zip(sample_ids, model.outliers_, strict=True) if is_outlier]:
        notes.append(f"Flagged as outliers: {format_name_list(outliers)}.")
    if not model.tests_["calibrated"].all():
        warning_messages.insert(0, _CALIBRATION_WARNING)
    sections = [_format_section("Notes", notes), _format_section("Verdicts", _iterate_status_lines(model))]
    if model.rules_.nodes:
        columns = "subgroup", "class", "size", "mean_response", "split", "p_value", "adjusted_p_value"
        subgroup_lines = _format_table(model.subgroups_, [*columns, "significant"])
        title_suffix = "" if model.tests_["calibrated"].all() else " (p-values not calibrated)"
        rules = model.rules_.text(max_terms=MAX_SCORE_TERMS).splitlines()
        if model.rules_.classes is not None and len(model.rules_.roots) > 1:
            # The tree after the last blank line only serves new samples that have no label.
            rules = rules[: len(rules) - 1 - rules[::-1].index("")]
        short_rule_lines = (
            f"subgroup {row.subgroup}: {row.rule} (agreement {_format_value(row.agreement)}"
            f"{'' if getattr(row, 'split_significant', True) else '; split not significant'})"
            for row in short_rules.itertuples()
        )
        sections += [
            _format_section(f"Subgroups{title_suffix}", subgroup_lines),
            _format_section("Rules, abbreviated", rules),
            _format_section("Short rules that approximate them", short_rule_lines),
            "" if markers is None else _format_section("Markers", _iterate_marker_lines(model, markers)),
        ]
    return "".join(
        [*sections, _format_survival_section(survival), _format_section("Caution", warning_messages)]
    ).rstrip()


def format_apply_summary(
    result: ReplicationResult, tests: pd.DataFrame, confounders: pd.DataFrame, survival: SurvivalResult | None
) -> str:
    """Format the summary of a validation cohort. `tests` is `result.tests` with the likely causes."""
    sizes = Counter(result.assignments["subgroup"])
    lines = (
        f"{f'subgroup {subgroup}' if subgroup >= 0 else 'unassigned'}: {format_count(size, 'sample')}"
        for subgroup, size in sorted(sizes.items())
    )
    verdicts = [
        f"{verdict}; likely cause: {cause}"
        if verdict == ReplicationStatus.REPLICATED and pd.notna(cause)
        else verdict
        for verdict, cause in zip(tests["verdict"], tests["likely_cause"], strict=True)
    ]
    columns = "split", "size", "n_in_box", "n_tested", "mean_in_box", "mean_outside", "p_value"
    test_lines = _format_table(
        tests.assign(verdict=verdicts), [*columns, "adjusted_p_value", "verdict", "significant_in_training"]
    )
    sections = [
        _format_section("Notes", result.notes),
        _format_section("Subgroups", lines),
        _format_section("Replication", test_lines or ["The model has no split to test."]),
        _format_survival_section(survival),
        _format_section("Caution", [*result.warnings, *format_confounder_warnings(confounders)]),
    ]
    return "".join(sections).rstrip()


def format_validation_summary(
    groups: pd.DataFrame, tests: pd.DataFrame, notes: Sequence[str], confounders: pd.DataFrame
) -> str:
    """Format the summary of validated clusters, from tables whose lists of clusters are text."""
    tests = tests.assign(
        first_clusters=tests["first_clusters"].mask(lambda names: names == "", tests["clusters"])
    )
    columns = "first_clusters", "second_clusters", "size", "p_value", "adjusted_p_value", "verdict"
    sections = [
        _format_section("Notes", notes),
        _format_section("Groups", _format_table(groups, list(groups))),
        _format_section("Tests", _format_table(tests, columns)),
        _format_section("Caution", format_confounder_warnings(confounders)),
    ]
    return "".join(sections).rstrip()
