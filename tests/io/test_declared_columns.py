"""Id, symbol and covariate columns, and lists of features."""

import numpy as np
import pandas as pd
import pytest

from lsbh_gpu.io import read_dataset
from lsbh_gpu.io.feature_list import match_feature_list, read_feature_list

PROBES = """probe_id,Gene Title,Gene Symbol,entrez,S1,S2,S3
1_at,a long title,XIST,7503,1.5,2.5,3.1
2_at,no signal,ZERO,11,0,0,0
3_at,b title,DDX3Y /// DDX3X,8653,2.5,1.1,3.2
4_at,c title,---,12,3.5,2.2,1.3
5_at,d title,HLA-A,3105,3.4,2.1,1.7
"""


def read_text(tmp_path, text, name="a.csv", **options):
    (tmp_path / name).write_text(text)
    return read_dataset(tmp_path / name, **options)


def test_read_dataset_keeps_symbols_beside_retained_features(tmp_path):
    data = read_text(tmp_path, PROBES)
    assert data.feature_names == ["1_at", "3_at", "4_at", "5_at"]
    assert data.symbols == ["XIST", "DDX3Y /// DDX3X", "", "HLA-A"]
    assert read_text(tmp_path, PROBES, symbol_column="entrez").symbols == ["7503", "8653", "12", "3105"]
    data = read_text(tmp_path, PROBES, id_column="entrez")
    assert (data.feature_names, data.sample_ids) == (["7503", "8653", "12", "3105"], ["S1", "S2", "S3"])


def test_read_dataset_matches_model_features_by_symbol(tmp_path):
    data = read_text(tmp_path, PROBES, feature_names=["HLA-A", "XIST"], samples_in="columns")
    assert (data.feature_names[0], data.feature_names[-1]) == ("XIST", "HLA-A")


@pytest.mark.parametrize(
    ("descriptions", "has_symbols"), [(["Xist", "Sry"], True), (["a gene", "na"], False)]
)
def test_read_dataset_reads_gct_descriptions_only_if_symbols(tmp_path, descriptions, has_symbols):
    text = "#1.2\n2\t2\nName\tDescription\tS1\tS2\np1\t{}\t1\t2\np2\t{}\t3\t5\n".format(*descriptions)
    assert read_text(tmp_path, text, "a.gct").symbols == (descriptions if has_symbols else None)


def test_read_dataset_takes_ids_from_declared_column(tmp_path):
    text = "sample,g1,code,g2\nS1,1.5,007,2.5\nS2,2.5,NA,1.2\nS3,0.5,12,3.3\n"
    (tmp_path / "s.csv").write_text("code,other,group\n12,007,a\n007,NA,b\nNA,12,c\n")
    data = read_text(tmp_path, text, id_column="code", labels=tmp_path / "s.csv")
    assert (data.sample_ids, data.feature_names) == (["007", "NA", "12"], ["g1", "g2"])
    assert data.labels.tolist() == ["b", "c", "a"]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_read_dataset_never_reads_covariates_as_features(tmp_path, is_transposed):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 5)), list("abcdefghijkl"), list("vwxyz"))
    (table.T if is_transposed else table).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    data = read_dataset(tmp_path / "a.csv", covariate_columns=["x"])
    assert data.feature_names == list("vwyz")
    np.testing.assert_allclose(data.parse_covariates(["x"])["x"], table["x"])


@pytest.mark.parametrize("sheet", ["id,batch\nS1,a\nS2,b\nS3,a\n", "id,batch,er\nS1,a,x\nS2,b,y\nS3,a,y\n"])
def test_read_dataset_infers_no_labels_from_covariates(tmp_path, sheet):
    (tmp_path / "s.csv").write_text(sheet)
    data = read_text(tmp_path, PROBES, labels=tmp_path / "s.csv", covariate_columns=["Batch"])
    assert data.labels is None
    assert data.parse_covariates(["Batch"])["Batch"].tolist() == list("aba")


@pytest.mark.parametrize(
    ("name", "last_cell", "message"),
    [
        ("age", ">89", "must be numeric, but 'S12' has '>89'"),
        ("age", "NA", "missing for 1 sample"),
        ("dose", "1", "no column 'dose'"),
    ],
)
def test_parse_covariates_rejects_bad_column(tmp_path, name, last_cell, message):
    rows = [f"S{row},{row}.5,{cell}" for row, cell in enumerate([*range(40, 52), last_cell])]
    data = read_text(tmp_path, "\n".join(["sample,g1,age", *rows]), covariate_columns=[name])
    with pytest.raises(ValueError, match=message):
        data.parse_covariates([name])


@pytest.mark.parametrize(
    "content",
    [
        b"XIST\nDDX3Y\nUTY\n",
        b"\xef\xbb\xbfgene\r\nxist \r\n\r\n3_at\r\nUTY",
        b"# chrX, chrY\nXIST # 5_at\nDDX3X\nUTY\n",
        b"XIST, DDX3Y, UTY",
        b"XIST DDX3Y UTY",
        b"['XIST', 'DDX3Y', 'UTY']",
        b'"","x"\n"1","XIST"\n"2","DDX3Y"\n"3","UTY"\n',
        b'"x"\n"1" "XIST"\n"2" "DDX3Y"\n"3" "UTY"\n',
        b"chr\tsymbol\nX\tXIST\nY\tDDX3Y\nY\tUTY\n",
        "XIST\nDDX3Y\nUTY\n".encode("utf-16"),
    ],
)
def test_match_feature_list_reads_common_layouts(tmp_path, content):
    (tmp_path / "list.txt").write_bytes(content)
    is_listed, note = match_feature_list(
        read_feature_list(tmp_path / "list.txt"), read_text(tmp_path, PROBES), "list.txt"
    )
    assert is_listed.tolist() == [True, True, False, False]
    assert note.endswith("2 of 3 names in list.txt matched. Not found: 'UTY'.")


def test_match_feature_list_matches_versions_and_duplicates(tmp_path):
    data = read_text(tmp_path, "gene,S1,S2\nENSG00000229807.12,1,2\nUTY,2,3\nUTY,3,5\nHLA.A,1,4\nTP53,5,1\n")
    is_listed, _ = match_feature_list([["ENSG00000229807"], ["UTY"], ["HLA-A"]], data, "list.txt")
    assert is_listed.tolist() == [True, True, True, True, False]
    with pytest.raises(ValueError, match=r"no name in list\.txt matches"):
        match_feature_list([["SRY"]], data, "list.txt")
    with pytest.raises(ValueError, match="lists all"):
        match_feature_list([data.feature_names], data, "list.txt")


def test_read_dataset_recognizes_annotations_behind_prefix(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).poisson(50, (30, 120))).add_prefix("gene")
    names = {"gene0": "meta_total_counts", "gene1": "Clinical.age", "gene2": "meta_tyrosine"}
    table.rename(columns=names).rename(index="S{}".format).to_csv(tmp_path / "a.csv", index_label="sample")
    assert list(read_dataset(tmp_path / "a.csv").annotations) == ["meta_total_counts", "Clinical.age"]
