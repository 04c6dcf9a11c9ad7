"""A short surrogate rule for each subgroup, on the input features, with its cross-validated accuracy."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.describe.nodes import get_root_nodes
from lsbh_gpu.describe.sampling import compute_shuffled_ranks
from lsbh_gpu.describe.surrogate_box import fit_surrogate_box
from lsbh_gpu.describe.technical_covariates import compute_inverse_std
from lsbh_gpu.describe.training_data import restore_training_data, select_first_replicates
from lsbh_gpu.estimators.features_table import list_feature_node_ids, list_split_nodes
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.rule_text import quote_name
from lsbh_gpu.model.rules import list_subgroup_ids

# The conventional choice. Each further fold repeats the feature selection and the fit of every rule.
_N_FOLDS = 5
# Bounds the time for each class. With two subgroups, a proportion then has a standard error of about 0.01.
_MAX_REGION_ROWS = 3000
# Leaves six samples of a subgroup in each fold, however many subgroups there are.
_MIN_SUBGROUP_ROWS = 30
# Candidate features against all other subgroups: several for each of a rule's three, at a linear cost.
_N_ONE_VS_REST_FEATURES = 8
# A subgroup in the middle of others has no marker against the rest. Six is two neighbors for each of a
# rule's three features.
_N_NEIGHBOR_GROUPS = 6
# Candidate features against each neighbor: the largest mean difference and one alternative.
_N_PAIRWISE_FEATURES = 2
# Candidate features from each union of boxes above a subgroup: as many as against all other subgroups.
_N_UNION_FEATURES = _N_ONE_VS_REST_FEATURES

_COLUMNS = ["subgroup", "within", "size", "rule", "agreement", "sensitivity", "specificity", "precision"]


def _pop_top_indices(xp: Any, values: Array, count: int) -> Array:
    """Select the columns (k, count) of the largest `values` (k, n) in each row, and overwrite those values.

    They are in descending order of value, and ties go to the lower index. `count` is capped at n.
    """
    rows, indices = xp.arange(len(values)), []
    for _ in range(min(count, values.shape[1])):
        indices.append(values.argmax(axis=1))
        values[rows, indices[-1]] = -np.inf
    return xp.stack(indices, axis=1)


def _iterate_fold_means(values: FeatureMatrix, groups: HostArray, folds: HostArray) -> Iterator[Array]:
    """Yield the standardized group means (k, p) without each fold in turn, and last with all folds."""
    xp, shape, strata = values.backend.xp, (int(groups.max()) + 1, _N_FOLDS, -1), groups * _N_FOLDS + folds
    row_groups = [np.flatnonzero(strata == stratum) for stratum in range(shape[0] * _N_FOLDS)]
    counts, _, means, variances = values.compute_moments([*row_groups, np.arange(len(groups))])
    sizes = (counts[:-1] > 0) * values.backend.to_device(np.array([[len(rows)] for rows in row_groups]))
    sums = xp.where(sizes > 0, means[:-1], 0.0) * sizes
    # The center and the standard deviations do not depend on the labels, so they leak none between folds.
    center = sums.sum(axis=0) / xp.maximum(sizes.sum(axis=0), 1)
    sums = (sums - sizes * center) * compute_inverse_std(xp, variances[-1])
    sums, sizes = sums.reshape(shape), sizes.reshape(shape)
    group_sums, group_sizes = sums.sum(axis=1), sizes.sum(axis=1)
    for fold in range(_N_FOLDS):
        yield (group_sums - sums[:, fold]) / xp.maximum(group_sizes - sizes[:, fold], 1)
    yield group_sums / xp.maximum(group_sizes, 1)


def _select_candidate_features(backend: Backend, means: Array, sizes: HostArray) -> Array:
    """Select for each group the features whose `means` (k, p) differ most from the rest and its neighbors.

    The result (k, c) is on the device, and a row may repeat a feature.
    """
    xp, weights = backend.xp, backend.to_device(sizes, np.float64)
    rest_means = (weights @ means - weights[:, None] * means) / (weights.sum() - weights[:, None])
    features = [_pop_top_indices(xp, xp.abs(means - rest_means), _N_ONE_VS_REST_FEATURES)]
    gram, groups = means @ means.T, xp.arange(len(means))
    similarities = 2 * gram - (gram[groups, groups][:, None] + gram[groups, groups])
    similarities[groups, groups] = -np.inf
    for neighbors in _pop_top_indices(xp, similarities, min(_N_NEIGHBOR_GROUPS, len(means) - 1)).T:
        features.append(_pop_top_indices(xp, xp.abs(means - means[neighbors]), _N_PAIRWISE_FEATURES))
    return xp.concatenate(features, axis=1)


def _list_union_features(model: LSBH) -> list[list[int]]:
    """List for each subgroup the features with the largest weights in the unions of boxes above it.

    A union can separate groups with equal means, such as a ring and its center, which means do not reveal.
    """
    features: list[list[int]] = [[] for _ in range(model.rules_.n_subgroups)]
    node_ids = np.array(list_feature_node_ids(model.parts_))
    for node, rule in list_split_nodes(model.parts_):
        if rule.is_union:
            rows = model.features_[node_ids == node.node_id]
            names = rows["weight"].abs().groupby(rows["feature"]).max().nlargest(_N_UNION_FEATURES).index
            columns = {model.rules_.feature_names[column]: column for column in rule.projection.features}
            for subgroup in list_subgroup_ids(rule):
                features[subgroup] += [columns[name] for name in names]
    return features


def _format_rule(box: Box, feature_names: Sequence[str]) -> str:
    """Format `box` as a conjunction of inequalities, with each bound at full precision."""
    conditions = [
        f"{feature_names[axis]} {operator} {repr(float(bounds[axis])).removesuffix('.0')}"
        for axis in box.get_bounded_axes()
        for bounds, operator in ((box.lower, ">="), (box.upper, "<="))
        if np.isfinite(bounds[axis])
    ]
    return " and ".join(conditions) or "no short rule"


def _compute_metrics(is_member: HostArray, is_predicted: HostArray, weights: HostArray) -> tuple[float, ...]:
    """Compute the weighted balanced accuracy, sensitivity, specificity and precision."""
    sensitivity, specificity, precision = (
        np.average(is_correct[mask], weights=weights[mask]) if mask.any() else np.nan
        for is_correct, mask in (
            (is_predicted, is_member),
            (~is_predicted, ~is_member),
            (is_member, is_predicted),
        )
    )
    return (sensitivity + specificity) / 2, sensitivity, specificity, precision


def _fit_region_rules(
    model: LSBH, X: FeatureMatrix, rows: HostArray, union_features: list[list[int]]
) -> Iterator[tuple[int, str, tuple[float, ...]]]:
    """Yield the id, the rule and the cross-validated metrics of each subgroup that occurs in `rows`."""
    subgroup_ids, groups, sizes = np.unique(model.labels_[rows], return_inverse=True, return_counts=True)
    if len(subgroup_ids) < 2:
        return
    ranks = compute_shuffled_ranks(groups)
    is_selected = ranks < max(_MIN_SUBGROUP_ROWS, _MAX_REGION_ROWS // len(subgroup_ids))
    raw_values, folds = X.select_rows(rows[is_selected]), (ranks + groups)[is_selected] % _N_FOLDS
    groups = groups[is_selected]
    weights = (sizes / np.bincount(groups))[groups]
    predicted_positive = np.zeros((len(subgroup_ids), len(groups)), bool)
    fold_means = _iterate_fold_means(raw_values.apply_transform(model.rules_.transform), groups, folds)
    candidates = copy_to_host(*(_select_candidate_features(X.backend, means, sizes) for means in fold_means))
    extra_candidates = [np.array(union_features[subgroup], np.int64) for subgroup in subgroup_ids]
    all_candidates = np.union1d(candidates, np.concatenate(extra_candidates))
    block = to_host(raw_values.gather_block(columns=all_candidates))
    for fold, fold_candidates in enumerate(candidates):
        train_mask = folds != fold
        for group, group_candidates in enumerate(fold_candidates):
            features = pd.unique(np.r_[group_candidates, extra_candidates[group]])
            values, is_member = block[:, np.searchsorted(all_candidates, features)], groups == group
            box = fit_surrogate_box(values[train_mask], is_member[train_mask], weights[train_mask])
            if fold < _N_FOLDS:
                is_bounded = bool(box.get_bounded_axes().size)
                predicted_positive[group, ~train_mask] = box.contains_points(values[~train_mask]) & is_bounded
            else:
                names = [quote_name(model.rules_.feature_names[feature]) for feature in features]
                metrics = _compute_metrics(is_member, predicted_positive[group], weights)
                yield int(subgroup_ids[group]), _format_rule(box, names), metrics


def short_rules(model: LSBH, X: Any) -> pd.DataFrame:
    """Fit a rule on at most three features that separates each subgroup from the rest of its class or region.

    The rules are surrogates for the model's labels, so their accuracy is no evidence that a subgroup exists.
    `LSBH.predict` does not use them. Only the first replicate of each subject is used.

    Parameters
    ----------
    model : LSBH
        A fitted model, not a loaded one.
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        The data passed to `fit`. A data frame may have its rows in any order.

    Returns
    -------
    DataFrame
        One row for each subgroup whose class or region has several. The four metrics come from 5-fold
        cross-validation, which selects the features and thresholds again in each fold.

        - ``subgroup``, ``within``, ``size``: the subgroup's id, class or region, and number of samples.
        - ``rule``: inequalities in the names and units of `X`. A missing value fails its inequality.
        - ``agreement``: the balanced accuracy, which is 0.5 for a random rule.
        - ``sensitivity``: the fraction of the subgroup that satisfies the rule.
        - ``specificity``: the fraction of the other samples that does not.
        - ``precision``: the fraction of the samples satisfying the rule that is in the subgroup.
        - ``split_significant``, for a model with `n_subgroups`: whether the subgroup's split is significant.

    Raises
    ------
    ValueError
        If `model` was loaded or fitted to other data.
    """
    matrix = restore_training_data(model, X).matrix
    sizes, union_features = np.bincount(model.labels_), _list_union_features(model)
    records = [
        (subgroup, node.name, sizes[subgroup], rule, *metrics)
        for node in get_root_nodes(model)
        if len(list_subgroup_ids(model.rules_.roots[node.region])) > 1
        for subgroup, rule, metrics in _fit_region_rules(
            model, matrix, select_first_replicates(model, node.rows), union_features
        )
    ]
    table = pd.DataFrame(records, columns=_COLUMNS)
    if "significant" in model.subgroups_:
        table["split_significant"] = model.subgroups_["significant"].to_numpy()[table["subgroup"].tolist()]
    return table
