"""The default fits that have a target time on an H100, and fast generators of their inputs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lsbh_gpu.simulation import simulate

# Each chunk has its own random stream, so the data do not depend on the thread count. This many values
# amortize the Python overhead of a chunk, and keep the temporary arrays of all threads small.
_CHUNK_ELEMENTS = 2**21
# With the gene abundances of `make_atlas`, this median gives about 1,100 nonzero genes per cell.
_MEDIAN_MOLECULE_COUNT = 1375
# The resolution of the genes' inverse distribution function: 70 entries for the average gene.
_LOOKUP_TABLE_SIZE = 2**20


class Dataset(NamedTuple):
    """A matrix `X` (n, p), its class labels `y` (n,) or None, and the true `groups` (n,)."""

    X: Any
    y: np.ndarray | None
    groups: np.ndarray


class Job(NamedTuple):
    """A default fit.

    Attributes
    ----------
    make_dataset : callable
        ``make_dataset(n_samples, n_features)`` returns a `Dataset`.
    shape, small_shape : tuple of int
        The shape that the target is for, and one for tests and for warming up.
    target_seconds : float
        The target on an H100, from host arrays.
    is_large : bool
        Whether its kernels are expected to fill the GPU.
    """

    make_dataset: Callable[[int, int], Dataset]
    shape: tuple[int, int]
    small_shape: tuple[int, int]
    target_seconds: float
    is_large: bool


def _map_row_chunks(
    function: Callable[[slice, np.random.Generator], Any], n_rows: int, row_size: int
) -> list:
    """Call ``function(rows, rng)`` on a thread pool, for consecutive slices of rows."""
    step = max(1, _CHUNK_ELEMENTS // row_size)
    chunks = [slice(start, start + step) for start in range(0, n_rows, step)]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, chunks, np.random.default_rng(1).spawn(len(chunks))))


def _make_noise(n_samples: int, n_features: int, dtype: type) -> np.ndarray:
    """Make a standard normal matrix."""
    X = np.empty((n_samples, n_features), dtype)
    _map_row_chunks(lambda rows, rng: rng.standard_normal(dtype=dtype, out=X[rows]), n_samples, n_features)
    return X


def make_two_classes(n_samples: int, n_features: int, dtype: type = np.float64) -> Dataset:
    """Make noise with three factors and two classes. Each class has two groups, on up to 40 features."""
    rng, block_width = np.random.default_rng(0), min(40, n_features // 10)
    X, y = _make_noise(n_samples, n_features, dtype), np.arange(n_samples) % 2
    is_shifted = rng.random(n_samples) < 0.5
    shifts = np.c_[rng.standard_normal((n_samples, 3)), is_shifted * max(2.0, 7 / np.sqrt(block_width))]
    X[:, : 4 * block_width] += np.repeat(shifts, block_width, axis=1)
    X[:, -block_width:] += rng.standard_normal((2, block_width))[y]
    return Dataset(X, y, 2 * y + is_shifted)


def make_twelve_groups(n_samples: int, n_features: int) -> Dataset:
    """Make 12 spherical groups of equal size, whose centers differ in the first 10 features."""
    rng, X = np.random.default_rng(0), _make_noise(n_samples, n_features, np.float64)
    centers, groups = 3 * rng.standard_normal((12, 10)), rng.integers(12, size=n_samples)
    X[:, :10] += centers[groups]
    return Dataset(X, None, groups)


def make_atlas(n_cells: int, n_genes: int) -> Dataset:
    """Make float32 CSR counts of 14 cell types of 0.4% to 28%, each with 2% of the genes raised sixfold."""
    rng, type_fractions = np.random.default_rng(0), np.geomspace(0.28, 0.004, 14)
    abundances = rng.lognormal(0, 1.5, n_genes) * np.where(rng.random((14, n_genes)) < 0.02, 6, 1)
    quantiles = (np.arange(_LOOKUP_TABLE_SIZE) + 0.5) / _LOOKUP_TABLE_SIZE
    gene_lookup = np.array(
        [np.searchsorted(row.cumsum(), quantiles * row.sum()) for row in abundances], np.int32
    )
    cell_types = rng.choice(14, n_cells, p=type_fractions / type_fractions.sum())
    molecule_counts = rng.poisson(_MEDIAN_MOLECULE_COUNT * rng.lognormal(0, 0.3, n_cells))

    def draw_counts(rows: slice, chunk_rng: np.random.Generator) -> sparse.csr_array:
        """Draw the gene of each molecule, which is faster than drawing a count for each gene."""
        counts = molecule_counts[rows]
        table_indices = chunk_rng.integers(_LOOKUP_TABLE_SIZE, size=counts.sum())
        genes = gene_lookup.take(np.repeat(cell_types[rows] * _LOOKUP_TABLE_SIZE, counts) + table_indices)
        row_offsets = np.arange(len(counts) + 1, dtype=np.int32) * n_genes
        keys, values = np.unique(np.repeat(row_offsets[:-1], counts) + genes, return_counts=True)
        arrays = (
            values.astype(np.float32),
            keys % n_genes,
            np.searchsorted(keys, row_offsets).astype(np.int32),
        )
        return sparse.csr_array(arrays, shape=(len(counts), n_genes))

    X = sparse.vstack(_map_row_chunks(draw_counts, n_cells, _MEDIAN_MOLECULE_COUNT), format="csr")
    return Dataset(X, None, cell_types)


def make_paper_simulation(n_samples: int, n_features: int) -> Dataset:
    """Make the simulation of Dazard and Rao (2010)."""
    return Dataset(*simulate(n_samples, n_features, rng=0))


JOBS = {
    "wide": Job(partial(make_two_classes, dtype=np.float32), (1000, 450_000), (300, 20_000), 1.5, True),
    "tall": Job(make_twelve_groups, (1_000_000, 40), (20_000, 40), 2.0, True),
    "atlas": Job(make_atlas, (1_000_000, 15_000), (2000, 15_000), 6.0, True),
    "simulation": Job(make_paper_simulation, (2400, 100), (2400, 100), 0.15, False),
    "medium-wide": Job(make_two_classes, (500, 20_000), (200, 2000), 0.25, False),
    "medium-tall": Job(make_two_classes, (100_000, 50), (5000, 50), 0.4, False),
}
