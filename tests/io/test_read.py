"""Delimited text: delimiters, headers, ids, orientation and error messages."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lsbh_gpu.io import read_dataset

CLEAN_TABLE = (
    "sample,label,site,CD4,CD8\n001,1,Köln,0.5,-12.25\nNA1,01,Oslo,,3\n"
    "s3,NA1,Köln,1500.75,4\ns4,1,Oslo,2,0.001\n"
)
VALUES = [[0.5, -12.25], [np.nan, 3], [1500.75, 4], [2, 0.001]]
GENE_TABLE = "gene,A,B,C\nCD4,1,2,3\nCD8,4,5,6.5\nCD19,7,8,9\n"
GENE_VALUES = [[1, 4, 7], [2, 5, 8], [3, 6.5, 9]]


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_dataset(tmp_path / name, **options)

    return read_text


def has_note(data, text):
    return any(text in note for note in data.notes)


def insert_after_header(text, line):
    return text.replace("\n", f"\n{line}\n", 1)


EQUIVALENT_TABLES = {
    "clean": CLEAN_TABLE,
    "tabs": CLEAN_TABLE.replace(",", "\t"),
    "bars": CLEAN_TABLE.replace(",", "|"),
    "spaces": CLEAN_TABLE.replace(",,", ",NA,").replace(",", "   "),
    "decimal commas": CLEAN_TABLE.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN_TABLE.replace(",", "\t").replace(".", ","),
    "Windows": "\ufeff" + CLEAN_TABLE.replace("\n", "\r\n"),
    "title": "Study 7\nExported,2024\n\n" + CLEAN_TABLE,
    "padded title": "Study 7,,,,\n,,,,\n" + CLEAN_TABLE,
    "comments": "# made by a, b, c, d, e\n# v2\n" + CLEAN_TABLE,
    "blank lines": CLEAN_TABLE.replace("\n", "\n\n,,,,\n"),
    "trailing separators": CLEAN_TABLE.replace("\n", ",,\n"),
    "margin": "".join(f",{line}\n" for line in CLEAN_TABLE.splitlines()),
    "padded cells": CLEAN_TABLE.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN_TABLE.splitlines()),
    "column name case": CLEAN_TABLE.replace("sample,label", "Sample ID,LABEL"),
    "units": insert_after_header(CLEAN_TABLE, ",,,pg/ml,"),
    "repeated header": CLEAN_TABLE.replace("s3,", CLEAN_TABLE.splitlines()[0] + "\ns3,"),
    "total and footnote": CLEAN_TABLE + "Total,,,1503.25,-5.249\nMeasured in March\n",
    "typographic numbers": CLEAN_TABLE.replace("-12", "−12").replace("1500.75", '"1,500.75"'),
    "decomposed accent": CLEAN_TABLE.replace("ö", "o\u0308", 1),
    "row numbers": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN_TABLE.splitlines())),
} | {
    missing_text: CLEAN_TABLE.replace(",,", f",{missing_text},")
    for missing_text in ("NA", "n/a", "NaN", "#N/A", "null", "-", ".", "?")
}


@pytest.mark.parametrize("variant", EQUIVALENT_TABLES)
def test_read_dataset_is_invariant_to_formatting(read_text, variant):
    data = read_text(EQUIVALENT_TABLES[variant], label_column="label")
    assert_array_equal(data.values, VALUES)
    assert data.sample_ids == ["001", "NA1", "s3", "s4"]
    assert data.feature_names == ["CD4", "CD8"]
    assert list(data.labels) == ["1", "01", "NA1", "1"]
    assert list(data.annotations["site"]) == ["Köln", "Oslo", "Köln", "Oslo"]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("A\tB\tC\nCD4\t1\t2\t3\nCD8\t4\t5\t6.5\nCD19\t7\t8\t9\nACTB\t0\t0\t0\n", "one cell short"),
        (GENE_TABLE + "CD3,0,0,0\n", "1 feature with only zeros: 'CD3'"),
        (GENE_TABLE + "CD3,,NA,\n", "1 feature without any value: 'CD3'"),
        (GENE_TABLE + "__no_feature,90,80,70\n", "__no_feature"),
        (insert_after_header(GENE_TABLE, "sex,F,M,F"), "annotations, not features: 'sex'"),
        (
            "# Program:featureCounts\nGeneid\tChr\tStart\tLength\tA\tB\tC\nCD4\t1\t5\t900\t1\t2\t3\n"
            "CD8\t2\t7;9\t800\t4\t5\t6.5\nCD19\tX\t8\t700\t7\t8\t9\n",
            "'Chr', 'Start', 'Length'",
        ),
    ],
)
def test_read_dataset_reads_features_in_rows(read_text, text, note):
    data = read_text(text)
    assert_array_equal(data.values, GENE_VALUES)
    assert (data.sample_ids, data.feature_names) == (["A", "B", "C"], ["CD4", "CD8", "CD19"])
    assert has_note(data, note)


def test_deduplicate_names_skips_suffixes_in_use(read_text):
    data = read_text(GENE_TABLE + "CD4,1,1,2\nCD4.1,3,3,4\n")
    assert data.feature_names == ["CD4", "CD8", "CD19", "CD4.2", "CD4.1"]
    assert has_note(data, "'CD4'")


@pytest.mark.parametrize(
    ("text", "features", "first_id"),
    [
        ("length,width,Name\n5.1,3,a\n4.9,3,a\n6.2,2,b\n6.3,2,b\n6.4,2,b\n", ["length", "width"], "1"),
        ("a,b,target\n5.1,3,0\n4.9,3,1\n6.2,2,2\n6.2,2,2\n", ["a", "b"], "1"),
        ('"","a","b"\n"1",5,3\n"2",4,3\n"3",6,2\n', ["a", "b"], "1"),
        ("a b\n1 5 3\n2 4 3\n3 6 2\n", ["a", "b"], "1"),
        (",Unnamed: 0,0,1\n0,0,5,3\n1,1,4,3\n2,2,6,2\n", ["0", "1"], "0"),
        ("X,a,b,sex\n2,5,3,F\n5,4,3,M\n9,6,2,F\n", ["a", "b"], "2"),
        ("a,b,patient_id\n5,3,7012\n4,3,311\n6,2,950\n", ["a", "b"], "7012"),
        ("sample,batch,well,BID,cells\n17,1,1_1,5,3\n4,2,1_2,4,3\n9,1,2_1,6,2\n", ["BID", "cells"], "17"),
        ("gene,sample,a\nTP53,m1,5\nTP53,m2,4\nMYC,m3,6\n", ["a"], "m1"),
        ("thickness mm\n0.5\n0.25\n0.75\n", ["thickness mm"], "1"),
    ],
)
def test_read_dataset_excludes_ids_and_codes(read_text, text, features, first_id):
    data = read_text(text)
    assert (data.feature_names, data.sample_ids[0], data.labels) == (features, first_id, None)


AMBIGUOUS_TABLE = "id,liver,brain\nabc,1.5,2.5\nxyz,3.5,4.5\nklm,5.5,6.5\n"


@pytest.mark.parametrize(
    ("text", "options", "n_samples"),
    [
        (AMBIGUOUS_TABLE, {"samples_in": "rows"}, 3),
        (AMBIGUOUS_TABLE, {"samples_in": "columns"}, 2),
        (AMBIGUOUS_TABLE, {"feature_names": ["brain", "heart"]}, 3),
        (AMBIGUOUS_TABLE, {"feature_names": ["xyz", "abc"]}, 2),
        (AMBIGUOUS_TABLE + "outcome,01,1\n", {"label_column": "outcome"}, 2),
        (AMBIGUOUS_TABLE.replace("liver,brain", "GSM1,GSM2"), {}, 2),
        (AMBIGUOUS_TABLE.replace("liver,brain", "1007_s_at,1053_at"), {}, 3),
    ],
)
def test_read_dataset_determines_orientation(read_text, text, options, n_samples):
    assert read_text(text, **options).values.shape == (n_samples, 5 - n_samples)


def test_read_dataset_uses_model_names_and_retains_zero_features(read_text):
    data = read_text("sample,HLA.A,X1007_at,b\ns1,0,1,2\ns2,0,3,4\n", feature_names=["1007_at", "HLA-A"])
    assert data.feature_names == ["HLA-A", "1007_at", "b"]


def test_read_dataset_extracts_annotation_columns(read_text):
    data = read_text("mouse,Age,a\n7,30,1\n7,41,2\n08,52,3\n08,9,4\n", annotation_columns=["mouse", "age"])
    assert data.feature_names == ["a"]
    assert data.annotations.to_dict("list") == {
        "mouse": ["7", "7", "08", "08"],
        "age": ["30", "41", "52", "9"],
    }
    assert read_text(GENE_TABLE, annotation_columns=["C"]).sample_ids == ["A", "B"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (AMBIGUOUS_TABLE, {}, "Cannot determine .* --samples-in"),
        ("GSM1,GSM2\n1.5,2\n3.5,4\n5.5,6\n", {}, "Cannot determine"),
        (
            CLEAN_TABLE.replace("1500.75", "high"),
            {},
            r"line 4 \('s3'\), column 'CD4': 'high' is not a number",
        ),
        ("sample,a,b\ns1,<0.1,1\ns2,<0.1,2\ns3,5,3\n", {}, "line 2.*'<0.1' is not a number"),
        ("sample,a,b\ns1,2.5-,1\ns2,3-,2\ns3,5,3\n", {}, "line 2.*'2.5-' is not a number"),
        ('sample,a,b\ns1,"1,234",1\ns2,"5,678",2\n', {}, "'1,234'.*thousands"),
        (CLEAN_TABLE[:-9], {}, "line 5: 3 cells where the header has 5. The file is truncated"),
        (CLEAN_TABLE.replace("s3,", "s3,x,"), {}, "line 4: 6 cells"),
        (CLEAN_TABLE.replace("s3,", '"s3,'), {}, "line 4.*quotation mark"),
        (CLEAN_TABLE.replace("1500.75", "-Inf"), {}, "infinite.*sample 's3' and feature 'CD4'"),
        (CLEAN_TABLE.replace("s4", "s3"), {}, "more than once: 's3'"),
        (GENE_TABLE.replace("C\n", "A\n"), {}, "more than once: 'A'"),
        (CLEAN_TABLE.replace("s3", ""), {}, "line 4: the sample has no id"),
        (CLEAN_TABLE, {"label_column": "type"}, "--label-column.*'type'.*'label', 'site'"),
        (CLEAN_TABLE, {"annotation_columns": ["age"]}, "no column 'age'"),
        (CLEAN_TABLE, {"samples_in": "cols"}, "--samples-in must be"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n4.7,3.2,setosa\n", {}, "no header"),
        ("sample,site\ns1,a\ns2,b\n", {}, "no column of numbers"),
        ("sample,a,b\n", {}, "no data"),
        ("", {}, "is empty"),
        (b"\x00\x81\x8d" + CLEAN_TABLE.encode(), {}, "not text in UTF-8"),
    ],
)
def test_read_dataset_reports_cause_of_error(read_text, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_text(text, **options)


def test_read_dataset_decompresses_gzip(read_text):
    compressed = gzip.compress(CLEAN_TABLE.encode())
    assert_array_equal(read_text(compressed, "data.csv.GZ").values, VALUES)
    with pytest.raises(ValueError, match=r"data\.csv\.gz is truncated"):
        read_text(compressed[:-20], "data.csv.gz")


@given(
    seed=st.integers(0, 1000),
    separator=st.sampled_from(",;\t"),
    transposed=st.booleans(),
    n_missing=st.sampled_from([0, 3]),
    quoting=st.sampled_from([0, 1]),
)
def test_read_dataset_round_trips_large_tables(
    tmp_path_factory, seed, separator, transposed, n_missing, quoting
):
    """Use enough rows to reach the block parser, which starts after the preview."""
    rng = np.random.default_rng(seed)
    shape = (4, 600) if transposed else (600, 4)
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9, size=shape)
    values.flat[rng.integers(0, values.size, n_missing)] = np.nan
    ids = [f"{row:04d}" for row in range(shape[0])]
    frame = pd.DataFrame(values, index=ids, columns=[f'f "{column}", x' for column in range(shape[1])])
    features = list(frame.columns)
    frame["kind"] = labels = rng.choice(["1", "01", "1.5"], shape[0])
    path = tmp_path_factory.mktemp("long") / "data.txt"
    frame = frame.T.rename_axis("gene") if transposed else frame.rename_axis("sample")
    frame.to_csv(path, sep=separator, quoting=quoting)
    data = read_dataset(path, label_column="kind")
    assert_array_equal(data.values, values)
    assert (data.sample_ids, data.feature_names, list(data.labels)) == (ids, features, list(labels))


def test_read_dataset_counts_blank_and_multiline_rows_in_line_numbers(read_text):
    rows = "".join(f"s{row},x,{row}.5\n\n" for row in range(500))
    with pytest.raises(ValueError, match=r"line 1004 \('last'\)"):
        read_text(f'sample,remark,a\nfirst,"two\nlines",1\n{rows}last,x,oops\n')


SYMBOLS = ["TP53", "MYC", "EGFR", *(f"ZNF{number}" for number in range(100))]


@pytest.mark.parametrize(
    ("corner", "samples", "features"),
    [
        ("sample", ["TCGA-01", "TCGA-02"], ["HIF3A", "RNF17", "RNF10"]),
        ("sample", ["A", "B"], SYMBOLS),
        ("Sample", ["A", "B"], ["ENSG00000000003", "ENSG00000000005"]),
        ("gene", ["GSM1", "GSM2"], ["HIF3A", "RNF17", "RNF10"]),
        ("", ["soil", "gut"], ["ACGT" * 30, "TTGA" * 30, "GGCA" * 30]),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_infer_orientation_prefers_identifiers_to_corner_cell(
    read_text, corner, samples, features, transposed
):
    table = pd.DataFrame(0.5, samples, features)
    data = read_text((table.T if transposed else table).to_csv(index_label=corner))
    assert (data.sample_ids, data.feature_names) == (samples, features)


@pytest.mark.parametrize(
    "column_name", ["Total", "mean", "AveExpr", "adj.P.Val", "lfcSE", "Mol. weight [kDa]"]
)
def test_read_dataset_excludes_totals_and_statistics(read_text, column_name):
    data = read_text(GENE_TABLE.replace("\n", ",9.5\n").replace("C,9.5", f"C,{column_name}"))
    assert_array_equal(data.values, GENE_VALUES)
    assert has_note(data, column_name)


@pytest.mark.parametrize("transposed", [False, True])
def test_read_dataset_annotates_clinical_columns_among_many_features(read_text, transposed):
    clinical = {"Age at diagnosis": [61.5, 48], "OS_days": [2400, 31], "status": [0, 1]}
    table = pd.DataFrame(0.5, ["s1", "s2"], SYMBOLS).assign(**clinical)
    data = read_text((table.T if transposed else table).to_csv())
    assert data.feature_names == SYMBOLS
    assert list(data.annotations) == list(clinical)
    assert has_note(data, "OS_days")


def test_read_dataset_retains_age_among_few_features(read_text):
    assert read_text("sample,age,CD4\ns1,61,0.5\ns2,48,1.5\n").feature_names == ["age", "CD4"]
