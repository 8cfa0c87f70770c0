"""The keys of a batch: the columns of a table that hold them, and where each is among those of the batch."""

from __future__ import annotations

from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import chain, repeat
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from karhunen import _core
from karhunen._base._immutable import derived
from karhunen._base._messages import show
from karhunen._data import _containers, _frames, _input, _labels
from karhunen._data._keys import _key_types

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, Names
    from karhunen._data._input import Rows

#: The position of a row whose key no problem has.
UNKNOWN = np.uintp(np.iinfo(np.uintp).max)
#: Integer keys are looked up in an array if they span at most this many times as many values as there are keys.
_SPARSEST = 16
#: A longer list holds a label for each row, and is not searched for columns.
_MOST_KEY_COLUMNS = 32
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


def resolve(table: Data, labels: Data, name: str) -> tuple[Data, Names | None]:
    """The labels that the argument `name` gives or names, and the full names of their columns if it names them.

    A table of key columns names them too. A list that holds any column itself names none.
    """
    if _frames.is_frame(labels):
        if not (wanted := _frames.data_names(table := labels, name)):
            raise ValueError(f"{name} is a table without columns. Pass the columns that hold the keys.")
    elif _is_list_with_columns(labels):
        parts = [require_column(table, each, name) if is_name(each, table) else (None, each) for each in labels]
        names, columns = zip(*parts, strict=True)
        return columns[0] if len(parts) == 1 else _labels.Several(list(columns), names), None
    elif is_name(labels, table):
        wanted = [labels]
    elif _is_list_of_names(labels, table):
        wanted = labels
    else:
        return labels, None
    names, columns = zip(*(require_column(table, each, name) for each in wanted), strict=True)
    if len(set(names)) < len(names):
        raise ValueError(f"{name} names a column twice. Name each once.")
    return (columns[0] if len(names) == 1 else _labels.Several(list(columns), names)), names


def _is_list_with_columns(labels: Data) -> bool:
    """Whether `labels` lists some columns themselves. A tuple among them would be the label of a row."""
    if type(labels) is not list or len(labels) > _MOST_KEY_COLUMNS:
        return False
    return any(
        not isinstance(each, (tuple, list)) and hasattr(each, "__array__") and _containers.depth(each) == 1
        for each in labels
    )


def _is_list_of_names(labels: Data, table: Data) -> bool:
    """Whether `labels` lists columns. A list as long as the table does only if all its items name one."""
    if type(labels) not in (list, tuple) or not labels or not (names := column_names(table)):
        return False
    index = _frames.row_index(table)
    if len(labels) > len(names) + (0 if index is None else index.nlevels):
        return False
    if not all(is_name(label, table) for label in labels):
        return False
    if len(labels) != len(table):
        return any(column(table, label) is not None for label in labels)
    # Numbers that could be either have always been labels, and so have repeated ones.
    distinct = not any(isinstance(label, Number) for label in labels) and len(set(labels)) == len(labels)
    return distinct and all(column(table, label) is not None for label in labels)


def types_of(labels: Data) -> _key_types.KeyTypes:
    """The types of the columns that `resolve` returned, or None if they are not of a library of tables."""
    if type(labels) is np.ndarray or (isinstance(labels, _labels.Several) and None in labels.names):
        return None
    types = tuple(map(_key_types.type_of, labels.columns if isinstance(labels, _labels.Several) else [labels]))
    return types if any(types) else None


def taken(labels: Data, names: Names | None) -> Names | None:
    """The columns of the table that hold the keys, given what `resolve` returned."""
    return tuple(x for x in labels.names if x is not None) if isinstance(labels, _labels.Several) else names


def read_beside(table: Data, taken: Names | None, weights: Data, names: Names | None = None) -> tuple[Rows, Data]:
    """The rows of a table, and their `weights`, which may name a column.

    The rows have the columns `names`, or else all but that of the weights and those that are `taken`.
    """
    if weights is not None and is_name(weights, table) and (isinstance(weights, str) or column_names(table)):
        if (found := column(table, weights)) is None:
            raise ValueError(f"weights is {show(weights)}, but X has no such column. Pass a number for each row.")
        taken, weights = (*(taken or ()), found[0]), found[1]
    if taken and names is None:
        present = _frames.data_names(table, "X") if _frames.is_frame(table) else column_names(table)
        names = tuple(name for name in present if name not in taken) if present else None
    return _input.read_rows(table, "X", names), weights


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
    def _by_key(self) -> tuple[dict[Any, int], Array]:
        """The first position of each key, and for those how many problems have it, with a last count of 0."""
        keys = comparables(self._keys)
        firsts = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
        return firsts, np.bincount(np.fromiter(map(firsts.get, keys), np.intp, len(keys)), minlength=len(keys) + 1)

    @derived
    def _by_number(self) -> tuple[int, Array] | None:
        """For distinct integers that lie close: the least, the position of each number from it, and `UNKNOWN`."""
        if self._keys.dtype.kind != "i":
            return None
        low, high = int(self._keys.min()), int(self._keys.max()) + 1
        if high - low > _SPARSEST * len(self._keys) or max(-low, high) > 2**62:
            return None
        places = np.full(high - low + 1, UNKNOWN)
        places[self._keys.astype(np.int64) - low] = np.arange(len(self._keys))
        return (low, places) if np.count_nonzero(places != UNKNOWN) == len(self._keys) else None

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
        if kind == "O" and isinstance(self._keys[0], date) and wanted.dtype.kind in "OU":
            wanted = np.fromiter((_parsed(key, self._keys[0]) for key in wanted), object, len(wanted))
        firsts, counts = self._by_key
        places = np.fromiter(map(firsts.get, comparables(wanted), repeat(-1)), np.intp, len(wanted))
        return np.maximum(places, 0), counts[places]

    def find(self, wanted: Array, name: str = "keys", mark: bool = False) -> Array:
        """The position of each key. One that is there twice is an error. So is an absent one, unless `mark` is set."""
        places, counts = self.search(wanted)
        if (wrong := counts > 1 if mark else counts != 1).any():
            _refuse(wanted, counts, wrong, name)
        return np.where(counts > 0, places.astype(np.uintp), UNKNOWN) if mark else np.asarray(places, np.uintp)

    def places(self, keys: Data, name: str, rows: Rows, mark: bool = False) -> Array:
        """The position of each row's problem, given a key for each row. With `mark` it may be `UNKNOWN`."""
        if not (count := rows.shape[0]):
            return np.empty(0, np.uintp)
        if self._by_number is not None and not isinstance(keys, _labels.Several):
            keys, (low, by_number) = _labels.read(keys, name, count, rows.frame), self._by_number
            if type(keys) is np.ndarray and keys.dtype.kind == "i":
                places, are_known = _core.look_up_keys(np.require(keys, np.int64, ["C", "A"]), low, by_number)
                if mark or are_known:
                    return places
        shared: list[Array] = []

        def convert(distinct: Array) -> Array:
            firsts, counts = self.search(distinct)
            if not mark and not counts.all():
                _refuse(distinct, counts, counts == 0, name)
            shared.extend([distinct, counts] if counts.max() > 1 else [])
            return np.where(counts > 0, firsts.astype(np.uintp), UNKNOWN)

        places = _labels.mapped(keys, name, rows, convert, UNKNOWN if mark else None)
        if shared:
            # Windows can end at the same time. Rows that list the batch's keys in their order are not in doubt.
            known = np.flatnonzero(places != UNKNOWN)
            if len(known) != len(self._keys) or not self._in_order(places[known]).all():
                _refuse(shared[0], shared[1], shared[1] > 1, name)
            places[known] = np.arange(len(known))
        return places

    def key_columns(self, X: Data) -> Data:
        """The column of `X` with the name of the one that held the keys, or `Several`. None if it lacks one."""
        found = [pair[1] for name in self._names or () if (pair := column(X, name))]
        if not self._names or len(found) < len(self._names):
            return None
        return found[0] if len(found) == 1 else _labels.Several(found, self._names)

    def is_keyed_row(self, X: Data) -> bool:
        """Whether `X` is a single labelled row that holds its key, as opposed to a table or a dict of tables."""
        if not self._names or _frames.is_frame(X) or (keys := self.key_columns([X])) is None:
            return False
        return _containers.depth((keys.columns[0] if isinstance(keys, _labels.Several) else keys)[0]) < 2

    def keys_of(self, X: Data, rows: Rows, mark: bool = False) -> tuple[Data, str]:
        """The keys that a table has for its rows, or None if they go by position, and what messages call them."""
        if type(X) is np.ndarray and not X.dtype.names:
            return None, ""
        if self._names and (keys := self.key_columns(X)) is not None:
            return keys, f"The {'column' if len(self._names) == 1 else 'key'} {', '.join(map(show, self._names))} of X"
        index, count = _frames.row_index(X), rows.shape[0]
        if (keys := self.index_keys(index, count, mark)) is not None:
            return keys, "The index of X"
        if self._names and column_names(X) and (_frames.is_default(index) or count != len(self._keys)):
            absent = next(name for name in self._names if column(X, name) is None)
            raise ValueError(f"X has no column {show(absent)}, which held the batch's keys. {_PASS_KEYS}")
        if self._own and count == len(self._keys):
            self._require_no_other_keys(X, rows)
        return None, ""

    def index_keys(self, index: Data, count: int, mark: bool = False) -> Data:
        """The labels of `count` rows or tables if they are keys, or None if those go by position.

        Integers may as well be the numbers that the rows had in a larger table, so they are never taken for keys.
        Others are if all are known, or with `mark` if any is.
        """
        if _frames.is_default(index):
            return None
        labels = _labels.as_array(index)
        places, counts = self.search(labels)
        if count == len(self._keys) and counts.all() and self._in_order(places).all():
            return None
        if self._own and (counts.any() if mark else counts.all()) and labels.dtype.kind not in "iu":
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


def _refuse(wanted: Array, counts: Array, wrong: Array, name: str) -> NoReturn:
    bad = int(wrong.argmax())
    problem = f"{counts[bad]} problems have" if counts[bad] else "no problem has"
    raise ValueError(f"{name} has {show(wanted[bad])}, but {problem} that key. See the batch's keys.")


def _parsed(key: Any, like: date) -> Any:
    """A text as a time, which has the zone of `like` unless it gives its own. Anything else is unchanged."""
    if isinstance(key, str):
        with suppress(ValueError):
            time, zone = datetime.fromisoformat(key), getattr(like, "tzinfo", None)
            # A zone of pytz is bound to one offset until it is asked to localize.
            return time if time.tzinfo else getattr(zone, "localize", lambda x: x.replace(tzinfo=zone))(time)
    return key


def comparables(keys: Array) -> list[Any]:
    """Each key as `comparable` gives it."""
    items = _containers.items(keys)
    kinds = set(map(type, items)) if keys.dtype.kind == "O" else {keys.dtype.type}
    if kinds == {tuple}:
        kinds = set(map(type, chain.from_iterable(items)))
    return items if keys.dtype.kind in "biufSU" or kinds <= {str, int} else list(map(comparable, items))


def instant(value: Any) -> Any:
    """A time or a span of pandas or Python as one of NumPy. Anything else is unchanged."""
    time = getattr(value, "asm8", value)
    if isinstance(time, datetime):
        # Arrow and polars hand over a zoned time as that of UTC.
        return np.datetime64(time.replace(tzinfo=None) - (time.utcoffset() or timedelta()))
    if isinstance(time, date):
        return np.datetime64(time)
    return np.timedelta64(time) if isinstance(time, timedelta) else time


def comparable(key: Any) -> Any:
    """A key in a form that is equal, with an equal hash, for the same time from NumPy, pandas or Python."""
    if type(key) in (str, int):
        return key
    if isinstance(key, tuple):
        return tuple(map(comparable, key))
    time = key if _labels.is_missing(key) else instant(key)
    if not isinstance(time, (np.datetime64, np.timedelta64)) or np.isnat(time):
        return key
    coarse = time.astype(f"{time.dtype.kind}8[us]")
    return (type(time), coarse.item(), int((time - coarse) / np.timedelta64(1, "ns")))
