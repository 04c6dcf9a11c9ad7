"""Sample sheets, CLS files and labels."""

import pytest

from lsbh_gpu.io import read_dataset

MATRIX = "id,001,NA1,a-b,NA\nabc,1,2,3,4\nxyz,5,6,7,8\nklm,9,8,7,6\n"
SHEET = "sample,group,batch\na-b,ill,1\nNA,None,2\n001,ill,02\nNA1,None,\n"
LABELS = ["ill", "None", "ill", "None"]


@pytest.fixture
def read_with_sheet(tmp_path):
    def read_with_sheet(sheet, matrix=MATRIX, name="sheet.csv", **options):
        (tmp_path / "data.csv").write_text(matrix)
        (tmp_path / name).write_text(sheet)
        return read_dataset(tmp_path / "data.csv", labels=tmp_path / name, **options)

    return read_with_sheet


@pytest.mark.parametrize(
    "sheet",
    [
        SHEET,
        "Cohort 2\n\n" + SHEET.replace(",", ";"),
        "Design,,Laboratory\n" + SHEET,
        SHEET.replace("sample,", ""),
        SHEET.replace("001", "1").replace("a-b", "A-B"),
        SHEET.replace("None,\n", "None\n") + "a-b,ill,1\n",
        "batch,group,array\n1,ill,a-b\n2,None,NA\n02,ill,001\nNA,None,NA1\n",
    ],
)
def test_join_metadata_matches_ids_in_any_order(read_with_sheet, sheet):
    data = read_with_sheet(sheet, label_column="group")
    assert data.sample_ids == ["001", "NA1", "a-b", "NA"]
    assert data.values[:, 0].tolist() == [1, 2, 3, 4]
    assert list(data.labels) == LABELS
    assert data.annotations.to_dict("list") == {"batch": ["02", None, "1", "2"]}


def test_join_metadata_matches_unambiguous_r_identifiers(read_with_sheet):
    matrix = MATRIX.replace("001", "X001").replace("a-b", "a.b")
    assert list(read_with_sheet(SHEET, matrix).labels) == LABELS
    with pytest.raises(ValueError, match=r"more than one way: 'a.b = a-b', 'a.b = a b'"):
        read_with_sheet(SHEET + "a b,None,3\n", matrix)


def test_extract_labels_drops_unlabeled_samples(read_with_sheet):
    data = read_with_sheet(SHEET.replace("001,ill", "001,NA"))
    assert data.values[:, 0].tolist() == [2, 3, 4]
    assert list(data.annotations.index) == data.sample_ids
    assert "Dropped 1 sample without a label in 'group': '001'." in data.notes


def test_extract_labels_merges_case_and_space_variants(read_with_sheet):
    data = read_with_sheet("sample,type\n001,T cell\nNA1,t  Cell\na-b,T cell\nNA,B cell\n")
    assert list(data.labels) == ["T cell", "T cell", "T cell", "B cell"]
    assert "Read the labels 't  Cell' as 'T cell'." in data.notes


def test_infer_label_column_selects_none_if_ambiguous(read_with_sheet):
    data = read_with_sheet(SHEET.replace("group", "site"))
    assert data.labels is None
    assert list(data.annotations) == ["site", "batch"]
    assert "--label-column" in data.notes[-1]


def test_join_metadata_accepts_headerless_sheet(read_with_sheet):
    assert list(read_with_sheet("a-b,ill\nNA,None\n001,ill\nNA1,None\n").labels) == LABELS


def test_join_metadata_overrides_data_column(read_with_sheet):
    data = read_with_sheet("sample,group\ns2,b\ns1,a\n", "sample,group,x\ns1,old,1\ns2,old,2\n")
    assert list(data.labels) == ["a", "b"]
    assert list(data.annotations["group (data file)"]) == ["old", "old"]


def test_join_metadata_uses_row_number_or_order_without_ids(read_with_sheet):
    matrix = "x,y\n0.5,2.5\n1.5,3.5\n2.5,1.5\n"
    assert list(read_with_sheet("id,group\n3,c\n1,a\n2,b\n", matrix).labels) == ["a", "b", "c"]
    data = read_with_sheet("group\n2\n2\n1\n", matrix)
    assert list(data.labels) == ["2", "2", "1"]
    assert any("order of the data" in note for note in data.notes)


@pytest.mark.parametrize(
    "text",
    [
        "ill None\n0 1 0 1",
        "ill None\n1 2 1 2",
        "ill None\nb a b a",
        "None ill\nill None ill None",
        "None ill\nILL none ILL none",
    ],
)
def test_read_cls_decodes_labels(read_with_sheet, text):
    assert list(read_with_sheet(f"4 2 1\n# {text}\n", name="a.cls").labels) == LABELS


@pytest.mark.parametrize("text", ["a b\n1 0 1 0", "a b\n2 1 2 1", "a b c\n0 2 1 1", "a b c\n1 1 2 2"])
def test_read_cls_rejects_ambiguous_codes(read_with_sheet, text):
    with pytest.raises(ValueError, match=r"a\.cls is ambiguous.*class names"):
        read_with_sheet(f"4 2 1\n# {text}\n", name="a.cls")


@pytest.mark.parametrize(
    ("sheet", "name", "message"),
    [
        ("sample,group\nu,a\nv,b\n", "sheet.csv", "No id in sheet.csv matches.*'u', 'v'.*'001'.*--labels"),
        (SHEET + "001,None,02\n", "sheet.csv", "disagree for '001'"),
        ("sample,group\n001,AA\nNA1,Aa\na-b,aa\nNA,AA\n", "sheet.csv", "'AA', 'Aa', 'aa'.*letter case"),
        ("sample,group\n001,\nNA1,\n", "sheet.csv", "'group' is empty"),
        ("2 2 1\n# a b\n0 1\n", "a.cls", "2 labels for 4 samples"),
        ("4 2 1\n# a b\n0 1 1\n", "a.cls", "declares 4 samples"),
    ],
)
def test_read_dataset_reports_cause_of_metadata_error(read_with_sheet, sheet, name, message):
    with pytest.raises(ValueError, match=message):
        read_with_sheet(sheet, name=name, samples_in="columns")


NUMBERED_MATRIX = "gene,1,2,3,4\nTP53,1,2,3,4\nMYC,5,6,7,8\n"


@pytest.mark.parametrize("other_column", ["", "No", "patient"])
def test_join_metadata_prefers_sample_column_to_row_numbers(read_with_sheet, other_column):
    data = read_with_sheet(f"{other_column},sample,group\n1,3,c\n2,1,a\n3,4,d\n4,2,b\n", NUMBERED_MATRIX)
    assert list(data.labels) == ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    "sheet",
    ["No,mouse,group\n1,3,c\n2,1,a\n3,4,d\n4,2,b\n", ",sample,group\n1,3,c\n2,1,a\n3,9,x\n4,2,b\n"],
)
def test_join_metadata_rejects_conflicting_id_columns(read_with_sheet, sheet):
    with pytest.raises(ValueError, match="both match the samples' ids"):
        read_with_sheet(sheet, NUMBERED_MATRIX)


def test_join_metadata_distinguishes_plus_from_minus(read_with_sheet):
    data = read_with_sheet("sample,group\nP1-,a\nP2+,b\nP3+,c\n", "gene,P1+,P2+,P3.\nTP53,1,2,3\nMYC,4,5,6\n")
    assert data.sample_ids == ["P2+", "P3."]


@pytest.mark.parametrize(
    "header",
    [
        "#Sample Identifier,Group,Batch\n#STRING,STRING,NUMBER\n#1,1,1\nSAMPLE_ID,group,batch",
        "#SampleID,group,batch\n#q2:types,categorical,numeric",
    ],
)
def test_read_metadata_reads_cbioportal_and_qiime_headers(read_with_sheet, header):
    assert (
        list(read_with_sheet(SHEET.replace("sample,group,batch", header), label_column="group").labels)
        == LABELS
    )


def format_matrix(ids):
    """Format a table with two genes in rows and the samples `ids` in columns."""
    values = ",".join(f"{index}.5" for index in range(len(ids)))
    return f"gene,{','.join(ids)}\nTP53,{values}\nMYC,{values}\n"


def format_sheet(ids, header="sample,group\n"):
    """Format a sheet in reverse order that gives sample i the label `class<i>`."""
    return header + "".join(f"{name},class{index}\n" for index, name in reversed(list(enumerate(ids))))


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize(
    ("long_id", "short_id"),
    [
        ("/data/run1/S{}.sorted.bam", "S{}"),
        ("C:\\arrays\\S{}.CEL.gz", "S{}"),
        ("X.data.run1.S{}.sorted.bam", "S{}"),
        ("star/S{}Aligned.sortedByCoord.out.bam", "S{}"),
        ("quant/S{}/quant.sf", "S{}"),
        ("liver{}_S3_L001_R1_001.fastq.gz", "liver{}"),
        ("GSM10{}_liver.CEL.gz", "GSM10{}"),
        ("S{}.bam", "S{}.fastq.gz"),
        ("TCGA-ZZ-90{}-01A-11R", "TCGA-ZZ-90{}"),
        ("TCGA.ZZ.90{}.01A", "TCGA-ZZ-90{}-01"),
        ("GTEX-11{}F-0226-SM-5GZZ7", "GTEX-11{}F"),
        ("{}.0", "{}"),
        ("a_{}", "A-{}"),
        ("P{:02}", "P{}"),
        ("pt_{:03}.bam", "PT-{}"),
    ],
)
def test_join_metadata_matches_rewritten_ids(read_with_sheet, long_id, short_id, is_swapped):
    data_ids, sheet_ids = ([form.format(number) for number in range(1, 13)] for form in (long_id, short_id))
    if is_swapped:
        data_ids, sheet_ids = sheet_ids, data_ids
    data = read_with_sheet(format_sheet(sheet_ids), format_matrix(data_ids))
    assert data.sample_ids == data_ids
    assert list(data.labels) == [f"class{index}" for index in range(12)]


def test_join_metadata_matches_first_row_of_headerless_sheet_by_stem(read_with_sheet):
    data = read_with_sheet(
        format_sheet(["S1", "S2", "S3"], header=""), format_matrix(["S1.bam", "S2.bam", "S3.bam"])
    )
    assert list(data.labels) == ["class0", "class1", "class2"]


def test_join_metadata_prefers_longest_prefix(read_with_sheet):
    data = read_with_sheet(
        format_sheet(["S1", "S1_2", "S2"]), format_matrix(["S1_L1.bam", "S1_2_L1.bam", "S2_L1.bam"])
    )
    assert list(data.labels) == ["class0", "class1", "class2"]


def test_join_metadata_ignores_prefixes_among_exact_ids(read_with_sheet):
    data = read_with_sheet(format_sheet(["S1", "S2", "S3"]), format_matrix(["S1", "S2", "S3_blank"]))
    assert data.sample_ids == ["S1", "S2"]


@pytest.mark.parametrize(
    ("data_ids", "sheet_ids"),
    [
        (["TCGA-ZZ-01-01A", "TCGA-ZZ-01-11A", "TCGA-ZZ-02-01A"], ["TCGA-ZZ-01", "TCGA-ZZ-02"]),
        (["TCGA-ZZ-01", "TCGA-ZZ-02"], ["TCGA-ZZ-01-01A", "TCGA-ZZ-01-11A", "TCGA-ZZ-02-01A"]),
        (["/a/S1.bam", "/b/S1.bam", "/a/S2.bam"], ["S1", "S2"]),
    ],
)
def test_join_metadata_rejects_ambiguous_rewriting(read_with_sheet, data_ids, sheet_ids):
    with pytest.raises(ValueError, match="more than one way"):
        read_with_sheet(format_sheet(sheet_ids), format_matrix(data_ids))


@pytest.mark.parametrize(
    "sheet",
    [
        "sample,group\nS4,a\nS3,a\nS2,b\nS1,b\n",
        "tube,group\nS4,a\nS3,a\nS2,b\nS1,b\n",
        "sample,group\n104,a\n103,a\n102,b\n101,b\n",
        ",sample,group\n1,S4,a\n2,S3,a\n3,S2,b\n4,S1,b\n",
        "sample,run_order,group\nS4,2,a\nS3,1,a\nS2,4,b\nS1,3,b\n",
        "sample,age,group\nS4,2,a\nS3,31,a\nS2,40,b\nS1,53,b\n",
        "sample,group\n0,a\n1,a\n2,b\n3,b\n",
    ],
)
def test_join_metadata_rejects_unmatched_ids_of_numbered_samples(read_with_sheet, sheet):
    with pytest.raises(ValueError, match=r"sheet\.csv"):
        read_with_sheet(sheet, NUMBERED_MATRIX, samples_in="columns")


@pytest.mark.parametrize(
    "sheet",
    [
        "sample,group\nS3,a\nS2,b\nS1,c\n",
        "id,group\n2,a\n3,b\n4,c\n",
        ",group\n0,a\n1,b\n2,c\n",
        "rank,group\n3,a\n1,b\n2,c\n",
    ],
)
def test_join_metadata_uses_position_for_data_without_ids(read_with_sheet, sheet):
    data = read_with_sheet(sheet, "x,y\n0.5,2.5\n1.5,3.5\n2.5,1.5\n", samples_in="rows")
    assert list(data.labels) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("raw_labels", "expected"),
    [
        ("1 1.0 1 2.0", "1 1 1 2.0"),
        ("0.5 0.50 0 0.0", "0.5 0.5 0 0"),
        ("TRUE true FALSE F", "TRUE TRUE FALSE FALSE"),
        ("male M F female", "male male F F"),
        ("non-smoker non_smoker HER2- HER2+", "non-smoker non-smoker HER2- HER2+"),
        ("1 01 10 100", "1 01 10 100"),
        ("1.1 1.9 1.10 1.10", "1.1 1.9 1.10 1.10"),
        ("T N F Y", "T N F Y"),
        ("a [Unknown] b b", "a b b"),
    ],
)
def test_extract_labels_merges_equal_values(read_with_sheet, raw_labels, expected):
    rows = "".join(f"{number},{label}\n" for number, label in enumerate(raw_labels.split(), 1))
    assert list(read_with_sheet("sample,group\n" + rows, NUMBERED_MATRIX).labels) == expected.split()


def test_join_metadata_prefers_sample_barcodes_to_patient_barcodes(read_with_sheet):
    rows = "".join(f"TCGA-ZZ-0{number},TCGA-ZZ-0{number}-01,tumor\n" for number in range(3))
    matrix = format_matrix(["TCGA-ZZ-00-01A", "TCGA-ZZ-01-11A", "TCGA-ZZ-02-01A"])
    data = read_with_sheet("PATIENT_ID,SAMPLE_ID,group\n" + rows, matrix)
    assert data.sample_ids == ["TCGA-ZZ-00-01A", "TCGA-ZZ-02-01A"]


@pytest.mark.parametrize(("match_count", "row_count"), [(5, 24), (5, 40), (16, 24)])
def test_join_metadata_rejects_partial_match(read_with_sheet, match_count, row_count):
    sheet_ids = [f"{'P' if index < match_count else 'Q'}{index}" for index in range(row_count)]
    matrix = format_matrix([f"P{index}" for index in range(24)])
    with pytest.raises(ValueError, match=f"Only {match_count} of 24 samples"):
        read_with_sheet(format_sheet(sheet_ids), matrix)
    assert (
        read_with_sheet(format_sheet(sheet_ids[:match_count]), matrix).sample_ids == sheet_ids[:match_count]
    )


def test_join_metadata_accepts_mostly_overlapping_ids(read_with_sheet):
    ids = [f"P{index}" for index in range(60)]
    assert read_with_sheet(format_sheet(ids[4:]), format_matrix(ids[:24])).sample_ids == ids[4:24]


@pytest.mark.parametrize(
    ("raw_labels", "expected"),
    [
        ("Na K Cl NA", "Na K Cl"),
        ("a Na b b", "a b b"),
        ("a -- b Unknown", "a b"),
        ("++ +- -- --", "++ +- -- --"),
        ("known unknown known unknown", "known unknown known unknown"),
    ],
)
def test_extract_labels_infers_missing_labels_from_other_labels(read_with_sheet, raw_labels, expected):
    rows = "".join(f"{number},{label}\n" for number, label in enumerate(raw_labels.split(), 1))
    assert list(read_with_sheet("sample,group\n" + rows, NUMBERED_MATRIX).labels) == expected.split()


def test_extract_labels_retains_unknown_without_code_inference(read_with_sheet):
    data = read_with_sheet(
        "sample,group\n1,a\n2,b\n3,unknown\n4,--\n", NUMBERED_MATRIX, infer_missing_codes=False
    )
    assert list(data.labels) == ["a", "b", "unknown", "--"]
