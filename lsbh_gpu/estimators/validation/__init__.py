"""Validation and alignment of what a caller passes to an estimator."""
