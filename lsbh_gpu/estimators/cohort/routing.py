"""Route the samples of a cohort through a model's rules."""

from itertools import compress, islice

import numpy as np

from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.algorithms.training_summary.summary import SampleData, TrainingSummary
from lsbh_gpu.backends import Array, HostArray, copy_to_host, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.cohort.missing_values import MAX_MISSING_FRACTION, compute_feature_weights
from lsbh_gpu.estimators.split_samples import RoutedSplit
from lsbh_gpu.model.rule_set import RuleSet, collect_subgroups
from lsbh_gpu.model.rules import LinearProjection, SplitRule


def _find_incomplete_rows(
    X: FeatureMatrix, projection: LinearProjection, statistics: FeatureStatistics
) -> Array:
    """Return a device mask of the rows of `X` whose missing values carry too much of `projection`."""
    weights = compute_feature_weights(projection, statistics)
    _, missing_weights = X.select_columns(projection.features).compute_row_totals(weights, weights)
    return missing_weights > MAX_MISSING_FRACTION


def route_cohort(
    rules: RuleSet, training: TrainingSummary, samples: SampleData, is_absent: HostArray
) -> tuple[HostArray, list[RoutedSplit], tuple[tuple[HostArray, HostArray], ...]]:
    """Send a cohort through the rules.

    Parameters
    ----------
    rules : RuleSet
    training : TrainingSummary
    samples : SampleData
        With the model's columns.
    is_absent : boolean ndarray of shape (n_features,)
        The features that no sample has.

    Returns
    -------
    subgroups : ndarray of shape (n_samples,)
    routed_splits : list of RoutedSplit
    rule_scores : tuple of (ndarray, ndarray)
        As in `ReplicationResult`.
    """
    X, statistics = samples.X, training.feature_statistics
    visits, has_stored_nan = (
        rules.route_samples(X, samples.labels),
        bool(X.summarize_rows().missing_counts.any()),
    )
    nodes = rules.nodes
    node_visits = [visit for visit in visits if isinstance(visit.item, SplitRule)]
    projections, arrays = [split.build_projection(nodes[split.node_id]) for split in training.splits], []
    for split, projection in zip(training.splits, projections, strict=True):
        _, rows, scores = node_visits[split.node_id]
        if has_stored_nan:
            is_incomplete = _find_incomplete_rows(X.select_rows(rows), projection, statistics)
        else:
            absent_weight = compute_feature_weights(projection, statistics) @ is_absent[projection.features]
            is_incomplete = np.full(len(rows), absent_weight > MAX_MISSING_FRACTION)
        # Narrow integers halve the transfer, which has one row for each sample and level.
        node = nodes[split.node_id]
        branches = node.assign_branches(scores).astype(np.int16)
        arrays += [rows.astype(np.int32), branches, split.compute_positions(node, scores), is_incomplete]
    # The positions of a split at zero on the first axis are already the scores of its half space.
    is_reused = [
        nodes[split.node_id].is_half_space
        and split.direction is not None
        and split.direction[0] == 1
        and split.threshold == 0
        for split in training.splits
    ]
    other_ids = sorted(
        set(range(len(nodes))) - {split.node_id for split in compress(training.splits, is_reused)}
    )
    for node_id in other_ids:
        _, rows, scores = node_visits[node_id]
        arrays += [
            rows.astype(np.int32),
            X.backend.xp.stack([scores[:, axis] for axis in nodes[node_id].list_bounded_axes()], axis=1),
        ]
    host_arrays, routed_splits = iter(copy_to_host(*arrays)), []
    for split, projection in zip(training.splits, projections, strict=True):
        rows, branches, positions, is_incomplete = islice(host_arrays, 4)
        device_rows = node_visits[split.node_id].rows
        routed_splits.append(
            RoutedSplit(
                split, nodes[split.node_id], projection, rows, branches, positions, is_incomplete, device_rows
            )
        )
    rule_scores = {node_id: (next(host_arrays), next(host_arrays)) for node_id in other_ids}
    for routed in compress(routed_splits, is_reused):
        rule_scores[routed.split.node_id] = routed.rows, routed.positions[:, None]
    return (
        to_host(collect_subgroups(X, visits)),
        routed_splits,
        tuple(rule_scores[node_id] for node_id in range(len(nodes))),
    )
