"""Format version 1: migrating its keys, matching its hashes, and redacting it when it is saved again."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import count

import numpy as np

from lsbh_gpu.algorithms.disclosure import MIN_GROUP_SIZE, round_geometric
from lsbh_gpu.algorithms.training_summary.feature_statistics import (
    LIMIT_STEPS_PER_OCTAVE,
    MEAN_RESOLUTION,
    STD_STEPS_PER_OCTAVE,
)
from lsbh_gpu.backends import HostArray, to_host
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.estimators.model_file.container import Content
from lsbh_gpu.model.rule_text import choose_score_prefix

_UNCHANGED_KEYS = (
    "format",
    "versions",
    "parameters",
    "notes",
    "has_feature_names",
    "feature_names",
    "classes",
    "tree",
)
# A step of 4 standard deviations puts nearly all samples of a subgroup in one or two intervals.
_SMALL_GROUP_RESOLUTION = 4.0
# The prefixes of the notes by which version 1 reports that rows outnumber independent samples.
_REPLICATE_NOTES = ("Replicates were averaged", "Identical rows count once")


@dataclass(frozen=True, eq=False)
class Version1Hashes:
    """The salted BLAKE2b digests of a version 1 file. Those of ids are among them, but are never matched.

    Attributes
    ----------
    salt : bytes
    features : ndarray of shape (k,)
    digests : frozenset of str
    row_count : int
        The number of training rows.
    """

    salt: bytes
    features: HostArray
    digests: frozenset[str]
    row_count: int

    def find_overlap(self, X: FeatureMatrix) -> HostArray | None:
        """Find the training samples among the rows of the untransformed `X`; None if that is unknown."""
        # BLAKE2b runs only on the host, so the hashed columns are copied there.
        columns = to_host(X.gather_block(columns=self.features))
        values = np.nan_to_num(columns, nan=np.inf, posinf=np.inf).astype("<f4") + np.float32(0)
        orders = np.argsort(values, axis=1, kind="stable").astype(np.uint8)
        is_match = np.zeros(len(values), bool)
        for person, rows in (b"values", values), (b"order", orders):
            digests = (blake2b(row.tobytes(), digest_size=8, salt=self.salt, person=person) for row in rows)
            is_match |= np.array([digest.hexdigest() in self.digests for digest in digests], bool)
        # The file does not say whether it hashed values. With one digest per row, it may hold only ids.
        is_checked = len(self.digests) > self.row_count and not np.isnan(columns).all(axis=0).any()
        return is_match if is_checked or is_match.any() else None


def parse_hashes(content: Content) -> Version1Hashes:
    """Parse the hashes in the version 1 `content`."""
    hashes, row_count = content["fingerprints"], sum(content["tables"]["subgroups"]["size"]["values"])
    features = np.array(hashes["features"], np.int64)
    return Version1Hashes(bytes.fromhex(hashes["salt"]), features, frozenset(hashes["hashes"]), row_count)


def _migrate_node(node: Content | int, node_ids: Iterator[int]) -> Content | int:
    """Migrate a node with its descendants, numbering them in preorder."""
    if isinstance(node, int):
        return node
    space = node["space"]
    return {
        "id": next(node_ids),
        "name": node["name"],
        "rank": 0,
        "significant": True,
        "in_best_cut": True,
        "projection": {
            "features": space["features"],
            "center": space["centre"],
            "loadings": [{"indices": list(range(len(row))), "values": row} for row in space["loadings"]],
        },
        "boxes": [box | {"axes": list(range(len(box["lower"])))} for box in node["boxes"]],
        "children": [_migrate_node(child, node_ids) for child in node["children"]],
    }


def _iterate_preorder(nodes: list[Content | int]) -> Iterator[Content | int]:
    """Yield `nodes` and their descendants, including subgroup ids, in preorder."""
    for node in nodes:
        yield node
        if not isinstance(node, int):
            yield from _iterate_preorder(node["children"])


def _migrate_splits(splits: list[Content], roots: list[Content | int]) -> list[Content]:
    """Replace each split's node name by an id. Names can recur, but splits are stored in preorder."""
    boxes = [
        (node["name"], box_index, node["id"])
        for node in _iterate_preorder(roots)
        if not isinstance(node, int)
        for box_index in range(len(node["boxes"]))
    ]
    keys, start, migrated = [box[:2] for box in boxes], 0, []
    for split in splits:
        start = keys.index((split["node"], split["box"]), start) + 1
        migrated.append(
            {
                "name": split["name"],
                "node_id": boxes[start - 1][2],
                "box_index": split["box"],
                "direction": split["direction"],
                "threshold": split["cut"],
                "misclassification_rate": None,
            }
        )
    return migrated


def _migrate_tables(tables: Content, feature_names: list[str]) -> Content:
    """Rename the scores s1, s2, ... as the rules print them, if a feature has such a name."""
    prefix, scores = choose_score_prefix(feature_names), tables["features"]["score"]
    renamed = scores | {"values": [prefix + name.removeprefix("s") for name in scores["values"]]}
    return tables | {"features": tables["features"] | {"score": renamed}}


def _build_hierarchy_table(tests: Content, parameters: Content) -> Content:
    """Build the table of the hierarchy, which in version 1 is the nodes of the table of `tests`."""
    is_split = [verdict == "subgroups" for verdict in tests["verdict"]["values"]]
    # The nodes are in preorder. A bump is followed by its remainder only, and a leaf of CART by no child.
    child_count = 1 if parameters["response"] == "continuous" else 0 if parameters["method"] == "paper" else 2
    parents: list[int | None] = []
    pending_parents: list[int] = []
    for node_id, has_children in enumerate(is_split):
        parents.append(pending_parents.pop() if pending_parents else None)
        pending_parents += [node_id] * (child_count * has_children)
    # Splits were made in the order of their adjusted p-values, which never fall from parent to child.
    order = np.argsort(np.array(tests["adjusted_p_value"]["values"], float), kind="stable").tolist()
    ranks = dict(zip((node_id for node_id in order if is_split[node_id] and child_count == 2), count()))
    return {
        "node": {"type": "int64", "values": list(range(len(parents)))},
        "parent": {"type": "Int64", "values": parents},
        **{name: tests[name] for name in ("class", "size", "p_value", "adjusted_p_value")},
        "significant": {"type": "bool", "values": is_split},
        **{name: tests[name] for name in ("calibrated", "part")},
        "split_rank": {"type": "Int64", "values": list(map(ranks.get, range(len(parents))))},
        "in_best_cut": {"type": "bool", "values": is_split},
    }


def migrate_content(content: Content) -> Content:
    """Convert version 1 `content` to version 2. Only the hashes are dropped; see `parse_hashes`."""
    transform, statistics, node_ids = content["transform"], content["scale"], count()
    roots = [_migrate_node(root, node_ids) for root in content["roots"]]
    nodes = [node for node in _iterate_preorder(roots) if not isinstance(node, int)]
    hierarchy = _build_hierarchy_table(content["tables"]["tests"], content["parameters"])
    ranks = [rank for rank in hierarchy["split_rank"]["values"] if rank is not None]
    for node, rank in zip(nodes, ranks, strict=False):
        node["rank"] = rank
    return {
        **{key: content[key] for key in _UNCHANGED_KEYS},
        "version": 2,
        "transform": {
            "offset": transform["offset"],
            "reference_profile": transform["profile"],
            "size_factor_weights": None,
            "count_unit": None,
            "is_normalized": False,
            "input_log_base": None,
        },
        "roots": roots,
        "cut": [node["id"] for node in nodes],
        "tables": _migrate_tables(content["tables"], content["feature_names"]) | {"hierarchy": hierarchy},
        "splits": _migrate_splits(content["splits"], roots),
        "feature_statistics": {
            "features": statistics["features"],
            "min_group_mean": statistics["low"],
            "max_group_mean": statistics["high"],
            "within_group_std": statistics["within"],
            "feature_std": statistics["spread"],
            "max_distance": statistics["limit"],
            "mean": None,
            "centroids": None,
            "small_group_margin": 0.0,
            "is_reference": None,
            "subgroup_regions": [],
        },
        "sample_hashes": [],
    }


def _redact_statistics(statistics: Content, *, has_small_group: bool) -> None:
    """Round the feature statistics in place, and widen each range of means to the enclosing grid points."""
    for key in "within_group_std", "feature_std":
        statistics[key] = round_geometric(np.array(statistics[key], float), STD_STEPS_PER_OCTAVE)
    statistics["max_distance"] = float(
        round_geometric(float(statistics["max_distance"]), LIMIT_STEPS_PER_OCTAVE)
    )
    resolution = _SMALL_GROUP_RESOLUTION if has_small_group else MEAN_RESOLUTION
    steps = round_geometric(resolution * statistics["within_group_std"], 1)
    # Strict bounds, so that a value that lies on the grid, such as a count, is not kept.
    statistics["min_group_mean"] = (
        np.ceil(np.array(statistics["min_group_mean"], float) / steps) - 1
    ) * steps
    statistics["max_group_mean"] = (
        np.floor(np.array(statistics["max_group_mean"], float) / steps) + 1
    ) * steps


def _redact_means(table: Content, column_names: list[str], is_small: list[bool]) -> None:
    """Set the rows `is_small` to NaN, in place, in those of `column_names` that `table` has."""
    for name in table.keys() & column_names:
        table[name]["values"] = np.where(is_small, np.nan, np.array(table[name]["values"], float))


def redact_small_groups(content: Content) -> None:
    """Remove, in place, the summaries of small groups from version 2 `content` that came from version 1.

    Version 1 does not record which subgroup a stored minimum or maximum belongs to, so all are coarsened.
    """
    tables = content["tables"]
    sizes = np.array(tables["subgroups"]["size"]["values"])
    has_replicates = any(note.startswith(_REPLICATE_NOTES) for note in content["notes"])
    has_small_group = has_replicates or bool((sizes < MIN_GROUP_SIZE).any())
    _redact_statistics(content["feature_statistics"], has_small_group=has_small_group)
    _redact_means(tables["subgroups"], ["mean_response"], (sizes < MIN_GROUP_SIZE).tolist())

    small_splits = set()
    for node in _iterate_preorder(content["roots"]):
        if isinstance(node, int):
            continue
        for branch in node["children"][:1], node["children"][1:]:
            subgroups = {item for item in _iterate_preorder(branch) if isinstance(item, int)}
            if sizes[list(subgroups)].sum() < MIN_GROUP_SIZE:
                small_splits.add(node["name"])
    is_small = [name in small_splits for name in tables["features"]["split"]["values"]]
    _redact_means(tables["features"], ["mean_in_box", "mean_outside"], is_small)
