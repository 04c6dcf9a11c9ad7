"""Inference of the decimal mark of a table."""

import re
from collections import Counter
from collections.abc import Iterable

_AMBIGUOUS_PATTERN = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# A decimal mark, or else several thousands separators, which imply the opposite decimal mark.
_DECIMAL_PATTERNS = {
    mark: re.compile(
        rf"(\d*|\d{{1,3}}([{other}\s'’]\d{{2,3}})+)[{mark}]\d+([eE][-+]?\d+)?"
        rf"|[1-9]\d{{0,2}}([{other}]\d{{2,3}})+[{other}]\d{{3}}"
    )
    for mark, other in (".,", ",.")
}


class DecimalDetector:
    """An accumulator of evidence on the decimal mark, until a cell such as `0,5` or `1,234.5` determines it.

    `1.034` and `1,034` are valid under both marks. Until `is_determined`, `decimal` is provisional.
    """

    def __init__(self, decimal: str | None = None, *, separator: str | None = None) -> None:
        """Start from the user's `decimal`, if any. `separator` is the delimiter of the file."""
        self.decimal = decimal or "."
        self.is_determined = decimal is not None
        self.ambiguous_cell: str | None = None
        self._has_semicolons = separator == ";"
        # Locales that group digits by points do not delimit by commas, so that needs stronger evidence.
        self._min_integer_digits = 3 if separator == "," else 1
        self._ambiguous_columns: set[int] = set()
        self._integer_columns: set[int] = set()
        self._ambiguous_marks: set[str] = set()
        self._is_contradicted = False

    def add_cells(self, cells: Iterable[tuple[int, str]]) -> None:
        """Add (column index, text) pairs, before they are parsed with `decimal`."""
        if self.is_determined:
            return
        has_parsed_ambiguous, previous_decimal = self.ambiguous_cell is not None, self.decimal
        mark_counts: Counter[str] = Counter()
        for column, cell in cells:
            digits = cell.strip(" \xa0+-−<>≤≥=%")
            if digits.isdigit():
                # Zero is often written without decimals, whatever the format of the other cells.
                if self._min_integer_digits <= len(digits) <= 3 and digits != "0":
                    self._integer_columns.add(column)
            elif _AMBIGUOUS_PATTERN.fullmatch(digits):
                self.ambiguous_cell = self.ambiguous_cell or cell
                self._ambiguous_columns.add(column)
                self._ambiguous_marks.add(digits[-4])
            elif digits and not digits[0].isalpha():
                mark_counts.update(mark for mark in ".," if _DECIMAL_PATTERNS[mark].fullmatch(digits))
        if mark_counts:
            self.decimal, self.is_determined = max(".,", key=mark_counts.__getitem__), True
        elif self._has_semicolons and self._ambiguous_marks == {","}:
            self.decimal = ","
        self._is_contradicted |= has_parsed_ambiguous and self.decimal != previous_decimal

    def reject_ambiguity(self, source_name: str) -> None:
        """Raise ValueError if the cells do not determine the value of `ambiguous_cell`."""
        if self.ambiguous_cell is None or (self.is_determined and not self._is_contradicted):
            return
        # Three decimals in every cell of a column is the output of `%.3f`, whose mark follows the
        # delimiter. A column that also holds `987` may be integers with thousands separators.
        is_fixed_point = self._ambiguous_columns.isdisjoint(self._integer_columns)
        has_expected_mark = self._ambiguous_marks == {"," if self._has_semicolons else "."}
        if self._is_contradicted or not (is_fixed_point and has_expected_mark):
            raise ValueError(format_ambiguity_error(source_name, self.ambiguous_cell))


def format_ambiguity_error(source_name: str, cell: str) -> str:
    """Format the error message for a number that is valid under both decimal marks."""
    return (
        f"{source_name}: {cell!r} may have a decimal mark or a thousands separator. Specify the decimal mark "
        "with --decimal point or --decimal comma (in Python, decimal='.' or decimal=',')."
    )
