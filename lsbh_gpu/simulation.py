"""The public import path of the simulated data."""

from lsbh_gpu.data.simulation import Simulation, simulate

__all__ = ["Simulation", "simulate"]
