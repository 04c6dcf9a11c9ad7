"""All timings: against the peers, each job on each workload, and scaling with a tenfold increase.

python -m bench.speed [jobs] [peers] [python] [commands] [growth] [--backend auto]

R's packages are timed where Rscript is on PATH. Run it twice on a new machine, or compiling is timed too.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd

from bench import bandwidth_speed, jobs, paper_speed, prim_speed, sparse_pca_speed
from bench.timing import print_table
from bench.workloads import (
    JOBS,
    Cost,
    make_expression_data,
    make_paper_simulation,
    make_single_cell_data,
    measure_command_cost,
    measure_job_cost,
    run_in_subprocess,
    save_workload,
)
from lsbh_gpu import LSBH

# A job of `bench.jobs`, its shape, and whether its stability scores are timed.
DEFAULT_METHOD_CASES = (
    ("simulation", (2400, 100), True),
    ("medium-wide", (500, 20_000), True),
    ("medium-tall", (100_000, 50), True),
    ("wide", (600, 300_000), True),
    ("wide", (1000, 450_000), True),
    ("tall", (1_000_000, 40), True),
    ("atlas", (50_000, 15_000), False),
)
WORKLOADS = {
    "22 × 1,500": partial(make_expression_data, 22, 1500, 1),
    "the paper's 2,400 × 100": make_paper_simulation,
    "500 × 20,000": partial(make_expression_data, 500, 20_000),
    "100,000 × 50": partial(make_expression_data, 100_000, 50),
    "sparse 20,000 × 20,000": partial(make_single_cell_data, 20_000, 20_000),
}
# A job, and its matrix shape and options before and after the tenfold increase.
SCALING_CASES = {
    "samples: 10,000 × 50": ("fit", (10_000, 50), {}, (100_000, 50), {}),
    "samples: 100,000 × 50": ("fit", (100_000, 50), {}, (1_000_000, 50), {}),
    "samples: 500 × 5,000": ("fit", (500, 5000), {}, (5000, 5000), {}),
    "features: 500 × 2,000": ("fit", (500, 2000), {}, (500, 20_000), {}),
    "features: 500 × 20,000": ("fit", (500, 20_000), {}, (500, 200_000), {}),
    "classes of 200 × 100: 3": ("fit", (600, 100, 3), {}, (6000, 100, 30), {}),
    "null samples: 5,000": (
        "fit",
        (400, 100),
        {"n_test_resamples": 5000},
        (400, 100),
        {"n_test_resamples": 50_000},
    ),
    "features screened: 200 × 20,000": (
        "screening by critical bandwidth",
        (200, 20_000),
        {},
        (200, 200_000),
        {},
    ),
}


def _format_cost(cost: Cost) -> str:
    """Format the time and the peak memory, such as "1.2 s, 0.4 GB"."""
    return f"{float(f'{cost.seconds:.2g}'):g} s, {cost.peak / 1e9:.1f} GB"


def _time_default_method(dataset: jobs.Dataset, backend: str, has_stability: bool) -> dict[str, str]:
    """Time one call of each operation, and of a column sum for comparison."""
    model, times = LSBH(backend=backend, random_state=0), {}
    operations = {"fit": partial(model.fit, y=dataset.y), "predict": model.predict}
    operations |= {"stability": model.assess_stability} if has_stability else {}
    for name, run_operation in {**operations, "X.sum(axis=0)": lambda X: X.sum(axis=0)}.items():
        start_time = time.perf_counter()
        run_operation(dataset.X)
        times[name] = f"{float(f'{time.perf_counter() - start_time:.2g}'):g} s"
    return times


def build_job_table(backend: str) -> pd.DataFrame:
    """Time the default method on the jobs of `bench.jobs`, each after a small run that loads its kernels."""
    rows = []
    for name, shape, has_stability in DEFAULT_METHOD_CASES:
        job = jobs.JOBS[name]
        _time_default_method(job.make_dataset(*job.small_shape), backend, has_stability)
        times = _time_default_method(job.make_dataset(*shape), backend, has_stability)
        rows.append({"job": "{}, {:,} × {:,}".format(name, *shape), **times})
    return pd.DataFrame(rows).fillna("")


def build_peer_table(_: str) -> pd.DataFrame:
    """Time this package and its peers."""
    modules = (prim_speed, sparse_pca_speed, bandwidth_speed, paper_speed)
    return pd.concat(module.build_timing_table() for module in modules)


def build_python_table(backend: str) -> pd.DataFrame:
    """Measure the time and peak memory of each job on each workload."""
    columns = {}
    for shape, make_workload in WORKLOADS.items():
        # The published method needs two classes.
        names = [job for job in JOBS if not (job.startswith("paper") and shape.startswith("22"))]
        costs = {job: measure_job_cost(job, make_workload, backend=backend) for job in names}
        columns[shape] = {job: _format_cost(cost) for job, cost in costs.items()}
        columns[shape]["memory allowed"] = f"{3 * costs['fit'].input_bytes / 1e9 + 1:.1f} GB"
    return pd.DataFrame(columns, [*JOBS, "memory allowed"]).fillna("").reset_index(names="job")


def build_command_table(backend: str) -> pd.DataFrame:
    """Measure the time and peak memory of each command on each workload."""
    columns = {}
    for shape, make_workload in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            training_path = run_in_subprocess(save_workload, make_workload, directory / "first")
            validation_path = run_in_subprocess(
                save_workload, partial(make_workload, seed=1), directory / "second"
            )
            input_paths = {
                "run": [training_path],
                "apply": [directory / "run", validation_path],
                "screen": [training_path],
            }
            columns[shape] = {"lsbh --help": f"{measure_command_cost('--help').seconds:.1f} s"}
            for command, files in input_paths.items():
                options = "--label-column", "label", "--backend", backend, "--out", directory / command
                columns[shape][f"lsbh {command}"] = _format_cost(
                    measure_command_cost(command, *files, *options)
                )
    return pd.DataFrame(columns).reset_index(names="command")


def build_scaling_table(backend: str) -> pd.DataFrame:
    """Measure the growth of time and memory with a tenfold increase in size."""
    rows = []
    for name, (job, shape, options, larger_shape, larger_options) in SCALING_CASES.items():
        before = measure_job_cost(job, partial(make_expression_data, *shape), backend=backend, **options)
        after = measure_job_cost(
            job, partial(make_expression_data, *larger_shape), backend=backend, **larger_options
        )
        ratios = after.seconds / before.seconds, after.peak / before.peak
        rows.append([name, _format_cost(before), _format_cost(after), *(f"{ratio:.1f}×" for ratio in ratios)])
    return pd.DataFrame(rows, columns=["ten times the", "before", "after", "time", "memory"])


TABLES = {
    "jobs": ("The default method", build_job_table),
    "peers": ("Seconds, beside the peers", build_peer_table),
    "python": ("From Python: time and the peak memory of the process", build_python_table),
    "commands": ("From the command line, with start-up, reading and the report", build_command_table),
    "growth": ("Ten times the work", build_scaling_table),
}


def main() -> None:
    """Print the tables selected by the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)} (default: all)")
    parser.add_argument("--backend", default="auto", help="for all tables but the peers'")
    args = parser.parse_args()
    if unknown := sorted(set(args.tables) - set(TABLES)):
        parser.error(f"tables must be among {list(TABLES)}; got {unknown}")
    for name in args.tables or TABLES:
        title, build_table = TABLES[name]
        print_table(title, build_table(args.backend))


if __name__ == "__main__":
    main()
