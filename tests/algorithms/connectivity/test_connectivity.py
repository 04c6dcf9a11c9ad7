import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from bench import continua, scenarios
from lsbh_gpu.algorithms.connectivity import (
    build_neighbor_graph,
    grow_linkage_trees,
    iterate_gaps,
    list_cell_edges,
    measure_antimode_shape,
    measure_fluxes,
    propose_communities,
    refine_partitions,
)
from lsbh_gpu.algorithms.connectivity.graph import decode_distances
from tests.algorithms.connectivity import reference


@st.composite
def draw_two_groups(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, dimension, separation = draw(st.integers(20, 110)), draw(st.integers(1, 5)), draw(st.floats(0, 15))
    groups = np.arange(size) < draw(st.integers(6, size // 2))
    return rng.standard_normal((size, dimension)) + separation * np.outer(
        groups, np.eye(dimension)[0]
    ), groups


def list_gaps(backend, points):
    return list(iterate_gaps(*grow_linkage_trees(build_neighbor_graph(backend, points))))


@given(data=draw_two_groups())
def test_build_neighbor_graph_matches_reference(backend, data):
    points = 1e6 + data[0]
    graph, distances = build_neighbor_graph(backend, points), cdist(points, points)
    actual = decode_distances(backend, graph.keys)
    np.testing.assert_allclose(actual / actual.max(), distances / distances.max(), rtol=5e-4, atol=1e-6)
    nearest = np.take_along_axis(distances, graph.get_neighbors(5), axis=1)
    np.testing.assert_allclose(nearest, np.sort(distances)[:, 1:6], rtol=5e-4, atol=1e-5)


@given(data=draw_two_groups())
def test_grow_linkage_trees_matches_reference(backend, data):
    graph = build_neighbor_graph(backend, data[0])
    distances = decode_distances(backend, graph.keys)
    for llrs, bridge_count in zip(grow_linkage_trees(graph)[1], (0, 4, 16), strict=False):
        expected = reference.compute_max_merge_llr(distances, bridge_count)
        # Merges at one core distance can occur in either order, which moves a few points between components.
        assert llrs.max() == pytest.approx(expected, rel=0.1, abs=0.5 if bridge_count else 0.05)


@given(data=draw_two_groups())
def test_measure_fluxes_matches_reference(backend, data):
    graph, masks = (
        build_neighbor_graph(backend, data[0]),
        np.array([data[1], np.arange(len(data[1])) % 2 == 0]),
    )
    expected = [
        reference.measure_flux(graph.get_neighbors(20), graph.sorted_keys[:, 4], mask) for mask in masks
    ]
    np.testing.assert_allclose(measure_fluxes(graph, masks), expected)


@given(data=draw_two_groups())
def test_refine_partitions_matches_reference(backend, data):
    graph, mask = build_neighbor_graph(backend, data[0]), np.roll(data[1], 2)
    expected = reference.refine_partition(graph.get_neighbors(10), mask)
    np.testing.assert_array_equal(refine_partitions(graph, mask[None])[0], expected)


@pytest.mark.parametrize("scenario", [scenarios.make_moons, scenarios.make_rings])
def test_propose_communities_finds_significant_bottleneck_between_shapes(backend, scenario):
    X, truth, *_ = scenario(np.random.default_rng(0), 800)
    graph = build_neighbor_graph(backend, X)
    masks = refine_partitions(graph, propose_communities(list_cell_edges(graph)))
    assert min((masks[0] != truth).sum(), (masks[0] == truth).sum()) < 5
    assert measure_fluxes(graph, masks)[0].p_value < 0.05


def test_propose_communities_returns_none_for_tiny_node(backend):
    graph = build_neighbor_graph(backend, np.random.default_rng(0).standard_normal((12, 2)))
    assert propose_communities(list_cell_edges(graph)).shape == (0, 12)


def test_iterate_gaps_separates_moons(backend):
    X, truth, *_ = scenarios.make_moons(np.random.default_rng(0), 800)
    best = list_gaps(backend, X)[0]
    assert best.p_value < 1e-4
    np.testing.assert_array_equal(best.mask ^ best.mask[0], truth != truth[0])


@pytest.mark.parametrize("size", [15, 60, 250])
def test_iterate_gaps_holds_level_on_line(backend, size):
    rng = np.random.default_rng(0)
    gap_lists = [list_gaps(backend, rng.random((size, 1))) for _ in range(300)]
    assert np.mean([bool(gaps) and gaps[0].p_value <= 0.05 for gaps in gap_lists]) <= 0.07


def test_measure_fluxes_distinguishes_bottleneck_from_cross_section(backend):
    X, truth, *_ = scenarios.make_moons(np.random.default_rng(0), 800)
    between, across = measure_fluxes(build_neighbor_graph(backend, X), np.array([truth == 1, X[:, 0] > 0.5]))
    assert between.ratio < 0.02 < 0.4 < across.ratio
    assert between.p_value < 0.05 < 0.5 < across.p_value


def test_measure_fluxes_rejects_nothing_at_dense_waist(backend):
    rng = np.random.default_rng(0)
    position = rng.standard_normal((1000, 1))
    X = np.c_[position, position * rng.standard_normal((1000, 5))]
    (flux,) = measure_fluxes(build_neighbor_graph(backend, X), position.T > 0)
    assert flux._replace(cut=0).p_value == 1
    assert flux._replace(cut=0, denser_fraction=1.0).p_value < 1e-3


def measure_shape(backend, X, positions):
    return measure_antimode_shape(build_neighbor_graph(backend, X), X, X, positions, positions > 0)


def test_measure_antimode_shape_distinguishes_ring_from_shifted_groups(backend):
    rng = np.random.default_rng(0)
    ring = scenarios.make_arc(rng, 1.0, n=500, p=2).X
    groups = rng.standard_normal((500, 3)) + rng.choice([-2, 2], (500, 1)) * [1, 0.5, 0]
    folded, shifted = (
        measure_shape(backend, ring, 4 * ring[:, 0]),
        measure_shape(backend, groups, groups @ [1, 0.5, 0]),
    )
    assert min(folded[:3]) > 0.5 > 0.2 > max(shifted[:3])
    assert folded.hollowness > -0.15 > -0.2 > shifted.hollowness


@pytest.mark.parametrize("seed", range(5))
def test_measure_antimode_shape_matches_reference_at_closest_pair(backend, seed):
    X = continua.make_mixture(np.random.default_rng(seed), 80).X[:, :8]
    positions = X[:, 0] - np.quantile(X[:, 0], 0.3)
    np.testing.assert_allclose(
        measure_shape(backend, X, positions)[4:], reference.measure_closest_pair(X, positions > 0)
    )
