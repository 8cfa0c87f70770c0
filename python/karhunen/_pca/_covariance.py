"""A fit of a covariance or correlation matrix, such as one printed in a paper."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._data import _frames, _input
from karhunen._pca import _options
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray, Keep, Names, Scale, Solver

#: Entries that are round to fewer decimals or significant digits than these are taken to be round by chance.
_FEWEST_DIGITS = 2
#: Entries with more digits than this were computed, not printed.
_MOST_DIGITS = 8
#: No rounding excuses an eigenvalue of the correlations below minus this.
_MOST_NEGATIVE = 0.1


def fit_covariance(
    C: Data,
    n_components: Keep = None,
    *,
    n_samples: int | None = None,
    mean: Data = None,
    std: Data = None,
    scale: Scale = False,
    solver: Solver = "auto",
) -> PCAResult:
    """Find the principal components of a covariance or correlation matrix.

    Parameters
    ----------
    C : array-like or table, shape (p, p)
        Symmetric and positive semi-definite. Negative eigenvalues that the rounding of its entries explains
        become 0.
    n_components : int, float or str, optional
        A number of components, a share of the variance or a rule, as for `karhunen.fit`.
    n_samples : int, optional
        The number of rows behind `C`. Tests and intervals need it.
    mean : array-like of shape (p,), optional
        The columns' means. Without them the model cannot score rows, and its `mean` is NaN.
    std : array-like of shape (p,), optional
        If `C` holds correlations, the columns' standard deviations. Scoring rows needs them too.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    solver : str, default "auto"
        As for `karhunen.fit`.

    Returns
    -------
    PCAResult
        The model.

    Raises
    ------
    TypeError
        If an argument has the wrong type, or a column does not hold numbers.
    ValueError
        If `C` is not finite, square, symmetric and positive semi-definite, or `mean` or `std` does not match
        it.

    Examples
    --------
    >>> fit_covariance([[1, 0.6], [0.6, 1]]).eigenvalues.round(9).tolist()
    [1.6, 0.4]
    """
    rows = _input.read_rows(C, "C")
    index, names = _frames.row_index(rows.frame), rows.names
    in_order = index is None or tuple(index.tolist()) == names
    matrix = _input.read_symmetric(rows.array() if in_order else C, "C")
    settings = _options.options(n_components, True, scale, 1, solver, 0, names)
    count = None if n_samples is None else _arguments.integer(n_samples, "n_samples", 2)
    require_semidefinite(matrix, "C", names)
    reference = None if mean is None else _input.read_columnwise(mean, "mean", names)
    deviations = None if std is None else _options.positive_columns(std, "std", names)
    return PCAResult(_core.fit_matrix(matrix, count, reference, deviations, settings), names)


def require_semidefinite(matrix: FloatArray, name: str, names: Names | None = None) -> None:
    """Refuses a symmetric matrix with a negative eigenvalue that the rounding of its entries cannot explain."""
    if _core.is_definite(matrix, _core.COMPUTED_ERROR):
        return
    variances, deviations = matrix.diagonal(), _core.deviations(matrix)
    if (variances < 0).any():
        column = _input.column_label(int(variances.argmin()), names)
        raise ValueError(f"{name} has the negative variance {variances.min()} for {column}. Check its entries.")
    with np.errstate(over="ignore"):
        errors = np.maximum(_printing_error(matrix) / deviations / deviations[:, None], _core.COMPUTED_ERROR)
    if not _core.is_definite(matrix, min(errors.sum(axis=1).max(), _MOST_NEGATIVE)):
        raise ValueError(
            f"{name} is not positive semi-definite: it has a negative eigenvalue that rounding cannot explain. "
            "Check its entries, and if they were computed on different rows, fit the rows themselves."
        )


def _printing_error(matrix: FloatArray) -> FloatArray:
    """Half a unit in the last place of each entry, if all have a fixed number of decimals or of digits."""
    error = np.zeros_like(matrix)
    with np.errstate(all="ignore"):
        decades = np.where(matrix == 0, 1.0, 10 ** np.ceil(np.log10(np.abs(matrix))))
        for size in (np.ones_like(matrix), decades):
            for digits in range(_FEWEST_DIGITS, _MOST_DIGITS):
                unit = size / 10**digits
                if np.all(np.abs(matrix / unit - np.rint(matrix / unit)) < 1e-6):
                    error = np.maximum(error, np.where((matrix == 0) & (size is decades), 0, unit / 2))
                    break
    return error
