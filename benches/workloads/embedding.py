"""Kernel PCA and multidimensional scaling. A scaling's error is how far its stress exceeds that of L-BFGS in NumPy."""

from functools import partial

import numpy as np

from ..case import Case, Workload
from ..lazy import kl

#: The peers stop in other local minima, or short of theirs. Ours must not be above the reference at all.
STRESS_SLACK = 0.02


def decaying(n: int, p: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n, p)) / np.sqrt(np.arange(1, p + 1))


def leading_pairs(A: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the doubly centred A, which is overwritten. The eigenvalues descend."""
    from scipy.sparse.linalg import eigsh

    means = A.mean(axis=0)
    A -= means
    A -= (means - means.mean())[:, None]
    values, vectors = eigsh(A, k, which="LA", tol=1e-9, v0=np.cos(np.arange(len(A))))
    return values[::-1], vectors[:, ::-1]


def classical_numpy(D: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    A = np.square(D)
    A *= -0.5
    values, vectors = leading_pairs(A, k)
    return values, vectors * np.sqrt(values)


def eigenvalue_error(expected: np.ndarray, values: np.ndarray) -> float:
    return float(np.abs(values - expected).max() / expected[0])


def classical(n: int, order: str, k: int) -> Case:
    from scipy.spatial.distance import pdist, squareform

    D = np.asarray(squareform(pdist(decaying(n, 32), "cityblock")), order=order)
    return Case(
        ours=lambda: kl.fit_mds(D, k).eigenvalues,
        peers={"scipy eigsh": lambda: classical_numpy(D, k)[0]},
        error=partial(eigenvalue_error, classical_numpy(D, k)[0]),
        bytes=D.nbytes,
        flops=4 * k * n * n,
    )


def kernel(n: int, p: int, order: str, k: int) -> Case:
    from sklearn.decomposition import KernelPCA

    X, gamma = np.asarray(decaying(n, p), order=order), 0.125

    def by_numpy() -> np.ndarray:
        K, norms = X @ (2 * gamma * X.T), gamma * np.einsum("ij,ij->i", X, X)
        K -= norms
        K -= norms[:, None]
        return leading_pairs(np.exp(K, out=K), k)[0]

    def by_sklearn() -> np.ndarray:
        return KernelPCA(k, kernel="rbf", gamma=gamma, eigen_solver="arpack", random_state=0).fit(X).eigenvalues_

    return Case(
        ours=lambda: kl.fit_kernel(X, k, gamma=gamma).eigenvalues * (n - 1),
        peers={"numpy eigsh": by_numpy, "sklearn arpack": by_sklearn},
        error=partial(eigenvalue_error, by_numpy()),
        bytes=4 * n * n,
        flops=(p + 4 * k) * n * n,
    )


def squared_stress(flat: np.ndarray, given: np.ndarray, ranks: np.ndarray | None) -> tuple[float, np.ndarray]:
    """Stress-1 squared and its gradient. With the dense `ranks` of the dissimilarities, it is Kruskal's."""
    from scipy.optimize import isotonic_regression
    from scipy.spatial.distance import pdist, squareform

    points = flat.reshape(-1, 2)
    d, fit = pdist(points), given
    if ranks is not None:
        order, fit = np.argsort(ranks + d / (2 * d.max())), np.empty_like(d)
        fit[order] = isotonic_regression(d[order]).x
    total = given @ given if ranks is None else d @ d
    stress = (d - fit) @ (d - fit) / total
    factors = squareform((1 if ranks is None else 1 - stress) - fit / d)
    return stress, (factors.sum(axis=1)[:, None] * points - factors @ points).ravel() * (2 / total)


def scaling(n: int, order: str, method: str) -> Case:
    from scipy.optimize import minimize
    from scipy.spatial.distance import pdist, squareform
    from sklearn.datasets import load_digits
    from sklearn.manifold import smacof

    given = pdist(load_digits().data[:n])
    given /= given.max()
    D, is_metric = np.asarray(squareform(given), order=order), method == "metric"

    def ranks() -> np.ndarray | None:
        return None if is_metric else np.unique(given, return_inverse=True)[1]

    def by_numpy() -> np.ndarray:
        start, options = classical_numpy(D, 2)[1].ravel(), {"ftol": 1e-8, "gtol": 0}
        return minimize(squared_stress, start, (given, ranks()), "L-BFGS-B", jac=True, options=options).x

    def stress(points: np.ndarray) -> float:
        return float(np.sqrt(squared_stress(points.ravel(), given, ranks())[0]))

    def ours() -> np.ndarray:
        mds = kl.fit_mds(D, method=method)
        assert mds.stress <= reference, f"The stress is {mds.stress}, but NumPy reaches {reference}."
        return mds.coordinates

    reference = stress(by_numpy())
    return Case(
        ours=ours,
        peers={
            "numpy L-BFGS": by_numpy,
            "sklearn smacof": lambda: smacof(D, metric=is_metric, init=classical_numpy(D, 2)[1], n_init=1)[0],
        },
        error=lambda points: max(stress(points) / reference - 1, 0),
        bytes=given.nbytes,
        flops=1000 * len(given),
        tolerance=STRESS_SLACK,
    )


WORKLOADS = [
    Workload("classical-scaling-4000", 3, partial(classical, 4000, k=10)),
    Workload("metric-scaling-digits", 10, partial(scaling, 1797, method="metric")),
    Workload("nonmetric-scaling-1000", 5, partial(scaling, 1000, method="nonmetric")),
    Workload("kernel-6000x32", 4, partial(kernel, 6000, 32, k=10)),
]
