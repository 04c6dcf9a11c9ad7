import numpy as np
import pandas as pd

from lsbh_gpu.describe import tabulate_annotations


def test_tabulate_annotations_matches_pandas():
    rng, labels = np.random.default_rng(0), pd.Series(np.arange(90) % 3, [f"s{i}" for i in range(90)])
    batches = np.where(np.arange(90) < 5, None, np.array(["b10", "b2", "b3"])[labels])
    columns = {"batch": batches, "age": rng.integers(20, 80, 90), "id": labels.index, "constant": "x"}
    sheet = pd.DataFrame(columns, labels.index)
    table = tabulate_annotations(labels, sheet[::-1])
    assert table["column"].unique().tolist() == ["batch", "age"]
    batch, age = table[table["column"] == "batch"], table[table["column"] == "age"]
    assert batch["level"].unique().tolist() == ["b2", "b3", "b10"]
    counts = batch.pivot_table("count", "level", "subgroup")
    np.testing.assert_equal(counts.to_numpy(), pd.crosstab(sheet["batch"], labels).to_numpy())
    np.testing.assert_allclose(batch.groupby("subgroup")["fraction"].sum(), 1)
    np.testing.assert_allclose(age["median"], sheet["age"].groupby(labels).median())
    assert (batch["adjusted_p_value"] < 1e-10).all()


def test_tabulate_annotations_counts_assigned_subjects_once():
    labels, sheet = [0, 1, 1, 0, 0, -1, 1, 0], {"sex": list("fffmmmmf")}
    table = tabulate_annotations(labels, sheet, subjects=[0, 0, 0, 1, 1, 2, 3, 4])
    assert table["count"].tolist() == [1, 1, 1, 1]
    assert tabulate_annotations(labels, None).empty
    assert tabulate_annotations([0] * 8, sheet)["p_value"].isna().all()
