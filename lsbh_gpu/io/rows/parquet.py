"""Row iteration for Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from lsbh_gpu.estimators.validation.text_values import format_cell
from lsbh_gpu.io.rows.reader import Row, require_package

# Bounds the Python objects that exist at once while a Parquet table is converted to rows.
MAX_CHUNK_CELLS = 200_000


def iterate_parquet_rows(path: Path) -> Iterator[Row]:
    """Yield the header and the rows of a Parquet file. A nondefault index becomes the first columns."""
    require_package("pyarrow", path)
    try:
        frame = pd.read_parquet(path)
    except ValueError as error:
        raise ValueError(f"{path.name} is truncated or is not a Parquet file ({error}).") from error
    has_ids = frame.index.name is not None or not isinstance(frame.index, pd.RangeIndex)
    index_names = [format_cell(name) for name in frame.index.names] if has_ids else []
    levels = [name if isinstance(name, tuple) else (name,) for name in frame.columns]
    yield 1, [*index_names, *("_".join(filter(None, map(format_cell, name))) for name in levels)]
    frame.columns = range(frame.shape[1])
    if has_ids:
        frame = frame.reset_index(allow_duplicates=True)
    text_columns = [index for index, dtype in enumerate(frame.dtypes) if dtype.kind not in "iuf"]
    chunk_size = max(1, MAX_CHUNK_CELLS // max(1, frame.shape[1]))
    for start in range(0, len(frame), chunk_size):
        chunk = frame.iloc[start : start + chunk_size].to_numpy(dtype=object, na_value=float("nan"))
        for line_number, cells in enumerate(chunk.tolist(), start=start + 2):
            for index in text_columns:
                cells[index] = format_cell(cells[index])
            yield line_number, cells
