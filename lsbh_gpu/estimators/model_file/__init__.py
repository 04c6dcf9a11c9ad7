"""model.json: a fitted `LSBH` as strict JSON. Reading one runs no code. See docs/output-files.md."""

from lsbh_gpu.estimators.model_file.container import FORMAT, TABLES, VERSION
from lsbh_gpu.estimators.model_file.read import read_model
from lsbh_gpu.estimators.model_file.write import (
    format_model,
    get_saved_parameters,
    get_software_versions,
    write_model,
)

__all__ = [
    "FORMAT",
    "TABLES",
    "VERSION",
    "format_model",
    "get_saved_parameters",
    "get_software_versions",
    "read_model",
    "write_model",
]
