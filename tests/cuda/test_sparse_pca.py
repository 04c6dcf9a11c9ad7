"""The lockstep schedule and the batched eigensolver of sparse PCA, which only the CUDA backend selects."""

import pytest
from numpy.testing import assert_allclose

from lsbh_gpu.algorithms.sparse_pca import fit_sparse_pca_batch
from lsbh_gpu.backends import get_backend
from lsbh_gpu.backends.cuda import CudaBackend
from tests.algorithms.sparse_pca.helpers import make_factor_data, make_mixed_batch
from tests.cuda.metering import measure_usage


def assert_batch_matches_cpu(blocks, n_components, n_nonzero, **options):
    backend = CudaBackend()
    actual = fit_sparse_pca_batch(
        backend, list(map(backend.to_device, blocks)), n_components, n_nonzero, **options
    )
    expected = fit_sparse_pca_batch(get_backend("numpy"), blocks, n_components, n_nonzero, **options)
    for actual_loadings, expected_loadings in zip(actual, expected, strict=True):
        assert_allclose(actual_loadings.get(), expected_loadings, atol=1e-8)


@pytest.mark.parametrize("free_bytes", [2**30, 2**22, 1])
def test_fit_sparse_pca_batch_matches_cpu(cuda_backend, fake_gpu, free_bytes):
    fake_gpu.free_bytes = free_bytes
    assert_batch_matches_cpu(*make_mixed_batch(), tol=0.02)


@pytest.mark.parametrize("reverse_order", [False, True])
def test_fit_sparse_pca_batch_on_emulated_warps_matches_cpu(fake_gpu, reverse_order):
    fake_gpu.reverse_order = reverse_order
    blocks = [make_factor_data(0, 24, 700), make_factor_data(1, 40, 24)]
    assert_batch_matches_cpu(blocks, [2, 3], [2, 5], tol=0.02, max_iter=3)


def test_fit_sparse_pca_batch_has_counts_independent_of_batch_size(cuda_backend):
    usages = []
    for n_repeats in 1, 10:
        blocks = [make_factor_data(0, *shape) for shape in [(20, 90), (21, 80), (60, 30)] * n_repeats]
        blocks = list(map(cuda_backend.to_device, blocks))
        with measure_usage() as meter:
            fit_sparse_pca_batch(cuda_backend, blocks, [4] * len(blocks), [10] * len(blocks), tol=0)
        usages.append(meter.sum_usage())
    assert usages[0]["synchronizations"] == usages[1]["synchronizations"] <= 10
    assert usages[0]["kernel_launches"] == usages[1]["kernel_launches"]
