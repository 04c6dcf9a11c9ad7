import numpy as np
import pytest

from lsbh_gpu.algorithms.density.silverman import compute_hall_york_factor


def test_compute_hall_york_factor_matches_reference_value():
    assert compute_hall_york_factor(np.array(0.05)) == pytest.approx(1.1294, abs=1e-4)
