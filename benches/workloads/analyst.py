"""Cross-validation, robust fits and mixed tables."""

from functools import partial

import numpy as np

from .. import data
from ..case import Case, Workload, fit_flops
from ..lazy import kl

FOLDS, DIRECTIONS, COVERAGE = 10, 250, 0.75


def fold_loop(X: np.ndarray, y: np.ndarray, k: int, folds: np.ndarray) -> np.ndarray:
    """RMSECV for 0 to k components, from one eigendecomposition for each fold."""
    squares = np.zeros(k + 1)
    for fold in range(FOLDS):
        held = folds == fold
        A, b = X[~held], y[~held]
        A -= (mean := A.mean(axis=0))
        values, vectors = np.linalg.eigh(A.T @ A)
        values, vectors = values[: -k - 1 : -1], vectors[:, : -k - 1 : -1]
        terms = (X[held] - mean) @ (vectors * (b @ A @ vectors / values))
        errors = y[held] - b.mean()
        squares += np.append(errors @ errors, np.square(errors[:, None] - terms.cumsum(axis=1)).sum(axis=0))
    return np.sqrt(squares / len(X))


def validation(n: int, p: int, k: int, order: str) -> Case:
    X, rng = data.table(n, p, order), np.random.default_rng(0)
    y, folds = X @ rng.standard_normal(p) + rng.standard_normal(n), rng.permutation(n) % FOLDS
    expected = fold_loop(X, y, k, folds)
    return Case(
        ours=lambda: kl.stats.cross_validate(X, y, max_components=k, folds=folds).errors,
        peers={"numpy loop over folds": partial(fold_loop, X, y, k, folds)},
        error=lambda errors: float(np.abs(errors / expected - 1).max()),
        bytes=X.nbytes,
        flops=fit_flops(n, p, k),
    )


def tightest(values: np.ndarray, h: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of the h sorted values of least variance in each row."""
    ordered = np.sort(values, axis=1)
    sums, squares = (np.pad(x.cumsum(axis=1), [(0, 0), (1, 0)]) for x in (ordered, ordered**2))
    means = (sums[:, h:] - sums[:, :-h]) / h
    variances = (squares[:, h:] - squares[:, :-h]) / h - means**2
    best = np.arange(len(values)), variances.argmin(axis=1)
    return means[best], np.sqrt(variances[best])


def robpca(X: np.ndarray, k: int) -> np.ndarray:
    """The components of ROBPCA, with one start of the concentration steps."""
    from scipy.special import chdtri

    def subspace(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = rows.mean(axis=0)
        return mean, np.linalg.eigh((rows - mean).T @ (rows - mean))[1][:, : -k - 1 : -1]

    def distances(rows: np.ndarray) -> np.ndarray:
        return np.square((scores - rows.mean(axis=0)) @ np.linalg.cholesky(np.linalg.inv(np.cov(rows.T)))).sum(axis=1)

    h, (first, second) = int(COVERAGE * len(X)), np.random.default_rng(0).choice(len(X), (2, DIRECTIONS), replace=False)
    along = (X[first] - X[second]) @ X.T
    centers, deviations = tightest(along, h)
    members = np.argpartition((np.abs(along - centers[:, None]) / deviations[:, None]).max(axis=0), h)[:h]
    mean, axes = subspace(X[members])
    roots = np.cbrt(np.square(X - mean - (X - mean) @ axes @ axes.T).sum(axis=1))
    center, deviation = tightest(roots[None], h)
    mean, axes = subspace(X[roots <= center + 1.96 * 1.65 * deviation])
    scores = (X - mean) @ axes
    for _ in range(5):
        members = np.argpartition(squares := distances(scores[members]), h)[:h]
    kept = scores[squares / np.median(squares) * chdtri(k, 0.5) <= chdtri(k, 0.025)]
    return (axes @ np.linalg.eigh(np.cov(kept.T))[1][:, ::-1]).T


def robust(n: int, p: int, k: int, order: str) -> Case:
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((p, k + 1)))[0].T
    X = rng.standard_normal((n, k)) * np.linspace(10, 5, k) @ axes[:k] + rng.standard_normal((n, p))
    X[: n // 5] = 40 * axes[k] + 0.1 * rng.standard_normal((n // 5, p))
    X = np.asarray(X, order=order)

    def sine(components: np.ndarray) -> float:
        return float(np.linalg.norm(components - components @ axes[:k].T @ axes[:k], 2))

    clean = sine(kl.fit(X[n // 5 :], k).components)
    return Case(
        ours=lambda: kl.fit_robust(X, k).components,
        peers={"numpy robpca": partial(robpca, X, k)},
        # Up to a tenth more than the angle of the clean rows is as good.
        error=lambda components: max(sine(components) / clean - 1.1, 0),
        bytes=X.nbytes,
        flops=2.0 * n * p * DIRECTIONS,
    )


def indicators(table, k: int) -> np.ndarray:
    """The eigenvalues of FAMD, from the table of indicators."""
    import pandas as pd

    Z = pd.get_dummies(table, dtype=float).to_numpy()
    numeric, mean = len(table.select_dtypes("number").columns), Z.mean(axis=0)
    C = Z.T @ Z / len(Z) - np.outer(mean, mean)
    scale = np.sqrt(np.append(C.diagonal()[:numeric], mean[numeric:]))
    return np.linalg.eigh(C / scale / scale[:, None])[0][: -k - 1 : -1]


def mixed(n: int, numeric: int, categorical: int, k: int, order: str) -> Case:
    import pandas as pd

    X = data.table(n, numeric + categorical, order)
    table = pd.DataFrame(X[:, :numeric]).add_prefix("x")
    for j in range(categorical):
        table[f"c{j}"] = pd.qcut(X[:, numeric + j], 3 + 2 * j, [f"level {i}" for i in range(3 + 2 * j)])
    expected = indicators(table, k)
    return Case(
        ours=lambda: kl.fit_mixed(table, k, ddof=0).eigenvalues,
        peers={"indicators, then numpy": partial(indicators, table, k)},
        error=lambda values: float(np.abs(values / expected - 1).max()),
        bytes=int(table.memory_usage().sum()),
        flops=fit_flops(n, numeric + categorical, 0),
    )


WORKLOADS = [
    Workload("validation-20000x100-k30", 5, partial(validation, 20_000, 100, 30)),
    Workload("robust-5000x50-k5", 3, partial(robust, 5000, 50, 5)),
    Workload("mixed-500000x13-k5", 10, partial(mixed, 500_000, 5, 8, 5)),
]
