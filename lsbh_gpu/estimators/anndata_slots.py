"""Selection of the matrix of an AnnData, which `find_subgroups` and the h5ad reader share."""

from typing import Any, NamedTuple

import pandas as pd


class MatrixSlot(NamedTuple):
    """A matrix of an AnnData, and the data frame that describes its columns."""

    matrix: Any
    var: Any


def get_slot(container: Any, key: str, attribute: str) -> Any:
    """Return ``container[key]``, or raise KeyError. `attribute` names the container in the message."""
    if key not in container:
        # From anndata 0.13, `layers` lists X under the key None.
        keys = [name for name in container if name is not None]
        raise KeyError(f"adata.{attribute} has no {key!r}. It has {keys[:30]}.")
    return container[key]


def select_matrix(
    adata: Any,
    *,
    layer: str | None = None,
    use_rep: str | None = None,
    use_raw: bool = False,
    n_pcs: int | None = None,
) -> MatrixSlot:
    """Select `X`, a layer, `raw` or the first `n_pcs` columns of a representation. `X` can be None."""
    if use_rep is not None:
        matrix = get_slot(adata.obsm, use_rep, "obsm")
        matrix = matrix.to_numpy() if isinstance(matrix, pd.DataFrame) else matrix
        if n_pcs is not None:
            if n_pcs > matrix.shape[1]:
                raise ValueError(
                    f"n_pcs must be at most the {matrix.shape[1]} columns of adata.obsm[{use_rep!r}]; "
                    f"got {n_pcs}."
                )
            matrix = matrix[:, :n_pcs]
        names = [f"{use_rep}_{column + 1}" for column in range(matrix.shape[1])]
        return MatrixSlot(matrix, pd.DataFrame(index=names))
    if use_raw:
        if adata.raw is None:
            raise ValueError("use_raw=True needs adata.raw; got None.")
        return MatrixSlot(adata.raw.X, adata.raw.var)
    return MatrixSlot(adata.X if layer is None else get_slot(adata.layers, layer, "layers"), adata.var)
