import numpy as np
from hypothesis import strategies as st
from scipy import sparse

SEEDS = st.integers(0, 2**32)
STORAGE_CONVERTERS = st.sampled_from([np.asarray, sparse.csr_array])


def make_incomplete_matrix(seed, n=30, p=7):
    """Make log-normal values, of which 40% are replaced by zero and 20% by NaN."""
    rng = np.random.default_rng(seed)
    return rng.choice([0.0, 1.0, np.nan], (n, p), p=[0.4, 0.4, 0.2]) * rng.lognormal(size=(n, p))
