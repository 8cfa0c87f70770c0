"""The kinds of tables, the labels of their rows and columns, and results in the kind of table that came in.

pandas, polars and pyarrow are never imported unless the user has.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate, pairwise
from keyword import iskeyword
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._base._messages import show
from karhunen._data._containers import is_instance, loaded

if TYPE_CHECKING:
    from collections.abc import Hashable, Sequence

    from karhunen._base._types import Array, Data, Names

_FRAME_TYPES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"))
#: Tables that hold no rows yet, each with what to pass instead.
_LAZY_TYPES = {
    ("polars", "LazyFrame"): "{}.collect()",
    ("pyarrow.dataset", "Dataset"): "{}.to_table(), or {}.to_batches to kl.fit_chunks",
    ("dask.dataframe", "DataFrame"): "{}.compute(), or use karhunen.dask",
}
#: Chunks with fewer rows on average are quicker to join than to hand over one by one.
_LONG_CHUNK = 4096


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
    cls: type = type(data)
    return _kind(cls) is not None


def is_series(data: object) -> bool:
    return is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series")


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
            raise ValueError(f"{name} has no column {show(label)}, which the model was fitted on. Add or rename it.")
        if (count := counts[present[place]]) > 1:
            raise ValueError(f"{name} has {count} columns named {show(label)}. Give each its own name.")
        found[place] = label
    return list(found)


def loaded_library(frame: Data, name: str) -> str:
    """The library of a table, which must not be lazy."""
    cls: type = type(frame)
    kind = _kind(cls)
    assert kind is not None
    if kind in _LAZY_TYPES:
        raise TypeError(f"{name} is a lazy {'.'.join(kind)}. Pass {_LAZY_TYPES[kind].replace('{}', name)}.")
    return kind[0]


def listed(index: Data) -> list[Any]:
    """The labels of a pandas index. If Arrow holds them, it lists them in a fifth of the time that pandas takes."""
    is_arrow_text = getattr(dtype := index.dtype, "storage", None) == "pyarrow" and dtype.kind == "O"
    labels: list[Any] = index.array.__arrow_array__().to_pylist() if is_arrow_text else index.tolist()
    return labels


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
    if source is None:
        return values
    if source == "pandas":
        labels = None if names is None else pandas_labels(names)
        return sys.modules["pandas"].DataFrame(values, frame.index if index is None else index, labels, copy=False)
    texts = [f"column_{j}" for j in range(values.shape[1])] if names is None else as_texts(names)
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


def as_texts(names: Sequence[Any]) -> list[str]:
    texts = [str(label) for label in names]
    positions(texts, None, "As text, the result")
    return texts


def pandas_labels(labels: Sequence[Any]) -> Data:
    """A new index. pandas lets users write to the values of one, so it shares them with nothing."""
    if isinstance(labels, (range, np.ndarray)) and getattr(labels, "dtype", None) != np.dtype(object):
        return sys.modules["pandas"].Index(labels, copy=True)
    if set(map(type, labels)) == {str}:
        index = _text_index(tuple(labels))
        # Arrow's memory is never written to, so a slice is as good as a copy, and several times quicker.
        return index[:] if getattr(index.dtype, "storage", None) == "pyarrow" else index.copy(deep=True)
    return sys.modules["pandas"].Index(list(labels))


@lru_cache(maxsize=8)
def _text_index(labels: tuple[str, ...]) -> Data:
    """Making an index of text takes pandas longer than scoring a small table takes us."""
    return sys.modules["pandas"].Index(list(labels))


def _axis_labels(data: Data, axis: int) -> Data:
    """The pandas index that labels an axis of a `DataArray`, if it has coordinates there."""
    return data.indexes.get(data.dims[axis]) if data.ndim else None


def row_index(data: Data) -> Data:
    """The pandas index that labels the first axis of `data`, or None."""
    if data is None:
        return None
    if is_instance(data, "pandas", "DataFrame") or is_instance(data, "pandas", "Series"):
        return data.index
    return _axis_labels(data, 0) if is_instance(data, "xarray", "DataArray") else None


def is_default(index: Data) -> bool:
    """Whether an index is absent, or the 0, 1, 2, ... that pandas gives to rows without labels."""
    return index is None or (is_instance(index, "pandas", "RangeIndex") and (index.start, index.step) == (0, 1))


def row_note(frame: Data, row: int) -> str:
    """What a message adds to the position of a row, if that has another label in `frame`."""
    index = row_index(frame)
    return "" if is_default(index) or row >= len(index) else f" (the row labelled {show(index[row])})"


def check_index(data: Data, name: str, frame: Data) -> None:
    """Refuses a labelled `data` whose rows are not those of `frame`."""
    if frame is None or type(data) is np.ndarray or (theirs := row_index(frame)) is None:
        return
    if (own := row_index(loaded(data))) is not None and not own.equals(theirs):
        rows = "X.index" if is_frame(frame) else f"X.indexes[{frame.dims[0]!r}]"
        # Looking up a label that is there twice would repeat its rows.
        lookup = f"{name}.loc[{rows}], or " if own.is_unique else ""
        raise ValueError(
            f"The index of {name} differs from that of X. Pass {lookup}{name}.to_numpy() to match by position."
        )


def column_labels(data: Data) -> list[Any] | None:
    """The labels along the last axis of anything but a table of `_FRAME_TYPES`, if it has them.

    That covers a single row, a `DataArray`, and the tables of other libraries, which convert to arrays.
    """
    if type(data) is dict:
        return list(data)
    if isinstance(data, tuple):
        # Spark's rows keep their names in `__fields__`.
        fields = getattr(data, "_fields", None) or getattr(data, "__fields__", None)
        return None if fields is None else list(fields)
    if is_instance(data, "pandas", "Series"):
        return listed(data.index)
    if is_instance(data, "xarray", "DataArray"):
        return None if (labels := _axis_labels(data, -1)) is None else listed(labels)
    if isinstance(data, (np.ndarray, np.generic)):
        return None if data.dtype.names is None else list(data.dtype.names)
    if isinstance(data, Mapping) or is_instance(data, "sqlite3", "Row"):
        return list(data.keys())
    labels = getattr(data, "columns" if hasattr(data, "__array__") else "_fields", None)
    return None if labels is None else list(labels)


def label_places(data: Data, name: str, names: Names | None) -> tuple[Sequence[int] | None, Names | None]:
    """Where `names`, or else all its labels, are along the last axis of `data`, and those names.

    There are no places if `data` must be taken by position.
    """
    labels = column_labels(data)
    if labels is None:
        if names and is_instance(data, "xarray", "DataArray") and data.ndim > 1:
            across = row_index(data)
            if across is not None and set(names) <= set(across) and across.dtype.kind not in "iu":
                raise ValueError(f"{name} has the model's columns along its first dimension. Pass {name}.T.")
        return None, names
    # The default index labels nothing, unless the columns are named by those very numbers.
    if is_instance(data, "pandas", "Series") and is_default(data.index) and not (names and set(names) <= set(labels)):
        return None, names
    # A namedtuple has "_3" in place of a name that is no identifier. Only the other names can then be checked.
    if isinstance(data, tuple) and any(label == f"_{j}" for j, label in enumerate(labels)):
        if names is None:
            return None, None
        if len(names) == len(labels) and all(_is_field(labels[j], wanted, j) for j, wanted in enumerate(names)):
            return None, names
    return positions(labels, names, name), tuple(labels) if names is None else names


def _is_field(field: str, name: Hashable, place: int) -> bool:
    """Whether `field` is what a namedtuple makes of the column `name` at `place`."""
    text = str(name)
    return field == (text if text.isidentifier() and not iskeyword(text) and text[0] != "_" else f"_{place}")


def by_label(data: Data, name: str, names: Names | None) -> Data:
    """A labelled row, or array of rows, with its values in the order of `names`. Anything else is unchanged."""
    if names is None or (isinstance(data, np.ndarray) and data.ndim):
        return data
    places, _ = label_places(data := loaded(data), name, names)
    return data if places is None else picked(data, places)


def picked(data: Data, places: Sequence[int]) -> Data:
    """The values at these places along the last axis of something that has `column_labels`, without those."""
    if is_instance(data, "xarray", "DataArray"):
        return data.data if type(places) is range else data.data[..., places]
    if is_instance(data, "pandas", "Series"):
        return data.values if type(places) is range else data.values[places]
    if isinstance(data, (np.ndarray, np.generic)):
        record: Data = data
        return [record[record.dtype.names[j]] for j in places]
    if hasattr(data, "__array__"):
        return np.asanyarray(data)[..., places]
    data = data.as_py() if is_instance(data, "pyarrow", "StructScalar") else data
    values = list(data.values() if isinstance(data, Mapping) else data)
    return [values[j] for j in places]
