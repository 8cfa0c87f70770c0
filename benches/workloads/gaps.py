"""A fit around missing values.

Filling and refitting estimates something other than the likelihood's maximum, so those peers are marked as wrong.
"""

from functools import partial

import numpy as np

from .. import data, peers
from ..case import Case, Workload, fit_flops
from ..lazy import kl, statsmodels
from ..reference import Spectrum

MAX_STEPS = 500
# An iteration stops short of its fixed point, so it is not held to the accuracy of a direct fit.
TOLERANCE = 1e-6
# The steps that plain EM takes to reach that tolerance on this data.
STEPS_NEEDED = 10


def expected_covariance(X: np.ndarray, k: int) -> np.ndarray:
    """Plain EM for probabilistic PCA, run to its fixed point."""
    n, p = X.shape
    gaps = np.isnan(X)
    mean, C = np.nanmean(X, axis=0), np.diag(np.nanvar(X, axis=0))
    for _ in range(MAX_STEPS):
        values, V = peers.eigh(C)
        noise = values[k:].mean()
        W = V[:k].T * np.sqrt(values[:k] - noise)
        outer_products = (W[:, :, None] * W[:, None, :]).reshape(p, k * k)
        inverses = np.linalg.inv((~gaps @ outer_products).reshape(n, k, k) + noise * np.eye(k))
        scores = np.einsum("nij,nj->ni", inverses, np.where(gaps, 0, X - mean) @ W)
        filled = np.where(gaps, mean + scores @ W.T, X)
        spread = (np.linalg.cholesky(inverses).swapaxes(1, 2) @ W.T * gaps[:, None, :]).reshape(n * k, p)
        uncertainty = noise * (spread.T @ spread + np.diag(gaps.sum(axis=0)))
        previous, mean, C = C, filled.mean(axis=0), np.cov(filled.T, ddof=0) + uncertainty / n
        if np.abs(C - previous).max() < 1e-4 * TOLERANCE * values[0]:
            return C * n / (n - 1)
    raise RuntimeError("the reference EM did not converge")


def fill_and_refit(X: np.ndarray, k: int) -> peers.Eigenpairs:
    filled = np.array(X, order="C")
    cells = np.flatnonzero(np.isnan(filled))
    columns = cells % X.shape[1]
    filled.put(cells, np.nanmean(X, axis=0)[columns])
    previous = 0
    for _ in range(MAX_STEPS):
        values, V = peers.eigh(peers.raw_covariance(filled), k)
        if np.abs(values - previous).max() < TOLERANCE * values[0]:
            break
        previous, mean = values, peers.column_means(filled)
        filled.put(cells, (filled @ V.T @ V).take(cells) + (mean - mean @ V.T @ V)[columns])
    return peers.Eigenpairs(values, V)


def by_statsmodels(X: np.ndarray, k: int) -> peers.Eigenpairs:
    model = statsmodels.PCA(X, k, standardize=False, normalize=False, method="eig", missing="fill-em", tol_em=TOLERANCE)
    return peers.Eigenpairs(model.eigenvals / (len(X) - 1), model.eigenvecs.T)


def gaps(n: int, p: int, order: str, missing: float, k: int) -> Case:
    X = data.table(n, p, order)
    X[data.generator(1).random((n, p)) < missing] = np.nan
    return Case(
        ours=lambda: kl.fit(X, k, missing="fit"),
        peers={"numpy fill and refit": partial(fill_and_refit, X, k), "statsmodels": partial(by_statsmodels, X, k)},
        error=partial(Spectrum.of_covariance(expected_covariance(X, k)).error, k=k),
        bytes=X.nbytes,
        flops=STEPS_NEEDED * fit_flops(n, p, k),
        tolerance=TOLERANCE,
    )


WORKLOADS = [Workload("gaps-5000x50", 3, partial(gaps, 5000, 50, missing=0.1, k=5))]
