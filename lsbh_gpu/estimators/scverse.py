"""The inputs of a fit in an AnnData, and restoration of the model that `find_subgroups` stored there."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.backends import HostArray
from lsbh_gpu.estimators.anndata_slots import get_slot, select_matrix
from lsbh_gpu.estimators.lsbh import LSBH, load
from lsbh_gpu.estimators.restoration import restore_fitted_model
from lsbh_gpu.estimators.validation.arrays import convert_column_names_to_str
from lsbh_gpu.estimators.validation.feature_matrix import check_orientation

MATRIX_PARAMETERS = ("layer", "use_rep", "use_raw", "n_pcs")


def get_column(table: Any, key: str | None, attribute: str) -> HostArray | None:
    """Return the column `key` of `obs` or `var`, which may be lazy, or None if `key` is None."""
    return None if key is None else np.asarray(get_slot(table, key, attribute))


def get_covariates(adata: Any, keys: list[str]) -> pd.DataFrame | None:
    """Return the columns `keys` of `obs` with their dtypes, or None if there are no keys."""
    columns = {key: get_slot(adata.obs, key, "obs") for key in keys}
    arrays = {
        key: column.array if isinstance(column, pd.Series) else np.asarray(column)
        for key, column in columns.items()
    }
    return pd.DataFrame(arrays, index=adata.obs_names) if keys else None


def load_matrix(adata: Any, **matrix_parameters: Any) -> tuple[Any, Any]:
    """Return the matrix that `MATRIX_PARAMETERS` select, in host or GPU memory, and its `var`."""
    X, var = select_matrix(adata, **matrix_parameters)
    if X is None:
        raise ValueError("adata.X is None. Pass layer or use_rep.")
    if matrix_parameters.get("use_rep") is None:
        check_orientation(adata.obs_names, var.index)
    return convert_column_names_to_str(X), var


def select_columns(X: Any, columns: HostArray) -> Any:
    """Return the `columns` of a dense or sparse matrix, without a copy if they are all of them."""
    if np.array_equal(columns, np.arange(X.shape[1])):
        return X
    return (X.tocsr() if hasattr(X, "tocsr") else X)[:, columns]


def restore_model(adata: Any, key: str = "lsbh") -> tuple[LSBH, Any, HostArray | None]:
    """Rebuild the fitted model that `find_subgroups` stored in an AnnData, without a new search.

    Parameters
    ----------
    adata : anndata.AnnData of shape (n_obs, n_vars)
        With the observations and the matrix of the fit. It may have been saved and read again.
    key : str, default="lsbh"
        The `key_added` of the fit.

    Returns
    -------
    model : LSBH
        It serves `LSBH.assess_stability`, `lsbh_gpu.describe`, the plots and the report.
    X : array or sparse matrix of shape (n_obs, n_features)
        The matrix of the fit.
    y : ndarray of shape (n_obs,), or None
        The column `groupby` of the fit.

    Raises
    ------
    ValueError
        If `adata` has no such result, or its matrix has changed since the fit.
    """
    results = adata.uns.get(key, {})
    if "model" not in results:
        raise ValueError(
            f"adata.uns[{key!r}] has no model. Call find_subgroups first, or pass its key_added."
        )
    with TemporaryDirectory() as directory:
        path = Path(directory, "model.json")
        path.write_text(str(results["model"]), encoding="utf-8")
        model = load(path)
    parameters, names = results["params"], model.rules_.feature_names
    X, var = load_matrix(
        adata, **{name: parameters[name] for name in MATRIX_PARAMETERS if name in parameters}
    )
    # With unique names, the variables may have been reordered, or reduced to the model's.
    columns = (
        var.index.get_indexer(names)
        if var.index.is_unique
        else np.asarray(results.get("columns", np.arange(len(names))))
    )
    if columns.min() < 0 or columns.max() >= X.shape[1]:
        raise ValueError(
            f"adata must have all {len(names):,} variables of the fit; got {X.shape[1]:,} without some."
        )
    X = select_columns(X, columns)
    y, subjects = (get_column(adata.obs, parameters.get(name), "obs") for name in ("groupby", "subject_key"))
    model = restore_fitted_model(
        model,
        X,
        y,
        subjects=subjects,
        covariates=get_covariates(adata, list(model.covariate_names_)),
        sample_ids=adata.obs_names,
        feature_mask=results.get("feature_mask"),
    )
    return model, X, y
