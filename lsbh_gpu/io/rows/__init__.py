"""Stage 1: a file as a `RowReader`, and the header among its rows."""
