"""Principal components that outliers cannot move, and the cut-offs that tell those outliers."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._data._input import column_label, read_rows
from karhunen._pca import _gaps
from karhunen._pca._dropping import complete_rows
from karhunen._pca._options import options
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray, Scale
    from karhunen._data._input import Rows

#: The share of normal rows that reweighting keeps, and the share that is taken to be far out.
_KEPT, _FAR = 0.975, 1e-5
#: The rows that a fit needs beyond its components, for a centre, a variance and a row to spare.
_SPARE_ROWS = 3


def fit_robust(
    X: Data,
    n_components: int,
    *,
    scale: Scale = False,
    coverage: float = 0.75,
    missing: Literal["raise", "drop"] = "raise",
    seed: int = 0,
) -> PCAResult:
    """Find the principal components of the bulk of the rows, whatever the others hold (ROBPCA).

    `karhunen.stats.monitor` then flags the outliers by this model's robust cut-offs.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        Real numbers. There may be more columns than rows.
    n_components : int
        The dimension of the subspace that the bulk lies near.
    scale : bool or array-like of shape (p,), default False
        True divides each column by a robust standard deviation. Positive numbers divide by those.
    coverage : float, default 0.75
        The least share of the rows that are no outliers, from 0.5 to 1.
    missing : {"raise", "drop"}, default "raise"
        "drop" leaves out each row that has a gap. `monitor` can still judge those, with `missing="fit"`.
    seed : int, default 0
        For the directions along which outliers are sought.

    Returns
    -------
    PCAResult
        The centre, components and variances of the bulk. They are consistent for normal rows.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave, if there are too few rows, if the bulk varies in fewer than
        `n_components` directions, or if `scale` is True and the bulk ties in a column that is not constant.

    References
    ----------
    Hubert, Rousseeuw and Vanden Branden (2005), "ROBPCA: a new approach to robust principal component analysis".

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((500, 3)) * [5, 1, 1]
    >>> X[:100, 2] += 50
    >>> np.abs(fit_robust(X, 1).components).round(1).tolist()
    [[1.0, 0.0, 0.0]]
    """
    count, coverage = _arguments.integer(n_components, "n_components", 1), _arguments.number(coverage, "coverage")
    if not 0.5 <= coverage <= 1:
        raise ValueError(f"coverage must be from 0.5 to 1, but is {coverage:g}.")
    rows = read_rows(X)
    rows.require_cells()
    if _gaps.drops_gaps(missing):
        rows = complete_rows(rows, "Drop the columns that have the most gaps.")[0]
    settings, (size, cols) = options(count, True, scale, 1, "auto", seed, rows.names), rows.shape
    if count > (most := min(cols, size - _SPARE_ROWS)):
        remedy = f"Ask for 1 to {most}." if most > 0 else f"Pass at least {_SPARE_ROWS + 1} rows."
        raise ValueError(f"n_components is {count}, but X has {size} rows of {cols} columns. {remedy}")
    if not isinstance(given := settings[2], bool) and len(given) != cols:
        raise ValueError(f"scale has {len(given)} values, but X has {cols} columns. Pass one for each.")
    trimmings = _trimming(1, coverage), _trimming(count, coverage)
    try:
        if given is True:
            settings = options(count, True, _deviations(rows, coverage), 1, "auto", seed)
        model, distances = _core.fit_robust(rows.cells, coverage, trimmings, settings)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, _gaps.DROP) from None
    pca = PCAResult(model, rows.names)
    return (pca._replace(standardized=True) if given is True else pca)._annotated(None, np.array(distances))


@lru_cache(maxsize=16)
def _trimming(dimensions: int, coverage: float) -> tuple[float, float, float, float]:
    """Return the constants of χ² with which the extension trims normal rows, and makes up for that."""
    from scipy.special import chdtr, chdtri

    def consistency(share: float) -> float:
        return float(share / chdtr(dimensions + 2, chdtri(dimensions, 1 - share)))

    return (
        consistency(coverage),
        float(chdtri(dimensions, 1 - _KEPT)),
        consistency(_KEPT),
        float(chdtri(dimensions, _FAR)),
    )


def _deviations(rows: Rows, coverage: float) -> FloatArray:
    """Return each column's robust standard deviation, or 1 if it is constant."""
    deviations = _core.robust_deviations(rows.cells, coverage, _trimming(1, coverage))
    for j in np.flatnonzero(deviations == 0):
        column = rows.cells[j] if isinstance(rows.cells, list) else rows.cells[:, j]
        if column.min() != column.max():
            raise ValueError(
                f"Most rows of X have the same value in {column_label(int(j), rows.names)}, so its robust deviation is "
                "0. Drop the column, raise coverage, or pass a number for each column as scale."
            )
        deviations[j] = 1
    return deviations


def robust_cutoffs(pca: PCAResult, alpha: float, training: bool) -> tuple[float, float]:
    """Return the limits of T², and of Q in the model's own units, for a robust model: χ², and a normal Q^(1/3)."""
    from scipy.special import chdtri, ndtri

    assert pca._distances is not None
    center, deviation = pca._distances[-1, int(training)]
    root = max(float(center - deviation * ndtri(alpha)), 0.0)
    # A power that overflows would raise, and a product is just infinite.
    return float(chdtri(pca.n_components, alpha)), root * root * root
