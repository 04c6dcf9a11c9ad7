"""The overview of all subgroups in the run report: their markers, annotations and figures."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from lsbh_gpu import plotting
from lsbh_gpu.describe.marker_selection import list_marker_names, select_top_markers
from lsbh_gpu.describe.nodes import get_split_nodes
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.messages import format_count
from lsbh_gpu.model.hierarchy import find_significant_subgroups
from lsbh_gpu.plotting.embedding import compute_embedding
from lsbh_gpu.plotting.inputs import LabeledSamples
from lsbh_gpu.plotting.labels import Symbols, format_label, format_p_value, get_symbol
from lsbh_gpu.plotting.markers import find_leading_markers
from lsbh_gpu.plotting.style import get_palette_color
from lsbh_gpu.report import tables
from lsbh_gpu.report.findings import AnnotationTable, list_annotation_tables

# These two keep the summary at the top of the page within one screen.
_MAX_SUMMARIZED_SUBGROUPS = 5
_MAX_SUMMARIZED_MARKERS = 3
# The tracks and their legends take about two inches of the heatmap.
_MAX_TRACKS = 6


class _SubgroupSummary(NamedTuple):
    """One subgroup at the top of the page."""

    subgroup: int
    color: str
    size: int
    is_significant: bool
    markers: dict[str, list[str]]


def _summarize_subgroups(model: LSBH, markers: pd.DataFrame, symbols: Symbols) -> list[_SubgroupSummary]:
    """Summarize the largest subgroups that come from a split."""
    subgroups = model.subgroups_.dropna(subset="split").nlargest(_MAX_SUMMARIZED_SUBGROUPS, "size")
    names = list_marker_names(model, markers, _MAX_SUMMARIZED_MARKERS)
    is_significant, summaries = find_significant_subgroups(model.rules_), []
    for subgroup, size in sorted(zip(subgroups["subgroup"], subgroups["size"], strict=True)):
        labels = {
            direction: [format_label(get_symbol(feature, symbols) or feature) for feature in features]
            for direction, features in names.get(subgroup, {}).items()
        }
        summaries.append(
            _SubgroupSummary(subgroup, get_palette_color(subgroup), size, is_significant[subgroup], labels)
        )
    return summaries


def _format_certainty(model: LSBH) -> str:
    """Summarize the weakest of several significant splits, and the stability of the assignments."""
    nodes = [node for node in get_split_nodes(model) if node.is_significant and node.calibrated]
    sentences = []
    if len(nodes) > 1:
        p_value = format_p_value(max(node.adjusted_p_value for node in nodes))
        sentences.append(
            f"The weakest of {format_count(len(nodes), 'significant split')} has adjusted p = {p_value}."
        )
    if hasattr(model, "stability_"):
        # Rounding down never reports 100% if any sample changed its subgroup.
        percentage = int(100 * np.nanmean(model.stability_) + 1e-9)
        sentences.append(
            f"On average, a sample keeps its subgroup in {percentage}% of the refits to subsamples."
        )
    return " ".join(sentences)


def _select_tracks(
    samples: LabeledSamples, annotations: Any, ranked: list[AnnotationTable]
) -> dict[str, Any]:
    """Select the annotations with the smallest p-values, as arrays in the caller's row order."""
    covariates, order, tracks = (
        dict(samples.encode_annotations(annotations)),
        np.argsort(samples.data.rows),
        {},
    )
    for table in ranked[:_MAX_TRACKS]:
        numbers, codes, levels = covariates[table.name]
        tracks[table.name] = (np.array([*levels, None], object)[codes] if numbers is None else numbers)[order]
    return tracks


def build_overview(
    model: LSBH, samples: LabeledSamples, markers: pd.DataFrame | None, annotations: Any, symbols: Symbols
) -> tuple[dict[str, Axes], dict[str, Any]]:
    """Plot the figures of all subgroups of a `model` with splits, and collect their template variables.

    The other arguments are those of `write_run_report`, with its data validated as `samples`.
    """
    markers = find_leading_markers(samples) if markers is None else markers
    if "symbol" in markers:
        symbols = dict(zip(markers["feature"], markers["symbol"], strict=True)) | dict(
            {} if symbols is None else symbols.items()
        )
    annotation_tables = list_annotation_tables(model, annotations)
    tracks, embedding = _select_tracks(samples, annotations, annotation_tables), compute_embedding(samples)

    figures = {"embedding": plotting.plot_embedding(samples, embedding=embedding)}
    if tracks and (strongest := annotation_tables[0]).is_significant:
        color = {strongest.name: tracks[strongest.name]}
        figures["embedding-annotation"] = plotting.plot_embedding(samples, color=color, embedding=embedding)
    if model.rules_.classes and len(model.rules_.classes) > 1:
        classes = model.subgroups_["class"].map(str).to_numpy()[model.labels_]
        tracks = {"class": classes[np.argsort(samples.data.rows)], **tracks}
    # A model that was fitted to a representation can have markers that are not among its features.
    plotted = (
        markers if markers["feature"].isin(samples.feature_names).all() else find_leading_markers(samples)
    )
    if len(select_top_markers(plotted, 1)):
        figures["heatmap"] = plotting.plot_heatmap(
            samples, markers=plotted, annotations=tracks or None, symbols=symbols
        )
    if hasattr(model, "consensus_"):
        figures["consensus"] = plotting.plot_consensus(model)
    return figures, {
        "annotation_tables": annotation_tables,
        "certainty": _format_certainty(model),
        "embedded_count": len(embedding.rows),
        "is_tsne": embedding.name == "t-SNE",
        "markers": tables.format_markers_table(markers, symbols) if len(markers) else None,
        "subgroup_summaries": _summarize_subgroups(model, markers, symbols),
    }
