"""The squared distances of sparse rows from a model's components, without forming their dense residuals.

A standardised row z with the scores t has the residual z - Vᵀt. Over any set of columns, its squared length is
|z|² - 2 t · Vz + tᵀ V Vᵀ t, and each of those terms needs only the row's entries. That difference would cancel in a
column with a large mean, or with far more variance than the components leave. There are few such *heavy* columns, so
their residuals are formed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._analysis._linear import product

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from karhunen._base._types import Data, FloatArray
    from karhunen._pca._result import PCAResult

#: A difference of sums of squares keeps eleven digits if it is at least this share of them.
_CANCELLATION = 1e-4
#: A column is heavy if its variance is this many times all that the components leave.
_DOMINANT = 10
#: At most this many columns for each component count as such. Rows within the components would make all of them so.
_DOMINANT_COLUMNS = 8
#: Rows are taken about this many dense cells, or entries, at a time.
BLOCK_CELLS = 1 << 19


def sparse_distances(pca: PCAResult, matrix: Data, whitened: FloatArray) -> tuple[FloatArray, NDArray[np.bool_]]:
    """The squared distance of each row of a CSR matrix in the model's own units, and whether that kept its digits."""
    state, size = pca._state, matrix.shape[0]
    units = np.ones(pca.n_features) if pca._units is None else pca._units
    lengths, terms = np.empty(size), np.empty(size)
    with np.errstate(over="ignore", invalid="ignore"):
        means = state["reference"] / units
        is_heavy = _heavy_columns(pca, means)
        heavy, means[is_heavy] = np.flatnonzero(is_heavy), 0
        light = np.ascontiguousarray(np.where(is_heavy, 0, pca.components).T)
        gram, shift, offset = product(light.T, light), np.einsum("j,jk->k", means, light), np.square(means).sum()
        step = max(BLOCK_CELLS // (len(heavy) + pca.n_components + matrix.nnz // size), 1)
        for rows in (slice(start, start + step) for start in range(0, size, step)):
            block, scores = matrix[rows] if step < size else matrix, whitened[rows] * np.sqrt(state["eigenvalues"])
            # Over the other columns, z is these entries less the means.
            values = np.where(is_heavy[block.indices], 0, block.data / units[block.indices])
            entries = type(block)((values, block.indices, block.indptr), block.shape)
            images, crossed = entries @ light - shift, entries @ means
            entries.data = np.square(values)
            squares = entries @ np.ones(pca.n_features) + offset
            lengths[rows] = squares - 2 * crossed + np.einsum("ij,ij->i", scores, product(scores, gram) - 2 * images)
            terms[rows] = squares + np.einsum("ij,j->i", np.abs(scores), np.sqrt(gram.diagonal())) ** 2
            if len(heavy):
                cells = _less_mean(block[:, heavy].toarray(), state["reference"][heavy]) - state["remainder"][heavy]
                residuals = cells / units[heavy] - product(scores, pca.components[:, heavy])
                lengths[rows] += _core.squared_lengths(np.ascontiguousarray(residuals))
        return lengths, np.isfinite(lengths) & (lengths >= _CANCELLATION * terms)


def _heavy_columns(pca: PCAResult, means: FloatArray) -> NDArray[np.bool_]:
    """Which columns are heavy. One whose mean exceeds its deviation had entries in most of the fitted rows."""
    variances = pca._state["variances"]
    most = min(_DOMINANT_COLUMNS * pca.n_components, len(variances))
    least = max(np.partition(variances, -most)[-most], _DOMINANT * pca._state["residual_variance"])
    is_heavy: NDArray[np.bool_] = (variances > least) | (np.square(means) > variances)
    return is_heavy


def _less_mean(cells: Data, means: FloatArray) -> FloatArray:
    """`cells - means`, with all the digits of 64-bit integers, which float64 holds only in two parts."""
    low = cells & 2047 if cells.dtype.kind in "iu" and cells.itemsize == 8 else None
    differences: FloatArray = cells - means if low is None else ((cells - low) - means) + low
    return differences
