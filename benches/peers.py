"""Ways to fit one table without karhunen. Each returns its answer under the names that karhunen uses."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from .case import Call
from .lazy import faiss, sklearn
from .reference import transposed

# Cells in a block of rows that stays in the second-level cache while it is centred and multiplied.
BLOCK_CELLS = 32_768
# With at most this many rows or columns, a whole eigendecomposition is cheaper than setting up an iteration.
SMALL_SIDE = 200


class Eigenpairs(NamedTuple):
    eigenvalues: np.ndarray
    components: np.ndarray


def leading(values: np.ndarray, vectors: np.ndarray, k: int | None) -> Eigenpairs:
    """Turns LAPACK's ascending columns into k descending rows."""
    return Eigenpairs(values[..., ::-1][..., :k], transposed(vectors)[..., ::-1, :][..., :k, :])


def eigh(C: np.ndarray, k: int | None = None) -> Eigenpairs:
    """The top k pairs of a matrix, or of each one in a stack, from all of them."""
    return leading(*np.linalg.eigh(C), k)


def subset_eigh(C: np.ndarray, k: int) -> Eigenpairs:
    """The top k pairs alone, from the lower triangle."""
    return leading(*scipy.linalg.eigh(C, subset_by_index=(len(C) - k, len(C) - 1), check_finite=False), k)


def lanczos(C, k: int) -> Eigenpairs:
    # The error of an eigenvalue is about the square of the residual at which ARPACK stops.
    return leading(*eigsh(C, k, which="LA", tol=1e-6), k)


@cache
def ones(n: int, dtype=np.float64) -> np.ndarray:
    return np.ones(n, dtype)


def column_means(X: np.ndarray) -> np.ndarray:
    """Means by a matrix product, which is several times faster than `X.mean(axis=0)`."""
    n = X.shape[-2]
    return ones(n, X.dtype) @ X / n


def covariance_from_sums(products: np.ndarray, sums: np.ndarray, n) -> np.ndarray:
    """The covariance, or a stack of them, from sums of the raw rows and of their outer products."""
    return (products - sums[..., :, None] * sums[..., None, :] / n) / (n - 1)


def raw_covariance(X: np.ndarray) -> np.ndarray:
    n = X.shape[-2]
    return covariance_from_sums(transposed(X) @ X, ones(n, X.dtype) @ X, n)


def centred_covariance(X: np.ndarray) -> np.ndarray:
    Z = X - column_means(X)[..., None, :]
    return transposed(Z) @ Z / (X.shape[-2] - 1)


def chunked_covariance(chunks) -> np.ndarray:
    n = sums = products = 0
    for chunk in chunks:
        n += len(chunk)
        sums += ones(len(chunk), chunk.dtype) @ chunk
        products += chunk.T @ chunk
    return covariance_from_sums(products, sums, n)


def row_blocks(n: int, rows: int) -> list[slice]:
    return [slice(start, start + rows) for start in range(0, n, rows)]


def syrk_covariance(X: np.ndarray) -> np.ndarray:
    """The lower triangle by SciPy's BLAS alone, so that NumPy's idle threads do not slow a SciPy solver down."""
    syrk, gemv = scipy.linalg.get_blas_funcs(("syrk", "gemv"), (X,))
    A, trans = (X, 1) if X.flags.f_contiguous else (X.T, 0)
    sums = gemv(1, A, ones(len(X), X.dtype), trans=trans)
    return covariance_from_sums(syrk(1, A, trans=trans, lower=1).T, sums, len(X)).T


def by_gram(X: np.ndarray, k: int, solve=eigh) -> Eigenpairs:
    """Decomposes the doubly centred X Xᵀ and maps back, without copying X."""
    G = X @ X.T
    G -= G.mean(axis=0)
    G -= G.mean(axis=1, keepdims=True)
    values, U = solve(G, k)
    U = (U - U.mean(axis=1, keepdims=True)) / np.sqrt(values)[:, None]
    return Eigenpairs(values / (len(X) - 1), U @ X)


def _times_covariance(X, V: np.ndarray) -> np.ndarray:
    """V C for a vector or rows V, without forming the covariance C of the dense or sparse X."""
    scores = V @ X.T
    scores -= scores.mean(axis=-1, keepdims=True)
    return scores @ X / (X.shape[0] - 1)


def by_lanczos(X, k: int) -> Eigenpairs:
    p = X.shape[1]
    return lanczos(LinearOperator((p, p), partial(_times_covariance, X), dtype=X.dtype), k)


def by_subspace_iteration(X: np.ndarray, k: int, max_passes: int = 30) -> Eigenpairs:
    """Iterates a block of 2k vectors or more until the top k eigenvalues settle."""
    settled = max(1e-8, 100 * np.finfo(X.dtype).eps)
    image = np.random.default_rng(0).standard_normal((max(2 * k + 4, 16), X.shape[1]), dtype=X.dtype)
    previous = 0
    for _ in range(max_passes):
        V = np.linalg.qr(image.T).Q.T
        image = _times_covariance(X, V)
        values, rotation = eigh(image @ V.T, k)
        if np.abs(values - previous).max() <= settled * values[0]:
            break
        previous = values
    return Eigenpairs(values, rotation @ V)


def from_estimator(model) -> Eigenpairs:
    return Eigenpairs(model.explained_variance_, model.components_)


def by_estimator(library, X, k: int | None, **options) -> Eigenpairs:
    return from_estimator(library.PCA(k, **options).fit(X))


def by_faiss(X: np.ndarray, k: int) -> Eigenpairs:
    """With its default settings, under which faiss samples at most 1,000 rows per column."""
    n, p = X.shape
    model = faiss.PCAMatrix(p, k)
    model.train(X)
    rows_used = min(n, model.max_points_per_d * p)
    values = faiss.vector_to_array(model.eigenvalues)[:k] / (rows_used - 1)
    return Eigenpairs(values, faiss.vector_to_array(model.A).reshape(k, p))


def scikit_learn(X, k: int, *solvers: str) -> dict[str, Call]:
    return {
        f"scikit-learn {solver}": partial(by_estimator, sklearn, X, k, svd_solver=solver, random_state=0)
        for solver in solvers
    }


def for_table(X: np.ndarray, k: int) -> dict[str, Call]:
    """Every NumPy, SciPy and scikit-learn route that has a chance at this shape, the likely fastest first."""
    n, p = X.shape
    side = min(n, p)
    few = 3 * k <= side
    iterate = side > SMALL_SIDE and 10 * k <= side
    peers = {}
    if n <= p:
        peers["numpy gram"] = partial(by_gram, X, k)
        if few:
            peers["gram + subset eigh"] = partial(by_gram, X, k, subset_eigh)
        if iterate:
            peers["gram + eigsh"] = partial(by_gram, X, k, lanczos)
    if n >= p:
        if p <= SMALL_SIDE and X.size > 4 * BLOCK_CELLS:
            blocks = [X[rows] for rows in row_blocks(n, BLOCK_CELLS // p)]
            peers["numpy blocks"] = lambda: eigh(chunked_covariance(blocks), k)
        peers["numpy raw"] = lambda: eigh(raw_covariance(X), k)
        if few:
            peers["syrk + subset eigh"] = lambda: subset_eigh(syrk_covariance(X), k)
        peers["numpy centred"] = lambda: eigh(centred_covariance(X), k)
        if iterate:
            peers["covariance + eigsh"] = lambda: lanczos(raw_covariance(X), k)
    if iterate:
        peers["numpy subspace"] = partial(by_subspace_iteration, X, k)
        peers["scipy eigsh"] = partial(by_lanczos, X, k)
        peers |= scikit_learn(X, k, "randomized", "arpack")
    return peers | {"scikit-learn": partial(by_estimator, sklearn, X, k)}


def preferring(peers: dict[str, Call], *names: str) -> dict[str, Call]:
    """The same peers, with the named ones first."""
    return {name: peers[name] for name in names} | peers
