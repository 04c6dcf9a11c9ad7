import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from lsbh_gpu import LSBH, find_subgroups, load, restore_model
from tests.cohorts import make_cohort

anndata = pytest.importorskip("anndata")


def make_anndata(distance=3.0):
    X, y, _ = make_cohort(0, distance=distance)
    obs = pd.DataFrame({"kind": pd.Categorical(y)}, X.index)
    return anndata.AnnData(sparse.csr_matrix(X), obs, pd.DataFrame(index=X.columns))


def test_find_subgroups_stores_results_that_survive_h5ad(tmp_path):
    adata, (X, y, _) = make_anndata(), make_cohort(0)
    assert find_subgroups(adata, "kind") is None
    adata.write_h5ad(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad")
    labels, results = LSBH().fit(X, y).labels_, adata.uns["lsbh"]
    assert adata.obs["lsbh"].dtype == "category"
    assert adata.obs["lsbh"].tolist() == labels.astype(str).tolist()
    np.testing.assert_array_equal(adata.obsm["X_lsbh"][y == "b", 0] >= 0, labels[y == "b"] == 1)
    offsets = adata.X @ adata.varm["lsbh_loadings"] - adata.obsm["X_lsbh"]
    np.testing.assert_allclose(offsets.std(axis=0), 0, atol=1e-9)
    assert (results["axes"][0], results["params"]["groupby"]) == ("b: s1", "kind")
    assert results["subgroups"]["size"].tolist() == [40, 40, 40]
    (tmp_path / "model.json").write_text(results["model"])
    np.testing.assert_array_equal(load(tmp_path / "model.json").predict(X, y), labels)


def test_find_subgroups_stores_result_without_subgroups(tmp_path):
    adata = make_anndata(distance=0)
    result = find_subgroups(adata, mask_var=np.arange(40) < 30, key_added="k", copy=True)
    result.write_h5ad(tmp_path / "a.h5ad")
    assert anndata.read_h5ad(tmp_path / "a.h5ad").obs["k"].unique().tolist() == ["0"]
    assert not adata.uns


def test_find_subgroups_analyzes_mask_layer_or_representation():
    adata = make_anndata()
    adata.layers["kept"], adata.obsm["X_pca"], adata.X = adata.X, adata.X[:, :5].toarray(), 0 * adata.X
    adata.var["chosen"] = np.arange(40) >= 3
    find_subgroups(adata, "kind", layer="kept", mask_var="chosen")
    assert np.flatnonzero(adata.varm["lsbh_loadings"][:, 0])[0] == 3
    find_subgroups(adata, "kind", use_rep="X_pca")
    assert adata.obs["lsbh"].nunique() == 3
    assert "lsbh_loadings" not in adata.varm
    with pytest.raises(KeyError, match=r"adata\.obs has no 'type'"):
        find_subgroups(adata, "type")


def make_counts(seed):
    """Make counts at two depths, in which every third observation has 8 times as much of 5 genes."""
    means = np.random.default_rng(9).lognormal(3, 0.5, 200) * np.repeat([1, 3], 45)[:, None]
    means[::3, :5] *= 8
    return anndata.AnnData(np.random.default_rng(seed).poisson(means).astype(float))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_find_subgroups_computes_size_factors_before_mask(tmp_path, convert):
    """The mask holds only markers, so their own total would cancel the subgroup."""
    adata, new, expected = make_counts(0), make_counts(1), (np.arange(90) % 3 != 0).astype(int)
    adata.X = convert(adata.X)
    find_subgroups(adata, mask_var=np.arange(200) < 4)
    assert adata.obs["lsbh"].astype(int).tolist() == expected.tolist()
    assert not adata.varm["lsbh_loadings"][4:].any()
    (tmp_path / "model.json").write_text(adata.uns["lsbh"]["model"])
    result = load(tmp_path / "model.json").apply(new.X, sample_ids=new.obs_names, feature_names=new.var_names)
    assert result.assignments["subgroup"].tolist() == expected.tolist()


def test_find_subgroups_allows_repeated_names_outside_mask():
    adata = make_counts(0)
    adata.var_names = [*adata.var_names[:198], "0", "0"]
    find_subgroups(adata, mask_var=np.arange(200) < 20)
    assert adata.obs["lsbh"].nunique() == 2
    with pytest.raises(ValueError, match="var_names_make_unique"):
        find_subgroups(adata)


@pytest.mark.parametrize("is_sparse", [True, False])
def test_find_subgroups_loads_backed_matrix(tmp_path, is_sparse):
    adata = make_anndata()
    adata.X = adata.X if is_sparse else adata.X.toarray()
    adata.write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    for data in adata, backed:
        find_subgroups(data, "kind", mask_var=np.arange(40) < 30)
    assert backed.obs["lsbh"].tolist() == adata.obs["lsbh"].tolist()
    with pytest.raises(ValueError, match="to_memory"):
        find_subgroups(backed, copy=True)
    backed.file.close()


def test_find_subgroups_computes_dask_matrix():
    adata, lazy = make_anndata(), make_anndata()
    lazy.X = pytest.importorskip("dask.array").from_array(adata.X, chunks=(50, 40), asarray=False)
    for data in adata, lazy:
        find_subgroups(data, "kind")
    assert lazy.obs["lsbh"].tolist() == adata.obs["lsbh"].tolist()


def test_find_subgroups_stores_markers_and_colors_in_scanpy_layout(tmp_path):
    adata = make_counts(0)
    find_subgroups(adata, n_markers=7)
    adata.write_h5ad(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad")
    markers, subgroup = adata.uns["lsbh_markers"], adata.obs["lsbh"].iloc[0]
    assert markers["names"].dtype.names == tuple(adata.obs["lsbh"].cat.categories)
    assert (markers["params"]["groupby"], len(markers["names"])) == ("lsbh", 7)
    assert sorted(markers["names"][subgroup][:5]) == list("01234")
    assert markers["logfoldchanges"][subgroup][:5] == pytest.approx(3, abs=0.5)
    assert np.isnan(markers["pvals"][subgroup]).all()
    assert len(set(adata.uns["lsbh_colors"])) == 2
    find_subgroups(adata, n_markers=0)
    assert "lsbh_markers" not in adata.uns


def test_find_subgroups_reads_raw_and_leading_components():
    adata, expected = make_counts(0), (np.arange(90) % 3 != 0).astype(int).astype(str).tolist()
    adata.raw = adata.copy()
    adata = adata[:, 40:1:-1].copy()
    adata.X = np.zeros(adata.shape)
    find_subgroups(adata, use_raw=True, mask_var=np.ones(adata.n_vars, bool))
    assert adata.obs["lsbh"].tolist() == expected
    assert adata.var_names[np.abs(adata.varm["lsbh_loadings"][:, 0]).argmax()] in "234"
    scores = np.random.default_rng(0).normal(size=(90, 4))
    scores[::3, 0] += 12
    scores[::2, 3] += 12
    adata.obsm["X_pca"] = scores
    find_subgroups(adata, n_pcs=3)
    assert adata.obs["lsbh"].tolist() == expected
    assert sorted(adata.uns["lsbh_markers"]["names"]["0"][:5]) == list("01234")
    with pytest.raises(ValueError, match="at most the 4 columns"):
        find_subgroups(adata, n_pcs=5)


@pytest.mark.parametrize("arguments", [{}, {"mask_var": np.arange(40) < 30}, {"n_pcs": 30}])
def test_restore_model_reproduces_adjusted_fit(tmp_path, arguments):
    adata = make_anndata()
    adata.obs["batch"] = np.tile(list("xxyy"), 30)
    adata.obsm["X_pca"] = adata.X.toarray() + 6 * np.outer(adata.obs["batch"] == "x", np.arange(40) >= 20)
    adata.X = sparse.csr_matrix(adata.obsm["X_pca"])
    find_subgroups(adata, "kind", covariates="batch", **arguments)
    labels, is_split = adata.obs["lsbh"].to_numpy(int), adata.obs["kind"] == "b"
    assert adjusted_rand_score(make_cohort(0)[2][is_split], labels[is_split]) == 1
    np.testing.assert_array_equal(adata.obsm["X_lsbh"][is_split, 0] >= 0, labels[is_split] == 1)
    adata.write_h5ad(tmp_path / "a.h5ad")
    model, X, _ = restore_model(anndata.read_h5ad(tmp_path / "a.h5ad"))
    np.testing.assert_array_equal(model.labels_, labels)
    assert model.assess_stability(X, n_subsamples=3).stability_[is_split].mean() > 0.9
    with pytest.raises(ValueError, match="find_subgroups first"):
        restore_model(adata, "other")
