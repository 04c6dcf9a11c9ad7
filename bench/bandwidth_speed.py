"""Run time per feature of the critical bandwidth, compared with R's multimode.

Both use a relative tolerance of about 0.001. R uses a grid of 1,024 points, which is much faster than its
default. Run as ``python -m bench.bandwidth_speed``. R is timed only if Rscript is on PATH.
"""

from functools import partial

import numpy as np
import pandas as pd

from bench.rscript import has_rscript, time_r_expression
from bench.timing import measure_best_time, print_table
from lsbh_gpu import critical_bandwidth

# Enough features to amortize the fixed cost of a call.
N_FEATURES = 2000
# R processes one feature per call and is much slower, so it is timed on a subset.
N_FEATURES_IN_R = 50
R_EXPRESSION = "apply(x, 2, function(column) bw.crit(column, mod0 = {n_modes}, n = 2^10, tol = 5e-4))"


def build_timing_table() -> pd.DataFrame:
    """Run the benchmark, and return one row per scenario, with times in seconds per feature."""
    rows = []
    for n_samples, n_modes in (100, 1), (100, 2), (1000, 1):
        X = np.random.default_rng(n_samples).normal(size=(n_samples, N_FEATURES))
        X[: n_samples // 2, ::10] += 4
        compute_bandwidths = partial(critical_bandwidth, X, n_modes)
        bandwidths, seconds = compute_bandwidths(), measure_best_time(compute_bandwidths) / N_FEATURES
        row = {"job": f"critical bandwidth, per feature, n = {n_samples:,}, k = {n_modes}", "ours": seconds}
        if has_rscript():
            r_total_seconds, r_bandwidths = time_r_expression(
                "library(multimode)", R_EXPRESSION.format(n_modes=n_modes), X[:, :N_FEATURES_IN_R]
            )
            r_seconds = r_total_seconds / len(r_bandwidths)
            max_relative_error = np.abs(bandwidths[: len(r_bandwidths)] / r_bandwidths - 1).max()
            row |= {
                "peer": "R multimode",
                "peer_time": r_seconds,
                "ratio": r_seconds / seconds,
                "target": 100,
                "quality": f"largest difference {max_relative_error:.2%}",
            }
        rows.append(row)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print_table("Critical bandwidths, in seconds", build_timing_table())
