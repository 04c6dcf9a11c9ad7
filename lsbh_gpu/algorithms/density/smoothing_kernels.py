"""The Gaussian and biweight smoothing kernels."""

import math
from dataclasses import dataclass

from lsbh_gpu.backends.random_numbers import draw_normal, draw_uniform


@dataclass(frozen=True)
class SmoothingKernel:
    """The constants of a smoothing kernel at bandwidth one.

    Attributes
    ----------
    is_gaussian : bool
        The flag by which device functions select the Gaussian or the biweight.
    variance : float
        Second moment of the kernel.
    normal_reference_factor : float
        The asymptotically optimal bandwidth for normal data, in units of σ n^(-1/5).
    cells_per_bandwidth : int
        Grid resolution for counting modes. The support of the kernel must fit in the derivative filter of
        `modes`, which extends 48 cells in each direction.
    bandwidth_ratio : float
        Ratio of successive bandwidths in a descending search. The biweight's mode count is not monotone in
        the bandwidth, so its ratio is close to one.
    """

    is_gaussian: bool
    variance: float
    normal_reference_factor: float
    cells_per_bandwidth: int
    bandwidth_ratio: float

    def compute_reference_bandwidth(self, n_samples: int) -> float:
        """Compute the normal reference bandwidth for `n_samples` values of unit standard deviation."""
        return self.normal_reference_factor * n_samples**-0.2


_SMOOTHING_KERNELS = {
    "gaussian": SmoothingKernel(
        is_gaussian=True,
        variance=1.0,
        normal_reference_factor=1.06,
        cells_per_bandwidth=8,
        bandwidth_ratio=0.8,
    ),
    "biweight": SmoothingKernel(
        is_gaussian=False,
        variance=1 / 7,
        normal_reference_factor=2.78,
        cells_per_bandwidth=48,
        bandwidth_ratio=0.98,
    ),
}


def get_smoothing_kernel(name: str) -> SmoothingKernel:
    """Look up a smoothing kernel by name.

    Parameters
    ----------
    name : {"gaussian", "biweight"}
        Name of the kernel. Any other value raises ValueError.

    Returns
    -------
    SmoothingKernel
        The kernel's constants.
    """
    if name not in _SMOOTHING_KERNELS:
        raise ValueError(f"kernel must be 'gaussian' or 'biweight'; got {name!r}.")
    return _SMOOTHING_KERNELS[name]


def evaluate_kernel(is_gaussian: bool, distance: float) -> float:
    """Evaluate a smoothing kernel, scaled to a maximum of one.

    Parameters
    ----------
    is_gaussian : bool
        True for the Gaussian, False for the biweight.
    distance : float
        Distance from the center, in bandwidths.

    Returns
    -------
    float
        A value from 0 to 1.
    """
    if is_gaussian:
        return math.exp(-0.5 * distance * distance)
    return max(1.0 - distance * distance, 0.0) ** 2


def sample_kernel(is_gaussian: bool, seed: int, stream: int, counter: int) -> float:
    """Draw one variate from a kernel. The biweight is a symmetric beta, drawn by Ulrich's polar method."""
    if is_gaussian:
        return draw_normal(seed, stream, counter)
    radius = math.sqrt(1.0 - draw_uniform(seed, stream, 2 * counter) ** 0.4)
    return radius * math.cos(2.0 * math.pi * draw_uniform(seed, stream, 2 * counter + 1))
