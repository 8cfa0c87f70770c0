"""One fit of one table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from karhunen import _core
from karhunen._base._arguments import RAISE, flag, options
from karhunen._data._input import is_sparse, read_rows, read_rowwise
from karhunen._data._sparse import read_sparse_rows
from karhunen._pca import _gaps
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from karhunen._base._types import Data, Keep, Missing, Scale, Solver


def fit(
    X: Data,
    n_components: Keep = None,
    *,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    counts: Data = None,
    ddof: float = 1,
    missing: Missing = RAISE,
    cell_weights: Data = None,
    solver: Solver = "auto",
    seed: int = 0,
    progress: bool = False,
) -> PCAResult:
    """Find the principal components of the rows of `X`.

    Args:
        X: Real numbers, shape (n, p): an array-like, a table or a SciPy sparse matrix. It is never modified.
        n_components: None for all that can have variance; an int; a share of the variance in (0, 1]; or the rule
            "kaiser", "broken-stick" or "scree".
        center: Whether to subtract the mean.
        scale: True divides each column by its standard deviation. p positive numbers divide by those.
        weights: The rows' masses, shape (n,), like NumPy's `aweights`.
        counts: The rows' frequencies, shape (n,), like NumPy's `fweights`.
        ddof: Variances are divided by n - ddof.
        missing: "fit" fits around gaps, by maximum likelihood. It needs an int `n_components`.
        cell_weights: A weight for each cell, shape (n, p), where 0 leaves the cell out. It needs an int too.
        solver: "auto", "jacobi", "eigh", "power" or "krylov". It changes the time, not what is estimated.
        seed: For the random start of an iteration.
        progress: Whether a fit with gaps or cell weights shows a tqdm bar.

    >>> fit([[0, 0], [2, 2], [4, 4]]).eigenvalues.round(9).tolist()
    [8.0, 0.0]
    """
    rows, fit_rows = (read_sparse_rows(X), _core.fit_sparse) if is_sparse(X) else (read_rows(X), _core.fit_rows)
    settings = options(n_components, center, scale, ddof, solver, seed, rows.names)
    if cell_weights is not None or (missing is not RAISE and _gaps.allows_gaps(missing)):
        return PCAResult(_gaps.fit(rows, settings, weights, counts, missing, cell_weights, progress), rows.names)
    if progress is not False:
        flag(progress, "progress")
    if weights is not None or counts is not None:
        weights, counts = read_rowwise(weights, "weights", rows), read_rowwise(counts, "counts", rows)
    try:
        return PCAResult(fit_rows(rows.in_place, weights, counts, settings), rows.names)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error) from None
