"""Number formats, non-detects, missing-value codes and encodings."""

import gzip
from argparse import ArgumentParser

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lsbh_gpu.cli import options
from lsbh_gpu.cli.study import read_study
from lsbh_gpu.io import read_dataset


@pytest.fixture
def read_column(tmp_path):
    def read_column(cells, separator=",", **keywords):
        """Read `cells` as the first feature of a table, beside a constant."""
        table = pd.DataFrame({"a": cells, "b": 7}).rename("s{}".format)
        table.to_csv(tmp_path / "data.csv", sep=separator, index_label="sample")
        return read_dataset(tmp_path / "data.csv", **keywords)

    return read_column


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["987", "1.034", "1.234.567"], ";", [987, 1034, 1234567]),
        (["987,5", "1.034", "2.000,25"], "\t", [987.5, 1034, 2000.25]),
        (["987", "1,034", "1,234,567"], ",", [987, 1034, 1234567]),
        (["987.5", "1,034", "1,23,456"], "\t", [987.5, 1034, 123456]),
        (["987", "1 034", "2\u202f000"], ";", [987, 1034, 2000]),
        (["9,5", "1\xa0034,5", "2"], ";", [9.5, 1034.5, 2]),
        (["9.5", "1'034.5", "2"], ";", [9.5, 1034.5, 2]),
        (["1,5E-3", "1,034", "2"], ";", [0.0015, 1.034, 2]),
        (["8,123", "1,034", "0"], ";", [8.123, 1.034, 0]),
        (["8.123", "1.034", "0"], "\t", [8.123, 1.034, 0]),
        (["12%", "7.5 %", "0"], ",", [0.12, 0.075, 0]),
        (["12,5%", "-3%", "100%"], ";", [0.125, -0.03, 1]),
    ],
)
def test_read_dataset_infers_number_format(read_column, cells, separator, expected):
    assert_array_equal(read_column(cells, separator).values[:, 0], expected)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(("mark", "other_mark"), [".,", ",."])
@pytest.mark.parametrize("integer_count", [2, 500])
def test_read_dataset_requires_decimal_for_ambiguous_numbers(
    read_column, separator, mark, other_mark, integer_count
):
    cells = ["987"] * integer_count + [f"1{mark}034"]
    with pytest.raises(ValueError, match=rf"'1{mark}034'.*--decimal"):
        read_column(cells, separator)
    assert read_column(cells[-3:], separator, decimal=mark).values[-1, 0] == 1.034
    assert read_column(cells[-3:], separator, decimal=other_mark).values[-1, 0] == 1034


def test_read_dataset_infers_decimal_after_first_block(read_column):
    assert_array_equal(read_column(["987"] * 500 + ["1.034", "2,5"], ";").values[-2:, 0], [1034, 2.5])


@pytest.mark.parametrize("cells", [["12%", "15", "7%"], ["1,25", "2,5", "1.034"], ["1,25", "2,5", "1.5"]])
def test_read_dataset_rejects_mixed_number_formats(read_column, cells):
    with pytest.raises(ValueError, match=r"one (decimal )?mark throughout"):
        read_column(cells, ";")


def test_read_dataset_applies_decimal_to_xlsx_text_only(tmp_path):
    table = pd.DataFrame({"a": [1.034, 2.5, 3], "b": ["1,5", "2,25", "3"]}).rename("s{}".format)
    table.to_excel(tmp_path / "data.xlsx", index_label="sample")
    assert_array_equal(read_dataset(tmp_path / "data.xlsx").values, [[1.034, 1.5], [2.5, 2.25], [3, 3]])


def test_parse_response_requires_decimal_for_ambiguous_numbers(read_column):
    cells = ["987", "1.034", "12"]
    with pytest.raises(ValueError, match="--decimal"):
        read_column(cells, ";", label_column="a").parse_response()
    assert_array_equal(
        read_column(cells, ";", label_column="a", decimal=",").parse_response(), [987, 1034, 12]
    )
    assert_array_equal(read_column(["1.034,5", "2,5"], ";", label_column="a").parse_response(), [1034.5, 2.5])


@pytest.mark.parametrize(
    "text", ["ND", "n.d.", "<LOD", "< LLOQ", "<0.1", "BLQ", "Undetermined", "OOR <", ">900", "trace"]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_read_dataset_requires_non_detects(tmp_path, text, transposed):
    table = pd.DataFrame({"MYC": [text] * 4 + [2], "TP53": 1.5}).rename("s{}".format)
    (table.T if transposed else table).to_csv(tmp_path / "data.csv")
    with pytest.raises(ValueError, match="--non-detects"):
        read_dataset(tmp_path / "data.csv")
    values = read_dataset(tmp_path / "data.csv", non_detects="missing").values
    assert_array_equal(values[:, 0], [np.nan] * 4 + [2])


@pytest.mark.parametrize(
    ("method", "expected"),
    [("limit", [0.5, 2, 9, 6]), ("half-limit", [0.25, 1, 9, 6]), (0, [0, 0, 9, 0])],
)
def test_read_dataset_replaces_non_detects(read_column, method, expected):
    data = read_column(["<0,5", "ND", ">9", "Undetermined", "2,0", "6"], ";", non_detects=method)
    assert_array_equal(data.values[:, 0], [*expected, 2, 6])


@pytest.mark.parametrize("cells", [["ND", "ND", "T2D"], ["<50", ">=50", "<50"], ["X", "Y", "1"]])
def test_read_dataset_keeps_categories_as_annotations(read_column, cells):
    assert list(read_column(cells).annotations["a"]) == cells


def test_read_dataset_requires_declaration_of_placeholders(read_column):
    cells = ["QNS"] * 4 + [1.5, 2.5]
    with pytest.raises(ValueError, match=r"'QNS'.*--missing-value"):
        read_column(cells)
    assert_array_equal(
        read_column(cells, missing_values=["qns", 2.5]).values[:, 0], [np.nan] * 4 + [1.5, np.nan]
    )


@pytest.mark.parametrize("code", [-666, -999, -9999, 999, 9999, "[Not Available]", "[Unknown]"])
def test_read_dataset_masks_missing_codes(read_column, code):
    cells = [61, code, 48, 35]
    assert_array_equal(read_column(cells).values[:, 0], [61, np.nan, 48, 35])
    assert list(read_column(cells, annotation_columns=["a"]).annotations["a"]) == ["61", None, "48", "35"]
    assert list(read_column(["x", code, "y"], label_column="a").labels) == ["x", "y"]


@pytest.mark.parametrize(
    "cells", [[8000, 9999, 12000], [-800, -999, 400], [700, 999, 850], [100, 9000, 5000, 9999, 9999]]
)
def test_read_dataset_keeps_plausible_codes(read_column, cells):
    assert_array_equal(read_column(cells).values[:, 0], cells)
    assert_array_equal(read_column(cells, label_column="a").parse_response(), cells)


def test_read_dataset_masks_codes_of_whole_sample(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(8, 1, (20, 120))).add_prefix("gene").round(2)
    table.iloc[:, 9], table.iloc[4], table.iloc[2, 2] = np.nan, -9999, -999
    table.to_csv(tmp_path / "data.csv", index_label="sample")
    assert_array_equal(
        read_dataset(tmp_path / "data.csv").values, table.drop(index=4, columns="gene9").replace(-999, np.nan)
    )


def test_read_dataset_keeps_codes_on_request(read_column):
    assert read_column([1, -999, 2], infer_missing_codes=False).values[1, 0] == -999


def test_read_dataset_distinguishes_codes_from_counts(tmp_path):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(5, 2, 300), (30, 300)).astype(float)
    counts[:, 0] = [999] + [5] * 29
    expected = counts.copy()
    counts[3, 5:9], expected[3, 5:9] = -999, np.nan
    pd.DataFrame(counts).add_prefix("gene").to_csv(tmp_path / "data.csv", index_label="sample")
    assert_array_equal(read_dataset(tmp_path / "data.csv", feature_names=["gene0"]).values, expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("block_bytes", [8, 1 << 20])
@pytest.mark.parametrize("name", ["data.txt", "data.txt.gz"])
def test_read_dataset_decodes_tables_and_sheets(tmp_path, monkeypatch, encoding, block_bytes, name):
    monkeypatch.setattr("lsbh_gpu.io.rows.encoding.BLOCK_BYTES", block_bytes)
    content = "gene\ts1\ts2\r\nMYC\t1\t2\r\nIL-6 (µg/L) ±°\t3\t4.5\r\n".encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    (tmp_path / "sheet.csv").write_text("sample,label\ns1,Köln\ns2,Orléans\n", encoding=encoding)
    data = read_dataset(tmp_path / name, labels=tmp_path / "sheet.csv")
    assert (data.feature_names, list(data.labels)) == (["MYC", "IL-6 (µg/L) ±°"], ["Köln", "Orléans"])
    assert_array_equal(data.values, [[1, 3], [2, 4.5]])


def test_read_study_passes_reading_options(tmp_path):
    (tmp_path / "data.csv").write_text("sample;a;batch\ns1;1.034;1\ns2;ND;-1\ns3;-999;2\n")
    parser = ArgumentParser()
    options.add_input_arguments(parser)
    options.add_subject_argument(parser)
    flags = "--decimal comma --non-detects 0 --missing-value -1 --no-missing-codes --keep-column batch"
    data = read_study(parser.parse_args([str(tmp_path / "data.csv"), *flags.split()])).data
    assert_allclose(data.values, [[1034, 1], [0, np.nan], [-999, 2]])


@pytest.mark.parametrize("codes", [[998, 999], [777, 999], [7777, 9999], [888], [777], [-9], [99], [-7777]])
def test_read_dataset_masks_secondary_codes(read_column, codes):
    measurements = np.random.default_rng(0).normal(26, 3, 40).round(1)
    data = read_column([*measurements, *np.resize(codes, 12)])
    assert_array_equal(data.values[:, 0], [*measurements, *[np.nan] * 12])


@pytest.mark.parametrize(
    "cells",
    [
        [88, 88, 97, 98, 98, 99, 99, *[100] * 12],
        [*np.linspace(1, 20, 30), 99],
        [*np.linspace(20, 70, 30), 99, 99],
        [*np.linspace(-4, 4, 30), -9, -9],
        [*np.linspace(100, 600, 30), 777, 777],
    ],
)
def test_read_dataset_retains_plausible_secondary_codes(read_column, cells):
    assert_array_equal(read_column(cells).values[:, 0], cells)


@pytest.mark.parametrize("text", ["neg", "Negative", "n.n."])
def test_read_dataset_reads_negative_result_as_non_detect_among_numbers(read_column, text):
    cells = [text] * 4 + [1.5, 2.5]
    with pytest.raises(ValueError, match="--non-detects"):
        read_column(cells)
    assert_array_equal(read_column(cells, non_detects=0).values[:, 0], [0, 0, 0, 0, 1.5, 2.5])
    assert list(read_column([text] * 3).annotations["a"]) == [text] * 3


@pytest.mark.parametrize("nul_count", [1, 2, 512])
def test_read_dataset_reports_nul_bytes(tmp_path, nul_count):
    (tmp_path / "data.csv").write_bytes(b"sample,a,b\ns1,1,2\ns2,3" + bytes(nul_count) + b",4\ns3,5,6\n")
    with pytest.raises(ValueError, match="NUL bytes"):
        read_dataset(tmp_path / "data.csv")
