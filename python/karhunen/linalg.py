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


def covariance(
    X: Data, *, center: bool = True, weights: Data = None, counts: Data = None, ddof: float = 1
) -> FloatArray:
    """The covariance of the columns of `X`, shape (p, p), in one pass. The options are those of `fit`.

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
        raise rows.not_finite(error, 'Drop the row, or use kl.fit(X, p, missing="fit").reproduced().') from None


def pairwise_covariance(X: Data, pairs: Data) -> FloatArray:
    """The matrix that `fit_pairwise` decomposes without `scale`, shape (p, p).

    >>> pairwise_covariance([[0, 0], [2, 4], [9, 9]], [[0, 1, 0], [1, 0, 0], [0, 0, 0]]).round(9).tolist()
    [[2.0, 4.0], [4.0, 8.0]]
    """
    from karhunen._pca._pairs import with_pairs

    return with_pairs(_core.pairwise_covariance, _input.read_rows(X), pairs)


def jacobi_eigh(A: Data) -> tuple[FloatArray, FloatArray]:
    """The eigenvalues of a symmetric matrix, descending, and its eigenvectors as columns, by Jacobi rotations.

    A stack of the shape (..., p, p) gives values of the shape (..., p) and vectors of its own shape.
    Small eigenvalues of a graded, positive definite matrix are as accurate, relative to their size, as large ones.

    >>> jacobi_eigh([[2, 1], [1, 2]])[0].tolist()
    [3.0, 1.0]
    """
    matrices = _input.read_symmetric(A, "A", stack=True)
    if matrices.ndim == 2:
        return _core.jacobi_eigh(matrices)
    values, vectors = _core.jacobi_stack(matrices.reshape(-1, *matrices.shape[-2:]))
    return values.reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def power_eigh(A: Data, k: int, *, seed: int = 0) -> tuple[FloatArray, FloatArray]:
    """The `k` largest eigenvalues of a positive semi-definite matrix, and their eigenvectors as columns.

    They are found by deflated power iteration from a start that `seed` draws.
    """
    matrix = _input.read_symmetric(A, "A")
    count, seed = _arguments.integer(k, "k", 1, len(matrix)), _arguments.seed(seed)
    require_semidefinite(matrix, "A")
    return _core.power_eigh(matrix, count, seed)
