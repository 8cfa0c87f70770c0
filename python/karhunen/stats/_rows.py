"""How well a model describes given rows, and how further columns relate to it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear, _observations
from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._base._immutable import Record
from karhunen._data import _containers, _frames, _input
from karhunen._data._display import Table
from karhunen._pca import _gaps, _options, _scoring
from karhunen._pca._fit import fit

if TYPE_CHECKING:
    from collections.abc import Sequence

    from karhunen._base._types import Data, FloatArray, Missing
    from karhunen._pca._result import PCAResult


class RowQuality(Record):
    """How k components show n rows, as `row_quality` returns it.

    Attributes
    ----------
    cos2 : ndarray of shape (n, k)
        The share of each row's squared distance from the centre that lies along each component.
    contributions : ndarray of shape (n, k)
        The per cent of each component's variance that each row makes.
    index : sequence
        The labels of the rows.
    """

    cos2: FloatArray
    contributions: FloatArray
    index: Sequence[Any]
    _names: tuple[str, ...]

    def table(self, name: Literal["cos2", "contributions"] = "cos2") -> Table:
        """Label an attribute with the rows and the components.

        Parameters
        ----------
        name : {"cos2", "contributions"}, default "cos2"
            The attribute.

        Returns
        -------
        Table
            A column for each component.
        """
        values = getattr(self, _arguments.choice(name, "name", ("cos2", "contributions")))
        return Table(values, self.index, self._names, f"Quality of the rows: {name}", "row")

    def __repr__(self) -> str:
        return self._describe("cos2", "contributions")


def row_quality(
    pca: PCAResult, X: Data, *, weights: Data = None, counts: Data = None, missing: Missing = "raise"
) -> RowQuality:
    """Find how well each component shows each row (cos²), and how much each row weighs in each component.

    Contributions are per cent of the fit's own sum of squared scores, so they add up to 100 over the fitted rows. With
    `weights` or `counts`, or if the fit's number of rows is unknown, they add up to 100 over the rows of `X`.

    Parameters
    ----------
    pca : PCAResult
        The model.
    X : array, table or sparse matrix of shape (n, p)
        Any rows, fitted or not. Sparse ones stay sparse.
    weights, counts : array of shape (n,), optional
        As for `fit`. A model that was fitted with them needs them. A row with a count contributes for all its
        repeats. One without weight contributes 0, and its cos² is NaN if it is not finite.
    missing : {"raise", "fit"}, default "raise"
        "fit" takes a row's expected scores, and the residuals of its observed cells. No row is credited with the
        variance that lies in its gaps, so the contributions of the fitted rows can add up to less than 100.

    Returns
    -------
    RowQuality
        The cos² and the contributions.

    Raises
    ------
    ValueError
        If `X` has other columns than the model or a gap without leave, or if weights are absent or not valid.
    MemoryError
        If the residuals of `X` do not fit in memory.

    Examples
    --------
    >>> import karhunen as kl
    >>> X = [[-3, -1], [-3, 1], [3, -1], [3, 1]]
    >>> quality = row_quality(kl.fit(X), X)
    >>> quality.cos2[0].round(9).tolist(), quality.contributions[0].round(9).tolist()
    ([0.9, 0.1], [25.0, 25.0])
    """
    _observations.require_weights(_linear.require_result(pca), weights, counts, "row_quality")
    seen, state = _observations.observe(pca, X, weights, counts), pca._state
    _observations.require_room(pca, seen.rows)
    seen = seen.filled(pca) if _gaps.allows_gaps(missing) else seen
    squares = _observations.whitened(pca, seen.rows)
    if seen.blank is not None:
        squares[seen.blank] = 0
    varying = _linear.with_variance(pca)
    outside = _observations.distances(varying, seen, squares if varying is pca else squares[:, : pca.rank])[0]
    if seen.blank is not None:
        outside[seen.blank] = 0
    cos2 = _core.square_shares(squares, state["eigenvalues"], outside)
    if seen.blank is not None:
        cos2[seen.blank] = np.nan
    if seen.weights is not None:
        squares *= seen.weights[:, None]
    if seen.weights is None and state["kind"] != "pairwise" and not math.isnan(state["count"]):
        squares *= 100 / (state["count"] - state["ddof"])
    else:
        totals = np.einsum("ij->j", squares)
        squares *= 100 / np.where(totals > 0, totals, 1)
    index = _frames.row_labels(seen.rows.frame, len(cos2))
    return RowQuality({"cos2": cos2, "contributions": squares, "index": index, "_names": pca.component_names})


def supplementary(
    pca: PCAResult | Rotation,
    X: Data,
    Y: Data,
    *,
    weights: Data = None,
    counts: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
) -> Data:
    """Correlate further columns, which took no part in the fit, with the scores of the same rows.

    Parameters
    ----------
    pca : PCAResult or Rotation
        The model.
    X : array, table or sparse matrix of shape (n, p)
        At least two rows.
    Y : array or table of shape (n, m) or (n,)
        The further columns of those rows.
    weights, counts : array of shape (n,), optional
        As for `fit`. A model that was fitted with them needs them.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" allows gaps in `X` and in `Y`, and estimates the correlations of the complete table by fitting the two
        together. A column of `Y` in which nothing was observed has NaN. "drop" leaves out each row that has a gap.

    Returns
    -------
    ndarray or table of shape (m, k)
        The correlations, which are 0 for a constant column. A 1-D `Y` gives the shape (k,), and a table gives a table
        with a row for each of its columns.

    Raises
    ------
    ValueError
        If `X` and `Y` have different rows or a gap without leave, or if weights are absent or not valid.

    Examples
    --------
    >>> import karhunen as kl
    >>> X = [[-3, -1], [-3, 1], [3, -1], [3, 1]]
    >>> supplementary(kl.fit(X), X, [-7, 1, -1, 7]).round(9).tolist()
    [0.6, 0.8]
    """
    pca = pca._scorer if isinstance(pca, Rotation) else pca
    _observations.require_weights(_linear.require_result(pca), weights, counts, "supplementary")
    Y, missing = _containers.loaded(Y), _arguments.choice(missing, "missing", ("raise", "fit", "drop"))
    rows, extra = _scoring.read_features(pca, X, sparse=True), _input.read_variables(Y, "Y")
    _frames.check_index(Y, "Y", rows.frame)
    extra.require_cells()
    if extra.shape[0] != (size := rows.shape[0]) or size < 2:
        raise ValueError(f"Y has {extra.shape[0]} rows and X has {size}. Pass the same rows, at least 2.")
    counts = _observations.without_gaps(rows, counts, extra) if missing == "drop" else counts
    seen = _observations.weigh(rows, weights, counts)
    if seen.weights is not None and np.count_nonzero(seen.weights) < 2:
        raise ValueError("Only 1 row of X has a weight and a count above 0, but a correlation needs 2.")
    if missing == "fit" and (_gaps.has_gap(seen.rows).any() or _gaps.has_gap(extra).any()):
        masses, repeats = (
            _input.read_weights(*given, seen.rows) for given in ((weights, "weights"), (counts, "counts"))
        )
        correlations = _correlations_around_gaps(pca, seen, extra, masses, repeats)
    else:
        correlations = _correlations(pca, seen, extra)
    if _frames.is_frame(Y):
        return _frames.like(Y, correlations, pca.component_names, _row_labels(Y, extra))
    return correlations[0] if not _input.is_table(Y) and np.ndim(Y) == 1 else correlations


def _row_labels(Y: Data, extra: _input.Rows) -> Data:
    """The columns of the table `Y`, of which one of vectors has a label for each entry."""
    return Y.columns if tuple(_frames.data_names(Y, "Y")) == extra.names else extra.names


def _correlations(pca: PCAResult, seen: _observations.Observations, extra: _input.Rows) -> FloatArray:
    """The correlations of complete columns with the scores of complete rows, shape (m, k)."""
    scores = _centered(_observations.whitened(pca, seen.rows), seen.weights)
    try:
        products = _core.combine_standardized(extra.cells, seen.weights, _options.options(None, True, True, 0), scores)
    except _core.NotFiniteError as error:
        raise extra.not_finite(error, _input.FIT_GAPS) from None
    lengths = np.sqrt(np.einsum("ij,ij->j", scores, scores))
    if _core.first_not_finite(lengths) is not None:
        raise ValueError(_core.TOO_FAR)
    return np.clip(products.T / np.where(lengths > 0, lengths, np.inf), -1, 1)


def _correlations_around_gaps(
    pca: PCAResult, seen: _observations.Observations, extra: _input.Rows, weights: Data, counts: Data
) -> FloatArray:
    """The same, from the expected covariance of both tables. Filled cells would weaken the correlations."""
    further = extra.array()
    if _gaps.has_gap(seen.rows).any():
        _gaps.dense(seen.rows)
        own, to_scores = seen.rows.array(), _linear.whitening(pca)
    else:
        own, to_scores = _observations.whitened(pca, seen.rows), None
    for rows, cells in ((seen.rows, own), (extra, further)):
        if len(places := np.argwhere(np.isinf(cells) & (True if seen.weights is None else seen.weights[:, None] > 0))):
            raise rows.not_finite(ValueError(*places[0].tolist(), False))
    joint = fit(np.hstack([own, further], dtype=np.float64), scale=True, weights=weights, counts=counts, missing="fit")
    # Each column, and so each score, is a row of loadings on the uncorrelated components of the joint fit.
    width = own.shape[1]
    scores, columns = joint.loadings[:width], joint.correlations[width:]
    if to_scores is not None:
        deviations = joint.scale[:width] / (1 if pca._units is None else pca._units)
        scores = _linear.product(to_scores * deviations, scores)
    lengths = np.sqrt(_core.squared_lengths(np.ascontiguousarray(scores)))
    correlations: FloatArray = np.clip(
        _linear.product(columns, scores.T) / np.where(lengths > 0, lengths, np.inf), -1, 1
    )
    if to_scores is None and (complete := ~np.isnan(further).any(axis=0)).any():
        correlations[complete] = _correlations(pca, seen, _input.Rows(further[:, complete], "Y"))
    if joint._absent is not None:
        correlations[joint._absent[width:]] = np.nan
    return correlations


def _centered(scores: FloatArray, weights: FloatArray | None) -> FloatArray:
    """`scores`, in place, less their weighted means and times the roots of the weights. Constant ones become just 0."""
    scores -= scores[0 if weights is None else weights.argmax()].copy()
    if weights is None:
        scores -= np.einsum("ij->j", scores) / len(scores)
    else:
        scores[weights == 0] = 0
        scores -= np.einsum("i,ij->j", weights, scores) / weights.sum()
        scores *= np.sqrt(weights)[:, None]
    return scores
