from itertools import product

import numpy as np
from sklearn.metrics import matthews_corrcoef

from lsbh_gpu.describe.surrogate_box import fit_surrogate_box


def test_fit_surrogate_box_matches_best_single_threshold():
    rng = np.random.default_rng(0)
    values = rng.integers(6, size=(80, 3)).astype(float)
    is_member = values[:, 1] + rng.normal(size=80) > 3
    stumps = [
        sign * values[:, j] >= sign * (threshold + 0.5)
        for j, threshold, sign in product(range(3), range(5), (1, -1))
    ]
    is_predicted = fit_surrogate_box(values, is_member, np.ones(80)).contains_points(values)
    assert matthews_corrcoef(is_member, is_predicted) >= max(
        matthews_corrcoef(is_member, stump) for stump in stumps
    )


def test_fit_surrogate_box_encloses_central_grid_cell():
    cells = np.arange(450) % 9
    values = np.random.default_rng(0).standard_normal((450, 6))
    values[:, 2:4] += 10 * np.c_[cells // 3, cells % 3]
    box = fit_surrogate_box(values, cells == 4, np.ones(450))
    assert box.get_bounded_axes().tolist() == [2, 3]
    np.testing.assert_array_equal(box.contains_points(values), cells == 4)
