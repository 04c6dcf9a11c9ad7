"""The scanpy interface of `LSBH`, which stores its results in an AnnData."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from lsbh_gpu.algorithms.preprocessing.transform_fitting import fit_transform
from lsbh_gpu.backends import HostArray, copy_to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.describe import find_markers
from lsbh_gpu.describe.training_data import restore_training_data
from lsbh_gpu.estimators import model_file
from lsbh_gpu.estimators.anndata_slots import select_matrix
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.scverse import get_column, get_covariates, load_matrix, select_columns
from lsbh_gpu.estimators.validation.feature_matrix import validate_feature_matrix
from lsbh_gpu.estimators.validation.sample_arguments import align_to_samples
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rule_text import choose_score_prefix
from lsbh_gpu.plotting.style import get_palette_color

# A judgment: the table is for reading, and `uns["lsbh_markers"]` has the complete ranking.
MAX_TABLE_MARKERS = 100


def _get_feature_mask(adata: Any, var: Any, mask_var: Any) -> HostArray:
    """Validate `mask_var`, and return it as booleans for the rows of `var`, that of `adata` or `raw`."""
    if isinstance(mask_var, str):
        mask_var = get_column(adata.var if mask_var in adata.var else var, mask_var, "var")
    elif isinstance(mask_var, pd.Series):
        names = adata.var_names if len(mask_var) == adata.n_vars else var.index
        mask_var = align_to_samples("mask_var", mask_var, names).tolist()
    mask = np.asarray(mask_var)
    if mask.dtype != bool or mask.shape not in ((adata.n_vars,), (len(var.index),)) or not mask.any():
        raise ValueError(
            f"mask_var must be {adata.n_vars} booleans, at least one of them True, or name such a column of "
            f"adata.var; got dtype {mask.dtype} and shape {mask.shape}."
        )
    if len(mask) == adata.n_vars and not var.index.equals(adata.var_names):
        return var.index.isin(adata.var_names[mask])
    return mask


def _make_names_unique(names: pd.Index, mask: HostArray) -> list[str]:
    """Add the column number to the repeated names outside `mask`; raise if names inside it repeat."""
    if (is_repeated := names[mask].duplicated()).any():
        raise ValueError(
            f"Variable names must be unique; got {names[mask][is_repeated][:5].tolist()} more than once. "
            "Call adata.var_names_make_unique() first."
        )
    is_renamed = names.duplicated(keep=False) & ~mask
    return [f"{name} (column {index})" if is_renamed[index] else name for index, name in enumerate(names)]


def _compute_split_components(rules: RuleSet, X: FeatureMatrix) -> tuple[list[str], HostArray, HostArray]:
    """Compute the names (k,), scores (n, k) and loadings (p, k) of all splits, first components first."""
    names: list[str] = []
    component_indices: list[int] = []
    scores, loadings = [np.empty((X.shape[0], 0))], [np.empty((X.shape[1], 0))]
    prefix = choose_score_prefix(rules.feature_names)
    for node in rules.nodes:
        projection = node.projection
        component_indices += range(len(projection.loadings))
        suffix = "" if node.is_significant else " (not significant)"
        names += [f"{node.name}: {prefix}{axis + 1}{suffix}" for axis in range(len(projection.loadings))]
        scores.append(projection.project_rows(X.apply_transform(rules.transform)))
        loadings.append(np.zeros((X.shape[1], len(projection.loadings))))
        loadings[-1][projection.features] = projection.loadings.T
    order = np.argsort(component_indices, kind="stable")
    host_scores = np.hstack(copy_to_host(*scores))
    return [names[index] for index in order], host_scores[:, order], np.hstack(loadings)[:, order]


def _convert_to_h5ad_types(table: pd.DataFrame) -> pd.DataFrame:
    """Convert the non-numeric columns to strings, since h5ad rejects mixed types and missing strings."""
    non_numeric_names = [name for name, column in table.items() if column.dtype.kind not in "biuf"]
    string_columns = {
        name: table[name].astype(object).where(table[name].notna(), "").map(str) for name in non_numeric_names
    }
    return table.assign(**string_columns).astype(dict.fromkeys(non_numeric_names, object))


def _format_markers(markers: pd.DataFrame, parameters: dict[str, Any]) -> dict[str, Any]:
    """Convert the comparisons with the rest to the layout of scanpy's `rank_genes_groups`.

    The scores are AUROCs. The p-values, which scanpy's functions require, are NaN.
    """
    groups = dict(list(markers[markers["comparison"] == "rest"].assign(p_value=np.nan).groupby("subgroup")))
    fields = {
        "names": ("feature", object),
        "scores": ("auroc", np.float32),
        "logfoldchanges": ("log_fold_change", np.float32),
        "pvals": ("p_value", np.float64),
        "pvals_adj": ("p_value", np.float64),
    }
    return {
        "params": {"reference": "rest", "method": "auroc", **parameters},
        **{
            field: np.rec.fromarrays(
                [rows[column].to_numpy(dtype) for rows in groups.values()],
                dtype=[(str(subgroup), dtype) for subgroup in groups],
            )
            for field, (column, dtype) in fields.items()
        },
    }


def _find_variable_markers(adata: Any, model: LSBH, use_raw: bool, **arguments: Any) -> pd.DataFrame | None:
    """Find the markers of a model of a representation in `raw` or `X`, if that is in memory."""
    matrix, var = select_matrix(adata, use_raw=use_raw)
    if adata.isbacked or matrix is None or hasattr(matrix, "compute") or not matrix.shape[1]:
        return None
    names = _make_names_unique(var.index, ~var.index.duplicated())
    return find_markers(matrix, model.labels_, feature_names=names, backend=model.backend, **arguments)


def _fit_masked(
    model: LSBH, X: Any, names: list[str], mask: HostArray, **fit_arguments: Any
) -> tuple[FeatureMatrix, HostArray]:
    """Fit `model` to the columns in `mask`, with the transform of all columns of `X`.

    Returns the validated matrix of the model's features, and their column indices in `X`.
    """
    model._validate_params()
    estimate_cost = model._select_method().estimate_cost
    matrix = validate_feature_matrix(model, X, reset=True, names=names, estimate_cost=estimate_cost)
    columns, preprocess = np.arange(len(names)), model.preprocess
    if not mask.all() and fit_transform(matrix, preprocess)[0].offset is None:
        # Without a transform the model does not need the other columns, and the subset must not get one.
        columns, mask = columns[mask], mask[mask]
        matrix = validate_feature_matrix(LSBH(backend=matrix.backend), select_columns(X, columns), reset=True)
        model.set_params(preprocess="none")
    model.fit(
        cast(Any, matrix),
        feature_names=[names[column] for column in columns],
        feature_mask=None if mask.all() else mask,
        **fit_arguments,
    )
    model.set_params(preprocess=preprocess)
    return matrix, columns


def find_subgroups(
    adata: Any,
    groupby: str | None = None,
    *,
    layer: str | None = None,
    use_rep: str | None = None,
    use_raw: bool = False,
    n_pcs: int | None = None,
    mask_var: Any = None,
    subject_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
    n_markers: int | None = None,
    key_added: str = "lsbh",
    copy: bool = False,
    **parameters: Any,
) -> Any:
    """Find hidden subgroups among the observations of an AnnData.

    The results go to ``obs["lsbh"]`` (the subgroup), ``obs["lsbh_outlier"]``, ``obsm["X_lsbh"]`` and
    ``varm["lsbh_loadings"]`` (the scores and loadings of the splits), ``uns["lsbh"]`` (the tables, rules,
    notes and model), ``uns["lsbh_colors"]``, and ``uns["lsbh_markers"]`` (in the layout of scanpy's
    ``rank_genes_groups``). `restore_model` rebuilds the fitted model from them.

    Parameters
    ----------
    adata : anndata.AnnData of shape (n_obs, n_vars)
        In memory, backed or lazy. A CuPy array or sparse matrix stays on the GPU, unless `backend` is
        "numpy". The results are NumPy arrays.
    groupby : str, default=None
        The column of `obs` with the classes to search within, or with a continuous response.
    layer : str, default=None
        A key of `layers` to analyze instead of `X`.
    use_rep : str, default=None
        A key of `obsm` to analyze instead of `X`. It excludes `layer`, `use_raw` and `mask_var`. The markers
        then come from `raw`, or else from `X`, if that is in memory.
    use_raw : bool, default=False
        Whether to analyze `raw` instead of `X`.
    n_pcs : int, default=None
        The number of leading columns of `use_rep` to analyze, which is then "X_pca" by default.
    mask_var : str or array-like of bool of shape (n_vars,), default=None
        The variables to search, or a boolean column of `var` such as "highly_variable". The transform and
        the size factors are computed from all variables.
    subject_key : str, default=None
        A column of `obs` that is equal among the replicates of one subject. Replicates are averaged.
    covariates : str or sequence of str, default=None
        The columns of `obs` to adjust for, such as the batch or the donor.
    n_markers : int, default=None
        The number of ranked variables to store for each subgroup: None for all, which scanpy's plots of fold
        changes need, and 0 for none.
    key_added : str, default="lsbh"
        Replaces "lsbh" in the keys of the results.
    copy : bool, default=False
        Whether to write the results to a copy of `adata`.
    **parameters
        Parameters of `LSBH`. With `n_subgroups`, the results are those of that cut, and
        ``obs["lsbh_significant"]`` tells whether the split that made each subgroup is significant.

    Returns
    -------
    anndata.AnnData or None
        The copy if `copy` is True.
    """
    if n_markers is not None:
        check_scalar(n_markers, "n_markers", Integral, min_val=0)
    if n_pcs is not None:
        check_scalar(n_pcs, "n_pcs", Integral, min_val=1)
        use_rep = use_rep or "X_pca"
    if use_rep is not None and (layer is not None or mask_var is not None or use_raw):
        raise ValueError(
            f"layer, use_raw and mask_var must not be set with use_rep={use_rep!r}, which replaces X."
        )
    if use_raw and layer is not None:
        raise ValueError(f"layer must be None with use_raw=True; got {layer!r}.")
    covariate_keys = [] if covariates is None else [covariates] if isinstance(covariates, str) else covariates
    if isinstance(covariate_keys, pd.DataFrame | Mapping) or not all(
        isinstance(key, str) for key in covariate_keys
    ):
        raise TypeError(
            f"covariates must name columns of adata.obs; got a {type(covariates).__name__} of values."
        )
    if copy and adata.isbacked:
        raise ValueError("copy=True needs an AnnData in memory; got a backed one. Call adata.to_memory().")
    y, subjects = (get_column(adata.obs, key, "obs") for key in (groupby, subject_key))
    sample_arguments = {"subjects": subjects, "covariates": get_covariates(adata, list(covariate_keys))}
    matrix_parameters = {"layer": layer, "use_rep": use_rep, "use_raw": use_raw, "n_pcs": n_pcs}
    X, var = load_matrix(adata, **matrix_parameters)
    mask = np.ones(X.shape[1], bool) if mask_var is None else _get_feature_mask(adata, var, mask_var)
    model, names = LSBH(**parameters), _make_names_unique(var.index, mask)
    X, columns = _fit_masked(model, X, names, mask, y=y, sample_ids=adata.obs_names, **sample_arguments)
    training_data = restore_training_data(model, X)
    component_names, scores, loadings = _compute_split_components(model.rules_, training_data.matrix)
    markers, has_raw_markers = None, bool(use_raw) or (use_rep is not None and adata.raw is not None)
    if n_markers != 0 and model.rules_.n_subgroups > 1:
        markers = (
            find_markers(training_data, model, max_features=n_markers)
            if use_rep is None
            else _find_variable_markers(
                adata, model, has_raw_markers, max_features=n_markers, **sample_arguments
            )
        )
    arguments = {"groupby": groupby, "subject_key": subject_key, "mask_var": mask_var, **matrix_parameters}
    arguments |= model_file.get_saved_parameters(model)
    if isinstance(model.n_subgroups, Mapping):
        arguments["n_subgroups"] = str(dict(model.n_subgroups))
    results = {
        "params": {name: value for name, value in arguments.items() if np.isscalar(value)},
        **{name: _convert_to_h5ad_types(getattr(model, f"{name}_")) for name in model_file.TABLES},
        "axes": np.array(component_names, dtype=object),
        "rules": model.rules_.text(),
        "notes": np.array(model.notes_, dtype=object),
        "model": model_file.format_model(model),
    }
    if not mask.all():
        results |= {"columns": columns, "feature_mask": mask[columns]}

    adata = adata.copy() if copy else adata
    adata.uns[key_added] = results
    subgroups = [str(subgroup) for subgroup in range(model.rules_.n_subgroups)]
    adata.obs[key_added] = pd.Categorical.from_codes(model.labels_, subgroups)
    adata.obs[f"{key_added}_outlier"] = model.outliers_
    if "significant" in model.subgroups_:
        adata.obs[f"{key_added}_significant"] = model.subgroups_["significant"].to_numpy()[model.labels_]
    elif f"{key_added}_significant" in adata.obs:
        del adata.obs[f"{key_added}_significant"]
    adata.obsm[f"X_{key_added}"] = scores
    adata.uns[f"{key_added}_colors"] = np.array(
        list(map(get_palette_color, range(len(subgroups)))), dtype=object
    )
    # Those of an earlier call would describe other subgroups.
    for key in f"{key_added}_markers", f"dendrogram_{key_added}":
        adata.uns.pop(key, None)
    adata.varm.pop(f"{key_added}_loadings", None)
    if markers is not None:
        results["markers"] = _convert_to_h5ad_types(
            markers[markers["rank"] <= MAX_TABLE_MARKERS].reset_index(drop=True)
        )
        marker_parameters = {
            "groupby": key_added,
            "use_raw": has_raw_markers,
            **({"layer": layer} if layer else {}),
        }
        adata.uns[f"{key_added}_markers"] = _format_markers(markers, marker_parameters)
    if use_rep is None:
        table = pd.DataFrame(loadings, columns).reindex(range(len(names)), fill_value=0.0)
        if use_raw:
            table = table.set_axis(names).reindex(adata.var_names, fill_value=0.0)
        adata.varm[f"{key_added}_loadings"] = table.to_numpy(copy=True)
    return adata if copy else None
