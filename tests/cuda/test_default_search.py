"""Every kind of split of the default search gives the same results on both backends."""

from functools import partial

import numpy as np
import pytest

from bench import scenarios, tie_scenarios
from lsbh_gpu import LSBH, validate_clusters
from lsbh_gpu.algorithms.connectivity import build_neighbor_graph, measure_antimode_shape
from lsbh_gpu.algorithms.connectivity.graph import decode_distances
from lsbh_gpu.backends import get_backend
from tests.cuda.metering import measure_usage


def make_single_feature_groups(rng, n=200, p=30):
    """Generate two groups that differ in one feature, among correlated features in other units."""
    truth, X = (
        np.arange(n) % 2,
        scenarios.embed_factors(rng.standard_normal((n, 10)), rng, 500)[:, ::17][:, :p],
    )
    X[:, -1] = 8 * truth + rng.standard_normal(n)
    return scenarios.Case(X / X.std(axis=0), truth)


def make_touching_groups(rng):
    """Generate eight groups that no hyperplane divides cleanly. Their centers do not depend on `rng`."""
    X, truth, *_ = scenarios.make_scattered_groups(np.random.default_rng(0), k=8, p=5)
    return scenarios.Case(X + 0.01 * rng.standard_normal(X.shape), truth)


# Each hierarchy continues below these groups with 2-means partitions in inherited projections.
SCENARIOS = {
    "antimode": partial(scenarios.make_planted_groups, n=60, fraction=0.3, shift=3),
    "gaps in a row": partial(scenarios.make_lattice_groups, columns=12),
    "gap and union of boxes": scenarios.make_rings,
    "refined partition": make_touching_groups,
    "single feature": make_single_feature_groups,
    "ties": tie_scenarios.make_mixed_ties,
    "continuum": scenarios.make_s_curve,
    "subsampled node": partial(scenarios.make_rare_group, n=2000, p=5),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_lsbh_on_device_input_matches_cpu(cuda_backend, name):
    X, new_X = (SCENARIOS[name](np.random.default_rng(seed)).X for seed in (0, 1))
    device_X, device_new_X = map(cuda_backend.to_device, (X, new_X))
    actual = LSBH(backend="cuda", random_state=0).fit(device_X).assess_stability(device_X, n_subsamples=2)
    expected = LSBH(backend="numpy", random_state=0).fit(X).assess_stability(X, n_subsamples=2)
    for cut in "significant", "best", 2, 4:
        np.testing.assert_array_equal(actual.get_labels(cut), expected.get_labels(cut), f"cut={cut}")
    np.testing.assert_array_equal(actual.stability_, expected.stability_)
    np.testing.assert_array_equal(actual.predict(device_new_X), expected.predict(new_X))
    verdicts = actual.apply(device_new_X).tests["verdict"]
    assert verdicts.tolist() == expected.apply(new_X).tests["verdict"].tolist()


@pytest.mark.parametrize("name", ["antimode", "gap and union of boxes", "subsampled node"])
def test_validate_clusters_on_device_input_matches_cpu(cuda_backend, name):
    X, truth, *_ = SCENARIOS[name](np.random.default_rng(0))
    clusters = 2 * truth + (X[:, -1] > 0)
    actual = validate_clusters(cuda_backend.to_device(X), clusters, backend="cuda", random_state=0)
    expected = validate_clusters(X, clusters, backend="numpy", random_state=0)
    assert len(set(expected.labels)) > 1
    np.testing.assert_array_equal(actual.labels, expected.labels)


@pytest.mark.parametrize("name", ["gaps in a row", "gap and union of boxes", "single feature"])
def test_assess_stability_synchronizations_do_not_grow_with_subsamples(cuda_backend, name):
    X = SCENARIOS[name](np.random.default_rng(0)).X
    model = LSBH(backend="numpy", random_state=0).fit(X).set_params(backend="cuda")
    with measure_usage() as meter:
        model.assess_stability(X, n_subsamples=20)
    assert meter.sum_usage()["synchronizations"] <= 100, meter.format_lines()


def test_decode_distances_of_duplicates_are_not_subnormal(cuda_backend):
    """CuPy compiles with ``-ftz=true``, so a subnormal float32 would become a distance of zero."""
    graph = build_neighbor_graph(cuda_backend, cuda_backend.to_device([[0.0], [0.0], [1.0]]))
    assert decode_distances(cuda_backend, graph.keys).get().min() ** 2 >= np.finfo(np.float32).tiny


def test_measure_antimode_shape_matches_cpu(cuda_backend):
    X = scenarios.make_s_curve(np.random.default_rng(0), 200).X
    results = []
    for backend in cuda_backend, get_backend("numpy"):
        points, mask = backend.to_device(X), X[:, 2] > 1
        graph = build_neighbor_graph(backend, points)
        results.append(measure_antimode_shape(graph, points, points, points[:, 2] - 1, mask))
    np.testing.assert_allclose(*results)
