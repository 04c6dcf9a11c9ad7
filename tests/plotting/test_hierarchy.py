import numpy as np

from lsbh_gpu import LSBH, load
from lsbh_gpu.model.results import NodeStatus
from lsbh_gpu.plotting import plot_hierarchy
from tests.fitted import make_fitted_model, make_shifted_groups
from tests.report.helpers import extract_svg_texts, make_model_with_duplicate_names


def list_texts(model, **options):
    return extract_svg_texts(plot_hierarchy(model, **options).figure.render_svg())


def test_plot_hierarchy_joins_nodes_with_duplicate_names_by_id():
    texts = list_texts(make_model_with_duplicate_names()[0])
    leaves = [
        tuple(texts[index : index + 2]) for index, text in enumerate(texts) if text.startswith("subgroup ")
    ]
    names = ["a/1/1", "a/1/2", "a/2/1", "a/2/2", "a/1/1", "a/1/2"]
    assert leaves == [(f"subgroup {i}: {name}", "20" if i < 4 else "30") for i, name in enumerate(names)]
    assert texts.count("p = 0.002") == 4


def test_plot_hierarchy_marks_nonsignificant_splits_of_loaded_model(tmp_path):
    model = LSBH(significance=0.001).fit(make_shifted_groups(np.arange(80) % 2, n_features=20, n_shifted=10))
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert list_texts(loaded) == list_texts(model)
    assert not any("n.s." in text for text in list_texts(loaded))
    labels = [text for text in list_texts(loaded, n_subgroups=4) if text.startswith("p = ")]
    assert sorted(label.endswith("n.s.") for label in labels) == [False, True, True]


def test_plot_hierarchy_collapses_deepest_splits():
    groups = np.arange(320) % 64
    X = make_shifted_groups(groups, n_features=63, n_shifted=1, shift=100)
    model = make_fitted_model(X, groups, unsplit=NodeStatus.TOO_SMALL)
    texts = list_texts(model)
    sizes = [int(texts[index + 1]) for index, text in enumerate(texts) if text.startswith("subgroup")]
    assert (len(sizes), sum(sizes)) == (45, 320)
    assert "splits not drawn" in texts
