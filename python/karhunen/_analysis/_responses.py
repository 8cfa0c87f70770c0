"""The values that a regression explains: one for each row, or a table of several."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._data import _containers, _frames, _input
from karhunen._pca import _gaps

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray


def read_responses(y: Data, rows: _input.Rows) -> _input.Rows:
    """Return `y` as a table with a row for each of `rows`."""
    _frames.check_index(y := _containers.loaded(y), "y", rows.frame)
    responses = _input.read_variables(_input.numbers(y, "y") if _frames.is_series(y) else y, "y")
    size, count = responses.shape
    if size != rows.shape[0] or not count:
        shape = (size,) if count == 1 else (size, count)
        raise ValueError(f"y has the shape {shape}, but X has {rows.shape[0]} rows. Pass one number for each.")
    return _input.Rows(responses.cells, "y", responses.names, rows.frame)


def response(responses: _input.Rows, column: int) -> Array:
    """Return one response in its own type."""
    return responses.cells[column] if isinstance(responses.cells, list) else responses.cells[:, column]


def target(responses: _input.Rows, column: int, live: Any) -> tuple[FloatArray, float]:
    """Return the `live` entries of one response less an offset, and that offset. They must be finite, and vary."""
    values = response(responses, column)
    name = "y" if responses.shape[1] == 1 else f"The {_input.column_label(column, responses.names)} of y"
    if (index := _core.first_not_finite(np.asarray(kept := values[live], np.float64))) is not None:
        row = np.arange(len(values))[live][index]
        place = f"row {row}{_frames.row_note(responses.frame, row)}"
        remedy = _gaps.DROP if np.isnan(values[row]) else "Leave that row out of X and y."
        raise ValueError(f"{name} has {values[row]} at {place}, but must be finite. {remedy}")
    shifted, offset = _input.without_offset(kept)
    if not np.count_nonzero(shifted):
        raise ValueError(f"{name} is {offset} in every row, so there is nothing to explain. Pass a y that varies.")
    return shifted, offset
