"""Point masses are no subgroups, but off states and latent classes are."""

from functools import partial

import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

from bench import tie_scenarios
from lsbh_gpu import LSBH
from lsbh_gpu.algorithms.preprocessing.transform_fitting import fit_transform
from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.latent_classes import find_class_axis
from lsbh_gpu.algorithms.search.unsupervised.margins import fit_margins
from lsbh_gpu.algorithms.search.unsupervised.projections import NodeData, fit_sparse_projections
from lsbh_gpu.algorithms.search.unsupervised.ties import jitter_tied_scores
from lsbh_gpu.backends import to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix

TIED_GAUSSIANS = {
    "zero-filled, wide": partial(tie_scenarios.make_censored_data, p=80),
    "zero-filled, positive loadings": partial(
        tie_scenarios.make_censored_data, p=80, fraction=0.6, mean_loading=3.0
    ),
    "floored, narrow": partial(tie_scenarios.make_censored_data, p=4, fill_ratio=1.0, mean_loading=2.0),
    "half the limit, narrow": partial(tie_scenarios.make_censored_data, p=2, fill_ratio=0.5),
    "heaped": partial(tie_scenarios.make_heaped_data, fractions=(0.3, 0.4)),
    "independent items": partial(tie_scenarios.make_thresholded_items, loading=0.0),
    "items of one trait": tie_scenarios.make_thresholded_items,
    "many items of one trait": partial(tie_scenarios.make_thresholded_items, p=80, loading=0.95),
}


def compute_scores(backend, X):
    """Return the scores of the first projection of `X`, before and after jittering."""
    node = NodeData(FeatureMatrix(backend, X), backend.xp.arange(len(X)))
    fit = fit_sparse_projections([node], UnsupervisedConfig())[0][0]
    return to_host(fit.scores), to_host(jitter_tied_scores(backend, [fit], [np.random.default_rng(0)])[0])


@pytest.mark.parametrize("name", TIED_GAUSSIANS)
def test_jitter_tied_scores_restores_normal_scores(backend, name):
    scores = compute_scores(backend, TIED_GAUSSIANS[name](np.random.default_rng(0), n=1000).X)[1][:, 0]
    assert len(np.unique(scores)) == len(scores)
    assert stats.chisquare(np.histogram(special.ndtr(stats.zscore(scores)), 10, (0, 1))[0]).pvalue > 1e-4


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in tie_scenarios.ALTERNATIVE_SCENARIOS
        if "log-normal" not in name and "three" not in name
    ],
)
def test_jitter_tied_scores_keeps_real_gap(backend, name):
    case = tie_scenarios.ALTERNATIVE_SCENARIOS[name](np.random.default_rng(0))
    scores = compute_scores(backend, case.X)[1]
    assert len(np.unique(scores[:, 0])) == len(scores)
    groups = np.array(case.truth, int)
    means = np.array([scores[groups == group].mean(axis=0) for group in (0, 1)])
    difference = means[1] - means[0]
    assert difference @ np.linalg.solve(np.cov((scores - means[groups]).T), difference) > 5**2


def test_jitter_tied_scores_ignores_chance_ties_in_float32(backend):
    X = np.random.default_rng(0).normal(100, 1, (20_000, 3)).astype(np.float32)
    assert np.unique(X[:, 0], return_counts=True)[1].max() >= 3
    np.testing.assert_array_equal(*compute_scores(backend, X))


def test_fit_margins_accepts_censoring_after_size_factors(backend):
    for seed in range(10):
        X = FeatureMatrix(backend, tie_scenarios.make_censored_intensities(np.random.default_rng(seed)).X)
        block = backend.to_device(X.apply_transform(fit_transform(X)[0]).gather_block().T)
        assert to_host(fit_margins(backend, block, False, 0).censored_counts)[:, 0].all()


def test_jitter_tied_scores_closes_gap_that_features_share(backend):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((1000, 6)) < 0.5, 0, rng.normal(10, 1, (1000, 6)))
    assert abs(stats.kurtosis(compute_scores(backend, X)[1])).max() < 0.5


@pytest.mark.parametrize(
    "options", [{}, {"loading": 0.0}, {"loading": 0.98, "spread": 0.3}, {"p": 30, "n": 80}]
)
def test_find_class_axis_accepts_one_trait(options):
    rng = np.random.default_rng(0)
    axes = [find_class_axis(tie_scenarios.make_thresholded_items(rng, **options).X.T, rng) for _ in range(20)]
    assert sum(axis is not None for axis in axes) <= 1


def test_find_class_axis_allows_missing_values():
    rng = np.random.default_rng(0)
    items = tie_scenarios.make_latent_classes(rng, p=12).X.T
    axis = find_class_axis(np.where(rng.random(items.shape) < 0.1, np.nan, items), rng)
    np.testing.assert_allclose(axis * np.sign(axis[0]), np.tile([1, -1], 6) / np.sqrt(12), atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", tie_scenarios.NULL_SCENARIOS)
def test_fit_controls_false_splits_with_ties(name):
    cases = (tie_scenarios.NULL_SCENARIOS[name](np.random.default_rng(seed)) for seed in range(40))
    # A rate of 5% exceeds this count with probability 0.003.
    assert sum(LSBH().fit(case.X, subjects=case.subjects).labels_.any() for case in cases) <= 6


@pytest.mark.slow
@pytest.mark.parametrize("name", tie_scenarios.ALTERNATIVE_SCENARIOS)
def test_fit_finds_subgroups_with_ties(name):
    cases = (tie_scenarios.ALTERNATIVE_SCENARIOS[name](np.random.default_rng(seed)) for seed in range(5))
    assert np.median([adjusted_rand_score(case.truth, LSBH().fit(case.X).labels_) for case in cases]) > 0.9
