"""Least squares on the scores of a model or of its rotation."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear, _observations
from karhunen._analysis._multiple import MultiRegression
from karhunen._analysis._regression import Regression
from karhunen._analysis._responses import read_responses, response, target
from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._data import _input
from karhunen._pca import _gaps, _scoring

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray
    from karhunen._pca._result import PCAResult


def regress(
    pca_or_rotation: PCAResult | Rotation,
    X: Data,
    y: Data,
    *,
    weights: Data = None,
    counts: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
) -> Any:
    """Regress `y` on the unit-variance scores of the rows of `X`, by least squares with an intercept.

    Parameters
    ----------
    pca_or_rotation : PCAResult or Rotation
        What scores the rows.
    X : array, table or sparse matrix of shape (n, p)
        The rows, which need not be those that were fitted.
    y : array, series or table of shape (n,) or (n, m)
        The value to explain, or several responses.
    weights, counts : array of shape (n,), optional
        As for `fit`. A model that was fitted with them needs them. Counts repeat rows. Weights give the coefficients
        of weighted least squares, with the errors of (Σw)² / Σw² rows.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" takes the expected scores of a row with gaps. Such rows are predicted less well, so each standard error
        is then the larger of the usual one and one that allows for unequal residuals (HC3), and a row counts only by
        its share of observed cells. "drop" leaves those rows out. Both leave out the rows in which `y` is missing.

    Returns
    -------
    Regression or MultiRegression
        The coefficients, their tests, and the fit as a whole: the second for several responses, each of which has the
        regression that it would have alone.

    Raises
    ------
    ValueError
        If a row with weight has a gap without leave, there are too few rows, `y` is constant, the scores depend on each
        other, or weights are absent or not valid.

    Examples
    --------
    >>> import karhunen as kl
    >>> X = [[0, 0], [1, 1], [2, 2], [3, 3]]
    >>> regress(kl.fit(X, 1), X, [1, 3, 5, 7]).feature_coefficients.round(9).tolist()
    [1.0, 1.0]
    """
    if isinstance(pca_or_rotation, Rotation):
        rotation, pca = pca_or_rotation, pca_or_rotation._model("A regression")
    else:
        rotation, pca = None, _linear.require_result(pca_or_rotation, "pca_or_rotation")
    _observations.require_weights(pca, weights, counts, "regress")
    rows = _scoring.read_features(pca, X, sparse=True)
    responses, missing = read_responses(y, rows), _arguments.choice(missing, "missing", ("raise", "fit", "drop"))
    if pca._absent is not None and missing == "drop" and not _input.is_sparse(rows.cells):
        # A column that takes no part costs no row.
        rows = _input.Rows(np.where(pca._absent, 0, rows.array()), rows.name, rows.names, rows.frame)
    incomplete = _gaps.has_gap(rows) if missing == "drop" else False
    regressions, design, dropped = [], None, np.zeros(0, bool)
    for j in range(responses.shape[1]):
        before = dropped
        dropped = dropped if missing == "raise" else np.isnan(response(responses, j)) | incomplete
        # Responses that lack the same rows share their scores.
        if design is None or not np.array_equal(before, dropped):
            design = _design(pca, rotation, rows, weights, _without(dropped, counts, rows, missing), missing)
        regressions.append(_solve(pca, rotation, design, *target(responses, j, design.live)))
    return regressions[0] if len(regressions) == 1 else MultiRegression._of(regressions, responses.names)


class _Design(NamedTuple):
    """The rows that have weight, their weights with the mean 1, and their scores."""

    seen: _observations.Observations
    live: Any
    masses: FloatArray | None
    scores: FloatArray


def _without(dropped: Array, counts: Data, rows: _input.Rows, missing: str) -> Data:
    """Return `counts` with 0 for the rows that are `dropped`."""
    if not dropped.any():
        return counts
    counts = _input.read_weights(counts, "counts", rows)
    counts = np.where(dropped, 0.0, 1.0 if counts is None else counts)
    if missing == "fit" and not counts.any():
        raise ValueError("y is missing in every row that has weight. Pass rows in which it is known.")
    _gaps.require_complete_rows(counts, "X and y", 'Pass missing="fit".')
    return counts


def _design(
    pca: PCAResult, rotation: Rotation | None, rows: _input.Rows, weights: Data, counts: Data, missing: str
) -> _Design:
    count = pca.n_components
    seen = _observations.weigh(rows, weights, counts)
    seen = seen.filled(pca) if missing == "fit" else seen
    if pca.rank < count:
        remedy = f"Pass pca.truncate({pca.rank})." if pca.rank else "Fit rows that differ."
        raise ValueError(f"Only {pca.rank} of the model's {count} components have any variance. {remedy}")
    live = slice(None) if seen.weights is None else np.flatnonzero(seen.weights)
    masses = None if seen.weights is None else seen.weights[live] / seen.weights[live].mean()
    size, distinct = float(seen.effective_size), seen.rows.shape[0] if masses is None else len(masses)
    if size <= count + 1 or distinct <= count:
        has = f"X has {distinct}" if masses is None else f"the weights and counts leave {min(size, distinct):.3g}"
        raise ValueError(
            f"A regression on {count} components needs at least {count + 2} rows, but {has}. "
            "Pass more rows, or keep fewer components."
        )
    scores = _observations.whitened(rotation._scorer if rotation else pca, seen.rows, _gaps.FIT_OR_DROP)[live]
    return _Design(seen, live, masses, scores)


def _solve(pca: PCAResult, rotation: Rotation | None, design: _Design, target: FloatArray, offset: float) -> Regression:
    seen, live, masses, scores = design
    size = float(seen.effective_size)
    fields = _core.regress(scores, target, offset, masses, size)
    if seen.gaps is not None:
        gaps = (seen.gaps if pca._absent is None else seen.gaps[:, ~pca._absent])[live]
        if lacking := np.average(gaps.mean(axis=1), weights=masses):
            # The model that filled the gaps is itself an estimate, so a row counts by its observed share.
            widening = _widening(scores, target, masses, size, fields) / math.sqrt(1 - lacking)
            fields["standard_errors"] = fields["standard_errors"] * widening
    slopes = np.linalg.solve(rotation.matrix.T, fields["coefficients"][1:]) if rotation else fields["coefficients"][1:]
    fields.update(pca=pca, rotation=rotation and rotation.method, _slopes=slopes, _names=(rotation or pca)._names)
    fields.update(n_samples=min(round(seen.n_samples), sys.maxsize), effective_size=size)
    return Regression._unchecked(fields)


def _widening(
    scores: FloatArray, target: FloatArray, masses: FloatArray | None, size: float, fields: dict[str, Any]
) -> FloatArray:
    """Each coefficient's HC3 standard error (MacKinnon and White, 1985) over its usual one, and at least 1."""
    if not (error := fields["residual_error"]):
        return np.ones(scores.shape[1] + 1)
    masses = np.ones(len(scores)) if masses is None else masses
    residuals = (target - np.einsum("ij,j->i", scores, fields["coefficients"][1:])) / error
    residuals -= np.average(residuals, weights=masses)
    design = np.column_stack([np.ones(len(scores)), scores])
    # A coefficient is the sum of each row's mass times its influence times its y.
    inverse: Any = np.linalg.pinv(_linear.product(design.T * masses, design), hermitian=True)
    influences = _linear.product(design, inverse)
    leverages = np.einsum("ij,ij->i", influences, design) * (len(scores) / size)
    squares = np.square(residuals / np.maximum(1 - leverages, 1 / size))
    robust, usual = (np.einsum("i,ij,ij->j", w, influences, influences) for w in (masses * squares, masses))
    widening: FloatArray = np.sqrt(np.maximum(robust / usual, 1))
    return widening
