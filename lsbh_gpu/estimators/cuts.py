"""The argument `n_subgroups`: its validation, the cut that it selects, and the note on that cut."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, cast

import numpy as np

from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.estimators.methods import SearchMethod
from lsbh_gpu.estimators.validation.response_values import match_labels
from lsbh_gpu.model.hierarchy import Cut, CutSize, prune_rules, select_splits
from lsbh_gpu.model.rule_set import RuleSet
from lsbh_gpu.model.rules import SplitRule, list_split_rules


def validate_cut_support(method: SearchMethod, n_subgroups: Any) -> None:
    """Raise a ValueError if `n_subgroups` is set for a `method` that has only one cut."""
    if n_subgroups is not None and not method.has_antimode_splits:
        raise ValueError(
            f"{method.selector} builds no hierarchy to cut, so n_subgroups must be None; got "
            f"n_subgroups={n_subgroups!r}."
        )


def _validate_size(size: Any, name: str, class_count: int) -> CutSize:
    """Validate the value `size` of the argument `name`, which applies to `class_count` classes together."""
    if size is None or (isinstance(size, str) and size in ("significant", "best")):
        return cast(CutSize, size or "significant")
    if not isinstance(size, Integral) or isinstance(size, bool):
        raise ValueError(
            f'{name} must be an integer, "best", "significant" or None, and n_subgroups may be a dict of '
            f"those by class; got {size!r}."
        )
    if int(size) < class_count:
        reason = ", the number of classes, since a subgroup lies within one class" * (class_count > 1)
        raise ValueError(f"{name} must be at least {class_count}{reason}; got {size}.")
    return int(size)


def _validate_sizes(n_subgroups: Any, classes: Sequence[Any] | None) -> list[tuple[str, slice, CutSize]]:
    """Validate `n_subgroups`. Return each size with its name for messages and the regions that share it."""
    if not isinstance(n_subgroups, Mapping):
        size = _validate_size(n_subgroups, "n_subgroups", len(classes) if classes else 1)
        return [("n_subgroups", slice(None), size)]
    if not classes:
        raise ValueError(f"n_subgroups can be a dict only with class labels y; got {n_subgroups!r}.")
    labels = match_labels(np.fromiter(n_subgroups, object), classes)
    sizes = dict(zip(labels, n_subgroups.values(), strict=True))
    if len(sizes) < len(labels) or any(label not in classes for label in labels):
        raise ValueError(
            f"The keys of n_subgroups must be distinct classes among {list(classes)}; "
            f"got {list(n_subgroups)}."
        )
    names = [f"n_subgroups[{label!r}]" for label in classes]
    return [
        (name, slice(region, region + 1), _validate_size(sizes.get(label), name, 1))
        for region, (name, label) in enumerate(zip(names, classes, strict=True))
    ]


def compute_min_subgroups(n_subgroups: Any, classes: Sequence[Any] | None) -> int:
    """Validate `n_subgroups` before a search, and compute how many leaves it may need in a class."""
    return max(
        (size for *_, size in _validate_sizes(n_subgroups, classes) if isinstance(size, int)), default=0
    )


def select_cut(hierarchy: RuleSet, n_subgroups: Any) -> Cut:
    """Select the cut `n_subgroups` of a `hierarchy`, and warn if it has too few leaves.

    Parameters
    ----------
    hierarchy : RuleSet
    n_subgroups : int, "best", "significant", dict or None
        As in `LSBH`.

    Returns
    -------
    Cut
    """
    splits = []
    for name, regions, size in _validate_sizes(n_subgroups, hierarchy.classes):
        roots = hierarchy.roots[regions]
        selected = select_splits(roots, size)
        if isinstance(size, int) and (leaf_count := len(roots) + len(selected)) < size:
            scope = " in that class" * isinstance(n_subgroups, Mapping)
            warnings.warn(
                f"{name}={size} exceeds the number of leaves in the hierarchy, so the result has "
                f"{format_count(leaf_count, 'subgroup')}{scope}.",
                stacklevel=3,
            )
        splits += selected
    return prune_rules(hierarchy, splits)


def describe_nonsignificant_splits(rules: RuleSet, data_name: str = "these data") -> list[str]:
    """List a note if any split of `rules` is not significant in the data named `data_name`."""
    if not (names := [rule.name for rule in rules.nodes if not rule.is_significant]):
        return []
    return [
        f"n_subgroups selected {format_count(len(names), 'split that is', 'splits that are')} not "
        f"significant in {data_name}, and so no evidence of subgroups there: {format_name_list(names)}."
    ]


def describe_mixed_splits(root: SplitRule | int) -> str:
    """Count the groups and the splits under `root` if any split is not significant; otherwise return ""."""
    rules = list_split_rules([root])
    if not (count := sum(not rule.is_significant for rule in rules)):
        return ""
    splits = f"{count} of {format_count(len(rules), 'split')}"
    verb = "is" if count == 1 else "are"
    return f"{len(rules) + 1} groups as requested; {splits} {verb} not significant"
