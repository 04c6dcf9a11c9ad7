"""10x files, and the matrices and columns of h5ad files."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from lsbh_gpu.io import read_dataset
from lsbh_gpu.io.read import list_input_files

COUNTS = np.random.default_rng(0).poisson(1.5, (6, 4)) + np.eye(6, 4, dtype=int)
COUNTS[4:, 0] += 1
BARCODES = [f"AAAC{letter}-1" for letter in ("A", "C", "G", "T", "AA", "CC")]
IDS, SYMBOLS = [f"ENSG0000000000{index}" for index in range(4)], ["CD3E", "XIST", "XIST", "CD19"]
TYPES = ["Gene Expression"] * 3 + ["Antibody Capture"]


def write_matrix_market(directory, *, prefix="", version=3, suffix=".gz", counts=COUNTS):
    directory.mkdir(parents=True, exist_ok=True)
    buffer = io.BytesIO()
    scipy.io.mmwrite(buffer, sparse.coo_array(counts.T))
    columns = [IDS, SYMBOLS, TYPES][:version]
    contents = {
        "matrix.mtx": buffer.getvalue(),
        "barcodes.tsv": "\n".join(BARCODES).encode(),
        "features.tsv" if version == 3 else "genes.tsv": "\n".join(
            map("\t".join, zip(*columns, strict=True))
        ).encode(),
    }
    for name, content in contents.items():
        (directory / f"{prefix}{name}{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    return directory


def assert_counts(data, version):
    gene_count = 3 if version == 3 else 4
    assert sparse.issparse(data.values)
    np.testing.assert_array_equal(data.values.toarray(), COUNTS[:, :gene_count])
    assert (data.sample_ids, data.feature_names, data.symbols) == (
        BARCODES,
        IDS[:gene_count],
        SYMBOLS[:gene_count],
    )


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("prefix", "suffix"), [("", ""), ("", ".gz"), ("GSM1_tumor.1_", ".gz")])
def test_read_dataset_reads_matrix_market(tmp_path, version, prefix, suffix):
    directory = write_matrix_market(
        tmp_path / "filtered" / "hg19", prefix=prefix, version=version, suffix=suffix
    )
    for path in directory, directory.parent, directory / f"{prefix}matrix.mtx{suffix}":
        assert_counts(read_dataset(path), version)
        assert sorted(list_input_files(path)) == sorted(directory.iterdir())


def test_read_dataset_drops_empty_barcodes_and_joins_sheet(tmp_path):
    directory = write_matrix_market(
        tmp_path / "raw_feature_bc_matrix", counts=COUNTS * (np.arange(6) > 0)[:, None]
    )
    pd.DataFrame({"barcode": BARCODES, "donor": list("aabbcc")})[::-1].to_csv(tmp_path / "s.csv", index=False)
    data = read_dataset(directory, labels=tmp_path / "s.csv", covariate_columns=["donor"])
    assert (data.labels, data.annotations["donor"].tolist()) == (None, list("abbcc"))
    assert all(text in " ".join(data.notes) for text in ("empty droplets", "Antibody Capture"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b_matrix.mtx", "", "2 matrices"),
        ("barcodes.tsv", "AAAC-1\n", "4 rows and 6 columns"),
        ("matrix.mtx", "%%MatrixMarket matrix coordinate integer general\n4 6 9\n1 1 1\n", "truncated"),
        ("features.tsv", None, "needs features.tsv or genes.tsv"),
    ],
)
def test_read_dataset_rejects_inconsistent_directory(tmp_path, name, content, message):
    path = write_matrix_market(tmp_path, suffix="") / name
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read_dataset(tmp_path)


@pytest.mark.parametrize("version", [2, 3])
def test_read_dataset_reads_10x_hdf5(tmp_path, version):
    h5py, matrix = pytest.importorskip("h5py"), sparse.csc_array(COUNTS.T)
    keys = (
        ["features/id", "features/name", "features/feature_type"] if version == 3 else ["genes", "gene_names"]
    )
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("matrix" if version == 3 else "GRCh38")
        for key in "data", "indices", "indptr", "shape":
            group[key] = getattr(matrix, key)
        for key, names in zip(["barcodes", *keys], [BARCODES, IDS, SYMBOLS, TYPES], strict=False):
            group[key] = np.array(names, "S")
    assert_counts(read_dataset(tmp_path / "a.h5"), version)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["umi"] = [1, 2]
    with pytest.raises(ValueError, match="not a 10x"):
        read_dataset(tmp_path / "b.h5")


@pytest.fixture
def h5ad_path(tmp_path):
    obs = pd.DataFrame({"barcode": BARCODES, "age": [1, 2, 3, 4, 5, np.nan]}, list("abcdef"))
    adata = pytest.importorskip("anndata").AnnData(
        COUNTS + 0.5, obs, pd.DataFrame({"feature_name": SYMBOLS}, IDS)
    )
    adata.raw = adata.copy()
    adata = adata[:, :3].copy()
    adata.layers["counts"], adata.obsm["X_pca"] = sparse.csc_matrix(COUNTS[:, :3]), COUNTS[:, :2] - 0.5
    adata.write_h5ad(tmp_path / "a.h5ad")
    return tmp_path / "a.h5ad"


def test_read_dataset_selects_h5ad_matrix_and_ids(h5ad_path):
    data = read_dataset(h5ad_path, layer="counts", id_column="barcode")
    assert_counts(data, 3)
    assert data.annotations.to_dict("list") == {"age": [*"12345", None]}
    np.testing.assert_array_equal(read_dataset(h5ad_path, layer="raw").values, COUNTS + 0.5)
    data = read_dataset(h5ad_path, use_rep="X_pca")
    np.testing.assert_array_equal(data.values, COUNTS[:, :2] - 0.5)
    assert data.feature_names == ["X_pca_1", "X_pca_2"]
    assert read_dataset(h5ad_path, id_column="feature_name").feature_names == ["CD3E", "XIST", "XIST.1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "count"}, "--layer.*'counts', 'raw'"),
        ({"use_rep": "pca"}, "--use-rep.*'X_pca'"),
        ({"layer": "counts", "use_rep": "X_pca"}, "exclude each other"),
        ({"id_column": "cell"}, "--id-column.*'barcode'"),
        ({"id_column": "age"}, "empty for the sample 'f'"),
        ({"symbol_column": "symbol"}, "--symbol-column.*'feature_name'"),
    ],
)
def test_read_dataset_rejects_absent_h5ad_key(h5ad_path, options, message):
    with pytest.raises(ValueError, match=message):
        read_dataset(h5ad_path, **options)
