"""The paper's whole analysis at the published settings, beside R's prim run once for each pair.

R would take weeks, so it is timed on a few random pairs in each leaf and extrapolated: a whole covering for
each pair and resample of the test, and a first box for each pair of Ω₀ and resample of the tuning. The time
is then divided by the thread count. Run as ``python -m bench.paper_speed``, with Rscript on PATH.
"""

import time

import numba
import numpy as np
import pandas as pd

from bench.paper_tables import Leaf, get_tested_leaves
from bench.rscript import has_rscript, time_r_expression
from bench.timing import print_table
from lsbh_gpu import LSBH
from lsbh_gpu.algorithms.search.paper import MIN_SUPPORTS, PEEL_FRACTIONS
from lsbh_gpu.data.simulation import simulate

# The published resample counts.
N_TEST_RESAMPLES = 1000
N_OUTER_RESAMPLES = 200
N_INNER_RESAMPLES = 100
# R is timed on this many (α, β) in each leaf. More would steady the estimate and lengthen the run.
N_TIMED_PAIRS = 30

R_SETUP = """
y <- x[, 1]
x <- x[, -1]
start <- apply(x, 2, function(column) extendrange(column, f = 0.1))
count <- function(alpha, beta) prim::prim.box(x, y, peel.alpha = alpha, mass.min = beta, pasting = FALSE,
    threshold.type = 1)$num.class
first <- function(alpha, beta) length(prim:::find.box(x = x, y = y, box = start, peel.alpha = alpha,
    paste.alpha = alpha, mass.min = beta, threshold = 0, d = ncol(x), n = nrow(x), pasting = FALSE,
    verbose = FALSE, y.fun = mean)$y)
loadNamespace("prim") -> loaded
"""


def _time_r_per_pair(
    leaf: Leaf, function: str, pair_mask: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Time R on a random subset of the (α, β) in `pair_mask`.

    Return R's mean time, R's results, and this package's box counts for the same subset.
    """
    rows, columns = (
        np.random.default_rng(leaf.node.region).permutation(np.argwhere(pair_mask))[:N_TIMED_PAIRS].T
    )
    alphas, betas = (", ".join(map(str, values)) for values in (PEEL_FRACTIONS[rows], MIN_SUPPORTS[columns]))
    expression = f"mapply({function}, c({alphas}), c({betas}))"
    seconds, results = time_r_expression(R_SETUP, expression, np.column_stack([leaf.response, leaf.scores]))
    return seconds / len(rows), results, leaf.node.modes.counts[rows, columns]


def build_timing_table() -> pd.DataFrame:
    """Build a table with one row. Times are in seconds."""
    X, y, _ = simulate(rng=0)
    LSBH("paper", n_test_resamples=99, n_outer_resamples=1, peel_fractions=[0.4]).fit(X, y)
    start_time = time.perf_counter()
    model = LSBH("paper").fit(X, y)
    lsbh_seconds, r_seconds, count_matches = time.perf_counter() - start_time, 0.0, []
    for leaf in get_tested_leaves(model, X, y) if has_rscript() else []:
        counts = leaf.node.modes.counts
        seconds, r_counts, lsbh_counts = _time_r_per_pair(leaf, "count", counts > 0)
        r_seconds += seconds * counts.size * (N_TEST_RESAMPLES + 1)
        count_matches += list(np.minimum(r_counts, len(leaf.node.modes.grid_fractions) + 1) == lsbh_counts)
        if leaf.node.hyperparameters is not None:
            is_eligible = counts == leaf.node.details["modes"]
            r_seconds += (
                _time_r_per_pair(leaf, "first", is_eligible)[0]
                * is_eligible.sum()
                * N_OUTER_RESAMPLES
                * N_INNER_RESAMPLES
            )
    r_seconds = r_seconds / numba.get_num_threads() or np.nan
    row = {
        "job": "the paper's whole analysis",
        "ours": lsbh_seconds,
        "peer": "R prim per pair, extrapolated",
        "peer_time": r_seconds,
        "ratio": r_seconds / lsbh_seconds,
        "target": 5000,
        "quality": f"the same count of boxes for {sum(count_matches)} of {len(count_matches)} pairs",
    }
    return pd.DataFrame([row])


if __name__ == "__main__":
    print_table("The published method, in seconds", build_timing_table())
