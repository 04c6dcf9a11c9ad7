import numpy as np
import pytest

from lsbh_gpu.estimators.tables import list_feature_node_ids
from lsbh_gpu.report import Plots
from tests.fitted import make_fitted_model, make_shifted_groups
from tests.report.helpers import extract_svg_texts, make_model_with_duplicate_names

TWO_GROUPS = np.arange(28) % 2


@pytest.fixture(scope="module")
def model_and_data():
    X = make_shifted_groups(TWO_GROUPS)
    return make_fitted_model(X, TWO_GROUPS), X


def test_plots_draws_fitted_values(model_and_data):
    model, X = model_and_data
    plots, node = Plots(model, X), model.parts_[0]
    scores = node.rule.projection.compute_scores(X[:, node.rule.projection.features])
    for subgroup, points in enumerate(plots.space("all").axes[0].lines[:2]):
        np.testing.assert_allclose(points.get_xydata(), scores[model.labels_ == subgroup])
    assert plots.null().axes[0].lines[0].get_xdata()[0] == node.statistic
    assert plots.tuning().axes[0].lines[1].get_xydata().tolist() == [[1, 0]]
    heatmap_axes = plots.heatmap().axes[0]
    feature = int(heatmap_axes.texts[0].get_text()[1:])
    standardized = (X[:, feature] - X[:, feature].mean()) / X[:, feature].std()
    np.testing.assert_allclose(heatmap_axes.images[0].get_array()[0], standardized[np.argsort(-scores[:, 0])])


def test_plots_rejects_invalid_arguments(model_and_data):
    with pytest.raises(ValueError, match=r"'all/1'.*got 'x'"):
        Plots(*model_and_data).space("x")
    with pytest.raises(ValueError, match="not tuned"):
        Plots(*model_and_data).tuning("all/1")
    with pytest.raises(ValueError, match="sample_ids has 1 entries"):
        Plots(*model_and_data, sample_ids=["a"])


def test_plots_rejects_ambiguous_name_and_accepts_nodes():
    model, X, _, _ = make_model_with_duplicate_names()
    plots = Plots(model, X)
    with pytest.raises(ValueError, match=r"model.parts_\[1\] or model.parts_\[7\]"):
        plots.space("a/1")
    node_ids = np.asarray(list_feature_node_ids(model.parts_))
    model.features_["selection_frequency"] = node_ids / 10
    for node_id, expected in (1, "10%"), (7, "70%"):
        texts = extract_svg_texts(plots.loadings(model.parts_[node_id]).render_svg())
        assert {text for text in texts if text.endswith("%")} == {expected}
