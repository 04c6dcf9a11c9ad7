import numpy as np
import pytest
from scipy import stats

from lsbh_gpu.algorithms.prim.resamples import (
    SortedResample,
    build_sorted_resamples,
    draw_bootstrap_rows,
    presort_data,
)
from lsbh_gpu.backends import to_host


def test_draw_bootstrap_rows_samples_inner_rows_uniformly_from_outer_resample(backend):
    outer = to_host(draw_bootstrap_rows(backend, 50, range(3, 5), seed=1))
    inner = to_host(draw_bootstrap_rows(backend, 50, range(3, 5), seed=1, n_inner=200)).reshape(2, -1)
    for outer_rows, inner_rows in zip(outer, inner, strict=True):
        rows, multiplicities = np.unique(outer_rows, return_counts=True)
        assert set(inner_rows) == set(rows)
        assert stats.chisquare(np.bincount(inner_rows)[rows], 200 * multiplicities).pvalue > 0.001


@pytest.mark.parametrize("decimals", [-1, 0, 2, 9])
@pytest.mark.parametrize("is_bootstrap", [False, True])
def test_build_sorted_resamples_matches_sort_of_drawn_rows(backend, decimals, is_bootstrap):
    rng = np.random.default_rng(0)
    scores, response = rng.normal(size=(700, 2)).round(decimals), rng.integers(3, size=700)
    data = presort_data(backend, scores, response)
    row_indices = draw_bootstrap_rows(backend, 700, range(1), seed=1) if is_bootstrap else None
    rows = to_host(row_indices)[0] if is_bootstrap else np.arange(700)
    batch = build_sorted_resamples(backend, data, row_indices)
    resample = SortedResample(*(to_host(array)[0] for array in batch))

    point_columns = []
    for axis, sorted_scores in enumerate(resample.sorted_scores):
        positions = resample.positions[:, axis]
        tie_ranges = [np.searchsorted(sorted_scores, sorted_scores, side) for side in ("left", "right")]
        bits = np.unpackbits(resample.positive_bitset[axis].view(np.uint8), bitorder="little")
        np.testing.assert_array_equal(sorted_scores, np.sort(scores[rows, axis]))
        np.testing.assert_array_equal(resample.tie_ranges[axis].T, tie_ranges)
        np.testing.assert_array_equal(resample.point_indices[axis, positions], np.arange(700))
        np.testing.assert_array_equal(np.flatnonzero(bits), np.flatnonzero(resample.quantized_response[axis]))
        point_columns += [sorted_scores[positions], resample.quantized_response[axis, positions]]
    row_responses = to_host(data.quantized_response)[rows]
    expected_columns = [scores[rows, 0], row_responses, scores[rows, 1], row_responses]
    assert sorted(zip(*point_columns, strict=True)) == sorted(zip(*expected_columns, strict=True))
    assert resample.response_sum[0] == row_responses.sum()
