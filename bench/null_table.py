"""Simulate the null distribution of the antimode search, and write the table that ships with the package.

python -m bench.null_table [--check]
"""

import argparse

import numpy as np
import pandas as pd

from bench.timing import print_table
from lsbh_gpu.algorithms.unimodality import MAX_COMPONENTS, get_subspace_dimensions, null_table
from lsbh_gpu.algorithms.unimodality.null import NULL_FAMILIES, simulate_null_llrs
from lsbh_gpu.backends import get_backend

# The replicates of each of `NULL_FAMILIES`. The hypercube is least favorable most often.
REPLICATE_COUNTS = (5000, 2500, 1000)
# The size, the dimension and the number of replicates of each long simulation.
LONG_SIMULATIONS = ((16, 3, 100_000), (60, 1, 300_000), (60, 8, 15_000), (400, 2, 50_000))
LEVELS = (0.05, 0.01, 1e-3, 1e-4)


def write_table() -> None:
    """Simulate every size, and write the table."""
    backend = get_backend("auto")
    tables = [
        null_table.build_null_table(
            [
                simulate_null_llrs(backend, size, MAX_COMPONENTS, count, size, family)
                for family, count in zip(NULL_FAMILIES, REPLICATE_COUNTS, strict=True)
            ]
        )
        for size in null_table.SAMPLE_SIZES
    ]
    thresholds, quantiles, tail_scales = map(np.array, zip(*tables, strict=True))
    np.savez_compressed(
        null_table.TABLE_PATH, thresholds=thresholds, quantiles=quantiles, tail_scales=tail_scales
    )


def compute_rejection_rates(size: int, dimension: int, count: int, family: str) -> dict[float, float]:
    """Compute the fraction of `count` new replicates that the shipped table rejects at each of `LEVELS`."""
    table, mask = null_table.load_null_tables()[size], np.ones(len(get_subspace_dimensions(dimension)), bool)
    llrs = simulate_null_llrs(get_backend("auto"), size, dimension, count, 1, family)
    statistics = (llrs - table.thresholds[: len(mask)]).max(axis=(1, 2))
    p_values = null_table.interpolate_p_values(table, mask, statistics)
    return {level: float(np.mean(p_values <= level)) for level in LEVELS}


def main() -> None:
    """Write the table, or check it."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true", help="compare the table with long simulations")
    if not parser.parse_args().check:
        write_table()
        return
    rows = [
        {"n": size, "q": dimension, "replicates": count, "family": family}
        | {
            f"{level:g}": f"{rate:.2g}"
            for level, rate in compute_rejection_rates(size, dimension, count, family).items()
        }
        for size, dimension, count in LONG_SIMULATIONS
        for family in NULL_FAMILIES[:2]
    ]
    print_table("Rejection rates at each level", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
