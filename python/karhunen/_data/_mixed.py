"""Tables whose columns hold numbers or categories. Text, bool and a library's categorical type are categories."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karhunen._base._messages import show
from karhunen._data import _containers, _frames, _input, _labels

if TYPE_CHECKING:
    from collections.abc import Sequence

    from karhunen._base._types import Array, Data, Names

#: Whether a column of Python's objects holds categories is told from this many of its first values that are there.
_TELLING_CELLS = 1000
_CATEGORY_TYPES = (str, bytes, bool, np.bool_)


class Categories(NamedTuple):
    """A categorical column. Its levels are in order, and None comes last if any value is missing."""

    levels: list[Any]
    #: Each row's place among the levels.
    codes: Array


class Columns(NamedTuple):
    """A table taken apart."""

    name: str
    #: By their names, or by their numbers if they have none.
    columns: dict[Any, Data]
    named: bool
    size: int
    frame: Data = None
    #: Whether the table was a single row without an axis of rows.
    flat: bool = False

    def place(self, label: Any) -> str:
        """Return the words for a column in a message."""
        return f"column {show(label)} of {self.name}"

    def numeric(self, labels: Sequence[Any]) -> _input.Rows:
        """Return these columns as numbers. There may be none."""
        if self.frame is not None and labels:
            return _input.read_rows(self.frame, self.name, tuple(labels))
        cells = [_input.numbers(self.columns[x], self.name, f"column {show(x)}") for x in labels]
        return _input.Rows(cells or np.empty((self.size, 0)), self.name, tuple(labels), self.frame)


def read_columns(table: Data, name: str, wanted: Names | None = None) -> Columns:
    """Take apart a frame, a dict of columns, a structured array, records or rows. Only those `wanted` are kept."""
    frame, flat, labels = None, False, None
    if _frames.is_frame(table):
        frame, labels, library = table, _frames.data_names(table, name), _frames.library(table)
        _frames.positions(labels, wanted, name)
        parts = [column for _, column in table.items()] if library == "pandas" else [table[x] for x in labels]
    elif isinstance(table, np.ndarray) and table.dtype.names and table.ndim == 1:
        labels, parts = list(table.dtype.names), [table[field] for field in table.dtype.names]
    elif isinstance(table, Mapping) and all(_containers.depth(x) == 1 for x in table.values()):
        labels, parts = list(table), [_listed(x) for x in table.values()]
    else:
        flat = wanted is not None and (isinstance(table, Mapping) or _containers.depth(table) == 1)
        labels, parts = _transposed([table] if flat else table, name, wanted)
    if not parts:
        raise ValueError(f"{name} has no columns. Pass at least one.")
    if len(sizes := set(map(len, parts))) > 1:
        raise ValueError(f"{name} has columns of {min(sizes)} and of {max(sizes)} values. Give them all one length.")
    if labels is None and wanted is not None and len(parts) != len(wanted):
        raise ValueError(f"{name} has {len(parts)} columns, but the model has {len(wanted)}. Pass the same columns.")
    places = range(len(parts)) if labels is None else _frames.positions(labels, wanted, name)
    keys = wanted or labels or range(len(parts))
    columns = {key: parts[j] for key, j in zip(keys, places, strict=True)}
    return Columns(name, columns, labels is not None, sizes.pop(), frame, flat)


def _listed(column: Data) -> Data:
    return _labels.as_array(column) if isinstance(column, (list, tuple)) else column


def _transposed(rows: Data, name: str, wanted: Names | None) -> tuple[list[Any] | None, list[Data]]:
    """Return the labels of a sequence of rows, if they have any, and their columns."""
    labels = None
    if _input.is_records(rows):
        _, found = _frames.label_places(rows[0], name, wanted)
        labels = None if found is None else list(found)
        rows = [_frames.by_label(row, f"{name}[{i}]", found) for i, row in enumerate(rows)]
    if isinstance(rows, (list, tuple)):
        cells = np.array([list(row) if np.iterable(row) and not isinstance(row, str) else row for row in rows], object)
    else:
        cells = _containers.with_gaps(*_containers.unpack(rows, name))
    if cells.ndim != 2:
        raise ValueError(f"{name} must be rows of equal length, but has the shape {cells.shape}. Pass a table.")
    return labels, list(cells.T)


def is_categorical(column: Data) -> bool:
    """Tell whether a column of `read_columns` holds categories."""
    if _containers.is_instance(column, "polars", "Series"):
        kind = type(column.dtype).__name__
        if kind != "Object":
            return kind in ("String", "Categorical", "Enum", "Boolean", "Binary")
    elif arrow := getattr(column, "type", None) or getattr(getattr(column, "dtype", 0), "pyarrow_dtype", None):
        return any(word in str(arrow).partition("<")[0] for word in ("string", "binary", "bool", "dictionary"))
    elif (dtype := getattr(column, "dtype", None)) is None or dtype != np.dtype(object):
        return getattr(dtype, "kind", "f") in "bSUT" or str(dtype) in ("category", "string", "str")
    values = np.asarray(column)
    present = (x for x in values if not _labels.is_missing(x))
    return any(isinstance(x, _CATEGORY_TYPES) for x, _ in zip(present, range(_TELLING_CELLS), strict=False))


def read_categories(column: Data, name: str) -> Categories:
    """Return the levels of a column in order, with None for all that are missing, and each row's level.

    A categorical type of pandas keeps its own order, and may bring levels that no row has.
    """
    distinct, codes = _distinct(column, name)
    ranks, missing, pick = _labels.encode(_labels.read(distinct, name, len(distinct)), name)
    present = np.arange(len(ranks)) if missing is None else np.flatnonzero(~missing)
    _, firsts, places = np.unique(ranks[present], return_index=True, return_inverse=True)
    levels = _containers.items(pick(present[firsts]))
    # The place after the distinct values stands for the code -1.
    lookup = np.full(len(ranks) + 1, len(levels), np.min_scalar_type(len(levels) + 256))
    lookup[present] = places
    if codes is None:
        codes = lookup[:-1]
    elif np.array_equal(lookup[:-1], np.arange(len(ranks))) and codes.min(initial=0) >= 0:
        codes = codes.astype(lookup.dtype)
    else:
        codes = lookup.take(codes)
    return Categories([*levels, None] if codes.max(initial=0) == len(levels) and len(codes) else levels, codes)


def _distinct(column: Data, name: str) -> tuple[Data, Array | None]:
    """Return a few values and each row's place among them, or -1, where the column's library finds those quickly."""
    column = _containers.loaded(column)
    if any(_containers.is_instance(column, "pandas", kind) for kind in ("Categorical", "CategoricalIndex")):
        column = sys.modules["pandas"].Series(column)
    if _containers.is_instance(column, "pandas", "Series"):
        pandas = sys.modules["pandas"]
        if isinstance(dtype := column.dtype, pandas.CategoricalDtype):
            return pandas.Categorical.from_codes(range(len(dtype.categories)), dtype=dtype), column.array.codes
        if not isinstance(dtype, pandas.ArrowDtype):
            try:
                codes, distinct = column.factorize()
            except TypeError:
                return column, None
            return pandas.Series(distinct), codes
        column = column.array.__arrow_array__()
    if (found := _labels.text_dictionary(column)) is not None:
        return found
    if _containers.kind_of(column) == "arrow" and is_categorical(column) and len(column):
        encoded = sys.modules["pyarrow"].chunked_array(getattr(column, "chunks", [column]))
        encoded = encoded.dictionary_encode().unify_dictionaries().combine_chunks()
        return encoded.dictionary, encoded.indices.cast("int64").fill_null(-1).to_numpy()
    values = _labels.as_array(column, name)
    if values.ndim != 1:
        raise ValueError(f"{name} has the shape {values.shape}. Pass one label for each row.")
    if values.dtype.kind == "b":
        return np.array([False, True]), values.view(np.uint8)
    return values, None


def used(categories: Categories, weights: Array | None = None) -> tuple[Categories, Array]:
    """Return a column without the levels that no row has, and the weight of each that is left."""
    levels, codes = categories
    present = np.bincount(codes, minlength=len(levels)) > 0
    if not present.all():
        levels = [level for level, has_rows in zip(levels, present, strict=True) if has_rows]
        codes = (present.cumsum() - 1)[codes]
    return Categories(levels, codes), np.bincount(codes, weights, len(levels)).astype(np.float64)
