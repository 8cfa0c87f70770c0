"""How well a model describes given rows, and how further columns relate to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear
from karhunen._base import _arguments
from karhunen._base._immutable import Record, derived
from karhunen._data import _frames, _input
from karhunen._data._display import Table, component_names, feature_labels
from karhunen._pca import _scoring
from karhunen.stats import _limits

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from karhunen._base._types import Data, FloatArray
    from karhunen._pca._result import PCAResult


class RowQuality(Record):
    """For n rows and k components, as `row_quality` returns it.

    Attributes:
        cos2: The share of each row's squared distance from the centre that lies along each component, shape (n, k).
        contributions: The per cent of each component's variance that each row makes, shape (n, k).
        index: The labels of the rows.
    """

    cos2: FloatArray
    contributions: FloatArray
    index: Sequence[Any]

    def table(self, name: Literal["cos2", "contributions"] = "cos2") -> Table:
        """The attribute `name`, with labels."""
        values = getattr(self, _arguments.choice(name, "name", ("cos2", "contributions")))
        return Table(values, self.index, component_names(values.shape[1]), f"Quality of the rows: {name}", "row")

    def __repr__(self) -> str:
        return self._describe("cos2", "contributions")


class Monitoring(Record):
    """How unusual each of n rows is, as `monitor` returns it.

    Attributes:
        t2: Hotelling's T², the squared distance from the centre within the components, shape (n,).
        q: The squared distance from the components, in scaled units, shape (n,).
        t2_limit, q_limit: What a share `alpha` of ordinary rows exceeds.
        flagged: Whether each row is beyond either limit, shape (n,).
        index: The labels of the rows.
    """

    t2: FloatArray
    q: FloatArray
    t2_limit: float
    q_limit: float
    flagged: NDArray[np.bool_]
    alpha: float
    index: Sequence[Any]
    _pca: PCAResult
    _scores: FloatArray
    _residuals: FloatArray

    @derived
    def t2_contributions(self) -> FloatArray:
        """Each column's part of `t2`, shape (n, p): the squares of the whitened row, turned back to the columns."""
        whitened: FloatArray = self._scores @ self._pca.components
        with np.errstate(over="ignore"):
            return np.square(whitened, out=whitened)

    @derived
    def q_contributions(self) -> FloatArray:
        """Each column's part of `q`, shape (n, p): its squared residual."""
        with np.errstate(over="ignore"):
            squares: FloatArray = self._pca._true(np.square(self._residuals))
        return squares

    def table(self, name: Literal["q_contributions", "t2_contributions"] = "q_contributions") -> Table:
        """The attribute `name`, with labels."""
        values = getattr(self, _arguments.choice(name, "name", ("t2_contributions", "q_contributions")))
        columns = feature_labels(self._pca.feature_names, self._pca.n_features)
        return Table(values, self.index, columns, f"Contributions to {'Q' if name[0] == 'q' else 'T²'}", "row")

    def summary(self) -> Table:
        """Each row's statistics, and 1 if it is flagged, with the limits below."""
        title = f"{int(self.flagged.sum()):,} of {len(self.t2):,} rows flagged"
        notes = [f"Limits at alpha = {self.alpha:g}: T² {self.t2_limit:.5g}, Q {self.q_limit:.5g}"]
        values = np.column_stack([self.t2, self.q, self.flagged])
        return Table(values, self.index, ["t2", "q", "flagged"], title, "row", notes)

    def __repr__(self) -> str:
        return self._describe("t2", "q", "t2_limit", "q_limit", "alpha")


def _with_variance(pca: PCAResult) -> PCAResult:
    """The model without its components of eigenvalue 0, so that a row's step along them counts as a residual."""
    return pca.truncate(pca.rank) if 0 < pca.rank < pca.n_components else pca


def _residuals(pca: PCAResult, rows: _input.Rows) -> tuple[FloatArray, FloatArray]:
    """The residuals of finite rows in the model's own units, shape (n, p), and their squared lengths."""
    if pca.n_components == pca.n_features:
        return np.broadcast_to(0.0, rows.shape), np.zeros(rows.shape[0])
    residuals = np.asarray(_scoring.restored(pca, rows, "residuals"), np.float64)
    if pca._units is not None:
        residuals /= pca._units
    residuals = residuals[None] if residuals.ndim == 1 else residuals
    return residuals, _core.squared_lengths(residuals)


def row_quality(pca: PCAResult, X: Data, *, weights: Data = None) -> RowQuality:
    """How well each component shows each row (cos²), and how much each row weighs in each component.

    Contributions are per cent of the fit's own sum of squared scores, so they add up to 100 over the fitted rows.
    If the fit had masses, or its number of rows is unknown, they are per cent of the rows of `X`, each times its
    entry of `weights` if those are given.
    """
    rows, state = _scoring.read_features(_linear.require_result(pca), X, sparse=True), pca._state
    masses = _input.read_rowwise(weights, "weights", rows)
    if masses is not None and ((_input.finite(masses, "weights") < 0).any() or not masses.any()):
        raise ValueError("weights must not be negative, nor all 0.")
    squares = _linear.whitened(pca, rows)
    cos2 = _core.square_shares(squares, state["eigenvalues"], _residuals(_with_variance(pca), rows)[1])
    if masses is not None:
        squares *= (masses / masses.max())[:, None]
    if masses is None and state["count"] == state["effective_size"]:
        squares *= 100 / (state["count"] - state["ddof"])
    else:
        totals = np.einsum("ij->j", squares)
        squares *= 100 / np.where(totals > 0, totals, 1)
    return RowQuality({"cos2": cos2, "contributions": squares, "index": _frames.row_labels(rows.frame, len(cos2))})


def supplementary(pca: PCAResult, X: Data, Y: Data) -> Data:
    """The correlations of m further columns `Y` with the scores of the same rows `X`, shape (m, k).

    A constant column has 0. A 1-D `Y` gives the shape (k,), and a table gives a table with a row for each column.
    """
    rows, extra = _scoring.read_features(_linear.require_result(pca), X, sparse=True), _input.read_variables(Y, "Y")
    _frames.check_index(Y, "Y", rows.frame)
    extra.require_cells()
    if extra.shape[0] != rows.shape[0] or rows.shape[0] < 2:
        raise ValueError(f"Y has {extra.shape[0]} rows and X has {rows.shape[0]}. Pass the same rows, at least 2.")
    scores = _linear.whitened(pca, rows)
    scores -= scores[0].copy()
    scores -= np.einsum("ij->j", scores) / len(scores)
    try:
        products = _core.combine_standardized(extra.cells, _arguments.options(None, True, True, 0), scores)
    except _core.NotFiniteError as error:
        raise extra.not_finite(error, "Leave that row out of X and Y.") from None
    lengths = np.sqrt(np.einsum("ij,ij->j", scores, scores))
    if _core.first_not_finite(lengths) is not None:
        raise ValueError(_core.TOO_FAR)
    correlations = np.clip(products.T / np.where(lengths > 0, lengths, np.inf), -1, 1)
    if _frames.is_frame(Y):
        return _frames.like(Y, correlations, component_names(pca.n_components), getattr(Y, "columns", None))
    return correlations[0] if np.ndim(Y) == 1 else correlations


def monitor(pca: PCAResult, X: Data, *, alpha: float = 0.01, training: bool = False) -> Monitoring:
    """Find the rows that are unusual within the components (Hotelling's T²) or outside them (Q).

    Args:
        pca: A fit of ordinary rows, which must know every eigenvalue.
        X: The rows to judge, shape (n, p).
        alpha: The share of ordinary, normal rows that exceeds each limit. Nearly twice as many are flagged.
        training: Whether these are the rows that were fitted, which have lower limits than new ones.

    The limit of Q is Box's. After a fit of few rows that would flag too many new ones, which then get a wider limit.
    """
    alpha, training = _arguments.share(alpha, "alpha"), _arguments.flag(training, "training")
    if not _linear.require_result(pca).rank:
        raise ValueError("Monitoring needs a model with variance, but every column was constant. Fit rows that differ.")
    pca = _with_variance(pca)
    rows = _scoring.read_features(pca, X, sparse=True)
    t2_limit, q_limit = _limits.t2_limit(pca, alpha, training), _limits.q_limit(pca, alpha, training, rows)
    scores = _linear.whitened(pca, rows)
    t2, (residuals, q) = _core.squared_lengths(scores), _residuals(pca, rows)
    fields = {
        "t2": t2,
        "q": pca._true(q),
        "t2_limit": t2_limit,
        "q_limit": float(pca._true(q_limit)),
        "alpha": alpha,
        "flagged": ~((t2 <= t2_limit) & (q <= q_limit)),
        "index": _frames.row_labels(rows.frame, len(q)),
        "_pca": pca,
        "_scores": scores,
        "_residuals": residuals,
    }
    return Monitoring(fields)
