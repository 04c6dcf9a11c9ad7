from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lsbh_gpu.describe import compute_cohort_scores, compute_sample_scores
from lsbh_gpu.describe.scores import _compute_branch_margins
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.rules import LinearProjection, SplitRule
from tests.fitted import make_fitted_model, make_shifted_groups

GROUPS = np.arange(60) % 3


def test_compute_sample_scores_evaluates_rules():
    X = pd.DataFrame(make_shifted_groups(GROUPS), [f"s{i}" for i in range(60)])
    model = make_fitted_model(X, GROUPS)
    table = compute_sample_scores(model, X[::-1])
    assert table["sample"].tolist() == X.index.repeat(np.where(GROUPS, 2, 1)).tolist()
    root, projection = table[table["split"] == "all"], model.rules_.nodes[0].projection
    expected = (X.to_numpy()[:, projection.features] - projection.center) @ projection.loadings[0]
    np.testing.assert_allclose(root[["score", "s1", "margin"]].T, [expected, expected, abs(expected)])
    assert root["in_box"].tolist() == (model.labels_ == 0).tolist()
    assert compute_sample_scores(make_fitted_model(X, 0 * GROUPS), X).empty


def test_compute_cohort_scores_matches_training_scores():
    X = make_shifted_groups(GROUPS)
    model = make_fitted_model(X, GROUPS)
    pd.testing.assert_frame_equal(
        compute_cohort_scores(model, model.apply(X)), compute_sample_scores(model, X)
    )
    result = model.apply(X, n_subgroups=2)
    assert len(compute_cohort_scores(model, result, n_subgroups=2)) == 60
    with pytest.raises(ValueError, match="n_subgroups must be those"):
        compute_cohort_scores(model, result)


def test_compute_branch_margins_measures_unions_and_ordered_boxes():
    boxes = (
        Box(np.array([0.0, 0.0]), np.array([2.0, 2.0])),
        Box(np.array([1.0, 0.0]), np.array([9.0, np.inf])),
    )
    union = SplitRule("all", LinearProjection(np.arange(2), np.zeros(2), np.eye(2)), boxes, (0, 1))
    scores = np.array([[0.5, 1.0], [2.25, 1.0], [-3.0, 1.0], [1.75, 1.0]])
    for rule, expected in (
        (union, [0.5, 1, 3, 0.75]),
        (replace(union, children=(0, 1, 2)), [0.5, 0.25, 3, 0.25]),
    ):
        assert _compute_branch_margins(rule, scores, rule.assign_branches(scores)).tolist() == expected
