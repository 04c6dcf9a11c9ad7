"""The Matrix Market and HDF5 formats of 10x Genomics' Cell Ranger, versions 2 and later."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import io, sparse

from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.io.dataset import Dataset, build_text_frame, drop_samples, select_features
from lsbh_gpu.io.feature_names import apply_feature_columns
from lsbh_gpu.io.layout.exclusion import mask_missing_values
from lsbh_gpu.io.read_options import ReadOptions
from lsbh_gpu.io.rows.encoding import iterate_text_lines
from lsbh_gpu.io.rows.reader import require_package

HDF5_SUFFIXES = (".h5", ".hdf5")
_MATRIX_NAME_PATTERN = re.compile(r"(.*?)(matrix)?\.mtx(\.gz)?", re.IGNORECASE)
_GENE_EXPRESSION = "Gene Expression"


class MatrixMarketFiles(NamedTuple):
    """The three files of one sample."""

    matrix: Path
    barcodes: Path
    features: Path


def is_matrix_market(path: Path) -> bool:
    """Return whether `path` is a directory or has the name of a Matrix Market file."""
    return path.is_dir() or bool(_MATRIX_NAME_PATTERN.fullmatch(path.name))


def _list_matrices(directory: Path) -> list[Path]:
    """List the matrices in `directory`, or else in the nearest level of its subdirectories that has any."""
    # Version 2 writes outs/filtered_gene_bc_matrices/GENOME/matrix.mtx.
    for pattern in ("*", "*/*", "*/*/*"):
        paths = {
            path
            for path in directory.glob(pattern)
            if _MATRIX_NAME_PATTERN.fullmatch(path.name) and not path.name.startswith(".")
        }
        if paths:
            return sorted(paths - {path.with_name(f"{path.name}.gz") for path in paths})
    return []


def _find_companion(matrix: Path, stems: Sequence[str]) -> Path:
    """Return the file beside `matrix` that has its prefix and one of `stems`."""
    prefix = _MATRIX_NAME_PATTERN.sub(r"\1", matrix.name, count=1)
    pattern = re.compile(
        rf"{re.escape(prefix.rstrip('._-'))}[._-]?({'|'.join(stems)})\.(tsv|txt)(\.gz)?", re.IGNORECASE
    )
    if paths := sorted(path for path in matrix.parent.iterdir() if pattern.fullmatch(path.name)):
        return paths[0]
    expected_names = " or ".join(f"{prefix}{stem}.tsv" for stem in stems)
    raise FileNotFoundError(f"{matrix} needs {expected_names} beside it, gzipped or not.")


def find_matrix_market_files(path: Path) -> MatrixMarketFiles:
    """Find the files of the sample that `path`, a directory or a matrix file, denotes."""
    matrices = _list_matrices(path) if path.is_dir() else [path]
    if not matrices:
        raise FileNotFoundError(
            f"Expected a file or a 10x directory; the directory {path} has no matrix.mtx."
        )
    if len(matrices) > 1:
        raise ValueError(
            f"{path} has {len(matrices)} matrices: "
            f"{format_name_list(matrix.relative_to(path).as_posix() for matrix in matrices)}. Pass the path "
            "of one, or combine the samples in an h5ad file."
        )
    (matrix,) = matrices
    return MatrixMarketFiles(
        matrix, _find_companion(matrix, ["barcodes"]), _find_companion(matrix, ["features", "genes"])
    )


def _read_columns(path: Path) -> list[list[str]]:
    """Read the columns of a tab-separated file that has no header."""
    rows = [line.rstrip("\n").split("\t") for line in iterate_text_lines(path) if line.strip()]
    if not rows:
        raise ValueError(f"{path.name} is empty.")
    return [[cell.strip(' "') for cell in column] for column in zip(*rows, strict=False)]


def read_matrix_market(path: Path, options: ReadOptions, notes: list[str]) -> Dataset:
    """Read a 10x Matrix Market directory, or the sample of one matrix file, as a sparse matrix."""
    files = find_matrix_market_files(path)
    barcodes, feature_columns = _read_columns(files.barcodes)[0], _read_columns(files.features)
    try:
        counts = io.mmread(files.matrix, spmatrix=False)
    except (ValueError, OverflowError, EOFError, OSError, zlib.error) as error:
        raise ValueError(
            f"{files.matrix.name} is truncated or is not a Matrix Market file ({error})."
        ) from error
    shape = len(feature_columns[0]), len(barcodes)
    if counts.shape not in (shape, shape[::-1]):
        raise ValueError(
            f"{files.matrix.name} has {counts.shape[0]:,} rows and {counts.shape[1]:,} columns, but "
            f"{files.features.name} has {format_count(shape[0], 'line')} and {files.barcodes.name} has "
            f"{shape[1]:,}. The files must be of one sample, and have no header."
        )
    values = sparse.csr_array(counts.T if counts.shape == shape else counts)
    return _build_dataset(files.matrix, values, barcodes, feature_columns, options, notes)


def read_hdf5(path: Path, options: ReadOptions, notes: list[str]) -> Dataset:
    """Read a 10x HDF5 file as a sparse matrix. The genomes of a version 2 file are concatenated."""
    require_package("h5py", path)
    import h5py

    try:
        with h5py.File(path, "r") as file:
            if "matrix" in file:
                groups, keys = [file["matrix"]], ["features/id", "features/name", "features/feature_type"]
            else:
                groups, keys = list(file.values()), ["genes", "gene_names"]
            # The file holds features by barcodes in CSC form, which is the transpose in CSR form.
            blocks = [
                sparse.csr_array(
                    tuple(group[key][:] for key in ("data", "indices", "indptr")),
                    tuple(group["shape"][:][::-1]),
                )
                for group in groups
            ]
            values = blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")
            values.check_format()
            barcodes = _decode_strings(groups[0]["barcodes"])
            feature_columns = [
                [name for group in groups for name in _decode_strings(group[key])] for key in keys
            ]
    except (OSError, KeyError, ValueError, TypeError, IndexError) as error:
        raise ValueError(
            f"{path.name} is truncated or is not a 10x feature-barcode matrix ({error}). An AnnData file "
            "needs the suffix .h5ad."
        ) from error
    if values.shape != (len(barcodes), len(feature_columns[0])):
        raise ValueError(
            f"{path.name} is corrupt: its matrix has shape {values.shape}, but it names "
            f"{len(barcodes):,} barcodes and {len(feature_columns[0]):,} features."
        )
    return _build_dataset(path, values, barcodes, feature_columns, options, notes)


def _decode_strings(dataset: Any) -> list[str]:
    """Read an HDF5 dataset of byte strings as text."""
    return dataset.asstr("utf-8")[:].tolist()


def _build_dataset(
    path: Path,
    values: Any,
    barcodes: list[str],
    feature_columns: list[list[str]],
    options: ReadOptions,
    notes: list[str],
) -> Dataset:
    """Build the dataset of genes and nonempty barcodes. `feature_columns` are ids, symbols and types."""
    values = values.astype(np.float32 if values.dtype.kind in "iu" else values.dtype, copy=False)
    if values.nnz <= np.iinfo(np.int32).max:
        # Cell Ranger stores 64-bit indices, which would take two thirds of the matrix's memory.
        values.indices, values.indptr = sparse.safely_cast_index_arrays(values, np.int32)
    values.sum_duplicates()
    mask_missing_values(values, options, notes)
    data = Dataset(values, barcodes, feature_columns[0], None, build_text_frame([], barcodes))
    names = ["gene_id", "gene_symbol"][: len(feature_columns)]
    data = apply_feature_columns(data, names, feature_columns.__getitem__, options, notes)
    if len(feature_columns) > 2 and _GENE_EXPRESSION in feature_columns[2]:
        # Antibody, guide and peak counts have other size factors than genes.
        types = np.array(feature_columns[2])
        is_retained = (types == _GENE_EXPRESSION) | options.find_protected(data.feature_names)
        if not is_retained.all():
            notes.append(
                f"Dropped {format_count((~is_retained).sum(), 'feature')} of the types "
                f"{format_name_list(np.unique(types[~is_retained]).tolist())}. --keep-column keeps one."
            )
            data = select_features(data, is_retained)
    if re.search("raw_(feature|gene)_bc", "/".join(path.parts[-3:])):
        notes.append(
            "This is Cell Ranger's raw matrix, in which most barcodes are empty droplets. They can form a "
            "subgroup; the filtered matrix has only cells."
        )
    return drop_samples(data, np.diff(data.values.indptr) == 0, "without any count", notes)
