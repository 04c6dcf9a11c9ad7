import numpy as np
import pytest

from lsbh_gpu.algorithms.training_summary import summary
from lsbh_gpu.algorithms.training_summary.summary import SampleData, summarize_training_data
from lsbh_gpu.data.feature_matrix import as_feature_matrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import LinearProjection, SplitRule
from lsbh_gpu.model.tree import Tree


def make_values(sample_count, feature_count):
    return np.random.default_rng(0).normal(10, 1, (sample_count, feature_count))


def make_rules(feature_count):
    """Make two classes that the tree separates on feature 0, each split on feature 1."""
    projection = LinearProjection(np.array([1]), np.array([10.0]), np.ones((1, 1)))
    boxes = (Box(np.zeros(1), np.full(1, np.inf)),)
    roots = SplitRule("a", projection, boxes, (0, 1)), SplitRule("b", projection, boxes, (2, 3))
    tree = Tree(*map(np.array, ([0, -1, -1], [10.0, 0, 0], [True] * 3, [1, -1, -1], [2, -1, -1], [0, 0, 1])))
    return RuleSet(tuple(map(str, range(feature_count))), Transform(), tree, roots, ("a", "b"))


def summarize_matrix(matrix, replicate_count=1, *, has_antimode_splits=True):
    """Summarize `matrix` with alternating classes, and its first observation as an outlier."""
    observation_ids = np.arange(matrix.shape[0]) // replicate_count
    labels = np.array(["a", "b"], object)[observation_ids % 2]
    samples = SampleData(matrix, range(len(labels)), observation_ids, labels)
    rules = make_rules(matrix.shape[1])
    return summarize_training_data(
        rules, samples, observation_ids == 0, has_antimode_splits=has_antimode_splits
    )


def test_summarize_training_data_computes_misclassification_rates():
    X = make_values(200, 4)
    is_predicted_b, is_labeled_b = X[:, 0] > 10, np.arange(200) % 2 == 1
    actual = [split.misclassification_rate for split in summarize_matrix(as_feature_matrix(X)).splits]
    assert actual == pytest.approx(
        [is_labeled_b[~is_predicted_b].mean(), 1 - is_labeled_b[is_predicted_b].mean()]
    )


def test_summarize_training_data_excludes_outliers_from_centroids():
    X = make_values(200, 4)
    X[0] = 1e6
    subgroups = (2 * (np.arange(200) % 2) + (X[:, 1] < 10))[1:]
    expected = [X[1:][subgroups == subgroup].mean(axis=0) for subgroup in range(4)]
    actual = summarize_matrix(as_feature_matrix(X)).feature_statistics.centroids
    np.testing.assert_allclose(actual, expected, atol=0.13)


@pytest.mark.parametrize("replicate_count", [1, 2])
def test_summarize_training_data_is_equal_for_view_and_copy(monkeypatch, replicate_count):
    matrix = as_feature_matrix(make_values(200, 300))
    expected = summarize_matrix(matrix, replicate_count).feature_statistics
    monkeypatch.setattr(summary, "MAX_CHUNK_ELEMENTS", 0)
    np.testing.assert_equal(
        vars(summarize_matrix(matrix, replicate_count).feature_statistics), vars(expected)
    )
