"""The three methods, each of which maps a `SearchInput` to a `SearchResult`."""
