"""The kernels on their own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from karhunen import _core
from karhunen._base import _arguments
from karhunen._data import _input
from karhunen._data._sparse import read_sparse_rows
from karhunen._pca._covariance import require_semidefinite

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray

__all__ = ["covariance", "jacobi_eigh", "pairwise_covariance", "power_eigh"]

_GAPS = 'Call kl.fit(X, p, missing="fit").reproduced() with the same options, or drop the row.'


def covariance(
    X: Data, *, center: bool = True, weights: Data = None, counts: Data = None, ddof: float = 1
) -> FloatArray:
    """Compute the covariance of the columns of `X`, in one pass.

    Parameters
    ----------
    X : array-like, table or sparse matrix, shape (n, p)
        Real numbers. They are never modified.
    center : bool, default True
        Whether to subtract the mean.
    weights, counts : array-like of shape (n,), optional
        The rows' masses and frequencies, like NumPy's `aweights` and `fweights`.
    ddof : float, default 1
        Variances are divided by n - ddof.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance.

    Raises
    ------
    TypeError
        If an argument has the wrong type, or a column does not hold numbers.
    ValueError
        If a value is not finite, a weight is not valid, or there are too few rows.

    Examples
    --------
    >>> covariance([[0, 0], [2, 4]]).tolist()
    [[2.0, 4.0], [4.0, 8.0]]
    """
    sparse = _input.is_sparse(X)
    rows = read_sparse_rows(X) if sparse else _input.read_rows(X)
    rows.require_cells()
    weights, counts = _input.read_rowwise(weights, "weights", rows), _input.read_rowwise(counts, "counts", rows)
    try:
        return (_core.sparse_covariance if sparse else _core.covariance)(
            rows.in_place, weights, counts, _arguments.flag(center, "center"), _arguments.number(ddof, "ddof")
        )
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, _GAPS) from None


def pairwise_covariance(X: Data, pairs: Data) -> FloatArray:
    """Compute the matrix that `fit_pairwise` decomposes without `scale`.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        Real numbers. They are never modified.
    pairs : array-like or sparse matrix of shape (n, n), ClassWeights or InverseDistance
        The weight of each pair of rows. A matrix must be symmetric, and its diagonal is ignored.

    Returns
    -------
    ndarray of shape (p, p)
        Σ d (x - y)(x - y)ᵀ / (2 Σ d), summed over the pairs of rows x and y with the weights d.

    Raises
    ------
    TypeError
        If an argument has the wrong type, or a column does not hold numbers.
    ValueError
        If `X` has a value that is not finite, or the weights are negative, not symmetric, all 0 or of another
        shape.

    Examples
    --------
    >>> pairwise_covariance([[0, 0], [2, 4], [9, 9]], [[0, 1, 0], [1, 0, 0], [0, 0, 0]]).round(9).tolist()
    [[2.0, 4.0], [4.0, 8.0]]
    """
    from karhunen._pca._pairs import with_pairs

    return with_pairs(_core.pairwise_covariance, _input.read_rows(X), pairs)


def jacobi_eigh(A: Data) -> tuple[FloatArray, FloatArray]:
    """Find the eigenpairs of a symmetric matrix, or of many, by Jacobi rotations.

    Small eigenvalues of a graded, positive definite matrix are as accurate, relative to their size, as large ones.

    Parameters
    ----------
    A : array-like of shape (..., p, p)
        A symmetric matrix, or any array of them.

    Returns
    -------
    values : ndarray of shape (..., p)
        The eigenvalues, descending.
    vectors : ndarray of shape (..., p, p)
        The eigenvectors, as columns.

    Raises
    ------
    ValueError
        If a matrix is not square, finite and symmetric.

    References
    ----------
    Demmel and Veselić (1992), Jacobi's method is more accurate than QR, SIAM Journal on Matrix Analysis and
    Applications 13, 1204-1245.

    Examples
    --------
    >>> jacobi_eigh([[2, 1], [1, 2]])[0].tolist()
    [3.0, 1.0]
    """
    matrices = _input.read_symmetric(A, "A", stack=True)
    if matrices.ndim == 2:
        return _core.jacobi_eigh(matrices)
    values, vectors = _core.jacobi_stack(matrices.reshape(-1, *matrices.shape[-2:]))
    return values.reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def power_eigh(A: Data, k: int, *, seed: int = 0) -> tuple[FloatArray, FloatArray]:
    """Find the leading eigenpairs of a positive semi-definite matrix, by deflated power iteration.

    Parameters
    ----------
    A : array-like of shape (p, p)
        Symmetric and positive semi-definite.
    k : int
        The number of eigenpairs, from 1 to p.
    seed : int, default 0
        For the random start.

    Returns
    -------
    values : ndarray of shape (k,)
        The largest eigenvalues, descending.
    vectors : ndarray of shape (p, k)
        Their eigenvectors, as columns.

    Raises
    ------
    ValueError
        If `A` is not finite, symmetric and positive semi-definite, or `k` is out of range.
    ConvergenceError
        If the iteration does not settle.

    Examples
    --------
    >>> power_eigh([[2, 1], [1, 2]], 1)[0].round(9).tolist()
    [3.0]
    """
    matrix = _input.read_symmetric(A, "A")
    count, seed = _arguments.integer(k, "k", 1, len(matrix)), _arguments.seed(seed)
    require_semidefinite(matrix, "A")
    return _core.power_eigh(matrix, count, seed)
