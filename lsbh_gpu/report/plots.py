"""The figures of the run report, one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from lsbh_gpu import plotting
from lsbh_gpu.algorithms.search.unsupervised.boxes import cover_samples
from lsbh_gpu.backends import get_backend
from lsbh_gpu.estimators.cohort import ReplicationResult
from lsbh_gpu.estimators.features_table import list_feature_node_ids
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.alignment import align_rows
from lsbh_gpu.model.results import NodeStatus, PartitionNode, PrimHyperparameters
from lsbh_gpu.plotting import NodePlotData
from lsbh_gpu.plotting.inputs import resolve_samples
from lsbh_gpu.plotting.labels import Symbols, format_node_name, format_status_label, format_title
from lsbh_gpu.plotting.panel import bypass_pyplot


def has_antimode_splits(model: LSBH) -> bool:
    """Check whether the splits of `model` are at density antimodes, as those of the default method are."""
    return model.method == "calibrated" and model.response == "classes"


def has_antimode_axis(model: LSBH, node: PartitionNode) -> bool:
    """Check whether the rule of `node` is a half space of the default method: first score >= 0."""
    return has_antimode_splits(model) and node.rule is not None and node.rule.is_half_space


def _get_selection_frequencies(model: LSBH, data: NodePlotData) -> dict[str, float]:
    """Return the selection frequencies in the node's first score by feature name, if there are any."""
    if "selection_frequency" not in model.features_ or not data.node.has_children:
        return {}
    node_ids = np.asarray(list_feature_node_ids(model.parts_))
    rows = model.features_[
        (node_ids == data.node.node_id) & (model.features_["score"] == data.get_score_name(0))
    ]
    return dict(zip(rows["feature"], rows["selection_frequency"], strict=True))


def _tune_half_space_box(model: LSBH, data: NodePlotData) -> PrimHyperparameters | None:
    """Tune one PRIM box for the samples inside a half space, with the parameters and the seed of `model`."""
    config = model._select_method().build_config(model.get_params(), model.rules_.classes)
    is_inside = data.rule.assign_branches(data.scores) == 0
    max_error_count = int(is_inside.sum()) - 1
    return cover_samples(get_backend("numpy"), data.scores, is_inside, max_error_count, config, model._seed)[
        1
    ]


def _draw_figure(function: Callable[..., Axes], *arguments: Any, **options: Any) -> Any:
    """Call a plotting `function` without pyplot, and return the figure of its axes."""
    with bypass_pyplot():
        return function(*arguments, **options).figure


def plot_replication(cohort: ReplicationResult, split: str | int, *, ax: Axes | None = None) -> Any:
    """Call `lsbh_gpu.plotting.plot_replication`, and return its figure, which is independent of pyplot.

    Parameters
    ----------
    cohort : ReplicationResult
        A result of `LSBH.apply`.
    split : str or int
        A name from ``cohort.tests["split"]``, or the position of a row in ``cohort.tests``.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    return _draw_figure(plotting.plot_replication, cohort, split, ax=ax)


class Plots:
    """The figures of a fitted model.

    Each method returns a matplotlib figure: that of `ax`, or a new one that is independent of pyplot.

    Parameters
    ----------
    model : LSBH
        A fitted or loaded model. With an AnnData, None is the model that `find_subgroups` stored.
    X : array-like, sparse matrix, DataFrame or AnnData of shape (n_samples, n_features)
        The data passed to `fit`.
    sample_ids : sequence of shape (n_samples,), default=None
        By default the index of a data frame, or the ids passed to `fit`.
    y : array-like of shape (n_samples,), default=None
        For a loaded model, the class labels that were passed to `fit`.
    symbols : mapping or Series, default=None
        Gene symbols by feature name.

    Attributes
    ----------
    model : LSBH
        The fitted model.
    sample_ids : Index of shape (n_samples,)
        The sample ids, in the row order of the fit.
    """

    def __init__(
        self,
        model: LSBH | None,
        X: Any,
        *,
        sample_ids: Sequence[Any] | None = None,
        y: Any = None,
        symbols: Symbols = None,
    ) -> None:
        samples = resolve_samples(X, model, y)
        if samples.model is None:
            raise TypeError(f"model must be an LSBH; got {type(model).__name__}.")
        data = samples.data
        self.model, self._matrix, self._symbols = samples.model, data.matrix, symbols
        ids = (
            data.samples
            if sample_ids is None
            else pd.Index(align_rows("sample_ids", sample_ids, data.samples))
        )
        if len(ids) != len(data.rows):
            raise ValueError(
                f"sample_ids has {len(ids)} entries, but must have {len(data.rows)}, one per row of X."
            )
        self.sample_ids = ids[data.rows].set_names([None] * ids.nlevels)
        self._cached_data: NodePlotData | None = None

    def space(self, part: str | PartitionNode | None = None, *, ax: Axes | None = None) -> Any:
        """Plot the samples on two scores of a part's projection, with their density, boxes and threshold.

        Parameters
        ----------
        part : str or PartitionNode, default=None
            A name from ``model.tests_["part"]``, or an element of ``model.parts_``. By default the part
            with the smallest p-value.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        data = self._get_plot_data(part)
        title = self._format_title(data.node, format_status_label(data.node))
        return _draw_figure(
            plotting.plot_projection,
            data,
            title,
            has_antimode=has_antimode_axis(self.model, data.node),
            ax=ax,
        )

    def null(self, part: str | PartitionNode | None = None, *, ax: Axes | None = None) -> Any:
        """Plot a part's test statistic against its null distribution.

        Parameters
        ----------
        part : str or PartitionNode, default=None
            A name from ``model.tests_["part"]``, or an element of ``model.parts_``. By default the part
            with the smallest p-value.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        node = self._get_node(part)
        return _draw_figure(
            plotting.plot_null_distribution, node, self._format_title(node, format_status_label(node)), ax=ax
        )

    def heatmap(self, part: str | PartitionNode | None = None, *, ax: Axes | None = None) -> Any:
        """Plot the z-scores of the 15 features with the largest absolute weights in each sample of a part.

        Parameters
        ----------
        part : str or PartitionNode, default=None
            A name from ``model.tests_["part"]``, or an element of ``model.parts_``. By default the part
            with the smallest p-value.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        data = self._get_plot_data(part)
        return _draw_figure(
            plotting.plot_node_heatmap, data, self._format_feature_title(data.node), self.sample_ids, ax=ax
        )

    def loadings(self, part: str | PartitionNode | None = None, *, ax: Axes | None = None) -> Any:
        """Plot the 15 largest absolute feature weights of a part's first score.

        A weight is a loading times the feature's standard deviation. After `LSBH.assess_stability`, the
        figure also shows the selection frequencies.

        Parameters
        ----------
        part : str or PartitionNode, default=None
            A name from ``model.tests_["part"]``, or an element of ``model.parts_``. By default the part
            with the smallest p-value.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        data = self._get_plot_data(part)
        frequencies = _get_selection_frequencies(self.model, data)
        return _draw_figure(
            plotting.plot_loadings, data, self._format_feature_title(data.node), frequencies, ax=ax
        )

    def sparsity(self, part: str | PartitionNode | None = None, *, ax: Axes | None = None) -> Any:
        """Plot the variance that sparse components explain in a part against their number of features.

        Parameters
        ----------
        part : str or PartitionNode, default=None
            A name from ``model.tests_["part"]``, or an element of ``model.parts_``. By default the part
            with the smallest p-value.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        data = self._get_plot_data(part)
        title = self._format_title(data.node, "variance and sparsity")
        return _draw_figure(plotting.plot_sparsity, data, title, standardize=self.model.standardize, ax=ax)

    def tuning(self, part: str | PartitionNode | None = None, *, ax: Axes | None = None) -> Any:
        """Plot the variation of a part's box over PRIM's (α, β) grid, with the selected values.

        The fit tunes no box for a split that is one inequality. This method then tunes a box for the same
        samples, which does not change the rule.

        Parameters
        ----------
        part : str or PartitionNode, default=None
            A name from ``model.tests_["part"]``, or an element of ``model.parts_``. By default the part
            with the smallest p-value.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        node, description = self._get_node(part), "tuning of the box"
        if node.has_children and node.hyperparameters is None and has_antimode_axis(self.model, node):
            hyperparameters = _tune_half_space_box(self.model, self._get_plot_data(node))
            node, description = replace(node, hyperparameters=hyperparameters), "tuning of an equivalent box"
        return _draw_figure(plotting.plot_tuning_grid, node, self._format_title(node, description), ax=ax)

    def tree(self, *, ax: Axes | None = None) -> Any:
        """Plot the hierarchy of classes, splits and subgroups, with their sizes and verdicts.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return _draw_figure(plotting.plot_hierarchy, self.model, ax=ax)

    def cart(self, *, ax: Axes | None = None) -> Any:
        """Plot the CART tree that assigns a sample to its region, or to a class if it has no label.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return _draw_figure(plotting.plot_class_tree, self.model, ax=ax)

    def _get_node(self, part: str | PartitionNode | None) -> PartitionNode:
        """Return the node that the argument `part` selects."""
        nodes = self.model.parts_
        if part is None:
            return nodes[self.model.tests_["p_value"].fillna(np.inf).argmin()]
        if isinstance(part, PartitionNode):
            matches = [node for node in nodes if node is part]
        else:
            matches = [node for node in nodes if node.name == str(part)]
        if not matches:
            names = format_name_list(node.name for node in nodes)
            actual = "a node of another model" if isinstance(part, PartitionNode) else repr(part)
            raise ValueError(f"part must be one of the model's parts ({names}); got {actual}.")
        if len(matches) > 1:
            choices = " or ".join(f"model.parts_[{node.node_id}]" for node in matches)
            raise ValueError(
                f"part must identify one part; got {part!r}, the name of {len(matches)}. Pass {choices}."
            )
        return matches[0]

    def _get_plot_data(self, part: str | PartitionNode | None) -> NodePlotData:
        """Return the plot data of `part`. The last result is cached, since several figures share it."""
        node = self._get_node(part)
        if self._cached_data is None or self._cached_data.node is not node:
            self._cached_data = plotting.build_node_plot_data(self.model, self._matrix, node, self._symbols)
        return self._cached_data

    def _format_title(self, node: PartitionNode, description: str) -> str:
        """Format a title from the name of `node` and a `description`."""
        return format_title(format_node_name(self.model, node), description)

    def _format_feature_title(self, node: PartitionNode) -> str:
        """Format the title of a feature plot, which states the verdict unless it is a significant split."""
        is_split = node.status == NodeStatus.SUBGROUPS
        return self._format_title(node, "defining features" if is_split else format_status_label(node))
