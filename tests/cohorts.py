"""Small cohorts with a known split."""

import numpy as np
import pandas as pd


def make_cohort(seed, n=120, p=40, distance=3.0):
    """Make a frame, its labels and true groups, which differ by `distance` in 10 features of class "b"."""
    rng = np.random.default_rng(seed)
    y, groups = np.where(np.arange(n) % 3 == 0, "a", "b"), np.arange(n) % 2
    X = 8 + rng.standard_normal((n, p))
    X[:, :10] += (distance * (groups - 0.5) * (y == "b"))[:, None]
    X[:, -1] += 10 * (y == "a")
    ids = pd.Index([f"patient-{seed}-{row}" for row in range(n)], name="sample")
    return pd.DataFrame(X, ids, [f"gene{column}" for column in range(p)]), y, groups


def make_planted_groups(seed, n=100, p=1000, n_planted=10, separation=6):
    """Make normal noise whose first features are shifted in every other sample, and each sample's group."""
    X, groups = np.random.default_rng(seed).normal(size=(n, p)), np.arange(n) % 2
    X[:, :n_planted] += separation * groups[:, None]
    return X, groups
