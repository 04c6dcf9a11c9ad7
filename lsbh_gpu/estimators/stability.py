"""The implementation of `LSBH.assess_stability`."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from lsbh_gpu.algorithms.preprocessing.preparation import compute_search_values
from lsbh_gpu.algorithms.search.unsupervised import compute_stability
from lsbh_gpu.algorithms.search.unsupervised.stability import StabilityResult
from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.features_table import list_feature_node_ids
from lsbh_gpu.estimators.responses import RESPONSES
from lsbh_gpu.estimators.restoration import restore_fitted_model
from lsbh_gpu.estimators.validation.training_data import validate_training_data
from lsbh_gpu.model.hierarchy import list_subgroup_regions
from lsbh_gpu.model.results import SearchInput
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import SplitRule

# A judgment: this estimates a selection frequency to 1.6%, and each subsample refits every split.
_MAX_SUBSAMPLES = 1000
# Further rows of the consensus matrix would be narrower than a screen pixel in its figure.
_MAX_CONSENSUS_SAMPLES = 400


def _select_consensus_rows(labels: HostArray) -> HostArray:
    """Select ascending rows at random, from each subgroup in proportion to the root of its size."""
    weights = np.bincount(labels)[labels] ** -0.5
    count = min(len(labels), _MAX_CONSENSUS_SAMPLES)
    return np.sort(
        np.random.default_rng(0).choice(len(labels), count, replace=False, p=weights / weights.sum())
    )


def _compute_consensus(rules: RuleSet, labels: HostArray, result: StabilityResult) -> HostArray:
    """Compute the fraction (m, m) of rounds in which two tracked rows, with `labels` (m,), share a group.

    A row that changes its branch was not in the refits of the splits below, so their fitted rules route it. A
    node whose refit found no candidate is one group in that round. A significant subgroup that mostly changes
    its branch above its own split stays a group: that refit only separates the same groups in another order.
    """
    groups, regions = np.empty(result.first_changes.shape, int), list_subgroup_regions(rules)[labels]
    indices = {rule: index for index, rule in enumerate(rules.nodes)}
    pending = [
        (root, np.broadcast_to(regions == region, groups.shape)) for region, root in enumerate(rules.roots)
    ]
    while pending:
        item, is_reached = pending.pop()
        if not isinstance(item, SplitRule):
            groups[is_reached] = item
            continue
        index = indices[item]
        groups[is_reached] = -1 - index
        is_split = is_reached & result.has_candidate[index, :, None]
        is_inside = (result.branches[index] == 0) ^ (result.first_changes == index)
        pending += [(item.children[0], is_split & is_inside), (item.children[-1], is_split & ~is_inside)]
    for rule, index in indices.items():
        for subgroup in (
            child for child in rule.children if rule.is_significant and not isinstance(child, SplitRule)
        ):
            is_moved = (result.first_changes < index) & (labels == subgroup)
            is_reordered = 2 * is_moved.sum(axis=1, keepdims=True) > np.count_nonzero(labels == subgroup)
            groups[is_moved & is_reordered & (groups >= 0)] = subgroup
    return sum((row[:, None] == row for row in groups), np.zeros(1)) / len(groups)


def set_stability_attributes(estimator: Any, X: Any, n_subsamples: int, y: Any = None) -> None:
    """Refit the splits of `estimator`, and set `stability_`, `consensus_` and the selection frequencies."""
    model = restore_fitted_model(estimator, X, y)
    if not RESPONSES[model.response].is_stability_supported(model.method):
        raise ValueError(
            'Stability is for method="calibrated" with response="classes"; got '
            f"method={model.method!r}, response={model.response!r}."
        )
    check_scalar(n_subsamples, "n_subsamples", Integral, min_val=1, max_val=_MAX_SUBSAMPLES)
    method = model._select_method()
    matrix, observation_ids = validate_training_data(model, X, method.estimate_cost).matrix, model.subjects_
    classes = model.rules_.classes
    labels = None if classes is None else model.subgroups_["class"].to_numpy(object)[model.labels_]
    if mismatch_count := np.count_nonzero(model.rules_.predict(matrix, labels) != model.labels_):
        raise ValueError(
            "X must be the table that the model was fitted to, in the same order; got "
            f"{mismatch_count} rows whose subgroup differs from labels_."
        )
    values = compute_search_values(matrix, model.rules_.transform, observation_ids, model._feature_mask)
    tracked_rows = _select_consensus_rows(model.labels_)
    result = compute_stability(
        matrix.backend,
        SearchInput(values, None, None, model._seed),
        method.build_config(model.get_params(), classes),
        [
            replace(node, rows=np.flatnonzero(np.bincount(observation_ids[node.rows])))
            for node in model.parts_
        ],
        n_subsamples,
        observation_ids[tracked_rows],
    )
    estimator.stability_, tracked_labels = result.scores[observation_ids], model.labels_[tracked_rows]
    index = pd.MultiIndex.from_arrays([tracked_labels, tracked_rows], names=["subgroup", "row"])
    consensus = _compute_consensus(model.rules_, tracked_labels, result)
    estimator.consensus_ = pd.DataFrame(consensus, index, index)
    estimator.consensus_.attrs["n_subsamples"] = n_subsamples
    names = model.rules_.feature_names
    columns = {names[column]: column for node in model.rules_.nodes for column in node.projection.features}
    keys = zip(list_feature_node_ids(model.parts_), model.features_["feature"], strict=True)
    model.features_["selection_frequency"] = np.array(
        [result.frequencies[node_id].get(columns[name], 0.0) for node_id, name in keys]
    )
