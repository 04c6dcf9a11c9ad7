"""The marker features of each subgroup, ranked by effect size."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils._param_validation import Interval, validate_parameter_constraints

from lsbh_gpu.algorithms.markers import MarkerStatistics, compute_marker_statistics
from lsbh_gpu.algorithms.preprocessing.preparation import PreparedData
from lsbh_gpu.algorithms.preprocessing.transform_fitting import fit_transform
from lsbh_gpu.backends import Backend, HostArray
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.describe.labels import SubgroupLabels, encode_labels
from lsbh_gpu.describe.nodes import format_subgroup_ids
from lsbh_gpu.describe.training_data import restore_training_data
from lsbh_gpu.estimators.adjustment import adjust_training_data
from lsbh_gpu.estimators.anndata_slots import get_slot, select_matrix
from lsbh_gpu.estimators.lsbh import LSBH
from lsbh_gpu.estimators.lsbh_parameters import LSBHParameters
from lsbh_gpu.estimators.responses import EncodedResponse
from lsbh_gpu.estimators.validation.alignment import locate_ids
from lsbh_gpu.estimators.validation.arrays import convert_column_names_to_str
from lsbh_gpu.estimators.validation.covariates import align_covariates
from lsbh_gpu.estimators.validation.feature_matrix import get_feature_names, validate_feature_matrix
from lsbh_gpu.estimators.validation.sample_arguments import get_sample_index
from lsbh_gpu.estimators.validation.text_values import format_cell
from lsbh_gpu.estimators.validation.training_data import TrainingData
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import SplitRule, list_subgroup_ids

_COMPARISONS = "rest", "sibling"
_COLUMNS = ["subgroup", "comparison", "reference", "rank", "feature", *MarkerStatistics._fields]


class _MarkerInput(NamedTuple):
    """The untransformed matrix, with its transform, column names and labels."""

    matrix: FeatureMatrix
    transform: Transform
    feature_names: Sequence[str]
    labels: SubgroupLabels


def add_symbols(table: pd.DataFrame, symbols: Mapping[str, Any] | pd.Series | None) -> pd.DataFrame:
    """Add gene symbols beside the feature ids of a table, such as `LSBH.features_`.

    Parameters
    ----------
    table : DataFrame
        With a column ``feature``.
    symbols : dict, Series or None
        Maps feature names to symbols. None returns `table` itself.

    Returns
    -------
    DataFrame
        A copy with ``symbol`` after ``feature``. It is empty text for a feature without a symbol.
    """
    if symbols is None:
        return table
    texts = {str(name): format_cell(None if pd.isna(symbol) else symbol) for name, symbol in symbols.items()}
    table = table.drop(columns="symbol", errors="ignore")
    table.insert(
        table.columns.get_loc("feature") + 1, "symbol", [texts.get(name, "") for name in table["feature"]]
    )
    return table


def _convert_symbols(symbols: Any, feature_names: Sequence[str]) -> Mapping[str, Any] | pd.Series | None:
    """Convert `symbols` to a mapping from `feature_names`. An array has one symbol for each, in order."""
    if symbols is None:
        return None
    is_mapping = isinstance(symbols, Mapping | pd.Series)
    if is_mapping and not set(map(str, dict(symbols.items()))).isdisjoint(feature_names):
        return symbols
    if is_mapping or isinstance(symbols, str) or len(symbols) != len(feature_names):
        raise ValueError(
            f"symbols must map feature names, such as {list(feature_names[:3])}, to symbols, or be an array "
            f"with one for each of the {len(feature_names):,} features."
        )
    return dict(zip(feature_names, symbols, strict=True))


def _build_references(group_count: int, rules: RuleSet | None) -> HostArray:
    """Mark each group's references (n_comparisons, k, k): the rest, and with `rules` its sibling."""
    is_other = ~np.eye(group_count, dtype=bool)
    if rules is None:
        return is_other[None]
    shares_parent = np.zeros_like(is_other)
    for rule in rules.nodes:
        for child in rule.children:
            if not isinstance(child, SplitRule):
                shares_parent[child, list_subgroup_ids(rule)] = True
    return np.array([is_other, shares_parent & is_other])


def _rank_features(auroc: HostArray, fold_changes: HostArray, max_features: int | None) -> HostArray:
    """Return the first features by descending `auroc` (p,) and then fold change, with NaN last."""
    candidates = np.arange(len(auroc))
    if max_features is not None and max_features < len(auroc):
        candidates = np.flatnonzero(~(-auroc > np.partition(-auroc, max_features - 1)[max_features - 1]))
    return candidates[np.lexsort((-fold_changes[candidates], -auroc[candidates]))][:max_features]


def _build_markers_table(
    statistics: MarkerStatistics,
    references: HostArray,
    subgroup_names: list[Any],
    feature_names: HostArray,
    max_features: int | None,
    include_low: bool,
) -> pd.DataFrame:
    """Build the result of `find_markers`, without the comparisons that have no samples on one side."""
    keys, orders, has_samples = [], [], ~np.isnan(statistics.mean - statistics.mean_reference).all(axis=2)
    ranks = []
    for group, comparison in np.argwhere(has_samples.T).tolist():
        sibling_ids = tuple(np.flatnonzero(references[comparison, group]).tolist())
        reference = format_subgroup_ids(sibling_ids) if comparison else _COMPARISONS[0]
        keys.append((group, comparison, subgroup_names[group], _COMPARISONS[comparison], reference))
        auroc, fold_changes = (
            statistics.auroc[comparison, group],
            statistics.log_fold_change[comparison, group],
        )
        order = _rank_features(auroc, fold_changes, max_features)
        rank = np.arange(1, len(order) + 1)
        if include_low:
            low_order = _rank_features(-auroc, -fold_changes, max_features)[::-1]
            low_order = low_order[~np.isin(low_order, order) & ~np.isnan(auroc[low_order])]
            low_rank = np.count_nonzero(~np.isnan(auroc)) - np.arange(len(low_order))[::-1]
            order, rank = np.r_[order, low_order], np.r_[rank, low_rank]
        orders.append(order)
        ranks.append(rank)
    if not keys:
        return pd.DataFrame(columns=_COLUMNS)
    key_table, features = (
        pd.DataFrame(keys, columns=["group", "index", *_COLUMNS[:3]]),
        np.concatenate(orders),
    )
    offsets = (key_table.pop("index") * len(subgroup_names) + key_table.pop("group")) * len(feature_names)
    row_counts = list(map(len, orders))
    indices = offsets.to_numpy().repeat(row_counts) + features
    columns = {name: column.array.repeat(row_counts) for name, column in key_table.items()}
    columns["rank"] = np.concatenate(ranks)
    columns["feature"] = pd.Series(feature_names).array.take(features)
    columns |= {name: values.take(indices) for name, values in statistics._asdict().items()}
    return pd.DataFrame(columns, copy=False)


def _read_model_input(X: Any, model: LSBH, samples: pd.Index | None) -> _MarkerInput:
    """Validate `X` as the training data of `model`. `samples` are its ids, if it has none of its own."""
    labels, names = encode_labels(model), model.rules_.feature_names
    if samples is not None and len(samples) == len(labels.samples) and not samples.equals(labels.samples):
        rows = locate_ids(samples, labels.samples)[0]
        X = X[rows] if np.array_equal(np.sort(rows), np.arange(len(rows))) else X
    return _MarkerInput(restore_training_data(model, X).matrix, model.rules_.transform, names, labels)


def _get_obs_columns(adata: Any, key: Any) -> Any:
    """Return the column or columns of ``adata.obs`` that `key` names, or else `key` itself."""
    if isinstance(key, str):
        return get_slot(adata.obs, key, "obs")
    if (
        isinstance(key, list | tuple)
        and 0 < len(key) < adata.n_obs
        and all(isinstance(name, str) for name in key)
    ):
        return pd.DataFrame({name: get_slot(adata.obs, name, "obs") for name in key})
    return key


def find_markers(
    X: Any,
    labels: Any,
    *,
    max_features: int | None = None,
    include_low: bool = False,
    symbols: Any = None,
    subjects: Any = None,
    covariates: Any = None,
    feature_names: Sequence[str] | None = None,
    layer: str | None = None,
    preprocess: str = "auto",
    backend: str | Backend = "auto",
) -> pd.DataFrame:
    """Rank the features by how well they distinguish each subgroup.

    There are no p-values: they would be far too small on the data that chose the subgroups.

    Parameters
    ----------
    X : array-like, sparse matrix, DataFrame or AnnData of shape (n_samples, n_features)
        As in `LSBH.fit`. For an AnnData, `labels`, `subjects` and `covariates` may name columns of `obs`, and
        `symbols` a column of `var`.
    labels : array-like of shape (n_samples,), or LSBH
        The subgroups. A missing label marks an unassigned sample, which is left out, and so does -1 if 0 is
        also a label. A model that was fitted to `X` adds the comparison of each subgroup with its sibling,
        and supplies the transform, subjects, covariates, feature mask and backend of its fit.
    max_features : int, default=None
        The number of features to keep for each subgroup and comparison; None for all.
    include_low : bool, default=False
        Whether to also keep the last `max_features` features, which are the lowest in the subgroup.
    symbols : dict, Series or array-like of shape (n_features,), default=None
        Gene symbols, by feature name or in the order of the columns.
    subjects : array-like of shape (n_samples,), default=None
        Ids that are equal among replicates. A subject's replicates in one subgroup are averaged.
    covariates : DataFrame, Series, dict or array-like, default=None
        As in `LSBH.fit`. Their effects are estimated within the subgroups.
    feature_names : sequence of str of length n_features, default=None
        The column names, for an `X` that has none.
    layer : str, default=None
        For an AnnData, a key of `layers` to use instead of `X`.
    preprocess : {"auto", "counts", "log", "none"}, default="auto"
        As in `LSBH`.
    backend : {"auto", "numpy", "cuda"} or Backend, default="auto"
        Where to compute.

    Returns
    -------
    DataFrame
        One row for each subgroup, comparison and feature, with these columns:

        - ``subgroup``, ``comparison``: "rest" for all other subgroups, or "sibling" for the other side of the
          subgroup's last split. ``reference`` names those subgroups.
        - ``rank``: from 1, by descending AUROC and then fold change.
        - ``feature``, and ``symbol`` with `symbols`.
        - ``log_fold_change``: to base 2. It is scanpy's for values that are ``log(1 + x)``, the difference of
          the means for other logarithms, and the logarithm of their ratio for large untransformed values.
        - ``auroc``: the probability that a sample of the subgroup has a higher value than one of the
          reference, with ties counting one half.
        - ``fraction_detected``, ``fraction_detected_reference``: of the values present, those other than 0.
        - ``mean``, ``mean_reference``: of the transformed values.

    Examples
    --------
    >>> X = pd.DataFrame({"a": [1.2, 0.8, 1.1, 0.9], "b": [-1.5, -0.5, 2.5, 3.5]})
    >>> find_markers(X, [0, 0, 1, 1], max_features=1)[["subgroup", "feature", "auroc"]]
       subgroup feature  auroc
    0         0       a    0.5
    1         1       b    1.0
    """
    parameters, samples = LSBHParameters(preprocess=preprocess, backend=backend), None
    validate_parameter_constraints(
        parameters._parameter_constraints
        | {"max_features": [Interval(Integral, 1, None, closed="left"), None]},
        parameters.get_params() | {"max_features": max_features},
        "find_markers",
    )
    if hasattr(type(X), "obs_names"):
        adata, samples, (X, var) = X, X.obs_names, select_matrix(X, layer=layer)
        if X is None:
            raise ValueError("adata.X is None. Pass layer.")
        labels, subjects, covariates = (
            _get_obs_columns(adata, key) for key in (labels, subjects, covariates)
        )
        symbols = (
            pd.Series(np.asarray(get_slot(var, symbols, "var")), var.index)
            if isinstance(symbols, str)
            else symbols
        )
        feature_names = list(var.index) if feature_names is None else feature_names
    elif layer is not None:
        raise ValueError(f"layer must be None unless X is an AnnData; got {layer!r}.")

    X, rules, mask = convert_column_names_to_str(X) if not isinstance(X, TrainingData) else X, None, None
    if isinstance(labels, LSBH):
        if subjects is not None or covariates is not None or preprocess != "auto":
            raise ValueError(
                "subjects, covariates and preprocess must not be set if labels is a model, whose fit "
                "supplies them. Pass model.labels_ to use others."
            )
        data, rules, mask = _read_model_input(X, labels, samples), labels.rules_, labels._feature_mask
    else:
        matrix = validate_feature_matrix(parameters, X, reset=True, names=feature_names)
        encoded = encode_labels(
            labels, subjects, get_sample_index(X, matrix.shape[0]) if samples is None else samples
        )
        data = _MarkerInput(
            matrix, fit_transform(matrix, preprocess)[0], get_feature_names(parameters), encoded
        )
    symbols, (codes, subgroup_names, _, subject_codes) = (
        _convert_symbols(symbols, data.feature_names),
        data.labels,
    )
    if len(subgroup_names) < 2:
        return add_symbols(pd.DataFrame(columns=_COLUMNS), symbols)

    is_assigned, names = codes >= 0, np.array(data.feature_names, object)
    matrix, references = data.matrix.filter_rows(is_assigned), _build_references(len(subgroup_names), rules)
    observation_ids = pd.factorize((subject_codes * len(subgroup_names) + codes)[is_assigned])[0]
    if covariates is not None:
        frame = align_covariates(covariates, X, data.labels.samples)[is_assigned]
        prepared = PreparedData(data.transform, matrix, observation_ids, [])
        classes = EncodedResponse(codes[is_assigned], tuple(subgroup_names))
        adjusted = adjust_training_data(matrix, prepared, frame, classes, None)
        matrix, mask = adjusted.matrix, adjusted.feature_mask
    values = matrix.apply_transform(data.transform)
    if mask is not None:
        values, names = values.select_columns(np.flatnonzero(mask)), names[mask]
    statistics = compute_marker_statistics(
        values, codes[is_assigned], references, observation_ids, is_logged=data.transform.offset is not None
    )
    return add_symbols(
        _build_markers_table(statistics, references, subgroup_names, names, max_features, include_low),
        symbols,
    )
