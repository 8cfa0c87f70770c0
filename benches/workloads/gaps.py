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
    """Plain EM on the whole matrix, with the prior of docs/gaps.md, run to its fixed point."""
    n, p = X.shape
    gaps, weight = np.isnan(X), p / (n - 1 - k)
    counts, units = gaps.sum(axis=1), np.nanstd(X, axis=0)
    groups = [(np.flatnonzero(counts == g), np.nonzero(gaps[counts == g])[1].reshape(-1, g)) for g in set(counts) - {0}]
    mean, C, level = np.nanmean(X / units, axis=0), np.eye(p), 1.0
    for _ in range(MAX_STEPS):
        values, V = peers.eigh(C)
        values[k:] = (values[k:] + weight * level) / (1 + weight)
        level, inverse = 1 / np.mean(1 / values[k:]), V.T / values @ V
        filled, uncertainty = np.where(gaps, 0, X / units - mean), np.zeros((p, p))
        for rows, columns in groups:
            places = columns[:, :, None], columns[:, None]
            spreads, pulls = np.linalg.inv(inverse[places]), np.take_along_axis(filled[rows] @ inverse, columns, 1)
            filled[rows[:, None], columns] = -np.einsum("igh,ih->ig", spreads, pulls)
            np.add.at(uncertainty, places, spreads)
        previous, mean, C = C, mean + filled.mean(axis=0), np.cov(filled.T, ddof=0) + uncertainty / n
        if np.abs(C - previous).max() < 1e-4 * TOLERANCE:
            return C * np.outer(units, units) * n / (n - 1)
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
