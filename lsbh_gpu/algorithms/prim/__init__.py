"""The Patient Rule Induction Method (Friedman and Fisher 1999), batched over parameters and resamples."""

from lsbh_gpu.algorithms.prim.engine import FirstBoxes, count_boxes, fit_covering, fit_first_boxes

__all__ = ["FirstBoxes", "count_boxes", "fit_covering", "fit_first_boxes"]
