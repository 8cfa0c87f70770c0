"""One fit of one table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from karhunen import _core
from karhunen._base._arguments import RAISE, choice, flag
from karhunen._data._input import is_sparse, read_rows, read_rowwise
from karhunen._data._sparse import read_sparse_rows
from karhunen._pca import _gaps
from karhunen._pca._options import options
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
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
    X : array-like, table or sparse matrix, shape (n, p)
        Real numbers. It is never modified.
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
        Whether a fit with gaps or cell weights shows a tqdm bar.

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
    mask = None
    if missing is not RAISE and choice(missing, "missing", ("raise", "fit", "drop")) == "fit":
        X, mask = _gaps.split_mask(X)
    rows, fit_rows = (read_sparse_rows(X), _core.fit_sparse) if is_sparse(X) else (read_rows(X), _core.fit_rows)
    settings = options(n_components, center, scale, ddof, solver, seed, rows.names)
    if weights is not None or counts is not None:
        weights, counts = read_rowwise(weights, "weights", rows), read_rowwise(counts, "counts", rows)
    weighted = weights is not None or counts is not None
    if missing == "drop":
        counts = _gaps.without_gaps(rows, counts)
        _gaps.require_complete_rows(counts, "X", 'Pass missing="fit".')
    if missing == "fit" or cell_weights is not None:
        cell_weights = _gaps.read_cell_weights(cell_weights, rows, rows.shape)
        data = _gaps.Incomplete(_gaps.dense(rows), missing == "fit", mask, cell_weights, weights, counts)
        model, estimator = _gaps.fit(rows, data, settings, gap_model, progress)
        pca = PCAResult(model, rows.names, estimator)
    else:
        if progress is not False:
            flag(progress, "progress")
        if gap_model != "auto":
            raise ValueError('gap_model chooses how gaps are fitted. Pass missing="fit" too, or leave it out.')
        try:
            pca = PCAResult(fit_rows(rows.in_place, weights, counts, settings), rows.names)
        except _core.NotFiniteError as error:
            raise rows.not_finite(error, _gaps.FIT_OR_DROP) from None
    # Rows were dropped by counts of 0, which are no weights of the user's.
    return pca if weighted or counts is None else pca._replace(weighted=False)
