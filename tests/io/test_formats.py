"""xlsx, Parquet, GCT, GEO and h5ad."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from lsbh_gpu.io import read_dataset

VALUES = np.array([[0.1 + 0.5, 0], [0, np.nan], [3, 4e-9]])
IDS, FEATURES, LABELS = ["001", "NA1", "c"], ["u", "v"], ["1", "01", "1"]
TABLE = pd.DataFrame(VALUES, index=IDS, columns=FEATURES).assign(kind=LABELS)
GCT = "#1.2\t\t\n2\t3\nName\tDescription\t001\tNA1\tc\nu\t7\t0.6\t0\t3\nv\t8\t0\t\t4e-9\n"
GEO = """!Series_title\t"One, two, three"
!Series_supplementary_file\t"suppl/GSE1_counts.txt.gz"

!Sample_title\t"first"\t"second"\t"third"
!Sample_geo_accession\t"001"\t"NA1"\t"c"
!Sample_status\t"Public"\t"Public"\t"Public"
!Sample_characteristics_ch1\t"kind: 1"\t"time: 10:30"\t"kind: 1"
!Sample_characteristics_ch1\t"time: 9:00"\t"kind: 01"\t""
!series_matrix_table_begin
"ID_REF"\t"001"\t"NA1"\t"c"
"u"\t0.6\t0\t3
"v"\t0\tnull\t4e-9
!series_matrix_table_end
"""


def read_and_verify(path):
    data = read_dataset(path, label_column="kind")
    assert_array_equal(data.values.toarray() if sparse.issparse(data.values) else data.values, VALUES)
    assert (data.sample_ids, data.feature_names, list(data.labels)) == (IDS, FEATURES, LABELS)
    return data


@pytest.mark.parametrize("table", [TABLE, TABLE.T], ids=["rows", "columns"])
def test_read_dataset_reads_xlsx(tmp_path, table):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        pd.DataFrame({"About": ["See the next sheet"]}).to_excel(writer, sheet_name="Notes", index=False)
        table.to_excel(writer, sheet_name="Data", startrow=2, startcol=0)
    assert "Read worksheet 'Data' of a.xlsx, and not 'Notes'." in read_and_verify(tmp_path / "a.xlsx").notes


@pytest.mark.parametrize("table", [TABLE, TABLE.reset_index(names="sample")], ids=["index", "column"])
def test_read_dataset_reads_parquet(tmp_path, table):
    pytest.importorskip("pyarrow")
    table.assign(treated=[True, False, True], batch=pd.array([1, None, 2])).to_parquet(tmp_path / "a.parquet")
    annotations = read_and_verify(tmp_path / "a.parquet").annotations
    assert annotations.to_dict("list") == {"treated": ["True", "False", "True"], "batch": ["1", None, "2"]}


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_read_h5ad_reads_dense_and_sparse_matrices(tmp_path, container):
    anndata = pytest.importorskip("anndata")
    matrix = container(np.pad(VALUES, [(0, 1), (0, 1)]))
    obs = pd.DataFrame({"kind": pd.Categorical([*LABELS, None]), "age": [1, 2.5, np.nan, 4]}, [*IDS, "d"])
    anndata.AnnData(matrix, obs, pd.DataFrame(index=[*FEATURES, "zero"])).write_h5ad(tmp_path / "a.h5ad")
    data = read_and_verify(tmp_path / "a.h5ad")
    assert isinstance(data.values, np.ndarray if container is np.array else sparse.csr_array)
    assert list(data.annotations["age"]) == ["1", "2.5", None]


def test_read_gct_reads_both_versions(tmp_path):
    (tmp_path / "a.gct").write_text(GCT)
    assert_array_equal(read_dataset(tmp_path / "a.gct").values, VALUES)
    annotated_gct = GCT.replace("1.2", "1.3").replace("2\t3\n", "2\t3\t1\t2\n")
    (tmp_path / "a.gct").write_text(
        annotated_gct.replace("\nu", "\nage\tna\t30\t41\t52\nkind\tna\t1\t01\t1\nu")
    )
    assert list(read_and_verify(tmp_path / "a.gct").annotations["age"]) == ["30", "41", "52"]
    with pytest.raises(ValueError, match="Omit --samples-in"):
        read_dataset(tmp_path / "a.gct", samples_in="rows")


def test_read_series_matrix_annotates_characteristics(tmp_path):
    (tmp_path / "a.txt").write_text(GEO)
    annotations = read_and_verify(tmp_path / "a.txt").annotations.to_dict("list")
    assert annotations == {"title": ["first", "second", "third"], "time": ["9:00", "10:30", None]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.gct", GCT[: GCT.index("v\t")], "declares 2 features and 3 samples, but there are 1 and 3"),
        ("a.txt", GEO[: GEO.index('"v"')], "truncated"),
        ("a.txt", GEO[: GEO.index('"u"')] + "!series_matrix_table_end\n", "is empty.*GSE1_counts"),
        ("a.xlsx", "text", "not an Excel workbook"),
        ("a.xls", "text", "Save the table as"),
        ("a.parquet", "text", "not a Parquet file|pip install"),
        ("a.h5ad", "text", "not an h5ad file|pip install"),
    ],
)
def test_read_dataset_rejects_corrupt_files(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_dataset(tmp_path / name)


@pytest.mark.parametrize(("name", "package"), [("a.parquet", "pyarrow"), ("a.h5ad", "anndata")])
def test_require_package_names_install_command(tmp_path, monkeypatch, name, package):
    monkeypatch.setattr("lsbh_gpu.io.rows.reader.find_spec", lambda module: None)
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=f"pip install {package}"):
        read_dataset(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("faithful.csv.gz", (272, 2)),
        ("golub.csv.gz", (72, 3571)),
        ("raw/GSE285754_series_matrix.txt.gz", (18, 757)),
        ("raw/lung200_write_table.txt", (56, 200)),
    ],
)
def test_read_dataset_reads_real_files_without_options(real_data, name, shape):
    assert read_dataset(real_data / name).values.shape == shape


def test_read_dataset_joins_real_gct_and_cls(real_data):
    data = read_dataset(real_data / "raw/all_aml_train.gct", labels=real_data / "raw/all_aml_train.cls")
    assert data.values.shape == (38, 7129)
    assert list(data.labels) == [name[:3] for name in data.sample_ids]
