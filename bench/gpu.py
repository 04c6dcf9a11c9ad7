"""Check and time every stage on the GPU and on the CPU: `python -m bench.gpu`.

It needs no installation and no data. Each stage first runs on a small input, which compiles its kernels.
A second table times full-size default fits against their targets for an H100.
"""

import argparse
import math
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bench.job_timing import time_job
from bench.jobs import JOBS
from bench.scenarios import make_rings
from bench.tie_scenarios import make_mixed_ties
from bench.timing import print_table
from lsbh_gpu import LSBH, PRIM, HigherCriticism, SparsePCA, critical_bandwidth, modality_test, prim_grid
from lsbh_gpu.algorithms import connectivity
from lsbh_gpu.algorithms.density import count_modes, estimate_density
from lsbh_gpu.algorithms.prim.engine import count_boxes
from lsbh_gpu.algorithms.prim.resamples import draw_bootstrap_rows
from lsbh_gpu.algorithms.prim.tuning import tune_prim_hyperparameters
from lsbh_gpu.algorithms.sparse_pca import fit_sparse_pca_batch
from lsbh_gpu.algorithms.unimodality.null import simulate_null_llrs
from lsbh_gpu.algorithms.unimodality.search import search_directions
from lsbh_gpu.backends import Backend, copy_to_host, get_backend, to_host
from lsbh_gpu.backends.uniform_stream import UniformStream
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.describe import find_markers
from lsbh_gpu.simulation import simulate

# No stage starts later than this, so that the results are printed within ten minutes.
_DEFAULT_TIME_LIMIT_SECONDS = 500

Stage = Callable[[Backend, bool, int], list[Any]]
"""``stage(backend, is_large, seed)`` returns host arrays: integers must be equal, and floats close."""


@cache
def _make_factor_data(n_samples: int, n_features: int) -> np.ndarray:
    """Make noise plus three factors of unequal variance, each on 10% of the features; the first is binary."""
    rng = np.random.default_rng(0)
    values, block_width = rng.standard_normal((n_samples, n_features)), max(n_features // 10, 2)
    factors = [
        6.0 * (np.arange(n_samples) % 2),
        1.5 * rng.standard_normal(n_samples),
        rng.standard_normal(n_samples),
    ]
    for i, factor in enumerate(factors):
        values[:, i * block_width : (i + 1) * block_width] += factor[:, None] * np.linspace(
            1.0, 0.6, block_width
        )
    return values


_make_simulation = cache(partial(simulate, rng=0))


def _make_prim_inputs(is_large: bool) -> tuple[np.ndarray, ...]:
    """Make scores, a binary response and the hyperparameter grid, which is the paper's if `is_large`."""
    X, _, groups = _make_simulation(1500 if is_large else 200)
    step = 1 if is_large else 15
    return X[:, :3], groups == 1, np.arange(1, 51)[::-step] / 100, np.arange(1, 91)[::step] / 100


@cache
def _make_count_data(n_samples: int, n_features: int, is_sparse: bool) -> Any:
    """Make float32 counts of which 80% are zero and 1% are missing."""
    uniforms = np.random.default_rng(0).random((n_samples, n_features), np.float32)
    X = np.where(uniforms < 0.01, np.nan, np.floor(50 * np.maximum(uniforms - 0.78, 0)))
    return sparse.csr_array(X) if is_sparse else X


def _run_feature_matrix(backend, is_large, seed, *, is_sparse):
    """Run each operation of `FeatureMatrix`, without a transform and with two kinds."""
    n_samples, n_features = (2000, 20_000) if is_large else (40, 150)
    rng, matrix = (
        np.random.default_rng(0),
        FeatureMatrix(backend, _make_count_data(n_samples, n_features, is_sparse)),
    )
    rows, columns = rng.permutation(n_samples)[::2], rng.permutation(n_features)[:50]
    transform = Transform(2.0, rng.random(n_features) + 0.1, rng.random(n_features) + 0.1, 1.0)
    results = list(matrix.summarize_rows())
    normalized = replace(transform, count_unit=None, is_normalized=True, input_log_base=2.0)
    for view in matrix, matrix.apply_transform(transform), matrix.apply_transform(normalized):
        results += view.compute_moments([np.arange(n_samples), rows])
        results.append(view.compute_kurtoses(view.compute_moments().split_groups()[0]))
        results.append(view.gather_block(rows, columns))
        results.append(view.project_rows(rows, columns, rng.random(50), rng.standard_normal((3, 50))))
    return list(copy_to_host(*results))


def _run_resampling(backend, is_large, seed):
    """Draw bootstrap resamples."""
    n_samples, n_resamples = (1500, 20_000) if is_large else (100, 20)
    return [to_host(draw_bootstrap_rows(backend, n_samples, range(n_resamples), seed=seed).sum(axis=1))]


def _run_prim(backend, is_large, seed):
    """Fit PRIM with and without pasting."""
    X = _make_factor_data(20_000 if is_large else 300, 10).round(1)
    models = [PRIM(paste=paste, backend=backend).fit(X, X[:, 0] * X[:, 2]) for paste in (False, True)]
    return [result for model in models for result in (model.apply(X), model.means_)]


def _run_prim_grid(backend, is_large, seed, *, paste):
    """Fit the first box for each resample and hyperparameter pair."""
    boxes = prim_grid(*_make_prim_inputs(is_large), 500 if is_large else 5, paste, seed, backend=backend)
    return [boxes.lower, boxes.upper, boxes.support, boxes.mean]


def _run_box_counting(backend, is_large, seed):
    """Count the boxes of the covering for each resample and hyperparameter pair."""
    n_resamples = 1000 if is_large else 5
    return [
        count_boxes(backend, *_make_prim_inputs(is_large), n_resamples=n_resamples, seed=seed, max_count=6)
    ]


def _run_nested_bootstrap(backend, is_large, seed):
    """Tune PRIM's hyperparameters on the full grid."""
    *_, fractions, supports = prim_inputs = _make_prim_inputs(is_large)
    n_outer, n_inner = (200, 100) if is_large else (3, 4)
    grid_mask = np.ones((len(fractions), len(supports)), bool)
    tuning = tune_prim_hyperparameters(
        backend, *prim_inputs, grid_mask, n_outer=n_outer, n_inner=n_inner, seed=seed
    )
    return [tuning.variation, tuning.peel_fraction, tuning.min_support]


def _run_sparse_pca(backend, is_large, seed, *, shapes, **options):
    """Fit sparse PCA; `shapes` holds the small and the large data shape."""
    X = _make_factor_data(*shapes[is_large])
    model = SparsePCA(3, n_nonzero=X.shape[1] // 10, backend=backend, **options).fit(X)
    return [model.components_, model.explained_variance_ratio_]


def _run_sparse_pca_batch(backend, is_large, seed):
    """Fit sparse PCA to a batch of wide blocks of different sizes."""
    n_samples, n_features, k, n_nonzero = (250, 20_000, 8, 200) if is_large else (12, 200, 3, 5)
    blocks = [_make_factor_data(n_samples + index, n_features) for index in range(4)]
    blocks = [backend.to_device(block - block.mean(axis=0)) for block in blocks]
    return list(map(to_host, fit_sparse_pca_batch(backend, blocks, [k] * 4, [n_nonzero] * 4, tol=0.02)))


def _run_null_simulation(backend, is_large, seed):
    """Simulate the null distribution of the unimodality test, as an explicit `n_test_resamples` does."""
    return [simulate_null_llrs(backend, *((512, 8, 2000) if is_large else (40, 3, 5)), seed).mean(axis=0)]


def _run_large_antimode_search(backend, is_large, seed):
    """Search for antimodes among enough samples that each initialization gets a thread block."""
    scores = _make_factor_data(100_000 if is_large else 4096, 10)[:, : 8 if is_large else 1]
    scores = backend.to_device((scores - scores.mean(axis=0)) / scores.std(axis=0))
    return [to_host(search_directions(backend, scores.T[None]))[..., 0].max(axis=(1, 2))]


def _run_connectivity(backend, is_large, seed):
    """Score the gaps between two groups, and measure and refine two partitions of them."""
    points = _make_factor_data(connectivity.MAX_POINTS if is_large else 70, 8)
    device_points, masks = backend.to_device(points), np.array([points[:, 0] > 3, points[:, 0] > 5])
    graph = connectivity.build_neighbor_graph(backend, device_points)
    return [
        *copy_to_host(*connectivity.grow_linkage_trees(graph)),
        to_host(connectivity.list_cell_edges(graph)),
        np.array(connectivity.measure_fluxes(graph, masks)),
        connectivity.refine_partitions(graph, masks),
        np.array(
            connectivity.measure_antimode_shape(
                graph, device_points, device_points, device_points[:, 0] - 3, masks[0]
            )
        ),
    ]


def _run_scenario(backend, is_large, seed, *, scenario, sizes):
    """Fit the default method to a `scenario`; `sizes` holds the small and the large sample count."""
    X = scenario(np.random.default_rng(0), n=sizes[is_large]).X
    return [LSBH(backend=backend, random_state=seed).fit(X).labels_]


def _run_uniform_stream(backend, is_large, seed):
    """Draw NumPy's uniform variates."""
    size = 20_000_000 if is_large else 500
    return [to_host(UniformStream(backend, np.random.default_rng(seed), size).draw_variates(size)[::97])]


def _run_density_estimation(backend, is_large, seed):
    """Estimate densities and count their modes."""
    samples = backend.to_device(_make_factor_data(*((200, 20_000) if is_large else (40, 50))).T)
    densities = [estimate_density(backend, samples, kernel=name)[1] for name in ("gaussian", "biweight")]
    return [to_host(result) for result in (*densities, count_modes(backend, samples, 0.5))]


def _run_critical_bandwidth(backend, is_large, seed):
    """Compute critical bandwidths with both smoothing kernels."""
    X = _make_factor_data(*((200, 20_000) if is_large else (40, 50)))
    return [critical_bandwidth(X, kernel=name, backend=backend) for name in ("gaussian", "biweight")]


def _run_modality_test(backend, is_large, seed):
    """Run Silverman's test for one and two modes."""
    X = _make_factor_data(*((200, 2000) if is_large else (40, 20))).round(1)
    options = {"rng": seed, "n_resamples": 999 if is_large else 19, "backend": backend}
    tests = [modality_test(X, 1, "gaussian", **options), modality_test(X[:, :20], 2, "biweight", **options)]
    return [result for test in tests for result in (test.statistic, test.pvalue)]


def _run_screening(backend, is_large, seed):
    """Screen features by higher criticism with each statistic."""
    X = _make_factor_data(*((200, 20_000) if is_large else (40, 100)))
    statistics = "spread", "critical_bandwidth", "ks"
    fits = [HigherCriticism(name, backend=backend, random_state=seed).fit(X) for name in statistics]
    return [result for fit in fits for result in (fit.scores_, fit.support_)]


def _run_paper_method(backend, is_large, seed):
    """Fit the published method to the paper's simulation."""
    *_, fractions, supports = _make_prim_inputs(is_large)
    resample_counts = {"n_test_resamples": 99, "n_outer_resamples": 3, "n_inner_resamples": 4}
    options = {} if is_large else {"peel_fractions": fractions, "min_supports": supports, **resample_counts}
    X, y, _ = _make_simulation(2400 if is_large else 300)
    return [LSBH("paper", backend=backend, random_state=seed, **options).fit(X, y).labels_]


def _run_default_method(backend, is_large, seed, *, shapes=None):
    """Fit the default method to factor data of `shapes`, or to the paper's simulation if it is None."""
    data = (
        [_make_factor_data(*shapes[is_large])] if shapes else _make_simulation(2400 if is_large else 300)[:2]
    )
    return [LSBH(backend=backend, random_state=seed).fit(*data).labels_]


def _run_continuous_response(backend, is_large, seed):
    """Fit the default method with a continuous response."""
    X = _make_factor_data(*((3000, 100) if is_large else (300, 6)))
    y = 3.0 * (X[:, 0] > 5) + np.random.default_rng(0).standard_normal(len(X))
    return [LSBH(response="continuous", backend=backend, random_state=seed).fit(X, y).labels_]


def _run_markers(backend, is_large, seed):
    """Rank the markers of five groups, in dense and in sparse counts."""
    n_samples, n_features = (2000, 20_000) if is_large else (40, 12)
    tables = [
        find_markers(
            _make_count_data(n_samples, n_features, is_sparse), np.arange(n_samples) % 5, backend=backend
        )
        for is_sparse in (False, True)
    ]
    return [table.sort_values(["subgroup", "feature"])["auroc"].to_numpy() for table in tables]


STAGES: dict[str, Stage] = {
    "feature matrix, dense 2,000 × 20,000": partial(_run_feature_matrix, is_sparse=False),
    "feature matrix, CSR 2,000 × 20,000": partial(_run_feature_matrix, is_sparse=True),
    "20,000 resamples of 1,500 rows": _run_resampling,
    "PRIM, two fits, 20,000 × 10": _run_prim,
    "PRIM, 50 × 90 grid, 500 resamples": partial(_run_prim_grid, paste=False),
    "PRIM with pasting, 50 × 90 grid, 500 resamples": partial(_run_prim_grid, paste=True),
    "box counts, 1,000 resamples": _run_box_counting,
    "nested bootstrap, 200 × 100": _run_nested_bootstrap,
    "paper method, the paper's simulation": _run_paper_method,
    "sparse PCA, 500 × 20,000": partial(_run_sparse_pca, shapes=[(30, 200), (500, 20_000)]),
    "sparse PCA, 20,000 × 1,000": partial(_run_sparse_pca, shapes=[(200, 30), (20_000, 1000)]),
    "sparse PCA, 4 blocks of 250 × 20,000": _run_sparse_pca_batch,
    "elastic net sparse PCA, 1,000 × 200": partial(
        _run_sparse_pca, shapes=[(60, 30), (1000, 200)], ridge=1.0
    ),
    "antimode search, 2,000 null replicates of 512 × 8": _run_null_simulation,
    "antimode search, 100,000 × 8": _run_large_antimode_search,
    "gaps, fluxes and folding, 1,200 × 8": _run_connectivity,
    "20,000,000 uniform variates": _run_uniform_stream,
    "densities and mode counts, 200 × 20,000": _run_density_estimation,
    "critical bandwidths, 200 × 20,000": _run_critical_bandwidth,
    "modality test, 200 × 2,000": _run_modality_test,
    "screening, three statistics, 200 × 20,000": _run_screening,
    "markers, dense and CSR 2,000 × 20,000": _run_markers,
    "default analysis, ties, 10,000 samples": partial(
        _run_scenario, scenario=make_mixed_ties, sizes=[100, 10_000]
    ),
    "default analysis, rings, 10,000 samples": partial(
        _run_scenario, scenario=make_rings, sizes=[400, 10_000]
    ),
    "default analysis, the paper's simulation": _run_default_method,
    "default analysis, 500 × 20,000": partial(_run_default_method, shapes=[(40, 300), (500, 20_000)]),
    "default analysis, 100,000 × 50": partial(_run_default_method, shapes=[(300, 10), (100_000, 50)]),
    "continuous response, 3,000 × 100": _run_continuous_response,
}


def compute_agreement(actual: list[Any], expected: list[Any]) -> float:
    """Compute the minimum, over the results, of the fraction of equal elements. Floats may differ by 0.1%."""
    match_masks = [
        np.isclose(a, b, rtol=1e-3, atol=1e-6, equal_nan=True) if b.dtype.kind == "f" else a == b
        for a, b in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True)
    ]
    return min(float(mask.mean()) for mask in match_masks)


def _time_stage(stage: Stage, backend: Backend, is_large: bool) -> tuple[float, list[Any]]:
    """Run a stage after a warm-up, and return its wall time in seconds and its results."""
    # The warm-up uses another seed so that no result is cached, and on a GPU the full size to grow the pool.
    stage(backend, is_large and backend.name == "cuda", 1)
    start_time = time.perf_counter()
    results = stage(backend, is_large, 0)
    return time.perf_counter() - start_time, results


def _compare_backends(stage: Stage, gpu: Backend, cpu: Backend, is_large: bool) -> dict[str, Any]:
    """Run a stage on both backends, and return its row of the results."""
    try:
        gpu_seconds, actual = _time_stage(stage, gpu, is_large)
        cpu_seconds, expected = _time_stage(stage, cpu, is_large)
        agreement = compute_agreement(actual, expected)
    except Exception as error:  # A failure must not prevent the remaining stages from running.
        traceback.print_exc()
        return {"same result": f"FAILED: {type(error).__name__}"}
    status = "yes" if agreement == 1 else f"NO: {agreement:.4%} agree"
    return {
        "same result": status,
        "GPU s": gpu_seconds,
        "CPU s": cpu_seconds,
        "ratio": cpu_seconds / gpu_seconds,
    }


def _select_names(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Select the names that match any shell-style pattern, or all names if there are no `patterns`."""
    return [name for name in names if not patterns or any(fnmatch(name, pattern) for pattern in patterns)]


def run_benchmark(
    *, is_large: bool = True, patterns: Sequence[str] = (), deadline: float = math.inf
) -> pd.DataFrame:
    """Return one row per stage. Times include host-device transfers and exclude compilation."""
    start_time, gpu, cpu = time.perf_counter(), get_backend("cuda"), get_backend("numpy")
    rows = []
    for name in _select_names(STAGES, patterns):
        if time.perf_counter() < deadline:
            row = _compare_backends(STAGES[name], gpu, cpu, is_large)
        else:
            row = {"same result": "NOT RUN: timeout"}
        rows.append({"stage": name, **row})
        print(f"{time.perf_counter() - start_time:4.0f} s  {rows[-1]}", file=sys.stderr, flush=True)
    return pd.DataFrame(rows)


def run_jobs(patterns: Sequence[str], deadline: float, *, compare_backends: bool) -> pd.DataFrame:
    """Return one row per full-size job, in ascending order of target time."""
    rows = []
    for name in sorted(_select_names(JOBS, patterns), key=lambda name: JOBS[name].target_seconds):
        try:
            row = time_job(JOBS[name], deadline, compare_backends=compare_backends)
        except Exception as error:  # A failure must not prevent the remaining jobs from running.
            traceback.print_exc()
            row = {"status": f"FAILED: {type(error).__name__}"}
        rows.append({"job": name, **row})
        print(rows[-1], file=sys.stderr, flush=True)
    return pd.DataFrame(rows).fillna("")


def main(arguments: list[str] | None = None) -> int:
    """Print the results. Return exit status 1 unless every stage agrees and every job finishes."""
    from lsbh_gpu.cli import main as run_cli

    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--table", choices=["stages", "jobs"], help="print only this table")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="PATTERN",
        help=f"run only the stages and jobs that match, such as 'PRIM*' or {', '.join(JOBS)}",
    )
    parser.add_argument(
        "--time-limit",
        type=float,
        default=_DEFAULT_TIME_LIMIT_SECONDS,
        metavar="SECONDS",
        help="after this time no stage starts, and a job is stopped (default: %(default)s)",
    )
    parser.add_argument("--gpu-only", action="store_true", help="do not time the jobs with 'numpy' or 'auto'")
    options = parser.parse_args(arguments)
    has_stages = options.table != "jobs" and _select_names(STAGES, options.only)
    has_jobs = options.table != "stages" and _select_names(JOBS, options.only)
    if not has_stages and not has_jobs:
        parser.error(f"--only must match a stage or a job; got {options.only}")
    deadline, has_failed = time.perf_counter() + options.time_limit, False
    if run_cli(["doctor", "--need-gpu", "--traceback"]):
        return 1
    title = f"{get_backend('cuda').describe()} against {get_backend('numpy').describe()}"
    if has_stages:
        results = run_benchmark(patterns=options.only, deadline=deadline)
        print_table(title, results)
        has_failed |= (results["same result"] != "yes").any()
    if has_jobs:
        results = run_jobs(options.only, deadline, compare_backends=not options.gpu_only)
        print_table(f"Default fits from host arrays, with the H100 targets: {title}", results)
        has_failed |= (results["status"] != "done").any()
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
