"""Associations of each split with the sample metadata and with the technical covariates."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray
from lsbh_gpu.describe.annotations import encode_annotations
from lsbh_gpu.describe.association import Covariate, adjust_p_values, compute_association
from lsbh_gpu.describe.labels import SubgroupLabels, encode_labels
from lsbh_gpu.describe.nodes import assign_branch_groups, get_cohort_rules, get_split_nodes
from lsbh_gpu.describe.technical_covariates import (
    DEPTH,
    OVERALL_LEVEL,
    compute_levels_and_depths,
    is_global_shift,
)
from lsbh_gpu.describe.training_data import restore_training_data, select_first_replicates
from lsbh_gpu.estimators.cohort import ReplicationResult
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.validation.arrays import create_row_numbers
from lsbh_gpu.estimators.validation.sample_arguments import encode_subjects
from lsbh_gpu.model.rules import list_subgroup_ids

# A rank-biserial correlation of 0.6 is an AUC of 0.8: the column nearly reproduces the split.
_MIN_FLAGGED_EFFECT = 0.6
# Cohen's medium effect. In a large cohort, far weaker associations are significant but explain no split.
_MIN_CAUSE_EFFECT = 0.3
# The conventional false discovery rate.
_MAX_P_VALUE = 0.05
# Keeps a warning short. The table lists every covariate.
_MAX_WARNING_COVARIATES = 3

_COLUMNS = ["split", "column", "source", "kind", "detail", "effect", "p_value", "adjusted_p_value"]
_CLUSTERS = "clusters"
_ADJUSTED_DETAIL = "; adjusted for in the fit"


def _test_split(
    name: str,
    columns: Sequence[tuple[str, str, Covariate]],
    rows: HostArray,
    branches: HostArray,
    branch_names: list[str],
) -> list[tuple[Any, ...]]:
    """Test the `branches` (n,) of `rows` (n,) against each column. Returns rows of `_COLUMNS`."""
    results = [compute_association(covariate, rows, branches, branch_names) for *_, covariate in columns]
    adjusted_p_values = adjust_p_values([result.p_value for result in results])
    return [
        (name, column, source, *result, adjusted_p_value)
        for (column, source, _), result, adjusted_p_value in zip(
            columns, results, adjusted_p_values, strict=True
        )
    ]


def _build_table(
    split_records: Sequence[list[tuple[Any, ...]]],
    adjusted_columns: Sequence[str] = (),
    is_artifact: Callable[[int, str], bool] | None = None,
) -> pd.DataFrame:
    """Build the table of `confounders` from the results of `_test_split`.

    The `adjusted_columns` were removed before the search, so they cannot have caused a split. A technical
    covariate is significant only if ``is_artifact(split_index, column)``.
    """
    table = pd.DataFrame(chain.from_iterable(split_records), columns=_COLUMNS)
    table = table.astype(dict.fromkeys(("effect", "p_value", "adjusted_p_value"), float))
    split_indices = np.repeat(np.arange(len(split_records)), list(map(len, split_records)) or 0)
    table["flagged"] = (table["effect"] >= _MIN_FLAGGED_EFFECT) & (table["adjusted_p_value"] <= _MAX_P_VALUE)
    table["overall_adjusted_p_value"] = adjust_p_values(table["p_value"])
    table["significant"] = table["flagged"] | (table["overall_adjusted_p_value"] <= _MAX_P_VALUE)
    for row in table.index[table["significant"] & (table["source"] == "data")]:
        if is_artifact and not is_artifact(split_indices[row], table.loc[row, "column"]):
            table.loc[row, ["flagged", "significant"]] = False
            table.loc[row, "detail"] += "; but only some features differ"
    is_removed = table["column"].isin(adjusted_columns) & (table["source"] == "sheet")
    table.loc[is_removed, "detail"] += _ADJUSTED_DETAIL
    is_candidate = table["significant"] & (table["effect"] >= _MIN_CAUSE_EFFECT) & ~is_removed
    best_rows = table["effect"][is_candidate].groupby(split_indices[is_candidate]).idxmax()
    return table.assign(likely_cause=table.index.isin(best_rows))


def confounders(model: LSBH, X: Any, annotations: pd.DataFrame | None = None) -> pd.DataFrame:
    """Test each split for association with each annotation, and with the samples' overall level and depth.

    A flagged column may be an artifact, such as a batch, or the biology that the split has found. Only the
    first replicate of each subject is used.

    Parameters
    ----------
    model : LSBH
        A fitted model, not a loaded one.
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        The data passed to `fit`.
    annotations : DataFrame of shape (n_samples, n_columns), default=None
        Categorical or numeric covariates. They are aligned to `X` by index, or by a column that holds the
        sample ids; by position only if one of the two has no ids.

    Returns
    -------
    DataFrame
        One row for each split and covariate, with these columns:

        - ``split``, ``column``: the names of the split and of the covariate.
        - ``source``: "sheet" for a column of `annotations`, "data" for the overall level and the depth.
        - ``kind``: "categories" or "numbers".
        - ``detail``: a summary of each branch, or the reason that the column was not tested.
        - ``effect``: from 0 to 1. Cramér's V for categories, the rank-biserial correlation for numbers.
        - ``p_value``: under the null hypothesis that the column is independent of the split's branches.
        - ``adjusted_p_value``: adjusted over the split's columns by the Benjamini-Hochberg procedure.
        - ``flagged``: whether the effect is at least 0.6 and the adjusted p-value at most 0.05. The overall
          level and the depth are flagged only if the difference extends across the features.
        - ``overall_adjusted_p_value``: adjusted over all splits and columns, by the same procedure.
        - ``significant``: whether the column is flagged, or that p-value is at most 0.05, with any effect.
        - ``likely_cause``: marks each split's significant column of the largest effect, if that is at least
          0.3. A column that the fit adjusted for is never marked.
        - ``split_significant``, for a model with `n_subgroups`: whether the split itself is significant.

    Raises
    ------
    ValueError
        If `model` was loaded or fitted to other data, or `annotations` cannot be aligned to `X`.
    """
    data = restore_training_data(model, X)
    transform, split_nodes = model.rules_.transform, get_split_nodes(model)
    columns = [
        (name, "sheet", values) for name, values in encode_annotations(annotations, data.samples, data.rows)
    ]
    if split_nodes:
        levels, depths = compute_levels_and_depths(transform, data.matrix)
        columns = [(OVERALL_LEVEL, "data", Covariate(levels)), (DEPTH, "data", Covariate(depths)), *columns]
    split_samples, split_records = [], []
    for node in split_nodes:
        assert node.rule is not None
        rows = select_first_replicates(model, node.rows)
        branches, branch_names = assign_branch_groups(node.rule, model.labels_[rows])
        split_samples.append((rows, branches))
        split_records.append(_test_split(node.name, columns, rows, branches, branch_names))
    table = _build_table(
        split_records,
        model.covariate_names_,
        lambda index, name: is_global_shift(name, transform, data.matrix, *split_samples[index]),
    )
    if "significant" in model.subgroups_:
        is_significant = np.array([node.is_significant for node in split_nodes], bool)
        table["split_significant"] = is_significant.repeat(len(columns))
    return table


def compute_cohort_associations(
    model: LSBH, result: ReplicationResult, annotations: Any, *, subjects: Any = None, n_subgroups: Any = None
) -> pd.DataFrame:
    """Test each split for association with each annotation of a validation cohort.

    A split that is a batch effect in both cohorts replicates, and only this check reveals it.

    Parameters
    ----------
    model : LSBH
        A fitted or loaded model.
    result : ReplicationResult
        The result of ``model.apply``.
    annotations : DataFrame of shape (n_samples, n_columns)
        As in `confounders`, for the samples of the cohort.
    subjects, n_subgroups : default=None
        As passed to ``model.apply``.

    Returns
    -------
    DataFrame
        As from `confounders`, without the overall level and the depth.
    """
    rules, samples = get_cohort_rules(model, result, n_subgroups), pd.Index(result.assignments["sample"])
    if samples.equals(pd.RangeIndex(len(samples))):
        samples = create_row_numbers(len(samples))
    subgroups = result.assignments["subgroup"].to_numpy()
    subject_codes = np.arange(len(samples)) if subjects is None else encode_subjects(subjects, samples)
    independent_rows = SubgroupLabels(subgroups, [], samples, subject_codes).select_independent_rows()
    columns = [(name, "sheet", values) for name, values in encode_annotations(annotations, samples)]
    split_records = []
    for rule in rules.nodes:
        rows = independent_rows[np.isin(subgroups[independent_rows], list_subgroup_ids(rule))]
        split_records.append(
            _test_split(rule.name, columns, rows, *assign_branch_groups(rule, subgroups[rows]))
        )
    return _build_table(split_records, model.covariate_names_)


def compute_cluster_associations(labels: Any, annotations: Any, *, subjects: Any = None) -> pd.DataFrame:
    """Test a clustering for association with each annotation.

    Parameters
    ----------
    labels : array-like of shape (n_samples,), or LSBH
        As in `compare_survival`.
    annotations : DataFrame of shape (n_samples, n_columns)
        As in `confounders`. They are aligned to a series `labels`.
    subjects : array-like of shape (n_samples,), default=None
        Ids that are equal among replicates. A subject counts once.

    Returns
    -------
    DataFrame
        As from `confounders`, with one ``split``, "clusters", and without the overall level and the depth.
        It is empty for a single cluster.
    """
    encoded = encode_labels(labels, subjects)
    columns = [(name, "sheet", values) for name, values in encode_annotations(annotations, encoded.samples)]
    rows, names = encoded.select_independent_rows(), [f"cluster {name}" for name in encoded.names]
    return _build_table(
        [_test_split(_CLUSTERS, columns, rows, encoded.codes[rows], names)] if len(names) > 1 else []
    )


def _format_covariate(row: Any) -> str:
    """Format the name of the covariate in a `row` of the associations."""
    return f"the column “{row.column}”" if row.source == "sheet" else f"the samples’ {row.column}"


def _interpret_associations(rows: pd.DataFrame) -> str:
    """Interpret the significant `rows` of one split."""
    is_adjusted = rows["detail"].str.endswith(_ADJUSTED_DETAIL)
    if (cause := next(rows[rows["likely_cause"]].itertuples(), None)) is None:
        if is_adjusted.any():
            names = " and ".join(map(_format_covariate, rows[is_adjusted].itertuples()))
            return f"The data were adjusted for {names}, so the subgroups may just differ in frequency."
        return "That is too weak to explain the subgroups."
    qualifier = "" if cause.flagged else ", though it matches only in part"
    interpretation = (
        "It may only reflect how much material was measured."
        if ((rows["source"] == "data") & (rows["flagged"] | rows["likely_cause"])).any()
        else "That may be the biology itself, or a confounder such as batch or sex."
    )
    return f"The likely cause is {_format_covariate(cause)}{qualifier}. {interpretation}"


def format_confounder_warnings(associations: pd.DataFrame) -> list[str]:
    """Format a warning for each split that has a significant association.

    Parameters
    ----------
    associations : DataFrame
        A result of `confounders`, `compute_cohort_associations` or `compute_cluster_associations`.

    Returns
    -------
    list of str
    """
    # Two splits can have the same name. Each has the same columns.
    occurrences = associations.groupby(["split", "source", "column"]).cumcount().to_numpy()
    significant, messages = associations.assign(occurrence=occurrences)[associations["significant"]], []
    for (split, _), rows in significant.groupby(["split", "occurrence"], sort=False):
        rows = rows.sort_values("effect", ascending=False, kind="stable")
        phrases = [
            f"{_format_covariate(row)} (effect {row.effect:.2f} of 1)"
            for row in rows.head(_MAX_WARNING_COVARIATES).itertuples()
        ]
        if len(rows) > _MAX_WARNING_COVARIATES:
            phrases.append(f"{len(rows) - _MAX_WARNING_COVARIATES} more")
        covariate_list = " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
        qualifier = "" if rows.iloc[0].get("split_significant", True) else ", which is not significant,"
        subject = "The clustering" if split == _CLUSTERS else f"The split of “{split}”{qualifier}"
        messages.append(f"{subject} is associated with {covariate_list}. {_interpret_associations(rows)}")
    return messages
