from dataclasses import replace

import numpy as np
import pytest

from lsbh_gpu import LSBH
from lsbh_gpu.algorithms.search.unsupervised.stability import StabilityResult
from lsbh_gpu.estimators.stability import _compute_consensus
from tests.fitted import make_fitted_model, make_shifted_groups

# The root separates subgroup 0, and its second child separates subgroups 1 and 2.
LABELS = np.repeat([0, 1, 2], 3)
BRANCHES = np.array([LABELS > 0, LABELS == 2], int)


@pytest.mark.parametrize(
    ("first_changes", "has_candidate", "is_significant", "expected"),
    [
        ("222222222", [True, True], True, "000111222"),
        ("022122222", [True, True], True, "100211222"),
        ("222111111", [True, False], True, "000111111"),
        ("000000000", [False, True], True, "000000000"),
        ("222000222", [True, True], True, "000111222"),
        ("222000222", [True, True], False, "000000222"),
    ],
)
def test_compute_consensus_routes_changed_rows(first_changes, has_candidate, is_significant, expected):
    groups = np.arange(30) % 3
    rules = make_fitted_model(make_shifted_groups(groups), groups).rules_
    root = rules.roots[0]
    root = replace(root, children=(0, replace(root.children[1], is_significant=is_significant)))
    result = StabilityResult(None, {}, np.array([list(first_changes)], int), BRANCHES, np.c_[has_candidate])
    expected = np.array(list(expected))
    actual = _compute_consensus(replace(rules, roots=(root,)), LABELS, result)
    np.testing.assert_array_equal(actual, expected[:, None] == expected)


def test_assess_stability_bounds_consensus_and_keeps_rare_subgroup():
    groups = (np.arange(1000) < 40).astype(int)
    X = make_shifted_groups(groups, n_features=12, shift=12)
    model = LSBH(n_subgroups=2).fit(X).assess_stability(X, n_subsamples=2)
    rows = model.consensus_.index.get_level_values("row")
    assert len(rows) == 400
    assert groups[rows].sum() > 25
    np.testing.assert_array_equal(model.consensus_, groups[rows][:, None] == groups[rows])
    assert not hasattr(model.fit(X[:100]), "consensus_")
