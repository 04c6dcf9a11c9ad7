"""The treatment of ties and of normalized counts gives the same results on both backends."""

import numpy as np
import pytest

from bench import tie_scenarios
from lsbh_gpu.algorithms.preprocessing.observations import assign_observation_ids
from lsbh_gpu.backends import get_backend
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from tests.algorithms.preprocessing.test_scale_detection import transform_matrix
from tests.algorithms.search.unsupervised.test_ties import compute_scores


@pytest.mark.parametrize("scenario", [tie_scenarios.make_mixed_ties, tie_scenarios.make_censored_groups])
def test_jitter_tied_scores_matches_cpu(cuda_backend, scenario):
    X = scenario(np.random.default_rng(0)).X
    expected = compute_scores(get_backend("numpy"), X)[1]
    np.testing.assert_allclose(compute_scores(cuda_backend, X)[1], expected, atol=1e-4)


@pytest.mark.parametrize("scale", ["log CPM", "log counts", "log-normal"])
def test_fit_transform_matches_cpu(cuda_backend, scale):
    rng = np.random.default_rng(0)
    case = (
        tie_scenarios.make_log_normal_panel(rng)
        if scale == "log-normal"
        else tie_scenarios.make_two_depth_counts(rng, n=60, p=200, scale=scale)
    )
    transform, values = transform_matrix(cuda_backend, case.X)
    assert transform.offset is not None
    np.testing.assert_allclose(values, transform_matrix(get_backend("numpy"), case.X)[1])


def test_assign_observation_ids_keeps_coincident_items_on_device(cuda_backend):
    X = tie_scenarios.make_latent_classes(np.random.default_rng(0)).X
    assert assign_observation_ids(FeatureMatrix(cuda_backend, X), None, None)[0].max() + 1 == len(X)
