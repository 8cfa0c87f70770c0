"""Probabilistic PCA (Tipping and Bishop, 1999), which models the dropped directions as noise of one variance."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from karhunen._data._input import is_sparse
from karhunen._data._sparse import read_sparse

if TYPE_CHECKING:
    from collections.abc import Iterable

    from karhunen._base._types import Data, FloatArray
    from karhunen._pca._result import PCAResult

#: Ties and zeros are moved apart by this share, which keeps their logarithms finite.
_APART = 1e-15
#: About this many cells of residuals exist at a time, which is 8 MB.
_BLOCK_CELLS = 1 << 20


class Gaussian:
    """The normal distribution of rows that has `deviations` along a model's components, and `noise` across them."""

    def __init__(self, pca: PCAResult, deviations: FloatArray, noise: float) -> None:
        self._pca, self._deviations, self._noise = pca, deviations, noise
        self._across = pca.n_features - len(deviations)
        self._singular = not deviations.all() or (self._across > 0 and noise == 0)

    @classmethod
    def of_loadings(cls, pca: PCAResult, signal: FloatArray, noise: float) -> Gaussian:
        """The distribution with the covariance W Wᵀ + noise² I, where W is the model's components times `signal`.

        Edited components need not be orthonormal, so it has those of the SVD of W.
        """
        _, lengths, axes = np.linalg.svd(signal[:, None] * pca.components, full_matrices=False)
        return cls(pca._replace(components=axes), np.hypot(lengths, noise), noise)

    def _matrix(self, power: int) -> FloatArray:
        pca, rest = self._pca, np.float64(self._noise) ** (2 * power) if self._across else 0.0
        matrix = (pca.components.T * (self._deviations ** (2 * power) - rest)) @ pca.components
        matrix[np.diag_indices_from(matrix)] += rest
        return matrix * np.outer(pca.scale**power, pca.scale**power)

    def covariance(self) -> FloatArray:
        return self._matrix(1)

    def precision(self) -> FloatArray:
        if self._singular:
            raise np.linalg.LinAlgError("The model's covariance is singular. Keep fewer components than its rank.")
        return self._matrix(-1)

    def log_density(self, X: Data) -> FloatArray:
        """Of each row, shape (n,). It is -inf if the covariance is singular. No p-by-p matrix is formed."""
        pca, scores = self._pca, self._pca.transform(X)
        if self._singular:
            return np.full(len(scores), -np.inf)
        distances: FloatArray = np.square(scores / self._deviations).sum(axis=1)
        volume = np.log(self._deviations).sum() + np.log(pca.scale).sum() + pca.n_features * math.log(math.tau) / 2
        if self._across:
            distances += np.concatenate([self._squared_residuals(block) for block in _blocks(X)])
            volume += self._across * math.log(self._noise)
        return -distances / 2 - float(volume)

    def _squared_residuals(self, X: Data) -> FloatArray:
        residuals = np.asarray(self._pca.residuals(X), np.float64)
        residuals /= self._pca.scale * self._noise
        squares: FloatArray = np.einsum("ij,ij->i", residuals, residuals)
        return squares


def _blocks(X: Data) -> Iterable[Data]:
    """The rows in pieces. The residuals of sparse rows are dense, so only a few are formed at a time."""
    if not is_sparse(X):
        return [X]
    matrix, step = read_sparse(X).tocsr(), max(_BLOCK_CELLS // X.shape[1], 1)
    return (matrix[start : start + step] for start in range(0, X.shape[0], step))


def most_likely_count(spectrum: FloatArray, n_samples: float) -> int:
    """The count from 1 to p - 1 with the most evidence, by Laplace's approximation (Minka, 2000), in O(p²).

    `spectrum` holds all p eigenvalues, descending, in any unit.
    """
    p, rank = len(spectrum), int(np.count_nonzero(spectrum))
    if min(p, rank) < 2:
        return 1
    spectrum = spectrum / spectrum[0]
    best, chosen, shared = -math.inf, 1, 0.0
    for k in range(1, min(rank, p - 1) + 1):
        kept, last, half = spectrum[:k], spectrum[k - 1], (p - k + 1) / 2
        noise = max(spectrum[k:].mean(), _APART * spectrum[rank - 1])
        # The terms that the k-th component adds to this count and to every larger one.
        shared += math.lgamma(half) - half * math.log(math.pi) - math.log(2) - n_samples * math.log(last) / 2
        shared -= (_log_gaps(last, spectrum[k:]) + _log_gaps(1 / last, 1 / kept[:-1])) / 2
        parameters = p * k - k * (k + 1) / 2 + k
        evidence = shared - (p - k) * (n_samples * math.log(noise) + _log_gaps(1 / noise, 1 / kept)) / 2
        evidence += parameters * math.log(math.tau / n_samples) / 2
        if evidence > best:
            best, chosen = evidence, k
    return chosen


def _log_gaps(value: float, smaller: FloatArray) -> float:
    return float(np.log(np.maximum(value - smaller, _APART * value)).sum())
