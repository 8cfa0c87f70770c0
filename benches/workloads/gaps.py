"""Fits around missing values.

With many rows the answer is the maximum-likelihood estimate. Filling and refitting estimates something else, so those
peers are marked as wrong. On the other tables the answer is the complete table's eigenvalues.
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
# How near the complete table's eigenvalues an estimate must come, as a share of the largest.
NEAR_COMPLETE = 0.02


def expected_covariance(X: np.ndarray) -> np.ndarray:
    """Plain EM on the whole matrix, run to its fixed point."""
    n, p = X.shape
    gaps = np.isnan(X)
    counts, units = gaps.sum(axis=1), np.nanstd(X, axis=0)
    groups = [(np.flatnonzero(counts == g), np.nonzero(gaps[counts == g])[1].reshape(-1, g)) for g in set(counts) - {0}]
    mean, C = np.nanmean(X / units, axis=0), np.eye(p)
    for _ in range(MAX_STEPS):
        inverse = np.linalg.inv(C)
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


def fill_and_refit(X: np.ndarray, k: int, steps: int = MAX_STEPS, solve=peers.eigh) -> peers.Eigenpairs:
    filled = np.array(X, order="C")
    cells = np.flatnonzero(np.isnan(filled))
    columns = cells % X.shape[1]
    filled.put(cells, np.nanmean(X, axis=0)[columns])
    previous = 0
    for _ in range(steps):
        values, V = solve(peers.raw_covariance(filled), k)
        if np.abs(values - previous).max() < TOLERANCE * values[0]:
            break
        previous, mean = values, peers.column_means(filled)
        filled.put(cells, (filled @ V.T @ V).take(cells) + (mean - mean @ V.T @ V)[columns])
    return peers.Eigenpairs(values, V)


def ppca(X: np.ndarray, k: int) -> peers.Eigenpairs:
    """EM for probabilistic PCA that refills the gaps at each step, with the stop of pcaMethods' `ppca`."""
    (n, p), cells = X.shape, np.flatnonzero(np.isnan(X))
    Y = np.ascontiguousarray(X - np.nanmean(X, axis=0))
    Y.put(cells, 0)
    W, noise, previous = data.generator(2).standard_normal((p, k)), 1.0, np.inf
    for _ in range(MAX_STEPS):
        spread = np.linalg.inv(np.eye(k) + W.T @ W / noise)
        scores = Y @ (W @ spread / noise)
        W = (scores.T @ Y).T @ np.linalg.inv(scores.T @ scores + n * spread)
        fitted = scores @ W.T
        Y.put(cells, fitted.take(cells))
        fitted -= Y
        noise = (np.vdot(fitted, fitted) + n * np.sum(W.T @ W * spread) + len(cells) * noise) / (n * p)
        loss = n * (p * np.log(noise) + np.trace(spread) - np.linalg.slogdet(spread)[1]) + np.vdot(scores, scores)
        if abs(1 - loss / previous) < 1e-5:
            break
        previous = loss
    basis = np.linalg.qr(W)[0]
    values, V = peers.eigh(np.cov((Y @ basis).T))
    return peers.Eigenpairs(values, V @ basis.T)


def by_statsmodels(X: np.ndarray, k: int) -> peers.Eigenpairs:
    model = statsmodels.PCA(X, k, standardize=False, normalize=False, method="eig", missing="fill-em", tol_em=TOLERANCE)
    return peers.Eigenpairs(model.eigenvals / (len(X) - 1), model.eigenvecs.T)


def gaps(n: int, p: int, order: str, missing: float, k: int) -> Case:
    X = data.table(n, p, order)
    X[data.generator(1).random((n, p)) < missing] = np.nan
    return Case(
        ours=lambda: kl.fit(X, k, missing="fit"),
        peers={"numpy fill and refit": partial(fill_and_refit, X, k), "statsmodels": partial(by_statsmodels, X, k)},
        error=partial(Spectrum.of_covariance(expected_covariance(X)).error, k=k),
        bytes=X.nbytes,
        flops=STEPS_NEEDED * fit_flops(n, p, k),
        tolerance=TOLERANCE,
    )


def planted(complete: np.ndarray, missing: float, k: int, rivals: dict) -> Case:
    X = complete.copy(order="K")
    X[data.generator(1).random(X.shape) < missing] = np.nan
    exact = np.linalg.svd(complete - complete.mean(axis=0), compute_uv=False)[:k] ** 2 / (len(X) - 1)
    return Case(
        ours=lambda: kl.fit(X, k, missing="fit"),
        peers={name: partial(rival, X, k) for name, rival in rivals.items()},
        error=lambda found: float(np.abs(found.eigenvalues - exact).max() / exact[0]),
        bytes=X.nbytes,
        flops=STEPS_NEEDED * fit_flops(*X.shape, k),
        tolerance=NEAR_COMPLETE,
    )


def walks(n: int, p: int, order: str) -> Case:
    complete = np.asarray(data.generator(0).standard_normal((n, p)).cumsum(axis=1), order=order)
    rivals = {
        "numpy ten refits, lanczos": partial(fill_and_refit, steps=10, solve=peers.lanczos),
        "numpy ten refits": partial(fill_and_refit, steps=10),
    }
    return planted(complete, 0.3, 5, rivals)


def wide(n: int, p: int, order: str) -> Case:
    rng = data.generator(0)
    complete = rng.standard_normal((n, 5)) * [1, 0.8, 0.6, 0.5, 0.4] @ rng.standard_normal((5, p))
    return planted(np.asarray(complete + rng.standard_normal((n, p)), order=order), 0.3, 5, {"numpy ppca": ppca})


WORKLOADS = [
    Workload("gaps-5000x50", 3, partial(gaps, 5000, 50, missing=0.1, k=5)),
    Workload("gaps-walks-2000x450", 1, partial(walks, 2000, 450)),
    Workload("gaps-wide-300x3000", 1, partial(wide, 300, 3000)),
]
