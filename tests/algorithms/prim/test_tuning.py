import numpy as np
import pytest

from lsbh_gpu.algorithms.prim.resamples import draw_bootstrap_rows
from lsbh_gpu.algorithms.prim.tuning import tune_prim_hyperparameters
from lsbh_gpu.backends import to_host
from tests.algorithms.prim import reference_prim

FRACTIONS, SUPPORTS = np.array([0.1, 0.2, 0.3, 0.45]), np.array([0.2, 0.3, 0.45, 0.6])
ELIGIBLE = np.array([[0, 0, 1, 1], [0, 0, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]], bool)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2)) * [3, 0.1] + [10, 0]
    return X, (X[:, 0] + 2 * rng.normal(size=80) > 10).astype(float)


@pytest.mark.parametrize("options", [{}, {"paste": True}, {"signed": True}])
def test_tune_prim_hyperparameters_matches_reference(backend, data, options):
    tuning = tune_prim_hyperparameters(
        backend, *data, FRACTIONS, SUPPORTS, ELIGIBLE, n_outer=7, n_inner=5, seed=2, **options
    )

    grid_points = np.array([(FRACTIONS[row], SUPPORTS[column]) for row, column in np.argwhere(ELIGIBLE)])
    nested_rows = to_host(draw_bootstrap_rows(backend, 80, range(7), seed=2, n_inner=5)).reshape(7, 5, 80)
    variations = np.array(
        [
            [reference_prim.compute_box_variation(*data, rows, *point, **options) for point in grid_points]
            for rows in nested_rows
        ]
    )
    np.testing.assert_allclose(tuning.variation[ELIGIBLE], np.median(variations, axis=0))
    assert np.isnan(tuning.variation[~ELIGIBLE]).all()

    selections = np.sort(grid_points[variations.argmin(axis=1)], axis=0)
    assert tuning.peel_fraction_interval == (selections[0, 0], selections[-1, 0])
    assert tuning.min_support_interval == (selections[0, 1], selections[-1, 1])
    nearest = min(grid_points, key=lambda point: np.hypot(*(point - selections[3])))
    assert (tuning.peel_fraction, tuning.min_support) == tuple(nearest)


def test_tune_prim_hyperparameters_is_invariant_to_scale_constant_axes_and_batch_size(
    backend, data, monkeypatch
):
    X, y = data
    options = {"n_outer": 6, "n_inner": 8, "seed": 0}
    expected = tune_prim_hyperparameters(backend, X, y, FRACTIONS, SUPPORTS, ELIGIBLE, **options)
    monkeypatch.setattr(backend, "get_batch_bytes", lambda: 1)
    transformed = np.column_stack([X * [100, 0.01] - 5, np.full(len(X), 0.1)])
    tuning = tune_prim_hyperparameters(backend, transformed, y, FRACTIONS, SUPPORTS, ELIGIBLE, **options)
    np.testing.assert_allclose(tuning.variation, expected.variation)
    assert (tuning.peel_fraction, tuning.min_support) == (expected.peel_fraction, expected.min_support)


@pytest.mark.parametrize(
    ("eligible", "n_inner", "message"),
    [
        (ELIGIBLE & False, 5, "at least one grid point"),
        (ELIGIBLE[1:], 5, "shape"),
        (ELIGIBLE, 1, "n_inner at least 2"),
    ],
)
def test_tune_prim_hyperparameters_rejects_invalid_arguments(backend, data, eligible, n_inner, message):
    with pytest.raises(ValueError, match=message):
        tune_prim_hyperparameters(
            backend, *data, FRACTIONS, SUPPORTS, eligible, n_outer=5, n_inner=n_inner, seed=0
        )
