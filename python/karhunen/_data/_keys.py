"""The keys of a batch: the column of a table that holds them, and where each is among those of the batch."""

from __future__ import annotations

from contextlib import suppress
from datetime import date, datetime, timedelta
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._base._immutable import derived
from karhunen._base._messages import show
from karhunen._data import _containers, _frames, _input
from karhunen._data._labels import is_missing

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data


def is_name(labels: Data, table: Data) -> bool:
    """Whether `labels` is meant as the name of a column of `table`, and not as a label for each row."""
    if isinstance(labels, tuple):
        # The columns of a MultiIndex are named by tuples.
        return labels in [name for name in column_names(table) if isinstance(name, tuple)]
    return isinstance(labels, (str, bytes)) or not (_containers.is_container(type(labels)) or np.iterable(labels))


def column_names(table: Data) -> list[Any]:
    """The names of all columns of a table or of a list of records. An array has none."""
    if _frames.is_frame(table):
        return list(table.column_names if _frames.loaded_library(table, "X") == "pyarrow" else table.columns)
    if _input.is_records(table):
        return _frames.column_labels(table[0]) or []
    return list(table.dtype.names or ()) if isinstance(table, np.ndarray) else []


def column(table: Data, wanted: Any) -> tuple[Any, Data] | None:
    """The full name and the values of the column, or else of the level of the index, that is named `wanted`."""
    names, index = column_names(table), _frames.row_index(table)
    # Files, polars and pyarrow turn names into text, so one that prints the same will do.
    found = [name for name in names if name == wanted] or [name for name in names if str(name) == str(wanted)]
    # pandas lets the first part of a name in a MultiIndex stand for the whole.
    found = found or [name for name in names if isinstance(name, tuple) and name[:1] == (wanted,)]
    if len(found) > 1:
        raise ValueError(
            f"X has {len(found)} columns named {show(wanted)}, such as {show(found[0])} and {show(found[1])}. "
            "Pass the full name of one, and give each its own."
        )
    if found and isinstance(table, (list, tuple)):
        return found[0], [_frames.by_label(row, f"X[{i}]", (found[0],))[0] for i, row in enumerate(table)]
    if found:
        return found[0], table[found[0]]
    if index is not None and wanted in index.names:
        return wanted, index.get_level_values(index.names.index(wanted))
    if _containers.is_instance(table, "xarray", "DataArray") and wanted in table.coords:
        return wanted, table[wanted]
    return None


def require_column(table: Data, wanted: Any, name: str) -> tuple[Any, Data]:
    """As `column`, for the argument `name`, which must name one."""
    if (found := column(table, wanted)) is None:
        raise ValueError(f"{name} is {show(wanted)}, but X has no such column. Pass a label for each row, or a name.")
    return found


class Directory:
    """Finds keys among those of a batch."""

    def __init__(self, keys: Array) -> None:
        self._keys = keys

    @derived
    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self._keys, kind="stable")
        return order, self._keys[order]

    @derived
    def _places(self) -> dict[Any, list[int]]:
        places: dict[Any, list[int]] = {}
        for place, key in enumerate(_containers.items(self._keys)):
            places.setdefault(_comparable(key), []).append(place)
        return places

    def search(self, wanted: Array) -> tuple[Array, Array]:
        """The first position of each key, and how many problems have it."""
        kind = self._keys.dtype.kind
        if kind in "mM" and wanted.dtype.kind in "OU" and not any(isinstance(key, Number) for key in wanted):
            # A time may come as text, or as an object of Python's or of pandas'.
            with suppress(TypeError, ValueError):
                wanted = np.array([getattr(key, "asm8", key) for key in wanted], f"{kind}8")
        if kind == wanted.dtype.kind != "O":
            order, keys = self._sorted
            first = keys.searchsorted(wanted)
            return order[np.minimum(first, len(keys) - 1)], keys.searchsorted(wanted, "right") - first
        matches = [self._places.get(_comparable(key), []) for key in _containers.items(wanted)]
        return np.array([min(match, default=0) for match in matches]), np.array(list(map(len, matches)))

    def find(self, wanted: Array, name: str = "keys") -> Array:
        """The position of each key. One that is absent, or there twice, is an error."""
        places, counts = self.search(wanted)
        if (counts != 1).any():
            bad = int(np.argmax(counts != 1))
            problem = f"{counts[bad]} problems have" if counts[bad] else "no problem has"
            raise ValueError(f"{name} has {show(wanted[bad])}, but {problem} that key. See the batch's keys.")
        return np.asarray(places, np.uintp)


def _comparable(key: Any) -> Any:
    """A key in a form that is equal, with an equal hash, for the same time from NumPy, pandas or Python."""
    if type(key) in (str, int) or is_missing(key):
        return key
    if isinstance(key, tuple):
        return tuple(map(_comparable, key))
    time = getattr(key, "asm8", key)
    if isinstance(time, datetime):
        # Arrow and polars hand over a zoned time as that of UTC.
        time = np.datetime64(time.replace(tzinfo=None) - (time.utcoffset() or timedelta()))
    elif isinstance(time, date):
        time = np.datetime64(time)
    elif isinstance(time, timedelta):
        time = np.timedelta64(time)
    if not isinstance(time, (np.datetime64, np.timedelta64)):
        return key
    coarse = time.astype(f"{time.dtype.kind}8[us]")
    return (type(time), coarse.item(), int((time - coarse) / np.timedelta64(1, "ns")))
