"""The JSON container of every format version: its header, checksum and encoding of numbers."""

import base64
import hashlib
import json
import math
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from lsbh_gpu import __version__
from lsbh_gpu.algorithms.training_summary.row_hashing import HASH_BYTES
from lsbh_gpu.backends import HostArray

FORMAT, VERSION = "lsbh-model", 2
TABLES = ("verdicts", "subgroups", "tests", "modes", "features", "hierarchy")

Content: TypeAlias = dict[str, Any]
"""A JSON object."""

_EXPECTED_FILE = "Pass the model.json that 'lsbh run' or LSBH.save wrote."


def convert_to_json_types(value: Any) -> Any:
    """Convert `value` to JSON's types. Infinities and NaN become "inf", "-inf" and "nan"."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {key: convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | range | np.ndarray | pd.Series | pd.Index):
        return [convert_to_json_types(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"A model file cannot hold {value!r}. Use text, numbers or booleans as labels.")


def encode_hashes(hashes: HostArray) -> str:
    """Encode uint64 `hashes` as Base64 of their low `HASH_BYTES` bytes, big-endian."""
    return base64.b64encode(
        hashes.astype(">u8").view(np.uint8).reshape(-1, 8)[:, -HASH_BYTES:].tobytes()
    ).decode()


def decode_hashes(text: str) -> HostArray:
    """Decode the result of `encode_hashes`."""
    low_bytes = np.frombuffer(base64.b64decode(text, validate=True), np.uint8).reshape(-1, HASH_BYTES)
    return np.pad(low_bytes, [(0, 0), (8 - HASH_BYTES, 0)]).view(">u8")[:, 0].astype(np.uint64)


def compute_checksum(content: Content) -> str:
    """Compute the SHA-256 of `content` as JSON with sorted keys and no spaces."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def format_content(content: Content) -> str:
    """Format `content` and its checksum as JSON, with one line per top-level key."""
    content = convert_to_json_types(content)
    content["checksum"] = compute_checksum(content)
    lines = [f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in content.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_content(path: Path) -> Content:
    """Parse the file at `path`, and validate its format, version and checksum."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path.name} is not a model, or is truncated: it is not valid JSON. {_EXPECTED_FILE}"
        ) from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{path.name} is not a model: its 'format' must be {FORMAT!r}. {_EXPECTED_FILE}")
    if isinstance(file_version := content.get("version"), int) and file_version > VERSION:
        raise ValueError(
            f"{path.name} has format version {file_version}, from a newer lsbh_gpu. This one, {__version__}, "
            f"reads versions up to {VERSION}. Upgrade lsbh_gpu."
        )
    if content.pop("checksum", None) != compute_checksum(content):
        raise ValueError(
            f"{path.name} is damaged or was edited: its checksum is wrong. Copy the original again."
        )
    if file_version not in range(1, VERSION + 1):
        raise ValueError(f"{path.name} is damaged: 'version' must be 1 to {VERSION}; got {file_version!r}.")
    return content
