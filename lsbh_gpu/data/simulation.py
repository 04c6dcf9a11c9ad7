"""The simulation of Dazard and Rao (2010), section 2.1."""

from typing import Any, NamedTuple

import numpy as np

from lsbh_gpu.backends import HostArray

_MEANS = np.array([[2.981, 4.565, 2.006], [4.408, 3.095, 1.490], [5.233, 2.007, 0.996]])
_COVARIANCES = np.array(
    [
        [[0.945, 0.018, 0.016], [0.018, 0.657, 0.024], [0.016, 0.024, 0.105]],
        [[0.304, 0.185, 0.008], [0.185, 0.279, 0.005], [0.008, 0.005, 0.112]],
        [[0.410, 0.311, 0.016], [0.311, 0.413, 0.020], [0.016, 0.020, 0.096]],
    ]
)


class Simulation(NamedTuple):
    """Features (n, p), the class labels that an analysis sees (n,), and the true groups 0, 1 and 2 (n,)."""

    X: HostArray
    y: HostArray
    groups: HostArray


def simulate(n_samples: int = 2400, n_features: int = 100, *, rng: Any = None) -> Simulation:
    """Three equally large Gaussian groups. Class "G1" is the first; class "G2" hides the other two.

    The groups differ in the first three features. The rest are noise of mean 1 and variance 0.01, with
    covariances of 0.001 among them.
    """
    rng = np.random.default_rng(rng)
    groups = rng.permutation(n_samples) % 3
    shared = np.sqrt(0.001) * rng.standard_normal((n_samples, 1))
    X = 1 + shared + np.sqrt(0.009) * rng.standard_normal((n_samples, n_features))
    roots = np.linalg.cholesky(_COVARIANCES)[groups]
    X[:, :3] = _MEANS[groups] + np.einsum("ijk,ik->ij", roots, rng.standard_normal((n_samples, 3)))
    return Simulation(X, np.where(groups == 0, "G1", "G2"), groups)
