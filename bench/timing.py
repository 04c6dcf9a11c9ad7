"""Timing and table output for the benchmarks."""

import time
from collections.abc import Callable

import pandas as pd


def measure_best_time(function: Callable[[], object], *, seconds: float = 1.0) -> float:
    """Measure the minimum wall time of `function` over calls that total `seconds`, which excludes warm-up."""
    durations: list[float] = []
    while not durations or sum(durations) < seconds:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def print_table(title: str, table: pd.DataFrame) -> None:
    """Print a table in Markdown, in the format of docs/benchmarks.md."""
    formatted = table.map(lambda value: f"{value:.3g}" if isinstance(value, float) else str(value))
    rows = [list(map(str, table.columns)), ["---"] * table.shape[1], *formatted.to_numpy().tolist()]
    print(f"\n### {title}\n", *(f"| {' | '.join(row)} |" for row in rows), sep="\n", flush=True)
