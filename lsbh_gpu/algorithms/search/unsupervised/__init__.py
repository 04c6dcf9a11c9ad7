"""The default method: a hierarchy of splits at antimodes and gaps in local sparse projections."""

from lsbh_gpu.algorithms.search.config import UnsupervisedConfig
from lsbh_gpu.algorithms.search.unsupervised.clusters import merge_clusters
from lsbh_gpu.algorithms.search.unsupervised.search import search_subgroups
from lsbh_gpu.algorithms.search.unsupervised.stability import compute_stability

__all__ = ["UnsupervisedConfig", "compute_stability", "merge_clusters", "search_subgroups"]
