"""Decoding of a text file, gzipped or not, as a stream of lines."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

# What Excel, R and GEO write, in order of preference: UTF-8 text is usually valid cp1252 too.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Large enough to amortize the calls per block, and small enough to add nothing to peak memory.
BLOCK_BYTES = 1 << 20


class _NulByteError(UnicodeError):
    """A NUL byte in a file that is not UTF-16."""


def iterate_text_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8, UTF-16 or cp1252 file, with normalized line endings."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            # ASCII carries no evidence on the encoding, and the first other byte can lie anywhere.
            while (block := file.read(BLOCK_BYTES) + file.readline()) and block.isascii():
                if b"\0" in block:
                    break
                yield from io.StringIO(block.decode("ascii"), newline=None)
            if block:
                file.seek(-len(block), io.SEEK_CUR)
                with io.TextIOWrapper(file, encoding=_detect_encoding(block)) as decoded:
                    yield from decoded
    except _NulByteError as error:
        raise ValueError(
            f"{path.name} contains NUL bytes, so it is corrupt, or is not text in UTF-8, Windows-1252 or "
            "UTF-16 with a byte-order mark. Copy or export it again."
        ) from error
    except UnicodeError as error:
        raise ValueError(
            f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8' or as xlsx."
        ) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path.name} is truncated or corrupt ({error}). Copy it again.") from error


def _detect_encoding(block: bytes) -> str:
    """Return the preferred encoding in which `block`, a run of whole lines, is valid text."""
    # A UTF-16 block can end within its last line feed. Tables are not prose, so no threshold applies.
    sample = block[: len(block) // 2 * 2] if b"\0" in block else block
    matches = from_bytes(sample, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    encodings = [match.encoding for match in matches if "\0" not in str(match)]
    if not encodings:
        raise _NulByteError if b"\0" in block else UnicodeError("No supported encoding matches.")
    return min(encodings, key=ENCODINGS.index).replace("utf_8", "utf_8_sig")
