"""Delimiter inference and row iteration for CSV, TSV and other delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from lsbh_gpu.io.rows.reader import Record


def infer_separator(lines: list[str]) -> str:
    """Return the delimiter that splits most `lines` into equally many cells, or else a space or a tab."""
    if lines and lines[0].startswith("!Series_"):
        return "\t"
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines if line.strip() and line[0] != "#"]

    def score_separator(separator: str) -> int:
        """Score the consistency of the number of occurrences of `separator` in a line."""
        counts = [line.count(separator) for line in unquoted]
        count_frequencies = Counter(count for count in counts if count)
        # The header counts too, even when it is a cell short: it has separators but no decimal commas.
        return (
            max(count_frequencies.values()) + count_frequencies.total()
            if 2 * count_frequencies.total() > len(counts)
            else 0
        )

    best_separator = max("\t;,|", key=score_separator)
    if score_separator(best_separator):
        return best_separator
    return " " if score_separator(" ") else "\t"


def iterate_text_records(path: Path, lines: Iterator[str], separator: str) -> Iterator[Record]:
    """Yield unsplit lines. Only those with padded cells or a quoted line break are split here."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    line_number = 0
    for line in lines:
        line_number += 1
        if not line.strip(separator + '" \t\n\xa0'):
            continue
        if not (" " in line and separator + " " in line) and not ('"' in line and line.count('"') % 2):
            yield line_number, line
            continue
        csv_reader = csv.reader(chain([line], lines), delimiter=separator, skipinitialspace=True)
        try:
            yield line_number, next(csv_reader)
        except csv.Error as error:
            raise ValueError(f"{path.name}, line {line_number}: a quotation mark is not closed.") from error
        line_number += csv_reader.line_num - 1
