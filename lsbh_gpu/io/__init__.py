"""Readers and writers.

`read_dataset` runs four stages, each a subpackage:

1. `rows` converts a file to a `RowReader`. A new file type adds a row iterator to `rows.dispatch`.
2. `parsing` converts the rows to a `ParsedTable`.
3. `layout` infers the orientation and the column roles, and builds a `Dataset`.
4. `metadata` joins the sample sheet and extracts the labels.

`formats` holds the formats that fix their own layout. A new one adds a reader to `formats.dispatch`.
"""

from lsbh_gpu.io.dataset import Dataset
from lsbh_gpu.io.output import OutputDirectory, write_csv
from lsbh_gpu.io.read import read_dataset

__all__ = ["Dataset", "OutputDirectory", "read_dataset", "write_csv"]
