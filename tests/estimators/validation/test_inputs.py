"""Array types, index alignment, orientation and score names in the Python API."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator

from lsbh_gpu import LSBH, PRIM, HigherCriticism, ScreenedKMeans, SparsePCA, critical_bandwidth, prim_grid
from lsbh_gpu.describe import confounders, short_rules
from lsbh_gpu.estimators.validation.feature_matrix import validate_feature_matrix
from lsbh_gpu.estimators.validation.identifiers import match_names
from lsbh_gpu.estimators.validation.sample_arguments import align_to_frame, align_to_samples, get_sample_index
from lsbh_gpu.model.rule_text import choose_score_prefix
from lsbh_gpu.report import Plots
from tests.fitted import make_fitted_model, make_shifted_groups

GROUPS = np.arange(60) // 30
VALUES = make_shifted_groups(GROUPS, n_features=6, n_shifted=3)
FRAME = pd.DataFrame(VALUES, [f"S{row}" for row in range(60)], list("abcdef"))
ORDER = np.random.default_rng(0).permutation(60)
require = pytest.importorskip


def write_hdf5(directory):
    """Return `VALUES` as a dataset of an open HDF5 file."""
    return require("h5py").File(directory / "x.h5", "w").create_dataset("X", data=VALUES)


def write_backed_matrix(directory):
    """Return `VALUES` as the sparse matrix of a backed AnnData."""
    anndata = require("anndata")
    anndata.AnnData(sparse.csc_matrix(VALUES)).write_h5ad(directory / "x.h5ad")
    return anndata.read_h5ad(directory / "x.h5ad", backed="r").X


def write_memmap(directory):
    """Return `VALUES` as a read-only memory map."""
    np.save(directory / "x.npy", VALUES)
    return np.load(directory / "x.npy", mmap_mode="r")


DENSE_TYPES = {
    "list": lambda _: VALUES.tolist(),
    "list of series": lambda _: [row[:: 1 if name == "S0" else -1] for name, row in FRAME.iterrows()],
    "matrix": lambda _: VALUES.view(np.matrix),
    "masked": lambda _: np.ma.array(VALUES),
    "structured": lambda _: FRAME.to_records(index=False),
    "memmap": write_memmap,
    "nullable": lambda _: FRAME.astype("Float64"),
    "categorical": lambda _: FRAME.astype({"a": "category", "b": object}),
    "pandas sparse": lambda _: FRAME.astype(pd.SparseDtype(float, 0.0)),
    "h5py": write_hdf5,
    "zarr": lambda _: require("zarr").array(VALUES),
    "dask array": lambda _: require("dask.array").from_array(VALUES, chunks=20),
    "dask frame": lambda _: require("dask.dataframe").from_pandas(FRAME, npartitions=2, sort=False),
    "arrow": lambda _: require("pyarrow").table(FRAME.to_dict("list")),
    "polars": lambda _: require("polars").DataFrame(FRAME.to_dict("list")),
    "polars lazy": lambda _: require("polars").LazyFrame(FRAME.to_dict("list")),
    "xarray": lambda _: require("xarray").DataArray(FRAME),
    "xarray without coordinates": lambda _: require("xarray").DataArray(VALUES),
    "torch": lambda _: require("torch").tensor(VALUES, requires_grad=True),
}
SPARSE_TYPES = {
    **{
        name: lambda _, name=name: sparse.coo_matrix(VALUES).asformat(name)
        for name in ("coo", "csc", "bsr", "lil", "dok", "dia")
    },
    "backed": write_backed_matrix,
    "dask sparse": lambda _: require("dask.array").from_array(
        sparse.csr_matrix(VALUES), chunks=(20, 6), asarray=False
    ),
}


@pytest.mark.parametrize("name", [*DENSE_TYPES, *SPARSE_TYPES])
def test_validate_feature_matrix_converts_array_type(name, tmp_path):
    X = (DENSE_TYPES | SPARSE_TYPES)[name](tmp_path)
    np.testing.assert_array_equal(
        validate_feature_matrix(BaseEstimator(), X, reset=True).gather_block(), VALUES
    )
    np.testing.assert_allclose(critical_bandwidth(X), critical_bandwidth(VALUES))
    assert len(get_sample_index(X, 60)) == 60


@pytest.mark.parametrize("name", DENSE_TYPES)
def test_dense_estimators_accept_array_type(name, tmp_path):
    X = DENSE_TYPES[name](tmp_path)
    np.testing.assert_array_equal(
        PRIM().fit(X, GROUPS).predict(X), PRIM().fit(VALUES, GROUPS).predict(VALUES)
    )
    np.testing.assert_allclose(SparsePCA(1).fit(X).transform(X), SparsePCA(1).fit_transform(VALUES))


@pytest.mark.parametrize(
    "X",
    [
        np.ma.masked_equal([[1, -9], [3, 4]], -9),
        np.array([[1, pd.NA], [3, 4]], object),
        pd.DataFrame({"a": [1, 3], "b": [None, 4]}, dtype="Int64"),
        pd.DataFrame({"a": [1, 3], "b": [pd.NA, 4]}),
        pd.DataFrame({"a": [1, 3], "b": pd.Categorical([None, 4])}),
        pd.DataFrame({"a": [1, 3], "b": [np.nan, 4]}).astype(pd.SparseDtype(float)),
    ],
)
def test_validate_feature_matrix_preserves_missing_values(X):
    np.testing.assert_array_equal(
        validate_feature_matrix(BaseEstimator(), X, reset=True).gather_block(), [[1, np.nan], [3, 4]]
    )


@pytest.mark.parametrize(
    "fit",
    [
        LSBH().fit,
        SparsePCA().fit,
        HigherCriticism().fit,
        ScreenedKMeans().fit,
        critical_bandwidth,
        lambda X: PRIM().fit(X, GROUPS),
    ],
)
@pytest.mark.parametrize(
    ("create_input", "message"),
    [
        (lambda: require("anndata").AnnData(VALUES), "find_subgroups"),
        (lambda: [require("anndata").AnnData(VALUES)], "list of AnnData"),
        (lambda: Path("counts.csv"), "read_dataset"),
        (lambda: FRAME.to_dict("list"), "got dict"),
        (lambda: (row for row in VALUES), "got generator"),
        (lambda: FRAME.assign(day=pd.Timestamp("2020-01-01")), "'day' must hold real numbers"),
        (lambda: FRAME.assign(stay=pd.Timedelta(days=1)), "'stay' must hold real numbers"),
        (lambda: FRAME.assign(site=pd.Categorical(["x"] * 60)), "'site' holds text"),
    ],
)
def test_fit_rejects_unsupported_input(fit, create_input, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(create_input())


def test_fit_rejects_oversized_lazy_array_before_loading():
    with pytest.raises(MemoryError, match="GB"):
        LSBH().fit(require("dask.array").zeros((10**6, 10**6), chunks=10**5))


@pytest.mark.parametrize(
    ("samples", "index", "expected"),
    [
        (list("cab"), list("abc"), [2, 0, 1]),
        (list("ca"), list("abbc"), [3, 0]),
        (list("aab"), list("ba"), [1, 1, 0]),
        (list("aab"), list("aab"), [0, 1, 2]),
        ([2, 0, 1], range(3), [2, 0, 1]),
        (range(3), [2, 0, 1], [1, 2, 0]),
        ([3, 1], range(4), [3, 1]),
        (["2", "0", "1"], range(3), [2, 0, 1]),
        (["14", "12"], [12.0, 14.0], [1, 0]),
        ([("b", 1), ("a", 1)], [("a", 1), ("b", 1)], [1, 0]),
        (list("cab"), range(3), [0, 1, 2]),
        (range(3), list("cab"), [0, 1, 2]),
        ([7, 1, 4], range(3), [0, 1, 2]),
        (range(3), [7, 1, 4], [0, 1, 2]),
        ([0, 1, 0, 1], range(4), [0, 1, 2, 3]),
    ],
)
def test_align_to_samples_aligns_by_index(samples, index, expected):
    y = pd.Series(range(len(index)), pd.Index(index))
    assert align_to_samples("y", y, pd.Index(samples)).tolist() == expected


@pytest.mark.parametrize(
    ("samples", "index", "message"),
    [
        (list("abc"), list("abd"), r"no entry for the samples \['c'\]"),
        (list("abc"), [5, 3, 4], "no entry"),
        (list("aab"), list("aba"), r"repeat the ids \['a'\]"),
        ([2, 2, 0], range(3), "repeat the ids"),
        (range(3), range(5), "each of the 3 samples"),
    ],
)
def test_align_to_samples_rejects_unmatched_index(samples, index, message):
    with pytest.raises(ValueError, match=message):
        align_to_samples("y", pd.Series(0, index), pd.Index(samples))


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: require("dask.dataframe").from_pandas(y[::-1], npartitions=2, sort=False),
        lambda y: require("xarray").DataArray(y[::-1]),
        lambda y: require("pyarrow").array(y),
        lambda y: y[::-1].to_frame(),
        pd.Categorical,
        pd.Index,
    ],
)
def test_align_to_samples_converts_array_type(convert):
    y = pd.Series(GROUPS, FRAME.index)
    assert align_to_samples("y", convert(y), FRAME.index).tolist() == GROUPS.tolist()


def test_align_to_samples_uses_position_for_array():
    y = pd.Series(range(60), ORDER)
    assert align_to_samples("y", y, get_sample_index(VALUES, 60)).tolist() == list(range(60))


def test_align_to_frame_uses_index_replaced_by_sample_ids():
    X, y = pd.DataFrame(VALUES).iloc[ORDER], pd.Series(range(60))
    assert align_to_frame(X, FRAME.index, y=y)[0].tolist() == ORDER.tolist()


def test_prim_aligns_response_and_weights():
    y, weights = pd.Series(VALUES[:, 0], FRAME.index), pd.Series(np.arange(60.0), FRAME.index)
    expected, actual = PRIM().fit(FRAME, y), PRIM().fit(FRAME, y.iloc[ORDER])
    np.testing.assert_array_equal(actual.predict(FRAME), expected.predict(FRAME))
    assert actual.score(FRAME, y.iloc[ORDER], weights[::-1]) == expected.score(FRAME, y, weights)
    assert prim_grid(FRAME, y.iloc[ORDER], [0.1], [0.2]).mean == prim_grid(FRAME, y, [0.1], [0.2]).mean


METADATA = pd.DataFrame({"batch": np.array(["x", "y"])[GROUPS]}, FRAME.index)


@pytest.mark.parametrize("X", [FRAME, FRAME.iloc[ORDER], VALUES])
@pytest.mark.parametrize(
    "annotations",
    [
        METADATA.iloc[ORDER[::-1]],
        METADATA["batch"][::-1],
        {"batch": METADATA["batch"][::-1]},
        METADATA.iloc[ORDER[::-1]].reset_index(),
        METADATA.reset_index().iloc[ORDER[::-1]],
        pd.concat([METADATA.rename("other{}".format)[:7], METADATA]),
    ],
)
def test_confounders_aligns_annotations(X, annotations):
    model = make_fitted_model(FRAME, GROUPS)
    actual, expected = (
        table.query("column == 'batch'").reset_index(drop=True)
        for table in (confounders(model, X, annotations), confounders(model, FRAME, METADATA))
    )
    assert expected["flagged"].all()
    pd.testing.assert_frame_equal(actual, expected)


def test_confounders_pairs_unindexed_annotations_with_passed_rows():
    table = confounders(make_fitted_model(FRAME, GROUPS), FRAME.iloc[ORDER], {"batch": GROUPS[ORDER]})
    assert table.query("column == 'batch'")["effect"].item() == pytest.approx(1)


def test_describing_functions_restore_training_order():
    model, X = LSBH().fit(FRAME), FRAME.iloc[ORDER]
    pd.testing.assert_frame_equal(short_rules(model, X), short_rules(model, FRAME))
    assert Plots(model, X).sample_ids.equals(FRAME.index)
    assert Plots(model, X, sample_ids=ORDER).sample_ids.tolist() == list(range(60))
    expected = model.assess_stability(FRAME, n_subsamples=2).stability_
    np.testing.assert_array_equal(model.assess_stability(X, n_subsamples=2).stability_, expected)


@pytest.mark.parametrize("is_fit_permuted", [False, True])
@pytest.mark.parametrize(
    ("estimator", "method"),
    [(PRIM(), "predict"), (SparsePCA(1), "transform"), (HigherCriticism(), "transform"), (LSBH(), "predict")],
)
def test_predict_rejects_permuted_numbered_columns(estimator, method, is_fit_permuted):
    frames = [pd.DataFrame(VALUES), pd.DataFrame(VALUES).iloc[:, ::-1]]
    estimator.fit(frames[is_fit_permuted], GROUPS)
    with pytest.raises(ValueError, match="same order"):
        getattr(estimator, method)(frames[not is_fit_permuted])


def make_names(form, count=120):
    """Make `count` numbered names, or gene symbols if `form` is "symbols"."""
    if form == "symbols":
        return ["TP53", "MYC", "EGFR", *(f"ZNF{number}" for number in range(count - 3))]
    return range(count) if form is None else [form.format(number) for number in range(count)]


@pytest.mark.parametrize(
    ("rows", "columns"),
    [("ENSG{:011}", "liver{}"), ("{}_at", None), ("symbols", "liver{}"), ("g{}", "S{}"), (None, "GSM{}")],
)
def test_validate_feature_matrix_rejects_features_in_rows(rows, columns):
    X = pd.DataFrame(1.0, make_names(rows), make_names(columns, 20))
    with pytest.raises(ValueError, match="Transpose"):
        validate_feature_matrix(BaseEstimator(), X, reset=True)
    for accepted in X.T, X.to_numpy():
        assert validate_feature_matrix(BaseEstimator(), accepted, reset=True).shape == accepted.shape


@pytest.mark.parametrize(
    ("rows", "columns"),
    [("symbols", "symbols"), ("symbols", "PC{}"), ("GSM{}", "GSM{}"), (None, "s{}"), ("G{}", "P{:05}")],
)
def test_validate_feature_matrix_accepts_ambiguous_names(rows, columns):
    X = pd.DataFrame(1.0, make_names(rows), make_names(columns, 20))
    assert validate_feature_matrix(BaseEstimator(), X, reset=True).shape == (120, 20)


def test_match_names_requires_unique_rewriting():
    names = ["HLA.A", "ENSG00000141510.17", "7157.0", "a.b", "CD4+", "TP53.1"]
    reference = ["7157", "ENSG00000141510", "HLA-A", "a-b", "a b", "CD4-", "TP53"]
    assert match_names(names, reference) == {0: 2, 1: 1, 2: 0}


@pytest.mark.parametrize(
    ("names", "expected"), [(["S1", "s", "s1a"], "s"), (["s2"], "score"), (["s1", "score1"], "score_")]
)
def test_choose_score_prefix_avoids_feature_names(names, expected):
    assert choose_score_prefix(names) == expected


def test_score_names_agree_in_rules_tables_and_plots():
    X = FRAME.rename(columns={"a": "s1"})
    model = make_fitted_model(X, GROUPS)
    assert "if score1 >= 0" in str(model.rules_)
    assert set(model.features_["score"]) == {"score1"}
    assert Plots(model, X).loadings().axes[0].get_xlabel() == "weight in score1"


@pytest.mark.parametrize(("X", "options"), [(FRAME, {}), (VALUES, {"feature_names": list("abcdef")})])
def test_fit_aligns_feature_mask_by_name(X, options):
    mask = pd.Series(np.arange(6) < 3, FRAME.columns)
    for equivalent in mask[::-1], mask.reset_index(drop=True), mask.tolist():
        model = LSBH(peel_fraction=0.1, min_support=0.1).fit(X, feature_mask=equivalent, **options)
        assert model.subgroups_["size"].tolist() == [30, 30]
        assert set(model.features_["feature"]) <= set("abc")
    with pytest.raises(ValueError, match="feature_mask must have each of X's columns"):
        LSBH().fit(X, feature_mask=mask.rename(str.upper), **options)


@pytest.mark.parametrize("form", ["{}-1", "pbmc_{}-1", "{}.1", "{}-1_2"])
def test_validate_feature_matrix_rejects_cell_barcodes_in_columns(form):
    sequences = ["".join(bases) for bases in np.random.default_rng(0).choice(list("ACGT"), (14, 16))]
    X = pd.DataFrame(np.ones((40, 14)), make_names("f{}", 40), [form.format(name) for name in sequences])
    with pytest.raises(ValueError, match="samples in rows"):
        validate_feature_matrix(BaseEstimator(), X, reset=True)
    for accepted in X.T, X.set_axis(sequences, axis=1):
        assert validate_feature_matrix(BaseEstimator(), accepted, reset=True).shape == accepted.shape
