"""The tables, summary and report of a feature screening."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.higher_criticism import HigherCriticism
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.estimators.screened_kmeans import ScreenedKMeans
from lsbh_gpu.plotting.labels import format_feature_name
from lsbh_gpu.plotting.panel import bypass_pyplot, get_styled_figure
from lsbh_gpu.plotting.screening import MAX_RUG_MARKS, plot_feature_densities, plot_higher_criticism
from lsbh_gpu.report import findings
from lsbh_gpu.report.formatting import format_value
from lsbh_gpu.report.page import write_page

# Three rows of four panels.
_MAX_PLOTTED_FEATURES = 12
# Each class is a column of the contingency table, which is unreadable with more.
_MAX_TABULATED_CLASSES = 30


def build_feature_table(selector: HigherCriticism, names: Sequence[str]) -> pd.DataFrame:
    """Build the table of the features' scores, p-values and selection.

    Parameters
    ----------
    selector : HigherCriticism
        A fitted selector.
    names : sequence of str
        The names of its features.

    Returns
    -------
    DataFrame
        Sorted by ascending p-value. The index is the feature's column in X.
    """
    table = pd.DataFrame(
        {
            "feature": names,
            "score": selector.scores_,
            "p_value": selector.pvalues_,
            "selected": selector.support_,
        }
    )
    return table.sort_values(["p_value", "score"], ascending=[True, False])


def build_cluster_table(model: ScreenedKMeans, ids: Sequence[str], classes: HostArray | None) -> pd.DataFrame:
    """Build the table of the samples' clusters.

    Parameters
    ----------
    model : ScreenedKMeans
        A fitted model.
    ids : sequence of str
        The sample ids.
    classes : ndarray of shape (n_samples,) or None
        The class labels.

    Returns
    -------
    DataFrame
        With the columns ``sample``, ``class`` if there are labels, and ``cluster``.
    """
    return pd.DataFrame(
        {"sample": ids, **({} if classes is None else {"class": classes}), "cluster": model.labels_}
    )


def _format_selection_sentence(model: ScreenedKMeans) -> str:
    """Summarize the feature selection."""
    selector = model.selector_
    all_features = format_count(len(selector.support_), "feature")
    test = f"by the statistic '{selector.statistic}' (p = {format_value(selector.pvalue_)})"
    if selected_count := int(selector.support_.sum()):
        return f"Selected {selected_count:,} of {all_features} {test}."
    fallback = "all of them" if len(model.columns_) == len(selector.support_) else "those of highest variance"
    return f"None of {all_features} is significant {test}, so clustering used {fallback}."


def _format_clustering_sentence(model: ScreenedKMeans) -> str:
    """Summarize the clustering."""
    sizes = np.bincount(model.labels_)
    clusters = f"{format_count(len(sizes), 'cluster')}, of {', '.join(map(format_value, sizes))} samples"
    if model.n_clusters is not None:
        return f"K-means made {clusters}. Their number was specified and is not tested."
    if not model.tested_:
        return "The samples are too few to test for clusters, so they are left as one."
    if len(sizes) == 1:
        return "The calibrated test finds no subgroups, so the samples are one cluster."
    return f"The calibrated test finds {len(sizes)} subgroups. K-means made {clusters}."


def format_screening_summary(model: ScreenedKMeans) -> list[str]:
    """Summarize a screening.

    Parameters
    ----------
    model : ScreenedKMeans
        A fitted model.

    Returns
    -------
    list of str
        One line on the features and one on the clusters.
    """
    return [_format_selection_sentence(model), _format_clustering_sentence(model)]


def _format_cluster_sizes_table(clusters: pd.DataFrame) -> pd.DataFrame:
    """Format each cluster's size and its number of samples of each class."""
    table = clusters.groupby("cluster").size().rename("samples").to_frame()
    if "class" in clusters and clusters["class"].nunique() <= _MAX_TABULATED_CLASSES:
        table = table.join(pd.crosstab(clusters["cluster"], clusters["class"]).add_prefix("class "))
    return table.reset_index()


def write_screening_report(
    output_directory: str | PathLike[str],
    model: ScreenedKMeans,
    X: FeatureMatrix,
    features: pd.DataFrame,
    clusters: pd.DataFrame,
    *,
    title: str,
    notes: Sequence[str],
    confounders: pd.DataFrame | None = None,
    annotations: pd.DataFrame | None = None,
) -> Path:
    """Write the report of a screening as ``report.html`` and ``figures/*.svg``.

    Parameters
    ----------
    output_directory : str or path-like
        Created if it does not exist.
    model : ScreenedKMeans
        A fitted model.
    X : FeatureMatrix of shape (n_samples, n_features)
        The values that were screened.
    features, clusters : DataFrame
        The results of `build_feature_table` and `build_cluster_table`.
    title : str
        The title of the page.
    notes : sequence of str
        Sentences on the preparation of the data.
    confounders : DataFrame, default=None
        A result of `lsbh_gpu.describe.compute_cluster_associations`.
    annotations : DataFrame of shape (n_samples, n_columns), default=None
        Columns to tabulate against the clusters.

    Returns
    -------
    Path
        The path of ``report.html``.
    """
    top_features, axes = features[features["score"] > 0].head(_MAX_PLOTTED_FEATURES), {}
    with bypass_pyplot():
        if model.selector_.criticism_.size:
            axes["criticism"] = plot_higher_criticism(model.selector_)
        if len(top_features):
            values = to_host(X.gather_block(columns=top_features.index.to_numpy(copy=True)))
            symbols = dict(zip(top_features["feature"], top_features.get("symbol", ()), strict=False))
            names = [format_feature_name(name, symbols) for name in top_features["feature"]]
            axes["densities"] = plot_feature_densities(values, names, model.labels_)
    return write_page(
        output_directory,
        "screening.html",
        {name: get_styled_figure(item) for name, item in axes.items()},
        title=title,
        notes=notes,
        summary=format_screening_summary(model),
        model=model,
        features=features.rename(columns={"p_value": "p-value"}),
        cluster_sizes=_format_cluster_sizes_table(clusters),
        max_rug_marks=MAX_RUG_MARKS,
        annotation_tables=findings.list_annotation_tables(
            clusters.set_index("sample")["cluster"], annotations, "cluster"
        ),
        **findings.build_associations_context(confounders),
    )
