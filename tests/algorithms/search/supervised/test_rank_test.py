import numpy as np
import pytest
from scipy import stats

from lsbh_gpu.algorithms.search.supervised.search import run_rank_test


@pytest.mark.parametrize("inside_std", [0.2, 1.0, 5.0])
def test_run_rank_test_is_at_least_as_conservative_as_scipy(inside_std):
    rng = np.random.default_rng(0)
    inside, outside = (1 + inside_std * rng.normal(size=60)).round(), rng.normal(size=200).round()
    probability, p_value = run_rank_test(inside, outside)
    assert probability == pytest.approx(np.mean(np.sign(inside[:, None] - outside) + 1) / 2)
    reference_p_value = max(
        run_test(inside, outside, alternative="greater").pvalue
        for run_test in (stats.mannwhitneyu, stats.brunnermunzel)
    )
    assert p_value >= reference_p_value
    assert stats.t.isf(p_value, 59) == pytest.approx(stats.norm.isf(reference_p_value), rel=0.05)
