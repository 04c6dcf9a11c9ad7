"""Stage 3: a `ParsedTable` as a `Dataset`, by inferring its orientation and the role of each column."""
