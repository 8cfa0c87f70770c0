"""Plain float64 answers that every contestant is held against."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh


def transposed(A: np.ndarray) -> np.ndarray:
    """The transpose of a matrix, or of each one in a stack."""
    return A.swapaxes(-1, -2)


def centred(X: np.ndarray) -> np.ndarray:
    """A float64 copy of a table, or of a stack of tables, less its column means."""
    return X - X.mean(axis=-2, keepdims=True, dtype=np.float64)


def covariance(X: np.ndarray) -> np.ndarray:
    """The two-pass covariance of a table, or of each one in a stack."""
    Z = centred(X)
    return transposed(Z) @ Z / (X.shape[-2] - 1)


def _descending_eigenvalues(A: np.ndarray) -> np.ndarray:
    return np.linalg.eigvalsh(A)[..., ::-1]


@dataclass(frozen=True)
class Spectrum:
    """The leading eigenvalues of a covariance C, or of a stack of them, and the map from rows V to V C Vᵀ."""

    eigenvalues: np.ndarray
    project: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def of_covariance(cls, C: np.ndarray) -> "Spectrum":
        return cls(_descending_eigenvalues(C), lambda V: V @ C @ transposed(V))

    @classmethod
    def of_table(cls, X: np.ndarray) -> "Spectrum":
        n, p = X.shape
        if n > p:
            return cls.of_covariance(covariance(X))
        Z = centred(X)
        return cls(_descending_eigenvalues(Z @ Z.T)[: n - 1] / (n - 1), lambda V: covariance(Z @ V.T))

    @classmethod
    def of_sparse(cls, X, k: int) -> "Spectrum":
        n, p = X.shape

        def apply(v):
            scores = X @ v
            return X.T @ (scores - scores.mean()) / (n - 1)

        values = eigsh(LinearOperator((p, p), apply, dtype=np.float64), k, return_eigenvectors=False)
        return cls(np.sort(values)[::-1], lambda V: covariance(X @ V.T))

    def error(self, answer, k: int | None = None) -> float:
        """How far `answer.eigenvalues` and `answer.components` are from the leading k pairs.

        Orthonormal rows that turn C into the diagonal matrix of its leading eigenvalues are its leading eigenvectors.
        Testing that, relative to the largest eigenvalue, leaves signs and the basis of a tied subspace free.
        """
        expected = self.eigenvalues[..., :k]
        values, V = np.asarray(answer.eigenvalues), np.asarray(answer.components, dtype=np.float64)
        if values.shape != expected.shape or V.shape[:-1] != expected.shape:
            return np.inf
        identity = np.eye(expected.shape[-1])
        largest = expected[..., :1]
        gaps = (
            (values - expected) / largest,
            (self.project(V) - expected[..., None] * identity) / largest[..., None],
            V @ transposed(V) - identity,
        )
        return float(np.max([np.abs(gap).max() for gap in gaps]))
