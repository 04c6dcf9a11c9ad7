import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from lsbh_gpu import PRIM, prim_grid


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).random((2000, 3)), columns=["age", "dose", "noise"])


def make_bump_response(frame):
    return frame["age"].between(0.2, 0.6) & (frame["dose"] > 0.5)


@parametrize_with_checks([PRIM()])
def test_prim_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_fit_recovers_planted_box(backend, frame):
    model = PRIM(backend=backend).fit(frame, make_bump_response(frame))
    box = model.boxes_[0]
    assert list(box.limits) == ["age", "dose"]
    np.testing.assert_allclose(list(box.limits.values()), [(0.2, 0.6), (0.5, np.inf)], atol=0.03)
    assert " <= age <= " in str(box)
    assert model.score(frame, make_bump_response(frame)) > 0.9


@pytest.mark.parametrize("stop", ["best", "support"])
def test_fit_box_statistics_match_apply(backend, frame, stop):
    y = make_bump_response(frame) + np.random.default_rng(1).normal(size=len(frame))
    model = PRIM(stop=stop, backend=backend).fit(frame, y)
    groups = y.groupby(model.apply(frame))
    assert groups.size().tolist()[:-1] == [box.size for box in model.boxes_]
    np.testing.assert_allclose(model.means_, groups.mean(), atol=1e-10)
    assert all(box.support >= 0.05 for box in model.boxes_)
    assert (model.means_[:-1] > y.mean()).all() == (stop == "best")
    assert len(PRIM(stop=stop, max_boxes=2, backend=backend).fit(frame, y).boxes_) == 2


def test_fit_finds_no_box_for_constant_response(backend, frame):
    model = PRIM(backend=backend).fit(frame, np.full(len(frame), 0.1))
    assert model.boxes_ == []
    assert (model.predict(frame) == 0.1).all()


def test_prim_grid_matches_first_box_of_estimator(backend, frame):
    grid = prim_grid(
        frame, make_bump_response(frame), [0.3, 0.05], [0.1, 0.4, 0.2], paste=True, backend=backend
    )
    box = PRIM(0.05, 0.2, stop="support", backend=backend).fit(frame, make_bump_response(frame)).boxes_[0]
    actual = grid.lower[1, 2], grid.upper[1, 2], grid.support[1, 2], grid.mean[1, 2], grid.names
    np.testing.assert_equal(actual, (box.lower, box.upper, box.support, box.mean, box.names))


def test_prim_grid_resamples_are_seeded(backend, frame):
    first, repeated, other = (
        prim_grid(frame, make_bump_response(frame), [0.1], [0.1, 0.3], 4, rng=seed, backend=backend).lower
        for seed in (0, 0, 1)
    )
    assert first.shape == (4, 1, 2, 3)
    assert (first == repeated).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    "parameters",
    [
        {"peel_fraction": 1},
        {"peel_fraction": [0.1, 0.2]},
        {"min_support": 0},
        {"stop": "end"},
        {"max_boxes": 0},
    ],
)
def test_fit_names_invalid_parameter(frame, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        PRIM(**parameters).fit(frame, make_bump_response(frame))


def test_fit_names_invalid_data(frame):
    y = make_bump_response(frame)
    with pytest.raises(ValueError, match="'site' holds text"):
        PRIM().fit(frame.assign(site="north"), y)
    with pytest.raises(ValueError, match="pass y == 'ill'"):
        PRIM().fit(frame, np.full(len(y), "ill"))
    frame.loc[7, "dose"] = np.inf
    with pytest.raises(ValueError, match="'dose' of sample 7 is inf"):
        prim_grid(frame, y, [0.1], [0.1])
