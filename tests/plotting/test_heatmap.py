import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from scipy import sparse

from lsbh_gpu import LSBH, find_markers, plotting
from lsbh_gpu.describe.marker_selection import select_top_markers
from lsbh_gpu.plotting.style import get_palette_color
from tests.fitted import make_fitted_model, make_shifted_groups
from tests.report.helpers import extract_svg_texts

GROUPS = np.arange(45) % 3
FRAME = pd.DataFrame(make_shifted_groups(GROUPS, n_features=20), [f"s{row}" for row in range(45)]).add_prefix(
    "g"
)


def test_plot_heatmap_draws_z_scores_and_tracks_in_subgroup_order():
    batch = pd.Series(np.where(GROUPS == 2, "late", "early"), FRAME.index, name="batch")
    axes = plotting.plot_heatmap(FRAME, GROUPS, markers=["g7", "g0"], annotations=batch[::-1])
    values, subgroup_track, batch_track = axes.images[0], *axes.images[-2:]
    expected = FRAME[["g7", "g0"]].to_numpy()[np.argsort(GROUPS, kind="stable")]
    np.testing.assert_allclose(values.get_array().T, (expected - expected.mean(0)) / expected.std(0))
    np.testing.assert_allclose(
        subgroup_track.get_array()[0], [to_rgba(get_palette_color(g)) for g in np.sort(GROUPS)]
    )
    assert np.flatnonzero(np.diff(batch_track.get_array()[0], axis=0).any(axis=1)).tolist() == [29]


def test_plot_heatmap_matches_for_sparse_and_reordered_input():
    X = FRAME.clip(lower=0)
    model = make_fitted_model(X, GROUPS)
    expected = plotting.plot_heatmap(X, model).images[0].get_array()
    for other in X[::-1], sparse.csr_array(X.to_numpy()):
        np.testing.assert_allclose(plotting.plot_heatmap(other, model).images[0].get_array(), expected)


def test_plot_heatmap_bounds_columns_and_keeps_rare_subgroup():
    labels = np.r_[np.zeros(20_000, int), [1] * 7, [-1] * 5]
    X = make_shifted_groups(np.abs(labels), n_features=6)
    axes = plotting.plot_heatmap(X, labels)
    assert axes.images[0].get_array().shape[1] < 900
    assert (axes.images[-1].get_array()[0] == to_rgba(get_palette_color(1))).all(axis=1).sum() == 7


def test_plot_heatmap_omits_noise_for_subgroup_without_high_features():
    groups = np.arange(90) % 2
    X = make_shifted_groups(groups, n_features=300)
    names = {text.get_text() for text in plotting.plot_heatmap(X, groups).texts}
    assert {name for name in names if name.startswith("x")} == {f"x{column}" for column in range(5)}


def test_plot_heatmap_labels_low_markers():
    groups = np.arange(90) % 3
    X = np.random.default_rng(0).normal(size=(90, 400))
    X[groups == 2, :5] -= 5
    names = {text.get_text() for text in plotting.plot_heatmap(X, groups).texts}
    assert {f"low x{column}" for column in range(5)} <= names


def test_plot_heatmap_shows_symbols():
    axes = plotting.plot_heatmap(FRAME, GROUPS, symbols={"g0": "ESR1", "g1": None})
    assert {"ESR1 (g0)", "g1"} <= set(extract_svg_texts(axes.figure.render_svg()))


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (GROUPS, {"markers": ["g0", "nope"]}, "markers must be features of X.*nope"),
        (0 * GROUPS, {}, "no markers to plot for 1 subgroup"),
        (None, {}, "labels must be a model"),
        (GROUPS, {"annotations": "batch"}, "only if X is an AnnData"),
        (GROUPS, {"annotations": [1, 2]}, "annotations has 2 rows"),
    ],
)
def test_plot_heatmap_rejects_invalid_arguments(labels, options, message):
    with pytest.raises(ValueError, match=message):
        plotting.plot_heatmap(FRAME, labels, **options)


def test_select_top_markers_prefers_features_that_separate_siblings():
    groups = np.arange(80) % 4
    X = make_shifted_groups(groups, n_features=20, shift=5)
    X[groups >= 2, 15:] += 30
    model = make_fitted_model(X, groups)
    top = select_top_markers(find_markers(X, model), 3)
    assert top["feature"].is_unique
    assert set(top.loc[top["subgroup"] == 2, "feature"]) <= {f"x{column}" for column in range(5, 10)}


def test_plot_consensus_runs_refits_without_changing_model():
    groups = np.arange(60) % 2
    X = make_shifted_groups(groups, n_features=20, n_shifted=10)
    model = LSBH().fit(X)
    with pytest.raises(ValueError, match="X must be the training data"):
        plotting.plot_consensus(model)
    labels = np.sort(model.labels_)
    np.testing.assert_array_equal(
        plotting.plot_consensus(model, X).images[0].get_array(), labels[:, None] == labels
    )
    assert not hasattr(model, "consensus_")
    assert "selection_frequency" not in model.features_
