"""Tables with gaps or cell weights: their fit, and the filling of new rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._progress import progress_bar
from karhunen._data import _frames
from karhunen._data._input import column_label, floats, is_sparse, read_rows, read_rowwise

if TYPE_CHECKING:
    from karhunen._base._types import Array, Cells, Data, FloatArray, Missing, Options
    from karhunen._data._input import Rows

FIT_OR_WEIGH = 'Pass missing="fit" to fit around gaps, or give the cell a weight of 0.'


def allows_gaps(missing: Missing) -> bool:
    return _arguments.choice(missing, "missing", ("raise", "fit")) == "fit"


def read_cell_weights(data: Data, rows: Rows, shape: tuple[int, ...]) -> FloatArray | None:
    """A weight for each cell of `rows`, which came as an array of this `shape`, or None."""
    if data is None:
        return None
    if _frames.is_frame(data):
        _frames.check_index(data, "cell_weights", rows.frame)
        data = read_rows(data, "cell_weights", rows.names).array()
    weights = floats(data, "cell_weights")
    if weights.shape != shape:
        raise ValueError(
            f"cell_weights has the shape {weights.shape}, but {rows.name} has the shape {shape}. "
            "Pass one weight for each cell."
        )
    if weights.size and not (weights.min() >= 0 and weights.max() < np.inf):
        place = tuple(np.argwhere(~((weights >= 0) & (weights < np.inf)))[0].tolist())
        where = f"row {place[0]}, {column_label(place[1], rows.names)}" if len(place) == 2 else f"index {place}"
        raise ValueError(
            f"cell_weights has {weights[place]} at {where}, but must be finite and not negative. "
            "Use 0 to leave a cell out."
        )
    return weights


def fit(
    rows: Rows, settings: Options, weights: Data, counts: Data, missing: Missing, cell_weights: Data, progress: bool
) -> _core.Model:
    """`kl.fit`, when it is given `missing` or `cell_weights`."""
    gaps, cells = allows_gaps(missing), read_cell_weights(cell_weights, rows, rows.shape)
    if type(settings[0]) is not int:
        cause = 'missing="fit"' if cells is None else "cell_weights"
        raise ValueError(
            f"{cause} needs an int n_components, for the fit depends on it, but n_components is {settings[0]!r}."
        )
    data = (_dense(rows), gaps, cells, read_rowwise(weights, "weights", rows), read_rowwise(counts, "counts", rows))
    try:
        with progress_bar(progress, "fit", "step") as advance:
            return _core.fit_incomplete(data, settings, advance)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, FIT_OR_WEIGH) from None
    except _core.EmptyColumnError as error:
        column = column_label(error.args[0], rows.names)
        weighted = "" if all(part is None for part in data[2:]) else " with a weight above 0"
        raise ValueError(f"{rows.name} has no observed value{weighted} in {column}. Drop that column.") from None


def fill(model: _core.Model, rows: Rows, whiten: bool | None = None) -> Array:
    """`rows` with their gaps filled, or given `whiten` the scores of those."""
    try:
        return _core.fill_gaps(model, _dense(rows), whiten)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error) from None


def _dense(rows: Rows) -> Cells:
    if is_sparse(rows.cells):
        raise TypeError(
            f"{rows.name} cannot be a sparse matrix with gaps or cell weights, for its empty cells are zeros. "
            f"Pass {rows.name}.toarray(), with NaN in the gaps."
        )
    return rows.cells
