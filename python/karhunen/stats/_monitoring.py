"""Rows that are unusual for a model: Hotelling's T² within the components, and Q outside them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear, _observations
from karhunen._base import _arguments
from karhunen._base._immutable import Record, derived
from karhunen._base._units import times_power
from karhunen._data import _frames
from karhunen._data._display import Table, feature_labels
from karhunen._data._sparse import SparseRows
from karhunen._pca import _gaps
from karhunen._pca._batch.result import PCABatch
from karhunen.stats import _limits
from karhunen.stats._batch_monitoring import BatchMonitoring, monitor_batch

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from karhunen._base._types import Data, Errors, FloatArray, Missing
    from karhunen._data._input import Rows
    from karhunen._pca._result import PCAResult

_USUAL_ALPHA = 0.01


class Monitoring(Record):
    """How unusual each of n rows is, as `monitor` returns it.

    Attributes
    ----------
    t2 : ndarray of shape (n,)
        Hotelling's T², the squared distance from the centre within the components.
    q : ndarray of shape (n,)
        The squared distance from the components, in scaled units. Only observed cells count.
    t2_limit, q_limit : float
        What a share `alpha` of ordinary, complete rows exceeds.
    q_limits : ndarray of shape (n,)
        Each row's own limit of Q. It is `q_limit`, or lower for a row with gaps.
    flagged : ndarray of shape (n,)
        Whether each row is beyond either limit.
    alpha : float
        The chance that each limit is set for.
    index : sequence
        The labels of the rows.
    """

    t2: FloatArray
    q: FloatArray
    t2_limit: float
    q_limit: float
    flagged: NDArray[np.bool_]
    alpha: float
    index: Sequence[Any]
    _pca: PCAResult
    _training: bool
    #: `q_limit` in the model's own units, where it is in range.
    _q_limit: float
    _scores: FloatArray
    #: The residuals in those units, or a copy of sparse rows, from which they are formed only when asked for.
    _residuals: Data
    #: The cells that were gaps and each row's factor on the limit of Q, if there were any.
    _gaps: NDArray[np.bool_] | None = None
    _factors: FloatArray | None = None

    @derived
    def q_limits(self) -> FloatArray:
        """Each row's own limit of Q, shape (n,)."""
        return np.full(len(self.q), self.q_limit) if self._factors is None else self.q_limit * self._factors

    @derived
    def t2_contributions(self) -> FloatArray:
        """Each column's part of `t2`, shape (n, p): the squares of the whitened row, turned back to the columns.

        A gap has 0. Its expected value came from the row's observed cells, so they share its part in proportion.
        """
        squares: FloatArray = self._scores @ self._pca.components
        with np.errstate(over="ignore"):
            np.square(squares, out=squares)
        if self._gaps is not None:
            squares[self._gaps] = 0
            totals = squares.sum(axis=1)
            squares *= np.divide(self.t2, totals, out=np.ones(len(totals)), where=(totals > 0) & (totals < np.inf))[
                :, None
            ]
        return squares

    @derived
    def q_contributions(self) -> FloatArray:
        """Each column's part of `q`, shape (n, p): its squared residual, and 0 for a gap."""
        residuals = self._residuals
        if not isinstance(residuals, np.ndarray):
            residuals = _observations.residuals(self._pca, SparseRows(residuals))
        with np.errstate(over="ignore"):
            squares: FloatArray = self._pca._true(np.square(residuals))
        return squares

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
        columns = feature_labels(self._pca.feature_names, self._pca.n_features)
        return Table(values, self.index, columns, f"Contributions to {'Q' if name[0] == 'q' else 'T²'}", "row")

    def summary(self) -> Table:
        """List each row's statistics.

        Returns
        -------
        Table
            T², Q, and 1 if the row is flagged, with the limits below.
        """
        title = f"{int(self.flagged.sum()):,} of {len(self.t2):,} rows flagged"
        notes = [f"Limits at alpha = {self.alpha:g}: T² {self.t2_limit:.5g}, Q {self.q_limit:.5g}"]
        if self._factors is not None:
            notes.append("A row with gaps has a lower limit of Q: see q_limits")
        values = np.column_stack([self.t2, self.q, self.flagged])
        return Table(values, self.index, ["t2", "q", "flagged"], title, "row", notes, {"flagged": bool})

    def __repr__(self) -> str:
        return self._describe("t2", "q", "t2_limit", "q_limit", "alpha")


@overload
def monitor(
    pca: PCAResult,
    X: Data,
    keys: None = ...,
    *,
    alpha: float | None = ...,
    training: bool = ...,
    limits: Literal["normal", "empirical"] | Monitoring | tuple[float, float] = ...,
    missing: Missing = ...,
) -> Monitoring: ...
@overload
def monitor(
    pca: PCABatch,
    X: Data,
    keys: Data = ...,
    *,
    alpha: float | None = ...,
    training: bool = ...,
    limits: Literal["normal", "empirical"] | BatchMonitoring | tuple[float, float] = ...,
    missing: Missing = ...,
    errors: Errors = ...,
) -> BatchMonitoring: ...
def monitor(
    pca: PCAResult | PCABatch,
    X: Data,
    keys: Data = None,
    *,
    alpha: float | None = None,
    training: bool = False,
    limits: Literal["normal", "empirical"] | Monitoring | BatchMonitoring | tuple[float, float] = "normal",
    missing: Missing = "raise",
    errors: Errors = "raise",
) -> Monitoring | BatchMonitoring:
    """Find the rows that are unusual within the components (Hotelling's T²) or outside them (Q).

    Parameters
    ----------
    pca : PCAResult or PCABatch
        A fit of ordinary rows. A batch judges each row by the model, and the limits, of its own problem.
    X : array, table or sparse matrix of shape (n, p), or one row
        The rows to judge. Sparse ones stay sparse. A batch takes what its `transform` takes, with all rows end to end.
    keys : array-like of shape (n,), a name, or a list of names, optional
        For a batch, as in its `transform`.
    alpha : float, optional
        The share of ordinary rows that exceeds each limit, so nearly twice as many are flagged. The default is 0.01,
        or that of a `Monitoring` given as `limits`.
    training : bool, default False
        Whether these are the rows that were fitted, which have lower limits than new ones.
    limits : "normal", "empirical", Monitoring or (float, float), default "normal"
        "normal" gives the limits of normal rows, from the model alone: after `fit_robust`, its robust cut-offs.
        "empirical" takes quantiles of these rows,
        which hold for any distribution. An earlier result for the same model carries its limits over, and widens those
        of fitted rows for new ones. Two numbers are the limits of T² and Q as they are.
    missing : {"raise", "fit"}, default "raise"
        "fit" judges a row by its observed cells. T² is that of its expected scores. Q sums the observed cells only,
        and is held against a limit that is lowered to match.
    errors : {"raise", "mark"}, default "raise"
        For a batch, "mark" leaves a row unjudged if its key is unknown, a value cannot be used, or its model has no
        limits.

    Returns
    -------
    Monitoring or BatchMonitoring
        The statistics, their limits and the flags.

    Raises
    ------
    ValueError
        If `X` has other columns than the model or a gap without leave, if there are too few rows for the limits, or if
        `limits` is of another model or `alpha`.
    MemoryError
        If the residuals of `X` do not fit in memory.

    References
    ----------
    Jackson and Mudholkar (1979), "Control procedures for residuals associated with principal component analysis".
    Pearson (1959), "Note on an approximation to the distribution of non-central χ²".

    Examples
    --------
    >>> import karhunen as kl
    >>> X = np.random.default_rng(0).standard_t(4, (1000, 3)) * [5, 1, 1]
    >>> pca = kl.fit(X, 1)
    >>> usual = monitor(pca, X, training=True, limits="empirical")
    >>> monitor(pca, [[5, 1, 1], [0, 20, 0]], limits=usual).flagged.tolist()
    [False, True]
    >>> batch = kl.fit_groups(np.vstack([X, X + [0, 20, 0]]), ["a"] * 1000 + ["b"] * 1000, 1)
    >>> monitor(batch, [[0, 20, 0], [0, 20, 0]], keys=["a", "b"]).flagged.tolist()
    [True, False]
    """
    if alpha is None:
        alpha = limits.alpha if isinstance(limits, (Monitoring, BatchMonitoring)) else _USUAL_ALPHA
    alpha, training = _arguments.share(alpha, "alpha"), _arguments.flag(training, "training")
    if isinstance(pca, PCABatch):
        mark = _arguments.choice(errors, "errors", ("raise", "mark")) == "mark"
        return monitor_batch(pca, X, keys, alpha, training, limits, _gaps.allows_gaps(missing), mark)
    if keys is not None or errors != "raise":
        raise TypeError("keys and errors are for a PCABatch. For one model, leave them out, and name any other option.")
    if not _linear.require_result(pca).rank:
        raise ValueError("Monitoring needs a model with variance, but every column was constant. Fit rows that differ.")
    pca = _linear.with_variance(pca)
    seen = _observations.observe(pca, X)
    _observations.require_room(pca, rows := seen.rows)
    known = _known_limits(pca, rows, limits, alpha, training)
    seen = seen.filled(pca) if _gaps.allows_gaps(missing) else seen
    factors = None if seen.gaps is None else _limits.gap_factors(pca, seen.gaps, alpha)
    scores = _observations.whitened(pca, seen.rows)
    t2, (q, residuals) = _core.squared_lengths(scores), _observations.distances(pca, seen, scores)
    comparable = q if factors is None else q / factors
    if known is None:
        floor = _limits.rounding_limit(pca, rows) if _observations.leaves_residuals(pca) else 0.0
        known = _limits.empirical_limit(t2, alpha), max(_limits.empirical_limit(comparable, alpha), floor)
    t2_limit, q_limit = known
    fields = {
        "t2": t2,
        "q": pca._true(q),
        "t2_limit": t2_limit,
        "q_limit": float(pca._true(q_limit)),
        "alpha": alpha,
        "flagged": ~((t2 <= t2_limit) & (comparable <= q_limit)),
        "index": _frames.row_labels(rows.frame, len(q)),
        "_pca": pca,
        "_training": training,
        "_q_limit": q_limit,
        "_scores": scores,
        "_residuals": rows.cells.copy() if residuals is None else residuals,
        "_gaps": seen.gaps,
        "_factors": factors,
    }
    return Monitoring(fields)


def _known_limits(pca: PCAResult, rows: Rows, limits: Any, alpha: float, training: bool) -> tuple[float, float] | None:
    """The limits of T², and of Q in the model's own units, unless they are to come from the rows' statistics."""
    if isinstance(limits, str):
        is_normal = _arguments.choice(limits, "limits", ("normal", "empirical")) == "normal"
        return _limits.normal_limits(pca, alpha, training, rows) if is_normal else None
    if isinstance(limits, Monitoring):
        return _carried_limits(pca, rows, limits, alpha, training)
    t2_limit, q_limit = _limits.read_pair(limits)
    return t2_limit, float(times_power(np.float64(q_limit), -2 * pca._state["exponent"]))


def _carried_limits(
    pca: PCAResult, rows: Rows, earlier: Monitoring, alpha: float, training: bool
) -> tuple[float, float]:
    """The limits of an earlier result, changed between fitted and new rows by the ratio of the normal limits."""
    _limits.require_same(pca, earlier._pca, alpha, earlier.alpha)
    # After cell weights there are no normal limits to take the ratio of.
    if training == earlier._training or pca._state["kind"] == "cell_weights":
        return earlier.t2_limit, earlier._q_limit
    now, then = (_limits.normal_limits(pca, alpha, fitted, rows) for fitted in (training, earlier._training))
    return earlier.t2_limit * (now[0] / then[0]), earlier._q_limit * (now[1] / then[1] if then[1] else 1)
