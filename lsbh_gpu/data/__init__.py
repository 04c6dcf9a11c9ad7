"""The input matrix, its transform, and simulated data."""
