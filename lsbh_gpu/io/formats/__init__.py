"""The formats that fix their own layout: GCT, GEO and h5ad."""
