"""The standard normal distribution, as functions that kernels can call."""

import math

# The normal quantile for 1e-9, which stands for infinity.
MAX_NORMAL_SCORE = 6.0
_MIN_PROBABILITY = 1e-300


def compute_normal_density(z: float) -> float:
    """Compute the standard normal density."""
    return math.exp(-0.5 * z * z) / math.sqrt(2.0 * math.pi)


def compute_normal_cdf(z: float) -> float:
    """Compute the standard normal distribution function."""
    return 0.5 * math.erfc(-z / math.sqrt(2.0))


def compute_normal_quantile(probability: float) -> float:
    """Compute the standard normal quantile, to about 1e-6.

    The starting value is formula 26.2.23 of Abramowitz and Stegun (1964). One Newton step refines it.
    """
    tail = max(min(probability, 1.0 - probability), _MIN_PROBABILITY)
    t = math.sqrt(-2.0 * math.log(tail))
    numerator = 2.515517 + t * (0.802853 + t * 0.010328)
    z = numerator / (1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t
    z -= (compute_normal_cdf(z) - tail) / compute_normal_density(z)
    return z if probability < 0.5 else -z
