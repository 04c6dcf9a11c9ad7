"""CART regions: trees that are grown on the backend and pruned by cross-validation."""

from lsbh_gpu.algorithms.cart.trees import fit_class_tree, fit_deviance_tree, fit_regression_tree

__all__ = ["fit_class_tree", "fit_deviance_tree", "fit_regression_tree"]
