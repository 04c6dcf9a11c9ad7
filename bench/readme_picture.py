"""Draw the README's picture: the tumor types hidden in srbct's sarcoma class.

Run as ``python -m bench.readme_picture DATA_DIRECTORY``.
"""

import argparse
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.image import imread, imsave

from lsbh_gpu import LSBH
from lsbh_gpu.data.feature_matrix import as_feature_matrix
from lsbh_gpu.plotting import build_node_plot_data, plot_node_heatmap, plot_null_distribution, plot_projection
from lsbh_gpu.plotting.labels import format_status_label

DIAGNOSES = {"RMS": "rhabdomyosarcoma", "EWS": "Ewing sarcoma"}


def main() -> None:
    """Fit srbct, and write the three panels as one PNG file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds srbct.csv.gz")
    parser.add_argument("--out", type=Path, default=Path("docs/images/srbct.png"))
    args = parser.parse_args()

    table = pd.read_csv(args.data / "srbct.csv.gz", index_col=0)
    X = table.select_dtypes("number")
    model = LSBH().fit(X, table["label_coarse"])
    node = next(node for node in model.parts_ if node.name == "sarcoma")
    plot_data = build_node_plot_data(model, as_feature_matrix(X.to_numpy(float)), node)
    # The diagnoses are not used in the fit. They only label its branches.
    counts = pd.crosstab(plot_data.branches, table["label"].to_numpy()[plot_data.rows])
    names = [f"{row.max()}/{row.sum()} {DIAGNOSES[row.idxmax()]}" for _, row in counts.iterrows()]
    plot_data = replace(plot_data, branch_names=names)

    all_axes = (
        plot_projection(plot_data, f"Subgroups hidden in {len(node.rows)} sarcomas", has_antimode=True),
        plot_null_distribution(node, f"The test that they are real: {format_status_label(node)}"),
        plot_node_heatmap(plot_data, "The genes that define them", table.index),
    )
    panels = []
    for axes in all_axes:
        axes.figure.savefig(png := io.BytesIO(), format="png", dpi=130)
        panels.append(imread(io.BytesIO(png.getvalue())))
    args.out.parent.mkdir(parents=True, exist_ok=True)
    imsave(args.out, np.hstack(panels), metadata={"Software": None})


if __name__ == "__main__":
    main()
