"""Writing the current format. Every key is a literal, so that renaming a field cannot change the file."""

import platform
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from numbers import Integral
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu import __version__
from lsbh_gpu.algorithms.training_summary.sample_hashes import SampleHashes
from lsbh_gpu.algorithms.training_summary.summary import TrainingSummary
from lsbh_gpu.backends import Backend
from lsbh_gpu.estimators.model_file import version_1
from lsbh_gpu.estimators.model_file.container import (
    FORMAT,
    TABLES,
    VERSION,
    Content,
    convert_to_json_types,
    encode_hashes,
    format_content,
)
from lsbh_gpu.model.adjustment import Adjustment
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import SplitRule

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "pandas")


@cache
def get_software_versions() -> dict[str, str]:
    """Get the versions of this package, Python and the libraries that can affect a result."""
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"lsbh_gpu": __version__, "python": platform.python_version(), **libraries}


def get_saved_parameters(model: Any) -> dict[str, Any]:
    """Get the parameters of `model` without process state: a connection, a device or a random generator."""
    parameters = model.get_params()
    del parameters["executor"]
    if isinstance(model.backend, Backend):
        parameters["backend"] = "auto"
    if not isinstance(model.random_state, Integral):
        parameters["random_state"] = None
    return parameters


def _serialize_parameters(model: Any) -> Content:
    """Serialize the parameters. A dict becomes a list of pairs, since JSON would make its keys strings."""
    parameters = get_saved_parameters(model)
    if isinstance(model.n_subgroups, Mapping):
        parameters["n_subgroups"] = list(model.n_subgroups.items())
    return parameters


def _serialize_node(node: SplitRule | int, node_ids: dict[SplitRule, int]) -> Content | int:
    """Serialize a node with its descendants, or a subgroup id."""
    if not isinstance(node, SplitRule):
        return node
    return {
        "id": node_ids[node],
        "name": node.name,
        "rank": node.rank,
        "significant": node.is_significant,
        "in_best_cut": node.is_recommended,
        "projection": {
            "features": node.projection.features,
            "center": node.projection.center,
            "loadings": [
                {"indices": np.flatnonzero(row), "values": row[row != 0]} for row in node.projection.loadings
            ],
        },
        "boxes": [
            {"axes": (axes := box.get_bounded_axes()), "lower": box.lower[axes], "upper": box.upper[axes]}
            for box in node.boxes
        ],
        "children": [_serialize_node(child, node_ids) for child in node.children],
    }


def _serialize_rules(rules: RuleSet) -> Content:
    """Serialize everything that `predict` evaluates."""
    tree, node_ids = rules.tree, {node: node_id for node_id, node in enumerate(rules.nodes)}
    return {
        "feature_names": rules.feature_names,
        "classes": rules.classes,
        "transform": {
            "offset": rules.transform.offset,
            "reference_profile": rules.transform.reference_profile,
            "size_factor_weights": rules.transform.weights,
            "count_unit": rules.transform.count_unit,
            "is_normalized": rules.transform.is_normalized,
            "input_log_base": rules.transform.input_log_base,
        },
        "tree": {
            "feature": tree.feature,
            "threshold": tree.threshold,
            "missing_left": tree.missing_left,
            "left": tree.left,
            "right": tree.right,
            "region": tree.region,
        },
        "roots": [_serialize_node(root, node_ids) for root in rules.roots],
    }


def _serialize_training(training: TrainingSummary) -> Content:
    """Serialize the summary of the training data. The hashes of a version 1 file are dropped."""
    statistics, hashes = training.feature_statistics, training.sample_hashes
    return {
        "splits": [
            {
                "name": split.name,
                "node_id": split.node_id,
                "box_index": split.box_index,
                "direction": split.direction,
                "threshold": split.threshold,
                "misclassification_rate": split.misclassification_rate,
            }
            for split in training.splits
        ],
        "feature_statistics": {
            "features": statistics.features,
            "min_group_mean": statistics.min_group_mean,
            "max_group_mean": statistics.max_group_mean,
            "within_group_std": statistics.within_group_std,
            "feature_std": statistics.feature_std,
            "max_distance": statistics.max_distance,
            "mean": statistics.mean,
            "centroids": statistics.centroids,
            "small_group_margin": statistics.small_group_margin,
            "is_reference": statistics.is_reference,
            "subgroup_regions": statistics.subgroup_regions,
        },
        "sample_hashes": [
            {"encoding": block.encoding, "features": block.features, "hashes": encode_hashes(block.hashes)}
            for block in (hashes.blocks if isinstance(hashes, SampleHashes) else ())
        ],
    }


def _serialize_adjustment(adjustment: Adjustment) -> Content:
    """Serialize the effects of the covariates."""
    return {
        "covariates": [
            {"name": item.name, "levels": item.levels, "center": item.center, "scale": item.scale}
            for item in adjustment.covariates
        ],
        "features": adjustment.features,
        "effects": adjustment.effects,
    }


def _serialize_table(table: pd.DataFrame) -> Content:
    """Serialize each column with its NumPy type. Text is "object", whichever dtype pandas gave it."""
    return {
        name: {"type": str(column.dtype), "values": column.to_numpy()}
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
        else {
            "type": "Int64" if column.dtype == "Int64" else "object",
            "values": column.astype(object).where(column.notna(), None),
        }
        for name, column in table.items()
    }


def format_model(model: Any) -> str:
    """Format a fitted `LSBH` as the text of a model file."""
    content = {
        "format": FORMAT,
        "version": VERSION,
        "versions": model.versions_,
        "parameters": _serialize_parameters(model),
        "notes": model.notes_,
        "has_feature_names": hasattr(model, "feature_names_in_"),
        **_serialize_rules(model._hierarchy_rules),
        "cut": model._cut.split_ids,
        "tables": {name: _serialize_table(getattr(model, f"{name}_")) for name in TABLES},
        **_serialize_training(model.training_),
    }
    if model._adjustment is not None:
        content["adjustment"] = _serialize_adjustment(model._adjustment)
    if isinstance(model.training_.sample_hashes, version_1.Version1Hashes):
        content = convert_to_json_types(content)
        version_1.redact_small_groups(content)
    return format_content(content)


def write_model(model: Any, path: str | PathLike[str]) -> None:
    """Save a fitted `LSBH` to `path`, atomically."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save the model: the directory {path.parent} does not exist.")
    with TemporaryDirectory(prefix=".lsbh-unfinished-", dir=path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, "model")
        temporary_path.write_text(format_model(model), encoding="ascii")
        temporary_path.replace(path)
