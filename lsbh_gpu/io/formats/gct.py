"""The GCT format."""

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.text_values import format_cell
from lsbh_gpu.io.dataset import Dataset
from lsbh_gpu.io.layout.assembly import build_dataset
from lsbh_gpu.io.parsing.parser import parse_table
from lsbh_gpu.io.read_options import ReadOptions
from lsbh_gpu.io.rows.reader import RowReader


def read_gct(reader: RowReader, options: ReadOptions, notes: list[str]) -> Dataset:
    """Read a GCT file of version 1.2 or 1.3, and verify its declared dimensions."""
    next(reader.rows)
    line_number, cells = next(reader.rows, (2, []))
    sizes = " ".join(map(format_cell, cells)).split()
    if len(sizes) not in (2, 4) or not all(size.isdecimal() for size in sizes):
        raise ValueError(
            f"{reader.name}, line {line_number}: a GCT file must have 2 or 4 integer dimensions here; got "
            f"{format_name_list(sizes)}."
        )
    # Version 1.2 has one column of descriptions and no rows of annotations.
    n_features, n_samples, n_feature_details, n_annotations = [*map(int, sizes), 1, 0][:4]
    table = parse_table(
        reader, options.requested_columns, options.cell_options, notes, annotation_row_count=n_annotations
    )
    actual_shape = len(table.line_numbers) - n_annotations, len(table.header) - 1 - n_feature_details
    if actual_shape != (n_features, n_samples):
        raise ValueError(
            f"{reader.name}, line {line_number} declares {n_features} features and {n_samples} samples, but "
            f"there are {actual_shape[0]} and {actual_shape[1]}. The file is truncated, or was edited and "
            "that line was not."
        )
    return build_dataset(table, options, notes, id_column_count=1 + n_feature_details)
