"""The h5ad format of AnnData."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from lsbh_gpu.estimators.anndata_slots import MatrixSlot, select_matrix
from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.text_values import format_cell
from lsbh_gpu.io.dataset import Dataset, build_text_frame
from lsbh_gpu.io.feature_names import apply_feature_columns, assign_feature_names
from lsbh_gpu.io.layout.exclusion import mask_missing_values
from lsbh_gpu.io.read_options import ReadOptions
from lsbh_gpu.io.rows.reader import require_package


def read_h5ad(
    path: Path, options: ReadOptions, notes: list[str], *, layer: str | None, use_rep: str | None
) -> Dataset:
    """Read one matrix of an AnnData file, with `obs` as the annotations. A sparse matrix stays sparse."""
    require_package("anndata", path)
    import anndata

    try:
        with warnings.catch_warnings():
            # Duplicate names are handled and reported as in any other format.
            warnings.filterwarnings("ignore", message=".*names are not unique")
            adata = anndata.read_h5ad(path)
    except (OSError, KeyError, TypeError) as error:
        raise ValueError(f"{path.name} is truncated or is not an h5ad file ({error}).") from error
    # From anndata 0.13, X is also the layer None.
    layer_names = [name for name in adata.layers if name is not None]
    use_raw = layer == "raw" and layer not in layer_names
    layer_names += ["raw"] if adata.raw is not None else []
    for option, key, keys in (("--layer", layer, layer_names), ("--use-rep", use_rep, list(adata.obsm))):
        if key is not None and key not in keys:
            key_list = format_name_list(keys, limit=30) if keys else "none"
            raise ValueError(f"{option}: {path.name} has no {key!r}. It has {key_list}.")
    slot = select_matrix(adata, layer=layer, use_rep=use_rep, use_raw=use_raw)
    if slot.matrix is None or 0 in slot.matrix.shape:
        raise ValueError(f"{path.name} has no matrix X. Select another with --layer or --use-rep.")
    if layer is not None or use_rep is not None:
        notes.append(f"Read the matrix {layer or use_rep!r} of {path.name}.")
    elif layer_names:
        notes.append(
            f"Read the matrix X of {path.name}, and not {format_name_list(layer_names)}. --layer selects one."
        )
    ids = _format_cells(adata.obs_names)
    annotations = build_text_frame(
        [(str(name), _format_cells(column)) for name, column in adata.obs.items()], ids
    )
    data = _build_dataset(slot, annotations, options, notes)
    variable_slot = select_matrix(adata, use_raw=adata.raw is not None)
    if use_rep is None or variable_slot.matrix is None or 0 in variable_slot.matrix.shape:
        return data
    notes.append(f"The markers are those of the matrix {'X' if adata.raw is None else 'raw'}.")
    variables = assign_feature_names(_build_dataset(variable_slot, annotations, options, notes), None, notes)
    return replace(data, variables=variables, feature_details=variables.feature_details)


def _build_dataset(
    slot: MatrixSlot, annotations: pd.DataFrame, options: ReadOptions, notes: list[str]
) -> Dataset:
    """Build the dataset of one matrix, as floats."""
    matrix, var = slot
    values = sparse.csr_array(matrix) if sparse.issparse(matrix) else np.asarray(matrix)
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    mask_missing_values(values, options, notes)
    data = Dataset(values, annotations.index.tolist(), _format_cells(var.index), None, annotations)
    return apply_feature_columns(
        data, list(map(str, var.columns)), lambda index: _format_cells(var.iloc[:, index]), options, notes
    )


def _format_cells(column: pd.Series | pd.Index) -> list[str]:
    """Format a column of any dtype as text, which is empty where a value is missing."""
    return [format_cell(cell) for cell in column.astype(object).to_numpy(na_value=None)]
