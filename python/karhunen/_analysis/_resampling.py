"""The rows that the bootstrap and parallel analysis draw from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from karhunen._base import _arguments
from karhunen._data import _input
from karhunen._pca import _dropping, _gaps

if TYPE_CHECKING:
    from karhunen._base._types import Data


def read_sample(X: Data, missing: str) -> tuple[_input.Rows, bool]:
    """Return the rows of `X` that `missing` keeps, and whether they have gaps to fit around."""
    rows = _input.read_rows(X)
    if _arguments.choice(missing, "missing", ("raise", "fit", "drop")) == "drop":
        return _dropping.complete_rows(rows, 'Pass missing="fit".')[0], False
    return rows, missing == "fit" and bool(_gaps.has_gap(rows).any())
