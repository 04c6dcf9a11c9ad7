"""Samples that differ only in sequencing depth are one subgroup."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from lsbh_gpu import LSBH, ScreenedKMeans
from lsbh_gpu.data.feature_matrix import as_feature_matrix


def draw_counts(rng, means, dispersion=0.1):
    """Draw negative binomial counts, or Poisson counts if `dispersion` is 0."""
    noise = rng.gamma(1 / dispersion, dispersion, means.shape) if dispersion else 1
    return rng.poisson(means * noise).astype(float)


def make_means(rng, n_samples, n_features, log_mean, depth_ratio):
    """Make the expected counts of one population whose second half is `depth_ratio` times as deep."""
    return rng.lognormal(log_mean, 1.2, n_features) * np.repeat([1, depth_ratio], n_samples // 2)[:, None]


@pytest.mark.parametrize(
    ("n_samples", "n_features", "log_mean", "depth_ratio", "dispersion", "convert_storage"),
    [
        (100, 6, 4, 3, 0.05, np.asarray),
        (100, 10, 4, 2, 0.05, np.asarray),
        (100, 30, 1, 3, 0, np.asarray),
        (60, 300, 6, 2, 0, np.asarray),
        (200, 1000, -1, 4, 0, sparse.csr_array),
        (200, 1000, 0, 10, 0.1, np.asarray),
    ],
)
def test_fit_ignores_depth(n_samples, n_features, log_mean, depth_ratio, dispersion, convert_storage):
    rng = np.random.default_rng(0)
    X = draw_counts(rng, make_means(rng, n_samples, n_features, log_mean, depth_ratio), dispersion)
    model = LSBH().fit(convert_storage(X))
    assert model.verdicts_["verdict"].tolist() == ["none found"]
    size_factors = (
        as_feature_matrix(X).compute_size_factors(model.rules_.transform).reshape(2, -1).mean(axis=1)
    )
    assert size_factors[1] / size_factors[0] == pytest.approx(depth_ratio, rel=0.1)


@pytest.mark.parametrize("globin_std", [0, 0.8])
def test_fit_ignores_depth_with_dominant_genes(globin_std):
    rng = np.random.default_rng(0)
    means = make_means(rng, 60, 500, 3, 2)
    means[:, :3] = means.sum(axis=1, keepdims=True) * rng.lognormal(-1, globin_std, (60, 1))
    X = draw_counts(rng, means)
    model = LSBH().fit(X)
    assert not model.labels_.any()
    np.testing.assert_allclose(
        as_feature_matrix(X).compute_size_factors(model.rules_.transform),
        np.repeat([2 / 3, 4 / 3], 30),
        rtol=0.25,
    )


@pytest.mark.parametrize(("n_features", "n_markers", "log_mean"), [(12, 3, 4), (20, 10, 4), (500, 50, -1)])
def test_fit_finds_markers_across_depths(n_features, n_markers, log_mean):
    rng, is_marked = np.random.default_rng(0), np.arange(180) % 3 == 0
    means = make_means(rng, 180, n_features, log_mean, 3)
    means[is_marked, :n_markers] *= 8
    assert adjusted_rand_score(is_marked, LSBH().fit(draw_counts(rng, means)).labels_) > 0.95


def test_screened_kmeans_ignores_depth_and_duplicates():
    rng = np.random.default_rng(0)
    X = draw_counts(rng, make_means(rng, 60, 200, 3, 3))
    assert ScreenedKMeans().fit(np.tile(X, (3, 1))).labels_.tolist() == [0] * 180
    assert ScreenedKMeans(preprocess="none").fit(X).n_clusters_ == 2
