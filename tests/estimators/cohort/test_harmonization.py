"""Tests of `harmonize`."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from bench.adjustment import make_cohorts
from lsbh_gpu import LSBH, load


@pytest.mark.parametrize("proportions", [(0.85, 0.15), (0.7, 0.0, 0.3, 0.0)])
def test_apply_harmonizes_other_proportions(proportions):
    training, cohort, labels = make_cohorts(np.random.default_rng(0), proportions)
    model = LSBH(significance=0.001).fit(training)
    with pytest.raises(ValueError, match=r"another scale.*harmonize=True"):
        model.predict(cohort)
    result = model.apply(cohort, harmonize=True)
    assert adjusted_rand_score(labels, result.assignments["subgroup"]) == 1
    assert result.is_harmonized
    assert "replicated" in result.tests["verdict"].tolist()
    np.testing.assert_array_equal(model.predict(3 * training - 7, harmonize=True), model.labels_)
    assert model.apply(training, harmonize=True).assignments["seen_in_training"].all()


def test_predict_rejects_cohort_of_one_subgroup_or_few_samples():
    training, cohort, _ = make_cohorts(np.random.default_rng(0), (1.0, 0.0))
    model = LSBH().fit(training)
    with pytest.raises(ValueError, match="may all belong to one"):
        model.predict(cohort, harmonize=True)
    with pytest.raises(ValueError, match="fewer than 12"):
        model.predict(training[:8], harmonize=True)


def test_predict_rejects_cohort_that_matches_two_sets_of_subgroups():
    factors = np.c_[np.arange(200) % 2, np.arange(200) // 100]
    X = np.random.default_rng(0).normal(size=(200, 40)) + 4 * np.repeat(factors, 20, axis=1)
    with pytest.raises(ValueError, match="several sets"):
        LSBH(significance=0.001).fit(X).predict(X[:100], harmonize=True)


def test_predict_harmonizes_many_small_subgroups():
    rng = np.random.default_rng(0)
    centroids = rng.normal(0, 3, (8, 60))
    model = LSBH(n_subgroups=8).fit(np.repeat(centroids, 25, axis=0) + rng.normal(size=(200, 60)))
    cohort = np.repeat(centroids, 3, axis=0) + rng.normal(size=(24, 60))
    np.testing.assert_array_equal(
        model.predict(cohort / 5 + 2, harmonize=True), np.repeat(model.labels_[::25], 3)
    )


def test_predict_rejects_harmonize_for_version_1_model():
    model = load(Path(__file__).parents[2] / "reference/models/classes_version_1.json")
    with pytest.raises(ValueError, match="version 1"):
        model.apply(np.random.default_rng(0).normal(size=(30, model.n_features_in_)), harmonize=True)


@pytest.mark.parametrize(("feature_count", "effect"), [(300, 2.0), (60, 2.0), (300, -2.0)])
def test_apply_distinguishes_intensity_shift_from_subgroup(feature_count, effect):
    rng, is_odd = np.random.default_rng(0), np.arange(100)[:, None] % 2
    means, effects = rng.normal(8, 1, feature_count), effect * (np.arange(feature_count) < 30)
    training, cohort = means + rng.normal(0, 0.6, (2, 100, feature_count))
    model = LSBH(significance=0.001).fit(training + is_odd * effects)
    shifted = cohort + is_odd * 0.75 * effect
    for method in model.apply, model.predict:
        with pytest.raises(ValueError, match="overall intensities"):
            method(0.7 * shifted + 2, harmonize=True)
    # Both groups are within the training distribution, on either side of the threshold.
    result = model.apply(cohort + 0.5 * effects + (is_odd - 0.5) * 0.45 * effect)
    assert result.tests["verdict"].tolist() == ["a valley, but other features differ too"]
    assert any("not the training subgroups" in message for message in result.warnings)

    replication = cohort + is_odd * effects + rng.normal(0, 0.25, (100, 1))
    for harmonize in False, True:
        assert model.apply(replication, harmonize=harmonize).tests["verdict"].tolist() == ["replicated"]
