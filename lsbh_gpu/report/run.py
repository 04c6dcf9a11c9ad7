"""The report of a fitted model."""

from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lsbh_gpu import describe
from lsbh_gpu.describe.nodes import get_root_nodes, get_split_nodes
from lsbh_gpu.describe.survival import SurvivalComparison
from lsbh_gpu.estimators.cuts import describe_nonsignificant_splits
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.model.results import NodeStatus, PartitionNode
from lsbh_gpu.plotting import StyledFigure, plot_survival
from lsbh_gpu.plotting.features import MAX_HEATMAP_SAMPLES
from lsbh_gpu.plotting.inputs import resolve_samples
from lsbh_gpu.plotting.labels import Symbols, format_node_name
from lsbh_gpu.plotting.panel import bypass_pyplot, get_styled_figure
from lsbh_gpu.plotting.projection import MAX_SCATTER_POINTS
from lsbh_gpu.plotting.resampling import has_null_distribution
from lsbh_gpu.report import findings, formatting, tables
from lsbh_gpu.report.overview import build_overview
from lsbh_gpu.report.page import write_page
from lsbh_gpu.report.plots import Plots, has_antimode_axis, has_antimode_splits

# Figures dominate the time and the size of a report. These three limits allow 84 for the nodes.
# The splits that get all six figures:
MAX_DETAILED_SPLITS = 6
# The splits that get at least three:
_MAX_PLOTTED_SPLITS = 16
# The non-significant candidates that get three:
_MAX_PLOTTED_CANDIDATES = 6
# Keeps the summary at the top of the page within one screen.
_MAX_LISTED_ROOTS = 6
# Bounds the page for a model with hundreds of splits. The model file has the complete rules.
_MAX_RULE_LINES = 400
# Keeps the formula of a score to about one line.
_MAX_SCORE_TERMS = 8


class _NodeSection(NamedTuple):
    """The section of the page for one node. Its fields, unlike template expressions, are type-checked."""

    node: PartitionNode
    figure_prefix: str
    is_detailed: bool
    name: str
    kind: str
    status: NodeStatus
    has_children: bool
    has_antimode_axis: bool
    size: int
    p_value_text: str
    box_count: int
    bounded_score_count: int
    is_union: bool
    has_outliers: bool
    modes_table: pd.DataFrame | None


def _is_plottable(node: PartitionNode) -> bool:
    """Check whether `node` has a rule to plot, or is a root with a null distribution."""
    return node.rule is not None or (node.parent_id is None and has_null_distribution(node))


def _get_section_kind(node: PartitionNode) -> str:
    """Return the group of ``nodes.html`` that shows `node`."""
    if node.has_children:
        return "significant split" if node.is_significant else "other split"
    return {NodeStatus.PRUNED: "pruned", NodeStatus.CONTINUUM: "continuum"}.get(node.status, "candidate")


def _build_section(model: LSBH, node: PartitionNode, *, is_detailed: bool) -> _NodeSection:
    """Collect what the page shows about `node`."""
    return _NodeSection(
        node=node,
        figure_prefix=f"part-{node.node_id + 1:02}",
        is_detailed=is_detailed,
        name=format_node_name(model, node),
        kind=_get_section_kind(node),
        status=node.status,
        has_children=node.has_children,
        has_antimode_axis=has_antimode_axis(model, node),
        size=len(node.rows),
        p_value_text=formatting.format_p_values(node),
        box_count=0 if node.rule is None else len(node.rule.boxes),
        bounded_score_count=0 if node.rule is None else len(node.rule.list_bounded_axes()),
        is_union=node.rule is not None and node.rule.is_union,
        has_outliers=bool(model.outliers_[node.rows].any()),
        modes_table=None if node.modes is None else tables.format_modes_table(node.modes),
    )


def _select_sections(model: LSBH) -> list[_NodeSection]:
    """Select the largest splits and then the best candidates. Significant nodes and roots go first."""
    splits = sorted(
        get_split_nodes(model),
        key=lambda node: (not node.is_significant, node.parent_id is not None, -len(node.rows)),
    )
    detailed_ids = {node.node_id for node in splits[:MAX_DETAILED_SPLITS]}
    candidates = sorted(
        (node for node in model.parts_ if not node.has_children and _is_plottable(node)),
        key=lambda node: (node.parent_id is not None, node.status != NodeStatus.CONTINUUM, node.p_value),
    )
    nodes = [
        *sorted(splits[:_MAX_PLOTTED_SPLITS], key=lambda node: node.node_id),
        *candidates[:_MAX_PLOTTED_CANDIDATES],
    ]
    return [_build_section(model, node, is_detailed=node.node_id in detailed_ids) for node in nodes]


def _plot_section(plots: Plots, section: _NodeSection) -> dict[str, StyledFigure]:
    """Plot the figures of one section, keyed by its prefix and the name of the `Plots` method."""
    node, is_split = section.node, section.has_children
    is_tuned = node.hyperparameters is not None and node.hyperparameters.tuning is not None
    methods = (
        (plots.space, node.rule is not None),
        (plots.null, has_null_distribution(node)),
        (plots.heatmap, is_split),
        (plots.loadings, section.is_detailed or (node.rule is not None and not is_split)),
        (plots.sparsity, section.is_detailed),
        (plots.tuning, section.is_detailed and is_tuned),
    )
    return {
        f"{section.figure_prefix}-{method.__name__}": method(node)
        for method, is_included in methods
        if is_included
    }


def _plot_figures(plots: Plots, sections: list[_NodeSection]) -> dict[str, StyledFigure]:
    """Plot all figures of the page, keyed by their file names without the extension."""
    figures = {"tree": plots.tree()} if plots.model.rules_.n_subgroups > 1 else {}
    if plots.model.rules_.tree.features.size:
        figures["cart"] = plots.cart()
    for section in sections:
        figures |= _plot_section(plots, section)
    return figures


def _build_methods_context(model: LSBH, excluded_features: Sequence[str]) -> dict[str, Any]:
    """Collect the variables of ``methods.html``."""
    defaults, mask = LSBH().get_params(), model._feature_mask
    masked_features = (
        [] if mask is None else [model.rules_.feature_names[index] for index in np.flatnonzero(~mask)]
    )
    return {
        "excluded_features": masked_features or list(excluded_features),
        "covariate_names": model.covariate_names_,
        "observation_count": int(model.subjects_.max()) + 1,
        "refit_count": model.consensus_.attrs.get("n_subsamples") if hasattr(model, "consensus_") else None,
        "non_default_parameters": {
            name: str(np.asarray(value).tolist())
            for name, value in model.get_params(deep=False).items()
            if name not in ("executor", "backend", "random_state") and repr(value) != repr(defaults[name])
        },
        "seed": model.random_state if isinstance(model.random_state, int | np.integer) else None,
        "versions": {name: version for name, version in model.versions_.items() if name != "lsbh_gpu"},
        "null_sample_count": int(model.tests_["n_null_samples"].max()),
        "tuning_flags": [
            node.hyperparameters.tuning is not None
            for node in model.parts_
            if node.has_children and node.hyperparameters is not None
        ],
        "is_transformed": model.rules_.transform.offset is not None,
    }


def write_run_report(
    folder: str | PathLike[str],
    model: LSBH | None,
    X: Any,
    *,
    y: Any = None,
    sample_ids: Sequence[Any] | None = None,
    short_rules: pd.DataFrame | None = None,
    confounders: pd.DataFrame | None = None,
    markers: pd.DataFrame | None = None,
    annotations: pd.DataFrame | None = None,
    survival: SurvivalComparison | None = None,
    symbols: Symbols = None,
    excluded_features: Sequence[str] = (),
    notes: Sequence[str] = (),
    title: str | None = None,
) -> Path:
    """Write the report of a fitted model as ``report.html`` and ``figures/*.svg``.

    The page needs no other file and runs no script. It replaces an earlier report and its figures.

    Parameters
    ----------
    folder : str or path-like
        The output directory, which is created if it does not exist.
    model : LSBH
        A fitted or loaded model. With an AnnData, None is the model that `find_subgroups` stored.
    X : array-like, sparse matrix, DataFrame or AnnData of shape (n_samples, n_features)
        The data passed to `fit`.
    y : array-like of shape (n_samples,), default=None
        For a loaded model, the class labels that were passed to `fit`.
    sample_ids : sequence of shape (n_samples,), default=None
        By default the index of a data frame, or the ids passed to `fit`.
    short_rules : DataFrame, default=None
        A result of `lsbh_gpu.describe.short_rules`. By default it is computed.
    confounders : DataFrame, default=None
        A result of `lsbh_gpu.describe.confounders`. By default it is computed with `annotations`.
    markers : DataFrame, default=None
        A result of ``find_markers(X, model)``. By default it is computed.
    annotations : DataFrame of shape (n_samples, n_columns), default=None
        Columns to tabulate against the subgroups and to draw in the heatmap, aligned as in `confounders`.
    survival : SurvivalComparison, default=None
        A result of `compare_survival` for the model's subgroups.
    symbols : mapping or Series, default=None
        Gene symbols by feature name.
    excluded_features : sequence of str, default=()
        For the methods paragraph, the features that were removed from `X`. By default those outside the
        `feature_mask` of the fit.
    notes : sequence of str, default=()
        Sentences on the preparation of the data, shown before ``model.notes_``.
    title : str, default=None
        The title of the page. By default "Hidden subgroups".

    Returns
    -------
    pathlib.Path
        The path of ``report.html``.

    Raises
    ------
    ValueError
        If `model` was fitted to other data.
    """
    samples = resolve_samples(X, model, y)
    plots = Plots(model, samples, sample_ids=sample_ids, symbols=symbols)
    model, data = plots.model, samples.data
    sections = _select_sections(model)
    short_rules = describe.short_rules(model, data) if short_rules is None else short_rules
    confounders = describe.confounders(model, data, annotations) if confounders is None else confounders
    with bypass_pyplot():
        axes, overview = (
            build_overview(model, samples, markers, annotations, symbols) if model.rules_.nodes else ({}, {})
        )
        if survival is not None:
            axes["survival"] = plot_survival(survival)
    roots = sorted(
        get_root_nodes(model),
        key=lambda root: (
            not root.is_significant,
            not root.has_children,
            list(NodeStatus).index(root.status),
        ),
    )
    return write_page(
        folder,
        "run.html",
        _plot_figures(plots, sections) | {name: get_styled_figure(item) for name, item in axes.items()},
        title=title or "Hidden subgroups",
        notes=list(dict.fromkeys([*(notes or ()), *model.notes_])),
        model=model,
        headline=formatting.format_run_headline(model),
        region_nouns=formatting.get_region_nouns(model),
        has_classes=bool(model.rules_.classes),
        has_antimodes=has_antimode_splits(model),
        has_size_factors=model.rules_.transform.reference_profile is not None,
        has_p_value_at_limit=any(map(formatting.is_at_resolution_limit, model.parts_)),
        transform_text=str(model.rules_.transform),
        root_count=len(roots),
        split_count=len(get_split_nodes(model)),
        kind_counts=Counter(_get_section_kind(node) for node in model.parts_ if _is_plottable(node)),
        cut_warnings=describe_nonsignificant_splits(model.rules_),
        root_summaries=[
            (format_node_name(model, root), len(root.rows), formatting.format_status_sentence(model, root))
            for root in roots[:_MAX_LISTED_ROOTS]
        ],
        omitted_root_counts=Counter(root.status for root in roots[_MAX_LISTED_ROOTS:]),
        sections=sections,
        subgroups=tables.format_subgroups_table(model),
        members=tables.list_subgroup_members(model, plots.sample_ids),
        outliers=plots.sample_ids[model.outliers_],
        short_rules=tables.format_short_rules_table(short_rules, symbols, include_region=len(roots) > 1),
        tests=tables.format_tests_table(model),
        rule_lines=model.rules_.text(max_terms=_MAX_SCORE_TERMS).split("\n"),
        max_scatter_points=MAX_SCATTER_POINTS,
        max_heatmap_samples=MAX_HEATMAP_SAMPLES,
        max_rule_lines=_MAX_RULE_LINES,
        max_score_terms=_MAX_SCORE_TERMS,
        **overview,
        **findings.build_associations_context(confounders),
        **findings.build_survival_context(survival),
        **_build_methods_context(model, excluded_features),
    )
