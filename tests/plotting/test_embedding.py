import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

from lsbh_gpu import plotting
from lsbh_gpu.plotting import embedding
from tests.fitted import make_fitted_model, make_shifted_groups

GROUPS = np.arange(45) % 3
X = make_shifted_groups(GROUPS)


def collect_points(axes):
    points = [line.get_xydata() for line in axes.lines]
    return np.vstack(points), np.repeat(np.arange(len(points)), list(map(len, points)))


def test_plot_embedding_matches_pca():
    expected = PCA(2).fit_transform(X)[np.argsort(GROUPS, kind="stable")]
    actual = collect_points(plotting.plot_embedding(X, GROUPS))[0]
    np.testing.assert_allclose(np.abs(actual), np.abs(expected), atol=1e-4)


def test_plot_embedding_separates_many_subgroups_with_interpolated_rows(monkeypatch):
    monkeypatch.setattr(embedding, "_MAX_TSNE_ROWS", 80)
    groups = np.arange(400) % 8
    axes = plotting.plot_embedding(make_shifted_groups(groups), groups)
    points, labels = collect_points(axes)
    assert (axes.get_xlabel(), len(points)) == ("t-SNE 1", 400)
    assert silhouette_score(points, labels) > 0.5


def test_plot_embedding_aligns_coordinates_and_color_by_index():
    frame = pd.DataFrame(X, [f"s{row}" for row in range(45)])
    model, coordinates = make_fitted_model(frame, GROUPS), frame[[10, 11]]
    axes = plotting.plot_embedding(frame[::-1], model, embedding=coordinates, color=frame[10].sort_values())
    points, colors = axes.collections[0].get_offsets(), axes.collections[0].get_facecolors()
    order = np.argsort(points[:, 0])
    np.testing.assert_array_equal(points[order], coordinates.sort_values(10))
    # The green channel of viridis rises with the value.
    assert (np.diff(colors[order, 1]) >= 0).all()


@pytest.mark.parametrize("values", [X[:, :1], np.ones((45, 3)), np.where(X > 2.5, np.nan, X)])
def test_plot_embedding_accepts_degenerate_features(values):
    points = collect_points(plotting.plot_embedding(values, np.arange(45) % 5))[0]
    assert points.shape == (45, 2)
    assert np.isfinite(points).all()


@pytest.mark.parametrize("value", ["umap", np.zeros((44, 2))])
def test_plot_embedding_rejects_invalid_embedding(value):
    with pytest.raises(ValueError, match="embedding must"):
        plotting.plot_embedding(X, GROUPS, embedding=value)
