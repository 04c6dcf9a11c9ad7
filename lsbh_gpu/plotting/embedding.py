"""A two-dimensional embedding of all samples, which is computed without their labels."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from lsbh_gpu.algorithms.preprocessing.feature_scales import compute_feature_scales
from lsbh_gpu.algorithms.search.centering import gather_centered_block
from lsbh_gpu.algorithms.sparse_pca import compute_principal_axes
from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.describe.association import Covariate
from lsbh_gpu.describe.sampling import subsample_stratified
from lsbh_gpu.estimators.anndata_slots import get_slot
from lsbh_gpu.estimators.validation.alignment import align_rows
from lsbh_gpu.plotting.annotations import MISSING_COLOR, compute_annotation_colors
from lsbh_gpu.plotting.inputs import LabeledSamples, get_label_colors, is_anndata, resolve_samples
from lsbh_gpu.plotting.labels import estimate_text_width, format_label
from lsbh_gpu.plotting.panel import Panel, create_panel
from lsbh_gpu.plotting.projection import MAX_VECTOR_POINTS
from lsbh_gpu.plotting.style import CHARACTER_WIDTH, COLORBAR_MARGIN, PALETTE, apply_style

# Further points would only cover others, and add drawing time.
MAX_EMBEDDED_SAMPLES = 20_000
# Keeps a rare subgroup visible among the points.
_MIN_SUBGROUP_POINTS = 50
# The rows and the most variable features that the principal components are fitted to, for speed.
_MAX_PCA_ROWS = 1000
_MAX_PCA_FEATURES = 1000
# The components that t-SNE reads, a usual number for single cells.
_TSNE_COMPONENT_COUNT = 30
# The rows and iterations of t-SNE, which takes about a second with these. Other rows follow their neighbors.
_MAX_TSNE_ROWS = 500
_TSNE_ITERATION_COUNT = 400
# The means of more subgroups than this seldom lie near a plane, so two principal components overlap them.
_MAX_PCA_SUBGROUPS = 4
# The entries that fit the figure's height. More subgroups are identified by the labels among the points.
_MAX_LEGEND_SUBGROUPS = 16
# Further labels would cover the points.
_MAX_LABELED_SUBGROUPS = 100


class Embedding(NamedTuple):
    """The `points` (n, 1 or 2) of some `rows` (n,), and the `name` of the coordinates."""

    rows: HostArray
    points: HostArray
    name: str


def _compute_principal_scores(samples: LabeledSamples, rows: HostArray, count: int) -> HostArray:
    """Compute the scores (n, at most `count`) of `rows` (n,) on the leading principal components."""
    values, model = samples.values, samples.model
    fitted_rows = rows[subsample_stratified(samples.codes[rows], _MAX_PCA_ROWS, 5)]
    moments = values.compute_moments([fitted_rows])
    means, feature_std = to_host(moments.means[0]), np.sqrt(np.nan_to_num(to_host(moments.variances[0])))
    if model is not None and model._feature_mask is not None:
        feature_std = feature_std * model._feature_mask
    if not (varying_count := int(np.count_nonzero(feature_std))):
        return np.zeros((len(rows), 1))
    scales = compute_feature_scales(np, feature_std, varying_count, model and model.standardize)[0]
    scales = scales / scales[feature_std > 0].min()
    scaled_std = np.divide(feature_std, scales, out=np.zeros(len(scales)), where=feature_std > 0)
    columns = np.argsort(-scaled_std.round(9), kind="stable")[: min(varying_count, _MAX_PCA_FEATURES)]
    if model is not None:
        # A split may lie in features of ordinary variance.
        columns = np.r_[columns, *(rule.projection.features for rule in model.rules_.nodes)]
    columns = np.unique(columns[feature_std[columns] > 0])
    block = gather_centered_block(
        values, *map(values.backend.to_device, (fitted_rows, columns, scales[columns]))
    )
    components = to_host(compute_principal_axes(values.backend, block, min(count, *block.shape))[0])
    return to_host(values.project_rows(rows, columns, means[columns], components / scales[columns]))


def _compute_tsne(scores: HostArray, codes: HostArray) -> HostArray:
    """Embed a subsample of `scores` (n, q) by t-SNE, and interpolate the other rows."""
    from sklearn.manifold import TSNE
    from sklearn.neighbors import KNeighborsRegressor

    landmarks = scores[
        subsample_stratified(codes, _MAX_TSNE_ROWS, min(5, 1 + _MAX_TSNE_ROWS // codes.max(initial=1)))
    ]
    # A perplexity above the size of a subgroup would shrink it to a point.
    perplexity = min(np.clip(len(landmarks) / (codes.max() + 1) / 2, 5, 30), (len(landmarks) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=_TSNE_ITERATION_COUNT, random_state=0).fit_transform(
        landmarks
    )
    if len(landmarks) == len(scores):
        return points
    return KNeighborsRegressor(3, weights="distance").fit(landmarks, points).predict(scores)


def compute_embedding(samples: LabeledSamples, embedding: Any = "auto") -> Embedding:
    """Embed `samples` as `embedding` specifies in `plot_embedding`, or return it if it is a result."""
    if isinstance(embedding, Embedding):
        return embedding
    rows = subsample_stratified(samples.codes, MAX_EMBEDDED_SAMPLES, _MIN_SUBGROUP_POINTS)
    if not isinstance(embedding, str):
        points = np.asarray(to_host(align_rows("embedding", embedding, samples.data.samples)), float)
        if points.ndim != 2 or len(points) != len(samples.codes) or points.shape[1] < 2:
            raise ValueError(
                f"embedding must have {len(samples.codes)} rows and at least 2 columns; got the shape "
                f"{points.shape}."
            )
        return Embedding(rows, points[samples.data.rows[rows], :2], "coordinate")
    if embedding not in ("auto", "pca", "tsne"):
        raise ValueError(f'embedding must be "auto", "pca", "tsne" or coordinates; got {embedding!r}.')
    is_tsne = embedding == "tsne" or (embedding == "auto" and len(samples.names) > _MAX_PCA_SUBGROUPS)
    scores = _compute_principal_scores(samples, rows, _TSNE_COMPONENT_COUNT if is_tsne else 2)
    if is_tsne and scores.shape[1] > 2:
        return Embedding(rows, _compute_tsne(scores, samples.codes[rows]), "t-SNE")
    return Embedding(rows, scores[:, :2], "principal component")


def _create_scatter_panel(
    ax: Axes | None, names: list[str], colors: list[str], title: str, right: float
) -> Panel:
    """Create a panel with a legend of `names`, if there are any, or else with a `right` margin in inches."""
    labels = [format_label(name, 18) for name in names]
    right = 0.45 + 0.85 * CHARACTER_WIDTH * max(map(estimate_text_width, labels)) if labels else right
    panel = create_panel(ax, 3.9 + right, 3.7, left=0.3, bottom=0.3, right=right, title=title)
    if labels:
        panel.add_side_legend(labels, colors)
    return panel


def _draw_subgroups(
    ax: Axes | None, samples: LabeledSamples, points: HostArray, codes: HostArray, marker: dict[str, Any]
) -> Axes:
    """Draw `points` (n, 2) in the colors of their subgroup `codes` (n,), and label many subgroups."""
    names, colors = [*samples.names, "unassigned"], [*get_label_colors(samples.names), MISSING_COLOR]
    sizes = np.bincount(codes, minlength=len(names))
    legend_size = len(samples.names) + bool(sizes[-1]) if len(samples.names) <= _MAX_LEGEND_SUBGROUPS else 0
    axes = _create_scatter_panel(
        ax, names[:legend_size], colors[:legend_size], "Samples by subgroup", 0.15
    ).axes
    # Small subgroups are drawn last, so that large ones do not cover them.
    for code in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]:
        members = points[codes == code]
        axes.plot(*members.T, "o", color=colors[code], markeredgewidth=0, **marker)
        if len(PALETTE) < len(samples.names) <= _MAX_LABELED_SUBGROUPS and code < len(samples.names):
            distances = np.abs(members - np.nanmedian(members, axis=0)).sum(axis=1)
            label, center = (
                format_label(names[code], 12),
                members[np.nan_to_num(distances, nan=np.inf).argmin()],
            )
            axes.annotate(label, center, (4, 4), textcoords="offset points", size=7, weight="bold")
    return axes


def _draw_annotation(
    ax: Axes | None,
    name: str,
    covariate: Covariate,
    rows: HostArray,
    points: HostArray,
    marker: dict[str, Any],
) -> Axes:
    """Draw the `points` (n, 2) of `rows` (n,) in the colors of the annotation `name`."""
    colors, title = compute_annotation_colors(covariate), f"Samples by {format_label(name, 40)}"
    names = colors.names if colors.scale is None else []
    panel = _create_scatter_panel(ax, names, colors.colors[: len(names)], title, COLORBAR_MARGIN + 0.1)
    # In random order, no level covers the others.
    order = np.random.default_rng(0).permutation(len(points))
    size, alpha, is_rasterized = marker["markersize"] ** 2, marker["alpha"], marker["rasterized"]
    panel.axes.scatter(
        points[order, 0],
        points[order, 1],
        s=size,
        c=colors.sample_colors[rows[order]],
        alpha=alpha,
        linewidths=0,
        rasterized=is_rasterized,
    )
    if colors.scale is not None:
        panel.add_colorbar(colors.scale, "")
    return panel.axes


@apply_style
def plot_embedding(
    X: Any,
    labels: Any = None,
    *,
    color: Any = None,
    embedding: Any = "auto",
    y: Any = None,
    key: str = "lsbh",
    ax: Axes | None = None,
) -> Axes:
    """Plot the samples in two dimensions, colored by subgroup or by an annotation.

    Of more than 20,000 samples, about 20,000 are chosen at random, with extra ones from rare subgroups.

    Parameters
    ----------
    X : array-like, sparse matrix, DataFrame or AnnData of shape (n_samples, n_features)
        Untransformed. It is transformed and adjusted as in `LSBH.fit`.
    labels : LSBH, array-like of shape (n_samples,) or str, default=None
        A fitted or loaded model whose training data are `X`, or each sample's subgroup. For an AnnData, a
        column of `obs`, and by default the model that `find_subgroups` stored.
    color : array-like of shape (n_samples,) or str, default=None
        A categorical or numeric annotation, or for an AnnData a column of `obs`. By default the subgroups.
    embedding : {"auto", "pca", "tsne"}, str or array-like of shape (n_samples, 2), default="auto"
        "pca" uses the 1,000 most variable features and those of the model's rules. "tsne" embeds 30 such
        components of about 500 samples, and interpolates the others. "auto" is an AnnData's ``X_umap`` if it
        has one, or else "pca" for up to four subgroups and "tsne" for more. Other strings are keys of `obsm`.
    y : array-like of shape (n_samples,), default=None
        For a loaded model, the class labels that were passed to `fit`.
    key : str, default="lsbh"
        For an AnnData, the `key_added` of `find_subgroups`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    slot_name = None
    if is_anndata(X) and isinstance(embedding, str):
        slot_name = "X_umap" if embedding == "auto" and "X_umap" in X.obsm else embedding
        slot_name = None if slot_name in ("auto", "pca", "tsne") else slot_name
        embedding = embedding if slot_name is None else get_slot(X.obsm, slot_name, "obsm")
    samples = resolve_samples(X, labels, y, key)
    annotations = samples.encode_annotations(color)
    if color is not None and len(annotations) != 1:
        raise ValueError(f"color must be one annotation; got {len(annotations)} columns.")
    rows, points, axis_name = compute_embedding(samples, embedding)
    axis_names = [f"{format_label(slot_name or axis_name)} {number}" for number in (1, 2)]
    if points.shape[1] == 1:
        points, axis_names[1] = np.c_[points, np.random.default_rng(0).random(len(points))], "random jitter"

    marker = {
        "markersize": float(np.clip(90 / np.sqrt(len(rows)), 1.5, 5)),
        "alpha": 0.85,
        "rasterized": len(rows) > MAX_VECTOR_POINTS,
    }
    if color is None:
        axes = _draw_subgroups(ax, samples, points, samples.codes[rows], marker)
    else:
        axes = _draw_annotation(ax, *annotations[0], rows, points, marker)
    axes.set(xticks=[], yticks=[], xlabel=axis_names[0], ylabel=axis_names[1])
    if ax is None:
        axes.xaxis.set_label_coords(0.5, -0.025)
        axes.yaxis.set_label_coords(-0.025, 0.5)
    return axes
