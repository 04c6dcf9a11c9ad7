"""Ids, dates, codes and summaries under unconventional names, and measurements that resemble them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lsbh_gpu.io import read_dataset
from tests.io.test_layout import SAMPLE_COUNT, assert_dataset_equal, make_table


@pytest.fixture
def read_frame(tmp_path):
    def read_frame(table, index=True, **keywords):
        """Write a data frame as CSV, and read it."""
        table.to_csv(tmp_path / "data.csv", index=index)
        return read_dataset(tmp_path / "data.csv", **keywords)

    return read_frame


@pytest.mark.parametrize("starts", [(100_000, 700_000), (1000, 9000), (10_000, 20_000, 30_000, 40_000)])
@pytest.mark.parametrize("order", [np.sort, np.random.default_rng(0).permutation])
def test_read_dataset_requires_role_of_id_blocks(read_frame, starts, order):
    expected, rng = make_table().iloc[:, :4], np.random.default_rng(0)
    ids = np.concatenate([start + rng.choice(300, SAMPLE_COUNT // len(starts), False) for start in starts])
    table = expected.assign(kod=order(ids))
    with pytest.raises(ValueError, match=r"--annotation-column 'kod'.*--keep-column 'kod'"):
        read_frame(table)
    assert_dataset_equal(read_frame(table, annotation_columns=["kod"]), expected)
    assert_dataset_equal(read_frame(table, keep_columns=["kod"]), table)


def test_read_dataset_retains_bimodal_and_skewed_integers(read_frame):
    rng = np.random.default_rng(0)
    log_levels = [np.resize([6, 11], SAMPLE_COUNT) + rng.normal(0, 0.2, SAMPLE_COUNT) for _ in range(20)]
    log_levels += [rng.normal(9, 2, SAMPLE_COUNT) for _ in range(20)]
    table = pd.DataFrame(np.exp(log_levels).round().T, make_table().index).add_prefix("f")
    assert_dataset_equal(read_frame(table), table)


def test_read_dataset_annotates_numeric_dates(read_frame):
    expected = make_table().iloc[:, :4]
    data = read_frame(expected.assign(seen=np.resize([20190105, 20191231, 20220301], SAMPLE_COUNT)))
    assert_dataset_equal(data, expected)
    assert_array_equal(data.annotations["seen"][:2], ["20190105", "20191231"])


def test_read_dataset_retains_first_feature_on_scale_of_others(read_frame):
    table = pd.DataFrame(np.random.default_rng(0).integers(10**6, 10**7, (80, 4)), columns=list("abcd"))
    assert_array_equal(read_frame(table, index=False).values, table)


def test_read_dataset_requires_role_of_ascending_first_column(read_frame):
    expected = make_table().iloc[:, :3]
    table = expected.copy()
    table.insert(0, "kod", np.cumsum(np.random.default_rng(0).integers(1, 90, SAMPLE_COUNT)))
    with pytest.raises(ValueError, match=r"ascending.*--annotation-column.*--keep-column"):
        read_frame(table, index=False)
    assert_array_equal(read_frame(table, index=False, annotation_columns=["kod"]).values, expected)
    assert_array_equal(read_frame(table, index=False, keep_columns=["kod"]).values, table)
    assert_array_equal(read_frame(table.rename(columns={"kod": "birthweight_g"}), index=False).values, table)


@pytest.mark.parametrize("statistics", [["sum"], ["mean"], ["median"], ["mean", "std", "count"]])
def test_read_dataset_excludes_footer_of_few_features(read_frame, statistics):
    expected = (3 * make_table().iloc[:, :4]).round(4)
    footer = expected.agg(statistics).round(2).set_axis(["Summe", "Streuung", "Anzahl"][: len(statistics)])
    assert_dataset_equal(read_frame(pd.concat([expected, footer]), samples_in="rows"), expected)


def test_read_dataset_retains_last_sample_equal_to_rounded_mean(read_frame):
    table = make_table("genotype").iloc[:, :4].rename({"s39": "last"})
    table.iloc[-1] = 1
    assert_dataset_equal(read_frame(table), table)


@pytest.mark.parametrize("scale", ["log", "counts"])
@pytest.mark.parametrize("statistic", ["min", "max"])
def test_read_dataset_excludes_extremes_of_samples(read_frame, scale, statistic):
    expected = make_table(scale).iloc[:8]
    assert_dataset_equal(read_frame(expected.T.assign(mx=expected.agg(statistic))), expected)


def test_read_dataset_annotates_clusters_and_scores_among_counts(read_frame):
    expected, rng = make_table("sparse counts"), np.random.default_rng(0)
    clusters = dict.fromkeys(
        ["leiden", "seurat_clusters", "RNA_snn_res.0.5"], rng.integers(0, 4, SAMPLE_COUNT)
    )
    assert_dataset_equal(read_frame(expected.assign(**clusters, ifn=rng.normal(size=SAMPLE_COUNT))), expected)


def test_read_dataset_annotates_event_indicators(read_frame):
    expected = make_table().iloc[:, :4].rename(columns={"gene0": "progression"})
    events = dict.fromkeys(["death", "status", "relapse"], np.resize([0, 1, 1], SAMPLE_COUNT))
    assert_dataset_equal(read_frame(expected.assign(**events)), expected)


@pytest.mark.parametrize("scale", ["log", "centered", "counts"])
def test_read_dataset_distinguishes_initials_from_statistics(read_frame, scale):
    expected = make_table(scale).iloc[:20].rename({"s7": "SE", "s8": "CV", "s9": "Max"})
    table = expected.T.copy()
    for name, statistic in {"SD": "std", "Min": "min", "avg": "mean"}.items():
        table.insert(10, name, expected.agg(statistic).round(4))
    assert_dataset_equal(read_frame(table), expected)


def test_read_dataset_retains_rarely_detected_gene(read_frame):
    table = make_table().assign(rare=np.resize([0, 0, 0, 1], SAMPLE_COUNT))
    table.iloc[::2, 0] = 0
    assert_dataset_equal(read_frame(table), table)


def test_reject_long_format_names_value_column(read_frame):
    table = make_table().iloc[:6, :4].stack().rename("Wert").reset_index()
    with pytest.raises(ValueError, match="--keep-column 'Wert'"):
        read_frame(table.assign(sd=table["Wert"] / 10))
