"""The fit of a table in memory whose columns have weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._data._input import Rows, is_sparse
from karhunen._pca import _blocks, _column_weights, _gaps
from karhunen._pca._chunks.passes import Passes
from karhunen._pca._column_weights import Passive
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray, Options
    from karhunen._pca._gap_model import GapModel


def fit_weighted_columns(
    rows: Rows,
    column_weights: Data,
    by_row: tuple[FloatArray | None, FloatArray | None],
    data: _gaps.Incomplete | None,
    settings: Options,
    gap_model: str | GapModel,
    progress: bool,
) -> PCAResult:
    """Fit the columns that have weight, and regress the others on the scores. `data` is None for complete rows."""
    by_column = _column_weights.read(column_weights, rows.names, rows.shape[1])
    active, scaled = _column_weights.active(by_column), _column_weights.in_scale(settings, by_column)
    own, estimator, passive = rows if active is None else _blocks.pick(rows, active), None, None
    if data is None:
        try:
            model = (_core.fit_sparse if is_sparse(own.cells) else _core.fit_rows)(own.in_place, *by_row, scaled)
        except _core.NotFiniteError as error:
            raise rows.not_finite(_blocks.among_all(error, active), _gaps.FIT_OR_DROP) from None
        if active is not None:
            blocks = _blocks.Blocks(lambda work: work(rows, *by_row, 0), rows)
            reader = _blocks.Reader(rows.name, rows.names, len(by_column), False)
            passive = Passes(blocks, reader).regress(model, settings, by_column)
    elif active is None:
        model, estimator = _gaps.fit(rows, data, scaled, gap_model, progress)
    else:
        # Messages are to number the columns as X does.
        own.names = own.names or tuple(active.tolist())
        mask, cell_weights = (x if x is None else np.ascontiguousarray(x[:, active]) for x in data[2:4])
        part = data._replace(cells=own.cells, mask=mask, cell_weights=cell_weights)
        model, estimator = _gaps.fit(own, part, scaled, gap_model, progress)
        passive = _regress_incomplete(PCAResult(model, None, estimator), rows, by_column > 0, data, settings[1])
    model, estimator, weighting = _column_weights.widened(model, estimator, by_column, passive)
    return PCAResult(model, rows.names, estimator, weighting)


def _regress_incomplete(pca: PCAResult, rows: Rows, is_active: Array, data: _gaps.Incomplete, center: bool) -> Passive:
    """Regress each column of weight 0 on the scores of `pca`, over the rows in which it was observed."""
    size = rows.shape[0]
    roots = _core.tally(data.weights, data.counts, size)[0] if any(x is not None for x in data[4:]) else np.ones(size)
    cells = rows.array().astype(np.float64)
    is_left_out = np.zeros(cells.shape, bool) if data.mask is None else data.mask != 0
    is_left_out |= (roots == 0)[:, None] | (False if data.cell_weights is None else data.cell_weights == 0)
    if (is_wrong := ~is_left_out & (np.isinf(cells) if data.gaps else ~np.isfinite(cells))).any():
        row, column = np.argwhere(is_wrong)[0].tolist()
        raise rows.not_finite(_core.NotFiniteError(row, column, np.isnan(cells[row, column])), _gaps.FIT_OR_WEIGH)
    cells[is_left_out] = np.nan
    cell_weights = None if data.cell_weights is None else np.ascontiguousarray(data.cell_weights[:, is_active])
    scores = _gaps.fill(pca._model, pca.gap_model, Rows(cells[:, is_active]), True, cell_weights)
    means, slopes, deviations = _least_squares(scores, cells[:, ~is_active], roots / roots.max(), center)
    lengths = pca._true(np.sqrt(pca._state["eigenvalues"]), 1)
    return Passive(means, slopes / np.where(lengths > 0, lengths, np.inf)[:, None], deviations)


def _least_squares(whitened: FloatArray, cells: FloatArray, roots: FloatArray, center: bool) -> Passive:
    """Regress the columns of `cells` on `whitened` scores, with the rows' weights given by their `roots`.

    Columns that have the same gaps are solved together.
    """
    (means, deviations), slopes = np.zeros((2, cells.shape[1])), np.zeros((whitened.shape[1], cells.shape[1]))
    groups: dict[bytes, list[int]] = {}
    for column, pattern in enumerate(np.packbits(np.isnan(cells.T), axis=1)):
        groups.setdefault(pattern.tobytes(), []).append(column)
    for columns in groups.values():
        if not (rows := ~np.isnan(cells[:, columns[0]])).any():
            deviations[columns] = np.nan
            continue
        x, y, root = whitened[rows], cells[:, columns][rows], roots[rows, None] / np.hypot.reduce(roots[rows])
        x_mean, y_mean = (center * (root * root * values).sum(axis=0) for values in (x, y))
        x, y = (x - x_mean) * root, (y - y_mean) * root
        slopes[:, columns] = fitted = np.linalg.lstsq(x, y, rcond=None)[0]
        means[columns] = y_mean - x_mean @ fitted
        # A whitened score explains the square of its slope.
        deviations[columns] = np.hypot.reduce(np.vstack([fitted, y - x @ fitted]), axis=0)
    return Passive(means, slopes, deviations)
