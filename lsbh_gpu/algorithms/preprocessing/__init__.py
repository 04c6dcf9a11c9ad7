"""Choosing the transform, and merging replicates and duplicate rows."""
