"""The groups and names of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karhunen._base._messages import show
from karhunen._data import _containers, _keys, _labels
from karhunen.plot._drawing import _canvas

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


def read(data: Data, name: str, count: int, X: Data = None) -> tuple[Data, Any]:
    """A label for each of `count` rows, as `_labels.read` gives them, and their name. `data` may name a column of X."""
    title = getattr(data := _containers.loaded(data), "name", None)
    if _keys.is_name(data, X):
        if (found := _keys.column(X, data)) is None:
            raise ValueError(f"{name} is {show(data)}, which names no column of X. Pass a label for each row.")
        title, data = found
    return _labels.read(data, name, count, X), title


def names(data: Data, name: str, count: int, X: Data = None) -> Array:
    """The labels that `read` finds, as an array."""
    return _labels.as_array(read(data, name, count, X)[0], name)


def indexed(index: Data) -> Data:
    """A stand-in for the table whose rows a result has labelled with `index`, to check other labels against."""
    return index.to_series() if _containers.is_instance(index, "pandas", "Index") else None


def text(label: Any) -> str:
    """A label as it is shown. Integers that a gap has turned into floats read as integers."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, "auto"))
    return str(label).removesuffix(".0") if isinstance(label, (float, np.floating)) else str(label)


def distinct(source: Data) -> tuple[Array, Array]:
    """The labels in order, and each row's place among them, which is -1 where it has none."""
    codes, missing, pick = _labels.encode(source, "groups")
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
