"""The scikit-learn conventions, printed rules and input errors of `LSBH`."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from lsbh_gpu import LSBH, PRIM, HigherCriticism, SparsePCA
from lsbh_gpu.estimators.validation.feature_matrix import MAX_SAMPLES
from tests.fitted import make_shifted_groups


@pytest.fixture
def frame():
    X = make_shifted_groups(np.arange(60) % 2, n_features=8, n_shifted=2)
    return pd.DataFrame(X).add_prefix("gene").rename(index="s{}".format)


@parametrize_with_checks([LSBH()])
def test_lsbh_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def evaluate_rule_text(text, sample):
    """Execute the printed rules of one class as Python, and return the subgroup of `sample`."""
    lines = text.split("\n\n")[1].splitlines()[1:]
    program = re.sub(r"subgroup (\d+)", r"subgroup = \1", "\n".join(line[2:] for line in lines))
    names = dict(sample)
    exec(program, names)
    return names["subgroup"]


def test_printed_rules_match_predict():
    X = pd.DataFrame(make_shifted_groups(np.arange(120) % 3, n_features=12) * 50 + 7).add_prefix("gene")
    model = LSBH().fit(X)
    new = X + 150 * np.random.default_rng(1).standard_normal(X.shape)
    assert len(model.subgroups_) == 3
    assert [evaluate_rule_text(str(model.rules_), row) for _, row in new.iterrows()] == model.predict(
        new
    ).tolist()


def test_fit_does_not_modify_input(frame):
    X = np.exp(np.tile(frame.to_numpy(), 10))
    X[::7, ::3] = np.nan
    before = X.copy()
    LSBH(preprocess="counts").fit(X).assess_stability(X, n_subsamples=2)
    np.testing.assert_array_equal(X, before)


def test_fit_aligns_labels_by_index(frame):
    y = pd.Series(np.where(np.arange(60) < 30, "a", "b"), frame.index)
    np.testing.assert_array_equal(LSBH().fit_predict(frame, y[::-1]), LSBH().fit_predict(frame, y))


def test_fit_increases_insufficient_null_replicates(frame):
    assert LSBH(n_test_resamples=9).fit_predict(frame).any()


def test_fit_treats_integer_column_names_as_names(frame):
    X = frame.set_axis(range(7150, 7158), axis=1)
    model = LSBH().fit(X)
    assert '("7150" ' in str(model.rules_)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X.iloc[:, ::-1])
    np.testing.assert_array_equal(model.apply(X.iloc[:, ::-1]).assignments["subgroup"], model.labels_)
    for other in PRIM().fit(X, model.labels_), SparsePCA(2).fit(X), HigherCriticism().fit(X):
        assert other.feature_names_in_[0] == "7150"


def test_fit_finds_no_subgroups_in_constant_matrix():
    assert not LSBH().fit_predict(np.ones((40, 3))).any()


@pytest.mark.parametrize(
    ("corrupt_input", "message"),
    [
        (lambda X: (X.assign(gene3=X["gene3"].mask(X.index == "s5", -np.inf)), None), "'gene3' of sample s5"),
        (lambda X: (X.assign(sex="f"), None), "'sex' holds text"),
        (lambda X: (X, np.zeros(59)), "each of the 60 samples"),
        (lambda X: (X, pd.Series("a", X.index.str.upper())), "no entry for the samples"),
        (lambda X: (X, ["a"] * 59 + [None]), "s59"),
        (lambda X: (X, np.arange(60) / 7), 'response="continuous"'),
    ],
)
def test_fit_names_invalid_input(frame, corrupt_input, message):
    with pytest.raises(ValueError, match=message):
        LSBH().fit(*corrupt_input(frame))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"peel_fraction": 0.1}, "peel_fraction and min_support must both be set"),
        ({"stopping_rule": "liberal"}, "does not use stopping_rule"),
        ({"hunt_in": "c"}, "hunt_in names"),
    ],
)
def test_fit_rejects_invalid_parameters(frame, options, message):
    with pytest.raises(ValueError, match=message):
        LSBH(**options).fit(frame, ["a"] * 30 + ["b"] * 30)


def test_predict_rejects_unknown_class_and_imputes_missing_class(frame):
    y = np.array(["a", "b"] * 30, object)
    model = LSBH().fit(frame, y)
    np.testing.assert_array_equal(model.predict(frame, np.where(np.arange(60) < 9, None, y)), model.labels_)
    with pytest.raises(ValueError, match=r"but not \['c'\]"):
        model.predict(frame, ["c"] * 60)


def test_fit_rejects_oversized_matrix_before_reading():
    with pytest.raises(ValueError, match="the limit is"):
        LSBH().fit(np.broadcast_to(0.0, (MAX_SAMPLES + 1, 2)))
    with pytest.raises(MemoryError, match="GB"):
        LSBH().fit(np.broadcast_to(0.0, (10**6, 10**6)))
