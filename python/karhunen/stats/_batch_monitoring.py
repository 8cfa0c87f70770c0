"""T² and Q of rows that each belong to one model of a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import Record, derived
from karhunen._base._messages import show
from karhunen._base._units import times_power
from karhunen._data import _frames
from karhunen._data._display import Table, feature_labels
from karhunen._data._input import Rows
from karhunen._data._numbers import is_single
from karhunen._pca._batch import placing
from karhunen.stats import _batch_limits, _limits

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from karhunen._base._types import Array, Cells, Data, FloatArray
    from karhunen._pca._batch.result import PCABatch

#: From this size on, the threads share in copying the rows.
_SHARED_BYTES = 1 << 22


class BatchMonitoring(Record):
    """How unusual each of n rows is for its own model, as `monitor` returns it for a batch.

    Attributes
    ----------
    t2, q : ndarray of shape (n,)
        Hotelling's T², and the squared distance from the components. They are NaN for a row that could not be scored.
    t2_limit, q_limit : ndarray of shape (n,)
        What a share `alpha` of the ordinary, complete rows of each row's model exceeds, or NaN if it has no limits.
    q_limits : ndarray of shape (n,)
        Each row's own limit of Q. It is `q_limit`, or lower for a row with gaps.
    ok : ndarray of shape (n,)
        Whether each row could be judged, for which it needs its statistics and their limits.
    flagged : ndarray of shape (n,)
        Whether each row is beyond either limit. A row that is not `ok` is not flagged.
    t2_contributions, q_contributions : ndarray of shape (n, p)
        Each column's part of the statistics, as in `Monitoring`.
    alpha : float
        The chance that each limit is set for.
    index : sequence
        The labels of the rows.
    """

    t2: FloatArray
    alpha: float
    index: Sequence[Any]
    _batch: PCABatch
    _training: bool
    _fills: bool
    #: A copy of the rows, and the position of each one's model. That of an unknown key reads as -1.
    _cells: Cells
    _places: Array
    #: Q, and the limits of each model with a last column of NaN, in the models' own units, where they are in range.
    _q: FloatArray
    _limits: FloatArray
    #: Each row's factor on the limit of Q, or 1 if there were no gaps.
    _factors: FloatArray | float

    def _true(self, squares: FloatArray) -> FloatArray:
        """Squares with a first axis over the rows, in true units."""
        if not (exponents := self._batch._state["exponent"]).any():
            return squares
        return np.asarray(times_power(squares.T, 2 * exponents.astype(np.intc)[self._places])).T

    @derived
    def q(self) -> FloatArray:
        """The squared distance of each row from the components, in scaled units, shape (n,)."""
        return self._true(self._q)

    @derived
    def t2_limit(self) -> FloatArray:
        """The limit of T² of each row's model, shape (n,)."""
        limits: FloatArray = self._limits[0].take(self._places)
        return limits

    @derived
    def _q_limit(self) -> FloatArray:
        limits: FloatArray = self._limits[1].take(self._places)
        return limits

    @derived
    def q_limit(self) -> FloatArray:
        """The limit of Q of each row's model, for a complete row, shape (n,)."""
        return self._true(self._q_limit)

    @derived
    def q_limits(self) -> FloatArray:
        """Each row's own limit of Q, shape (n,)."""
        return self.q_limit * self._factors

    @derived
    def ok(self) -> NDArray[np.bool_]:
        """Whether each row could be judged, shape (n,)."""
        return np.asarray(~(np.isnan(self.t2) | np.isnan(self.t2_limit)))

    @derived
    def flagged(self) -> NDArray[np.bool_]:
        """Whether each row is beyond either limit, shape (n,)."""
        return np.asarray(self.ok & ~((self.t2 <= self.t2_limit) & (self._q / self._factors <= self._q_limit)))

    def _parts(self, what: placing.Product) -> FloatArray:
        placed = placing.Placed(self._batch, [Rows(self._cells)], self._places.view(np.uintp), "table")
        return placed.compute(what, self._fills, True)

    @derived
    def t2_contributions(self) -> FloatArray:
        """Each column's part of `t2`, shape (n, p)."""
        return self._parts("t2_parts")

    @derived
    def q_contributions(self) -> FloatArray:
        """Each column's part of `q`, shape (n, p): its squared residual, and 0 for a gap."""
        return self._true(self._parts("q_parts"))

    def table(self, name: Literal["q_contributions", "t2_contributions"] = "q_contributions") -> Table:
        """Label the contributions with the rows and the columns.

        Parameters
        ----------
        name : {"q_contributions", "t2_contributions"}, default "q_contributions"
            The attribute.

        Returns
        -------
        Table
            Of the shape (n, p).
        """
        values = getattr(self, _arguments.choice(name, "name", ("t2_contributions", "q_contributions")))
        columns = feature_labels(self._batch.feature_names, self._batch.n_features)
        return Table(values, self.index, columns, f"Contributions to {'Q' if name[0] == 'q' else 'T²'}", "row")

    def summary(self) -> Table:
        """List each row's statistics and limits.

        Returns
        -------
        Table
            T², Q, the row's own limits, whether it is flagged, and whether it could be judged.
        """
        title = f"{int(self.flagged.sum()):,} of {len(self.t2):,} rows flagged at alpha = {self.alpha:g}"
        values = np.column_stack([self.t2, self.q, self.t2_limit, self.q_limits, self.flagged, self.ok])
        headings = ["t2", "q", "t2_limit", "q_limit", "flagged", "ok"]
        return Table(values, self.index, headings, title, "row", (), {"flagged": bool, "ok": bool})

    def __repr__(self) -> str:
        return self._describe("t2", "q", "alpha")


def monitor_batch(
    batch: PCABatch, X: Data, keys: Data, alpha: float, training: bool, limits: Any, fills: bool, mark: bool
) -> BatchMonitoring:
    """What `monitor` does for a batch, once it has checked the options."""
    placed = placing.place(batch, X, keys, mark)
    (t2, q), places, cells = placed.compute("distances", fills, mark).T, placed.places, placed.cells
    single = any(is_single(x.dtype) for x in (cells if isinstance(cells, list) else [cells]))
    factors: Any = 1.0
    if placed.gaps is not None:
        (numbers, gaps), factors = placed.gaps, np.ones(len(q))
        factors[numbers] = _batch_limits.gap_factors(batch, places[numbers], gaps, alpha)
    if isinstance(limits, BatchMonitoring):
        known, lack = _carried_limits(batch, places, limits, alpha, training, single), "it had none in limits"
    elif not isinstance(limits, str):
        t2_limit, q_limit = _limits.read_pair(limits)
        own = times_power(np.full(len(batch), q_limit), -2 * batch._state["exponent"].astype(np.intc))
        known, lack = np.stack([np.full(len(batch), t2_limit), own]), ""
    elif _arguments.choice(limits, "limits", ("normal", "empirical")) == "normal":
        known = _batch_limits.normal_limits(batch, places, alpha, training, single)
        lack = "it has no variance, or too few rows for its components"
    else:
        known = _batch_limits.empirical_limits(batch, places, t2, q / factors, alpha, single)
        lack = f"X has fewer than the {np.ceil(1 / alpha) - 1:,.0f} rows of it that alpha={alpha:g} needs"
    lacking = np.isnan(known[0]) & batch.ok
    if not mark and lacking.any() and (lacking := lacking & _batch_limits.used(batch, places)).any():
        raise ValueError(
            f"The problem {show(batch.keys[lacking.argmax()])} has no limits, for {lack}. "
            'Pass errors="mark" to leave its rows unjudged.'
        )
    frame = placed.tables[0].frame if placed.form == "table" else None
    fields = {
        "t2": t2,
        "alpha": alpha,
        "index": _frames.row_labels(frame, len(q)),
        "_batch": batch,
        "_training": training,
        "_fills": fills,
        "_cells": list(map(_copy, cells)) if isinstance(cells, list) else _copy(cells),
        "_places": places.view(np.intp),
        "_q": q,
        "_limits": np.column_stack([known, [np.nan, np.nan]]),
        "_factors": factors,
    }
    return BatchMonitoring(fields)


def _copy(cells: Array) -> Array:
    if cells.nbytes < _SHARED_BYTES or not cells.flags.forc:
        return cells.copy("K")
    copy = _core.copy_bytes(cells.ravel("K").view(np.uint8)).view(cells.dtype)
    return copy.reshape(cells.shape, order="C" if cells.flags.c_contiguous else "F")


def _carried_limits(
    batch: PCABatch, places: Array, earlier: BatchMonitoring, alpha: float, training: bool, single: bool
) -> FloatArray:
    """The limits of an earlier result, changed between fitted and new rows by the ratio of the normal limits."""
    _limits.require_same(batch, earlier._batch, alpha, earlier.alpha)
    known = earlier._limits[:, :-1]
    if training == earlier._training:
        return known
    now, then = (_batch_limits.normal_limits(batch, places, alpha, x, single) for x in (training, earlier._training))
    return np.asarray(known * np.divide(now, then, out=np.ones_like(now), where=then != 0))
