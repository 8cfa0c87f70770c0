"""Fits that weigh rows, or pairs of rows."""

from functools import partial

import numpy as np
from scipy.linalg.blas import dsymm
from scipy.spatial.distance import cdist, pdist, squareform

from .. import data, peers
from ..case import Case, Workload, fit_flops
from ..lazy import kl
from ..reference import Spectrum, centred

# A square tile of pair weights this wide stays in the second-level cache.
TILE = 256


def weighted(n: int, p: int, order: str) -> Case:
    X = data.table(n, p, order)
    w = data.generator(1).uniform(0.1, 2, n)

    def by_root_weights(rows_per_block: int):
        root, total = np.sqrt(w)[:, None], w.sum()
        scaled = (X[rows] * root[rows] for rows in peers.row_blocks(n, rows_per_block))
        sums = w @ X
        scatter = sum(block.T @ block for block in scaled) - np.outer(sums, sums) / total
        return peers.eigh(scatter / (total - w @ w / total))

    return Case(
        ours=lambda: kl.fit(X, weights=w),
        peers={
            "numpy root weights, blocks": partial(by_root_weights, peers.BLOCK_CELLS // p),
            "numpy root weights": partial(by_root_weights, n),
            "numpy cov": lambda: peers.eigh(np.cov(X.T, aweights=w)),
        },
        error=Spectrum.of_covariance(np.cov(X.T, aweights=w)).error,
        bytes=X.nbytes + w.nbytes,
        flops=fit_flops(n, p) + n * p,
    )


def with_ones(X: np.ndarray) -> np.ndarray:
    """The centred rows and a column of ones, so that one product with the weights also gives their row sums."""
    return np.column_stack([centred(X), np.ones(len(X))])


def laplacian_covariance(A: np.ndarray, product: np.ndarray) -> np.ndarray:
    """Zᵀ L Z / (2 Σ d) for pair weights D, from A = [Z 1] and the product D A."""
    Z, degrees = A[:, :-1], product[:, -1:]
    return Z.T @ (degrees * Z - product[:, :-1]) / degrees.sum()


def dense_pairs(n: int, p: int, order: str) -> Case:
    X = data.table(n, p, order)
    D = squareform(data.generator(1).random(n * (n - 1) // 2))

    def by_laplacian(multiply):
        A = with_ones(X)
        return peers.eigh(laplacian_covariance(A, multiply(A)))

    Z = centred(X)
    return Case(
        ours=lambda: kl.fit_pairwise(X, D if order == "C" else D.T),
        peers={
            "numpy laplacian": partial(by_laplacian, lambda A: (A.T @ D).T),
            "scipy symm": partial(by_laplacian, lambda A: dsymm(1, D.T, A)),
        },
        error=Spectrum.of_covariance(Z.T @ (np.diag(D.sum(axis=1)) - D) @ Z / D.sum()).error,
        bytes=D.nbytes,
        flops=n * n * p,
    )


def inverse_distance(n: int, p: int, order: str) -> Case:
    X = data.table(n, p, order)

    def matrix(multiply) -> np.ndarray:
        A = with_ones(X)
        C = laplacian_covariance(A, multiply(A))
        return C * (X.var(axis=0, ddof=1).sum() / np.trace(C))

    def by_tiles(A: np.ndarray) -> np.ndarray:
        """Squared distances as one matrix product per tile, on one triangle."""
        Z = A[:, :-1]
        norms = np.sum(Z * Z, axis=1)
        left, right = np.column_stack([A, norms]), np.column_stack([-2 * Z, norms, A[:, -1]])
        product = np.zeros_like(A)
        tiles = peers.row_blocks(n, TILE)
        for i, rows in enumerate(tiles):
            for columns in tiles[: i + 1]:
                D = left[rows] @ right[columns].T
                if rows == columns:
                    np.fill_diagonal(D, np.inf)
                np.reciprocal(np.sqrt(D, out=D), out=D)
                product[rows] += D @ A[columns]
                if rows != columns:
                    product[columns] += D.T @ A[rows]
        return product

    def exact_rows(A: np.ndarray, rows: slice) -> np.ndarray:
        distances = cdist(X[rows], X)
        distances[distances == 0] = np.inf
        return 1 / distances @ A

    truth = matrix(lambda A: np.vstack([exact_rows(A, rows) for rows in peers.row_blocks(n, TILE)]))
    return Case(
        ours=lambda: kl.fit_pairwise(X, kl.InverseDistance()),
        peers={
            "numpy tiled products": lambda: peers.eigh(matrix(by_tiles)),
            "scipy pdist": lambda: peers.eigh(matrix(lambda A: squareform(1 / pdist(X)) @ A)),
        },
        error=Spectrum.of_covariance(truth).error,
        bytes=X.nbytes,
        # Per pair and column: a difference, its square summed, and its weighted sum.
        flops=n * (n - 1) / 2 * 5 * p,
    )


WORKLOADS = [
    Workload("weighted-1Mx32", 4, partial(weighted, 1_000_000, 32)),
    Workload("pairs-dense-6000x16", 2, partial(dense_pairs, 6000, 16)),
    Workload("pairs-inverse-8000x16", 5, partial(inverse_distance, 8000, 16)),
]
