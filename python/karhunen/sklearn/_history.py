"""What `partial_fit` remembers of the rows so far. Nothing is truncated, and it takes O(min(n, p) p) memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.sparse

from karhunen._data import _input
from karhunen._data._sparse import read_sparse
from karhunen._pca._fit import fit
from karhunen._pca._moments import Moments

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray, Keep, Scale
    from karhunen._pca._result import PCAResult

#: Moments of up to this many columns take at most 8 MB, which is not worth saving by holding rows back.
_NARROW_COLUMNS = 1024


class History:
    """The `Moments` of the rows. Wide rows are kept themselves, for as long as they have fewer cells than those."""

    def __init__(self) -> None:
        self._moments = Moments()
        self._chunks: list[tuple[Data, FloatArray]] = []
        self._cells, self._count = 0, 0.0

    @property
    def n_samples(self) -> int | float:
        """The rows so far, each as often as its count."""
        return self._moments.n_samples + (int(self._count) if self._count.is_integer() else self._count)

    @property
    def n_features(self) -> int:
        """The number of columns, in which a vector counts by its length."""
        return self._moments.n_features or int(self._chunks[0][0].shape[1])

    def update(self, cells: Data, counts: FloatArray | None) -> Self:
        """Add rows. A chunk that is refused changes nothing."""
        n, p = cells.shape
        size = self._cells + (cells.nnz if _input.is_sparse(cells) else n * p)
        if p > _NARROW_COLUMNS and size < p * p and not self._moments.n_samples:
            counts = np.ones(n) if counts is None else counts
            self._chunks.append((_checked_copy(cells, counts), counts[counts > 0]))
            self._cells, self._count = size, self._count + float(counts.sum())
            return self
        moments = Moments() if self._chunks else self._moments
        for chunk, chunk_counts in (*self._chunks, (cells, counts)):
            moments.update(chunk, counts=chunk_counts)
        self._moments, self._chunks, self._cells, self._count = moments, [], 0, 0.0
        return self

    def fit(self, keep: Keep, *, scale: Scale) -> PCAResult:
        """The model of all rows so far."""
        if not self._chunks:
            return self._moments.fit(keep, scale=scale)
        if len(self._chunks) > 1:
            chunks, counts = zip(*self._chunks, strict=True)
            is_sparse = any(map(_input.is_sparse, chunks))
            rows = scipy.sparse.vstack(list(map(scipy.sparse.csr_array, chunks))) if is_sparse else np.vstack(chunks)
            self._chunks = [(rows, np.concatenate(counts))]
        rows, weights = self._chunks[0]
        return fit(rows, keep, scale=scale, counts=None if (weights == 1).all() else weights)


def _checked_copy(cells: Data, counts: FloatArray) -> Any:
    """The rows that count, in memory of their own. A bad cell is refused now, while its chunk can still be left out."""
    rows = read_sparse(cells).tocsr() if _input.is_sparse(cells) else _input.read_rows(cells).array()
    copy = rows[np.flatnonzero(counts)]
    if not np.isfinite(copy.data if _input.is_sparse(copy) else copy).all():
        fit(cells, 1, counts=counts, ddof=0)  # This raises the error that names the cell.
    return copy
