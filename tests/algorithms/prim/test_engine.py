from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lsbh_gpu.algorithms.prim import count_boxes, fit_covering, fit_first_boxes
from lsbh_gpu.algorithms.prim.resamples import draw_bootstrap_rows
from lsbh_gpu.backends import to_host
from lsbh_gpu.model.box import find_first_containing_box
from tests.algorithms.prim import reference_prim

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "reference"

COLUMN_GENERATORS = {
    "continuous": lambda rng, n_rows: rng.normal(size=n_rows),
    "rounded": lambda rng, n_rows: rng.normal(size=n_rows).round(1),
    "integer": lambda rng, n_rows: rng.integers(4, size=n_rows),
    "indicator": lambda rng, n_rows: rng.random(n_rows) < 0.2,
    "left censored": lambda rng, n_rows: np.maximum(rng.normal(size=n_rows), 0),
    "constant": lambda rng, n_rows: np.full(n_rows, 3),
}
RESPONSE_GENERATORS = {
    "binary": lambda signal: signal > 0.5,
    "two values": lambda signal: np.where(signal > 0, 7, -3),
    "integer": lambda signal: signal.round(),
    "continuous": lambda signal: signal,
    "constant": np.ones_like,
}


@st.composite
def make_datasets(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n_rows = draw(st.sampled_from([90, 128, 150, 65, 64, 30, 7, 2, 1]))
    column_types = draw(st.lists(st.sampled_from(list(COLUMN_GENERATORS)), min_size=1, max_size=4))
    columns = [COLUMN_GENERATORS[column_type](rng, n_rows) for column_type in column_types]
    X = np.column_stack(columns).astype(float)
    make_response = RESPONSE_GENERATORS[draw(st.sampled_from(list(RESPONSE_GENERATORS)))]
    y = make_response(X[:, 0] - X[:, 0].mean() + rng.normal(size=n_rows))
    rows = rng.integers(n_rows, size=n_rows) if draw(st.booleans()) else np.arange(n_rows)
    return X[rows], y[rows].astype(float)


fractions = st.sampled_from([0.1, 0.03, 0.05, 0.25, 0.5, 0.7])
supports = st.sampled_from([0.1, 0.05, 0.11, 0.2, 0.3, 0.31, 0.6, 1.0])
grids = st.tuples(st.lists(fractions, min_size=1, max_size=2), st.lists(supports, min_size=2, max_size=4))


def read_reference_data(name):
    frame = pd.read_csv(REFERENCE_DIRECTORY / f"prim_{name}.csv", dtype=object).map(float)
    return frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()


def assert_same_bounds(lower, upper, expected):
    np.testing.assert_allclose(np.column_stack([lower, upper]), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("case", "expected"),
    list(pd.read_csv(REFERENCE_DIRECTORY / "prim_boxes.csv").groupby(["data", "alpha", "beta"])),
)
def test_fit_covering_matches_r(backend, case, expected):
    X, y = read_reference_data(case[0])
    boxes = fit_covering(backend, X, y, *case[1:])
    assert np.bincount(find_first_containing_box(boxes, X)).tolist() == expected["n"].tolist()
    np.testing.assert_allclose([box.mean for box in boxes], expected["mean"][:-1], atol=1e-12)
    margin = 0.1 * np.ptp(X, axis=0)
    for box, bounds in zip(boxes, expected.loc[:, "lo1":].dropna(axis=1).to_numpy()[:-1], strict=True):
        lower, upper = np.maximum(box.lower, X.min(0) - margin), np.minimum(box.upper, X.max(0) + margin)
        assert_same_bounds(lower, upper, bounds.reshape(-1, 2))


@pytest.mark.parametrize("name", ["binary", "continuous"])
def test_count_boxes_matches_r(backend, name):
    frame = pd.read_csv(REFERENCE_DIRECTORY / "prim_counts.csv").query("data == @name")
    expected = frame.pivot(index="alpha", columns="beta", values="count")
    counts = count_boxes(backend, *read_reference_data(name), expected.index, expected.columns)
    np.testing.assert_array_equal(counts, expected)


@given(make_datasets(), fractions, supports, st.booleans(), st.booleans())
def test_fit_covering_matches_reference(backend, data, fraction, support, paste, stop_at_best):
    boxes = fit_covering(backend, *data, fraction, support, paste=paste, stop_at_best=stop_at_best)
    labels = find_first_containing_box(boxes, data[0])
    expected = reference_prim.fit_covering(*data, fraction, support, paste=paste, stop_at_best=stop_at_best)
    for index, (box, reference) in enumerate(zip(boxes, expected, strict=True)):
        assert_same_bounds(box.lower, box.upper, reference.bounds)
        np.testing.assert_array_equal(labels == index, reference.is_member)
        assert (box.size, box.mean) == pytest.approx(
            (reference.is_member.sum(), float(reference.mean)), abs=1e-10
        )


@given(make_datasets(), grids, st.booleans())
def test_fit_first_boxes_matches_reference(backend, data, grid, paste):
    boxes = fit_first_boxes(backend, *data, *grid, paste=paste)
    for grid_index in np.ndindex(boxes.mean.shape):
        reference = reference_prim.fit_first_box(
            *data, grid[0][grid_index[0]], grid[1][grid_index[1]], paste=paste
        )
        assert_same_bounds(boxes.lower[grid_index], boxes.upper[grid_index], reference.bounds)
        assert boxes.support[grid_index] == reference.is_member.mean()
        assert boxes.mean[grid_index] == pytest.approx(float(reference.mean), abs=1e-10)


@given(make_datasets(), grids, st.booleans(), st.integers(1, 5))
def test_count_boxes_matches_reference(backend, data, grid, paste, max_count):
    expected = [
        [reference_prim.count_boxes(*data, alpha, beta, paste=paste) for beta in grid[1]] for alpha in grid[0]
    ]
    np.testing.assert_array_equal(count_boxes(backend, *data, *grid, paste=paste), expected)
    clipped_counts = count_boxes(backend, *data, *grid, paste=paste, max_count=max_count)
    np.testing.assert_array_equal(clipped_counts, np.minimum(expected, max_count))


@given(make_datasets(), grids, st.booleans())
def test_fit_first_boxes_and_count_boxes_match_explicit_resamples(backend, data, grid, paste):
    options = {"paste": paste, "n_resamples": 3, "seed": 5}
    boxes, counts = (
        fit_first_boxes(backend, *data, *grid, **options),
        count_boxes(backend, *data, *grid, **options),
    )
    for index, rows in enumerate(to_host(draw_bootstrap_rows(backend, len(data[1]), range(3), seed=5))):
        resample = data[0][rows], data[1][rows]
        expected = fit_first_boxes(backend, *resample, *grid, paste=paste)
        for field in ("lower", "upper", "support", "mean"):
            np.testing.assert_allclose(getattr(boxes, field)[index], getattr(expected, field), atol=1e-10)
        np.testing.assert_array_equal(counts[index], count_boxes(backend, *resample, *grid, paste=paste))


def test_fit_covering_handles_more_bounds_than_warp_size(backend):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 40))
    y = (X[:, 37] + 0.5 * rng.normal(size=100) > 0).astype(float)
    (box,) = fit_covering(backend, X, y, 0.2, 0.2, paste=True, max_boxes=1)
    assert_same_bounds(box.lower, box.upper, reference_prim.fit_first_box(X, y, 0.2, 0.2, paste=True).bounds)


def test_fit_first_boxes_continues_peeling_with_rare_indicator(backend):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(1000), np.arange(1000) < 20])
    y = (X[:, 0] > 0.7) | (X[:, 1] == 1)
    boxes = fit_first_boxes(backend, X, y, [0.05], [0.25, 0.01])
    assert boxes.mean.tolist() == [[1, 1]]
    assert boxes.lower[0, :, 1].tolist() == [-np.inf, 1]


def test_fit_covering_separates_adjacent_floats(backend):
    X = 1 + np.finfo(float).eps * np.arange(50.0).reshape(-1, 1)
    boxes = fit_covering(backend, X, np.arange(50.0), 0.1, 0.2)
    assert np.bincount(find_first_containing_box(boxes, X))[:-1].tolist() == [box.size for box in boxes]


def test_fit_first_boxes_and_count_boxes_are_invariant_to_threads_and_batch_size(backend, monkeypatch):
    arguments = (backend, *read_reference_data("binary"), [0.05, 0.2], [0.1, 0.3, 0.5])

    def run_engine():
        options = {"n_resamples": 20, "seed": 3}
        return fit_first_boxes(*arguments, **options).lower, count_boxes(*arguments, **options)

    expected = run_engine()
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    monkeypatch.setattr(backend, "get_batch_bytes", lambda: 100_000)
    np.testing.assert_equal(run_engine(), expected)


@pytest.mark.parametrize("threshold", [-np.inf, 0.5, np.inf])
def test_fit_first_boxes_and_count_boxes_treat_boolean_response_as_zeros_and_ones(backend, threshold):
    X = np.random.default_rng(0).normal(size=(100, 2))
    results = []
    for dtype in bool, float:
        arguments = backend, X, (X.sum(axis=1) > threshold).astype(dtype), [0.1, 0.3], [0.1, 0.4]
        results.append([vars(fit_first_boxes(*arguments)), count_boxes(*arguments)])
    np.testing.assert_equal(*results)
