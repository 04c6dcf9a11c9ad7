"""`lsbh screen` prepares its data as `lsbh run` does."""

import numpy as np
import pandas as pd
import pytest

from lsbh_gpu import ScreenedKMeans
from lsbh_gpu.cli.app import main


def run_screen(directory, X, *arguments, **annotations):
    """Run the command on `X`, and return the sorted selected features and the cluster labels."""
    directory.mkdir()
    table = pd.DataFrame(X).add_prefix("f").rename("S{}".format).assign(**annotations)
    table.to_csv(directory / "x.csv", index_label="sample")
    paths = [str(directory / "x.csv"), "--out", str(directory / "out")]
    assert not main(["screen", *paths, "--samples-in", "rows", *arguments])
    features, clusters = (pd.read_csv(directory / "out" / name) for name in ("features.csv", "clusters.csv"))
    return sorted(features.query("selected")["feature"]), clusters["cluster"].to_numpy()


@pytest.mark.parametrize("n_features", [12, 80])
def test_screen_selection_is_independent_of_units(tmp_path, n_features):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, n_features))
    X[:60, :3] += 8
    results = [
        run_screen(tmp_path / str(index), X * rng.permutation(np.geomspace(1e-3, 1e3, n_features)))
        for index in range(2)
    ]
    assert results[0][0] == results[1][0]
    assert results[0][0][:2] == ["f0", "f1"]
    assert "f2" in results[0][0]
    for _, clusters in results:
        assert clusters.tolist() == [1] * 60 + [0] * 90


def test_screened_kmeans_ignores_wide_noise_feature():
    X = np.random.default_rng(0).standard_normal((150, 12)) * np.r_[np.ones(11), 1000]
    X[:60, :3] += 8
    model = ScreenedKMeans().fit(pd.DataFrame(X).add_prefix("f"))
    assert model.selector_.get_feature_names_out().tolist() == ["f0", "f1", "f2"]
    assert model.labels_.tolist() == [1] * 60 + [0] * 90


def test_screen_no_standardize_selects_by_variance(tmp_path):
    X = np.random.default_rng(0).standard_normal((100, 20)) * np.r_[4, np.ones(19)]
    assert run_screen(tmp_path / "raw", X, "--no-standardize")[0] == ["f0"]


def test_screen_aggregates_duplicates_and_replicates(tmp_path):
    rng = np.random.default_rng(0)
    X = np.tile(rng.standard_normal((20, 100)), (6, 1))
    selected, clusters = run_screen(tmp_path / "duplicates", X, "--statistic", "ks")
    assert (selected, clusters.tolist()) == ([], [0] * 120)
    X += rng.normal(0, 0.01, X.shape)
    arguments = ["--statistic", "ks", "--subject-column", "donor"]
    selected, clusters = run_screen(
        tmp_path / "replicates", X, *arguments, donor=list("abcdefghijklmnopqrst") * 6
    )
    assert (selected, clusters.tolist()) == ([], [0] * 120)
