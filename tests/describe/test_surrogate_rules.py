import numpy as np
import pandas as pd

from lsbh_gpu.describe import short_rules
from tests.fitted import make_fitted_model, make_shifted_groups
from tests.hierarchies import fit_planned_model, make_ring_cohort

TWO_GROUPS = np.arange(60) % 2


def evaluate_rule(rule, X):
    return pd.DataFrame(X).add_prefix("x").eval(rule).to_numpy()


def test_short_rules_uses_input_units():
    groups = np.arange(90) % 3
    X = np.exp(make_shifted_groups(groups) + 10)
    model = make_fitted_model(X, groups, preprocess="log")
    rules = short_rules(model, X)
    assert rules["subgroup"].tolist() == [0, 1, 2]
    for row in rules.itertuples():
        np.testing.assert_array_equal(evaluate_rule(row.rule, X), model.labels_ == row.subgroup)
    assert rules["agreement"].min() > 0.85


def test_short_rules_compares_within_class_and_skips_unsplit_classes():
    groups, y = np.r_[TWO_GROUPS, [0] * 20], ["a"] * 60 + ["b"] * 20
    X = make_shifted_groups(groups)
    rules = short_rules(make_fitted_model(X, groups, y), X)
    assert rules[["subgroup", "within", "size"]].to_numpy().tolist() == [[0, "a", 30], [1, "a", 30]]
    assert (rules["agreement"] == 1).all()


def test_short_rules_uses_at_most_three_features():
    groups = np.arange(600) % 6
    X = make_shifted_groups(groups, n_shifted=1)
    rules = short_rules(make_fitted_model(X, groups), X)
    assert [len({token for token in rule.split() if token[0] == "x"}) for rule in rules["rule"]] == [3] + [
        1
    ] * 5


def test_short_rules_agreement_is_cross_validated():
    training_accuracies, agreements = [], []
    for seed in range(5):
        X = np.random.default_rng(seed).standard_normal((60, 3000))
        model = make_fitted_model(X, TWO_GROUPS)
        row = short_rules(model, X).iloc[0]
        training_accuracies.append(np.mean(evaluate_rule(row["rule"], X) == (model.labels_ == 0)))
        agreements.append(row["agreement"])
    assert np.mean(training_accuracies) > 0.85
    assert np.mean(agreements) < 0.6


def test_short_rules_keeps_rare_subgroup_when_subsampling():
    groups = (np.arange(20_000) < 25).astype(int)
    X = make_shifted_groups(groups, n_features=5, n_shifted=1, shift=12)
    rules = short_rules(make_fitted_model(X, groups), X)
    assert rules["size"].tolist() == [19_975, 25]
    assert (rules[["agreement", "precision"]] > 0.95).all(axis=None)


def test_short_rules_finds_center_of_ring():
    X, y, _ = make_ring_cohort()
    center = short_rules(fit_planned_model(X, y), X).iloc[1]
    assert "g5" in center["rule"]
    assert "g6" in center["rule"]
    assert center["agreement"] > 0.85
