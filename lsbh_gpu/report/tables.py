"""The tables of the run report, with column names for display."""

import re

import numpy as np
import pandas as pd

from lsbh_gpu.describe.marker_selection import compute_marker_strengths
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.model.results import ModeTestResult
from lsbh_gpu.plotting.labels import (
    Symbols,
    format_feature_name,
    format_node_name,
    format_p_value,
    get_symbol,
)
from lsbh_gpu.report.formatting import is_at_resolution_limit

# These two limit the page to 10,000 sample ids. The CSV files list all of them.
_MAX_LISTED_SAMPLES = 100
_MAX_LISTED_SUBGROUPS = 100
# The markers of each subgroup and comparison, and of all together. The CSV file lists more.
_MAX_LISTED_MARKERS = 10
_MAX_MARKER_ROWS = 200


def _order_subgroups(model: LSBH) -> pd.Index:
    """Return the subgroup ids, first those that come from a split, since a long table is truncated."""
    return model.subgroups_["split"].isna().sort_values(kind="stable").index


def _mark_significance(table: pd.DataFrame, source: pd.DataFrame) -> pd.DataFrame:
    """Add to `table` the column "split_significant" of `source`, if it has one."""
    if "split_significant" not in source:
        return table
    return table.assign(**{"Split significant": source["split_significant"]})


def format_subgroups_table(model: LSBH) -> pd.DataFrame:
    """Format each subgroup's size, its split, and the p-value that determined the split's verdict."""
    subgroups = model.subgroups_
    table = pd.DataFrame({"Subgroup": subgroups["subgroup"]})
    if subgroups["class"].notna().any():
        class_column = "Class" if model.rules_.classes else "Majority class"
        table[class_column] = subgroups["class"].map(str, na_action="ignore")
    table["Samples"] = subgroups["size"]
    if "mean_response" in subgroups:
        table["Mean response"] = subgroups["mean_response"]
    table["From the split of"] = subgroups["split"]
    if model.tests_["calibrated"].all():
        table["Adjusted p"] = subgroups["adjusted_p_value"].map(format_p_value)
    else:
        table["p (not calibrated)"] = subgroups["p_value"].map(format_p_value)
    if "significant" in subgroups:
        table["Split significant"] = subgroups["significant"].astype(object).where(subgroups["split"].notna())
    if hasattr(model, "stability_"):
        means = pd.Series(np.asarray(model.stability_, float)).groupby(model.labels_).mean()
        table["Mean stability"] = subgroups["subgroup"].map(means)
    return table.loc[_order_subgroups(model)]


def list_subgroup_members(model: LSBH, sample_ids: pd.Index) -> list[tuple[int, pd.Index, int]]:
    """List the id, the first `sample_ids` and the number of omitted samples of the first subgroups."""
    members = []
    for subgroup in _order_subgroups(model)[:_MAX_LISTED_SUBGROUPS]:
        rows = np.flatnonzero(model.labels_ == subgroup)
        members.append((subgroup, sample_ids[rows[:_MAX_LISTED_SAMPLES]], len(rows[_MAX_LISTED_SAMPLES:])))
    return members


def _parse_rule_features(rule: str) -> list[str]:
    """List the distinct feature names in the text of a short rule."""
    return list(
        dict.fromkeys(quoted or plain for quoted, plain in re.findall(r'(?:"(.+?)"|(\S+)) [<>]= ', rule))
    )


def format_short_rules_table(rules: pd.DataFrame, symbols: Symbols, *, include_region: bool) -> pd.DataFrame:
    """Format a result of `short_rules` in percent, optionally with each subgroup's class or region."""
    table = rules[["subgroup", *["within"] * include_region, "rule"]].rename(columns=str.capitalize)
    if symbols is not None:
        table["Symbols"] = [
            ", ".join(filter(None, (get_symbol(name, symbols) for name in _parse_rule_features(rule))))
            for rule in rules["rule"]
        ]
    for metric in "agreement", "sensitivity", "specificity", "precision":
        table[f"{metric.capitalize()} %"] = (100 * rules[metric].astype(float)).round().astype("Int64")
    return _mark_significance(table, rules)


def format_associations_table(associations: pd.DataFrame) -> pd.DataFrame:
    """Format a result of `confounders`, with the significant rows first and then by descending effect."""
    associations = associations.sort_values(["significant", "effect"], ascending=False, kind="stable")
    table = pd.DataFrame(
        {
            "Split": associations["split"],
            "Column": associations["column"],
            "Significant": associations["significant"],
            "Effect": associations["effect"].astype(float).round(2),
            "Adjusted p": associations["adjusted_p_value"].map(format_p_value),
            "Flagged": associations["flagged"],
            "Likely cause": associations["likely_cause"],
            "Detail": associations["detail"],
        }
    )
    return _mark_significance(table, associations)


def format_markers_table(markers: pd.DataFrame, symbols: Symbols) -> pd.DataFrame:
    """Format the strongest rows of each subgroup and comparison in a result of `find_markers`."""
    count = int(np.clip(_MAX_MARKER_ROWS // markers["subgroup"].nunique() // 2, 1, _MAX_LISTED_MARKERS))
    order, keys = (
        np.argsort(-compute_marker_strengths(markers).to_numpy(), kind="stable"),
        ["subgroup", "comparison"],
    )
    markers = markers.iloc[order].groupby(keys, observed=True).head(count).sort_values(keys, kind="stable")
    # The only sibling of each of two subgroups is the rest.
    if markers["subgroup"].nunique() == 2:
        markers = markers[markers["comparison"] == "rest"]
    table = pd.DataFrame(
        {
            "Subgroup": markers["subgroup"],
            "Against": markers["reference"],
            "Feature": [format_feature_name(name, symbols) for name in markers["feature"]],
            "AUROC": markers["auroc"].round(2),
            "Log₂ fold change": markers["log_fold_change"].round(2),
        }
    )
    fractions = markers[["fraction_detected", "fraction_detected_reference"]]
    if (fractions < 1).any(axis=None):
        table[["Detected %", "In the others %"]] = (100 * fractions).round().astype("Int64")
    return table


def format_tests_table(model: LSBH) -> pd.DataFrame:
    """Format the test of each node. An asterisk marks a p-value at its resolution limit."""
    tests, is_calibrated = model.tests_, model.tests_["calibrated"].all()
    p_values = [format_p_value(node.p_value) + "*" * is_at_resolution_limit(node) for node in model.parts_]
    return pd.DataFrame(
        {
            "Part": [format_node_name(model, node) for node in model.parts_],
            "Samples": tests["size"],
            "Verdict": tests["verdict"],
            "Split": tests.get("has_children"),
            "Significant": tests.get("significant"),
            "Statistic": tests["statistic"],
            "p" if is_calibrated else "p (not calibrated)": p_values,
            "Adjusted p": tests["adjusted_p_value"].map(format_p_value) if is_calibrated else None,
            "Null samples": tests["n_null_samples"].astype("Int64").replace(0, pd.NA),
            "α": tests["peel_fraction"],
            "β": tests["min_support"],
        }
    ).dropna(axis=1, how="all")


def format_modes_table(result: ModeTestResult) -> pd.DataFrame:
    """Format the published test, with a column for each number of modes that occurs in the (α, β) grid."""
    columns = {
        str(index + 1): [f"{result.grid_fractions[index]:.1%}", format_p_value(result.p_values[index])]
        for index in np.flatnonzero(result.grid_fractions)
    }
    return pd.DataFrame({"Modes": ["Fraction of the (α, β) grid", "p (not calibrated)"], **columns})
