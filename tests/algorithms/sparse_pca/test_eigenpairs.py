import numpy as np
import pytest
from numpy.testing import assert_allclose

from lsbh_gpu.algorithms.sparse_pca import eigenpairs
from lsbh_gpu.backends import to_host


def make_matrix(eigenvalues):
    """Make a symmetric matrix with the `eigenvalues` and random eigenvectors."""
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(len(eigenvalues),) * 2))[0]
    return basis * eigenvalues @ basis.T


def assert_leading_eigenpairs(spectrum, matrix, count, values, vectors):
    expected = np.sort(spectrum)[::-1][:count]
    assert_allclose(values[: len(expected)], expected, atol=1e-11 * expected[0])
    rank = np.count_nonzero(expected)
    assert not vectors[:rank, len(matrix) :].any()
    vectors = vectors[:rank, : len(matrix)]
    assert_allclose(vectors @ vectors.T, np.eye(rank), atol=1e-12)
    assert_allclose(vectors @ matrix, values[:rank, None] * vectors, atol=1e-10 * expected[0])


def test_compute_leading_eigenpairs_solves_mixed_batch(backend):
    cases = [
        (np.linspace(1, 2, 150), 8),
        (np.ones(140), 3),
        (np.r_[5.0, 4.0, np.zeros(20)], 4),
        (np.array([2.0, 1.0]), 3),
        (np.r_[9.0, 7.0, 5.0, np.linspace(0, 1, 807)] * 1e200, 3),
        (np.r_[3.0, 2.0, np.zeros(830)], 3),
    ]
    matrices, counts = [make_matrix(spectrum) for spectrum, _ in cases], [count for _, count in cases]
    results = eigenpairs.compute_leading_eigenpairs(backend, list(map(backend.to_device, matrices)), counts)
    for (spectrum, count), matrix, values, vectors in zip(
        cases, matrices, *map(to_host, results), strict=True
    ):
        assert_leading_eigenpairs(spectrum, matrix, count, values, vectors)


@pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")  # a rank below the count can diverge
def test_solve_by_purification_solves_exactly_the_matrices_with_a_gap(backend):
    cases = [
        (np.linspace(1, 1.1, 60), 8, True),
        (np.r_[1e4, np.linspace(0, 1, 30)], 3, True),
        (np.array([2.0, 2.0, 1.0, 0.0]), 2, True),
        (np.array([2.0, 1.0]), 3, True),
        (np.array([2.0, 1.0, 1.0, 0.5]), 2, False),
        (np.zeros(3), 1, False),
    ]
    matrices, counts = [make_matrix(case[0]) for case in cases], [case[1] for case in cases]
    results = eigenpairs._solve_by_purification(backend, list(map(backend.to_device, matrices)), counts)
    for case, matrix, values, vectors, is_solved in zip(cases, matrices, *map(to_host, results), strict=True):
        spectrum, count, has_gap = case
        assert is_solved == has_gap
        if has_gap:
            assert_leading_eigenpairs(spectrum, matrix, count, values, vectors)
