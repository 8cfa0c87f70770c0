"""Takes the rows with gaps out of a table, for the methods that cannot give them a count of 0 instead."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen._data._input import Rows
from karhunen._pca import _gaps

if TYPE_CHECKING:
    from karhunen._base._types import Array


def complete_rows(rows: Rows, remedy: str) -> tuple[Rows, Array | None]:
    """Return the rows that have no gap, and which those are, or None if they are all.

    An infinite cell among them is refused here, where its row still has the number that the user knows.
    """
    kept = ~_gaps.has_gap(rows)
    if kept.all():
        return rows, None
    _gaps.require_complete_rows(kept, rows.name, remedy)
    cells = [column[kept] for column in rows.cells] if isinstance(rows.cells, list) else rows.array()[kept]
    complete = Rows(cells, rows.name, rows.names)
    if len(places := np.argwhere(np.isinf(complete.array()))):
        raise rows.not_finite(ValueError(int(np.flatnonzero(kept)[places[0, 0]]), int(places[0, 1]), False))
    return complete, kept
