"""The rows that a statistic is taken of: how they are read and weighed, and what a model makes of them.

Every call that takes a model and rows reads them with `observe`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear
from karhunen._analysis._sparse_distances import BLOCK_CELLS, sparse_distances
from karhunen._data import _input
from karhunen._data._sparse import SparseRows
from karhunen._pca import _gaps, _scoring

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from karhunen._base._types import Data, FloatArray
    from karhunen._pca._result import PCAResult

#: Equal masses have an effective size within this share of their number. The difference is rounding.
_EQUAL_MASSES = 1e-12
#: Sparse rows of up to this many cells in all are quicker made dense.
_FEW_CELLS = 1 << 15


class Observations(NamedTuple):
    """Rows with the columns of a model, and their weights."""

    rows: _input.Rows
    #: Each row's mass times its count, in some unit. None if neither was given.
    weights: FloatArray | None
    #: The number of rows that have weight, each as often as its count.
    n_samples: float
    #: The n of a test: (Σw)² / Σw² with masses, and otherwise `n_samples`.
    effective_size: float
    #: The rows without weight that were not finite. In `rows` they are zeros.
    blank: NDArray[np.intp] | None = None
    #: The cells that were gaps, shape (n, p), if any were. In `rows` they have their expected values.
    gaps: NDArray[np.bool_] | None = None

    def filled(self, pca: PCAResult) -> Observations:
        """These rows with their gaps filled."""
        rows, gaps = _scoring.filled(pca, self.rows)
        return self if gaps is None else self._replace(rows=rows, gaps=gaps.reshape(rows.shape))


def observe(pca: PCAResult, X: Data, weights: Data = None, counts: Data = None) -> Observations:
    """Read `X` with the columns of `pca`. As in a fit, a row without weight may hold anything."""
    return weigh(_scoring.read_features(pca, X, sparse=True), weights, counts)


def weigh(rows: _input.Rows, weights: Data, counts: Data) -> Observations:
    """Read the weights and the counts of `rows`."""
    size = rows.shape[0]
    if weights is None and counts is None:
        return Observations(rows, None, size, size)
    weights, counts = _input.read_weights(weights, "weights", rows), _input.read_weights(counts, "counts", rows)
    roots, count, effective_size = _core.tally(weights, counts, size)
    if not count:
        raise ValueError("No row of X has a weight and a count above 0. Give some rows both.")
    products = np.square(roots / roots.max())
    rows, blank = _blanked(rows, products)
    return Observations(rows, products, count, effective_size, blank)


def without_gaps(rows: _input.Rows, counts: Data, *others: _input.Rows) -> FloatArray | None:
    """The `counts` of `rows`, with 0 for each that has a gap there or in the `others`."""
    kept = _input.read_weights(counts, "counts", rows)
    for table in (rows, *others):
        kept = _gaps.without_gaps(table, kept)
    _gaps.require_complete_rows(kept, rows.name, 'Pass missing="fit".')
    return kept


def require_room(pca: PCAResult, rows: _input.Rows) -> None:
    """Refuse rows whose scores and residuals cannot fit in memory, before any is read."""
    size, cols = rows.shape
    if size > _FEW_CELLS // cols:
        forms_residuals = pca.n_components < cols and not isinstance(rows, SparseRows)
        width = pca.n_components + 2 + cols * forms_residuals
        _core.require_memory(8.0 * size * width, "Pass X a block of rows at a time.")


def require_weights(pca: PCAResult, weights: Data, counts: Data, purpose: str) -> None:
    """Refuse to treat rows alike unasked, if the fit did not."""
    state = pca._state
    if weights is not None or not state["weighted"]:
        return
    had_masses = state["effective_size"] < state["count"] * (1 - _EQUAL_MASSES)
    if had_masses or counts is None:
        what, how = ("weights", "weights=") if had_masses else ("counts or weights", "counts= or weights=")
        raise ValueError(
            f"The model was fitted with {what}, so {purpose} needs those of X. Pass them as {how}, or pass "
            "weights=np.ones(n) to treat the n rows alike."
        )


def _blanked(rows: _input.Rows, weights: FloatArray) -> tuple[_input.Rows, NDArray[np.intp] | None]:
    """`rows` with zeros for those that have no weight and are not finite, and the numbers of those, if any."""
    if not len(unweighted := np.flatnonzero(weights == 0)):
        return rows, None
    cells: Data = rows.cells
    if isinstance(rows, SparseRows):
        cells = cells.tocsr(copy=True)
        owners = np.repeat(np.arange(len(weights)), np.diff(cells.indptr))
        blank = np.intersect1d(owners[~np.isfinite(cells.data)], unweighted)
        cells.data[np.isin(owners, blank)] = 0
        return (SparseRows(cells, rows.name), blank) if len(blank) else (rows, None)
    parts = cells if isinstance(cells, list) else [rows.array()]
    blank = unweighted[~np.column_stack([np.isfinite(part[unweighted]) for part in parts]).all(axis=1)]
    if not len(blank):
        return rows, None
    parts = [part.copy() for part in parts]
    for part in parts:
        part[blank] = 0
    return _input.Rows(parts if isinstance(cells, list) else parts[0], rows.name, rows.names, rows.frame), blank


def whitened(pca: PCAResult, rows: _input.Rows, remedy: str = _gaps.FILL) -> FloatArray:
    """The whitened scores of `rows`, as float64 of the shape (n, k) whatever the rows' type and dimensions."""
    cells: Data = rows.in_place
    try:
        if isinstance(rows, SparseRows):
            wide = cells.astype(np.float64) if cells.dtype == np.float32 else cells
            return np.asarray(pca._scorer.project_sparse(wide, True), np.float64)
        scores = np.empty((rows.shape[0], pca.n_components))
        pca._scorer.project(cells, True, scores[0] if _linear.is_flat(cells) else scores)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, remedy) from None
    return scores


def leaves_residuals(pca: PCAResult) -> bool:
    """Whether there are fewer components than columns that took part in the fit."""
    return pca.n_components < pca.n_features - (0 if (idle := _linear.idle(pca)) is None else int(idle.sum()))


def residuals(pca: PCAResult, rows: _input.Rows) -> FloatArray:
    """The residuals of finite rows in the model's own units, shape (n, p). They are 0 in absent columns."""
    return _formed_residuals(pca, rows, None) if leaves_residuals(pca) else np.broadcast_to(0.0, rows.shape)


def _formed_residuals(pca: PCAResult, rows: _input.Rows, gaps: NDArray[np.bool_] | None) -> FloatArray:
    """The same of a model that leaves residuals, with 0 in the `gaps`."""
    values = np.asarray(_scoring.restored(pca, rows, "residuals"), np.float64)
    if pca._units is not None:
        values /= pca._units
    values = values[None] if values.ndim == 1 else values
    if pca._absent is not None:
        values[:, pca._absent] = 0
    if gaps is not None:
        values[gaps] = 0
    return values


def distances(pca: PCAResult, seen: Observations, scores: FloatArray) -> tuple[FloatArray, FloatArray | None]:
    """The squared lengths of the `residuals` of rows with these whitened scores, and the residuals if they were formed.

    Sparse rows take memory, and mostly time, in proportion to their entries.
    """
    rows = seen.rows
    if not leaves_residuals(pca):
        return np.zeros(len(scores)), residuals(pca, rows)
    if not isinstance(rows, SparseRows) or len(scores) <= max(_FEW_CELLS // pca.n_features, pca.n_components):
        values = _formed_residuals(pca, rows, seen.gaps)
        return _core.squared_lengths(values), values
    matrix: Data = rows.cells
    matrix = matrix.tocsr()
    lengths, trusted = sparse_distances(pca, matrix, scores)
    # The sparse formula would count the entries of a column that takes no part.
    trusted &= pca._absent is None
    doubtful, step = np.flatnonzero(~trusted), max(BLOCK_CELLS // pca.n_features, 1)
    for block in (doubtful[start : start + step] for start in range(0, len(doubtful), step)):
        dense = matrix[block].toarray()
        dense = dense.astype(np.float64) if dense.dtype == np.float32 else dense
        lengths[block] = _core.squared_lengths(residuals(pca, _input.Rows(dense)))
    return lengths, None
