"""Whitened rows, in which ICA and projection pursuit search, and the results that are linear functions of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear
from karhunen._base._immutable import derived
from karhunen._base._units import times_power
from karhunen._data._input import Rows, is_sparse, read_rows
from karhunen._data._numbers import is_single
from karhunen._data._sparse import SparseRows, read_sparse_rows
from karhunen._latent._result import LatentResult, applied, some_rows, without_overflow
from karhunen._pca import _gaps, _scoring
from karhunen._pca._fit import fit
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray, Keep
    from karhunen._pca._result import PCAResult

#: The arithmetic that made a column may have left an error of this many ε of its deviation.
_ROUNDINGS = 8.0
#: What a column that varies only by rounding is divided by, beside its deviation, so that it mixes with no other.
_SET_ASIDE = 2.0**60
_FILL = "Fill the gaps, or leave the row out."
#: How weights and patterns are saved. No fit comes near this bound, and their squares stay in range.
VECTORS = saved.Field("f", 2, -1e150, 1e150, since=3)


class Whitened(NamedTuple):
    """Rows with the mean 0 and the identity as their covariance, and the way there."""

    rows: FloatArray
    pca: PCAResult
    #: Each row makes a whitened column of a row in the own units of `pca`.
    weights: FloatArray
    #: Each row is what a whitened column adds to such a row.
    patterns: FloatArray


def read(X: Data) -> Rows:
    """Read the rows of a fit. Sparse ones stay so."""
    return read_sparse_rows(X) if is_sparse(X) else read_rows(X)


def _with_cells(rows: Rows, cells: Data) -> Rows:
    return SparseRows(cells, rows.name) if is_sparse(cells) else Rows(cells, rows.name, rows.names, rows.frame)


def _fit(rows: Rows, count: Keep, **options: Any) -> PCAResult:
    return fit(rows.cells if isinstance(rows, SparseRows) else rows, count, **options)


def _require_finite(rows: Rows) -> None:
    if not isinstance(rows, SparseRows):
        applied(_core.check_finite, _with_cells(rows, rows.cells), _gaps.DROP)
        return
    matrix: Data = rows.cells
    if (gaps := np.isnan((cells := matrix.tocoo()).data)).any():
        place = cells.row[gaps.argmax()], cells.col[gaps.argmax()]
        raise rows.not_finite(_core.NotFiniteError(*place, True), _gaps.DROP) from None


def _scores(scorer: _core.Model, rows: Rows, remedy: str) -> Array:
    if isinstance(rows, SparseRows):
        return applied(scorer.project_sparse, rows, remedy, True)
    return applied(scorer.project, rows, remedy, True, None)


def whiten(rows: Rows, count: Keep, scale: bool | FloatArray, ddof: int, drops: bool = False) -> Whitened:
    """Whiten the first `count` principal components of `rows`, or all, less those that are only rounding.

    If it `drops`, rows with gaps are left out.
    """
    least = min(count, rows.shape[1]) if type(count) is int else 1
    _core.require_memory(8.0 * rows.shape[0] * least, "A fit holds the whitened rows. Pass fewer.")
    columns = rows.cells if isinstance(rows.cells, list) else [rows.cells]
    epsilons = np.array([np.spacing(x.dtype.type(1) if is_single(x.dtype) else 1.0) for x in columns], float)
    if any(is_single(x.dtype) for x in columns):
        # Sums in float32 would leave the small components far from white.
        wide = [x.astype(float) for x in columns]
        rows = _with_cells(rows, wide if isinstance(rows.cells, list) else wide[0])
    try:
        pca = _fit(rows, count, scale=scale, ddof=ddof, missing="drop" if drops else "raise")
    except ValueError:
        # A gap gets its error anew, for `fit` would advise a model of gaps, which these fits lack.
        if not drops and 0 not in rows.shape:
            _require_finite(rows)
        raise
    if drops and (gaps := _gaps.has_gap(rows)).any():
        rows = _with_cells(rows, some_rows(rows, ~gaps).cells)
    noise = _rounding(pca, epsilons)
    if scale is True and (idle := (noise > 0) & (np.sqrt(pca._state["variances"]) <= noise)).any():
        with without_overflow():
            scale = np.minimum(np.where(idle, _SET_ASIDE, 1) * pca.scale, np.finfo(float).max)
        pca = _fit(rows, count, scale=scale, ddof=ddof)
        noise = _rounding(pca, epsilons)
    spreads = np.sqrt(pca._state["eigenvalues"])
    live = (spreads > np.linalg.norm(pca.components * noise, axis=1)) & (np.arange(len(spreads)) < pca.rank)
    if not live.any():
        raise ValueError(f"{rows.name} has no variance, for its rows are equal up to rounding. Pass rows that differ.")
    components, spreads = pca.components[live], spreads[live, None]
    weights = components / spreads
    cells = _scores(_linear.scorer(pca, weights)._model, rows, _gaps.DROP)
    return Whitened(cells, pca, weights, components * spreads)


def _rounding(pca: PCAResult, epsilons: FloatArray) -> FloatArray:
    """Return a bound on the deviation of each column's rounding, in the model's own units. A constant one has none."""
    deviations = np.sqrt(pca._state["variances"])
    with without_overflow():
        means = np.where(deviations > 0, times_power(pca.mean / pca.scale, -pca._state["exponent"]), 0)
    # Numbers of 16 bits are computed in float32, and rounded once.
    computed = np.maximum(epsilons, _ROUNDINGS * np.minimum(epsilons, np.finfo(np.float32).eps))
    noise: FloatArray = np.hypot(epsilons * means, computed * deviations)
    return noise


def require_rank(whitened: Whitened, count: int) -> None:
    """Refuse to find more components than the rows have dimensions."""
    if (rank := whitened.rows.shape[1]) < count:
        raise ValueError(
            f"n_components is {count}, but X has the rank {rank}: its other directions hold no more than rounding. "
            f"Pass n_components={rank} or fewer."
        )


def signs(vectors: FloatArray) -> FloatArray:
    """Return the sign that the sign rule gives each row of `vectors`, as a column."""
    return _core.signs(np.ascontiguousarray(vectors.T))[:, None]


def in_true_units(pca: PCAResult, vectors: FloatArray, power: int) -> FloatArray:
    """Return patterns, or with `power=-1` weights, for the columns of X. They are given in the own units of `pca`."""
    fractions, exponents = np.frexp(pca.scale)
    return times_power(vectors * fractions**power, power * (exponents + pca._state["exponent"]))


def in_common_units(pca: PCAResult, vectors: FloatArray, power: int) -> FloatArray:
    """Return the same up to one factor, such that sums of their squares are in range. `power=0` keeps their units."""
    units = np.where(vectors.any(axis=0), power * np.log2(pca.scale), -np.inf)
    with without_overflow():
        scaled = vectors * np.exp2(units - units.max())
    common: FloatArray = scaled / np.abs(scaled).max()
    return common


class LinearResult(LatentResult):
    """A result whose coordinates are linear in the rows, and have unit variance on those that were fitted."""

    #: Each row makes a coordinate of a row in the own units of the PCA.
    _weights: FloatArray

    @property
    def n_components(self) -> int:
        """The number of coordinates, k."""
        return len(self._weights)

    @derived
    def _scorer(self) -> _core.Model:
        return _linear.scorer(self._pca, self._weights)._model

    def _project(self, X: Data) -> tuple[Rows, Array]:
        rows = _scoring.read_features(self._pca, X, sparse=True)
        return rows, _scores(self._scorer, rows, _FILL)

    def _check_saved(self) -> None:
        count, cols = self._weights.shape
        saved.require(cols == self.n_features and 0 < count <= cols, "weights does not fit the columns.")
        saved.require(self._weights.any(axis=1), "weights has a row of zeros.")
