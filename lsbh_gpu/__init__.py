"""Local Sparse Bump Hunting: hidden subgroups in high-dimensional data, on CPU or CUDA."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `lsbh --help` does not wait for numba and scikit-learn.
_LAZY_IMPORTS = {
    "HigherCriticism": "estimators.higher_criticism",
    "LSBH": "estimators.lsbh",
    "PRIM": "estimators.prim",
    "ScreenedKMeans": "estimators.screened_kmeans",
    "SparsePCA": "estimators.sparse_pca",
    "compare_survival": "describe.survival",
    "critical_bandwidth": "estimators.modality",
    "find_markers": "describe.markers",
    "find_subgroups": "scverse",
    "load": "estimators.lsbh",
    "modality_test": "estimators.modality",
    "prim_grid": "estimators.prim",
    "restore_model": "estimators.scverse",
    "restore_fitted_model": "estimators.restoration",
    "validate_clusters": "estimators.cluster_validation",
}
__all__ = list(_LAZY_IMPORTS)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
