"""The keys of a batch: the column of a table that holds them, and where each is among those of the batch."""

from __future__ import annotations

from contextlib import suppress
from datetime import date, datetime, timedelta
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._base._immutable import derived
from karhunen._base._messages import show
from karhunen._data import _containers, _frames, _input, _labels

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, Names
    from karhunen._data._input import Rows

_PASS_KEYS = "Pass keys= with the key of each row, or keys=batch.keys if the rows are in the order of those."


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
    """Finds keys among those of a batch, and in the tables that it scores.

    `own` is false if the keys are only the problems' numbers. `names` are those of the columns that held them.
    """

    def __init__(self, keys: Array, own: bool, names: Names | None) -> None:
        self._keys, self._own, self._names = keys, own, names

    @derived
    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self._keys, kind="stable")
        return order, self._keys[order]

    @derived
    def _by_key(self) -> dict[Any, list[int]]:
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
        matches = [self._by_key.get(_comparable(key), []) for key in _containers.items(wanted)]
        return np.array([min(match, default=0) for match in matches], np.intp), np.array(list(map(len, matches)))

    def find(self, wanted: Array, name: str = "keys") -> Array:
        """The position of each key. One that is absent, or there twice, is an error."""
        places, counts = self.search(wanted)
        if (counts != 1).any():
            bad = int(np.argmax(counts != 1))
            problem = f"{counts[bad]} problems have" if counts[bad] else "no problem has"
            raise ValueError(f"{name} has {show(wanted[bad])}, but {problem} that key. See the batch's keys.")
        return np.asarray(places, np.uintp)

    def places(self, keys: Data, name: str, rows: Rows) -> Array:
        """The position of each row's problem, given a key for each row."""
        places = np.empty(rows.shape[0], np.uintp)
        if len(places):
            distinct, order, bounds = _labels.group(keys, name, rows)
            places[order.view(np.intp)] = self.find(distinct, name).repeat(np.diff(bounds).astype(np.intp))
        return places

    def key_column(self, X: Data) -> Data:
        """The column of `X` that has the name of the one that held the keys, or None."""
        found = self._names and column(X, self._names[0])
        return found[1] if found else None

    def is_keyed_row(self, X: Data) -> bool:
        """Whether `X` is a single labelled row that holds its key, as opposed to a table or a dict of tables."""
        if not self._names or _frames.is_frame(X) or (keys := self.key_column([X])) is None:
            return False
        return _containers.depth(keys[0]) < 2

    def keys_of(self, X: Data, rows: Rows) -> tuple[Data, str]:
        """The keys that a table has for its rows, or None if they go by position, and what messages call them."""
        if type(X) is np.ndarray and not X.dtype.names:
            return None, ""
        if self._names and (keys := self.key_column(X)) is not None:
            return keys, f"The column {show(self._names[0])} of X"
        index, count = _frames.row_index(X), rows.shape[0]
        if (keys := self.index_keys(index, count)) is not None:
            return keys, "The index of X"
        if self._names and column_names(X) and (_frames.is_default(index) or count != len(self._keys)):
            raise ValueError(f"X has no column {show(self._names[0])}, which held the batch's keys. {_PASS_KEYS}")
        if self._own and count == len(self._keys):
            self._require_no_other_keys(X, rows)
        return None, ""

    def index_keys(self, index: Data, count: int) -> Data:
        """The labels of `count` rows or tables if they are keys, or None if those go by position.

        Integers may as well be the numbers that the rows had in a larger table, so they are never taken for keys.
        """
        if _frames.is_default(index):
            return None
        labels = _labels.as_array(index)
        places, counts = self.search(labels)
        if count == len(self._keys) and counts.all() and self._in_order(places).all():
            return None
        if self._own and counts.all() and labels.dtype.kind not in "iu":
            return index
        if count == len(self._keys) and (self._own or counts.all()):
            raise ValueError(f"The index of X does not list the batch's keys in their order. {_PASS_KEYS}")
        return None

    def _in_order(self, places: Array) -> Array:
        """Whether the key at each of `places`, which has one for each problem, is that problem's own."""
        return np.asarray(self._keys[places] == self._keys)

    def _require_no_other_keys(self, X: Data, rows: Rows) -> None:
        """Refuses to go by position if a column that is not scored may hold the keys, in another order."""
        names = column_names(X)
        scored = set(rows.names or names)
        for name in (name for name in names if name not in scored):
            # A column of lists or dicts cannot be searched, and holds no keys.
            with suppress(TypeError):
                labels = _labels.as_array(require_column(X, name, "X")[1])
                if labels.ndim > 1:
                    continue
                places, counts = self.search(labels)
                if not self._in_order(places)[counts > 0].all():
                    raise ValueError(f"The column {show(name)} of X holds keys, but in another order. {_PASS_KEYS}")


def _comparable(key: Any) -> Any:
    """A key in a form that is equal, with an equal hash, for the same time from NumPy, pandas or Python."""
    if type(key) in (str, int) or _labels.is_missing(key):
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
