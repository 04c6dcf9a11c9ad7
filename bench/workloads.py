"""Benchmark workloads, and the time and peak memory of one job, measured in a separate process."""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from lsbh_gpu import LSBH, HigherCriticism
from lsbh_gpu.data.feature_matrix import as_feature_matrix
from lsbh_gpu.data.simulation import simulate
from lsbh_gpu.data.storage import count_stored_bytes
from lsbh_gpu.data.stored_matrix import iterate_chunks
from lsbh_gpu.describe import confounders, short_rules
from lsbh_gpu.report import write_run_report


class Workload(NamedTuple):
    """A feature matrix and its class labels."""

    X: Any
    y: np.ndarray


class Cost(NamedTuple):
    """Wall time, and the peak resident bytes of the process, including its input and libraries."""

    seconds: float
    peak: float
    input_bytes: int


def make_expression_data(n: int, p: int, n_classes: int = 2, seed: int = 0) -> Workload:
    """Generate noise with three factors. Each class has two subgroups, on up to 40 features."""
    rng, width = np.random.default_rng(seed), min(40, p // 10)
    X, y = rng.standard_normal((n, p)), np.arange(n) % n_classes
    shifts = np.c_[rng.standard_normal((n, 3)), (rng.random(n) < 0.5) * max(2.0, 7 / np.sqrt(width))]
    X[:, : 4 * width] += np.repeat(shifts, width, axis=1)
    X[:, -width:] += rng.standard_normal((n_classes, width))[y]
    return Workload(X, y)


def make_single_cell_data(n: int, p: int, seed: int = 0) -> Workload:
    """Generate sparse counts, about 5% nonzero, with three cell types in each of two classes."""
    rng, cell_types = np.random.default_rng(seed), np.arange(n) % 6
    rates = rng.lognormal(-3.8, 1.4, p) * np.where(rng.random((6, p)) < 0.03, 6, 1)
    depths = rng.lognormal(0, 0.3, (n, 1))
    blocks = [
        sparse.csr_array(rng.poisson(depths[rows] * rates[cell_types[rows]]) * 1.0)
        for rows in iterate_chunks(n, p)
    ]
    return Workload(sparse.vstack(blocks, format="csr"), cell_types % 2)


def make_paper_simulation(seed: int = 0) -> Workload:
    """Generate the paper's simulation."""
    return Workload(*simulate(rng=seed)[:2])


def _prepare_fitted_job(
    job: Callable[[LSBH, Workload], object], workload: Workload, **options: Any
) -> Callable[[], object]:
    """Fit a model, and bind `job` to it."""
    return partial(job, LSBH(**options).fit(*workload), workload)


def _write_report(model: LSBH, workload: Workload) -> None:
    """Compute the covariate associations and surrogate rules, and write a report."""
    with tempfile.TemporaryDirectory() as directory:
        associations = confounders(model, workload.X, pd.DataFrame({"batch": np.arange(len(workload.y)) % 3}))
        write_run_report(
            directory, model, workload.X, short_rules=short_rules(model, workload.X), confounders=associations
        )


def _prepare_continuous_job(workload: Workload, **options: Any) -> Callable[[], object]:
    """Generate a continuous response, and return the fit to time."""
    feature_sum = as_feature_matrix(workload.X[:, :40]).gather_block().sum(axis=1)
    y = 2.0 * (feature_sum > np.quantile(feature_sum, 0.8)) + np.random.default_rng(0).standard_normal(
        len(feature_sum)
    )
    return partial(LSBH(response="continuous", **options).fit, workload.X, y)


def _prepare_screening_job(statistic: str, workload: Workload, **options: Any) -> Callable[[], object]:
    """Return the higher criticism fit to time."""
    return partial(HigherCriticism(statistic, **options).fit, workload.X)


JOBS: dict[str, Callable[..., Callable[[], object]]] = {
    "fit": lambda workload, **options: partial(LSBH(**options).fit, *workload),
    "stability": partial(_prepare_fitted_job, lambda model, workload: model.assess_stability(workload.X)),
    "predict": partial(_prepare_fitted_job, lambda model, workload: model.predict(workload.X)),
    "report": partial(_prepare_fitted_job, _write_report),
    "continuous response": _prepare_continuous_job,
    "paper, B = 100, B′ = 20": lambda workload, **options: partial(
        LSBH("paper", **{"n_test_resamples": 100, "n_outer_resamples": 20} | options).fit, *workload
    ),
    "screening by spread": partial(_prepare_screening_job, "spread"),
    "screening by critical bandwidth": partial(_prepare_screening_job, "critical_bandwidth"),
}
"""Each job takes a workload, and returns the call to time."""


def _get_peak_memory(usage_scope: int) -> float:
    """Return the peak resident memory in bytes."""
    return resource.getrusage(usage_scope).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _time_job(job: str, make_workload: Callable[[], Workload], options: dict[str, Any]) -> Cost:
    """Measure one of `JOBS` in this process."""
    # Load the kernels. The seed differs, so the timed call cannot reuse the Monte Carlo replicates.
    JOBS[job](make_expression_data(60, 60), backend=options.get("backend", "auto"), random_state=1)()
    workload = make_workload()
    call, start_time = JOBS[job](workload, **options), time.perf_counter()
    call()
    input_bytes = count_stored_bytes(workload.X)
    return Cost(time.perf_counter() - start_time, _get_peak_memory(resource.RUSAGE_SELF), input_bytes)


def _time_command(arguments: list[Any]) -> Cost:
    """Measure one `lsbh` command in a child process."""
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-m", "lsbh_gpu", *map(str, arguments)], check=True, capture_output=True)
    return Cost(time.perf_counter() - start_time, _get_peak_memory(resource.RUSAGE_CHILDREN), 0)


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a new process and return its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def measure_job_cost(job: str, make_workload: Callable[[], Workload], **options: Any) -> Cost:
    """Measure one of `JOBS` in a new process."""
    return run_in_subprocess(_time_job, job, make_workload, options)


def measure_command_cost(*arguments: Any) -> Cost:
    """Measure one `lsbh` command, whose peak memory excludes that of earlier commands."""
    return run_in_subprocess(_time_command, list(arguments))


def save_workload(make_workload: Callable[[], Workload], stem: Path) -> Path:
    """Write a workload with the column `label`, as CSV, or as h5ad if it is sparse."""
    X, y = make_workload()
    samples = pd.DataFrame({"label": y}, pd.Index([f"{stem.name}{i}" for i in range(len(y))], name="sample"))
    if sparse.issparse(X):
        from anndata import AnnData

        AnnData(X, samples).write_h5ad(path := stem.with_suffix(".h5ad"))
    else:
        frame = samples.join(pd.DataFrame(X.round(4), samples.index).add_prefix("gene"))
        frame.to_csv(path := stem.with_suffix(".csv"))
    return path
