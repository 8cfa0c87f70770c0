"""What a user of NumPy and SciPy would write in place of a call, without any check of the input."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse, special
from scipy.spatial.distance import cdist


def array(X):
    """The cells as floats that BLAS can multiply. A sparse matrix stays one."""
    if not isinstance(X, np.ndarray):
        if sparse.issparse(X):
            return X
        if isinstance(X, pa.Array):
            return X.flatten().to_numpy().reshape(len(X), -1)
        X = np.stack(X.array) if isinstance(X, pd.Series) else np.asarray(X)
    return X if X.itemsize > 2 and X.dtype.kind == "f" else X.astype(np.float32 if X.dtype.kind == "f" else float)


def dense(X):
    return X.toarray() if sparse.issparse(X) else array(X)


def for_sklearn(X):
    """scikit-learn takes tables, but no column of vectors."""
    return array(X) if isinstance(X, pa.Array | pd.Series | pl.Series) else X


def close(ours, theirs, tolerance=1e-8):
    """Whether two answers agree, relative to the largest entry, and to the precision of the narrower type."""
    ours, theirs = array(ours), array(theirs)
    tolerance = max(tolerance, 1e-4 if np.float32 in (ours.dtype, theirs.dtype) else 0)
    return ours.shape == theirs.shape and np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()


def covariance(X, weights=None):
    X = array(X)
    if sparse.issparse(X):
        mean = X.mean(axis=0)
        return ((X.T @ X).toarray() - X.shape[0] * np.outer(mean, mean)) / (X.shape[0] - 1)
    if weights is None:
        Z = X - X.mean(axis=0)
        return Z.T @ Z / (len(X) - 1)
    Z = (X - weights @ X / weights.sum()) * np.sqrt(weights)[:, None]
    return Z.T @ Z / weights.sum()


def eigenpairs(C, k=None, scale=False):
    if scale:
        deviations = np.sqrt(C.diagonal())
        C = C / deviations / deviations[:, None]
    values, vectors = np.linalg.eigh(C)
    return values[..., ::-1][..., :k], vectors[..., ::-1][..., :k]


def fit(X, k=None, scale=False, weights=None):
    return eigenpairs(covariance(X, weights), k, scale)


def fit_wide(X, k=None):
    Z = X - X.mean(axis=0)
    values, vectors = eigenpairs(Z @ Z.T, k or len(X) - 1)
    return values / (len(X) - 1), (vectors / np.sqrt(values)).T @ Z


def fit_stack(stack):
    Z = stack - stack.mean(axis=1, keepdims=True)
    return eigenpairs(Z.swapaxes(1, 2) @ Z / (stack.shape[1] - 1))


def fit_groups(X, labels):
    order = np.argsort(labels, kind="stable")
    return np.array([fit(part)[0] for part in np.split(array(X)[order], np.bincount(labels).cumsum()[:-1])])


def fit_chunks(chunks, k):
    """From raw sums, which a large mean would spoil."""
    n, total, products = 0, 0, 0
    for X in map(array, chunks):
        n, total, products = n + len(X), total + X.sum(axis=0), products + X.T @ X
    return eigenpairs((products - np.outer(total, total / n)) / (n - 1), k)


def grouped_sums(X, labels):
    parts = np.split(array(X)[np.argsort(labels, kind="stable")], np.bincount(labels).cumsum()[:-1])
    return [
        np.array(sums) for sums in zip(*((len(part), part.sum(axis=0), part.T @ part) for part in parts), strict=True)
    ]


def fit_sums(n, total, products):
    return eigenpairs((products - total[:, None] * total[..., None] / n[:, None, None]) / (n[:, None, None] - 1))


def fit_spans(panel, span, step):
    starts = panel.index.searchsorted(panel.index - pd.Timedelta(span), "right")
    X, first = panel.to_numpy(), panel.index.searchsorted(panel.index[0] + pd.Timedelta(span))
    return np.array([fit(X[starts[end] : end + 1])[0] for end in range(first, len(X), step)])


def fleet_parts(X, batch, places):
    """The scores and the residuals of each row, on its own model."""
    Z, V = array(X) - batch.mean[places], batch.components[places]
    T = np.einsum("nkp,np->nk", V, Z)
    return T, lambda: Z - np.einsum("nkp,nk->np", V, T)


def fleet_monitor(X, batch, places):
    T, residuals = fleet_parts(X, batch, places)
    return (T**2 / batch.eigenvalues[places]).sum(axis=1), (residuals() ** 2).sum(axis=1)


def fit_pairs(X, pairs):
    Z = X - X.mean(axis=0)
    return eigenpairs(Z.T @ (pairs.sum(axis=1)[:, None] * Z - pairs @ Z) / pairs.sum())


def inverse_distances(X):
    distances = cdist(X, X)
    np.fill_diagonal(distances, np.inf)
    return 1 / distances


def like(X, values):
    """`values` in the kind of table that `X` is."""
    if hasattr(X, "iloc"):
        return pd.DataFrame(values, X.index, copy=False)
    if isinstance(X, pa.Table):
        return pa.table(list(values.T), [str(j) for j in range(values.shape[1])])
    return type(X)(values, orient="row") if hasattr(X, "columns") else values


def scores(X, mean, W):
    return X @ W - mean @ W if sparse.issparse(X) else like(X, (array(X) - mean) @ W)


def reconstruct(X, mean, W):
    return like(X, (array(X) - mean) @ W @ W.T + mean)


def residuals(X, mean, W):
    Z = dense(X) - mean
    return like(X, Z - Z @ W @ W.T)


def update(sums, X):
    """Raw sums, which a large mean would spoil."""
    X = np.atleast_2d(X)
    sums[0] += X.sum(axis=0)
    sums[1] += X.T @ X


def broken_stick(s):
    pieces = np.cumsum(1 / np.arange(len(s), 0, -1))[::-1] / len(s)
    return int(np.argmin(s / s.sum() > pieces))


def bartlett(s, n):
    p = len(s)
    return special.chdtrc(p * (p - 1) // 2, -(n - 1 - (2 * p + 5) / 6) * np.log(s).sum())


def equal_eigenvalues(s, n):
    p = len(s)
    return special.chdtrc(p * (p + 1) // 2 - 1, -n * np.log(s / s.mean()).sum())


def intervals(s, n):
    margin = special.ndtri(0.975) * np.sqrt(2 / (n - 1))
    return np.column_stack([s / (1 + margin), s / (1 - margin)])


def kmo(R):
    inverse = np.linalg.inv(R)
    roots = np.sqrt(inverse.diagonal())
    plain, partial = (R**2).sum(axis=0) - 1, ((inverse / roots / roots[:, None]) ** 2).sum(axis=0) - 1
    return plain.sum() / (plain.sum() + partial.sum()), plain / (plain + partial)


def row_quality(X, mean, W):
    Z = X - mean
    squares = (Z @ W) ** 2
    return squares / (Z**2).sum(axis=1, keepdims=True), 100 * squares / squares.sum(axis=0)


def supplementary(X, mean, W, y):
    return np.corrcoef(y, (X - mean) @ W, rowvar=False)[0, 1:]


def categories(X, mean, W, labels):
    T, sizes = (array(X) - mean) @ W, np.bincount(labels)[:, None]
    centroids = np.array([np.bincount(labels, column) for column in T.T]).T / sizes
    return centroids, centroids / T.std(axis=0) * np.sqrt(sizes * (len(T) - 1) / (len(T) - sizes))


def loading_tests(values, vectors, n):
    """By the asymptotic variance of an eigenvector's entries (Anderson, 1963)."""
    gaps = values[:, None] - values + np.diag(np.full(len(values), np.inf))
    return 2 * special.ndtr(-np.abs(vectors) / np.sqrt(vectors**2 @ (np.outer(values, values) / gaps**2) / n))


def validate_cells(X, k, folds):
    """Each held-out cell is predicted from its row under probabilistic PCA, for each number of components."""
    squares = np.zeros(k + 1)
    for fold in range(folds.max() + 1):
        (values, vectors), Z = fit(X[folds != fold]), X[folds == fold] - X[folds != fold].mean(axis=0)
        for j in range(k + 1):
            precision = vectors / np.append(values[:j], np.full(len(values) - j, values[j:].mean())) @ vectors.T
            squares[j] += np.sum((Z @ precision / precision.diagonal()) ** 2)
    return np.sqrt(squares / X.size)


def monitor(X, mean, W, s, n):
    Z, k = array(X) - mean, W.shape[1]
    T, first, second = Z @ W, s[k:].sum(), s[k:] @ s[k:]
    t2, q = (T**2 / s[:k]).sum(axis=1), ((Z - T @ W.T) ** 2).sum(axis=1)
    t2_limit = k * (n * n - 1) / (n * (n - k)) * special.fdtri(k, n - k, 0.99)
    return (t2 > t2_limit) | (q > second / first * special.chdtri(first**2 / second, 0.01))


def regress(X, mean, W, y):
    A = np.column_stack([np.ones(len(X)), (X - mean) @ W])
    coefficients, squares, *_ = np.linalg.lstsq(A, y)
    dof = len(A) - A.shape[1]
    t = coefficients / np.sqrt(squares / dof * np.linalg.inv(A.T @ A).diagonal())
    return coefficients, 2 * special.stdtr(dof, -np.abs(t))


def varimax(loadings):
    A = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    turn, last = np.eye(A.shape[1]), 0
    for _ in range(1000):
        B = A @ turn
        U, s, Vt = np.linalg.svd(A.T @ (B**3 - B * (B**2).mean(axis=0)))
        turn = U @ Vt
        if s.sum() < last * (1 + 1e-10):
            break
        last = s.sum()
    return loadings @ turn


def bootstrap(X, k, draws):
    rng = np.random.default_rng(0)
    fits = [fit(X[rng.integers(len(X), size=len(X))], k) for _ in range(draws)]
    return np.quantile([np.vstack([values, vectors]) for values, vectors in fits], [0.025, 0.975], axis=0)


def impute(X, mean, W, s):
    """The conditional mean under probabilistic PCA."""
    k, seen = W.shape[1], ~np.isnan(X)
    noise = s[k:].mean()
    A = W * np.sqrt(s[:k] - noise)
    normal = (seen @ (A[:, :, None] * A[:, None]).reshape(len(A), -1)).reshape(-1, k, k) + noise * np.eye(k)
    latent = np.linalg.solve(normal, (np.where(seen, X - mean, 0) @ A)[..., None])[..., 0]
    return np.where(seen, X, latent @ A.T + mean)


def weighted_scores(X, mean, W, weights):
    k = W.shape[1]
    normal = (weights @ (W[:, :, None] * W[:, None]).reshape(len(W), -1)).reshape(-1, k, k)
    return np.linalg.solve(normal, ((weights * (X - mean)) @ W)[..., None])[..., 0]


def weighted_terms(X, weights, k):
    """Alternating least squares, with deflation."""
    Z, components = X - (weights * X).sum(axis=0) / weights.sum(axis=0), []
    for _ in range(k):
        weighted, v = weights * Z, np.ones(X.shape[1])
        for _ in range(1000):
            t = weighted @ v / (weights @ v**2)
            last, v = v, t @ weighted / (t**2 @ weights)
            length = np.linalg.norm(v)
            v /= length
            if np.abs(v - last).max() < 1e-6:
                break
        Z -= np.outer(t * length, v)
        components.append(v)
    return np.array(components)


def patterns(B, C):
    return (B[:, None] * C).reshape(-1, B.shape[1])


def term_scores(T, mean, B, C):
    """Each term's score on what the earlier ones leave."""
    P = patterns(B, C)
    return np.linalg.solve(np.tril(P.T @ P), ((T - mean).reshape(len(T), -1) @ P).T).T


def term_sum(scores, mean, B, C):
    return (scores @ patterns(B, C).T).reshape(-1, *mean.shape) + mean


def save(model, *names):
    """The file of what scoring needs."""
    names = names or ("mean", "scale", "components", "eigenvalues")
    np.savez(file := io.BytesIO(), **{name: getattr(model, name) for name in names})
    return file.getvalue()


def saved(model):
    model.save(file := io.BytesIO())
    return file.getvalue()
