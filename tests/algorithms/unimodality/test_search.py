import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group

from lsbh_gpu.algorithms.unimodality import find_antimodes
from lsbh_gpu.algorithms.unimodality.likelihood_ratios import get_min_child_size
from tests.algorithms.unimodality.reference import (
    BANDWIDTHS,
    reference_antimode_depths,
    reference_biweight_density,
    reference_histogram,
    reference_isotonic_llr,
)


@given(
    seed=st.integers(0, 2**32),
    n_samples=st.integers(12, 400),
    separation=st.floats(0, 12),
    group_fraction=st.floats(0.1, 0.5),
)
def test_find_antimodes_matches_reference(backend, seed, n_samples, separation, group_fraction):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(n_samples) + separation * (rng.random(n_samples) < group_fraction)
    candidates = find_antimodes(backend, values[None])
    counts, bin_centers = reference_histogram(candidates.whitened_scores[0])
    for bandwidth_index, bandwidth in enumerate(BANDWIDTHS):
        density = reference_biweight_density(counts, bandwidth)
        depths = reference_antimode_depths(counts, density, get_min_child_size(n_samples))
        llr = candidates.llrs[0, bandwidth_index]
        if not depths:
            assert llr == 0
        elif llr > 0:
            antimode = np.abs(bin_centers - candidates.thresholds[0, bandwidth_index]).argmin()
            assert depths[antimode] == pytest.approx(max(depths.values()))
            left_mode, right_mode = density[:antimode].argmax(), antimode + density[antimode:].argmax()
            isotonic_llr = min(
                reference_isotonic_llr(counts, density, left_mode, antimode, right_mode),
                reference_isotonic_llr(counts, density, right_mode, antimode, left_mode),
            )
            # Above one nat, the templates can at most double the LLR.
            assert isotonic_llr - 1e-9 <= llr <= isotonic_llr * (2 if isotonic_llr > 1 else 1) + 1e-9


@pytest.mark.parametrize("group_fraction", [0.5, 0.1])
def test_find_antimodes_detects_oblique_direction_of_low_variance(backend, group_fraction):
    rng = np.random.default_rng(1)
    true_labels = rng.random(500) < group_fraction
    scores = rng.standard_normal((5, 500)) * np.c_[[1, 9, 9, 9, 9]] + np.outer([7, 0, 0, 0, 0], true_labels)
    scores = ortho_group.rvs(5, random_state=rng) @ scores + 3
    candidates = find_antimodes(backend, scores)
    best = np.unravel_index(candidates.llrs.argmax(), candidates.llrs.shape)
    weights, threshold = candidates.compute_hyperplane(*best)
    labels = weights @ scores > threshold
    assert abs(np.corrcoef(labels, true_labels)[0, 1]) > 0.95
