"""The options that the stages of `read_dataset` share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from lsbh_gpu.estimators.validation.identifiers import match_names
from lsbh_gpu.io.metadata.sample_metadata import SampleMetadata
from lsbh_gpu.io.names import find_names
from lsbh_gpu.io.parsing.parser import CellOptions


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_dataset` that control how a table is interpreted.

    Attributes
    ----------
    label_column, annotation_columns, samples_in, feature_names
        As in `read_dataset`.
    keep_columns, infer_missing_codes, non_detects, covariate_columns, id_column, symbol_column
        As in `read_dataset`.
    metadata : SampleMetadata or None
        The parsed `labels` file.
    cell_options : CellOptions
        The decimal mark and the missing-value codes.
    """

    label_column: str | None
    annotation_columns: Sequence[str]
    samples_in: str | None
    feature_names: Sequence[str] | None
    metadata: SampleMetadata | None
    keep_columns: Sequence[str] = ()
    infer_missing_codes: bool = True
    non_detects: str | float | None = None
    cell_options: CellOptions = field(default_factory=CellOptions)
    covariate_columns: Sequence[str] = ()
    id_column: str | None = None
    symbol_column: str | None = None

    def find_listed_samples(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the `names` that the sample sheet lists."""
        return (
            []
            if self.metadata is None or self.metadata.by_position
            else list(self.metadata.match_ids(names)[1])
        )

    def find_protected(self, names: Sequence[str]) -> NDArray[np.bool_]:
        """Flag the `names` that no heuristic may exclude: `keep_columns` and a model's features."""
        flags = np.zeros(len(names), dtype=bool)
        flags[find_names(self.keep_columns, names)] = True
        if self.feature_names is not None:
            flags[list(match_names(names, self.feature_names))] = True
        return flags

    @property
    def requested_columns(self) -> list[str]:
        """The names of all columns that the user declared not to be measurements."""
        names = (
            self.label_column,
            *self.annotation_columns,
            *self.covariate_columns,
            self.id_column,
            self.symbol_column,
        )
        return [name for name in names if name is not None]


def fix_orientation(options: ReadOptions, samples_in: str, file_name: str) -> ReadOptions:
    """Return `options` with the orientation that the format fixes, or raise if the user specified another."""
    if options.samples_in not in (None, samples_in):
        raise ValueError(
            f"The format of {file_name} has samples in {samples_in}; got --samples-in {options.samples_in}. "
            "Omit --samples-in."
        )
    return replace(options, samples_in=samples_in)
