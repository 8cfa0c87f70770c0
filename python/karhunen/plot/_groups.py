"""The groups and names of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karhunen._data import _frames, _labels
from karhunen.plot import _canvas

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data

#: Their number has no factor in common with that of the colours, so no two named groups look alike.
_MARKERS = "os^DvPX"


class Group(NamedTuple):
    name: str
    rows: Array
    color: str
    marker: str
    #: False for the rows without a label, and for the small groups that were put together.
    real: bool = True


def read(data: Data, name: str, count: int, X: Data = None) -> tuple[Array, Data]:
    """A label for each of `count` rows, and where they came from: `data`, or the column of `X` that it names."""
    if isinstance(data, str):
        if not _frames.is_frame(X) or data not in list(getattr(X, "column_names", X.columns)):
            raise ValueError(f"{name} is {data!r}, which names no column of X. Pass a label for each row.")
        data = X[data]
    _frames.check_index(data, name, X)
    values = _labels.as_array(data)
    if isinstance(data, np.ma.MaskedArray):
        values = np.where(data.mask, np.array(None), values)
    if values.shape != (count,):
        raise ValueError(f"{name} has the shape {values.shape}, but there are {count} rows. Pass one label for each.")
    return values, data


def text(label: Any) -> str:
    """A label as it is shown. Integers that a gap has turned into floats read as integers."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, "auto"))
    return str(label).removesuffix(".0") if isinstance(label, (float, np.floating)) else str(label)


def distinct(source: Data) -> tuple[Array, Array]:
    """The labels in order, and each row's place among them, which is -1 where it has none."""
    codes, missing, pick = _labels._encode(source, "groups")
    rows = np.arange(len(codes)) if missing is None else np.flatnonzero(~missing)
    places = np.full(len(codes), -1)
    _, firsts, places[rows] = np.unique(codes[rows], return_index=True, return_inverse=True)
    return pick(rows[firsts]), places


def split(labels: Array, codes: Array, most: int) -> list[Group]:
    """The `most` largest groups, then all the others as one, then the rows without a label."""
    sizes = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
    named = np.sort(np.argsort(-sizes, kind="stable")[:most])
    groups = [
        Group(text(labels[code]), np.flatnonzero(codes == code), color, _MARKERS[i % len(_MARKERS)])
        for i, (code, color) in enumerate(zip(named, _canvas.colors(len(named)), strict=True))
    ]
    others = np.flatnonzero((codes >= 0) & ~np.isin(codes, named))
    groups.append(Group(f"({len(labels) - len(named):,} more)", others, _canvas.FAINT, "o", real=False))
    groups.append(Group("(missing)", np.flatnonzero(codes < 0), _canvas.GREY, "*", real=False))
    return [group for group in groups if len(group.rows)]
