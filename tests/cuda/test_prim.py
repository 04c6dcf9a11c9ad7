"""PRIM's kernels on emulated warps, in the launch configurations that the benchmark stages do not reach."""

import numpy as np
import pytest

from lsbh_gpu.algorithms.prim import count_boxes, fit_covering, fit_first_boxes, launch
from lsbh_gpu.algorithms.prim.tuning import tune_prim_hyperparameters
from lsbh_gpu.backends import get_backend
from lsbh_gpu.backends.cuda import CudaBackend
from tests.cuda.metering import measure_usage


def make_data(n_points, n_axes, decimals):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((n_points, n_axes)).round(decimals)
    scores[:, -1] = np.maximum(scores[:, -1], 0)
    return scores, scores[:, 0] * scores[:, 1] + 0.5 * rng.standard_normal(n_points)


# The bitsets of 40,000 × 10 exceed shared memory, and its peels span more words than a tile has threads.
@pytest.mark.parametrize(("shape", "decimals"), [((5000, 3), 1), ((2500, 5), 9), ((40_000, 10), 3)])
@pytest.mark.parametrize("is_binary", [False, True])
def test_fit_covering_on_blocks_equals_cpu(fake_gpu, shape, decimals, is_binary):
    scores, response = make_data(*shape, decimals)
    arguments = scores, response > 0 if is_binary else response, 0.3, 0.2
    fake_gpu.reverse_order = is_binary
    actual, expected = (
        [vars(box) for box in fit_covering(backend, *arguments, paste=True, max_boxes=2)]
        for backend in (CudaBackend(), get_backend("numpy"))
    )
    assert len(expected) == 2
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("n_supports", [1, 5, 40])
def test_count_boxes_is_invariant_to_task_schedule(fake_gpu, monkeypatch, n_supports):
    monkeypatch.setattr(launch, "_N_INTERLEAVED_RESAMPLES", 3)
    scores, response = make_data(150, 3, 1)
    arguments = scores, response > 0, [0.1, 0.4], np.linspace(0.05, 0.7, n_supports)
    np.testing.assert_array_equal(
        count_boxes(CudaBackend(), *arguments, n_resamples=5),
        count_boxes(get_backend("numpy"), *arguments, n_resamples=5),
    )


def run_tuning(backend, scores, response, fractions, supports):
    is_eligible = np.ones((len(fractions), len(supports)), bool)
    options = {"n_outer": 2, "n_inner": 3, "seed": 0}
    return tune_prim_hyperparameters(backend, scores, response, fractions, supports, is_eligible, **options)


@pytest.mark.parametrize("function", [fit_first_boxes, count_boxes, run_tuning])
@pytest.mark.parametrize(("dtype", "max_synchronizations"), [(bool, 1), (float, 2)])
def test_engine_keeps_device_inputs_on_device(fake_gpu, function, dtype, max_synchronizations):
    fake_gpu.emulate_warps, backend = False, CudaBackend()
    scores, response = make_data(2000, 3, 9)
    inputs = backend.to_device(scores), backend.to_device(response > 0, dtype)
    with measure_usage() as meter:
        function(backend, *inputs, [0.1, 0.2], [0.2, 0.3])
    usage = meter.sum_usage()
    assert usage["synchronizations"] <= max_synchronizations
    assert 0 < usage["bytes_to_host"] + usage["bytes_to_device"] < 1000
