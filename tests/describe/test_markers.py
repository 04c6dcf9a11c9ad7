import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lsbh_gpu import LSBH, find_markers, load
from lsbh_gpu.backends import get_backend
from lsbh_gpu.data import column_keys, stored_matrix
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.describe import add_symbols
from lsbh_gpu.describe.training_data import restore_training_data
from tests.fitted import make_fitted_model, make_shifted_groups

STATISTICS = ["auroc", "fraction_detected", "fraction_detected_reference", "mean", "mean_reference"]


def compute_reference_statistics(inside, outside):
    inside, outside = inside[~np.isnan(inside)], outside[~np.isnan(outside)]
    auroc = (np.sign(inside[:, None] - outside).mean() + 1) / 2
    return [auroc, (inside != 0).mean(), (outside != 0).mean(), inside.mean(), outside.mean()]


def assert_matches_reference(markers, X, labels, siblings=None):
    assert len(markers)
    for row in markers.itertuples():
        is_inside, column = labels == row.subgroup, X[:, int(row.feature[1:])].astype(float)
        is_outside = np.isin(labels, siblings[row.subgroup]) if row.comparison == "sibling" else ~is_inside
        expected = compute_reference_statistics(column[is_inside], column[is_outside])
        np.testing.assert_allclose([getattr(row, name) for name in STATISTICS], expected, atol=1e-12)


def make_tied_data(n_samples=90, n_features=14):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, n_features)).round(1)
    X *= rng.random(X.shape) < np.linspace(0, 1, n_features)
    return np.where(rng.random(X.shape) < 0.05, np.nan, X), rng.integers(0, 5, n_samples)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_matrix])
def test_find_markers_matches_pairwise_reference(convert):
    X, labels = make_tied_data()
    markers = find_markers(convert(X), labels, preprocess="none")
    assert len(markers) == 5 * X.shape[1]
    assert not markers.columns.str.contains("p_value").any()
    assert_matches_reference(markers, X, labels)
    for _, rows in markers.groupby("subgroup"):
        assert rows["auroc"].is_monotonic_decreasing
        assert rows["rank"].tolist() == list(range(1, X.shape[1] + 1))
    first_rows = markers[markers["rank"] <= 3].reset_index(drop=True)
    pd.testing.assert_frame_equal(
        find_markers(convert(X), labels, preprocess="none", max_features=3), first_rows
    )


@pytest.mark.parametrize("is_sparse", [False, True])
def test_find_markers_is_independent_of_chunks_and_stored_zeros(is_sparse, monkeypatch):
    monkeypatch.setattr(column_keys, "MAX_CHUNK_ELEMENTS", 100)
    monkeypatch.setattr(stored_matrix, "MAX_CHUNK_ELEMENTS", 200)
    monkeypatch.setattr(column_keys, "_MIN_SEGMENT_ROWS", 7)
    X, labels = make_tied_data()
    X[3] = 0
    stored = sparse.csr_array(X)
    stored.data[::7] = 0
    X = stored.toarray()
    matrix = FeatureMatrix(get_backend("numpy"), stored if is_sparse else X, max_block_bytes=2000)
    assert_matches_reference(find_markers(matrix, labels, preprocess="none"), X, labels)


def test_find_markers_fold_change_depends_on_scale():
    labels, X = np.arange(40) % 2, np.random.default_rng(0).normal(8, 1, (40, 5))
    markers = find_markers(X, labels, preprocess="none")
    np.testing.assert_allclose(markers["log_fold_change"], markers["mean"] - markers["mean_reference"])
    markers = find_markers(np.maximum(X - 8, 0), labels, preprocess="none")
    ratios = (np.expm1(markers["mean"]) + 1e-9) / (np.expm1(markers["mean_reference"]) + 1e-9)
    np.testing.assert_allclose(markers["log_fold_change"], np.log2(ratios))
    markers = find_markers(100 * X, labels, preprocess="none")
    ratios = markers["mean"] / markers["mean_reference"]
    np.testing.assert_allclose(markers["log_fold_change"], np.log2(ratios))


def test_find_markers_normalizes_counts_as_in_fit():
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    means = np.outer(1 + 2 * labels, rng.uniform(20, 60, 300))
    means[labels == 0, 7] *= 4
    markers = find_markers(rng.poisson(means), labels, preprocess="counts").query("subgroup == 0")
    assert markers["feature"].iloc[0] == "x7"
    assert markers["log_fold_change"].iloc[0] == pytest.approx(2, abs=0.2)
    assert markers["log_fold_change"].iloc[1:].abs().max() < 0.4


def test_find_markers_compares_siblings_of_model(tmp_path):
    groups, y = np.r_[np.arange(60) % 3, np.zeros(20, int)], np.repeat(["a", "b"], [60, 20])
    X = make_shifted_groups(groups, n_features=12).round(1)
    model = make_fitted_model(X, groups, y)
    markers = find_markers(X, model)
    assert_matches_reference(markers, X, model.labels_, {0: [1, 2], 1: [2], 2: [1]})
    references = markers.query("comparison == 'sibling'")["reference"].unique().tolist()
    assert references == ["subgroups 1, 2", "subgroup 2", "subgroup 1"]
    with pytest.raises(ValueError, match="whose fit supplies"):
        find_markers(X, model, preprocess="log")
    model.save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="loaded model"):
        find_markers(X, load(tmp_path / "model.json"))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_find_markers_averages_replicates_and_skips_unassigned(convert):
    X, subjects = np.random.default_rng(0).integers(-2, 3, (60, 6)).astype(float), np.arange(60) // 2
    labels = np.where(subjects < 4, -1, subjects % 3)
    markers = find_markers(convert(X), labels, subjects=subjects, preprocess="none")
    assert_matches_reference(markers, (X[8::2] + X[9::2]) / 2, labels[8::2])


def test_find_markers_reads_frames_and_anndata():
    anndata = pytest.importorskip("anndata")
    groups, names = np.arange(40) % 2, [f"{index}_at" for index in range(8)]
    frame = pd.DataFrame(make_shifted_groups(groups, n_features=8), [f"s{i}" for i in range(40)], names)
    labels, symbols = pd.Series(np.where(groups, "b", "a"), frame.index), [*"ABCDEFG", None]
    expected = find_markers(frame, labels[::-1], symbols=symbols)
    assert expected.columns[4:6].tolist() == ["feature", "symbol"]
    assert dict(zip(expected["feature"], expected["symbol"], strict=True))["2_at"] == "C"
    adata = anndata.AnnData(obs=pd.DataFrame({"type": labels}), var=pd.DataFrame({"gene": symbols}, names))
    adata.layers["values"] = frame.to_numpy()
    pd.testing.assert_frame_equal(find_markers(adata, "type", layer="values", symbols="gene"), expected)
    model = make_fitted_model(frame, groups)
    pd.testing.assert_frame_equal(
        find_markers(adata[::-1], model, layer="values"), find_markers(frame, model)
    )
    assert set(add_symbols(model.features_, {"0_at": "A"})["symbol"]) == {"A", ""}


def test_find_markers_is_empty_for_one_subgroup():
    assert find_markers(make_tied_data()[0], np.zeros(90)).empty


@pytest.mark.parametrize(
    "arguments", [{"max_features": 0}, {"symbols": {"other": "A"}}, {"symbols": ["A"]}, {"layer": "counts"}]
)
def test_find_markers_rejects_invalid_arguments(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        find_markers(*make_tied_data(), **arguments)


def make_confounded_design(n_samples):
    groups = np.arange(n_samples) % 2
    return groups, np.where(groups ^ (np.arange(n_samples) % 10 < 2), "a", "b")


def test_find_markers_ranks_adjusted_values_of_model():
    groups, batches = make_confounded_design(100)
    X = make_shifted_groups(groups, n_features=30)
    X[:, 20] += 9 * (batches == "a")
    model = LSBH(preprocess="none").fit(X, groups, covariates={"batch": batches})
    adjusted = restore_training_data(model, X).matrix.apply_transform(model.rules_.transform).gather_block()
    assert_matches_reference(find_markers(X, model).query("comparison == 'rest'"), adjusted, model.labels_)
    markers = (
        find_markers(X, groups, covariates={"batch": batches}).query("subgroup == 1").set_index("feature")
    )
    assert markers.loc["x0", "log_fold_change"] == pytest.approx(8, abs=0.7)
    assert markers.loc["x20", "auroc"] == pytest.approx(0.5, abs=0.15)


def test_find_markers_does_not_rank_zeros_by_covariates():
    rng, (groups, batches) = np.random.default_rng(0), make_confounded_design(1000)
    rates = np.full((1000, 30), 0.05)
    rates[groups == 1, 0], rates[batches == "a", 1], rates[:, 2] = 1, 2, 20
    X, covariates = np.log1p(rng.poisson(rates)), {"batch": batches, "age": groups + rng.normal(size=1000)}
    tables = [
        find_markers(convert(X), groups, covariates=covariates, preprocess="none").query("subgroup == 1")
        for convert in (np.asarray, sparse.csr_array)
    ]
    dense_auroc, sparse_auroc = (table.set_index("feature")["auroc"] for table in tables)
    np.testing.assert_allclose(sparse_auroc[dense_auroc.index], dense_auroc, atol=1e-3)
    assert dense_auroc["x0"] > 0.7
    assert (dense_auroc.drop("x0") - 0.5).abs().max() < 0.08


@pytest.mark.parametrize("count", [3, 8, 20])
def test_find_markers_includes_last_features(count):
    X, labels = np.random.default_rng(0).normal(size=(30, 12)), np.arange(30) % 3
    expected = find_markers(X, labels).query(f"rank <= {count} or rank > {12 - count}")
    actual = find_markers(X, labels, max_features=count, include_low=True)
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True))
