"""One fit of one table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from karhunen import _core
from karhunen._arguments import options
from karhunen._input import is_sparse, read_rows, read_rowwise
from karhunen._result import PCAResult
from karhunen._sparse import read_sparse_rows

if TYPE_CHECKING:
    from karhunen._types import Data, Keep, Scale, Solver


def fit(
    X: Data,
    n_components: Keep = None,
    *,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    counts: Data = None,
    ddof: float = 1,
    solver: Solver = "auto",
    seed: int = 0,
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
        solver: "auto", "jacobi", "eigh", "power" or "krylov". It changes the time, not what is estimated.
        seed: For the random start of "power" and "krylov".

    >>> fit([[0, 0], [2, 2], [4, 4]]).eigenvalues.round(9).tolist()
    [8.0, 0.0]
    """
    rows, fit_rows = (read_sparse_rows(X), _core.fit_sparse) if is_sparse(X) else (read_rows(X), _core.fit_rows)
    settings = options(n_components, center, scale, ddof, solver, seed, rows.names)
    if weights is not None or counts is not None:
        weights, counts = read_rowwise(weights, "weights", rows), read_rowwise(counts, "counts", rows)
    try:
        return PCAResult(fit_rows(rows.in_place, weights, counts, settings), rows.names)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error) from None
