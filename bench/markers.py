"""Time `find_markers` against scanpy's Wilcoxon ranking, and compare the values: `python -m bench.markers`.

Both get the same log-normalized counts, and rank all features for every subgroup against the rest.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from bench.timing import print_table
from lsbh_gpu import find_markers

# The numbers of samples, features and subgroups, and the fraction of stored values. 1 is a dense matrix.
JOBS = {
    "bulk": (60, 20_000, 3, 1.0),
    "cells": (10_000, 20_000, 30, 0.05),
    "atlas": (100_000, 20_000, 30, 0.05),
}
_BLOCK_ROWS = 1000


def make_data(n_samples: int, n_features: int, n_groups: int, density: float):
    """Make float32 log-normalized counts, in which 1% of the features are raised in each group."""
    rng, labels = np.random.default_rng(0), np.arange(n_samples) % n_groups
    levels = rng.lognormal(0, 1.5, n_features) * np.where(rng.random((n_groups, n_features)) < 0.01, 4, 1)
    if density == 1:
        counts = rng.poisson(levels[labels]) * rng.lognormal(0, 0.3, (n_samples, 1))
        return np.log1p(counts).astype(np.float32), labels
    probabilities, blocks = (density * levels / levels.mean()).astype(np.float32), []
    for start in range(0, n_samples, _BLOCK_ROWS):
        rates = probabilities[labels[start : start + _BLOCK_ROWS]]
        block = sparse.csr_matrix(rng.random(rates.shape, np.float32) < rates, dtype=np.float32)
        scales = rng.lognormal(0, 0.3, len(rates)).repeat(np.diff(block.indptr))
        block.data[:] = np.log1p(rng.geometric(0.6, block.nnz) * scales)
        blocks.append(block)
    return sparse.vstack(blocks, format="csr"), labels


def run_scanpy(X, labels) -> tuple[float, pd.DataFrame]:
    """Return the seconds that scanpy takes, and its results in the columns of `find_markers`."""
    import scanpy

    adata = scanpy.AnnData(X)
    adata.var_names = [f"x{column}" for column in range(X.shape[1])]
    adata.obs["group"] = pd.Categorical(labels.astype(str))
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        scanpy.tl.rank_genes_groups(adata, "group", method="wilcoxon", pts=True)
    seconds, table = time.perf_counter() - start, scanpy.get.rank_genes_groups_df(adata, None)
    subgroups, n_samples = table["group"].astype(int), len(labels)
    sizes = np.bincount(labels)[subgroups]
    # Without a tie correction, scanpy's score is the standardized Mann-Whitney statistic.
    auroc = 0.5 + table["scores"] * np.sqrt((n_samples + 1) / (12 * sizes * (n_samples - sizes)))
    return seconds, pd.DataFrame(
        {
            "subgroup": subgroups,
            "feature": table["names"],
            "auroc": auroc,
            "log_fold_change": table["logfoldchanges"],
            "fraction_detected": table["pct_nz_group"],
        }
    )


def main() -> None:
    """Print the times of each job, and the largest difference in each statistic."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=JOBS, help="default: all")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--no-scanpy", action="store_true")
    args, rows = parser.parse_args(), []
    for name in args.job or JOBS:
        X, labels = make_data(*JOBS[name])
        # The first calls compile the kernels of both packages.
        find_markers(X[:100, :100], labels[:100], preprocess="none", backend=args.backend)
        start = time.perf_counter()
        actual = find_markers(X, labels, preprocess="none", backend=args.backend)
        seconds = time.perf_counter() - start
        row = {"job": "{:,} × {:,}, {} subgroups".format(*JOBS[name]), "seconds": f"{seconds:.2f}"}
        if not args.no_scanpy:
            run_scanpy(X[:100, :100], labels[:100])
            scanpy_seconds, expected = run_scanpy(X, labels)
            actual, expected = (table.set_index(["subgroup", "feature"]) for table in (actual, expected))
            row |= {"scanpy": f"{scanpy_seconds:.2f}", "speedup": f"{scanpy_seconds / seconds:.1f}"}
            row |= {key: f"{(actual[key] - expected[key]).abs().max():.0e}" for key in expected}
        rows.append(row)
    print_table("Markers: seconds, and the largest differences from scanpy", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
