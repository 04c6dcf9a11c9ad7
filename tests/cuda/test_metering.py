"""The fake GPU's counters, its sparse matrices, and the transfers to the host."""

import time

import numpy as np
import pytest
import scipy.sparse
import scipy.special

from lsbh_gpu.algorithms.unimodality import find_antimodes
from lsbh_gpu.backends import WARP_SIZE, copy_to_host, get_backend, is_device_array, kernel, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from tests.cuda.fake_cupyx import sparse
from tests.cuda.metering import measure_usage


@kernel(threads_per_task=WARP_SIZE)
def write_task_index(task_index, worker_index, out):
    out[task_index] = task_index


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("xp.asarray(host)", (80, 0, 0, 0)),
        ("xp.asarray(host, dtype='f')", (40, 0, 0, 0)),
        ("xp.asarray(device).reshape(2, 5).T[1:]", (0, 0, 0, 0)),
        ("device[np.arange(3)]", (24, 0, 0, 1)),
        ("device.get()", (0, 80, 1, 0)),
        ("device.tolist()", (0, 80, 1, 0)),
        ("float(device.sum())", (0, 8, 1, 1)),
        ("bool((device > 0).any())", (0, 1, 1, 2)),
        ("device[device > 3]", (0, 0, 1, 2)),
        ("device.__setitem__(host > 3, 0)", (10, 0, 1, 1)),
        ("device.nonzero()", (0, 0, 1, 1)),
        ("xp.where(device > 3)", (0, 0, 1, 2)),
        ("xp.where(device > 3, device, 0)", (0, 0, 0, 2)),
        ("xp.unique(device, return_counts=True)", (0, 0, 2, 1)),
        ("xp.bincount(device.astype(int))", (0, 0, 2, 2)),
        ("xp.repeat(device, 2)", (0, 0, 0, 1)),
        ("xp.repeat(device, device.astype(int))", (0, 0, 2, 2)),
        ("xp.linalg.eigh(xp.eye(2))", (0, 0, 1, 2)),
    ],
)
def test_measure_usage_counts_transfers_synchronizations_and_operations(cuda_backend, expression, expected):
    host = np.arange(10.0)
    names = {"np": np, "xp": cuda_backend.xp, "host": host, "device": cuda_backend.to_device(host)}
    with measure_usage() as meter:
        eval(expression, names)
    measures = "bytes_to_device", "bytes_to_host", "synchronizations", "array_operations"
    assert tuple(meter.sum_usage()[measure] for measure in measures) == expected


def test_measure_usage_attributes_usage_to_kernels_and_lines(cuda_backend):
    out = cuda_backend.xp.zeros(500)
    with measure_usage() as meter:
        cuda_backend.launch(write_task_index, 500, out)
        find_antimodes(cuda_backend, np.arange(40.0)[None])
    assert ("write_task_index", 1, 250) in [usage[:3] for usage in meter.summarize_kernels()]
    assert "algorithms/unimodality/search.py:" in meter.format_lines()


def test_load_constant_uploads_table_once(cuda_backend):
    with measure_usage() as meter:
        tables = [backend.load_constant(np.arange, 10) for backend in (cuda_backend, get_backend("cuda"))]
    assert meter.sum_usage()["bytes_to_device"] == tables[1].nbytes
    np.testing.assert_array_equal(tables[1].get(), np.arange(10))


def test_measure_usage_excludes_device_calls_from_host_time(cuda_backend):
    values = cuda_backend.to_device(np.random.default_rng(0).random(10**6))
    with measure_usage(time.thread_time) as meter:
        cuda_backend.xp.argsort(values)
        stop_time = time.thread_time() + 0.02
        while time.thread_time() < stop_time:
            pass
    usage = meter.sum_usage()
    assert 0.01 < usage["host_seconds"] < 0.02 + usage["device_seconds"] / 2


def test_copy_to_host_returns_all_arrays_with_one_synchronization(cuda_backend):
    matrix = cuda_backend.to_device(np.arange(12.0).reshape(3, 4))
    arrays = matrix[0, :3] > 0, matrix.T, matrix.sum(), matrix[:0], matrix[:, 1].astype("i4"), matrix[:, 2]
    with measure_usage() as meter:
        *results, passed_through = copy_to_host(*arrays, "text")
    assert (meter.sum_usage()["synchronizations"], passed_through) == (1, "text")
    for result, array in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(result, array.get(), strict=True)
        assert result.flags.aligned


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("max_block_bytes", [None, 200])
def test_feature_matrix_reads_device_sparse_matrix_without_transfer(
    cuda_backend, sparse_format, max_block_bytes
):
    host_matrix = scipy.sparse.random(20, 10, 0.3, sparse_format, rng=0)
    matrix = getattr(sparse, f"{sparse_format}_matrix")(host_matrix)
    assert is_device_array(matrix)
    assert not any(map(is_device_array, (host_matrix, host_matrix.todok(), np.ones(2), None)))
    assert (to_host(matrix) != host_matrix).nnz == 0
    with measure_usage() as meter:
        block = FeatureMatrix(cuda_backend, matrix.tocsr(), max_block_bytes=max_block_bytes).gather_block()
    assert meter.sum_usage()["bytes_to_device"] == meter.sum_usage()["bytes_to_host"] == 0
    np.testing.assert_array_equal(block.get(), host_matrix.toarray())


def test_special_matches_scipy_on_both_backends(cuda_backend):
    for backend in cuda_backend, get_backend("numpy"):
        quantiles = backend.special.ndtri(backend.to_device([0.1, 0.7]))
        np.testing.assert_allclose(to_host(quantiles), scipy.special.ndtri([0.1, 0.7]))
        np.testing.assert_allclose(to_host(backend.special.ndtr(quantiles)), [0.1, 0.7])
