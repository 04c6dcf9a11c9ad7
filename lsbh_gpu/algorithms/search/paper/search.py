"""Algorithm 1: a tree, and in each leaf of mixed classes a sparse projection, a test and tuned boxes."""

from dataclasses import replace

import numpy as np

from lsbh_gpu.algorithms.cart import fit_deviance_tree
from lsbh_gpu.algorithms.cart.candidates import sample_stratified_rows
from lsbh_gpu.algorithms.prim import count_boxes, fit_covering
from lsbh_gpu.algorithms.prim.tuning import find_nearest_to_median, tune_prim_hyperparameters
from lsbh_gpu.algorithms.search.config import PaperConfig
from lsbh_gpu.algorithms.search.paper.modes import run_mode_test, select_mode_count
from lsbh_gpu.algorithms.search.stepwise_projection import fit_stepwise_projection
from lsbh_gpu.backends import Array, Backend, HostArray, to_host
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.notices import Notice, NoticeKind
from lsbh_gpu.model.results import (
    MIN_NODE_SIZE,
    NodeStatus,
    PartitionNode,
    PrimHyperparameters,
    SearchInput,
    SearchResult,
)
from lsbh_gpu.model.rules import SplitRule

# Bounds the cost of the test and the tuning, at three times the largest leaf of the paper's simulation.
_MAX_TEST_ROWS = 5000


def select_untuned_hyperparameters(
    peel_fractions: HostArray, min_supports: HostArray, is_eligible: HostArray
) -> tuple[float, float]:
    """Select the grid point in the middle of those that are eligible (A, B), as in section 4.3."""
    points = np.stack(np.meshgrid(peel_fractions, min_supports, indexing="ij"), axis=-1)[is_eligible]
    return find_nearest_to_median(points, points)


def _select_hyperparameters(
    backend: Backend,
    scores: Array,
    response: HostArray,
    is_eligible: HostArray,
    config: PaperConfig,
    seed: int,
) -> PrimHyperparameters:
    """Return the fixed hyperparameters, or the eligible ones that tuning selects (section 3.4)."""
    grid = config.peel_fractions, config.min_supports
    if config.peel_fraction is not None and config.min_support is not None:
        return PrimHyperparameters(config.peel_fraction, config.min_support, *grid, None)
    if config.n_outer_resamples == 0:
        return PrimHyperparameters(*select_untuned_hyperparameters(*grid, is_eligible), *grid, None)
    tuning = tune_prim_hyperparameters(
        backend,
        scores,
        response,
        *grid,
        is_eligible,
        n_outer=config.n_outer_resamples,
        n_inner=config.n_inner_resamples,
        seed=seed,
        paste=config.paste,
        signed=True,
    )
    return PrimHyperparameters(tuning.peel_fraction, tuning.min_support, *grid, tuning)


def fit_mode_boxes(
    backend: Backend,
    scores: Array,
    response: HostArray,
    hyperparameters: tuple[float, float],
    n_modes: int,
    *,
    paste: bool,
) -> tuple[Box, ...]:
    """Fit the boxes of all modes but the last, the remainder. Fixed `hyperparameters` may give fewer."""
    arguments = backend, scores, response, *hyperparameters
    n_boxes = count_boxes(*arguments, paste=paste, max_count=n_modes).item() - 1
    boxes = fit_covering(*arguments, paste=paste, max_boxes=n_boxes) if n_boxes else []
    return tuple(Box(box.lower, box.upper) for box in boxes)


def _search_leaf(
    search_input: SearchInput, config: PaperConfig, node: PartitionNode, response: HostArray, first_id: int
) -> tuple[PartitionNode, list[Notice]]:
    """Search one leaf for modes of its binary `response`, and number its subgroups from `first_id`."""
    X, seed, backend = search_input.values, search_input.seed, search_input.values.backend
    node, notices = replace(node, status=NodeStatus.NONE_FOUND), []
    if (fit := fit_stepwise_projection(X, node.rows, config, seed)) is None:
        return node, [Notice(NoticeKind.CONSTANT_REGION, {"node": node.name})]
    if fit.row_count or fit.feature_count:
        sizes = {"row_count": fit.row_count, "feature_count": fit.feature_count}
        notices.append(Notice(NoticeKind.PROJECTION_SUBSAMPLED, {"node": node.name, **sizes}))
    scores = fit.projection.project_rows(X, node.rows)
    rows = np.sort(sample_stratified_rows(response, np.random.default_rng(seed), max_rows=_MAX_TEST_ROWS))
    if len(rows) < len(scores):
        sizes = {"used_count": len(rows), "row_count": len(scores)}
        notices.append(Notice(NoticeKind.TEST_SUBSAMPLED, {"node": node.name, **sizes}))
    test_data = scores[backend.to_device(rows)], response[rows]
    modes = run_mode_test(
        backend,
        *test_data,
        config.peel_fractions,
        config.min_supports,
        paste=config.paste,
        n_resamples=config.n_test_resamples,
        seed=seed,
    )
    n_modes = select_mode_count(modes.p_values, config.stopping_rule, config.significance)
    node = replace(
        node,
        statistic=modes.grid_fractions[0],
        p_value=modes.p_values[0],
        null_statistics=modes.null_grid_fractions[:, 0],
        modes=modes,
        details={"modes": n_modes, "n_components": scores.shape[1], "cpev": fit.cpev, "cpnzl": fit.cpnzl},
    )
    if n_modes == 1:
        return node, notices
    selected = _select_hyperparameters(backend, *test_data, modes.counts == n_modes, config, seed)
    boxes = fit_mode_boxes(
        backend, scores, response, (selected.peel_fraction, selected.min_support), n_modes, paste=config.paste
    )
    if len(boxes) + 1 < n_modes:
        counts = {"mode_count": n_modes, "box_count": len(boxes) + 1}
        notices.append(Notice(NoticeKind.FEWER_BOXES_THAN_MODES, {"node": node.name, **counts}))
    if not boxes:
        return node, notices
    rule = SplitRule(node.name, fit.projection, boxes, tuple(range(first_id, first_id + len(boxes) + 1)))
    return replace(node, status=NodeStatus.SUBGROUPS, rule=rule, hyperparameters=selected), notices


def search_subgroups(backend: Backend, search_input: SearchInput, config: PaperConfig) -> SearchResult:
    """Search each leaf that holds more than one class, for bumps of its majority class.

    Parameters
    ----------
    backend : Backend
        The backend of ``search_input.values``.
    search_input : SearchInput
        With at least two classes.
    config : PaperConfig

    Returns
    -------
    SearchResult
    """
    codes, classes = search_input.response, search_input.classes or ()
    if codes is None or len(classes) < 2:
        raise ValueError(
            'method="paper" searches only where classes mix, so y needs labels of at least two classes; got '
            f"{len(classes)}. The default method needs none."
        )
    tree = fit_deviance_tree(search_input.values, codes, seed=search_input.seed)
    regions = to_host(tree.assign_regions(search_input.values))
    roots: list[SplitRule | int] = []
    nodes, pure_names, notices, n_subgroups = [], [], [Notice(NoticeKind.NOT_CALIBRATED, {})], 0
    for region in range(tree.region.max() + 1):
        rows = np.flatnonzero(regions == region)
        majority = np.bincount(codes[rows]).argmax()
        response = (codes[rows] == majority).astype(int)
        node = PartitionNode(
            f"region {region}", region, rows, NodeStatus.NOT_SEARCHED, calibrated=False, node_id=region
        )
        if config.hunt_in is None or classes[majority] in config.hunt_in:
            if response.all():
                pure_names.append(node.name)
            elif len(rows) < MIN_NODE_SIZE:
                node = replace(node, status=NodeStatus.TOO_SMALL)
            else:
                node, leaf_notices = _search_leaf(search_input, config, node, response, n_subgroups)
                notices += leaf_notices
        nodes.append(node)
        roots.append(node.rule or n_subgroups)
        n_subgroups += len(node.rule.children) if node.rule else 1
    if pure_names:
        notices.append(Notice(NoticeKind.PURE_REGIONS_SKIPPED, {"nodes": pure_names}))
    return SearchResult(tree, tuple(roots), False, nodes, np.empty(0, int), tuple(notices))
