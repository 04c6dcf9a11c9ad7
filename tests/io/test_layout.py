"""Long format, header rows, worksheets, SOFT files, and columns that are neither samples nor features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lsbh_gpu.io import read_dataset

SAMPLE_COUNT, GENE_COUNT = 40, 150


def make_table(scale="log"):
    """Return samples by genes on the given scale."""
    rng = np.random.default_rng(0)
    logs = rng.normal(8, 1.5, GENE_COUNT) + rng.normal(0, 0.5, (SAMPLE_COUNT, GENE_COUNT))
    values = {
        "log": logs,
        "centered": logs - logs.mean(axis=0),
        "beta": rng.beta(0.5, 0.5, logs.shape),
        "percent": 100 * rng.beta(0.5, 0.5, logs.shape),
        "genotype": rng.binomial(2, 0.5, logs.shape),
        "counts": rng.poisson(2**logs),
        "sparse counts": rng.poisson(2**logs / 200),
        "intensity": 2**logs / 100,
    }[scale]
    return pd.DataFrame(values.round(4)).rename("s{}".format).add_prefix("gene").rename_axis("sample")


@pytest.fixture
def read_table(tmp_path):
    def read_table(table, **keywords):
        """Read a data frame or a text as a CSV file."""
        (tmp_path / "data.csv").write_text(table if isinstance(table, str) else table.to_csv())
        return read_dataset(tmp_path / "data.csv", **keywords)

    return read_table


def assert_dataset_equal(data, expected):
    assert (data.sample_ids, data.feature_names) == (list(expected.index), list(expected.columns))
    assert_array_equal(data.values, expected)


@pytest.mark.parametrize(
    "names", [("sample", "gene", "value"), ("Var1", "Var2", "Freq"), ("Sample Name", "Target Name", "CT")]
)
@pytest.mark.parametrize("variant", ["plain", "annotated", "incomplete"])
def test_read_dataset_rejects_long_format(read_table, names, variant):
    table = make_table().iloc[:6, :4].stack().rename_axis(names[:2]).rename(names[2]).reset_index()
    if variant == "annotated":
        table = table.assign(group=np.repeat(["a", "b"], 12), age=np.repeat([61, 35, 48, 52, 70, 44], 4))
    with pytest.raises(ValueError, match="long format"):
        read_table(table.iloc[int(variant == "incomplete") :].to_csv(index=False))


def test_read_dataset_accepts_repeated_measures(read_table):
    table = pd.DataFrame(
        {"subject": np.repeat(list("abc"), 2), "visit": ["pre", "post"] * 3, "CD4": np.arange(6) / 4}
    )
    data = read_table(table.to_csv(index=False), annotation_columns=["subject"])
    assert_array_equal(data.values, table[["CD4"]])


@pytest.mark.parametrize("classes", [["tumor", "normal"], [0, 1]])
@pytest.mark.parametrize("class_first", [False, True])
def test_read_dataset_reads_class_header_row(read_table, classes, class_first):
    expected = make_table().iloc[:4, :5]
    levels = pd.MultiIndex.from_arrays([expected.index, np.repeat(classes, 2)], names=["sample", "kind"])
    table = expected.set_axis(levels.swaplevel() if class_first else levels).T.rename_axis("gene")
    data = read_table(table, label_column="kind")
    assert_dataset_equal(data, expected)
    assert list(data.labels) == list(np.repeat(classes, 2).astype(str))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("marker,CD4,CD4,CD8,CD8\nday,1,2,1,2\nsample,,,,", ["CD4_1", "CD4_2", "CD8_1", "CD8_2"]),
        (",CD4,,CD8,\nsample,pre,post,pre,post", ["CD4_pre", "CD4_post", "CD8_pre", "CD8_post"]),
        ("sample,T,T,B,B\n,CD4,CD8,CD19,CD20", ["CD4", "CD8", "CD19", "CD20"]),
        ("sample,a,b,c,d\nunit,%,1,10^9/L,-", list("abcd")),
        ("sample,a,b,c,d\n,,,mg,", list("abcd")),
    ],
)
def test_read_dataset_merges_feature_header_rows(read_table, header, names):
    expected = make_table().iloc[:6, :4].set_axis(names, axis=1)
    assert_dataset_equal(read_table(header + "\n" + expected.to_csv(header=False)), expected)


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("PTID", np.r_[1001:1021, 2001:2021]),
        ("kod", np.r_[1001:1021, 2001:2021]),
        ("kod", np.random.default_rng(0).permutation(40) + 500),
        ("kod", np.arange(40) * 10 + 10),
        ("kod", np.repeat(np.arange(20), 2) + 101),
        ("MRN", np.random.default_rng(0).integers(1, 10**5, 40)),
        ("Batch no.", np.tile([1, 2], 20)),
    ],
)
@pytest.mark.parametrize("index", [0, 3])
def test_read_dataset_excludes_numeric_ids(read_table, name, ids, index):
    expected = make_table().iloc[:, :3]
    table = expected.copy()
    table.insert(index, name, ids)
    assert_array_equal(read_table(table.to_csv(index=False)).values, expected)
    assert_array_equal(read_table(table.to_csv(index=False), keep_columns=[name]).values, table)


def test_read_dataset_distinguishes_record_numbers_from_large_measurements(read_table):
    table, rng = make_table().iloc[:, :3], np.random.default_rng(0)
    for ids in (
        rng.integers(10**6, 10**7, SAMPLE_COUNT),
        500_000 + np.cumsum(rng.integers(1, 90, SAMPLE_COUNT)),
    ):
        assert read_table(table.set_axis(pd.Index(ids, name="kod"))).sample_ids == list(map(str, ids))
    platelets = pd.Index(rng.integers(150_000, 450_000, SAMPLE_COUNT), name="plt")
    assert read_table(table.set_axis(platelets)).feature_names[0] == "plt"


@pytest.mark.parametrize("scale", ["log", "centered", "beta", "percent", "genotype"])
@pytest.mark.parametrize("transposed", [False, True])
def test_read_dataset_excludes_out_of_range_column(read_table, scale, transposed):
    expected = make_table(scale)
    table = expected.assign(tdm=np.random.default_rng(1).uniform(100, 6000, SAMPLE_COUNT).round(1))
    data = read_table(table.T.rename_axis("gene") if transposed else table)
    assert_dataset_equal(data, expected)
    assert_array_equal(data.annotations["tdm"].astype(float), table["tdm"])
    assert_dataset_equal(read_table(table, keep_columns=["tdm"]), table)
    assert_dataset_equal(read_table(table, feature_names=["tdm"]), table)


def test_read_dataset_excludes_integer_codes_and_summaries(read_table):
    expected = make_table()
    table = expected.assign(
        wave=np.tile([1, 2], 20), relapse=np.repeat([0, 1], 20), m=expected.mean(axis=1).round(4)
    )
    assert_dataset_equal(read_table(table), expected)


@pytest.mark.parametrize("scale", ["counts", "sparse counts", "intensity"])
def test_read_dataset_keeps_dominant_gene(read_table, scale):
    table = make_table(scale)
    table["gene0"] = (table["gene0"] + 1) * 1000
    assert_dataset_equal(read_table(table), table)


def test_read_dataset_keeps_marker_and_mixed_units(read_table):
    table = make_table("centered")
    table.iloc[:15, 0] += 50
    assert_dataset_equal(read_table(table), table)
    table = make_table().iloc[:, :8].assign(tdm=np.random.default_rng(0).integers(100, 6000, SAMPLE_COUNT))
    assert_dataset_equal(read_table(table), table)


@pytest.mark.parametrize("scale", ["log", "counts"])
@pytest.mark.parametrize("kind", ["mean", "sum", "std", "coordinate", "p-value", "effect", "serial"])
def test_read_dataset_excludes_non_samples_by_content(read_table, scale, kind):
    expected, rng = make_table(scale).iloc[:8], np.random.default_rng(1)
    columns = {
        "coordinate": rng.integers(10**5, 10**8, GENE_COUNT),
        "p-value": rng.random(GENE_COUNT),
        "effect": rng.normal(size=GENE_COUNT),
        "serial": np.arange(GENE_COUNT) + 1,
    }
    table = expected.T.assign(other=columns[kind] if kind in columns else expected.agg(kind).round(3))
    assert_dataset_equal(read_table(table), expected)
    assert read_table(table, keep_columns=["other"]).sample_ids[-1] == "other"


@pytest.mark.parametrize(
    "names",
    [
        ["SD", "Median", "Mean tumor", "logFC_A_vs_B", "t", "P.Value", "B"],
        ["s0.Detection Pval", "s1.Detection Pval", "s0_call", "s0 SD", "MAPINFO", "m/z"],
    ],
)
def test_read_dataset_excludes_non_samples_by_name(read_table, names):
    expected = make_table().iloc[:3, :5]
    assert_dataset_equal(read_table(expected.T.assign(**dict.fromkeys(names, 8.5))), expected)


@pytest.mark.parametrize(
    "names",
    [["SD1", "SD_2", "PD1"], ["A", "B", "t"], ["SD_a", "FLAG_IP", "wt"], ["a mean", "b mean", "c mean"]],
)
def test_read_dataset_keeps_samples_named_like_statistics(read_table, names):
    expected = make_table().iloc[:3, :5].set_axis(names)
    assert_dataset_equal(read_table(expected.T), expected)


def test_read_dataset_excludes_group_means_and_gene_lengths(read_table):
    expected = make_table("counts").iloc[:8]
    lengths = np.random.default_rng(0).integers(500, 9000, GENE_COUNT)
    table = expected.T.assign(bases=lengths, tumor=expected[:4].mean(), normal=expected[4:].mean())
    assert_dataset_equal(read_table(table), expected)


def test_read_dataset_keeps_shifted_samples(read_table):
    expected = make_table("centered")
    expected.iloc[-3:] += 50
    assert_dataset_equal(read_table(expected.T), expected)


@pytest.mark.parametrize(
    "header", [",1,2,3,4\ngene,11,12,13,14", ",a,b,c,d\ngene,11,12,13,14", "gene,11,12,13,14\n,0,0,1,1"]
)
def test_read_dataset_reads_numeric_header_rows(read_table, header):
    expected = make_table().iloc[:4, :6].set_axis(["11", "12", "13", "14"])
    assert_dataset_equal(read_table(header + "\n" + expected.T.to_csv(header=False)), expected)


@pytest.mark.parametrize(
    ("names", "features"), [(["pt", "analyte"], list("abcd")), (["sample", "nm"], [400, 410, 450, 500])]
)
def test_read_dataset_rejects_long_format_with_numeric_keys(read_table, names, features):
    table = pd.DataFrame(make_table().to_numpy()[:6, :4], columns=features).stack().rename_axis(names)
    with pytest.raises(ValueError, match="long format"):
        read_table(table.rename("level"))


def test_read_dataset_keeps_samples_listed_in_sheet(read_table, tmp_path):
    expected = make_table().iloc[:3, :5].set_axis(["Max", "Moritz", "Bolte"])
    (tmp_path / "sheet.csv").write_text("sample,label\nMax,a\nMoritz,a\nBolte,b\n")
    assert_dataset_equal(read_table(expected.T, labels=tmp_path / "sheet.csv"), expected)


def test_read_dataset_keeps_identical_binary_samples(read_table):
    expected = make_table("genotype").iloc[[0, 1, 2, 3, 3]].clip(upper=1).set_axis(list("abcde")) + 1
    assert_dataset_equal(read_table(expected.T), expected)


def test_read_dataset_skips_summary_rows(read_table):
    expected = make_table().iloc[:, :3]
    assert_dataset_equal(read_table(pd.concat([expected, expected.describe()])), expected)


def test_read_dataset_rejects_several_quantities(read_table):
    table = make_table().iloc[:4, :5].set_axis(["a_count", "b_count", "a_FPKM", "b_FPKM"]).T
    with pytest.raises(ValueError, match="several quantities"):
        read_table(table)


def test_read_dataset_selects_worksheets(tmp_path):
    path, expected = tmp_path / "book.xlsx", make_table().iloc[:4, :5]
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Sheet": list("abc"), "Content": list("xyz")}).to_excel(
            writer, sheet_name="README", index=False
        )
        pd.DataFrame({"group": list("aabb"), "age": 50}, expected.index).to_excel(
            writer, sheet_name="samples"
        )
        expected.to_excel(writer, sheet_name="log")
    data = read_dataset(path, labels=path)
    assert_dataset_equal(data, expected)
    assert list(data.labels) == list("aabb")
    with pd.ExcelWriter(path, mode="a") as writer:
        (2 * expected).to_excel(writer, sheet_name="doubled")
    with pytest.raises(ValueError, match=r"'log', 'doubled'.*--worksheet"):
        read_dataset(path)
    with pytest.raises(ValueError, match="--labels-worksheet"):
        read_dataset(path, labels=path, worksheet="log")
    assert_dataset_equal(
        read_dataset(path, worksheet="doubled", labels=path, labels_worksheet="samples"), 2 * expected
    )
    with pytest.raises(ValueError, match="--worksheet must be one of"):
        read_dataset(path, worksheet="raw")


GDS = """^DATABASE = Geo
^DATASET = GDS1
!dataset_description = 5" plates
^SUBSET = GDS1_1
!subset_description = control
!subset_sample_id = GSM1,GSM3
!subset_type = agent
^SUBSET = GDS1_2
!subset_description = drug
!subset_sample_id = GSM2
!subset_type = agent
^DATASET = GDS1
#ID_REF = Platform reference identifier
!dataset_table_begin
ID_REF\tIDENTIFIER\tGSM1\tGSM2\tGSM3\tGene title\tGI
1_at\tDDR1\t1.5\tnull\t3\t5' "kinase\t1753221
2_at\tRFC2\t4\t5\t6
!dataset_table_end
"""


def test_read_dataset_reads_gds_soft(read_table):
    data = read_table(GDS, label_column="agent")
    assert_dataset_equal(
        data, pd.DataFrame({"1_at": [1.5, np.nan, 3], "2_at": [4, 5, 6]}, ["GSM1", "GSM2", "GSM3"])
    )
    assert list(data.labels) == ["control", "drug", "control"]
    with pytest.raises(ValueError, match="truncated"):
        read_table(GDS.removesuffix("!dataset_table_end\n"))
    with pytest.raises(ValueError, match="series matrix file"):
        read_table("^DATABASE = GeoMiame\n^SERIES = GSE1\n!Series_title = x\n")
