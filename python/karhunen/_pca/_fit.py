"""One fit of one table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from karhunen import _core
from karhunen._base._arguments import RAISE, choice, flag
from karhunen._data import _frames, _stores
from karhunen._data._input import Rows, is_sparse, read_rows, read_rowwise, read_weights
from karhunen._data._numbers import READABLE
from karhunen._data._sparse import read_sparse_rows
from karhunen._pca import _gaps, _options
from karhunen._pca._options import options
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterable

    from karhunen._base._types import Data, Keep, Scale, Solver
    from karhunen._pca._gap_model import GapModel


def fit(
    X: Data,
    n_components: Keep = None,
    *,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    counts: Data = None,
    column_weights: Data = None,
    feature_names: Iterable[Hashable] | None = None,
    ddof: float = 1,
    missing: Literal["raise", "fit", "drop"] = RAISE,
    cell_weights: Data = None,
    gap_model: Literal["auto", "covariance", "factors"] | GapModel = "auto",
    solver: Solver = "auto",
    seed: int = 0,
    progress: bool = False,
) -> PCAResult:
    """Find the principal components of the rows of `X`.

    Parameters
    ----------
    X : array-like, table, sparse matrix or store, shape (n, p)
        Real numbers. It is never modified. A column of vectors counts as that many columns. An HDF5, Zarr, netCDF or
        Dask array is read a block at a time, as by `fit_chunks`, unless gaps or cell weights are to be fitted.
    n_components : int, float or str, optional
        A count; a share of the variance in (0, 1]; or the rule "kaiser", "broken-stick" or "scree". By default, all
        that can have variance.
    center : bool, default True
        Whether to subtract the mean.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    weights : array-like of shape (n,), optional
        The rows' masses, like NumPy's `aweights`.
    counts : array-like of shape (n,), optional
        The rows' frequencies, like NumPy's `fweights`.
    column_weights : array-like of shape (p,), optional
        What each column's squares are multiplied by, after any scaling, such as the area of a cell of a grid. The
        components are orthonormal in the weighted columns. A column of weight 0 takes no part in them, and is
        reconstructed by its regression on the scores.
    feature_names : sequence, optional
        The names of the columns of an array. Of a table, the columns to fit.
    ddof : float, default 1
        Variances are divided by n - ddof.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" estimates the components of the complete table. "drop" leaves out each row that has a gap.
    cell_weights : array-like or table, shape (n, p), optional
        One over the variance of each cell's error, or any multiple of that. 0 makes the cell a gap.
    gap_model : {"auto", "covariance", "factors"}, default "auto"
        The estimator for gaps. By default the table's shape chooses, or else the error on held-out cells.
    solver : {"auto", "jacobi", "eigh", "power", "krylov"}, default "auto"
        It changes the time, not what is estimated.
    seed : int, default 0
        For the random start of an iteration.
    progress : bool, default False
        Whether to show a tqdm bar for the passes over a store, or the steps of a fit with gaps or cell weights.

    Returns
    -------
    PCAResult
        The components, which score new rows.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave; if there are too few rows; or if an option is out of range.
    TypeError
        If `X` is not a table of real numbers.
    MemoryError
        If the request cannot fit in memory.
    ConvergenceError
        If an iteration ends without meeting its check.

    Examples
    --------
    >>> fit([[0, 0], [2, 2], [4, 4]]).eigenvalues.round(9).tolist()
    [8.0, 0.0]
    >>> fit([[0, 0], [2, 2], [4, 4], [9, None]], 1, missing="drop").eigenvalues.round(9).tolist()
    [8.0]
    """
    # A plain array needs none of the reading below, which would take a tenth of a small fit's time.
    if (
        type(X) is np.ndarray
        and weights is counts is column_weights is feature_names is cell_weights is None
        and missing is RAISE
        and gap_model == "auto"
        and progress is False
        and X.ndim == 2
        and X.dtype in READABLE
    ):
        try:
            return PCAResult(_core.fit_rows(X, None, None, options(n_components, center, scale, ddof, solver, seed)))
        except _core.NotFiniteError as error:
            raise Rows(X).not_finite(error, _gaps.FIT_OR_DROP) from None
    mask = None
    if missing is not RAISE and choice(missing, "missing", ("raise", "fit", "drop")) == "fit":
        X, mask = _gaps.split_mask(X)
    is_complete = missing != "fit" and cell_weights is None
    if is_complete and gap_model != "auto":
        raise ValueError('gap_model chooses how gaps are fitted. Pass missing="fit" too, or leave it out.')
    if type(X) is not np.ndarray and _stores.is_store(X):
        X = _stores.sized(X)
        if is_complete and len(slices := _stores.row_slices(X)) > 1:
            shared = {"center": center, "scale": scale, "ddof": ddof, "missing": missing, "solver": solver}
            own = {"column_weights": column_weights, "feature_names": feature_names, "progress": progress}
            return _fit_store(X, slices, n_components, weights, counts, shared | own | {"seed": seed})
        X = _stores.read(X, slice(0, X.shape[0]))
    names = None if feature_names is None else _options.feature_names(feature_names)
    rows, fit_rows = (
        (read_sparse_rows(X), _core.fit_sparse) if is_sparse(X) else (read_rows(X, "X", names), _core.fit_rows)
    )
    if names is not None:
        rows.names = rows.names or names
        _options.require_names(rows.names, rows.shape[1])
    settings = options(n_components, center, scale, ddof, solver, seed, rows.names)
    if weights is not None or counts is not None:
        weights, counts = read_rowwise(weights, "weights", rows), read_rowwise(counts, "counts", rows)
    weighted = weights is not None or counts is not None
    if missing is not RAISE and missing != "raise" and mask is None:
        rows, mask = rows.with_mask()
    if missing == "drop":
        if mask is not None:
            counts = np.where(mask.any(axis=1), 0.0, 1.0 if counts is None else counts)
        counts = _gaps.without_gaps(rows, counts)
        _gaps.require_complete_rows(counts, "X", 'Pass missing="fit".')
    data = None
    if not is_complete:
        cell_weights = _gaps.read_cell_weights(cell_weights, rows, rows.shape, missing != "raise", mask)
        data = _gaps.Incomplete(_gaps.dense(rows), missing == "fit", mask, cell_weights, weights, counts)
    elif progress is not False:
        flag(progress, "progress")
    if column_weights is not None:
        from karhunen._pca._column_weights.fit import fit_weighted_columns

        pca = fit_weighted_columns(rows, column_weights, (weights, counts), data, settings, gap_model, progress)
    elif data is not None:
        model, estimator = _gaps.fit(rows, data, settings, gap_model, progress)
        pca = PCAResult(model, rows.names, estimator)
    else:
        try:
            pca = PCAResult(fit_rows(rows.in_place, weights, counts, settings), rows.names)
        except _core.NotFiniteError as error:
            raise rows.not_finite(error, _gaps.FIT_OR_DROP) from None
    # Rows were dropped by counts of 0, which are no weights of the user's.
    return pca if weighted or counts is None else pca._replace(weighted=False)


def _fit_store(
    store: Data, slices: list[slice], keep: Keep, weights: Data, counts: Data, settings: dict[str, Any]
) -> PCAResult:
    """Fit a store that is read in these `slices`."""
    from karhunen._pca import _blocks, _chunks

    # This stands for the store's shape and labels, and takes no memory.
    outline = Rows(np.broadcast_to(0.0, store.shape), frame=None if _frames.row_index(store) is None else store)
    weights, counts = read_weights(weights, "weights", outline), read_weights(counts, "counts", outline)
    graph, names = _stores.graph_of(store, _options.feature_names(settings.pop("feature_names")))
    blocks = _blocks.of_store(store if graph is None else graph, slices, weights, counts, is_graph=graph is not None)
    return _chunks.fit_blocks(blocks, keep, feature_names=names, **settings)
