"""PCA of single-cell data, which writes the fields that `scanpy.pp.pca` does. It needs the extra `anndata`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from scipy.sparse import csr_array

from karhunen import _core
from karhunen._base._messages import brief
from karhunen._data import _input, _stores
from karhunen._data._containers import is_instance
from karhunen._data._sparse import read_sparse
from karhunen._pca._blocks import Blocks, Loop, Part, read_block
from karhunen._pca._chunks import fit_blocks
from karhunen._pca._fit import fit

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from numpy.typing import DTypeLike

    from karhunen._base._types import Array, Data, Keep, Scale
    from karhunen._pca._result import PCAResult

__all__ = ["pca"]

#: scanpy's default number of components.
_COMPONENTS = 50
#: Sparse cells are read this many at a time. With some thousands of genes in each, that is about 100 MB.
_SPARSE_BLOCK_ROWS = 4096


def pca(
    adata: AnnData,
    n_components: Keep = None,
    *,
    layer: str | None = None,
    mask_var: Any = ...,
    center: bool = True,
    scale: Scale = False,
    key_added: str | None = None,
    dtype: DTypeLike = "float32",
    seed: int = 0,
    progress: bool = False,
) -> PCAResult:
    """Find the principal components of the cells, and write them to `adata`.

    The scores go to `obsm["X_pca"]`, the components to `varm["PCs"]`, and their `variance` and `variance_ratio` to
    `uns["pca"]`. Sparse counts stay sparse, and a backed or Dask matrix is read a block at a time.

    Parameters
    ----------
    adata : AnnData
        Cells by genes. Its matrices are not changed.
    n_components : int, float or str, optional
        A count, a share of the variance or a rule, as for `karhunen.fit`. By default 50, or one less than the number
        of cells or of genes if that is fewer.
    layer : str, optional
        The layer to fit in place of `adata.X`.
    mask_var : str, array of bool or None, optional
        The genes to fit: a column of `adata.var`, or a flag for each gene. By default the column "highly_variable", if
        there is one. None means all genes. The others have entries of 0 in the components.
    center : bool, default True
        Whether to subtract each gene's mean.
    scale : bool or array-like, default False
        True divides each gene by its standard deviation, as `scanpy.pp.scale` would, but without a dense copy.
    key_added : str, optional
        The key for all three fields, in place of "X_pca", "PCs" and "pca".
    dtype : dtype, default "float32"
        The type of the stored scores.
    seed : int, default 0
        For the random start of an iteration.
    progress : bool, default False
        Whether to show a tqdm bar for each pass over a backed matrix.

    Returns
    -------
    PCAResult
        The model of the fitted genes, with their names if those are distinct. It scores other cells.

    Raises
    ------
    TypeError
        If `adata` is not an AnnData, or `mask_var` does not hold flags.
    ValueError
        If the layer or the column does not exist, a value is not finite, or there are too few cells or genes.

    Examples
    --------
    >>> adata = AnnData(np.array([[0.0, 0], [3, 4], [6, 8]]))
    >>> pca(adata).eigenvalues.round(9).tolist(), adata.obsm["X_pca"].round(4).tolist()[::2]
    ([25.0], [[-5.0], [5.0]])
    """
    if not isinstance(adata, AnnData):
        raise TypeError(f"adata must be an AnnData, but is a {type(adata).__name__}. For a matrix, use karhunen.fit.")
    if adata.isbacked and adata.is_view:
        raise ValueError("adata is a view of a backed file, which cannot take the results. Pass adata.to_memory().")
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"dtype must be a type of floats, but is {brief(dtype)}.")
    if mask_var is ...:
        mask_var = "highly_variable" if "highly_variable" in adata.var else None
    matrix, mask = _matrix(adata, layer), _mask(adata, mask_var)
    genes = adata.var_names if mask is None else adata.var_names[mask]
    if n_components is None:
        n_components = max(min(_COMPONENTS, adata.n_obs - 1, len(genes) - 1), 1)
    options: dict[str, Any] = {"center": center, "scale": scale, "seed": seed, "progress": progress}
    options["feature_names"] = genes.tolist() if genes.is_unique else None
    model, blocks = _fit(matrix, mask, n_components, options)
    scores, variances, shares = _score(model, blocks, center)

    components = np.zeros((adata.n_vars, model.n_components))
    components[slice(None) if mask is None else mask] = model.components.T
    is_variable = isinstance(mask_var, str) and mask_var == "highly_variable"
    params: dict[str, Any] = {"zero_center": center, "use_highly_variable": is_variable}
    params |= {"mask_var": mask_var if isinstance(mask_var, str) else mask, **({"layer": layer} if layer else {})}
    adata.obsm[key_added or "X_pca"] = scores.astype(dtype, copy=False)
    adata.varm[key_added or "PCs"] = components
    adata.uns[key_added or "pca"] = {"params": params, "variance": variances, "variance_ratio": shares}
    return model


def _matrix(adata: AnnData, layer: str | None) -> Data:
    if layer is not None and layer not in adata.layers:
        raise ValueError(f"layer is {brief(layer)}, but adata has only the layers {brief(list(adata.layers))}.")
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError("adata.X is None. Name the matrix to fit with layer=.")
    # Any block of rows would read all of a file that is stored by columns.
    return matrix.to_memory() if isinstance(matrix, CSCDataset) else matrix


def _mask(adata: AnnData, mask_var: Any) -> Array | None:
    """Return a flag for each gene, or None for all of them."""
    if mask_var is None:
        return None
    if isinstance(mask_var, str):
        if mask_var not in adata.var:
            raise ValueError(f"mask_var is {brief(mask_var)}, but adata.var has no such column.")
        mask_var = adata.var[mask_var]
    mask = np.array(mask_var)
    if mask.dtype != bool:
        raise TypeError(f"mask_var must hold True or False for each gene, but holds {mask.dtype}.")
    if mask.shape != (adata.n_vars,):
        raise ValueError(f"mask_var has the shape {mask.shape}, but there are {adata.n_vars} genes. Pass one for each.")
    labels = mask_var.index if is_instance(mask_var, "pandas", "Series") else None
    if labels is not None and labels.is_unique and set(labels) == set(adata.var_names):
        mask = mask[labels.get_indexer(adata.var_names)]
    if not mask.any():
        raise ValueError("mask_var selects no gene. Pass None for all of them.")
    return mask


def _fit(matrix: Data, mask: Array | None, keep: Keep, options: dict[str, Any]) -> tuple[PCAResult, Iterable[Data]]:
    """Return the model, and the blocks of cells for one more pass."""
    n, slices = matrix.shape[0], None
    if isinstance(matrix, CSRDataset):
        slices = [slice(start, min(start + _SPARSE_BLOCK_ROWS, n)) for start in range(0, n, _SPARSE_BLOCK_ROWS)]
    elif _stores.is_store(matrix):
        slices = _stores.row_slices(matrix)

    def genes(cells: Data) -> Data:
        return cells if mask is None else (read_sparse(cells) if _input.is_sparse(cells) else cells)[:, mask]

    if slices is None or len(slices) < 2:
        cells = genes(matrix if slices is None else _read(matrix, slice(0, n)))
        return fit(cells, keep, **options), [cells]

    def blocks() -> Iterator[tuple[Data, None, None, int]]:
        return ((genes(_read(matrix, rows)), None, None, rows.start) for rows in slices)

    model = fit_blocks(Blocks(Loop(blocks), genes(_read(matrix, slice(0, 1))), n), keep, **options)
    return model, (cells for cells, *_ in blocks())


def _score(model: PCAResult, blocks: Iterable[Data], center: bool) -> tuple[Array, Array, Array]:
    """Return the scores, their variances, and the shares of the total that those are.

    Even without centring, scanpy takes variances about the mean. It then divides by n, as `TruncatedSVD` does.
    """
    parts, genes = [], Part()
    for cells in blocks:
        parts.append(model.transform(cells))
        if not center:
            genes.absorb(Part(_core.diagonal_moments(read_block(cells, "X", None).in_place, None, None)))
    scores = np.concatenate(parts)
    if genes.sums is None:
        return scores, model.eigenvalues.copy(), model.explained_variance_ratio.copy()
    variances = scores.var(axis=0, dtype=np.float64)
    return scores, variances, variances / (np.square(genes.sums.deviations(True, 0) / model.scale).sum() or np.inf)


def _read(matrix: Data, rows: slice) -> Data:
    """Return these rows of a stored matrix."""
    if not isinstance(matrix, CSRDataset):
        return _stores.read(matrix, rows)
    # The file's arrays are read directly, for anndata's slicing depends on private parts of SciPy that have changed.
    group: Any = matrix.group
    starts = group["indptr"][rows.start : rows.stop + 1]
    data, indices = (group[name][starts[0] : starts[-1]] for name in ("data", "indices"))
    return csr_array((data, indices, starts - starts[0]), (len(starts) - 1, matrix.shape[1]))
