"""The groups and names of rows."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karhunen import _frames
from karhunen.plot import _canvas

if TYPE_CHECKING:
    from karhunen._types import Array, Data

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
    if isinstance(data, (list, tuple)):
        values = np.fromiter(data, object, len(data))
    elif np.ma.is_masked(data):
        values = np.where(data.mask, np.array(None), data.data.astype(object))
    else:
        values = np.asarray(data)
    if values.shape != (count,):
        raise ValueError(f"{name} has the shape {values.shape}, but there are {count} rows. Pass one label for each.")
    return values, data


def is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ in ("NAType", "MaskedConstant") or bool(label != label)


def text(label: Any) -> str:
    """A label as it is shown. Integers that a gap has turned into floats read as integers."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, "auto"))
    return str(label).removesuffix(".0") if isinstance(label, (float, np.floating)) else str(label)


def distinct(values: Array, source: Data) -> tuple[list[Any], Array]:
    """The labels in order, and each row's place among them, which is -1 where it has none."""
    if values.dtype.kind == "O":
        seen: dict[Any, int] = {}
        try:
            codes = np.array([seen.setdefault(label, len(seen)) for label in values.tolist()], np.intp)
        except TypeError as error:
            raise TypeError(f"groups must hold one label for each row, such as a name or a number ({error}).") from None
        found = list(seen)
    else:
        unique, codes = np.unique(values, return_inverse=True)
        found = list(unique)
    order = [i for i, label in enumerate(found) if not is_missing(label)]
    categories = getattr(getattr(source, "dtype", None), "categories", None)
    rank = {} if categories is None else {label: i for i, label in enumerate(categories)}
    # Labels that cannot be compared stay in the order in which they appear.
    with contextlib.suppress(TypeError):
        order = sorted(order, key=lambda i: rank.get(found[i], found[i]))
    places = np.full(len(found), -1)
    places[order] = np.arange(len(order))
    return [found[i] for i in order], places[codes]


def split(labels: list[Any], codes: Array, most: int) -> list[Group]:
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
