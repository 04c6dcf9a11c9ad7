"""Nodes are joined by id, so a class "a/1" does not collide with the first child of a class "a"."""

import numpy as np
import pandas as pd
import pytest

from lsbh_gpu import LSBH

GROUPS = np.repeat(np.arange(6), [30, 30, 30, 30, 40, 50])


def make_nested_groups(seed):
    """Make one class that splits on features 0-4 and then 5-9 or 10-14, and one that splits on 15-19."""
    X = np.random.default_rng(seed).standard_normal((len(GROUPS), 40))
    for block, (groups, shift) in enumerate([((0, 1), 20), ((0,), 6), ((2,), 6), ((4,), 6), ((4, 5), 10)]):
        X[np.isin(GROUPS, groups), 5 * block : 5 * block + 5] += shift
    return pd.DataFrame(X).add_prefix("gene")


def make_labels(second_label):
    return np.where(GROUPS < 4, "a", second_label)


@pytest.fixture(scope="module")
def models():
    """Fit the same data with the second class named "a/1", and named "b"."""
    models = {label: LSBH().fit(make_nested_groups(0), make_labels(label)) for label in ("a/1", "b")}
    assert [node.name for node in models["a/1"].rules_.nodes] == ["a", "a/1", "a/2", "a/1"]
    return models


def test_assess_stability_separates_nodes_with_equal_names(models):
    actual, expected = (
        model.assess_stability(make_nested_groups(0), n_subsamples=3).features_ for model in models.values()
    )
    pd.testing.assert_frame_equal(actual.drop(columns="split"), expected.drop(columns="split"))
    assert (expected.groupby("split")["selection_frequency"].first() == 1).all()


def test_apply_separates_nodes_with_equal_names(models):
    # Each split loses one feature, so each has a warning.
    X = make_nested_groups(1).drop(columns=["gene0", "gene5", "gene10", "gene15"])
    actual, expected = (model.apply(X, make_labels(label)) for label, model in models.items())
    pd.testing.assert_frame_equal(actual.tests.drop(columns="split"), expected.tests.drop(columns="split"))
    assert [len(positions) for positions in actual.split_positions] == [120, 60, 60, 90]
    assert sum("rule that splits 'a/1'" in warning for warning in actual.warnings) == 2
