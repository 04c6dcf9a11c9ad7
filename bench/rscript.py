"""Timing of R expressions, for the benchmarks that compare with R packages."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

_PROGRAM_TEMPLATE = """
x <- as.matrix(read.table(commandArgs(TRUE)[1]))
{setup}
times <- c()
while (sum(times) < 1) {{
    start_time <- Sys.time()
    result <- {expression}
    times <- c(times, as.numeric(Sys.time() - start_time, units = "secs"))
}}
cat(format(c(min(times), result), digits = 15))
"""


def has_rscript() -> bool:
    """Return whether Rscript is on PATH."""
    return shutil.which("Rscript") is not None


def time_r_expression(setup: str, expression: str, x: np.ndarray) -> tuple[float, np.ndarray]:
    """Measure the minimum wall time of an R expression, repeated for about a second.

    Parameters
    ----------
    setup : str
        R code that runs once, untimed.
    expression : str
        The R expression to time.
    x : ndarray of shape (n_rows, n_columns)
        The matrix that the R code reads as `x`.

    Returns
    -------
    seconds : float
        The minimum time.
    values : ndarray
        The value of `expression`, flattened.
    """
    with tempfile.TemporaryDirectory() as directory:
        program_path, data_path = Path(directory, "time.R"), Path(directory, "x.txt")
        program_path.write_text(_PROGRAM_TEMPLATE.format(setup=setup, expression=expression))
        np.savetxt(data_path, x)
        output = subprocess.run(
            ["Rscript", program_path, data_path], stdout=subprocess.PIPE, text=True, check=True
        ).stdout
    seconds, *values = map(float, output.split())
    return seconds, np.array(values)
