"""Selection of the label column, and normalization of the labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from unicodedata import normalize

import numpy as np

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.io.dataset import Dataset, drop_samples
from lsbh_gpu.io.metadata.sample_metadata import SampleMetadata
from lsbh_gpu.io.names import LABEL_COLUMN_PATTERN, find_name, find_names, normalize_name

# Each pair maps the spellings of one two-valued variable. They apply only if a column has no other label.
_BINARY_SPELLINGS = (
    ({"true", "t", "yes", "y", "1"}, {"false", "f", "no", "n", "0"}),
    ({"male", "m"}, {"female", "f"}),
)


def infer_label_column(
    metadata: SampleMetadata, columns: list[str], covariate_columns: Sequence[str], notes: list[str]
) -> str | None:
    """Return the only one of `columns`, or the only one with a name such as `class`, unless a covariate."""
    covariates = {columns[index] for index in find_names(covariate_columns, columns)}
    if len(covariates) == len(columns):
        return None
    candidates = (
        columns
        if len(columns) == 1
        else [name for name in columns if LABEL_COLUMN_PATTERN.fullmatch(normalize_name(name))]
    )
    # Declaring covariates must not promote the remaining column to labels.
    if len(candidates) == 1 and candidates[0] not in covariates:
        notes.append(f"Read the labels from {candidates[0]!r} in {metadata.name}.")
        return candidates[0]
    notes.append(
        f"No labels are used. Choose among {format_name_list(columns)} in {metadata.name} with "
        "--label-column."
    )
    return None


def extract_labels(data: Dataset, label_column: str, notes: list[str], *, keep_all: bool) -> Dataset:
    """Move `label_column` from the annotations to the labels. Unless `keep_all`, drop unlabeled samples."""
    columns = list(data.annotations.columns)
    if (index := find_name(label_column, columns)) is None:
        remedy = (
            f"Choose among {format_name_list(columns, limit=30)}"
            if columns
            else "Specify a sample sheet with --labels"
        )
        raise ValueError(f"--label-column: there is no column {label_column!r}. {remedy}.")
    column = data.annotations[columns[index]]
    if column.isna().all():
        raise ValueError(f"The column {columns[index]!r} is empty. Omit --label-column to use no labels.")
    canonical_labels = _map_canonical_labels(Counter(column.dropna()), columns[index], notes)
    labels = np.array([canonical_labels.get(label) for label in column], dtype=object)
    data = replace(
        data,
        labels=labels,
        label_column=columns[index],
        annotations=data.annotations.drop(columns=columns[index]),
    )
    is_unlabeled = column.isna().to_numpy() & (not keep_all)
    return drop_samples(data, is_unlabeled, f"without a label in {columns[index]!r}", notes)


def _normalize_label(label: str, labels: Collection[str]) -> str:
    """Remove letter case, spaces, hyphens inside words, a final period and trailing decimal zeros."""
    key = "".join(normalize("NFKC", label).split()).casefold().removesuffix(".")
    # After 1.9, the label 1.10 is a tenth subcluster and not the number 1.1.
    if re.fullmatch(r"\d+\.[1-9]0", key) and f"{key[:-2]}9" in labels:
        return key
    # With three digits, the comma may separate thousands.
    if re.fullmatch(r"[-+]?\d+(\.\d+|,\d\d?)", key):
        return key.replace(",", ".").rstrip("0").removesuffix(".")
    return re.sub(r"(?<=[a-z])[-_](?=[a-z]{2})", "", key)


def _map_canonical_labels(counts: Counter[str], column: str, notes: list[str]) -> dict[str, str]:
    """Map each label to its canonical form, which is the most frequent spelling of the same value."""
    keys = {label: _normalize_label(label, counts) for label, _ in counts.most_common()}
    for positive, negative in _BINARY_SPELLINGS:
        # Abbreviations alone, such as T and N for tumor and normal, are not spellings of each other.
        if set(keys.values()) <= positive | negative and max(map(len, keys.values())) > 1:
            keys = {
                label: max(positive if key in positive else negative, key=len) for label, key in keys.items()
            }
            break
    groups = defaultdict(list)
    for label, key in keys.items():
        groups[key].append(label)
    for key, spellings in groups.items():
        if len(spellings) > 1 and len(set(key)) == 1 and key.isalpha():
            raise ValueError(
                f"The labels {format_name_list(spellings)} in {column!r} differ only in letter case or "
                "spaces, as genotypes do. Spell them alike if they are one class, or give them distinct "
                "names."
            )
        if len(spellings) > 1:
            notes.append(f"Read the labels {format_name_list(spellings[1:])} as {spellings[0]!r}.")
    return {label: spellings[0] for spellings in groups.values() for label in spellings}
