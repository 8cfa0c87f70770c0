"""Tables with gaps or cell weights: their fit, the filling of new rows, and the rows that are complete."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._progress import progress_bar
from karhunen._data import _frames
from karhunen._data._input import Rows, column_label, floats, is_sparse, is_table, read_rows
from karhunen._data._numbers import READABLE, is_float
from karhunen._pca._gap_model import NAMES, GapModel

if TYPE_CHECKING:
    from karhunen._base._types import Array, Cells, Data, FloatArray, Missing, Options

FIT_OR_WEIGH = 'Pass missing="fit" to fit around gaps, or give the cell a weight of 0.'
FIT_OR_DROP = 'Pass missing="fit" to fit around gaps, or missing="drop" to leave out the rows that have any.'
DROP = 'Pass missing="drop" to leave out the rows that have gaps.'
FILL = 'Pass missing="fit" to fill the gaps with their expected values.'


class Incomplete(NamedTuple):
    """Cells, and what decides which of them count, as the extension takes them."""

    cells: Cells
    #: Whether NaN is a gap, and not an error.
    gaps: bool
    #: A byte for each cell, in C order. Any but 0 marks a gap.
    mask: Array | None = None
    cell_weights: FloatArray | None = None
    weights: FloatArray | None = None
    counts: FloatArray | None = None


def allows_gaps(missing: Missing) -> bool:
    """Check the `missing` of a call that returns something for every row, and tell whether it is "fit"."""
    return _arguments.choice(missing, "missing", ("raise", "fit")) == "fit"


def drops_gaps(missing: object) -> bool:
    """Check the `missing` of a fit that has no model for gaps, and tell whether it is "drop"."""
    return _arguments.choice(missing, "missing", ("raise", "drop")) == "drop"  # type: ignore[type-var]


def has_gap(rows: Rows) -> Array:
    """Tell for each row whether it has a gap."""
    cells: Any = rows.cells
    if is_sparse(cells):
        return np.asarray(np.isnan(abs(cells) @ np.ones(cells.shape[1])))
    found = np.zeros(rows.shape[0], bool)
    for part in cells if isinstance(cells, list) else [cells]:
        if is_float(part.dtype) and part.size:
            # The least cell of a row is NaN if any is, and finding it needs no table of flags.
            found |= np.isnan(part if isinstance(cells, list) else part.min(axis=-1))
    return found


def without_gaps(rows: Rows, weights: FloatArray | None) -> FloatArray | None:
    """Return the `weights` or counts of `rows`, with 0 for each row that has a gap."""
    if not (dropped := has_gap(rows)).any():
        return weights
    return np.where(dropped, 0.0, 1.0 if weights is None else weights)


def require_complete_rows(kept: Array | None, name: str, remedy: str) -> None:
    """Refuse to go on if dropping has left no row."""
    if kept is not None and len(kept) and not kept.any():
        raise ValueError(f'Every row of {name} has a gap or no weight, so missing="drop" leaves none. {remedy}')


def read_cell_weights(
    data: Data, rows: Rows, shape: tuple[int, ...], gaps: bool = False, mask: Array | None = None
) -> FloatArray | None:
    """Return a weight for each cell of `rows`, which came as an array of this `shape`, or None.

    If `gaps` are allowed, a cell that is NaN or in the `mask` gets the weight 0, whatever it was given.
    """
    if data is None:
        return None
    if is_table(data) or len(shape) == 1:
        _frames.check_index(data, "cell_weights", rows.frame)
        given = read_rows(data, "cell_weights", rows.names, flat=True)
        data = given.array() if len(shape) == 2 else given.cells
    weights = floats(data, "cell_weights")
    if weights.shape != shape:
        raise ValueError(
            f"cell_weights has the shape {weights.shape}, but {rows.name} has the shape {shape}. "
            "Pass one weight for each cell."
        )
    if gaps:
        is_gap = np.isnan(Rows(dense(rows)).array()).reshape(shape) | (False if mask is None else mask != 0)
        weights = np.where(is_gap, 0.0, weights) if is_gap.any() else weights
    if weights.size and not (weights.min() >= 0 and weights.max() < np.inf):
        place = tuple(np.argwhere(~((weights >= 0) & (weights < np.inf)))[0].tolist())
        where = f"row {place[0]}, {column_label(place[1], rows.names)}" if len(place) == 2 else f"index {place}"
        raise ValueError(
            f"cell_weights has {weights[place]} at {where}, but must be finite and not negative. "
            "Use 0 to leave a cell out."
        )
    return weights


def split_mask(X: Data) -> tuple[Data, Array | None]:
    """Return the cells of a masked table as they lie, and its mask. Anything else is returned as it is, with None."""
    masking = sys.modules.get("numpy.ma")
    if masking is None or not masking.is_masked(X) or not isinstance(X, np.ndarray):
        return X, None
    if X.ndim != 2 or X.dtype not in READABLE:
        return X, None
    return np.asarray(masking.getdata(X)), np.ascontiguousarray(masking.getmask(X)).view(np.uint8)


def fit(
    rows: Rows, data: Incomplete, settings: Options, gap_model: str | GapModel, progress: bool
) -> tuple[_core.Model, GapModel | None]:
    """Fit the `data` of `rows`. There is no model of the gaps if they are complete."""
    name = gap_model.name if isinstance(gap_model, GapModel) else gap_model
    name = _arguments.choice(name, "gap_model", ("auto", *NAMES))
    try:
        with progress_bar(progress, "fit", "step") as advance:
            model, fields = _core.fit_incomplete(data, settings, name, advance)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, FIT_OR_WEIGH) from None
    return model, None if fields is None else GapModel(fields)


def fill(
    model: _core.Model,
    gap_model: GapModel | None,
    rows: Rows,
    whiten: bool | None = None,
    cell_weights: FloatArray | None = None,
    gaps: bool = True,
) -> Array:
    """Return `rows` with their gaps filled, or given `whiten` the scores of those."""
    normal = None if gap_model is None else (gap_model._mean, gap_model._loadings, gap_model._noise)
    try:
        return _core.fill_gaps(model, normal, Incomplete(dense(rows), gaps, None, cell_weights), whiten)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, FIT_OR_WEIGH) from None


def dense(rows: Rows) -> Cells:
    """Return the cells of `rows`, which must not be sparse."""
    if is_sparse(rows.cells):
        raise TypeError(
            f"{rows.name} cannot be a sparse matrix with gaps or cell weights, for its empty cells are zeros. "
            f"Pass {rows.name}.toarray(), with NaN in the gaps."
        )
    return rows.cells
