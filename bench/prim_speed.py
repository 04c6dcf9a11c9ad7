"""Timings of PRIM against Python's prim, ema_workbench and R's prim: one fit, and the 50 × 90 grid.

A fit is the first box, peeled and pasted. For the grid, each peer peels one trajectory per peel fraction, to
the smallest minimum support and without pasting. Run as ``python -m bench.prim_speed``. R is timed too if
Rscript is on PATH.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench.rscript import has_rscript, time_r_expression
from bench.timing import measure_best_time, print_table
from lsbh_gpu import PRIM, prim_grid

# The published grid of hyperparameters.
PEEL_FRACTIONS = np.arange(1, 51) / 100
MIN_SUPPORTS = np.arange(1, 91) / 100
# The published number of outer resamples. The time of the grid is reported per resample.
N_RESAMPLES = 200

# prim.box always covers all the data, so its function for one box is called instead.
R_SETUP = """
y <- x[, ncol(x)]
x <- x[, -ncol(x)]
start <- apply(x, 2, function(column) extendrange(column, f = 0.1))
find_box <- prim:::find.box
fit_first_box <- function(alpha, beta, pasting) {
    inside <- find_box(x = x, y = y, box = start, peel.alpha = alpha, paste.alpha = alpha, mass.min = beta,
        threshold = min(y), d = ncol(x), n = nrow(x), pasting = pasting, verbose = FALSE, y.fun = mean)$y
    c(mean(inside), length(inside) / nrow(x))
}
"""


class Job(NamedTuple):
    """A task that fits one first box for each peel fraction."""

    X: pd.DataFrame
    y: np.ndarray
    peel_fractions: Sequence[float]
    min_support: float
    paste: bool


class Result(NamedTuple):
    """The time of a job, with the average mean and support of its boxes."""

    seconds: float
    mean: float
    support: float


def make_planted_bump(n_samples: int, n_features: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Generate uniform features, and a binary response whose probability has one mode in the first two."""
    rng = np.random.default_rng(n_samples)
    X = rng.random((n_samples, n_features))
    probability = 0.1 + 0.8 * np.exp(-((X[:, :2] - [0.6, 0.4]) ** 2).sum(axis=1) / 0.1)
    return pd.DataFrame(X).add_prefix("x"), (rng.random(n_samples) < probability).astype(np.int64)


def _time_python_peer(job: Job, create_model: Callable[..., Any]) -> Result:
    """Time a package with the interface of Python's prim."""
    boxes: list[Any] = []

    def fit_boxes() -> None:
        """Fit the first box at each peel fraction."""
        boxes.clear()
        for fraction in job.peel_fractions:
            model = create_model(
                job.X, job.y, peel_alpha=fraction, paste_alpha=fraction, mass_min=job.min_support
            )
            if not job.paste:
                model._paste = lambda box: box  # neither package has an option for this
            boxes.append(model.find_box())

    seconds = measure_best_time(fit_boxes)
    return Result(seconds, np.mean([box.mean for box in boxes]), np.mean([box.mass for box in boxes]))


def _time_python_prim(job: Job) -> Result:
    """Time the Python package prim."""
    import prim

    return _time_python_peer(job, partial(prim.Prim, threshold=0.5))


def _time_ema_workbench(job: Job) -> Result:
    """Time the PRIM of ema_workbench."""
    from ema_workbench.analysis import prim

    return _time_python_peer(job, partial(prim.Prim, threshold=0.0))


def _time_r_prim(job: Job) -> Result:
    """Time the R package prim."""
    fractions = ", ".join(map(str, job.peel_fractions))
    expression = (
        f"rowMeans(sapply(c({fractions}), fit_first_box, {job.min_support}, {str(job.paste).upper()}))"
    )
    seconds, quality = time_r_expression(R_SETUP, expression, np.c_[job.X, job.y])
    return Result(seconds, *quality)


def _time_lsbh_fit(job: Job) -> Result:
    """Time `PRIM.fit` at the first peel fraction."""
    model = PRIM(job.peel_fractions[0], job.min_support, paste=job.paste, max_boxes=1)
    (box,) = model.fit(job.X, job.y).boxes_
    return Result(measure_best_time(lambda: model.fit(job.X, job.y)), box.mean, box.support)


def _time_lsbh_grid(job: Job) -> Result:
    """Time `prim_grid`, per resample."""
    fit_grid = partial(prim_grid, job.X, job.y, PEEL_FRACTIONS, MIN_SUPPORTS, rng=0)
    grid = fit_grid()
    seconds = measure_best_time(partial(fit_grid, N_RESAMPLES)) / N_RESAMPLES
    return Result(seconds, grid.mean[:, 0].mean(), grid.support[:, 0].mean())


def _compare_with_peers(
    name: str, job: Job, lsbh_result: Result, target_speedup: int
) -> list[dict[str, Any]]:
    """Time each peer on `job`, and return one table row for each."""
    peers = {"Python prim": _time_python_prim, "ema_workbench": _time_ema_workbench}
    if has_rscript():
        peers["R prim"] = _time_r_prim
    with warnings.catch_warnings(action="ignore"):
        results = {peer: time_peer(job) for peer, time_peer in peers.items()}
    return [
        {
            "job": name,
            "ours": lsbh_result.seconds,
            "peer": peer,
            "peer_time": peer_result.seconds,
            "ratio": peer_result.seconds / lsbh_result.seconds,
            "target": target_speedup,
            "quality": f"box mean {lsbh_result.mean:.3f} (peer {peer_result.mean:.3f}), "
            f"support {lsbh_result.support:.3f} (peer {peer_result.support:.3f})",
        }
        for peer, peer_result in results.items()
    ]


def build_timing_table() -> pd.DataFrame:
    """Return one row per job and peer, with times in seconds."""
    rows = []
    for n_samples in (1_000, 10_000, 100_000):
        job = Job(*make_planted_bump(n_samples, 5), [0.05], 0.05, paste=True)
        rows += _compare_with_peers(f"one PRIM fit, {n_samples:,} × 5", job, _time_lsbh_fit(job), 10)
    job = Job(*make_planted_bump(1_500, 3), PEEL_FRACTIONS.tolist(), MIN_SUPPORTS[0], paste=False)
    rows += _compare_with_peers(
        "first boxes of the 50 × 90 grid, per resample, 1,500 × 3", job, _time_lsbh_grid(job), 500
    )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print_table("PRIM, in seconds", build_timing_table())
