"""pandas, polars and pyarrow tables, in and out. None of those libraries is imported unless the user has."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Hashable, Sequence

    from karhunen._base._types import Array, Data, Names

_FRAME_TYPES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"))
#: Tables that hold no rows yet, each with what to pass instead.
_LAZY_TYPES = {
    ("polars", "LazyFrame"): "{}.collect()",
    ("pyarrow", "RecordBatchReader"): "{}.read_all(), or feed its batches to kl.Moments",
    ("pyarrow.dataset", "Dataset"): "{}.to_table(), or feed its batches to kl.Moments",
    ("dask.dataframe", "DataFrame"): "{}.compute(), or use karhunen.dask",
}
#: Chunks with fewer rows on average are quicker to join than to hand over one by one.
_LONG_CHUNK = 4096


def _is(data: object, library: str, kind: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(library), kind, ()))


@lru_cache(maxsize=64)
def _kind(cls: type) -> tuple[str, str] | None:
    """The library and the name of the kind of table that `cls` is, if any."""
    kinds = (*_FRAME_TYPES, *_LAZY_TYPES)
    return next((kind for kind in kinds if issubclass(cls, getattr(sys.modules.get(kind[0]), kind[1], ()))), None)


def library(data: object) -> str | None:
    """The library whose table `data` is, if any."""
    cls: type = type(data)
    kind = _kind(cls)
    return kind and kind[0]


def is_frame(data: object) -> bool:
    return library(data) is not None


def is_series(data: object) -> bool:
    return _is(data, "pandas", "Series") or _is(data, "polars", "Series")


def positions(present: Sequence[Any], wanted: Names | None, name: str) -> Sequence[int]:
    """Where the `wanted` names, or all, are among those `present`.

    A name that is absent matches one that prints the same, for files, polars and pyarrow turn names into text.
    """
    distinct = len(set(present)) == len(present)
    if distinct and (wanted is None or wanted == tuple(present)):
        return range(len(present))
    places = {label: j for j, label in enumerate(present)}
    if distinct and wanted is not None and all(label in places for label in wanted):
        return [places[label] for label in wanted]
    places |= {str(label): j for j, label in enumerate(present) if str(label) not in places}
    counts, found = Counter(present), {}
    for label in present if wanted is None else wanted:
        place = places.get(label, places.get(str(label)))
        if place is None or (place in found and counts[label] <= 1):
            raise ValueError(f"{name} has no column {label!r}, which the model was fitted on. Add or rename it.")
        if (count := counts[present[place]]) > 1:
            raise ValueError(f"{name} has {count} columns named {label!r}. Give each its own name.")
        found[place] = label
    return list(found)


def loaded_library(frame: Data, name: str) -> str:
    """The library of a table, which must not be lazy."""
    cls: type = type(frame)
    kind = _kind(cls)
    assert kind is not None
    if kind in _LAZY_TYPES:
        raise TypeError(f"{name} is a lazy {'.'.join(kind)}. Pass {_LAZY_TYPES[kind].format(name)}.")
    return kind[0]


def data_names(frame: Data, name: str) -> list[Any]:
    """The names of a table's columns, but for those in which pyarrow keeps the index of a pandas frame."""
    if loaded_library(frame, name) != "pyarrow":
        return list(frame.columns)
    index = (frame.schema.pandas_metadata or {}).get("index_columns", ())
    return [label for label in frame.column_names if label not in index]


def may_have_long_chunks(frame: Data) -> bool:
    cls: type = type(frame)
    return _kind(cls) in (("polars", "DataFrame"), ("pyarrow", "Table")) and len(frame) >= 2 * _LONG_CHUNK


def long_chunks(frame: Data) -> list[Data]:
    """Slices of a polars or pyarrow table with one chunk to a column. Empty unless they are few and long."""
    if library(frame) == "pyarrow":
        lengths = (map(len, x.chunks) for x in frame.columns)
    else:
        lengths = (x.chunk_lengths() for x in frame.get_columns())
    ends = {0}
    for column in lengths:
        ends.update(accumulate(column))
        if len(ends) - 1 > len(frame) // _LONG_CHUNK:
            return []
    return [frame.slice(start, end - start) for start, end in pairwise(sorted(ends))] if len(ends) > 2 else []


def like(frame: Data, values: Array, names: Sequence[Any] | None, index: Data = None) -> Data:
    """`values` as a table of the same kind as `frame`. A pandas one gets `index`, or else that of `frame`."""
    source = library(frame)
    if source == "pandas":
        labels = None if names is None else _pandas_labels(names)
        return sys.modules["pandas"].DataFrame(values, frame.index if index is None else index, labels, copy=False)
    texts = [f"column_{j}" for j in range(values.shape[1])] if names is None else _texts(names)
    if source == "polars":
        return sys.modules["polars"].from_numpy(values, texts, orient="row")
    return type(frame).from_arrays(list(np.ascontiguousarray(values.T)), names=texts)


def column_like(frame: Data, values: Array, name: Hashable) -> Data:
    """`values`, one for each row of `frame`, as a column of its library."""
    source = library(frame)
    if source == "pandas":
        return sys.modules["pandas"].Series(values, frame.index, name=name, copy=False)
    if source == "polars":
        return sys.modules["polars"].Series(str(name), values)
    return values if source is None else sys.modules["pyarrow"].array(values)


def row_labels(frame: Data, count: int) -> Sequence[Any]:
    """The index of a pandas table, or else the numbers of the rows."""
    return frame.index if frame is not None and library(frame) == "pandas" else range(count)


def labelled(target: str, values: Array, index: Sequence[Any], names: Names, levels: tuple[str, ...]) -> Data:
    """A new table of the library `target`. Where it has no index, the labels of the rows come first.

    `levels` names the labels. If there are several, each label is a tuple with a part for each.
    """
    module = import_module(target)
    if target == "pandas":
        rows = index.copy() if isinstance(index, module.Index) else _pandas_labels(index)
        if rows.names == [None] * len(levels):
            rows.names = levels
        return module.DataFrame(values, rows, _pandas_labels(names), copy=True)
    texts, table = _texts(names), {}
    for level, labels in zip(levels, zip(*index, strict=True) if len(levels) > 1 else [index], strict=True):
        while level in texts:
            level += "_"
        table[level] = _plain(labels)
    table.update(zip(texts, np.array(values.T, order="C"), strict=True))
    return module.DataFrame(table) if target == "polars" else module.table(table)


def _plain(labels: Sequence[Any]) -> Sequence[Any] | Array:
    """The labels in one type that polars and pyarrow have, which is text unless they share another."""
    from datetime import date, timedelta

    kinds = set(map(type, labels))
    kind = kinds.pop() if len(kinds) == 1 else object
    if issubclass(kind, (np.datetime64, np.timedelta64)):
        times = np.array(labels)
        return times if np.datetime_data(times.dtype)[0] == "ns" else times.astype(f"{times.dtype.kind}8[us]")
    if issubclass(kind, (np.number, np.bool_)):
        return np.array(labels)
    return list(labels) if issubclass(kind, (int, float, date, timedelta)) else [str(label) for label in labels]


def _texts(names: Sequence[Any]) -> list[str]:
    texts = [str(label) for label in names]
    positions(texts, None, "As text, the result")
    return texts


def _pandas_labels(labels: Sequence[Any]) -> Data:
    if isinstance(labels, (range, np.ndarray)) and getattr(labels, "dtype", None) != np.dtype(object):
        return sys.modules["pandas"].Index(labels)
    if set(map(type, labels)) == {str}:
        return _text_index(tuple(labels)).view()
    return sys.modules["pandas"].Index(list(labels))


@lru_cache(maxsize=8)
def _text_index(labels: tuple[str, ...]) -> Data:
    """Making an index of text takes pandas longer than scoring a small table takes us."""
    return sys.modules["pandas"].Index(list(labels))


def by_label(data: Data, name: str, names: Names | None) -> Data:
    """A pandas series or a dict with a value for each column, in the order of `names`. Anything else is unchanged."""
    if names is None:
        return data
    if isinstance(data, Mapping):
        values = list(data.values())
        return [values[j] for j in positions(list(data), names, name)]
    if not _is(data, "pandas", "Series"):
        return data
    labels = data.index.tolist()
    # The default index labels nothing, unless the columns are named by those very numbers.
    if _is(data.index, "pandas", "RangeIndex") and labels == [*range(len(labels))] and not set(names) <= set(labels):
        return data
    return data.to_numpy()[positions(labels, names, name)]


def check_index(data: Data, name: str, frame: Data) -> None:
    """Refuses a labelled `data` whose rows are not those of `frame`."""
    if frame is None or library(frame) != "pandas":
        return
    if (_is(data, "pandas", "Series") or _is(data, "pandas", "DataFrame")) and not data.index.equals(frame.index):
        raise ValueError(
            f"The index of {name} differs from that of X. "
            f"Pass {name}.loc[X.index], or {name}.to_numpy() to match by position."
        )
