"""Selection of the few markers of each subgroup, high or low, that a figure or a summary shows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import SplitRule, list_subgroup_ids

# In very small subgroups chance can give any AUROC, so one this far from 0.5 is always shown.
_MAX_CHANCE_DEVIATION = 0.4
# A judgment, in units of AUROC: a high marker precedes a low one of similar strength, which is often
# another subgroup's high marker.
_LOW_MARKER_PENALTY = 0.05


def compute_marker_strengths(markers: pd.DataFrame) -> pd.Series:
    """Compute the ranking key of each row of `markers`: the deviation of its AUROC from 0.5, less if low."""
    return (markers["auroc"] - 0.5).abs() - _LOW_MARKER_PENALTY * (markers["auroc"] < 0.5)


def drop_chance_markers(
    markers: pd.DataFrame, codes: HostArray, names: Sequence[str], feature_count: int, rules: RuleSet | None
) -> pd.DataFrame:
    """Drop the rows of `markers` whose AUROC the most extreme of `feature_count` noise features would reach.

    `codes` (n,) are the samples' indices into the subgroup `names`, and `rules` define the siblings. This is
    no test, since the subgroups were chosen on the same data.
    """
    sizes = np.bincount(codes, minlength=len(names))[: len(names)]
    parent_sizes = np.full(len(sizes), sizes.sum())
    for rule in rules.nodes if rules else ():
        leaves = [child for child in rule.children if not isinstance(child, SplitRule)]
        parent_sizes[leaves] = sizes[list_subgroup_ids(rule)].sum()
    indices = pd.Index(names).get_indexer(markers["subgroup"].map(str))
    totals = np.where(markers["comparison"] == "sibling", parent_sizes[indices], sizes.sum())
    variances = (totals + 1) / np.maximum(12 * sizes[indices] * (totals - sizes[indices]), 1)
    # The markers of a model that was fitted to a representation outnumber its features.
    limits = np.sqrt(2 * np.log(2 * max(feature_count, markers["feature"].nunique())) * variances)
    return markers[(markers["auroc"] - 0.5).abs() > np.minimum(limits, _MAX_CHANCE_DEVIATION)]


def select_top_markers(markers: pd.DataFrame, count: int, *, unique: bool = True) -> pd.DataFrame:
    """Select up to `count` rows of a result of `find_markers` for each subgroup, and add a column ``is_low``.

    Features rank by their weaker comparison, against the rest or against the sibling, since the markers of a
    whole class do not tell its subgroups apart. With `unique`, no feature is selected for two subgroups.
    """
    markers = markers[(markers["auroc"] - 0.5).abs() > 0].assign(is_low=lambda rows: rows["auroc"] < 0.5)
    keys = [markers["subgroup"], markers["feature"], markers["is_low"]]
    strengths = compute_marker_strengths(markers).groupby(keys, observed=True)
    comparison_counts = markers["comparison"].groupby(keys[0], observed=True).transform("nunique")
    # A truncated table may list a feature for one comparison only. Those follow, the sibling's first.
    sort_keys = {
        "is_complete": strengths.transform("size") == comparison_counts,
        "is_sibling": markers["comparison"] == "sibling",
        "min_strength": strengths.transform("min"),
        "absolute_fold_change": markers["log_fold_change"].abs(),
    }
    ranked = markers.assign(**sort_keys).sort_values(list(sort_keys), ascending=False, kind="stable")
    rows, selected_keys, counts = [], set(), Counter[object]()
    for row, (subgroup, feature) in enumerate(zip(ranked["subgroup"], ranked["feature"], strict=True)):
        if counts[subgroup] < count and (key := (None if unique else subgroup, feature)) not in selected_keys:
            rows.append(row)
            selected_keys.add(key)
            counts[subgroup] += 1
    return ranked.iloc[rows].sort_values(["subgroup", "is_low"], kind="stable")[markers.columns]


def list_marker_names(model: LSBH, markers: pd.DataFrame, count: int) -> dict[int, dict[str, list[str]]]:
    """Map each subgroup of `model` with markers to the names of up to `count`, by "high" and "low"."""
    rules, names = model.rules_, dict[int, dict[str, list[str]]]()
    subgroup_names = list(map(str, range(rules.n_subgroups)))
    distinct = drop_chance_markers(markers, model.labels_, subgroup_names, len(rules.feature_names), rules)
    for row in select_top_markers(distinct, count, unique=False).itertuples():
        directions = names.setdefault(int(row.subgroup), {})
        directions.setdefault("low" if row.is_low else "high", []).append(row.feature)
    return names
