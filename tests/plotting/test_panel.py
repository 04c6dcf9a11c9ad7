import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from lsbh_gpu import find_subgroups, plotting
from lsbh_gpu.report import Plots
from tests.fitted import make_fitted_model, make_shifted_groups

GROUPS = np.arange(40) % 2
# Matplotlib would parse the first as mathematics, and omit the second from a legend.
NAMES = [r"$\bad{$", "_hidden"]


@pytest.mark.filterwarnings("error")
def test_plots_draw_on_supplied_axes_with_names_as_text(tmp_path):
    X = pd.DataFrame(make_shifted_groups(GROUPS, n_features=2, n_shifted=1), columns=NAMES)
    labels = pd.Series(np.take(NAMES, GROUPS), name=NAMES[0])
    plots = Plots(model := make_fitted_model(X, np.arange(40) % 4 // 2, labels), X)
    figure = Figure((20, 12))
    axes = iter(figure.subplots(2, 4).flat)
    for function, arguments, options in (
        (plotting.plot_hierarchy, [model], {}),
        (plotting.plot_heatmap, [X, labels], {"annotations": labels}),
        (plotting.plot_survival, [labels, np.arange(40), [1] * 40], {"time_label": NAMES[0]}),
        (plotting.plot_embedding, [X, labels], {"color": labels}),
        (plotting.plot_embedding, [X, labels], {}),
    ):
        assert function(*arguments, ax=(ax := next(axes)), **options) is ax
        assert ax.has_data()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == NAMES
    for method in plots.space, plots.heatmap, plots.tuning:
        assert method(ax=next(axes)) is figure
    figure.savefig(tmp_path / "figure.png", dpi=30)
    with pytest.raises(TypeError, match="ax must be one matplotlib Axes"):
        plotting.plot_hierarchy(model, ax=figure)


def test_plots_accept_anndata():
    anndata = pytest.importorskip("anndata")
    adata = anndata.AnnData(make_shifted_groups(GROUPS, n_features=20, n_shifted=10))
    adata.var_names, adata.obs["batch"] = (
        [f"gene{column}" for column in range(20)],
        np.take(["a", "b"], GROUPS),
    )
    adata.obsm["X_pca"], adata.obsm["X_umap"] = adata.X[:, 5:], adata.X[:, :2]
    find_subgroups(adata, use_rep="X_pca")
    assert {"gene0", "batch"} <= {
        text.get_text() for text in plotting.plot_heatmap(adata, annotations=["batch"]).texts
    }
    assert plotting.plot_embedding(adata, color="batch").get_xlabel() == "X_umap 1"
    assert plotting.plot_consensus(adata).images[0].get_array().shape == (40, 40)
    assert "subgroup 1: all/2" in [text.get_text() for text in plotting.plot_hierarchy(adata).texts]


def test_create_panel_uses_pyplot_unless_bypassed():
    code = """
import sys
from lsbh_gpu.plotting.panel import bypass_pyplot, create_panel
with bypass_pyplot():
    create_panel(None)
assert "matplotlib.pyplot" not in sys.modules
import matplotlib
matplotlib.use("agg")
assert create_panel(None).axes.figure is sys.modules["matplotlib.pyplot"].gcf()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
