"""Reading the current format, after migrating a file of an earlier version to it."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lsbh_gpu.algorithms.training_summary.feature_statistics import FeatureStatistics
from lsbh_gpu.algorithms.training_summary.row_hashing import ENCODINGS
from lsbh_gpu.algorithms.training_summary.sample_hashes import HashBlock, SampleHashes
from lsbh_gpu.algorithms.training_summary.splits import Split
from lsbh_gpu.algorithms.training_summary.summary import TrainingSummary
from lsbh_gpu.backends import HostArray
from lsbh_gpu.data.transform import Transform
from lsbh_gpu.estimators.model_file import version_1
from lsbh_gpu.estimators.model_file.container import TABLES, Content, decode_hashes, read_content
from lsbh_gpu.estimators.model_file.write import get_saved_parameters
from lsbh_gpu.model.adjustment import Adjustment, Covariate
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.hierarchy import Cut, prune_rules
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import LinearProjection, SplitRule
from lsbh_gpu.model.tree import LEAF, Tree


def _parse_floats(values: Any) -> HostArray:
    """Parse numbers, including "inf", "-inf" and "nan"."""
    return np.array(values, np.float64)


def _parse_optional_floats(values: Any) -> HostArray | None:
    """Parse numbers, or null."""
    return None if values is None else _parse_floats(values)


def _parse_indices(values: Any, size: int, minimum: int = 0) -> HostArray:
    """Parse indices into an array of length `size`."""
    indices = np.array(values, np.int64)
    if (invalid := indices[(indices < minimum) | (indices >= size)]).size:
        raise ValueError(f"indices must be {minimum} to {size - 1}; got {invalid[0]}")
    return indices


def _parse_sparse_vector(indices: Any, values: Any, size: int, fill_value: float) -> HostArray:
    """Parse a vector (size,) that holds `values` at `indices`, and `fill_value` elsewhere."""
    if len(indices) != len(values):
        raise ValueError(f"{len(indices)} indices must have as many values; got {len(values)}")
    vector = np.full(size, fill_value)
    vector[_parse_indices(indices, size)] = _parse_floats(values)
    return vector


def _parse_projection(content: Content, feature_count: int) -> LinearProjection:
    """Parse a node's projection."""
    features = _parse_indices(content["features"], feature_count)
    loadings = [
        _parse_sparse_vector(row["indices"], row["values"], len(features), 0.0) for row in content["loadings"]
    ]
    return LinearProjection(features, _parse_floats(content["center"]), np.array(loadings))


def _parse_box(content: Content, axis_count: int) -> Box:
    """Parse a box, of which only the bounded axes are stored."""
    return Box(
        _parse_sparse_vector(content["axes"], content["lower"], axis_count, -np.inf),
        _parse_sparse_vector(content["axes"], content["upper"], axis_count, np.inf),
    )


def _parse_node(
    content: Content | int, feature_count: int, nodes_by_id: dict[int, SplitRule]
) -> SplitRule | int:
    """Parse a subgroup id, or a node with its descendants, which are added to `nodes_by_id`."""
    if isinstance(content, int):
        return content
    projection = _parse_projection(content["projection"], feature_count)
    node = SplitRule(
        content["name"],
        projection,
        tuple(_parse_box(box, len(projection.loadings)) for box in content["boxes"]),
        tuple(_parse_node(child, feature_count, nodes_by_id) for child in content["children"]),
        int(content["rank"]),
        bool(content["significant"]),
        bool(content["in_best_cut"]),
    )
    if not 2 <= len(node.children) <= len(node.boxes) + 1:
        raise ValueError(
            f"node {node.name!r} must have 2 to {len(node.boxes) + 1} children; got {len(node.children)}"
        )
    nodes_by_id[content["id"]] = node
    return node


def _parse_tree(content: Content, feature_count: int, region_count: int) -> Tree:
    """Parse the tree that assigns regions, and reject a cycle."""
    node_count = len(content["feature"])
    tree = Tree(
        feature=_parse_indices(content["feature"], feature_count, LEAF),
        threshold=_parse_floats(content["threshold"]),
        missing_left=np.array(content["missing_left"], bool),
        left=_parse_indices(content["left"], node_count, LEAF),
        right=_parse_indices(content["right"], node_count, LEAF),
        region=np.array(content["region"], np.int64),
    )
    is_leaf = tree.feature == LEAF
    _parse_indices(tree.region[is_leaf], region_count)
    reached_nodes = np.concatenate([[0], tree.left[~is_leaf], tree.right[~is_leaf]])
    if len(np.unique(reached_nodes)) < len(reached_nodes) or reached_nodes.min() < 0:
        raise ValueError("the tree has a cycle")
    return tree


def _parse_transform(content: Content) -> Transform:
    """Parse the transform."""
    return Transform(
        offset=content["offset"],
        reference_profile=_parse_optional_floats(content["reference_profile"]),
        weights=_parse_optional_floats(content["size_factor_weights"]),
        count_unit=content["count_unit"],
        is_normalized=content["is_normalized"],
        input_log_base=content["input_log_base"],
    )


def _parse_rules(content: Content) -> RuleSet:
    """Parse everything that `predict` evaluates."""
    feature_count, nodes_by_id = len(content["feature_names"]), dict[int, SplitRule]()
    rules = RuleSet(
        tuple(content["feature_names"]),
        _parse_transform(content["transform"]),
        _parse_tree(content["tree"], feature_count, len(content["roots"])),
        tuple(_parse_node(root, feature_count, nodes_by_id) for root in content["roots"]),
        None if content["classes"] is None else tuple(content["classes"]),
    )
    if nodes_by_id != dict(enumerate(rules.nodes)):
        raise ValueError(f"node ids must be preorder indices; got {sorted(nodes_by_id)}")
    return rules


def _parse_cut(node_ids: Any, hierarchy: RuleSet) -> Cut:
    """Parse the ids of the splits of the fitted cut."""
    nodes = hierarchy.nodes
    cut = prune_rules(hierarchy, [nodes[node_id] for node_id in _parse_indices(node_ids, len(nodes))])
    if len(cut.rules.nodes) != len(node_ids):
        raise ValueError(f"the cut must contain the parent of each of its nodes; got {node_ids}")
    return cut


def _parse_hash_block(content: Content, feature_count: int) -> HashBlock:
    """Parse the hashes on one set of features."""
    if (encoding := content["encoding"]) not in ENCODINGS:
        raise ValueError(f"encoding must be one of {ENCODINGS}; got {encoding!r}")
    hashes = decode_hashes(content["hashes"])
    if not hashes.size or (hashes[1:] <= hashes[:-1]).any():
        raise ValueError("hashes must be non-empty and ascending")
    return HashBlock(encoding, _parse_indices(content["features"], feature_count), hashes)


def _parse_training(content: Content, rules: RuleSet) -> TrainingSummary:
    """Parse the summary of the training data."""
    statistics, feature_count = content["feature_statistics"], len(rules.feature_names)
    node_count = len(rules.nodes)
    splits = tuple(
        Split(
            name=split["name"],
            node_id=int(_parse_indices(split["node_id"], node_count)),
            box_index=split["box_index"],
            direction=_parse_optional_floats(split["direction"]),
            threshold=float(split["threshold"]),
            misclassification_rate=split["misclassification_rate"],
        )
        for split in content["splits"]
    )
    feature_statistics = FeatureStatistics(
        features=_parse_indices(statistics["features"], feature_count),
        min_group_mean=_parse_floats(statistics["min_group_mean"]),
        max_group_mean=_parse_floats(statistics["max_group_mean"]),
        within_group_std=_parse_floats(statistics["within_group_std"]),
        feature_std=_parse_floats(statistics["feature_std"]),
        max_distance=float(statistics["max_distance"]),
        mean=_parse_optional_floats(statistics["mean"]),
        centroids=_parse_optional_floats(statistics["centroids"]),
        small_group_margin=float(statistics["small_group_margin"]),
        is_reference=None
        if statistics["is_reference"] is None
        else np.array(statistics["is_reference"], bool),
        subgroup_regions=tuple(_parse_indices(statistics["subgroup_regions"], len(rules.roots)).tolist()),
    )
    blocks = tuple(_parse_hash_block(block, feature_count) for block in content["sample_hashes"])
    return TrainingSummary(splits, feature_statistics, SampleHashes(blocks))


def _parse_adjustment(content: Content | None, feature_count: int) -> Adjustment | None:
    """Parse the effects of the covariates, if the file has any."""
    if content is None:
        return None
    covariates = tuple(
        Covariate(
            item["name"],
            None if item["levels"] is None else tuple(item["levels"]),
            float(item["center"]),
            float(item["scale"]),
        )
        for item in content["covariates"]
    )
    features = _parse_indices(content["features"], feature_count)
    shape = sum(covariate.effect_count for covariate in covariates), len(features)
    return Adjustment(covariates, features, _parse_floats(content["effects"]).reshape(shape))


def _parse_column(content: Content) -> pd.Series:
    """Parse a table's column. Text gets the dtype that the installed pandas infers, as in a fitted model."""
    column = pd.Series(content["values"], dtype=object)
    if content["type"] != "object":
        return column.astype(content["type"])
    return pd.Series(content["values"]) if pd.api.types.infer_dtype(column) == "string" else column


def _restore_model(model: Any, content: Content) -> None:
    """Set the parameters and fitted attributes of `model` from `content` of any version."""
    current = version_1.migrate_content(content) if content["version"] == 1 else content
    model.set_params(**current["parameters"])
    if isinstance(model.n_subgroups, list):
        model.n_subgroups = dict(model.n_subgroups)
    model._hierarchy_rules = _parse_rules(current)
    model._cut = _parse_cut(current["cut"], model._hierarchy_rules)
    model.rules_, model.training_ = model._cut.rules, _parse_training(current, model._hierarchy_rules)
    if content["version"] == 1:
        model.training_ = replace(model.training_, sample_hashes=version_1.parse_hashes(content))
    model.notes_, model.versions_ = current["notes"], current["versions"]
    for name in TABLES:
        columns = {key: _parse_column(column) for key, column in current["tables"][name].items()}
        setattr(model, f"{name}_", pd.DataFrame(columns))
    model.n_features_in_ = len(model.rules_.feature_names)
    model._adjustment = adjustment = _parse_adjustment(current.get("adjustment"), model.n_features_in_)
    model.covariate_names_ = [] if adjustment is None else [item.name for item in adjustment.covariates]
    if current["has_feature_names"]:
        model.feature_names_in_ = np.array(model.rules_.feature_names, dtype=object)


def read_model(model: Any, path: str | PathLike[str]) -> None:
    """Restore the model saved at `path` into the unfitted `LSBH` `model`."""
    path = Path(path)
    content = read_content(path)
    parameters = content.get("parameters")
    if isinstance(parameters, dict) and (
        unknown := sorted(parameters.keys() - get_saved_parameters(model).keys())
    ):
        raise ValueError(
            f"{path.name} has unknown parameters {unknown}, which this version of LSBH does not accept. "
            "Upgrade lsbh_gpu, or copy the original file again."
        )
    try:
        _restore_model(model, content)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        raise ValueError(f"{path.name} is damaged ({error!r}). Copy the original again.") from error
