"""Plotting functions. Each draws on `ax`, or on a new figure, and returns the axes. The reports call them."""

from lsbh_gpu.plotting.embedding import plot_embedding
from lsbh_gpu.plotting.features import plot_loadings, plot_node_heatmap, plot_sparsity
from lsbh_gpu.plotting.heatmap import plot_consensus, plot_heatmap
from lsbh_gpu.plotting.hierarchy import plot_hierarchy
from lsbh_gpu.plotting.node_data import NodePlotData, build_node_plot_data
from lsbh_gpu.plotting.projection import plot_projection
from lsbh_gpu.plotting.replication import plot_replication
from lsbh_gpu.plotting.resampling import plot_null_distribution, plot_tuning_grid
from lsbh_gpu.plotting.screening import plot_feature_densities, plot_higher_criticism
from lsbh_gpu.plotting.style import StyledFigure
from lsbh_gpu.plotting.survival import plot_survival
from lsbh_gpu.plotting.trees import plot_class_tree

__all__ = [
    "NodePlotData",
    "StyledFigure",
    "build_node_plot_data",
    "plot_class_tree",
    "plot_consensus",
    "plot_embedding",
    "plot_feature_densities",
    "plot_heatmap",
    "plot_hierarchy",
    "plot_higher_criticism",
    "plot_loadings",
    "plot_node_heatmap",
    "plot_null_distribution",
    "plot_projection",
    "plot_replication",
    "plot_sparsity",
    "plot_survival",
    "plot_tuning_grid",
]
