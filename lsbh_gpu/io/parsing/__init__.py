"""Stage 2: a `RowReader` as a `ParsedTable` of numbers and text."""
